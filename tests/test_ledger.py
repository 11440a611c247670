"""The ledger records every transition exactly."""

from pathlib import Path

import arviz as az
import models
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from checks import get_draws, sample
from scipy import stats

import pymc_mh_teach as mh


@pytest.mark.parametrize("thin", [1, 3])
def test_decisions_can_be_recomputed(thin):
    with models.lesson()[0]:
        step = mh.MetropolisHastings(proposal=lambda x: pm.Normal.dist(x + 0.3, 1), thin=thin)
        idata = sample(step, 500)
    table = mh.ledger(idata)

    def density(mu):
        return stats.norm.pdf(mu, 3, 1) * stats.norm.pdf(6, mu, 0.75)

    current, proposal = table.current, table.proposal
    hastings = stats.norm.pdf(current, proposal + 0.3) / stats.norm.pdf(proposal, current + 0.3)
    np.testing.assert_allclose(table.ratio, density(proposal) / density(current), rtol=1e-5)
    np.testing.assert_allclose(table.hastings, hastings, rtol=1e-5)
    np.testing.assert_allclose(table.alpha, np.minimum(1, table.ratio * table.hastings))
    assert (table.accepted == (table.u < table.alpha)).all()
    assert table.iteration.tolist() == list(range(1, 500 * thin + 1)) * 2

    draws = table.next_stop.to_numpy().reshape(2, -1)
    np.testing.assert_array_equal(draws[:, thin - 1 :: thin], get_draws(idata, "mu"))
    np.testing.assert_array_equal(draws[:, :-1], current.to_numpy().reshape(2, -1)[:, 1:])
    assert table.accepted.mean() == pytest.approx(mh.acceptance_rate(idata))


def test_constrained_space_and_elements():
    with models.bounded()[0]:
        idata = sample(mh.MetropolisHastings(sigma={"rate": 2.0, "share": [0.01, 0.3]}), 1000)
    rate, share = mh.ledger(idata, "rate"), mh.ledger(idata, "share[1]")
    assert (rate.proposal < 0).any() and (rate.alpha[rate.proposal < 0] == 0).all()
    assert (share.proposal - share.current).std() == pytest.approx(0.3, rel=0.08)
    np.testing.assert_allclose(share.next_stop, get_draws(idata, "share")[..., 1].ravel())
    for name in (None, "share", "share[2]", "other"):
        with pytest.raises(ValueError, match=r"var_name.*'share\[0\]' to 'share\[1\]'"):
            mh.ledger(idata, name)


def test_unconstrained_coordinates_keep_their_pymc_name():
    with models.simplex()[0]:
        idata = sample(mh.MetropolisHastings(), 20, idata_kwargs={"include_transformed": True})
    table = mh.ledger(idata, "w_simplex__[1]")
    np.testing.assert_array_equal(table.next_stop, get_draws(idata, "w_simplex__")[..., 1].ravel())


def test_netcdf_round_trip_with_several_steps(tmp_path):
    with models.bounded()[0] as model:
        steps = [mh.MetropolisHastings("rate", thin=2), mh.MetropolisHastings([model["share"]])]
        idata = sample(steps, 50)
    idata.to_netcdf(tmp_path / "run.nc")
    opened = az.from_netcdf(tmp_path / "run.nc")
    for name in ("rate", "share[0]"):
        pd.testing.assert_frame_equal(mh.ledger(opened, name), mh.ledger(idata, name))


def test_opens_and_plots_trace_of_release_0_1():
    opened = az.from_netcdf(Path(__file__).with_name("saved_0_1.nc"))
    table = mh.ledger(opened)
    np.testing.assert_array_equal(table.next_stop[1::2], get_draws(opened, "mu")[0])
    assert table.accepted.mean() == pytest.approx(mh.acceptance_rate(opened))
    assert "Model: not known" in mh.plot_tour(opened).get_supxlabel()
    assert "mu ~ " in mh.plot_tour(opened, model=mh.normal_normal()).get_supxlabel()


def test_other_samplers_have_no_ledger():
    with models.lesson()[0]:
        runs = [
            sample(pm.NUTS(), 10, tune=10, nuts_sampler="pymc"),
            sample(mh.MetropolisHastings(ledger=False), 10),
        ]
    for idata in runs:
        with pytest.raises(ValueError, match=r"step=MetropolisHastings\(\)"):
            mh.ledger(idata)
        assert 0 <= mh.acceptance_rate(idata) <= 1


def test_multitrace_error_explains_conversion():
    with models.lesson()[0]:
        trace = sample(mh.MetropolisHastings(), 10, return_inferencedata=False)
        with pytest.raises(TypeError, match="to_inference_data"):
            mh.acceptance_rate(trace)
        assert len(mh.ledger(pm.to_inference_data(trace))) == 20
