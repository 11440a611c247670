"""A location and a scale for a variable, as functions of the other parameters.

An interweaving move of another parameter keeps ``(value - location) / scale`` fixed. Any such pair
gives a valid move. These two make it efficient:

- That of the prior. The group keeps its z-scores, as in the non-centered form of the model.
- That of a linear predictor. The fit to the data stays, as in the centered form.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc import Model
from pytensor.gradient import grad
from pytensor.graph.basic import Variable
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors

from ...compat import get_op_kinds
from ...model.analysis import GraphAnalysis
from ...model.black_box import is_black_box, iter_nodes
from ...model.density import LogDensity
from ...model.dependence import IDENTITY_OPS, INDEXING_OPS, REARRANGING_OPS, Dependence, KnownValue
from ...model.indexing import guard_indices
from ...model.rewriting import CONSTANT_DATA, lower_graph
from ...model.variables import VariableSlice, drop_dim_names


class Reparameterization(NamedTuple):
    child: VariableSlice
    location: Variable
    scale: Variable
    predictor: Variable | None = None  # what stays fixed; None if they come from the prior


Pair = tuple[Variable, Variable | float]


def _standardize_log_gamma(shape: Variable) -> tuple[Variable, Variable]:
    """Roughly the mean and sd of the log of a Gamma variable, from a few cheap operations."""
    return pt.log(shape + 0.5) - 1 / shape, pt.sqrt(shape + 1) / shape


def _standardize_beta(a: Variable, b: Variable) -> Pair:
    (mean_a, sd_a), (mean_b, sd_b) = _standardize_log_gamma(a), _standardize_log_gamma(b)
    return mean_a - mean_b, pt.sqrt(sd_a**2 + sd_b**2)


def _standardize_gamma(shape: Variable, scale: Variable) -> Pair:
    location, sd = _standardize_log_gamma(shape)
    return location + pt.log(scale), sd


def _standardize_dirichlet(concentration: Variable) -> Pair:
    """PyMC's coordinates are the centered logs of Gamma variables, without the last."""
    (mean, sd), count = _standardize_log_gamma(concentration), concentration.shape[-1]
    variance = (1 - 2 / count) * sd**2 + (sd**2).mean(axis=-1, keepdims=True) / count
    return (mean - mean.mean(axis=-1, keepdims=True))[..., :-1], pt.sqrt(variance)[..., :-1]


def _standardize_multinomial(total: Variable, p: Variable) -> Pair:
    """Integers that add up to the total, so that the cells do too."""
    ends = pt.round(total[..., None] * pt.cumsum(p, axis=-1) / p.sum(axis=-1, keepdims=True))
    return pt.concatenate([ends[..., :1], ends[..., 1:] - ends[..., :-1]], axis=-1), 1.0


# By distribution and transform: how many of the last parameters are needed, and what they give.
_LOCATION_SCALE = ("NormalRV", "StudentTRV", "LaplaceRV", "CauchyRV", "LogisticRV", "GumbelRV")
_SCALE_ONLY = ("HalfNormalRV", "HalfCauchyRV", "HalfStudentTRV", "ExponentialRV")
PRIOR_FORMS: list[tuple[Sequence[str], str, int, Callable[..., Pair]]] = [
    (_LOCATION_SCALE, "", 2, lambda location, scale: (location, scale)),
    (["LogNormalRV"], "log", 2, lambda location, scale: (location, scale)),
    (_SCALE_ONLY, "log", 1, lambda scale: (pt.log(scale), 1.0)),
    (["GammaRV"], "log", 2, _standardize_gamma),
    (["BetaRV"], "logodds", 2, _standardize_beta),
    (["DirichletRV"], "simplex", 1, _standardize_dirichlet),
    (["MvNormalRV"], "", 2, lambda mu, cov: (mu, pt.sqrt(pt.diagonal(cov, axis1=-2, axis2=-1)))),
    (["ZeroSumNormalRV"], "zerosum", 2, lambda sigma, _: (pt.zeros(()), sigma.ravel()[0])),
    (["PoissonRV"], "", 1, lambda mu: (pt.round(mu), 1.0)),
    (["BinomialRV"], "", 2, lambda total, p: (pt.round(total * p), 1.0)),
    (["MultinomialRV"], "", 2, _standardize_multinomial),
]


