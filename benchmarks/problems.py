"""Models to time, from tiny to large. Each makes its own data."""

from functools import partial

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.pytensorf import collect_default_updates

import pymc_mh_teach as mh


def regression(rows: int, columns: int) -> pm.Model:
    """Uncentred, correlated predictors, as real ones are."""
    rng = np.random.default_rng(rows)
    design = rng.normal(3, 1, (rows, columns)) + rng.normal(size=(rows, 1))
    y = design @ rng.normal(size=columns) + rng.normal(size=rows)
    with pm.Model() as model:
        mean = pm.Normal("intercept", 0, 10) + design @ pm.Normal("beta", 0, 10, shape=columns)
        pm.Normal("y", mean, pm.HalfNormal("sigma", 3), observed=y)
    return model


def logistic(rows: int, columns: int) -> pm.Model:
    rng = np.random.default_rng(rows)
    design = rng.normal(size=(rows, columns)) + rng.normal(size=(rows, 1))
    y = design @ rng.normal(0, 0.3, columns) + rng.logistic(size=rows) > 0
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=design @ pm.Normal("beta", shape=columns), observed=y)
    return model


def growth_curve() -> pm.Model:
    """A saturating curve that the data only half determine: a curved ridge."""
    dose = np.linspace(0.2, 3, 25)
    y = 5 * dose / (4 + dose) + np.random.default_rng(1).normal(0, 0.2, dose.size)
    with pm.Model() as model:
        curve = pm.HalfNormal("top", 10) * dose / (pm.HalfNormal("half", 10) + dose)
        pm.Normal("y", curve, pm.HalfNormal("sigma", 1), observed=y)
    return model


def weak_hierarchy(groups: int) -> pm.Model:
    """Non-centred, with little data in each group: skewed, and far from an ellipse."""
    y = np.random.default_rng(groups).normal(1, 1.2, groups)
    with pm.Model() as model:
        mean, spread = pm.Normal("mean", 0, 5), pm.HalfNormal("spread", 2)
        pm.Normal("y", mean + spread * pm.Normal("z", shape=groups), 1, observed=y)
    return model


def hierarchy(groups: int, each: int = 10) -> pm.Model:
    rng = np.random.default_rng(groups)
    group = rng.permutation(np.repeat(np.arange(groups), each))
    y = rng.normal(2, 1, groups)[group] + rng.normal(size=group.size)
    with pm.Model() as model:
        effect = pm.Normal("effect", pm.Normal("mean", 0, 5), pm.HalfNormal("spread"), shape=groups)
        pm.Normal("y", effect[group], pm.HalfNormal("sigma"), observed=y)
    return model


def random_walk(steps: int) -> pm.Model:
    rng = np.random.default_rng(steps)
    y = np.cumsum(rng.normal(size=steps)) + rng.normal(size=steps)
    with pm.Model() as model:
        level = pm.GaussianRandomWalk("level", init_dist=pm.Normal.dist(), shape=steps, initval=y)
        pm.Normal("y", level, pm.HalfNormal("sigma"), observed=y)
    return model


def hidden_markov(steps: int) -> pm.Model:
    def chain(moves: pt.TensorVariable, size: pt.TensorVariable) -> pt.TensorVariable:
        def advance(before: pt.TensorVariable, moves: pt.TensorVariable) -> tuple:
            now = pm.Categorical.dist(moves[before])
            return now, collect_default_updates([now])

        start = pt.zeros((), "int64")
        return pytensor.scan(advance, outputs_info=[start], non_sequences=[moves], n_steps=steps)[0]

    rng = np.random.default_rng(steps)
    y = rng.normal(2.0 * (np.cumsum(rng.random(steps) < 0.2) % 2))
    with pm.Model() as model:
        moves = np.array([[0.8, 0.2], [0.2, 0.8]])
        state = pm.CustomDist("state", moves, dist=chain, initval=np.zeros(steps, "int64"))
        pm.Normal("y", 2.0 * state, 1, observed=y)
    return model


def change_point() -> pm.Model:
    days = np.arange(100)
    y = np.random.default_rng(1).poisson(np.where(days < 40, 3, 1))
    with pm.Model() as model:
        change, rate = pm.DiscreteUniform("change", 1, 99), pm.Exponential("rate", 0.5, shape=2)
        pm.Poisson("y", pt.where(days < change, rate[0], rate[1]), observed=y)
    return model


# The name, with dimensions and observations, and the model.
RACE = [
    ("lesson (1, 1)", mh.normal_normal),
    ("growth curve (3, 25)", growth_curve),
    ("regression (6, 500)", partial(regression, 500, 4)),
    ("regression (6, 100000)", partial(regression, 100_000, 4)),
    ("logistic (25, 2000)", partial(logistic, 2000, 25)),
    ("weak hierarchy (22, 20)", partial(weak_hierarchy, 20)),
    ("regression (102, 1000)", partial(regression, 1000, 100)),
    ("hierarchy (1003, 10000)", partial(hierarchy, 1000)),
]
