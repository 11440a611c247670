"""Interweaving: move a dependent variable with its parent, so that its standardized value stays.

    x' = location' + (x - location) * scale' / scale

The same rule leads back from the candidate, so the move is reversible. Its Jacobian is
``scale' / scale`` for each dependent element, and joins the Hastings term.
"""

import math
from typing import NamedTuple

import numpy as np

from ...backend.jit import Programs, jitable
from ...backend.primitives import call
from ..structure.target import AdaptiveTarget

# For a move of a continuous element. A larger ratio could land where the density is all rounding
# error, and never return. A discrete element may switch between any two scales.
MAX_SCALE_RATIO = 20.0


@jitable
class LocationScaleMove(NamedTuple):
    programs: Programs  # of each reparameterization: they write its locations, then its scales
    data: np.ndarray
    layout: np.ndarray  # of each: the start and stop of its child, its location and scale counts
    max_ratio: np.ndarray  # of each family
    old: np.ndarray
    new: np.ndarray

    def compute_parameters(self, index: int, current: np.ndarray, candidate: np.ndarray) -> None:
        call(self.programs[index], current, self.data, self.old)
        call(self.programs[index], candidate, self.data, self.new)

    def apply(self, index: int, family: int, elements: np.ndarray, candidate: np.ndarray) -> float:
        """Move those of the ``elements`` that belong to the child. Returns the log Jacobian."""
        start, stop = self.layout[index, 0], self.layout[index, 1]
        location_count, scale_count = self.layout[index, 2], self.layout[index, 3]
        max_ratio = self.max_ratio[family]
        log_jacobian, last_ratio, log_ratio = 0.0, 1.0, 0.0
        for element in elements:
            if start <= element < stop:
                location = (element - start) * (location_count > 1)
                scale = location_count + (element - start) * (scale_count > 1)
                ratio = self.new[scale] / self.old[scale]
                value = self.new[location] + (candidate[element] - self.old[location]) * ratio
                if not (math.isfinite(value) and 1 / max_ratio < ratio < max_ratio):
                    return -math.inf
                if ratio != last_ratio:
                    last_ratio, log_ratio = ratio, math.log(ratio)
                candidate[element] = value
                log_jacobian += log_ratio
        return log_jacobian

    @classmethod
    def create(cls, target: AdaptiveTarget) -> "LocationScaleMove":
        programs, layout = target.location_scale_programs, target.location_scale_layout
        old, new = np.zeros((2, 2 * target.step_dim if programs else 0))
        limits = [math.inf if f.variable.is_integer else MAX_SCALE_RATIO for f in target.families]
        return cls(programs, target.data, layout, np.array(limits), old, new)
