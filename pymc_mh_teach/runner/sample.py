"""`sample`: validate the arguments, set up a run, execute it, and return its result."""

import logging
import math
import numbers
import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
from pymc import Model
from pymc.initial_point import make_initial_point_fns_per_chain
from pytensor.graph.basic import Variable

from ..adaptive.sampler import compile_loops
from ..adaptive.steps import get_adaptive_target
from ..adaptive.structure.partition import MAX_JOINT_DIM
from ..adaptive.warmup.warm_start import select_warm_starts
from ..executors import validate_executor
from ..model.target import get_initial_point
from ..model.variables import PyMCPoint
from ..step_method.validation import (
    resolve_model,
    select_value_variables,
    validate_flag,
    validate_positive_int,
)
from .cache import BudgetExceededError, EvaluationCache, RunFailedError
from .checkpoint import Checkpoint
from .identity import build_identity
from .job import Job
from .progress import ProgressLine
from .result import build_result, compute_min_ess, concat_draws, describe_convergence
from .run import Run, StoppingCriteria
from .store import Store
from .warmup import complete_warmup
from .workers import Workers

logger = logging.getLogger("pymc.mh_teach")  # PyMC shows the messages of its own loggers

MAX_DRAWS, MAX_CHAINS, MAX_CALLS = 10**9, 1000, 2**53


def sample(
    draws: int = 1000,
    *,
    chains: int = 4,
    model: Model | None = None,
    executor: Executor | None = None,
    checkpoint: str | os.PathLike | None = None,
    max_calls: int | None = None,
    target_ess: float | None = None,
    search: bool = True,
    initvals: Any = None,
    warm_start: Any = None,
    var_names: Sequence[str] | None = None,
    random_seed: Any = None,
    progressbar: bool = True,
) -> Any:
    """Run `AdaptiveMetropolis` on an expensive likelihood: on many workers, with a checkpoint.

    One warm-up fits a density q for all chains. An independence proposal x' from q, accepted with
    probability ``min(1, p(x') q(x) / (p(x) q(x')))``, does not depend on a chain's position.
    So hundreds of them can be evaluated at once, and far more workers than chains have work.

    Parameters
    ----------
    draws : int, default 1000
        Of each chain, unless ``max_calls`` or ``target_ess`` ends the run sooner.
    chains : int, default 4
    model : Model, optional
        By default, the one in context.
    executor : concurrent.futures.Executor, optional
        Threads, processes, or Dask's ``client.get_executor()``. The draws do not depend on it.
    checkpoint : path, optional
        A file that keeps all work. The same call resumes from it after a crash, and one with
        more ``draws`` extends a finished run.
    max_calls : int, optional
        A budget of likelihood calls, warm-up included. It is never exceeded.
    target_ess : float, optional
        Stop once each parameter has this bulk and tail ESS, over all chains.
    search : bool, default True
        Whether warm-up searches for modes from draws of the prior.
    initvals : dict or list of dicts, optional
        As for ``pm.sample``. The mode search examines each of these starts.
    warm_start : InferenceData or DataTree, optional
        An earlier result of any sampler. Warm-up starts from its draws, and searches less.
    var_names : list of str, optional
        The variables to return. By default, all.
    random_seed : int or Generator, optional
    progressbar : bool, default True

    Returns
    -------
    InferenceData or DataTree
        As from ``pm.sample``. After Ctrl-C it holds the draws so far.

    Raises
    ------
    ValueError
        If the budget gives no draw, or the checkpoint is damaged, in use, or of another run.
    OSError
        If the checkpoint cannot be written, as on a full disk.
    Exception
        Whatever the model or the executor raises. The error's ``idata`` holds the finished draws,
        or None. If it came from the model, its ``parameters`` hold the values that caused it.

    Examples
    --------
    >>> from concurrent.futures import ThreadPoolExecutor
    >>> import pymc as pm, pymc_mh_teach as mh
    >>> simulate = mh.wrap_function(lambda mu: 1.0 * mu, "()->()")
    >>> with pm.Model(), ThreadPoolExecutor(8) as pool:
    ...     y = pm.Normal("y", simulate(pm.Normal("mu", 3, 1)), 0.75, observed=6)
    ...     idata = mh.sample(executor=pool, target_ess=2000, random_seed=1, progressbar=False)
    >>> bool(abs(idata["posterior"]["mu"].mean() - 4.92) < 0.1)
    True
    """
    model = resolve_model(model, "sample")
    criteria = _validate_criteria(draws, chains, max_calls, target_ess)
    validate_executor(executor)
    if not isinstance(checkpoint, str | os.PathLike | None):
        raise TypeError(f"checkpoint must be a path, such as 'run.mh'. Got {checkpoint!r}.")
    search, seed = validate_flag("search", search), _derive_seed(random_seed)
    step_vars = select_value_variables(model, model.free_RVs)
    traced, warm_starts = _select_traced(model, var_names), select_warm_starts(warm_start, model)
    with ExitStack() as stack:
        file = None if checkpoint is None else Checkpoint(Path(checkpoint).expanduser())
        store = Store(seed, file and stack.enter_context(closing(file)))
        _validate_initvals(model, initvals, chains)
        job, line = (
            Job(get_adaptive_target(model, step_vars), traced, model),
            ProgressLine(progressbar),
        )
        if executor and not (job.parts or job.deterministics):
            logger.info("This model is compiled, and runs faster here than on the executor.")
        workers = stack.enter_context(closing(Workers(job, executor)))
        cache = EvaluationCache(workers, criteria.max_calls, store.save_pending, line.count_call)
        if file:
            identity = build_identity(job, model) | {"chains": chains, "search": search}
            identity["Deterministics of a black box"] = [value.name for value in job.deterministics]
            store.read(identity, model, job, is_seeded=random_seed is not None)
            store.restore_evaluations(cache)
        compile_loops(job.target, compiled=True)
        run = Run(cache, store, criteria)
        starts = _build_starts(model, initvals, chains, run.progress.seed)
        ending = _execute(run, partial(complete_warmup, run, starts, warm_starts, search), line)

    idata = None
    if store.blocks:
        all_draws = concat_draws(store.blocks, criteria.draws)
        idata = build_result(all_draws, job, traced, model, run.progress)
    _report(idata, ending, run, line.ess)
    for message in describe_convergence(all_draws.positions, job.target):
        logger.warning(message)
    return idata


