"""Compute many small terms of one formula as one array.

A model that is built in a loop repeats one formula, each time with other variables and numbers.
Compiling each copy would take a tenth of a second or more.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.replace import clone_replace, vectorize_graph
from pytensor.tensor.type import DenseTensorType

from ..backend.program import Output
from ..compat import get_op_kinds
from .analysis import GraphAnalysis
from .dependence import KnownValue

POINT = pt.vector(dtype="float64")  # stands in a graph for all variables at once
MIN_COPIES = 8  # fewer compile about as fast one by one
MAX_GRAPH_SIZE = 200  # tensors. A recursion makes each term longer than the last, and none alike.
MAX_TENSOR_SIZE = 1000  # elements, which bounds the memory that the copies take together


def vectorize_repeated_terms(
    outputs: Sequence[Output], analysis: GraphAnalysis
) -> list[tuple[Variable, list[Output]]]:
    """For each repeated formula: a vector of its copies' sums, and the outputs that it replaces."""
    copies: dict[tuple, dict[Output, list[Variable]]] = {}
    for output in outputs if len(outputs) >= MIN_COPIES else ():
        if output.size == 1 and (match := _get_signature(output.tensor, analysis)):
            copies.setdefault(match[0], {})[output] = match[1]
    stacked = []
    for leaves in (leaves for leaves in copies.values() if len(leaves) >= MIN_COPIES):
        first, columns = next(iter(leaves)), list(zip(*leaves.values(), strict=True))
        if all(_are_equal(column, analysis) for column in columns):
            continue
        # Cut off first, as one leaf can be computed from another.
        placeholders = {leaf: leaf.type() for leaf in leaves[first]}
        replacements = [c[0] if _are_equal(c, analysis) else _stack(c, analysis) for c in columns]
        terms = vectorize_graph(
            clone_replace(first.tensor, placeholders),
            dict(zip(placeholders.values(), replacements, strict=True)),
        )
        stacked.append((terms.sum(axis=tuple(range(1, terms.ndim))), list(leaves)))
    return stacked


def _get_signature(term: Variable, analysis: GraphAnalysis) -> tuple[tuple, list[Variable]] | None:
    """What two copies have in common, and the leaves at which they may differ."""
    signature: list[tuple] = []
    leaves, tensors, indices = [], [term], {term: 0}
    for tensor in tensors:  # which grows as the loop goes
        info, node = analysis[tensor], tensor.owner
        is_small = info.shape is not None and math.prod(info.shape) <= MAX_TENSOR_SIZE
        if len(tensors) > MAX_GRAPH_SIZE or not (
            is_small and isinstance(tensor.type, DenseTensorType)
        ):
            return None
        if isinstance(info, KnownValue) or not _is_arithmetic(tensor, analysis):
            leaves.append(tensor)
            signature.append((tensor.type, info.shape, isinstance(info, KnownValue)))
            continue
        for parent in node.inputs:
            if parent not in indices:
                indices[parent] = len(tensors)
                tensors.append(parent)
        signature.append((node.op, *map(indices.get, node.inputs)))
    return tuple(signature), leaves


def _is_arithmetic(tensor: Variable, analysis: GraphAnalysis) -> bool:
    node = tensor.owner
    if node is None or len(node.outputs) > 1 or not analysis.is_total(node):
        return False
    return bool(get_op_kinds(node.op) & {"Elemwise", "DimShuffle", "CAReduce", "MakeVector"})


def _are_equal(leaves: Sequence[Variable], analysis: GraphAnalysis) -> bool:
    """Equal constants count as one: PyTensor must see the 2 of a square to simplify it."""
    infos: list[Any] = [analysis[leaf] for leaf in leaves]
    if all(isinstance(info, KnownValue) and not info.is_data for info in infos):
        return all(np.array_equal(info.value, infos[0].value) for info in infos)
    return len(set(leaves)) == 1


def _stack(leaves: Sequence[Variable], analysis: GraphAnalysis) -> Variable:
    spans = {variable.value: variable.span for variable in analysis.variables}
    if not all(leaf in spans for leaf in leaves):
        return pt.stack(leaves)
    elements = np.array([np.r_[spans[leaf]] for leaf in leaves])
    shape = (len(leaves), *(analysis[leaves[0]].shape or ()))
    return POINT[elements.ravel()].reshape(shape).astype(leaves[0].dtype)
