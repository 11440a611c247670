"""Order a triangular map's coordinates: those that predict others nonlinearly come first."""

import numpy as np
from scipy.linalg import null_space

from .gaussian import estimate_gaussian

MAX_SCORE = 5.0  # sds; further out, one point would decide a correlation
DRAWS_PER_PRODUCT = 5  # the minimum for a regression on all products of two elements
MIN_EXPLAINED = 0.2  # the fraction of a direction's variance that curvature must explain
MAX_COSINE = 0.9  # the cosine past which two directions count as one


def list_bases(points: np.ndarray, ess: float, is_exhaustive: bool) -> list[np.ndarray]:
    """Matrices whose rows are a map's coordinates, in their order."""
    size = points.shape[1]
    identity, order = np.eye(size), order_by_influence(points)
    bases = [identity[order]]
    if is_exhaustive and (order != np.arange(size)).any():
        bases.append(identity)  # a model usually has its parents first
    if is_exhaustive and size > 1 and ess > DRAWS_PER_PRODUCT * size * (size + 1) / 2:
        bases += [basis] if (basis := find_curvature_basis(points)) is not None else []
    return bases


def order_by_influence(points: np.ndarray) -> np.ndarray:
    """An order for the elements, by the influence that each has less that which it is under.

    The influence of j on i is what the log likelihood of i gains from a mean in the square of j,
    and from a log scale in j.
    """
    size = points.shape[1]
    w = np.clip((points - points.mean(axis=0)) / points.std(axis=0), -MAX_SCORE, MAX_SCORE)
    # Each element without what the others tell of it, and each square without its own element.
    residual = w @ np.linalg.pinv(w.T @ w, hermitian=True)
    residual /= residual.std(axis=0)
    squares = w * w - w * (w**3).sum(axis=0) / (w * w).sum(axis=0)

    def compute_gain(predictors: np.ndarray, responses: np.ndarray) -> np.ndarray:
        correlation = np.nan_to_num(np.corrcoef(predictors.T, responses.T)[:size, size:])
        return -np.log1p(1e-3 - correlation**2)

    influence = compute_gain(squares, residual) + compute_gain(w, np.sqrt(np.abs(residual)))
    return np.argsort((influence.T - influence).sum(axis=1), kind="stable")


def find_curvature_basis(points: np.ndarray) -> np.ndarray | None:
    """A basis for curvature that follows no element, or None if there is none.

    It ends with the directions that products of elements predict best (by canonical correlation),
    and begins with those whose squares do the predicting.
    """
    gaussian, size = estimate_gaussian(points), points.shape[1]
    z = gaussian.whiten(points)
    first, second = np.triu_indices(size)
    products = z[:, first] * z[:, second]
    products -= products.mean(axis=0)
    coefficients = np.linalg.lstsq(products, z, rcond=None)[0]
    explained, directions = np.linalg.eigh(z.T @ products @ coefficients / len(z))

    predictor_axes: list[np.ndarray] = []
    response_axes: list[np.ndarray] = []

    def is_new(direction: np.ndarray) -> bool:
        known = np.linalg.qr(np.reshape(predictor_axes + response_axes, (-1, size)).T)[0]
        return bool(np.linalg.norm(direction @ known) < MAX_COSINE)

    for direction in directions.T[explained > MIN_EXPLAINED][::-1]:
        if is_new(direction):
            response_axes.append(direction)
            quadratic_form = np.zeros((size, size))
            quadratic_form[first, second] = coefficients @ direction
            eigenvalues, axes = np.linalg.eigh(quadratic_form + quadratic_form.T)
            order = np.argsort(-np.abs(eigenvalues))
            for axis in order[np.abs(eigenvalues[order]) > np.abs(eigenvalues).max() / 4]:
                predictor_axes += [axes[:, axis]] if is_new(axes[:, axis]) else []
    if not predictor_axes:
        return None
    basis = np.vstack(
        [*predictor_axes, *null_space(predictor_axes + response_axes).T, *response_axes[::-1]]
    )
    return basis @ np.linalg.inv(gaussian.axes)
