"""Extra local steps in a tail where the fitted density q is far too low.

From a point of importance weight w = p / q, an independence proposal is accepted about once in w
tries. So after a transition, a level is selected at random. If w exceeds it, the chain takes local
steps under the posterior restricted to the points above that level. They leave that part invariant,
and the part below stays as it is. Higher levels get more steps, but hold little mass.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from ...backend.jit import jitable
from ...model.chain import ModelChain
from ..approximation.surrogate import get_jacobian
from .joint_proposal import JointProposal

# Heuristic. The levels as multiples of the median weight, each with as many steps.
LEVEL_FACTORS = (4, 8, 16, 32, 64, 128)
EMULATION_FIELDS = range(6)
TEMPERING, MAX_GAIN, TYPICAL_LEVEL, EXPLORATION, MAX_LEVEL, MAX_ERROR = EMULATION_FIELDS
ERROR_PENALTY = 2.0  # heuristic: the multiple of a surrogate's error that lowers it


@jitable
class JointChain(NamedTuple):
    """A `kernel.Chain` on the part of the posterior where log w exceeds ``level``."""

    chain: ModelChain
    position: np.ndarray
    proposal: JointProposal
    levels: np.ndarray  # inf for no extra steps
    level: np.ndarray  # -inf for no restriction
    emulation: np.ndarray  # the settings of `emulate`, which only the warm-up uses

    def log_density(self, candidate: np.ndarray) -> float:
        if self.emulation[TEMPERING]:
            return self.emulate(candidate)
        log_density = self.chain.log_density(candidate)
        log_q = self.proposal.get_log_q(1 - self.proposal.current_row[0])
        return -math.inf if log_density - log_q <= self.level[0] else log_density

    def emulate(self, candidate: np.ndarray) -> float:
        """The surrogate in place of a black box: tempered, and raised where it is uncertain."""
        chain, cache, row = self.chain, self.proposal.cache, 1 - self.proposal.current_row[0]
        settings, error, jacobian = (
            self.emulation,
            cache.error[row],
            get_jacobian(cache.features[row]),
        )
        log_s = (
            cache.log_s[row]
            + settings[EXPLORATION]
            - abs(ERROR_PENALTY * error - settings[EXPLORATION])
        )
        if not (log_s + jacobian < settings[MAX_LEVEL] and error < settings[MAX_ERROR]):
            return -math.inf
        gain = settings[TEMPERING] * (settings[TYPICAL_LEVEL] - log_s - jacobian)
        log_s += min(max(gain, 0.0), settings[MAX_GAIN])
        log_prior = chain.evaluate_groups(candidate, chain.prior_group_count)
        chain.candidate_terms[-1] = log_s - log_prior
        return log_s if math.isfinite(log_prior) else log_prior

    def current_log_density(self) -> float:
        return self.chain.current_log_density()

    def move_to(self, candidate: np.ndarray) -> None:
        self.chain.move_to(candidate)

    def select_level(self, has_moved: bool, rng: Generator) -> int:
        """After an unrestricted transition. Returns the number of extra steps."""
        index = int(rng.random() * self.levels.size)
        log_q = self.proposal.get_log_q(self.proposal.current_row[0] ^ int(has_moved))
        self.level[0] = self.levels[index]
        return LEVEL_FACTORS[index] if self.current_log_density() - log_q > self.level[0] else 0


def compute_levels(log_weights: np.ndarray) -> np.ndarray:
    """From the log w of some draws. If its sd exceeds log 2, the levels spread out with it."""
    low, median, high = np.percentile(log_weights, [16, 50, 84])
    return median + np.log(LEVEL_FACTORS) * max(1.0, (high - low) / 2 / math.log(2))
