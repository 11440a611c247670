"""Which elements of a tensor depend on which elements of the chain's position.

The answer is read from the graph, never from sampled values: a dependence can be absent at one
point and present at another. For an Op without a rule here, everything depends on everything.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable
from scipy import sparse

from ..compat import get_integer_indices, get_op_kinds
from .black_box import perform
from .variables import VariableSlice

# A tensor with more links than both of these is taken to depend on everything. That bounds the
# memory of a proof by a small multiple of the data's, or by some tens of megabytes.
MAX_LINKS_PER_ELEMENT, MAX_LINKS = 8, 1_000_000
MAX_SCALAR_LINKS = 32  # as of the first step of a multivariate time series


@dataclass(frozen=True)
class KnownValue:
    """A tensor that does not depend on the position."""

    value: Any
    is_data: bool = False  # passed to compiled code, and not compiled into it

    @property
    def shape(self) -> tuple[int, ...]:
        return np.shape(self.value)


@dataclass(frozen=True)
class Dependence:
    """A tensor that depends on the position."""

    shape: tuple[int, ...] | None = None
    linked: frozenset[VariableSlice] = frozenset()  # the variables that `links` describes
    links: sparse.csr_array = None  # sparse and Boolean: the tensor's elements by the position's
    dense: frozenset[VariableSlice] = frozenset()  # any element may depend on all of these

    @property
    def variables(self) -> frozenset[VariableSlice]:
        return self.linked | self.dense


TensorInfo = KnownValue | Dependence

REARRANGING_OPS = {
    *("DimShuffle", "Reshape", "JoinDims", "SplitDims", "Alloc", "Repeat", "ExtractDiag"),
    *("Subtensor", "AdvancedSubtensor", "AdvancedSubtensor1"),
}
WRITING_OPS = {"IncSubtensor", "AdvancedIncSubtensor", "AdvancedIncSubtensor1"}
IDENTITY_OPS = {"TypeCastingOp", "SpecifyShape", "TensorFromXTensor", "SpecifyAssumptions"}
INDEXING_OPS = {"Subtensor", "AdvancedSubtensor", "AdvancedSubtensor1"} | WRITING_OPS
REDUCING_OPS = {"CAReduce", "LogSumExp"}
AXIS_OPS = {"Softmax", "LogSoftmax", "CumOp"}


def propagate(node: Apply, inputs: Sequence[TensorInfo]) -> Dependence | None:
    """The dependence of a node's first output, or None if no rule covers the node."""
    kinds = get_op_kinds(node.op)
    first, *others = inputs
    others_known = all(isinstance(other, KnownValue) for other in others)
    if kinds & {"Elemwise", "CheckParameterValue"}:
        return merge(inputs, _broadcast_shape(node, inputs))
    if "CheckAndRaise" in kinds:  # it passes its first input on, or stops the run
        return first if isinstance(first, Dependence) else depend_on_all(inputs, first.shape)
    if kinds & {"Join", "MakeVector"}:
        return _propagate_join(node, inputs)
    if "Dot" in get_op_kinds(getattr(node.op, "core_op", node.op)):
        return _propagate_dot(*inputs)
    if "Blockwise" in kinds:
        return propagate_blockwise(node, inputs)
    if kinds & WRITING_OPS and all(isinstance(index, KnownValue) for index in inputs[2:]):
        return _propagate_write(node, inputs)
    if kinds & {"AdvancedSubtensor", "AdvancedSubtensor1"} and not others_known:
        return _propagate_lookup(node, first, others)
    if isinstance(first, KnownValue) or not others_known:
        return None
    if kinds & IDENTITY_OPS:
        return first
    if first.shape is None:
        return None
    if kinds & REARRANGING_OPS:
        (labels,) = perform(node, [_number_elements(first.shape), *_get_values(others)])
        return _gather(first, labels)
    if kinds & REDUCING_OPS:
        reduced, axes = _reduce(first, node.op.axis)
        kept = tuple(length for axis, length in enumerate(first.shape) if axis not in axes)
        return replace(reduced, shape=kept)
    if kinds & AXIS_OPS and node.outputs[0].ndim == len(first.shape):
        return merge([_reduce(first, node.op.axis)[0]], first.shape)
    return None


def propagate_multiple_outputs(
    node: Apply, inputs: Sequence[TensorInfo]
) -> list[Dependence] | None:
    """The same for every output of a split or a scan."""
    first, *others = inputs
    if "Scan" in get_op_kinds(node.op):
        return _propagate_scan(node, inputs)
    if (
        "Split" in get_op_kinds(node.op)
        and first.shape
        and all(isinstance(o, KnownValue) for o in others)
    ):
        splits = perform(node, [_number_elements(first.shape), *_get_values(others)])
        return [_gather(first, labels) for labels in splits]
    return None


