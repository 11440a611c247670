"""Adapt the joint proposal: its fitted density q, its step sizes and its move probabilities."""

import math
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
from scipy.special import softmax

from ...metropolis.sigma_schedule import get_optimal_rate
from ...metropolis.step import StepSizeTuner
from ...model.supports import Link
from ..approximation.density import evaluate
from ..approximation.selection import WeightedSample
from ..kernels.delayed_acceptance import get_log_margin
from ..kernels.joint_proposal import INDEPENDENT, MOVES, RANDOM_WALK
from ..kernels.statistics import ALPHA, PROPOSALS, SQUARED_JUMP, STATISTICS
from ..kernels.tail import compute_levels
from ..sampler import Sampler
from .autocorrelation import correct_maximum_bias
from .config import AdaptationConfig
from .importance import (
    build_centrality,
    estimate_independence_time,
    pool_samples,
    resample,
)
from .modes import refit_modes
from .step_sizes import INITIAL_SIGN_CHANGES, update_step_sizes
from .windows import Adapter, Window

INITIAL_PROBABILITIES = (0.8, 0.08, 0.08, 0.04)
# The least probability of each move. That of a local one is for an exact q, and for a useless one.
MIN_INDEPENDENT, MIN_LOCAL = 0.1, (0.02, 0.12)
PSEUDO_REJECTIONS = 20  # heuristic, so that a few lucky proposals do not favor a move
MIN_WINDOW_PER_MODE = 200  # so that the last window sees the tails of a small mode too
MIN_TIMES_PER_WINDOW = 100
MAX_TAIL_STEP_TIME = 100
# A nonlinear fit is to p ** (1 - TEMPERING / sqrt(dim)), so it reaches further into the tails.
TEMPERING = 0.45
MIN_POOLED_ESS = 20  # a window with less may still hold the burn-in
MAX_STORED_PROPOSALS = 20_000
NONLINEAR_THIN_FACTOR = 1.5  # under a nonlinear fit or noise, a chain now and then sticks


