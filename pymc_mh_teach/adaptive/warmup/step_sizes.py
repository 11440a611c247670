"""Adapt the step size of each move of a sweep."""

import math
from dataclasses import dataclass

import numpy as np

from ...metropolis.discrete import INTEGER_STEP_RANGE
from ...metropolis.step import BURN_IN_RISE, StepSizeTuner
from ...model.supports import Kind
from ..kernels.element_proposal import BACTRIAN_RATE
from ..kernels.statistics import ALPHA, LOG_DENSITY_RISE, PROPOSALS
from ..sampler import Sampler
from .windows import Adapter

MAX_WEIGHT = 3.0  # of one update from many proposals; more would overshoot
INITIAL_SIGN_CHANGES = 5.0  # for step sizes that start near their best, and so should move slowly


@dataclass
class StepSizeAdaptation(Adapter):
    tuner: StepSizeTuner

    @classmethod
    def create(cls, sampler: Sampler) -> "StepSizeAdaptation":
        kind = sampler.target.elements.kind[sampler.target.move_elements]
        tuner = StepSizeTuner(sampler.tuning.step_sizes, BACTRIAN_RATE)
        tuner.min_size = np.where(kind > Kind.ANGLE, INTEGER_STEP_RANGE[0], tuner.min_size)
        tuner.max_size = np.where(kind > Kind.ANGLE, INTEGER_STEP_RANGE[1], tuner.max_size)
        tuner.max_size[kind == Kind.ANGLE] = math.pi
        tuner.max_size[sampler.target.first_moves[sampler.target.first_latent_family] :] = 1.0
        return cls(tuner)

    def update(self, sampler: Sampler) -> None:
        update_step_sizes(
            self.tuner, sampler.tuning.step_sizes, sampler.sweep_statistics[:, 0], sampler
        )


def update_step_sizes(
    tuner: StepSizeTuner, step_sizes: np.ndarray, statistics: np.ndarray, sampler: Sampler
) -> None:
    """One Robbins-Monro update from each move's mean acceptance, weighted by its precision."""
    count = statistics[..., PROPOSALS]
    alpha = statistics[..., ALPHA] / np.maximum(count, 1) / sampler.state.max_acceptance_rate
    rise = np.minimum(statistics[..., LOG_DENSITY_RISE] / np.maximum(count, 1), 2 * BURN_IN_RISE)
    tuner.step_size = step_sizes
    alpha = np.where(count > 0, np.minimum(alpha, 1.0), tuner.target_rate)
    tuner.update(alpha, rise, weight=np.minimum(np.sqrt(count), MAX_WEIGHT))
    step_sizes[:] = tuner.step_size
