"""A discrete element that never moved is reported if it is stuck, and not if it is certain."""

from functools import partial

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor.compile import ops

import pymc_mh_teach as mh

wrap_py = getattr(ops, "wrap_py", None) or ops.as_op
TEXTBOOK, GIBBS, ADAPTIVE = mh.MetropolisHastings, mh.MetropolisWithinGibbs, mh.AdaptiveMetropolis


def add_constraint(name, condition):
    pm.Potential(name, pt.switch(condition, 0.0, -np.inf))


def build_lattice(side=6, colour_count=2, field=0.0):
    """All spins start at 0, which a positive `field` favours."""
    start = np.zeros((side, side), int)
    spin = pm.Categorical(
        "z", np.ones(colour_count) / colour_count, shape=start.shape, initval=start
    )
    pm.Potential(
        "bonds", 6.0 * (pt.eq(spin[1:], spin[:-1]).sum() + pt.eq(spin[:, 1:], spin[:, :-1]).sum())
    )
    pm.Potential("field", field * pt.eq(spin, 0))


def build_flag_sum(total=1, sd=None):
    flags = pm.Bernoulli("z", 0.3, shape=2, initval=[1, total - 1])
    if sd:
        pm.Normal("y", flags.sum(), sd, observed=total)
    else:
        add_constraint("y", pt.eq(flags.sum(), total))


def build_shifted_mean(prior_sd=30):
    mean = pm.Normal("x", 0, prior_sd, initval=15) + 30 * pm.Bernoulli("z", 0.5, initval=0)
    pm.Normal("y", mean, 1, observed=15.0 * (prior_sd > 1))


def build_selected_mean():
    means = pm.Normal("x", 0, 30, shape=3, initval=[0, 30, -30])
    pm.Normal("y", means[pm.Categorical("z", np.ones(3) / 3, initval=0)], 0.001, observed=0.0)


def build_spike_and_slab(y=0.5, start=0):
    flag = pm.Bernoulli("z", 0.5, initval=start)
    weight = pm.Normal("x", 0, pt.where(flag, 3.0, 1e-7), initval=start * y)
    pm.Normal("y", weight, 1, observed=y)


def build_adjacent_intervals():
    index = pm.Bernoulli("z", 0.5, initval=0)
    add_constraint("y", abs(pm.Normal("x", 0, 5, initval=-1) + 1 - 2 * index) < 0.5)


def build_support_gap(rate=123):
    add_constraint("y", pt.eq(pm.Poisson("z", rate, initval=rate) % 41, rate % 41))


def build_two_counts():
    add_constraint("y", pt.eq(abs(pm.DiscreteUniform("z", 0, 200, initval=50) - 100), 50))


def build_multinomial_total():
    total = pm.Poisson("z", 40, initval=40)
    pm.Multinomial("cells", total, [0.25, 0.25, 0.5], initval=[10, 10, 20])


def build_permutation():
    order = pm.Categorical("z", np.ones(5) / 5, shape=5, initval=np.arange(5))
    add_constraint("distinct", pt.all(pt.eq(pt.sort(order), np.arange(5))))
    pm.Normal("y", order, 1, observed=[0.2, 1.4, 1.6, 3.0, 4.1])


def build_constant_class():
    """Each of 20 sequences keeps its class. Only that of the last is uncertain."""
    z = pm.Bernoulli("z", 0.5, shape=(5, 20), initval=np.ones((5, 20), int))
    add_constraint("constant", pt.eq(z[1:], z[:-1]))
    pm.Normal("y", z, np.append(np.full(19, 0.1), 3), observed=np.ones((5, 20)))


def build_pair_among_flags(size=300):
    """Only the sum of flags 3 and 4 is observed. The others are observed one by one."""
    truth, others = np.arange(size) % 2, np.delete(np.arange(size), [3, 4])
    flags = pm.Bernoulli("z", 0.5, shape=size, initval=truth)
    pm.Normal("y", flags[others] * pm.Normal("x", 1, 1), 0.05, observed=truth[others])
    add_constraint("pair", pt.eq(flags[3] + flags[4], 1))


