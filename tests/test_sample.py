"""`sample`: correct draws on any executor, stopping criteria, and errors."""

import json
import logging
import os
import signal
import threading
import time
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing
from multiprocessing import get_context
from types import SimpleNamespace

import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from checks import assert_average, assert_moments, assert_posterior, get_draws, sample
from distributed import Client, LocalCluster
from pytensor.compile.ops import wrap_py
from scipy import stats
from solver_model import DESIGN, EXPECTED, OBSERVED, QUIET, Solver, build_linear_model

import pymc_mh_teach as mh
from pymc_mh_teach.model.target import Target
from pymc_mh_teach.runner.cache import EvaluationCache
from pymc_mh_teach.runner.checkpoint import Checkpoint
from pymc_mh_teach.runner.result import describe_convergence
from pymc_mh_teach.runner.workers import Workers

SOLVER = Solver()
MODEL = build_linear_model(SOLVER)


@pytest.fixture(autouse=True)
def solver():
    vars(SOLVER).clear()
    SOLVER.__init__()
    return SOLVER


@pytest.fixture(scope="module")
def serial():
    return mh.sample(300, model=MODEL, **QUIET)


def assert_same_result(idata, expected):
    for group in ("posterior", "sample_stats"):
        for name in set(expected[group].data_vars) - {"mh_calls"}:  # prefetching wastes some
            np.testing.assert_array_equal(idata[group][name], expected[group][name])


def call_black_box(function, *inputs):
    return wrap_py([value.type for value in inputs], [pt.dscalar])(function)(*inputs)


def test_result_is_correct_and_matches_pm_sample_layout(solver):
    idata = mh.sample(model=MODEL, **QUIET)
    assert idata["sample_stats"]["mh_calls"][:, -1].sum() == len(solver.calls)
    assert_posterior(idata, EXPECTED, 2000)
    exact = stats.multivariate_normal.logpdf(OBSERVED, cov=DESIGN @ DESIGN.T + 0.25 * np.eye(3))
    log_evidence, error = mh.evidence(idata)
    assert abs(log_evidence - exact) < 4.5 * error < 0.1
    np.testing.assert_allclose(get_draws(idata, "total"), get_draws(idata, "x").sum(axis=-1))
    assert len(np.unique(get_draws(idata, "x")[:, 0, 0])) == 4
    from_pm_sample = sample(mh.AdaptiveMetropolis(model=MODEL), 5, model=MODEL)
    for group in ("posterior", "sample_stats", "observed_data"):
        assert set(idata[group].data_vars) - {"lp"} == set(from_pm_sample[group].data_vars)
        for name, values in from_pm_sample[group].data_vars.items():
            assert (idata[group][name].dims, idata[group][name].dtype) == (
                values.dims,
                values.dtype,
            )
    last_point = {"x": get_draws(idata, "x")[0, -1]}
    lp = MODEL.compile_logp(mode="FAST_COMPILE")(last_point)
    assert idata["sample_stats"]["lp"][0, -1] == pytest.approx(lp)
    assert list(idata["posterior"]["axis"].values) == ["east", "north"]


def test_serial_run_wastes_no_call_and_gives_the_draws_of_an_executor():
    """Under a sweep, most speculative calls are wasted."""
    calls = []

    def log_likelihood(switch, x):
        calls.append(None)
        return -((x - switch) ** 2)

    with pm.Model():
        inputs = pm.Bernoulli("switch", 0.5), pm.Normal("x")
        pm.Potential("fit", call_black_box(log_likelihood, *inputs))
        without_executor = mh.sample(50, chains=1, search=False, **QUIET)
        serial_count = len(calls)
        with ThreadPoolExecutor(1) as executor:
            prefetched = mh.sample(50, chains=1, search=False, executor=executor, **QUIET)
    assert_same_result(prefetched, without_executor)
    assert without_executor["sample_stats"]["mh_calls"][0, -1] == serial_count
    assert serial_count < len(calls) - serial_count


def test_batches_use_more_workers_than_chains(monkeypatch):
    sizes = []

    def evaluate(cache, requests, original=EvaluationCache._evaluate):
        sizes.append(len(requests))
        return original(cache, requests)

    monkeypatch.setattr(EvaluationCache, "_evaluate", evaluate)
    with ThreadPoolExecutor(1) as executor:
        mh.sample(model=MODEL, executor=executor, **QUIET)
    assert sum(sizes) / np.ceil(np.array(sizes) / 32).sum() > 20


