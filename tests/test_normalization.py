"""Every density that is trusted to be normalized integrates to 1 in the sampler's coordinates."""

import inspect
import itertools

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor
import pytensor.tensor as pt
import pytest
from pymc.distributions.transforms import Interval, log, ordered
from pymc.logprob.utils import local_check_parameter_to_ninf_switch
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.rewriting.basic import in2out
from pytensor.tensor.random.basic import NormalRV
from scipy import stats

from pymc_mh_teach.compat import UNNORMALIZED_OPS
from pymc_mh_teach.model.normalization import find_unnormalized_variables
from pymc_mh_teach.model.rewriting import lower_graph

pytestmark = pytest.mark.filterwarnings("ignore")

# The quadrature's error is below 1% for these densities. The smallest known error of a constant
# is far larger.
TOLERANCE = 0.02
COV = np.array([[1.0, 0.3], [0.3, 0.8]])
RING = np.ones((3, 3), int) - np.eye(3, dtype=int)
normal, positive = pm.Normal.dist, pm.LogNormal.dist


@pytest.fixture(autouse=True)
def disable_compilation():
    """Inner graphs and loops over batches are compiled in the default mode."""
    with pytensor.config.change_flags(mode="FAST_COMPILE", linker="py"):
        yield


def define_cholesky_cov(s):
    return {"n": 2 + (s > 1), "eta": 2 * s, "sd_dist": positive(0, 0.7), "compute_corr": False}


