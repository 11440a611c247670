"""The checks can fail: each classic error, injected into the sampler, fails one.

The faults are patched into the uncompiled path, which runs the same source as the compiled one.
"""

import models
import numpy as np
import pymc as pm
import pytest
import test_invariance
import test_joint_moves
from checks import STEPS, assert_posterior, sample
from scipy import stats

import pymc_mh_teach as mh
from pymc_mh_teach.adaptive.kernels import delayed_acceptance, joint, sweep
from pymc_mh_teach.adaptive.kernels.joint_proposal import JointProposal
from pymc_mh_teach.adaptive.warmup import schedule
from pymc_mh_teach.metropolis.mixed_proposal import MixedProposal
from pymc_mh_teach.metropolis.step import GaussianProposal
from pymc_mh_teach.model import density
from pymc_mh_teach.step_method import base


def check_skewed(Step=mh.MetropolisHastings, **settings):
    with pm.Model():
        pm.Gamma("x", 1.5, 2)
        idata = sample(Step(compiled=False, **settings), 3000, tune=300)
    assert_posterior(idata, {"x": models.get_moments(stats.gamma(1.5, scale=0.5))}, min_ess=0)


def check_independence_sampler():
    check_skewed(proposal=pm.Exponential.dist(0.7))


def check_adaptive():
    check_skewed(mh.AdaptiveMetropolis, thin=2, search=False)


def check_gibbs():
    check_skewed(mh.MetropolisWithinGibbs, thin=2, search=False)


def check_random_walk_near_bound():
    check_skewed(sigma=0.6, thin=4)


def check_two_steps():
    model, exact = models.pair()
    with model:
        steps = [mh.MetropolisHastings(name, sigma=1.5, compiled=False) for name in "ab"]
        assert_posterior(sample(steps, 15_000), exact, min_ess=0)


def check_exact_matrix():
    with pytest.MonkeyPatch.context() as patch:
        case = test_invariance.two_integers
        test_invariance.assert_invariant(mh.MetropolisWithinGibbs, case, patch)


def check_joint_moves_by_quadrature():
    test_joint_moves.test_invariance_by_quadrature("random-walk")


def check_delayed_acceptance(Step=mh.AdaptiveMetropolis):
    with pytest.MonkeyPatch.context() as patch, pm.Model():
        # So that the first stage rejects many candidates.
        patch.setattr(delayed_acceptance, "REJECTED_FRACTION", 0.9)
        patch.setattr(sweep, "LOG_MARGIN", delayed_acceptance.get_log_margin(1))
        patch.setattr(schedule, "MAX_SURROGATE_DIM", 0)  # whose threshold passes all of the tails
        pm.Potential("fit", models.PythonOp(lambda x: -0.5 * (x - 3) ** 2)(pm.Normal("x")))
        step = Step(thin=2, search=False, compiled=False)
        assert_posterior(sample(step, 2000, tune=300), {"x": (1.5, 0.5**0.5)}, min_ess=0)


def check_delayed_acceptance_in_sweep():
    check_delayed_acceptance(mh.MetropolisWithinGibbs)


def check_frozen():
    """After warm-up a kernel has no memory: one point and one seed always give one draw."""
    model, _ = models.pair()
    for Step in STEPS:
        step, point = Step(thin=3, compiled=False, model=model, rng=1), model.initial_point()
        for _ in range(40):
            point, _ = step.step(point)
        step.stop_tuning()
        state, ends = step.rng.bit_generator.state, []
        for _ in range(2):
            step.rng.bit_generator.state, end = state, point
            for _ in range(30):
                end, _ = step.step(end)
            ends.append([end["a"], end["b"]])
        np.testing.assert_allclose(*ends, rtol=1e-9)


def scale_hastings(proposal, factor):
    def inject(patch):
        original = proposal.draw

        def draw(self, current, rng):
            candidate, log_hastings = original(self, current, rng)
            return candidate, factor * log_hastings

        patch.setattr(proposal, "draw", draw)

    return inject


def drop_jacobian(patch):
    original = density.transformed_conditional_logp
    patch.setattr(
        density, "transformed_conditional_logp", lambda *a, **k: original(*a, **k, jacobian=False)
    )


def keep_stale_density(patch):
    def set_point_only(evaluator, point, changed):
        evaluator.set_point(evaluator.target.flatten_point(point))

    patch.setattr(base, "_sync_point", set_point_only)


def keep_stale_terms(patch):
    patch.setattr(sweep.SweepKernel, "store_terms", lambda self, runs: None)


def continue_tuning(patch):
    patch.setattr(base.StepMethod, "stop_tuning", lambda self: None)


def drop_first_stage_hastings_term(patch):
    def draw_first_stage(*arguments):
        return 0.0 if delayed_acceptance.draw_first_stage(*arguments) > -np.inf else -np.inf

    for module in (joint, sweep):
        patch.setattr(module, "draw_first_stage", draw_first_stage)


def redraw_out_of_bounds(patch):
    original = GaussianProposal.draw

    def draw(self, current, rng):
        while (drawn := original(self, current, rng))[0][0] < 0:
            pass
        return drawn

    patch.setattr(GaussianProposal, "draw", draw)


FAULTS = {
    "dropped Hastings term": (scale_hastings(MixedProposal, 0), check_independence_sampler),
    "flipped Hastings term": (scale_hastings(MixedProposal, -1), check_independence_sampler),
    "dropped Hastings term of the joint proposal": (
        scale_hastings(JointProposal, 0),
        check_adaptive,
    ),
    "flipped Hastings term of the joint proposal": (
        scale_hastings(JointProposal, -1),
        check_joint_moves_by_quadrature,
    ),
    "dropped Hastings term of a local move": (
        scale_hastings(JointProposal, 0),
        check_joint_moves_by_quadrature,
    ),
    "dropped Jacobian": (drop_jacobian, check_gibbs),
    "stale density beside another step": (keep_stale_density, check_two_steps),
    "stale density within a sweep": (keep_stale_terms, check_exact_matrix),
    "tuned after warm-up": (continue_tuning, check_frozen),
    "dropped Hastings term of delayed acceptance": (
        drop_first_stage_hastings_term,
        check_delayed_acceptance,
    ),
    "dropped Hastings term of delayed acceptance in a sweep": (
        drop_first_stage_hastings_term,
        check_delayed_acceptance_in_sweep,
    ),
    "redrawn when out of bounds": (redraw_out_of_bounds, check_random_walk_near_bound),
}


@pytest.mark.parametrize("check", dict.fromkeys(check for _, check in FAULTS.values()))
def test_check_passes_without_fault(check):
    check()


@pytest.mark.parametrize("fault", FAULTS)
def test_check_detects_fault(fault, monkeypatch):
    inject, check = FAULTS[fault]
    inject(monkeypatch)
    with pytest.raises(AssertionError, match=r"MCSE off|Not equal to tolerance"):
        check()
