"""What the importance weights p / q of a window's independence proposals show."""

import math
from collections.abc import Callable

import numpy as np
from scipy.special import log_expit, softmax

from ..approximation.selection import WeightedSample

MAX_HOLDING_TIME = 1e6  # keeps a mean finite
POINTS_PER_ESS = 2  # that a fit gets; more add time and little information


def estimate_independence_time(
    proposed: np.ndarray,
    visited: np.ndarray,
    weights: np.ndarray | None = None,
    tail_factor: float = 1.0,
) -> float:
    """The autocorrelation time of an independence sampler, from log importance weights.

    From a point of weight w, a proposal of weight v is accepted with probability min(1, v / w).
    So the chain stays for h = 1 / mean(min(1, v / w)) steps, and the time is 2 mean(h) - 1. That
    mean is over the posterior, which the ``visited`` points represent with these ``weights``.
    What exceeds the median h counts ``tail_factor`` times, as it does for the tail ESS.
    """
    maximum = np.nanmax(np.append(visited, proposed))
    ordered, current = np.sort(np.exp(proposed - maximum)), np.exp(visited - maximum) + 1e-300
    smaller = np.searchsorted(ordered, current)
    accepted = np.append(0, np.cumsum(ordered))[smaller] / current + (ordered.size - smaller)
    holding_times = np.fmin(ordered.size / accepted, MAX_HOLDING_TIME)
    median = np.quantile(holding_times, 0.5, weights=weights, method="inverted_cdf")
    excess = np.average(holding_times, weights=weights) - median
    return float(2 * (median + max(excess, tail_factor * excess)) - 1)


def build_centrality(
    draws: np.ndarray, log_density: np.ndarray, is_logit: np.ndarray
) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """A function of points and their log density, which is low in the posterior's tails.

    It leaves out what only reflects the local volume: the Jacobian of the logits, and the linear
    trend over the ``draws``, which is steep along a funnel.
    """

    def remove_jacobian(points: np.ndarray, values: np.ndarray) -> np.ndarray:
        logits = points[:, is_logit]
        return values - (log_expit(logits) + log_expit(-logits)).sum(axis=1)

    offsets, at_draws = draws - draws.mean(axis=0), remove_jacobian(draws, log_density)
    slope = np.linalg.lstsq(offsets, at_draws)[0]
    slope *= np.nan_to_num((offsets @ slope).var() / at_draws.var())  # a weak trend is noise
    low, high = draws.min(axis=0), draws.max(axis=0)
    return lambda points, values: remove_jacobian(points, values) - points.clip(low, high) @ slope


def resample(
    points: np.ndarray, log_weights: np.ndarray, ess: float, limit: int, rng: np.random.Generator
) -> WeightedSample:
    """Systematic resampling of weighted points, which would have this ``ess`` without weights."""
    # A cap of sqrt(n) times the mean weight bounds the error (Ionides 2008).
    weights = np.minimum(softmax(log_weights), 1 / math.sqrt(len(points)))
    ess = min(ess, weights.sum() ** 2 / (weights @ weights))
    count = min(math.ceil(POINTS_PER_ESS * ess), limit)
    quantiles = (np.arange(count) + rng.random()) / count * weights.sum()
    selected = np.minimum(np.searchsorted(np.cumsum(weights), quantiles), len(points) - 1)
    return WeightedSample(points[selected], min(ess, count))


def pool_samples(earlier: WeightedSample, later: WeightedSample, limit: int) -> WeightedSample:
    points = np.vstack([earlier.points, later.points])
    return WeightedSample(points[-limit:], (earlier.ess + later.ess) * min(1, limit / len(points)))