def depend_on_all(inputs: Sequence[TensorInfo], shape: tuple[int, ...] | None = None) -> Dependence:
    """A tensor of which every element may depend on all that the inputs depend on."""
    variables = (info.variables for info in inputs if isinstance(info, Dependence))
    return Dependence(shape, dense=frozenset().union(*variables))


def get_static_shape(variable: Variable) -> tuple[int, ...] | None:
    shape: Any = getattr(variable.type, "shape", (None,))
    return None if None in shape else shape


def _get_values(infos: Sequence[Any]) -> list[Any]:
    return [info.value for info in infos]


def _number_elements(shape: Any) -> np.ndarray:
    """Number a tensor's elements from 1, to see where an Op sends them. 0 means no element."""
    return np.arange(1, math.prod(shape) + 1).reshape(shape)


def _gather(source: TensorInfo, labels: np.ndarray) -> Dependence:
    if isinstance(source, KnownValue) or not source.linked:
        return depend_on_all([source], np.shape(labels))
    empty_row = sparse.csr_array((1, source.links.shape[1]), dtype=bool)
    links = sparse.vstack([empty_row, source.links], format="csr")
    rows = np.ravel(labels).astype(int)
    if np.diff(links.indptr)[rows].sum() > max(MAX_LINKS_PER_ELEMENT * rows.size, MAX_LINKS):
        return depend_on_all([source], np.shape(labels))
    return replace(source, shape=np.shape(labels), links=links[rows])


def merge(inputs: Sequence[TensorInfo], shape: tuple[int, ...] | None) -> Dependence:
    """Each element depends on the matching elements of the inputs, after broadcasting."""
    if shape is None:
        return depend_on_all(inputs)
    varying = [
        _gather(info, np.broadcast_to(_number_elements(info.shape), shape))
        if info.linked and info.shape != shape
        else info
        for info in inputs
        if isinstance(info, Dependence)
    ]
    links = [info.links for info in varying if info.linked]
    return Dependence(
        shape,
        linked=frozenset().union(*(info.linked for info in varying)),
        links=sum(links[1:], links[0]) if links else None,
        dense=frozenset().union(*(info.dense for info in varying)),
    )


def _broadcast_shape(node: Apply, inputs: Sequence[TensorInfo]) -> tuple[int, ...] | None:
    """The shape of an element-wise result, even where some inputs' shapes are unknown."""
    shape = np.broadcast_shapes(
        (1,) * node.outputs[0].ndim, *(info.shape for info in inputs if info.shape is not None)
    )
    for variable, info in zip(node.inputs, inputs, strict=True):
        if info.shape is None:
            lengths = zip(variable.type.shape[::-1], shape[::-1], strict=False)
            if any(input_shape != 1 and length == 1 for input_shape, length in lengths):
                return None
    return shape


