"""Symmetric proposals for one discrete element: a count, a category, or a cell of a total."""

import math

import numpy as np
from numpy.random import Generator

from ..backend.jit import jitable
from ..model.supports import ElementTypes, Kind

# With more categories than this, half of the proposals are for a nearby one, in case order matters.
FEW_CATEGORIES = 16
# The smallest step size can still cross a gap of 1, and the largest keeps integers exact.
INTEGER_STEP_RANGE = (0.7, 1e12)


@jitable
def shift_discrete(
    elements: ElementTypes, position: np.ndarray, element: int, jump: float, rng: Generator
) -> int:
    """Move one element in place by about ``jump``, whose distribution is symmetric around 0.

    Returns the other element that changed with it, or ``element`` itself if none did.
    """
    kind, count = elements.kind[element], elements.category_count[element]
    if kind == Kind.CATEGORY and count <= 2:
        # Always flipping would make a fair binary variable periodic. A step up or down leaves the
        # support half of the time, and that rejection breaks the period.
        position[element] += math.copysign(1.0, jump)
    elif kind == Kind.CATEGORY and (count <= FEW_CATEGORIES or rng.random() < 0.5):
        position[element] = _draw_other_index(int(position[element]), count, rng)
    else:
        units = math.copysign(1.0 + np.floor(abs(jump)), jump)  # never 0
        position[element] += units
        if kind == Kind.CELL:
            first = elements.first_cell[element]
            partner = first + _draw_other_index(element - first, count, rng)
            position[partner] -= units
            return partner
    return element


@jitable
def _draw_other_index(index: int, length: int, rng: Generator) -> int:
    return (index + 1 + int(rng.random() * (length - 1))) % length
