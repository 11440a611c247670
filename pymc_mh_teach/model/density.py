"""Derive the graphs of a model's log density, for the variables of one step method."""

from collections.abc import Collection

import numpy as np
import pytensor.tensor as pt
from pymc import Model
from pymc.logprob.basic import transformed_conditional_logp
from pymc.logprob.utils import replace_rvs_by_values
from pytensor.graph.basic import Variable

from ..backend.jit import Program
from ..compat import get_op_kinds
from .analysis import GraphAnalysis
from .black_box import CallContext, PythonCall, iter_nodes
from .indexing import guard_indices
from .logp_rewrites import replace_nan_by_neginf
from .rewriting import lower_graph, prepare_graph, stabilize_graph
from .supports import guard_angle, guard_dtype, has_unknown_support, reject_point_masses
from .terms import Term, group_terms
from .variables import PyMCPoint, VariableSlice, build_layout, drop_dim_names


class LogDensity:
    """Graphs that hold for any data of the same shapes. They keep no reference to the model.

    A worker process receives these graphs, and never derives them: a user's distributions may not
    be registered there.

    Parameters
    ----------
    model, initial_point
        The PyMC model, and a point that gives its variables' shapes.
    step_vars
        The value variables that the step method samples.
    """

    is_constrained = True  # whether the element-wise transforms of the step's variables are undone

    def __init__(
        self, model: Model, initial_point: PyMCPoint, step_vars: Collection[Variable]
    ) -> None:
        self.variables = build_layout(model, step_vars, self.is_constrained, initial_point)
        self.step_variables = self.variables[: len(step_vars)]
        self.constrained = [variable for variable in self.variables if variable.is_constrained]
        self.lengths = set(model.dim_lengths.values())
        self.initial_point, self.context = initial_point, CallContext()
        self.programs: dict[object, Program] = {}
        self.traced: dict[tuple, tuple] = {}  # the graphs of Deterministics, for `sample`
        self.model_graphs = [*model.basic_RVs, *model.potentials, *model.rvs_to_values.values()]
        _reject_minibatch(self.model_graphs)
        reject_point_masses(model, self.step_variables)

        terms = self._derive_terms(model)
        self.swept = self.select_swept(model, terms)
        # The dependence on these is tracked element by element.
        self.tracked = [v for v in self.step_variables if v in self.swept or v.is_integer]
        analysis = self.analyze(self.tracked)
        self.groups = group_terms(terms, analysis, self.step_variables, self.swept)
        for own in filter(has_unknown_support, self.variables):
            for node in analysis.nodes([term.tensor for term in terms if term.source is own.rv]):
                if isinstance(node.op, PythonCall):
                    dependence = analysis.get_dependence(node.outputs[0])
                    node.op.rejects_bad_index |= own in dependence.variables

        self.constrained_values = model.replace_rvs_by_values([v.rv for v in self.variables])
        # From the chain's coordinates to PyMC's, and back.
        backward = model.replace_rvs_by_values([variable.rv for variable in self.constrained])
        self.conversions = [
            self.prepare(lower_graph(list(map(drop_dim_names, values))))
            for values in (self._derive_unconstrained(model), backward)
            if self.constrained
        ]

    def select_swept(self, model: Model, terms: list[Term]) -> list[VariableSlice]:
        """The variables that are updated element by element, each with its own terms."""
        return []

    def analyze(self, tracked: Collection[VariableSlice] = ()) -> GraphAnalysis:
        return GraphAnalysis(self.variables, self.lengths, tracked)

    def prepare(self, outputs: list[Variable]) -> list[Variable]:
        return stabilize_graph(prepare_graph(outputs, self.context))

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "programs": {}, "traced": {}}  # machine code cannot be pickled

    def _derive_terms(self, model: Model) -> list[Term]:
        """The element-wise log density of each variable and potential, and their guards."""
        sources, mappings = model.basic_RVs + model.potentials, self._get_mappings(model)
        densities = transformed_conditional_logp(model.basic_RVs, **mappings)
        densities += replace_rvs_by_values(model.potentials, **mappings)
        logps = dict(zip(sources, map(drop_dim_names, densities), strict=True))
        for variable, value in zip(
            self.constrained, self._derive_unconstrained(model), strict=True
        ):
            # A transform can narrow the support, as a log transform on a Normal does.
            is_inside = pt.abs(value) < np.inf
            if is_inside.ndim > logps[variable.rv].ndim:  # one density for a whole vector
                is_inside = is_inside.all(axis=tuple(range(logps[variable.rv].ndim, value.ndim)))
            logps[variable.rv] = pt.switch(is_inside, logps[variable.rv], -np.inf)

        by_rv, analysis = {variable.rv: variable for variable in self.variables}, self.analyze()
        terms = []
        for source, density in zip(logps, lower_graph(list(logps.values())), strict=True):
            own = by_rv.get(source)
            parts = guard_indices(density, [own] if own else [], analysis)
            if own and has_unknown_support(own):  # its guards give NaN where they cannot give -inf
                parts[0] = replace_nan_by_neginf(parts[0])
            if own in self.step_variables:
                parts += guard_dtype(own) + guard_angle(own)
            terms += [Term(source, own is None, part) for part in parts]
        tensors = prepare_graph([term.tensor for term in terms], self.context)
        return [term._replace(tensor=tensor) for term, tensor in zip(terms, tensors, strict=True)]

    def _derive_unconstrained(self, model: Model) -> list[Variable]:
        """What PyMC stores for each variable that the chain moves in constrained space."""
        forward = [v.transform.forward(v.value, *v.rv.owner.inputs) for v in self.constrained]
        values = replace_rvs_by_values(forward, **self._get_mappings(model))
        return list(map(drop_dim_names, values))

    def _get_mappings(self, model: Model) -> dict[str, dict]:
        untransformed = {variable.rv: None for variable in self.constrained}
        return {
            "rvs_to_values": model.rvs_to_values,
            "rvs_to_transforms": {**model.rvs_to_transforms, **untransformed},
        }


def _reject_minibatch(graphs: list[Variable]) -> None:
    if any(get_op_kinds(n.op) & {"MinibatchOp", "MinibatchIndexRV"} for n in iter_nodes(graphs)):
        raise ValueError(
            "The model uses pm.Minibatch. A likelihood from a random subset of the data is a "
            "biased estimate, so Metropolis-Hastings would sample the wrong posterior. "
            "Pass the whole data set, or use pm.fit."
        )
