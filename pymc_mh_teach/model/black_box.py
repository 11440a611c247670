"""Code inside a model that Numba does not see: users' Ops and simulators."""

import math
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import compress, islice, repeat
from typing import Any

import numpy as np
import pymc as pm
from pytensor import Mode
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import HasInnerGraph, Op
from pytensor.graph.traversal import applys_between
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.type import DenseTensorType

from ..backend.cache import get_compile_lock
from ..backend.program import has_numba_implementation
from ..compat import get_op_kinds, rewrite_inner_graph
from .rows import (
    Row,
    depends_on_parameters,
    has_rows,
    is_vectorized,
    join_rows,
    round_parameters,
    split_rows,
)

RESULTS_PER_ROW = 64  # that are kept: those of several chains' points, and of their last proposals


def iter_nodes(outputs: Iterable[Variable]) -> Iterator[Apply]:
    """The nodes of a graph, and of the graphs inside its scans."""
    for node in applys_between([], outputs):
        yield node
        yield from iter_inner_nodes(node)


def iter_inner_nodes(node: Apply) -> Iterator[Apply]:
    op = getattr(node.op, "core_op", node.op)
    return iter_nodes(op.inner_outputs if isinstance(op, HasInnerGraph) else [])


def is_random(node: Apply) -> bool:
    return any(isinstance(variable.type, RandomType) for variable in node.inputs)


def is_foreign(op: Op) -> bool:
    """Whether an Op comes from outside PyTensor and PyMC."""
    return type(op).__name__ not in get_op_kinds(op)


def is_black_box(node: Apply) -> bool:
    """Whether a node draws random numbers, or runs code of the user's."""
    op = getattr(node.op, "core_op", node.op)
    if get_op_kinds(op) & {"FromFunctionOp", "DifferentialEquation"}:
        return True
    if is_random(node):
        return bool(_exclude_rngs(node.outputs))
    if "Elemwise" in get_op_kinds(op):
        return is_foreign(op.scalar_op) and not hasattr(op.scalar_op, "nfunc_spec")
    if isinstance(op, HasInnerGraph):
        return any(map(is_black_box, iter_inner_nodes(node)))
    return is_foreign(op) and not has_numba_implementation(op)


def perform(node: Apply, values: Sequence[Any]) -> list[Any]:
    """Run one node in Python."""
    storage: list[list[Any]] = [[None] for _ in node.outputs]
    node.op.perform(node, list(values), storage)
    return [cell[0] for cell in storage]


class PerThread(threading.local):
    """Each thread has its own attributes, and a worker process begins with new ones."""

    def __reduce__(self) -> tuple:
        return type(self), ()


class CallContext(PerThread):
    """What the black boxes of a model need of the chain that evaluates them."""

    # The recent results of each call, by the arguments of a row. None if there may be noise.
    results: dict["PythonCall", dict] | None = None
    # Where set, a row without a result is put here for a batch, and gives NaN for now.
    deferred: list[tuple["PythonCall", tuple, Row]] | None = None
    seed = 0  # distinguishes the estimates of a noisy function

    def __init__(self) -> None:
        self.rng = np.random.default_rng()  # for simulators

    def drop_old_results(self) -> None:
        for call, known in (self.results or {}).items():
            for key in list(islice(known, max(len(known) - RESULTS_PER_ROW * call.row_count, 0))):
                del known[key]


class LastCall(PerThread):
    results: Sequence[Any] = ()
    linked: Callable[..., list[Any]] | None = None  # for a scan, or an Op in C alone