# The arguments of each distribution, as a function of a setting s > 0.
ARGUMENTS = {
    "AR": lambda s: {"rho": [s / 2], "sigma": s, "init_dist": normal(), "steps": 1},
    "AsymmetricLaplace": lambda s: {"kappa": s, "mu": 1, "b": s},
    "Bernoulli": lambda s: {"p": s / 2},
    "Categorical": lambda s: {"p": [s / 4, 0.5, 0.5 - s / 4]},
    "Censored": lambda s: {"dist": pm.Poisson.dist(3 * s), "lower": 1, "upper": 4},
    "CustomDist": lambda s: {"dist": lambda size: pt.exp(s * normal(size=size))},
    "DiracDelta": lambda s: {"c": np.int64(2 * s)},
    "DirichletMultinomial": lambda s: {"n": 4, "a": [s, 2]},
    "DiscreteUniform": lambda s: {"lower": -2, "upper": int(4 * s)},
    "DiscreteWeibull": lambda s: {"q": 0.5, "beta": s},
    "EulerMaruyama": lambda s: {
        "dt": 0.5,
        "sde_fn": lambda x, rate: (-rate * x, rate),
        "sde_pars": [s],
        "init_dist": normal(),
        "steps": 1,
    },
    "ExGaussian": lambda s: {"mu": 1, "sigma": s, "nu": s},
    "GARCH11": lambda s: {"omega": s, "alpha_1": 0.2, "beta_1": 0.3, "initial_vol": s, "steps": 1},
    "GaussianRandomWalk": lambda s: {"sigma": s, "init_dist": normal(), "steps": 1},
    "Geometric": lambda s: {"p": s / 2},
    "HalfCauchy": lambda s: {"beta": s},
    "HalfNormal": lambda s: {"sigma": s},
    "HalfStudentT": lambda s: {"nu": 3 * s, "sigma": s},
    "HyperGeometric": lambda s: {"N": 12, "k": int(4 * s), "n": 5},
    "Interpolated": lambda s: {"x_points": np.arange(3.0), "pdf_points": np.array([1, s, 3])},
    "KroneckerNormal": lambda s: {"mu": np.zeros(2), "covs": [COV, [[s]]], "sigma": s / 2},
    "Kumaraswamy": lambda s: {"a": s, "b": 2},
    "LKJCholeskyCov": define_cholesky_cov,
    "LKJCorr": lambda s: {"n": 3 + (s > 1), "eta": 2 * s},
    "MatrixNormal": lambda s: {"mu": np.zeros((2, 2)), "rowcov": COV, "colcov": s * COV},
    "Mixture": lambda s: {"w": [0.3, 0.7], "comp_dists": [positive(), pm.Gamma.dist(2, s)]},
    "Multinomial": lambda s: {"n": 4, "p": [s / 2, 1 - s / 2]},
    "MvNormal": lambda s: {"mu": np.zeros(2), "cov": s * COV},
    "MvStudentT": lambda s: {"nu": 5 * s, "mu": np.zeros(2), "scale": s * COV},
    "NormalMixture": lambda s: {"w": [0.3, 0.7], "mu": [-1, 2], "sigma": s},
    "OrderedMultinomial": lambda s: {"eta": s, "cutpoints": [0.0, 1.0], "n": 3},
    "Pareto": lambda s: {"alpha": 2, "m": s},
    "Poisson": lambda s: {"mu": s},
    "RandomWalk": lambda s: {"init_dist": normal(), "innovation_dist": normal(1, s), "steps": 1},
    "Rice": lambda s: {"nu": 1, "sigma": s},
    "SkewNormal": lambda s: {"sigma": s, "alpha": s},
    "SkewStudentT": lambda s: {"a": 2, "b": 2 * s, "sigma": s},
    "StickBreakingWeights": lambda s: {"alpha": 2 * s, "K": 2},
    "StudentT": lambda s: {"nu": 3 * s, "sigma": s},
    "Triangular": lambda s: {"lower": -1, "upper": 2, "c": s},
    "Truncated": lambda s: {"dist": pm.Gamma.dist(2, s), "lower": s, "upper": 4},
    "TruncatedNormal": lambda s: {"mu": 0, "sigma": s, "lower": s},
    "Uniform": lambda s: {"lower": -1, "upper": s},
    "VonMises": lambda s: {"mu": 2, "kappa": s},
    "Wald": lambda s: {"mu": s, "lam": 2},
    "Wishart": lambda s: {"nu": 4 + int(s), "V": s * COV / 4},
    "ZeroSumNormal": lambda s: {"sigma": s, "shape": (2, 3), "n_zerosum_axes": 1 + (s > 1)},
    "BetaBinomial": lambda s: {"n": 5, "alpha": s, "beta": 2},
    "Binomial": lambda s: {"n": 5, "p": s / 2},
    "ChiSquared": lambda s: {"nu": 3 * s},
    "Dirichlet": lambda s: {"a": [2 * s, 2, 3]},
    "Exponential": lambda s: {"lam": s},
    "Gumbel": lambda s: {"mu": 1, "beta": s},
    "Laplace": lambda s: {"mu": 1, "b": s},
    "Logistic": lambda s: {"mu": 1, "s": s},
}
for name in ("Beta", "Cauchy", "Gamma", "InverseGamma", "Weibull"):
    ARGUMENTS[name] = lambda s: {"alpha": 2 * s, "beta": s}
for name in ("LogitNormal", "LogNormal", "Moyal", "Normal"):
    ARGUMENTS[name] = lambda s: {"mu": 1, "sigma": s}
for name in ("OrderedLogistic", "OrderedProbit"):
    ARGUMENTS[name] = lambda s: {"eta": s, "cutpoints": [0.0, 1.0]}
ARGUMENTS["NegativeBinomial"] = lambda s: {"mu": s, "alpha": 2}
for name, base in [
    ("MvGaussianRandomWalk", "MvNormal"),
    ("MvStudentTRandomWalk", "MvStudentT"),
]:
    ARGUMENTS[name] = lambda s, base=base: (
        ARGUMENTS[base](s) | {"init_dist": pm.MvNormal.dist(np.zeros(2), COV), "steps": 1}
    )
for name in pm.distributions.__all__:
    if (base := name.removeprefix("Hurdle").removeprefix("ZeroInflated")) != name:
        ARGUMENTS[name] = lambda s, base=base: ARGUMENTS[base](s) | {"psi": s / 2}

