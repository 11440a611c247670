"""Which values each element can take, and guards against those that it cannot."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt
from pymc import Model
from pymc.logprob.rewriting import construct_ir_fgraph
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import applys_between

from ..compat import get_op_kinds
from .black_box import is_foreign, iter_nodes
from .variables import VariableSlice, infer_shape

MAX_INTEGER = 2**53  # past this, a float64 skips integers
BOUNDARY_LOGIT = 4.0  # a logit within 2% of the end of its interval


class Kind(IntEnum):
    CONTINUOUS = 0
    ANGLE = 1
    COUNT = 2
    CATEGORY = 3
    CELL = 4  # one count of a vector with a fixed total


class Link(IntEnum):
    """The transform by which PyMC has unconstrained an element."""

    NONE = 0
    LOGIT = 1
    LOG = 2


class ElementTypes(NamedTuple):
    """The type of each element of the position."""

    kind: np.ndarray
    category_count: np.ndarray  # the number of categories, or of cells in the element's vector
    first_cell: np.ndarray
    link: np.ndarray


def classify_elements(variables: Sequence[VariableSlice]) -> ElementTypes:
    dim = sum(variable.size for variable in variables)
    kind, category_count, first_cell, link = np.zeros((4, dim), dtype=np.int64)
    for variable in variables:
        span, cells = variable.span, variable.shape[-1] if variable.shape else 1
        if variable.has_distribution("BernoulliRV") or variable.value.dtype == "bool":
            kind[span], category_count[span] = Kind.CATEGORY, 2
        elif variable.has_distribution("CategoricalRV"):
            kind[span], category_count[span] = Kind.CATEGORY, _count_categories(variable.rv)
        elif variable.has_distribution("MultinomialRV", "DirichletMultinomialRV") and cells > 1:
            kind[span], category_count[span] = Kind.CELL, cells
            first_cell[span] = variable.start + np.arange(variable.size) // cells * cells
        elif variable.is_integer:
            kind[span] = Kind.COUNT
        elif variable.transform_name == "circular" and not variable.is_constrained:
            kind[span] = Kind.ANGLE
        elif not variable.is_constrained:
            link[span] = _get_link(variable)
    return ElementTypes(kind, category_count, first_cell, link)


def _get_link(variable: VariableSlice) -> Link:
    if variable.transform_name == "interval" and hasattr(variable.transform, "args_fn"):
        bounds = variable.transform.args_fn(*variable.rv.owner.inputs)
        return Link.LOG if any(bound is None for bound in bounds) else Link.LOGIT
    return {"log": Link.LOG, "logodds": Link.LOGIT}.get(variable.transform_name, Link.NONE)


def _count_categories(rv: Variable) -> int:
    probabilities = rv.owner.inputs[-1]
    if hasattr(probabilities.type, "dims"):  # pymc.dims names the axis, and it can be any
        (((name,),), _) = rv.owner.op.core_dims
        return infer_shape(probabilities)[probabilities.type.dims.index(name)]
    return infer_shape(probabilities)[-1]


def has_unknown_support(variable: VariableSlice) -> bool:
    """Whether it is an integer whose density is not PyMC's, and so may not check its support."""
    op = getattr(variable.rv.owner.op, "core_op", variable.rv.owner.op)
    is_custom = is_foreign(op) or variable.has_distribution("CustomDistRV", "CustomSymbolicDistRV")
    return variable.is_integer and is_custom


def log_indicator(is_valid: Variable) -> Variable:
    return pt.switch(is_valid, np.float64(0), -np.inf)


def guard_dtype(variable: VariableSlice) -> list[Variable]:
    """A guard for a narrow integer type, in which 2 becomes True and 128 becomes -128."""
    dtype = variable.value.dtype
    if not variable.is_integer or dtype == "int64":
        return []
    low, high = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return [log_indicator((variable.uncast >= float(low)) & (variable.uncast <= float(high)))]


def guard_angle(variable: VariableSlice) -> list[Variable]:
    """A guard for an angle, whose density PyMC repeats periodically."""
    is_angle = variable.transform_name == "circular"
    return [log_indicator(pt.abs(variable.uncast) <= np.pi)] if is_angle else []


def reject_point_masses(model: Model, variables: Sequence[VariableSlice]) -> None:
    for variable in variables:
        if not variable.is_integer and has_point_mass(variable.rv, model.basic_RVs):
            raise ValueError(
                f"{variable.rv.name!r} puts some of its probability on single points, as a "
                "censored, hurdle or rounded variable does. A proposal with a density never lands "
                "on them, so the posterior would be wrong. Sample the uncensored variable, and "
                "censor it in a pm.Deterministic. For censored data, leave the missing values out."
            )


def has_point_mass(rv: Variable, parents: Sequence[Variable] = ()) -> bool:
    """Whether a real-valued distribution has no density. Its ``parents`` do not count."""
    others = [parent for parent in parents if parent.owner is not rv.owner]
    # PyTensor 2 also yields the parents' own nodes.
    for node in set(applys_between(others, [rv])) - {parent.owner for parent in others}:
        kinds = get_op_kinds(getattr(node.op, "core_op", node.op))
        is_part = node is not rv.owner
        if kinds & {"CensoredRV", "_HurdleRV"} or (is_part and "DiracDeltaRV" in kinds):
            return True
        if "CustomSymbolicDistRV" in kinds or "XElemwise" in kinds:
            output = node.outputs[0] if node is not rv.owner else rv
            # What PyMC makes of the graph when it derives the density, with the parents given.
            placeholders = {tensor: tensor.type() for tensor in [*others, output] if tensor.owner}
            derived = construct_ir_fgraph(placeholders).outputs[-1:]
            derived_kinds = set().union(*(get_op_kinds(inner.op) for inner in iter_nodes(derived)))
            if derived_kinds & {"MeasurableClip", "MeasurableRound"}:
                return True
    return False
