"""Sampling with fixed seeds, and comparisons whose tolerance is the Monte Carlo error."""

import arviz as az
import numpy as np
import pymc as pm
import pytest

import pymc_mh_teach as mh

# A correct sampler is off by this many standard errors in fewer than 1 of 100,000 comparisons.
MAX_Z_SCORE = 4.5

STEPS = [mh.MetropolisHastings, mh.MetropolisWithinGibbs, mh.AdaptiveMetropolis]
parametrize_steps = pytest.mark.parametrize("Step", STEPS)


def is_compiled(step):
    return all(program.address for program in step.get_target().programs)


def sample(step, draws=2000, **options):
    defaults = {"chains": 2, "cores": 1, "random_seed": 1, "progressbar": False}
    return pm.sample(draws, step=step, compute_convergence_checks=False, **defaults | options)


def get_draws(idata, name):
    return idata["posterior"][name].values


def assert_average(values, exact, min_ess=100, label="average"):
    """``values`` has the axes (chain, draw)."""
    values = np.asarray(values, dtype=float)
    ess = float(az.ess(values, method="mean"))
    assert values.std() > 0, f"{label}: the values never change"
    assert ess >= min_ess, f"{label}: an ESS of {ess:.0f} is too low for this test"
    z_score = (values.mean() - exact) / (values.std() / np.sqrt(ess))
    assert abs(z_score) < MAX_Z_SCORE, f"{label} {values.mean()} is {z_score:.1f} MCSE off {exact}"


def assert_moments(values, mean, sd, min_ess=100):
    """Check the mean and sd of each element. ``values`` has the axes (chain, draw, ...)."""
    values = np.asarray(values, dtype=float)
    mean, sd = (np.broadcast_to(exact, values.shape[2:]) for exact in (mean, sd))
    for index in np.ndindex(values.shape[2:]):
        z_scores = (values[(..., *index)] - mean[index]) / sd[index]
        assert_average(z_scores, 0.0, min_ess, f"standardized mean{list(index)}")
        if np.ptp(z_scores**2) > 1e-9:  # the squared z-score of a Bernoulli(0.5) is always 1
            assert_average(z_scores**2, 1.0, min_ess / 2, f"variance ratio{list(index)}")


def assert_posterior(idata, exact, min_ess=100):
    for name, (mean, sd) in exact.items():
        assert_moments(get_draws(idata, name), mean, sd, min_ess)
