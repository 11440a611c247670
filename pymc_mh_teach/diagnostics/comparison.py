"""Run several samplers on one model, and put their results in one table."""

import math
from collections.abc import Mapping
from concurrent.futures import Executor
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ..executors import run_jobs
from ..language import _
from ..metropolis.models import resolve_model
from ..metropolis.table import Setting
from ..model.labels import find_stored_name
from ..step_method.validation import select_value_variables
from . import accuracy, samplers
from .acceptance import acceptance_rate, get_sample_stats, get_transitions_per_draw
from .advice import RunInfo, get_advice, get_verdict, has_converged
from .exact import ExactPosterior, compute_exact_posterior
from .ledger import get_ledger_shapes
from .posterior import LogPosterior


class ComparisonData(Setting):
    """The inputs of a comparison's table, stored in its ``attrs`` for `plot_comparison`."""

    results: Mapping[Any, Any]  # what pm.sample returned, by sampler
    draws: dict[tuple[Any, str], np.ndarray]  # by sampler and label
    exact: dict[str, ExactPosterior | None]  # by label; empty unless the model has one parameter


def compare(
    model: Any = None,
    steps: Mapping[Any, Any] | None = None,
    *,
    executor: Executor | None = None,
    **sample_kwargs: Any,
) -> pd.DataFrame:
    """Sample one model with several step methods, and check each.

    Each sampler is compared with the exact posterior if the model has one parameter, and otherwise
    with a reference: a built-in sampler among ``steps`` that has converged.

    Parameters
    ----------
    model : pm.Model, optional
        By default the model of the enclosing ``with`` block, or else `normal_normal`.
    steps : dict, optional
        From a name to a step method, a list of them, or a class or function that makes one
        without arguments. By default `MetropolisHastings`, `AdaptiveMetropolis` and PyMC's
        ``Metropolis``, and where the model has a gradient also ``HamiltonianMC`` and ``NUTS``.
    executor : concurrent.futures.Executor, optional
        Where to run the samplers, one job each. The draws are those of the serial run.
    **sample_kwargs
        For ``pm.sample``, such as ``draws`` and ``random_seed``. The defaults here are four
        chains, one core and no progress bar.

    Returns
    -------
    DataFrame
        Indexed by ``sampler`` and ``variable``, with the columns ``mean``, ``sd``,
        ``exact_mean``, ``exact_sd``, ``mean_error``, ``sd_error``, ``error_limit``, ``acceptance``,
        ``ess``, ``r_hat``, ``ess_per_second``, ``transitions_per_draw``, ``reference``, ``verdict``
        and ``advice``. The errors are in Monte Carlo standard errors. The seconds include warm-up
        but not compilation.
        ``attrs["setting"].results`` holds each sampler's draws.

    Examples
    --------
    >>> import pymc_mh_teach as mh
    >>> with mh.normal_normal():
    ...     steps = {sigma: mh.MetropolisHastings(sigma=sigma) for sigma in (0.01, 1)}
    ...     table = mh.compare(steps=steps, random_seed=1)
    >>> table.loc[(1, "mu"), "verdict"]
    'matches'
    >>> print(table.loc[(0.01, "mu"), "advice"])  # doctest: +ELLIPSIS
    Steps are too small (...): raise sigma to about 1.4. ...
    """
    model = resolve_model(model)
    select_value_variables(model, None)  # raises for a model with nothing to sample
    options = samplers.build_sample_options(sample_kwargs)
    steps = samplers.get_default_steps(model) if steps is None else steps
    if not isinstance(steps, Mapping) or not steps:
        raise TypeError(f"steps must be a dict, such as {{'NUTS': pm.NUTS}}. Got {steps!r}.")
    for name in (name for name in steps if not callable(steps[name])):
        samplers.get_step_methods(name, steps[name], model)  # raises before any sampler runs
    jobs = [partial(samplers.run_sampler, name, steps[name], model, options) for name in steps]
    results = dict(zip(steps, run_jobs(jobs, executor, model), strict=True))
    return build_table(model, results, options.get("var_names"))


