"""The interface that PyMC requires of a step method."""

import copy
import signal
import sys
import threading
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import arviz as az
import cloudpickle
import models
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from checks import (
    assert_moments,
    assert_posterior,
    get_draws,
    is_compiled,
    parametrize_steps,
    sample,
)
from pymc.step_methods import STEP_METHODS
from pymc.step_methods.compound import Competence
from pymc.step_methods.state import equal_dataclass_values
from pytensor.link.numba.dispatch import numba_funcify
from pytensor.tensor.random.basic import NormalRV
from rich.progress import Progress

import pymc_mh_teach as mh
from pymc_mh_teach import kernel
from pymc_mh_teach.backend import jit
from pymc_mh_teach.model import data as model_data


def assert_same_draws(first, second):
    for name in first["posterior"].data_vars:
        np.testing.assert_array_equal(get_draws(first, name), get_draws(second, name))


@parametrize_steps
@pytest.mark.parametrize("case", [models.mixed_types, models.simulator])
@pytest.mark.slow
def test_same_seed_gives_same_draws(Step, case):
    with case()[0]:
        step = Step()
        first = sample(step, 100, tune=200)
        assert_same_draws(first, sample(step, 100, tune=200))
        assert_same_draws(first, sample(step, 100, tune=200, cores=2))
    assert not np.array_equal(*next(iter(first["posterior"].data_vars.values())).values)


@pytest.mark.filterwarnings("ignore:Numba")
@pytest.mark.slow
def test_spawned_workers_give_same_draws():
    with pm.Model():
        a, b = pm.Normal("a"), pm.HalfNormal("b")
        pm.Poisson("c", 3)
        pm.Potential("fit", models.PythonOp(lambda a, b: -((a - b) ** 2))(a, b))
        steps = [
            mh.MetropolisHastings("b", proposal=lambda x: pm.LogNormal.dist(pt.log(x), 1)),
            mh.AdaptiveMetropolis("a"),
            mh.MetropolisWithinGibbs("c"),
        ]
        spawned = sample(steps, 50, tune=50, cores=2, mp_ctx="spawn")
        assert_same_draws(sample(steps, 50, tune=50), spawned)


def build_model_with_custom_distributions():
    class SoftRV(NormalRV):
        pass

    class Soft(pm.Normal):
        rv_op = SoftRV()

        def logp(value, mu, sigma):
            return 0.1 * pm.logp(pm.Normal.dist(mu, sigma), value)

    with pm.Model() as model:
        mu = pm.Normal("mu")
        Soft("y", mu, 1, observed=np.full(10, 2.0))
        pm.CustomDist("z", mu, logp=lambda value, mu: -((value - mu) ** 2), observed=1.0)
    return model, Soft


def test_spawned_workers_use_custom_densities():
    model, Soft = build_model_with_custom_distributions()
    step = mh.MetropolisHastings(proposal=lambda x: Soft.dist(x + 0.1, 1), model=model)
    spawned = sample(step, 50, tune=0, cores=2, mp_ctx="spawn", model=model)
    assert_same_draws(sample(step, 50, tune=0, model=model), spawned)


def test_executor_uses_custom_densities():
    model, _ = build_model_with_custom_distributions()
    options = {"steps": {"random walk": mh.MetropolisHastings}, "draws": 50, "random_seed": 1}
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as executor:
        parallel = mh.compare(model, executor=executor, **options)
    assert parallel["mean"].tolist() == mh.compare(model, **options)["mean"].tolist()


def run_draws(step, point, draws, tune):
    rows = []
    for draw in range(draws):
        step.tune &= draw < tune
        point, (stats,) = step.step(point)
        rows.append(
            [*np.concatenate([np.ravel(value) for value in point.values()]), stats["mh_calls"]]
        )
    return point, rows


@parametrize_steps
@pytest.mark.parametrize("case", [models.bounded, models.mixed_types, models.simulator])
@pytest.mark.parametrize("saved_at", [1, 9, 70])
def test_restored_state_gives_same_draws(Step, case, saved_at):
    model, _ = case()
    step, other = Step(model=model, rng=1), Step(model=model, rng=2)
    point, _ = run_draws(step, model.initial_point(), saved_at, tune=60)
    other.sampling_state = step.sampling_state
    assert equal_dataclass_values(other.sampling_state, step.sampling_state)
    copies = [
        other,
        copy.copy(step),
        *[cloudpickle.loads(cloudpickle.dumps(step))] * (saved_at == 9),
    ]
    expected = run_draws(step, point, 60, tune=40)[1]
    for restored in copies:
        assert run_draws(restored, point, 60, tune=40)[1] == expected


