"""Where each variable of a model sits in the chain's flat vector of numbers."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pytensor.tensor as pt
from pymc import Model
from pymc.logprob.transforms import Transform
from pytensor import Mode
from pytensor.graph.basic import Variable

from ..compat import get_op_kinds
from .labels import format_element_label

# PyMC's name for the values of all variables, by the names of their value variables.
PyMCPoint = dict[str, np.ndarray]

ELEMENTWISE_TRANSFORMS = {"log", "logodds", "interval", "log_exp_m1", "circular"}


@dataclass(frozen=True, eq=False)
class VariableSlice:
    """One variable's slice of the vector. Integers are held as floats, exact up to 2**53."""

    rv: Variable
    value: Variable  # PyMC's value variable, whose name is the key in a point
    transform: Transform  # or None
    is_constrained: bool  # whether the transform is undone, so that the chain moves `rv` itself
    shape: tuple[int, ...]
    start: int

    @property
    def name(self) -> str:
        """Of what the chain moves: ``sigma`` if it is constrained, else ``sigma_log__``."""
        return self.rv.name if self.is_constrained else self.value.name

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + self.size)

    @property
    def is_integer(self) -> bool:
        return np.dtype(self.value.dtype).kind != "f"

    @property
    def transform_name(self) -> str:
        return getattr(self.transform, "name", "")

    @cached_property
    def uncast(self) -> Variable:
        """Stands in a graph for the slice itself, before it is cast to the variable's dtype."""
        return pt.tensor(dtype="float64", shape=self.shape)

    def has_distribution(self, *distributions: str) -> bool:
        node = self.rv.owner
        # pymc.dims wraps the same distributions in an Op that knows their dimensions.
        return not get_op_kinds(getattr(node.op, "core_op", node.op)).isdisjoint(distributions)

    def get_label(self, index: int) -> str:
        """The name of an element, such as ``beta[2]``."""
        return format_element_label(self.name, self.shape, index)


def infer_shape(tensor: Variable, values: Mapping[Variable, np.ndarray] | None = None) -> tuple:
    """The shape of a tensor at the present data, found without computing the tensor."""
    if None not in tensor.type.shape:
        return tensor.type.shape
    options = {"mode": Mode("py", "fast_run"), "on_unused_input": "ignore"}
    return tuple(drop_dim_names(tensor).shape.eval(values, **options).tolist())


def drop_dim_names(tensor: Variable) -> Variable:
    """Drop the dimension names of a pymc.dims variable."""
    return getattr(tensor, "values", tensor)


def build_layout(
    model: Model, step_vars: Collection[Variable], is_constrained: bool, point: PyMCPoint
) -> list[VariableSlice]:
    """Give every value variable its slice, those in ``step_vars`` first."""
    variables, start = [], 0
    for value in sorted(model.value_vars, key=lambda value: value not in step_vars):
        rv = model.values_to_rvs[value]
        transform = model.rvs_to_transforms[rv]
        elementwise = getattr(transform, "name", "") in ELEMENTWISE_TRANSFORMS
        is_undone = is_constrained and elementwise and value in step_vars
        shape = np.shape(point[value.name])
        variables.append(VariableSlice(rv, value, transform, is_undone, shape, start))
        start += variables[-1].size
    return variables
