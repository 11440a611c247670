"""The exact posterior of a model with one parameter, by quadrature or enumeration."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from .posterior import LogPosterior

# The first nodes lie at all these distances from the start, so that no scale is assumed.
DISTANCES = np.geomspace(1e-12, 1e18, 601)
# An integral diverges if more than this fraction of it lies beyond this distance.
MAX_TAIL_FRACTION, TAIL_DISTANCE = 1e-3, 1e15
# The error in the probability of an interval between two nodes: the target, and the maximum.
TARGET_ERROR, MAX_INTERVAL_ERROR = 3e-7, 1e-4
MAX_LOGP_DROP = 200  # in log density, from the maximum
MAX_REFINEMENTS, MAX_NODES = 400, 200_000


class ExactPosterior(NamedTuple):
    """A normalized density at some nodes. For an integer variable, the probabilities."""

    nodes: np.ndarray
    density: np.ndarray

    @property
    def weights(self) -> np.ndarray:
        """The probability that the trapezoid rule gives each node. It sums integers exactly."""
        return self.density * np.gradient(self.nodes)

    @property
    def mean(self) -> float:
        return float(self.weights @ self.nodes) if self.has_moment(1) else math.nan

    @property
    def sd(self) -> float:
        variance = self.weights @ (self.nodes - self.mean) ** 2
        return math.sqrt(variance) if self.has_moment(2) else math.nan

    def cdf(self, values: np.ndarray) -> np.ndarray:
        """Return the CDF at each value, counting half of that value's own probability."""
        weights = self.weights
        return np.interp(values, self.nodes, np.cumsum(weights) - weights / 2)

    def quantile(self, levels: list[float]) -> np.ndarray:
        indices = np.searchsorted(np.cumsum(self.weights), levels)
        return self.nodes[np.minimum(indices, self.nodes.size - 1)]

    def has_moment(self, order: int) -> bool:
        """An integral that is still growing at the farthest nodes does not converge."""
        terms = self.weights * np.abs(self.nodes - self.quantile([0.5])) ** order
        is_in_tail = np.abs(self.nodes) > TAIL_DISTANCE
        return bool(terms[is_in_tail].sum() <= MAX_TAIL_FRACTION * terms.sum())


def compute_exact_posterior(
    log_posterior: LogPosterior, visited: np.ndarray
) -> ExactPosterior | None:
    """None if there are several parameters, or if the density cannot be integrated.

    The values that a chain has ``visited`` only add nodes, in case they locate a narrow mode.
    The result is not fitted to them.
    """
    if len(log_posterior.labels) != 1 or log_posterior.is_noisy():
        return None
    is_integer = log_posterior.variables[0].is_integer
    nodes, logps = _get_initial_nodes(log_posterior, np.ravel(visited), is_integer)
    if logps.max() == -np.inf:
        return None

    for refinement in itertools.count():
        density = np.exp(logps - logps.max())
        density /= density @ np.gradient(nodes)
        errors = np.abs(np.diff(density)) * np.diff(nodes)
        is_coarse = (errors > TARGET_ERROR) | _find_unresolved_modes(logps)
        midpoints = nodes[:-1] + np.diff(nodes) / 2
        if is_integer:
            is_coarse |= (density[:-1] + density[1:]) * np.diff(nodes) > MAX_INTERVAL_ERROR
            midpoints = np.floor(midpoints)
        new = np.setdiff1d(midpoints[is_coarse], nodes)
        if not new.size or refinement == MAX_REFINEMENTS or nodes.size > MAX_NODES:
            break
        indices = np.searchsorted(nodes, new)
        logps = np.insert(logps, indices, log_posterior(new))
        nodes = np.insert(nodes, indices, new)

    exact = ExactPosterior(nodes, density)
    unresolved = errors[np.diff(nodes) > 1] if is_integer else errors
    return exact if unresolved.max(initial=0) < MAX_INTERVAL_ERROR and exact.has_moment(0) else None


def _get_initial_nodes(
    log_posterior: LogPosterior, visited: np.ndarray, is_integer: bool
) -> tuple[np.ndarray, np.ndarray]:
    start = log_posterior.start[0]
    distances = np.union1d(np.arange(1000), np.round(DISTANCES)) if is_integer else DISTANCES
    finite = visited[np.isfinite(visited)]
    nodes = np.append(finite[:: max(1, finite.size // 200)], start)
    logps = dict(zip(nodes.tolist(), log_posterior(nodes), strict=True))
    max_logp = max(logps.values())
    for side in (start - distances, start + distances):
        if not log_posterior.has_black_box:
            logps.update(zip(side.tolist(), log_posterior(side), strict=True))
            continue
        for node in side.tolist():  # a black box may hang or fail at extreme values
            (logps[node],) = log_posterior(np.array([node]))
            max_logp = max(max_logp, logps[node])
            if logps[node] < max_logp - MAX_LOGP_DROP and not nodes.min() <= node <= nodes.max():
                break
    ordered = sorted(logps)
    return np.array(ordered), np.array([logps[node] for node in ordered])


def _find_unresolved_modes(logps: np.ndarray) -> np.ndarray:
    """Mark the intervals next to an unresolved local maximum, which may hold a narrow mode."""
    left, middle, right = logps[:-2], logps[1:-1], logps[2:]
    lower, higher = np.minimum(left, right), np.maximum(left, right)
    # Exclude spurious maxima from rounding, and bounds of the support, which never resolve.
    is_sharp = (middle >= higher) & (middle > lower + 1 + 1e-9 * np.abs(np.nan_to_num(middle)))
    is_sharp &= lower > -np.inf
    return np.pad(is_sharp, (1, 0)) | np.pad(is_sharp, (0, 1))
