"""Invalid input raises an error with the cause and the fix. An unreliable chain logs a warning."""

import logging
import re

import models
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from checks import assert_posterior, parametrize_steps, sample
from pymc.step_methods import STEP_METHODS
from pymc.step_methods.compound import BlockedStep, Competence
from pytensor.tensor.random.op import RandomVariable

import pymc_mh_teach as mh


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        *(({"sigma": value}, "positive and finite") for value in (0, -1, np.nan, np.inf)),
        ({"sigma": "wide"}, "sigma must be a positive number"),
        ({"sigma": {"share": [1, 2, 3]}}, r"shape \(3,\), but the variable has shape \(2,\)"),
        ({"sigma": {"rat": 1}}, "'rat'.*Choose from: rate, share"),
        ({"vars": ["rat"]}, "'rat'.*Choose from: rate, share"),
        ({"vars": 0.5}, "by keyword"),
        ({"sigma": {"rate": 1}, "proposal": {"rate": pm.HalfNormal.dist()}}, "Drop one"),
        ({"vars": "rate", "sigma": 1, "proposal": pm.HalfNormal.dist()}, "Drop one"),
        ({"proposal": pm.HalfNormal.dist()}, "Pass a dict"),
        ({"proposal": {"share": pm.Beta.dist(1, 1)}}, r"Pass shape=\(2,\)"),
        ({"proposal": {"rate": pm.Poisson.dist(1)}}, "is continuous"),
        ({"proposal": {"rate": 1.0}}, "must be a PyMC distribution"),
        ({"proposal": {"rate": pm.Normal}}, "must be a PyMC distribution"),
        ({"proposal": {"rate": lambda x: x + 1}}, "must be a PyMC distribution"),
        ({"proposal": {"rate": pm.Normal.dist(pm.Normal.dist())}}, "cannot derive the density"),
        ({"thin": 0}, "thin must be at least 1"),
        ({"thin": 1.5}, "thin must be an integer"),
        ({"thin": 100_000}, "ledger=False"),
    ],
)
def test_rejects_invalid_step_arguments(settings, message):
    with pytest.raises((ValueError, TypeError), match=message):
        mh.MetropolisHastings(**settings, model=models.bounded()[0])


def test_rejects_proposal_incompatible_with_model():
    model, _ = models.index_past_the_end()
    with pytest.raises(ValueError, match="is discrete"):
        mh.MetropolisHastings(proposal={"index": pm.Normal.dist()}, model=model)
    with pytest.raises(ValueError, match="uses a variable of the model"):
        mh.MetropolisHastings(proposal={"x": pm.Normal.dist(model["index"])}, model=model)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n": 0}, "n must be at least 1"),
        ({"n": 10**10}, "at most"),
        ({"n": 5, "rule": "sometimes"}, "Choose from: 'metropolis'"),
        ({"n": 5, "start": [[1, 2]]}, "start for 'mu' must be one real number"),
        ({"n": 5, "start": np.nan}, "log density of 'mu' is not finite"),
        ({"n": 5, "model": "lesson"}, "model must be a pm.Model"),
    ],
)
def test_rejects_invalid_tour_arguments(settings, message):
    with pytest.raises((ValueError, TypeError), match=message):
        mh.tour(**settings)


@parametrize_steps
def test_rejects_minibatch(Step):
    with pm.Model(), pytest.raises(ValueError, match=r"Minibatch.*biased"):
        batch = pm.Minibatch(np.arange(100.0), batch_size=5)
        pm.Normal("y", pm.Normal("mu"), observed=batch, total_size=100)
        Step()


@models.case
def square_root():
    x = pm.Normal("x", 0.5, 1)
    pm.Potential("root", -pt.sqrt(x))


@parametrize_steps
def test_invalid_start_error_names_term(Step):
    with (
        square_root()[0],
        pytest.raises(ValueError, match=r"'root' is not finite.*x = -1.*initvals"),
    ):
        sample(Step(), initvals={"x": -1.0})


@parametrize_steps
def test_nan_is_rejected_counted_and_reported_once_per_chain(Step, caplog):
    with square_root()[0], caplog.at_level(logging.WARNING, "pymc"):
        idata = sample(Step(), 500, cores=2)
    assert (idata["posterior"]["x"] > 0).all()
    assert idata["sample_stats"]["mh_nan"].sum() > 0
    assert caplog.text.count("was NaN at a proposal") == 2


def add_spike_and_slab():
    """Both values of `included` are probable, but it changes only if `beta` is within 1e-8 of 0."""
    included = pm.Bernoulli("included", 0.5, initval=1)
    prior = pm.Normal.dist(0.0, pt.where(included, 1.0, 1e-8))
    pm.Potential("prior", pm.logp(prior, pm.Flat("beta", initval=0.5)))