@pytest.mark.parametrize("threads", [1, 3, 32])
def test_threads_give_serial_draws(serial, solver, threads):
    solver.lock, solver.before = threading.Lock(), lambda _: time.sleep(1e-5)  # no pickling here
    with ThreadPoolExecutor(threads) as executor:
        assert_same_result(mh.sample(300, model=MODEL, executor=executor, **QUIET), serial)
    assert len(set(solver.calls)) > threads / 2


def test_processes_give_serial_draws_and_receive_model_once(serial):
    class CountingExecutor(ProcessPoolExecutor):
        calls = payload_count = 0

        def submit(self, work, token, request, payload, round_index):
            self.calls += 1
            self.payload_count += payload is not None
            return super().submit(work, token, request, payload, round_index)

    with CountingExecutor(2, mp_context=get_context("spawn")) as executor:
        assert_same_result(mh.sample(300, model=MODEL, executor=executor, **QUIET), serial)
    # A few payloads go to the worker that has one already, and how many depends on the timing.
    assert 1 <= executor.payload_count <= executor.calls / 50


@pytest.mark.slow
def test_cluster_gives_serial_draws_after_worker_crash(tmp_path):
    class CrashingSolver:
        __name__, calls = "fragile", 0

        def __init__(self, flag):
            self.flag, self.process, self.design = flag, os.getpid(), DESIGN

        def __call__(self, x):
            self.calls += os.getpid() != self.process
            if self.calls == 100 and not self.flag.exists():
                self.flag.touch()
                os.kill(os.getpid(), 9)
            return self.design @ x

    model, options = (
        build_linear_model(CrashingSolver(tmp_path / "killed")),
        QUIET | {"max_calls": 1200},
    )
    expected = mh.sample(50, model=model, **options)
    settings = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.CRITICAL}
    cluster = LocalCluster(n_workers=2, threads_per_worker=2, **settings)
    with cluster, Client(cluster) as client:
        idata = mh.sample(50, model=model, executor=client.get_executor(), **options)
    assert (tmp_path / "killed").exists()
    assert_same_result(idata, expected)


def two_modes():
    x = pm.Normal("x", 1, 2)
    pm.Potential("fit", call_black_box(lambda x: -0.5 * ((x * x - 4) / 0.3) ** 2, x))
    grid = np.linspace(-4, 4, 4001)
    return grid, stats.norm.pdf(grid, 1, 2) * stats.norm.pdf(grid**2, 4, 0.3)


def discrete_and_continuous():
    x, n = pm.Normal("x"), pm.Poisson("n", 3)
    pm.Potential("fit", call_black_box(lambda x, n: -0.5 * (x + n - 5.0) ** 2, x, n))
    grid, counts = np.linspace(-6, 6, 1201), np.arange(30)[:, None]
    fit = stats.poisson.pmf(counts, 3) * stats.norm.pdf(grid + counts, 5)
    return grid, stats.norm.pdf(grid) * fit.sum(axis=0)


def simulator():
    x = pm.Normal("x")
    pm.Simulator("y", lambda rng, x, size: rng.normal(x, 0.5, size), x, epsilon=1.0, observed=[2.0])
    grid = np.linspace(-6, 6, 1201)
    return grid, stats.norm.pdf(grid) * stats.norm.pdf(grid, 2, np.sqrt(1.25))


def two_black_boxes():
    x, z = pm.Normal("x"), pm.Normal("z")
    pm.Potential("first", call_black_box(lambda x: -0.5 * (x - 2) ** 2, x))
    pm.Potential("second", call_black_box(lambda x, z: -0.5 * (x - z) ** 2, x, z))
    grid = np.linspace(-6, 6, 1201)
    return grid, stats.norm.pdf(grid) * stats.norm.pdf(grid, 2) * stats.norm.pdf(grid, 0, 2**0.5)


def black_box_hierarchy():
    effect = pm.Normal("effect", pm.Normal("x"), pm.HalfNormal("spread"), shape=5)
    pm.Potential(
        "fit", call_black_box(lambda effect: -0.5 * np.sum((effect - np.arange(5)) ** 2), effect)
    )


