"""Block proposals for latent vectors: they are exact where they can be, invariant, and mix."""

import itertools
from functools import partial

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from checks import assert_moments, assert_posterior, get_draws, sample
from models import compute_moments
from scipy import special, stats
from test_structure import assert_geweke

import pymc_mh_teach as mh
from pymc_mh_teach.adaptive.approximation.gaussian import Gaussian
from pymc_mh_teach.adaptive.approximation.selection import build_mode
from pymc_mh_teach.adaptive.kernels.conditional import (
    CategoricalConditional,
    GaussianConditional,
)
from pymc_mh_teach.adaptive.kernels.element_proposal import MEAN, SD
from pymc_mh_teach.adaptive.structure import partition
from pymc_mh_teach.model.chain import ALPHA_SUM, PROPOSAL_COUNT


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(partition, "MAX_JOINT_GROUP_DIM", 0)
    monkeypatch.setattr(partition, "MAX_JOINT_SERIES_DIM", 0)


def observe(mean, size=12):
    pm.Normal("seen", mean, 1.5, observed=pm.Data("y", np.linspace(-1, 2, size)))


def get_scale():
    return pm.LogNormal("scale", 0, 0.5)


def autoregression(link=lambda x: x):
    start = pm.Normal.dist(shape=2)
    observe(link(pm.AR("x", [0.5, 0.2], sigma=get_scale(), init_dist=start, shape=12)))


def random_slopes(link=lambda x: x):
    intercept, slope = pm.Normal("intercept", 0, get_scale(), shape=4), pm.Normal("slope", shape=4)
    observe(link(intercept[:, None] + slope[:, None] * np.arange(3.0)).ravel())


def lattice():
    row, column = np.divmod(np.arange(12), 4)
    adjacency = (abs(row[:, None] - row) + abs(column[:, None] - column) == 1).astype(int)
    observe(get_scale() * pm.ICAR("x", W=adjacency))


def markov_chain():
    stay = pm.Beta("stay", 2, 2)
    moves = (1 - stay) / 3 + stay * np.eye(3)
    state = pm.Categorical("state", np.ones(3) / 3, shape=12)
    pm.Potential("moves", pt.log(moves[state[:-1], state[1:]]))
    observe(state)


def indicator_pairs():
    present = pm.Bernoulli("present", pm.Beta("rate", 2, 2), shape=12)
    observe(2 * pm.Bernoulli("active", 0.1 + 0.7 * present))


def select_block_move(tuning, target, is_joint=False, step_size=0.8):
    """Only the block's own move, or only the joint move that takes it along."""
    dim = target.joint_elements.size
    tuning.rates[:], tuning.step_sizes[:] = 0, step_size
    tuning.rates[-2:] = (1e-9, 1) if is_joint else (1, 0)
    tuning.marginals[:, [MEAN, SD]] = 0.2, 0.7
    tuning.modes = [build_mode(Gaussian(np.zeros(dim), 0.7 * np.eye(dim)))]
    tuning.joint_probabilities[:] = 0.25


@pytest.mark.parametrize(
    ("build", "evaluation_count", "component_count"),
    [
        (autoregression, 10, 1),
        (random_slopes, 6, 4),
        (lattice, 6, 1),
        (markov_chain, 9, 1),
        (indicator_pairs, 4, 12),
    ],
)
def test_exact_conditional_is_always_accepted(
    build, evaluation_count, component_count, small_blocks
):
    with pm.Model() as model:
        build()
        step = mh.AdaptiveMetropolis(rng=1)
    step.load_point(model.initial_point())
    sampler, (block,) = step.evaluator, step.get_target().latent_blocks
    assert (len(block.levels), block.component.max() + 1) == (evaluation_count, component_count)
    select_block_move(sampler.tuning, sampler.target, step_size=1.0)
    table = sampler.run(50, 1, block.elements)
    assert table[:, ALPHA_SUM].sum() == pytest.approx(table[:, PROPOSAL_COUNT].sum())
    assert (np.ptp(table[:, -block.elements.size :], axis=0) > 0).all()


def bend(x):
    return x + pt.exp(x / 2)


def with_total():
    x = pm.Normal("x", 0, get_scale(), shape=12)
    pm.Normal("total", x.sum(), 2)
    observe(bend(x))


GEWEKE_MODELS = {
    "autoregression": partial(autoregression, bend),
    "random slopes": partial(random_slopes, bend),
    "total": with_total,
    "indicator pairs": indicator_pairs,
}


def assert_block_geweke(name, is_joint, compiled=True):
    select = partial(select_block_move, is_joint=is_joint)
    target = assert_geweke(GEWEKE_MODELS[name], compiled, 400, mh.AdaptiveMetropolis, select)
    assert target.latent_blocks


@pytest.mark.slow
@pytest.mark.parametrize("is_joint", [False, True])
@pytest.mark.parametrize("name", GEWEKE_MODELS)
def test_geweke(name, is_joint, small_blocks):
    assert_block_geweke(name, is_joint)