def build_selection(size=300, is_collinear=False, calls=None):
    """With a list for `calls`, the linear predictor is a black box that appends to it."""
    rng, truth = np.random.default_rng(1), np.arange(size) % 2
    design = rng.normal(size=(size + 100, size))
    if is_collinear:
        design[:, 4] = design[:, 3]
    flags = pm.Bernoulli("z", 0.5, shape=size, initval=truth)

    @wrap_py(itypes=[pt.lvector], otypes=[pt.dvector])
    def predict(values):
        calls.append(1)
        return design @ values

    mean = pt.dot(design, flags) if calls is None else predict(flags)
    pm.Normal("y", mean, 0.5, observed=rng.normal(design @ truth, 0.5))


def build_survival(is_matrix=True):
    """A Cormack-Jolly-Seber model in which every bird is seen at the last occasion."""
    seen = np.random.default_rng(2).random((4, 25)) < 0.5
    seen[-1] = True
    survival, detection = pm.Beta("survival", 2, 2), pm.Beta("detection", 2, 2)
    if is_matrix:
        alive = pm.Bernoulli("z", 0.5, shape=seen.shape, initval=np.ones(seen.shape, int))
        previous = pt.concatenate([np.ones((1, 25)), alive[:-1]])
        pm.Potential("transitions", pm.logp(pm.Bernoulli.dist(survival * previous), alive))
    else:
        states = [np.ones(25, int)]
        for occasion in range(4):
            states.append(pm.Bernoulli(f"z{occasion}", survival * states[-1], initval=states[0]))
        alive = pt.stack(states[1:])
    pm.Bernoulli("y", detection * alive, observed=seen)


def build_occupancy():
    present = pm.Bernoulli("z", pm.Beta("rate", 2, 2), shape=30, initval=np.ones(30, int))
    pm.Binomial("y", 4, present * pm.Beta("p", 2, 2), observed=np.arange(30) % 4 + 1)


def build_separated_labels(is_markov=False):
    truth = np.arange(30) // 5 % 2
    labels = pm.Bernoulli("z", 0.5, shape=30, initval=truth)
    if is_markov:
        pm.Potential("transitions", 2.0 * pt.eq(labels[1:], labels[:-1]))
    means = pm.Normal("x", 0, 10, shape=2, initval=[0, 12])
    y = np.random.default_rng(3).normal(12 * truth)
    pm.Normal("y", means[labels], pm.HalfNormal("sd", 2, initval=1), observed=y)


def build_change_point():
    rates = pm.Exponential("x", 0.02, shape=2, initval=[3, 60])
    is_late = np.arange(40) >= pm.DiscreteUniform("z", 0, 39, initval=17)
    y = np.random.default_rng(4).poisson(np.repeat([3, 60], [17, 23]))
    pm.Poisson("y", pt.where(is_late, rates[1], rates[0]), observed=y)


def build_empty_binomial():
    pm.Binomial("z", [0, 0], pm.Beta("p", 2, 2))


def build_zero_sum():
    add_constraint("y", pt.eq(pm.Poisson("z", 2, shape=3, initval=[0, 0, 0]).sum(), 0))


