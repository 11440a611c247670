"""A surrogate s: a regression of the log density on the values that a black box has given.

An independence proposal draws from q until a draw passes, with a probability a that is proportional
to s / q, between a floor and 1. That is rejection sampling, so the candidate has a density
proportional to ``q * a``: nearly the posterior if s is accurate, and never far below q if not.
"""

import math
from typing import NamedTuple

import numpy as np

from ...backend.jit import jitable
from ...backend.primitives import dot
from .transport import TransportMaps, build_identity_map

INTERCEPT, JACOBIAN, FIRST_LINEAR = range(3)  # the features of a chart
MEAN, SUPPORT, FIRST_ERROR = range(3)  # the rows of a mode's coefficients
ERROR_COUNT = 4  # draws from the coefficients' posterior, which estimate a prediction's error
LOG_EVIDENCE, LOG_THRESHOLD, LOG_FLOOR = range(3)
TRUSTED_ERROR = 0.7  # heuristic
TAIL_SHARPNESS = 8.0  # that of a Student-t of about as many degrees of freedom as dimensions


@jitable
class Surrogate(NamedTuple):
    """A linear model for each mode, with features in two coordinate systems, its *charts*.

    One is linear in constrained space, and the other is the mode's transport map. A chart has the
    coordinates ``u = whitening @ (z - origin)``. Its features are 1, the log Jacobian of z, the
    elements of u and their products, and radial basis functions ``sqrt(1 + |u - knot|**2)``.
    In place of a second 1 there is the log kernel of a Student-t, for heavy tails.
    """

    maps: TransportMaps  # a row for each chart of each mode, as in the next three
    origin: np.ndarray
    whitening: np.ndarray  # lower triangular
    knots: np.ndarray  # as columns; NaN for an axis that the basis function ignores
    coefficients: np.ndarray  # the SUPPORT row is negative where the density is 0
    acceptance: np.ndarray  # see `get_log_pass`

    def predict(self, point: np.ndarray, features: np.ndarray) -> tuple[int, float, float]:
        """The nearest mode, log s and its error. Also writes the features."""
        size, nearest, min_distance = features.size // 2, 0, math.inf
        u = features[FIRST_LINEAR : FIRST_LINEAR + point.size]
        for mode in range(len(self.coefficients) if len(self.coefficients) > 1 else 0):
            self.write_coordinates(2 * mode, point, features)
            if dot(u, u, u.size) < min_distance:
                nearest, min_distance = mode, dot(u, u, u.size)
        for chart in range(2):
            self.write_features(2 * nearest + chart, point, features[chart * size :][:size])
        features[size + INTERCEPT] = math.log1p(TAIL_SHARPNESS * dot(u, u, u.size))
        log_s = variance = 0.0
        for row in range(FIRST_ERROR + ERROR_COUNT):
            value = dot(self.coefficients[nearest, row], features, features.size)
            if row < FIRST_ERROR:
                log_s += min(value, 0.0) if row == SUPPORT else value
            else:
                variance += value * value
        return nearest, log_s, math.sqrt(variance)

    def write_coordinates(self, m: int, point: np.ndarray, features: np.ndarray) -> None:
        u = features[FIRST_LINEAR : FIRST_LINEAR + point.size]
        features[INTERCEPT], features[JACOBIAN] = 1.0, self.maps.forward(m, point, u)
        for i in range(u.size):
            u[i] -= self.origin[m, i]
        for i in range(u.size - 1, -1, -1):
            u[i] = dot(self.whitening[m, i], u, i + 1)

    def write_features(self, m: int, point: np.ndarray, features: np.ndarray) -> None:
        self.write_coordinates(m, point, features)
        u, index = features[FIRST_LINEAR:], FIRST_LINEAR + point.size
        radial = features[features.size - self.knots.shape[2] :]
        for k in range(radial.size):
            radial[k] = 1.0
        for i in range(point.size):
            for j in range(i + 1):
                features[index + j] = u[i] * u[j]
            index, value, knots = index + i + 1, u[i], self.knots[m, i]
            for k in range(radial.size):
                square = (value - knots[k]) * (value - knots[k])
                radial[k] += square if square > 0 else 0.0  # and not NaN
        for k in range(radial.size):
            radial[k] = math.sqrt(radial[k])

    def get_log_pass(self, log_ratio: float, error: float) -> float:
        """log a, from log(s / q). Where s is uncertain, it gives way to q.

        It errs on the high side: too many proposals waste a call each, but too few trap the chain.
        """
        excess = log_ratio - self.acceptance[LOG_EVIDENCE]
        if not error < math.inf:
            excess = 0.0
        elif excess > 0:
            excess = max(excess + TRUSTED_ERROR - abs(error - TRUSTED_ERROR), 0.0)
        else:
            excess = min(excess + 2 * error, 0.0)
        return min(max(excess - self.acceptance[LOG_THRESHOLD], self.acceptance[LOG_FLOOR]), 0.0)


@jitable
def get_jacobian(features: np.ndarray) -> float:
    """The log Jacobian of the transport chart."""
    return features[len(features) // 2 + JACOBIAN]


def allocate_surrogate(maps: TransportMaps | None = None, knot_count: int = 0) -> Surrogate:
    """It lets every draw pass. Without maps it has no modes, and predicts nothing."""
    maps = maps or TransportMaps(*(array[:0] for array in build_identity_map(0)))
    count, dim = maps.link.shape
    origin, whitening, knots = (np.zeros((count, dim, *s)) for s in [(), (dim,), (knot_count,)])
    feature_count = 2 * (FIRST_LINEAR + dim * (dim + 3) // 2 + knot_count)
    coefficients = np.zeros((count // 2, FIRST_ERROR + ERROR_COUNT, feature_count))
    return Surrogate(maps, origin, whitening, knots, coefficients, np.zeros(3))