@pytest.mark.slow
@pytest.mark.parametrize("is_joint", [False, True])
@pytest.mark.parametrize(
    ("name", "conditional"),
    [("total", GaussianConditional), ("indicator pairs", CategoricalConditional)],
)
def test_dropped_hastings_term_fails_geweke_test(
    name, conditional, is_joint, small_blocks, monkeypatch
):
    def redraw(self, old, new, values, steps, rng, original=conditional.redraw):
        original(self, old, new, values, steps, rng)
        steps[:] = 0

    monkeypatch.setattr(conditional, "redraw", redraw)
    with pytest.raises(AssertionError, match="MCSE off"):
        assert_block_geweke(name, is_joint, compiled=False)


def test_random_walk_moves_with_its_scale():
    rng, times, grid = np.random.default_rng(1), np.arange(150), np.linspace(0.01, 1, 100)
    y = rng.normal(np.cumsum(rng.normal(0, 0.2, times.size)))
    with pm.Model():
        start = pm.Normal.dist(0, 1)
        x = pm.GaussianRandomWalk("x", sigma=pm.HalfNormal("sd", 1), init_dist=start, shape=y.size)
        pm.Normal("y", x, 1, observed=y)
        idata = sample(mh.AdaptiveMetropolis())
    covariances = (1 + sd**2 * np.minimum.outer(times, times) + np.eye(y.size) for sd in grid)
    log_weights = [stats.multivariate_normal.logpdf(y, cov=matrix) for matrix in covariances]
    assert_posterior(idata, {"sd": compute_moments(grid, log_weights - grid**2 / 2)}, 1000)
    assert idata["sample_stats"]["mh_thin"].max() <= 10


def test_path_changes_class_that_no_single_element_can():
    """Each row keeps its class for all four occasions."""
    y, grid = np.random.default_rng(2).normal(np.arange(10) % 2, 1.5, (4, 10)), np.r_[0:1:401j]
    with pm.Model():
        rate, state = pm.Uniform("rate"), pm.Bernoulli("state", 0.5, shape=y.shape)
        pm.Potential("initial", pt.log(pt.where(state[0], rate, 1 - rate)))
        pm.Potential("constant", pt.log(pt.eq(state[1:], state[:-1])))
        pm.Normal("y", state, 1.5, observed=y)
        idata = sample(mh.AdaptiveMetropolis())
    first, second = (stats.norm.pdf(y, mean, 1.5).prod(axis=0) for mean in (0, 1))
    likelihood = np.outer(1 - grid, first) + np.outer(grid, second)
    log_weights = np.log(likelihood).sum(axis=1)
    assert_posterior(idata, {"rate": compute_moments(grid, log_weights)}, 1000)
    probability = special.softmax(log_weights) @ (np.outer(grid, second) / likelihood)
    sd = np.sqrt(probability * (1 - probability))
    assert_moments(get_draws(idata, "state")[:, :, -1], probability, sd, 1000)


def test_cycle_of_categories_is_swept_by_element():
    with pm.Model():
        spin = pm.Bernoulli("spin", 0.4, shape=6)
        pm.Potential("ring", -1.0 * pt.neq(spin, spin[np.roll(np.arange(6), 1)]))
        idata = sample(step := mh.AdaptiveMetropolis())
    assert not step.get_target().latent_blocks
    states = np.array(list(itertools.product([0, 1], repeat=6)))
    log_weights = (states * special.logit(0.4) - (states != np.roll(states, 1, axis=1))).sum(axis=1)
    assert_posterior(idata, {"spin": compute_moments(states[:, 0], log_weights)}, 500)


def test_block_is_dropped_if_model_raises_at_trial_category():
    with pm.Model():
        label = pm.Categorical("label", [0.3, 0.7, 0.0], shape=6)
        pm.Normal("y", pt.as_tensor([0.0, 0.0])[label], observed=np.zeros(6))
        idata = sample(mh.AdaptiveMetropolis())
    assert_posterior(idata, {"label": (0.7, 0.21**0.5)}, 500)


def test_budget_allows_for_evaluations_of_fit():
    with pm.Model():
        state = pm.Categorical("state", np.ones(10) / 10, shape=8)
        pm.Potential("moves", -pm.HalfNormal("stiffness") * abs(state[1:] - state[:-1]))
        idata = mh.sample(chains=2, max_calls=200_000, random_seed=1, progressbar=False)
    assert 150_000 < idata["sample_stats"]["mh_calls"][:, -1].sum() <= 200_000


def test_thin_ignores_variable_that_cannot_mix(caplog):
    with pm.Model():
        pm.Normal("free", shape=3)
        pm.Normal("b", pm.Normal("a"), 1e-4)
        idata = sample(mh.MetropolisWithinGibbs(search=False), 500)
    assert idata["sample_stats"]["mh_thin"].max() <= 10
    assert "mixes slowly in" in caplog.text and "'free'" not in caplog.text
