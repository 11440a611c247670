"""Simulation-based calibration: a check of a whole run that needs no exact posterior."""

from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
from scipy import stats

from ..backend.cache import get_compile_lock
from ..executors import run_jobs
from ..step_method.validation import validate_positive_int
from .accuracy import split_elements

DRAWS = 99  # so that a rank takes one of 100 values
REPLICATIONS_PER_JOB = 50


def calibrate(
    model: Any,
    step: Callable[[], Any],
    *,
    replications: int = 1000,
    every: int = 3,
    tune: int = 1000,
    random_seed: int | None = None,
    executor: Executor | None = None,
) -> pd.DataFrame:
    """Test a sampler, warm-up included, on data simulated from the model itself.

    Draw true values from the prior and data given them, then sample the posterior. If the
    sampler is correct, the rank of each true value among 99 independent draws is uniform on
    0 to 99 (Talts et al. 2018).

    Parameters
    ----------
    model : pm.Model
        A model without potentials. Its observed values give only their shapes.
    step : class or function
        Makes the step method when called without arguments inside the model.
    replications : int, default 1000
        How many data sets to simulate.
    every : int, default 3
        Keep every so many draws. Draws that are not independent fail the test too.
    tune, random_seed
        As for ``pm.sample``.
    executor : concurrent.futures.Executor, optional
        Where to run the replications. The result does not depend on it.

    Returns
    -------
    DataFrame
        The ranks, with a row per replication and a column per element. ``attrs["p_values"]``
        maps each column to the p-value of a chi-squared test of uniformity.

    Examples
    --------
    >>> import pymc as pm, pymc_mh_teach as mh
    >>> with pm.Model() as model:
    ...     observation = pm.Normal("observation", pm.Normal("mu"), observed=pm.Data("y", 0.0))
    >>> ranks = mh.calibrate(model, mh.AdaptiveMetropolis, replications=20, random_seed=1)
    >>> ranks.attrs["p_values"]["mu"] > 0.001
    True
    """
    validate_positive_int("replications", replications, 1_000_000)
    validate_positive_int("every", every, 100_000)
    if model.potentials:
        raise ValueError("model has potentials, which cannot simulate data. Use observed= instead.")
    rng = np.random.default_rng(random_seed)
    with get_compile_lock():
        samples = pm.draw(model.basic_RVs, replications + 1, random_seed=rng)
    seeds = rng.integers(2**31, size=replications).tolist()
    by_name = dict(zip((rv.name for rv in model.basic_RVs), samples, strict=True))
    cases = [(seed, {k: v[i] for k, v in by_name.items()}) for i, seed in enumerate(seeds)]
    starts = range(0, replications, REPLICATIONS_PER_JOB)
    batches = (cases[start : start + REPLICATIONS_PER_JOB] for start in starts)
    jobs = [partial(_compute_ranks, model, step, batch, every, tune) for batch in batches]
    ranks = pd.DataFrame([row for rows in run_jobs(jobs, executor, model) for row in rows])

    # The test needs an expected count of 5 in each bin, and bins that divide the ranks evenly.
    bins = next((count for count in (20, 10, 5) if replications >= 5 * count), 2)
    binned = ranks * bins // (DRAWS + 1)
    counts = {name: np.bincount(binned[name], minlength=bins) for name in ranks}
    ranks.attrs["p_values"] = {name: float(stats.chisquare(c)[1]) for name, c in counts.items()}
    return ranks


def _compute_ranks(
    model: Any, make_step: Callable[[], Any], cases: list[Any], every: int, tune: int
) -> list[dict[str, int]]:
    options = {"chains": 1, "quiet": True, "compute_convergence_checks": False}
    rows: list[dict[str, int]] = []
    with model, ExitStack() as cleanup:
        # Swap in shared variables for the data, with each variable's dtype, which may be wider.
        cleanup.callback(model.rvs_to_values.update, dict(model.rvs_to_values))
        for rv in model.observed_RVs:
            data = (value := model.rvs_to_values[rv]).eval(mode="FAST_COMPILE").astype(rv.dtype)
            model.rvs_to_values[rv] = pytensor.shared(data, shape=value.type.shape)
        with get_compile_lock():
            sample = partial(pm.sample, step=make_step(), **options)
            sample(1, tune=1)  # compiles all that the runs below need
        for seed, simulated in cases:
            for rv in model.observed_RVs:
                model.rvs_to_values[rv].set_value(np.asarray(simulated[rv.name]))
            posterior = sample(DRAWS * every, tune=tune, random_seed=seed)["posterior"]
            rng, row = np.random.default_rng(seed), dict[str, np.ndarray]()
            for name in (rv.name for rv in model.free_RVs):
                draws, true_value = posterior[name].values[0, every - 1 :: every], simulated[name]
                # Ties, which integers have, are broken at random.
                tie_count = (draws == true_value).sum(axis=0)
                rank = (draws < true_value).sum(axis=0) + rng.integers(tie_count + 1)
                row |= split_elements(name, rank[None, None])
            rows.append({label: rank.item() for label, rank in row.items()})
    return rows