def build_step_without_search(Step):
    return Step() if Step is mh.MetropolisHastings else Step(search=False)


@parametrize_steps
def test_warning_names_stuck_variable(Step, caplog):
    with pm.Model(), caplog.at_level(logging.WARNING, "pymc"):
        add_spike_and_slab()
        sample(build_step_without_search(Step), 300, tune=100)
    assert caplog.text.count("'included' never moved") == caplog.text.count("never moved") == 2


@parametrize_steps
def test_warns_on_stuck_variable_in_short_run(Step, caplog):
    with pm.Model():
        add_spike_and_slab()
        sample(Step(), 20, tune=0, cores=2)
    assert caplog.text.count("'included' never moved in 20 draws") == 2


@parametrize_steps
def test_warning_names_stuck_element_of_vector(Step, caplog):
    with pm.Model():
        on = pm.Bernoulli("on", 0.5, shape=2)
        prior = pm.Normal.dist(0.0, pt.where(on, 1.0, [1e-8, 0.5]))
        pm.Potential("prior", pm.logp(prior, pm.Flat("beta", shape=2)))
        sample(Step(), 300)
    assert caplog.text.count("'on[0]' never moved") == 2


def test_warns_on_indicator_blocked_by_diffuse_weight(caplog):
    with pm.Model():
        on = pm.Bernoulli("on", 0.5, shape=2, initval=[0, 0])
        weight = pm.Normal("weight", 0, [1e7, 1], initval=[1e7, 0])
        pm.Normal("y", on * weight, observed=[6.0, 0.0])
        sample(mh.MetropolisWithinGibbs(), 300)
    assert caplog.text.count("'on[0]' never moved") == 2


def test_does_not_warn_on_elements_determined_by_data(caplog):
    with pm.Model():
        present = pm.Bernoulli("present", 0.5, shape=3, initval=[1, 1, 1])
        pm.Bernoulli("seen", present * pm.Beta("p", 2, 2), observed=[1, 0, 1])
        label = pm.Bernoulli("label", 0.5, shape=3)
        pm.Normal("y", label * pm.Normal("gap", 10, 0.1), observed=[0.0, 10.0, 5.0])
        sample(mh.MetropolisWithinGibbs(), 300)
    assert not caplog.records


@pytest.mark.parametrize("Step", [mh.MetropolisWithinGibbs, mh.AdaptiveMetropolis])
def test_warns_on_slow_mixing_without_warmup(Step, caplog):
    with pm.Model():
        pm.Normal("y", pm.Normal("x", 0, 100), 1)
        sample(Step(), 300, tune=0)
    assert caplog.text.count("mixes slowly") == 2


POINT_MASSES = {
    "censored": lambda: pm.Censored("x", pm.Normal.dist(), lower=0, upper=None),
    "imputed": lambda: pm.Censored("x", pm.Normal.dist(), 0, None, observed=np.array([1, np.nan])),
    "hurdle": lambda: pm.HurdleGamma("x", 0.5, 2, 1),
    "clipped": lambda: pm.CustomDist(
        "x", pm.Normal("mu"), dist=lambda mu, size: pt.clip(pm.Normal.dist(mu, size=size), 0, 1)
    ),
    "rounded": lambda: pm.CustomDist("x", dist=lambda size: pt.round(pm.Normal.dist(size=size))),
}


@pytest.mark.filterwarnings("ignore:Data in x")
@pytest.mark.parametrize("name", POINT_MASSES)
def test_rejects_point_mass_by_name(name):
    with pm.Model(), pytest.raises(ValueError, match=r"'x(_unobserved)?' puts some of its prob"):
        POINT_MASSES[name]()
        mh.AdaptiveMetropolis()


def test_accepts_censored_data_counts_and_parameters():
    with pm.Model():
        mu = pm.Normal("mu")
        pm.Censored("y", pm.Normal.dist(mu), 0, None, observed=[0.0, 1.0])
        pm.Censored("count", pm.Poisson.dist(3), 1, 4)
        pm.CustomDist("x", mu, dist=lambda mu, size: pm.Normal.dist(pt.clip(mu, 0, 1), size=size))
        assert len(mh.MetropolisHastings().vars) == 3


@parametrize_steps
def test_raises_when_integer_reaches_limit(Step):
    with pm.Model(), pytest.raises(ValueError, match=r"'count' has reached 2\*\*53"):
        pm.Potential("pull", pm.DiscreteUniform("count", 0, 2**60, initval=2**53 - 9) - 2**53)
        sample(Step())


