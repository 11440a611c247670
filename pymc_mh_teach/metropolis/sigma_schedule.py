"""Which elements' sigmas each tuning draw adapts.

One decision cannot tell which element's step was too long. So where several groups of elements
move together, every second tuning draw moves one group alone, to tune that group's sigma. The joint
moves in between tune a factor that all groups share.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from pymc.step_methods.state import DataClassState

from ..model.supports import Kind
from .discrete import FEW_CATEGORIES, INTEGER_STEP_RANGE
from .proposal_settings import ResolvedProposal

MAX_GROUPS = 20  # with 1000 tuning draws, each group still gets 25 of its own
# The shared factor starts at 1 / sqrt(groups), which suits independent groups, and stays near that.
SHARED_FACTOR_RANGE = (0.2, 3.0)


def get_optimal_rate(dim: int) -> float:
    """The acceptance rate at which random-walk Metropolis explores a Gaussian target fastest.

    A smooth curve through the known values: 0.44 in one dimension, 0.35 in two, 0.28 in five,
    and 0.234 in the limit (Gelman, Roberts and Gilks 1996).
    """
    return 0.234 + 0.207 / max(dim, 1) ** 0.88


@dataclass
class SigmaSchedule(DataClassState):
    sigma: np.ndarray  # shared with the proposal; 0 leaves an element unchanged
    initial_sigma: np.ndarray
    groups: list[np.ndarray]
    tuners: list[Any]  # of a factor for each group, and last of the shared one if there is any
    typical_sigma: float = math.nan
    draw_count: int = 0
    max_acceptance_rate: float = 1.0

    @classmethod
    def create(cls, proposal: ResolvedProposal, tuner_class: type) -> "SigmaSchedule":
        sigma, (kind, category_count, first_cell, _) = proposal.sigma, proposal.elements
        has_step_size = (kind != Kind.CATEGORY) | (category_count > FEW_CATEGORIES)
        has_step_size &= (kind != Kind.CELL) | (first_cell == np.arange(kind.size))
        groups = _select_groups(
            [v.start + np.flatnonzero(has_step_size[v.span]) for v in proposal.tuned]
        )
        shared = 1 / math.sqrt(len(groups) or 1)
        tuners = [tuner_class(1 / shared, get_optimal_rate(group.size)) for group in groups]
        for tuner, group in zip(tuners, groups, strict=True):
            if (kind[group] != Kind.CONTINUOUS).all():
                tuner.min_size, tuner.max_size = np.divide(INTEGER_STEP_RANGE, sigma[group].min())
        if len(groups) > 1 or (groups and groups[0].size < sigma.size):
            bounds = np.multiply(SHARED_FACTOR_RANGE, shared)
            tuners.append(tuner_class(shared, get_optimal_rate(sigma.size), *bounds))
        schedule = cls(sigma.copy(), sigma, groups, tuners)
        schedule.update_sigma()
        return schedule

    def start_tuning_draw(self, evaluator: Any) -> Any:
        """Set ``sigma`` for the next draw, and return the tuner that learns from it."""
        evaluator.measure_noise(1)
        self.max_acceptance_rate = evaluator.state.max_acceptance_rate
        turn, is_odd = divmod(self.draw_count, 2)
        self.draw_count += 1
        if not is_odd or len(self.tuners) == 1:
            return self.tuners[-1]
        group, tuner = self.groups[turn % len(self.groups)], self.tuners[turn % len(self.groups)]
        self.sigma[:] = 0.0
        self.sigma[group] = self.initial_sigma[group] * tuner.step_size
        return tuner

    def correct_for_noise(self, alpha: float) -> float:
        return float(alpha) / self.max_acceptance_rate

    def update_sigma(self) -> None:
        """Set ``sigma`` for joint moves, and ``typical_sigma`` to its geometric mean."""
        shared = self.tuners[-1].step_size if len(self.tuners) > 1 else 1.0
        self.sigma[:] = self.initial_sigma
        for group, tuner in zip(self.groups, self.tuners, strict=False):
            self.sigma[group] *= tuner.step_size * shared
        used = self.sigma[self.sigma > 0]
        if used.size > 1 and used.min() < used.max():
            self.typical_sigma = float(np.exp(np.log(used).mean()))
        elif used.size:
            self.typical_sigma = float(used[0])


def _select_groups(variables: list[np.ndarray]) -> list[np.ndarray]:
    """The finest affordable grouping: by element, by variable, or all as one."""
    variables = [elements for elements in variables if elements.size]
    all_elements = np.concatenate([np.empty(0, int), *variables])
    if all_elements.size <= MAX_GROUPS:
        return list(all_elements[:, None])
    return variables if len(variables) <= MAX_GROUPS else [all_elements]