STUCK = {
    "ising": (build_lattice, GIBBS),
    "ising_large": (partial(build_lattice, 50), TEXTBOOK),
    "potts_opposing_field": (partial(build_lattice, colour_count=3, field=-0.3), ADAPTIVE),
    "hard_sum": (build_flag_sum, GIBBS),
    "tight_sum": (partial(build_flag_sum, sd=0.05), GIBBS),
    "shifted_mean": (build_shifted_mean, TEXTBOOK),
    "selected_mean": (build_selected_mean, TEXTBOOK),
    "spike_and_slab": (build_spike_and_slab, TEXTBOOK),
    "adjacent_intervals": (build_adjacent_intervals, partial(TEXTBOOK, sigma=0.1)),
    "periodic_support": (partial(build_support_gap, 1230), partial(TEXTBOOK, sigma=1)),
    "support_gap": (build_two_counts, partial(TEXTBOOK, sigma=1)),
    "multinomial_total": (build_multinomial_total, TEXTBOOK),
    "permutation": (build_permutation, GIBBS),
    "constant_class": (build_constant_class, GIBBS),
    "pair_among_flags": (build_pair_among_flags, GIBBS),
    "collinear_pair": (partial(build_selection, 40, is_collinear=True), GIBBS),
    "black_box_pair": (partial(build_selection, 12, is_collinear=True, calls=[]), GIBBS),
}
CERTAIN = {
    "strong_field": (partial(build_lattice, field=8.0), GIBBS),
    "moderate_field": (partial(build_lattice, 50, field=0.5), TEXTBOOK),
    "full_sum": (partial(build_flag_sum, 2), GIBBS),
    "narrow_prior": (partial(build_shifted_mean, 1), TEXTBOOK),
    "strong_signal": (partial(build_spike_and_slab, 9.0, 1), TEXTBOOK),
    "improbable_beyond_gap": (partial(build_support_gap, 5), TEXTBOOK),
    "selection": (build_selection, TEXTBOOK),
    "survival_matrix": (build_survival, GIBBS),
    "survival_by_occasion": (partial(build_survival, is_matrix=False), GIBBS),
    "occupancy": (build_occupancy, ADAPTIVE),
    "mixture": (build_separated_labels, GIBBS),
    "hidden_markov": (partial(build_separated_labels, is_markov=True), GIBBS),
    "change_point": (build_change_point, GIBBS),
    "empty_binomial": (build_empty_binomial, GIBBS),
    "zero_sum": (build_zero_sum, TEXTBOOK),
}


def mark_slow(names):
    slow = {"ising_large", "moderate_field", "survival_by_occasion", "hidden_markov"}
    return [pytest.param(name, marks=[pytest.mark.slow] * (name in slow)) for name in names]


def run_chain(build_model, step_class, draws=50, tune=50, compiled=False):
    # Without the mode search, a chain stays in the mode of its initial values.
    options = {"search": False} if step_class in (GIBBS, ADAPTIVE) else {}
    with pm.Model():
        build_model()
        step = step_class(compiled=compiled, **options)
        pm.sample(
            draws,
            tune=tune,
            step=step,
            chains=1,
            random_seed=1,
            progressbar=False,
            compute_convergence_checks=False,
        )


@pytest.mark.parametrize("name", mark_slow(STUCK))
def test_reports_stuck_element(name, caplog):
    run_chain(*STUCK[name])
    assert any("'z" in line and "never moved" in line for line in caplog.messages)


@pytest.mark.parametrize("name", mark_slow(CERTAIN))
def test_does_not_report_certain_element(name, caplog):
    run_chain(*CERTAIN[name])
    assert not any("'z" in line and "never moved" in line for line in caplog.messages)


@pytest.mark.slow
def test_does_not_report_rare_value_without_barrier(caplog):
    """A bird that is never seen again survives all 6 occasions with a probability of 0.3%."""

    def build_model():
        alive = pm.Bernoulli("z", 0.5, shape=(6, 200), initval=np.zeros((6, 200), int))
        previous = pt.concatenate([np.ones((1, 200)), alive[:-1]])
        pm.Potential("transitions", pm.logp(pm.Bernoulli.dist(0.8 * previous), alive))
        pm.Bernoulli("y", 0.6 * alive, observed=np.zeros((6, 200), int))

    run_chain(build_model, GIBBS, draws=1000, tune=300, compiled=True)
    assert "never moved" not in caplog.text


def test_limits_black_box_calls(caplog):
    calls = []
    run_chain(partial(build_selection, 500, calls=calls), TEXTBOOK, draws=10, tune=0)
    assert "never moved" not in caplog.text
    assert len(calls) <= 200 + 10 + 5  # the decision, the draws and the checks of the start
