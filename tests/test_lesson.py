"""The numbers of the lesson and of its exercises."""

import arviz as az
import models
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from checks import MAX_Z_SCORE, assert_average, assert_moments, get_draws, is_compiled, sample
from scipy import stats

import pymc_mh_teach as mh


def get_chain(table, column="next_stop"):
    return table[column].to_numpy()[None, 1000:]


@pytest.mark.parametrize("sigma", [0.1, 1, 10, 100])
def test_acceptance_rate_and_posterior(sigma):
    model, _ = models.lesson()
    idata = sample(mh.MetropolisHastings(sigma=sigma, model=model), 30_000, model=model)
    assert_moments(get_draws(idata, "mu"), 4.92, 0.6)
    accepted = idata["sample_stats"]["mh_accepted"].values
    assert_average(accepted, 2 / np.pi * np.arctan(1.2 / sigma))
    assert mh.acceptance_rate(idata) == accepted.mean()
    assert (idata["sample_stats"]["mh_sigma"] == sigma).all()


@pytest.mark.parametrize("Reference", [pm.Metropolis, pm.NUTS])
def test_agrees_with_pymc(Reference):
    with models.lesson()[0]:
        runs = [
            sample(mh.MetropolisHastings(), 5000),
            sample(Reference(), 3000, nuts_sampler="pymc"),
        ]
    for statistic in (lambda mu: mu, lambda mu: (mu - 4.92) ** 2):
        actual, expected = (statistic(get_draws(run, "mu")) for run in runs)
        variance = sum(v.var() / float(az.ess(v, method="mean")) for v in (actual, expected))
        assert abs(actual.mean() - expected.mean()) < MAX_Z_SCORE * np.sqrt(variance)


def test_reproduces_first_iteration_of_lesson():
    row = mh.tour(1, start=3, rng=np.random.RandomState(2024)).iloc[0]
    assert row.proposal == 4.668047321311954
    assert row.ratio == pytest.approx(153.2136146465854, rel=1e-13)
    assert (row.alpha, row.next_stop, row.iteration) == (1, row.proposal, 1)


@pytest.mark.parametrize(("seed", "proposal"), [(8, 3.091205), (83, 3.849313)])
def test_reproduces_other_seeds_of_lesson(seed, proposal):
    row = mh.tour(1, start=3, rng=np.random.RandomState(seed)).iloc[0]
    assert (round(row.proposal, 6), row.alpha) == (proposal, 1)


def test_reproduces_long_tour_of_lesson():
    table = mh.tour(5000, start=3, rng=np.random.RandomState(84735))
    last = [4.528634, 4.528634, 4.745413, 5.847077, 5.847077]
    assert table.next_stop.tail().round(6).tolist() == last
    assert table.accepted.sum() == 2734


def test_converges_from_start_where_density_underflows():
    assert_moments(get_chain(mh.tour(20_000, start=100, rng=1)), 4.92, 0.6)


def test_wrong_rules():
    never, always, uphill = (mh.tour(3000, rule=r, rng=1) for r in ("never", "always", "uphill"))
    assert (never.next_stop == 3).all()
    assert (always.next_stop == always.proposal).all()
    assert (uphill.accepted == (uphill.ratio > 1)).all()
    assert uphill.next_stop.iloc[-1] == pytest.approx(4.92, abs=0.01)


def build_conjugate_model(prior, likelihood):
    with pm.Model() as model:
        likelihood(prior())
    return model


def build_beta_binomial(a, b, successes, trials):
    return build_conjugate_model(
        lambda: pm.Beta("x", a, b), lambda x: pm.Binomial("y", trials, x, observed=successes)
    )


def build_gamma_poisson(rate, y):
    return build_conjugate_model(
        lambda: pm.Gamma("x", 1, rate), lambda x: pm.Poisson("y", x, observed=y)
    )


def build_island_model():
    with pm.Model() as model:
        island = pm.DiscreteUniform("x", 1, 10, initval=10)
        pm.Potential("people", pt.log(island))
    return model


def propose_neighbor(island):
    distance = (np.arange(11) - island) % 10
    is_next = (pt.eq(distance, 1) | pt.eq(distance, 9)) & (np.arange(11) > 0)
    return pm.Categorical.dist(is_next / 2)


def build_uniform_settings(half_width):
    return {"proposal": lambda x: pm.Uniform.dist(x - half_width, x + half_width)}


