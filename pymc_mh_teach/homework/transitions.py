"""Single iterations of a sampler, and statistical tests and estimates from them."""

from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial.legendre import legvander
from scipy import stats
from scipy.special import expit, log_expit, softmax

SIGNIFICANCE_LEVEL = 1e-3  # of each test; a check makes a few, so false alarms stay under 1%
DEGREE = 4  # of the polynomials in a value's rank: its location, spread, skew and tails
MIN_REJECTIONS = 15  # none of this many expected rejections has a probability below exp(-15)
ALPHA_TOLERANCE = 0.01  # allows an alpha that is rounded to two decimals
MIN_VARIATION = 0.02  # a parameter whose other values are rarer than this need not move
RANK_TOLERANCE = 1e-9  # relative; the features of a discrete variable are collinear
KNOT_COUNT = 40  # of a piecewise linear CDF, which leaves dozens of draws between two knots
NEWTON_STEPS = 12  # a logistic regression converges in fewer, unless its fit is perfect


class Transitions(NamedTuple):
    """Each array has a row for each iteration. What is not known is NaN."""

    before: np.ndarray
    after: np.ndarray
    proposal: np.ndarray
    alpha: np.ndarray
    uniforms: np.ndarray  # candidates for u: each generator's first two words, and its last uniform
    log_p: np.ndarray  # before
    log_ratio: np.ndarray  # of after to before
    plain_alpha: np.ndarray  # min(1, p(proposal) / p(before))
    has_moved: np.ndarray

    @classmethod
    def create(cls, log_density: Any, *columns: Any) -> "Transitions":
        before, after, proposal = columns[:3]
        points = np.vstack([before, after, np.where(np.isnan(proposal), before, proposal)])
        log_p, at_after, at_proposal = log_density(points).reshape(3, -1)
        at_proposal[np.isnan(proposal).any(axis=1)] = np.nan
        plain = np.exp(np.minimum(at_proposal - log_p, 0))
        return cls._make([*columns, log_p, at_after - log_p, plain, (after != before).any(axis=1)])

    def find_stuck_columns(self) -> np.ndarray:
        varies = (self.before != np.median(self.before, axis=0)).mean(axis=0) > MIN_VARIATION
        return varies & (self.after == self.before).all(axis=0)

    def select_column(self) -> int:
        """Return a parameter that is stuck, or else the one whose mean and sd change most."""
        change = sum(abs(f(self.after, 0) - f(self.before, 0)) for f in (np.mean, np.std))
        change /= self.before.std(axis=0) + np.finfo(float).tiny
        return int(np.where(self.find_stuck_columns(), np.inf, change).argmax())

    def has_independent_steps(self) -> bool:
        """Whether each parameter's increment, or its factor, is uncorrelated with its start."""
        pairs = zip(self.before.T, self.after.T, strict=True)
        steps = [(x, y - x, np.log(y) - np.log(x)) for x, y in pairs]
        p_values = [[stats.spearmanr(x, step).pvalue for step in rest] for x, *rest in steps]
        return bool((np.array(p_values) > SIGNIFICANCE_LEVEL).any(axis=1).all())

    def reports_alpha(self) -> bool:
        """Whether each iteration is one decision on its proposal, with alpha as a probability."""
        is_decision = ~self.has_moved | (self.after == self.proposal).all(axis=1)
        return bool((is_decision & (self.alpha >= 0) & (self.plain_alpha >= 0)).all())

    def omits_rejections(self) -> bool:
        expected = (1 - self.alpha.clip(max=1)).sum()
        return bool(self.reports_alpha() and self.has_moved.all() and expected > MIN_REJECTIONS)

    def fits_alpha(self, expected: np.ndarray, tolerance: float = ALPHA_TOLERANCE) -> bool:
        errors = abs(self.alpha.clip(max=1) - expected)[self.plain_alpha > 0]
        return self.reports_alpha() and bool((errors < tolerance).all())

    def fits_uniforms(self, expected: np.ndarray) -> bool:
        """If moves are accepted with the probability ``expected``, u / expected is uniform."""
        rows = self.has_moved & (expected > 0) & (expected < 1) & np.isfinite(self.uniforms[:, 0])
        u, alpha = self.uniforms[rows], expected[rows, None]
        u = u[:, 2::3] if self.has_moved.all() else u  # a slice sampler's first uniform is like u
        # np.random.choice can accept at either end of (0, 1), and binomial switches ends at 0.5.
        u = np.hstack([u, 1 - u, np.where(alpha > 0.5, u, 1 - u)])
        levels = stats.gamma.cdf(-np.log1p(-u / alpha).sum(axis=0), alpha.size)  # NaN if u > alpha
        is_uniform = np.minimum(levels, 1 - levels) > SIGNIFICANCE_LEVEL / 2
        return bool(is_uniform.any() and (1 - alpha).sum() > MIN_REJECTIONS)

    def find_wrong_decisions(self) -> tuple | None:
        """Return the accepted, total and expected counts in a range of alpha, if they disagree."""
        rows = (self.proposal != self.before).any(axis=1) & self.reports_alpha()
        alpha = self.alpha[rows].clip(max=1)
        quarters = np.unique((4 * alpha).astype(int), return_inverse=True)[1]
        weights = None, self.has_moved[rows], alpha
        total, count, expected = (np.bincount(quarters, weight) for weight in weights)
        binomial = stats.binom(total, expected / total)
        p_values = np.minimum(binomial.cdf(count), binomial.sf(count - 1))
        if p_values.min(initial=1) > SIGNIFICANCE_LEVEL / 10:  # two tails of five bins
            return None
        return tuple(counts[p_values.argmin()] for counts in (count, total, expected))

    def compute_features(self) -> np.ndarray:
        """Return polynomials of the decorrelated ranks, before and after, lowest degree first."""
        scores = np.array([self.before, self.after]) - self.before.mean(axis=0)
        scores /= np.where(np.ptp(self.before, axis=0), self.before.std(axis=0), 1)
        covariance = np.cov(scores[0].T) + RANK_TOLERANCE * np.eye(dim := scores.shape[2])
        scores = scores @ np.linalg.inv(np.linalg.cholesky(covariance)).T
        # Products with log p reveal a lost dependence, which leaves the marginals correct.
        scores = np.dstack([scores, [self.log_p, self.log_p + self.log_ratio]])
        scores = scores.round(9)  # or rounding errors would order the ties of a discrete variable
        ranks = np.array([_compute_ranks(values, values[:, 0]) for values in scores.T]).T
        first, second = np.triu_indices(dim + 1, 1)
        higher = np.moveaxis(legvander(ranks[..., :dim], DEGREE), -1, 0)[2:]
        return np.dstack([ranks, ranks[..., first] * ranks[..., second], *higher])

    def estimate_weights(self) -> np.ndarray | None:
        """Return t / p at each start, or None unless the moves fit MH for some density t.

        Whatever the proposal, such a sampler moves from x to x', and not the reverse, with the odds
        (t / p)(x') : (t / p)(x). So a logistic regression on the directions estimates log(t / p).
        """
        points = (np.array([self.before, self.after]) - self.before.mean(0)) / self.before.std(0)
        log_p = np.array([self.log_p, self.log_p + self.log_ratio])
        basis = np.nan_to_num(np.dstack([log_p, points, points**2, self.compute_features()]))
        change = np.diff(basis, axis=0)[0, self.has_moved & np.isfinite(self.log_ratio)]
        # These depend on the direction of a move, but are not differences of a log density.
        extra = np.hstack([np.tanh(change[:, :1]), np.sign(change[:, : 1 + points.shape[2]])])
        (slopes, fit), (_, wider_fit) = map(_fit_logistic, (change, np.hstack([change, extra])))
        is_fit = stats.chi2.sf(2 * (wider_fit - fit), extra.shape[1]) > SIGNIFICANCE_LEVEL
        is_reversible = (change @ slopes < 0).any()
        return softmax(basis[0] @ slopes) if is_fit and is_reversible else None


def compute_p_value(terms: np.ndarray, dim: int) -> float:
    """Hotelling's test of a zero mean: of the locations, of those and log p, and of all terms."""
    p_values = []
    for part in (terms[:, :dim], terms[:, : dim + 1], terms):
        fit, _, rank, _ = np.linalg.lstsq(part, np.ones(len(part)), RANK_TOLERANCE)
        p_values.append(stats.chi2.sf((part @ fit).sum(), rank) if rank else 1)
    return min(p_values)


def _compute_ranks(values: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """From -1 to 1. A step function with a step at each start would bias the smallest moves."""
    knots = np.unique(np.quantile(draws, np.linspace(0, 1, KNOT_COUNT)))
    return np.interp(values, knots, 2 * np.searchsorted(np.sort(draws), knots) / draws.size - 1)


def _fit_logistic(change: np.ndarray) -> tuple[np.ndarray, float]:
    slopes = np.zeros(change.shape[1])
    for _ in range(NEWTON_STEPS):
        residuals = expit(-change @ slopes)
        information = (change.T * residuals * (1 - residuals)) @ change
        slopes += np.linalg.lstsq(information, residuals @ change, RANK_TOLERANCE)[0]
    return slopes, log_expit(change @ slopes).sum()
