"""Maximize a log density from many starts at once, by BFGS with finite-difference gradients.

All optimizations step together, so each iteration is one batch of evaluations. The inverse Hessian
is kept as a factor whose columns, the *axes*, are about one posterior sd long.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..approximation.gaussian import Gaussian
from ..sampler import LogDensity

DIFFERENCE_STEP = 1e-4  # of an axis: far above rounding errors, and far below any curvature
# In prior sds. A longer first step would leave its basin, and a later one the prior's bulk.
MAX_INITIAL_STEP, MAX_STEP = 1.0, 4.0
# A known mode lends its Hessian if the Newton step then misses it by this fraction at most.
MAX_NEWTON_ERROR = 0.25
# After so many iterations a start has its basin, and any multiple of that step may fit, as it does
# under an unknown noise scale. But its slope must promise this fraction of the rise to the mode.
BASIN_ITERATIONS, MIN_SLOPE_FRACTION = 8, 0.1
TOLERANCE, CONVERGED_ITERATIONS = 0.003, 3  # it has converged after so small gains in a row
BOUNDARY_FRACTION = 0.9  # of the way that one step may go, as in interior-point methods
BASE_ITERATIONS, ITERATIONS_PER_ELEMENT = 40, 6


class Optimizations(NamedTuple):
    """Each array has a row for each start."""

    points: np.ndarray
    log_density: np.ndarray
    axes: np.ndarray
    has_converged: np.ndarray


def maximize(
    starts: np.ndarray,
    at_starts: np.ndarray,
    modes: Sequence[Any],
    prior_draws: np.ndarray,
    is_logit: np.ndarray,
    log_density: LogDensity,
    iterates: list[np.ndarray],
) -> Optimizations:
    """An optimization ends early within one of the known ``modes``, which are each an `Optimum`.

    Each step's points are appended to ``iterates``, with their log density as a last column.
    Bounded elements are optimized in constrained space, where the density is closer to quadratic.
    """

    def constrain(points: np.ndarray) -> np.ndarray:
        return np.where(is_logit, np.tanh(points / 2), points)

    def unconstrain(points: np.ndarray) -> np.ndarray:
        return np.where(is_logit, 2 * np.arctanh(points), points) if is_logit.any() else points

    def get_derivative(points: np.ndarray) -> np.ndarray:
        return np.where(is_logit, (1 - points**2) / 2, 1.0)[..., None]

    def is_known(points: np.ndarray, values: np.ndarray) -> np.ndarray:
        iterates.append(np.column_stack([unconstrain(points), values]))
        return np.any([mode.contains(unconstrain(points), values) for mode in modes], axis=0)

    known = [(constrain(center), axes) for center, axes in (mode.gaussian for mode in modes)]
    result = _run_bfgs(
        constrain(starts),
        at_starts,
        [
            (Gaussian(center, get_derivative(center) * axes), mode.log_density)
            for (center, axes), mode in zip(known, modes, strict=True)
        ],
        estimate_robust_sd(constrain(prior_draws)),
        is_logit,
        lambda points: log_density(unconstrain(points)),
        is_known,
    )
    axes = result.axes / get_derivative(result.points)
    return result._replace(points=unconstrain(result.points), axes=axes)


def estimate_robust_sd(points: np.ndarray) -> np.ndarray:
    """An sd for each column that heavy tails do not inflate."""
    ordered, tail = np.sort(points, axis=0), len(points) // 6
    return (ordered[-1 - tail] - ordered[tail]) / 2 + 1e-300


def _run_bfgs(
    starts: np.ndarray,
    at_starts: np.ndarray,
    known: Sequence[tuple[Gaussian, float]],
    prior_sd: np.ndarray,
    is_bounded: np.ndarray,
    log_density: LogDensity,
    is_known: Callable[[np.ndarray, np.ndarray], np.ndarray],
) -> Optimizations:
    """An element that ``is_bounded`` stays between -1 and 1."""
    count, dim = starts.shape
    axes = np.tile(np.diag(prior_sd), (count, 1, 1))
    result = Optimizations(starts.copy(), at_starts.copy(), axes, np.zeros(count, bool))
    gradients = _estimate_gradients(starts, at_starts, axes, log_density)
    damping, small_gains, is_first = np.ones(count), np.zeros(count, int), np.ones(count, bool)
    active, has_own_hessian = np.arange(count), np.ones(count, bool)
    for iteration in range(BASE_ITERATIONS + ITERATIONS_PER_ELEMENT * dim):
        if not iteration or (iteration >= BASIN_ITERATIONS and iteration % 2 == 0):
            rows = active[has_own_hessian[active]]
            rows = _reuse_inverse_hessian(result, gradients, rows, known, can_scale=iteration > 0)
            has_own_hessian[rows], is_first[rows], damping[rows] = False, False, 1.0
        gradient, active_axes, points = gradients[active], axes[active], result.points[active]
        newton_step = (active_axes @ gradient[..., None])[..., 0]
        length = np.abs(newton_step / prior_sd).max(axis=1) + 1e-300
        to_bound = (1 - np.sign(newton_step) * points) / np.abs(newton_step)
        to_bound = BOUNDARY_FRACTION * to_bound[:, is_bounded].min(axis=1, initial=np.inf)
        max_step = np.where(is_first[active], MAX_INITIAL_STEP, MAX_STEP)
        fraction = np.minimum(np.minimum(damping[active], to_bound), max_step / length)
        points = points + fraction[:, None] * newton_step
        values = log_density(points)
        gain, expected = values - result.log_density[active], fraction * (gradient**2).sum(axis=1)

        # After an overshoot, backtrack to the maximum of the parabola through what is known.
        is_better = gain > 0
        backtrack = np.clip(np.nan_to_num(expected / (2 * (expected - gain))), 0.1, 0.5)
        damping[active] = np.where(is_better, 1.0, fraction * backtrack)
        is_small = np.where(is_better & (fraction == 1), gain, expected) < TOLERANCE
        small_gains[active] = np.where(is_small, small_gains[active] + 1, 0)
        moved = active[is_better]
        result.points[moved], result.log_density[moved] = points[is_better], values[is_better]
        result.has_converged[active] = small_gains[active] >= CONVERGED_ITERATIONS
        result.has_converged[moved] |= is_known(points[is_better], values[is_better])

        continues = ~result.has_converged[active]
        if (updates := is_better & continues).any():
            moved, old = active[updates], gradient[updates]
            new = _estimate_gradients(points[updates], values[updates], axes[moved], log_density)
            change = _get_bfgs_update(fraction[updates, None] * old, old - new, is_first[moved])
            axes[moved], is_first[moved] = axes[moved] @ change, False
            gradients[moved] = (new[:, None] @ change)[:, 0]
        if not (active := active[continues]).size:
            break
    return result


def _reuse_inverse_hessian(
    state: Optimizations,
    gradients: np.ndarray,
    rows: np.ndarray,
    known: Sequence[tuple[Gaussian, float]],
    can_scale: bool,
) -> np.ndarray:
    """Give a known mode's axes to the rows whose Newton step then reaches it. Returns those."""
    try:
        slopes = np.linalg.solve(state.axes[rows].mT, gradients[rows, :, None])[..., 0]
    except np.linalg.LinAlgError:  # an optimization's axes have collapsed
        return rows[:0]
    is_changed = np.zeros(rows.size, bool)
    for mode, at_mode in known if rows.size else ():
        gradient, offset = slopes @ mode.axes, mode.whiten(state.points[rows])
        rise = -(offset * gradient).sum(axis=1)
        scale = np.sqrt(rise / (gradient**2).sum(axis=1) if can_scale else np.ones(rows.size))
        gradient *= scale[:, None]
        miss = np.linalg.norm(offset + scale[:, None] * gradient, axis=1)
        fits = (miss < MAX_NEWTON_ERROR * np.linalg.norm(offset, axis=1)) & ~is_changed
        if can_scale:
            fits &= rise > MIN_SLOPE_FRACTION * np.abs(at_mode - state.log_density[rows])
        state.axes[rows[fits]] = scale[fits, None, None] * mode.axes
        gradients[rows[fits]], is_changed[fits] = gradient[fits], True
    return rows[is_changed]