def test_rejects_state_of_other_step():
    with models.pair()[0], pytest.raises(ValueError, match="on the same variables"):
        mh.MetropolisHastings("a").sampling_state = mh.MetropolisHastings("b").sampling_state


@parametrize_steps
def test_pymc_assigns_registered_subclass(Step):
    class Preferred(Step):
        competence = staticmethod(lambda var, has_grad: Competence.IDEAL + 1)

    STEP_METHODS.insert(0, Preferred)
    try:
        with models.lesson()[0]:
            assert "mh_alpha" in sample(None, 10, tune=10, nuts_sampler="pymc")["sample_stats"]
    finally:
        STEP_METHODS.remove(Preferred)


def test_population_chains_tune_independently():
    with pm.Model():
        pm.Normal("a", 0, 5)
        pm.Normal("b", shape=2)
        steps = [mh.MetropolisHastings("a"), pm.DEMetropolis()]
        idata = sample(steps, 1000, chains=4)
    assert len(set(idata["sample_stats"]["mh_sigma"].values[:, -1])) == 4
    assert_posterior(idata, {"a": (0, 5)})


def test_two_steps_on_one_variable():
    with models.lesson()[0]:
        short = mh.MetropolisHastings(sigma=0.3, thin=2)
        with pytest.raises(ValueError, match="Give them one thin, or pass ledger=False"):
            sample([short, mh.MetropolisHastings(sigma=3, thin=3)])
        idata = sample([short, mh.MetropolisHastings(sigma=3, thin=3, ledger=False)])
    assert_posterior(idata, models.lesson()[1])


@parametrize_steps
def test_compiled_and_uncompiled_draws_match(Step):
    with models.index_past_the_end()[0]:
        compiled, uncompiled = (sample(Step(compiled=c), 100, tune=60) for c in (True, False))
    np.testing.assert_array_equal(get_draws(compiled, "index"), get_draws(uncompiled, "index"))
    np.testing.assert_allclose(get_draws(compiled, "x"), get_draws(uncompiled, "x"), atol=1e-8)


def test_uncompiled_step_calls_transition():
    model, _ = models.lesson()
    step, entered = mh.MetropolisHastings(compiled=False, model=model), []
    sys.setprofile(lambda frame, event, _: entered.append(frame.f_code) if event == "call" else 0)
    try:
        step.step(model.initial_point())
    finally:
        sys.setprofile(None)
    assert entered.count(kernel.transition.__code__) == 1


@parametrize_steps
@pytest.mark.parametrize("Other", [pm.NUTS, pm.Metropolis, None])
def test_compound_step(Step, Other):
    model, exact = models.pair()
    with model:
        steps = [Step([model["a"]]), (Other or Step)([model["b"]])]
        assert_posterior(sample(steps, 4000), exact)


def test_compound_step_with_variable_bounds():
    model, exact = models.moving_bound()
    with model:
        for first, second in (("top", "below"), ("below", "top")):
            steps = [mh.MetropolisHastings(first), mh.MetropolisWithinGibbs(second)]
            assert_posterior(sample(steps, 4000), exact)


def test_unblocked_steps_get_their_own_sigma():
    model, exact = models.pair()
    step = mh.MetropolisHastings(sigma={"a": 1.0, "b": 1.5}, blocked=False, model=model)
    stats = step.step(model.initial_point())[1]
    assert [method_stats["mh_sigma"] for method_stats in stats] == [1.0, 1.5]
    assert_posterior(sample(step, 6000, model=model), exact)


@parametrize_steps
@pytest.mark.parametrize(
    "options", [{}, {"vars": None}, {"vars": {"a", "b"}}], ids=["default", "none", "set"]
)
def test_blocked_false_gives_one_step_per_variable(Step, options):
    step = Step(**options, blocked=False, model=models.pair()[0])
    assert [[variable.name for variable in method.vars] for method in step.methods] == [
        ["a"],
        ["b"],
    ]


@parametrize_steps
def test_follows_set_data(Step):
    with pm.Model():
        y = pm.Data("y", np.full(3, 2.0))
        pm.Normal("seen", pm.Normal("mu"), 1, observed=y)
        step = Step()
        for data in (np.full(3, 2.0), np.full(3, -4.0), np.full(8, 1.0)):
            pm.set_data({"y": data})
            mu = get_draws(sample(step, cores=2), "mu")
            assert_moments(mu, data.sum() / (data.size + 1), (data.size + 1) ** -0.5)


