"""The first stages: jitter the start, find each element's scale, and then the joint shape."""

from dataclasses import dataclass
from itertools import chain

import numpy as np

from ...model.supports import Kind
from ...model.variables import PyMCPoint
from ..approximation.gaussian import Gaussian
from ..approximation.selection import build_mode
from ..kernels.element_proposal import BACTRIAN_STEP_SIZE
from ..sampler import Sampler
from .config import MAX_LOG_DENSITY_LOSS, AdaptationConfig
from .laplace import estimate_conditional_sds, fit_laplace
from .stage import Stage
from .starts import draw_starts
from .step_sizes import StepSizeAdaptation

MAX_PRIOR_STARTS = 1000
JITTER_RADII = (1.0, 0.3, 0.1, 1e-2, 1e-3, 1e-4)  # tried in turn; PyMC's own for NUTS is 1
# A step size has been found once it was too long and too short this often, without and with noise.
MIN_SIGN_CHANGES = (3, 9)
MAX_SCALE_SWEEPS = 100  # enough to change a step size by a factor of 1e30


def initialize_chain(sampler: Sampler, point: PyMCPoint, config: AdaptationConfig) -> None:
    """A warm start replaces PyMC's default start. So does a prior draw, if that is invalid."""
    target, start = sampler.target, sampler.position.copy()
    default = target.density.initial_point
    if all(np.array_equal(point[name], default[name]) for name in default):
        order = sampler.rng.permutation(len(config.warm_starts))
        warm = (target.flatten_point(config.warm_starts[index])[: start.size] for index in order)
        prior = (draw_starts(sampler, 1)[0] for _ in range(MAX_PRIOR_STARTS * config.search))
        for sampler.position[:] in chain(warm, [start], prior):
            if sampler.try_initialize():
                break
            sampler.position[:] = start
    sampler.initialize()
    if sampler.target.joint_elements.size and not sampler.tuning.modes:
        set_single_mode(sampler, build_diagonal_gaussian(sampler))


def is_differentiable(sampler: Sampler) -> bool:
    """Whether to optimize by finite differences, which need a density exact to many digits.

    The maximum of a hierarchical model's density is the tip of a funnel, far from its mass.
    """
    target = sampler.target
    is_double = all(variable.value.dtype == "float64" for variable in target.step_variables)
    return is_double and not (sampler.state.noisy_groups or target.reparameterizations)


def build_diagonal_gaussian(sampler: Sampler) -> Gaussian:
    """Around the position, with the sds that the step sizes of the joint elements suggest."""
    joint = sampler.target.joint_elements
    sds = sampler.tuning.step_sizes[joint] / BACTRIAN_STEP_SIZE
    return Gaussian(sampler.position[joint], np.diag(np.maximum(sds, sampler.is_joint_integer / 2)))


def set_single_mode(sampler: Sampler, gaussian: Gaussian) -> None:
    tuning, joint = sampler.tuning, sampler.target.joint_elements
    tuning.modes, tuning.mode_weights = [build_mode(gaussian)], np.ones(1)
    tuning.min_log_prior[0] = sampler.get_min_log_prior(np.zeros((0, joint.size)), joint)


@dataclass
class Jitter(Stage):
    """PyMC starts all chains at one point, from which R-hat cannot show that they are stuck."""

    def advance(self, sampler: Sampler, budget: int) -> None:
        self.is_done = True
        elements = np.flatnonzero(sampler.target.elements.kind == Kind.CONTINUOUS)
        for radius in JITTER_RADII if elements.size else ():
            values = sampler.position[elements] + sampler.rng.uniform(
                -radius, radius, elements.size
            )
            if sampler.try_move(values, elements, MAX_LOG_DENSITY_LOSS):
                break


@dataclass
class InitialScales(Stage):
    """From finite differences where they apply, as those are few batches. Else from sweeps."""

    step_sizes: StepSizeAdaptation
    sweep_count: int = 0

    def advance(self, sampler: Sampler, budget: int) -> None:
        joint = sampler.target.joint_elements
        if is_differentiable(sampler) and sampler.target.is_all_joint and not sampler.target.swept:
            log_density = sampler.bind_log_density(joint, np.zeros((0, joint.size)))
            at_center = sampler.chain.current_log_density()
            sds = estimate_conditional_sds(sampler.position, at_center, log_density)
            sampler.tuning.step_sizes[joint], self.is_done = BACTRIAN_STEP_SIZE * sds, True
        else:
            sampler.measure_noise(1)
            sampler.run(1, 1, sweep_only=True, is_adapting=True)
            self.step_sizes.update(sampler)
            self.sweep_count += 1
            is_continuous = sampler.target.elements.kind == Kind.CONTINUOUS
            changes = self.step_sizes.tuner.sign_changes[np.flatnonzero(is_continuous)]
            is_found = (changes >= MIN_SIGN_CHANGES[bool(sampler.state.noisy_groups)]).all()
            is_over_budget = self.get_remaining_calls(sampler) < sampler.count_spent_calls()
            self.is_done = bool(is_found) or self.sweep_count == MAX_SCALE_SWEEPS or is_over_budget
        if self.is_done:
            set_single_mode(sampler, build_diagonal_gaussian(sampler))


@dataclass
class LaplaceApproximation(Stage):
    """All iterations run at once, so that no other step method changes the density in between."""

    def advance(self, sampler: Sampler, budget: int) -> None:
        self.is_done, (center, axes) = True, build_diagonal_gaussian(sampler)
        elements = sampler.target.joint_elements[~sampler.is_joint_integer]
        if count := elements.size:  # they come first
            log_density = sampler.bind_log_density(elements, center[None, :count])
            initial = Gaussian(center[:count].copy(), axes[:count, :count].copy())
            center[:count], axes[:count, :count] = fit_laplace(initial, log_density)
            sampler.try_move(center[:count], elements, MAX_LOG_DENSITY_LOSS)
        set_single_mode(sampler, Gaussian(center, axes))
