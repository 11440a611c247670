import logging
import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from checks import get_draws
from distributed import Client, LocalCluster
from pytensor.compile.ops import wrap_py
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from scipy import signal, stats

import pymc_mh_teach as mh
from pymc_mh_teach.diagnostics import accuracy
from pymc_mh_teach.diagnostics.exact import compute_exact_posterior
from pymc_mh_teach.diagnostics.posterior import LogPosterior
from pymc_mh_teach.diagnostics.samplers import get_default_steps
from pymc_mh_teach.executors import run_jobs

MODEL = mh.normal_normal()
QUICK = {"draws": 200, "tune": 200, "chains": 2, "random_seed": 1}


def get_results(table):
    return table.attrs["setting"].results


class BoundedNormalOp(Op):
    """A standard normal log density that raises at extreme values, and may be noisy."""

    def __init__(self, noise=0.0):
        self.noise, self.rng = noise, np.random.default_rng(1)

    def make_node(self, x):
        return Apply(self, [x], [pt.dscalar()])

    def perform(self, node, inputs, outputs):
        assert abs(inputs[0]) < 1000
        outputs[0][0] = np.array(-0.5 * inputs[0] ** 2 + self.noise * self.rng.normal())


def integrate_model(build):
    with pm.Model() as model:
        build()
    return compute_exact_posterior(LogPosterior(model), np.zeros(0))


@pytest.fixture(scope="module")
def table():
    return mh.compare(MODEL, random_seed=1).droplevel("variable")


def test_default_samplers_match_exact_posterior(table):
    ours, theirs = ["MetropolisHastings", "AdaptiveMetropolis"], ["Metropolis", "HamiltonianMC"]
    assert list(table.index) == [*ours, *theirs, "NUTS"]
    assert set(table.verdict) == {"matches"}
    np.testing.assert_allclose(table[["exact_mean", "exact_sd"]], [[4.92, 0.6]] * 5, rtol=1e-5)
    assert table.acceptance.between(0.2, 1).all()
    assert "tree_depth" in get_results(table)["NUTS"]["sample_stats"]  # nutpie's is "depth"


def test_statistics_equal_arviz(table):
    for name, row in table.iterrows():
        summary = az.summary(get_results(table)[name], round_to="none").loc["mu"]
        assert row["ess"] == pytest.approx(summary["ess_bulk"])
        assert row["r_hat"] == pytest.approx(summary["r_hat"])
        error = (summary["mean"] - row["exact_mean"]) / summary["mcse_mean"]
        assert row["mean_error"] == pytest.approx(error, rel=1e-3)


def test_step_size_advice():
    with MODEL:
        steps = {sigma: mh.MetropolisHastings(sigma=sigma) for sigma in (1e9, 0.01, 1, 100)}
        rows = mh.compare(steps=steps, random_seed=1).droplevel("variable")
    assert list(rows.index) == list(steps)
    assert "too small" in rows.advice[0.01] and "raise sigma to about 1.4" in rows.advice[0.01]
    assert "too large" in rows.advice.loc[100] and "lower sigma" in rows.advice.loc[100]
    assert rows.advice.loc[1] == "No problem found."
    assert "never moved" in rows.advice[1e9]
    assert (rows.ess[1e9], rows.verdict[1e9]) == (1, "misses")


def test_wrong_sd_misses():
    narrow = mh.as_step(lambda mu, rng: rng.normal(4.92, 0.48), model=MODEL)
    (row,) = mh.compare(MODEL, {"narrow": narrow}, tune=0, random_seed=1).itertuples()
    assert row.verdict == "misses" and "but should be 0.6" in row.advice


def test_low_ess_is_unclear():
    iid = mh.as_step(lambda mu, rng: rng.normal(4.92, 0.6), model=MODEL)
    (row,) = mh.compare(MODEL, {"short": iid}, draws=10, chains=2, random_seed=1).itertuples()
    assert row.verdict == "unclear" and not re.search("sigma|tune|thin|NUTS", row.advice)


