"""Warm-up finds every mode, gives each its weight, and reports what it found."""

import json

import arviz as az
import models
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from checks import assert_average, assert_moments, assert_posterior, get_draws, sample
from scipy import special, stats

import pymc_mh_teach as mh
from pymc_mh_teach.adaptive.warmup import optimization

pytestmark = pytest.mark.slow

parametrize_adaptive_steps = pytest.mark.parametrize(
    "Step", [mh.MetropolisWithinGibbs, mh.AdaptiveMetropolis]
)


def assert_fraction_in_each_chain(is_inside, fraction, min_ess=300):
    for chain in is_inside:
        assert_average(chain[None], fraction, min_ess)


def observe_square(x):
    return pm.Normal("y", x**2, 0.3, observed=9.0)


ROOTS = {
    "uniform": lambda: (observe_square(pm.Uniform("x", -4, 10)), 0.5),
    "tilted": lambda: (observe_square(pm.Normal("x", 1, 3)), special.expit(-2 / 3)),
    "improper": lambda: (observe_square(pm.Flat("x", initval=2.0)), 0.5),
    "single precision": lambda: (observe_square(pm.Normal("x", 0, 3, dtype="float32")), 0.5),
    "invalid default start": lambda: (
        observe_square(x := pm.Uniform("x", -5, 5)),
        pm.Potential("hole", pt.log(x**2)),
        0.5,
    )[::2],
}


@parametrize_adaptive_steps
@pytest.mark.parametrize("name", ROOTS)
def test_two_roots(name, Step, caplog):
    with pm.Model():
        _, fraction = ROOTS[name]()
        x = get_draws(sample(Step()), "x")
    assert_fraction_in_each_chain(x < 0, fraction)
    assert_moments(x**2, 9, 0.3)  # the prior and the Jacobian move it by under 0.01
    assert caplog.text.count("has 2 modes, with weights of about") == 2
    assert "label switching" not in caplog.text and "still finding" not in caplog.text


@parametrize_adaptive_steps
def test_chain_keeps_to_initial_mode_without_search(Step, caplog):
    with pm.Model():
        ROOTS["uniform"]()
        x = get_draws(sample(Step(search=False), chains=20, initvals={"x": -3.0}), "x")
        # A heavy-tailed proposal reaches the other mode in about 1 chain of 20. After a search,
        # every chain does.
        assert (x > 0).any(axis=1).sum() <= stats.binom.isf(1e-4, 20, 0.05)
        with pytest.raises(TypeError, match="search must be True or False"):
            Step(search="no")
    assert not caplog.records


def test_search_borrows_axes_under_unknown_noise_scale(monkeypatch):
    def count_search_calls():
        stats = mh.sample(2, model=model, random_seed=1, progressbar=False)["sample_stats"]
        return json.loads(stats.attrs["warmup_calls"])["searching for modes"]

    rng = np.random.default_rng(1)
    design = rng.normal(size=(500, 15)) @ rng.normal(size=(15, 15))
    with pm.Model() as model:
        mean = design @ pm.Normal("b", shape=15)
        pm.Normal("y", mean, pm.HalfNormal("sd", 10), observed=rng.normal(design[:, 0], 0.1))
    with_borrowing = count_search_calls()
    monkeypatch.setattr(optimization, "BASIN_ITERATIONS", np.inf)
    assert with_borrowing < 0.8 * count_search_calls()


def test_optimum_at_bound_biases_no_chain():
    with pm.Model():
        pm.Exponential("x", 1, shape=3, default_transform=None)
        idata = sample(mh.AdaptiveMetropolis(), 1000, chains=30)
    assert_moments(get_draws(idata, "x"), 1, 1, min_ess=15_000)
    for chain in get_draws(idata, "x"):
        assert_average(chain[None, :, 0] < np.log(2), 0.5)