def test_set_data_updates_conditional_independence():
    with pm.Model():
        first, second = pm.Data("first", [0, 1]), pm.Data("second", [0, 1])
        x = pm.Normal("x", shape=2)
        pm.Deterministic("total", x.sum())
        pm.Normal("y", x[first] + x[second], 1, observed=[0.0, 0.0])
        step = mh.MetropolisWithinGibbs()
        pm.set_data({"second": [1, 0]})
        assert_posterior(sample(step), {"total": (0, np.sqrt(2 / 5))})


def test_resized_variable_works_or_raises():
    with pm.Model():
        pm.Normal("x", pm.Data("center", np.zeros(2)))
        with_ledger, adaptive = mh.MetropolisHastings(), mh.AdaptiveMetropolis()
        pm.set_data({"center": np.arange(3.0)})
        with pytest.raises(ValueError, match="Create a new step"):
            sample(with_ledger)
        for step in (adaptive, mh.MetropolisHastings()):
            assert_posterior(sample(step, 4000), {"x": (np.arange(3), 1)})


@parametrize_steps
@pytest.mark.parametrize("tune", [0, 3])
def test_short_or_no_warmup(Step, tune):
    with models.lesson()[0]:
        assert_moments(get_draws(sample(Step(), 4000, tune=tune), "mu")[:, 200:], 4.92, 0.6)


@parametrize_steps
def test_arviz_and_progress_bar(Step, tmp_path, monkeypatch):
    updates, update = [], Progress.update
    monkeypatch.setattr(Progress, "update", lambda *a, **k: (updates.append(k), update(*a, **k)))
    with models.bounded()[0]:
        idata = sample(Step(), 200, tune=200, progressbar=True)
    last = [fields for fields in updates if "mh_running_rate" in fields][-1]
    assert last["mh_running_rate"] == pytest.approx(
        idata["sample_stats"]["mh_accepted"].values[1].mean()
    )
    assert last[Step.progress_stat[0]] > 0
    assert len(az.summary(idata)) == 3
    az.plot_trace(idata)
    idata.to_netcdf(tmp_path / "run.nc")
    names = set(az.from_netcdf(tmp_path / "run.nc")["sample_stats"].data_vars)
    assert {"mh_accepted", "mh_alpha"} <= names and all(n.startswith("mh_") for n in names)


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer signal")
@parametrize_steps
def test_signal_interrupts_compiled_draw(Step):
    assert threading.current_thread() is threading.main_thread()
    model, _ = models.grouped()
    options = {"ledger": False} if Step is mh.MetropolisHastings else {}
    step, point = Step(thin=1_000_000, model=model, **options), model.initial_point()
    step.stop_tuning()
    step.load_point(point)
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        with pytest.raises(KeyboardInterrupt):
            step.step(point)
    finally:
        signal.signal(signal.SIGALRM, previous)
    assert 0 < step.evaluator.chain.counters[0] < 1_000_000


def test_new_sigma_does_not_recompile(monkeypatch):
    model, _ = models.lesson()
    mh.MetropolisHastings(sigma=1.0, model=model)
    monkeypatch.setattr(model_data, "compile_program", None)
    monkeypatch.setattr(jit, "try_compile", None)
    step = mh.MetropolisHastings(sigma=2.0, model=model)
    assert step.step(model.initial_point())[1][0]["mh_sigma"] == 2


def test_models_that_differ_in_data_share_machine_code():
    steps = [mh.AdaptiveMetropolis(model=mh.normal_normal(y=np.arange(50) + i)) for i in range(2)]
    first, second = (step.get_target() for step in steps)
    assert first is not second and first.programs == second.programs


class Uncompilable(models.PythonOp):
    pass


@numba_funcify.register(Uncompilable)
def raise_not_implemented(op, **options):
    raise NotImplementedError


@parametrize_steps
def test_uncompilable_model_falls_back_to_python(Step):
    with pm.Model():
        x = pm.HalfNormal("x", 2)
        pm.Potential("fit", Uncompilable(lambda x: -0.375 * x**2)(x))
        step = Step()
        assert not is_compiled(step)
        assert_posterior(sample(step, 1500), {"x": models.get_moments(models.stats.halfnorm())})
