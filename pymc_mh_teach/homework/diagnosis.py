"""Test a sampler by single iterations from the posterior, and name a fault that the data show.

A correct sampler leaves the posterior invariant, so ``f(after) - f(before)`` has a mean of 0 for
any f, however slowly it mixes.
"""

import numpy as np
from scipy.special import expit, log_expit
from scipy.stats import rankdata

from .reference import BATCH_COUNT
from .submission import Submission
from .transitions import ALPHA_TOLERANCE, SIGNIFICANCE_LEVEL, Transitions, compute_p_value

LINE_BUDGET = 20_000_000  # Python lines, about 6 CPU seconds; twice that for several parameters
MIN_CALLS, OBSERVED_CALLS, MAX_CALLS = 1500, 3000, 64_000  # multiples of BATCH_COUNT
# Without alpha or u, naming a density takes this many moves, which resolve about 0.1 posterior
# sds, and this gain in log likelihood over the posterior, which is 8 standard errors.
MIN_MOVES, MIN_GAIN = 5000, 32
UNROUNDED_TOLERANCE = 1e-5  # of alpha; a model's constants can be in single precision


def diagnose_submission(submission: Submission) -> tuple[str | None, Transitions, float]:
    """Return the fault or None, the iterations, and the standard error of a bias in sds."""
    starts = submission.posterior.draw(submission.rng, MAX_CALLS)
    sample, dim = submission.run(starts[:BATCH_COUNT], is_observed=True), starts.shape[1]
    cost = np.mean([submission.count_lines(start) for start in starts[:10]]) * BATCH_COUNT
    total = np.clip(int(LINE_BUDGET * min(dim, 2) / cost) * BATCH_COUNT, MIN_CALLS, MAX_CALLS)
    for count in sorted({min(total, OBSERVED_CALLS), total}):
        more = submission.run(starts[len(sample.before) : count], count <= OBSERVED_CALLS)
        sample = Transitions(*map(np.concatenate, zip(sample, more, strict=True)))
        change = np.diff(sample.compute_features(), axis=0)[0]
        fault = _find_fault(sample, change, submission)
        if fault not in (None, "never_moves", "wrong_density", "other"):  # more calls may refine
            break
    # A shift by delta sds adds delta * shift.T @ shift / 2 to the flux. A rank's variance is 1/3.
    shift = change[:, :dim]
    errors = _sum_batches(shift) @ np.linalg.pinv(shift.T @ shift / 2)
    return fault, sample, np.sqrt((errors**2).sum(axis=0).max() / 3) or np.inf


def _sum_batches(terms: np.ndarray) -> np.ndarray:
    return terms.reshape(-1, BATCH_COUNT, terms.shape[1]).sum(axis=0)


def _find_fault(sample: Transitions, change: np.ndarray, submission: Submission) -> str | None:
    starts, has_moved, dim = sample.before, sample.has_moved, sample.before.shape[1]
    is_outside = not np.isfinite(sample.log_ratio).all()
    has_huge_steps = sample.plain_alpha.sum() < -np.log(SIGNIFICANCE_LEVEL)
    is_stuck = (sample.find_stuck_columns() & submission.is_updated).any() and not has_huge_steps
    has_plain_u = sample.fits_uniforms(np.exp(sample.log_ratio))
    if has_moved.all() and has_plain_u:
        return "retries_rejections"
    is_invariant = compute_p_value(_sum_batches(change), dim) > SIGNIFICANCE_LEVEL
    is_wrong = is_stuck or is_outside or sample.omits_rejections() or not is_invariant
    if not (is_wrong or _exceeds_plain_alpha(sample, submission)):
        return None

    if submission.has_underflowed():
        return "underflow"
    if submission.has_fixed_seed(sample):
        return "fixed_seed"
    if is_stuck:
        return "never_moves"
    if has_moved.all() and sample.has_independent_steps():
        return "always_accepts"
    if sample.log_ratio.min() == 0 < sample.log_ratio.max() and not has_moved.all():
        uses_log = sample.fits_uniforms(sample.log_ratio) or (sample.alpha < 0).any()
        return "log_ratio_as_probability" if uses_log else "uphill_only"
    if sample.find_wrong_decisions():
        return "wrong_decision"
    if has_plain_u or sample.fits_alpha(sample.plain_alpha):
        # The Metropolis rule is correct for any symmetric proposal. So the proposal is at fault,
        # unless the flux is unbalanced only at starts that the sampler never moves to.
        ends = sample.after[has_moved]
        is_reached = ((ends.min(axis=0) <= starts) & (starts <= ends.max(axis=0))).all(axis=1)
        p_value = compute_p_value(_sum_batches(change * is_reached[:, None]), dim)
        if p_value < 10 * SIGNIFICANCE_LEVEL and not is_outside:
            return "no_hastings"
    elif len(names := _match_densities(sample, change, submission)) == 1:
        return names.pop()
    if is_outside:
        return "outside_support"
    return "other" if sample.estimate_weights() is None else "wrong_density"


def _exceeds_plain_alpha(sample: Transitions, submission: Submission) -> bool:
    """With a symmetric proposal, no valid rule accepts more often than Metropolis's (Peskun)."""
    is_above = sample.alpha.clip(max=1) > sample.plain_alpha + ALPHA_TOLERANCE
    if not (is_above.any() and sample.reports_alpha()) or sample.find_wrong_decisions():
        return False
    steps = sample.proposal - sample.before
    p_value = compute_p_value(np.sign(steps) * rankdata(abs(steps), axis=0), steps.shape[1])
    return p_value > 10 * SIGNIFICANCE_LEVEL and submission.is_random_walk(sample.before)


def _match_densities(sample: Transitions, change: np.ndarray, submission: Submission) -> set[str]:
    """Return the faults whose densities give the sampler's alpha or u, or else fit its moves."""
    is_move = sample.has_moved & np.isfinite(sample.log_ratio)
    is_proposal = sample.plain_alpha > 0
    ends = np.select([is_move, is_proposal], [sample.after.T, sample.proposal.T], sample.before.T).T
    points, matches = np.vstack([sample.before, ends]), []
    is_multiplied = submission.find_multiplied_columns(sample.before)
    densities = submission.posterior.generate_wrong_densities(points, is_multiplied)
    flat = [("always_accepts", np.zeros(len(points)))] if sample.has_moved.all() else []
    for name, log_density in [*flat, *densities]:
        log_ratio = np.diff(log_density.reshape(2, -1), axis=0)[0]
        alpha, log_odds = np.exp(log_ratio.clip(max=0)), (log_ratio - sample.log_ratio)[is_move]
        # The odds are those of each move's direction: see Transitions.estimate_weights.
        is_fit = log_odds.size >= MIN_MOVES and (log_expit(log_odds) + np.log(2)).sum() > MIN_GAIN
        terms = change[is_move] * expit(-log_odds)[:, None]
        if sample.fits_alpha(alpha) or sample.fits_uniforms(alpha):
            matches.append((2 if sample.fits_alpha(alpha, UNROUNDED_TOLERANCE) else 1, name))
        elif is_fit and compute_p_value(terms, ends.shape[1]) > SIGNIFICANCE_LEVEL:
            matches.append((0, name))
    return {name for precision, name in matches if precision == max(matches)[0]}
