"""`wrap_function`: its arguments and results, its independent rows, and its batches."""

import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from checks import assert_moments, assert_posterior, get_draws, sample
from pytensor.compile.ops import wrap_py
from solver_model import DESIGN, EXPECTED, OBSERVED, QUIET

import pymc_mh_teach as mh
from pymc_mh_teach.adaptive import sampler


def evaluate(tensor):
    return tensor.eval(mode="FAST_COMPILE")


def test_takes_and_returns_python_numbers_and_lists():
    seen = []
    function = mh.wrap_function(lambda *a: seen.extend(a) or [a[0], a[1]], "(),(),(k)->(2)")
    np.testing.assert_array_equal(evaluate(function(0.1, 3, [1, 2])), [0.1, 3])
    assert list(map(type, seen)) == [float, int, np.ndarray]


@pytest.mark.parametrize("vectorized", [False, True])
def test_leading_axes_broadcast_with_several_results(vectorized):
    def scale(x, factor):
        return x * np.expand_dims(factor, -1), x.sum(axis=-1) + 0 * factor

    x, factor = pt.tensor(shape=(3, 2)), pt.tensor(shape=(4, 1))
    results = mh.wrap_function(scale, "(k),()->(k),()", vectorized=vectorized)(x, factor)
    assert [result.type.shape for result in results] == [(4, 3, 2), (4, 3)]
    values = {x: np.arange(6.0).reshape(3, 2), factor: np.arange(4.0)[:, None]}
    for result, expected in zip(results, scale(*values.values()), strict=True):
        np.testing.assert_array_equal(result.eval(values, mode="FAST_COMPILE"), expected)


@pytest.mark.parametrize("result", [[1.0, 2.0], None])
def test_wrong_result_names_function_shapes_and_inputs(result):
    def solve(x):
        return result

    with pm.Model(), pytest.raises(ValueError, match=r"solve\(\) returned .*requires \(3,\).*0\.5"):
        pm.Potential("fit", mh.wrap_function(solve, "(k)->(k)")(pm.Normal("x", 0.5, shape=3)))
        mh.sample(**QUIET)


@pytest.mark.parametrize(
    ("arguments", "inputs", "pattern"),
    [
        ((3, "()->()"), (), "function must be callable"),
        ((abs, "k->k"), (), "signature must be like"),
        ((abs, "(k)->()"), (1.0,), r"does not fit arguments of the shapes \(\)"),
        ((abs, "(k),(k)->()"), ([1, 2], [1, 2, 3]), "does not fit"),
        ((abs, "(),()->()"), ([1, 2], [1, 2, 3]), "Leading axes must broadcast"),
        ((abs, "(),()->()"), (1.0,), "does not fit"),
    ],
)
def test_rejects_invalid_argument(arguments, inputs, pattern):
    with pytest.raises((TypeError, ValueError), match=pattern):
        mh.wrap_function(*arguments)(*inputs)


def test_vectorized_function_gets_batches_and_its_errors_are_located(caplog):
    sizes = []

    def solve(x, design):
        sizes.append(len(x))
        assert design.ndim == 2 and (x[:, 1] > -1.7).all()
        return x @ design.T

    with pm.Model():
        solver = mh.wrap_function(solve, "(k),(n,k)->(n)", vectorized=True)
        pm.Normal("y", solver(pm.Normal("x", shape=2), DESIGN), 0.5, observed=OBSERVED)
        idata = mh.sample(**QUIET)
    assert_posterior(idata, EXPECTED, 2000)
    assert max(sizes) > 300 and sum(size for size in sizes if size >= 30) > 0.8 * sum(sizes)
    assert "The last was AssertionError" in caplog.text


SUBJECT_COUNT = 6
DATA = np.random.default_rng(1).normal(size=(SUBJECT_COUNT, 3))


def build_population(apply, is_centered=True):
    with pm.Model() as model:
        mean = pm.Normal("mean", shape=2)
        if is_centered:
            subject = pm.Normal("subject", mean, shape=(SUBJECT_COUNT, 2))
        else:
            subject = pm.Deterministic("subject", mean + pm.Normal("z", shape=(SUBJECT_COUNT, 2)))
        pm.Normal("y", apply(subject), 0.5, observed=DATA)
    return model


