"""The adaptive samplers as step methods for ``pm.sample``."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from pymc import Model, modelcontext
from pymc.step_methods.state import DataClassState

from ..model.evaluator import ChainState
from ..model.labels import Shapes
from ..model.target import Target
from ..model.variables import PyMCPoint
from ..step_method.base import MAX_THIN, Draw, StepMethod
from ..step_method.validation import (
    Seed,
    Variables,
    explain_keywords,
    validate_flag,
    validate_positive_int,
)
from .kernels.tuning import Tuning
from .monitor import AdaptiveMonitor
from .sampler import Sampler, compile_loops
from .structure.target import AdaptiveTarget, GibbsTarget
from .warmup.config import AdaptationConfig, get_initial_thin
from .warmup.initialization import initialize_chain
from .warmup.report import report_warmup
from .warmup.schedule import FULL_TUNING_DRAWS, Warmup
from .warmup.warm_start import select_warm_starts

logger = logging.getLogger("pymc.mh_teach")  # PyMC shows the messages of its own loggers

MAX_NAMED = 6


@dataclass
class AdaptiveState(DataClassState):
    tuning: Tuning
    warmup: Warmup | None = None  # it is scheduled once the noise of the likelihood is known


class AdaptiveStep(StepMethod):
    """What the two samplers share: a warm-up that searches for modes and chooses thin."""

    target_class: ClassVar[type[AdaptiveTarget]]
    max_uncompiled_dim, max_uncompiled_transitions = 3, 200_000
    mixing_advice: ClassVar[str]
    default_tune_steps: int | None = None  # PyMC 6 reads it

    @explain_keywords
    def __init__(
        self,
        vars: Variables = None,
        *,
        thin: int | None = None,
        search: bool = True,
        warm_start: Any = None,
        compiled: bool | None = None,
        model: Model | None = None,
        blocked: bool = True,
        rng: Seed = None,
        **options: Any,
    ) -> None:
        self.search = validate_flag("search", search)
        self.thin = None if thin is None else validate_positive_int("thin", thin, MAX_THIN)
        self.warm_starts = select_warm_starts(warm_start, modelcontext(model))
        super().__init__(vars, compiled=compiled, model=model, rng=rng, **options)
        target = self.get_target()
        # Such a warm-up ends by itself, and the remaining tuning draws would be idle.
        if target.is_whole_model and not (thin or target.is_gibbs or target.has_black_box):
            self.default_tune_steps = FULL_TUNING_DRAWS // 10

    def step(self, point: PyMCPoint) -> Draw:
        """Make one draw. ``pm.sample`` calls this with the last point, and stores the result."""
        self.load_point(point)
        sampler: Any = self.evaluator
        tuning, warmup = sampler.tuning, self.state.tuning.warmup
        if self.tune and not warmup.is_done:
            count = self.state.tuning_draw_count
            is_short = count < FULL_TUNING_DRAWS and count >= (self.default_tune_steps or np.inf)
            warmup.run_tuning_draw(sampler, FULL_TUNING_DRAWS / count if is_short else 1.0)
        elif not self.tune or self.thin:  # else more warm-up would not help, and it is skipped
            sampler.draw()
        return self.finish_draw(point, self.collect_stats(sampler), tuning.thin)

    def collect_stats(self, sampler: Sampler) -> dict[str, Any]:
        raise NotImplementedError

    @classmethod
    def is_large_job(cls, target: Target, transition_count: float) -> bool:
        """A surrogate is evaluated hundreds of thousands of times."""
        return target.has_black_box or super().is_large_job(target, transition_count)

    def build_tuning(self, target: AdaptiveTarget) -> AdaptiveState:
        return AdaptiveState(Tuning.create(target, self.thin or get_initial_thin(target)))

    def build_evaluator(self, target: Any, chain: ChainState, tuning: AdaptiveState) -> Sampler:
        if tuning.tuning.step_sizes.size != target.move_elements.size:  # under new data
            tuning.tuning, tuning.warmup = self.build_tuning(target).tuning, None
        return Sampler(target, chain, tuning.tuning, self.compiled)

    def precompile(self, compiled: bool | None = True) -> None:
        self.compiled, self.evaluator = compiled, None
        self.is_compiled = compile_loops(self.get_target(), compiled)

    def initialize_chain(self, sampler: Sampler, point: PyMCPoint) -> None:
        options = {"search": self.search and self.tune, "warm_starts": self.warm_starts}
        config = AdaptationConfig.create(sampler.target, self.thin, **options)
        initialize_chain(sampler, point, config)
        if self.state.tuning.warmup is None:
            self.state.tuning.warmup = Warmup.create(sampler, config, self.thin)

    def build_monitor(self, sampler: Sampler) -> AdaptiveMonitor:
        advice = "If variables can only change together, reparameterize the model."
        monitor = AdaptiveMonitor.create(sampler, self.state.draw_count, advice)
        self.state.tuning.warmup.finish(sampler)
        monitor.messages += report_warmup(sampler, self.state.tuning.warmup)
        if sampler.target.is_whole_model and not self.thin:
            monitor.mixing_advice = self.mixing_advice
        return monitor


class AdaptiveMetropolis(AdaptiveStep):
    """Learn the posterior's modes and shape in warm-up, freeze, and give nearly independent draws.

    Warm-up searches for modes, and fits a density q to them. Each transition then makes an
    independence proposal x' from q, with ``alpha = min(1, p(x') q(x) / (p(x) q(x')))``, or else a
    local move in the fitted shape. Discrete variables, the groups of a hierarchical model
    and long time series are swept element by element, with interweaving for a group's mean and
    scale. It needs no gradient and no manual tuning, and `evidence` reads the marginal likelihood
    from its result. It is not Haario's algorithm of the same name, which adapts a random walk.

    Parameters
    ----------
    vars : list of variables or names, optional
        What to sample. By default, every unobserved variable.
    thin : int, optional
        Transitions per draw, on average in warm-up too, plus the mode search and a last batch. By
        default it is chosen from the warm-up's autocorrelation, up to 1000: see ``mh_thin``.
    search : bool, default True
        Whether warm-up searches for modes from draws of the prior. False keeps to the start's.
    warm_start : InferenceData or DataTree, optional
        An earlier result of any sampler. Warm-up starts from its draws.
    compiled, model, blocked, rng
        As for `MetropolisHastings`.

    Examples
    --------
    >>> import arviz as az, pymc as pm, pymc_mh_teach as mh
    >>> with mh.normal_normal():
    ...     step = mh.AdaptiveMetropolis()
    ...     idata = pm.sample(step=step, chains=2, cores=1, random_seed=1, progressbar=False)
    >>> float(az.ess(idata)["mu"]) > 1000
    True
    """

    name = "adaptive_metropolis"
    target_class = AdaptiveTarget
    scalar_stats: ClassVar[Mapping[str, type]] = {
        "mh_log_weight": np.float64,
        "mh_proposed_log_weight": np.float64,
        "mh_attempts": np.int64,
        "mh_no_evidence": np.int8,
    }
    mixing_advice = "Check the ESS and R-hat. Raise tune or thin, or reparameterize the model."

    def get_target(self) -> AdaptiveTarget:
        return get_adaptive_target(self.model, self.vars)

    def collect_stats(self, sampler: Sampler) -> dict[str, Any]:
        log_weight, proposed_log_weight, attempts = sampler.log_weights.tolist()
        return {
            "mh_log_weight": log_weight,
            "mh_proposed_log_weight": proposed_log_weight,
            "mh_attempts": int(attempts),
            "mh_no_evidence": sampler.target.no_evidence,
        }


class MetropolisWithinGibbs(AdaptiveStep):
    """Update one element at a time, each with its own tuned step size.

    For element i, propose ``x'_i = x_i + sigma_i * z`` with all else fixed, and accept with
    probability ``min(1, p(x'_i | rest) / p(x_i | rest))``. Only the terms that depend on the
    element's variable are evaluated. Elements that the model's graph proves conditionally
    independent share one evaluation, so a sweep over a hierarchical model costs about as much as
    one evaluation of the model. A group's mean or scale also moves together with the group
    (interweaving). `AdaptiveMetropolis` makes such sweeps too, with better proposals.

    Parameters
    ----------
    vars : list of variables or names, optional
        What to sample. By default, every unobserved variable.
    thin : int, optional
        Sweeps per draw. By default it is chosen from the warm-up's autocorrelation, up to 100.
    search, warm_start
        As for `AdaptiveMetropolis`.
    compiled, model, blocked, rng
        As for `MetropolisHastings`.

    Examples
    --------
    >>> import pymc as pm, pymc_mh_teach as mh
    >>> with pm.Model():
    ...     counts = pm.Poisson("counts", [3, 3000])
    ...     step = mh.MetropolisWithinGibbs()
    ...     idata = pm.sample(step=step, cores=1, random_seed=1, progressbar=False)
    >>> mh.acceptance_rate(idata, "counts").round(1)
    array([0.3, 0.3])
    """

    name = "metropolis_within_gibbs"
    target_class = GibbsTarget
    mixing_advice = "Check the ESS. Raise tune, or for correlated elements use AdaptiveMetropolis."

    def get_array_stats(self, target: Any) -> Shapes:
        return {f"mh_accepted_{v.name}": v.shape for v in target.step_variables}

    def collect_stats(self, sampler: Sampler) -> dict[str, Any]:
        accepted, proposed = sampler.move_counts.T
        rates, sampler.move_counts[:] = accepted / np.maximum(proposed, 1), 0.0
        pairs = zip(self.array_stats, sampler.target.step_variables, strict=True)
        return {name: rates[variable.span].reshape(variable.shape) for name, variable in pairs}


def get_adaptive_target(model: Model, step_vars: list) -> AdaptiveTarget:
    """Logs how the variables will be sampled, once for each structure of a model."""
    target = AdaptiveTarget.from_model(model, step_vars)
    if not target.density.is_logged:
        joint, parts = set(target.joint_elements.tolist()), []
        for method, variables in {
            "jointly": [variable for variable in target.step_variables if variable.start in joint],
            "element by element": target.swept,
            "with interweaving": [f.variable for f in target.families if f.reparameterizations],
        }.items():
            if names := list(dict.fromkeys(variable.rv.name for variable in variables)):
                listed = ", ".join(names[:MAX_NAMED] + ["..."] * (len(names) > MAX_NAMED))
                parts.append(f"[{listed}] {method}")
        logger.info(f"AdaptiveMetropolis updates {'; '.join(parts)}.")
        target.density.is_logged = True
    return target
