"""Models that are built in a loop: the copies of one formula are computed as one array."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from checks import assert_posterior, sample

import pymc_mh_teach as mh
from pymc_mh_teach.adaptive.structure.target import AdaptiveTarget
from pymc_mh_teach.model import data
from pymc_mh_teach.model.evaluator import ChainState, Evaluator
from pymc_mh_teach.model.target import Target


def build_loop_model(copies):
    rng = np.random.default_rng(0)
    with pm.Model() as model:
        xs = [pm.Normal(f"x{i}", rng.normal(), 1 + rng.random()) for i in range(copies)]
        # All copies share this, though it depends on what differs between them.
        shared = pt.sort(pt.stack([xs[0], xs[1]]))[0]
        for i, x in enumerate(xs):
            sd, count = pm.HalfNormal(f"sd{i}", 1 + rng.random()), pm.Poisson(f"k{i}", 2.5 + i)
            pair = pm.Normal(f"pair{i}", shared * x, shape=2)
            pm.Normal(f"y{i}", pair[0] + count, sd, observed=pm.Data(f"d{i}", rng.normal(size=3)))
    return model


def test_swept_scalars_share_programs_and_blocks():
    y = np.linspace(-2, 2, 24)
    with pm.Model():
        mean = pm.Normal("mean")
        for index, value in enumerate(y):
            pm.Normal(f"y{index}", pm.Normal(f"x{index}", mean), observed=value)
        idata = sample(step := mh.MetropolisWithinGibbs(search=False))
    target = step.get_target()
    assert (len(target.programs), target.get_blocks(target.swept, ()).family.size) == (1, 2)
    assert_posterior(idata, {"mean": (0, 13**-0.5), "x0": (-1, (1 / 2 + 1 / 52) ** 0.5)})


def compute_log_density(target, point):
    evaluator = Evaluator(target, ChainState.create(target, np.random.default_rng(0)))
    evaluator.set_point(flat := target.flatten_point(point))
    assert target.unflatten_point(flat).keys() == point.keys()
    for name, value in target.unflatten_point(flat).items():
        np.testing.assert_allclose(value, point[name])
    log_density = evaluator.chain.log_density(flat)
    np.testing.assert_array_equal(evaluator.candidate, flat)  # no Op has overwritten its input
    return log_density


@pytest.mark.parametrize("target_class", [AdaptiveTarget, Target])
@pytest.mark.slow
def test_log_density_matches_pymc(target_class):
    model, rng = build_loop_model(9), np.random.default_rng(1)
    terms = model.compile_logp(
        jacobian=target_class is AdaptiveTarget, sum=False, mode="FAST_COMPILE"
    )
    for _ in range(3):
        model.set_data("d3", rng.normal(size=3))
        point = {
            name: (value + rng.uniform(0, 3, value.shape)).astype(value.dtype)
            for name, value in model.initial_point().items()
        }
        target = target_class.from_model(model, model.value_vars)
        expected = sum(term.sum() for term in terms(point))
        assert compute_log_density(target, point) == pytest.approx(expected, rel=1e-9)
    assert compute_log_density(target, point | {"k5": np.array(-1)}) == -np.inf


def test_compiled_graph_does_not_grow_with_copies(monkeypatch):
    sizes = []
    monkeypatch.setattr(
        data, "compile_program", lambda inputs, outputs, _: sizes.append(len(inputs) + len(outputs))
    )
    for copies in (10, 40):
        with pm.Model() as model:
            for i in range(copies):
                pm.Normal(f"x{i}", np.sqrt(i + 0.1), np.sqrt(i + 1.1))
        Target.from_model(model, model.value_vars)
    assert sizes[0] == sizes[1]
