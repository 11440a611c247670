"""Count the likelihood calls to a right answer, beside nested samplers: python benchmarks/calls.py

Each sampler runs at its defaults, and ours makes 2 chains of 2000 draws. A run is right if every
mean is within 0.15 sd, every sd within 12%, and the log evidence within 0.3. A run that outlasts
its seconds is stopped at its next call.
"""

import argparse
import logging
import time
import warnings
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout

import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt
from black_boxes import PROBLEMS, Problem
from pytensor.compile.ops import wrap_py
from scipy.special import softmax

import pymc_mh_teach as mh

# Points, their weights, their ESS, and the log evidence.
Result = tuple[np.ndarray, np.ndarray | None, float, float]


def ours(problem: Problem, likelihood: Callable, seed: int) -> Result:
    with pm.Model():
        x = pm.Uniform("x", problem.low, problem.high)
        pm.Potential("fit", wrap_py([pt.dvector], [pt.dscalar])(likelihood)(x))
        options = {"chains": 2, "cores": 1, "quiet": True, "compute_convergence_checks": False}
        idata = pm.sample(2000, step=mh.AdaptiveMetropolis(), random_seed=seed, **options)
    sizes = az.ess(idata)["x"], az.ess(idata, method="tail", prob=(0.05, 0.95))["x"]
    points = idata["posterior"]["x"].values.reshape(-1, problem.low.size)
    return points, None, float(np.min(sizes)), mh.evidence(idata).log_evidence


def weighted(points: np.ndarray, log_weights: np.ndarray, log_evidence: float) -> Result:
    weights = softmax(log_weights)
    return points, weights, 1 / (weights @ weights), log_evidence


def dynesty(problem: Problem, likelihood: Callable, seed: int) -> Result:
    from dynesty import DynamicNestedSampler

    rng = np.random.default_rng(seed)
    sampler = DynamicNestedSampler(likelihood, from_cube(problem), problem.low.size, rstate=rng)
    sampler.run_nested(print_progress=False)
    return weighted(sampler.results.samples, sampler.results.logwt, sampler.results.logz[-1])


def nautilus(problem: Problem, likelihood: Callable, seed: int) -> Result:
    from nautilus import Sampler

    sampler = Sampler(from_cube(problem), likelihood, n_dim=problem.low.size, seed=seed)
    sampler.run()
    return weighted(*sampler.posterior()[:2], sampler.log_z)


def from_cube(problem: Problem) -> Callable[[np.ndarray], np.ndarray]:
    return lambda unit: problem.low + (problem.high - problem.low) * unit


def measure(sampler: Callable[..., Result], problem: Problem, seed: int, seconds: float) -> str:
    calls, deadline = 0, time.process_time() + seconds

    def likelihood(x: np.ndarray) -> np.ndarray:
        nonlocal calls
        calls += 1
        if time.process_time() > deadline:
            raise TimeoutError
        return np.float64(problem.log_likelihood(x))

    try:
        with redirect_stdout(None), redirect_stderr(None):  # dynesty prints the error, too
            points, weights, ess, log_evidence = sampler(problem, likelihood, seed)
    except TimeoutError:
        return f"stopped at {calls:,}"
    mean = np.average(points, axis=0, weights=weights)
    sd = np.sqrt(np.average((points - mean) ** 2, axis=0, weights=weights))
    is_right = (abs(mean - problem.mean) < 0.15 * problem.sd).all()
    is_right &= (abs(sd / problem.sd - 1) < 0.12).all()
    is_right &= abs(log_evidence - problem.log_evidence) < 0.3
    return f"{calls:,} ({ess:,.0f}){'' if is_right else ', wrong'}"


SAMPLERS = {sampler.__name__: sampler for sampler in (ours, dynesty, nautilus)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", nargs="+", default=list(PROBLEMS), choices=PROBLEMS)
    parser.add_argument("--samplers", nargs="+", default=list(SAMPLERS), choices=SAMPLERS)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=240, help="of the processor, per run")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    print(f"| Problem (dimensions) | {' | '.join(arguments.samplers)} |")
    for name in arguments.problems:
        problem = PROBLEMS[name]()
        cells = [
            measure(SAMPLERS[key], problem, arguments.seed, arguments.seconds)
            for key in arguments.samplers
        ]
        print(
            f"| {name.replace('_', ' ')} ({problem.low.size}) | {' | '.join(cells)} |", flush=True
        )
