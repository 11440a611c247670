"""Verdicts on a sampler's draws, and advice on how to improve them."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from ..language import _

MAX_ERROR = 4.0  # in standard errors; a correct sampler exceeds it in 1 of 16,000 comparisons
MIN_ESS = 100  # below this, the standard error is too large and too noisy to confirm anything
MAX_R_HAT = 1.05
# Optimal random-walk Metropolis accepts 44% in one dimension and 23% in many. The optimum is broad.
MIN_ACCEPTANCE_RATE, MAX_ACCEPTANCE_RATE = 0.12, 0.75
# In one dimension, it has an ESS of about 0.23 per draw.
GOOD_ESS_PER_DRAW, POOR_ESS_PER_DRAW = 0.15, 0.02
OPTIMAL_SIGMA_IN_SDS = 2.4  # for a normal posterior in one dimension

Row = Mapping[str, Any]


class RunInfo(NamedTuple):
    """What the advice depends on, besides the row of the table."""

    draw_count: int
    step_size_name: str | None  # the caller's argument for a random walk's step size, if any
    has_custom_proposal: bool = False
    divergence_count: int = 0
    nan_count: int = 0


def has_converged(ess: float, r_hat: float) -> bool:
    """The R-hat of a single chain is NaN, and passes."""
    return ess >= MIN_ESS and not r_hat > MAX_R_HAT


def get_verdict(row: Row) -> str:
    """Return "misses", "unclear", "matches", or "unchecked" if the errors are not available."""
    if any(abs(row[name]) > row["error_limit"] for name in ("mean_error", "sd_error")):
        return "misses"
    if row["sd"] == 0 == row["exact_sd"]:
        return "matches"
    if not has_converged(row["ess"], row["r_hat"]):
        return "unclear"
    return "unchecked" if math.isnan(row["mean_error"]) else "matches"


def get_advice(row: Row, run: RunInfo, reference: Row | None, is_reference: bool) -> str:
    """State the cause, if the acceptance rate reveals it, and then the symptoms.

    ``reference`` is the row of the reference sampler, if ``row`` was compared with one.
    """
    verdict, cause = row["verdict"], get_step_size_advice(row, run)
    mean, sd = (reference[name] if reference else row[f"exact_{name}"] for name in ("mean", "sd"))
    sentences = []
    if row["sd"] == 0 and verdict != "matches":
        sentences.append(_("The chain never moved."))
    elif verdict == "misses" and abs(row["sd_error"]) > abs(row["mean_error"]):
        sentences.append(_("The sd is {sd:.3g}, but should be {expected_sd:.3g}."))
    elif verdict == "misses":
        sentences.append(_("The mean is {mean:.3g}, but should be {expected_mean:.3g}."))
    elif row["r_hat"] > MAX_R_HAT:
        sentences.append(_("The chains disagree (R-hat {r_hat:.2f})."))
    elif verdict == "unclear":
        sentences.append(_("An ESS below {min_ess} is too low to trust."))

    if is_reference and verdict == "matches":
        sentences.append(_("This is the reference, and another sampler agrees with it."))
    elif is_reference:
        sentences.append(_("This is the reference, and no other sampler confirms it."))
    elif verdict == "unchecked":
        sentences.append(_("Not checked: steps needs a converged built-in sampler as a reference."))
    elif reference and verdict == "matches":
        sentences.append(_("It agrees with the reference, {reference!r}."))
    elif reference and verdict == "misses":
        sentences.append(_("It disagrees with the reference, {reference!r}."))
    elif verdict == "misses":
        sentences.append(_("Do not use these draws."))

    if verdict in ("misses", "unclear") and not cause:
        sentences.append(_get_general_advice(row, run))
    if run.divergence_count:
        sentences.append(_("Divergences: {divergence_count}. Raise target_accept."))
    if run.nan_count:
        sentences.append(_("Proposals with a NaN density: {nan_count}. Check the model."))
    fields = {**row, **run._asdict(), "expected_mean": mean, "expected_sd": sd, "min_ess": MIN_ESS}
    return " ".join([cause, *sentences]).strip().format(**fields) or _("No problem found.")


def get_step_size_advice(row: Row, run: RunInfo) -> str:
    """Read ``acceptance``, ``ess`` and ``exact_sd`` from ``row``. Empty if there is no advice."""
    rate = row["acceptance"]
    is_low, is_high = rate < MIN_ACCEPTANCE_RATE, rate > MAX_ACCEPTANCE_RATE
    is_efficient = row["ess"] > GOOD_ESS_PER_DRAW * run.draw_count or row["exact_sd"] == 0
    if is_efficient or not (is_low or is_high):
        return ""
    if run.has_custom_proposal and is_low:
        advice = _("Few proposals are accepted ({evidence}): match the proposal to the posterior.")
    elif run.step_size_name is None:
        return ""
    elif is_high:
        advice = _("Steps are too small ({evidence}): raise {name}{target}.")
    else:
        advice = _("Steps are too large ({evidence}): lower {name}{target}.")
    # PyMC's scaling applies in unconstrained space, where this sd does not.
    optimum = float(f"{OPTIMAL_SIGMA_IN_SDS * row['exact_sd']:.2g}")
    has_target = optimum > 0 and run.step_size_name != "scaling" and not run.has_custom_proposal
    target = _(" to about {optimum:g}").format(optimum=optimum) if has_target else ""
    percentage = f"{rate:.{0 if 0.01 <= rate <= 0.99 else 1}%}"
    evidence = _("{rate} accepted, ESS {ess:.0f}").format(rate=percentage, ess=row["ess"])
    return advice.format(evidence=evidence, name=run.step_size_name, target=target)


def _get_general_advice(row: Row, run: RunInfo) -> str:
    if has_converged(row["ess"], row["r_hat"]):
        return _("It may have missed a mode or a tail, or may sample another distribution.")
    if run.step_size_name and row["ess"] < POOR_ESS_PER_DRAW * run.draw_count:
        return _("One step size may not suit this posterior: try AdaptiveMetropolis.")
    return _("Take more draws.")
