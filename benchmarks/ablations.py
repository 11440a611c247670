"""Remove one rule of the warm-up at a time, and measure the loss: python benchmarks/ablations.py

The efficiency is the ESS per likelihood call on a black box, and else per CPU second. Each row is
its geometric mean over the problems and seeds, relative to that with all rules.
"""

import argparse
import logging
import math
import time
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial
from unittest.mock import patch

import arviz as az
import black_boxes
import numpy as np
import problems
import pymc as pm
import pytensor.tensor as pt
from pytensor.compile.ops import wrap_py
from scipy import optimize

import pymc_mh_teach as mh
from pymc_mh_teach.adaptive.warmup import (
    initialization,
    modes,
    optimization,
    schedule,
    search,
    sweep_adaptation,
    validation,
)

COMPILED = {
    "weak_hierarchy": partial(problems.weak_hierarchy, 20),
    "hierarchy": partial(problems.hierarchy, 300),
    "regression": partial(problems.regression, 500, 20),
}


def run_scipy_bfgs(starts, at_starts, known, prior_sd, is_bounded, log_density, is_known):
    def minimize(start: np.ndarray) -> tuple:
        def stop_in_known_mode(intermediate_result: optimize.OptimizeResult) -> None:
            if is_known(intermediate_result.x[None], -np.array([intermediate_result.fun]))[0]:
                raise StopIteration

        bounds = [(-1 + 1e-6, 1 - 1e-6) if flag else (None, None) for flag in is_bounded]
        options = {"method": "L-BFGS-B", "bounds": bounds, "callback": stop_in_known_mode}
        result = optimize.minimize(lambda x: -log_density(x[None])[0], start, **options)
        return result.x, -result.fun, np.linalg.cholesky(result.hess_inv.todense()), True

    return optimization.Optimizations(*map(np.array, zip(*map(minimize, starts), strict=True)))


def maximize_unconstrained(starts, values, known, draws, is_logit, log_density):
    return optimization.maximize(starts, values, known, draws, is_logit & False, log_density)


PEAKS, WAVE = ["three_peaks"], ["wave"]
CURVED, RINGS = ["turned_banana", "funnel", "two_decays"], ["ring", "two_shells"]
LATENT = ["weak_hierarchy", "hierarchy"]
ABLATIONS: dict[str, tuple[AbstractContextManager, list[str]]] = {
    "laplace": (patch.object(initialization, "fit_laplace", lambda g, _: g), ["regression"]),
    "own_bfgs": (patch.object(optimization, "_run_bfgs", run_scipy_bfgs), PEAKS + WAVE),
    "known_hessian": (patch.object(optimization, "MAX_NEWTON_ERROR", 0), PEAKS),
    "constrained_search": (patch.object(search, "maximize", maximize_unconstrained), PEAKS),
    "scans": (patch.object(search, "RUGGED_MODE_COUNT", math.inf), WAVE),
    "wrapping": (patch.object(search, "wrap_around_bounds", lambda *_: np.zeros((0, 3))), WAVE),
    "surrogate": (patch.object(schedule, "MAX_SURROGATE_DIM", 0), CURVED + PEAKS),
    "gaps": (patch.object(validation, "GAP_LOG_WEIGHT", math.inf), CURVED),
    "merging": (patch.object(modes, "MAX_OVERLAP", math.inf), CURVED + RINGS),
    "sweep_rates": (patch.object(sweep_adaptation.SweepAdaptation, "_set_rates"), LATENT),
    "marginals": (patch.object(sweep_adaptation, "MIN_FIT_COUNT", math.inf), LATENT),
}


@cache
def build_problem(name: str) -> tuple[Callable, black_boxes.Problem | None]:
    problem = None if name in COMPILED else black_boxes.PROBLEMS[name]()
    with pm.Model() if problem else COMPILED[name]() as model:
        if problem:
            likelihood = wrap_py([pt.dvector], [pt.dscalar])(
                lambda x: np.float64(problem.log_likelihood(x))
            )
            pm.Potential("fit", likelihood(pm.Uniform("x", problem.low, problem.high)))
        step = mh.AdaptiveMetropolis(compiled=True)
    options = {"chains": 2, "cores": 1, "quiet": True, "compute_convergence_checks": False}
    run = partial(pm.sample, step=step, model=model, **options)
    run(2, tune=5)
    return run, problem


@cache
def measure_efficiency(ablation: str | None, name: str, seed: int) -> tuple[float, bool]:
    """Also returns whether a mean is off by 0.15 sd, or an sd by 12%."""
    run, problem = build_problem(name)
    with ABLATIONS[ablation][0] if ablation else nullcontext():
        started_at = time.process_time()
        idata = run(2000, random_seed=seed)
        seconds = time.process_time() - started_at
    sizes = az.ess(idata), az.ess(idata, method="tail", prob=(0.05, 0.95))
    ess = min(float(size[key].min()) for size in sizes for key in size.data_vars)
    if problem is None:
        return ess / seconds, False
    draws = np.vstack(list(idata["posterior"]["x"].values))
    is_wrong = (abs(draws.mean(axis=0) - problem.mean) > 0.15 * problem.sd).any()
    is_wrong |= (abs(draws.std(axis=0) / problem.sd - 1) > 0.12).any()
    return ess / int(idata["sample_stats"]["mh_calls"][:, -1].sum()), is_wrong


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rules", nargs="+", default=list(ABLATIONS), choices=ABLATIONS)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    print("| Without | Problems | Efficiency | On the worst problem | Wrong runs |")
    for rule in arguments.rules:
        names, seeds = ABLATIONS[rule][1], range(1, arguments.seeds + 1)
        base, ablated = (
            np.array([[measure_efficiency(key, name, seed) for seed in seeds] for name in names])
            for key in (None, rule)
        )
        ratios = np.log(ablated[..., 0] / base[..., 0]).mean(axis=1)
        cells = rule, ", ".join(names), f"{np.exp(ratios.mean()):.2f}", f"{np.exp(min(ratios)):.2f}"
        wrong = f"{ablated[..., 1].sum():.0f} for {base[..., 1].sum():.0f}"
        print(f"| {' | '.join(cells)} | {wrong} |", flush=True)
