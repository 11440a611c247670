"""A chain's state as plain data, and the evaluations of a target that happen outside a kernel."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np
from pymc.step_methods.state import DataClassState

from ..backend.jit import BoundLoop, Callbacks, Program, Programs, bind, jitable
from ..kernel import transition
from .chain import COUNTERS, ModelChain, Position, add_terms
from .supports import MAX_INTEGER
from .target import Target

# A simulation can miss the data altogether at a valid initial point.
MAX_INITIAL_SIMULATIONS = 100
# Two evaluations at one point that differ by more than this are noisy, and not just rounded.
RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE = 1e-9, 1e-6
# The acceptance rate under noise is a moving average of so many null proposals, and has a floor.
NOISE_WINDOW, MIN_NULL_ACCEPTANCE = 50, 0.02
BATCH_CAPACITY = 2**15  # numbers; a batch of this size stays in the processor's cache


@dataclass
class ChainState(DataClassState):
    """A copy of this continues exactly as the original would."""

    rng: np.random.Generator
    point: np.ndarray
    calls: np.ndarray  # of each group of terms
    logp_terms: np.ndarray = field(default_factory=lambda: np.zeros(0))
    data_checksums: list[int] | None = None  # of the data that those terms were computed from
    noisy_groups: list[int] = field(default_factory=list)
    # That of a step of size 0. Noise makes it less than 1, so tuning has to aim lower.
    max_acceptance_rate: float = 1.0
    null_proposal_count: int = 0

    def get_noise_time(self) -> float:
        """About the autocorrelation time that noise alone causes, which no proposal removes."""
        return 2 / self.max_acceptance_rate**2 - 1

    @classmethod
    def create(cls, target: Target, rng: np.random.Generator) -> "ChainState":
        return cls(rng, np.zeros(target.model_dim), np.zeros(len(target.groups), np.int64))


class NullProposal:
    """Proposes the current point. Only a noisy likelihood can reject that."""

    def draw(self, current: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, float]:
        return current, 0.0


class Batch(NamedTuple):
    """Positions that differ from ``position`` in some elements, and space for their results."""

    position: np.ndarray
    elements: np.ndarray
    values: np.ndarray
    results: np.ndarray
    is_likelihood: np.ndarray  # of each term
    min_log_prior: np.ndarray
    next_row: np.ndarray  # where to resume after an exception


class Evaluator:
    """Connects a `ChainState` to a target. ``compiled`` is as for `bind`."""

    def __init__(self, target: Target, state: ChainState, compiled: bool | None = None) -> None:
        self.target, self.state, self.rng, self.compiled = target, state, state.rng, compiled
        self.point, self.position = state.point, state.point[: target.step_dim]
        self.is_initialized = state.data_checksums == target.data_checksums
        if not self.is_initialized:
            state.logp_terms = np.zeros(target.group_offsets[-1])
        groups = target.groups
        likelihood_groups = [g for g, group in enumerate(groups) if group.has_likelihood]
        self.counted_groups = np.array(likelihood_groups or range(len(groups)), np.int64)
        is_prior = [not (group.has_likelihood or group.black_boxes) for group in groups]
        position = self.position.view(Position)
        position.variables = target.step_variables
        self.candidate, self.candidate_terms = state.point.copy(), np.zeros_like(state.logp_terms)
        self.chain = ModelChain(
            position,
            state.point,
            state.logp_terms,
            self.candidate,
            self.candidate_terms,
            np.zeros(len(COUNTERS)),
            Programs(Program(p.function, p.address or 0) for p in target.programs),
            Callbacks(map(self.build_callback, range(len(groups)))),
            target.data,
            target.group_offsets,
            is_prior.index(False) if target.has_black_box else 0,
            state.calls,
            self.counted_groups,
        )
        self.integers = [v for v in target.step_variables if v.is_integer and v.size]
        self._batches: dict[bytes, tuple[Batch, BoundLoop]] = {}
        self._results: dict = {}  # see `CallContext`

    def build_callback(self, group: int) -> Callable[[], None] | None:
        """The Python function that evaluates a group, or None if compiled code can call it."""
        if not self.target.groups[group].black_boxes and self.target.programs[group].address:
            return None
        terms = self.candidate_terms[self.target.group_offsets[group] :]
        return partial(self._evaluate_in_python, group, terms)

    def _evaluate_in_python(self, group: int, terms: np.ndarray) -> None:
        context = self.target.density.context  # the chains of one process share it
        is_exact = self.is_initialized and group not in self.state.noisy_groups
        context.rng, context.results = self.rng, self._results if is_exact else None
        try:
            self.target.evaluate_group(group, self.candidate, terms)
        except Exception as error:
            self.target.annotate_exception(error, self.candidate)
            raise

    def count_calls(self) -> int:
        return int(self.chain.count_calls())

    def get_marginalized_elements(self) -> list[int]:
        """Discrete ones that the chain in effect sums out, so that they cannot be stuck."""
        return []

    def set_point(self, point: np.ndarray) -> None:
        self.point[:] = self.candidate[:] = point

    def evaluate(
        self,
        values: np.ndarray,
        elements: np.ndarray,
        min_log_prior: float = -math.inf,
        on_error: Callable[[Exception], None] | None = None,
    ) -> np.ndarray:
        """The log density and the log likelihood, with ``elements`` set to each row of ``values``.

        A row whose log prior is below ``min_log_prior`` does not reach a black box, and gets -inf.
        So does one at which the model raises, if there is ``on_error`` to take the exception.
        """
        values = np.reshape(values, (-1, len(elements)))
        if elements.tobytes() not in self._batches:
            self._batches[elements.tobytes()] = self._bind_batch(elements)
        batch, loop = self._batches[elements.tobytes()]
        batch.position[:], batch.min_log_prior[0] = self.position, min_log_prior
        results = np.empty((2, len(values)))
        for start in range(0, len(values), len(batch.values)):
            count = min(len(batch.values), len(values) - start)
            batch.values[:count], batch.next_row[0] = values[start : start + count], 0
            while batch.next_row[0] < count:
                try:
                    loop.run(count)
                except Exception as error:
                    if on_error is None:
                        raise
                    on_error(error)
            results[:, start : start + count] = batch.results[:, :count]
        return results

    def refresh(self, groups: Iterable[int]) -> bool:
        """Evaluate and store some groups at the current point. Returns whether all are finite."""
        self.candidate[:] = self.point
        for group in groups:
            self.chain.evaluate_group(group)
            start, stop = self.target.group_offsets[group : group + 2]
            self.state.logp_terms[start:stop] = self.candidate_terms[start:stop]
            if not math.isfinite(add_terms(0.0, self.candidate_terms, start, stop)):
                return False
        return True

    def try_initialize(self) -> bool:
        """Evaluate a point that the chain did not reach by itself. Returns whether it is valid."""
        groups = self.target.groups
        attempts = MAX_INITIAL_SIMULATIONS if any(g.is_simulated for g in groups) else 1
        self.is_initialized = any(self.refresh(range(len(groups))) for _ in range(attempts))
        self.state.data_checksums = self.target.data_checksums if self.is_initialized else None
        return self.is_initialized

    def initialize(self, start_argument: str = "initvals") -> None:
        """Validate the initial point, which PyMC does not do, and detect noise."""
        self.validate_integers()
        if not (self.is_initialized or self.try_initialize()):
            raise ValueError(self._describe_invalid_start(start_argument))
        self.detect_noise()

    def detect_noise(self) -> list[int]:
        """Find the groups whose value changes when they are evaluated again at the same point."""
        noisy, tolerances = [], (RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE)
        self.candidate[:] = self.point
        for index, group in enumerate(self.target.groups):
            if group.black_boxes:
                self._results.clear()
                self.chain.evaluate_group(index)
                rows = slice(*self.target.group_offsets[index : index + 2])
                values = self.candidate_terms[rows], self.state.logp_terms[rows]
                noisy += [index] * (group.is_simulated or not np.allclose(*values, *tolerances))
        self.state.noisy_groups = noisy
        return noisy

    def measure_noise(self, count: int) -> None:
        """Update ``max_acceptance_rate`` by some null proposals, if the likelihood is noisy."""
        state = self.state
        for _ in range(count if state.null_proposal_count else NOISE_WINDOW):
            if not state.noisy_groups:
                return
            state.null_proposal_count += 1
            alpha = max(transition(self.chain, NullProposal(), self.rng).alpha, MIN_NULL_ACCEPTANCE)
            weight = 1 / min(state.null_proposal_count, NOISE_WINDOW)
            state.max_acceptance_rate += weight * (alpha - state.max_acceptance_rate)

    def validate_integers(self) -> None:
        for variable in self.integers:
            if np.abs(self.point[variable.span]).max() >= MAX_INTEGER:
                raise ValueError(
                    f"{variable.name!r} has reached 2**53, the limit for discrete variables. "
                    "Model a count of this size as a continuous variable."
                )

    def _bind_batch(self, elements: np.ndarray) -> tuple[Batch, BoundLoop]:
        is_likelihood = np.zeros(self.candidate_terms.size, bool)
        for term, _, rows, _ in self.target.terms:
            is_likelihood[rows.start : rows.stop] = term.is_likelihood
        row_count = BATCH_CAPACITY // (elements.size + 1) + 1
        arrays = np.zeros((row_count, elements.size)), np.zeros((2, row_count)), is_likelihood
        batch = Batch(self.position.copy(), elements.copy(), *arrays, np.zeros(1), np.zeros(1, int))
        return batch, bind(_evaluate_batch, self.chain, batch, compiled=self.compiled)

    def _describe_invalid_start(self, start_argument: str) -> str:
        terms = self.state.logp_terms
        totals = ((t, add_terms(0.0, terms, t.rows.start, t.rows.stop)) for t in self.target.terms)
        invalid, total = next((term, total) for term, total in totals if not math.isfinite(total))
        values = ", ".join(
            f"{v.name} = {np.array2string(self.point[v.span].squeeze(), threshold=6)}"
            for v in self.target.variables
            if v in invalid.dependence.variables
        )
        return (
            f"The chain cannot start: the log density of {invalid.term.source.name!r} is not "
            f"finite ({total}) at {values or 'any point'}. Pass a point inside the support as "
            f"{start_argument}=, and check the data. model.debug() shows more."
        )


@jitable
def _evaluate_batch(chain: ModelChain, batch: Batch, count: int) -> None:
    for row in range(batch.next_row[0], count):
        batch.next_row[0] = row + 1
        batch.results[0, row] = batch.results[1, row] = -math.inf
        for column, element in enumerate(batch.elements):
            batch.position[element] = batch.values[row, column]
        if chain.evaluate_groups(batch.position, chain.prior_group_count) < batch.min_log_prior[0]:
            continue
        batch.results[0, row] = chain.log_density(batch.position)
        if math.isfinite(batch.results[0, row]):
            batch.results[1, row] = 0.0
            for index, term in enumerate(chain.candidate_terms):
                batch.results[1, row] += term if batch.is_likelihood[index] else 0.0
