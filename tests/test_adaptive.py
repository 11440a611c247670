"""AdaptiveMetropolis at its defaults, on posteriors that are far from Gaussian."""

import models
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from checks import assert_average, assert_moments, assert_posterior, get_draws, sample
from scipy import stats

import pymc_mh_teach as mh

# Each case gives the exact distribution of some of its variables.


@models.case
def skewed():
    pm.Gamma("x", 0.4, 1, shape=4)
    return {"x": stats.gamma(0.4)}


@models.case
def heavy_tailed():
    pm.Cauchy("x", 0, 1, shape=3)
    pm.StudentT("y", nu=3)
    return {"x": stats.cauchy(), "y": stats.t(3)}


@models.case
def curved():
    x = pm.Normal("x")
    pm.Deterministic("across", pm.Normal("y", 2 * x**2, 0.2) - 2 * x**2)
    return {"x": stats.norm(), "across": stats.norm(0, 0.2)}


@models.case
def curved_and_rotated():
    point = pm.Flat("point", shape=2)
    along = pm.Deterministic("along", 0.6 * point[0] + 0.8 * point[1])
    across = pm.Deterministic("across", 0.8 * point[0] - 0.6 * point[1] - along**2)
    pm.Potential("ridge", -0.5 * along**2 - 0.5 * (across / 0.4) ** 2)
    return {"along": stats.norm(), "across": stats.norm(0, 0.4)}


@models.case
def funnel():
    level = pm.Normal("level", 0, 3)
    pm.Deterministic("z", pm.Normal("x", 0, pt.exp(level / 2), shape=6) / pt.exp(level / 2))
    return {"level": stats.norm(0, 3), "z": stats.norm()}


@models.case
def mode_at_bound():
    pm.Exponential("x", 1, shape=3, default_transform=None)
    return {"x": stats.expon()}


@pytest.mark.parametrize(
    "case",
    [skewed, heavy_tailed, curved, curved_and_rotated, funnel, mode_at_bound],
    ids=lambda case: case.__name__,
)
def test_moments_and_tails(case):
    model, exact = case()
    idata = sample(mh.AdaptiveMetropolis(model=model), 4000, model=model)
    for name, distribution in exact.items():
        values = get_draws(idata, name).reshape(2, 4000, -1)
        if np.isfinite(distribution.moment(4)):
            assert_moments(values, *models.get_moments(distribution), min_ess=2000)
        for level in (0.01, 0.1, 0.5, 0.9, 0.99):
            for column in np.moveaxis(values, 2, 0):
                assert_average(column < distribution.ppf(level), level, 1000, f"{name} at {level}")


@pytest.mark.parametrize("size", [8, 60])
def test_samples_distant_ill_conditioned_gaussian(size):
    rng = np.random.default_rng(size)
    factor = np.linalg.qr(rng.normal(size=(size, size)))[0] * np.logspace(-2, 0, size)
    factor *= np.logspace(-4, 4, size)[:, None]
    sd = np.linalg.norm(factor, axis=1)
    with pm.Model():
        offset = pm.Flat("x", shape=size) - 5000 * sd
        pm.Potential("fit", -0.5 * ((np.linalg.inv(factor) @ offset) ** 2).sum())
        idata = sample(mh.AdaptiveMetropolis())
    assert_posterior(idata, {"x": (5000 * sd, sd)}, 2000)
    assert idata["sample_stats"]["mh_thin"].max() <= 8


def test_samples_heavy_tail_of_small_regression():
    x = np.arange(6.0) - 2.5
    y = 1 + 0.5 * x + np.array([0.3, -0.8, 0.1, 0.9, -0.4, -0.1])
    with pm.Model():
        line, log_sd = pm.Flat("line", shape=2), pm.Flat("log_sd")
        pm.Normal("y", line[0] + line[1] * x, pt.exp(log_sd), observed=y)
        step = mh.AdaptiveMetropolis()
        runs = [sample(step, random_seed=seed) for seed in range(10)]
    fit = stats.linregress(x, y)
    for idata in runs:
        slopes = get_draws(idata, "line")[..., 1]
        for level in (0.01, 0.25, 0.99):
            is_below = slopes < stats.t.ppf(level, 4, fit.slope, fit.stderr)
            assert_average(is_below, level, 1000)


@pytest.mark.slow
def test_latent_gaussian_process_matches_nuts():
    times, counts = np.linspace(0, 4, 8), np.array([2, 5, 9, 6, 2, 0, 1, 4])
    factor = np.linalg.cholesky(np.exp(-0.5 * (times[:, None] - times) ** 2) + 1e-6 * np.eye(8))
    with pm.Model():
        amplitude = pm.HalfNormal("amplitude", 2)
        pm.Poisson("y", pt.exp(amplitude * (factor @ pm.Normal("z", shape=8))), observed=counts)
        idata = sample(mh.AdaptiveMetropolis(), 4000)
        reference = sample(pm.NUTS(target_accept=0.95), 4000, nuts_sampler="pymc")
    actual, expected = (np.log(get_draws(run, "amplitude")) for run in (idata, reference))
    for power in (1, 2):  # independent runs, so their differences have mean 0
        assert_average(
            (actual - expected.mean()) ** power - (expected - expected.mean()) ** power, 0, 1000
        )


def test_warns_on_slow_mixing(caplog):
    with pm.Model():
        pm.Normal("b", pm.Normal("a"), 1e-3)
        sample(mh.MetropolisWithinGibbs(), 100)
    assert "mixes slowly" in caplog.text and "use AdaptiveMetropolis" in caplog.text
