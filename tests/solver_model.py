"""A black box whose posterior is known, for the tests of `sample`.

As a script, it kills itself during the run: python solver_model.py CHECKPOINT STAGE
"""

import os
import signal
import sys
import threading

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.compile.ops import wrap_py

import pymc_mh_teach as mh
from pymc_mh_teach.adaptive.warmup.schedule import Warmup
from pymc_mh_teach.runner.checkpoint import Checkpoint
from pymc_mh_teach.runner.run import Run

DESIGN, OBSERVED = np.array([[1.0, 0.5], [1.0, -1.0], [0.3, 2.0]]), np.array([1.0, -0.5, 2.0])
COVARIANCE = np.linalg.inv(DESIGN.T @ DESIGN / 0.25 + np.eye(2))
EXPECTED = {"x": (COVARIANCE @ DESIGN.T @ OBSERVED / 0.25, np.sqrt(np.diag(COVARIANCE)))}
QUIET = {"random_seed": 1, "progressbar": False}


class Solver:
    """Counts its calls. ``before`` is called at each, with the parameters."""

    __name__ = "solver"

    def __init__(self):
        self.calls, self.before, self.offset = [], None, 0.0

    def __call__(self, x):
        self.calls.append(threading.get_ident())
        if self.before:
            self.before(x)
        return DESIGN @ x + self.offset


def build_linear_model(solver, prior_sd=1.0, traced=False):
    with pm.Model(coords={"axis": ["east", "north"]}) as model:
        x = pm.Normal("x", 0, prior_sd, dims="axis")
        mean = wrap_py([pt.dvector], [pt.dvector])(solver)(x)
        pm.Deterministic("total", x.sum())
        if traced:
            pm.Deterministic("mean", mean)
        pm.Normal("y", mean, 0.5, observed=pm.Data("seen", OBSERVED))
    return model


def build_binary_model(solver, probability=0.4):
    """The same, with latent binary variables whose terms are cheap."""
    with build_linear_model(solver) as model:
        flag = pm.Bernoulli("flag", probability, shape=5)
        effect = pm.Normal("effect", 0, 1 + flag)
        pm.Bernoulli("found", (0.5 + flag / 2) * pt.sigmoid(effect), observed=[0, 1, 1, 0, 1])
    return model


def build_latent_model():
    """Compiled, with a latent block. Also returns the posterior of the groups' mean."""
    y = np.arange(45) % 3
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("group", pm.Normal("x"), shape=45), observed=y)
    precision = 1 + y.size / 2
    return model, {"x": (y.sum() / 2 / precision, precision**-0.5)}


def schedule_kill(stage, solver):
    """SIGKILL in the middle of a stage, or of a write that has already changed the file."""

    def kill(*_):
        print(len(solver.calls), flush=True)
        os.kill(os.getpid(), signal.SIGKILL)

    def kill_after(call_count):
        last = len(solver.calls) + call_count
        solver.before = solver.before or (lambda _: len(solver.calls) >= last and kill())

    def advance(warmup, sampler, original=Warmup.advance):
        if type(warmup.stages[warmup.index]).__name__ == stage:
            kill_after(150)
        original(warmup, sampler)

    def take_draws(run, count, original=Run.take_draws):
        if stage == "draws" and run.progress.draws:
            kill_after(300)
        original(run, count)

    def write(checkpoint, records, *arguments, original=Checkpoint.write):
        records = list(records)
        if stage == "write" and "draws" in dict(records):
            checkpoint.connection.execute("PRAGMA cache_size = 1")
            checkpoint.connection.set_trace_callback(lambda text: text == "COMMIT" and kill())
        original(checkpoint, records, *arguments)

    Warmup.advance, Run.take_draws, Checkpoint.write = advance, take_draws, write


if __name__ == "__main__":
    solver = Solver()
    schedule_kill(sys.argv[2], solver)
    mh.sample(300, model=build_linear_model(solver), checkpoint=sys.argv[1], **QUIET)
