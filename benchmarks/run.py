"""Time every interface beside its peers, and print Markdown tables: python benchmarks/run.py

Needs nutpie (the "benchmark" extra) and an idle machine. Name sections to run only those.
"""

import argparse
import io
import logging
import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "Agg")

import arviz as az
import numpy as np
import nutpie
import problems
import pymc as pm
from pymc.step_methods.compound import BlockedStep

import pymc_mh_teach as mh
from pymc_mh_teach.diagnostics.samplers import precompile_steps

TUNE = 250  # draws, in which the wide models finish their warm-up
ROUNDS = 3
OURS = [mh.MetropolisHastings, mh.AdaptiveMetropolis, mh.MetropolisWithinGibbs]


def measure_seconds(action: Callable[[], Any]) -> tuple[float, Any]:
    started = time.perf_counter()
    result = action()
    return time.perf_counter() - started, result


def print_row(*cells: Any) -> None:
    def text(cell: Any) -> str:
        if not isinstance(cell, float):
            return str(cell)
        return f"{cell:,.0f}" if cell >= 100 else f"{cell:.2g}"

    print("| " + " | ".join(map(text, cells)) + " |", flush=True)


def print_heading(*titles: str) -> None:
    print()
    print_row(*titles)
    print_row(*["---"] * len(titles))


def sampler(model: pm.Model, make_step: Callable[[], Any]) -> Callable[..., Any]:
    """``pm.sample`` with a step that has already compiled all it needs."""
    with model:
        options = {"chains": 2, "cores": 1, "quiet": True, "compute_convergence_checks": False}
        step = make_step()
        precompile_steps([step])
        options |= {"step": step, "model": model, "random_seed": 1, "nuts_sampler": "pymc"}
    pm.sample(2, **options | {"tune": 5, "chains": 1})
    return partial(pm.sample, **options)


def ess_per_second(run: Callable[[], Any]) -> float:
    seconds, idata = measure_seconds(run)
    bulk, tail = az.ess(idata), az.ess(idata, method="tail", prob=(0.05, 0.95))
    names = [name for name in bulk.data_vars if not name.endswith("__")]
    return min(float(ess[name].min()) for name in names for ess in (bulk, tail)) / seconds


def race() -> None:
    print_heading("Model (dimensions, observations)", "ESS/s", "/ nutpie", "/ gradient-free")
    for name, build in problems.RACE:
        model = build()
        run = partial(sampler(model, mh.AdaptiveMetropolis), 2000)
        options = {"draws": 2000, "chains": 2, "cores": 1, "progress_bar": False}
        peer = partial(nutpie.sample, nutpie.compile_pymc_model(model), **options)
        rounds = [
            [
                ess_per_second(partial(run, random_seed=seed)),
                ess_per_second(partial(peer, seed=seed)),
            ]
            for seed in range(1, ROUNDS + 1)
        ]
        ours, gradient = np.median(rounds, axis=0)
        # The other two evaluate the model for each element, which takes too long on wide models.
        is_small = sum(value.size for value in model.initial_point().values()) < 10
        peers = [pm.DEMetropolisZ] + [pm.Metropolis, pm.Slice] * (is_small and "0000" not in name)
        best = max(ess_per_second(partial(sampler(model, peer), 2000)) for peer in peers)
        print_row(name, ours, ours / gradient, ours / best)


class EmptyStep(BlockedStep):
    """It leaves the point as it is, and so shows what ``pm.sample`` itself costs."""

    default_blocked = True
    stats_dtypes_shapes = {"nothing": (bool, [])}  # noqa: RUF012

    def __init__(self, vars: list | None = None) -> None:
        model = pm.modelcontext(None)
        self.vars = [model.rvs_to_values[variable] for variable in vars or model.free_RVs]

    def step(self, point: dict) -> tuple[dict, list[dict]]:
        return point.copy(), [{"nothing": True}]


def throughput() -> None:
    steps = [pm.Metropolis, *OURS, EmptyStep]
    print_heading("Draws per second", "Draws", "Cores", *(step.__name__ for step in steps))
    lesson, changing = mh.normal_normal(), problems.change_point()
    alone = [sampler(lesson, step) for step in steps]
    # PyMC gives the other variables to NUTS.
    beside = [sampler(changing, partial(step, [changing["change"]])) for step in steps]
    cases = [("Lesson", alone, 1000), ("Lesson", alone, 20_000), ("Beside NUTS", beside, 1000)]
    for name, runs, draws in cases:
        for cores in (1, 2):
            peer, *ours = (
                2 * draws / measure_seconds(partial(run, draws, cores=cores))[0] for run in runs
            )
            print_row(name, draws, cores, peer, *(f"{rate / peer:.1f}x" for rate in ours))
    rates = [1e6 / measure_seconds(partial(run, 500_000))[0] for run in alone[1:]]
    print_row("Lesson", 500_000, 1, "not run", *rates)


def record_time(clock: list[float], **_: Any) -> None:
    clock.append(time.perf_counter())


def width() -> None:
    print_heading("Model", "Elements", "ms per draw", "Sweeps per draw", "Peak MB")
    for build in (problems.hierarchy, problems.random_walk, problems.hidden_markov):
        for size in (1000, 10_000, 100_000):
            model, clock = build(size, 5) if build is problems.hierarchy else build(size), []
            run = sampler(model, partial(mh.AdaptiveMetropolis, search=False))
            idata = run(50, tune=TUNE, chains=1, callback=partial(record_time, clock))
            tracemalloc.start()  # in a short run of its own, since tracing slows a scan far down
            run(5, tune=5, chains=1)
            peak = tracemalloc.get_traced_memory()[1] / 1e6
            tracemalloc.stop()
            sweeps = int(idata["sample_stats"]["mh_thin"].max())
            print_row(
                build.__name__.replace("_", " "),
                size,
                1e3 * np.median(np.diff(clock[TUNE:])),
                sweeps,
                peak,
            )