def compiled_hierarchy():
    pm.Normal("y", pm.Normal("effect", pm.Normal("x"), 1, shape=50), 1, observed=np.ones(50))
    grid = np.linspace(-6, 6, 1201)
    return grid, stats.norm.pdf(grid) * stats.norm.pdf(grid, 1, 0.2)


@pytest.mark.parametrize(
    "build", [two_modes, discrete_and_continuous, simulator, two_black_boxes, compiled_hierarchy]
)
@pytest.mark.slow
def test_model_is_correct_on_threads_and_after_resume(build, tmp_path):
    with pm.Model(), ThreadPoolExecutor(4) as executor:
        grid, density = build()
        idata = mh.sample(600, **QUIET)
        options = QUIET | {"executor": executor, "checkpoint": tmp_path / "run"}
        mh.sample(50, **options)
        extended = mh.sample(150, **options)
    mean = np.average(grid, weights=density)
    sd = np.sqrt(np.average((grid - mean) ** 2, weights=density))
    assert_moments(get_draws(idata, "x"), mean, sd, 600)
    np.testing.assert_array_equal(get_draws(extended, "x"), get_draws(idata, "x")[:, :150])


@pytest.mark.slow
def test_pseudo_marginal_likelihood_is_exact_and_resumes(tmp_path):
    rng = np.random.default_rng(1)
    with pm.Model():
        k = pm.Binomial("k", 3, 0.5)
        pm.Potential("fit", call_black_box(lambda k: rng.normal(-((0.4 * k) ** 2) / 2, 0.4 * k), k))
        mh.sample(100, checkpoint=tmp_path / "run", **QUIET)
        idata = mh.sample(1500, checkpoint=tmp_path / "run", **QUIET)
    assert_moments(get_draws(idata, "k"), 1.5, np.sqrt(0.75))


def test_forked_workers_have_independent_noise(tmp_path):
    def fit(x):
        with open(tmp_path / str(os.getpid()), "a") as file:
            print(noise := np.random.random(), file=file)  # noqa: NPY002
        return noise - x * x

    with pm.Model(), ProcessPoolExecutor(2, mp_context=get_context("fork")) as executor:
        pm.Potential("fit", call_black_box(fit, pm.Normal("x")))
        mh.sample(50, executor=executor, search=False, **QUIET)
    noise = np.concatenate([np.loadtxt(file, ndmin=1) for file in tmp_path.iterdir()])
    assert len(set(noise)) == len(noise) > 200


def test_expensive_compiled_likelihood_runs_on_executor():
    class CountingExecutor(ThreadPoolExecutor):
        tasks = 0

        def submit(self, *arguments):
            self.tasks += 1
            return super().submit(*arguments)

    times = np.linspace(0, 1, 300_000)
    with pm.Model(), CountingExecutor(2) as executor:
        pm.Normal("y", pt.sin(pm.Normal("x") * times), 100, observed=np.sin(times))
        options = QUIET | {"max_calls": 400}
        assert_same_result(mh.sample(20, executor=executor, **options), mh.sample(20, **options))
    assert executor.tasks > 200


@pytest.mark.parametrize("budget", [300, 700, 2000, 5000])
def test_max_calls_is_respected_and_used(solver, budget, caplog):
    idata = mh.sample(10**6, model=MODEL, max_calls=budget, **QUIET)
    assert 0.95 * budget < len(solver.calls) <= budget
    assert get_draws(idata, "x")[..., 0].size > 0.25 * budget
    assert "max_calls ended the run" in caplog.text
    assert ("cut the mode search" in caplog.text) == (budget < 1000)
    assert_posterior(idata, EXPECTED, budget / 30)


@pytest.mark.parametrize("build", [discrete_and_continuous, simulator, black_box_hierarchy])
def test_max_calls_reserves_calls_for_draws_of_swept_model(build):
    with pm.Model():
        build()
        idata = mh.sample(10**6, max_calls=5000, **QUIET)
    calls = idata["sample_stats"]["mh_calls"].sum("chain")
    assert calls[0] < 4200 < 4800 < calls[-1] <= 5000


