"""A checkpoint loses no work, and is never taken for another run's."""

import json
import multiprocessing
import shutil
import signal
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from checks import assert_posterior, get_draws
from pytensor.compile.ops import wrap_py
from solver_model import (
    EXPECTED,
    OBSERVED,
    QUIET,
    Solver,
    build_binary_model,
    build_latent_model,
    build_linear_model,
)

import pymc_mh_teach as mh
from pymc_mh_teach.runner.cache import MAX_UNSAVED_COUNT

MAX_PROBE_CALLS = 7  # the latest point, 4 extremes and 2 non-finite points
TEST_DIRECTORY = Path(__file__).parent
SOLVER = Solver()
MODEL = build_linear_model(SOLVER)


@pytest.fixture(autouse=True)
def solver():
    SOLVER.__init__()
    return SOLVER


@pytest.fixture(scope="module")
def uninterrupted():
    SOLVER.__init__()  # this can come before `solver` has undone the last test's settings
    return mh.sample(300, model=MODEL, **QUIET)


def count_calls(idata):
    return int(idata["sample_stats"]["mh_calls"][:, -1].sum())


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.mh"


@pytest.fixture
def finished(path):
    mh.sample(20, model=MODEL, checkpoint=path, **QUIET)
    return path


@pytest.mark.parametrize("stage", ["ModeSearch", "SurrogateAdaptation", "draws", "write"])
@pytest.mark.slow
def test_killed_run_resumes_to_identical_draws(uninterrupted, solver, path, stage):
    command = [sys.executable, TEST_DIRECTORY / "solver_model.py", path, stage]
    killed = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    solver.calls.clear()
    idata = mh.sample(300, model=MODEL, checkpoint=path, **QUIET)
    np.testing.assert_array_equal(get_draws(idata, "x"), get_draws(uninterrupted, "x"))
    assert count_calls(idata) == count_calls(uninterrupted)
    repeated = int(killed.stdout) + len(solver.calls) - count_calls(uninterrupted)
    assert 0 <= repeated <= MAX_UNSAVED_COUNT + MAX_PROBE_CALLS


def test_resumes_from_repeated_interrupts(solver, path):
    options = QUIET | {"model": MODEL, "max_calls": 2500}
    expected, done = mh.sample(100, **options), None

    def before(_):
        if len(solver.calls) == 170:
            raise KeyboardInterrupt

    solver.before = before
    while done is None or len(solver.calls) == 170:
        solver.calls.clear()
        try:
            done = mh.sample(100, checkpoint=path, **options)
        except KeyboardInterrupt:
            continue
    np.testing.assert_array_equal(get_draws(done, "x"), get_draws(expected, "x"))


@pytest.mark.parametrize("is_serial_first", [True, False])
def test_warmup_resumes_with_and_without_executor(path, is_serial_first):
    """Pilot chains waste calls under an executor alone, which the replay must not depend on."""
    calls = []

    def log_likelihood(switch, x):
        calls.append(None)
        if len(calls) == interrupt_at:
            raise KeyboardInterrupt
        return -((x - switch) ** 2)

    with pm.Model(), ThreadPoolExecutor(1) as executor:
        inputs = pm.Bernoulli("switch", 0.5), pm.Normal("x")
        pm.Potential("fit", mh.wrap_function(log_likelihood, "(),()->()")(*inputs))
        interrupt_at = None
        expected = mh.sample(20, chains=1, **QUIET)
        warmup_calls = json.loads(expected["sample_stats"].attrs["warmup_calls"])
        interrupt_at = len(calls) + sum(warmup_calls.values()) - 50
        first, second = (None, executor) if is_serial_first else (executor, None)
        with pytest.raises(KeyboardInterrupt):
            mh.sample(20, chains=1, checkpoint=path, executor=first, **QUIET)
        resumed = mh.sample(20, chains=1, checkpoint=path, executor=second, **QUIET)
    np.testing.assert_array_equal(get_draws(resumed, "x"), get_draws(expected, "x"))


@pytest.mark.slow
def test_transient_solver_error_does_not_affect_resumed_run(uninterrupted, solver, path):
    solver.calls.clear()
    solver.before = lambda _: len(solver.calls) < 100 or 1 / 0
    with pytest.raises(ZeroDivisionError):
        mh.sample(300, model=MODEL, checkpoint=path, **QUIET)
    solver.before = None
    idata = mh.sample(300, model=MODEL, checkpoint=path, **QUIET)
    np.testing.assert_array_equal(get_draws(idata, "x"), get_draws(uninterrupted, "x"))


