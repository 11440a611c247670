"""PyMC distributions as proposals, with the Hastings term derived from their densities."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.type import RandomType

from ..backend.program import Output
from ..model.density import LogDensity
from ..model.rewriting import stabilize_graph
from ..model.supports import has_point_mass
from ..model.variables import VariableSlice, drop_dim_names, infer_shape

# A distribution, or a function from the current value to one.
Distribution: TypeAlias = Variable | Callable[[Variable], Variable]


def derive_proposals(
    density: LogDensity, proposals: Mapping[VariableSlice, Distribution]
) -> list[Output]:
    """Graphs for the candidates, at their offsets in the position, and the log Hastings term.

    That is ``log q(current | candidate) - log q(candidate | current)``.
    """
    candidates, log_hastings = [], pt.zeros(())
    for variable, proposal in proposals.items():
        current = pt.specify_shape(drop_dim_names(variable.value), variable.shape)
        forward = _build_distribution(density, variable, proposal, current)
        # With generators of its own, or two variables with one proposal would get one draw.
        new_generators = {
            rng: pytensor.shared(np.random.default_rng()) for rng in _find_generators([forward])
        }
        drawn = graph_replace(forward, new_generators)
        # An integer stays as drawn: a narrow type would wrap it around.
        drawn = drawn if variable.is_integer else drawn.astype(current.dtype)
        candidate = pt.specify_shape(drawn, variable.shape)
        # The densities are built at a placeholder, so that PyMC does not take the draw for a
        # second random variable whose density is requested.
        placeholder = candidate.type()
        backward = _build_distribution(density, variable, proposal, placeholder)
        term = _derive_log_density(variable, backward, current) - _derive_log_density(
            variable, forward, placeholder
        )
        log_hastings += graph_replace(term, {placeholder: candidate}, strict=False)
        candidates.append(candidate)
    slices = [(variable.start, variable.size) for variable in proposals]
    slices.append((sum(variable.size for variable in density.step_variables), 1))
    tensors = stabilize_graph([*candidates, log_hastings])
    return [Output(tensor, *at) for tensor, at in zip(tensors, slices, strict=True)]


def _find_generators(outputs: Sequence[Variable]) -> list[Variable]:
    return [v for v in ancestors(outputs) if isinstance(v.type, RandomType) and v.owner is None]


def _build_distribution(
    density: LogDensity, variable: VariableSlice, proposal: Distribution, current: Variable
) -> Variable:
    """The proposal's distribution at a given current value, checked against the variable."""
    is_function = callable(proposal) and not isinstance(proposal, pt.TensorVariable | type)
    try:
        with pm.Model(model=None):  # a variable that it names must not enter the user's model
            drawn = proposal(current) if is_function else proposal
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"proposal for {variable.name!r} failed: {error} For a PyMC distribution, the current "
            "value is a symbol and not a number. So write pm.math.maximum for max, "
            "pm.math.switch for if, and nothing of np.random. Or return a SciPy distribution, as "
            "in lambda x: st.norm(x, max(x, 0.1)), where plain Python works."
        ) from error
    if not isinstance(drawn, pt.TensorVariable) or not _find_generators([drawn]):
        raise TypeError(
            f"proposal for {variable.name!r} must be a PyMC distribution such as "
            "pm.Beta.dist(1, 1), a SciPy one, or a function that returns one, such as "
            f"lambda x: pm.Normal.dist(x, 1). Got {drawn!r}."
        )
    if not set(ancestors([drawn])).isdisjoint(other.rv for other in density.variables):
        raise ValueError(
            f"proposal for {variable.name!r} uses a variable of the model. Build it with .dist(), "
            "from numbers and the current value alone."
        )
    values = {current: np.zeros(variable.shape, current.dtype)} if is_function else {}
    shape = infer_shape(drawn, values)
    if shape != variable.shape:
        raise ValueError(
            f"proposal for {variable.name!r} has shape {shape}, but the variable has "
            f"shape {variable.shape}. Pass shape={variable.shape} to .dist()."
        )
    if (np.dtype(drawn.dtype).kind != "f") != variable.is_integer:
        expected = "discrete" if variable.is_integer else "continuous"
        example = "DiscreteUniform" if variable.is_integer else "Normal"
        raise ValueError(
            f"proposal for {variable.name!r} draws {drawn.dtype} values, but the variable is "
            f"{expected}. Use a distribution of the same kind, such as pm.{example}.dist."
        )
    if not variable.is_integer and has_point_mass(drawn):
        raise _build_density_error(variable)
    return drawn


def _derive_log_density(
    variable: VariableSlice, distribution: Variable, value: Variable
) -> Variable:
    try:
        density = pm.logp(distribution, value, warn_rvs=False).sum()
    except (NotImplementedError, RuntimeError) as error:
        raise _build_density_error(variable) from error
    if _find_generators([density]):
        raise _build_density_error(variable)
    return density


def _build_density_error(variable: VariableSlice) -> ValueError:
    return ValueError(
        f"PyMC cannot derive the density of the proposal for {variable.name!r}, and the Hastings "
        "term needs it. Use one distribution with fixed parameters or the current value in "
        "them, or pm.Mixture.dist to combine several."
    )
