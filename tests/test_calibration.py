"""A quick simulation-based calibration. benchmarks/calibration.py runs the full one."""

from functools import partial

import models
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from calibration import MODELS, SAMPLERS, conjugate, suits
from distributed import Client, LocalCluster

import pymc_mh_teach as mh
from pymc_mh_teach.diagnostics import calibration

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("build", "sampler"), [(b, s) for b in MODELS for s in SAMPLERS if suits(b, s)]
)
def test_ranks_are_uniform(build, sampler):
    ranks = mh.calibrate(build(), SAMPLERS[sampler], replications=50, tune=300, random_seed=1)
    assert len(ranks) == 50
    assert min(ranks.attrs["p_values"].values()) > 1e-4


def test_slow_mixing_fails():
    small_steps = partial(mh.MetropolisHastings, sigma=0.01)
    ranks = mh.calibrate(conjugate(), small_steps, replications=50, tune=300, random_seed=1)
    assert ranks.attrs["p_values"]["rate"] < 1e-4


def test_cluster_ranks_equal_serial_ranks(monkeypatch):
    monkeypatch.setattr(calibration, "REPLICATIONS_PER_JOB", 2)
    run = partial(mh.calibrate, conjugate(), mh.MetropolisHastings, replications=4, random_seed=1)
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        pd.testing.assert_frame_equal(run(executor=client.get_executor()), run())


def test_simulated_data_have_the_variable_dtype():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), 0.3, observed=pm.Data("data", np.array([1, 2, 3])))
    ranks = mh.calibrate(model, mh.MetropolisWithinGibbs, replications=60, tune=100, random_seed=1)
    assert ranks.attrs["p_values"]["mu"] > 1e-4
    assert model.rvs_to_values[model["y"]].eval().tolist() == [1, 2, 3]


def test_rejects_potentials():
    with pytest.raises(ValueError, match="potentials"):
        mh.calibrate(models.black_box()[0], mh.MetropolisHastings)
