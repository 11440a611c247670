"""Every proposal and decision of a run, as a table."""

from typing import Any

import numpy as np
import pandas as pd

from ..metropolis.table import build_ledger_table
from ..model.labels import Shapes, format_element_label, select_element
from .acceptance import get_sample_stats
from .accuracy import split_elements


def ledger(idata: Any, var_name: str | None = None) -> pd.DataFrame:
    """One row for each iteration of `MetropolisHastings`, rejected proposals included.

    In every row ``alpha = min(1, ratio * hastings)`` and ``accepted = u < alpha``. For a step from
    `as_step`, ``ratio`` is the model's own, and what the function did not return is NaN.

    Parameters
    ----------
    idata : InferenceData or DataTree
        What ``pm.sample`` returned, or that result saved and opened again.
    var_name : str, optional
        The variable or element, such as ``"beta[2]"``. Needed if there are several.

    Returns
    -------
    DataFrame
        With the columns ``chain``, ``iteration`` (from 1, after warm-up), ``current``,
        ``proposal``, ``ratio`` (of the unnormalized posteriors), ``hastings`` (of the proposal
        densities), ``alpha``, ``u``, ``accepted`` and ``next_stop``.

    Examples
    --------
    >>> import pymc as pm, pymc_mh_teach as mh
    >>> with mh.normal_normal():
    ...     step = mh.MetropolisHastings(sigma=1.0)
    ...     idata = pm.sample(100, step=step, chains=1, random_seed=1, progressbar=False)
    >>> table = mh.ledger(idata)
    >>> bool((table.accepted == (table.u < table.alpha)).all())
    True
    """
    shapes = get_ledger_shapes(idata, is_required=True)
    name, index = select_element(var_name, shapes)
    return build_joint_ledger(idata, name, format_element_label(name, shapes[name], index))


def build_joint_ledger(idata: Any, name: str, label: str | None = None) -> pd.DataFrame:
    """The ledger of all elements that moved together with the variable ``name``, or of one."""
    stats, posterior = get_sample_stats(idata), idata["posterior"]
    if (decisions := stats[f"mh_decision_{name}"]).ndim != 4:
        raise ValueError(f"Several steps sampled {name!r}. Give it to one step to get a ledger.")
    points: dict[str, list[np.ndarray]] = {}
    for other, shape in get_ledger_shapes(idata).items():
        is_joint = np.array_equal(stats[f"mh_decision_{other}"], decisions, equal_nan=True)
        is_integer = other in posterior and posterior[other].dtype.kind in "iu"
        for stat in (f"mh_{column}_{other}" for column in ("current", "proposal", "next_stop")):
            if is_joint and stat in stats:
                values = stats[stat].reshape(1, decisions[..., 0].size, *shape)
                values = values.astype(int) if is_integer and not np.isnan(values).any() else values
                for element, (column,) in split_elements(other, values).items():
                    points.setdefault(element, []).append(column)
    points = {label: points[label]} if label else points
    table = build_ledger_table(idata["sample_stats"]["chain"].values, points, decisions)
    table.attrs["model_id"] = get_model_id(idata)
    return table


def get_ledger_shapes(idata: Any, is_required: bool = False) -> Shapes:
    """The shape of each variable that has a ledger."""
    prefix, stats = "mh_proposal_", get_sample_stats(idata).items()
    shapes = {name[len(prefix) :]: v.shape[3:] for name, v in stats if name.startswith(prefix)}
    if is_required and not shapes:
        raise ValueError(
            "idata holds no ledger: NUTS and the other samplers do not record their proposals. "
            "Sample with step=MetropolisHastings(), and leave its ledger=True."
        )
    return shapes


def get_model_id(idata: Any) -> int | None:
    """Return the id of the sampled model. PyMC's own steps do not record one."""
    return next(map(int, np.ravel(get_sample_stats(idata).get("mh_model_id", ()))), None)
