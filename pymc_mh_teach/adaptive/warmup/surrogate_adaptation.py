"""Fit the joint proposal of a black box in rounds, each of which evaluates one batch of points.

A round fits q to draws from a surrogate, and then tests the two on new points: proposals, some of
those draws, and draws from the surrogate's uncertain tails. The surrogate learns from all of them.
"""

import math
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from ..approximation.density import combine_modes, draw_proposals, evaluate
from ..approximation.selection import WeightedSample
from ..approximation.surrogate import allocate_surrogate
from ..approximation.surrogate_fit import calibrate_surrogate, fit_surrogate
from ..kernels.joint_proposal import INDEPENDENT, MOVES
from ..kernels.tail import compute_levels
from ..sampler import Sampler
from .emulation import emulate_chains
from .modes import refit_modes
from .pilots import Search
from .proposal_adaptation import INITIAL_PROBABILITIES
from .search import ModeSearch
from .validation import Batch, Validation, validate_proposal

# The constants of this file were tuned on benchmarks/black_boxes.py and similar problems.
MAX_SURROGATE_DIM = 30  # the features grow with the square of the dimension
# The latest evaluations are kept: so many for each of a few modes. A round replaces only a part.
POINTS_PER_MODE, MAX_POINTS, MAX_ROUND_FRACTION = 4000, 16_000, 0.3
CALLS_PER_ELEMENT, ROUND_GROWTH, MIN_ROUND = 24, 1.2, 30
MAX_ROUNDS = (14, 18)  # for one mode, and for several
MAX_PATH_DEFICIT, MAX_PATH_POINTS = 25.0, 1000  # see `_collect_evaluations`
DRAW_STARTS, GAP_STARTS = 20, 10
# Each with the most that it raises a log density. A heavy tail would else outweigh the bulk.
FIT_TEMPERING, TAIL_TEMPERING = (1.0, 2.0), (2.0, 6.0)
EXPLORATION = 3.0
MIN_EFFICIENCY = 0.5  # of the draws that q was fitted to; below it, the model contradicts them
# A round passes if it finds no gap; longer rounds may find a few. See `_count_required_passes`.
IDEAL_TIME, EXPECTED_DRAWS, GAPLESS_ROUND, EXACT_TIME, EXACT_ERROR = 1.4, 1500, 400, 1.25, 0.5
# Noise hides the gain of further rounds, and all detail beyond a quadratic and a Student-t. It also
# lowers the mean log density most in the tails.
NOISY_ROUNDS, NOISY_TEMPERING = 6, 0.35
TIME_PER_THIN = 2.0  # thinning discards calls, so draws may stay this correlated
MAX_TIME = 10.0  # past this the surrogate has failed, and windows of the real chain do better
# Beside a nearly exact proposal: the rate of a sweep and the probabilities of the joint moves, or
# else the shift of the levels for extra steps, which can then begin at twice the median weight.
SWEEP_RATE, MOVE_PROBABILITIES, TAIL_LEVEL_SHIFT = 0.2, (0.94, 0.02, 0.03, 0.01), -0.8


