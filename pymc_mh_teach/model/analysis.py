"""Static analysis of a model's graphs: each tensor's value or dependence, and its shape."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import walk
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.type import DenseTensorType
from scipy import sparse

from ..compat import get_op_kinds
from .black_box import PythonCall, is_black_box, is_foreign, is_random, perform
from .dependence import (
    AXIS_OPS,
    IDENTITY_OPS,
    REARRANGING_OPS,
    WRITING_OPS,
    Dependence,
    KnownValue,
    TensorInfo,
    depend_on_all,
    get_static_shape,
    propagate,
    propagate_blockwise,
    propagate_multiple_outputs,
)
from .rows import has_rows
from .variables import VariableSlice

# Given any numbers, these Ops return numbers (NaN at worst) and raise nothing.
TOTAL_OPS = AXIS_OPS | {
    *("Elemwise", "CheckParameterValue", "CAReduce"),
    *("Join", "Split", "MakeVector", "Dot", "Einsum"),
    *("Cholesky", "SolveTriangular", "CholeskySolve", "AllocDiag", "LogSumExp", "LogAddExp"),
    *("Shape", "Shape_i", "ScalarFromTensor", "TensorFromScalar", "XLogY", "XLog1PY"),
}


class GraphAnalysis:
    """What is known of every tensor of a model's graphs, at the model's present data.

    Parameters
    ----------
    variables
        The model's variables.
    lengths
        The shared variables that hold the lengths of the model's dimensions.
    tracked
        The variables whose dependence is tracked element by element.
    """

    def __init__(
        self,
        variables: Sequence[VariableSlice],
        lengths: Collection[Variable],
        tracked: Collection[VariableSlice] = (),
    ) -> None:
        self.variables, self.lengths = variables, lengths
        self.tracked = frozenset(variable for variable in tracked if variable.size > 1)
        self.infos: dict[Variable, TensorInfo] = {}
        model_dim = sum(variable.size for variable in variables)
        for variable in variables:
            info = Dependence(variable.shape, dense=frozenset([variable]))
            if variable in self.tracked:
                links = sparse.eye_array(variable.size, model_dim, k=variable.start, dtype=bool)
                info = Dependence(variable.shape, frozenset([variable]), links.tocsr())
            self.infos[variable.value] = self.infos[variable.uncast] = info

    def __getitem__(self, tensor: Variable) -> TensorInfo:
        pending = [tensor]
        while tensor not in self.infos:
            node = pending[-1].owner
            if pending[-1] in self.infos:
                pending.pop()
            elif node is None:
                self.infos[pending[-1]] = self._analyze_leaf(pending[-1])
            elif missing := [v for v in self._get_required_inputs(node) if v not in self.infos]:
                pending += missing
            else:
                inputs = [self.infos[parent] for parent in self._get_required_inputs(node)]
                with np.errstate(all="ignore"):
                    self.infos.update(zip(node.outputs, _analyze_node(node, inputs), strict=True))
        return self.infos[tensor]

    def get_dependence(self, tensor: Variable) -> Dependence:
        info = self[tensor]
        return info if isinstance(info, Dependence) else Dependence(info.shape)

    def nodes(self, outputs: Sequence[Variable]) -> list[Apply]:
        """The nodes that have to run at every evaluation."""

        def is_varying(tensor: Variable) -> bool:
            return tensor.owner is not None and isinstance(self[tensor], Dependence)

        reached = walk(outputs, lambda tensor: tensor.owner.inputs if is_varying(tensor) else [])
        return list({tensor.owner: None for tensor in reached if is_varying(tensor)})

    def find_unguarded_variables(self, output: Variable) -> frozenset[VariableSlice]:
        """The variables that reach an Op which may fail on a value outside their support."""
        partial_nodes = [node for node in self.nodes([output]) if not self.is_total(node)]
        return depend_on_all([self[v] for node in partial_nodes for v in node.inputs]).variables

    def _get_required_inputs(self, node: Apply) -> list[Variable]:
        """A node's inputs, without the branch that an ``ifelse`` on data does not take."""
        if "IfElse" in get_op_kinds(node.op):
            condition, *branches = node.inputs
            if isinstance(info := self[condition], KnownValue):
                count = len(node.outputs)
                taken = branches[:count] if info.value else branches[count:]
                if all(isinstance(self[branch], KnownValue) for branch in taken):
                    return [condition, *taken]
        return node.inputs

    def is_total(self, node: Apply) -> bool:
        kinds = get_op_kinds(getattr(node.op, "core_op", node.op))
        if kinds & (REARRANGING_OPS | IDENTITY_OPS | WRITING_OPS):
            indices = node.inputs[2:] if kinds & WRITING_OPS else node.inputs[1:]
            return all(isinstance(self[index], KnownValue) for index in indices)
        return bool(kinds & TOTAL_OPS) and not is_foreign(getattr(node.op, "scalar_op", node.op))

    def _analyze_leaf(self, leaf: Variable) -> TensorInfo:
        if isinstance(leaf, Constant):
            return KnownValue(leaf.data)
        if isinstance(leaf, SharedVariable) and not isinstance(leaf.type, RandomType):
            return KnownValue(leaf.get_value(borrow=True), is_data=leaf not in self.lengths)
        return Dependence()


