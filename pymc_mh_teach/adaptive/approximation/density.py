"""A normalized density q that approximates the posterior: a map and a mixture for each mode."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from ...backend.jit import bind, jitable
from .mixture import Mixture, Role, draw_category
from .surrogate import Surrogate, allocate_surrogate
from .transport import TransportMaps

_UNUSED_RNG = np.random.default_rng(0)


class Evaluations(NamedTuple):
    """Points, and an approximation's values at them. Each array has one row for each point."""

    points: np.ndarray
    z: np.ndarray  # where each mode's map sends the point
    log_jacobian: np.ndarray  # of each map
    distance: np.ndarray  # squared, from each component
    log_responsibility: np.ndarray  # each component's fraction of q
    logpdf: np.ndarray
    features: np.ndarray  # of the surrogate s
    nearest: np.ndarray  # its mode
    log_s: np.ndarray
    error: np.ndarray
    log_pass: np.ndarray  # the probability that a draw at the point passes


@jitable
class Approximation(NamedTuple):
    """``q(point)`` is the sum over components of ``weight * t(z) / |d point / d z|``."""

    maps: TransportMaps
    mixture: Mixture
    mode_of: np.ndarray  # for each component, whose map gives its z
    surrogate: Surrogate = allocate_surrogate()

    def evaluate_row(self, cache: Evaluations, row: int, source: int) -> None:
        """From the z of the mode ``source``, or from the point if that is -1."""
        z = cache.z[row]
        log_jacobian = cache.log_jacobian[row]
        log_responsibility = cache.log_responsibility[row]
        cache.log_pass[row] = 0.0
        if source >= 0:
            log_jacobian[source] = self.maps.inverse(source, z[source], cache.points[row])
            if math.isnan(log_jacobian[source]):  # outside the support, or an overflow
                cache.points[row, 0] = cache.logpdf[row] = math.nan
                return
        for mode in range(len(z)):
            if mode != source:
                log_jacobian[mode] = self.maps.forward(mode, cache.points[row], z[mode])

        maximum, total = -math.inf, 0.0
        for k, mode in enumerate(self.mode_of):
            logpdf = self.mixture.component_logpdf(k, z[mode], cache.distance[row])
            logpdf = self.mixture.log_weight[k] + (logpdf - log_jacobian[mode])
            log_responsibility[k] = logpdf if logpdf > -math.inf else -math.inf
            maximum = max(maximum, log_responsibility[k])
        for value in log_responsibility:
            total += math.exp(value - maximum)
        cache.logpdf[row] = maximum + math.log(total)
        for k in range(log_responsibility.size):
            log_responsibility[k] -= cache.logpdf[row]

        if self.surrogate.coefficients.size:
            nearest, log_s, error = self.surrogate.predict(cache.points[row], cache.features[row])
            cache.nearest[row], cache.log_s[row], cache.error[row] = nearest, log_s, error
            cache.log_pass[row] = self.surrogate.get_log_pass(log_s - cache.logpdf[row], error)


def build_single_mode(transport: TransportMaps, mixture: Mixture) -> Approximation:
    return Approximation(transport, mixture, np.zeros(mixture.role.size, np.int64))


def combine_modes(modes: Sequence[Approximation], weights: np.ndarray) -> Approximation:
    """One approximation from those of single modes."""
    maps = TransportMaps(*map(np.concatenate, zip(*(mode.maps for mode in modes), strict=True)))
    mixture = Mixture(*map(np.concatenate, zip(*(mode.mixture for mode in modes), strict=True)))
    mode_of = np.repeat(np.arange(len(modes)), [mode.mode_of.size for mode in modes])
    mixture.log_weight[:] += np.log(weights / weights.sum())[mode_of]
    return Approximation(maps, mixture, mode_of)


def allocate_evaluations(rows: int, approximation: Approximation) -> Evaluations:
    (components, size), modes = approximation.mixture.center.shape, len(approximation.maps.link)
    shapes: tuple = (size,), (modes, size), (modes,), (components,), (components,), ()
    shapes += approximation.surrogate.coefficients.shape[2:], (), (), (), ()
    return Evaluations(*(np.full((rows, *shape), np.nan) for shape in shapes))


def evaluate(approximation: Approximation, points: np.ndarray) -> Evaluations:
    return _fill_rows(approximation, points, _UNUSED_RNG)


def draw_rows(approximation: Approximation, count: int, rng: Generator) -> Evaluations:
    """Draws from q. One outside the support of a map has a ``logpdf`` of NaN."""
    return _fill_rows(approximation, np.full((count, 1), np.nan), rng)


def draw_proposals(
    approximation: Approximation, count: int, rng: Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Draws that have passed the surrogate, and their unnormalized log density."""
    batches: list[np.ndarray] = []
    while sum(map(len, batches)) < count:
        rows = draw_rows(approximation, max(count, 1000), rng)
        table = np.column_stack([rows.points, rows.logpdf + rows.log_pass])
        has_passed = np.log(rng.random(len(table))) < rows.log_pass
        batches.append(table[has_passed & np.isfinite(rows.logpdf)])
    table = np.vstack(batches)[:count]
    return table[:, :-1], table[:, -1]


def _fill_rows(approximation: Approximation, points: np.ndarray, rng: Generator) -> Evaluations:
    cache, draws = allocate_evaluations(len(points), approximation), rng is not _UNUSED_RNG
    cache.points[:] = points
    bind(evaluate_rows, approximation, cache, rng, draws, compiled=None).run(len(points))
    return cache


@jitable
def evaluate_rows(
    approximation: Approximation, cache: Evaluations, rng: Generator, draws: bool, count: int
) -> None:
    """With ``draws``, each point is first drawn from q."""
    mixture, source = approximation.mixture, -1
    for row in range(count):
        if draws:
            k = draw_category(mixture.log_weight, rng)
            source = approximation.mode_of[k]
            mixture.sample_component(k, cache.z[row, source], rng)
        approximation.evaluate_row(cache, row, source)


def compute_mode_responsibilities(
    approximation: Approximation, points: np.ndarray, with_defensive: bool = True
) -> np.ndarray:
    """Each mode's fraction of q, with a row for each point."""
    modes = len(approximation.maps.link)
    if modes == 1:
        return np.ones((len(points), 1))
    responsibilities = np.nan_to_num(np.exp(evaluate(approximation, points).log_responsibility))
    responsibilities *= with_defensive | (approximation.mixture.role == Role.FITTED)
    return responsibilities @ np.eye(modes)[approximation.mode_of]
