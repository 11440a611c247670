"""ESS, R-hat and Monte Carlo errors, of arrays with the axes (chain, draw)."""

import math
from collections.abc import Iterable
from typing import Any

import arviz as az
import numpy as np
from scipy import stats

from ..model.labels import format_element_label
from .advice import MAX_ERROR
from .exact import ExactPosterior

MIN_DRAWS = 4  # ArviZ needs this many in a chain
MAX_DRAWS = 50_000  # past this, ArviZ can take seconds over a slow chain
DRAWS_PER_DEGREE = 4  # a standard error from a chain has about ESS / 4 degrees of freedom
CLIPPED_FRACTION = 0.01  # of each tail; a run with the minimum ESS has about one draw beyond it


def get_element_draws(idata: Any, names: Iterable[str]) -> dict[str, np.ndarray]:
    parts = (split_elements(name, idata["posterior"][name].values) for name in names)
    return {label: draws for part in parts for label, draws in part.items()}


def split_elements(name: str, draws: np.ndarray) -> dict[str, np.ndarray]:
    """Return the draws of each element of a variable, by label."""
    shape, indices = draws.shape[2:], enumerate(np.ndindex(draws.shape[2:]))
    return {format_element_label(name, shape, flat): draws[..., *i] for flat, i in indices}


def compute_ess(draws: np.ndarray, method: str = "bulk") -> float:
    """ArviZ's ESS, except that a chain that never moved has an ESS of 1."""
    draws, (chains, length) = draws.astype(float), draws.shape
    if np.all(draws == draws[:, :1]):
        return 1.0
    if length < MIN_DRAWS or not np.isfinite(draws).all():
        return math.nan
    # Averages of neighbors have the same mean as the draws, and so the same standard error.
    batch_size = min(math.ceil(draws.size / MAX_DRAWS), length // MIN_DRAWS)
    averages = draws[:, length % batch_size :].reshape(chains, -1, batch_size).mean(axis=2)
    if np.ptp(averages) == 0:  # a periodic chain
        return math.nan
    # In standard units, since ArviZ takes a range below 1e-15 for a constant.
    scores = (averages - averages.mean()) / averages.std()
    with np.errstate(all="ignore"):
        return float(az.ess(scores, method=method) * draws.var() / averages.var())


def compute_bulk_tail_ess(draws: np.ndarray) -> float:
    """The smaller of the bulk and the tail ESS. A binary variable has only the first."""
    if draws.shape[1] < MIN_DRAWS or np.all(draws == draws[:, :1]):
        return 1.0
    with np.errstate(all="ignore"):
        return float(np.fmin(az.ess(draws), az.ess(draws, method="tail", prob=(0.05, 0.95))))


def compute_r_hat(draws: np.ndarray) -> float:
    """NaN for a single chain, and for chains that never moved."""
    draws = draws.astype(float)
    if len(draws) < 2 or draws.shape[1] < MIN_DRAWS or np.ptp(draws) == 0:
        return math.nan
    with np.errstate(all="ignore"):
        return float(az.rhat(draws))


def summarize_draws(draws: np.ndarray, exact: ExactPosterior | None) -> dict[str, Any]:
    """Return the moments, their errors in Monte Carlo standard errors, the ESS and R-hat."""
    row = {
        "mean": draws.mean(),
        "sd": draws.std() if np.ptp(draws) else 0.0,  # std() of a constant has rounding error
        "exact_mean": exact.mean if exact else math.nan,
        "exact_sd": exact.sd if exact else math.nan,
        "mean_error": math.nan,
        "sd_error": math.nan,
        "error_limit": MAX_ERROR,
    }
    # A standard error exists only if the moment of twice the order does.
    if exact and exact.has_moment(2):
        row["mean_error"] = _compute_z_score(draws, exact.mean)
    if exact and exact.has_moment(4):
        squares = (draws - draws.mean()) ** 2
        is_balanced = np.ptp(squares) == 0 < np.ptp(draws)  # binary draws, exactly half of each
        row["sd_error"] = 0.0 if is_balanced else _compute_z_score(squares, exact.sd**2)
    return row | {"ess": compute_ess(draws), "r_hat": compute_r_hat(draws)}


def _compute_z_score(values: np.ndarray, expected: float) -> float:
    error = values.mean() - expected
    with np.errstate(all="ignore"):
        return float(error and error / (values.std() / np.sqrt(compute_ess(values, "mean"))))


def compute_reference_errors(
    draws: np.ndarray, reference: np.ndarray, element_count: int = 1
) -> dict[str, float]:
    """Return the differences from a reference run, in standard errors of the difference."""
    # Winsorized draws have all moments, and so have standard errors however heavy the tails.
    low, high = np.quantile(reference, [CLIPPED_FRACTION, 1 - CLIPPED_FRACTION])
    runs = [run.clip(low, high) if low < high else run for run in (draws, reference)]
    ess = np.array([compute_ess(run) for run in (draws, reference)])
    errors = {}
    for name, pair in ("mean_error", runs), ("sd_error", [(r - r.mean()) ** 2 for r in runs]):
        sizes = np.fmin(ess, [compute_ess(x, "mean") if np.ptp(x) else np.inf for x in pair])
        # The larger variance, because a short run underestimates that of a skewed distribution.
        standard_error = np.sqrt(max(values.var() for values in pair) * np.sum(1 / sizes))
        difference = pair[0].mean() - pair[1].mean()
        with np.errstate(all="ignore"):
            errors[name] = float(difference and difference / standard_error)
    # Bonferroni: all elements together have the false alarm rate of one exact comparison.
    limit = stats.t.isf(stats.norm.sf(MAX_ERROR) / element_count, ess.min() / DRAWS_PER_DEGREE)
    return {**errors, "error_limit": float(limit)}
