"""Model digests change with the definition of the posterior, and with nothing else."""

import models
import numpy as np
import pymc as pm
import pytensor
import pytensor.sparse
import pytensor.tensor as pt
import pytest
from pymc.distributions.transforms import Interval, log, ordered
from pytensor.compile.ops import wrap_py
from scipy import sparse

from pymc_mh_teach.model.fingerprint import compute_model_id, describe_model, find_changed_variables


def build_model(define, setting):
    with pm.Model() as model:
        define(pm.Normal("x", shape=(2, 2)), setting)
    return model


def define_potential(compute):
    return lambda x, setting: pm.Potential("y", compute(x, setting))


def compute_recursion(x, update):
    return pytensor.scan(update, sequences=x[0], outputs_info=x[1, 0], return_updates=False)


def multiply_sparse(x, entries):
    return pytensor.sparse.dot(pytensor.sparse.as_sparse(sparse.csr_matrix(entries)), x)


def define_custom_logp(x, scale):
    pm.CustomDist("y", x, logp=lambda value, mu: -abs(value - mu) * scale)


def define_custom_graph(x, scale):
    pm.CustomDist("y", x, dist=lambda mu, size: pm.Normal.dist(mu, scale, size=size))


def define_sde(x, rate):
    first = pm.Normal.dist()
    pm.EulerMaruyama("y", 0.1, lambda y, s: (rate * y, s), [x[0, 0]], init_dist=first, steps=3)


def define_simulator(x, epsilon):
    pm.Simulator("y", fail_if_called, x, epsilon=epsilon, observed=np.ones((2, 2)))


def fail_if_called(*arguments):
    raise AssertionError("The black box was called.")


BLACK_BOX = wrap_py([pt.dmatrix], [pt.dscalar])(fail_if_called)

# A definition of "y", and two settings that give different posteriors.
EDITS = {
    "bound": (define_potential(lambda x, bound: pt.switch(x < bound, 0, -np.inf)), 2, 10),
    "comparison": (define_potential(lambda x, compare: pt.log(compare(x, 2))), pt.lt, pt.gt),
    "argument_order": (lambda x, step: pm.Gamma("y", *[x, 2][::step]), 1, -1),
    "distribution": (lambda x, family: family("y", x, 1), pm.Normal, pm.Logistic),
    "shape": (lambda x, shape: pm.Normal("y", shape=shape), 2, 3),
    "observed": (lambda x, data: pm.Normal("y", x[0], observed=data), [1, 2], [2, 1]),
    "data": (define_potential(lambda x, data: x * pm.Data("data", data)), [1, 2], [2, 1]),
    "sparse": (define_potential(multiply_sparse), [[1.0, 0], [0, 2]], [[0, 1.0], [2, 0]]),
    "index": (define_potential(lambda x, index: x[index]), 0, 1),
    "slice": (define_potential(lambda x, index: x[index]), np.s_[1:], np.s_[:1]),
    "indexed_axis": (define_potential(lambda x, i: x[i]), np.s_[:, [0, 0]], np.s_[[0, 0], :]),
    "new_axis": (define_potential(lambda x, i: x * x[0][i]), np.s_[:, None], np.s_[None, :]),
    "reduced_axis": (define_potential(lambda x, axis: x.sum(axis) ** 2), 0, 1),
    "joined_axis": (define_potential(lambda x, axis: pt.concatenate([x, x], axis)[0]), 0, 1),
    "update": (define_potential(lambda x, f: f(x[0], 1)), pt.set_subtensor, pt.inc_subtensor),
    "truncating_cast": (define_potential(lambda x, dtype: x.astype(dtype)), "float32", "int64"),
    "scan": (define_potential(compute_recursion), lambda a, b: a - b, lambda a, b: b - a),
    "black_box_input": (define_potential(lambda x, scale: BLACK_BOX(scale * x)), 2, 3),
    "custom_logp": (define_custom_logp, 2, 3),
    "custom_graph": (define_custom_graph, 2, 3),
    "sde": (define_sde, 2, 3),
    "simulator": (define_simulator, 2, 3),
    "transform": (lambda x, t: pm.Normal("y", x, transform=t), log, ordered),
    "transform_bound": (lambda x, bound: pm.Normal("y", transform=Interval(-1, bound)), 2, 3),
    "truncation": (lambda x, bound: pm.Truncated("y", pm.Logistic.dist(), upper=bound), 2, 3),
    "truncated": (lambda x, f: pm.Truncated("y", f.dist(0, 1), 0), pm.Logistic, pm.Gumbel),
}


