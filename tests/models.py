"""Small models with exact posteriors. Each case gives ``(model, {name: (mean, sd)})``."""

from functools import cache

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.sparse import as_sparse_variable, dot
from scipy import sparse, special, stats


def case(define_model):
    """Build a model once, so that all tests share its compiled density."""

    @cache
    def build():
        with pm.Model(model=None) as model:  # not nested in the caller's model context
            exact = define_model()
        return model, exact

    build.__name__ = define_model.__name__
    return build


def compute_moments(values, log_weights):
    weights = special.softmax(log_weights)
    mean = weights @ values
    return mean, np.sqrt(weights @ (values - mean) ** 2)


def get_moments(distribution):
    return distribution.mean(), np.sqrt(distribution.var())


class PythonOp(Op):
    """A Python function of some tensors. It returns a plain float, and records its arguments."""

    def __init__(self, function):
        self.function, self.calls = function, []

    def make_node(self, *inputs):
        return Apply(self, [pt.as_tensor(value) for value in inputs], [pt.dscalar()])

    def perform(self, node, inputs, outputs):
        self.calls.append(inputs)
        outputs[0][0] = float(self.function(*inputs))


@case
def lesson():
    mu = pm.Normal("mu", 3, 1)
    pm.Normal("y", mu, 0.75, observed=6)
    return {"mu": (4.92, 0.6)}


@case
def pair():
    a = pm.Normal("a", 1, 1)
    b = pm.Normal("b", a, 0.7)
    pm.Deterministic("gap", b - a)
    return {"a": (1, 1), "b": (1, np.hypot(1, 0.7)), "gap": (0, 0.7)}


@case
def bounded():
    pm.Gamma("rate", 3, 2)
    pm.Beta("share", [2, 5], 3)
    return {
        "rate": get_moments(stats.gamma(3, scale=0.5)),
        "share": get_moments(stats.beta([2, 5], 3)),
    }


@case
def moving_bound():
    top = pm.Uniform("top", 1, 3)
    pm.Uniform("below", 0, top)
    return {"top": (2, 3**-0.5), "below": (1, np.sqrt(13 / 9 - 1))}


@case
def narrowed_by_transform():
    pm.Normal("x", 0, 1, default_transform=pm.distributions.transforms.log, initval=1.0)
    return {"x": get_moments(stats.halfnorm())}


@case
def simplex():
    pm.Dirichlet("w", [2, 3, 6])
    return {"w": get_moments(stats.dirichlet([2, 3, 6]))}


@case
def angle():
    direction = pm.VonMises("direction", mu=3.0, kappa=1.5)
    pm.Deterministic("cosine", pt.cos(direction - 3.0))
    first, second = special.iv([1, 2], 1.5) / special.iv(0, 1.5)
    return {"cosine": (first, np.sqrt((1 + second) / 2 - first**2))}


@case
def counts():
    pm.Poisson("few", 0.4)
    pm.Poisson("many", 3e9)
    pm.DiscreteUniform("negative", -7, -2)
    return {
        "few": (0.4, 0.4**0.5),
        "many": (3e9, 3e9**0.5),
        "negative": get_moments(stats.randint(-7, -1)),
    }


@case
def coins():
    fair = pm.Bernoulli("fair", 0.5, shape=2)
    pm.DiscreteUniform("two_point", 4, 5)
    pm.Deterministic("agree", pt.eq(fair[0], fair[1]).astype("int64"))
    return {"fair": (0.5, 0.5), "agree": (0.5, 0.5), "two_point": (4.5, 0.5)}


@case
def categories():
    # Only a move that assumes no order can cross the categories of probability 0.
    probabilities = np.array([0.3, 0, 0, 0, 0, 0, 0, 0.2, 0.5])
    levels = np.linspace(0, 2, 9)
    choice = pm.Categorical("choice", probabilities)
    pm.Normal("y", pt.as_tensor(levels)[choice], 1, observed=0.4)
    support = np.flatnonzero(probabilities)
    log_weights = np.log(probabilities[support]) + stats.norm.logpdf(0.4, levels[support])
    return {"choice": compute_moments(support, log_weights)}


@case
def index_past_the_end():
    levels = np.array([0.5, 1.5, 2.0])
    index = pm.Binomial("index", 2, 0.4)
    pm.Normal("x", pt.as_tensor(levels)[index], 1)
    weights = stats.binom.logpmf(np.arange(3), 2, 0.4)
    mean, sd = compute_moments(levels, weights)
    return {"index": compute_moments(np.arange(3), weights), "x": (mean, np.hypot(sd, 1))}


@case
def multinomial_rows():
    totals, probabilities = np.array([[6], [400]]), np.array([0.2, 0.3, 0.5])
    pm.Multinomial("cells", totals[:, 0], probabilities)
    return {"cells": get_moments(stats.binom(totals, probabilities))}


@case
def imputed():
    share = pm.Beta("share", 2, 2)
    pm.Bernoulli("y", share, observed=np.ma.masked_less([1, 1, -1, 0, 1, -1], 0))
    return {
        "share": get_moments(stats.beta(5, 3)),
        "y_unobserved": get_moments(stats.bernoulli(5 / 8)),
    }


@case
def mixed_types():
    single = pm.Normal("single", np.float32(2), np.float32(3), dtype="float32")
    pm.Normal("double", single, 4)
    pm.Geometric("count", 0.3)
    pm.Normal("empty", shape=0)
    return {"single": (2, 3), "double": (2, 5), "count": get_moments(stats.geom(0.3))}


