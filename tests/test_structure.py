"""Interweaving moves: they are derived from the model, leave it invariant, and mix."""

import logging
from functools import partial

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from checks import assert_average, assert_moments, get_draws, sample
from pymc.distributions.shape_utils import change_dist_size
from pymc.pytensorf import collect_default_updates
from scipy import special, stats

import pymc_mh_teach as mh
from pymc_mh_teach.adaptive.kernels.element_proposal import MEAN, PROBABILITY, SD, ElementProposal
from pymc_mh_teach.adaptive.kernels.location_scale import LocationScaleMove
from pymc_mh_teach.adaptive.structure.reparameterizations import derive_from_priors
from pymc_mh_teach.model.supports import ElementTypes
from pymc_mh_teach.model.variables import build_layout

pytestmark = pytest.mark.slow

GROUP, OUTER = np.repeat(np.arange(4), 2), np.array([0, 0, 1, 1])
X = np.linspace(-1, 2, 8)


def observe(mean):
    pm.Normal("seen", mean, 1.5, observed=pm.Data("y", np.zeros(8)))


def scale(name="scale"):
    return pm.LogNormal(name, 0, 0.5)


def by_precision():
    observe(pm.Normal("effect", pm.Normal("mean"), tau=scale(), shape=4)[GROUP])


def non_centered():
    observe((pm.Normal("mean") + scale() * pm.Normal("z", shape=4))[GROUP] * X)


def nested():
    outer = pm.Normal("outer", 0, scale(), shape=2)
    observe(pm.StudentT("inner", 5, mu=outer[OUTER], sigma=0.5)[GROUP])


def crossed():
    rows, columns = pm.Normal("rows", shape=4), pm.Normal("columns", shape=2)
    observe(pm.Normal("intercept") + rows[GROUP] + columns[np.arange(8) % 2])


def bounded():
    rate = pm.Gamma("rate", 3 * scale("shape"), 2, shape=4)
    observe((rate * pm.Beta("fraction", 3 * scale(), 2, shape=4))[GROUP])


def compositions():
    parts = pm.Dirichlet("parts", 3 * scale() * np.array([1, 2, 1, 0.5]), shape=(2, 4))
    observe(3 * parts.ravel())


def positive():
    size = scale()
    observe((pm.LogNormal("gain", 0, size, shape=4) * pm.Exponential("wait", size, shape=4))[GROUP])


def multivariate():
    size = scale()
    pair = pm.MvNormal("pair", np.zeros(2), size**2 * np.array([[1, 0.5], [0.5, 1]]))
    observe(pt.tanh(pair[OUTER] + pm.ZeroSumNormal("contrast", size, shape=4))[GROUP])


def thinned_count():
    observe(0.5 * pm.Binomial("caught", pm.Poisson("present", 5 * scale()), 0.6) + 0 * X)


def spike_and_slab():
    on = pm.Bernoulli("on", 0.4, shape=4)
    observe(pm.Normal("weight", 0, pt.as_tensor([0.01, 1.0])[on])[GROUP])


def split_total():
    cells = pm.Multinomial("cells", pm.Poisson("total", 6), [0.1, 0.2, 0.3, 0.4])
    observe(0.5 * cells[GROUP])


# Each model's interweaving families: the variable that moves, and its dependents.
STRUCTURES = {
    by_precision: ["mean effect", "scale effect"],
    non_centered: ["mean z", "scale z"],
    nested: ["scale outer inner", "outer inner"],
    crossed: ["rows columns", "columns rows", "intercept rows", "intercept columns"],
    bounded: ["shape rate", "scale fraction"],
    compositions: ["scale parts"],
    positive: ["scale gain wait"],
    multivariate: ["scale pair contrast", "contrast pair"],
    thinned_count: ["scale present caught", "present caught"],
    spike_and_slab: ["on weight"],
    split_total: ["total cells"],
}


LOCATION_AND_SCALE = [pm.Normal, pm.LogNormal, pm.Laplace, pm.Cauchy, pm.Logistic, pm.Gumbel]
PRIORS = {
    **{prior.__name__: partial(prior, "v") for prior in [*LOCATION_AND_SCALE, pm.Gamma, pm.Beta]},
    "StudentT": lambda a, b: pm.StudentT("v", 4, mu=a, sigma=b),
    "HalfNormal": lambda a, b: pm.HalfNormal("v", b),
    "HalfCauchy": lambda a, b: pm.HalfCauchy("v", b),
    "HalfStudentT": lambda a, b: pm.HalfStudentT("v", 4, sigma=b),
    "Exponential": lambda a, b: pm.Exponential("v", b),
}


