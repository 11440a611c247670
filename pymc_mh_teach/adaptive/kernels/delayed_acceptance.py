"""Delayed acceptance: a black box does not see candidates that the prior all but rules out.

A candidate x' reaches the likelihood with probability ``a(x, x') = min(1, prior(x') / t(x))``, for
a threshold t. The proposal is then in effect ``q(x' | x) a(x, x')``, so its Hastings term gains the
factor ``a(x', x) / a(x, x')``, and the posterior is exact (Christen and Fox 2005).

For a local move ``t(x) = prior(x) / K``, with a large K. For an independence proposal t is a
constant. That keeps it independent of x, which the estimate of the evidence relies on.
"""

import math

from numpy.random import Generator
from scipy.special import chdtri

from ...backend.jit import jitable

# K passes all but this fraction of the draws of a Gaussian prior, from its mode.
REJECTED_FRACTION = 1e-5


def get_log_margin(dim: int) -> float:
    """log K, for a move of ``dim`` elements."""
    return float(chdtri(dim, REJECTED_FRACTION)) / 2


@jitable
def get_log_pass_probability(log_prior: float, log_threshold: float) -> float:
    return min(0.0, log_prior - log_threshold) if log_prior > -math.inf else -math.inf


@jitable
def draw_first_stage(log_forward: float, log_backward: float, rng: Generator) -> float:
    """From log a(x, x') and log a(x', x): what the log Hastings term gains, or -inf to reject."""
    if log_forward < 0 and not rng.random() < math.exp(log_forward):
        return -math.inf
    return log_backward - log_forward