def assert_population_posterior(idata):
    prior = np.linalg.inv(np.kron(np.eye(SUBJECT_COUNT) + 1, np.eye(2)))
    covariance = np.linalg.inv(prior + np.kron(np.eye(SUBJECT_COUNT), DESIGN.T @ DESIGN / 0.25))
    moments = covariance @ (DATA @ DESIGN / 0.25).ravel(), np.sqrt(np.diag(covariance))
    assert_moments(get_draws(idata, "subject"), *np.reshape(moments, (2, SUBJECT_COUNT, 2)), 300)


@pytest.mark.parametrize("form", ["centered", "non-centered", "pt.vectorize"])
def test_population_solves_only_changed_subjects(form):
    calls = []

    def solve(x):
        calls.append(x)
        return DESIGN @ x

    apply = mh.wrap_function(solve, "(k)->(3)")
    if form == "pt.vectorize":
        op = wrap_py([pt.dvector], [pt.TensorType("float64", (3,))])(solve)
        apply = pt.vectorize(op, "(k)->(n)")
    step = mh.AdaptiveMetropolis(model=(model := build_population(apply, form != "non-centered")))
    assert_population_posterior(sample(step, 1000, model=model, var_names=["subject"]))
    calls.clear()
    step.evaluator.run(200, 1)
    assert len(calls) < 1.3 * 200 * SUBJECT_COUNT


def test_subject_move_needs_its_hastings_term(monkeypatch):
    def draw_subjects(proposal, candidate, log_hastings, *others, original=sampler.draw_subjects):
        original(proposal, candidate, log_hastings, *others)
        log_hastings[:] = 0

    monkeypatch.setattr(sampler, "draw_subjects", draw_subjects)
    with build_population(mh.wrap_function(lambda x: DESIGN @ x, "(k)->(3)")):
        idata = sample(mh.AdaptiveMetropolis(compiled=False, search=False, thin=1), 700, chains=1)
    with pytest.raises(AssertionError, match="MCSE off"):
        assert_population_posterior(idata)


def test_subjects_run_on_executor_with_serial_draws(tmp_path):
    threads = set()

    def solve(x):
        threads.add(threading.get_ident())
        return DESIGN @ x

    model = build_population(mh.wrap_function(solve, "(k)->(3)"))
    options = QUIET | {"model": model, "chains": 1, "search": False}
    expected = get_draws(mh.sample(30, **options), "subject")
    for executor in (ThreadPoolExecutor(3), ProcessPoolExecutor(2, get_context("fork"))):
        with executor:
            options |= {"executor": executor, "checkpoint": tmp_path / type(executor).__name__}
            mh.sample(10, **options)
            np.testing.assert_array_equal(get_draws(mh.sample(30, **options), "subject"), expected)
    assert len(threads) > 2


def test_noisy_vectorized_function_resumes(tmp_path):
    rng = np.random.default_rng(1)
    estimate = mh.wrap_function(lambda x: rng.normal(-x * x / 2, 0.3), "()->()", vectorized=True)
    with pm.Model():
        pm.Potential("fit", estimate(pm.Normal("x")))
        for draws in (10, 500):
            idata = mh.sample(draws, checkpoint=tmp_path / "run", **QUIET)
    assert_posterior(idata, {"x": (0, 0.5**0.5)}, 500)


def test_noisy_rows_are_never_reused():
    rng, calls = np.random.default_rng(1), []
    estimate = mh.wrap_function(lambda x: calls.append(x) or rng.normal(-x * x, 0.1), "()->()")
    with pm.Model() as model:
        pm.Potential("fit", estimate(pm.Normal("x", shape=2)))
    step = mh.MetropolisWithinGibbs(thin=1, model=model)
    idata = sample(step, 100, tune=0, chains=1, model=model)
    assert step.state.chain.noisy_groups
    assert len(calls) == 2 * idata["sample_stats"]["mh_calls"][0, -1]
