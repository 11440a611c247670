"""A surrogate saves calls, and the posterior is exact however wrong it is."""

import json

import arviz as az
import numpy as np
import pymc as pm
import pytest
from checks import MAX_Z_SCORE, assert_average, assert_moments, assert_posterior, get_draws, sample
from scipy import stats
from solver_model import QUIET

import pymc_mh_teach as mh
from pymc_mh_teach.adaptive.approximation.density import draw_proposals, evaluate
from pymc_mh_teach.adaptive.approximation.gaussian import Gaussian
from pymc_mh_teach.adaptive.approximation.selection import build_mode
from pymc_mh_teach.adaptive.approximation.surrogate_fit import calibrate_surrogate, fit_surrogate
from pymc_mh_teach.adaptive.kernels.joint_proposal import JointProposal
from pymc_mh_teach.adaptive.warmup.initialization import (
    InitialScales,
    build_diagonal_gaussian,
    set_single_mode,
)


class Likelihood:
    """Tests replace ``function``, so that they share one compiled model."""

    function, call_count = None, 0

    def __call__(self, x):
        self.call_count += 1
        return self.function(*x)


LIKELIHOOD = Likelihood()
with pm.Model() as MODEL:
    pm.Potential("fit", mh.wrap_function(LIKELIHOOD, "(k)->()")(pm.Normal("x", 0, 3, shape=2)))


def set_likelihood(function):
    """Returns the posterior's moments and the log evidence, from a grid."""
    LIKELIHOOD.function, LIKELIHOOD.call_count = function, 0
    grid = np.array(np.meshgrid(*[np.arange(-12, 12, 0.01) + 0.005] * 2)).reshape(2, -1)
    weights = np.exp(function(*grid) + stats.norm.logpdf(grid, 0, 3).sum(axis=0))
    mean = np.average(grid, 1, weights)
    sd = np.sqrt(np.average((grid.T - mean) ** 2, 0, weights))
    return {"x": (mean, sd)}, np.log(weights.sum() * 0.01**2)


def fit_to(function, rng):
    mode, points = build_mode(Gaussian(np.zeros(2), 1.5 * np.eye(2))), rng.normal(0, 1.5, (400, 2))
    surrogate = fit_surrogate(
        mode.approximation, np.zeros(2, int), points, function(*points.T), rng
    )
    q = mode.approximation._replace(surrogate=surrogate)
    calibrate_surrogate(q, points, points, rng)
    return mode, q


def test_predicts_smooth_function_and_is_uncertain_far_away():
    def function(a, b):
        return -(a**2) / 2 - np.hypot(1, b - np.sin(a))

    _, q = fit_to(function, rng := np.random.default_rng(1))
    near = evaluate(q, points := rng.normal(size=(200, 2)))
    assert np.median(np.abs(near.log_s - function(*points.T))) < 0.02
    assert np.median(evaluate(q, 20 * points).error) > 20 * np.median(near.error)


def test_predicts_skewed_function_of_many_elements_from_few_points():
    """Isotropic basis functions alone leave a median error of 0.4."""
    rng, mode = np.random.default_rng(1), build_mode(Gaussian(np.zeros(10), np.eye(10)))
    points = stats.gumbel_l.rvs(size=(700, 10), random_state=rng)
    values = stats.gumbel_l.logpdf(points).sum(axis=1)
    surrogate = fit_surrogate(
        mode.approximation, np.zeros(10, int), points[:500], values[:500], rng
    )
    predicted = evaluate(mode.approximation._replace(surrogate=surrogate), points[500:]).log_s
    assert np.median(np.abs(predicted - values[500:])) < 0.2