def test_compiled_model_respects_max_calls():
    idata = mh.sample(10**6, model=mh.normal_normal(), max_calls=4e3, **QUIET)
    assert 3800 < idata["sample_stats"]["mh_calls"][:, -1].sum() <= 4000
    assert_posterior(idata, {"mu": (4.92, 0.6)})


@pytest.mark.parametrize("budget", [1, 10, 30])
def test_raises_if_max_calls_gives_no_draw(solver, budget):
    with pytest.raises(ValueError, match=rf"max_calls={budget} is too small.*Allow at least"):
        mh.sample(model=MODEL, max_calls=budget, **QUIET)
    assert len(solver.calls) <= budget


def test_black_box_deterministics_run_on_executor_and_are_counted(solver):
    with ThreadPoolExecutor(4) as executor:
        model = build_linear_model(solver, traced=True)
        idata = mh.sample(model=model, executor=executor, max_calls=3000, **QUIET)
    assert 2900 < idata["sample_stats"]["mh_calls"][:, -1].sum() <= len(solver.calls) <= 3000
    assert solver.calls.count(threading.get_ident()) <= 2
    np.testing.assert_allclose(get_draws(idata, "mean"), get_draws(idata, "x") @ DESIGN.T)


def test_deterministic_of_black_box_costs_no_call(serial, solver):
    solver.calls.clear()
    idata = mh.sample(300, model=build_linear_model(solver, traced=True), **QUIET)
    np.testing.assert_allclose(get_draws(idata, "mean"), get_draws(serial, "x") @ DESIGN.T)
    chain_count = 4  # each may begin at a point of the warm-up
    assert len(solver.calls) <= serial["sample_stats"]["mh_calls"][:, -1].sum() + chain_count


def test_var_names_selects_variables():
    idata = mh.sample(20, model=MODEL, var_names=["total"], **QUIET)
    assert list(idata["posterior"].data_vars) == ["total"]


def test_redirected_progress_has_line_for_each_stage(capsys):
    idata = mh.sample(200, model=MODEL, random_seed=1)
    stages = [line.partition(":")[0] for line in capsys.readouterr().out.splitlines()]
    assert {"searching for modes", "fitting a surrogate", "drawing", "done"} <= set(stages)
    calls = json.loads(idata["sample_stats"].attrs["warmup_calls"])
    assert 0 < calls["fitting a surrogate"] < idata["sample_stats"]["mh_calls"][:, 0].sum()


def test_warns_once_if_threads_use_one_core(caplog):
    workers = Workers(SimpleNamespace(is_batched=False), None)
    for seconds in ([0.1, 2.0], [9.0, 7.0], [2.0, 2.0]):
        workers._report_load(np.array(seconds))
    workers.close()
    assert caplog.text.count("use only one core") == 1


def test_stops_at_target_ess(caplog):
    idata = mh.sample(10**6, model=MODEL, target_ess=1500, **QUIET)
    sizes = az.ess(idata)["x"], az.ess(idata, method="tail", prob=(0.05, 0.95))["x"]
    assert 1500 <= np.min(sizes) < 2000
    assert "target_ess" not in caplog.text and "max_calls" not in caplog.text
    mh.sample(100, model=MODEL, target_ess=1500, **QUIET)
    assert "short of target_ess. Raise draws" in caplog.text


def test_warns_on_stuck_variable_after_early_stop(caplog):
    with pm.Model():
        k = pm.Bernoulli("k", 0.5, shape=10, initval=np.arange(10) % 2)
        pm.Potential("constraint", pt.switch(pt.eq(k.sum(), 5), 0, -np.inf))
        pm.Normal("x")
        idata = mh.sample(10**6, target_ess=400, search=False, **QUIET)
    assert get_draws(idata, "x").shape[1] < 10**4
    assert "never moved" in caplog.text


def raise_at_call(solver, call, error):
    def before(x):
        if len(solver.calls) == call:
            solver.failing_point = x.copy()
            raise error

    solver.before = before


def test_error_has_parameters_and_finished_draws(serial, solver):
    raise_at_call(
        solver, serial["sample_stats"]["mh_calls"][:, -1].sum() - 10, FloatingPointError("stiff")
    )
    with ThreadPoolExecutor(1) as executor, pytest.raises(FloatingPointError) as caught:
        mh.sample(300, model=MODEL, executor=executor, **QUIET)
    np.testing.assert_array_equal(caught.value.parameters["x"], solver.failing_point)
    assert repr(float(solver.failing_point[0])) in caught.value.__notes__[0]
    finished = get_draws(caught.value.idata, "x")
    assert finished.shape[1] > 100
    np.testing.assert_array_equal(finished, get_draws(serial, "x")[:, : finished.shape[1]])


