"""Acceptance rates of any sampler, and the stats that they come from."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ..model.labels import find_stored_name

# In order of preference: ours; Metropolis and HamiltonianMC; NUTS. Any other name comes last.
RATE_STATS = ("mh_accepted", "accepted", "acceptance_rate")


def get_sample_stats(idata: Any, prefix: str = "") -> dict[str, np.ndarray]:
    """Return the stats by name, with the axes (chain, draw, ...). ``prefix`` may be "warmup_"."""
    # A DataTree lists its groups as children, and an InferenceData is a mapping of them.
    groups = getattr(idata, "children", idata if isinstance(idata, Mapping) else {})
    if "posterior" not in groups and "sample_stats" not in groups:
        raise TypeError(
            f"idata must be what pm.sample returned. Got {type(idata)}. "
            "Convert a MultiTrace with pm.to_inference_data(trace, model=model)."
        )
    # A ZarrTrace numbers the steps' stats, where the default trace stacks them on a last axis.
    by_step: dict[str, list[np.ndarray]] = {}
    for name, values in groups.get(f"{prefix}sample_stats", {}).items():
        by_step.setdefault(re.sub(r"^sampler_\d+__", "", name), []).append(values.values)
    return {name: np.stack(v, axis=-1) if len(v) > 1 else v[0] for name, v in by_step.items()}


def acceptance_rate(idata: Any, var_name: str | None = None) -> Any:
    """The fraction of proposals that were accepted, after warm-up.

    It comes from the stat with "accept" in its name; for NUTS that is the mean acceptance
    probability. If a step records none, it is the fraction of draws that differ from the last.

    Parameters
    ----------
    idata : InferenceData, DataTree or DataFrame
        The result of ``pm.sample`` with any step, including your own class; a ledger; or a tour.
    var_name : str, optional
        Return the rate of the step that sampled this variable, or under `MetropolisWithinGibbs`
        that of each element. Without it, the rates of several steps of this package are averaged.

    Returns
    -------
    float, or an array of the variable's shape

    Examples
    --------
    >>> import pymc_mh_teach as mh
    >>> round(mh.acceptance_rate(mh.tour(5000, sigma=10, rng=1)), 1)
    0.1
    """
    if isinstance(idata, pd.DataFrame):
        return float(idata["accepted"].mean())
    if var_name is None:
        return float(np.nanmean(get_acceptance(idata)))
    stats = get_sample_stats(idata)
    if stat := find_stored_name(f"mh_accepted_{var_name}", list(stats)):
        return stats[stat].mean(axis=(0, 1))
    decisions = stats.get(f"mh_decision_{var_name}", np.array(np.nan))
    if decisions.ndim == 4 and not np.isnan(decisions[..., 3]).any():
        return float(np.mean(decisions[..., 3] < decisions[..., 2]))  # u < alpha
    if var_name not in (posterior := idata["posterior"]):
        raise ValueError(f"var_name must be one of {', '.join(posterior)}. Got {var_name!r}.")
    return _match_rate(idata, var_name)


def get_acceptance(idata: Any, prefix: str = "") -> np.ndarray:
    """Return each draw's fraction of accepted proposals, with the axes (chain, draw, step)."""
    for rates in _select_rates(get_sample_stats(idata, prefix)).values():
        return np.atleast_3d(rates)
    has_moved = np.any(list(map(_find_moves, idata[f"{prefix}posterior"].values())), axis=0)
    return np.insert(has_moved.astype(float), 0, np.nan, axis=1)[..., None]


def get_transitions_per_draw(idata: Any) -> float:
    """Return the transitions or sweeps between two draws; with several steps, the maximum."""
    stats = get_sample_stats(idata)
    # A trace of format 1 shows it only by the length of its ledger.
    lengths = [values.shape[2] for name, values in stats.items() if name.startswith("mh_decision_")]
    return float(np.max(stats["mh_thin"].mean(axis=(0, 1)) if "mh_thin" in stats else lengths or 1))


def _select_rates(stats: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    others = sorted(name for name in stats if "accept" in name and not name.startswith("mh_"))
    rates = {name: stats[name] for name in (*RATE_STATS, *others) if name in stats}
    return {name: v for name, v in rates.items() if not np.any((v < 0) | (v > 1))}


def _find_moves(draws: Any) -> np.ndarray:
    values = draws.values.reshape(*draws.shape[:2], -1)
    return np.any(values[:, 1:] != values[:, :-1], axis=2)


def _match_rate(idata: Any, var_name: str) -> float:
    """Stats do not name their step's variables, so find the step that accepts when this moves."""
    stats, draws = get_sample_stats(idata), idata["posterior"][var_name]
    has_moved, excess_counts = _find_moves(draws), {}
    for name, rates in _select_rates(stats).items():
        # The acceptance probability of NUTS is positive also when it stays.
        moves = stats.get("index_in_trajectory", rates) if name == "acceptance_rate" else rates
        for step, accepted in enumerate(np.moveaxis(np.atleast_3d(moves)[:, 1:] != 0, 2, 0)):
            if accepted[has_moved].all():
                excess_counts[np.atleast_3d(rates)[..., step].mean()] = accepted[~has_moved].sum()
    # Only a discrete variable can have the same value after an accepted proposal.
    expected = 0 if draws.dtype.kind == "f" else min(excess_counts.values(), default=0)
    matches = [rate for rate, count in excess_counts.items() if count == expected]
    if len(matches) > 1 or (excess_counts and not matches and get_transitions_per_draw(idata) > 1):
        raise ValueError(
            f"idata does not show which step sampled var_name={var_name!r}. The last axis of "
            "idata['sample_stats']['mh_accepted'] has the rates of our steps, in their order."
        )
    return float(matches[0] if matches else has_moved.mean())
