"""The target distribution: a model's log density, compiled, at the model's current data."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple, Self
from weakref import WeakKeyDictionary

import numpy as np
from pymc import Model
from pymc.initial_point import make_initial_point_fn
from pytensor import Mode, function
from pytensor.graph.basic import Variable

from ..backend.cache import get_compile_lock
from ..backend.jit import Program, Programs
from ..backend.program import Output
from .data import Linker, take_snapshots
from .density import LogDensity
from .dependence import Dependence
from .fingerprint import compute_model_id
from .rewriting import CONSTANT_DATA, lower_graph
from .supports import classify_elements
from .terms import Term
from .variables import PyMCPoint, VariableSlice, drop_dim_names

# What has been derived from each model, keyed by all that it was derived from.
_MODEL_CACHES: WeakKeyDictionary[Model, dict] = WeakKeyDictionary()


class TermLayout(NamedTuple):
    """A term fills one row of ``logp_terms`` with its sum, or a row for each of its elements."""

    term: Term
    group: int
    rows: range
    dependence: Dependence


class Target:
    """The compiled terms of a model, and the data that they read. It is immutable.

    A *point* is a vector of all ``model_dim`` elements of the model. Its first ``step_dim``
    elements are those that the step method samples: the chain's *position*.
    """

    density_class: type[LogDensity] = LogDensity

    def __init__(self, density: LogDensity, key: tuple, model_id: int) -> None:
        self.density, self.key, self.model_id = density, key, model_id
        self.variables, self.step_variables = density.variables, density.step_variables
        self.groups, self.swept = density.groups, density.swept
        self.step_dim = sum(variable.size for variable in self.step_variables)
        self.model_dim = sum(variable.size for variable in self.variables)
        self.is_whole_model = len(self.step_variables) == len(self.variables)
        self.has_black_box = any(group.black_boxes for group in self.groups)
        self.elements = classify_elements(self.step_variables)
        tensors = [term.tensor for group in self.groups for term in group.terms]
        self.snapshots = take_snapshots(tensors + density.model_graphs)
        self.mutable_data = [s for s in self.snapshots if s.variable.name != CONSTANT_DATA]
        self.data_checksums = [snapshot.checksum for snapshot in self.snapshots]

        self.analysis = density.analyze(density.tracked)
        self.terms, self.group_offsets = self._build_term_layout()
        linker = Linker(density.analyze(), density.programs)
        self.link_programs(linker)
        self.data = linker.build_buffer()

    def link_programs(self, linker: Linker) -> None:
        outputs: list[list[Output]] = [[] for _ in self.groups]
        for _, index, rows, _ in self.terms:
            tensor = self.groups[index].outputs[len(outputs[index])]
            offset = rows.start - int(self.group_offsets[index])
            outputs[index].append(Output(tensor, offset, len(rows)))
        self.programs = Programs(map(linker.link, outputs))
        slices = [(variable.start, variable.size) for variable in self.density.constrained]
        conversions: list[Program | None] = [
            linker.link([Output(value, *at) for value, at in zip(values, slices, strict=True)])
            for values in self.density.conversions
        ]
        self.to_unconstrained, self.to_constrained = conversions or [None, None]

    @classmethod
    def from_model(cls, model: Model, step_vars: Sequence[Variable]) -> Self:
        """The target for some value variables. Only what has changed is derived or compiled."""
        key = (cls, _get_structure(model), frozenset(step_vars))
        cache = _MODEL_CACHES.setdefault(model, {})
        if key in cache and not any(data.is_modified(math.inf) for data in cache[key].snapshots):
            return cache[key]
        density = cache[key].density if key in cache else None
        if density is None or not _has_same_shapes(density, model):
            density = cls.density_class(model, get_initial_point(model), set(step_vars))
        cache[key] = cls(density, key, compute_model_id(model))
        return cache[key]

    def register(self, model: Model) -> None:
        """After both were unpickled: let `from_model` find this target, and derive no other."""
        _MODEL_CACHES.setdefault(model, {}).setdefault(self.key, self)

    def __reduce__(self) -> tuple:
        return type(self), (self.density, self.key, self.model_id)

    def flatten_point(self, pymc_point: PyMCPoint) -> np.ndarray:
        point = np.empty(self.model_dim)
        for variable in self.variables:
            point[variable.span] = np.ravel(pymc_point[variable.value.name])
        if self.to_constrained:
            self.to_constrained.function(point.copy(), self.data, point)
        return point

    def unflatten_point(self, point: np.ndarray) -> PyMCPoint:
        values = np.array(point)
        if self.to_unconstrained:
            self.to_unconstrained.function(point, self.data, values)
        return {
            v.value.name: values[v.span].reshape(v.shape).astype(v.value.dtype)
            for v in self.variables
        }

    def build_function(self, outputs: Sequence[Variable]) -> Callable[[np.ndarray], list]:
        """Some tensors of the value variables, as an uncompiled function of a point."""
        inputs, mode = [variable.value for variable in self.variables], Mode("py", "fast_compile")
        tensors = lower_graph(list(map(drop_dim_names, outputs)))
        with get_compile_lock():
            compute = function(inputs, tensors, mode=mode, on_unused_input="ignore")
        return lambda point: compute(*self.unflatten_point(point).values())

    @cached_property
    def compute_constrained_values(self) -> Callable[[np.ndarray], list]:
        return self.build_function(self.density.constrained_values)

    @cached_property
    def labels(self) -> list[str]:
        """The name of each element of a point."""
        return [v.get_label(index) for v in self.variables for index in range(v.size)]

    def get_variable(self, element: int) -> VariableSlice:
        return next(variable for variable in self.variables if element < variable.span.stop)

    def evaluate_group(self, group: int, point: np.ndarray, logp_terms: np.ndarray) -> None:
        """Call a group's program from Python. ``logp_terms`` starts at the group's first row."""
        try:
            self.programs[group].function(point, self.data, logp_terms)
        except ValueError as error:
            # Numba's object mode drops an interrupt that arrives while it converts an array.
            if str(error) == "subtype is NULL":
                raise KeyboardInterrupt from None
            raise

    def annotate_exception(
        self, error: BaseException, point: np.ndarray, event: str = "The model raised this"
    ) -> None:
        """Attach the parameter values at which a black box failed."""
        names = (variable.rv.name for variable in self.variables)
        values = dict(zip(names, self.compute_constrained_values(point), strict=True))
        vars(error)["parameters"] = values
        text = ", ".join(
            f"{name} = {np.array2string(value, separator=', ', floatmode='unique', threshold=100)}"
            for name, value in values.items()
        )
        error.add_note(f"{event} at {text}. See error.parameters.")

    def _build_term_layout(self) -> tuple[list[TermLayout], np.ndarray]:
        terms, offsets = [], [0]
        for index, group in enumerate(self.groups):
            start = offsets[-1]
            for term in group.terms:
                dependence = self.analysis.get_dependence(term.tensor)
                size = dependence.links.shape[0] if dependence.linked - dependence.dense else 1
                terms.append(TermLayout(term, index, range(start, start + size), dependence))
                start += size
            offsets.append(start)
        return terms, np.array(offsets)


def get_initial_point(model: Model, seed: int = 0) -> PyMCPoint:
    """``model.initial_point(seed)``, compiled again only if the model or an initval has changed."""
    initvals = model.rvs_to_initial_values.values()
    key = (
        _get_structure(model),
        *(i.tobytes() if isinstance(i, np.ndarray) else id(i) for i in initvals),
    )
    cache = _MODEL_CACHES.setdefault(model, {})
    if key not in cache:
        function = make_initial_point_fn(model=model, return_transformed=True)
        cache[key] = function, list(initvals)  # kept, so that no other object reuses their ids
    return cache[key][0](seed)


def _get_structure(model: Model) -> tuple:
    mappings = (model.rvs_to_values, model.rvs_to_transforms)
    return (*model.potentials, *(item for mapping in mappings for item in mapping.items()))


def _has_same_shapes(density: LogDensity, model: Model) -> bool:
    """New data can change the shapes of variables."""
    resizable = [variable for variable in density.variables if None in variable.value.type.shape]
    point = get_initial_point(model) if resizable else {}
    return all(point[variable.value.name].shape == variable.shape for variable in resizable)