@pytest.mark.parametrize("Step", [mh.MetropolisHastings, mh.AdaptiveMetropolis])
@pytest.mark.parametrize("call", [1, 1900])
def test_error_under_pm_sample_has_constrained_parameters(Step, call):
    seen = []

    def fit(rate):
        seen.append(float(rate))
        if len(seen) == call:
            raise ZeroDivisionError("no flow")
        return -rate

    with pm.Model(), pytest.raises(ZeroDivisionError, match="raised this at rate = ") as caught:
        pm.Potential("fit", call_black_box(fit, pm.Exponential("rate", 0.5)))
        sample(Step())
    assert caught.value.parameters == {"rate": pytest.approx(seen[-1])}


def test_interrupt_returns_finished_draws(serial, solver, caplog):
    raise_at_call(solver, serial["sample_stats"]["mh_calls"][:, -1].sum() - 10, KeyboardInterrupt())
    assert 100 < get_draws(mh.sample(300, model=MODEL, **QUIET), "x").shape[1] < 300
    assert "Interrupted after" in caplog.text


def test_broken_executor_in_search_raises_and_resumes(serial, tmp_path):
    class FailingExecutor(ThreadPoolExecutor):
        tasks = 0

        def submit(self, *arguments):
            self.tasks += 1
            if self.tasks > 200:
                raise BrokenExecutor("a worker died")
            return super().submit(*arguments)

    options = QUIET | {"model": MODEL, "checkpoint": tmp_path / "run"}
    with FailingExecutor(2) as executor, pytest.raises(BrokenExecutor) as caught:
        mh.sample(300, executor=executor, **options)
    assert caught.value.idata is None
    assert_same_result(mh.sample(300, **options), serial)


def test_worker_crash_reports_parameters():
    def log_likelihood(x, parent_id=os.getpid()):  # noqa: B008
        if os.getpid() != parent_id and x > 1:
            os.kill(os.getpid(), signal.SIGKILL)
        return -x * x

    with pm.Model(), ProcessPoolExecutor(1, mp_context=get_context("fork")) as executor:
        pm.Potential("fit", call_black_box(log_likelihood, pm.Normal("x")))
        with pytest.raises(BrokenExecutor) as caught:
            mh.sample(executor=executor, **QUIET)
    assert caught.value.parameters["x"] > 1
    assert "A worker crashed" in caught.value.__notes__[0]


def test_search_examines_initvals_of_every_chain():
    """The narrow mode has half of the mass, in a basin that draws from the prior do not hit."""
    with pm.Model():
        x = pm.Normal("x", 6, 10)
        parts = [pm.logp(pm.Normal.dist(*mode), x) for mode in [(0, 1), (12, 0.001)]]
        pm.Potential("fit", pt.logaddexp(*parts))
        idata = mh.sample(chains=2, initvals=[{"x": 0.0}, {"x": 12.0}], **QUIET)
    masses = stats.norm.pdf([0, 12], 6, np.hypot(10, [1, 0.001]))
    assert_average(get_draws(idata, "x") > 8, masses[1] / masses.sum())


def test_search_effort_grows_with_chain_count(solver):
    """One search serves all chains, and must find modes as reliably as independent ones."""
    counts = []
    for chains in (1, 4):
        points = []
        solver.before = lambda x, points=points: points.append(x.copy())
        mh.sample(1, model=MODEL, chains=chains, **QUIET)
        mean, sd = EXPECTED["x"]
        counts.append((np.abs((points - mean) / sd).max(axis=1) > 6).sum())
    assert counts[1] > 2.5 * counts[0]


def test_warns_on_model_error_in_search(solver, caplog):
    solver.before = lambda x: x[1] > -1.7 or 1 / 0
    mh.sample(5, model=MODEL, **QUIET)
    assert "log density of -inf. The last was ZeroDivisionError" in caplog.text