def test_more_draws_extend_run_and_fewer_need_no_calls(uninterrupted, solver, finished):
    for draws in (300, 120):
        solver.calls.clear()
        idata = mh.sample(draws, model=MODEL, checkpoint=finished, **QUIET)
        np.testing.assert_array_equal(
            get_draws(idata, "x"), get_draws(uninterrupted, "x")[:, :draws]
        )
    assert len(solver.calls) <= MAX_PROBE_CALLS


def test_resumes_without_random_seed(path):
    first, second = (mh.sample(n, model=MODEL, checkpoint=path, progressbar=False) for n in (9, 30))
    np.testing.assert_array_equal(get_draws(second, "x")[:, :9], get_draws(first, "x"))


def assert_rejected(path, pattern, **arguments):
    before = path.read_bytes()
    with pytest.raises(ValueError, match=pattern):
        mh.sample(30, checkpoint=path, **QUIET | {"model": MODEL} | arguments)
    assert path.read_bytes() == before


def test_rejects_checkpoint_of_another_run(solver, finished):
    assert_rejected(finished, "has variables", model=mh.normal_normal())
    assert_rejected(finished, "has chains: 4, and this run 2", chains=2)
    assert_rejected(finished, "has search: True", search=False)
    assert_rejected(finished, "another random_seed", random_seed=2)
    assert_rejected(finished, "have changed", model=build_linear_model(solver, prior_sd=1.1))
    assert_rejected(
        finished, "data of 'y' have changed", model=pm.do(MODEL, {"seen": OBSERVED + 1e-9})
    )
    solver.offset = 1e-3
    assert_rejected(finished, "have changed")
    solver.before = lambda _: 1 / 0
    assert_rejected(finished, "now raises ZeroDivisionError")


def test_rejects_changed_compiled_likelihood(path):
    mh.sample(20, model=mh.normal_normal(), checkpoint=path, **QUIET)
    assert_rejected(path, "have changed", model=mh.normal_normal(sd=0.8))


