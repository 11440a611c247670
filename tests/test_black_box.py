"""Python code inside a model: its calls, their arguments, and pseudo-marginal likelihoods."""

import gc
import signal

import arviz as az
import models
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from checks import assert_posterior, parametrize_steps, sample
from pytensor.link.c.op import COp

import pymc_mh_teach as mh

SETUP_CALLS = 8  # the start, a repeat to detect noise, and the attempts to jitter it
ROUND_CALLS = 130  # a round of a surrogate's fit is one batch, which can outlast the tuning draws


@parametrize_steps
def test_one_call_per_proposal(Step):
    op = models.PythonOp(lambda x: x)
    with pm.Model():
        shared = op(pm.Normal("x"))
        pm.Normal("first", shared, observed=1.0)
        pm.Normal("second", shared, observed=2.0)
        options = {} if Step is mh.MetropolisHastings else {"search": False}
        idata = sample(Step(thin=1, **options), 300, tune=200, chains=1)
    assert idata["sample_stats"]["mh_calls"][0, -1] == len(op.calls)
    assert 450 < len(op.calls) <= 500 + SETUP_CALLS + ROUND_CALLS * (Step is mh.AdaptiveMetropolis)


@parametrize_steps
def test_terms_of_different_groups_share_one_call(Step):
    op = models.PythonOp(lambda x: x)
    with pm.Model():
        shared = op(pm.Normal("x"))
        levels = pt.stack([shared, -shared])
        choice = pm.Categorical("choice", pt.special.softmax(levels, axis=0), initval=0)
        pm.Normal("y", levels[choice], pm.HalfNormal("sd"), observed=1.0)
        pm.Potential("more", -(shared**2))
        sample(Step(thin=1), 300, tune=0, chains=1)
    proposals = {mh.MetropolisHastings: 1, mh.AdaptiveMetropolis: 2, mh.MetropolisWithinGibbs: 3}
    assert len(op.calls) <= 2 + 300 * proposals[Step]


def test_compiled_call_survives_garbage_collection():
    with models.black_box()[0] as model:
        step = mh.MetropolisHastings()
    gc.collect()
    assert step.step(model.initial_point())[1][0]["mh_alpha"] > 0


def test_gibbs_evaluates_only_terms_of_updated_variable():
    op = models.PythonOp(lambda x: -(x**2))
    with pm.Model():
        pm.Potential("fit", op(pm.Normal("x")))
        pm.Normal("unrelated", shape=5)
        sample(mh.MetropolisWithinGibbs(thin=1), 300, tune=0, chains=1)
    assert len(op.calls) == 302  # the start is evaluated twice, to detect noise


@parametrize_steps
def test_calls_likelihood_only_inside_prior_support(Step):
    op = models.PythonOp(lambda rates, count: -rates.sum() - count)
    with pm.Model():
        rates = pm.Exponential("rates", 1, shape=2, default_transform=None)
        pm.Potential("fit", op(rates, pm.Poisson("count", 1)))
        idata = sample(Step(), 3000)
    assert min(min(rates.min(), count) for rates, count in op.calls) >= 0
    assert_posterior(idata, {"rates": (0.5, 0.5), "count": (np.exp(-1), np.exp(-0.5))}, 50)


def test_index_vector_stays_in_bounds():
    levels, y = np.array([0.0, 1.0, 3.0]), np.array([0.2, 2.5, 1.0, 1.9])
    with pm.Model():
        index = pm.DiscreteUniform("index", 0, 2, shape=4)
        pm.Normal("y", pt.as_tensor(levels)[index], 1, observed=y)
        idata = sample(mh.MetropolisWithinGibbs())
    exact = [models.compute_moments(np.arange(3), -0.5 * (value - levels) ** 2) for value in y]
    assert_posterior(idata, {"index": np.transpose(exact)})


def test_reevaluates_term_when_other_step_moves_bounds():
    op = models.PythonOp(lambda below: -below)
    with pm.Model() as model:
        pm.Potential("fit", op(pm.Uniform("below", 0, pm.Uniform("top", 1, 3))))
        step = mh.MetropolisHastings("below", sigma=1e9)  # so that every proposal is rejected
    point, _ = step.step(model.initial_point())
    step.step({**point, "top_interval__": np.array(50.0)})
    assert op.calls[-1][0] == pytest.approx(1.5)