def test_progress_shows_stage_calls_ess_and_time(capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("rich._console", None)
    monkeypatch.setattr("pymc_mh_teach.runner.progress.REFRESH_SECONDS", 0.002)
    mh.sample(200, model=MODEL, random_seed=1)
    shown = capsys.readouterr().out
    for pattern in [
        "searching for modes: ",
        "drawing: ",
        " calls, ",
        " calls/s, ESS ",
        "0:00:00 left",
    ]:
        assert pattern in shown


def test_deterministics_match_their_formulas():
    with pm.Model():
        x, offset = pm.HalfNormal("x", shape=(2, 3)), pm.Data("offset", 1.0)
        pm.Deterministic("shifted", x.T + offset)
        pm.Deterministic("is_large", x.sum() > 5)
        pm.Deterministic("largest", x.argmax(axis=1))
        for value in (1.0, 2.0):
            pm.set_data({"offset": value})
            idata = mh.sample(20, **QUIET)
            x = get_draws(idata, "x")
            np.testing.assert_allclose(get_draws(idata, "shifted"), x.swapaxes(2, 3) + value)
    np.testing.assert_array_equal(get_draws(idata, "is_large"), x.sum((2, 3)) > 5, strict=True)
    np.testing.assert_array_equal(get_draws(idata, "largest"), x.argmax(axis=3), strict=True)


@pytest.mark.parametrize("fault", [None, "location", "scale", "autocorrelation"])
def test_convergence_check_finds_one_faulty_element_among_many(fault):
    with pm.Model() as model:
        pm.Normal("x", shape=300)
    draws = np.random.default_rng(1).normal(size=(4, 1000, 300))
    draws[0, :, 7] = draws[0, :, 7] * (1 + (fault == "scale")) + 0.5 * (fault == "location")
    if fault == "autocorrelation":
        draws[:, :, 7] = np.repeat(draws[:, :50, 7], 20, axis=1)
    messages = describe_convergence(draws, Target.from_model(model, model.value_vars))
    assert [message.split()[0] for message in messages] == ["'x[7]'"] * bool(fault)


def test_swept_chains_share_warmup_if_their_pilots_merge(tmp_path):
    y = np.linspace(-3, 3, 50)
    with pm.Model():
        pm.Normal("y", pm.Normal("x", shape=50), 1, observed=y)
        idata = mh.sample(checkpoint=tmp_path / "run", **QUIET)
    assert_posterior(idata, {"x": (y / 2, 0.5**0.5)}, 1000)
    assert len(np.unique(get_draws(idata, "x")[:, 0, 0])) == 4
    with closing(Checkpoint(tmp_path / "run")) as checkpoint:
        assert len(checkpoint.read("proposal")) == 1


def test_swept_chains_in_separate_modes_warm_up_independently():
    with pm.Model():
        pm.Normal("y", pm.Normal("x", 0, 3, shape=50) ** 2, 0.1, observed=np.full(50, 9.0))
        idata = mh.sample(50, **QUIET)
    assert az.rhat(idata)["x"].median() > 1.2
    assert_average(abs(get_draws(idata, "x")[..., 0]), 3.0, 30)


@pytest.mark.parametrize(
    ("arguments", "pattern"),
    [
        ({"draws": 0}, "draws must be at least 1"),
        ({"chains": 2.5}, "chains must be an integer"),
        ({"max_calls": -1}, "max_calls must be at least 1"),
        ({"target_ess": 0}, "target_ess must be a positive number"),
        ({"target_ess": "many"}, "target_ess must be a positive number"),
        ({"executor": 8}, "executor must be a concurrent.futures.Executor"),
        ({"checkpoint": True}, "checkpoint must be a path"),
        ({"checkpoint": "no/such/directory/run"}, "Name a file in a directory that exists"),
        ({"search": "no"}, "search must be True or False"),
        ({"random_seed": "one"}, "random_seed must be"),
        ({"initvals": {"z": 1.0}}, "initvals names 'z'"),
        ({"var_names": ["z"]}, "var_names must be some of"),
        ({"model": None}, "sample needs a model"),
    ],
)
def test_rejects_invalid_argument_before_any_call(solver, arguments, pattern):
    with pytest.raises((TypeError, ValueError), match=pattern):
        mh.sample(**{"model": MODEL} | arguments)
    assert not solver.calls
