"""Convert arrays, tables and lists of tours to one table of chains."""

from typing import Any

import numpy as np
import pandas as pd

DEFAULT_LABEL = "value"


def convert_to_table(result: Any) -> pd.DataFrame:
    """Return a table with the columns ``chain`` and ``iteration``, sorted by chain."""
    is_list = isinstance(result, list | tuple) and len(result) > 0
    if is_list and all(isinstance(part, pd.DataFrame | pd.Series) for part in result):
        parts = list(map(convert_to_table, result))
        if any(list(part) != list(parts[0]) for part in parts):
            raise ValueError("result must be a list of tours of one model, with the same columns.")
        table = pd.concat(parts)
        if len(table) == len(parts) and "next_stop" in table:  # the rows of one chain
            table = table.drop(columns=["chain", "iteration"])
    else:
        table = result.copy(deep=False) if isinstance(result, pd.DataFrame) else _read_array(result)
    if table.empty:
        raise ValueError("result must have at least one row.")

    names = np.asarray(table.get("chain", np.zeros(len(table), int)))
    is_first = np.append(True, names[1:] != names[:-1])
    if "iteration" in table:  # after pd.concat, every tour is chain 0
        is_first[1:] |= np.diff(table["iteration"]) <= 0
    length, remainder = divmod(len(table), is_first.sum())
    if remainder or not is_first[::length].all():
        raise ValueError("result must hold its chains one after another, all of one length.")
    table["chain"] = names if pd.Index(names[is_first]).is_unique else np.cumsum(is_first) - 1
    columns = {"iteration": np.arange(len(table)) % length + 1}
    if "next_stop" in table and "accepted" not in table:  # the lesson's proposal, alpha, next_stop
        draws = table["next_stop"].to_numpy()
        current = np.where(is_first, np.nan, np.roll(draws, 1))
        proposal = np.asarray(table.get("proposal", np.where(draws == current, np.nan, draws)))
        columns |= {"current": current, "proposal": proposal, "accepted": proposal == draws}
        columns |= dict.fromkeys(["ratio", "hastings", "alpha", "u"], np.nan)
    return table.assign(**{name: values for name, values in columns.items() if name not in table})


def _read_array(result: Any) -> pd.DataFrame:
    values = np.asarray(result)
    values = np.atleast_2d(values.T if values.shape[1:] == (1,) else values)
    if values.dtype.kind not in "iufb" or values.ndim > 2 or len(values) > values.shape[1] > 0:
        raise (ValueError if values.dtype.kind in "iufb" else TypeError)(
            "result must be a tour, what pm.sample returned, or numbers with the axes (iteration) "
            f"or (chain, iteration). Got {values.dtype} with shape {values.shape}. If the rows are "
            "draws, pass result.T for several chains, or a DataFrame for several parameters."
        )
    name = getattr(result, "name", None)
    name = name if isinstance(name, str) and not name.startswith("next_stop") else DEFAULT_LABEL
    return pd.DataFrame({"chain": np.indices(values.shape)[0].ravel(), name: values.ravel()})


def get_ledger_labels(table: pd.DataFrame, default: str = DEFAULT_LABEL) -> list[str]:
    """Return the labels of a ledger's elements. A CSV file loses that of a single element."""
    if "next_stop" in table:
        return table.attrs.get("elements", [default])[:1]
    prefix = "next_stop_"
    return [name.removeprefix(prefix) for name in map(str, table) if name.startswith(prefix)]
