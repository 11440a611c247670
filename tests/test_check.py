"""`check`, on correct and faulty samplers."""

import math
import random
import re
from functools import partial

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import students
from scipy.stats import binom
from students import (
    FAULTS,
    compute_lesson_logp,
    make_metropolis,
    make_sampler,
    propose_normal,
    run_chain,
)

import pymc_mh_teach as mh
from pymc_mh_teach.homework import diagnosis, reference
from pymc_mh_teach.plots.style import ACCEPTED

HOMEWORK = {
    make.__name__: make()
    for make in (
        students.make_lesson_homework,
        students.make_proportion_homework,
        students.make_scale_homework,
        students.make_count_homework,
    )
}
LESSON = HOMEWORK["make_lesson_homework"]


PRECISION_MODEL = students.make_precision_model()


@pytest.fixture(autouse=True)
def limit_calls(monkeypatch):
    """The faults here are large, so a fraction of the default calls finds them."""
    monkeypatch.setattr(diagnosis, "OBSERVED_CALLS", 1000)
    monkeypatch.setattr(diagnosis, "MAX_CALLS", 3000)
    monkeypatch.setattr(reference, "CHAIN_LENGTH", 4000)


def check_lesson(sampler, **arguments):
    return mh.check(sampler, model=LESSON.model, rng=1, **arguments)


@pytest.mark.slow
@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("name", HOMEWORK)
def test_diagnoses_each_fault_from_next_value_alone(name, fault):
    report = mh.check(make_sampler(HOMEWORK[name], fault), model=HOMEWORK[name].model, rng=1)
    assert (report.passed, report.fault) == (False, fault)
    assert str(report).startswith("Not passed") and report.evidence in str(report)


@pytest.mark.slow
def test_false_alarm_rate():
    reports = [
        mh.check(make_sampler(homework, rule), model=homework.model, rng=seed)
        for homework in HOMEWORK.values()
        for seed, rule in enumerate([None, "barker", None])
    ]
    assert sum(not report for report in reports) <= binom.isf(1e-3, len(reports), 0.01)


CORRECT = {
    "slice": students.sample_slice,
    "narrow_slice": partial(students.sample_slice, width=0.3),
    "tiny_steps": make_sampler(LESSON, sigma_factor=1e-5),
    "overrelaxed": lambda x, rng: rng.normal(4.92 - 0.8 * (x - 4.92), 0.36),
    "drift": make_metropolis(
        compute_lesson_logp,
        lambda x: propose_normal(x + 0.3),
        log_hastings=lambda x, y: 0.6 * (x - y),
        returns_alpha=True,
    ),
    "state_dependent": make_metropolis(
        compute_lesson_logp,
        lambda x: x * np.random.lognormal(0, 0.1),
        log_hastings=lambda x, y: math.log(y / x),
        returns_alpha=True,
    ),
}


@pytest.mark.parametrize("name", CORRECT)
def test_correct_sampler_passes(name):
    assert check_lesson(CORRECT[name]).passed


@pytest.mark.parametrize(
    ("changes", "fault", "evidence"),
    [
        ({"accept": lambda alpha: np.random.random() > alpha}, "wrong_decision", "alpha implies"),
        ({"accept": lambda alpha: alpha > 0.5}, "wrong_decision", "alpha implies"),
        ({"accept": lambda alpha: alpha > 0.5, "returns_alpha": False}, "other", "one iteration"),
        ({"propose": students.propose_after_seed}, "fixed_seed", "alpha implies"),
        # The bias is 0.05 sds, which only the returned alpha can show.
        ({"log_p": lambda mu: compute_lesson_logp(mu, 6.05)}, "wrong_density", "its alpha is"),
        (
            {"log_hastings": lambda x, y: -np.inf if y > 5.3 else 0, "returns_alpha": False},
            "wrong_density|other",
            "mu has mean",
        ),
        (
            {
                "propose": lambda x: propose_normal(4),
                "accept": lambda alpha: random.random() < alpha,
                "returns_alpha": False,
            },
            "no_hastings",
            "mu has mean",
        ),
    ],
)
def test_names_only_the_true_cause(changes, fault, evidence):
    parts = {"log_p": compute_lesson_logp, "propose": propose_normal, "returns_alpha": True}
    report = check_lesson(make_metropolis(**parts | changes))
    assert report.fault in fault.split("|") and evidence in report.evidence


def test_reports_mean_of_wrong_target():
    report = check_lesson(make_metropolis(lambda mu: compute_lesson_logp(mu, 6.6), propose_normal))
    mean = float(re.search(r"In its fitted target, mu has mean (\S+)", report.evidence)[1])
    assert abs(mean - (4.92 + 0.64 * 0.6)) < 4.5 * 0.6 * report.standard_error


