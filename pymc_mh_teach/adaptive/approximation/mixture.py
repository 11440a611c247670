"""A mixture of multivariate Student-t distributions, with two defensive components.

A proposal must have heavier tails than the posterior (Hesterberg 1995). So one Student-t is
heavy-tailed, and as wide as all the others together: it covers points that are far out in many
directions at once. The axial component is for points that are far out in a single direction. It
is a Gaussian of that same shape with one axis, picked at random, made a wide t.
"""

import math
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike
from scipy.special import gammaln

from ...backend.jit import jitable
from ...backend.primitives import dot

DEFENSIVE_DEGREES = 3.0  # the fewest that give a variance; `_log_axial_kernel` relies on it
SEPARATE_DEGREES = 5.0  # heuristic, for a component without defensive ones
AXIAL_WIDTH = 3.0  # in sds


class Role(IntEnum):
    FITTED = 0
    WIDE = 1
    AXIAL = 2


@jitable
class Mixture(NamedTuple):
    """Component k is ``center[k] + factor[k] @ t``, for a t of ``degrees_of_freedom[k]``."""

    role: np.ndarray
    log_weight: np.ndarray
    center: np.ndarray
    factor: np.ndarray  # lower triangular
    degrees_of_freedom: np.ndarray
    inverse_factor: np.ndarray  # the inverse of the factor
    log_constant: np.ndarray  # that normalizes the component
    work: np.ndarray

    def is_axial(self, k: int) -> bool:
        return int(self.role[k]) == Role.AXIAL  # uncompiled, NumPy is slow to compare with an enum

    def component_logpdf(self, k: int, point: np.ndarray, distance: np.ndarray) -> float:
        """Also writes the squared Mahalanobis distance from the component."""
        size, degrees = point.size, self.degrees_of_freedom[k]
        offset, whitened = self.work[k, 0], self.work[k, 1]
        for row in range(size):
            offset[row] = point[row] - self.center[k, row]
        for row in range(size):
            whitened[row] = dot(self.inverse_factor[k, row], offset, row + 1)
        distance[k] = dot(whitened, whitened, size)
        if self.is_axial(k):
            return self.log_constant[k] + _log_axial_kernel(whitened)
        return self.log_constant[k] - (degrees + size) / 2 * math.log(1 + distance[k] / degrees)

    def sample_component(self, k: int, point: np.ndarray, rng: Generator) -> None:
        degrees, noise = self.degrees_of_freedom[k], self.work[k, 0]
        scale, is_axial = math.sqrt(degrees / rng.chisquare(degrees)), self.is_axial(k)
        for row in range(point.size):
            noise[row] = rng.standard_normal() * (1.0 if is_axial else scale)
        if is_axial:
            noise[int(rng.random() * point.size)] *= AXIAL_WIDTH * scale
        for row in range(point.size):
            point[row] = self.center[k, row] + dot(self.factor[k, row], noise, row + 1)

    def add_noise(self, k: int, scale: float, point: np.ndarray, rng: Generator) -> None:
        """Gaussian noise, in the shape of component k."""
        noise = self.work[k, 0]
        for row in range(point.size):
            noise[row] = scale * rng.standard_normal()
        for row in range(point.size):
            point[row] += dot(self.factor[k, row], noise, row + 1)


@jitable
def draw_category(log_probability: np.ndarray, rng: Generator) -> int:
    remainder = rng.random()
    for index in range(log_probability.size - 1):
        remainder -= math.exp(log_probability[index])
        if remainder < 0:
            return index
    return log_probability.size - 1


@jitable
def _log_axial_kernel(whitened: np.ndarray) -> float:
    """The log of: the sum over axes j of t(x_j) times the Gaussian kernel of the other axes."""
    farthest = 0
    for axis in range(whitened.size):
        if abs(whitened[axis]) > abs(whitened[farthest]):
            farthest = axis
    total, others, max_square = 0.0, 0.0, whitened[farthest] * whitened[farthest]
    for axis, value in enumerate(whitened):
        others += value * value if axis != farthest else 0.0
        scale = 1 + value * value / (DEFENSIVE_DEGREES * AXIAL_WIDTH**2)
        total += math.exp((value * value - max_square) / 2) / (scale * scale)
    return math.log(max(total, 1e-300)) - others / 2


def build_mixture(
    role: ArrayLike, weight: ArrayLike, center: ArrayLike, factor: ArrayLike, degrees: ArrayLike
) -> Mixture:
    roles = np.array(role, dtype=np.int64)
    weights, centers, factors, degrees_of_freedom = (
        np.array(part, dtype=float, order="C") for part in (weight, center, factor, degrees)
    )
    components, size = centers.shape
    diagonal = np.diagonal(factors, axis1=1, axis2=2)
    # Inverted at unit diagonal, since the elements' scales may differ by many powers of ten.
    inverse_factor = np.tril(np.linalg.inv(factors / diagonal[:, :, None])) / diagonal[:, None, :]
    log_constant = np.where(
        roles == Role.AXIAL,
        get_log_t_constant(degrees_of_freedom, 1)
        - math.log(AXIAL_WIDTH * max(size, 1))
        - (size - 1) / 2 * math.log(math.tau),
        get_log_t_constant(degrees_of_freedom, size),
    )
    log_constant -= np.log(diagonal).sum(axis=1)
    log_weight, work = np.log(weights / weights.sum()), np.zeros((components, 2, size))
    return Mixture(
        roles, log_weight, centers, factors, degrees_of_freedom, inverse_factor, log_constant, work
    )


def build_student_ts(centers: np.ndarray, factors: np.ndarray) -> Mixture:
    """A component for each row, to be used on its own."""
    ones = np.ones(len(centers))
    return build_mixture(Role.FITTED * ones, ones, centers, factors, SEPARATE_DEGREES * ones)


def get_log_t_constant(degrees: np.ndarray, size: int) -> np.ndarray:
    return gammaln((degrees + size) / 2) - gammaln(degrees / 2) - size / 2 * np.log(degrees * np.pi)
