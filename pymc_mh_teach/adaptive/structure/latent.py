"""Latent blocks: vectors whose graph is so sparse that a few evaluations show their conditional.

Color the elements so that no row of the log density depends on two of one color. One evaluation
can then give all elements of a color a trial level, and each row shows its own elements' part.
"""

from itertools import product
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from ...model.logp_rewrites import depends_on_total
from ...model.supports import Kind
from ...model.variables import VariableSlice
from .blocks import color_greedily, find_rows_by_element
from .moves import MoveFamily

# Heuristic limits on the cost of a fit. It takes an evaluation for each pair of colors or of
# categories, and a Cholesky factorization, whose operations are counted per row of the log density.
MAX_COLORS, MAX_EVALUATIONS, MAX_OPERATIONS_PER_ROW = 6, 256, 2000
MAX_TABLE_SIZE = 10_000_000  # numbers


class LatentBlock(NamedTuple):
    """Its elements are in reverse Cuthill-McKee order, which keeps neighbors close together."""

    variables: tuple[VariableSlice, ...]
    elements: np.ndarray  # their indices in the position
    component: np.ndarray  # of each element; components are conditionally independent
    color: np.ndarray
    is_summed: np.ndarray  # whether each element is in a total that some rows depend on
    levels: np.ndarray  # for each evaluation of a fit, the level of each color
    sums: sparse.csr_array  # for each column of a fit's table, the rows that it adds up
    # Categorical: each element's parent in a forest, or -1. Its column has the rows with both.
    # Continuous: the pairs (i, j <= i) of neighbors, each with a column. A last one has the rows
    # that depend on the total.
    neighbors: np.ndarray

    @property
    def is_categorical(self) -> bool:
        return self.variables[0].is_integer

    def build_family(self, model_dim: int) -> MoveFamily:
        """A move for each component."""
        entries = np.ones(self.elements.size, bool), (self.component, self.elements)
        members = sparse.csr_array(entries, shape=(self.component.max() + 1, model_dim))
        first = members.indices[members.indptr[:-1]].astype(np.int64)
        return MoveFamily(self.variables[0], [], members, first, self.variables)

    def get_first_neighbors(self) -> np.ndarray:
        """Of each continuous element. The Cholesky factor is 0 before that column."""
        first = np.arange(self.elements.size)
        np.minimum.at(first, *self.neighbors)
        return first

    def count_operations(self) -> float:
        """Of a fit, apart from its evaluations."""
        if self.is_categorical:
            return self.elements.size * len(self.levels)
        return np.square(np.arange(self.elements.size) - self.get_first_neighbors()).sum() / 2


def find_latent_blocks(target: Any) -> list[LatentBlock]:
    """At most a continuous and a categorical one, of variables that the joint move leaves out."""
    kind, joint = target.elements.kind, set(target.joint_elements.tolist())
    vectors = [v for v in target.swept if v.size > 1 and v.start not in joint]
    blocks = []
    for block_kind in (Kind.CONTINUOUS, Kind.CATEGORY):
        block: LatentBlock | None = None
        for variable in sorted(vectors, key=lambda variable: -variable.size):
            if kind[variable.start] == block_kind:
                block = (
                    _build_block(target, (*(block.variables if block else ()), variable)) or block
                )
        blocks += [block] if block else []
    return blocks


def _build_block(target: Any, variables: tuple[VariableSlice, ...]) -> LatentBlock | None:
    dense = [(v, term) for v in variables for term in target.terms if v in term.dependence.dense]
    summed = {variable for variable, _ in dense}
    for variable, (term, _, _, dependence) in dense:  # as under the soft zero sum of pm.ICAR
        is_alone = len(summed | dependence.variables.intersection(variables)) == 1
        if variable.is_integer or not (is_alone and depends_on_total(term.tensor, variable)):
            return None
    incidence = sparse.vstack([find_rows_by_element(target, v) for v in variables], format="csr")
    if np.bincount(incidence.indices).max(initial=0) > MAX_COLORS:
        return None
    adjacency = incidence @ incidence.T + sparse.eye_array(incidence.shape[0], dtype=bool)
    order = csgraph.reverse_cuthill_mckee(adjacency.tocsr(), symmetric_mode=True)
    incidence, adjacency = incidence[order], adjacency[order][:, order]
    elements = np.concatenate([np.r_[variable.span] for variable in variables])[order]
    component = csgraph.connected_components(adjacency, directed=False)[1] * (not summed)
    color = color_greedily(incidence[::-1])[::-1].copy()  # breadth first, so a tree gets two
    if variables[0].is_integer:
        parts = _lay_out_categorical(incidence, adjacency, target.elements.category_count[elements])
    else:
        parts = _lay_out_gaussian(
            incidence, adjacency, color, [r for _, t in dense for r in t.rows]
        )
    if parts is None:
        return None
    is_summed = np.isin(elements, [np.r_[variable.span] for variable in summed])
    block = LatentBlock(variables, elements, component.astype(np.int64), color, is_summed, *parts)
    is_small = len(block.levels) * block.sums.shape[0] <= MAX_TABLE_SIZE
    is_cheap = block.count_operations() <= MAX_OPERATIONS_PER_ROW * incidence.nnz
    return block if is_small and is_cheap else None


def _lay_out_categorical(
    incidence: sparse.csr_array, adjacency: sparse.csr_array, category_counts: np.ndarray
) -> tuple | None:
    """Every combination of categories. In a forest, an element has one later neighbor at most."""
    children, parents = sparse.triu(adjacency, 1).nonzero()
    count, color_count = int(category_counts[0]), 1 + (children.size > 0)
    is_forest = np.unique(children).size == children.size
    if not is_forest or np.ptp(category_counts) or count**color_count > MAX_EVALUATIONS:
        return None
    parent, by_row = np.full(category_counts.size, -1), incidence.tocsc().sorted_indices()
    parent[children], rows = parents, np.flatnonzero(np.diff(by_row.indptr))
    entries = np.ones(rows.size, bool), (by_row.indices[by_row.indptr[rows]], rows)
    levels = np.array(list(product(range(count), repeat=color_count)), float)
    return levels, sparse.csr_array(entries, shape=incidence.shape), parent


def _lay_out_gaussian(
    incidence: sparse.csr_array, adjacency: sparse.csr_array, color: np.ndarray, total_rows: list
) -> tuple | None:
    """Finite differences: the center, each color up, each color down, and each pair of them up."""
    if color.max() >= MAX_COLORS:
        return None
    up = np.eye(color.max() + 1)
    pairs = [up[i] + up[j] for j in range(len(up)) for i in range(j)]
    neighbors = np.array(sparse.tril(adjacency).nonzero(), np.int64)
    of_total = sparse.csr_array(np.isin(np.arange(incidence.shape[1]), total_rows)[None])
    sums = incidence[neighbors[0]].multiply(incidence[neighbors[1]])
    levels = np.vstack([0 * up[0], up, -up, *pairs])
    return levels, sparse.vstack([sums, of_total], format="csr"), neighbors