@parametrize_adaptive_steps
def test_finds_slab_around_spike(Step):
    with pm.Model():  # every optimization ends on the spike
        pm.NormalMixture("x", [0.5, 0.5], [0.0, 0.0], [1e-5, 1.0])
        idata = sample(Step())
    assert_fraction_in_each_chain(np.abs(get_draws(idata, "x")) < 5e-5, 0.5, 100)


@parametrize_adaptive_steps
def test_search_includes_initvals(Step):
    with pm.Model():  # no search would find this narrow mode, which holds half of the mass
        x = pm.Normal("x", 0, 1)
        pm.Potential(
            "narrow_mode",
            pt.logaddexp(0, pm.logp(pm.Normal.dist(3, 1e-7), x) - stats.norm.logpdf(3)),
        )
        idata = sample(Step(), initvals={"x": 3.0})
    assert_fraction_in_each_chain(np.abs(get_draws(idata, "x") - 3) < 1e-5, 0.5, 100)


@parametrize_adaptive_steps
def test_warmup_keeps_mode_of_initvals(Step):
    times = np.linspace(0, 30, 120)
    with pm.Model():
        omega = pm.Uniform("omega", 0.5, 5, initval=2.0)
        pm.Normal("y", pt.sin(omega * times), 0.3, observed=np.sin(2 * times))
        idata = sample(Step(search=False), 20, tune=100, chains=30)
    assert np.abs(get_draws(idata, "omega") - 2).max() < 0.02


def test_finds_narrow_dominant_mode():
    with pm.Model():
        x = pm.Uniform("x", -10, 10, shape=6)
        parts = [
            pm.MvNormal.dist(np.full(6, mean), sd**2 * np.eye(6))
            for mean, sd in [(1, 0.6), (-5, 0.3)]
        ]
        pm.Potential("fit", pm.logp(pm.Mixture.dist([0.3, 0.7], parts), x, warn_rvs=False))
        idata = sample(mh.AdaptiveMetropolis())
    assert_fraction_in_each_chain(get_draws(idata, "x")[..., 0] < -2, 0.7)


@parametrize_adaptive_steps
def test_warns_on_label_switching(Step, caplog):
    y = np.random.default_rng(1).normal(np.repeat([-4.0, 0, 5], 10))
    with pm.Model():
        pm.NormalMixture("y", np.ones(3) / 3, pm.Normal("center", 0, 5, shape=3), observed=y)
        idata = sample(Step())
    assert_fraction_in_each_chain(get_draws(idata, "center").argmax(axis=2) == 0, 1 / 3)
    assert caplog.text.count("has 6 modes") == caplog.text.count("transforms.ordered") == 2


@parametrize_adaptive_steps
def test_discrete_variable_that_selects_mode(Step):
    with pm.Model():
        row = pm.Categorical("row", [0.2, 0.3, 0.5])
        pm.Normal("y", pm.Normal("x", 0, 10) + 4 * row, 0.1, observed=0.0)
        idata = sample(Step())
    log_weights = np.log([0.2, 0.3, 0.5]) + stats.norm.logpdf(4 * np.arange(3), 0, 10)
    assert_posterior(idata, {"row": models.compute_moments(np.arange(3), log_weights)}, 500)


def test_finds_modes_of_noisy_likelihood():
    noise = np.random.default_rng(1)
    op = models.PythonOp(lambda x: -0.5 * ((x**2 - 9) / 0.3) ** 2 + noise.normal(0, 0.5))
    with pm.Model():
        pm.Potential("fit", op(pm.Uniform("x", -4, 10)))
        assert_fraction_in_each_chain(get_draws(sample(mh.AdaptiveMetropolis()), "x") < 0, 0.5)


@pytest.mark.parametrize(
    "prior", [lambda: pm.Uniform("a", -np.pi, np.pi), lambda: pm.VonMises("a", 0, 1e-9)]
)
def test_mode_that_wraps_around_bounds(prior):
    with pm.Model():
        angle = prior()
        pm.Potential("fit", 400 * pt.cos(angle - 3.12))
        pm.Normal("tied", pm.Deterministic("gap", pt.sin(angle - 3.12)), 0.01)
        idata = sample(mh.AdaptiveMetropolis())
    assert_posterior(idata, {"gap": (0, 0.05)}, 1000)