def _estimate_gradients(
    points: np.ndarray, values: np.ndarray, axes: np.ndarray, log_density: LogDensity
) -> np.ndarray:
    """Along each axis. 0 where the step leaves the support."""
    shifted = points[:, None] + DIFFERENCE_STEP * axes.transpose(0, 2, 1)
    rise = log_density(shifted.reshape(-1, points.shape[1])).reshape(points.shape) - values[:, None]
    return np.where(np.isfinite(rise), rise, 0.0) / DIFFERENCE_STEP


def _get_bfgs_update(step: np.ndarray, decrease: np.ndarray, is_first: np.ndarray) -> np.ndarray:
    """The change of axes after a step over which the gradient fell by ``decrease``."""
    identity = np.eye(step.shape[1])
    curvature = (step * decrease).sum(axis=1)[:, None, None]
    length = np.linalg.norm(step, axis=1)[:, None, None]
    # The first step scales all axes. Later ones only lengthen them: BFGS quickly corrects axes
    # that are too long, and is slow for those that are too short.
    scale = curvature / (decrease * decrease).sum(axis=1)[:, None, None]
    scale = np.where(is_first[:, None, None], scale, np.clip(scale, 1.0, 100.0))
    change = np.sqrt(scale) * (identity - step[:, :, None] * decrease[:, None] / curvature)
    change += step[:, :, None] * step[:, None] / (length * np.sqrt(curvature))
    is_concave = np.isfinite(change).all(axis=(1, 2))[:, None, None]
    return np.where(is_concave, change, 2 * identity)  # where it is convex, double the step
