"""Plain inputs, several starts, and common errors in a call."""

import numpy as np
import pymc as pm
import pytest
import scipy.stats as st
from checks import assert_average, assert_moments, get_draws, sample

import pymc_mh_teach as mh


def make_rate_model():
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", 3, 1), observed=2)  # the posterior is Gamma(5, rate 2)
    return model


@pytest.mark.parametrize(
    "proposal",
    [
        st.expon(scale=2.5),
        lambda x: st.lognorm(0.8, scale=x),
        lambda x: st.norm(max(x - 0.7, 1), 2),
    ],
    ids=["independent", "multiplicative", "plain python"],
)
def test_scipy_proposal_has_hastings_term(proposal):
    settings = {"proposal": proposal, "model": make_rate_model(), "rng": 1}
    assert_moments(mh.tour(1500, **settings).next_stop.to_numpy()[None], 2.5, 5**0.5 / 2)
    wrong = mh.tour(1500, rule="no_hastings", **settings)
    assert mh.plot_iteration(wrong, 2).axes
    with pytest.raises(AssertionError, match="MCSE off"):
        assert_moments(wrong.next_stop.to_numpy()[None], 2.5, 5**0.5 / 2)


def test_scipy_random_walk_reproduces_lesson():
    np.random.seed(84735)
    table = mh.tour(300, start=3, proposal=lambda x: st.norm(x, 1), model=mh.normal_normal())
    built_in = mh.tour(300, start=3, rng=np.random.RandomState(84735), model=mh.normal_normal())
    np.testing.assert_array_equal(table.next_stop, built_in.next_stop)


def test_mixed_proposal_types_on_two_cores():
    with pm.Model():
        pm.Categorical("ring", np.arange(1, 6) / 15)
        pm.Poisson("line", 2)
        pm.Normal("a")
        pm.Normal("b")
        proposal = {
            "ring": lambda k: [(k - 1) % 5, k, (k + 1) % 5],
            "line": lambda k: [k - 1, k, k + 1, k + 1],
            "a": st.norm(0.3, 1.3),
            "b": pm.Normal.dist(-0.3, 1.3),
        }
        idata = sample(mh.MetropolisHastings(proposal=proposal), 2000, tune=100, cores=2)
    exact = {"ring": (8 / 3, 14**0.5 / 3), "line": (2, 2**0.5), "a": (0, 1), "b": (0, 1)}
    for name, moments in exact.items():
        assert_moments(get_draws(idata, name), *moments)


def test_uses_numpy_global_seed():
    np.random.seed(84735)
    table = mh.tour(5000, start=3, model=mh.normal_normal())
    assert table.accepted.sum() == 2734
    assert_average(table.accepted.to_numpy()[None], 0.5577)


def test_several_starts_give_several_chains():
    table = mh.tour(10, start=[0, 5, 9], rng=1, model=mh.normal_normal())
    assert table.query("iteration == 1")[["chain", "current"]].values.tolist() == [
        [0, 0],
        [1, 5],
        [2, 9],
    ]
    with pm.Model():
        pm.Normal("b", pm.Normal("a"), shape=2)
        for start in ({"a": [1, 2], "b": [3, 4]}, [{"a": 1, "b": [3, 4]}, {"a": 2, "b": [3, 4]}]):
            table = mh.tour(1, start=start, rng=1)
            assert list(table.current_a) == [1, 2] and list(table["current_b[1]"]) == [4, 4]
        with pytest.raises(ValueError, match="one for every chain"):
            mh.tour(1, start={"a": [1, 2, 3], "b": np.zeros((2, 2))})


def test_ledger_repr_shows_all_columns():
    table = mh.tour(100, rng=1, model=mh.normal_normal())
    for printed in (table, table.head()):
        assert str(printed).split("\n")[0].split() == list(table)


def test_caption_names_the_model():
    assert "Built-in model: mu ~ " in mh.plot_tour(mh.tour(5)).get_supxlabel()
    assert (
        "Model: rate ~ Gamma" in mh.plot_tour(mh.tour(5, model=make_rate_model())).get_supxlabel()
    )


@pytest.mark.parametrize("call", [mh.MetropolisHastings, lambda **given: mh.tour(5, **given)])
@pytest.mark.parametrize(
    ("given", "message"),
    [
        (lambda: {"proposal": pm.modelcontext(None)["mu"]}, r"pm\.Normal\.dist"),
        (lambda: {"proposal": lambda x: pm.Normal("q", x, 1)}, r"pm\.Normal\.dist"),
        (lambda: {"proposal": lambda x: np.random.normal(x, 1)}, "without np.random"),
        (lambda: {"proposal": lambda x: st.norm(x, 1).rvs()}, "do not draw from it"),
        (lambda: {"proposal": lambda x: pm.Normal.dist(x, max(x, 1))}, "pm.math.maximum for max"),
        (lambda: {"proposal": lambda x: [x - 1, x + 1]}, "is continuous"),
        (lambda: {"proposal": st.norm([0, 0], 1)}, "has shape"),
        (lambda: {"sd": 2}, "write sigma=2"),
        (lambda: {"variance": 4}, r"write sigma=np\.sqrt\(4\)"),
        (lambda: {"random_seed": 1}, r"rng=1|pm\.sample\(step=\.\.\., random_seed=1\)"),
    ],
)
def test_invalid_argument_explains_fix_and_preserves_model(call, given, message):
    with mh.normal_normal() as model:
        with pytest.raises((TypeError, ValueError), match=message):
            call(**given())
        assert list(model.named_vars) == ["mu", "y"] and list(model.initial_point()) == ["mu"]


@pytest.mark.parametrize(
    "call", [mh.MetropolisHastings, mh.AdaptiveMetropolis, lambda: mh.as_step(abs)]
)
def test_no_model_in_context(call):
    with pytest.raises(TypeError, match="inside your `with model:` block"):
        call()
