"""The marginal likelihood, against closed forms."""

import arviz as az
import models
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from checks import MAX_Z_SCORE, sample
from pytensor.compile.ops import wrap_py
from scipy import special, stats

import pymc_mh_teach as mh

COUNTS, READINGS = np.array([3, 0, 5, 2]), np.array([0.4, 1.9, -0.3])


@models.case
def lesson():
    pm.Normal("y", pm.Normal("mu", 3, 1), 0.75, observed=6)
    return stats.norm.logpdf(6, 3, 1.25)


@models.case
def rate():
    pm.Poisson("y", pm.Gamma("rate", 2, 1), observed=COUNTS)
    return special.gammaln(12) - 12 * np.log(5) - special.gammaln(COUNTS + 1).sum()


@models.case
def shares():
    pm.Multinomial("y", 10, pm.Dirichlet("shares", np.ones(4)), observed=COUNTS)
    return stats.dirichlet_multinomial.logpmf(COUNTS, np.ones(4), 10)


@models.case
def mean_and_variance():
    variance = pm.InverseGamma("variance", 3, 2)
    pm.Normal("y", pm.Normal("mean", 0, variance**0.5), variance**0.5, observed=READINGS)
    return stats.multivariate_t(np.zeros(3), 2 / 3 * (np.eye(3) + 1), df=6).logpdf(READINGS)


@models.case
def multimodal_with_discrete():
    pm.Normal("y", pm.Normal("x") + 30 * pm.Bernoulli("far", 0.3), 1, observed=15.0)
    pm.Normal("known", 0, 1, observed=2.0)
    return stats.norm.logpdf(15, 0, 2**0.5) + stats.norm.logpdf(2)


CASES = [lesson, rate, shares, mean_and_variance, multimodal_with_discrete]


@pytest.mark.slow
def test_standard_error_is_calibrated():
    scores = []
    for case in CASES:
        model, exact = case()
        step = mh.AdaptiveMetropolis(model=model)
        for seed in range(20):
            estimate, error = mh.evidence(
                sample(step, 500, model=model, random_seed=seed, quiet=True)
            )
            assert error < 0.05
            scores.append((estimate - exact) / error)
    assert np.abs(scores).max() < MAX_Z_SCORE
    assert np.count_nonzero(np.abs(scores) < 2) >= 90
    assert np.std(scores) > 0.7  # and it is not inflated either


def test_saved_trace_gives_same_evidence(tmp_path):
    model, _ = lesson()
    idata = sample(mh.AdaptiveMetropolis(model=model), 300, model=model)
    idata.to_netcdf(tmp_path / "run.nc")
    assert mh.evidence(az.from_netcdf(tmp_path / "run.nc")) == mh.evidence(idata)


def assert_evidence(idata, expected):
    log_evidence, standard_error = mh.evidence(idata)
    assert abs(log_evidence - expected) < MAX_Z_SCORE * standard_error < 0.5


@pytest.mark.parametrize("observed", [8.0, 25.0])
def test_correct_under_delayed_acceptance_and_prior_data_conflict(observed):
    identity = wrap_py([pt.dscalar], [pt.dscalar])(lambda mu: 1.0 * mu)
    with pm.Model():
        pm.Normal("y", identity(pm.Normal("mu")), 0.5, observed=observed)
        assert_evidence(sample(mh.AdaptiveMetropolis()), stats.norm.logpdf(observed, 0, 1.25**0.5))


def test_correct_for_small_hierarchical_model_without_thinning():
    scales = stats.halfnorm.ppf((np.arange(2000) + 0.5) / 2000)
    likelihoods = [
        stats.multivariate_normal.pdf(COUNTS, cov=4 + (4 + scale**2) * np.eye(4))
        for scale in scales
    ]
    with pm.Model():
        effect = pm.Normal("effect", pm.Normal("mean", 0, 2), pm.HalfNormal("scale"), shape=4)
        pm.Normal("y", effect, 2, observed=COUNTS)
        assert_evidence(sample(mh.AdaptiveMetropolis(thin=1), 4000), np.log(np.mean(likelihoods)))


ORDERED = {"transform": pm.distributions.transforms.ordered, "initval": [0.0, 1.0]}
UNSUPPORTED = {
    "not known to integrate to 1": lambda: pm.Normal("y", pm.Flat("x"), observed=1.0),
    "ordered cuts off a part": lambda: pm.Normal("x", shape=2, **ORDERED),
    "one at a time": lambda: pm.Bernoulli("flags", pm.Beta("x", 2, 2), shape=9),
}


@pytest.mark.parametrize("reason", UNSUPPORTED)
def test_rejects_unsupported_model(reason):
    with pm.Model(), pytest.raises(ValueError, match=reason):
        UNSUPPORTED[reason]()
        mh.evidence(sample(mh.AdaptiveMetropolis(), 100))


def test_rejects_unsupported_run():
    with models.pair()[0]:
        runs = {
            "other steps": sample([mh.AdaptiveMetropolis("a"), mh.MetropolisHastings("b")], 100),
            "no importance weights": sample(mh.MetropolisHastings(), 100),
            "degenerate": sample(mh.AdaptiveMetropolis(), 100, tune=0),
        }
    with pm.Model():
        pm.NormalMixture("x", [0.1, 0.9], [-9, 9], 0.1)
        runs["disagree"] = sample(
            mh.AdaptiveMetropolis(search=False), initvals=[{"x": -9.0}, {"x": 9.0}]
        )
    for reason, idata in runs.items():
        with pytest.raises(ValueError, match=reason):
            mh.evidence(idata)