def test_rejects_corrupt_or_foreign_file(finished):
    whole = finished.read_bytes()
    middle = whole.rindex(b"mh_accepted.npy")
    flipped = whole[:middle] + b"'" + whole[middle + 1 :]
    for content in (b"", b"mu,sd\n1,2\n" * 50, whole[: len(whole) // 2], whole[:-10], flipped):
        finished.write_bytes(content)
        assert_rejected(finished, r"damaged|not a checkpoint|empty")
    for change, pattern in [
        ("DELETE FROM chunks WHERE kind = 'draws'", "damaged"),
        ("PRAGMA user_version = 3", "has format 3.*Upgrade"),
    ]:
        finished.write_bytes(whole)
        with closing(sqlite3.connect(finished, isolation_level=None)) as connection:
            connection.execute(change)
        assert_rejected(finished, pattern)


def test_rejects_locked_file(solver, finished):
    def start_another(_):
        solver.before = None
        with pytest.raises(ValueError, match="in use by another run"):
            mh.sample(30, model=MODEL, checkpoint=finished, **QUIET)
        # The lock must still hold, against other processes too.
        code = f"import sqlite3; sqlite3.connect({str(finished)!r}, 0).execute('VACUUM')"
        solver.other = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)

    solver.before = start_another
    mh.sample(30, model=MODEL, checkpoint=finished, **QUIET)
    assert "locked" in solver.other.stderr


def test_loads_draws_of_running_job_without_calls(solver, path):
    model, loaded = build_linear_model(solver, traced=True), []
    first = mh.sample(20, model=model, checkpoint=path, **QUIET)

    def load(_):
        solver.before, call_count = None, len(solver.calls)
        loaded.append(mh.load_checkpoint(path, model=model))
        assert len(solver.calls) == call_count

    solver.before = load
    mh.sample(30, model=model, checkpoint=path, **QUIET)
    for name in ("x", "mean", "total"):
        np.testing.assert_array_equal(get_draws(loaded[0], name), get_draws(first, name))
    with pytest.raises(ValueError, match=r"run\.mh.*has variables"):
        mh.load_checkpoint(path, model=mh.normal_normal())


def test_loads_format_1_without_modifying_it(path):
    shutil.copy(TEST_DIRECTORY / "checkpoints" / "format_1_draws.mh", path)
    content, stored = path.read_bytes(), np.load(TEST_DIRECTORY / "checkpoints/format_1_draws.npy")
    np.testing.assert_array_equal(get_draws(mh.load_checkpoint(path, model=MODEL), "x"), stored)
    assert path.read_bytes() == content
    shutil.copy(TEST_DIRECTORY / "checkpoints" / "format_1_fit.mh", path)
    with pytest.raises(ValueError, match="has no draws yet"):
        mh.load_checkpoint(path, model=MODEL)


def build_bounded_model(upper_bound):
    with pm.Model() as model:
        mu = pm.Normal("mu", 0, 10)
        pm.Normal("y", mu, 1, observed=3.0)
        if upper_bound:
            pm.Potential("bound", pt.switch(mu < upper_bound, 0, -np.inf))
    return model


@pytest.mark.parametrize(("old_bound", "new_bound"), [(2.0, 10.0), (None, 50.0), (50.0, None)])
def test_rejects_changed_constraint_that_stored_points_satisfy(path, old_bound, new_bound):
    mh.sample(20, model=build_bounded_model(old_bound), checkpoint=path, **QUIET)
    assert_rejected(path, "'bound' have changed", model=build_bounded_model(new_bound))


def test_rejects_changed_noisy_likelihood_and_resumes_unchanged_one(path):
    rng, center = np.random.default_rng(1), [0.0]
    estimate = wrap_py([pt.dscalar], [pt.dscalar])(
        lambda mu: np.array(rng.normal(-2 * (mu - center[0]) ** 2, 0.3))
    )
    with pm.Model() as model:
        pm.Potential("likelihood", estimate(pm.Normal("mu")))
    for draws in (10, 20):
        mh.sample(draws, model=model, checkpoint=path, **QUIET)
    center[0] = 2.0
    assert_rejected(path, "have changed", model=model)


def test_warm_up_that_cannot_be_replayed_resumes_from_its_snapshot(solver, path, monkeypatch):
    """As after an upgrade of the package, or on a processor that rounds differently."""

    def interrupt(_):
        if len(solver.calls) == 1500:
            raise KeyboardInterrupt

    solver.before = interrupt
    with pytest.raises(KeyboardInterrupt):
        mh.sample(500, model=MODEL, checkpoint=path, **QUIET)
    solver.before = None
    monkeypatch.setattr(np.random, "default_rng", build_other_rng)
    idata = mh.sample(500, model=MODEL, checkpoint=path, progressbar=False)
    assert_posterior(idata, EXPECTED, 800)
    assert count_calls(idata) >= len(solver.calls) - MAX_PROBE_CALLS - 1


def build_other_rng(seed=None):
    is_rng = isinstance(seed, np.random.Generator)
    return seed if is_rng else np.random.Generator(np.random.PCG64(seed).jumped())


def test_one_of_two_concurrent_runs_creates_the_file(path):
    model, context = mh.normal_normal(), multiprocessing.get_context("fork")
    mh.sample(10, model=model, **QUIET)  # compile before the fork
    barrier, outcomes = context.Barrier(2), context.Queue()

    def run():
        barrier.wait()
        try:
            mh.sample(10, model=model, checkpoint=path, **QUIET)
            outcomes.put("finished")
        except Exception as error:
            outcomes.put(type(error).__name__)

    for process in [context.Process(target=run) for _ in range(2)]:
        process.start()
    results = sorted(outcomes.get(timeout=300) for _ in range(2))
    assert results in (["ValueError", "finished"], ["finished", "finished"])
    mh.sample(20, model=model, checkpoint=path, **QUIET)


def test_leftover_journal_does_not_corrupt_new_file(uninterrupted, finished):
    journal = finished.with_name("run.mh-journal")
    with closing(sqlite3.connect(finished, isolation_level=None)) as connection:
        connection.executescript("PRAGMA cache_size = 1; BEGIN; UPDATE chunks SET content = 0")
        content = journal.read_bytes()
    finished.unlink()
    journal.write_bytes(content)
    for draws in (20, 300):
        idata = mh.sample(draws, model=MODEL, checkpoint=finished, **QUIET)
    np.testing.assert_array_equal(get_draws(idata, "x"), get_draws(uninterrupted, "x"))


def test_symbolic_link_is_followed(path):
    path.symlink_to(destination := path.with_name("destination.mh"))
    mh.sample(10, model=MODEL, checkpoint=path, **QUIET)
    assert path.is_symlink() and destination.stat().st_size


@contextmanager
def limit_file_size(page_count):
    """SQLite then reports a full disk."""

    def connect(*arguments, original=sqlite3.connect, **options):
        connection = original(*arguments, **options)
        connection.execute(f"PRAGMA max_page_count = {page_count}")
        return connection

    with mock.patch("sqlite3.connect", connect):
        yield


def test_full_disk_is_reported_and_loses_nothing(uninterrupted, path):
    with limit_file_size(20), pytest.raises(OSError, match=r"run\.mh.*disk is full.*intact"):
        mh.sample(300, model=MODEL, checkpoint=path, **QUIET)
    idata = mh.sample(300, model=MODEL, checkpoint=path, **QUIET)
    np.testing.assert_array_equal(get_draws(idata, "x"), get_draws(uninterrupted, "x"))


def test_large_record_is_split_into_chunks(solver, path, monkeypatch):
    monkeypatch.setattr("pymc_mh_teach.runner.checkpoint.CHUNK_BYTES", 1000)
    options = QUIET | {"model": build_linear_model(solver, traced=True), "checkpoint": path}
    first, second = (mh.sample(100, **options) for _ in range(2))
    np.testing.assert_array_equal(get_draws(first, "mean"), get_draws(second, "mean"))
    with closing(sqlite3.connect(path)) as connection:
        assert connection.execute("SELECT max(length(content)) FROM chunks").fetchone() == (1000,)


@pytest.mark.parametrize("stage", ["search", "fit", "draws"])
def test_format_1_resumes(path, stage):
    shutil.copy(TEST_DIRECTORY / "checkpoints" / f"format_1_{stage}.mh", path)
    for draws in (100, 500):  # the second reads what the first migrated
        idata = mh.sample(draws, model=MODEL, checkpoint=path, progressbar=False)
    assert_posterior(idata, EXPECTED, 800)
    if stage == "draws":
        stored = np.load(TEST_DIRECTORY / "checkpoints" / "format_1_draws.npy")
        np.testing.assert_array_equal(get_draws(idata, "x")[:, : stored.shape[1]], stored)


def test_format_1_returns_finished_draws_without_sampling(solver, path):
    shutil.copy(TEST_DIRECTORY / "checkpoints" / "format_1_draws.mh", path)
    stored = np.load(TEST_DIRECTORY / "checkpoints" / "format_1_draws.npy")
    idata = mh.sample(stored.shape[1], model=MODEL, checkpoint=path, progressbar=False)
    np.testing.assert_array_equal(get_draws(idata, "x"), stored)
    assert len(solver.calls) <= MAX_PROBE_CALLS


def test_failed_migration_leaves_file_intact(path):
    shutil.copy(TEST_DIRECTORY / "checkpoints" / "format_1_draws.mh", path)
    content = path.read_bytes()
    with mock.patch("numpy.savez", side_effect=MemoryError), pytest.raises(MemoryError):
        mh.sample(500, model=MODEL, checkpoint=path, progressbar=False)
    assert path.read_bytes() == content


def test_format_1_with_another_term_layout_resumes(path):
    """The stored run gave each parameter check terms of its own."""
    shutil.copy(TEST_DIRECTORY / "checkpoints" / "format_1_flags.mh", path)
    options = QUIET | {"chains": 2, "search": False, "model": build_binary_model(SOLVER)}
    assert_rejected(path, "have changed", **options | {"model": build_binary_model(SOLVER, 0.41)})
    stored = np.load(TEST_DIRECTORY / "checkpoints" / "format_1_flags.npy")
    for draws in (50, 1000):
        idata = mh.sample(draws, checkpoint=path, **options)
        np.testing.assert_array_equal(get_draws(idata, "x")[:, : stored.shape[1]], stored)
    assert_posterior(idata, EXPECTED, 400)


@pytest.mark.parametrize("name", ["surrogate", "latent"])
def test_stored_format_2_resumes(path, name):
    shutil.copy(TEST_DIRECTORY / "checkpoints" / f"format_2_{name}.mh", path)
    stored = np.load(TEST_DIRECTORY / "checkpoints" / f"format_2_{name}.npy")
    model, expected = build_latent_model() if name == "latent" else (MODEL, EXPECTED)
    idata = mh.sample(chains=2, model=model, checkpoint=path, progressbar=False)
    np.testing.assert_array_equal(get_draws(idata, "x")[:, : stored.shape[1]], stored)
    assert_posterior(idata, expected, 400)