def _analyze_node(node: Apply, inputs: list[TensorInfo]) -> list[TensorInfo]:
    kinds = get_op_kinds(node.op)
    known = [info for info in inputs if isinstance(info, KnownValue)]
    if kinds & {"Shape", "Shape_i"} and inputs[0].shape is not None:
        shape = np.array(inputs[0].shape, dtype="int64")
        return [KnownValue(shape if "Shape" in kinds else np.array(shape[node.op.i]))]
    if len(known) == len(inputs) and _can_precompute(node, known):
        results = _precompute(node, [info.value for info in known])
        is_data = any(info.is_data for info in known)
        return [
            KnownValue(_cast_result(output, result), is_data)
            for output, result in zip(node.outputs, results, strict=True)
        ]
    outputs, node = node.outputs, node.op.node if isinstance(node.op, PythonCall) else node
    if not is_black_box(node) and (infos := propagate_multiple_outputs(node, inputs)):
        return list(infos)
    if has_rows(node) and is_black_box(node) and not is_random(node):
        shapes = map(get_static_shape, outputs)
        return [
            propagate_blockwise(node, inputs, index) or depend_on_all(inputs, shape)
            for index, shape in enumerate(shapes)
        ]
    if len(node.outputs) > 1 or (is_black_box(node) and "Elemwise" not in get_op_kinds(node.op)):
        return [depend_on_all(inputs, get_static_shape(output)) for output in outputs]
    info = propagate(node, inputs) or depend_on_all(inputs)
    return [replace(info, shape=get_static_shape(outputs[0])) if info.shape is None else info]


def _can_precompute(node: Apply, inputs: list[KnownValue]) -> bool:
    if "CheckParameterValue" in get_op_kinds(node.op):
        # Compiled, a failed check gives -inf. Run here, it would raise.
        return all(condition.value for condition in inputs[1:])
    return not is_random(node) and not is_black_box(node)


def _precompute(node: Apply, values: list[Any]) -> list[Any]:
    kinds = get_op_kinds(node.op)
    if "IfElse" in kinds:
        return values[1:]
    if "CAReduce" in kinds and not node.inputs[0].ndim:  # PyTensor lets a scalar have an axis -1
        return values
    # The Ops that add or drop the names of dimensions have no Python code.
    is_identity = kinds & IDENTITY_OPS and not kinds & {"DenseFromSparse", "SparseFromDense"}
    return values[:1] if is_identity else perform(node, values)


def _cast_result(tensor: Variable, value: Any) -> Any:
    return np.asarray(value, tensor.dtype) if isinstance(tensor.type, DenseTensorType) else value
