"""A student's own function as a step method."""

from functools import partial
from typing import Any

import numpy as np

from ..kernel import Decision
from ..model.chain import ModelChain
from ..model.evaluator import ChainState, Evaluator
from ..model.labels import Shapes
from ..model.target import Target
from ..model.variables import PyMCPoint
from ..step_method.base import Draw, StepMethod
from ..step_method.monitor import ChainMonitor
from ..step_method.validation import Variables, resolve_model
from .ledger import get_ledger_shapes
from .user_function import UserFunction


def as_step(
    function: Any, vars: Variables = None, *, model: Any = None, **arguments: Any
) -> "FunctionStep":
    """Make a step method, for ``pm.sample`` and `compare`, from one iteration of your own sampler.

    Parameters
    ----------
    function : callable
        From the current value to the next; several variables come as a dict, an array or by name.
        It may return ``(value, accepted)``, or a dict with ``next_stop``, ``proposal``, ``alpha``.
    vars, model : optional
        As for `MetropolisHastings`.
    **arguments
        Passed to ``function`` in every call.

    Examples
    --------
    >>> import pymc as pm, pymc_mh_teach as mh
    >>> with mh.normal_normal():
    ...     step = mh.as_step(lambda current, sd, rng: rng.normal(4.92, sd), sd=0.6)
    ...     mh.acceptance_rate(pm.sample(step=step, cores=1, progressbar=False))
    1.0
    """
    if not callable(function) or isinstance(function, type):
        raise TypeError(f"Pass the function, without brackets after its name. Got {function!r}.")
    return FunctionStep(vars, partial(function, **arguments), model=resolve_model(model, "as_step"))


class FunctionStep(StepMethod):
    """What `as_step` returns. It leaves the proposal and the decision to a user's function."""

    name = "own_function"

    def __init__(self, vars: Variables, function: Any, **options: Any) -> None:
        self.function = function
        super().__init__(vars, compiled=False, **options)

    def step(self, point: PyMCPoint) -> Draw:
        chain = self.load_point(point)
        function, compute_requested, target = self.loop
        current = np.array(chain.position)
        values = (value[()] for value in compute_requested(chain.point))
        others = dict(zip(function.requested, values, strict=True))
        with function.seed_generators(self.rng):
            next_stop, proposal, alpha, u = function(current, self.rng, **others)
        has_moved = bool((next_stop != current).any())
        proposal = next_stop if has_moved and np.isnan(proposal).all() else proposal
        log_density = np.nan if np.isnan(proposal).any() else chain.log_density(proposal)
        log_ratio = log_density - chain.current_log_density()  # the model's, not the function's
        if has_moved:
            self._move_to(chain, next_stop)
        is_accepted = has_moved or bool((proposal == current).all())
        chain.count_decision(Decision(0.0, 0.0, alpha, u, is_accepted))

        stats, columns = {}, {"current": current, "proposal": proposal, "next_stop": next_stop}
        for variable in target.step_variables:
            for column, value in columns.items():
                value = value[variable.span].reshape(1, *variable.shape)
                stats[f"mh_{column}_{variable.name}"] = value
            stats[f"mh_decision_{variable.name}"] = np.array([[log_ratio, np.nan, alpha, u]])
        return self.finish_draw(point, stats, 1)

    def _move_to(self, chain: ModelChain, next_stop: np.ndarray) -> None:
        # A noisy likelihood can be 0 inside the support, so only the prior can tell.
        is_noisy = self.state.chain and self.state.chain.noisy_groups
        group_count = chain.prior_group_count if is_noisy else len(chain.programs)
        if not np.isfinite(log_density := chain.evaluate_groups(next_stop, group_count)):
            previous, chain.position[:] = repr(chain.position), next_stop
            self.state.chain = self.evaluator = None
            raise ValueError(
                f"function moved from {previous} to {chain.position}, where the log density is "
                f"{log_density}. Reject a proposal outside the support: return the current value."
            )
        chain.move_to(next_stop)

    def build_evaluator(self, target: Target, chain: ChainState, tuning: None) -> Evaluator:
        others = {v.rv.name: v.rv for v in target.variables[len(target.step_variables) :]}
        function = UserFunction(self.function, target.step_variables, list(others))
        requested = self.model.replace_rvs_by_values([others[name] for name in function.requested])
        compute = target.build_function(requested) if requested else lambda point: []
        self.loop = function, compute, target
        return Evaluator(target, chain, compiled=False)

    def build_monitor(self, evaluator: Evaluator) -> ChainMonitor:
        return ChainMonitor.create(evaluator, self.state.draw_count, "Test it with mh.check.")

    def get_array_stats(self, target: Target) -> Shapes:
        next_stops = {f"mh_next_stop_{v.name}": (1, *v.shape) for v in target.step_variables}
        return {**get_ledger_shapes(target, 1), **next_stops}
