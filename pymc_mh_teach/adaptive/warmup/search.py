"""The mode search: local optimizations, or pilot chains, from draws of the prior.

It runs in rounds, until it has tried many starts for each mode that it knows. So the effort grows
with what it finds. n starts miss a mode whose basin holds a fraction b of the prior with
probability (1 - b)**n.
"""

import math
from dataclasses import dataclass, field

import numpy as np
from scipy.special import softmax

from ...model.supports import Link
from ..approximation.gaussian import Gaussian
from ..approximation.selection import build_mode
from ..kernels.delayed_acceptance import get_log_margin
from ..kernels.element_proposal import BACTRIAN_STEP_SIZE
from ..sampler import Sampler
from .initialization import is_differentiable
from .optima import MAX_MODES, NEGLIGIBLE_LOG_MASS, Optima, Optimum
from .optimization import estimate_robust_sd, maximize
from .pilots import SEARCH_FRACTION, Search
from .starts import draw_starts, scan_for_starts, wrap_around_bounds

MIN_ROUND, MAX_UNIMODAL_STARTS = 4, 128  # the latter find a basin of 5%
BASE_MAX_CALLS, MAX_CALLS_PER_ELEMENT = 10_000, 4000
# Those limits are doubled while a further start has this probability of finding a new optimum.
MAX_DISCOVERY_RATE = 0.1
# They are cut once the optimizations have found each mode that matters so often.
MIN_HITS, CONFIRMED_FRACTION = 6, 0.3
# With more modes than this, half of the starts come from scans through the highest few.
RUGGED_MODE_COUNT, SCANNED_MODE_COUNT = 3, 8
MAX_FIRST_ROUND = 32  # later optimizations end early in the modes that it has found
EXPECTED_ITERATIONS = 20  # of an optimization, until some have been counted


