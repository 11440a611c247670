"""Likelihoods in plain NumPy under uniform priors, with known moments and evidence.

The truth of each comes from a fine grid, or from a density that can be drawn from directly.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special, stats

EXACT_DRAWS = 400_000


class Problem(NamedTuple):
    low: np.ndarray
    high: np.ndarray
    log_likelihood: Callable[[np.ndarray], float]
    mean: np.ndarray
    sd: np.ndarray
    log_evidence: float


def from_draws(draws: np.ndarray, reach: float, logpdf: Callable) -> Problem:
    """The likelihood is a normalised density, and the prior a cube around 0."""
    inside = draws[(np.abs(draws) < reach).all(axis=1)]
    box = np.full(draws.shape[1], float(reach))
    log_evidence = np.log(len(inside) / len(draws)) - np.log(2 * box).sum()
    return Problem(-box, box, logpdf, inside.mean(axis=0), inside.std(axis=0), log_evidence)


def from_grid(low: list, high: list, cells: list, log_likelihood: Callable) -> Problem:
    """``log_likelihood`` must broadcast over the elements of its argument."""
    edges = zip(low, high, cells, strict=True)
    axes = np.ix_(*(a + (b - a) * (np.arange(n) + 0.5) / n for a, b, n in edges))
    values = log_likelihood(axes)
    weight = special.softmax(values)
    mean = np.array([(weight * axis).sum() for axis in axes])
    sd = np.sqrt([(weight * axis**2).sum() for axis in axes] - mean**2)
    log_evidence = special.logsumexp(values) - np.log(values.size)
    return Problem(
        np.array(low, float), np.array(high, float), log_likelihood, mean, sd, log_evidence
    )


def normal(size: int, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).normal(size=(EXACT_DRAWS, size))


def log_normal(z: np.ndarray) -> float:
    return -0.5 * (z @ z + z.size * np.log(2 * np.pi))


def three_peaks() -> Problem:
    """In eight dimensions, with weights of 0.2, 0.3 and 0.5. The heaviest is the narrowest."""
    rng, weights = np.random.default_rng(1), np.array([0.2, 0.3, 0.5])
    centers = rng.uniform(-5, 5, (3, 8))
    turns = stats.ortho_group.rvs(8, 3, random_state=rng) * np.geomspace(0.2, 1, 8)
    factors = turns * np.array([0.9, 0.6, 0.45])[:, None, None]
    whiten, log_height = np.linalg.inv(factors), np.log(weights) - np.linalg.slogdet(factors)[1]

    def logpdf(x: np.ndarray) -> float:
        parts = [log_normal(w @ (x - center)) for w, center in zip(whiten, centers, strict=True)]
        return np.logaddexp.reduce(log_height + parts)

    peak = rng.choice(3, EXACT_DRAWS, p=weights)
    return from_draws(centers[peak] + (factors[peak] @ normal(8, 1)[..., None])[..., 0], 9, logpdf)


def turned_banana() -> Problem:
    """A curved ridge in five dimensions, rotated so that no element follows it."""
    turn, draws = stats.ortho_group.rvs(5, random_state=2), normal(5, 2)
    draws[:, 1] = 0.3 * draws[:, 1] + 0.8 * (draws[:, 0] ** 2 - 1)

    def logpdf(x: np.ndarray) -> float:
        z = turn.T @ x
        z[1] = (z[1] - 0.8 * (z[0] ** 2 - 1)) / 0.3
        return log_normal(z) - np.log(0.3)

    return from_draws(draws @ turn.T, 15, logpdf)


def ring() -> Problem:
    """Only the distance from a beacon is measured."""
    return from_grid(
        [-6, -6], [6, 6], [1500] * 2, lambda x: -50 * (np.hypot(x[0] - 1, x[1]) - 3) ** 2
    )


def two_shells() -> Problem:
    """Hollow spheres in four dimensions."""
    rng, centers = np.random.default_rng(3), np.outer([-3, 3], [1, 0, 0, 0])
    radius = np.linspace(1, 3, 4001)
    density = stats.norm.pdf(radius, 2, 0.12) * radius**3
    log_volume = np.log(2 * 2 * np.pi**2 * density.sum() * (radius[1] - radius[0]))

    def logpdf(x: np.ndarray) -> float:
        gaps = (np.sqrt(np.square(x - centers).sum(axis=1)) - 2) / 0.12
        return np.logaddexp(*-0.5 * gaps**2) - np.log(0.12 * np.sqrt(2 * np.pi)) - log_volume

    directions = normal(4, 3)
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    radii = rng.choice(radius, (EXACT_DRAWS, 1), p=density / density.sum())
    return from_draws(rng.choice(centers, EXACT_DRAWS) + radii * directions, 6, logpdf)


def funnel() -> Problem:
    """The first of six elements sets the log scale of the others."""
    draws = normal(6, 4)
    draws[:, 1:] *= np.exp(0.8 * draws[:, :1])

    def logpdf(x: np.ndarray) -> float:
        return log_normal(np.append(x[0], x[1:] * np.exp(-0.8 * x[0]))) - 4 * x[0]

    return from_draws(draws, 8, logpdf)


def heavy_tails() -> Problem:
    """A Student-t with 6 degrees of freedom, in twelve correlated dimensions."""
    density = stats.multivariate_t(np.linspace(-2, 2, 12), 0.1 * (0.3 * np.eye(12) + 0.7), df=6)
    whiten, peak = np.linalg.inv(np.linalg.cholesky(density.shape)), density.logpdf(density.loc)

    def logpdf(x: np.ndarray) -> float:
        return peak - 9 * np.log1p(np.square(whiten @ (x - density.loc)).sum() / 6)

    return from_draws(density.rvs(EXACT_DRAWS, random_state=5), 10, logpdf)


def wave() -> Problem:
    """The frequency, phase and amplitude of a wave. The phase lies across the ends of its prior."""
    rng = np.random.default_rng(6)
    times = rng.uniform(-20, 20, 25)
    readings = 1.2 * np.cos(2.3 * times + 3.1) + rng.normal(0, 0.5, 25)

    def log_likelihood(x: np.ndarray) -> float:
        if isinstance(x, np.ndarray):
            return -2 * np.square(readings - x[2] * np.cos(x[0] * times + x[1])).sum()
        waves = np.cos(x[0][..., None] * times + x[1][..., None])
        squares = np.square(waves).sum(axis=-1)
        return -2 * (readings @ readings - 2 * x[2] * (waves @ readings) + x[2] ** 2 * squares)

    return from_grid([0.5, -np.pi, 0], [6, np.pi, 4], [2000, 120, 80], log_likelihood)


def two_decays() -> Problem:
    """The log rates of two decays, and the first one's fraction. The two can swap their labels."""
    times = np.linspace(0.1, 6, 15)
    readings = 0.35 * np.exp(-3 * times) + 0.65 * np.exp(-0.5 * times)
    readings += np.random.default_rng(7).normal(0, 0.02, 15)

    def log_likelihood(x: np.ndarray) -> float:
        def misfit(time: np.ndarray, reading: np.ndarray) -> np.ndarray:
            first, second = np.exp(-np.exp(x[0]) * time), np.exp(-np.exp(x[1]) * time)
            return -1250 * (reading - x[2] * first - (1 - x[2]) * second) ** 2

        if isinstance(x, np.ndarray):
            return misfit(times, readings).sum()
        return sum(map(misfit, times, readings))

    return from_grid([-3, -3, 0], [3, 3, 1], [240] * 3, log_likelihood)


PROBLEMS = {
    make.__name__: make
    for make in (
        three_peaks,
        turned_banana,
        ring,
        two_shells,
        funnel,
        heavy_tails,
        wave,
        two_decays,
    )
}
