"""Bounds checks for indices. Compiled code has none, and would read or write other memory.

An index out of range is an IndexError. The exception is an index computed from a variable's value
inside that variable's own density: no prior has checked the value yet, so it is a rejection.
"""

from collections.abc import Collection
from functools import partial
from itertools import compress

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.raise_op import CheckAndRaise

from ..compat import get_indices, get_op_kinds, rewrite_inner_graph
from .analysis import GraphAnalysis
from .black_box import iter_inner_nodes, iter_nodes
from .dependence import IDENTITY_OPS, INDEXING_OPS, REARRANGING_OPS, Dependence
from .supports import log_indicator
from .variables import VariableSlice

_assert_in_range = CheckAndRaise(
    IndexError,
    "An index of the model is out of bounds. If a variable is the index, narrow its prior.",
)
_PRESERVING = REARRANGING_OPS | IDENTITY_OPS | {"ScalarFromTensor"}


def guard_indices(
    density: Variable, own: Collection[VariableSlice], analysis: GraphAnalysis
) -> list[Variable]:
    """``density`` with checked indices, and terms that are -inf where ``own`` is rejected."""
    nodes = iter_nodes([density])
    if not any(_find_indices(node) or "Scan" in get_op_kinds(node.op) for node in nodes):
        return [density]
    fgraph = FunctionGraph(outputs=[density], clone=True, copy_inputs=False, copy_orphans=False)
    # The analysis runs the other nodes in Python whenever the data change, which checks them.
    unchecked = {
        node
        for node in analysis.nodes(fgraph.outputs)
        if not (get_op_kinds(node.op) & INDEXING_OPS and analysis.is_total(node))
        or any(analysis[tensor].shape is None for tensor in node.inputs)
    }
    for node in [node for node in unchecked if "Scan" in get_op_kinds(node.op)]:
        if isinstance(analysis[steps := node.inputs[0]], Dependence):  # it indexes the sequences
            fits = [steps <= sequence.shape[0] for sequence in node.op.outer_seqs(node.inputs)]
            fgraph.change_node_input(node, 0, _assert_in_range(steps, *fits), import_missing=True)
    conditions = _guard_nodes(fgraph, unchecked, {variable.value for variable in own})
    return [*fgraph.outputs, *map(log_indicator, conditions)]


def _guard_nodes(
    fgraph: FunctionGraph, nodes: Collection[Apply], values: set[Variable]
) -> list[Variable]:
    """Guard ``nodes`` in place. Returns whether each index that uses ``values`` is in range."""
    ordered, dependent = fgraph.toposort(), set(values)
    for node in ordered:
        is_shape = get_op_kinds(node.op) & {"Shape", "Shape_i"}
        if not (is_shape or dependent.isdisjoint(node.inputs)):
            dependent.update(node.outputs)
    checks_support, conditions = _checks_support(ordered, values), []
    # Read before the graph is changed, which replaces the nodes' inputs.
    inputs = {node: list(node.inputs) for node in ordered if node in nodes}
    indices = [inputs[node][position] for node in inputs for position in _find_indices(node)]
    direct = {index for index in indices if _get_source(index) in values}
    uses_value = {node: [tensor in dependent for tensor in inputs[node]] for node in inputs}
    for node in inputs:
        for position, axis in _find_indices(node).items():
            original, shape = inputs[node][position], node.inputs[0].shape[axis:]
            index, rejects = pt.as_tensor(node.inputs[position]), original in dependent
            # Without a support check, table[k] defines the support, so k does not count from the
            # end. Next to it, table[k - 1] does: it closes a ring.
            may_wrap = not rejects or checks_support or (direct and original not in direct)
            is_valid = (index >= (-shape[0] if may_wrap else 0)) & (index < shape[0])
            if index.dtype == "bool":
                is_valid = pt.eq(index.shape, shape[: index.ndim])
            elif rejects:
                conditions.append(is_valid)
                index = pt.switch(is_valid, index, 0).astype(index.dtype)
                is_valid |= shape[0] > 0  # an empty array has no index 0 either
            index = _assert_in_range(index, is_valid.all())
            if not isinstance(original, pt.TensorVariable):
                index = pt.scalar_from_tensor(index)
            fgraph.change_node_input(node, position, index, import_missing=True)
        if any(map(_find_indices, iter_inner_nodes(node))):
            rewrite_inner_graph(fgraph, node, partial(_guard_inner_graph, node, uses_value[node]))
    return conditions


def _guard_inner_graph(node: Apply, is_dependent: list[bool], inner: FunctionGraph) -> None:
    """An inner graph cannot add a term to the density, so it rejects by returning NaN."""
    op = getattr(node.op, "core_op", node.op)
    if "Scan" in get_op_kinds(op):
        sources = op.get_oinp_iinp_iout_oout_mappings()["outer_inp_from_inner_inp"]
        states = range(1 + op.info.n_seqs, len(node.inputs) - op.info.n_non_seqs)
        flags = [flag or (i in states and any(is_dependent)) for i, flag in enumerate(is_dependent)]
        is_dependent = [flags[sources[i]] for i in range(len(inner.inputs))]
    floats = [
        i for i, output in enumerate(inner.outputs) if "float" in getattr(output, "dtype", "")
    ]
    values = set(compress(inner.inputs, is_dependent)) if floats else set()
    for is_valid in _guard_nodes(inner, set(inner.apply_nodes), values):
        for i in floats:
            output = pt.switch(is_valid.all(), inner.outputs[i], np.nan).astype(
                inner.outputs[i].dtype
            )
            inner.change_node_input(*inner.get_output_client(i), output, import_missing=True)


def _find_indices(node: Apply) -> dict[int, int]:
    """The axis that each integer index or mask selects from, by its position in the inputs."""
    op, found = getattr(node.op, "core_op", node.op), {}
    if get_op_kinds(op) & INDEXING_OPS:
        # Distinct placeholders, since one tensor can index several axes.
        inputs = [v.type() if hasattr(v, "dtype") else v for v in node.inputs]
        axis = 0 if op is node.op else node.op.batch_ndim(node)
        for index in get_indices(Apply(op, inputs, [])):
            if isinstance(index, Variable):
                found[inputs.index(index)] = axis
            is_mask = isinstance(index, Variable) and index.dtype == "bool"
            axis += getattr(index, "ndim", 0) if is_mask else index is not None
    return found


def _get_source(index: Variable) -> Variable:
    """The tensor whose elements ``index`` selects or rearranges, without arithmetic."""
    while index.owner and get_op_kinds(index.owner.op) & _PRESERVING:
        index = index.owner.inputs[0]
    return index


def _checks_support(nodes: list[Apply], values: set[Variable]) -> bool:
    """Whether a condition on all elements of a value can make the density -inf."""
    derived = set(values)
    for node in nodes:
        kinds = get_op_kinds(node.op) | get_op_kinds(getattr(node.op, "scalar_op", None))
        if "Switch" in kinds and node.inputs[0] in derived:
            branches = [getattr(_get_source(branch), "data", 0) for branch in node.inputs[1:]]
            if any(np.all(branch == -np.inf) for branch in branches):
                return True
        conditions = [v for v in node.inputs if v in derived and v.dtype == "bool"]
        if conditions and kinds & {"Log", "CheckParameterValue"}:
            return True
        is_whole = kinds & {"Elemwise", "DimShuffle", "CAReduce", "MakeVector", "ScalarFromTensor"}
        if (is_whole or kinds & IDENTITY_OPS) and not derived.isdisjoint(node.inputs):
            derived.update(node.outputs)
    return False
