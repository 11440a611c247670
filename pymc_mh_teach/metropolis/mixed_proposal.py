"""One joint proposal for continuous elements, discrete ones, and those with a ``proposal=``."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from ..backend.jit import Programs, jitable
from ..backend.primitives import call
from ..model.supports import ElementTypes, Kind
from .discrete import shift_discrete

MEAN_DISCRETE_MOVES = 1.5  # mostly one, which is accepted most often, and sometimes a pair


@jitable
class MixedProposal(NamedTuple):
    sigma: np.ndarray  # of all elements: 0 for one that stays, NaN for one with a distribution
    elements: ElementTypes
    gaussian: Any  # the proposal of the continuous elements
    continuous: np.ndarray
    discrete: np.ndarray  # a vector with a fixed total is listed once, by its first cell
    custom: np.ndarray
    programs: Programs  # that draw from the distributions
    data: np.ndarray
    output: np.ndarray  # of a program: its candidates, and last their log Hastings term

    def draw(self, current: np.ndarray, rng: Generator) -> tuple[np.ndarray, float]:
        candidate, log_hastings, has_moved = current.copy(), 0.0, False
        if self.continuous.size:
            values = np.empty(self.continuous.size)
            for index, element in enumerate(self.continuous):
                values[index], self.gaussian.sigma[index] = current[element], self.sigma[element]
                has_moved |= self.sigma[element] > 0
            values, log_hastings = self.gaussian.draw(values, rng)
            for index, element in enumerate(self.continuous):
                candidate[element] = values[index]
        self.move_discrete(candidate, has_moved, rng)
        if self.custom.size and math.isnan(self.sigma[self.custom[0]]):
            for program in self.programs:
                call(program, current, self.data, self.output, rng)
                log_hastings += self.output[-1]
            for element in self.custom:
                candidate[element] = self.output[element]
        return candidate, log_hastings

    def move_discrete(self, candidate: np.ndarray, has_moved: bool, rng: Generator) -> None:
        """Move a random subset. If all moved at once, two binary variables would keep their sum."""
        count = 0
        for element in self.discrete:
            count += self.sigma[element] > 0
        forced = int(rng.random() * count) if count and not has_moved else -1
        for element in self.discrete:
            if self.sigma[element] > 0:
                if forced == 0 or rng.random() < min(0.5, MEAN_DISCRETE_MOVES / count):
                    selected = element
                    if self.elements.kind[element] == Kind.CELL:
                        selected += int(rng.random() * self.elements.category_count[element])
                    jump = self.sigma[element] * rng.standard_normal()
                    shift_discrete(self.elements, candidate, selected, jump, rng)
                forced -= 1
