"""The conditional distribution of a latent block, from a table of the log density's values.

The table has a row for each evaluation, and the columns that `LatentBlock` describes. Each class
keeps two fits. Its `redraw` takes values from one fit to the other, and writes each element's part
of the log Hastings term, ``log q_old(values) - log q_new(new values)``.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from ...backend.jit import jitable
from ...backend.primitives import compute_sum, copy, dot
from ..approximation.mixture import draw_category
from ..structure.latent import LatentBlock

# Where the log density is not concave. A typical pivot is at least 3, so this is 10 times as wide.
MIN_PIVOT = 0.03


@jitable
class GaussianConditional(NamedTuple):
    """A Gaussian Markov random field through the table's values (Knorr-Held and Rue 2002).

    Its precision is ``L @ (1 + outer(w, w)) @ L.T``, with a sparse Cholesky factor L. The vector w
    is for a term on the total of the elements, and else 0.
    """

    color: np.ndarray
    color_count: int
    neighbors: np.ndarray
    first: np.ndarray  # the first column of each row of L
    offset: np.ndarray  # L[i, j] is factor[fit, offset[i] + j]
    total_weights: np.ndarray  # of each element in the total, which color 0 changes by 1
    factor: np.ndarray
    w: np.ndarray
    shift: np.ndarray  # the mean in whitened coordinates
    log_scale: np.ndarray  # each element's part of the log determinant

    def fit(self, index: int, table: np.ndarray) -> bool:
        """Returns whether the result is finite."""
        factor, shift, w = self.factor[index], self.shift[index], self.w[index]
        self.write_derivatives(table, factor, shift)
        for i in range(shift.size):
            for j in range(self.first[i], i + 1):
                start = max(self.first[i], self.first[j])
                row, other = factor[self.offset[i] + start :], factor[self.offset[j] + start :]
                value = row[j - start] - dot(row, other, j - start)
                pivot = math.sqrt(max(abs(value), MIN_PIVOT))
                row[j - start] = value / other[j - start] if j < i else pivot
            self.log_scale[index, i] = math.log(factor[self.offset[i] + i])

        center, up, down = table[0, -1], table[1, -1], table[1 + self.color_count, -1]
        root_curvature = math.sqrt(abs(2 * center - up - down))
        for i in range(shift.size):
            shift[i] += (up - down) / 2 * self.total_weights[i]
            w[i] = root_curvature * self.total_weights[i]
            row, count = factor[self.offset[i] + self.first[i] :], i - self.first[i]
            shift[i] = (shift[i] - dot(row, shift[self.first[i] :], count)) / row[count]
            w[i] = (w[i] - dot(row, w[self.first[i] :], count)) / row[count]
        self.log_scale[index, 0] -= _apply_rank_one_root(shift, w, -1)
        return math.isfinite(compute_sum(shift) + compute_sum(self.log_scale[index]))

    def write_derivatives(
        self, table: np.ndarray, precision: np.ndarray, slope: np.ndarray
    ) -> None:
        count = self.color_count
        for entry in range(precision.size):
            precision[entry] = 0.0
        for column in range(self.neighbors.shape[1]):
            i, j = self.neighbors[0, column], self.neighbors[1, column]
            low, high = min(self.color[i], self.color[j]), max(self.color[i], self.color[j])
            center, up = table[0, column], table[1 + low, column]
            if i == j:
                down = table[1 + count + low, column]
                precision[self.offset[i] + i], slope[i] = 2 * center - up - down, (up - down) / 2
            else:
                both = table[1 + 2 * count + high * (high - 1) // 2 + low, column]
                precision[self.offset[i] + j] = up + table[1 + high, column] - center - both

    def redraw(
        self, old: int, new: int, values: np.ndarray, steps: np.ndarray, rng: Generator
    ) -> None:
        """A Crank-Nicolson step in whitened coordinates. ``steps`` becomes the Hastings terms.

        A step of 1 is an independent draw, and one of 0 keeps the whitened values.
        """
        factor = self.factor[old]
        for i in range(values.size):
            for j in range(self.first[i], i):
                values[j] += factor[self.offset[i] + j] * values[i]
            values[i] *= factor[self.offset[i] + i]
        _apply_rank_one_root(values, self.w[old], 1)
        for i in range(values.size):
            z, step = values[i] - self.shift[old, i], steps[i]
            new_z = math.sqrt(1 - step * step) * z + step * rng.standard_normal() if step else z
            steps[i] = self.log_scale[old, i] - self.log_scale[new, i] + (new_z * new_z - z * z) / 2
            values[i] = new_z + self.shift[new, i]
        _apply_rank_one_root(values, self.w[new], -1)
        factor = self.factor[new]
        for i in range(values.size - 1, -1, -1):
            values[i] /= factor[self.offset[i] + i]
            for j in range(self.first[i], i):
                values[j] -= factor[self.offset[i] + j] * values[i]

    @classmethod
    def allocate(cls, block: LatentBlock) -> "GaussianConditional":
        first, size = block.get_first_neighbors(), block.elements.size
        stops = np.cumsum(np.arange(1, size + 1) - first)
        layout = block.neighbors, first, stops - np.arange(1, size + 1), np.zeros(size)
        fits = np.zeros((2, stops[-1])), *np.zeros((3, 2, size))
        return cls(block.color, block.levels.shape[1], *layout, *fits)


@jitable
def _apply_rank_one_root(values: np.ndarray, w: np.ndarray, power: int) -> float:
    """Multiply by the root of ``1 + outer(w, w)``, or its inverse. Returns the log determinant."""
    root = math.sqrt(1 + dot(w, w, w.size))
    amount = dot(w, values, w.size) / (1 + root) * (1.0 if power > 0 else -1 / root)
    for i in range(values.size):
        values[i] += amount * w[i]
    return power * math.log(root)


@jitable
class CategoricalConditional(NamedTuple):
    """The exact conditional of a chain or forest, by forward filtering and backward sampling."""

    color: np.ndarray
    parent: np.ndarray
    messages: np.ndarray  # for each element and category, the log mass of its descendants
    log_probability: np.ndarray  # by fit, element, the parent's category, and its own
    previous: np.ndarray  # work space

    def fit(self, index: int, table: np.ndarray) -> bool:
        """Returns whether any path is possible."""
        messages, count, is_possible = self.messages, self.messages.shape[1], True
        for i in range(self.parent.size):
            for category in range(count):
                messages[i, category] = 0.0
        for i, parent in enumerate(self.parent):
            own_stride = len(table) // count if self.color[i] == 0 else 1
            for given in range(count if parent >= 0 else 1):
                row, start = self.log_probability[index, i, given], given * (count + 1 - own_stride)
                for category in range(count):
                    value = table[start + category * own_stride, i] + messages[i, category]
                    row[category] = value if value < math.inf else -math.inf  # NaN too
                log_mass = _normalize(row)
                if parent >= 0:
                    messages[parent, given] += log_mass
                else:
                    is_possible &= log_mass > -math.inf
        return is_possible

    def redraw(
        self, old: int, new: int, values: np.ndarray, steps: np.ndarray, rng: Generator
    ) -> None:
        """An independent draw. ``steps`` becomes the Hastings terms."""
        copy(values, self.previous)
        for i in range(values.size - 1, -1, -1):
            parent = self.parent[i]
            before = self.log_probability[old, i, int(self.previous[parent]) * (parent >= 0)]
            after = self.log_probability[new, i, int(values[parent]) * (parent >= 0)]
            values[i] = category = draw_category(after, rng)
            steps[i] = before[int(self.previous[i])] - after[category]

    @classmethod
    def allocate(cls, block: LatentBlock) -> "CategoricalConditional":
        size, count = block.elements.size, int(block.levels.max()) + 1
        fits = np.zeros((2, size, len(block.levels) // count, count))
        return cls(block.color, block.neighbors, np.zeros((size, count)), fits, np.zeros(size))


@jitable
def _normalize(log_weights: np.ndarray) -> float:
    """In place. Returns the log of their sum."""
    maximum, total = -math.inf, 0.0
    for value in log_weights:
        maximum = max(maximum, value)
    if maximum == -math.inf:
        return maximum
    for value in log_weights:
        total += math.exp(value - maximum) if value < maximum else 1.0
    log_total = maximum + math.log(total)
    for index in range(log_weights.size):
        log_weights[index] -= log_total
    return log_total