def simulate_ar1(shape):
    """Stationary chains with an sd of 1 and an autocorrelation time of 9."""
    noise = np.random.default_rng(1).normal(0, 0.6, (*shape[:-1], shape[-1] + 100))
    return signal.lfilter([1], [1, -0.8], noise)[..., 100:]


def test_errors_of_correct_sampler_are_standard_normal():
    exact, runs = integrate_model(lambda: pm.Normal("x")), simulate_ar1((400, 2, 2000))
    exact_rows = [accuracy.summarize_draws(run, exact) for run in runs[:200]]
    reference_rows = list(map(accuracy.compute_reference_errors, runs[:200], runs[200:]))
    tolerance = 4.5 / np.sqrt(2 * 200)
    for rows, name in (exact_rows, "mean"), (exact_rows, "sd"), (reference_rows, "mean"):
        assert np.std([row[f"{name}_error"] for row in rows]) == pytest.approx(1, abs=tolerance)
    # Conservative, because the ESS of the squares is capped at that of the draws.
    assert np.std([row["sd_error"] for row in reference_rows]) < 1 + tolerance


@pytest.mark.parametrize(
    "distribution", [stats.halfcauchy(), stats.lognorm(3), stats.bernoulli(0.02), stats.norm()]
)
def test_no_false_alarm_with_many_elements_or_heavy_tails(distribution):
    draws = distribution.ppf(stats.norm.cdf(simulate_ar1((300, 2, 5500))))
    for element in draws:  # a run with an ESS near 100, against a ten times longer one
        row = accuracy.compute_reference_errors(element[:, :500], element[:, 500:], len(draws))
        assert max(abs(row["mean_error"]), abs(row["sd_error"])) < row["error_limit"]


@pytest.mark.parametrize(
    "transform", [lambda x: x + 50, lambda x: x + 1, lambda x: 3 * x, lambda x: x / 5]
)
def test_wrong_location_or_scale_exceeds_error_limit(transform):
    draws, reference = simulate_ar1((2, 2, 2000))
    row = accuracy.compute_reference_errors(transform(draws), reference, element_count=10)
    assert max(abs(row["mean_error"]), abs(row["sd_error"])) > row["error_limit"]


with pm.Model() as TWO_PARAMETERS:
    observed = [4.1, 7.0, 5.2, 6.3, 3.9, 5.5]
    pm.Normal("y", pm.Normal("mu", 0, 10), pm.Exponential("sd", 0.5), observed=observed)


def make_prior_step(mean=0):
    return mh.as_step(lambda _, rng: {"mu": rng.normal(mean, 10), "sd": rng.exponential(2)})


def test_wrong_sampler_misses_reference():
    steps = {"prior": make_prior_step, "adaptive": mh.AdaptiveMetropolis}
    steps["NUTS"] = lambda: pm.NUTS(target_accept=0.95)
    table = mh.compare(TWO_PARAMETERS, steps, chains=2, random_seed=1)
    assert set(table.reference) == {"NUTS"}
    assert list(table.verdict) == ["misses"] * 2 + ["matches"] * 4
    assert "disagrees with the reference, 'NUTS'" in table.advice["prior", "mu"]
    assert "This is the reference" in table.advice["NUTS", "mu"]
    figure = mh.plot_comparison(table, "mu")
    assert "MISSES" in figure.axes[0].get_title() and "reference" in figure.axes[2].get_title()
    assert "difference from NUTS" in figure.axes[-1].get_xlabel()


def test_unconfirmed_reference_is_unchecked():
    steps = {"prior": make_prior_step, "MH": mh.MetropolisHastings}
    table = mh.compare(TWO_PARAMETERS, steps, draws=4000, chains=2, random_seed=1)
    assert list(table.verdict) == ["misses"] * 2 + ["unchecked"] * 2
    assert "no other sampler confirms it" in table.advice["MH", "mu"]


def test_custom_or_unconverged_sampler_is_never_the_reference():
    steps = {"prior": make_prior_step, "shifted": lambda: make_prior_step(30)}
    steps["slow"] = lambda: mh.MetropolisHastings(sigma=0.001)
    table = mh.compare(TWO_PARAMETERS, steps, **QUICK)
    assert table.reference.isna().all()
    assert list(table.verdict) == ["unchecked"] * 4 + ["unclear"] * 2
    assert table.advice.iloc[:4].str.startswith("Not checked").all()