@dataclass
class ModeSearch(Search):
    optima: Optima = field(default_factory=Optima)
    tried: int = 0
    calls: int = 0
    spent_calls: int = 0  # see `Sampler.count_spent_calls`
    is_still_finding: bool = True
    iterates: list[np.ndarray] = field(default_factory=list)  # a point, its log density
    peak_counts: np.ndarray | None = None  # along each element; see `scan_for_starts`
    prior_sample: list[np.ndarray] = field(default_factory=list)  # a start, its log likelihood

    def advance(self, sampler: Sampler, budget: int) -> float:
        self._run_round(sampler)
        # Other step methods would change the density between two rounds.
        while not (self.is_done or sampler.target.is_whole_model):
            self._run_round(sampler)
        return budget  # a round takes one tuning draw, and leaves the others to the fit

    def _run_round(self, sampler: Sampler) -> None:
        calls, known = sampler.count_calls(), self.optima.get_modes()
        spent_calls, remaining = sampler.count_spent_calls(), self._count_remaining(sampler)
        count = math.ceil(
            np.clip(
                remaining, MIN_ROUND, max(self.tried, MAX_FIRST_ROUND * self.config.chain_count)
            )
        )
        count = int(min(count, self._count_starts_in_budget(sampler)))
        if count < min(MIN_ROUND, remaining):
            self.is_done = True
            self.is_cut_short = not self.tried or self._count_remaining(sampler, 1) > 0
        else:
            draws = draw_starts(sampler, count)
            (self._optimize if is_differentiable(sampler) else self._sample)(sampler, draws)
            self.tried += count
            self.calls += max(sampler.count_calls() - calls, 1)
            self.spent_calls += max(sampler.count_spent_calls() - spent_calls, 1)
            self.is_done = self._count_remaining(sampler) <= 0
            has_new = any(all(new is not old for old in known) for new in self.optima.get_modes())
            self.is_still_finding = has_new and self.tried < self._count_required()
        if self.is_done and self.prior_sample:
            sample, self.prior_sample = np.vstack(self.prior_sample), []
            joint = sampler.target.joint_elements
            log_density = sampler.bind_log_density(joint, sample[:, :-1], self.record_error)
            self.optima.fit_shapes(log_density, 2 * NEGLIGIBLE_LOG_MASS)
            self.optima.add_plateau(sample[:, :-1], sample[:, -1])
        self._set_modes(sampler)

    def _estimate_cost(self, sampler: Sampler) -> float:
        """The calls of one start."""
        if not is_differentiable(sampler):
            return self.count_pilot_calls(sampler)
        initial_cost = EXPECTED_ITERATIONS * (sampler.target.step_dim + 1)
        return self.spent_calls / self.tried if self.tried else initial_cost

    def _count_starts_in_budget(self, sampler: Sampler) -> float:
        """How many more starts the search's part of a budget pays for."""
        return SEARCH_FRACTION * self.config.max_calls / self._estimate_cost(sampler) - self.tried

    def _count_required(self) -> float:
        mode_count = self.optima.count_separate()
        return self.config.starts_per_mode * mode_count if mode_count > 1 else 0

    def _count_remaining(self, sampler: Sampler, chain_count: int | None = None) -> float:
        """A search that several chains share tries as many starts as theirs would together."""
        config, dim, optima = self.config, sampler.target.step_dim, self.optima
        cost = self.calls / self.tried if self.tried else self._estimate_cost(sampler)
        minimum = min(MAX_UNIMODAL_STARTS, config.search_calls_per_element * dim / cost)
        pilot_count = MIN_ROUND if sampler.state.noisy_groups else config.min_pilots
        minimum = max(minimum, config.min_starts if is_differentiable(sampler) else pilot_count)
        # The Good-Turing estimate of that probability counts the optima that were found once.
        singleton_count = sum(optimum.hit_count == 1 for optimum in optima.found)
        factor = 1.0 if singleton_count <= MAX_DISCOVERY_RATE * self.tried else 2
        if all(mode.hit_count >= MIN_HITS * config.chain_count for mode in optima.get_modes()):
            factor = CONFIRMED_FRACTION
        max_starts = factor * (BASE_MAX_CALLS + MAX_CALLS_PER_ELEMENT * dim) / cost
        required = max(min(self._count_required(), max_starts), minimum)
        return (chain_count or config.chain_count) * required - self.tried

    def _get_given_starts(self, sampler: Sampler) -> np.ndarray:
        given = None if self.tried else self.config.initial_positions
        return np.zeros((0, sampler.target.step_dim)) if given is None else given

    def _optimize(self, sampler: Sampler, draws: np.ndarray) -> None:
        optima = self.optima
        elements = sampler.target.joint_elements
        given = self._get_given_starts(sampler)
        threshold = sampler.get_min_log_prior(np.vstack([given, draws]), elements)
        log_density = sampler.bind_log_density(
            elements, np.vstack([given, draws]), self.record_error
        )
        wrapped_count, starts = len(optima.found), draws
        if not optima.found:
            gaussian = sampler.tuning.modes[0].gaussian
            optima.found.append(Optimum(gaussian, log_density(gaussian.center)[0], True, True))
        if optima.count_separate() > RUGGED_MODE_COUNT:
            if self.peak_counts is None:
                self.peak_counts = np.ones(elements.size)
            # The highest few can share a flaw that hides the best mode, such as a wrong phase.
            highest = optima.get_highest(SCANNED_MODE_COUNT + self.tried // SCANNED_MODE_COUNT)
            centers = np.array([optimum.gaussian.center for optimum in highest])
            given = scan_for_starts(
                sampler, centers, len(draws) // 2, self.peak_counts, log_density
            )
            starts = draws[len(given) :]
        # All draws are used: selecting them by their density would favor wide modes.
        values, log_likelihood = sampler.evaluate(starts, elements, threshold, self.record_error)
        self.prior_sample.append(np.column_stack([starts, log_likelihood]))
        self.start_count += len(starts)
        self.nan_count += int(np.isnan(values).sum())

        starts, values = np.vstack([given, starts]), np.append(log_density(given), values)
        is_logit, is_promising = sampler.target.elements.link == Link.LOGIT, np.isfinite(values)
        iterates = self.iterates if sampler.target.has_black_box else []  # for its surrogate
        while is_promising.any():
            starts, values = starts[is_promising], values[is_promising]
            results = maximize(
                starts, values, optima.get_modes(), draws, is_logit, log_density, iterates
            )
            optima.add_optimizations(results, estimate_robust_sd(draws), log_density)
            new = [
                optimum.gaussian for optimum in optima.found[wrapped_count:] if optimum.is_fitted
            ]
            starts, wrapped_count = wrap_around_bounds(sampler, new), len(optima.found)
            values = log_density(starts)
            is_promising = values > optima.get_modes()[0].log_density - get_log_margin(
                elements.size
            )

    def _sample(self, sampler: Sampler, draws: np.ndarray) -> None:
        if not self.optima.found:
            draws[0] = sampler.position
        joint = sampler.target.joint_elements
        starts = np.vstack([draws, self._get_given_starts(sampler)])
        for pilot in self.run_pilots(sampler, starts, joint):
            # The step sizes keep the covariance of a short chain from being singular.
            floor = np.maximum(
                pilot.step_sizes[joint] / BACTRIAN_STEP_SIZE, sampler.is_joint_integer / 2
            )
            center = pilot.draws.mean(axis=0)
            offsets = (pilot.draws - center) / np.sqrt(len(pilot.draws))
            gaussian = Gaussian(center, np.hstack([offsets.T, np.diag(floor / 2)])).triangular()
            self.optima.add_pilot(gaussian, pilot.log_density)

    def _set_modes(self, sampler: Sampler) -> None:
        """Base the joint proposal on the modes, and move to one of them, drawn by its weight."""
        modes = self.optima.get_modes()
        tuning = sampler.tuning
        joint = sampler.target.joint_elements
        # Under noise there is no Laplace approximation to keep, and the first scales can collapse.
        if all(mode.is_initial and not sampler.state.noisy_groups for mode in modes):
            return
        self.is_still_finding |= len(modes) > MAX_MODES
        modes = modes[:MAX_MODES]
        tuning.modes = [build_mode(mode.gaussian) for mode in modes]
        tuning.mode_weights = softmax([mode.log_mass for mode in modes])
        if sampler.target.is_gibbs:  # which makes a joint move only to jump between modes
            tuning.rates[-1] = len(modes) > 1
        centers = np.array([mode.gaussian.center for mode in modes])
        centers = sampler.round_integers(centers)
        sampler.try_move(sampler.rng.choice(centers, p=tuning.mode_weights), joint, math.inf)
        tuning.min_log_prior[0] = sampler.get_min_log_prior(centers, joint)
