"""The parameters of the kernels. Warm-up changes them, and nothing else does."""

import math
from dataclasses import dataclass, field

import numpy as np
from pymc.step_methods.state import DataClassState

from ..approximation.mixture import Mixture, build_student_ts
from ..approximation.selection import ModeFit
from ..approximation.surrogate import Surrogate, allocate_surrogate
from ..structure.target import AdaptiveTarget
from .joint_proposal import INDEPENDENT, MOVES, RANDOM_WALK
from .tail import LEVEL_FACTORS


@dataclass
class Tuning(DataClassState):
    thin: int  # steps of the kernel for one draw
    # The mean number of updates in one step: of each family of moves, and last of the joint move.
    rates: np.ndarray
    step_sizes: np.ndarray  # of each move of a sweep
    marginals: np.ndarray  # see `ElementProposal`
    joint_probabilities: np.ndarray  # of each of the joint MOVES
    joint_step_sizes: np.ndarray
    min_log_prior: np.ndarray  # see `delayed_acceptance`
    tail_levels: np.ndarray  # see `JointChain`
    subjects: Mixture  # see `SubjectProposal`
    modes: list[ModeFit] = field(default_factory=list)  # replace this list, never modify it
    mode_weights: np.ndarray = field(default_factory=lambda: np.ones(1))
    surrogate: Surrogate = field(default_factory=allocate_surrogate)

    @classmethod
    def create(cls, target: AdaptiveTarget, thin: int) -> "Tuning":
        """The joint move starts as a random walk, scaled for a Gaussian (Gelman et al. 1996)."""
        move_count, dim = target.move_elements.size, target.joint_elements.size
        subject_count, size = target.population.elements.shape
        rates = [1.0] * target.first_latent_family + [0.0] * len(target.latent_blocks)
        if subject_count:
            rates = target.population.select_rates(target.families, target.reparameterizations)
        has_calls = any(v.start in target.joint_elements for v in target.population.inputs)
        factors = np.tile(np.eye(size), (subject_count, 1, 1))
        return cls(
            thin=thin,
            rates=np.append(rates, dim > 0 and not (target.is_gibbs or has_calls)),
            step_sizes=np.ones(move_count),
            marginals=np.zeros((move_count, 3)),
            joint_probabilities=np.eye(len(MOVES))[INDEPENDENT if target.is_gibbs else RANDOM_WALK],
            joint_step_sizes=np.array([1, 0.7, 2.38 / math.sqrt(dim or 1), 1]),
            min_log_prior=np.full(1, -math.inf),
            tail_levels=np.full(len(LEVEL_FACTORS), math.inf),
            subjects=build_student_ts(np.zeros((subject_count, size)), factors),
        )