class PythonCall(Op):
    """Run a node in Python, on behalf of a compiled graph.

    Compiled code needs results of exactly the declared type, where users often return a plain
    float. It also reuses its arrays, so the node gets copies, which it may keep or change.
    """

    def __init__(self, node: Apply, context: CallContext) -> None:
        self.node = node.clone_with_new_inputs([v.type() for v in node.inputs])
        self.context, self.is_random = context, is_random(node)
        self.has_rows = has_rows(node) and not any(map(is_random, [node, *iter_inner_nodes(node)]))
        self.is_batched = self.has_rows or is_vectorized(node.op)
        self.is_varying = list(map(depends_on_parameters, node.inputs if self.is_batched else ()))
        self.last, self.row_count = LastCall(), 1
        self.shapes: list[tuple[int, ...]] = []  # of the first results
        self.rejects_bad_index = False
        self.has_python_code = not isinstance(node.op, HasInnerGraph)

    def __str__(self) -> str:
        return str(self.node.op)

    def make_node(self, *inputs: Variable) -> Apply:
        return Apply(self, inputs, [output.type() for output in _exclude_rngs(self.node.outputs)])

    def do_constant_folding(self, fgraph: FunctionGraph, node: Apply) -> bool:
        return False

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: list[list]) -> None:
        if not self.shapes:  # an input that is not finite at the start is meant to be so
            self._finite_inputs = [i for i, value in enumerate(inputs) if _is_finite_float(value)]
        try:
            is_finite = all(_is_finite_float(inputs[index]) for index in self._finite_inputs)
            run = self._run_rows if self.is_batched else self._run
            self.last.results = run(inputs) if is_finite else self._build_nan_results()
        except IndexError:
            if not (self.rejects_bad_index and self.shapes):
                raise
            self.last.results = self._build_nan_results()
        self.shapes = self.shapes or [np.shape(result) for result in self.last.results]
        self.store_results(output_storage)

    def store_results(self, output_storage: list[list]) -> None:
        cells = iter(output_storage)
        for variable, result in zip(self.node.outputs, self.last.results, strict=True):
            if not isinstance(variable.type, RandomType):
                next(cells)[0] = self._cast_result(variable, result)

    def _build_nan_results(self) -> list[np.ndarray]:
        """Results that make the chain reject its candidate."""
        return [np.full(shape, np.nan) for shape in self.shapes]

    def compute(self, rows: Sequence[Row]) -> list[Any]:
        """The results of some rows."""
        if not hasattr(op := self.node.op, "core_op"):
            return op.compute(rows)
        ndim = op.batch_ndim(self.node)  # a Blockwise, here of one row at a time
        results = (self._run([array[(None,) * ndim] for array in row]) for row in rows)
        return [[array[(0,) * ndim] for array in result] for result in results]

    def _run_rows(self, inputs: Sequence[Any]) -> list[np.ndarray]:
        context, pairs = self.context, list(zip(inputs, self.is_varying, strict=True))
        inputs = [
            round_parameters(x) if varies and self.has_rows else x.copy() for x, varies in pairs
        ]
        rows, shape = split_rows(self.node, inputs)
        self.row_count = len(rows)
        known = {} if context.results is None else context.results.setdefault(self, {})
        keys = [
            (index, context.seed, *(array.tobytes() for array in compress(row, self.is_varying)))
            for index, row in enumerate(rows)
        ]
        calls = zip(repeat(self), keys, rows)
        missing = [call for call in calls if call[1] not in known]
        if missing and context.deferred is not None and self.shapes:
            context.deferred += missing
            return self._build_nan_results()
        for _, key, row in missing:
            (known[key],) = self.compute([row])
        results = [known.pop(key) for key in keys]
        for error in (result for result in results if isinstance(result, Exception)):
            raise error
        known.update(zip(keys, results, strict=True))  # now they are the most recent
        if context.deferred is None:
            context.drop_old_results()
        return join_rows(results, shape)

    def _run(self, inputs: Sequence[Any]) -> list[Any]:
        arguments = [value.copy() if isinstance(value, np.ndarray) else value for value in inputs]
        for index, variable in enumerate(self.node.inputs if self.is_random else ()):
            if isinstance(variable.type, RandomType):
                # A generator of its own, since the node may draw from a copy.
                arguments.insert(index, np.random.default_rng(self.context.rng.integers(2**63)))
        if self.has_python_code:
            try:
                return perform(self.node, arguments)
            except NotImplementedError:
                if "COp" not in get_op_kinds(getattr(self.node.op, "core_op", self.node.op)):
                    raise
                self.has_python_code = False
        self.last.linked = self.last.linked or self._link()
        return self.last.linked(*arguments)

    def _link(self) -> Callable[..., list[Any]]:
        mode = None if isinstance(self.node.op, HasInnerGraph) else Mode("cvm", "fast_compile")
        with get_compile_lock():
            node = self.node
            return pm.compile(node.inputs, node.outputs, mode=mode, on_unused_input="ignore")

    def _cast_result(self, variable: Variable, result: Any) -> Any:
        if not isinstance(variable.type, DenseTensorType):
            return result
        array = np.array(result, dtype=variable.dtype)
        if variable.ndim == 0 and array.size == 1 and result is not None:
            return array.reshape(())
        if result is None or array.ndim != variable.ndim:
            raise TypeError(
                f"The Op {self} declares an output of type {variable.type}, but gave {result!r}. "
                "Store a value of that type in outputs[i][0], or change the declared type."
            )
        return array


class CachedCall(Op):
    """The results that a `PythonCall` gave to an earlier term of the same evaluation."""

    def __init__(self, call: PythonCall) -> None:
        self.call = call

    def make_node(self, *inputs: Variable) -> Apply:
        return Apply(
            self, inputs, [output.type() for output in _exclude_rngs(self.call.node.outputs)]
        )

    do_constant_folding = PythonCall.do_constant_folding

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: list[list]) -> None:
        self.call.store_results(output_storage)


def wrap_black_boxes(fgraph: FunctionGraph, context: CallContext) -> None:
    """Put each black box of a graph behind a `PythonCall`, in place."""
    for node in fgraph.toposort():
        if isinstance(node.op, HasInnerGraph) and is_black_box(node) and not is_random(node):
            node = rewrite_inner_graph(fgraph, node, partial(wrap_black_boxes, context=context))
        if is_black_box(node):
            wrapped = PythonCall(node, context).make_node(*_exclude_rngs(node.inputs))
            pairs = zip(_exclude_rngs(node.outputs), wrapped.outputs, strict=True)
            fgraph.replace_all(list(pairs), import_missing=True)


def _exclude_rngs(variables: Sequence[Variable]) -> list[Variable]:
    return [variable for variable in variables if not isinstance(variable.type, RandomType)]


def _is_finite_float(value: Any) -> bool:
    is_float = isinstance(value, np.ndarray) and value.dtype.kind == "f"
    return is_float and math.isfinite(value.sum() if value.ndim else value)