def run_under_wrong_surrogate(compiled):
    """Three transitions from each of some exact draws of a standard normal."""
    LIKELIHOOD.function = lambda a, b: -(a**2 + b**2) * (1 - 1 / 9) / 2
    step, rng = mh.AdaptiveMetropolis(model=MODEL, compiled=compiled), np.random.default_rng(2)
    step.begin_chain(rng)
    step.load_point(MODEL.initial_point())
    mode, q = fit_to(lambda a, b: -((a - 0.8) ** 2) - (b + a) ** 2 / 4, rng)
    sampler, tuning = step.evaluator, step.evaluator.tuning
    tuning.modes, tuning.surrogate, tuning.joint_probabilities[:] = (
        [mode],
        q.surrogate,
        np.eye(4)[0],
    )
    tuning.min_log_prior[0] = stats.norm.logpdf([1, 1], 0, 3).sum()  # which redraws some proposals
    tuning.tail_levels[:] = np.linspace(1, 3, 6) * (1 if compiled else np.inf)
    starts, ends = rng.normal(size=(4000 if compiled else 100, 2)), []
    for start in starts:
        sampler.try_move(start, np.arange(2), np.inf)
        ends.append(sampler.run(1, 3, np.arange(2))[0, -2:])
    assert (ends != starts).mean() > 0.5
    return np.array([ends])


def test_wrong_surrogate_leaves_posterior_invariant(monkeypatch):
    assert_moments(run_under_wrong_surrogate(compiled=True), 0, 1)
    monkeypatch.setattr(JointProposal, "get_log_q", lambda self, row: self.cache.logpdf[row])
    with pytest.raises(AssertionError, match="MCSE off"):
        assert_moments(run_under_wrong_surrogate(compiled=False), 0, 1, min_ess=30)


LIKELIHOODS = {
    "curved": lambda a, b: -(a**2) / 2 - 5 * (b - a**2 / 2) ** 2,
    "ring": lambda a, b: -50 * (np.hypot(a, b) - 3) ** 2,
    "constraint at the mode": lambda a, b: np.where(a < 1, -((a - 3) ** 2 + b**2) / 2, -np.inf),
    "far in the prior's tail": lambda a, b: -20 * ((a - 11) ** 2 + b**2),
}


@pytest.mark.parametrize("name", LIKELIHOODS)
def test_posterior_and_evidence_take_few_calls(name):
    expected, log_evidence = set_likelihood(LIKELIHOODS[name])
    idata = mh.sample(model=MODEL, **QUIET)
    assert_posterior(idata, expected, 1000)
    estimate, error = mh.evidence(idata)
    assert abs(estimate - log_evidence) < MAX_Z_SCORE * error < 0.2
    calls = idata["sample_stats"]["mh_calls"].sum("chain")
    assert calls[-1] == LIKELIHOOD.call_count < 25_000
    assert (calls[-1] - calls[0]) / az.ess(idata)["x"].min() < 4


def warm_up(seed, model=MODEL):
    step, point = mh.AdaptiveMetropolis(model=model), model.initial_point()
    step.begin_chain(np.random.default_rng(seed), 1000, 0)
    for _ in range(1000):
        point, _ = step.step(point)
    return step.evaluator


@pytest.mark.slow
def test_proposal_leaves_no_gap_in_curved_tails():
    """A chain would stay for 20 steps or more at a point of 20 times the median weight."""
    rng = np.random.default_rng(1)
    a = rng.normal(size=20_000)
    exact = np.column_stack([a, rng.normal(a**2 / 2, 0.05)])
    LIKELIHOOD.function = lambda a, b: (a**2 + b**2) / 18 - a**2 / 2 - 200 * (b - a**2 / 2) ** 2
    for seed in range(8):
        sampler = warm_up(seed)
        rows = evaluate(sampler.get_approximation(), exact)
        log_weights = sampler.evaluate(exact, np.arange(2))[0] - rows.logpdf - rows.log_pass
        assert (log_weights > np.median(log_weights) + np.log(20)).mean() < 0.002


