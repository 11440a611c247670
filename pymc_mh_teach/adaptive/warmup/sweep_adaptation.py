"""Adapt a sweep: each element's independence proposal, the rate of each family of moves, and thin.

The efficiency of a move is its mean squared jump, in units of its element's posterior variance.
Independent draws from the posterior would have 2.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from ...model.supports import Kind
from ..kernels.element_proposal import MEAN, PROBABILITY, SD
from ..kernels.statistics import PROPOSALS, SQUARED_JUMP
from ..sampler import Sampler
from .autocorrelation import MAX_AUTOCORR_TIME, correct_maximum_bias, standardize
from .config import AdaptationConfig
from .move_rates import CALL_COST, WindowSummary, count_costs, prefer_joint_move, set_rates
from .windows import Adapter, Window

MIN_TIMES_PER_WINDOW, MIN_LAST_WINDOW = 100, 400
# A variable's time is this quantile of its elements': one slow element must not set a draw's cost.
TIME_QUANTILE = 0.85
MIN_FIT_COUNT = 20  # of the values that a marginal is fitted to
INDEPENDENCE_PROBABILITIES = (0.05, 0.9)  # where the random walk is more efficient, and where not
INTERWEAVING_PROBABILITY = 0.5  # at most: only the random walk enters and leaves a funnel's neck
MAX_EVALUATIONS_PER_DRAW = 2000  # about the cost of a draw of NUTS at its greatest tree depth


@dataclass
class SweepAdaptation(Adapter):
    config: AdaptationConfig
    statistics: np.ndarray = field(default_factory=lambda: np.zeros(0))
    joint_statistics: np.ndarray = field(default_factory=lambda: np.zeros(0))
    moments: np.ndarray = field(default_factory=lambda: np.zeros(0))

    def initialize(self, sampler: Sampler) -> None:
        self.statistics = np.zeros_like(sampler.sweep_statistics)
        self.joint_statistics = np.zeros_like(sampler.joint_statistics)
        self.moments = np.zeros_like(sampler.moments)
        self.moments[:, 0] = sampler.position

    def update(self, sampler: Sampler) -> None:
        self.statistics += sampler.sweep_statistics
        self.joint_statistics += sampler.joint_statistics
        origin, count, total, squares = sampler.moments.T
        shift = origin - self.moments[:, 0]
        self.moments[:, 1] += count
        self.moments[:, 2] += total + count * shift
        self.moments[:, 3] += squares + shift * (2 * total + count * shift)

    def assess(self, sampler: Sampler, window: Window) -> float:
        target, tuning = sampler.target, sampler.tuning
        times, costs = _estimate_variable_times(sampler, window), count_costs(sampler)
        evaluation_cost = target.group_offsets[-1] + CALL_COST * len(target.groups)
        max_thin = self.config.max_thin or math.inf
        thin_at_max_cost = MAX_EVALUATIONS_PER_DRAW * evaluation_cost / (tuning.rates @ costs)
        max_thin = min(max_thin, max(thin_at_max_cost, MAX_AUTOCORR_TIME))
        efficiency, relative_times = self._fit_marginals(sampler), times[:-1] / times.max()
        times = correct_maximum_bias(times, window.length)
        # What would mix slowly at any permitted thin is not paid for. A warning will name it.
        can_mix = times < MAX_AUTOCORR_TIME * max_thin
        if window.index and self.config.max_thin:  # the first window holds the burn-in
            thin = times[can_mix].max(initial=1 if can_mix.all() else max_thin / MAX_AUTOCORR_TIME)
            tuning.thin = math.ceil(min(thin * self.config.thin_per_time, max_thin))
        autocorr_time = min(times.max(), max_thin)  # past that, its value decides nothing
        required = MIN_TIMES_PER_WINDOW * autocorr_time / (1 + target.has_black_box)
        required = max(required, MIN_LAST_WINDOW)
        # Thin must be measured at the final rates. A population's follow from its calls alone.
        if window.index and window.length < required and not target.population.variables:
            summary = WindowSummary(
                self.statistics, self.joint_statistics, efficiency, relative_times
            )
            set_rates(sampler, summary, costs)
            prefer_joint_move(sampler, summary, is_first_fit=window.index == 1)
            tuning.rates[list(map(target.step_variables.index, target.merged_scalars))] = 1.0
        return math.inf if target.is_gibbs else required  # which promises its acceptance rate

    def finalize(self, sampler: Sampler, window: Window) -> None:
        """A latent block can move once its elements' marginals are known."""
        rates = sampler.tuning.rates[sampler.target.first_latent_family : -1]
        for index, rate in enumerate(rates):
            rates[index] = (rate or 1.0) * sampler.can_draw_latent(index)

    def _fit_marginals(self, sampler: Sampler) -> np.ndarray:
        """Favor the more efficient kind of proposal for each move. Returns that efficiency."""
        target, marginals = sampler.target, sampler.tuning.marginals
        origin, count, total, squares = self.moments[target.move_elements].T
        variance, tried = squares / count - (total / count) ** 2, self.statistics[..., PROPOSALS]
        efficiency = self.statistics[..., SQUARED_JUMP] / tried / variance[:, None]
        efficiency = np.nan_to_num(efficiency, posinf=0)
        probability = np.take(INDEPENDENCE_PROBABILITIES, efficiency[:, 1] > efficiency[:, 0])
        limits = [INTERWEAVING_PROBABILITY if f.reparameterizations else 1 for f in target.families]
        probability = np.minimum(probability, np.repeat(limits, np.diff(target.first_moves)))
        can_fit = target.elements.kind[target.move_elements] == Kind.CONTINUOUS
        can_fit &= ~target.is_multiscale[target.move_elements]  # no logistic fits a spike
        can_fit &= (variance > 0) & (variance < np.inf) & (count >= MIN_FIT_COUNT)
        can_fit[: target.step_dim * target.is_gibbs] = False  # it keeps to the random walk
        marginals[can_fit, MEAN] = (origin + total / count)[can_fit]
        marginals[can_fit, SD] = np.sqrt(variance[can_fit])
        marginals[can_fit, PROBABILITY] = np.where(tried[:, 1] > 0, probability, 0.5)[can_fit]
        return efficiency.max(axis=1).clip(0, 2)


def _estimate_variable_times(sampler: Sampler, window: Window) -> np.ndarray:
    """Of each variable, and last of the log density. Label switching does not count."""
    target, (elements, first) = sampler.target, np.unique(window.elements, return_index=True)
    times = window.estimate_times(window.standardize())
    blocks = enumerate(target.latent_blocks, target.first_latent_family)
    active = [block for family, block in blocks if sampler.tuning.rates[family]]
    # Drawn from their exact conditional, these are only as slow as the others.
    labels = [v for block in active if block.is_categorical for v in block.variables]
    by_variable = []
    for variable in target.step_variables:
        own = first[(variable.start <= elements) & (elements < variable.span.stop)]
        time = np.sort(times[own])[math.ceil(TIME_QUANTILE * (own.size - 1))] if own.size else 1.0
        if variable in labels:
            time = 1.0
        elif own.size == variable.size > 1 and time > MAX_AUTOCORR_TIME:
            ordered = standardize(np.sort(window.draws[:, own], axis=1))
            time = min(time, window.estimate_times(ordered).max())
        by_variable.append(time)
    return np.append(by_variable, times[-1])