@parametrize_steps
def test_does_not_warn_on_converged_chain(Step, caplog):
    with models.bounded()[0], caplog.at_level(logging.WARNING, "pymc"):
        sample(Step(), 300)
    assert not caplog.records


@parametrize_steps
@pytest.mark.parametrize("value", ["no", 0, 1])
def test_rejects_non_boolean_compiled(Step, value):
    with pytest.raises(TypeError, match="compiled must be True or False"):
        Step(compiled=value, model=models.lesson()[0])


def test_rejecting_model_variable_as_proposal_preserves_model():
    with pm.Model() as model:
        pm.Normal("a")
        b = pm.Normal("b")
        for proposal in (b, lambda x: b, lambda x: pm.Normal("c", x)):
            with pytest.raises((TypeError, ValueError), match=r"\.dist"):
                mh.MetropolisHastings(proposal={"b": proposal})
    assert list(model.named_vars) == [rv.name for rv in model.free_RVs] == ["a", "b"]


def run_as_step():
    sample(mh.as_step(lambda current: current), 20, tune=0)


def run_custom_proposal():
    sample(mh.MetropolisHastings(proposal={"x": pm.Normal.dist(1e6, 1), "y": pm.Normal.dist()}), 20)


# A run that warns, and the arguments that its caller does not have.
WARNING_RUNS = {
    "as_step": (run_as_step, "sigma|thin|tune|NUTS"),
    "proposal": (run_custom_proposal, "sigma|NUTS"),
    "gibbs": (lambda: sample(mh.MetropolisWithinGibbs(), 100, tune=0), "sigma|NUTS"),
    "adaptive": (lambda: sample(mh.AdaptiveMetropolis(), 100, tune=0), "sigma|NUTS"),
    "sample": (
        lambda: mh.sample(200, chains=1, max_calls=600, random_seed=1, progressbar=False),
        "sigma|thin|tune|NUTS",
    ),
}


@pytest.mark.parametrize("name", WARNING_RUNS)
def test_warnings_advise_only_available_arguments(name, caplog):
    run, unavailable = WARNING_RUNS[name]
    with pm.Model(), caplog.at_level(logging.WARNING, "pymc"):
        pm.Normal("y", pm.Normal("x", 0, 3) ** 2, 0.01)
        run()
    assert re.search("never moved|mixes slowly", caplog.text)
    assert not re.search(rf"\b({unavailable})\b", "\n".join(caplog.messages))


# As in pymc-bart: the logp is a constant, and a registered step method holds the prior.


class TreeRV(RandomVariable):
    name, signature, dtype = "tree", "->()", "floatX"

    @classmethod
    def rng_fn(cls, rng, size):
        return rng.normal(5, 1, size)


class Tree(pm.Continuous):
    rv_op = TreeRV()

    @classmethod
    def dist(cls, **options):
        return super().dist([], **options)

    def logp(value):
        return pt.zeros_like(value)

    def support_point(rv, size):
        return pt.zeros_like(rv)


class TreeStep(BlockedStep):
    name = "tree"

    def __init__(self, vars, rng=None, **options):
        self.vars, self.rng = vars, np.random.default_rng(rng)

    def step(self, point):
        return {**point, "tree": np.array(self.rng.normal((5 + point["x"]) / 2, 0.5**0.5))}, []

    @staticmethod
    def competence(var, has_grad):
        return Competence.IDEAL if isinstance(var.owner.op, TreeRV) else Competence.INCOMPATIBLE


@pytest.fixture
def tree_model():
    STEP_METHODS.append(TreeStep)
    with pm.Model() as model:
        pm.Normal("x", Tree("tree"))
        yield model
    STEP_METHODS.remove(TreeStep)


@parametrize_steps
def test_default_vars_exclude_variable_with_dedicated_step(Step, tree_model):
    step = Step()
    assert [variable.name for variable in step.vars] == ["x"]
    idata = sample(step, 1000, nuts_sampler="pymc")
    assert_posterior(idata, {"tree": (5, 1), "x": (5, 2**0.5)})


def test_raises_on_named_variable_with_dedicated_step(tree_model):
    for run in (
        lambda: mh.MetropolisHastings("tree"),
        lambda: mh.AdaptiveMetropolis(["x", "tree"]),
        lambda: mh.as_step(lambda current: current, "tree"),
        lambda: mh.tour(5),
        lambda: mh.sample(5),
    ):
        with pytest.raises(ValueError, match=r"'tree'.*only TreeStep can sample it"):
            run()