def test_detects_redrawn_proposals_with_default_calls(monkeypatch):
    def redraw(current):
        while not 0 < (proposal := np.random.normal(current, 0.2)) < 1:
            pass
        return proposal

    monkeypatch.undo()
    with pm.Model():
        pm.Binomial("heads", 20, pm.Beta("theta", 1, 1), observed=14)
        sampler = make_metropolis(lambda p: 14 * math.log(p) + 6 * math.log(1 - p), redraw)
        assert mh.check(sampler, rng=1).fault == "no_hastings"


@pytest.mark.parametrize("exp", [np.exp, math.exp])
def test_detects_underflow(exp):
    def iterate(current):
        proposal = np.random.normal(current, 0.05)
        at_proposal, at_current = (exp(-0.5 * ((y - x) ** 2).sum()) for x in (proposal, current))
        return proposal if np.random.random() < min(1, at_proposal / at_current) else current

    y = np.random.default_rng(0).normal(size=2000)
    assert mh.check(iterate, model=mh.normal_normal(y=y, sd=1), rng=1).fault == "underflow"


def test_ring_of_islands(monkeypatch):
    def propose(island):
        return (island + np.random.randint(-1, 2)) % 11

    monkeypatch.setattr(diagnosis, "MAX_CALLS", 10_000)
    with pm.Model():
        pm.Binomial("island", 10, 0.5)  # pairs of islands have the same probability
        sampler = make_metropolis(lambda island: math.log(math.comb(10, island)), propose)
        assert mh.check(sampler, rng=1).passed
        assert mh.check(propose, rng=1).fault == "always_accepts"


def test_detects_move_outside_support():
    homework = HOMEWORK["make_proportion_homework"]
    correct = make_sampler(homework)
    report = mh.check(lambda p: correct(p) if p > 0.3 else -p, model=homework.model, rng=1)
    assert report.fault == "outside_support" and " to -0." in report.evidence


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        (None, None),
        ("stale_value", "wrong_density"),  # it samples the product of the marginals
        ("never_moves", "never_moves"),
        ("no_hastings", "no_hastings"),
    ],
)
def test_gibbs_sampler_with_named_parameters(fault, expected, monkeypatch):
    monkeypatch.setattr(diagnosis, "MAX_CALLS", 8000)
    report = mh.check(students.sample_gibbs, fault=fault, model=PRECISION_MODEL, rng=1)
    assert report.fault == expected
    assert fault != "never_moves" or report.plot().axes[1].get_xlabel() == "tau"


@pytest.mark.parametrize(("jacobian", "fault"), [(True, None), (False, "no_hastings")])
def test_step_class_of_student(jacobian, fault):
    step = students.RandomWalk(PRECISION_MODEL.free_RVs, model=PRECISION_MODEL, jacobian=jacobian)
    assert mh.check(step, model=PRECISION_MODEL, rng=1).fault == fault
    with pytest.raises(ValueError, match="another model"):
        mh.check(step)


def test_step_for_one_of_several_variables():
    def update_tau(current, mu):
        return np.random.gamma(4, 1 / (1 + ((students.SCORES - mu) ** 2).sum() / 2))

    assert mh.check(mh.as_step(update_tau, "tau", model=PRECISION_MODEL), rng=1).passed


def test_report_is_reproducible_and_states_detectable_bias(capsys):
    def iterate(current):
        print(current)
        return make_sampler(LESSON)(current)

    first, second = check_lesson(iterate), check_lesson(iterate)
    assert first == second and "could have been missed" in str(first)
    assert not capsys.readouterr().out
    # The stated bias is found in 9 of 10 checks, so twice that is found for certain.
    shift = 2 * 0.6 * float(re.search(r"about (\S+)", first.evidence)[1])
    assert not check_lesson(
        make_metropolis(lambda x: compute_lesson_logp(x - shift), propose_normal)
    )


def test_lesson_function_passes(monkeypatch):
    monkeypatch.setattr(diagnosis, "MIN_CALLS", 1000)
    monkeypatch.setattr(diagnosis, "LINE_BUDGET", 0)
    report = mh.check(students.one_mh_iteration, model=LESSON.model, rng=1)
    assert (report.passed, report.fault, report.advice) == (True, None, "")
    assert report._repr_html_().startswith("<img") and not plt.get_fignums()


