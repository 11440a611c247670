"""Speculative prefetching: keep many workers busy by predicting which points a chain will need.

A run is first simulated twice. An unknown likelihood is guessed: once as 0, and once as nearly that
of the current point. A point that both simulations request hardly depends on the guesses, so it
goes to the workers. That holds at once for independence proposals, and for a local move as soon as
the steps just before it are known. When nothing is missing, the chain runs for real. So a guess can
waste a call, but it never changes a draw.
"""

import math
from collections.abc import Callable, Container, Generator, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial
from itertools import chain, zip_longest
from typing import Any, Self

import numpy as np

from ..adaptive.kernels.tuning import Tuning
from ..adaptive.sampler import NO_ELEMENTS, Sampler
from ..model.evaluator import ChainState
from .cache import EvaluationCache
from .job import Request

# A guess is added to the log density at the current point. After the step that density is lowered
# by GUESS_PENALTY, or a chain would stick at the values that it has only guessed. Heuristic.
REJECTED, ACCEPTED, GUESS_PENALTY = -math.inf, -0.25, 10.0
# Each step gets so long a stretch of random numbers, however many it uses, so that one wrong guess
# does not shift all later candidates. A prime, since a power of 2 would repeat PCG's low bits.
NUMBERS_PER_STEP = 10**12 + 39
LOOKAHEAD_STEPS = 8  # past the last requested point; a chain forgets its state within a few
# Consecutive local moves depend on each other, but most are rejected. So in a small batch, each
# point comes with the next few that would follow its rejection. Heuristic.
SMALL_BATCH, SUCCESSOR_COUNT = 8, 3