@pytest.mark.parametrize("edit", EDITS)
def test_detects_edit(edit):
    define, before, after = EDITS[edit]
    first, rebuilt, edited = (build_model(define, setting) for setting in (before, before, after))
    assert describe_model(first) == describe_model(rebuilt)
    assert compute_model_id(first) == compute_model_id(rebuilt) != compute_model_id(edited)
    for is_same_version in (True, False):
        changed = find_changed_variables(*map(describe_model, (first, edited)), is_same_version)
        assert changed == ["y"]


def test_detects_set_data_intervention_and_added_constraint():
    with pm.Model() as model:
        x = pm.Normal("x", pm.Data("mu", 0.0))
        pm.Normal("y", x, observed=1)
        stored = describe_model(model)
        assert find_changed_variables(stored, describe_model(pm.do(model, {x: 1.0})), True) == [
            *"xy"
        ]
        pm.set_data({"mu": 1.0})
        pm.Potential("constraint", pt.log(x > 0))
    assert find_changed_variables(stored, describe_model(model), True) == ["x", "constraint"]


def test_ignores_number_types_deterministics_and_black_box_code():
    def define(x, number):
        pm.Deterministic(f"unused_{type(number).__name__}", x + 1)
        black_box = wrap_py([pt.dmatrix], [pt.dscalar])(lambda x: fail_if_called(number))
        pm.Normal("y", number * x + black_box(x), number, observed=[[number] * 2] * 2)
        pm.Gamma("rate", number, number)
        pm.Uniform("bounded", 0, number)
        pm.DiscreteUniform("count", 0, number)
        pm.Binomial("successes", number, 0.5)
        pm.Potential("bound", pt.switch(x < number, 0, -np.inf))

    first, *others = (describe_model(build_model(define, n)) for n in (3, 3.0, np.float64(3)))
    assert others == [first, first]


def test_compares_version_dependent_graph_by_outline_across_versions():
    def describe(alpha, observed):
        with pm.Model() as model:
            pm.NegativeBinomial("y", mu=pm.HalfNormal("mu"), alpha=alpha, observed=observed)
        return describe_model(model)

    assert find_changed_variables(describe(2, 5), describe(3, 5), is_same_version=True) == ["y"]
    assert find_changed_variables(describe(2, 5), describe(3, 5), is_same_version=False) == []
    assert find_changed_variables(describe(2, 5), describe(2, 6), is_same_version=False) == ["y"]


def test_hashes_deep_graph_with_shared_nodes():
    def square_repeatedly(x, depth):
        for _ in range(depth):
            x = x * x
        return x

    assert 0 <= compute_model_id(build_model(define_potential(square_repeatedly), 2000)) < 2**53


def test_model_ids_are_equal_in_all_processes_and_versions():
    """Existing checkpoints cannot resume if these change."""
    found = {name: compute_model_id(getattr(models, name)()[0]) for name in ("lesson", "imputed")}
    for name in ("scan", "indexed_axis", "sparse", "custom_graph", "custom_logp", "truncation"):
        found[name] = compute_model_id(build_model(*EDITS[name][:2]))
    assert found == {
        "lesson": 2516317717555742,
        "imputed": 3510284010883682,
        "scan": 1946336851723709,
        "indexed_axis": 1273693668247434,
        "sparse": 2902076391298256,
        "custom_graph": 2194900262200152,
        "custom_logp": 1633565105939910,
        "truncation": 2462401270803478,
    }
