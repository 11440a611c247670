"""Test a joint proposal by evaluating the model at new points."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from ..approximation.density import evaluate
from ..approximation.surrogate import get_jacobian
from ..sampler import Sampler
from .importance import MAX_HOLDING_TIME, estimate_independence_time

DRAW_COUNT = 200
TAIL_FACTOR = 6  # heuristic: how much more sticking lowers the tail ESS than the bulk ESS
GAP_LOG_WEIGHT = 1.2  # above the median; the chain would stay at such a point for over 3 steps
GAP_ERROR = 2.0  # where the surrogate is too low by this much, there may be more mass beyond
# A point is negligible this far below the median log density, plus twice the root of the
# dimension. That leaves out about 0.1% of a Gaussian.
NEGLIGIBLE_DEFICIT = 4.0

Batch = tuple[np.ndarray, np.ndarray]  # points, and the log density that they were drawn from


class Validation(NamedTuple):
    evaluations: np.ndarray  # a point, its log density
    draws: np.ndarray  # resampled from the points, to follow the posterior
    # The probable points where the chain would stick, worst first. Importance sampling cannot
    # weigh what lies beyond them.
    gaps: np.ndarray
    autocorr_time: float
    max_error: float  # of the surrogate, at a probable point
    efficiencies: list[float]  # of each batch: the importance weight that truncation has left


def validate_proposal(
    sampler: Sampler, batches: list[Batch], on_error: Callable[[Exception], None]
) -> Validation | None:
    """The first batch is of independence proposals. None if no point is in the support."""
    joint = sampler.target.joint_elements
    points, log_g = map(np.concatenate, zip(*batches, strict=True))
    labels = np.repeat(np.arange(len(batches)), [len(batch[0]) for batch in batches])
    log_priors = sampler.compute_log_priors(sampler.round_integers(points), joint)
    passes = log_priors >= sampler.tuning.min_log_prior[0]  # as in delayed acceptance
    points, log_g, labels = points[passes], log_g[passes], labels[passes]
    log_p = np.fmax(
        sampler.evaluate(sampler.round_integers(points), joint, on_error=on_error)[0], -np.inf
    )
    if not np.isfinite(log_p).any():
        return None
    weights, efficiencies = np.zeros(len(points)), []
    for is_member in (labels == np.arange(len(batches))[:, None]) & np.isfinite(log_p):
        # A cap of about sqrt(n) times the mean weight bounds the error (Ionides 2008).
        part = softmax((log_p - log_g)[is_member]) if is_member.any() else np.zeros(0)
        part = np.minimum(part, 2 / math.sqrt(len(points) / len(batches)))
        weights[is_member] = part / part.sum()
        efficiencies.append(part.sum())
    weights /= weights.sum()

    draws = sampler.rng.choice(len(points), DRAW_COUNT, p=weights)
    rows = evaluate(sampler.get_approximation(), points)
    log_w = np.fmax(log_p - rows.logpdf - rows.log_pass, -np.inf)
    tail_factor = 1 if sampler.state.noisy_groups else TAIL_FACTOR
    autocorr_time = estimate_independence_time(log_w[labels == 0], log_w, weights, tail_factor)
    autocorr_time = autocorr_time if min(efficiencies[:2]) else MAX_HOLDING_TIME
    levels = log_p + np.nan_to_num(get_jacobian(rows.features.T))
    min_level = np.median(levels[draws]) - NEGLIGIBLE_DEFICIT - 2 * math.sqrt(joint.size)
    is_gap = log_w > np.median(log_w[draws]) + GAP_LOG_WEIGHT
    if not sampler.state.noisy_groups:
        is_gap |= log_p - rows.log_s > GAP_ERROR
    gaps = np.flatnonzero(is_gap & (levels > min_level))
    gaps = gaps[np.argsort(-log_w[gaps])]
    max_error = np.abs(log_p - rows.log_s).max(initial=0, where=levels > min_level)
    evaluations = np.column_stack([points, log_p])
    return Validation(
        evaluations, points[draws], points[gaps], autocorr_time, max_error, efficiencies
    )
