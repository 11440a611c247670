"""Validate the arguments that all samplers share. Each error names the argument and the fix."""

import functools
import inspect
import numbers
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, ParamSpec, TypeAlias, TypeVar

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.step_methods import STEP_METHODS
from pymc.step_methods.compound import Competence
from pytensor.graph.basic import Variable
from pytensor.tensor.exceptions import NotScalarConstantError

from ..model.black_box import is_foreign
from ..model.variables import VariableSlice

Name: TypeAlias = str | Variable
Variables: TypeAlias = Name | Collection[Name] | None
Seed = int | np.random.Generator | None
Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

# Keywords of other libraries.
SIGMA_ALIASES = {"sd", "std", "scale", "scaling", "step_size", "stepsize", "proposal_sd", "w"}
VARIANCE_ALIASES = {"variance", "var", "cov", "S"}
RNG_ALIASES = {"random_seed", "seed", "random_state"}


def validate_positive_int(name: str, value: object, maximum: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be an integer, such as {name}=5. Got {value!r}.")
    if not 1 <= int(value) <= maximum:
        raise ValueError(f"{name} must be at least 1 and at most {maximum:,}. Got {value}.")
    return int(value)


def validate_flag(name: str, value: object, is_optional: bool = False) -> Any:
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if value is None and is_optional:
        return None
    raise TypeError(f"{name} must be True or False{', or None' * is_optional}. Got {value!r}.")


def resolve_rng(rng: Any) -> Any:
    """No seed means NumPy's global generator, as in SciPy. So ``np.random.seed`` works."""
    return np.random.RandomState(np.random.get_bit_generator()) if rng is None else rng


def resolve_model(model: pm.Model | None, caller: str) -> pm.Model:
    if model is None and (model := pm.Model.get_context(error_if_none=False)) is None:
        raise TypeError(
            f"{caller} needs a model, and there is none in context. Call it inside your "
            "`with model:` block, or pass model=model. For the lesson's, write "
            "`with mh.normal_normal():`."
        )
    return model


def select_value_variables(model: pm.Model, selection: Variables) -> list[Variable]:
    """The value variables for some variables or names. None selects all that we can sample."""
    dedicated = {rv: step for rv in model.free_RVs if (step := _find_dedicated_step(rv))}
    if selection is None:
        selection = [rv for rv in model.free_RVs if rv not in dedicated] or model.free_RVs
    if not model.free_RVs:
        raise ValueError("The model has no unobserved variable to sample. Add one with a prior.")
    known: dict[Name, Variable] = {}
    for rv, value in zip(model.free_RVs, model.value_vars, strict=True):
        known |= dict.fromkeys([rv, value, rv.name, value.name], rv)
    selection = list(selection) if isinstance(selection, list | tuple | set) else [selection]
    for variable in selection:
        if not isinstance(variable, str) and not hasattr(variable, "owner"):
            raise TypeError(
                f"vars must be variables of the model or their names. Got {variable!r}. "
                "Give every other setting by keyword, as in sigma=1.0."
            )
        if variable not in known:
            names = ", ".join(rv.name for rv in model.free_RVs)
            raise ValueError(
                f"vars holds {str(variable)!r}, which is not an unobserved variable of this "
                f"model. Choose from: {names}."
            )
        if (rv := known[variable]) in dedicated:
            raise ValueError(
                f"{rv.name!r} has no density, and only {dedicated[rv].__name__} can sample it. Use "
                "pm.sample with a step method that does not include it: PyMC assigns the rest."
            )
    selected = {known[variable] for variable in selection}
    return [model.rvs_to_values[rv] for rv in model.free_RVs if rv in selected]


def _find_dedicated_step(rv: Variable) -> type | None:
    """The step method that holds a variable's prior, if its logp is a constant placeholder."""
    for step in STEP_METHODS if is_foreign(rv.owner.op) else ():
        if not step.__module__.startswith("pymc.") and _is_ideal(step, rv):
            try:
                pt.get_underlying_scalar_constant_value(pm.logp(rv, rv.type(), warn_rvs=False))
            except NotScalarConstantError:
                return None
            return step
    return None


def _is_ideal(step: Any, rv: Variable) -> bool:
    takes_has_grad = len(inspect.signature(step.competence).parameters) > 1
    return step.competence(rv, *[False] * takes_has_grad) >= Competence.IDEAL


def resolve_variable_keys(
    argument: str, values: Mapping[Name, Any], variables: Sequence[VariableSlice]
) -> dict[VariableSlice, Any]:
    """Look up the keys of a dict, which name variables."""
    known = {name: variable for variable in variables for name in (variable.rv.name, variable.name)}
    resolved = {}
    for key, value in values.items():
        if (name := getattr(key, "name", key)) not in known:
            raise ValueError(
                f"{argument} names {name!r}, which is not a variable that is sampled here. "
                f"Choose from: {', '.join(variable.rv.name for variable in variables)}."
            )
        resolved[known[name]] = value
    return resolved


def explain_keywords(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Reject a keyword of another library with the name of the equivalent here."""
    known = inspect.signature(function).parameters

    @functools.wraps(function)
    def validate(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Result:
        for name in keywords.keys() - known.keys():
            if fix := _suggest_keyword(name, keywords[name], "sigma" in known, "self" in known):
                caller = type(arguments[0]).__name__ if "self" in known else function.__name__
                raise TypeError(f"{caller}() got an unexpected keyword argument {name!r}. {fix}")
        return function(*arguments, **keywords)

    return validate


def _suggest_keyword(name: str, value: object, has_sigma: bool, is_step: bool) -> str | None:
    if name in RNG_ALIASES and is_step:
        return f"Give the seed to PyMC: pm.sample(step=..., random_seed={value!r})."
    if name in RNG_ALIASES:
        return f"The seed is called rng: write rng={value!r}."
    if name not in SIGMA_ALIASES | VARIANCE_ALIASES | {"sigma"}:
        return None
    if not has_sigma:
        return "For a fixed step size use MetropolisHastings(sigma=...) or tour(sigma=...)."
    if name in VARIANCE_ALIASES:
        return f"The step size is an sd, not a variance: write sigma=np.sqrt({value!r})."
    return f"The sd of the proposal is called sigma: write sigma={value!r}."