POINT_MASSES = {"HurdleGamma", "HurdleLogNormal"}
UNTRUSTED = {
    "CAR": lambda: pm.CAR("x", np.zeros(3), RING, alpha=0.5, tau=1.0),
    "ICAR": lambda: pm.ICAR("x", RING),
    "Flat": lambda: pm.Flat("x"),
    "HalfFlat": lambda: pm.HalfFlat("x"),
    "PolyaGamma": lambda: pm.PolyaGamma("x"),  # its logp needs an optional package
    "Simulator": lambda: pm.Simulator("x", lambda rng, size: 0.0, observed=1.0),
}
ALIASES = {"DensityDist", "Lognormal", "WishartBartlett"}
BASE_CLASSES = {"Continuous", "Discrete", "Distribution", "SymbolicRandomVariable"}


def compute_density(model, points):
    """exp(logp + log Jacobian) of the model's only free variable, at each of ``points``."""
    (value,) = model.value_vars
    graph = pytensor.graph.FunctionGraph(outputs=[model.logp()], copy_inputs=False)
    in2out(local_check_parameter_to_ninf_switch).rewrite(graph)
    batch = pt.tensor(dtype=value.dtype, shape=points.shape)
    logp = vectorize_graph(lower_graph(graph.outputs)[0], {value: batch})
    with np.errstate(all="ignore"):
        logps = logp.eval({batch: points}, mode=pytensor.Mode("py", None))
    return np.exp(np.nan_to_num(logps, nan=-np.inf))


def integrate_density(model):
    (rv,), (value,) = model.free_RVs, model.value_vars
    transform = model.rvs_to_transforms[rv]
    stored = transform.forward(rv, *rv.owner.inputs) if transform else rv
    shape = tuple(stored.shape.eval(mode=pytensor.Mode("py", "fast_run")))
    size = int(np.prod(shape))
    if value.dtype.startswith("int"):
        grid = list(itertools.product(range(-3, 200 if size == 1 else 8), repeat=size))
        return compute_density(model, np.reshape(grid, (-1, *shape))).sum()
    # Quasi-Monte Carlo quadrature, through the quantiles of a density with heavier tails.
    reference = stats.t(1 if size == 1 else 4)
    if getattr(transform, "name", "") == "circular":  # the sampler keeps an angle in one period
        reference = stats.uniform(-np.pi, 2 * np.pi)
    points = reference.ppf(stats.qmc.Sobol(size, seed=1).random_base2(min(9 + size, 14)))
    densities = compute_density(model, points.reshape(-1, *shape))
    return np.mean(densities / reference.pdf(points).prod(axis=1))


def test_every_distribution_is_classified():
    assert set(pm.distributions.__all__) <= {*ARGUMENTS, *UNTRUSTED, *ALIASES, *BASE_CLASSES}
    wrappers = {name for name, member in vars(pmd).items() if inspect.isclass(member)}
    assert {name for name in wrappers if hasattr(getattr(pmd, name), "xrv_op")} <= {
        *ARGUMENTS,
        *UNTRUSTED,
    }


@pytest.mark.parametrize("setting", [0.7, 1.6])
@pytest.mark.parametrize("name", sorted(ARGUMENTS.keys() - POINT_MASSES))
def test_trusted_density_integrates_to_one(name, setting):
    with pm.Model() as model:
        getattr(pm, name)("x", **ARGUMENTS[name](setting))
    if type(model.free_RVs[0].owner.op).__name__ in UNNORMALIZED_OPS:
        assert integrate_density(model) != pytest.approx(1, abs=TOLERANCE)
        assert find_unnormalized_variables(model) == ["x"]
    else:
        assert integrate_density(model) == pytest.approx(1, abs=TOLERANCE)
        assert find_unnormalized_variables(model) == []


@pytest.mark.parametrize("setting", [0.7, 1.6])
@pytest.mark.parametrize("name", [*sorted(POINT_MASSES), "Censored"])
def test_point_mass_is_trusted_only_if_observed(name, setting):
    arguments = ARGUMENTS[name](setting)
    if name == "Censored":
        arguments = {"dist": normal(1, setting), "lower": 0, "upper": None}
    with pm.Model() as model:
        getattr(pm, name)("x", **arguments, default_transform=None)
    total = integrate_density(model) + compute_density(model, np.zeros(1))[0]
    assert total == pytest.approx(1, abs=TOLERANCE)
    with model:
        getattr(pm, name)("y", **arguments, observed=0.0)
    assert find_unnormalized_variables(model) == ["x"]


