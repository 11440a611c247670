"""Sort the moves of each family into blocks of conditionally independent moves."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ...model.supports import Kind
from ...model.variables import VariableSlice
from .moves import MoveFamily


class Blocks(NamedTuple):
    """Lists packed into arrays: block b has ``members[first_member[b] : first_member[b + 1]]``."""

    members: np.ndarray  # its moves
    first_member: np.ndarray
    groups: np.ndarray  # the groups of terms that depend on the block
    first_group: np.ndarray
    reparameterizations: np.ndarray  # of its dependent variables
    first_reparameterization: np.ndarray
    family: np.ndarray
    runs: np.ndarray  # (start, stop, move): rows that depend on a move, in the order of the rows
    first_run: np.ndarray  # for each entry of `groups`
    # The rest is by move.
    element: np.ndarray
    dependents: np.ndarray
    first_dependent: np.ndarray


def build_blocks(
    target: Any, variables: Sequence[VariableSlice], noisy: Collection[int] = ()
) -> Blocks:
    """Two moves may share a block only if no row of the log density depends on both.

    The rows of a ``noisy`` group are one estimate, which is kept or replaced as a whole.
    """
    members: list[np.ndarray] = []
    groups: list[list[int]] = []
    families: list[int] = []
    runs, run_counts = [np.empty((0, 3), np.int64)], [np.zeros(1, np.int64)]
    for index, moves, changed, incidence in _list_families(target, variables):
        affected = [g for g, group in enumerate(target.groups) if changed & group.variables]
        size = moves.size
        if incidence is None or set(affected) & set(noisy):
            colors, group_indices = np.arange(size), np.tile(np.array(affected, int), size)
            start = target.group_offsets[group_indices]
            stop = target.group_offsets[group_indices + 1]
            owner, group_position = np.divmod(np.arange(group_indices.size), len(affected) or 1)
        else:
            colors = color_greedily(incidence)
            (start, stop, owner) = _encode_runs(incidence, target.group_offsets)
            group_indices = np.searchsorted(target.group_offsets, start, "right") - 1
            group_position = np.searchsorted(affected, group_indices)
        entry = colors[owner] * len(affected) + group_position
        runs.append(np.column_stack([start, stop, moves[owner]])[np.lexsort((start, entry))])
        run_counts.append(np.bincount(entry, minlength=(colors.max() + 1) * len(affected)))
        order = np.argsort(colors, kind="stable")
        blocks = np.split(moves[order], np.flatnonzero(np.diff(colors[order])) + 1)
        members += blocks
        groups += [affected] * len(blocks)
        families += [index] * len(blocks)
    dependents = sparse.vstack([family.dependents for family in target.families], format="csr")
    return Blocks(
        *_pack_lists(members),
        *_pack_lists(groups),
        *_pack_lists([target.families[index].reparameterizations for index in families]),
        np.array(families, np.int64),
        np.concatenate(runs).astype(np.uint32),  # half the memory to read, and no negative indices
        np.cumsum(np.concatenate(run_counts)),
        target.move_elements,
        dependents.indices.astype(np.int64),
        dependents.indptr.astype(np.int64),
    )


def _list_families(target: Any, variables: Sequence[VariableSlice]) -> Iterator[tuple]:
    """Each family's index, moves and changed variables, and its moves by their rows if known."""
    scalars = {variable: position for position, variable in enumerate(target.merged_scalars)}
    for index, family in enumerate(target.families):
        is_merged = family.variable in scalars and not family.reparameterizations
        if family.variable in variables and family.elements.size and not is_merged:
            children = (target.reparameterizations[i].child for i in family.reparameterizations)
            changed = {family.variable, *family.block_variables, *children}
            is_dense = any(changed & term.dependence.dense for term in target.terms)
            incidence = None if is_dense else _find_rows_by_move(target, family, changed)
            yield index, np.r_[target.get_moves(index)], changed, incidence
        elif is_merged and scalars[family.variable] == 0:  # it stands for them all
            incidence = sparse.lil_array((len(scalars), target.group_offsets[-1]), dtype=bool)
            for _, _, rows, dependence in target.terms:
                for variable in dependence.dense & scalars.keys():
                    incidence.rows[scalars[variable]] += rows
                    incidence.data[scalars[variable]] += [True] * len(rows)
            yield index, np.array([v.start for v in scalars]), set(scalars), incidence.tocsr()


def _find_rows_by_move(target: Any, family: MoveFamily, changed: set) -> sparse.csr_array:
    """A family's moves by the rows that depend on what they change."""
    entries = (
        np.ones(family.elements.size, bool),
        (np.arange(family.elements.size), family.elements),
    )
    elements = family.dependents + sparse.csr_array(entries, shape=family.dependents.shape)
    first, *others = (elements[:, v.span] @ find_rows_by_element(target, v) for v in changed)
    return sum(others, first).sorted_indices()


def find_rows_by_element(target: Any, variable: VariableSlice) -> sparse.csr_array:
    """A variable's elements by the rows that depend on them, apart from its dense terms."""
    parts = [
        dependence.links[:, variable.span]
        if variable in dependence.linked - dependence.dense
        else sparse.csr_array((len(rows), variable.size), dtype=bool)
        for _, _, rows, dependence in target.terms
    ]
    incidence = sparse.vstack(parts).T.tocsr()
    if Kind.CELL in target.elements.kind[variable.span][:1]:
        # A cell's partner is any other cell of its vector, so its move affects all their rows.
        elements = np.arange(variable.size)
        vector = elements // target.elements.category_count[variable.start]
        membership = sparse.csr_array((np.ones(variable.size, bool), (vector, elements)))
        incidence = (membership @ incidence)[vector]
    incidence.sort_indices()
    return incidence


def color_greedily(incidence: sparse.csr_array) -> np.ndarray:
    """Give each element the lowest color that none of its rows has yet."""
    colors = np.zeros(incidence.shape[0], int)
    if np.bincount(incidence.indices).max(initial=0) > 1:
        seen = np.zeros(incidence.shape[1], dtype=object)  # a set of colors per row, as bits
        for element, rows in enumerate(np.split(incidence.indices, incidence.indptr[1:-1])):
            used = np.bitwise_or.reduce(seen[rows], initial=0)
            lowest_free = ~used & (used + 1)
            seen[rows] |= lowest_free
            colors[element] = lowest_free.bit_length() - 1
    return colors


def _encode_runs(incidence: sparse.csr_array, first_row: np.ndarray) -> tuple[np.ndarray, ...]:
    """Join each element's adjacent rows into runs within one group: starts, stops, elements."""
    rows = incidence.indices.astype(np.int64)
    owner = np.repeat(np.arange(incidence.shape[0]), np.diff(incidence.indptr))
    is_run_start = np.isin(rows, first_row)
    is_run_start |= (np.diff(rows, prepend=-2) != 1) | (np.diff(owner, prepend=-1) != 0)
    return rows[is_run_start], rows[np.roll(is_run_start, -1)] + 1, owner[is_run_start]


def _pack_lists(lists: Sequence[np.ndarray | list[int]]) -> tuple[np.ndarray, np.ndarray]:
    """All items in one array, and the index at which each list starts."""
    items = np.concatenate([np.empty(0), *lists]).astype(np.int64)
    return items, np.cumsum([0, *map(len, lists)])