def test_reference_is_the_sampler_that_found_both_modes():
    with pm.Model() as model:
        pm.NormalMixture("x", [0.5, 0.5], [-20, 20], 1, initval=20)
        pm.Normal("z")
    steps = {"NUTS": pm.NUTS, "adaptive": mh.AdaptiveMetropolis}
    table = mh.compare(model, steps, chains=2, random_seed=1)
    assert set(table.reference) == {"adaptive"} and table.verdict["NUTS", "x"] == "misses"


def test_wrap_py_function_on_executor():
    identity = wrap_py([pt.dscalar], [pt.dscalar])(lambda x: np.asarray(x))
    with pm.Model() as model, ThreadPoolExecutor(1) as threads:
        pm.Normal("y", identity(pm.Normal("mu")), 1, observed=1.0)
        assert len(mh.compare(model, {"MH": mh.MetropolisHastings}, executor=threads, **QUICK)) == 1
        ranks = mh.calibrate(model, mh.MetropolisHastings, replications=2, tune=5, executor=threads)
    assert len(ranks) == 2


def test_ess_of_long_chain_matches_theory():
    chain = signal.lfilter([1], [1, -0.8], np.random.default_rng(1).normal(size=(1, 1_000_000)))
    # It is estimated from 50,000 nearly independent averages, to within about 2%.
    assert accuracy.compute_ess(chain) == pytest.approx(1e6 * 0.2 / 1.8, rel=4.5 * 0.02)


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda: pm.Beta("x", 0.5, 0.5), stats.beta(0.5, 0.5)),
        (lambda: pm.Poisson("x", np.float64(3e6)), stats.poisson(3e6)),
        (lambda: pm.Normal("y", pm.Flat("x"), 1e-6, observed=123.5), stats.norm(123.5, 1e-6)),
        (lambda: pm.NormalMixture("x", w=[0.5, 0.5], mu=[-50, 70], sigma=0.01), stats.norm(10, 60)),
        (lambda: pm.Potential("box", BoundedNormalOp()(pm.Flat("x"))), stats.norm()),
    ],
    ids=["infinite at the edges", "huge count", "narrow and far", "two modes", "black box"],
)
def test_quadrature_without_draws(build, expected):
    exact = integrate_model(build)
    assert exact.mean == pytest.approx(expected.mean(), abs=1e-4 * expected.std())
    assert exact.sd == pytest.approx(expected.std(), rel=1e-4)


def test_quadrature_of_missing_moments_and_improper_posterior():
    cauchy = integrate_model(lambda: pm.Cauchy("x", 0, 1))
    assert np.isnan([cauchy.mean, cauchy.sd]).all()
    np.testing.assert_allclose(cauchy.quantile([0.25, 0.75]), [-1, 1], atol=0.01)
    assert integrate_model(lambda: pm.Flat("x")) is None
    assert (
        integrate_model(lambda: pm.Potential("box", BoundedNormalOp(noise=1)(pm.Flat("x")))) is None
    )


def test_default_samplers_without_gradient():
    with pm.Model() as integer:
        pm.Poisson("k", 3)
    with pm.Model() as black_box:
        pm.Potential("box", BoundedNormalOp()(pm.Flat("x")))
    for model in (integer, black_box):
        assert list(get_default_steps(model))[1:] == ["AdaptiveMetropolis", "Metropolis"]


def test_single_sampler_is_unchecked():
    with pm.Model() as model:
        pm.Deterministic("total", pm.Normal("beta", shape=2).sum() + pm.Poisson("k", 3))
    table = mh.compare(model, {"Gibbs": mh.MetropolisWithinGibbs}, random_seed=1)
    assert list(table.loc["Gibbs"].index) == ["beta[0]", "beta[1]", "k"]
    assert set(table.verdict) == {"unchecked"} and table.advice.str.contains("Not checked").all()
    assert table.exact_mean.isna().all()
    np.testing.assert_allclose(table["mean"], [0, 0, 3], atol=4.5 * np.sqrt(3 / table.ess.min()))
    assert "mean of beta[1]" in mh.plot_comparison(table, "beta[1]").axes[-1].get_xlabel()
    with pytest.raises(ValueError, match="pass var_name"):
        mh.plot_comparison(table)


