"""No value outside a support, and no index outside an array, reaches code that trusts it."""

import models
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from checks import assert_posterior, get_draws, sample
from pymc.pytensorf import collect_default_updates

import pymc_mh_teach as mh

MOVES = np.array([[0.8, 0.2], [0.4, 0.6]])
# The chance of state 1, at each of four steps after state 0.
AHEAD = np.array([np.linalg.matrix_power(MOVES, steps)[0, 1] for steps in range(1, 5)])


def by_indexing():
    def logp(state):
        return pt.log(MOVES)[pt.concatenate([[0], state[:-1]]), state]

    return pm.CustomDist("state", logp=logp, shape=4, dtype="int64")


def by_a_scan_of_densities():
    def logp(state):
        def one(before, now):
            return pt.log(MOVES)[before, now]

        before = pt.concatenate([[0], state[:-1]])
        return pytensor.scan(one, sequences=[before, state], return_updates=False)

    return pm.CustomDist("state", logp=logp, shape=4, dtype="int64")


def by_a_scan_of_draws():
    def chain(moves, size):
        def advance(before, moves):
            now = pm.Categorical.dist(moves[before])
            return now, collect_default_updates([now])

        start = pt.zeros((), "int64")
        return pytensor.scan(advance, outputs_info=[start], non_sequences=[moves], n_steps=4)[0]

    return pm.CustomDist("state", MOVES, dist=chain, initval=np.zeros(4, "int64"))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("Step", [mh.MetropolisHastings, mh.MetropolisWithinGibbs])
@pytest.mark.parametrize("chain", [by_indexing, by_a_scan_of_densities, by_a_scan_of_draws])
@pytest.mark.slow
def test_markov_chain_stays_in_its_states(chain, Step, caplog):
    with pm.Model():
        pm.Potential("look-up", pt.as_tensor([0.5, 0.5])[chain()])
        idata = sample(Step(thin=10))
    assert set(np.unique(get_draws(idata, "state"))) == {0, 1}
    assert_posterior(idata, {"state": models.get_moments(models.stats.bernoulli(AHEAD))})
    assert not caplog.records


def test_negative_index_within_prior_counts_from_end():
    log_p = np.log([0.2, 0.3, 0.5])
    with pm.Model():
        pm.Potential("fit", pt.as_tensor(log_p)[pm.DiscreteUniform("k", -1, 1)])
        idata = sample(mh.MetropolisWithinGibbs())
    assert_posterior(idata, {"k": models.compute_moments(np.array([0, 1, -1]), log_p)})


TOO_FAR = {
    "a vector of counts": lambda x: x[pm.Poisson("k", 1, shape=3)],
    "a written place": lambda x: x[pm.Poisson("k", 1, shape=3)].inc(1.0),
    "a second axis": lambda x: pt.outer(x, x)[:, pm.Poisson("k", 1, shape=3)],
    "a rounded real": lambda x: x[(100 * x).astype("int64")],
    "the data": lambda x: x[pm.Data("group", [0, 10**9])],
}


@pytest.mark.parametrize("name", TOO_FAR)
def test_raises_if_prior_allows_index_out_of_range(name):
    with pm.Model(), pytest.raises(IndexError):
        pm.Potential("fit", -(TOO_FAR[name](pm.Normal("x", shape=2)) ** 2))
        sample(mh.MetropolisWithinGibbs())


def test_parameters_are_checked_regardless_of_context_model():
    with pm.Model(check_bounds=False):
        pm.Bernoulli("y", pm.Normal("p", 0.5, 1), observed=1)
        assert get_draws(sample(mh.MetropolisHastings(), 500), "p").max() <= 1
