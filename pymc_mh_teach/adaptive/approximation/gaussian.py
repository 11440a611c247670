"""A multivariate normal approximation, and its update from draws."""

from typing import NamedTuple

import numpy as np

SIGNIFICANT_ERRORS = 3.0  # a residual of this many standard errors is significant by itself
# These keep a chain that hardly moved from making the covariance singular.
MIN_SCALE, MAX_DATA_WEIGHT = 1e-3, 0.9999


class Gaussian(NamedTuple):
    """``center + axes @ z`` for a standard normal z."""

    center: np.ndarray
    axes: np.ndarray

    def triangular(self) -> "Gaussian":
        """The same, with lower triangular axes. QR avoids squaring their condition number."""
        lower = np.linalg.qr(self.axes.T, mode="r").T
        return Gaussian(self.center, lower * np.where(np.diag(lower) < 0, -1.0, 1.0))

    def whiten(self, points: np.ndarray) -> np.ndarray:
        """The z of each point. The axes must be triangular."""
        scale = np.diag(self.axes)
        return (points - self.center) / scale @ np.linalg.inv(self.axes / scale[:, None]).T


def estimate_gaussian(points: np.ndarray) -> Gaussian:
    center = points.mean(axis=0)
    return Gaussian(center, (points - center).T / np.sqrt(len(points))).triangular()


def update_gaussian(prior: Gaussian, points: np.ndarray, ess: float) -> tuple[Gaussian, float]:
    """Move a Gaussian towards the mean and covariance of points that are worth ``ess`` draws.

    Mean, scales and correlations each change by the fraction of their residual that sampling noise
    cannot explain (James-Stein shrinkage). So a short window does not spoil a good Gaussian.
    Also returns that fraction for the correlations.
    """
    dim = points.shape[1]
    whitened = prior.whiten(points)
    mean = whitened.mean(axis=0)
    whitened -= mean
    scale = np.maximum(whitened.std(axis=0), MIN_SCALE)
    correlation = (whitened / scale).T @ (whitened / scale) / len(points)
    np.fill_diagonal(correlation, 0.0)

    def get_data_weight(residual: np.ndarray, variance: float) -> float:
        noise = np.count_nonzero(residual) * variance / ess
        return max(0.0, 1 - noise / max(np.square(residual).sum(), 1e-300))

    def shrink(residual: np.ndarray, variance: float) -> np.ndarray:
        own_weight = 1 - SIGNIFICANT_ERRORS**2 * variance / ess / np.maximum(residual**2, 1e-300)
        return residual * np.maximum(own_weight, get_data_weight(residual, variance))

    # From one draw, a mean or a correlation has a variance of 1, and a log scale of 1/2.
    mean = scale * shrink(mean / scale, 1.0)
    common = np.log(scale).mean(keepdims=True)
    scale = np.exp(shrink(common, 0.5 / dim) + shrink(np.log(scale) - common, 0.5))
    data_weight = min(get_data_weight(correlation, 1.0), MAX_DATA_WEIGHT)
    axes = scale[:, None] * np.linalg.cholesky(data_weight * correlation + np.eye(dim))
    return Gaussian(prior.center + prior.axes @ mean, prior.axes @ axes), data_weight
