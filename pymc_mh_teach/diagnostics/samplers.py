"""The samplers of a comparison: which ones, and how each is run."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
from pymc.sampling.mcmc import assign_step_methods
from pymc.step_methods.compound import BlockedStep, CompoundStep, flatten_steps
from pymc.step_methods.metropolis import MultivariateNormalProposal, NormalProposal, UniformProposal

from ..adaptive.steps import AdaptiveMetropolis, MetropolisWithinGibbs
from ..backend.cache import get_compile_lock
from ..metropolis.step import MetropolisHastings
from ..step_method.validation import validate_positive_int
from .accuracy import get_element_draws

MAX_DRAWS = 10**9
# One core, so that the seconds measure the sampler and not the start of its workers.
DEFAULT_OPTIONS = {"chains": 4, "cores": 1, "progressbar": False}
REFERENCE_OPTIONS = {"draws": 2000, "chains": 2, "random_seed": 0}
# PyMC's steps apply no Hastings term, so they are correct only with a symmetric proposal.
SYMMETRIC_PROPOSALS = (NormalProposal, MultivariateNormalProposal, UniformProposal)
# The kinds of sampler, in ascending order of preference as the reference of a comparison.
CUSTOM, BUILT_IN, ADAPTIVE, NUTS = range(4)
KINDS = {MetropolisHastings: BUILT_IN, MetropolisWithinGibbs: BUILT_IN}
KINDS |= {AdaptiveMetropolis: ADAPTIVE, pm.NUTS: NUTS}


def get_default_steps(model: Any) -> dict[str, Any]:
    """Return this package's steps and PyMC's; the gradient-based ones only if they apply."""
    steps = [MetropolisHastings, AdaptiveMetropolis, pm.Metropolis]
    if has_gradient(model):
        steps += [pm.HamiltonianMC, pm.NUTS]
    return {step.__name__: step for step in steps}


def has_gradient(model: Any) -> bool:
    """Whether PyMC itself would choose NUTS for every variable."""
    return set(assign_step_methods(model, None)[1]) == {pm.NUTS}


def build_sample_options(overrides: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords for ``pm.sample``, the same for every sampler and on every worker."""
    for name in overrides.keys() & {"step", "nuts_sampler", "trace", "return_inferencedata"}:
        raise TypeError(
            f"{name}= cannot be passed on to pm.sample, since compare runs several samplers and "
            "reads their results. Leave it out, and name the samplers in steps={...}."
        )
    options = {**DEFAULT_OPTIONS, "compute_convergence_checks": False, **overrides}
    options.setdefault("quiet", not options["progressbar"])
    for name in options.keys() & {"draws", "chains"}:
        validate_positive_int(name, options[name], MAX_DRAWS)
    # A generator would advance from sampler to sampler here, but not in the workers' copies.
    if isinstance(seed := options.get("random_seed"), np.random.Generator | np.random.RandomState):
        options["random_seed"] = int(np.random.default_rng(seed).integers(2**63))
    return options


def run_sampler(
    name: Any, step: Any, model: Any, options: Mapping[str, Any], precompile: bool = True
) -> Any:
    """Sample with one entry of ``steps``. The result's sampling time excludes compilation."""
    # Some functions compile only when first called. ArviZ warns of fewer draws than chains.
    dry_run = {"draws": options["chains"] + 1, "tune": 2, "cores": 1, "callback": None}
    dry_run |= {"progressbar": False, "quiet": True, "compute_convergence_checks": False}
    try:
        # PyMC's Metropolis overflows, harmlessly, at a proposal of far higher density.
        with model, np.errstate(over="ignore"):
            with get_compile_lock():
                methods = get_step_methods(name, step() if callable(step) else step, model)
                if precompile:
                    precompile_steps(methods)
                _sample_and_reset(methods, {**options, **dry_run})
            idata = _sample_and_reset(methods, options)
    except Exception as error:
        error.add_note(f"This happened in the sampler {name!r}.")
        raise
    kinds = map(_classify_step, flatten_steps(CompoundStep(methods)))
    idata["posterior"].attrs["sampler_kind"] = min(kinds)
    return idata


def sample_reference(model: Any) -> dict[str, np.ndarray]:
    """Return nearly independent draws of each element, for a model without an exact posterior."""
    options = build_sample_options(REFERENCE_OPTIONS)
    idata = pm.sample(step=AdaptiveMetropolis(model=model), model=model, **options)
    return get_element_draws(idata, [variable.name for variable in model.free_RVs])


def _classify_step(method: Any) -> int:
    """Match the exact class, because a subclass may override the transition."""
    cls, proposal = type(method), getattr(method, "proposal_dist", None)
    is_symmetric = proposal is None or type(proposal) in SYMMETRIC_PROPOSALS
    is_built_in = cls.__module__.startswith("pymc.") and is_symmetric
    return KINDS.get(cls, BUILT_IN if is_built_in else CUSTOM)


def get_step_methods(name: Any, step: Any, model: Any) -> list[Any]:
    methods = list(step) if isinstance(step, list | tuple) else [step]
    if not methods or not all(isinstance(method, BlockedStep | CompoundStep) for method in methods):
        raise TypeError(
            f"steps[{name!r}] must be a step method, a list of them, or a class or function that "
            f"makes one without arguments, such as lambda: pm.NUTS(). Got {step!r}."
        )
    if not {variable for method in methods for variable in method.vars} <= set(model.value_vars):
        raise ValueError(
            f"steps[{name!r}] was made for another model. Pass that one as model=, or call "
            "compare inside its `with` block."
        )
    return methods


def precompile_steps(methods: list[Any]) -> None:
    """Compile this package's steps even for a small job, so that timings show their full speed."""
    for method in flatten_steps(CompoundStep(methods)):
        if hasattr(method, "precompile") and method.compiled is None:
            method.precompile()


def _sample_and_reset(methods: list[Any], options: Mapping[str, Any]) -> Any:
    """PyMC's steps retain their tuning, which would change their next run."""
    states = [method.sampling_state for method in methods]
    try:
        return pm.sample(step=methods, **options)
    finally:
        for method, state in zip(methods, states, strict=True):
            method.sampling_state = state