def test_ring_counts_as_one_mode(caplog):
    with pm.Model():
        x = pm.Normal("x", 0, 1000, shape=2)
        pm.Normal("y", pm.Deterministic("radius", pt.sqrt(x @ x)), 0.1, observed=3.0)
        idata = sample(mh.AdaptiveMetropolis())
    assert_posterior(idata, {"x": (0, np.sqrt(9.03 / 2)), "radius": (3 + 0.01 / 3, 0.1)}, 1000)
    assert "modes" not in caplog.text


def test_chains_without_mode_jumps_start_in_different_modes():
    y = np.random.default_rng(1).normal(np.repeat([-5.0, 5], 10))
    with pm.Model():
        label = pm.Bernoulli("label", 0.5, shape=20)
        pm.Normal("y", pm.Normal("center", [1, -1], 5)[label], observed=y)
        idata = sample(mh.MetropolisWithinGibbs(), 200, chains=12, initvals={"center": [5.0, -5.0]})
    assert float(az.rhat(idata)["center"][0]) > 1.2


def test_warns_on_incomplete_search(caplog):
    with pm.Model():
        pm.Potential("fit", 50 * pt.cos(pm.Uniform("x", 0, 100, shape=3)).sum())
        sample(mh.AdaptiveMetropolis(), 10, tune=50, chains=1)
    assert "still finding modes" in caplog.text


def test_search_continues_after_error_in_prior_tail(caplog):
    def fail_in_tail(x):
        if abs(x) > 50:
            raise RuntimeError("the solver failed")
        return -0.5 * (x / 0.01) ** 2

    with pm.Model():
        pm.Potential("fit", models.PythonOp(fail_in_tail)(pm.Normal("x", 0, 100)))
        assert_posterior(sample(mh.AdaptiveMetropolis(), 500), {"x": (0, 0.01)})
    assert "RuntimeError: the solver failed" in caplog.text


def test_unimodal_search_call_count():
    with pm.Model():
        op = models.PythonOp(lambda x: -2 * np.square(x - 1).sum())
        pm.Potential("fit", op(pm.Normal("x", 0, 3, shape=5)))
        calls = sample(mh.AdaptiveMetropolis(), 10, chains=1)["sample_stats"]["mh_calls"]
    assert calls[0, 0] < 6000


@parametrize_adaptive_steps
@pytest.mark.parametrize(("lower", "expects_warning"), [(-2, True), (-80, False)])
def test_warns_on_nan_in_much_of_prior(Step, lower, expects_warning, caplog):
    """The chain itself stays over 1000 posterior sds away from the NaN region."""
    op = models.PythonOp(lambda x: np.nan if x < lower else -0.5 * ((x - 15) / 0.01) ** 2)
    with pm.Model():
        pm.Potential("fit", op(pm.Normal("x", 0, 20)))
        sample(Step(), 100, chains=1)
    assert ("draws from the prior" in caplog.text and "NaN" in caplog.text) == expects_warning


@parametrize_adaptive_steps
@pytest.mark.parametrize(("coupling", "expects_warning"), [(1.5, True), (0.3, False)])
def test_warns_on_pilot_chains_in_different_phases(Step, coupling, expects_warning, caplog):
    """An Ising model, whose critical coupling is 0.88."""
    with pm.Model():
        spin = pm.Bernoulli("spin", 0.5, shape=(8, 8))
        pm.Potential("rows", coupling * pt.eq(spin[1:], spin[:-1]))
        pm.Potential("columns", coupling * pt.eq(spin[:, 1:], spin[:, :-1]))
        sample(Step(), 100, chains=4)
    assert ("Pilot chains" in caplog.text) == expects_warning