@pytest.mark.slow
def test_heavy_tails_keep_their_surrogate():
    log_kernel = mh.wrap_function(lambda x: -9 * np.log1p(x @ x / 10), "(k)->()")
    with pm.Model() as model:  # a Student-t of 10 degrees of freedom
        pm.Potential("t", log_kernel(pm.Uniform("x", -50, 50, shape=8)))
    idata = mh.sample(model=model, **QUIET)
    assert_posterior(idata, {"x": (0, np.sqrt(10 / 8))}, 1000)
    assert json.loads(idata["sample_stats"].attrs["warmup_calls"])["adapting the proposal"] == 0


def test_noisy_proposal_recovers_from_collapsed_initial_scales(monkeypatch):
    def advance(stage, sampler, budget):
        stage.is_done, sampler.tuning.step_sizes[:] = True, 1e-7
        sampler.measure_noise(1)
        set_single_mode(sampler, build_diagonal_gaussian(sampler))

    monkeypatch.setattr(InitialScales, "advance", advance)
    rng = np.random.default_rng(1)
    LIKELIHOOD.function = lambda a, b: -(a**2 + b**2) * (1 - 1 / 9) / 2 + rng.normal()
    draws, _ = draw_proposals(warm_up(1).get_approximation(), 2000, rng)
    assert (np.abs(np.log(stats.iqr(draws, axis=0, scale="normal"))) < np.log(2)).all()


@pytest.mark.parametrize("driver", ["mh.sample", "pm.sample"])
def test_warm_start_finds_moved_and_new_modes(driver):
    set_likelihood(lambda a, b: -5 * ((a - 2) ** 2 + b**2))
    previous = mh.sample(100, model=MODEL, **QUIET)
    expected, _ = set_likelihood(lambda a, b: -5 * ((np.abs(a) - 3.5) ** 2 + (b - 1) ** 2))
    if driver == "mh.sample":
        idata = mh.sample(500, model=MODEL, warm_start=previous, **QUIET)
    else:
        idata = sample(mh.AdaptiveMetropolis(model=MODEL, warm_start=previous), 1000, model=MODEL)
    assert_posterior(idata, expected, 1000)


def test_warm_start_keeps_mode_that_search_would_miss():
    def function(a, b):
        return np.logaddexp(-(a**2 + b**2) / 2, 2 * np.log(1e3) - ((a - 4) ** 2 + b**2) * 1e6 / 2)

    LIKELIHOOD.function = function
    initvals = [{"x": np.array([0.0, 0.0])}, {"x": np.array([4.0, 0.0])}]
    previous = mh.sample(200, chains=2, model=MODEL, initvals=initvals, **QUIET)
    draws = get_draws(mh.sample(model=MODEL, warm_start=previous, **QUIET), "x")
    wide, narrow = 1 / 10, np.exp(-16 / 18) / 9
    assert_average(np.abs(draws[..., 0] - 4) < 0.01, narrow / (wide + narrow))


def test_rejects_unusable_warm_start():
    with pytest.raises(TypeError, match="warm_start must be a result"):
        mh.AdaptiveMetropolis(model=MODEL, warm_start={"x": [0, 0]})
    with pytest.raises(ValueError, match=r"no draws of a variable of this model \(x\)"):
        mh.sample(model=MODEL, warm_start=mh.sample(10, model=mh.normal_normal(), **QUIET))


def test_larger_budget_continues_warmup(tmp_path, caplog):
    expected, _ = set_likelihood(lambda a, b: -5 * ((np.abs(a - 1) - 3) ** 2 + b**2))
    options = QUIET | {"model": MODEL, "checkpoint": tmp_path / "run"}
    pilot = mh.sample(max_calls=500, **options)
    assert "cut the mode search short" in caplog.text
    caplog.clear()
    idata = mh.sample(max_calls=50_000, **options)
    assert f"The {get_draws(pilot, 'x').shape[1]} earlier draws" in caplog.text
    assert "cut the mode search short" not in caplog.text
    assert_posterior(idata, expected, 2000)
    loaded = mh.load_checkpoint(options["checkpoint"], model=MODEL)
    np.testing.assert_array_equal(get_draws(loaded, "x"), get_draws(idata, "x"))