def derive_reparameterizations(
    model: Model, density: LogDensity, analysis: GraphAnalysis
) -> list[Reparameterization]:
    """Those that are safe to compute, ready to compile."""
    variables, result = density.step_variables, []
    candidates = derive_from_priors(model, variables)
    for candidate in [*candidates, *derive_from_predictors(model, variables, analysis)]:
        if not _is_total(candidate, analysis):
            continue
        parts, shape = [], candidate.child.shape
        for part in (candidate.location, candidate.scale):
            # An index that is out of range is clipped here, and rejected by its prior.
            part = guard_indices(part, density.variables, analysis)[0]
            has_shape = all(part.broadcastable) or analysis[part].shape == shape
            parts.append(part if has_shape else pt.broadcast_to(part, shape))
        location, scale = density.prepare(parts)
        result.append(candidate._replace(location=location, scale=scale))
    return result


def derive_from_priors(
    model: Model, variables: Sequence[VariableSlice]
) -> list[Reparameterization]:
    """Parents first. They are in the coordinates that the chain moves in."""
    children, parts = [], []
    for variable in variables:
        for distributions, transform, count, formula in PRIOR_FORMS:
            if variable.has_distribution(*distributions) and variable.transform_name == transform:
                inputs = variable.rv.owner.inputs[-count:]
                parameters = [_align_axes(part, variable.rv) for part in inputs]
                if not set(ancestors(parameters)).isdisjoint(model.free_RVs):
                    children.append(variable)
                    parts += [pt.as_tensor(part).astype("float64") for part in formula(*parameters)]
    parts = lower_graph(model.replace_rvs_by_values(parts))
    return [
        Reparameterization(*candidate)
        for candidate in zip(children, parts[::2], parts[1::2], strict=True)
    ]


def _align_axes(parameter: Variable, rv: Variable) -> Variable:
    """A parameter from pymc.dims as a plain tensor, with its axes in the variable's order."""
    if not hasattr(parameter.type, "dims"):
        return parameter
    own = parameter.type.dims
    order = [own.index(name) if name in own else "x" for name in rv.type.dims]
    extra = [axis for axis, name in enumerate(own) if name not in rv.type.dims]
    return parameter.values.dimshuffle(order + extra)


def derive_from_predictors(
    model: Model, variables: Sequence[VariableSlice], analysis: GraphAnalysis
) -> Iterator[Reparameterization]:
    """For each vector that enters a distribution's parameter as ``A + B * value[index]``.

    ``analysis`` tracks the variables element by element.
    """
    vectors = [v for v in variables if v.size > 1 and not v.is_integer]
    inputs = (part for rv in model.basic_RVs for part in rv.owner.inputs if hasattr(part, "dtype"))
    parameters = [drop_dim_names(part) for part in inputs if part.dtype.startswith("float")]
    nodes = analysis.nodes(lower_graph(model.replace_rvs_by_values(parameters))) if vectors else []
    tensors = [node.outputs[0] for node in nodes]
    for variable in vectors:
        predictors = [
            tensor
            for tensor in filter(_build_linearity_test(variable, analysis), tensors)
            if _has_one_element_per_row(variable, analysis.get_dependence(tensor))
        ]
        if predictors:  # the one that the most variables enter, and of those the smallest
            best = max(predictors, key=lambda t: _rank_predictor(analysis.get_dependence(t)))
            if len(analysis.get_dependence(best).variables) > 1:
                yield _solve_least_squares(variable, best)