def _reduce(source: Any, axis: Any) -> tuple[Dependence, set[int]]:
    """Combine the dependence along some axes, which stay with length 1. Also returns the axes."""
    all_axes = np.arange(len(source.shape))
    if axis is not None and source.shape:  # PyTensor lets a scalar have an axis -1
        all_axes = all_axes[np.array(axis, int).ravel()]
    axes = set(all_axes.tolist())
    shape = tuple(1 if axis in axes else length for axis, length in enumerate(source.shape))
    if isinstance(source, KnownValue) or not source.linked:
        return depend_on_all([source], shape), axes
    max_links = min(MAX_SCALAR_LINKS, sum(variable.size for variable in source.linked) // 4)
    if math.prod(shape) <= 1 and source.links.nnz > max_links:  # `split_sums` may undo this sum
        return depend_on_all([source], shape), axes
    destination = np.broadcast_to(_number_elements(shape) - 1, source.shape).ravel()
    reduction = sparse.csr_array(
        (np.ones(destination.size, bool), (destination, np.arange(destination.size))),
        shape=(math.prod(shape), destination.size),
    )
    return replace(source, shape=shape, links=reduction @ source.links), axes


def _propagate_dot(left: TensorInfo, right: TensorInfo) -> Dependence:
    if left.shape is None or right.shape is None or min(len(left.shape), len(right.shape)) < 2:
        return depend_on_all([left, right])
    rows, columns = _reduce(left, -1)[0], _reduce(right, -2)[0]
    return merge([rows, columns], np.broadcast_shapes(rows.shape or (), columns.shape or ()))


def propagate_blockwise(
    node: Apply, inputs: Sequence[TensorInfo], output: int = 0
) -> Dependence | None:
    """Batches do not mix; within one, everything may."""
    names, reduced = node.op.outputs_sig[output], []
    lengths: dict[str, Any] = {}
    for core, info in zip(node.op.inputs_sig, inputs, strict=True):
        if info.shape is None:
            return None
        rank = len(info.shape) - len(core)
        lengths |= dict(zip(core, info.shape[rank:], strict=True))
        padded = info.shape[:rank] + (1,) * len(names)
        reduced.append(replace(_reduce(info, range(rank, len(info.shape)))[0], shape=padded))
    static = node.outputs[output].type.shape[node.op.batch_ndim(node) :]
    shape: tuple = tuple(map(lengths.get, names, static))
    if None in shape:
        return None
    return merge(reduced, np.broadcast_shapes(shape, *(info.shape or () for info in reduced)))


def _propagate_scan(node: Apply, inputs: Sequence[TensorInfo]) -> list[Dependence] | None:
    """A scan that keeps no state, as the density of a Markov chain is: step t sees only row t."""
    info, steps = node.op.info, inputs[0]
    sequences, shared = inputs[1 : 1 + info.n_seqs], inputs[1 + info.n_seqs :]
    is_stateless = len(node.outputs) == info.n_nit_sot and not info.as_while
    lengths = {
        int(f.value) if isinstance(f, KnownValue) else -1
        for f in (steps, *shared[: info.n_nit_sot])
    }
    if not is_stateless or len(lengths) > 1 or (length := min(lengths)) < 1:
        return None
    rows = []
    for sequence in sequences:
        if sequence.shape is None:
            return None
        reduced = _reduce(sequence, range(1, len(sequence.shape)))[0]
        rows.append(_gather(reduced, np.arange(1, length + 1)))
    by_step, outputs = merge([*rows, depend_on_all(shared)], (length,)), []
    for inner in node.op.inner_outputs:
        if (shape := get_static_shape(inner)) is None:
            return None
        outputs.append(
            merge([replace(by_step, shape=(length,) + (1,) * len(shape))], (length, *shape))
        )
    return outputs


def _propagate_join(node: Apply, inputs: Sequence[TensorInfo]) -> Dependence:
    is_vector = "MakeVector" in get_op_kinds(node.op)
    # PyTensor 2 passes the axis of a join as a scalar first input.
    skipped = int(not is_vector and node.inputs[0].ndim == 0)
    axis, parts = inputs[:skipped], inputs[skipped:]
    if any(part.shape is None for part in parts) or any(isinstance(a, Dependence) for a in axis):
        return depend_on_all(inputs)
    scattered = []
    for index, part in enumerate(parts):
        if isinstance(part, Dependence):
            labels = [_number_elements(other.shape) * (i == index) for i, other in enumerate(parts)]
            if is_vector:
                scattered.append(_gather(part, np.array(labels)))
            else:
                label_node = node.op.make_node(*_get_values(axis), *map(pt.constant, labels))
                scattered.append(_gather(part, perform(label_node, _get_values(axis) + labels)[0]))
    return merge(scattered, scattered[0].shape)


def _propagate_write(node: Apply, inputs: Sequence[TensorInfo]) -> Dependence:
    """``array[index] = update`` or ``array[index] += update``, with a known index."""
    array, update, *index = inputs
    if array.shape is None or update.shape is None:
        return depend_on_all(inputs, array.shape)

    def write(values: np.ndarray) -> np.ndarray:
        return perform(node, [np.zeros(array.shape or (), int), values, *_get_values(index)])[0]

    # Where two updates are added into one element, their labels would add up to another element's.
    if write(np.ones(update.shape, int)).max(initial=0) > 1:
        return merge([array, depend_on_all([update])], array.shape)
    return merge([array, _gather(update, write(_number_elements(update.shape)))], array.shape)


def _propagate_lookup(
    node: Apply, array: TensorInfo, indices: Sequence[TensorInfo]
) -> Dependence | None:
    """``array[index]`` with a varying index: an element may come from anywhere in the array."""
    shapes: list[Any] = [info.shape for info in indices]
    indexes_leading_axes = list(get_integer_indices(node)) == list(range(len(indices)))
    if array.shape is None or None in shapes or not indexes_leading_axes:
        return None
    leading, trailing = np.broadcast_shapes(*shapes), array.shape[len(indices) :]
    of_indices = replace(merge(indices, leading), shape=leading + (1,) * len(trailing))
    return merge([of_indices, depend_on_all([array])], leading + trailing)
