"""Elements share an evaluation exactly when the graph proves them independent."""

import tracemalloc

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import pymc_mh_teach as mh

SIZE = 6
GROUP = np.tile(np.arange(SIZE), 4)
Y = np.random.default_rng(0).normal(size=GROUP.size)


def observe(mean, sd=1.0, count=None):
    pm.Normal("y", mean, sd, observed=Y[:count])


def counts(distribution, **parameters):
    distribution("y", **parameters, observed=GROUP)


def switched(distribution):
    pm.Potential("p", pt.switch(Y > 0, pm.logp(distribution, GROUP, warn_rvs=False), 0))


def predictor():
    return np.column_stack([Y, Y**2]) @ pm.Normal("beta", shape=2)


# How x enters the model, and how many blocks it then needs.
USES = {
    "broadcast": (lambda x: pm.Normal("y", x, 1, observed=Y.reshape(4, SIZE)), 1),
    "index": (lambda x: observe(x[GROUP]), 1),
    "index from data": (lambda x: observe(x[pm.Data("group", GROUP)] + predictor()), 1),
    "checked parameter": (lambda x: observe(0, pt.exp(x)[GROUP]), 1),
    "checked sum": (lambda x: observe(0, 5 + x[GROUP]), 1),
    "inside a switch": (lambda x: switched(pm.Poisson.dist(pt.exp(x[GROUP]))), 1),
    "inside a mixture": (lambda x: counts(pm.ZeroInflatedPoisson, psi=0.7, mu=pt.exp(x)[GROUP]), 1),
    "log odds": (lambda x: counts(pm.Binomial, n=9, logit_p=x[GROUP]), 1),
    "summed potential": (lambda x: pm.Potential("p", -0.5 * pt.sum((x[GROUP] - Y) ** 2)), 1),
    "joined": (lambda x: observe(pt.concatenate([x, np.ones(2), x[::-1]]), count=14), 1),
    "written": (lambda x: observe(pt.zeros(8)[1:7].set(x), count=8), 1),
    "look-up": (lambda x: observe(pm.Normal("m", shape=2)[(x > 0).astype(int)], count=SIZE), 1),
    "neighbours": (lambda x: observe(x[1:] - x[:-1], count=SIZE - 1), 2),
    "rows": (lambda x: observe((x.reshape((3, 2)) @ np.ones((2, 2))).ravel(), count=SIZE), 2),
    "softmax": (lambda x: observe(pt.special.softmax(x.reshape((2, 3)), 1).ravel(), count=6), 3),
    "added into one place": (lambda x: observe(pt.zeros(3)[GROUP[:6] // 2].inc(x), count=3), SIZE),
    "mean": (lambda x: observe(x.mean()), SIZE),
    "running total": (lambda x: observe(x.cumsum(), count=SIZE), SIZE),
    "square of a sum": (lambda x: pm.Potential("p", -(x.sum() ** 2)), SIZE),
    "absent at the start": (lambda x: observe(x * pt.maximum(x[0] - 1, 0), count=SIZE), 2),
    "varying index": (lambda x: observe(x[pm.Categorical("k", np.ones(6) / 6, shape=24)]), SIZE),
}


@pytest.mark.parametrize("name", USES)
@pytest.mark.slow
def test_blocks(name):
    use, expected = USES[name]
    with pm.Model() as model:
        use(pm.Normal("x", shape=SIZE))
    step = mh.MetropolisWithinGibbs("x", thin=1, model=model)
    target = step.get_target()
    blocks = target.get_blocks(target.swept, ())
    assert len(blocks.first_member) - 1 == expected

    # A dependence that was missed would leave the stored rows inconsistent with the model.
    point = model.initial_point()
    for _ in range(30):
        point, _ = step.step(point)
    chain = step.evaluator.chain
    chain.log_density(chain.position)
    np.testing.assert_allclose(chain.logp_terms, chain.candidate_terms)
    assert chain.current_log_density() == pytest.approx(compute_step_log_density(model, point))


def compute_step_log_density(model, point):
    terms = [model["x"], *model.observed_RVs, *model.potentials]
    return model.compile_fn(
        model.logp(terms), inputs=model.value_vars, mode="FAST_COMPILE", on_unused_input="ignore"
    )(point)


def test_analysis_memory_is_linear_in_data():
    design = np.random.default_rng(0).normal(size=(40_000, 50))
    with pm.Model():
        pm.Normal("y", design @ pm.Normal("weights", shape=(50, 5)), observed=design[:, :5])
        mh.MetropolisWithinGibbs(model=mh.normal_normal())  # loads the compiler
        tracemalloc.start()
        mh.MetropolisWithinGibbs()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 12 * design.nbytes
