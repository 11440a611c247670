"""One chain of an adaptive sampler: it builds the kernels from a `Tuning`, and runs them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from operator import is_not
from typing import NamedTuple, Self

import numpy as np

from ..backend.jit import BoundLoop, Callbacks, bind
from ..backend.primitives import Loops
from ..model.evaluator import BATCH_CAPACITY, ChainState, Evaluator
from ..model.supports import Kind
from .approximation.density import (
    Approximation,
    allocate_evaluations,
    combine_modes,
    evaluate_rows,
)
from .approximation.gaussian import Gaussian
from .approximation.selection import ModeFit, build_mode
from .approximation.surrogate import Surrogate
from .kernels.cycle import FIRST_ELEMENT, Cycle, run_cycle
from .kernels.delayed_acceptance import get_log_margin
from .kernels.element_proposal import ElementProposal
from .kernels.joint import JointKernel, run_joint
from .kernels.joint_proposal import MOVES, JointProposal
from .kernels.latent_proposal import LatentProposal, center_proposal, draw_latent
from .kernels.location_scale import LocationScaleMove
from .kernels.statistics import STATISTICS
from .kernels.subject_proposal import SubjectProposal, draw_subjects
from .kernels.sweep import SweepKernel, run_sweeps
from .kernels.tail import EMULATION_FIELDS, JointChain
from .kernels.tuning import Tuning
from .structure.blocks import Blocks
from .structure.target import AdaptiveTarget

MAX_ADAPTING_STEPS = 1024  # in one run; the joint kernel has space for so many proposals
# The weight that all modes get equally. One that is never proposed could not correct its estimate.
UNIFORM_MODE_WEIGHT = 0.1
PLAIN_WEIGHT = 0.5  # heuristic
NO_ELEMENTS = np.zeros(0, np.int64)

LogDensity = Callable[[np.ndarray], np.ndarray]  # of points given as rows


class BoundCycle(NamedTuple):
    cycle: Cycle
    loop: BoundLoop


class Sampler(Evaluator):
    """The warm-up sees a model only through `evaluate` and `run`, whoever does the evaluations."""

    target: AdaptiveTarget
    after_step: Callable[[], None] | None = None

    def __init__(
        self, target: AdaptiveTarget, state: ChainState, tuning: Tuning, compiled: bool | None
    ) -> None:
        super().__init__(target, state, compiled)
        self.tuning, move_count = tuning, tuning.step_sizes.size
        self.is_joint_integer = target.elements.kind[target.joint_elements] >= Kind.COUNT
        self.log_weights, self.is_adapting = np.array([np.nan, np.nan, 0]), np.zeros(1, bool)
        # What the kernels record. The warm-up reads it after each run.
        self.move_counts, self.moments = np.zeros((move_count, 2)), np.zeros((target.step_dim, 4))
        self.sweep_statistics = np.zeros((move_count, 2, len(STATISTICS)))
        self.joint_statistics = np.zeros((len(MOVES), len(STATISTICS)))
        self.proposed = np.zeros((MAX_ADAPTING_STEPS * 2, target.joint_elements.size + 2))
        self.log_hastings, blocks = np.zeros(move_count), target.latent_blocks
        self.latent = [LatentProposal.create(block, self.chain, target.groups) for block in blocks]
        self.joint_kernel: JointKernel | None = None
        self._joint: tuple[list[ModeFit], Surrogate, bool, BoundLoop] | None = None
        self._sweeps: dict[bool, BoundLoop] = {}
        self._cycles: dict[tuple, BoundCycle] = {}
        self._last_cycle: BoundCycle | None = None

    def run(
        self,
        row_count: int,
        thin: int,
        elements: np.ndarray = NO_ELEMENTS,
        sweep_only: bool = False,
        is_adapting: bool = False,
    ) -> np.ndarray:
        """Take ``row_count * thin`` steps, and return the table that `cycle` describes.

        A step is a joint move and a sweep over the swept variables, or with ``sweep_only`` just a
        sweep over all variables. If it ``is_adapting``, the kernels record their statistics.
        """
        cycle, loop = self.get_cycle(elements, sweep_only)
        cycle.thin[0], self.is_adapting[0], self._last_cycle = thin, is_adapting, None
        if self.latent and self.tuning.rates[self.target.first_latent_family : -1].any():
            self._center_latent()
        if is_adapting:
            self.sweep_statistics[:] = self.joint_statistics[:] = self.moments[:] = 0.0
            self.moments[:, 0] = self.position
        table, counters = np.empty((row_count, cycle.table.shape[1])), self.chain.counters.copy()
        for start in range(0, row_count, len(cycle.table)):
            loop.run(count := min(len(cycle.table), row_count - start))
            table[start : start + count] = cycle.table[:count]
        self.chain.counters[:] = counters + table[:, : counters.size].sum(axis=0)
        return table

    def draw(self) -> None:
        """Take the steps of one kept draw. It is `run` without its overhead."""
        if self._last_cycle is None:
            self.run(0, self.tuning.thin)
            self._last_cycle = self.get_cycle()
        self._last_cycle.loop.run(1)

    def prefetch(self, samplers: Sequence[Self], step_count: int, sweep_only: bool) -> None:
        """Announce the next run of some samplers, which an executor can then evaluate together."""

    def count_spent_calls(self) -> int:
        """The calls that count against a budget. They can depend on the executor."""
        return self.count_calls()

    def bind_log_density(
        self,
        elements: np.ndarray,
        near: np.ndarray,
        on_error: Callable[[Exception], None] | None = None,
    ) -> LogDensity:
        """A batch log density of some elements, with -inf for NaN. See `get_min_log_prior`."""
        threshold = self.get_min_log_prior(near, elements)
        return lambda x: np.fmax(self.evaluate(x, elements, threshold, on_error)[0], -math.inf)

    def get_min_log_prior(self, values: np.ndarray, elements: np.ndarray) -> float:
        """A threshold that keeps a black box from points far less probable a priori than these."""
        if not self.chain.prior_group_count:
            return -math.inf
        log_priors = [self.chain.current_log_prior(), *self.compute_log_priors(values, elements)]
        return min(filter(math.isfinite, log_priors)) - get_log_margin(len(elements))

    def compute_log_priors(self, values: np.ndarray, elements: np.ndarray) -> np.ndarray:
        """The sum of the terms before a black box, with ``elements`` set to each row."""
        chain, positions = self.chain, np.tile(self.position, (len(values), 1))
        positions[:, elements] = values
        return np.array([chain.evaluate_groups(row, chain.prior_group_count) for row in positions])

    def try_move(self, values: np.ndarray, elements: np.ndarray, max_loss: float) -> bool:
        """In warm-up, set some elements unless the log density would fall by over ``max_loss``."""
        candidate = self.position.copy()
        candidate[elements] = values
        threshold = self.chain.current_log_density() - max_loss
        log_density = self.chain.log_density(candidate)
        if is_allowed := math.isfinite(log_density) and log_density >= threshold:
            self.chain.move_to(candidate)
        return is_allowed

    def can_draw_latent(self, index: int) -> bool:
        """Whether a latent block has a fit. Its trial values may be outside the model's support."""
        self._center_latent()
        try:
            self._bind_latent(index).run(1)
        except Exception:
            return False
        return bool(self.latent[index].is_valid[0] and self.latent[index].scale.all())

    def round_integers(self, points: np.ndarray) -> np.ndarray:
        """Joint elements as the model takes them. q spreads each integer over a unit interval."""
        return np.where(self.is_joint_integer, np.rint(points), points)

    def dequantize(self, points: np.ndarray) -> np.ndarray:
        return points + self.is_joint_integer * (self.rng.random(points.shape) - 0.5)

    def fork(self) -> Self:
        """A copy with its own point, generator and step sizes. Its calls count as this one's."""
        state, rng = self.state, np.random.default_rng(self.rng.integers(2**63))
        state = replace(state, rng=rng, point=self.point.copy(), logp_terms=state.logp_terms.copy())
        tuning = replace(self.tuning, step_sizes=self.tuning.step_sizes.copy())
        return self.create_sibling(state, tuning)

    def create_sibling(self, state: ChainState, tuning: Tuning) -> Self:
        return type(self)(self.target, state, tuning, self.compiled)

    def get_blocks(self, sweep_only: bool = False) -> Blocks:
        variables = self.target.step_variables if sweep_only else self.target.swept
        return self.target.get_blocks(variables, self.state.noisy_groups)

    def estimate_calls_per_step(self) -> int:
        """One for each block and the joint move, and those of two fits of each latent block."""
        fit_calls = sum(len(block.levels) for block in self.target.latent_blocks)
        return self.get_blocks().first_member.size + 2 * fit_calls

    def get_approximation(self) -> Approximation:
        modes, weights = self.tuning.modes, self.tuning.mode_weights
        weights = weights + UNIFORM_MODE_WEIGHT / len(modes)
        if self.tuning.surrogate.coefficients.size:
            # It rejects what a plain Student-t wastes, and that covers any gap of a nonlinear fit.
            modes = modes + [build_mode(mode.gaussian) for mode in modes]
            weights = np.append(weights, PLAIN_WEIGHT * weights)
        q = combine_modes([mode.approximation for mode in modes], weights)
        return q._replace(surrogate=self.tuning.surrogate)

    def get_cycle(self, elements: np.ndarray = NO_ELEMENTS, sweep_only: bool = False) -> BoundCycle:
        """Kernels are bound at their first use. They share their arrays with the tuning."""
        tuning = self.tuning
        settings = tuning.modes, tuning.surrogate, self.moves_latent_jointly()
        if self._joint and any(map(is_not, self._joint, settings)):
            self._joint, self._cycles = None, {}
        has_joint = tuning.rates[-1] > 0 and not sweep_only
        key = elements.tobytes(), sweep_only, has_joint
        if key not in self._cycles:
            loops = [self._bind_joint()] if has_joint else []
            if sweep_only or self.target.swept:
                loops.append(self._bind_sweep(sweep_only))
            column_count = FIRST_ELEMENT + elements.size
            cycle = Cycle(
                self.chain,
                Loops.create(loops),
                np.ones(2),
                Callbacks([self.after_step]),
                np.zeros(1, np.int64),
                self.log_weights,
                elements.copy(),
                np.empty((BATCH_CAPACITY // column_count + 1, column_count)),
            )
            loop = bind(run_cycle, cycle, self.rng, compiled=self.compiled)
            self._cycles[key] = BoundCycle(cycle, loop)
        self._cycles[key].cycle.rates[0] = tuning.rates[-1] if has_joint else 1.0
        return self._cycles[key]

    def moves_latent_jointly(self) -> bool:
        """An integer of a joint proposal may be out of range, which a fit does not check."""
        is_active = self.latent and self.tuning.rates[self.target.first_latent_family] > 0
        return bool(is_active and not self.is_joint_integer.any())

    def get_marginalized_elements(self) -> list[int]:
        if not (self.moves_latent_jointly() and self.tuning.rates[-1] >= 1):
            return []
        target, elements = self.target, self.latent[0].elements.tolist()
        return elements if len(elements) + target.joint_elements.size == target.model_dim else []

    def _center_latent(self) -> None:
        for proposal, block in zip(self.latent, self.target.latent_blocks, strict=True):
            center_proposal(proposal, block, self.tuning.marginals)

    def _bind_latent(self, index: int) -> BoundLoop:
        moves = self.target.get_moves(self.target.first_latent_family + index)
        arrays = self.candidate, self.tuning.step_sizes[moves], self.log_hastings[moves]
        return bind(draw_latent, self.latent[index], *arrays, self.rng, compiled=self.compiled)

    def _bind_joint(self) -> BoundLoop:
        if self._joint is None:
            tuning, elements = self.tuning, self.target.joint_elements
            approximation = self.get_approximation()
            proposal = JointProposal(
                approximation,
                tuning.joint_probabilities,
                tuning.joint_step_sizes,
                elements,
                self.is_joint_integer,
                np.zeros(self.target.step_dim),
                allocate_evaluations(2, approximation),
                *np.zeros((4, 1), np.int64),
            )
            latent, log_hastings = [], np.zeros(0)
            if moves_latent := self.moves_latent_jointly():
                steps, log_hastings = np.zeros((2, self.latent[0].component.max() + 1))
                arguments = self.latent[0], proposal.candidate, steps, log_hastings, self.rng
                latent.append(bind(draw_latent, *arguments, compiled=self.compiled))
            self.joint_kernel = JointKernel(
                proposal,
                self.chain,
                Loops.create(latent),
                log_hastings,
                get_log_margin(elements.size),
                tuning.min_log_prior,
                np.zeros(1),
                self.log_weights,
                self.is_adapting,
                self.joint_statistics,
                np.linalg.norm(tuning.modes[tuning.mode_weights.argmax()].gaussian.axes, axis=1),
                self.proposed,
            )
            arrays = tuning.tail_levels, np.zeros(1), np.zeros(len(EMULATION_FIELDS))
            self.joint_chain = JointChain(self.chain, self.position, proposal, *arrays)
            state = self.joint_kernel, self.joint_chain, self.rng
            loop = bind(run_joint, *state, compiled=self.compiled)
            self._joint = tuning.modes, tuning.surrogate, moves_latent, loop
        return self._joint[-1]

    def _bind_sweep(self, sweep_only: bool) -> BoundLoop:
        if sweep_only not in self._sweeps:
            kernel = self.build_sweep_kernel(sweep_only)
            self._sweeps[sweep_only] = bind(run_sweeps, kernel, self.rng, compiled=self.compiled)
        return self._sweeps[sweep_only]

    def build_sweep_kernel(self, sweep_only: bool = False) -> SweepKernel:
        tuning, move_count = self.tuning, self.tuning.step_sizes.size
        target, blocks = self.target, self.get_blocks(sweep_only)
        arrays = tuning.step_sizes, target.elements, tuning.marginals
        proposal = ElementProposal(*arrays, np.zeros(move_count, np.int64), target.is_multiscale)
        loops = list(map(self._bind_latent, range(len(self.latent))))
        if (subjects := target.population.elements).size:
            layout: tuple = (
                subjects,
                move_count - len(subjects),
                *map(np.zeros, subjects.shape[::-1]),
            )
            by_subject = SubjectProposal(tuning.subjects, proposal, blocks, *layout)
            arguments = by_subject, self.candidate, self.log_hastings, self.rng
            loops.append(bind(draw_subjects, *arguments, compiled=self.compiled))
        return SweepKernel(
            self.chain,
            blocks,
            tuning.rates,
            proposal,
            Loops.create(loops),
            LocationScaleMove.create(target),
            target.move_elements.copy(),
            self.log_hastings,
            np.zeros((move_count, 2)),
            np.zeros(move_count, bool),
            self.move_counts,
            self.sweep_statistics,
            self.moments,
            self.is_adapting,
        )


def compile_loops(target: AdaptiveTarget, compiled: bool | None) -> bool:
    """Compile or load all loops of a warm-up. Returns whether they are machine code."""
    state = ChainState.create(target, np.random.default_rng(0))
    sampler = Sampler(target, state, Tuning.create(target, 1), compiled)
    if dim := target.joint_elements.size:
        sampler.tuning.modes = [build_mode(Gaussian(np.zeros(dim), np.eye(dim)))]
        sampler.evaluate(np.zeros((0, dim)), target.joint_elements)
        q = sampler.get_approximation()
        bind(evaluate_rows, q, allocate_evaluations(0, q), state.rng, False, compiled=compiled)
    return sampler.get_cycle().loop.program.address is not None