class UserError(Exception):
    pass


@parametrize_steps
def test_propagates_exception_from_op(Step):
    def raise_in_tail(x):
        if abs(x) > 1.5:
            raise UserError("my own message")
        return 0.0

    with pm.Model(), pytest.raises(UserError, match="my own message"):
        pm.Potential("fit", models.PythonOp(raise_in_tail)(pm.Normal("x")))
        sample(Step())


def build_noisy_model():
    noise = np.random.default_rng(5)

    def estimate_log_likelihood(x):  # unbiased for exp(-x**2 / 2), and much noisier on one side
        sd = 1.3 if x > 0 else 0.3
        return -0.5 * x**2 + noise.normal(-0.5 * sd**2, sd)

    with pm.Model() as model:
        pm.Potential("fit", models.PythonOp(estimate_log_likelihood)(pm.Normal("x")))
        pm.Normal("other")
    return model


@parametrize_steps
def test_samples_noisy_likelihood_exactly(Step):
    with build_noisy_model():
        # The other step's moves must not renew the estimate either.
        idata = sample([Step("x"), mh.MetropolisHastings("other")], 8000)
    assert_posterior(idata, {"x": (0, 0.5**0.5)}, 300)


def build_noisy_op(seed):
    """A log estimate of 1, which is much noisier where x is positive."""
    noise = np.random.default_rng(seed)
    return models.PythonOp(lambda x: noise.normal(-0.5 * (sd := 1.3 if x > 0 else 0.3) ** 2, sd))


@pytest.mark.slow
def test_terms_share_one_noisy_estimate():
    with pm.Model():
        x, w = pm.Normal("x"), pm.Normal("w", shape=2)
        estimate = build_noisy_op(6)(x)
        pm.Potential("first", 3 * estimate)
        pm.Potential("second", -estimate - 0.5 * w**2)
        idata = sample(mh.MetropolisWithinGibbs(), 4000)
    assert_posterior(idata, {"x": (0, 1), "w": (0, 0.5**0.5)}, 300)


@pytest.mark.slow
def test_detects_noisy_op_inside_scan():
    op = build_noisy_op(7)
    with pm.Model():
        a, b = pm.Normal("a"), pm.Normal("b")
        pm.Potential("fit", pytensor.scan(op, sequences=pt.stack([a, b]), return_updates=False))
        with pytest.raises(ValueError, match="noisy, and depends on 'b'"):
            sample([mh.MetropolisHastings("a"), mh.MetropolisHastings("b")])
        assert_posterior(sample(mh.AdaptiveMetropolis(), 1000, tune=100), {"a": (0, 1)})


def test_python_density_indexed_by_own_value():
    log_p = np.log([0.2, 0.3, 0.5])
    op = models.PythonOp(lambda k: log_p[k] if k >= 0 else -np.inf)
    with pm.Model():
        pm.CustomDist("k", logp=lambda k: op(k), dtype="int64")
        idata = sample(mh.MetropolisWithinGibbs())
    assert_posterior(idata, {"k": models.compute_moments(np.arange(3), log_p)})


class Doubled(COp):
    """An Op that is written in C alone."""

    __props__ = ()
    itypes, otypes = [pt.dscalar], [pt.dscalar]

    def perform(self, node, inputs, outputs):
        raise NotImplementedError

    def c_code(self, node, name, inputs, outputs, sub):
        (x,), (y,) = inputs, outputs
        return f"""Py_XDECREF({y}); {y} = (PyArrayObject*) PyArray_NewCopy({x}, NPY_CORDER);
        *(double*) PyArray_DATA({y}) *= 2;"""


@pytest.mark.skipif(not pytensor.config.cxx, reason="needs a C compiler")
def test_op_with_only_c_implementation():
    with pm.Model():
        x = pm.Normal("x", Doubled()(pm.Data("half", 1.0)), initval=0.0)
        pm.Normal("y", Doubled()(x), observed=4.0)
        assert_posterior(sample(mh.AdaptiveMetropolis(), 500), {"x": (2, 5**-0.5)})


