"""The expensive parts of a model, as a worker evaluates them."""

import math
import os
import pickle
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from pymc import Model
from pytensor.graph.basic import Variable
from pytensor.graph.replace import clone_replace

from ..adaptive.structure.target import AdaptiveTarget
from ..compat import get_op_kinds
from ..model.black_box import CachedCall, PerThread, PythonCall, is_black_box, iter_nodes
from ..model.rows import Row, is_vectorized

# A compiled model goes to the workers past so many arithmetic operations, which take about a
# millisecond. A process pool needs a good part of that to pass a call on.
MIN_REMOTE_OPERATIONS, OPERATIONS_PER_FUNCTION = 4_000_000, 25
ARITHMETIC = {"Add", "Sub", "Mul", "TrueDiv", "Neg", "Sqr", "Switch", "Cast", "LogicalComparison"}
DETERMINISTICS, TRACED = -1, -2  # the latter is the only part, followed by the Deterministics


class Request(NamedTuple):
    part: int  # its index in `Job.parts`, or DETERMINISTICS
    seed: int  # for a simulator. It also distinguishes the estimates of a noisy likelihood.
    position: bytes


class RowRequest(NamedTuple):
    """One of the independent rows of a call."""

    call: int  # its index in `Job.calls`
    row: int  # its index in the batch
    position: bytes
    arguments: bytes  # pickled, so that it is hashable


Answer = list[np.ndarray]  # the terms of each of a part's groups, or each Deterministic's value
Evaluation = tuple[Request, Answer]
Outcome = Answer | Exception


