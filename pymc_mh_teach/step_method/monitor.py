"""Detect a chain that does not move or that meets NaN, and warn once."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from pymc.step_methods.state import DataClassState
from scipy import sparse

from ..model.evaluator import Evaluator
from ..model.supports import Kind
from ..model.target import Target
from .stuck import StuckSearch

MANUAL_DRAW_COUNT = 100  # a chain that is run by hand has no known end, and is judged at this draw
MIN_DRAW_COUNT = 10  # fewer show nothing
SNAPSHOT_COUNT = 16  # positions that give a rough sd of each continuous element
MAX_BLACK_BOX_CALLS, MAX_EVALUATIONS = 200, 2000  # to decide whether a discrete element is stuck
MAX_NAMED = 3
NAN_MESSAGE = (
    "The log density was NaN at a proposal. Such proposals are rejected, so the posterior leaves "
    "that region out; sample_stats['mh_nan'] counts them. If that is not intended, look for a log, "
    "root or division that can leave its domain."
)


@dataclass
class ChainMonitor(DataClassState):
    """Follows the kept draws of one chain."""

    final_draw: int
    advice: str  # for a chain that does not move, in terms of the arguments that its caller has
    snapshots: list[np.ndarray]
    unmoved: np.ndarray  # discrete elements, which can return to a value between two snapshots
    messages: list[str] = field(default_factory=list)  # for the next draw
    draw_count: int = 0
    nan_count: float = 0.0
    has_reported_nan: bool = False

    @classmethod
    def create(cls, evaluator: Evaluator, draw_count: int | None, advice: str) -> Self:
        final_draw = max(draw_count or MANUAL_DRAW_COUNT, MIN_DRAW_COUNT)
        discrete = np.flatnonzero(evaluator.target.elements.kind > Kind.ANGLE)
        return cls(final_draw, advice, [evaluator.position.copy()], discrete)

    def update(self, evaluator: Any, stats: dict[str, Any]) -> list[str]:
        """Return the warnings that are due after this draw."""
        position, first = evaluator.position, self.snapshots[0]
        self.draw_count += 1
        if self.unmoved.size and self.draw_count <= self.final_draw:
            self.unmoved = self.unmoved[position[self.unmoved] == first[self.unmoved]]
            if self.draw_count * SNAPSHOT_COUNT // self.final_draw >= len(self.snapshots):
                self.snapshots.append(position.copy())
        if self.draw_count == self.final_draw:
            is_unmoved = (position == first) & (evaluator.target.elements.kind <= Kind.ANGLE)
            is_unmoved[self.unmoved] = True
            arguments = is_unmoved, np.array(self.snapshots), self.draw_count, self.advice
            self.messages += describe_unmoved(evaluator, *arguments)
        if stats["mh_nan"] and not self.has_reported_nan:
            self.nan_count += stats["mh_nan"]
            self.has_reported_nan = self.nan_count > self.get_nan_tolerance(evaluator)
            self.messages += [NAN_MESSAGE] * self.has_reported_nan
        messages, self.messages = self.messages, []
        return messages

    def get_nan_tolerance(self, evaluator: Any) -> float:
        return 0.0


def describe_unmoved(
    evaluator: Evaluator,
    is_unmoved: np.ndarray,
    draws: np.ndarray,
    draw_count: int,
    advice: str,
    max_calls: float = MAX_EVALUATIONS,
) -> list[str]:
    """A warning about the elements that never moved, except discrete ones that are certain."""
    target = evaluator.target
    is_discrete = target.elements.kind > Kind.ANGLE
    elements = np.flatnonzero(is_unmoved & ~is_discrete)[:MAX_NAMED].tolist()
    unmoved = np.flatnonzero(is_unmoved & is_discrete)
    if (unmoved := np.setdiff1d(unmoved, evaluator.get_marginalized_elements())).size:
        limit = MAX_BLACK_BOX_CALLS if target.has_black_box else MAX_EVALUATIONS
        search = _build_search(evaluator, draws.std(axis=0), int(min(max_calls, limit)))
        with np.errstate(all="ignore"):
            elements += [e for e in [search.find_stuck_element(unmoved)] if e is not None]
    names = ", ".join(repr(target.labels[element]) for element in elements)
    message = f"{names} never moved in {draw_count} draws, so they do not show the posterior. "
    return [message + advice] if elements else []


def _build_search(evaluator: Evaluator, sds: np.ndarray, max_evaluations: int) -> StuckSearch:
    target, (kind, category_count, *_) = evaluator.target, evaluator.target.elements

    def evaluate(position: np.ndarray) -> np.ndarray:
        evaluator.candidate_terms[:] = np.nan
        with suppress(Exception):  # the model need not work where the chain has never been
            evaluator.chain.log_density(position)
        return evaluator.candidate_terms.copy()

    return StuckSearch(
        evaluate,
        _build_dependence(target),
        np.repeat(*np.transpose([(i, v.size) for i, v in enumerate(target.step_variables)])),
        evaluator.position,
        evaluator.state.logp_terms,
        scales=np.where(kind > Kind.ANGLE, 0, np.where(sds > 0, sds, 1)),
        category_counts=np.where(kind == Kind.CATEGORY, category_count, 0),
        evaluations_left=max_evaluations,
    )


def _build_dependence(target: Target) -> sparse.csr_array:
    """Terms by the step's elements, then by its variables that they depend on as a whole."""
    blocks = []
    for _, _, rows, dependence in target.terms:
        links = sparse.csr_array((len(rows), target.step_dim), dtype=bool)
        if dependence.linked - dependence.dense:
            links = dependence.links[:, : target.step_dim]
        is_whole = sparse.csr_array([[v in dependence.dense for v in target.step_variables]])
        blocks.append(sparse.hstack([links, is_whole[np.zeros(len(rows), int)]]))
    return sparse.csr_array(sparse.vstack(blocks))
