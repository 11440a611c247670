"""The shortcuts that make a large likelihood cheap leave its value as it is."""

import numba
import numpy as np
import pymc as pm
import pytensor.sparse  # the rewrite that asks is registered with this
import pytensor.tensor as pt
import pytest
from pytensor.compile.builders import OpFromGraph
from scipy import special
from test_vectorize_terms import compute_log_density

from pymc_mh_teach.adaptive.structure.target import GibbsTarget
from pymc_mh_teach.backend import elementary, program
from pymc_mh_teach.backend.program import Output, View, compile_program
from pymc_mh_teach.backend.vector_ops import VectorFunction
from pymc_mh_teach.model.rewriting import stabilize_graph
from pymc_mh_teach.model.target import Target


@pytest.fixture
def compiled_ops(monkeypatch):
    """The types of the Ops that have been compiled since."""
    seen, original = set(), program._compile_graph

    def compile_graph(*arguments):
        graph = original(*arguments)
        seen.update(type(node.op) for node in graph.maker.fgraph.apply_nodes)
        return graph

    monkeypatch.setattr(program, "_compile_graph", compile_graph)
    return seen


@pytest.mark.parametrize("order", ["C", "F"])
def test_vector_functions_match_reference_values(compiled_ops, order):
    sizes = [0, 5e-324, 1e-20, 1e-8, 1, 20, 40, 700, 720, 800, 1e300, np.inf, np.nan]
    values = np.r_[sizes, np.negative(sizes), np.random.default_rng(0).normal(0, 3, 51)]
    functions = {pt.exp: np.exp, pt.log: np.log, pt.log1p: np.log1p, pt.sigmoid: special.expit}
    functions |= {pt.softplus: lambda x: np.logaddexp(0, x)}
    functions |= {lambda x: -pt.softplus(-x): special.log_expit}
    x = pt.matrix(shape=(7, 11))
    view = View("point", 0, x.type.shape, "float64", "float64", order)
    outputs = [Output(f(x), i * values.size, values.size) for i, f in enumerate(functions)]
    compiled, results = compile_program({x: view}, outputs), np.zeros((len(outputs), values.size))
    compiled.function(given := values.copy(), np.zeros(0, np.uint8), results.ravel())
    assert compiled.address and VectorFunction in compiled_ops
    np.testing.assert_array_equal(given, values)
    with np.errstate(all="ignore"):
        expected = [exact(view.read(values, None)).ravel() for exact in functions.values()]
    np.testing.assert_allclose(results, expected, rtol=2e-15, atol=1e-307)


@pytest.mark.parametrize("name", ["exp", "log", "log1p"])
def test_elementary_functions_are_accurate_over_whole_range(name):
    rng, function = np.random.default_rng(1), getattr(elementary, name)
    every_magnitude = rng.integers(-(2**63), 2**63, 200_000).view(float)
    values = np.r_[every_magnitude, rng.uniform(-750, 750, 200_000), rng.uniform(-1, 3, 200_000)]
    actual = numba.njit(lambda values: np.array([function(value) for value in values]))(values)
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(values)
    is_finite = np.isfinite(expected)
    np.testing.assert_array_equal(actual[~is_finite], expected[~is_finite])
    np.testing.assert_array_max_ulp(actual[is_finite], expected[is_finite], 3)


def apply_in_scan(x):
    def advance(before, x):
        return pt.log1p(pt.exp(before)) + before / 2 + pt.exp(x) - x

    return pytensor.scan(advance, outputs_info=[x], non_sequences=[x], n_steps=3)[0].sum(axis=0)


def apply_in_inner_graph(x):
    inner = x.type()
    return OpFromGraph([inner], [pt.exp(inner) + pt.softplus(inner)])(x) - x


@pytest.mark.parametrize(
    "mean", [apply_in_scan, apply_in_inner_graph, lambda x: pt.exp(x[::-1]) * x]
)
@pytest.mark.filterwarnings("ignore:.*[Ss]can")
@pytest.mark.slow
def test_inplace_vector_functions_preserve_live_inputs(mean):
    with pm.Model() as model:
        pm.Normal("y", mean(pm.Normal("x", shape=70)), observed=np.zeros(70))
    target, point = Target.from_model(model, model.value_vars), {"x": np.linspace(-2, 1, 70)}
    expected = model.compile_logp(mode="FAST_COMPILE")(point)
    assert all(program.address for program in target.programs)
    assert compute_log_density(target, point) == pytest.approx(expected, rel=1e-12)


def test_parameter_checks_add_no_rows_and_still_reject():
    with pm.Model() as model:
        flag, p = pm.Bernoulli("flag", 0.5, shape=3), pm.Normal("p", 0.5, shape=3)
        pm.Bernoulli("y", flag * p, observed=[0, 1, 0])
    target = GibbsTarget.from_model(model, model.value_vars)
    assert [len(rows) for term, _, rows, _ in target.terms if term.is_likelihood] == [3]
    exact = model.compile_logp(mode="FAST_COMPILE")
    for p in ([0.1, 0.2, 0.3], [-0.1, 0.2, 0.3], [0.1, 1.2, 0.3], [1.5, 0.2, 0.3], [0.1, 0.2, 7]):
        point = {"flag": np.array([1, 1, 0]), "p": np.array(p)}
        with np.errstate(invalid="ignore"):
            assert compute_log_density(target, point) == pytest.approx(float(exact(point)))


def test_check_that_couples_elements_stays_separate():
    with pm.Model() as model:
        x = pm.Normal("x", shape=5)
        pm.Potential("fit", pm.distributions.dist_math.check_parameters(-(x**2), x[::-1] < 2))
    target = GibbsTarget.from_model(model, model.value_vars)
    assert [len(rows) for term, _, rows, _ in target.terms if term.is_likelihood] == [5, 5]


@pytest.mark.skipif(pm.__version__.startswith("5."), reason="PyMC 5 compiles to C, and needs one")
def test_rewriting_does_not_search_for_blas(monkeypatch):
    accesses = []
    monkeypatch.setattr(type(pytensor.config), "blas__ldflags", property(accesses.append))
    x, y, z = pt.dscalars("x", "y", "z")
    stabilize_graph([x - y * z, x - 0.2 * z])
    assert not accesses
