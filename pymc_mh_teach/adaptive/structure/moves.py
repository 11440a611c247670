"""The moves of a sweep: each element alone, and some with their dependents (interweaving)."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ...model.analysis import GraphAnalysis
from ...model.dependence import Dependence, merge
from ...model.variables import VariableSlice
from .reparameterizations import Reparameterization

# The elements of a longer vector are interwoven only if no two of them share a dependent.
# Otherwise each would cost an evaluation of the model, and a list as long as the group.
MAX_SHARED_DEPENDENTS = 10


class MoveFamily(NamedTuple):
    """A move for each of some elements of a variable."""

    variable: VariableSlice
    reparameterizations: list[int]  # of the dependent variables, parents first
    dependents: sparse.csr_array  # Boolean: the moves by the elements of the position
    elements: np.ndarray  # of each move
    block_variables: tuple[VariableSlice, ...] = ()  # whose dependents a move draws itself


def _build_single_family(variable: VariableSlice, model_dim: int) -> MoveFamily:
    dependents = sparse.csr_array((variable.size, model_dim), dtype=bool)
    return MoveFamily(variable, [], dependents, np.arange(variable.start, variable.span.stop))


def build_move_families(
    candidates: Sequence[Reparameterization],
    variables: Sequence[VariableSlice],
    swept: Sequence[VariableSlice],
    analysis: GraphAnalysis,
) -> tuple[list[MoveFamily], list[Reparameterization]]:
    """A family for each variable, then the location-scale ones, and the candidates they use."""
    model_dim = sum(variable.size for variable in analysis.variables)
    families = _find_interweaving_families(candidates, swept, analysis)
    used = sorted({index for family in families for index in family.reparameterizations})
    for family in families:
        family.reparameterizations[:] = map(used.index, family.reparameterizations)
    single = [_build_single_family(variable, model_dim) for variable in variables]
    return single + families, [candidates[index] for index in used]


def _find_interweaving_families(
    candidates: Sequence[Reparameterization],
    swept: Sequence[VariableSlice],
    analysis: GraphAnalysis,
) -> list[MoveFamily]:
    """For each variable: one with all its descendants, and one for each linear predictor."""
    priors = [index for index, candidate in enumerate(candidates) if candidate.predictor is None]
    others = [
        [index]
        for index in range(len(candidates))
        if index not in priors and candidates[index].child in swept
    ]
    dependences = {
        i: _get_dependence(candidates[i], analysis) for i in itertools.chain(priors, *others)
    }
    model_dim, families = sum(variable.size for variable in analysis.variables), []
    for variable in swept:
        if (
            variable.has_distribution("MultinomialRV", "DirichletMultinomialRV")
            or not variable.size
        ):
            continue
        for indices in [priors] + others * (not variable.is_integer):
            family = _build_single_family(variable, model_dim)
            for index in indices:
                if _needs_interweaving(candidates[index], variable, analysis):
                    family = _add_dependent(family, index, candidates, dependences[index])
            families += [family] * bool(family.reparameterizations)
    return families


def _needs_interweaving(
    candidate: Reparameterization, variable: VariableSlice, analysis: GraphAnalysis
) -> bool:
    """Not a continuous scalar under a continuous mean: those two are correlated, but no funnel."""
    child, _, scale, _ = candidate
    affects_scale = variable in analysis.get_dependence(scale).variables
    is_funnel = child.size > 1 or child.is_integer or variable.is_integer or affects_scale
    return is_funnel and child is not variable


def _get_dependence(candidate: Reparameterization, analysis: GraphAnalysis) -> Dependence:
    """Of each of the child's elements' location and scale."""
    child, location, scale, predictor = candidate
    if predictor is None:
        return merge([analysis[location], analysis[scale]], child.shape)
    rows = analysis.get_dependence(predictor)
    links = (rows.links[:, child.span].T @ rows.links).tocsr()
    return Dependence(child.shape, rows.linked, links, rows.dense)


def _add_dependent(
    family: MoveFamily, index: int, candidates: Sequence[Reparameterization], dependence: Dependence
) -> MoveFamily:
    """Add a variable, if its location or scale depends on what the family changes."""
    variable, child = family.variable, candidates[index].child
    changed = {variable, *(candidates[earlier].child for earlier in family.reparameterizations)}
    model_dim = family.dependents.shape[1]
    if changed & dependence.dense:
        if variable.size > MAX_SHARED_DEPENDENTS:
            return family
        dependents = sparse.csr_array(np.ones((variable.size, child.size), bool))
    elif changed & dependence.linked:
        identity = sparse.eye_array(variable.size, model_dim, k=variable.start, dtype=bool)
        dependents = (family.dependents + identity) @ dependence.links.T
    else:
        return family
    is_shared = variable.size > MAX_SHARED_DEPENDENTS and dependents.sum(axis=0).max() > 1
    if is_shared or not dependents.nnz:
        return family
    embedded = dependents @ sparse.eye_array(child.size, model_dim, k=child.start, dtype=bool)
    indices, dependents = [*family.reparameterizations, index], family.dependents + embedded
    return family._replace(reparameterizations=indices, dependents=dependents.tocsr())