def _validate_criteria(
    draws: int, chains: int, max_calls: float | None, target_ess: float | None
) -> StoppingCriteria:
    if isinstance(max_calls, float) and max_calls.is_integer():  # as in max_calls=1e5
        max_calls = int(max_calls)
    is_number = isinstance(target_ess, numbers.Real) and not isinstance(target_ess, bool)
    if not (target_ess is None or (is_number and 0 < target_ess < math.inf)):
        kind = ValueError if is_number else TypeError
        raise kind(f"target_ess must be a positive number, such as 2000. Got {target_ess!r}.")
    return StoppingCriteria(
        validate_positive_int("draws", draws, MAX_DRAWS),
        validate_positive_int("chains", chains, MAX_CHAINS),
        math.inf if max_calls is None else validate_positive_int("max_calls", max_calls, MAX_CALLS),
        target_ess or math.inf,
    )


def _select_traced(model: Model, var_names: Sequence[str] | None) -> list[Variable]:
    known = {value.name: value for value in model.unobserved_value_vars}
    names = (
        [var_names]
        if isinstance(var_names, str)
        else list(known if var_names is None else var_names)
    )
    if not names or not known.keys() >= set(names):
        raise ValueError(f"var_names must be some of {list(known)}. Got {var_names!r}.")
    return [value for name, value in known.items() if name in names]


def _derive_seed(random_seed: Any) -> int:
    try:
        return int(np.random.default_rng(random_seed).integers(2**63))
    except (TypeError, ValueError):
        raise TypeError(
            f"random_seed must be a non-negative integer or a Generator. Got {random_seed!r}."
        ) from None


