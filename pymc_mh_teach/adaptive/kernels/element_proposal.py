"""The proposal for one element in a sweep."""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from ...backend.jit import jitable
from ...metropolis.discrete import shift_discrete
from ...model.supports import ElementTypes, Kind

# The Bactrian proposal of Yang and Rodriguez (2013): their recommended offset of its two modes, and
# its optimal acceptance rate and step size in posterior sds.
BACTRIAN_OFFSET, BACTRIAN_RATE, BACTRIAN_STEP_SIZE = 0.95, 0.3, 2.4
FLIP_PROBABILITY = 0.8  # below 1, or fair binary variables would be periodic
LOGISTIC_SCALE = 0.6  # in sds; at 0.55 the variances match, and a little wider is safer
# Under a spike-and-slab prior, no one step size suits both. So this fraction of such an element's
# steps is scaled by a log-uniform factor, of up to e**9 = 8000 either way.
MULTISCALE_PROBABILITY, MAX_LOG_FACTOR = 0.2, 9.0
PROBABILITY, MEAN, SD = range(3)


@jitable
class ElementProposal(NamedTuple):
    """A Bactrian random-walk step, or an independence proposal fitted to the element's marginal.

    The Bactrian step is bimodal, and wastes fewer proposals on tiny moves than a Gaussian one. The
    independence proposal is logistic. It moves further where the other elements matter little.
    """

    step_sizes: np.ndarray  # of each move
    elements: ElementTypes
    marginals: np.ndarray  # of each move: the PROBABILITY of independence, and the MEAN and SD
    is_independent: np.ndarray  # whether each move's last proposal was
    is_multiscale: np.ndarray  # whether a discrete variable sets each element's prior scale

    def draw_element(
        self, candidate: np.ndarray, element: int, move: int, rng: Generator
    ) -> tuple[int, float]:
        """Change one element in place, and perhaps a partner with it.

        Returns that partner, or else the element itself, and the log Hastings term.
        """
        u, probability = rng.random(), self.marginals[move, PROBABILITY]
        kind, self.is_independent[move] = int(self.elements.kind[element]), u < probability
        if u < probability:
            return element, self.draw_independent(candidate, element, move, u / probability)
        if kind == Kind.CATEGORY and self.elements.category_count[element] == 2:
            candidate[element] = 1 - candidate[element]
            return element, 0.0 if u < FLIP_PROBABILITY else -math.inf
        offset = math.copysign(BACTRIAN_OFFSET, u - (1 + probability) / 2)
        noise = math.sqrt(1 - BACTRIAN_OFFSET * BACTRIAN_OFFSET) * rng.standard_normal()
        jump = self.step_sizes[move] * (offset + noise)
        if kind > Kind.ANGLE:
            return shift_discrete(self.elements, candidate, element, jump, rng), 0.0
        if self.is_multiscale[element] and rng.random() < MULTISCALE_PROBABILITY:
            jump *= math.exp(MAX_LOG_FACTOR * (2 * rng.random() - 1))
        candidate[element] += jump
        if kind == Kind.ANGLE:
            candidate[element] = (candidate[element] + math.pi) % math.tau - math.pi
        return element, 0.0

    def draw_independent(self, candidate: np.ndarray, element: int, move: int, u: float) -> float:
        """Returns the log Hastings term. The density at the quantile u goes as ``u * (1 - u)``."""
        mean, scale = self.marginals[move, MEAN], LOGISTIC_SCALE * self.marginals[move, SD]
        odds = math.exp(-abs(candidate[element] - mean) / scale)
        if not (u > 0 and odds > 0):
            return -math.inf
        candidate[element] = mean + scale * math.log(u / (1 - u))
        return math.log(odds / ((1 + odds) * (1 + odds) * u * (1 - u)))
