"""Triangular transport maps, which remove curvature, funnels and heavy tails.

First a bounded element can return to constrained space, where a shape is often simpler. Then the
position gets new linear coordinates w, and one after another they become z:

    residual = (w_i - mean(earlier w)) / scale(earlier w) - median
    z_i = log(1 + k |residual| / s) / k, with the residual's sign

The mean is quadratic and the log of the scale about linear, so the map extrapolates beyond
the draws. Each side of the median has its own width s and tail weight k.
"""

import math
from typing import NamedTuple

import numpy as np

from ...backend.jit import jitable
from ...backend.primitives import dot
from ...model.supports import Link

MAX_EXPONENT = 100.0  # far from overflow, even when squared


@jitable
class TransportMaps(NamedTuple):
    """Map m has row m of each array."""

    link: np.ndarray
    is_nonlinear: np.ndarray  # if not, the map stops after the links
    shift: np.ndarray  # w = basis @ (position - shift)
    basis: np.ndarray
    inverse_basis: np.ndarray  # the inverse of that matrix
    log_determinant: np.ndarray  # of the inverse
    mean: np.ndarray  # coefficients of 1, w_0, w_0**2, w_1, w_1**2, ...
    log_scale: np.ndarray  # coefficients of 1, w_0, soft_abs(w_0), w_1, ...
    median: np.ndarray
    width: np.ndarray  # on the left and on the right
    tail: np.ndarray  # likewise
    work: np.ndarray  # what `mean` and `log_scale` multiply, and a third row

    def forward(self, m: int, point: np.ndarray, z: np.ndarray) -> float:
        """Write z for a point. Returns the log Jacobian, log |d point / d z|."""
        log_jacobian, offset = self.log_determinant[m], self.work[m, 2]
        for i in range(point.size):
            link = int(self.link[m, i])  # in Python, NumPy's integers are slow to compare
            z[i] = offset[i] = constrain(link, point[i]) - self.shift[m, i]
            log_jacobian -= get_log_derivative(link, point[i])
        for i in range(point.size if self.is_nonlinear[m] else 0):
            mean, log_scale = self.get_conditional(m, i)
            w = dot(self.basis[m, i], offset, point.size)
            residual = (w - mean) * math.exp(-log_scale) - self.median[m, i]
            width, tail = self.width[m, i, int(residual > 0)], self.tail[m, i, int(residual > 0)]
            growth = math.log1p(tail * abs(residual) / width)
            z[i] = math.copysign(growth / tail, residual)
            log_jacobian += log_scale + growth + math.log(width)
            self.set_features(m, i, w)
        return log_jacobian

    def inverse(self, m: int, z: np.ndarray, point: np.ndarray) -> float:
        """Write the point for a z. Returns the same log Jacobian, or NaN if there is no point."""
        log_jacobian, w = self.log_determinant[m], self.work[m, 2]
        for i in range(point.size if self.is_nonlinear[m] else 0):
            mean, log_scale = self.get_conditional(m, i)
            width, tail = self.width[m, i, int(z[i] > 0)], self.tail[m, i, int(z[i] > 0)]
            growth = tail * abs(z[i])
            if not growth < MAX_EXPONENT:
                return math.nan
            residual = math.copysign(width * (math.exp(growth) - 1) / tail, z[i])
            w[i] = mean + (residual + self.median[m, i]) * math.exp(log_scale)
            log_jacobian += log_scale + growth + math.log(width)
            self.set_features(m, i, w[i])
        for i in range(point.size):
            offset = dot(self.inverse_basis[m, i], w, point.size) if self.is_nonlinear[m] else z[i]
            link = int(self.link[m, i])
            point[i] = unconstrain(link, self.shift[m, i] + offset)
            if not math.isfinite(point[i]):
                return math.nan
            log_jacobian -= get_log_derivative(link, point[i])
        return log_jacobian

    def get_conditional(self, m: int, i: int) -> tuple[float, float]:
        log_scale = dot(self.log_scale[m, i], self.work[m, 1], 2 * i + 1)
        log_scale = min(max(log_scale, -MAX_EXPONENT), MAX_EXPONENT)
        return dot(self.mean[m, i], self.work[m, 0], 2 * i + 1), log_scale

    def set_features(self, m: int, i: int, w: float) -> None:
        self.work[m, 0, 2 * i + 1] = self.work[m, 1, 2 * i + 1] = w
        self.work[m, 0, 2 * i + 2], self.work[m, 1, 2 * i + 2] = w * w, compute_soft_abs(w)


@jitable
def compute_soft_abs(w: float) -> float:
    """Curved near 0 but straight far out, where a square in an exponent would overflow."""
    return np.sqrt(1 + w * w)


@jitable
def constrain(link: int, value: float) -> float:
    """Undo PyMC's transform, up to a shift and a factor."""
    if link == Link.LOGIT:
        return math.tanh(value / 2)
    return math.exp(min(value, MAX_EXPONENT)) if link == Link.LOG else value


@jitable
def unconstrain(link: int, value: float) -> float:
    if link == Link.LOGIT:
        return 2 * math.atanh(value) if abs(value) < 1 else math.nan
    if link == Link.LOG:
        return math.log(value) if 0 < value < math.exp(MAX_EXPONENT) else math.nan
    return value


@jitable
def get_log_derivative(link: int, value: float) -> float:
    """Of `constrain`."""
    if link == Link.LOGIT:
        return math.log(2) - abs(value) - 2 * math.log1p(math.exp(-abs(value)))
    return value if link == Link.LOG else 0.0


def build_link_map(link: np.ndarray) -> TransportMaps:
    """One map that applies the links and no more. A fit fills in the rest."""
    size = link.size
    shift, median = np.zeros((2, 1, size))
    basis, inverse_basis = np.zeros((2, 1, size, size))
    mean, log_scale = np.zeros((2, 1, size, 2 * size + 1))
    width, tail = np.zeros((2, 1, size, 2))
    linear = np.array([link], np.int64), np.zeros(1, bool), shift, basis, inverse_basis, np.zeros(1)
    return TransportMaps(
        *linear, mean, log_scale, median, width, tail, np.ones((1, 3, 2 * size + 1))
    )


def build_identity_map(size: int) -> TransportMaps:
    return build_link_map(np.full(size, Link.NONE))