def _validate_initvals(model: Model, initvals: Any, chains: int) -> None:
    dicts = initvals if isinstance(initvals, list | tuple) else [initvals] * chains
    if len(dicts) != chains or not all(isinstance(item, Mapping | None) for item in dicts):
        raise ValueError(f"initvals must be a dict, or a list of {chains}: one for each chain.")
    names = [variable.name for variable in model.free_RVs + model.value_vars]
    for key in (key for item in dicts for key in item or ()):
        if (name := getattr(key, "name", key)) not in names:
            known = ", ".join(rv.name for rv in model.free_RVs)
            raise ValueError(
                f"initvals names {name!r}, which is not sampled. Choose from: {known}."
            )


def _build_starts(model: Model, initvals: Any, chains: int, seed: int) -> list[PyMCPoint]:
    if initvals is None:
        return [get_initial_point(model, seed + chain) for chain in range(chains)]
    functions = make_initial_point_fns_per_chain(
        model=model, overrides=initvals, jitter_rvs=set(), chains=chains
    )
    return [function(seed + chain) for chain, function in enumerate(functions)]


def _execute(run: Run, warm_up: Callable, line: ProgressLine) -> BaseException | None:
    """Returns what stopped the run, if it did not come to its end."""
    progress, criteria, blocks = run.progress, run.criteria, run.store.blocks
    started_at = perf_counter() - progress.seconds

    def update(stage: str) -> None:
        progress.seconds = perf_counter() - started_at
        line.calls = max(run.count_calls(), line.calls)
        line.expected_calls = 0 if stage == "done" else run.estimate_total_calls(line.ess)
        line.set_stage(stage)

    line.start(max(run.count_calls(), run.cache.spent))
    try:
        try:
            run.store.write()  # a new identity, or a migration
            warm_up(update)
            while True:
                if blocks and (line.is_shown or math.isfinite(criteria.target_ess)):
                    line.ess = compute_min_ess(blocks, run.target, criteria.target_ess)
                if not (count := run.plan_block(line.ess)):
                    break
                update("drawing")
                run.take_draws(count)
            update("done")
            if blocks:
                run.diagnose(concat_draws(blocks, progress.draws))
        finally:
            line.stop()
            run.cache.flush()
    except RunFailedError as failure:
        return failure.__cause__
    except (Exception, KeyboardInterrupt, BudgetExceededError) as ending:
        return ending
    return None


def _report(idata: Any, ending: BaseException | None, run: Run, ess: float) -> None:
    """Raise what stopped the run, or log its warnings."""
    criteria, dim = run.criteria, run.target.step_dim
    is_interrupted = isinstance(ending, KeyboardInterrupt) and idata is not None
    if ending and not (is_interrupted or isinstance(ending, BudgetExceededError)):
        vars(ending)["idata"] = idata
        if idata is not None:
            ending.add_note("The draws that were finished are in error.idata.")
        raise ending
    if idata is None:
        # Roughly, for the scales, a Laplace approximation, one window and a few draws.
        minimum = max(300 + 50 * dim + 5 * min(dim, MAX_JOINT_DIM) ** 2, 2 * run.count_calls())
        raise ValueError(
            f"max_calls={criteria.max_calls} is too small to give a draw: the warm-up used "
            f"{run.count_calls()} calls. Allow at least {minimum:,}, and better ten times that."
        )
    diagnosis = run.progress.diagnosis
    if diagnosis is None:  # it was stopped, so no further call may be made
        diagnosis = run.describe_draws(concat_draws(run.store.blocks, criteria.draws), 0)
    for message in dict.fromkeys(run.progress.messages + diagnosis):
        logger.warning(message)
    length = idata["posterior"].sizes["draw"]
    if is_interrupted:
        logger.warning(f"Interrupted after {length} draws of each chain.")
    elif length < criteria.draws and ess < criteria.target_ess:
        logger.warning(f"max_calls ended the run after {length} draws of each chain.")
    elif ess < criteria.target_ess < math.inf:
        logger.warning(f"The ESS is only {ess:.0f}, short of target_ess. Raise draws.")
