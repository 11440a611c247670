"""Caches in memory and on disk are invalidated by a change of their inputs, and repaired."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import models
import numpy as np
import pymc as pm
import pytest
from checks import assert_moments, assert_posterior, is_compiled, sample

import pymc_mh_teach as mh
from pymc_mh_teach.backend import jit, loops, program

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("size", [3, 3000])
def test_detects_data_modified_in_place(size):
    readings = np.zeros(size)
    with pm.Model():
        pm.Data("data", readings).set_value(readings, borrow=True)
        pm.Normal("y", pm.Normal("mu"), observed=pm.modelcontext(None)["data"])
        step = mh.AdaptiveMetropolis()
        readings += 4
        assert_posterior(sample(step), {"mu": (4 * size / (size + 1), (size + 1) ** -0.5)})


def test_detects_data_modified_between_draws():
    center = np.zeros(1)
    with pm.Model() as model:
        pm.Data("center", center).set_value(center, borrow=True)
        pm.Normal("x", model["center"])
        step = mh.MetropolisHastings(sigma=1.0, thin=500, rng=1)
    point, _ = step.step(model.initial_point())
    center += 30
    assert step.step(point)[0]["x"] > 20


def test_tour_starts_at_current_initial_point():
    with pm.Model() as model:
        mu = pm.Normal("mu", pm.Data("center", 1.0))
        assert mh.tour(1).current[0] == 1
        pm.set_data({"center": 2.0})
        assert mh.tour(1).current[0] == 2
        model.set_initval(mu, 5.0)
        assert mh.tour(1).current[0] == 5


@pytest.mark.parametrize(("module", "name"), [(loops, "compile_loop"), (program, "_build_source")])
def test_compilation_error_falls_back_to_python(module, name, monkeypatch, caplog):
    monkeypatch.delattr(module, name)
    monkeypatch.setattr(jit, "_COMPILED_LOOPS", {})
    with pm.Model():
        pm.Normal("mu", 4.92, 0.6)
        step = mh.MetropolisHastings()
        assert is_compiled(step) == (module is loops)
        assert_posterior(sample(step), models.lesson()[1])
    assert caplog.text.count("runs as plain Python") == 1


@pytest.fixture
def run_python(tmp_path):
    """Runs a program on a copy of the package, with a cache of its own."""
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(mh.__file__).parent, tmp_path / "pymc_mh_teach", ignore=ignore)

    def run(program, flags="", expects_fallback=False, **environment):
        environment["PYTENSOR_FLAGS"] = f"base_compiledir={tmp_path / 'cache'},{flags}"
        command = [sys.executable, "-B", "-c", f"import pymc as pm, pymc_mh_teach as mh\n{program}"]
        options = {"cwd": tmp_path, "env": os.environ | environment, "text": True}
        process = subprocess.run(command, capture_output=True, **options)
        assert process.returncode == 0, process.stderr
        assert ("plain Python" in process.stderr) == expects_fallback, process.stderr
        return process.stdout

    return run


GROUPED = """
import numpy as np
rng = np.random.default_rng(0)
x, group = rng.normal(size=200), rng.integers(10, size=200)
with pm.Model():
    effect = pm.HalfNormal("spread") * pm.Normal("z", shape=10)
    sd = pm.math.exp(pm.Normal("growth") * x)  # by NumPy's loop, at another address each time
    pm.Normal("y", pm.Normal("slope") * x + effect[group], sd, observed=x)
    print(mh.tour(300, sigma=0.01, rng=1).ratio.tolist())  # the loop runs as Python
    mh.MetropolisHastings(compiled=True)
"""
# PyMC's own compiled code shares Ops with ours, and must still run. Its entries are not repaired.
WITH_PYMC = """
with pm.Model():
    pm.Multinomial("y", 12, pm.Dirichlet("w", np.ones(3)), observed=[9, 0, 3])
    pm.sample(5, tune=0, step=mh.MetropolisHastings(), chains=1, quiet=True)
"""


def test_cold_warm_and_corrupt_cache_give_same_draws(run_python, tmp_path):
    cold = run_python(GROUPED + WITH_PYMC)
    assert run_python(GROUPED + WITH_PYMC) == cold
    assert not list((tmp_path / "pymc_mh_teach").rglob("*.nb?"))  # so it can be read-only
    for index, file in enumerate(sorted(tmp_path.rglob("*.nb[ci]"))):
        file.write_bytes([b"", b"garbage", file.read_bytes()[:-40]][index % 3])
    assert run_python(GROUPED) == cold


def test_edit_after_import_applies_at_next_start(run_python):
    print_has_moved = "print(mh.tour(200_000, rng=1).current.nunique() > 1)"
    edit = """
import pathlib, pymc_mh_teach.kernel as kernel
source = pathlib.Path(kernel.__file__)
source.write_text(source.read_text().replace("u < alpha", "u < -1"))
"""
    assert (run_python(edit + print_has_moved), run_python(print_has_moved)) == (
        "True\n",
        "False\n",
    )


LESSON = """
model = mh.normal_normal()
for Step in (mh.MetropolisHastings, mh.MetropolisWithinGibbs, mh.AdaptiveMetropolis):
    step, point = Step(model=model, rng=1, compiled=True), model.initial_point()
    for _ in range(100):
        point = step.step(point)[0]
    step.stop_tuning()
    print(*((point := step.step(point)[0])["mu"] for _ in range(1000)))
"""


def assert_lesson_posteriors(output):
    chains = np.loadtxt(output.splitlines())
    assert len(chains) == 3
    for chain in chains:
        assert_moments(chain[None], 4.92, 0.6)


def test_runs_with_jit_disabled(run_python):
    assert_lesson_posteriors(run_python(LESSON, NUMBA_DISABLE_JIT="1"))


def test_failing_numba_import_falls_back_to_python(run_python, tmp_path):
    (tmp_path / "numba.py").write_text("raise ImportError('Numba needs an older NumPy')")
    assert_lesson_posteriors(run_python(LESSON, flags="linker=py", expects_fallback=True))
