"""Every sampler on every kind of variable, against exact posteriors."""

import warnings

import models
import numpy as np
import pymc as pm
import pytensor.sparse
import pytest
from checks import assert_posterior, get_draws, is_compiled, sample
from scipy import sparse

import pymc_mh_teach as mh

CASES = [
    models.bounded,
    models.moving_bound,
    models.narrowed_by_transform,
    models.simplex,
    models.angle,
    models.counts,
    models.coins,
    models.categories,
    models.index_past_the_end,
    models.multinomial_rows,
    models.imputed,
    models.mixed_types,
    models.scales,
    models.black_box,
    models.simulator,
    models.grouped,
    models.random_walk,
    models.sparse_design,
    models.named_dimensions,
    models.narrow_types,
    models.own_value_as_index,
    models.categories_first,
    models.cut_off_at_pi,
    models.graphs_of_data,
]
SAMPLERS = {
    "textbook": lambda model: mh.MetropolisHastings(thin=25, ledger=False, model=model),
    "gibbs": lambda model: mh.MetropolisWithinGibbs(model=model),
    "adaptive": lambda model: mh.AdaptiveMetropolis(model=model),
}


@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.__name__)
@pytest.mark.slow
def test_exact_posterior(case, sampler):
    model, exact = case()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        step = SAMPLERS[sampler](model)
    assert not [warning for warning in caught if "object mode" in str(warning.message)]
    assert is_compiled(step)
    assert_posterior(sample(step, model=model), exact, 100 if sampler == "textbook" else 1000)


def test_fair_bernoulli_is_aperiodic():
    with pm.Model():
        pm.Bernoulli("coin", 0.5)
        flips = get_draws(sample(mh.MetropolisHastings()), "coin")[0]
    assert abs(np.corrcoef(flips[1:], flips[:-1])[0, 1]) < 4.5 / np.sqrt(flips.size)


@pytest.mark.parametrize("case", [models.categories, models.multinomial_rows, models.coins])
def test_discrete_proposal_differs_from_current_point(case):
    table = mh.tour(2000, sigma=1e-3, model=case()[0], rng=1)
    current, proposal = (table.filter(like=column).to_numpy() for column in ("current", "proposal"))
    assert (current != proposal).any(axis=1).all()


def test_correlated_count_and_rate_move_jointly():
    with pm.Model():
        rate = pm.Gamma("rate", 50, 50 / 1e6)
        pm.Poisson("count", rate)
        idata = sample(mh.AdaptiveMetropolis())
    sd = 1e6 / np.sqrt(50)
    assert_posterior(idata, {"rate": (1e6, sd), "count": (1e6, np.sqrt(sd**2 + 1e6))}, 1000)


def test_gibbs_reports_acceptance_rate_per_element():
    model, _ = models.grouped()
    idata = sample(mh.MetropolisWithinGibbs(model=model), model=model)
    rates = mh.acceptance_rate(idata, "effect")
    assert rates.shape == (12,)
    np.testing.assert_allclose(rates, 0.3, atol=0.04)
    with pytest.raises(ValueError, match=r"mean, effect|effect, mean"):
        mh.acceptance_rate(idata, "other")


def test_bounded_variable_after_unbounded_one_is_in_constrained_space():
    with pm.Model():
        pm.Normal("mu")
        pm.HalfNormal("sd")
        assert mh.tour(1, start={"sd": 2.5}, var_name="sd").current[0] == 2.5


@pytest.mark.parametrize("Step", [mh.MetropolisWithinGibbs, mh.AdaptiveMetropolis])
def test_sparse_design_matrix(Step):
    rng = np.random.default_rng(0)
    design = np.tile(np.eye(18) + 0.5 * np.eye(18, k=1), (5, 1))
    y = rng.normal(design @ rng.normal(size=18))
    with pm.Model():
        matrix = pytensor.sparse.as_sparse_variable(sparse.csr_matrix(design))
        mean = pytensor.sparse.dot(matrix, pm.Normal("beta", shape=18)[:, None])
        pm.Normal("y", mean[:, 0], observed=y)
        idata = sample(Step(), 1000)
    covariance = np.linalg.inv(design.T @ design + np.eye(18))
    assert_posterior(idata, {"beta": (covariance @ design.T @ y, np.sqrt(np.diag(covariance)))})