def test_rejects_noisy_likelihood_split_between_steps():
    with pm.Model(), pytest.raises(ValueError, match="noisy, and depends on 'b'"):
        center = pm.Normal("a") + pm.Normal("b")
        pm.Simulator("y", models.simulate, center, observed=np.ones(1))
        sample([mh.MetropolisHastings("a"), mh.MetropolisHastings("b")])


def test_wrapped_function_with_vector_output():
    @pytensor.compile.ops.wrap_py(itypes=[pt.dvector], otypes=[pt.dvector])
    def double(x):
        x *= 2  # modifying the argument must not affect the chain
        return x

    with pm.Model():
        pm.Normal("y", double(pm.Normal("x", shape=2)), 1, observed=[5.0, 0.0])
        idata = sample(mh.AdaptiveMetropolis())
    assert_posterior(idata, {"x": ([2, 0], 5**-0.5)})


def test_effective_samples_per_call():
    covariance = 0.9 + 0.1 * np.eye(5)
    precision = np.linalg.inv(covariance)
    op = models.PythonOp(lambda x: -0.5 * (x - 3) @ precision @ (x - 3))
    with pm.Model():
        pm.Potential("fit", op(pm.Flat("x", shape=5)))
        idata = sample(mh.AdaptiveMetropolis(), 1000)
    assert_posterior(idata, {"x": (3, 1)})
    assert float(az.ess(idata)["x"].min()) / len(op.calls) > 0.1


@pytest.mark.parametrize("Step", [mh.MetropolisWithinGibbs, mh.AdaptiveMetropolis])
@pytest.mark.slow
def test_delayed_acceptance_avoids_calls_in_prior_tails(Step):
    for shift, max_abs_log in ((0, 8), (12, 20)):
        op = models.PythonOp(lambda rates, shift=shift: shift * np.log(rates[0]))
        with pm.Model():
            rates = pm.LogNormal("rates", 0, 1, shape=3)
            pm.Deterministic("logs", pt.log(rates))
            pm.Potential("fit", op(rates))
            assert_posterior(sample(Step()), {"logs": ([shift, 0, 0], 1)})
        assert np.abs(np.log(op.calls)).max() < max_abs_log


@pytest.mark.parametrize("Step", [mh.MetropolisWithinGibbs, mh.AdaptiveMetropolis])
def test_black_box_receives_only_finite_values(Step):
    op = models.PythonOp(lambda rate: -((np.log1p(rate) - 3) ** 2))
    with pm.Model():
        pm.Potential("fit", op(pt.exp(pm.Normal("log_rate", 0, 1000))))
        sample(Step(), 200)
    assert np.isfinite(op.calls).all()


@parametrize_steps
@pytest.mark.parametrize("call_index", [2, 30, 300])  # the start, the search and the warm-up
def test_sigint_inside_black_box_raises_keyboard_interrupt(Step, call_index):
    def interrupt(x):
        if len(op.calls) == call_index:
            signal.raise_signal(signal.SIGINT)
        return -(x**2)

    op, previous = (
        models.PythonOp(interrupt),
        signal.signal(signal.SIGINT, signal.default_int_handler),
    )
    with pm.Model() as model:
        pm.Potential("fit", op(pm.Normal("x")))
    step, point = Step(model=model, rng=1), model.initial_point()
    try:
        with pytest.raises(KeyboardInterrupt):
            for _ in range(call_index):
                point, _ = step.step(point)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert len(op.calls) == call_index


def test_interrupt_lost_by_object_mode_raises_keyboard_interrupt():
    """Numba raises this error if the signal arrives while it converts an array for Python."""

    def fail_after_start(x):
        if x != 0:
            raise ValueError("subtype is NULL")
        return 0.0

    with pm.Model() as model, pytest.raises(KeyboardInterrupt):
        pm.Potential("fit", models.PythonOp(fail_after_start)(pm.Normal("x")))
        mh.MetropolisHastings().step(model.initial_point())
