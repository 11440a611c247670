"""Property-based tests over shapes, dtypes, transforms and assignments of variables to steps."""

import numpy as np
import pymc as pm
import pytest
from checks import STEPS
from hypothesis import given, settings
from hypothesis import strategies as st

import pymc_mh_teach as mh

PRIORS = {
    "continuous": lambda name, shape: pm.Normal(name, shape=shape),
    "float32": lambda name, shape: pm.Normal(name, shape=shape, dtype="float32"),
    "positive": lambda name, shape: pm.HalfNormal(name, shape=shape),
    "interval": lambda name, shape: pm.Uniform(name, -1, 2, shape=shape),
    "simplex": lambda name, shape: pm.Dirichlet(name, np.ones((*shape, 3))),
    "zero-sum": lambda name, shape: pm.ZeroSumNormal(name, shape=(*shape, 3)),
    "count": lambda name, shape: pm.Poisson(name, 2, shape=shape),
    "binary": lambda name, shape: pm.Bernoulli(name, 0.3, shape=shape),
    "category": lambda name, shape: pm.Categorical(name, [0.2, 0.3, 0.5], shape=shape),
    "total": lambda name, shape: pm.Multinomial(name, 5, [0.5, 0.5], shape=(*shape, 2)),
}
variables = st.tuples(
    st.sampled_from(list(PRIORS)),
    st.sampled_from([(), (1,), (3,), (2, 2)]),
    st.sampled_from(STEPS),  # variables of one class share a step
)


def build_settings(example_count):
    return settings(max_examples=example_count, derandomize=True, deadline=None, database=None)


@build_settings(20)
@given(st.lists(variables, min_size=1, max_size=3))
@pytest.mark.slow
def test_step_returns_valid_point(specifications):
    with pm.Model() as model:
        variables_by_step = {}
        for index, (prior, shape, Step) in enumerate(specifications):
            variables_by_step.setdefault(Step, []).append(PRIORS[prior](f"x{index}", shape))
        steps = [Step(rvs, rng=1) for Step, rvs in variables_by_step.items()]
    log_density = model.compile_logp(mode="FAST_COMPILE")
    point = start = model.initial_point()
    moved = set()
    for draw in range(150):
        for step in steps:
            step.tune = draw < 50
            before = {name: value.copy() for name, value in point.items()}
            after, (stats,) = step.step(point)
            assert list(after) == list(start)
            assert set(stats) == set(step.stats_dtypes_shapes)
            assert 0 <= stats["mh_accepted"] <= 1 and 0 <= stats["mh_alpha"] <= 1
            for name, value in after.items():
                assert type(value) is np.ndarray
                assert (value.shape, value.dtype) == (start[name].shape, start[name].dtype)
                assert np.array_equal(point[name], before[name])  # the input is not modified
                if not np.array_equal(value, before[name]):
                    assert name in {variable.name for variable in step.vars}
                    moved.add(name)
            point = after
    assert np.isfinite(log_density(point))
    assert moved == set(start)


LESSON = mh.normal_normal()
invalid_numbers = st.floats(max_value=0) | st.sampled_from([np.nan, np.inf])
not_numbers = st.text() | st.booleans() | st.complex_numbers() | st.lists(st.floats(), min_size=1)


@build_settings(100)
@given(invalid_numbers | not_numbers, st.booleans())
def test_rejects_invalid_sigma_by_name(sigma, in_dict):
    with pytest.raises((ValueError, TypeError), match="sigma"):
        mh.MetropolisHastings(sigma={"mu": sigma} if in_dict else sigma, model=LESSON)


@build_settings(100)
@given(st.integers(max_value=0) | st.floats() | not_numbers, st.sampled_from(STEPS))
def test_rejects_invalid_thin_by_name(thin, Step):
    with pytest.raises((ValueError, TypeError), match="thin"):
        Step(thin=thin, model=LESSON)


@build_settings(50)
@given(st.floats(1e-6, 1e6), st.floats(-1e3, 1e3), st.integers(0, 2**32))
def test_tour_follows_acceptance_rule(sigma, start, seed):
    table = mh.tour(30, sigma=sigma, start=start, rng=seed, model=LESSON)
    np.testing.assert_allclose(table.alpha, np.minimum(1, table.ratio), atol=1e-300)
    assert table.current.tolist() == [start, *table.next_stop[:-1]]
