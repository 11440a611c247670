"""Which densities are known to integrate to 1, as an estimate of the evidence requires."""

from collections.abc import Collection, Iterator

import numpy as np
import pytensor.tensor as pt
from pymc import Model
from pymc.distributions.transforms import _default_transform, log
from pymc.logprob.abstract import MeasurableOp
from pymc.logprob.transforms import Transform
from pytensor.graph.basic import Apply, Constant, Variable, equal_computations
from pytensor.graph.op import Op
from pytensor.graph.traversal import ancestors

from ..compat import UNNORMALIZED_OPS, get_op_kinds
from .supports import has_point_mass

# Distributions are named by their Op's class, without "RV". The tests integrate each one.
_UNCONSTRAINED = """
    AsymmetricLaplace AutoRegressive Bernoulli Beta BetaBinomial Binomial Categorical Cauchy
    Censored DimCensored DiracDelta DirichletMultinomial DiscreteUniform
    DiscreteWeibull EulerMaruyama ExGaussian Exponential GARCH11 Gamma Geometric Gumbel HalfCauchy
    HalfNormal HalfStudentT HyperGeometric Interpolated InvGamma KroneckerNormal Kumaraswamy Laplace
    LogNormal Logistic LogitNormal MatrixNormal Mixture Moyal Multinomial MvNormal MvStudentT
    NegBinomial Normal Pareto PartialObserved Poisson RandomWalk Rice SkewNormal SkewStudentT
    StudentT Triangular Truncated TruncatedNormal Uniform VonMises Wald WeibullBeta _Hurdle
"""
# These have a density only on a subspace, which their default transform parameterizes.
_CONSTRAINED = "Dirichlet LKJCorr StickBreakingWeights Wishart ZeroSumNormal _LKJCholeskyCov"
CONSTRAINED_OPS = {f"{name}RV" for name in _CONSTRAINED.split()}
NORMALIZED_OPS = {f"{name}RV" for name in _UNCONSTRAINED.split()} | CONSTRAINED_OPS
NORMALIZED_OPS -= UNNORMALIZED_OPS


def find_unnormalized_variables(model: Model) -> list[str]:
    """The free and observed variables whose density is not known to integrate to 1.

    A Potential, or an observed ``CustomDist(logp=...)``, counts as a likelihood just as written.
    """
    parents, observed = set(model.basic_RVs), set(model.observed_RVs)

    def is_normalized(rv: Variable) -> bool:
        found = list(_find_distributions([rv.owner], parents))
        if not found or not all(_is_trusted(op, node, rv in observed) for op, node in found):
            return False
        if rv in observed:
            return True
        kinds = set().union(*(get_op_kinds(op) for op, _ in found))
        if rv.dtype.startswith("float"):
            if "DiracDeltaRV" in kinds or has_point_mass(rv, model.basic_RVs):
                return False
        elif rv.dtype != "int64" and "BernoulliRV" not in kinds:  # the dtype cuts the support
            return False
        if (transform := model.rvs_to_transforms[rv]) is None:
            return not kinds & CONSTRAINED_OPS
        return _is_default_transform(transform, *found[0], model.rvs_to_values[rv])

    return [rv.name for rv in model.basic_RVs if not is_normalized(rv)]


def _find_distributions(
    roots: list[Apply], parents: Collection[Variable]
) -> Iterator[tuple[Op, Apply]]:
    """The distributions of some nodes and those nested in them, outermost first."""
    inputs = [tensor for node in roots for tensor in node.inputs]
    nested = [v.owner for v in ancestors(inputs, parents) if v.owner and v not in parents]
    for node in dict.fromkeys(roots + nested):
        op = getattr(node.op, "core_op", node.op)
        while "TruncatedRV" in get_op_kinds(op):
            yield op, node
            op = op.base_rv_op
        if isinstance(op, MeasurableOp):
            yield op, node
        if "Scan" in get_op_kinds(op) or _has_derived_logp(op):
            yield from _find_distributions([v.owner for v in op.inner_outputs if v.owner], parents)


def _has_derived_logp(op: Op) -> bool:
    return "CustomSymbolicDistRV" in get_op_kinds(op) and op.inline_logprob


def _is_trusted(op: Op, node: Apply, is_observed: bool) -> bool:
    name, kinds = type(op).__name__, get_op_kinds(op)
    if kinds & {"CustomDistRV", "CustomSymbolicDistRV"}:
        return is_observed or _has_derived_logp(op)
    if name == "_LKJCholeskyCovRV":  # its logp ignores any mass of sd_dist below 0
        sd_dist = node.inputs[-1]
        return name in NORMALIZED_OPS and _default_transform(sd_dist.owner.op, sd_dist) is log
    return name in NORMALIZED_OPS and name in kinds  # a user's subclass is not in `kinds`


def _is_default_transform(transform: Transform, op: Op, node: Apply, value: Variable) -> bool:
    """Any other transform, or the default one with other bounds, may cut the support."""
    default = _default_transform(op, next(v for v in node.outputs if hasattr(v, "dtype")))
    if not type(transform).__module__.startswith("pymc.dims."):
        if type(transform) is not type(default):
            return False
        actual, expected = (each.backward(value, *node.inputs) for each in (transform, default))
        return equal_computations([actual], [expected])
    if transform.name != "interval" or getattr(default, "name", "") != "interval":
        return transform.name == getattr(default, "name", "")
    # pymc.dims has its own transforms. Their bounds are constants, and its nodes have no size.
    parameters = node.inputs[-len(node.op.core_dims[0]) :]
    constants = [pt.constant(p.data if isinstance(p, Constant) else np.nan) for p in parameters]
    bounds = zip(default.args_fn(None, None, *constants), (-np.inf, np.inf), strict=True)
    expected = [limit if bound is None else bound.data for bound, limit in bounds]
    return all(map(np.array_equal, expected, (transform.lower.data, transform.upper.data)))
