"""Undo two patterns in PyMC's graphs that tie independent elements to each other.

One is summing early. The other is checking all parameters at once, so that one bad element turns
the density of every element to -inf. Neither rewrite changes the total log density.
"""

from collections.abc import Sequence

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.traversal import ancestors

from ..compat import get_op_kinds
from .analysis import GraphAnalysis
from .dependence import IDENTITY_OPS, REARRANGING_OPS, Dependence, KnownValue, TensorInfo
from .variables import VariableSlice


def split_sums(density: Variable, analysis: GraphAnalysis) -> list[Variable]:
    """Tensors with the same total as ``density``, undoing sums that hide independence."""
    summed = analysis.get_dependence(density).dense & analysis.tracked
    if not summed or density.owner is None or density.dtype == "bool":  # Booleans add as "or"
        return [density]

    def split(*parts: Variable) -> list[Variable]:
        return [summand for part in parts for summand in split_sums(part, analysis)]

    op, inputs = density.owner.op, density.owner.inputs
    kinds = _get_kinds(density)
    if kinds & {"Sum", "DimShuffle"}:
        return split(inputs[0])
    if kinds & (IDENTITY_OPS | {"Alloc"}) and _has_same_broadcasting(inputs[0], density):
        return split(inputs[0])
    if "Switch" in kinds and _is_nan_guard(*inputs):
        return list(map(replace_nan_by_neginf, split(inputs[2])))
    if "CheckParameterValue" in kinds and op.can_be_replaced_by_ninf:
        checks = (pt.switch(check, 0.0, -np.inf) for check in _split_conditions(inputs[1:]))
        return split(inputs[0]) + list(checks)
    unbroadcast = [part for part in inputs if _has_same_broadcasting(part, density)]
    if "Elemwise" in kinds and kinds & {"Add", "Sub", "Neg"} and unbroadcast == inputs:
        if "Add" in kinds:
            return split(*inputs)
        return split(*inputs[:-1]) + [-summand.astype("float64") for summand in split(inputs[-1])]
    if "Elemwise" in kinds and kinds & {"Mul", "TrueDiv"} and density.ndim == 0:
        for total in inputs[: 1 if "TrueDiv" in kinds else None]:
            if inputs.count(total) == 1 and len(inputs) == 2:
                factor = inputs[1 - inputs.index(total)]
                if _is_finite_constant(analysis[factor]):
                    return [op(summand.astype("float64"), factor) for summand in split(total)]
    return [density]


def depends_on_total(density: Variable, variable: VariableSlice) -> bool:
    """Whether a variable enters a density through the sum of all its elements alone."""
    totals = [
        tensor
        for tensor in ancestors([density])
        if "Sum" in _get_kinds(tensor)
        and not tensor.ndim
        and tensor.owner.inputs[0] is variable.value
    ]
    return bool(totals) and variable.value not in ancestors([density], totals)


def join_checks(parts: Sequence[Variable], analysis: GraphAnalysis) -> list[Variable]:
    """Put split checks back into the density's own elements, where that ties no more together.

    A Bernoulli then has one row for each element, and not three, for a sweep to add up.
    """
    joined, separate = parts[0], []
    original = analysis.get_dependence(joined)
    for part in parts[1:]:
        condition = _get_check_condition(part)
        if (
            condition is not None
            and _has_elements(original)
            and analysis[part].shape in ((), original.shape)
        ):
            checked = pt.switch(condition, joined, -np.inf)
            if _summarize(analysis.get_dependence(checked)) == _summarize(original):
                joined = checked
                continue
        separate.append(part)
    return [joined, *separate]


def _get_check_condition(part: Variable) -> Variable | None:
    if "Switch" not in _get_kinds(part):
        return None
    condition, *branches = part.owner.inputs
    values = [np.ravel(getattr(_get_source(branch), "data", [])).tolist() for branch in branches]
    return condition if values == [[0], [-np.inf]] else None


def _has_elements(info: Dependence) -> bool:
    return info.shape is not None and 0 not in info.shape


def _summarize(info: Dependence) -> tuple:
    return info.shape, info.dense, info.links.nnz if info.linked else 0


def replace_nan_by_neginf(density: Variable) -> Variable:
    return pt.switch(pt.isnan(density), -np.inf, density)


def _is_nan_guard(condition: Variable, if_true: Variable, density: Variable) -> bool:
    is_nan = "IsNan" in _get_kinds(condition) and condition.owner.inputs[0] is density
    return is_nan and bool(np.all(getattr(_get_source(if_true), "data", 0) == -np.inf))


def _is_finite_constant(info: TensorInfo) -> bool:
    # Factors that can be 0 or infinite would turn single rows into NaN where the total is not.
    return isinstance(info, KnownValue) and not info.is_data and 0 < abs(info.value) < np.inf


def _has_same_broadcasting(part: Variable, result: Variable) -> bool:
    return getattr(part.type, "broadcastable", None) == result.type.broadcastable


def _split_conditions(conditions: Sequence[Variable]) -> list[Variable]:
    """Undo PyMC's ``all([all(a), all(b)])``, which ties each element to all the others."""
    parts = []
    for condition in conditions:
        if _get_kinds(condition) & {"All", "MakeVector", "ScalarFromTensor"}:
            parts += _split_conditions(condition.owner.inputs)
        else:
            parts.append(condition)
    return parts


def drop_certain_checks(fgraph: FunctionGraph) -> None:
    """Remove checks such as ``all(exp(x) > 0)``, in place. A mixture hides them from a split."""
    for node in fgraph.toposort():
        (check, *_) = node.outputs
        if "All" in get_op_kinds(node.op) and check.ndim == 0 and _is_always_true(node.inputs[0]):
            fgraph.replace(check, pt.constant(np.True_))


def _is_always_true(condition: Variable) -> bool:
    kinds = _get_kinds(condition)
    if kinds & {"GT", "GE", "LT", "LE"}:
        larger, smaller = map(
            _get_source, condition.owner.inputs[:: 1 if kinds & {"GT", "GE"} else -1]
        )
        if isinstance(smaller, Constant):
            return bool(np.all(smaller.data <= 0)) and _is_positive(larger)
        return (
            isinstance(larger, Constant)
            and bool(np.all(larger.data >= 1))
            and "Sigmoid" in _get_kinds(smaller)
        )
    return False


def _is_positive(variable: Variable) -> bool:
    variable = _get_source(variable)
    if isinstance(variable, Constant):
        return bool(np.all(variable.data > 0))
    kinds = _get_kinds(variable) if "Elemwise" in _get_kinds(variable) else set()
    if kinds & {"Add", "Mul", "TrueDiv"}:
        return all(map(_is_positive, variable.owner.inputs))
    return bool(kinds & {"Exp", "Softplus", "Sigmoid"})


def _get_source(variable: Variable) -> Variable:
    """The tensor whose elements this one only rearranges."""
    while _get_kinds(variable) & (REARRANGING_OPS | IDENTITY_OPS):
        variable = variable.owner.inputs[0]
    return variable


def _get_kinds(variable: Variable) -> frozenset[str]:
    """What made a variable. For an element-wise Op, that includes the scalar operation."""
    op = variable.owner.op if variable.owner else None
    return get_op_kinds(op) | get_op_kinds(getattr(op, "scalar_op", op))