@dataclass
class ProposalAdaptation(Adapter):
    config: AdaptationConfig
    tuner: StepSizeTuner | None = None
    statistics: np.ndarray = field(default_factory=lambda: np.zeros((len(MOVES), len(STATISTICS))))
    proposed: list[np.ndarray] = field(default_factory=list)  # see `JointKernel`
    pool: WeightedSample | None = None  # of the windows so far
    proposal_family: int = 0  # see `refit_mode`
    mean_time: float = 1.0
    required_family: int = 0

    def initialize(self, sampler: Sampler) -> None:
        if self.tuner is None:
            sampler.tuning.joint_probabilities[:] = INITIAL_PROBABILITIES
        rate = get_optimal_rate(sampler.target.joint_elements.size)
        self.tuner = StepSizeTuner(None, rate, sign_changes=INITIAL_SIGN_CHANGES)
        self.tuner.max_size = np.where(np.equal(MOVES, RANDOM_WALK), self.tuner.max_size, 1.0)
        self.statistics, self.proposed = np.zeros_like(self.statistics), []

    def update(self, sampler: Sampler) -> None:
        target, statistics = sampler.target, sampler.joint_statistics
        assert self.tuner
        update_step_sizes(self.tuner, sampler.tuning.joint_step_sizes, statistics, sampler)
        # The values of p say nothing about q if other elements move too.
        has_space = self.statistics[INDEPENDENT, PROPOSALS] < MAX_STORED_PROPOSALS
        if has_space and target.is_whole_model and target.is_all_joint and not target.is_latent:
            self.proposed.append(sampler.proposed[: int(statistics[INDEPENDENT, PROPOSALS])].copy())
        self.statistics += statistics

    def assess(self, sampler: Sampler, window: Window) -> float:
        tuning, config, dim = sampler.tuning, self.config, sampler.target.joint_elements.size
        window.draws[:, :dim] = sampler.dequantize(window.draws[:, :dim])
        times = _estimate_times(window, dim)
        autocorr_time, by_weights = self._combine_with_weights(sampler, window, float(times.max()))
        self.mean_time = times[:dim].mean()
        tuning.joint_probabilities[:] = select_move_probabilities(self.statistics)
        log_prior = window.log_prior[len(window.log_prior) // 2 :].min()
        tuning.min_log_prior[0] = min(tuning.min_log_prior[0], log_prior - get_log_margin(dim))
        by_noise = sampler.state.get_noise_time()
        thresholds = config.transport_time, config.mixture_time
        if sampler.target.is_latent:  # `SweepAdaptation` decides the rest
            is_slow = times[:dim].max() > config.transport_time
            self.required_family = int(is_slow and sampler.moves_latent_jointly())
            return 0.0
        if config.max_thin:
            can_stick = self.proposal_family > 0 or bool(sampler.state.noisy_groups)
            thin = autocorr_time * config.thin_per_time * NONLINEAR_THIN_FACTOR**can_stick
            tuning.thin = min(math.ceil(thin), config.max_thin)

        relative_time = max(autocorr_time, by_weights) / by_noise
        self.required_family = int(np.searchsorted(thresholds, relative_time))
        return max(
            config.expected_draws * (autocorr_time - config.ideal_time * by_noise),
            config.min_nonlinear_window
            * math.sqrt(config.chain_count)
            * (self.proposal_family > 0),
            MIN_WINDOW_PER_MODE * len(tuning.modes),
            MIN_TIMES_PER_WINDOW * by_noise,
        )

    def finalize(self, sampler: Sampler, window: Window) -> None:
        """Refit q."""
        target, tuning, config, rng = sampler.target, sampler.tuning, self.config, sampler.rng
        tuning.tail_levels[:] = math.inf  # they are for the old q, and would keep workers waiting
        # A compiled model returns from mixtures, whose fit takes long, once they are not needed.
        kept_family = min(self.proposal_family, 1 + target.has_black_box)
        self.proposal_family = max(self.required_family, kept_family)
        link = target.elements.link[target.joint_elements]
        sample = self._select_sample(window, link, rng)
        if self.pool is not None:
            sample = self.pool = pool_samples(self.pool, sample, config.max_fit_points)
        elif sample.ess > MIN_POOLED_ESS and (window.index or not target.is_latent):
            self.pool = sample
        # An improper posterior drifts until no fit is possible. The last fit is still a valid
        # proposal, and the warning about slow mixing will follow.
        with suppress(np.linalg.LinAlgError):
            tuning.modes, tuning.mode_weights = refit_modes(
                tuning.modes, tuning.mode_weights, sample, link, self.proposal_family, rng
            )

    def _select_sample(
        self, window: Window, link: np.ndarray, rng: np.random.Generator
    ) -> WeightedSample:
        """The draws or the weighted proposals, whichever has more ESS."""
        dim, limit = link.size, self.config.max_fit_points
        draws, (points, log_p, log_q) = window.draws[:, :dim], self._get_proposals(dim)
        is_finite, log_weights = np.isfinite(log_p), np.zeros(len(draws))
        points, log_p, log_q = points[is_finite], log_p[is_finite], log_q[is_finite]
        if self.proposal_family and len(points):
            centrality = build_centrality(draws, window.log_density, link == Link.LOGIT)
            log_weights -= TEMPERING / math.sqrt(dim) * centrality(draws, window.log_density)
            log_p = log_p - TEMPERING / math.sqrt(dim) * centrality(points, log_p)
        sample = resample(draws, log_weights, window.length / self.mean_time, limit, rng)
        if len(points):
            weighted = resample(points, log_p - log_q, len(points), limit, rng)
            sample = weighted if weighted.ess > sample.ess else sample
        return sample

    def _get_proposals(self, dim: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        rows = np.vstack([np.zeros((0, dim + 2)), *self.proposed])
        return rows[:, :dim], rows[:, dim], rows[:, dim + 1]

    def _combine_with_weights(
        self, sampler: Sampler, window: Window, autocorr_time: float
    ) -> tuple[float, float]:
        """The kernel's autocorrelation time, and its estimate from the importance weights alone.

        Also sets the levels for extra steps in the tails.
        """
        dim = sampler.target.joint_elements.size
        _, log_p, log_q = self._get_proposals(dim)
        if not np.isfinite(log_p).any():
            return autocorr_time, autocorr_time
        at_draws = evaluate(sampler.get_approximation(), window.draws[:, :dim]).logpdf
        log_weights = window.log_density - at_draws
        # Dequantization would cross the levels. With a useless q, local moves do all the work.
        if autocorr_time < MAX_TAIL_STEP_TIME and not sampler.is_joint_integer.any():
            sampler.tuning.tail_levels[:] = compute_levels(log_weights[len(log_weights) // 2 :])
        proposed = log_p - log_q
        by_weights = max(
            estimate_independence_time(proposed, log_weights[~np.isnan(log_weights)]),
            estimate_independence_time(proposed, proposed, softmax(proposed)),
        )
        by_weights = (by_weights + 1) / sampler.tuning.joint_probabilities[INDEPENDENT] - 1
        # The weights show a thin tail of q before the chain does, but ignore the local moves.
        geometric_mean = math.sqrt(autocorr_time * min(by_weights, window.length))
        return max(autocorr_time, geometric_mean), by_weights


def _estimate_times(window: Window, dim: int) -> np.ndarray:
    """Of each column, of the log density, and of the squares, which show slow mixing in a tail."""
    columns = window.standardize()
    times = window.estimate_times(np.hstack([columns, columns[:, :dim] ** 2]))
    times = correct_maximum_bias(times, window.length)
    times[:dim][np.ptp(window.draws[:, :dim], axis=0) == 0] = window.length  # stuck
    return times


def select_move_probabilities(statistics: np.ndarray) -> np.ndarray:
    """Favor the moves with a large mean squared jump."""
    count = np.maximum(statistics[:, PROPOSALS], 1)
    rejection_rate = 1 - statistics[INDEPENDENT, ALPHA] / count[INDEPENDENT]
    mean_squared_jump = statistics[:, SQUARED_JUMP] / (count + PSEUDO_REJECTIONS) + 1e-300
    efficiency = (mean_squared_jump / mean_squared_jump.max()) ** 3
    # The worse the fit, the more the tails rely on local moves, however short their jumps.
    minimum = np.full(len(MOVES), np.interp(rejection_rate**2, [0, 1], MIN_LOCAL))
    minimum[INDEPENDENT] = MIN_INDEPENDENT
    return minimum + (1 - minimum.sum()) * efficiency / efficiency.sum()
