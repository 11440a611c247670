"""Diagnose the draws of one parameter, which reveal less than the sampler itself."""

from typing import Any

import numpy as np
from numpy.polynomial.legendre import legvander
from scipy.special import log_expit
from scipy.stats import t

from ..diagnostics.accuracy import DRAWS_PER_DEGREE, compute_ess
from ..diagnostics.exact import ExactPosterior
from ..plots.trace_data import TraceData
from .transitions import DEGREE, SIGNIFICANCE_LEVEL, Transitions

MIN_TEST_ESS = 20  # below this, a standard error is too noisy to test with
# A chain is stuck at the mode if it has this many draws, half of them in an HDI of this mass.
MIN_STUCK_DRAWS, MODE_HDI_MASS = 100, 0.02
MIN_DOWNHILL_FRACTION = 0.75  # of the moves under an inverted ratio; it is 0.5 in equilibrium
MAX_MISFIT = 0.75  # of a density that is named: about 3 standard errors


def read_transitions(trace: TraceData, posterior: Any) -> Transitions:
    chains, unknown = trace.values.astype(float), trace.values * np.nan
    get_column = trace.get_column if trace.table is not None else lambda _: unknown
    ledger = map(get_column, ("proposal", "alpha"))
    columns = [chains[:, :-1], *(column[:, 1:] for column in (chains, *ledger, unknown))]
    before, after, proposal, alpha, uniforms = np.array(columns, float).reshape(5, -1, 1)
    return Transitions.create(posterior, before, after, proposal, alpha[:, 0], uniforms)


def diagnose_draws(trace: TraceData, sample: Any, posterior: Any, is_converged: bool) -> str | None:
    exact, draws = posterior.exact, trace.retained.astype(float)
    if not sample.has_moved.any():
        is_improbable = exact.weights.max() ** trace.values.size < SIGNIFICANCE_LEVEL
        return "never_moves" if is_improbable else None
    if (sample.log_ratio >= 0).all():
        # A reversible chain makes each of these transitions in reverse with the odds 1 / ratio.
        log_p_value = log_expit(sample.log_ratio[sample.log_ratio > 0]).sum()
        is_higher = posterior(exact.nodes) > np.median(sample.log_p)
        is_stuck = exact.weights[is_higher].sum() < MODE_HDI_MASS and exact.weights.max() < 0.5
        if log_p_value < np.log(SIGNIFICANCE_LEVEL) or (is_stuck and draws.size >= MIN_STUCK_DRAWS):
            return "log_ratio_as_probability" if (sample.alpha < 0).any() else "uphill_only"

    ranks = exact.cdf(trace.values)
    tail = np.maximum(np.minimum(ranks, 1 - ranks), 1e-14)  # which is where ranks round to 1
    is_outside = not np.isfinite(sample.log_ratio).all()
    depth = (tail / np.maximum.accumulate(tail, axis=1)).min()  # relative to the earlier draws
    has_diverged = depth < SIGNIFICANCE_LEVEL**1.5 / tail.size
    is_outlying = np.median(tail[:, trace.burn_in :]) < SIGNIFICANCE_LEVEL**2  # ranks have no power
    is_wrong = is_outside or has_diverged or (is_outlying and is_converged)
    if not (is_wrong or sample.omits_rejections() or _compute_misfit(draws, exact) > 1):
        return None
    if sample.has_moved.all() and sample.has_independent_steps():
        return "always_accepts"
    if sample.omits_rejections():
        return "retries_rejections"
    if sample.fits_alpha(sample.plain_alpha) and not is_outside:
        return "wrong_decision" if sample.find_wrong_decisions() else "no_hastings"
    if has_diverged and np.mean(sample.log_ratio[sample.has_moved] < 0) > MIN_DOWNHILL_FRACTION:
        return "inverted_ratio"
    if is_outside:
        return "outside_support"

    nodes = np.union1d(exact.nodes, draws.ravel()[:: draws.size // 2000 + 1])
    nodes, names = nodes[np.isfinite(posterior(nodes))], set()
    for name, log_density in posterior.generate_wrong_densities(nodes[:, None]):
        density = np.exp(log_density - log_density.max())
        wrong = ExactPosterior(nodes, density / (density @ np.gradient(nodes)))
        if is_converged and 0 < _compute_misfit(draws, wrong) < MAX_MISFIT:
            names.add(name)
    return names.pop() if len(names) == 1 else "other"


def _compute_misfit(chains: np.ndarray, exact: ExactPosterior) -> float:
    """The largest error of the features, relative to its critical value; 0 if untestable."""
    misfits, ess_of_rank = [0.0], compute_ess(chains)
    features = (legvander(2 * exact.cdf(x) - 1, DEGREE).T[1:] for x in (exact.nodes, chains.T))
    for at_nodes, values in zip(*features, strict=True):
        mean = exact.weights @ at_nodes
        if (ess := min(compute_ess(values, "mean"), 2 * ess_of_rank)) >= MIN_TEST_ESS:
            error = np.sqrt(max(exact.weights @ (at_nodes - mean) ** 2, values.var()) / ess)
            critical_value = t.isf(SIGNIFICANCE_LEVEL / (2 * DEGREE), ess / DRAWS_PER_DEGREE)
            misfits.append(abs(values.mean() - mean) / (critical_value * error + 1e-9))
    return max(misfits)