@dataclass
class SurrogateAdaptation(Search):
    search: ModeSearch | None = None
    evaluations: np.ndarray = field(default_factory=lambda: np.zeros(0))  # see `Validation`
    last: Validation | None = None
    round_count: int = 0
    passed_count: int = 0  # of the last rounds in a row

    def advance(self, sampler: Sampler, budget: int) -> float:
        tuning, previous = sampler.tuning, self.last
        count = CALLS_PER_ELEMENT * (sampler.target.step_dim + 2) * math.sqrt(len(tuning.modes))
        max_points = min(POINTS_PER_MODE * len(tuning.modes), MAX_POINTS)
        count = min(count * ROUND_GROWTH**self.round_count, MAX_ROUND_FRACTION * max_points)
        count = int(min(count, self.get_remaining_calls(sampler)))
        self.round_count, modes = self.round_count + 1, (tuning.modes, tuning.mode_weights)
        if count < MIN_ROUND:
            self.is_done = True
            return 0
        if not previous:
            self.evaluations = self._collect_evaluations(sampler, count // 2)
        batches = self._refit(sampler, previous, count // 3) if previous else []
        proposals = draw_proposals(
            sampler.get_approximation(), count // (1 + len(batches)), sampler.rng
        )
        self.last = validate_proposal(sampler, [proposals, *batches], self.record_error)
        if self.last is None:
            self.is_done, tuning.surrogate = True, allocate_surrogate()
            tuning.modes, tuning.mode_weights = modes
            return count
        self.evaluations = np.vstack([self.evaluations, self.last.evaluations])[-max_points:]
        is_noisy = bool(sampler.state.noisy_groups)
        if previous and self.last.efficiencies[1] < MIN_EFFICIENCY and not is_noisy:
            tuning.modes, tuning.mode_weights = modes
        has_passed = previous is not None and _has_passed(self.last, count)
        self.passed_count = self.passed_count + 1 if has_passed else 0
        max_rounds = NOISY_ROUNDS if is_noisy else MAX_ROUNDS[len(tuning.modes) > 1]
        self.is_done = (
            self.passed_count >= _count_required_passes(self.last, count)
            or self.round_count >= max_rounds
            or self.get_remaining_calls(sampler) < MIN_ROUND
        )
        if not (previous and self.is_done):  # the last surrogate stays as it was tested
            self._fit_surrogate(sampler, self.last.draws)
        self._set_kernel(sampler, self.last)
        return count

    def _collect_evaluations(self, sampler: Sampler, count: int) -> np.ndarray:
        """The paths of the optimizations, and the draws of a warm start, already follow a ridge."""
        target = sampler.target
        points = np.reshape(
            [*map(target.flatten_point, self.config.warm_starts[:count])], (-1, target.step_dim)
        )[:, target.joint_elements]
        log_density = sampler.bind_log_density(target.joint_elements, points[:0], self.record_error)
        iterates = self.search.iterates if self.search else []
        table = np.vstack([np.column_stack([points, log_density(points)]), *iterates])
        table = table[table[:, -1] > table[:, -1].max(initial=-np.inf) - MAX_PATH_DEFICIT]
        return table[:: 1 + len(table) // MAX_PATH_POINTS]

    def _fit_surrogate(self, sampler: Sampler, draws: np.ndarray) -> None:
        tuning = sampler.tuning
        points, log_density = self.evaluations[:, :-1], self.evaluations[:, -1]
        q = combine_modes([mode.approximation for mode in tuning.modes], tuning.mode_weights)
        link = sampler.target.elements.link[sampler.target.joint_elements]
        if is_noisy := bool(sampler.state.noisy_groups):
            log_density = log_density * (1 - NOISY_TEMPERING / math.sqrt(1 + link.size))
        with suppress(np.linalg.LinAlgError):  # as when an improper posterior drifts away
            tuning.surrogate = fit_surrogate(
                q, link, points, log_density, sampler.rng, not is_noisy
            )
            calibrate_surrogate(sampler.get_approximation(), draws, points, sampler.rng)

    def _refit(self, sampler: Sampler, last: Validation, count: int) -> list[Batch]:
        """Refit q, and return ``count`` of the draws that it was fitted to, and of tail draws."""
        tuning, rng = sampler.tuning, sampler.rng
        # The best point of each mode is a start too, so that a wrong weight can be corrected.
        known = self.evaluations[np.isfinite(self.evaluations[:, -1])]
        ranked = known[np.argsort(-known[:, -1]), :-1]
        _, best = np.unique(
            evaluate(sampler.get_approximation(), ranked).nearest, return_index=True
        )
        starts = np.vstack([last.draws[:DRAW_STARTS], ranked[best]])
        # Under noise the surrogate's errors are large, and their penalty would make q too narrow.
        is_noisy = bool(sampler.state.noisy_groups)
        bulk = emulate_chains(sampler, starts, FIT_TEMPERING, EXPLORATION * is_noisy)
        link = sampler.target.elements.link[sampler.target.joint_elements]
        if not self.passed_count:  # else a new fit is only a risk
            with suppress(np.linalg.LinAlgError):
                sample, family = WeightedSample(bulk.draws, bulk.ess), 0 if is_noisy else 2
                # A surrogate's errors can bridge two modes, and a merge would never be undone.
                # But under noise, pilot chains that have stuck pass for modes.
                tuning.modes, tuning.mode_weights = refit_modes(
                    tuning.modes, tuning.mode_weights, sample, link, family, rng, can_merge=is_noisy
                )
            self._fit_surrogate(sampler, last.draws)

        starts = np.vstack([starts, last.gaps[:GAP_STARTS]])
        tails = emulate_chains(sampler, starts, TAIL_TEMPERING, EXPLORATION)
        errors = (
            np.fmin(evaluate(sampler.get_approximation(), tails.draws).error, EXPLORATION) + 1e-300
        )
        priorities = np.ones(len(bulk.draws)), errors + errors.mean() / 4  # so none is left out
        batches = [bulk.select(count, priorities[0], rng), tails.select(count, priorities[1], rng)]
        # Where the data conflict with the prior, delayed acceptance would cut off one tail.
        points = sampler.round_integers(np.vstack([points for points, _ in batches]))
        log_priors = sampler.compute_log_priors(points, sampler.target.joint_elements)
        tuning.min_log_prior[0] = log_priors.min(
            initial=tuning.min_log_prior[0], where=np.isfinite(log_priors)
        )
        return batches

    def _set_kernel(self, sampler: Sampler, last: Validation) -> None:
        tuning, joint = sampler.tuning, sampler.target.joint_elements
        draws = sampler.round_integers(last.draws[:DRAW_STARTS])
        threshold = sampler.get_min_log_prior(draws, joint)
        tuning.min_log_prior[0] = min(tuning.min_log_prior[0], threshold)
        tuning.joint_probabilities[:] = INITIAL_PROBABILITIES
        if self.config.max_thin:
            tuning.thin = min(math.ceil(last.autocorr_time / TIME_PER_THIN), self.config.max_thin)
        if not self.is_done:
            return
        if self.get_remaining_calls(sampler) > 0:
            sampler.try_move(draws[0], joint, math.inf)
        can_continue = self.get_remaining_calls(sampler) > MIN_ROUND
        if can_continue and last.autocorr_time > MAX_TIME * sampler.state.get_noise_time():
            tuning.surrogate = allocate_surrogate()
        elif sampler.target.swept or sampler.state.noisy_groups:
            tuning.rates[:-1], tuning.joint_probabilities[:] = SWEEP_RATE, MOVE_PROBABILITIES
        else:  # local steps are needed only where the weight is high
            tuning.joint_probabilities[:] = np.eye(len(MOVES))[INDEPENDENT]
            rows = evaluate(sampler.get_approximation(), last.draws)
            log_weights = np.fmax(rows.log_s - rows.logpdf - rows.log_pass, -1e300)
            tuning.tail_levels[:] = compute_levels(log_weights) + TAIL_LEVEL_SHIFT


def _has_passed(validation: Validation, count: int) -> bool:
    is_gapless = len(validation.gaps) <= (count / GAPLESS_ROUND) ** 2
    return is_gapless and validation.autocorr_time < MAX_TIME


def _count_required_passes(last: Validation, count: int) -> int:
    """One round can miss a gap. A third is for a proposal whose improvement would pay for it."""
    if last.autocorr_time < EXACT_TIME and last.max_error < EXACT_ERROR:
        return 1
    return 2 if last.autocorr_time < IDEAL_TIME + count / EXPECTED_DRAWS else 3
