"""A proposal's draws follow the density that its Hastings term uses, for every distribution."""

import inspect

import models
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from checks import MAX_Z_SCORE, assert_posterior, sample
from pytensor import Mode
from pytensor.graph import vectorize_graph

import pymc_mh_teach as mh

pytestmark = pytest.mark.slow

CONTINUOUS = {
    "AsymmetricLaplace": {"kappa": 1.5, "mu": 0.5, "b": 2},
    "Beta": {"alpha": 2, "beta": 3},
    "Cauchy": {"alpha": 1.5, "beta": 0.5},
    "ChiSquared": {"nu": 5},
    "ExGaussian": {"mu": 1, "sigma": 0.5, "nu": 2},
    "Exponential": {"lam": 2},
    "Gamma": {"alpha": 3, "beta": 2},
    "Gumbel": {"mu": 1, "beta": 2},
    "HalfCauchy": {"beta": 0.5},
    "HalfNormal": {"sigma": 2},
    "HalfStudentT": {"nu": 4, "sigma": 2},
    "Interpolated": {"x_points": np.arange(3.0), "pdf_points": np.array([0.1, 1, 0.3])},
    "InverseGamma": {"alpha": 3, "beta": 2},
    "Kumaraswamy": {"a": 2, "b": 3},
    "Laplace": {"mu": 1, "b": 2},
    "LogNormal": {"mu": 0.5, "sigma": 0.4},
    "Logistic": {"mu": 1, "s": 2},
    "LogitNormal": {"mu": 0.5, "sigma": 0.7},
    "Moyal": {"mu": 1, "sigma": 2},
    "Normal": {"mu": 1, "sigma": 2},
    "Pareto": {"alpha": 3, "m": 2},
    "Rice": {"nu": 2, "sigma": 0.5},
    "SkewNormal": {"mu": 1, "sigma": 2, "alpha": 3},
    "SkewStudentT": {"a": 3, "b": 5, "mu": 1, "sigma": 2},
    "StudentT": {"nu": 4, "mu": 1, "sigma": 2},
    "Triangular": {"lower": -1, "c": 0.5, "upper": 3},
    "TruncatedNormal": {"mu": 1, "sigma": 2, "lower": 0, "upper": 5},
    "Uniform": {"lower": -1, "upper": 3},
    "VonMises": {"mu": 1, "kappa": 2},
    "Wald": {"mu": 2, "lam": 3, "alpha": 0.5},
    "Weibull": {"alpha": 2, "beta": 3},
}
DISCRETE = {
    "Bernoulli": {"p": 0.3},
    "BetaBinomial": {"alpha": 2, "beta": 3, "n": 9},
    "Binomial": {"n": 9, "p": 0.3},
    "Categorical": {"p": [0.2, 0.3, 0.5]},
    "DiscreteUniform": {"lower": -2, "upper": 4},
    "DiscreteWeibull": {"q": 0.8, "beta": 1.3},
    "Geometric": {"p": 0.3},
    "HyperGeometric": {"N": 20, "k": 8, "n": 6},
    "NegativeBinomial": {"mu": 4, "alpha": 2.5},
    "Poisson": {"mu": 3},
}
# The first two cannot be drawn from, the third needs another package, and the last is an alias.
EXCLUDED = {"Flat", "HalfFlat", "PolyaGamma", "Lognormal"}
COMPOSED = {
    "mixture": lambda: pm.Mixture.dist([0.3, 0.7], [pm.Cauchy.dist(2, 0.5), pm.Normal.dist(-1)]),
    "truncated": lambda: pm.Truncated.dist(pm.Gamma.dist(3, 2), lower=1, upper=3),
    "zero-inflated": lambda: pm.ZeroInflatedPoisson.dist(0.7, 3),
    "hurdle": lambda: pm.HurdlePoisson.dist(0.7, 3),
}
MULTIVARIATE = {
    "MvNormal": lambda: pm.MvNormal.dist([1, -1], [[2, 0.8], [0.8, 1]]),
    "MvStudentT": lambda: pm.MvStudentT.dist(5, mu=[1, -1], scale=np.array([[2, 0.8], [0.8, 1]])),
    "Multinomial": lambda: pm.Multinomial.dist(6, [0.3, 0.7]),
    "DirichletMultinomial": lambda: pm.DirichletMultinomial.dist(6, [2.0, 3.0]),
    "GaussianRandomWalk": lambda: pm.GaussianRandomWalk.dist(
        0.5, 2, init_dist=pm.Normal.dist(), steps=1
    ),
}
DRAWS = 4000


