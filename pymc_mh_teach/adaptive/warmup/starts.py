"""Where a mode search starts: at draws from the prior, and near the modes that it has found."""

from contextlib import suppress

import numpy as np

from ...model.data import Linker
from ...model.supports import BOUNDARY_LOGIT, Kind, Link
from ..approximation.gaussian import Gaussian
from ..sampler import LogDensity, Sampler

# Where a prior cannot be drawn from, a start lies at a log-uniform distance up to this.
MAX_START_DISTANCE = 100.0
POINTS_PER_SCAN = 48
BOUNDARY_ANGLE, BOUNDARY_SDS = 3.1, 4.0  # a mode within so many sds of a bound reaches it


def draw_starts(sampler: Sampler, count: int) -> np.ndarray:
    """Positions from the prior, given the variables of other step methods."""
    target, rng = sampler.target, sampler.rng
    distance = MAX_START_DISTANCE ** rng.random((count, 1))
    starts = np.tile(sampler.point, (count, 1))
    linker = Linker(target.density.analyze(), target.density.programs)
    for variable, output in zip(target.step_variables, target.density.prior_draws, strict=True):
        values = starts[:, variable.span]
        values[:] = np.nan
        # An improper prior raises at once, and a parent's draw can be invalid for its child.
        with suppress(Exception):
            # Python is fast enough for so few draws, and compiling them would take seconds.
            draw, data = linker.link([output], compiled=False).function, linker.build_buffer()
            for start in starts:
                with suppress(ValueError):
                    draw(start, data, start, rng)
        # On a log scale, a distance of 1 is already a factor of e.
        scale = np.where(target.elements.link[variable.span] > 0, 1.0, distance)
        jittered = sampler.point[variable.span] + scale * rng.standard_normal(values.shape)
        is_missing = ~np.isfinite(values)
        values[is_missing] = (np.rint(jittered) if variable.is_integer else jittered)[is_missing]
    return starts[:, : target.step_dim]


def scan_for_starts(
    sampler: Sampler,
    centers: np.ndarray,
    count: int,
    peak_counts: np.ndarray,
    log_density: LogDensity,
) -> np.ndarray:
    """The highest peaks along lines through some centers, as a periodogram finds a frequency.

    Each line redraws one element from the prior. Those that have shown more peaks get more lines.
    """
    rng, draws = sampler.rng, draw_starts(sampler, count * POINTS_PER_SCAN)
    peaks, at_peaks = [], []
    for values in np.split(draws, count):
        element = rng.choice(peak_counts.size, p=peak_counts / peak_counts.sum())
        line = np.tile(rng.choice(centers), (len(values) + 1, 1))
        line[1:, element] = values[:, element]
        order = line[:, element].argsort()
        profile = np.pad(log_density(line[order]), 1, constant_values=-np.inf)
        is_peak = profile[1:-1] > np.maximum(profile[:-2], profile[2:])
        is_peak[max(order.argmin() - 1, 0) : order.argmin() + 2] = False  # the center's own
        peak_counts[element] += is_peak.any()
        peaks.append(line[order[is_peak]])
        at_peaks.append(profile[1:-1][is_peak])
    return np.vstack(peaks)[np.argsort(-np.concatenate(at_peaks))[:count]]


def wrap_around_bounds(sampler: Sampler, modes: list[Gaussian]) -> np.ndarray:
    """A mode that reaches one bound may continue at the other, as that of an angle does."""
    kind, _, _, link = sampler.target.elements
    bound = np.where(kind == Kind.ANGLE, BOUNDARY_ANGLE, BOUNDARY_LOGIT)
    starts = [np.empty((0, kind.size))]
    for center, axes in modes:
        sd = np.linalg.norm(axes, axis=1)
        reaches_bound = np.abs(center) + BOUNDARY_SDS * sd > bound
        for i in np.flatnonzero(((link == Link.LOGIT) | (kind == Kind.ANGLE)) & reaches_bound):
            # Move towards the bound, with the correlated elements following, and then across.
            distance = (np.copysign(bound[i], center[i]) - center[i]) / sd[i]
            distance = np.clip(distance, -BOUNDARY_SDS / 2, BOUNDARY_SDS / 2)
            starts.append(center + distance * axes @ axes[i] / sd[i])
            starts[-1][i] = -np.copysign(max(bound[i], abs(center[i])), center[i])
    return np.vstack(starts)