@case
def scales():
    sd = np.array([1e-9, 1.0, 1e9])
    pm.Normal("x", 3 * sd, sd, initval=np.zeros(3))
    return {"x": (3 * sd, sd)}


@case
def black_box():
    x = pm.Normal("x", 0, 2)
    pm.Potential("fit", PythonOp(lambda x: -0.5 * (x - 1) ** 2)(x))
    return {"x": (0.8, 0.8**0.5)}


def simulate(rng, center, size=None):
    return rng.normal(center, 0.8, size)


@case
def simulator():
    x = pm.Normal("x", 0, 1)
    pm.Simulator("y", simulate, x, epsilon=0.6, observed=np.array([1.0]))
    return {"x": (0.5, 0.5**0.5)}  # the noise and the kernel have a combined sd of 1


@case
def grouped():
    group_count, group_size = 12, 3
    group = np.tile(np.arange(group_count), group_size)
    y = np.random.default_rng(0).normal(1, 1.5, group.size)
    mean = pm.Normal("mean", 0, 2)
    effect = pm.Normal("effect", mean, 1, shape=group_count)
    pm.Normal("y", effect[group], 1, observed=y)

    design = np.eye(group_count)[group]
    prior = 4 + np.diag([0] + [1] * group_count)
    full_design = np.column_stack([np.zeros(group.size), design])
    covariance = np.linalg.inv(np.linalg.inv(prior) + full_design.T @ full_design)
    center, sd = covariance @ full_design.T @ y, np.sqrt(np.diag(covariance))
    return {"mean": (center[0], sd[0]), "effect": (center[1:], sd[1:])}


@case
def random_walk():
    pm.GaussianRandomWalk("path", sigma=1, init_dist=pm.Normal.dist(0, 1), steps=4)
    return {"path": (0, np.sqrt(np.arange(1, 6)))}


@case
def sparse_design():
    design = as_sparse_variable(sparse.csr_matrix(np.repeat(np.eye(2), 10, axis=0)))
    mean = dot(design, pm.Normal("beta", shape=(2, 1)))
    pm.Normal("y", mean[:, 0], 1, observed=np.full(20, 1.1))
    return {"beta": (1, 11**-0.5)}


@case
def named_dimensions():
    import pymc.dims as pmd

    pm.modelcontext(None).add_coord("site", ["a", "b"])
    spread = pmd.HalfNormal("spread", 1, dims="site")
    pmd.Normal("level", spread, 1, dims="site")
    mean, sd = get_moments(stats.halfnorm())
    return {"spread": (mean, sd), "level": (mean, np.hypot(sd, 1))}


@case
def narrow_types():
    pm.Bernoulli("flag", 0.3, dtype="bool")
    pm.DiscreteUniform("byte", -200, -125, dtype="int8", initval=-126)  # truncated at -128
    pm.DiscreteUniform("unsigned", 0, 255, dtype="uint8")
    spin = pm.Bernoulli("spin", 0.5, shape=3)
    pm.Potential("coupling", -pt.neq(spin[1:], spin[:-1]).sum())
    pm.Deterministic("differ", pt.neq(spin[1:], spin[:-1]).astype("int64"))
    return {
        "flag": get_moments(stats.bernoulli(0.3)),
        "byte": get_moments(stats.randint(-128, -124)),
        "unsigned": get_moments(stats.randint(0, 256)),
        "differ": get_moments(stats.bernoulli(special.expit(-1))),
    }


@case
def own_value_as_index():
    log_p = np.log([0.2, 0.3, 0.5])
    table = pt.as_tensor(log_p)
    pm.CustomDist("bare", logp=lambda k: table[k], dtype="int64", shape=2)
    pm.CustomDist("from_one", logp=lambda k: table[k - 1], dtype="int64", initval=1)
    pm.CustomDist("ring", logp=lambda k: table[k] + table[k - 1], dtype="int64")
    return {
        "bare": compute_moments(np.arange(3), log_p),
        "from_one": compute_moments(np.arange(1, 4), log_p),
        "ring": compute_moments(np.arange(3), log_p + np.roll(log_p, 1)),
    }


@case
def categories_first():
    import pymc.dims as pmd

    pm.modelcontext(None).add_coords({"kind": range(5), "site": range(3)})
    probabilities = pmd.as_xtensor(np.full((5, 3), 0.2), dims=("kind", "site"))
    pmd.Categorical("k", p=probabilities, core_dims="kind")
    return {"k": get_moments(stats.randint(0, 5))}


@case
def cut_off_at_pi():
    pm.Normal("angle", 2, 2, default_transform=pm.distributions.transforms.circular)
    return {"angle": get_moments(stats.truncnorm((-np.pi - 2) / 2, (np.pi - 2) / 2, 2, 2))}


@case
def graphs_of_data():
    # Prior log odds of 40 meet evidence of -40. Unless stabilized, the prior rounds to 1.
    k = pm.Bernoulli("k", logit_p=pm.Data("odds", [40.0, 0.0]))
    pm.Normal("y", k * np.array([80**0.5, 0]), 1, observed=[0.0, 0.0])
    table, row = pm.Data("table", [1.0, 2.0]), pytensor.shared(np.int64(7), "row")
    pm.Normal("branch", pytensor.ifelse(row < 2, table[row], table.sum()))
    adjacency = np.eye(3, k=1) + np.eye(3, k=-1)
    pm.CAR("field", np.zeros(3), sparse.csr_matrix(adjacency), 0.5, 1.0)
    variance = np.diag(np.linalg.inv(np.diag(adjacency.sum(axis=0)) - 0.5 * adjacency))
    return {"k": (0.5, 0.5), "branch": (3, 1), "field": (0, np.sqrt(variance))}
