"""Split a call of a black box into its independent rows, and reuse those that are known."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import graph_inputs
from pytensor.tensor.random.type import RandomType

# A parameter is rounded to 40 bits. A move that should keep it fixed, as interweaving does in a
# non-centered model, changes it by a rounding error, and must not cost a call.
ROUNDING_FACTOR = 2.0**13 + 1

Row = Sequence[np.ndarray]


def depends_on_parameters(tensor: Variable) -> bool:
    return any(
        isinstance(leaf.type, RandomType) or not isinstance(leaf, Constant | SharedVariable)
        for leaf in graph_inputs([tensor])
    )


def is_vectorized(op: Any) -> bool:
    return getattr(op, "is_vectorized", False)


def has_rows(node: Apply) -> bool:
    """Whether it has leading axes, from ``pt.vectorize`` or `wrap_function`."""
    return hasattr(node.op, "inputs_sig") and node.op.batch_ndim(node) > 0


def split_rows(node: Apply, inputs: Sequence[Any]) -> tuple[list[Row], tuple[int, ...]]:
    """The arguments of each call, and the shape of the leading axes that were split."""
    arrays = list(map(np.asarray, inputs))
    if is_vectorized(node.op) or not has_rows(node):
        return [arrays], ()
    ranks = [a.ndim - len(names) for a, names in zip(arrays, node.op.inputs_sig, strict=True)]
    shape = np.broadcast_shapes(*(a.shape[:rank] for a, rank in zip(arrays, ranks, strict=True)))
    arrays = [np.broadcast_to(a, shape + a.shape[r:]) for a, r in zip(arrays, ranks, strict=True)]
    return [[array[*index, ...] for array in arrays] for index in np.ndindex(shape)], shape


def join_rows(results: Sequence[Row], shape: tuple[int, ...]) -> list[np.ndarray]:
    columns = map(np.array, zip(*results, strict=True))
    return [column.reshape(shape + column.shape[1:]) for column in columns]


def round_parameters(values: np.ndarray) -> np.ndarray:
    """By Veltkamp's splitting. A value so large that it overflows stays as it is."""
    if values.dtype != np.float64:
        return values
    with np.errstate(all="ignore"):
        rounded = (scaled := values * ROUNDING_FACTOR) - (scaled - values)
    return np.where(np.isfinite(rounded), rounded, values)
