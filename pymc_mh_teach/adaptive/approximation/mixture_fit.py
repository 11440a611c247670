"""Fit a mixture of Student-t distributions to draws."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax

from .density import build_single_mode, evaluate
from .gaussian import Gaussian
from .mixture import DEFENSIVE_DEGREES, Mixture, Role, build_mixture, get_log_t_constant
from .transport import build_identity_map

WIDE_WEIGHT, AXIAL_WEIGHT = 0.07, 0.07  # heuristic: with half as much, some chains stuck
CANDIDATE_DEGREES = np.array([3.0, 5.0, 8.0, 14.0, 25.0, 50.0, 100.0, 300.0])
EM_ITERATIONS, MAX_SPLITS = 6, 3
# Heuristic. A proposal that is a little too wide costs far less than one that is too narrow.
MAX_VARIANCE, SCALE_INFLATION = 1.1, 1.05  # of a single Student-t, and of a component's axes
WEIGHT_POWER = 0.75  # a power of the weights: the light components hold the tails
SPLIT_POINTS = {1: [], 2: [0.0], 3: [-0.6, 0.6]}  # in sds, for so many pieces of a similar weight


def get_max_degrees_of_freedom(size: int) -> float:
    """Degrees of freedom at which a t proposal loses about a tenth on a Gaussian target."""
    return 8.0 + 4.0 * size


def build_student_t(gaussian: Gaussian, degrees: float, width: float = 1.0) -> Mixture:
    """One Student-t in the shape of a Gaussian with triangular axes."""
    size = gaussian.center.size
    return _add_defensive(
        gaussian, np.ones(1), np.zeros((1, size)), width * np.eye(size)[None], [degrees]
    )


def fit_student_t(gaussian: Gaussian, points: np.ndarray) -> Mixture:
    """One Student-t of a given shape, with the tails and width that suit the points."""
    size = points.shape[1]
    distance = np.square(gaussian.whiten(points)).sum(axis=1)
    degrees = np.unique(np.minimum(CANDIDATE_DEGREES, get_max_degrees_of_freedom(size)))[:, None]
    variance = np.ones_like(degrees)
    for _ in range(EM_ITERATIONS):
        precision = (degrees + size) / (degrees + distance / variance)
        variance = (precision @ distance / precision.sum(axis=1))[:, None] / size
        variance = np.clip(variance, 1e-6, MAX_VARIANCE)
    log_kernel = (degrees + size) / 2 * np.log1p(distance / variance / degrees)
    log_constant = get_log_t_constant(degrees, size) - size / 2 * np.log(variance)
    best = (log_constant - log_kernel).mean(axis=1).argmax()
    width = np.sqrt(max(variance[best, 0], 1 - 3 / degrees[best, 0]))
    return build_student_t(gaussian, degrees[best, 0], width)


def fit_mixture(
    gaussian: Gaussian, points: np.ndarray, sample_weights: np.ndarray, component_count: int
) -> Mixture:
    """Several Student-t components by expectation-maximization, grown by splitting.

    ``sample_weights`` is what each point is worth, in independent draws.
    """
    size = points.shape[1]
    whitened = gaussian.whiten(points)
    degrees = 3.0 + 0.7 * size  # heuristic; a heavy tail wastes more in more dimensions
    responsibility, precision = np.ones((2, 1, len(points)))
    for splits in range(MAX_SPLITS + 1):
        for _ in range(EM_ITERATIONS if len(responsibility) > 1 else 1):
            fit = _maximize(whitened, responsibility * sample_weights, precision, degrees)
            cache = evaluate(build_single_mode(build_identity_map(size), fit), whitened)
            responsibility = np.exp(cache.log_responsibility.T)
            precision = (degrees + size) / (degrees + cache.distance.T)
        if len(responsibility) >= component_count or splits == MAX_SPLITS:
            break
        responsibility = _split(responsibility, sample_weights, fit, whitened, component_count)
        precision = np.ones_like(responsibility)
    weight = softmax(WEIGHT_POWER * fit.log_weight)
    return _add_defensive(
        gaussian, weight, fit.center, SCALE_INFLATION * fit.factor, fit.degrees_of_freedom
    )


def _maximize(
    points: np.ndarray, sample_weights: np.ndarray, precision: np.ndarray, degrees: float
) -> Mixture:
    size = points.shape[1]
    count = sample_weights.sum(axis=1)
    weights = (sample_weights * precision)[count > 1]
    count = count[count > 1]
    center = weights @ points / weights.sum(axis=1)[:, None]
    offsets = points.T - center[:, :, None]
    scatter = (offsets * weights[:, None, :]) @ offsets.transpose(0, 2, 1)
    # A few pseudo-observations regularize a component that has few points.
    variances = np.diagonal(scatter, axis1=1, axis2=2) / count[:, None]
    prior = (0.1 * size + 0.2) * (variances + 1e-8)[:, :, None] * np.eye(size)
    covariance = (scatter + prior) / count[:, None, None]
    return build_mixture(
        [Role.FITTED] * len(count),
        count,
        center,
        np.linalg.cholesky(covariance),
        [degrees] * len(count),
    )


def _split(
    responsibility: np.ndarray,
    sample_weights: np.ndarray,
    fit: Mixture,
    points: np.ndarray,
    component_count: int,
) -> np.ndarray:
    """Cut components in three, across the direction along which their spread changes most."""
    parts = []
    remaining = component_count - len(responsibility)
    for k in np.argsort(-fit.log_weight):
        offsets = (points - fit.center[k]) @ fit.inverse_factor[k].T
        weights = responsibility[k] * sample_weights
        # A curved ridge or a funnel has its largest third moments along the predicting direction.
        clipped = np.clip(offsets, -3, 3)
        projection = offsets @ np.linalg.svd((clipped.T * weights) @ clipped**2)[0][:, 0]
        part_count = min(3, remaining + 1)
        remaining -= part_count - 1
        side = np.digitize(projection, SPLIT_POINTS[part_count])
        parts += [responsibility[k] * (side == part) for part in range(part_count)]
    return np.array(parts)


def _add_defensive(
    gaussian: Gaussian,
    weight: np.ndarray,
    center: np.ndarray,
    factor: np.ndarray,
    degrees: ArrayLike,
) -> Mixture:
    """Take components out of the Gaussian's coordinates, and add the defensive ones."""
    return build_mixture(
        [Role.FITTED] * len(weight) + [Role.WIDE, Role.AXIAL],
        [*(1 - WIDE_WEIGHT - AXIAL_WEIGHT) * weight, WIDE_WEIGHT, AXIAL_WEIGHT],
        [*(gaussian.center + center @ gaussian.axes.T), gaussian.center, gaussian.center],
        [*(gaussian.axes @ factor), gaussian.axes, gaussian.axes],
        np.append(degrees, [DEFENSIVE_DEGREES] * 2),
    )