@pytest.mark.parametrize("mean", [0.7, 1.6])
def test_imputed_variable_integrates_to_marginal_density(mean):
    with pm.Model() as model:
        pm.MvNormal("x", np.full(2, mean), COV, observed=[0.5, np.nan])
    assert integrate_density(model) == pytest.approx(stats.norm.pdf(0.5, mean), rel=TOLERANCE)
    assert find_unnormalized_variables(model) == []


class NormalSubclassRV(NormalRV):
    pass


def compute_logp(value):
    return -(value**2)


def define_dims_interval():
    transform = pmd.distributions.transforms.IntervalTransform(2, 3)
    pmd.Uniform("x", 0, 10, default_transform=transform)


UNTRUSTED_USES = {
    "observed": lambda: pm.CAR("x", np.zeros(3), RING, 0.5, 1.0, observed=np.zeros(3)),
    "init_dist": lambda: pm.GaussianRandomWalk("x", init_dist=pm.Flat.dist(), steps=2),
    "component": lambda: pm.Mixture("x", [0.5, 0.5], [normal(), pm.Flat.dist()]),
    "truncated": lambda: pm.Truncated("x", pm.HalfFlat.dist(), 1, 2),
    "censored": lambda: pm.Censored("x", pm.Flat.dist(), 0, 1, observed=0.5),
    "custom_graph": lambda: pm.CustomDist("x", dist=lambda size: 2 * pm.Flat.dist(size=size)),
    "custom_logp": lambda: pm.CustomDist("x", logp=compute_logp),
    "replaced_logp": lambda: pm.CustomDist("x", dist=lambda size: normal(), logp=compute_logp),
    "subclass": lambda: pm.modelcontext(None).register_rv(NormalSubclassRV()(0, 1), "x"),
    "log": lambda: pm.Normal("x", transform=log),
    "ordered": lambda: pm.HalfNormal("x", shape=2, transform=ordered),
    "interval": lambda: pm.Uniform("x", 0, 10, default_transform=Interval(2, 3)),
    "untransformed_simplex": lambda: pm.Dirichlet("x", [1, 2], default_transform=None),
    "negative_sd": lambda: pm.LKJCholeskyCov("x", n=2, eta=2, sd_dist=normal()),
    "continuous_point": lambda: pm.DiracDelta("x", 0.5),
    "narrow_dtype": lambda: pm.Poisson("x", 120, dtype="int8"),
    "total_size": lambda: pm.Normal("x", observed=np.zeros(2), total_size=10),
    "dims_flat": lambda: pmd.Flat("x"),
    "dims_censored": lambda: pmd.Censored(
        "x", pmd.Flat.dist(), lower=0, observed=pt.as_tensor(1.0)
    ),
    "dims_interval": define_dims_interval,
}


@pytest.mark.parametrize("name", UNTRUSTED | UNTRUSTED_USES)
def test_reports_untrusted_variable_and_not_its_child(name):
    with pm.Model() as model:
        (UNTRUSTED | UNTRUSTED_USES)[name]()
        (x,) = model.basic_RVs
        pm.Normal("y", getattr(x, "values", x).sum())
    assert find_unnormalized_variables(model) == ["x"]


def test_trusts_dependent_bounds_named_dimensions_and_written_likelihoods():
    with pm.Model(coords={"group": range(3)}) as model:
        bound = pm.HalfNormal("bound", default_transform=None)
        pm.Uniform("below", 0, bound)
        pm.Bernoulli("binary", 0.5, dtype="bool")
        pm.Potential("potential", -bound)
        pm.CustomDist("custom", logp=compute_logp, observed=1.0)
        pmd.Normal("normal", 0, pmd.HalfNormal("scale"), dims="group")
        pmd.Uniform("uniform", 0, 2.5, dims="group")
        pmd.TruncatedNormal("truncated", 0, 1, lower=0)
        pmd.ZeroSumNormal("zero_sum", core_dims="group", dims="group")
        pmd.Dirichlet("simplex", pmd.as_xtensor(np.ones(3), dims=["group"]), core_dims="group")
    assert find_unnormalized_variables(model) == []
