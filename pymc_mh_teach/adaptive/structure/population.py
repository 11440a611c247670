"""A population model: a black box with a row for each subject, whose parameters move as a block."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ...model.analysis import GraphAnalysis
from ...model.black_box import PythonCall
from ...model.terms import Term
from ...model.variables import VariableSlice
from .moves import MoveFamily
from .reparameterizations import Reparameterization

MIN_SUBJECTS = 5  # with fewer, a joint move and its surrogate need fewer calls
# Heuristic updates per sweep: of a family that needs no call, and of one that another duplicates.
FREE_RATE, REDUNDANT_RATE = 3.0, 0.015


class Population(NamedTuple):
    elements: np.ndarray = np.zeros((0, 0), np.int64)  # a row for each subject
    variables: tuple[VariableSlice, ...] = ()  # that those make up
    inputs: frozenset[VariableSlice] = frozenset()  # all that the black box depends on

    def build_family(self, model_dim: int) -> list[MoveFamily]:
        """A move for each subject: of its first element, with the others as dependents."""
        if not self.elements.size:
            return []
        subjects, columns = np.nonzero(np.ones_like(self.elements[:, 1:]))
        entries = np.ones(subjects.size, bool), (subjects, self.elements[subjects, 1 + columns])
        dependents = sparse.csr_array(entries, shape=(len(self.elements), model_dim))
        return [MoveFamily(self.variables[0], [], dependents, self.elements[:, 0], self.variables)]

    def select_rates(
        self, families: Sequence[MoveFamily], reparameterizations: Sequence[Reparameterization]
    ) -> list[float]:
        """Of each family, of which the last is the subjects'."""

        def is_free(family: MoveFamily) -> bool:
            used = [reparameterizations[index] for index in family.reparameterizations]
            if any(r.predictor is not None and r.child in self.variables for r in used):
                return True  # it keeps the subjects' inputs fixed
            return self.inputs.isdisjoint([family.variable, *(r.child for r in used)])

        covered = {*self.variables, *(family.variable for family in families if is_free(family))}
        rates = [REDUNDANT_RATE if family.variable in covered else 1.0 for family in families]
        return [
            FREE_RATE if is_free(f) else r for f, r in zip(families[:-1], rates, strict=False)
        ] + [1.0]


def find_population(
    variables: Sequence[VariableSlice], terms: Sequence[Term], analysis: GraphAnalysis
) -> Population:
    """``analysis`` tracks all variables element by element."""
    for node in analysis.nodes([term.tensor for term in terms]):
        dependence = analysis.get_dependence(node.outputs[0])
        if not (isinstance(node.op, PythonCall) and node.op.has_rows and dependence.linked):
            continue
        count = np.prod(
            (dependence.shape or ())[: node.op.node.op.batch_ndim(node.op.node)], dtype=int
        )
        links = dependence.links[:: max(dependence.links.shape[0] // max(count, 1), 1)].tocsc()
        is_own = np.diff(links.indptr) == 1  # only one subject depends on it
        own = [v for v in variables if v.size and not v.is_integer and is_own[v.span].all()]
        columns = np.concatenate([np.zeros(0, np.int64), *(np.r_[v.span] for v in own)])
        subjects = links.indices[links.indptr[columns]]
        if count >= MIN_SUBJECTS and own and np.ptp(np.bincount(subjects, minlength=count)) == 0:
            elements = columns[np.argsort(subjects, kind="stable")].reshape(count, -1)
            if elements[:, 0].max() < own[0].span.stop:
                return Population(elements, tuple(own), dependence.variables)
    return Population()
