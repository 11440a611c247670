"""Which variables `AdaptiveMetropolis` moves jointly, and which it sweeps element by element."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...model.analysis import GraphAnalysis
from ...model.black_box import PythonCall
from ...model.logp_rewrites import depends_on_total, split_sums
from ...model.supports import ElementTypes, Kind
from ...model.terms import Term
from ...model.variables import VariableSlice
from .reparameterizations import Reparameterization

# Heuristic. Up to the first, a joint move includes the groups of a hierarchical model. Past
# the second, it leaves time series to the sweep. Its fit costs the square of the last in calls.
MAX_JOINT_GROUP_DIM, MAX_JOINT_SERIES_DIM, MAX_JOINT_DIM = 40, 100, 250
MAX_JOINT_DISCRETE = 4  # with more, a joint move would hardly ever be accepted
MAX_NEIGHBORS = 4  # elements in one row of the log density, for a sweep to count as cheap


class Partition(NamedTuple):
    swept: list[VariableSlice]
    excluded: list[VariableSlice]  # the continuous ones among them that no joint move includes
    is_latent: bool = False  # whether the sweep does the main work


def select_partition(
    variables: Sequence[VariableSlice],
    terms: Sequence[Term],
    reparameterizations: Sequence[Reparameterization],
    analysis: GraphAnalysis,
) -> Partition:
    """``analysis`` tracks all variables element by element."""
    always_swept = [v for v in variables if v.is_integer or v.transform_name == "circular"]
    continuous = [variable for variable in variables if not variable.is_integer]
    size = sum(variable.size for variable in continuous)
    discrete_size = sum(variable.size for variable in variables) - size
    row_degree = {v: _count_elements_per_row(v, terms, analysis) for v in continuous}
    groups = [v for v in continuous if v.size > 2 and row_degree[v] <= 1]
    is_hierarchical = _is_hierarchical(groups, terms, reparameterizations, analysis)
    is_large = size > MAX_JOINT_GROUP_DIM or discrete_size > MAX_JOINT_DISCRETE
    excluded = list(groups) if is_large else []
    for variable in sorted(set(continuous) - set(excluded), key=lambda v: (-v.size, v.start)):
        is_series = row_degree[variable] <= min(MAX_NEIGHBORS, variable.size // MAX_NEIGHBORS)
        max_dim = MAX_JOINT_SERIES_DIM if is_series else MAX_JOINT_DIM
        if size - sum(other.size for other in excluded) > max_dim:
            excluded.append(variable)
    nodes = analysis.nodes([term.tensor for term in terms])
    has_black_box = any(isinstance(node.op, PythonCall) for node in nodes)
    if is_hierarchical or excluded or (discrete_size > MAX_JOINT_DISCRETE and not has_black_box):
        return Partition(list(variables), excluded, is_latent=True)
    return Partition(always_swept, [])


def select_joint_elements(elements: ElementTypes, excluded: Sequence[VariableSlice]) -> np.ndarray:
    """The elements of the joint move: the continuous ones first, then perhaps the discrete."""
    kind, is_continuous = elements.kind, elements.kind <= Kind.ANGLE
    for variable in excluded:
        is_continuous[variable.span] = False
    continuous, discrete = np.flatnonzero(is_continuous), np.flatnonzero(kind > Kind.ANGLE)
    if not continuous.size:  # categories alone gain nothing from a fitted density
        discrete = discrete[kind[discrete] == Kind.COUNT]
    are_few = discrete.size <= MAX_JOINT_DISCRETE and (kind[discrete] != Kind.CELL).all()
    is_joined = are_few and continuous.size + discrete.size > 1
    return np.concatenate([continuous, discrete]) if is_joined else continuous


def _is_hierarchical(
    groups: list[VariableSlice],
    terms: Sequence[Term],
    reparameterizations: Sequence[Reparameterization],
    analysis: GraphAnalysis,
) -> bool:
    """Whether some parameters depend on others in a way that no Gaussian describes."""
    for child, location, scale, predictor in reparameterizations:
        scale_variables = analysis.get_dependence(scale).variables
        variables = {child, *analysis.get_dependence(location).variables, *scale_variables}
        if predictor is None and any(variable.is_integer for variable in variables):
            return True
        if scale_variables and (child in groups or (predictor is None and child.size > 1)):
            return True
    without_prior_form = {group.rv for group in groups} - {
        f.child.rv for f in reparameterizations if f.predictor is None
    }
    return any(
        term.source in without_prior_form
        and len(analysis.get_dependence(term.tensor).variables) > 1
        for term in terms
    )


def _count_elements_per_row(
    variable: VariableSlice, terms: Sequence[Term], analysis: GraphAnalysis
) -> int:
    """How many of a variable's elements one row of the log density depends on, at most."""
    max_count = 0
    own_terms = (t for t in terms if variable in analysis.get_dependence(t.tensor).variables)
    for part in (part for term in own_terms for part in split_sums(term.tensor, analysis)):
        dependence = analysis.get_dependence(part)
        if variable in dependence.dense:
            if not depends_on_total(part, variable):
                return variable.size
            max_count = max(max_count, 2)  # a latent block can move it, but it is no group
        elif variable in dependence.linked:
            max_count = np.diff(dependence.links[:, variable.span].indptr).max(initial=max_count)
    return max_count
