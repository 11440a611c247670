"""Take the exponentials and logarithms of a model's long arrays several at a time.

Most likelihoods spend most of their time on these, and Numba takes them one by one. So they get
loops of their own, over the functions of `elementary`.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import Op
from pytensor.graph.rewriting.basic import WalkingGraphRewriter, in2out, node_rewriter
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_and_cache_key
from pytensor.tensor.elemwise import Elemwise

from . import elementary
from .jit import compute_source_digest

MIN_LENGTH = 64  # heuristic: a shorter array would gain little, and need an allocation


class VectorFunction(Op):
    """One of NumPy's functions, of one array of doubles."""

    __props__ = ("name", "in_place")

    def __init__(self, name: str, in_place: bool = False) -> None:
        self.name, self.in_place = name, in_place
        self.destroy_map = {0: [0]} if in_place else {}

    def make_node(self, x: Variable) -> Apply:
        return Apply(self, [x], [x.type()])

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: list[list]) -> None:
        output_storage[0][0] = getattr(np, self.name)(inputs[0])


exp, log, log1p = VectorFunction("exp"), VectorFunction("log"), VectorFunction("log1p")


def _softplus(x: Variable) -> Variable:
    # A Bernoulli's density has that of x and that of -x. This way they share all that is expensive.
    magnitude = x.owner.inputs[0] if x.owner and x.owner.op == pt.neg else x
    return pt.maximum(x, 0) + log1p(exp(-abs(magnitude)))


# By the name of PyTensor's scalar Op.
FORMULAS: dict[str, Callable[..., Any]] = {
    "Exp": exp,
    "Log": log,
    "Log1p": log1p,
    "Softplus": _softplus,
    "Sigmoid": lambda x: 1 / (1 + exp(-x)),
}


@node_rewriter([Elemwise])
def _replace_by_vector_function(fgraph: FunctionGraph, node: Any) -> list[Variable] | None:
    formula, x = FORMULAS.get(type(node.op.scalar_op).__name__), node.inputs[0]
    is_long = math.prod(length or 1 for length in x.type.shape) >= MIN_LENGTH
    return [formula(x)] if formula and is_long and x.dtype == "float64" else None


@node_rewriter([VectorFunction])
def _make_inplace(fgraph: FunctionGraph, node: Any) -> list[Any] | None:
    """New memory for a long array can cost more than its logarithms."""
    return None if node.op.in_place else [VectorFunction(node.op.name, in_place=True)(*node.inputs)]


# Each with its position among PyTensor's rewrites. The first comes between the stable forms and
# the fusing of loops. The second is skipped wherever the input is still needed.
REWRITES = (
    (in2out(_replace_by_vector_function), 20),
    (in2out(_make_inplace, failure_callback=WalkingGraphRewriter.warn_inplace), 50),
)


@register_funcify_and_cache_key(VectorFunction)
def _funcify_vector_function(op: VectorFunction, **_: Any) -> tuple[Callable, str]:
    function, in_place = getattr(elementary, op.name), op.in_place

    @numba_njit
    def apply(x: np.ndarray) -> np.ndarray:
        result = np.ascontiguousarray(x) if in_place else x.copy()
        values = result.reshape(-1)
        for index in range(values.size):
            values[index] = function(values[index])
        return result

    return apply, f"{op.name}_{in_place}_{compute_source_digest('backend')}"
