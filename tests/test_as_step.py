"""A student's function as a step method."""

import random

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import students
from checks import assert_average, assert_moments, get_draws, sample

import pymc_mh_teach as mh
from pymc_mh_teach.homework.reference import ReferencePosterior

GENERATOR = np.random.default_rng(0)
with pm.Model() as VECTOR_MODEL:
    pm.Normal("b", pm.HalfNormal("a") * 0, shape=2)


def test_lesson_function_matches_nuts_and_fills_ledger(tmp_path):
    with mh.normal_normal():
        steps = {"custom": mh.as_step(students.one_mh_iteration), "NUTS": pm.NUTS}
        table = mh.compare(steps=steps, draws=300, tune=50, chains=2, random_seed=1)
    assert list(table.verdict) == ["matches"] * 2
    table.attrs["setting"].results["custom"].to_netcdf(tmp_path / "custom.nc")
    idata = az.from_netcdf(tmp_path / "custom.nc")
    rows = mh.ledger(idata)
    np.testing.assert_array_equal(rows.next_stop, get_draws(idata, "mu").ravel())
    np.testing.assert_allclose(rows.alpha, np.minimum(rows.ratio, 1), rtol=1e-5)
    assert rows.u.isna().all() and (rows.accepted == (rows.next_stop == rows.proposal)).all()
    assert mh.acceptance_rate(idata) == rows.accepted.mean()
    assert_average(rows.accepted.to_numpy().reshape(2, -1), 0.5577)
    for figure in (mh.plot_tour(idata), mh.plot_iteration(idata, 3)):
        assert "Built-in model" in figure.get_supxlabel()
    assert len(mh.animate(idata, frames=3).iterations) == 3


@pytest.mark.parametrize(
    "make_homework", [students.make_proportion_homework, students.make_count_homework]
)
def test_function_works_in_constrained_space(make_homework):
    homework = make_homework()
    step = mh.as_step(students.make_sampler(homework), model=homework.model)
    idata = sample(step, 1500, tune=100, model=homework.model)
    exact = ReferencePosterior(homework.model).exact
    assert_moments(get_draws(idata, homework.model.free_RVs[0].name), exact.mean, exact.sd)
    rows = mh.ledger(idata)
    assert (rows.proposal.isna() == ~rows.accepted).all()
    assert mh.animate(idata, frames=4, model=homework.model).to_jshtml().count("data:image") == 4
    with pytest.raises(ValueError, match="let your function return 'proposal'"):
        mh.plot_iteration(idata, int(rows.iteration[~rows.accepted].iloc[0]), model=homework.model)


@pytest.mark.parametrize(
    "function",
    [
        lambda point, shift: {"a": point["a"] + 1, "b": point["b"] + shift},
        lambda point, shift: ({"a": point["a"] + 1, "b": point["b"] + shift}, True),
        lambda theta, shift: theta + np.append(1, shift),
        lambda theta, shift: (theta + np.append(1, shift), 1),
        lambda b, a, shift: (a + 1, b + shift),
        lambda a, b, shift: (a + 1, b + shift, np.True_),
    ],
    ids=["dict", "dict_and_flag", "array", "array_and_flag", "named", "named_and_flag"],
)
def test_signatures_for_several_variables(function):
    with VECTOR_MODEL:
        step, point = mh.as_step(function, shift=np.array([1, 2])), VECTOR_MODEL.initial_point()
    for _ in range(3):
        point, _ = step.step(point)
    np.testing.assert_allclose([np.exp(point["a_log__"]), *point["b"]], [4, 3, 6])


@pytest.mark.parametrize("key", ["a", 0])
def test_exception_comes_from_the_form_that_function_expects(key):
    def iterate(current):
        value = float(current[key])
        return value / 0

    with pytest.raises(ZeroDivisionError) as caught:
        mh.as_step(iterate, model=VECTOR_MODEL).step(VECTOR_MODEL.initial_point())
    assert "`return value / 0`, with the input {'a': 1.0" in caught.value.__notes__[0]