@pytest.fixture(scope="module")
def steps():
    with MODEL:
        return {
            "instance": mh.MetropolisHastings(sigma=2.0),
            "function": lambda: mh.MetropolisHastings(sigma=0.5),
            "PyMC's, which remembers its tuning": pm.Metropolis(),
        }


@pytest.fixture(scope="module")
def serial(steps):
    return mh.compare(MODEL, steps, **QUICK)


def assert_same_draws(table, other):
    assert list(table.index) == list(other.index)
    for name, idata in get_results(table).items():
        np.testing.assert_array_equal(
            get_draws(idata, "mu"), get_draws(get_results(other)[name], "mu")
        )


def test_repeated_call_gives_same_draws(steps, serial):
    assert_same_draws(serial, mh.compare(MODEL, steps, **QUICK))


def test_thread_pool_matches_serial_with_generator_seed(steps):
    def run(executor):
        seeded = QUICK | {"random_seed": np.random.default_rng(1)}
        return mh.compare(MODEL, steps, executor=executor, **seeded)

    with ThreadPoolExecutor(2) as threads:
        assert_same_draws(run(None), run(threads))


def test_process_pool_matches_serial(steps, serial):
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as processes:
        assert_same_draws(serial, mh.compare(MODEL, steps, executor=processes, **QUICK))


@pytest.mark.slow
def test_dask_with_cold_cache_matches_serial(steps, serial, tmp_path):
    cold = {"PYTENSOR_FLAGS": f"base_compiledir={tmp_path}"}
    local = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": 0}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, env=cold, **local) as cluster,
        Client(cluster) as client,
    ):
        table = mh.compare(MODEL, steps, executor=client.get_executor(), **QUICK)
    assert_same_draws(serial, table)
    assert (tmp_path / "numba").is_dir(), "the workers did not compile into the empty cache"


def test_job_exception_propagates():
    with ThreadPoolExecutor(1) as threads, pytest.raises(ZeroDivisionError):
        run_jobs([lambda: 1, lambda: 1 / 0], threads, MODEL)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"model": "mu"}, TypeError, "model must be"),
        ({"model": pm.Model()}, ValueError, "no unobserved variable"),
        ({"steps": {}}, TypeError, "steps must be a dict"),
        ({"steps": [pm.NUTS]}, TypeError, "steps must be a dict"),
        ({"steps": {"a": 1.0}}, TypeError, r"steps\['a'\] must be a step"),
        ({"steps": {"a": lambda: None}}, TypeError, r"steps\['a'\] must be a step"),
        ({"executor": 4}, TypeError, "executor must be"),
        ({"step": None}, TypeError, "name the samplers in steps="),
        ({"draws": 0}, ValueError, "draws must be at least 1"),
    ],
)
def test_invalid_input(arguments, error, message):
    with pytest.raises(error, match=message):
        mh.compare(**arguments)


def test_concatenated_tables_cannot_be_plotted(serial):
    other = mh.compare(MODEL, {"other": mh.MetropolisHastings}, **QUICK)
    with pytest.raises(TypeError, match="concatenated"):
        mh.plot_comparison(pd.concat([serial, other]))


def test_rejects_step_of_another_model(steps):
    with pytest.raises(ValueError, match="made for another model"):
        mh.compare(mh.normal_normal(), steps)


def test_threads_restore_pymc_log_level():
    def mute():  # as the later of two overlapping calls of pm.sample(quiet=True) does at its end
        logging.getLogger("pymc.stats.convergence").setLevel(logging.CRITICAL + 1)

    with ThreadPoolExecutor(1) as threads:
        run_jobs([mute], threads, mh.normal_normal())
    assert logging.getLogger("pymc.stats.convergence").isEnabledFor(logging.WARNING)
