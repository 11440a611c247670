"""Time `mh.sample` on workers, and beside pm.sample: python benchmarks/workers.py

Needs an idle machine with two cores. Name sections to run only those.
"""

import os
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path

os.environ.setdefault("OMP_NUM_THREADS", "1")

import numpy as np
import problems
import pymc as pm
import pytensor.tensor as pt
from pytensor.compile.ops import wrap_py
from run import main, measure_seconds, print_heading, print_row, sampler

import pymc_mh_teach as mh

SLEEP, COMPUTE = 0.05, 0.01  # seconds of one call
TIMES = np.linspace(0, 5, 30)


def line(x: np.ndarray) -> np.ndarray:
    return x[0] + x[1] * TIMES + x[2] * np.sin(TIMES) + x[3] * np.cos(TIMES)


def decay(x: np.ndarray) -> np.ndarray:
    return x[0] * np.exp(-x[1] * TIMES) + x[2] + x[3] * TIMES


CURVES = {
    "nearly Gaussian": (line, [3, 1.5, 2, 1]),
    "curved and skewed": (decay, [3, 1.5, 0.5, 0.1]),
}


def compute() -> None:
    end = time.thread_time() + COMPUTE
    while time.thread_time() < end:
        pass


def build_runner(name: str, wait: Callable[[], None]) -> Callable[..., tuple[float, int]]:
    """Gives the seconds and the calls of a whole run, once the model is compiled."""
    curve, truth = CURVES[name]
    solver = wrap_py([pt.dvector], [pt.dvector])(lambda x: wait() or curve(x))
    y = np.random.default_rng(1).normal(curve(np.array(truth)), 0.1)
    with pm.Model() as model:
        pm.Normal("y", solver(pm.LogNormal("x", shape=4)), 0.1, observed=y)
        mh.AdaptiveMetropolis()

    def run(**options: object) -> tuple[float, int]:
        options |= {"model": model, "target_ess": 2000, "random_seed": 1, "progressbar": False}
        seconds, idata = measure_seconds(partial(mh.sample, **options))
        return seconds, int(idata["sample_stats"]["mh_calls"][:, -1].sum())

    return run


def threads() -> None:
    """One thread is not run, but credited with its sleep alone, which favours it."""
    print_heading("Posterior", "Calls", "Speed-up by 32 threads", "By 64")
    for name in CURVES:
        run, speed_ups = build_runner(name, partial(time.sleep, SLEEP)), []
        for count in (32, 64):
            with ThreadPoolExecutor(count) as executor:
                seconds, calls = run(executor=executor)
            speed_ups.append(f"{calls * SLEEP / seconds:.1f}")
        print_row(name, calls, *speed_ups)


def processes() -> None:
    print_heading("No executor", "Two processes", "Speed-up")
    run = build_runner("nearly Gaussian", compute)
    with ProcessPoolExecutor(2) as executor:
        alone, together = run()[0], run(executor=executor)[0]
    print_row(f"{alone:.1f} s", f"{together:.1f} s", f"{alone / together:.2f}")


def checkpoint() -> None:
    print_heading("32 threads, best of 2", "With a checkpoint", "Added")
    run, plain, saved = build_runner("nearly Gaussian", partial(time.sleep, SLEEP)), [], []
    with tempfile.TemporaryDirectory() as directory, ThreadPoolExecutor(32) as executor:
        for turn in range(2):
            plain.append(run(executor=executor)[0])
            saved.append(run(executor=executor, checkpoint=Path(directory) / str(turn))[0])
    print_row(f"{min(plain):.2f} s", f"{min(saved):.2f} s", f"{min(saved) / min(plain) - 1:.1%}")


def compiled() -> None:
    print_heading("4 chains, best of 3", "Draws", "pm.sample, seconds", "mh.sample / pm.sample")
    for name, build in problems.RACE:
        model = build()
        usual = partial(sampler(model, mh.AdaptiveMetropolis), chains=4)
        ours = partial(mh.sample, model=model, random_seed=1, progressbar=False)
        for draws in [1000] + [50_000] * name.startswith("lesson"):
            runs = partial(usual, draws, compute_convergence_checks=True), partial(ours, draws)
            theirs, own = (min(measure_seconds(run)[0] for _ in range(3)) for run in runs)
            print_row(name, draws, theirs, own / theirs)


if __name__ == "__main__":
    main(__doc__, threads, processes, checkpoint, compiled)
