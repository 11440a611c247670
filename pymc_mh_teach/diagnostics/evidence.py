"""The marginal likelihood, from the importance weights that a run has recorded."""

from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, special, stats

from ..adaptive.structure.target import NoEvidence
from .acceptance import get_sample_stats
from .accuracy import compute_ess

# With fewer independent points that both densities could have drawn, the error cannot be estimated.
MIN_OVERLAP = 25
DISAGREEMENT_P_VALUE = 1e-6  # for chains that sample one posterior
REASONS = {
    NoEvidence.UNNORMALIZED: "a density is not known to integrate to 1: it is flat, it omits a "
    "constant as CAR does, it is a free variable's own logp, or a transform such as ordered cuts "
    "off a part of it. Use proper distributions with their default transforms.",
    NoEvidence.OTHER_STEPS: "other steps sampled some of the variables. Give them all to one "
    "AdaptiveMetropolis.",
    NoEvidence.SWEPT_ELEMENTS: "some elements were sampled only one at a time, so no density was "
    "fitted to them. That is so for over 4 discrete elements, and for the groups among over 40 "
    "continuous ones.",
    NoEvidence.BIASED_WEIGHTS: "some draws are from a checkpoint of format 1, whose weights are "
    "biased where the prior and the data conflict. Sample again with a new checkpoint.",
}


class Evidence(NamedTuple):
    log_evidence: float
    standard_error: float


def evidence(idata: Any) -> Evidence:
    """The log marginal likelihood: the constant Z that Metropolis-Hastings does without.

    `AdaptiveMetropolis` proposes points from a normalized density q, and notes the weight
    ``w = p / q`` of a proposal and of the chain's own point in each draw, where p is prior times
    likelihood. Bridge sampling (Meng and Wong 1996) finds the Z at which::

        sum over proposals of w / (w + c Z)  =  sum over draws of c Z / (w + c Z)

    where c is the number of proposals per draw. It costs no further evaluation of the model.

    Parameters
    ----------
    idata : InferenceData or DataTree
        What ``pm.sample(step=AdaptiveMetropolis())`` returned, or that saved and opened again.

    Returns
    -------
    Evidence
        A named tuple ``(log_evidence, standard_error)``. The error is that of Monte Carlo; it
        cannot know of a mode that no chain found.

    Raises
    ------
    ValueError
        With the reason, where there is no sound estimate.

    Examples
    --------
    >>> import pymc as pm, pymc_mh_teach as mh
    >>> with mh.normal_normal():
    ...     idata = pm.sample(step=mh.AdaptiveMetropolis(), cores=1, random_seed=1, quiet=True)
    >>> round(mh.evidence(idata).log_evidence, 1)  # log N(6 | 3, sd 1.25) is -4.02
    -4.0
    """
    columns = get_sample_stats(idata)
    if "mh_log_weight" not in columns:
        raise ValueError(
            "idata holds no importance weights. Sample with step=AdaptiveMetropolis() alone."
        )
    if code := columns["mh_no_evidence"].max():
        raise ValueError(f"There is no sound estimate of the evidence, since {REASONS[code]}")
    visited, proposed = columns["mh_log_weight"], columns["mh_proposed_log_weight"]
    attempts = columns.get("mh_attempts", ~np.isnan(proposed))  # format 2 has no surrogate
    estimate = _solve_bridge(visited, proposed, attempts)
    if estimate is None:
        raise ValueError(
            "The importance weights are degenerate: too few independence proposals fell where the "
            "draws are. The fitted proposal needs a complete warm-up, and a few hundred draws."
        )
    by_chain = map(_solve_bridge, visited[:, None], proposed[:, None], attempts[:, None])
    if len(valid := [chain for chain in by_chain if chain]) > 1:
        estimates, errors = np.array(valid).T
        chi_square = np.square(
            (estimates - np.average(estimates, weights=errors**-2)) / errors
        ).sum()
        if stats.chi2.sf(chi_square, len(errors) - 1) < DISAGREEMENT_P_VALUE:
            raise ValueError(
                f"The chains disagree on the log evidence: {estimates.round(2).tolist()}. They may "
                "have found different modes, which R-hat would show."
            )
    return estimate


def _solve_bridge(
    visited: np.ndarray, proposed: np.ndarray, attempts: np.ndarray
) -> Evidence | None:
    """From log weights with the axes (chain, draw). A draw that made no such move has NaN.

    Of the ``attempts`` for a proposal, all but the last did not pass, and have a weight of 0.
    """
    has_visit = ~np.isnan(visited)
    if not (np.isfinite(proposed).any() and np.isfinite(visited[has_visit]).all()):
        return None
    low, high = sorted([np.nanmin(visited), np.nanmax(proposed)])
    # Each chain has its own q, and its own ratio c of proposals to draws.
    with np.errstate(all="ignore"):
        log_c = np.log(attempts.sum(axis=1) / has_visit.sum(axis=1))[:, None]

    def compute_terms(log_z: float) -> np.ndarray:
        logits = [proposed - log_c - log_z, log_c + log_z - visited]
        return np.nan_to_num(special.expit(logits))

    def compute_imbalance(log_z: float) -> float:
        return np.subtract(*compute_terms(log_z)).sum()

    margin = 2 * np.log(visited.size) + 1  # beyond which one side certainly outweighs the other
    log_z = optimize.brentq(compute_imbalance, low - margin, high + margin, disp=False)
    terms = compute_terms(log_z)
    if not (overlap := (terms * (1 - terms)).sum()) >= MIN_OVERLAP:
        return None
    # Each draw's contribution to the imbalance. Those of consecutive draws are correlated.
    is_present = np.array([attempts, has_visit])
    means = terms.sum(axis=2, keepdims=True) / is_present.sum(axis=2, keepdims=True).clip(1)
    variances = [
        chain.var() * chain.size**2 / compute_ess(chain[None], "mean")
        for chain in np.subtract(*(terms - is_present * means))
    ]
    return Evidence(float(log_z), float(np.sqrt(sum(variances)) / overlap))
