"""Fit a surrogate by ridge regression, and calibrate it for rejection sampling."""

import math

import numpy as np
from numpy.random import Generator

from ...model.supports import Link
from .density import Approximation, compute_mode_responsibilities, draw_rows, evaluate
from .gaussian import estimate_gaussian
from .surrogate import (
    ERROR_COUNT,
    FIRST_ERROR,
    FIRST_LINEAR,
    INTERCEPT,
    JACOBIAN,
    MEAN,
    SUPPORT,
    Surrogate,
    allocate_surrogate,
)
from .transport import TransportMaps, build_link_map
from .transport_fit import apply_map

# The constants of this file were tuned on benchmarks/black_boxes.py and similar problems.
MAX_KNOTS, POINTS_PER_KNOT = 150, 5  # of a chart
KNOTS_PER_AXIS = 3  # of those, in up to half; they model skewness with few points
LENGTH_SCALE = 1.5  # of a basis function, over the typical distance of a draw from the mean
PENALTIES = np.geomspace(1e-10, 1, 11)  # on features of unit norm
ERROR_FACTOR = 1.9  # the errors that the regression predicts, over its mean absolute error
# A point's deficit is how far its log density is below its mode's highest. Its weight falls past
# the first, it shapes no chart past the second, and it is left out past the third.
BULK_DEFICIT, CHART_DEFICIT, MAX_DEFICIT = 4.0, 50.0, 1e4
SUPPORT_LABELS = (-20.0, 40.0)  # outside and inside; unequal, so that an error favors the inside
CALIBRATION_DRAWS = 4000
MIN_PASS_RATE, MAX_PASS_RATE = 0.015, 0.12  # a lower rate lets s make up for a thinner tail of q
FLOOR_FRACTION = 0.07  # of the pass rate: the calls that are spent in case s is wrong


def fit_surrogate(
    q: Approximation,
    link: np.ndarray,
    points: np.ndarray,
    log_density: np.ndarray,
    rng: Generator,
    has_knots: bool = True,
) -> Surrogate:
    surrogate = _place_charts(q, link, points, log_density, MAX_KNOTS * has_knots, rng)
    rows, dim = evaluate(q._replace(surrogate=surrogate), points), link.size
    for mode, coefficients in enumerate(surrogate.coefficients):
        is_own = (rows.nearest == mode) & np.isfinite(rows.features).all(axis=1)
        features, values = rows.features[is_own], log_density[is_own]
        deficits = values.max(initial=-np.inf) - values
        if (is_inside := deficits < MAX_DEFICIT).sum() <= dim + 1:
            coefficients[FIRST_ERROR, INTERCEPT] = np.inf  # nothing is known
            continue
        # The penalty shrinks the fit towards the Gaussian of the linear chart.
        squares = FIRST_LINEAR + dim - 1 + np.arange(1, dim + 1).cumsum()
        coefficients[MEAN, squares] = -(LENGTH_SCALE**2) * dim / 2
        coefficients[MEAN, JACOBIAN] = -1.0
        residuals = (values - features @ coefficients[MEAN])[is_inside]
        weights = 1 / (1 + (deficits[is_inside] / (BULK_DEFICIT + dim)) ** 2)
        change, coefficients[FIRST_ERROR:] = solve_ridge(
            features[is_inside], residuals, weights, rng
        )
        coefficients[MEAN] += change
        is_mistaken = np.isinf(values) & (
            features @ coefficients[MEAN] > values.max() - CHART_DEFICIT
        )
        if is_mistaken.any():
            features = features[is_inside | is_mistaken]
            labels = np.take(SUPPORT_LABELS, is_inside[is_inside | is_mistaken])
            weights = 1 / np.abs(features).max(axis=1)
            coefficients[SUPPORT] = solve_ridge(features, labels, weights, rng)[0]
    return surrogate