def test_passes_variables_of_other_steps_by_name():
    with pm.Model():
        x = pm.Normal("x", pm.LogNormal("center", 0, 0.3), 0.5)
        step = mh.as_step(lambda current, center, rng: rng.normal(center, 0.5), [x])
        idata = sample(step, nuts_sampler="pymc")
    assert "tree_depth" in idata["sample_stats"]
    assert_moments(get_draws(idata, "x") - get_draws(idata, "center"), 0, 0.5)
    assert_moments(np.log(get_draws(idata, "center")), 0, 0.3)


@pytest.mark.parametrize(
    "function",
    [
        lambda current: np.random.normal(),
        lambda current: random.gauss(0, 1),
        lambda current: GENERATOR.normal(),
        lambda current, rng: rng.normal(),
    ],
    ids=["numpy", "python", "module", "given"],
)
def test_seeds_each_chain_and_restores_global_rng_states(function):
    def get_rng_states():
        return repr((np.random.get_state(), random.getstate(), GENERATOR.bit_generator.state))

    np.random.seed(5)
    np.random.normal()  # the legacy generator caches a second variate
    before = get_rng_states()
    with mh.normal_normal():
        serial, parallel = (
            get_draws(sample(mh.as_step(function), 20, tune=5, cores=n), "mu") for n in (1, 2)
        )
    assert get_rng_states() == before
    np.testing.assert_array_equal(serial, parallel)
    assert np.unique(serial).size == serial.size


def test_seeds_generator_created_after_step(monkeypatch):
    with mh.normal_normal():
        step, runs = mh.as_step(lambda current: GENERATOR.normal()), []
        for seed in (1, 2):
            monkeypatch.setitem(globals(), "GENERATOR", np.random.default_rng(seed))
            runs.append(get_draws(sample(step, 20, tune=0), "mu"))
    np.testing.assert_array_equal(*runs)


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (3.0, TypeError, "without brackets"),
        (lambda current, sigma: current, TypeError, "Pass its other arguments by keyword"),
        (lambda current: None, TypeError, "must return the next value of .'count'"),
        (lambda current: (1, 0.5, 2), TypeError, "must return the next value"),
        (lambda current: [1, 2], TypeError, "must return the next value"),
        (lambda current: pd.DataFrame({"mu": [1, 2]}), TypeError, "one-row table"),
        (lambda current: current + 0.5, ValueError, "must be an integer"),
    ],
)
def test_rejects_invalid_function(function, error, message):
    with students.make_count_homework().model, pytest.raises(error, match=message):
        sample(mh.as_step(function), 2, tune=0)


@pytest.mark.parametrize(
    ("add_variable", "function", "message"),
    [
        (lambda: pm.HalfNormal("x"), lambda x: x - 3, r"x=1.*x=-2.*outside the support"),
        (lambda: pm.Poisson("x", 1), lambda x: x - 1, r"x=0.*x=-1.*outside the support"),
        (
            lambda: pm.Potential("bound", pm.math.switch(pm.Normal("x") < 1, 0, -np.inf)),
            lambda x: x + 2,
            r"x=0.*x=2.*outside the support",
        ),
        (lambda: pm.Normal("x"), lambda x: np.nan, "must be a finite number"),
        (lambda: pm.Normal("x"), lambda x: np.inf, "must be a finite number"),
    ],
    ids=["transformed", "discrete", "potential", "nan", "inf"],
)
def test_raises_when_function_leaves_support(add_variable, function, message):
    with pm.Model(), pytest.raises(ValueError, match=message):
        add_variable()
        sample(mh.as_step(function), 5, tune=0)


def test_allows_rejected_proposal_outside_support():
    with pm.Model():
        pm.HalfNormal("x")
        idata = sample(mh.as_step(lambda x: {"proposal": -x, "next_stop": x}), 5, tune=0)
    assert (get_draws(idata, "x") == 1).all()
