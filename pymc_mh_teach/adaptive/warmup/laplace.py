"""A Laplace approximation from density values alone.

Fit a quadratic to the log density at points about one sd apart, take a Newton step, and repeat in
the fitted coordinates. That takes about d * d evaluations an iteration. A random walk needs a
hundred times more to learn the same, since it uses only the decisions and not the values.
"""

import numpy as np

from ..approximation.gaussian import Gaussian
from ..sampler import LogDensity

MAX_ITERATIONS, MAX_STALLED_ITERATIONS = 60, 3
# Curvatures are in the units of the previous iteration, where 1 is no change.
MIN_CURVATURE, MAX_CURVATURE = 0.01, 1e4  # so an sd grows at most tenfold in one iteration
CONVERGED_CURVATURE = (0.4, 2.5)
MAX_SD_ITERATIONS = 12  # enough for sds from 1e-24 to 1e12
MAX_BATCH_SIZE = 4096  # bounds the memory of an iteration
LINE_SEARCH = 2.0 ** np.array([-8, -6, -4, -2, -1, 0, 1, 2])  # multiples of the Newton step
WIDTH_GRID = 3.0 ** np.arange(-20, 10)  # from 3e-10 to 2e4 of an element's magnitude


def fit_laplace(initial: Gaussian, log_density: LogDensity) -> Gaussian:
    """The best Gaussian approximation that was found, at worst ``initial``."""
    center, axes = best = initial
    best_log_mass, stalled = -np.inf, 0
    for _ in range(MAX_ITERATIONS):
        quadratic = _fit_quadratic(center, axes, log_density)
        if quadratic is None:  # a point was outside the support
            axes, stalled = axes / 4, stalled + 1
        else:
            at_center, gradient, curvature = quadratic
            eigenvalues, directions = np.linalg.eigh(curvature)
            rotation = directions / np.sqrt(np.maximum(np.abs(eigenvalues), MIN_CURVATURE))
            axes, gradient = axes @ rotation, gradient @ rotation
            newton_step = axes @ gradient

            # Density alone would lead down the neck of a funnel. Density times volume does not.
            log_mass = at_center + np.linalg.slogdet(axes)[1]
            low, high = CONVERGED_CURVATURE
            if gradient @ gradient < 1 and low < eigenvalues[0] and eigenvalues[-1] < high:
                is_as_good = log_mass > best_log_mass - 1
                return Gaussian(center + newton_step, axes) if is_as_good else best
            stalled = 0 if log_mass > best_log_mass + 0.5 else stalled + 1
            if log_mass > best_log_mass:
                best, best_log_mass = Gaussian(center, axes), log_mass
            points = center + LINE_SEARCH[:, None] * newton_step
            values = log_density(points)
            if values.max() > at_center:
                center = points[values.argmax()]
        if stalled == MAX_STALLED_ITERATIONS:
            break
    return best


def estimate_conditional_sds(
    center: np.ndarray, at_center: float, log_density: LogDensity
) -> np.ndarray:
    """One conditional sd to either side of a point, a Gaussian log density falls by 1 in sum."""
    sds, active = np.ones(center.size), np.arange(center.size)
    for _ in range(MAX_SD_ITERATIONS):
        values = log_density(center + np.multiply.outer([1, -1], np.diag(sds)[active]))
        curvature = np.abs(2 * at_center - values.reshape(2, -1).sum(axis=0))
        factor = curvature.clip(MIN_CURVATURE, MAX_CURVATURE) ** -0.5
        sds[active] *= factor
        if not (active := active[(factor < 0.5) | (factor > 2)]).size:
            break
    return sds


def rescale_axes(gaussian: Gaussian, at_center: float, log_density: LogDensity) -> Gaussian:
    """Shorten each axis that is longer than the conditional sd along it."""
    center, axes = gaussian

    def evaluate_along_axes(z: np.ndarray) -> np.ndarray:
        values = log_density(center + z @ axes.T)
        return np.where(np.isfinite(values), values, at_center)  # a boundary gives no scale

    sds = estimate_conditional_sds(np.zeros(center.size), at_center, evaluate_along_axes)
    return Gaussian(center, axes * np.minimum(sds, 1))


def estimate_boundary_widths(point: np.ndarray, log_density: LogDensity) -> Gaussian:
    """For an optimum on a boundary: how far along each element the log density falls by 1."""
    threshold, widths = log_density(point)[0] - 1, np.empty(point.size)
    for index, direction in enumerate(np.eye(point.size)):
        steps = max(abs(point[index]), 1) * WIDTH_GRID
        values = log_density(point + np.outer([steps, -steps], direction)).reshape(2, -1)
        is_reached = np.logical_and.accumulate(values > threshold, axis=1).any(axis=0)
        widths[index] = steps[is_reached].max(initial=steps[0])
    return Gaussian(point, np.diag(widths))


def _fit_quadratic(
    center: np.ndarray, axes: np.ndarray, log_density: LogDensity
) -> tuple[float, np.ndarray, np.ndarray] | None:
    """The value, gradient and curvature (minus the Hessian) at the center, in units of the axes."""
    dim, steps = len(center), axes.T
    values = log_density(np.vstack([center, center + steps, center - steps]))
    if not np.isfinite(values).all():
        return None
    at_center, (forward, backward) = values[0], values[1:].reshape(2, dim)
    diagonal = 2 * at_center - forward - backward
    curvature, pairs = np.diag(diagonal), np.triu_indices(dim, 1)
    for start in range(0, pairs[0].size, MAX_BATCH_SIZE // 2):
        i, j = (index[start : start + MAX_BATCH_SIZE // 2] for index in pairs)
        step = steps[i] + steps[j]
        values = log_density(np.vstack([center + step, center - step]))
        if not np.isfinite(values).all():
            return None
        along_both = 2 * at_center - values.reshape(2, -1).sum(axis=0)
        curvature[i, j] = curvature[j, i] = (along_both - diagonal[i] - diagonal[j]) / 2
    return at_center, (forward - backward) / 2, curvature