def _place_charts(
    q: Approximation,
    link: np.ndarray,
    points: np.ndarray,
    log_density: np.ndarray,
    max_knots: int,
    rng: Generator,
) -> Surrogate:
    """Whiten the points of each mode in both of its charts, and take some as knots."""
    (mode_count, dim), linear = q.maps.link.shape, build_link_map(link * (link == Link.LOGIT))
    order = np.column_stack([np.zeros(mode_count, int), 1 + np.arange(mode_count)]).ravel()
    maps = TransportMaps(
        *(np.concatenate(pair)[order] for pair in zip(linear, q.maps, strict=True))
    )
    labels = compute_mode_responsibilities(q, points).argmax(axis=1)
    knot_count = min(max_knots, int(np.bincount(labels).max()) // POINTS_PER_KNOT)
    surrogate = allocate_surrogate(maps, knot_count)
    for chart in range(2 * mode_count):
        values = np.where(labels == chart // 2, log_density, -np.inf)
        own = points[values > values.max() - CHART_DEFICIT - dim]
        z = apply_map(TransportMaps(*(array[[chart]] for array in maps)), own)
        if len(z := rng.permutation(z[np.isfinite(z).all(axis=1)])) <= dim + 1:
            surrogate.origin[chart] = np.nan  # so that no point is nearest to it
            continue
        surrogate.origin[chart], axes = estimate_gaussian(z)
        surrogate.whitening[chart] = np.tril(np.linalg.inv(axes)) / LENGTH_SCALE / math.sqrt(dim)
        knots = z[: min(knot_count, len(z) // POINTS_PER_KNOT)] - surrogate.origin[chart]
        surrogate.knots[chart, :, : len(knots)] = surrogate.whitening[chart] @ knots.T
        for index in range(min(KNOTS_PER_AXIS * dim, len(knots) // 2)):
            surrogate.knots[chart, np.arange(dim) != index % dim, index] = np.nan
    return surrogate


def solve_ridge(
    features: np.ndarray, values: np.ndarray, weights: np.ndarray, rng: Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The coefficients at the penalty with the least leave-one-out error, and draws of theirs."""
    feature_means, mean = (np.average(part, 0, weights**2) for part in (features, values))
    design, response = (features - feature_means) * weights[:, None], (values - mean) * weights
    norms = np.linalg.norm(design, axis=0)
    norms[norms < 1e-9] = np.inf  # a constant, apart from rounding
    design /= norms
    eigenvalues, directions = np.linalg.eigh(design.T @ design)
    design, shrinkage = design @ directions, 1 / (eigenvalues.clip(0)[:, None] + PENALTIES)
    solutions = (response @ design)[:, None] * shrinkage
    leverage = design**2 @ shrinkage + (weights**2 / (weights @ weights))[:, None]
    errors = np.abs((response[:, None] - design @ solutions) / (1 - leverage)).mean(axis=0)
    best = np.nan_to_num(errors, nan=np.inf).argmin()
    sds = ERROR_FACTOR * errors[best] * np.sqrt(shrinkage[:, best] / ERROR_COUNT)
    rows = np.vstack([solutions[:, best], sds * rng.standard_normal((ERROR_COUNT, sds.size))])
    rows = rows @ directions.T / norms
    rows[:, INTERCEPT] = np.eye(len(rows))[0] * mean - rows @ feature_means
    return rows[0], rows[1:]


def calibrate_surrogate(
    q: Approximation, draws: np.ndarray, points: np.ndarray, rng: Generator
) -> None:
    """Set the ``acceptance`` of q's surrogate, from posterior ``draws`` and its ``points``."""
    rows, acceptance = evaluate(q, draws), q.surrogate.acceptance
    log_evidence, span = np.nanmedian(rows.log_s - rows.logpdf), 1e3
    acceptance[:] = np.nan_to_num(log_evidence), span, -2 * span  # so that nothing is clipped
    # A higher ratio than any point has confirmed is more likely an error of s than a gap of q.
    max_excess = evaluate(q, points).log_pass.max() + span
    rows = draw_rows(q, CALIBRATION_DRAWS, rng)
    excess = np.where(np.isfinite(rows.logpdf), rows.log_pass + span, -np.inf)
    thresholds = np.arange(0, 10, 0.1)
    rates = np.exp(np.minimum(excess - thresholds[:, None], 0)).mean(axis=1)
    is_enough = ((thresholds >= max_excess) & (rates < MAX_PASS_RATE)) | (rates < MIN_PASS_RATE)
    index = np.argmax(np.append(is_enough[:-1], True))
    acceptance[1:] = thresholds[index], math.log(FLOOR_FRACTION * max(rates[index], MIN_PASS_RATE))