OBSERVATIONS = np.array([1.2, 0.4, 2.2, 1.7])
POSTERIOR_SD = (1 / 4 + 4) ** -0.5
EXERCISES = {
    "1": (
        lambda: mh.normal_normal(0, 1, 6.25, 0.75),
        stats.norm(4, 0.6),
        [
            (build_uniform_settings(1), 0.685530),
            (build_uniform_settings(100), 0.009575),
            ({"sigma": 10}, 0.076031),
        ],
    ),
    "2": (
        lambda: build_beta_binomial(2, 3, 1, 2),
        stats.beta(3, 4),
        [({"proposal": pm.Beta.dist(1, 1)}, 0.5726), ({"proposal": pm.Beta.dist(2, 3)}, 0.8594)],
    ),
    "3": (
        lambda: build_gamma_poisson(1, 0),
        stats.gamma(1, scale=0.5),
        [({"proposal": pm.Exponential.dist(1)}, 2 / 3)],
    ),
    "4": (
        lambda: build_gamma_poisson(0.1, 4),
        stats.gamma(5, scale=1 / 1.1),
        [({"proposal": pm.Exponential.dist(1 / 5)}, 0.503)],
    ),
    "5": (
        lambda: mh.normal_normal(0, 2, OBSERVATIONS, 1),
        stats.norm(OBSERVATIONS.sum() * POSTERIOR_SD**2, POSTERIOR_SD),
        [({"sigma": 1}, 2 / np.pi * np.arctan(2 * POSTERIOR_SD))],
    ),
    "6": (
        lambda: build_beta_binomial(1, 1, 14, 20),
        stats.beta(15, 7),
        [({"sigma": 0.02}, 0.936), ({"sigma": 0.2}, 0.494), ({"sigma": 2}, 0.062)],
    ),
    "7": (
        build_island_model,
        stats.rv_discrete(values=(np.arange(1, 11), np.arange(1, 11) / 55)),
        [({"proposal": propose_neighbor}, 46 / 55)],
    ),
}


@pytest.mark.parametrize("number", EXERCISES)
def test_exercise(number):
    build, posterior, settings = EXERCISES[number]
    model = build()
    for setting, rate in settings:
        step = mh.MetropolisHastings(**setting, thin=4, model=model)
        assert is_compiled(step)
        idata = sample(step, 8000, model=model)
        assert_moments(get_draws(idata, model.free_RVs[0].name), *models.get_moments(posterior))
        assert_average(idata["sample_stats"]["mh_accepted"].values, rate)


def test_posterior_as_proposal_is_always_accepted():
    table = mh.tour(500, model=build_beta_binomial(2, 3, 1, 2), proposal=pm.Beta.dist(3, 4), rng=1)
    np.testing.assert_allclose(table.alpha, 1, atol=1e-5)


@pytest.mark.parametrize(
    "proposal",
    [
        lambda x: pm.Beta.dist(10 * x, 10 * (1 - x)),
        lambda x: pm.TruncatedNormal.dist(x, 0.3, lower=0, upper=1),
        lambda x: pm.Mixture.dist([0.5, 0.5], [pm.Normal.dist(x, 0.1), pm.Normal.dist(0.5, 0.5)]),
    ],
    ids=["beta", "truncated", "mixture"],
)
def test_asymmetric_proposals(proposal):
    table = mh.tour(20_000, model=build_beta_binomial(2, 3, 1, 2), proposal=proposal, rng=1)
    assert_moments(get_chain(table), *models.get_moments(stats.beta(3, 4)))


def test_dropping_hastings_term_biases_posterior():
    settings = {"model": build_gamma_poisson(1, 0), "proposal": pm.Exponential.dist(1), "rng": 1}
    assert_moments(get_chain(mh.tour(20_000, **settings)), 1 / 2, 1 / 2)
    wrong = get_chain(mh.tour(20_000, rule="no_hastings", **settings))
    assert_moments(wrong, 1 / 3, 1 / 3)
    with pytest.raises(AssertionError, match="MCSE off"):
        assert_moments(wrong, 1 / 2, 1 / 2)


def test_tour_of_several_parameters():
    model, _ = models.bounded()
    settings = {"model": model, "start": {"rate": 2.5, "share": [0.1, 0.9]}, "rng": 3}
    full, selected = mh.tour(50, **settings), mh.tour(50, var_name="share[1]", **settings)
    assert (full.current_rate[0], selected.current[0]) == (2.5, 0.9)
    np.testing.assert_array_equal(full["next_stop_share[1]"], selected.next_stop)
