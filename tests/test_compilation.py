"""A fixed rule decides which jobs are compiled, and the draws do not depend on it."""

import importlib.util
import itertools
import shutil
from functools import cache
from pathlib import Path

import models
import numpy as np
import pymc as pm
import pytensor
import pytest
from checks import assert_posterior, is_compiled, parametrize_steps, sample
from pytensor.link.numba.cache import NUMBA_CACHE_PATH, compile_numba_function_src

import pymc_mh_teach as mh
from pymc_mh_teach.adaptive.steps import AdaptiveStep
from pymc_mh_teach.backend import cache as disk_cache
from pymc_mh_teach.backend import jit
from pymc_mh_teach.step_method.base import StepMethod

PACKAGE = Path(mh.__file__).parent
# Read at collection, before conftest.py sets them to 0.
LIMITS = {cls: cls.max_uncompiled_transitions for cls in (StepMethod, AdaptiveStep)}


@pytest.fixture
def compiled_loops(monkeypatch):
    """Simulate a new installation, and return the loops that are compiled from now on."""
    for step_class, limit in LIMITS.items():
        monkeypatch.setattr(step_class, "max_uncompiled_transitions", limit)
    monkeypatch.setattr(jit, "is_cached", lambda name, key: False)
    monkeypatch.setattr(jit, "_COMPILED_LOOPS", loops := {})
    return loops


@cache
def build_curved_model():
    with pm.Model() as model:
        x, k = pm.Normal("x"), pm.Poisson("k", 3)
        pm.Normal("y", pm.HalfNormal("z", 3) - x**2 - k / 3, 0.3, observed=0)
    return model


def assert_same_run(actual, expected):
    for group in ("posterior", "sample_stats"):
        for name, values in expected[group].data_vars.items():
            np.testing.assert_array_equal(actual[group][name], values, err_msg=name)


@parametrize_steps
def test_draws_do_not_depend_on_when_compilation_happens(Step, compiled_loops, monkeypatch):
    def run(step):
        return sample(step, 20, tune=30, chains=1)

    with build_curved_model():
        steps = {10: Step(), 35: Step()}  # by the draw at which each is compiled
        expected = run(Step())
        assert not compiled_loops
        for draw, step in steps.items():
            compiled_loops.clear()
            is_large = map(draw.__le__, itertools.count())
            monkeypatch.setattr(step, "is_large_job", lambda *_, answers=is_large: next(answers))
            assert_same_run(run(step), expected)
            assert step.compiled and step.is_compiled
        assert_same_run(run(Step(compiled=True)), expected)


@parametrize_steps
def test_compiled_and_uncompiled_draws_match_in_hierarchical_model(Step):
    with models.grouped()[0]:
        runs = [sample(Step(compiled=c), 20, tune=20, chains=1) for c in (True, False)]
    assert_same_run(*runs)


@parametrize_steps
def test_lesson_compiles_no_loop(Step, compiled_loops):
    with mh.normal_normal():
        sample(Step(), 1000)
    assert not compiled_loops


def test_repeated_small_tours_compile_no_loop(compiled_loops):
    tables = [mh.tour(5000, rng=1) for _ in range(3)]
    assert tables[0].equals(tables[-1]) and not compiled_loops


LARGE_JOBS = {
    "long tour": lambda: mh.tour(200_000),
    "large thin": lambda: mh.MetropolisHastings(thin=1000),
    "explicit": lambda: mh.MetropolisHastings(compiled=True),
    "timed": lambda: mh.compare(steps={"ours": mh.MetropolisHastings}, draws=50),
    "many elements": lambda: mh.AdaptiveMetropolis(model=models.grouped()[0]),
}


@pytest.mark.parametrize("name", LARGE_JOBS)
def test_large_or_timed_job_is_compiled(name, compiled_loops):
    with mh.normal_normal():
        LARGE_JOBS[name]()
    assert compiled_loops


def test_long_chain_is_compiled_at_first_draw(compiled_loops):
    with mh.normal_normal() as model:
        step = mh.MetropolisHastings()
    step.setup_chain(1, 0, 1_000_000)
    step.stop_tuning()
    assert not compiled_loops
    step.step(model.initial_point())
    assert compiled_loops


def test_small_job_uses_cached_code(compiled_loops, monkeypatch):
    monkeypatch.setattr(jit, "is_cached", disk_cache.is_cached)
    with mh.normal_normal():
        mh.MetropolisHastings(compiled=True)
        compiled_loops.clear()  # as in a new process
        assert mh.MetropolisHastings().is_compiled
        assert not mh.MetropolisHastings(compiled=False).is_compiled


def test_compiles_with_disk_cache_disabled(compiled_loops, caplog):
    with pytensor.config.change_flags(numba__cache=False), pm.Model():
        pm.Normal("mu", 4.92, 0.6)
        step = mh.MetropolisHastings(compiled=True)
        assert step.is_compiled and is_compiled(step)
        assert_posterior(sample(step), models.lesson()[1])
    assert "plain Python" not in caplog.text


def test_cache_key_covers_compiled_files(tmp_path):
    def compute_digest():
        path = package / "backend" / "jit.py"
        spec = importlib.util.spec_from_file_location("pymc_mh_teach.backend.jit_copy", path)
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        return module.compute_source_digest()

    package = shutil.copytree(PACKAGE, tmp_path / PACKAGE.name)
    paths = [path for path in package.rglob("*.py") if "@jitable" in path.read_text()]
    assert package / "kernel.py" in paths
    # These have no such function, but compiled code uses their constants, types or intrinsics.
    paths += [package / "model" / "supports.py", package / "adaptive" / "structure" / "blocks.py"]
    paths += package.glob("backend/*.py")
    digests = [compute_digest()]
    for path in paths:
        path.write_text(path.read_text() + "# edited\n")
        digests.append(compute_digest())
    assert len(set(digests)) == len(digests)


def test_cache_repair_deletes_only_own_corrupt_entries(tmp_path, monkeypatch):
    monkeypatch.setattr(disk_cache, "CACHE_DIRECTORY", tmp_path)
    function = compile_numba_function_src("def run(): pass", "run", cache_key="own")
    own, foreign = (tmp_path / f"string.run-{key}.py312.nbi" for key in ("own", "foreign"))
    for path in (own, foreign):
        path.write_bytes(b"truncated")

    def load():
        if own.exists():
            raise EOFError
        return function

    assert disk_cache.try_compile(load, "a function") is function
    assert foreign.read_bytes() == b"truncated"


def test_lock_is_in_cache_directory():
    assert Path(disk_cache.get_compile_lock().lock_file).parent == NUMBA_CACHE_PATH
    assert disk_cache.try_compile(lambda: disk_cache.get_compile_lock().is_locked, "a function")
