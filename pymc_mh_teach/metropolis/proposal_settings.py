"""Validate a user's ``sigma``, ``proposal`` and ``adapt``, and build the proposal from them."""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import ArrayLike

from ..backend.jit import Program, Programs
from ..model.data import Linker
from ..model.supports import Kind
from ..model.target import Target
from ..model.variables import VariableSlice
from ..step_method.validation import Name, resolve_variable_keys, validate_flag
from .mixed_proposal import MixedProposal
from .pymc_proposals import Distribution, derive_proposals
from .scipy_proposals import PythonProposal, get_value, is_python_distribution

Sigma = ArrayLike | Mapping[Name, ArrayLike] | None
Proposals: TypeAlias = Distribution | Mapping[Name, Distribution] | None


class ProposalSettings:
    """The arguments as given. ``is_split``: dicts may also name the variables of sibling steps."""

    def __init__(
        self, sigma: Sigma, proposal: Proposals, adapt: bool | None = None, is_split: bool = False
    ) -> None:
        self.sigma, self.proposal, self.is_split = sigma, proposal, is_split
        self.adapt = validate_flag("adapt", adapt, is_optional=True)
        self._resolved: ResolvedProposal | None = None
        for value in proposal.values() if isinstance(proposal, Mapping) else [proposal]:
            if isinstance(value, pt.TensorVariable) and value.name:
                raise _build_named_proposal_error(value.name)

    def resolve(self, target: Target) -> "ResolvedProposal":
        if self._resolved is None or self._resolved.density is not target.density:
            others = target.variables[len(target.step_variables) :] if self.is_split else []
            sigma, proposal = (_drop_keys(value, others) for value in (self.sigma, self.proposal))
            self._resolved = ResolvedProposal(target, sigma, proposal, self.adapt)
        return self._resolved


class ResolvedProposal:
    """The settings for each variable of a target. All chains share it."""

    def __init__(
        self, target: Target, sigma: Sigma, proposal: Proposals, adapt: bool | None = None
    ) -> None:
        self.density, self.elements = target.density, target.elements
        variables = target.step_variables
        sigmas, distributions = _assign_to_variables(sigma, proposal, variables)
        self.random_walk = [variable for variable in variables if variable not in distributions]
        self.tuned = [v for v in self.random_walk if (v not in sigmas if adapt is None else adapt)]
        self.sigma = np.full(target.step_dim, np.nan)
        for variable in self.random_walk:
            self.sigma[variable.span] = _validate_sigma(variable, sigmas.get(variable, 1.0))

        start = target.flatten_point(self.density.initial_point)
        self.python = {
            variable: PythonProposal(variable, value, start)
            for variable, value in distributions.items()
            if is_python_distribution(_evaluate_proposal(value, variable, start))
        }
        self.symbolic = {v: value for v, value in distributions.items() if v not in self.python}
        self.outputs = derive_proposals(self.density, self.symbolic) if self.symbolic else []
        self.programs: dict[object, Program] = {}

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "programs": {}}  # machine code cannot be pickled

    def extend(self, gaussian: Any) -> Any:
        """``gaussian`` if it covers all elements, and else a `MixedProposal` that includes it."""
        kind, is_custom = self.elements.kind, np.isnan(self.sigma)
        is_continuous = (kind == Kind.CONTINUOUS) & ~is_custom
        if is_continuous.all():
            return gaussian
        is_listed = (kind != Kind.CELL) | (self.elements.first_cell == np.arange(kind.size))
        is_discrete = ~is_continuous & ~is_custom & is_listed
        linker = Linker(self.density.analyze(), self.programs)
        programs = Programs([linker.link(self.outputs)] if self.outputs else [])
        programs += [Program(proposal, None) for proposal in self.python.values()]
        return MixedProposal(
            gaussian.sigma,
            self.elements,
            gaussian._replace(sigma=gaussian.sigma[is_continuous]),
            np.flatnonzero(is_continuous),
            np.flatnonzero(is_discrete),
            np.flatnonzero(is_custom),
            programs,
            linker.build_buffer(),
            np.zeros(kind.size + 1),
        )

    def get_advice(self) -> str:
        """For a chain that does not move."""
        option = "a smaller sigma" if self.random_walk else "another proposal"
        return f"Try {option}. If variables can only change together, reparameterize the model."