class Job:
    """Answers requests, in any number of threads. It holds graphs, and no model.

    Attributes
    ----------
    parts
        The expensive groups of terms. Those on the same variables make one part, since they are
        always needed together, and may share a call of a black box.
    deterministics
        The Deterministics that need a black box.
    cached_deterministics
        The same from the results of the last evaluation, if it makes all the calls they need.
    """

    def __init__(self, target: AdaptiveTarget, traced: Sequence[Variable], model: Model) -> None:
        self.target, self.process_id = target, os.getpid()
        self.deterministics = [v for v in traced if any(map(is_black_box, iter_nodes([v])))]
        self.groups = [index for index, group in enumerate(target.groups) if group.black_boxes]
        # The calls of a sweep depend on each other, so workers would only slow a compiled one down.
        if (
            not (self.groups or target.is_latent)
            and _count_operations(target) > MIN_REMOTE_OPERATIONS
        ):
            self.groups = [g for g, group in enumerate(target.groups) if group.has_likelihood]
        by_variables: dict[frozenset, list[int]] = {}
        for index in self.groups:
            by_variables.setdefault(target.groups[index].variables, []).append(index)
        self.parts = list(by_variables.values())
        self.calls: list[PythonCall] = [
            node.op
            for node in iter_nodes(term.tensor for term, *_ in target.terms)
            if isinstance(node.op, PythonCall)
        ]
        # If so, the graphs run in this process, and only the functions on the workers.
        self.is_batched = bool(self.calls) and all(call.is_batched for call in self.calls)
        self.cached_deterministics = self._reuse_calls(model) if len(self.parts) == 1 else []
        self._local: Any = PerThread()

    def try_evaluate(self, request: Request | RowRequest) -> Outcome:
        try:
            if isinstance(request, RowRequest):
                return self.calls[request.call].compute([pickle.loads(request.arguments)])[0]
            return self._evaluate(request)
        except Exception as error:
            return error

    def clear_results(self) -> None:
        """So that this thread computes every row again."""
        self._local.results = {}

    def evaluate_batch(
        self,
        requests: Sequence[Request],
        map_rows: Callable[[list[RowRequest]], Iterable[tuple[RowRequest, Outcome]]],
    ) -> list[tuple[Request, Outcome]]:
        """Evaluate the graphs to learn which rows are missing, compute those, and repeat."""
        context: Any = self.target.density.context
        finished = []
        try:
            while requests:
                waiting: list[Request] = []
                rows: dict[tuple, tuple[Request, Row]] = {}
                for request in requests:
                    context.deferred = []
                    outcome = self.try_evaluate(request)
                    finished += [(request, outcome)] * (not context.deferred)
                    waiting += [request] * bool(context.deferred)
                    rows |= {(c, key): (request, row) for c, key, row in context.deferred}
                for call in self.calls:
                    own = {key: pair for (other, key), pair in rows.items() if other is call}
                    results = self._compute_rows(call, list(own.values()), map_rows) if own else []
                    context.results.setdefault(call, {}).update(zip(own, results, strict=True))
                requests = waiting
        finally:
            context.deferred = None
            context.drop_old_results()
        return finished

    def _compute_rows(
        self, call: PythonCall, rows: list[tuple[Request, Row]], map_rows: Callable
    ) -> list[Outcome]:
        if is_vectorized(call.node.op):
            with suppress(Exception):  # then one row at a time shows which of them fail
                return call.compute([row for _, row in rows])
        tasks = [
            RowRequest(self.calls.index(call), index, request.position, pickle.dumps(row))
            for index, (request, row) in enumerate(rows)
        ]
        return list(map(dict(map_rows(tasks)).__getitem__, tasks))

    def _evaluate(self, request: Request) -> Answer:
        target, point = self.target, np.frombuffer(request.position).copy()
        if request.part == DETERMINISTICS:
            return self._compute("deterministics", point)
        context = target.density.context
        context.results, context.seed = vars(self._local).setdefault("results", {}), request.seed
        if request.seed:
            context.rng = np.random.default_rng(request.seed)
        groups, offsets = self.parts[max(request.part, 0)], target.group_offsets
        terms, is_finite = np.full(offsets[-1], np.nan), True
        for group in range(groups[0], groups[-1] + 1):  # a cheap one may guard a later one
            if is_finite and (group in groups or group not in self.groups):
                own = terms[offsets[group] : offsets[group + 1]]
                target.evaluate_group(group, point, own)
                is_finite = math.isfinite(own.sum())  # or no chain will ask for the rest
        answer = [terms[offsets[group] : offsets[group + 1]].copy() for group in groups]
        is_traced = is_finite and request.part == TRACED and not context.deferred
        return answer + (self._compute("cached_deterministics", point) if is_traced else [])

    def _compute(self, name: str, point: np.ndarray) -> Answer:
        if name not in vars(self._local):
            vars(self._local)[name] = self.target.build_function(getattr(self, name))
        return list(vars(self._local)[name](point))

    def _reuse_calls(self, model: Model) -> list[Variable]:
        """An Op that the model applies only once must have the same inputs in all of its graphs."""
        nodes = set(iter_nodes(model.basic_RVs + model.potentials + model.deterministics))
        replacements: dict[Variable, Variable] = {}
        for node in filter(is_black_box, iter_nodes(self.deterministics)):
            calls = [call for call in self.calls if call.node.op == node.op and not call.is_random]
            if len(calls) != 1 or sum(other.op == node.op for other in nodes) != 1:
                return []
            replacements |= zip(node.outputs, CachedCall(calls[0]).make_node().outputs, strict=True)
        return clone_replace(self.deterministics, replacements) if replacements else []


def _count_operations(target: AdaptiveTarget) -> float:
    analysis, total = target.analysis, 0.0
    for node in analysis.nodes([term.tensor for term, *_ in target.terms]):
        size = max(math.prod(analysis[v].shape or ()) for v in [*node.inputs, *node.outputs])
        kinds = get_op_kinds(getattr(node.op, "scalar_op", getattr(node.op, "core_op", node.op)))
        is_function = "Scan" in kinds or ("ScalarOp" in kinds and not kinds & ARITHMETIC)
        total += size**1.5 if "Cholesky" in kinds else size * OPERATIONS_PER_FUNCTION**is_function
    return total