def build_table(model: Any, results: Mapping[Any, Any], names: Any = None) -> pd.DataFrame:
    """Build the table of `compare` from each sampler's result."""
    data = ComparisonData(id=id(results))  # pd.concat keeps only the attrs that are equal
    data.model, data.results, data.exact, data.draws, runs = model, results, {}, {}, {}
    for sampler, idata in results.items():
        for name in names or [variable.name for variable in model.free_RVs]:
            run = _get_run_info(idata, name)
            for label, values in accuracy.get_element_draws(idata, [name]).items():
                data.draws[sampler, label], runs[sampler, label] = values, run
    draws = {key: values.astype(float) for key, values in data.draws.items()}
    if len(model.free_RVs) == 1 and len((posterior := LogPosterior(model)).labels) == 1:
        visited = [values for key, values in draws.items() if key[1] == posterior.labels[0]]
        data.exact[posterior.labels[0]] = compute_exact_posterior(posterior, np.array(visited))
    rates = {sampler: acceptance_rate(idata) for sampler, idata in results.items()}
    rows = {key: accuracy.summarize_draws(draws[key], data.exact.get(key[1])) for key in draws}
    for (sampler, _label), row in rows.items():
        seconds = float(results[sampler]["posterior"].attrs["sampling_time"])
        row |= {"acceptance": rates[sampler], "ess_per_second": row["ess"] / seconds}
        row.update(transitions_per_draw=get_transitions_per_draw(results[sampler]), reference=None)

    reference = _select_reference(results, draws, rows, runs)
    for (sampler, label), row in rows.items():
        # A constant reference may be stuck, and its Monte Carlo error cannot be estimated.
        if reference is not None and math.isnan(row["mean_error"]) and rows[reference, label]["sd"]:
            row["reference"] = reference
            if sampler != reference:
                pair = draws[sampler, label], draws[reference, label]
                row |= accuracy.compute_reference_errors(*pair, len(rows) // len(results))
        row["verdict"] = get_verdict(row)
    for (sampler, label), row in rows.items():
        reference_row = None if row["reference"] is None else rows[reference, label]
        is_reference = row is reference_row
        if is_reference and any(rows[other, label]["verdict"] == "matches" for other in results):
            row["verdict"] = "matches"
        row["advice"] = get_advice(row, runs[sampler, label], reference_row, is_reference)

    # Levels in the order of `steps`: pandas warns about look-ups in an index that looks unsorted.
    columns = (pd.Series(column, dtype=object).factorize() for column in zip(*rows, strict=True))
    codes, levels = zip(*columns, strict=True)
    index = pd.MultiIndex(levels, codes, names=["sampler", "variable"])
    table = pd.DataFrame(list(rows.values()), index=index)
    table.insert(7, "acceptance", table.pop("acceptance"))  # before ess
    table.attrs["setting"] = data
    return table


def _select_reference(results: Mapping[Any, Any], draws: dict, rows: dict, runs: dict) -> Any:
    """Return the name of a converged built-in sampler, or None.

    Custom code is never the reference: ESS and R-hat cannot show that it has the wrong target.
    """
    labels, priorities = list(dict.fromkeys(label for _sampler, label in rows)), {}
    for sampler, idata in results.items() if len(results) > 1 else ():
        kind = idata["posterior"].attrs["sampler_kind"]
        varying = [rows[sampler, label] for label in labels if rows[sampler, label]["sd"] != 0]
        infos = [runs[sampler, label] for label in labels]
        is_suspect = any(run.divergence_count or run.has_custom_proposal for run in infos)
        is_converged = varying and all(has_converged(row["ess"], row["r_hat"]) for row in varying)
        if kind != samplers.CUSTOM and is_converged and not is_suspect:
            priorities[sampler] = len(varying), kind, min(row["ess"] for row in varying)
    reference = max(priorities, key=priorities.__getitem__, default=None)
    # Chains that all miss a mode look converged, so a disagreement favours the mode search.
    for sampler, (varying_count, kind, _ess) in priorities.items():
        if kind == samplers.ADAPTIVE and varying_count == priorities[reference][0]:
            for label in labels:
                pair = draws[sampler, label], draws[reference, label]
                errors = accuracy.compute_reference_errors(*pair, len(labels))
                if get_verdict(rows[sampler, label] | errors) == "misses":
                    return sampler
    return reference


def _get_run_info(idata: Any, name: str) -> RunInfo:
    stats, sizes = get_sample_stats(idata), idata["posterior"].sizes
    recorded = list(get_ledger_shapes(idata))
    # With several steps, the acceptance rate may be another step's, or an average.
    is_textbook = "mh_sigma" in stats and stats["mh_accepted"].ndim == 2
    is_textbook &= not recorded or find_stored_name(name, recorded) is not None
    has_custom_proposal = is_textbook and bool(np.isnan(stats["mh_sigma"]).all())
    is_pymc = np.ndim(stats.get("scaling", 0)) == 2 and "mh_accepted" not in stats
    step_size_name = "sigma" if is_textbook else "scaling" if is_pymc else None
    step_size_name = _("the proposal's sd") if has_custom_proposal else step_size_name
    counts = (int(np.sum(stats.get(stat, 0))) for stat in ("diverging", "mh_nan"))
    return RunInfo(sizes["chain"] * sizes["draw"], step_size_name, has_custom_proposal, *counts)
