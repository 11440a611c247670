"""Tuning finds the target rate from any scale, and then stops."""

import math

import models
import numpy as np
import pymc as pm
import pytest
from checks import assert_posterior, sample
from scipy.signal import lfilter

import pymc_mh_teach as mh
from pymc_mh_teach.adaptive.warmup.autocorrelation import estimate_autocorr_times
from pymc_mh_teach.metropolis.sigma_schedule import get_optimal_rate
from pymc_mh_teach.metropolis.step import StepSizeTuner


@pytest.mark.parametrize("scale", [1e-9, 1.0, 1e9])
def test_tuner_solves_known_acceptance_curve(scale):
    tuner = StepSizeTuner(step_size=1.0, target_rate=0.44)
    for _ in range(200):
        tuner.update(2 / math.pi * math.atan(2 * scale / tuner.step_size), 0.0)
    assert tuner.step_size / scale == pytest.approx(2 / math.tan(0.44 * math.pi / 2), rel=0.01)


@models.case
def adjustable():
    pm.Normal("x", pm.Data("center", 0.0), pm.Data("sd", 1.0), initval=0.0)


@pytest.mark.parametrize(("center", "sd"), [(0, 1e-9), (0, 1e9), (1e4, 1e-2)])
def test_sigma_is_tuned_at_any_scale(center, sd):
    with adjustable()[0]:
        pm.set_data({"center": center, "sd": sd})
        idata = sample(mh.MetropolisHastings(), 4000)
    assert_posterior(idata, {"x": (center, sd)}, 1000)
    assert mh.acceptance_rate(idata) == pytest.approx(0.44, abs=0.06)


@pytest.mark.parametrize("size", [3, 30])
def test_target_rate_falls_with_dimension(size):
    with pm.Model():
        pm.Normal("x", 0, 0.05, shape=size)
        idata = sample(mh.MetropolisHastings(), chains=4)
    assert mh.acceptance_rate(idata) == pytest.approx(get_optimal_rate(size), abs=0.05)


def test_given_sigma_is_fixed_unless_adapt_is_true():
    with models.lesson()[0]:
        fixed, tuned = (
            sample(mh.MetropolisHastings(sigma=50, adapt=adapt), 100, discard_tuned_samples=False)
            for adapt in (None, True)
        )
    assert (fixed["warmup_sample_stats"]["mh_sigma"] == 50).all()
    assert (tuned["warmup_sample_stats"]["mh_sigma"][:, 0] == 50).all()
    kept = tuned["sample_stats"]["mh_sigma"].values
    assert (kept == kept[:, :1]).all() and (kept < 3).all()


def test_tunes_only_variables_without_sigma():
    model, exact = models.bounded()
    idata = sample(mh.MetropolisHastings(sigma={"rate": 0.7}, model=model), 6000, model=model)
    table = mh.ledger(idata, "rate")
    assert (table.proposal - table.current).std() == pytest.approx(0.7, rel=0.03)
    assert_posterior(idata, exact, 300)


def test_autocorr_time_of_ar1_process():
    series = lfilter([1], [1, -0.8], np.random.default_rng(1).normal(size=(40_000, 3)), axis=0)
    series[:, 2] = 7
    np.testing.assert_allclose(estimate_autocorr_times(series), [9, 9, 1], rtol=0.15)