class PrefetchingSampler(Sampler):
    """A sampler whose expensive terms come from an `EvaluationCache`."""

    def __init__(self, state: ChainState, tuning: Tuning, cache: EvaluationCache) -> None:
        self.cache, self.initial_calls = cache, cache.calls
        super().__init__(cache.job.target, state, tuning, compiled=True)
        self._guess: float | None = None  # None unless this is a simulation
        self._missing: dict[Request, int] = {}  # in a simulation, each with the index of its step
        self._step = self._seed = self._missed_before_step = 0
        self._stream_state: Any = None
        self._prefetched = 0  # steps
        self._may_be_noisy = not self.is_initialized or bool(state.noisy_groups)

    def create_sibling(self, state: ChainState, tuning: Tuning) -> Self:
        return type(self)(state, tuning, self.cache)

    def count_spent_calls(self) -> int:
        """Including those of its pilot chains, and those that a wrong guess has wasted."""
        return self.cache.calls - self.initial_calls

    def build_callback(self, group: int) -> Callable[[], None] | None:
        for part, groups in enumerate(self.cache.job.parts):
            if group in groups:
                rows = slice(*self.target.group_offsets[group : group + 2])
                return partial(self._look_up, part, groups.index(group), rows)
        return super().build_callback(group)

    def detect_noise(self) -> list[int]:
        self._may_be_noisy = bool(super().detect_noise())
        return self.state.noisy_groups

    def evaluate(
        self,
        values: np.ndarray,
        elements: np.ndarray,
        min_log_prior: float = -math.inf,
        on_error: Callable[[Exception], None] | None = None,
    ) -> np.ndarray:
        # Errors are left to the real evaluation, which follows.
        simulate = partial(super().evaluate, values, elements, min_log_prior, lambda _: None)
        if self.cache.should_prefetch:
            for _ in self.cache.job.parts:  # a simulation stops at a point's first unknown part
                self.cache.fetch(self._simulate(simulate, REJECTED, self._take_snapshot()))
        return super().evaluate(values, elements, min_log_prior, on_error)

    def run(
        self,
        row_count: int,
        thin: int,
        elements: np.ndarray = NO_ELEMENTS,
        sweep_only: bool = False,
        is_adapting: bool = False,
    ) -> np.ndarray:
        if self._prefetched != row_count * thin:
            self.prefetch([self], row_count * thin, sweep_only)
        self._prefetched, self._stream_state = 0, self.rng.bit_generator.state
        return super().run(row_count, thin, elements, sweep_only, is_adapting)

    def prefetch(self, samplers: Sequence[Self], step_count: int, sweep_only: bool) -> None:
        # The subjects of a population keep the workers busy, without a wasted call.
        if self.target.population.variables or not self.cache.should_prefetch:
            return
        with ExitStack() as stack:
            generators = (sampler._generate_batches(step_count, sweep_only) for sampler in samplers)
            each = [stack.enter_context(closing(generator)) for generator in generators]
            for batches in zip_longest(*each, fillvalue=()):
                self.cache.fetch(chain(*batches))

    def after_step(self) -> None:
        if self._guess == ACCEPTED and len(self._missing) > self._missed_before_step:
            self.state.logp_terms[-1] -= GUESS_PENALTY
        self._step, self._missed_before_step = self._step + 1, len(self._missing)
        if self.joint_kernel:  # so that a step does not depend on where a simulation began
            self.joint_kernel.proposal.clear_cache()
        stream: Any = self.rng.bit_generator
        stream.state = self._stream_state
        self._stream_state = stream.advance(NUMBERS_PER_STEP).state

    def _generate_batches(
        self, count: int, sweep_only: bool
    ) -> Generator[list[Request], None, None]:
        """All that ``count`` steps need. Each batch must be fetched before the next is made."""

        def take(steps: int) -> Callable[[], object]:
            return partial(Sampler.run, self, 1, steps, sweep_only=sweep_only)

        initial = snapshot = self._take_snapshot()
        self._prefetched = remaining = horizon = count
        try:
            while remaining:
                horizon = min(horizon, remaining)
                missing = self._simulate(take(horizon), REJECTED, snapshot)
                if not missing and horizon == remaining:
                    return
                first = min(missing.values(), default=horizon)
                last = max(missing.values(), default=-1)
                batch = _select_batch(
                    list(missing), self._simulate(take(last + 1), ACCEPTED, snapshot)
                )
                if first:  # the steps up to there are certain, and later simulations skip them
                    self._simulate(take(first), REJECTED, None)
                    snapshot, remaining = self._take_snapshot(), remaining - first
                horizon = missing[batch[-1]] - first + LOOKAHEAD_STEPS if batch else remaining
                if batch:
                    yield batch
        finally:
            self._restore(initial)

    def _simulate(
        self, action: Callable[[], object], guess: float, snapshot: Any
    ) -> dict[Request, int]:
        """The requests that an action misses, as far as it gets. Then restore the snapshot."""
        self._guess, self._missing, calls = guess, {}, self.state.calls.copy()
        self._step = self._missed_before_step = 0
        self._stream_state = self.rng.bit_generator.state
        try:
            with suppress(Exception):  # if the error is real, the real run raises it too
                action()
        finally:
            self._guess, self.state.calls[:] = None, calls
            if snapshot:
                self._restore(snapshot)
        return self._missing

    def _take_snapshot(self) -> tuple:
        return self.rng.bit_generator.state, self.point.copy(), self.state.logp_terms.copy()

    def _restore(self, snapshot: tuple) -> None:
        self.rng.bit_generator.state, self.point[:], self.state.logp_terms[:] = snapshot

    def _look_up(self, part: int, index: int, rows: slice) -> None:
        """The chain calls this instead of the program of an expensive group."""
        if index == 0:
            self._seed = int(self.rng.integers(2**63)) if self._may_be_noisy else 0
        request = Request(part, self._seed, self.candidate.tobytes())
        if request not in self.cache.outcomes:
            if self._guess is not None:
                self._missing.setdefault(request, self._step)
                guess = self._guess / (rows.stop - rows.start)
                self.candidate_terms[rows] = self.state.logp_terms[rows] + guess
                return
            self.cache.fetch([request])
        if isinstance(outcome := self.cache.outcomes[request], Exception):
            if not hasattr(outcome, "parameters"):
                self.target.annotate_exception(outcome, self.candidate)
            raise outcome
        self.candidate_terms[rows] = outcome[index]


def _select_batch(if_rejected: list[Request], if_accepted: Container[Request]) -> list[Request]:
    indices = [index for index, request in enumerate(if_rejected) if request in if_accepted]
    length = 1 + SUCCESSOR_COUNT * (len(indices) <= SMALL_BATCH)
    return [request for index in indices for request in if_rejected[index : index + length]]