def _drop_keys(value: Any, variables: Sequence[VariableSlice]) -> Any:
    if not isinstance(value, Mapping):
        return value
    names = {name for variable in variables for name in (variable.rv.name, variable.value.name)}
    return {key: item for key, item in value.items() if getattr(key, "name", key) not in names}


def _assign_to_variables(
    sigma: Sigma, proposal: Proposals, variables: Sequence[VariableSlice]
) -> tuple[dict[VariableSlice, Any], dict[VariableSlice, Distribution]]:
    """The sigma or the proposal that was given for each variable. Some may have neither."""
    if isinstance(proposal, Mapping):
        proposals = resolve_variable_keys("proposal", proposal, variables)
    elif proposal is not None and len(variables) > 1:
        raise ValueError(
            "proposal must say which variable it is for, since several are sampled. "
            f"Pass a dict, as in proposal={{{variables[0].rv.name!r}: ...}}."
        )
    else:
        proposals = {} if proposal is None else {variables[0]: proposal}

    if isinstance(sigma, Mapping):
        sigmas = resolve_variable_keys("sigma", sigma, variables)
    else:
        remaining = [variable for variable in variables if variable not in proposals]
        sigmas = {} if sigma is None else dict.fromkeys(remaining or variables, sigma)
    for variable in sigmas.keys() & proposals.keys():
        raise ValueError(
            f"Both sigma and proposal are given for {variable.rv.name!r}. sigma belongs to the "
            "built-in Gaussian proposal, which proposal= replaces. Drop one of them."
        )
    return sigmas, proposals


def _validate_sigma(variable: VariableSlice, value: ArrayLike) -> np.ndarray:
    sigma = np.asarray(value)
    if sigma.dtype.kind not in "iuf":
        raise TypeError(
            f"sigma must be a positive number, or a dict of numbers or arrays by variable name. "
            f"Got {value!r}."
        )
    if sigma.shape not in ((), variable.shape):
        raise ValueError(
            f"sigma for {variable.name!r} has shape {sigma.shape}, but the variable has shape "
            f"{variable.shape}. Pass one number, or an array of the variable's shape."
        )
    if not np.all((sigma > 0) & np.isfinite(sigma)):
        raise ValueError(
            f"sigma must be positive and finite. Got {value!r} for {variable.name!r}. "
            "Pass a value near the posterior's sd, such as 1.0."
        )
    return sigma.ravel()


def _evaluate_proposal(proposal: Any, variable: VariableSlice, start: np.ndarray) -> Any:
    """The distribution at the start, or None for a function that takes only symbolic values."""
    is_function = callable(proposal) and not isinstance(proposal, pt.TensorVariable | type)
    if is_python_distribution(proposal) or not is_function:
        return proposal
    with pm.Model(model=None) as scratch_model, np.errstate(all="ignore"):
        try:
            result = proposal(get_value(variable, start))
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
            result = None
    for name in scratch_model.named_vars:
        raise _build_named_proposal_error(name, is_in_model=False)
    if isinstance(result, numbers.Number | np.ndarray):
        raise TypeError(
            f"proposal for {variable.name!r} must be a PyMC distribution or a SciPy one, but the "
            f"function returned the value {result}. The Hastings term needs the distribution, "
            "so do not draw from it: write lambda x: st.norm(x, 1) or lambda x: "
            "pm.Normal.dist(x, 1), without np.random or .rvs(). To run a whole iteration of your "
            "own, use as_step."
        )
    return result


def _build_named_proposal_error(name: str, is_in_model: bool = True) -> TypeError:
    cleanup = " If this call has just added it to your model, define the model again."
    return TypeError(
        f"proposal is a variable named {name!r}, but names are for the variables of a model. Drop "
        f"the name and add .dist: pm.Normal.dist(0, 1) instead of pm.Normal({name!r}, 0, 1)."
        + cleanup
        * is_in_model
    )