@pytest.mark.parametrize("name", PRIORS)
def test_prior_reparameterization_removes_dependence_on_parents(name):
    """Standardized, a variable has about the same quartiles whatever its parents are."""
    with pm.Model() as model:
        a, b = pm.Flat("a"), pm.Flat("b")
        v = PRIORS[name](a, b)
    variables = build_layout(model, model.value_vars, False, {w.name: 0 for w in model.value_vars})
    ((_, location, scale, _),) = derive_from_priors(model, variables)
    quartiles = []
    for parents in [(2.0, 3.0), (40.0, 12.0)]:
        with pm.Model():
            given = PRIORS[name](*parents)
        drawn = pm.draw(change_dist_size(given, 20_000), random_seed=1, mode="FAST_COMPILE")
        if transform := model.rvs_to_transforms[v]:
            drawn = transform.forward(drawn).eval(mode="FAST_COMPILE")
        at = dict(zip(model.value_vars[:2], parents, strict=True))
        options = {"mode": "FAST_COMPILE", "on_unused_input": "ignore"}
        scores = (drawn - location.eval(at, **options)) / scale.eval(at, **options)
        quartiles.append(np.percentile(scores, [25, 50, 75]))
    np.testing.assert_allclose(*quartiles, atol=0.2)  # the skew of a Gamma's log changes too


def select_interweaving(tuning, target):
    tuning.rates[: len(target.step_variables)] = 0
    tuning.step_sizes[:] = 0.6
    tuning.marginals[target.step_dim :, [PROBABILITY, MEAN, SD]] = [0.3, 0.2, 0.7]
    tuning.marginals[target.elements.kind[target.move_elements] > 0] = 0


def assert_geweke(
    build,
    compiled=True,
    replications=1500,
    Step=mh.MetropolisWithinGibbs,
    select=select_interweaving,
):
    """Geweke's test on independent replications, of the moves that ``select`` leaves.

    Draw the parameters from the prior and data given them. After some moves they must still be
    a draw from the prior, and the data must still fit them as well.
    """
    with pm.Model() as model:
        build()
        step, rng = Step(thin=1, compiled=compiled), np.random.default_rng(1)
    values = [
        rv
        if (transform := model.rvs_to_transforms[rv]) is None
        else transform.forward(rv, *rv.owner.inputs)
        for rv in model.free_RVs
    ]
    *prior, data = pm.draw(
        [*values, model["seen"]], replications, random_seed=rng, mode="FAST_COMPILE"
    )
    before = np.column_stack([np.reshape(part, (replications, -1)) for part in prior]).astype(float)
    step.tune, after, gains = False, [], []
    for start, y in zip(before, data, strict=True):
        model.set_data("y", y)
        step.begin_chain(rng)
        target = step.get_target()
        step.load_point(target.unflatten_point(start))
        sampler = step.evaluator
        select(sampler.tuning, target)
        at_start = sampler.chain.current_log_density()
        sampler.run(1, 4)
        after.append(sampler.position.copy())
        gains.append(sampler.chain.log_density(sampler.position) - at_start)
        assert sampler.chain.current_log_density() == pytest.approx(at_start + gains[-1])
    changes = np.column_stack(
        [np.tanh(after) - np.tanh(before), np.tanh(after) ** 2 - np.tanh(before) ** 2, gains]
    )
    assert (np.array(after) != before).any(axis=1).mean() > 0.5
    for change in changes.T[np.ptp(changes, axis=0) > 0]:
        assert_average(change[None], 0)
    return target


@pytest.mark.parametrize("build", STRUCTURES)
def test_moves_are_derived_and_pass_geweke_test(build):
    target = assert_geweke(build, replications=500)
    families = []
    for variable, indices, *_ in (
        family for family in target.families if family.reparameterizations
    ):
        children = (target.reparameterizations[index].child for index in indices)
        families.append(" ".join(v.rv.name for v in (variable, *children)))
    assert sorted(families) == sorted(STRUCTURES[build])


@pytest.mark.parametrize("build", [by_precision, non_centered, spike_and_slab, compositions])
def test_dropped_jacobian_fails_geweke_test(build, monkeypatch):
    def apply(*arguments, original=LocationScaleMove.apply):
        return 0.0 if original(*arguments) > -np.inf else -np.inf

    monkeypatch.setattr(LocationScaleMove, "apply", apply)
    with pytest.raises(AssertionError, match="MCSE off"):
        assert_geweke(build, compiled=False, replications=300)


def test_hastings_term_of_independence_proposal():
    elements = ElementTypes(*np.zeros((4, 1), int))
    proposal = ElementProposal(
        np.ones(1), elements, np.array([[1.0, 2.0, 5.0]]), np.zeros(1, int), None
    )
    q, rng, drawn = stats.logistic(2, 3), np.random.default_rng(1), []
    for current in rng.normal(0, 8, 1000):
        _, log_hastings = proposal.draw_element(candidate := np.array([current]), 0, 0, rng)
        assert log_hastings == pytest.approx(q.logpdf(current) - q.logpdf(candidate[0]))
        drawn.append(candidate[0])
    assert_moments(np.array([drawn]), q.mean(), q.std())