@pytest.mark.parametrize(("sigma", "verb"), [(0.01, "raise"), (100, "lower")])
def test_step_size_advice_names_only_existing_arguments(sigma, verb):
    report = mh.check(make_sampler(LESSON, sigma_factor=sigma), model=LESSON.model, rng=1)
    assert report.passed and f"{verb} the proposal's sd to about 1.4" in report.advice
    tour = mh.tour(5000, sigma=sigma, rng=1, model=LESSON.model)
    assert f"{verb} sigma to about 1.4" in mh.check(tour).advice
    assert "sigma" not in mh.check(tour.next_stop.to_numpy(), model=LESSON.model).advice


def test_slow_chain_far_from_posterior_does_not_pass():
    draws = 50 + np.cumsum(np.random.default_rng(1).normal(0, 0.01, 2000))
    assert not mh.check(draws, model=LESSON.model)


@pytest.mark.parametrize(
    ("n", "sigma", "start"), [(5000, 0.01, 3), (5000, 100, 3), (40, 1, 5), (500, 0.01, [3, 7])]
)
def test_unconverged_draws_are_unclear_and_do_not_pass(n, sigma, start):
    tour = mh.tour(n, sigma=sigma, start=start, rng=1, model=LESSON.model)
    report = mh.check(tour.next_stop.to_numpy().reshape(-1, n), model=LESSON.model)
    assert (report.passed, report.fault, report.is_unclear) == (False, None, True)
    assert not report
    assert str(report).startswith("Unclear") and "Take more draws" in str(report)
    title = report.plot().texts[0]
    assert title.get_text().startswith("Unclear") and title.get_color() != ACCEPTED


def test_burn_in_is_discarded():
    report = mh.check(mh.tour(3000, start=-100, rng=1, model=LESSON.model))
    assert str(report).startswith("Passed") and not report.is_unclear
    assert report.plot().texts[0].get_color() == ACCEPTED


@pytest.mark.parametrize("center", [-30, 50])
def test_converged_draws_far_from_posterior_fail(center):
    draws = np.random.default_rng(1).normal(center, 0.6, 2500).repeat(2)
    assert not mh.check(draws, model=LESSON.model).passed


def test_plots_infinite_draws():
    report = mh.check([4.0, 5.0, *[np.inf] * 98], model=LESSON.model)
    assert report.plot().get_suptitle().startswith("Not passed")


def test_detects_omitted_rejections_from_alphas():
    rows = mh.tour(500, rng=1, model=LESSON.model).query("accepted")
    rows = rows[["proposal", "alpha", "next_stop"]]
    assert mh.check(rows, model=LESSON.model).fault == "retries_rejections"


@pytest.mark.parametrize(
    "fault",
    [
        None,
        "never_moves",
        "always_accepts",
        "uphill_only",
        "inverted_ratio",
        "no_prior",
        "no_likelihood",
        "variance_for_sd",
    ],
)
def test_diagnoses_faults_from_draws(fault):
    draws = run_chain(make_sampler(LESSON, fault), 3.0, 5000, seed=1)
    table = pd.DataFrame({"iteration": np.arange(1, 5001), "mu": draws})
    for submission in (draws, table) if fault else (draws, list(draws), table, table.mu):
        assert mh.check(submission, model=LESSON.model).fault == fault


def test_tour_is_checked_against_its_model():
    with pm.Model():
        pm.Poisson("y", pm.Gamma("rate", 1, 1), observed=0)
        tours = [
            mh.tour(5000, proposal=pm.Exponential.dist(1), rule=rule, rng=1)
            for rule in ("metropolis", "no_hastings")
        ]
    assert [mh.check(tour).fault for tour in tours] == [None, "no_hastings"]
    assert mh.check(tours[:1]).passed
    assert "Hastings term" in mh.check(tours[1]).plot().get_suptitle()


def test_invalid_input():
    with pm.Model(), pytest.raises(ValueError, match="must have one parameter"):
        pm.Normal("b", shape=2)
        mh.check(np.zeros(100))
    with pytest.raises(ValueError, match="at least 20"):
        mh.check([1.0, 2.0], model=LESSON.model)
    with pytest.raises(TypeError, match="instance of the step"):
        mh.check(pm.Metropolis)
    with pytest.raises(TypeError, match="unexpected keyword argument 'seed'"):
        check_lesson(propose_normal, seed=1)


def test_exception_names_line_and_input():
    def iterate(current):
        return current // 0

    with pytest.raises(ZeroDivisionError) as caught:
        check_lesson(iterate)
    line = iterate.__code__.co_firstlineno + 1
    assert re.search(rf"line {line} of .*current // 0.*'mu': \d", caught.value.__notes__[0])
