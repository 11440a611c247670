"""The samplers work with Bambi, pymc-extras and ArviZ's model checks."""

import itertools

import arviz as az
import bambi as bmb
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import scipy.stats as st
from checks import (
    MAX_Z_SCORE,
    assert_average,
    assert_moments,
    assert_posterior,
    get_draws,
    is_compiled,
    parametrize_steps,
    sample,
)
from scipy.special import softmax

import pymc_mh_teach as mh

Y, NOISE_SD = np.array([4.1, 5.6, 4.9, 6.3, 5.2, 4.4, 5.8, 5.0]), 0.75


@parametrize_steps
def test_bambi_regression_matches_exact_posterior(Step):
    x = np.linspace(-1, 1, Y.size)
    priors = {name: bmb.Prior("Normal", mu=0, sigma=2) for name in ("Intercept", "x")}
    data = pd.DataFrame({"x": x, "y": Y})
    regression = bmb.Model("y ~ x", data, priors=priors | {"sigma": NOISE_SD})
    regression.build()
    step = Step(model=regression.backend.model)
    idata = regression.fit(
        2000, step=step, inference_method="pymc", chains=2, cores=1, random_seed=1
    )

    assert "mh_accepted" in idata["sample_stats"]
    assert "tree_depth" not in idata["sample_stats"]
    # The columns are orthogonal, so each coefficient has an independent normal posterior.
    for name, column in {"Intercept": np.ones(Y.size), "x": x}.items():
        variance = 1 / (1 / 2**2 + column @ column / NOISE_SD**2)
        assert_posterior(idata, {name: (variance * column @ Y / NOISE_SD**2, variance**0.5)})


@parametrize_steps
@pytest.mark.slow
def test_hidden_markov_model_matches_enumeration(Step):
    extras = pytest.importorskip("pymc_extras")
    initial = np.array([0.5, 0.3, 0.2])
    transitions = np.array([[0.6, 0.3, 0.1], [0.2, 0.5, 0.3], [0.3, 0.1, 0.6]])
    readings = np.array([0.1, 1.4, 0.6, 2.2, 0.8])
    with pm.Model():
        start = pm.Categorical.dist(initial)
        state = extras.DiscreteMarkovChain("state", P=transitions, init_dist=start, shape=5)
        pm.Normal("reading", state, 1, observed=readings)
        step = Step(thin=10)
        draws = get_draws(sample(step), "state")
    assert is_compiled(step)

    paths = np.array(list(itertools.product(range(3), repeat=5)))
    log_prior = np.log(initial[paths[:, 0]] * transitions[paths[:, :-1], paths[:, 1:]].prod(axis=1))
    probabilities = softmax(log_prior + st.norm.logpdf(readings, paths).sum(axis=1))
    mean = probabilities @ paths
    assert_moments(draws, mean, np.sqrt(probabilities @ (paths - mean) ** 2))
    # Correct marginals do not imply a correct joint distribution.
    assert_average(
        (np.diff(draws) != 0).sum(axis=-1), probabilities @ (np.diff(paths) != 0).sum(axis=1)
    )


def get_predictive(y):
    """The exact distribution of one more observation, under a N(3, 1) prior."""
    variance = 1 / (1 + y.size / NOISE_SD**2)
    return st.norm(variance * (3 + y.sum() / NOISE_SD**2), np.sqrt(variance + NOISE_SD**2))


@pytest.fixture(scope="module", params=["MetropolisHastings", "AdaptiveMetropolis"])
def idata_with_predictions(request):
    with pm.Model():
        pm.Normal("y", pm.Normal("mu", 3, 1), NOISE_SD, observed=Y)
        idata = sample(getattr(mh, request.param)())
        pm.compute_log_likelihood(idata, progressbar=False)
        pm.sample_posterior_predictive(
            idata, extend_inferencedata=True, random_seed=1, progressbar=False
        )
    return idata


def test_loo_matches_exact_cross_validation(idata_with_predictions):
    loo = az.loo(idata_with_predictions, pointwise=True)
    estimates = loo.elpd_i if hasattr(loo, "elpd_i") else loo.loo_i  # ArviZ 1, or 0
    # Each estimate is minus the log of an average of 1 / likelihood, whose error it inherits.
    weights = np.exp(-idata_with_predictions["log_likelihood"]["y"].values)
    for index, estimate in enumerate(estimates.values):
        point_weights = weights[..., index]
        error = (
            point_weights.std()
            / point_weights.mean()
            / np.sqrt(az.ess(point_weights, method="mean"))
        )
        exact = get_predictive(np.delete(Y, index)).logpdf(Y[index])
        assert estimate == pytest.approx(exact, abs=MAX_Z_SCORE * error)


def test_posterior_predictive_is_exact_and_plots(idata_with_predictions):
    exact = get_predictive(Y)
    assert_moments(
        idata_with_predictions["posterior_predictive"]["y"].values, exact.mean(), exact.std()
    )
    if hasattr(az, "plot_ppc_dist"):  # ArviZ 1
        az.plot_ppc_dist(idata_with_predictions, num_samples=5)
    else:
        az.plot_ppc(idata_with_predictions, num_pp_samples=5)