def draw(plot: Callable[[], Any]) -> None:
    plot().savefig(io.BytesIO())


def lesson() -> None:
    print_heading("Seconds, after a first call", "5000 rows", "A million rows")
    model, sizes = mh.normal_normal(), (5000, 1_000_000)
    mh.MetropolisHastings(model=model, compiled=True)  # the tours share its loops
    tours = {n: mh.tour(n, rng=1) for n in sizes}
    traces = {n: sampler(model, partial(mh.MetropolisHastings, thin=10))(n // 20) for n in sizes}
    actions: dict[str, Callable[[int], Any]] = {
        "tour": lambda n: mh.tour(n, rng=1),
        "tour with a RandomState": lambda n: mh.tour(n, rng=np.random.RandomState(1)),
        "tour with a proposal": lambda n: mh.tour(n, proposal=lambda x: pm.Laplace.dist(x, 1)),
        "ledger": lambda n: mh.ledger(traces[n]),
        "plot_tour": lambda n: draw(lambda: mh.plot_tour(tours[n])),
        "plot_iteration": lambda n: draw(lambda: mh.plot_iteration(tours[n], n)),
        "plot_tuning, with its tours": lambda n: draw(lambda: mh.plot_tuning(n=n, rng=1)),
        "animate, 50 frames": lambda n: mh.animate(tours[n])._repr_html_(),
    }
    for name, action in actions.items():
        action(5000)
        print_row(name, *(measure_seconds(partial(action, n))[0] for n in sizes))

    steps = {"ours": mh.MetropolisHastings}
    mh.compare(model, steps, draws=100, quiet=True)
    runs = [
        measure_seconds(partial(mh.compare, model, steps, draws=n // 4, quiet=True)) for n in sizes
    ]
    print_row("compare, one sampler", *(seconds for seconds, _ in runs))
    print_row(
        "plot_comparison",
        *(measure_seconds(lambda t=t: draw(lambda: mh.plot_comparison(t)))[0] for _, t in runs),
    )


FIRST_USE = """
import io, time, numpy as np, pymc as pm
started = time.perf_counter()
import pymc_mh_teach as mh
with pm.Model():
    {}
    {}
print(time.perf_counter() - started)
"""
LESSON = 'pm.Normal("y", pm.Normal("mu", 3, 1), 0.75, observed=6)'
SCALARS = '[pm.Normal(f"x{{i}}", np.sqrt(i + 0.5), np.sqrt(i + 1.5)) for i in range({})]'
MANY_STEPS = """
import psutil, numpy as np, pymc_mh_teach as mh
for count in range(220):
    model = mh.normal_normal(y=np.random.default_rng(count).normal(size=100))
    mh.MetropolisHastings(sigma=count + 1, model=model).step(model.initial_point())
    if count in (19, 219):
        print(psutil.Process().memory_info().rss / 1e6)
"""


def python(*arguments: str, directory: str) -> str:
    caches = {"PYTENSOR_FLAGS": f"base_compiledir={directory}"}
    options = {"env": os.environ | caches, "cwd": directory, "capture_output": True, "text": True}
    return subprocess.run([sys.executable, *arguments], check=True, **options).stdout


def time_cold_and_warm(*arguments: str) -> list[float]:
    """The seconds that a script prints, or else those of its whole process."""
    with tempfile.TemporaryDirectory() as directory:
        runs = [measure_seconds(partial(python, *arguments, directory=directory)) for _ in range(2)]
    return [float(printed) if arguments[0] == "-c" else seconds for seconds, printed in runs]


def start() -> None:
    print_heading("Seconds in a new process", "Cold cache", "Warm cache")
    steps = ["pm.Metropolis()", *(f"mh.{step.__name__}()" for step in OURS)]
    steps += ["mh.MetropolisHastings(compiled=True)", "mh.AdaptiveMetropolis(compiled=True)"]
    jobs = {
        f"pm.sample with {step}": (LESSON, f"pm.sample(step={step}, quiet=True)") for step in steps
    }
    jobs["plot_tour(tour(5000))"] = LESSON, "mh.plot_tour(mh.tour(5000)).savefig(io.BytesIO())"
    for count in (10, 200):
        jobs[f"a tour of {count} scalar variables"] = SCALARS.format(count), "mh.tour(10)"
    commands = {name: ("-c", FIRST_USE.format(*job)) for name, job in jobs.items()}
    commands["python -m pymc_mh_teach"] = "-m", "pymc_mh_teach"
    # In rounds, so that a slow minute of the machine hits all rows alike.
    rounds = [
        [time_cold_and_warm(*command) for command in commands.values()] for _ in range(ROUNDS)
    ]
    for name, seconds in zip(commands, np.median(rounds, axis=0), strict=True):
        print_row(name, *seconds)
    with tempfile.TemporaryDirectory() as directory:
        before, after = map(float, python("-c", MANY_STEPS, directory=directory).split())
    print(f"\n200 more steps, each on a new model with new data, added {after - before:.0f} MB.")


def main(description: str, *sections: Callable[[], None]) -> None:
    by_name = {section.__name__: section for section in sections}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("sections", nargs="*", help=", ".join(by_name))
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    for chosen in parser.parse_args().sections or by_name:
        by_name[chosen]()


if __name__ == "__main__":
    main(__doc__, race, throughput, width, lesson, start)