def test_covers_all_distributions():
    modules = (pm.distributions.continuous, pm.distributions.discrete)
    public = {name for module in modules for name in module.__all__}
    named = {name for name in public if inspect.isclass(getattr(pm, name))}
    assert {name for name in named if "Ordered" not in name} - EXCLUDED == {*CONTINUOUS, *DISCRETE}


def draw_proposals(distributions):
    """Draws of some distributions, made by the sampler's own proposal."""
    with pm.Model():
        for name, drawn in distributions.items():
            shape, dtype = drawn.type.shape, drawn.dtype
            pm.CustomDist(name, logp=lambda value: 0.0 * value, shape=shape, dtype=dtype)
        table = mh.tour(DRAWS, proposal=distributions, rule="never", rng=1)
    return {
        name: table.filter(regex=rf"^proposal(_{name}(\[|$)|$)").to_numpy()
        for name in distributions
    }


def assert_draws_match_density(draws, distribution, name):
    """The fraction of the draws in each of a few boxes, against the density's integral over it."""
    is_integer = "int" in distribution.dtype
    value = pt.tensor(dtype=distribution.dtype, shape=(None, *distribution.type.shape))
    if name == "GaussianRandomWalk":  # its logp takes one value at a time
        logps = vectorize_graph(pm.logp(distribution, one := distribution.type()), {one: value})
    else:
        logps = pm.logp(distribution, value)
    logp = pm.compile([value], logps, mode=Mode("py", "fast_compile"))
    quantiles = np.quantile(draws, [0.02, 0.25, 0.5, 0.75, 0.98], axis=0, method="nearest")
    for low, high in zip(quantiles[:-1].copy(), quantiles[1:], strict=True):
        if is_integer:
            low[1:], high[1:] = 0, 6  # the last cell_volume of a multinomial follows from the first
            axes = [np.arange(a, b + 1) for a, b in zip(low, high, strict=True)]
        else:
            axes = [
                a + (b - a) * (np.arange(60) + 0.5) / 60 for a, b in zip(low, high, strict=True)
            ]
        grid = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, *distribution.type.shape)
        cell_volume = 1 if is_integer else np.prod((high - low) / 60)
        expected = min(np.exp(logp(grid)).sum() * cell_volume, 1)
        actual = ((draws >= low) & (draws <= high)).all(axis=1).mean()
        error = np.sqrt(expected * (1 - expected) / DRAWS) + 1e-6
        assert abs(actual - expected) < MAX_Z_SCORE * error, f"{name} from {low} to {high}"


def build_distributions(names):
    return {name: getattr(pm, name).dist(**(CONTINUOUS | DISCRETE)[name]) for name in names}


# Several share one compiled function, which would run as Python if one of these were among them.
UNCOMPILED = ["Cauchy", "HalfCauchy", "Interpolated", "Moyal", "Rice", "SkewNormal", "SkewStudentT"]
COMPILED = [name for name in [*CONTINUOUS, *DISCRETE] if name not in UNCOMPILED]


@pytest.mark.parametrize(
    "names", [COMPILED[i::6] for i in range(6)] + [[n] for n in UNCOMPILED], ids="-".join
)
def test_univariate_distribution(names):
    distributions = build_distributions(names)
    for name, draws in draw_proposals(distributions).items():
        assert_draws_match_density(draws, distributions[name], name)


@pytest.mark.parametrize("name", [*COMPOSED, *MULTIVARIATE])
def test_composed_or_multivariate_distribution(name):
    distribution = (COMPOSED | MULTIVARIATE)[name]()
    assert_draws_match_density(draw_proposals({"x": distribution})["x"], distribution, name)


def test_check_fails_on_wrong_density():
    draws = draw_proposals({"x": pm.Cauchy.dist(1.5, 0.5)})["x"]
    with pytest.raises(AssertionError, match="wider"):
        assert_draws_match_density(draws, pm.Cauchy.dist(1.5, 0.7), "wider")


def test_shared_distribution_gives_independent_draws():
    model, exact = models.pair()
    shared = pm.Normal.dist(1, 2)
    step = mh.MetropolisHastings(proposal={"a": shared, "b": lambda _: shared}, model=model)
    assert_posterior(sample(step, 4000, model=model), exact)


def test_rejects_proposal_with_point_mass():
    with pytest.raises(ValueError, match="cannot derive the density"):
        mh.tour(5, proposal=lambda x: pm.Censored.dist(pm.Normal.dist(x), 0, None))
