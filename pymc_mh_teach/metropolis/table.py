"""The table of transitions that `tour` and `ledger` return."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from .ledger import DECISION_COLUMNS

PRINT_OPTIONS = ("display.max_columns", 20, "display.expand_frame_repr", False)


class Setting(dict[str, Any]):
    """A dict for a table's ``attrs``. Its attributes are live objects, never copied or saved."""

    model: Any = None
    sigma: Any = None
    proposal: Any = None

    def __deepcopy__(self, memo: Any) -> "Setting":
        return self

    def __reduce__(self) -> Any:
        return Setting, (dict(self),)


class LedgerTable(pd.DataFrame):
    """A DataFrame that prints all its columns, where pandas would hide the middle ones."""

    _constructor = property(type)

    def __finalize__(self, other: Any, method: str | None = None, **options: Any) -> "LedgerTable":
        """``pd.concat`` would give every tour the sigma and the proposal of the first."""
        super().__finalize__(other, method, **options)
        if method == "concat" and isinstance(first := self.attrs.get("setting"), Setting):
            parts = getattr(other, "input_objs", None) or other.objs  # the latter in pandas 2
            settings = [part.attrs["setting"] for part in parts]
            if len({(repr(setting.sigma), id(setting.proposal)) for setting in settings}) > 1:
                self.attrs["setting"] = Setting(first)
                self.attrs["setting"].model = first.model
        return self

    def __repr__(self) -> str:
        with pd.option_context(*PRINT_OPTIONS):
            return super().__repr__()


def build_ledger_table(
    chains: np.ndarray, points: Mapping[str, Sequence[np.ndarray]], decisions: np.ndarray
) -> pd.DataFrame:
    """``points`` has each element's current and proposed values, and its next ones if recorded."""
    log_ratio, log_hastings, alpha, u = decisions.reshape(-1, len(DECISION_COLUMNS)).T
    current, proposal, *recorded = zip(*points.values(), strict=True)
    if recorded:  # by a user's function, which need not return u
        (next_stop,) = recorded
        accepted = np.not_equal(next_stop, current).any(0) | np.equal(next_stop, proposal).all(0)
    else:
        accepted = u < alpha
        next_stop = [np.where(accepted, new, old) for old, new in points.values()]

    suffixes = [f"_{label}" for label in points] if len(points) > 1 else [""]
    chain, iteration = np.divmod(np.arange(u.size), u.size // len(chains))
    columns = {"chain": chains[chain], "iteration": iteration + 1}
    columns |= zip(("current" + suffix for suffix in suffixes), current, strict=True)
    columns |= zip(("proposal" + suffix for suffix in suffixes), proposal, strict=True)
    with np.errstate(over="ignore"):
        columns |= {"ratio": np.exp(log_ratio), "hastings": np.exp(log_hastings)}
    columns |= {"alpha": alpha, "u": u, "accepted": accepted}
    columns |= zip(("next_stop" + suffix for suffix in suffixes), next_stop, strict=True)
    table = LedgerTable(columns)
    table.attrs["elements"] = list(points)
    return table