EFFECTS, ERRORS = np.array([12.0, 3, -4, 6, 0, 9]), np.array([9.0, 8, 11, 10, 7, 12])


def schools(prior):
    with pm.Model() as model:
        tau = pm.HalfCauchy("tau", 5)
        pm.Normal("y", prior(pm.Normal("mu", 0, 5), tau), ERRORS, observed=EFFECTS)
    return model


@pytest.mark.parametrize("Step", [mh.AdaptiveMetropolis, mh.MetropolisWithinGibbs])
def test_centered_hierarchical_model_samples_funnel_neck(Step, caplog):
    grid = np.linspace(-14, 6, 800)
    covariances = (25 + np.diag(ERRORS**2 + np.exp(2 * log_tau)) for log_tau in grid)
    log_weights = [
        stats.multivariate_normal.logpdf(EFFECTS, cov=covariance) for covariance in covariances
    ]
    weights = special.softmax(log_weights + stats.halfcauchy.logpdf(np.exp(grid), scale=5) + grid)
    model = schools(lambda mu, tau: pm.Normal("effect", mu, tau, shape=6))
    log_tau = np.log(get_draws(sample(Step(model=model), 5000, model=model), "tau"))
    mean = weights @ grid
    assert_moments(log_tau, mean, np.sqrt(weights @ (grid - mean) ** 2), 1000)
    assert_average(log_tau < -2, weights @ (grid < -2), 1000)
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


def test_warns_on_unreachable_funnel_neck(caplog):
    def potential_prior(mu, tau):
        effect = pm.Flat("effect", shape=6)
        pm.Potential("prior", pm.logp(pm.Normal.dist(mu, tau), effect))
        return effect

    model = schools(potential_prior)
    sample(mh.MetropolisWithinGibbs(thin=100, model=model), 1000, chains=4, model=model)
    assert "can hardly move where 'tau_log__' is small" in caplog.text


def test_interweaving_avoids_region_of_rounding_error():
    rng = np.random.default_rng(3)
    with pm.Model():
        mean, size = pm.Uniform("mean"), pm.Pareto("size", 1.5, 1)
        fractions = pm.Beta("shares", mean * size, (1 - mean) * size, shape=70)
        pm.Binomial("y", 30, fractions, observed=rng.binomial(30, rng.beta(2.4, 14, 70)))
        idata = sample(mh.AdaptiveMetropolis(), 200, chains=6)
    assert get_draws(idata, "size").max() < 1000


def test_logs_partition_of_high_dimensional_model(caplog):
    with pm.Model(), caplog.at_level(logging.INFO, "pymc"):
        pm.Normal("y", pm.Normal("effect", 0, scale(), shape=300), 1, observed=np.ones(300))
        mh.AdaptiveMetropolis()
    assert (
        "updates [scale] jointly; [scale, effect] element by element; [scale] with" in caplog.text
    )


def markov_chain(steps):
    def chain(moves, size):
        def advance(before, moves):
            now = pm.Categorical.dist(moves[before])
            return now, collect_default_updates([now])

        start = pt.zeros((), "int64")
        return pytensor.scan(advance, outputs_info=[start], non_sequences=[moves], n_steps=steps)[0]

    moves = np.array([[0.8, 0.2], [0.3, 0.7]])
    return pm.CustomDist("x", moves, dist=chain, initval=np.zeros(steps, "int64"))


SERIES = {
    "random walk": (lambda: pm.GaussianRandomWalk("x", init_dist=pm.Normal.dist(), shape=24), 2),
    "multivariate random walk": (
        lambda: pm.MvGaussianRandomWalk(
            "x",
            mu=np.zeros(2),
            cov=np.eye(2),
            init_dist=pm.MvNormal.dist(np.zeros(2), np.eye(2)),
            shape=(12, 2),
        ),
        4,
    ),
    "AR(2)": (lambda: pm.AR("x", [0.5, 0.2], init_dist=pm.Normal.dist(shape=2), shape=24), 3),
    "scan": (lambda: markov_chain(24), 2),
}


@pytest.mark.filterwarnings("ignore:Scan return signature")
@pytest.mark.parametrize("name", SERIES)
def test_time_series_needs_few_blocks(name):
    build, expected = SERIES[name]
    with pm.Model() as model:
        build()
        step, point = mh.MetropolisWithinGibbs(thin=1, rng=1), model.initial_point()
    assert step.get_target().get_blocks(step.get_target().swept, ()).family.size == expected
    for _ in range(30):
        point, _ = step.step(point)
    chain = step.evaluator.chain  # a dependence that was missed would leave stale rows
    assert chain.current_log_density() == pytest.approx(chain.log_density(chain.position))