def _rank_predictor(dependence: Dependence) -> tuple[int, int]:
    return len(dependence.variables), -dependence.links.shape[0]


def _has_one_element_per_row(variable: VariableSlice, dependence: Dependence) -> bool:
    if variable not in dependence.linked - dependence.dense:
        return False
    links = dependence.links[:, variable.span]
    return np.diff(links.indptr).max(initial=0) == 1 and np.ptp(links.indices) > 0


def _is_value(tensor: Variable, variable: VariableSlice) -> bool:
    is_unwrapped = tensor.owner and "TensorFromXTensor" in get_op_kinds(tensor.owner.op)
    source = tensor.owner.inputs[0] if is_unwrapped else tensor
    return source is variable.value and isinstance(tensor, pt.TensorVariable)


def _build_linearity_test(
    variable: VariableSlice, analysis: GraphAnalysis
) -> Callable[[Variable], bool]:
    @cache
    def is_linear(tensor: Variable) -> bool:
        if _is_value(tensor, variable) or tensor.owner is None:
            return _is_value(tensor, variable)
        op, inputs = tensor.owner.op, tensor.owner.inputs
        kinds = get_op_kinds(op.scalar_op if "Elemwise" in get_op_kinds(op) else op)
        if not kinds & (REARRANGING_OPS | IDENTITY_OPS | {"Add", "Sub", "Neg", "Mul", "TrueDiv"}):
            return False
        own = [part for part in inputs if variable in analysis.get_dependence(part).variables]
        is_linear_op = len(own) == 1 or "Mul" not in kinds
        if kinds & (REARRANGING_OPS | IDENTITY_OPS | {"TrueDiv"}):
            has_fixed_indices = all(isinstance(analysis[i], KnownValue) for i in inputs[1:])
            is_linear_op = own == inputs[:1] and (has_fixed_indices or "TrueDiv" in kinds)
        return is_linear_op and bool(own) and all(map(is_linear, own))

    return is_linear


def _solve_least_squares(variable: VariableSlice, predictor: Variable) -> Reparameterization:
    """The values that bring the predictor nearest to 0, and the change that moves it by 1."""
    leaves = [tensor for tensor in ancestors([predictor]) if _is_value(tensor, variable)]
    value = pt.tensor(dtype=leaves[0].dtype, shape=variable.shape)
    linear = graph_replace(predictor, dict.fromkeys(leaves, value))

    def apply_transpose(rows: Variable) -> Variable:
        """For each element, the sum over its rows of B times the row."""
        return grad(None, value, known_grads={linear: rows})

    # As data: the rewriter of PyTensor 2 can loop forever on broadcast constants.
    zeros, ones = (
        pytensor.shared(
            np.full(variable.shape, number, value.dtype), CONSTANT_DATA, shape=variable.shape
        )
        for number in (0, 1)
    )
    placeholder = linear.type()
    factor = grad(None, placeholder, known_grads={apply_transpose(placeholder): ones})  # B
    parts = [apply_transpose(linear), apply_transpose(factor)]
    parts = graph_replace(parts, {placeholder: linear}, strict=False)
    cross_product, squared = graph_replace(parts, {value: zeros}, strict=False)
    squared = pt.switch(squared > 0, squared, 1).astype("float64")  # 0 for a group without data
    return Reparameterization(variable, -cross_product / squared, squared**-0.5, predictor)


def _is_total(candidate: Reparameterization, analysis: GraphAnalysis) -> bool:
    """It is computed before any prior has checked the candidate, so it must accept any value."""
    parts = [candidate.location, candidate.scale]
    has_black_box = any(
        is_black_box(node) or "Scan" in get_op_kinds(node.op) for node in iter_nodes(parts)
    )
    return not has_black_box and all(
        analysis.is_total(node) or get_op_kinds(node.op) & INDEXING_OPS  # which gets a guard
        for node in analysis.nodes(parts)
    )
