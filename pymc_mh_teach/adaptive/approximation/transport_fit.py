"""Fit a transport map to the draws of a warm-up window, by one robust regression per element."""

import math
from collections.abc import Callable

import numpy as np
from scipy.special import ndtr

from .density import build_single_mode, evaluate
from .mixture import Role, build_mixture
from .transport import MAX_EXPONENT, TransportMaps, build_link_map, compute_soft_abs

# A term is added when its squared z-score passes this, so that noise adds few.
MIN_SQUARED_SCORE = 12.0
MAX_ITERATIONS = 6
MAX_ROBUST_SCORE = 10.0  # robust sds
TAIL_SDS = 2.1  # the tails are read at this many sds, and at 1
MIN_TAIL = 0.02
ROBUST_DEGREES = 8  # the regressions weigh their points as a Student-t of these degrees would
# A residual's size is log(|z| + SIZE_FLOOR). For a standard normal z, these are about its mean and
# its slope in the log scale.
SIZE_FLOOR, MEAN_SIZE, SIZE_SLOPE = 0.3, -0.05, 0.6
MARGINAL_PARAMETERS = 3  # more than a Gaussian's: a second width and two tails
# Heuristic: added to a Gaussian marginal's tail (over the root of the dimension), and to others'.
GAUSSIAN_TAIL_MARGIN, TAIL_MARGIN = 0.2, 0.08


def fit_map(
    points: np.ndarray, link: np.ndarray, basis: np.ndarray, ess: float
) -> tuple[TransportMaps, float]:
    """Also returns how many parameters it took, beyond those of a Gaussian."""
    maps = build_link_map(link)
    constrained = apply_map(maps, points)
    transport = TransportMaps(*(array[0, ...] for array in maps))  # views of its only row
    transport.shift[:] = np.median(constrained, axis=0)
    columns = basis @ (constrained - transport.shift).T
    low, high = _compute_quantiles(columns, ndtr([-1, 1])).T
    unit = np.maximum((high - low) / 2, 1e-3 * columns.std(axis=1) + 1e-300)
    transport.basis[:] = basis / unit[:, None]
    transport.inverse_basis[:] = np.linalg.inv(basis) * unit
    maps.log_determinant[0] = np.log(unit).sum() - np.linalg.slogdet(basis)[1]
    maps.is_nonlinear[0] = True
    w = columns / unit[:, None]

    mean_features, scale_features = np.ones((2, 2 * len(w) + 1, len(points)))
    mean_features[1::2] = scale_features[1::2] = w
    mean_features[2::2], scale_features[2::2] = w * w, compute_soft_abs(w)
    residual = np.empty_like(w)
    for i, feature_count in enumerate(range(1, 2 * len(w), 2)):
        features = mean_features[:feature_count], scale_features[:feature_count]
        coefficients = transport.mean[i, :feature_count], transport.log_scale[i, :feature_count]
        residual[i] = _regress(w[i], *features, *coefficients, ess)

    non_gaussian_count = _fit_marginals(residual, transport, lambda: apply_map(maps, points).T, ess)
    terms = np.count_nonzero(transport.mean[:, 2::2]) + np.count_nonzero(transport.log_scale[:, 1:])
    return maps, float(terms + MARGINAL_PARAMETERS * non_gaussian_count)


def _regress(
    w: np.ndarray,
    mean_features: np.ndarray,
    scale_features: np.ndarray,
    mean: np.ndarray,
    log_scale: np.ndarray,
    ess: float,
) -> np.ndarray:
    """Fill in the coefficients. Returns the scaled residuals."""
    # A heavy-tailed element is added only if significant: far out, an error in its slope is huge.
    is_light_tailed = np.abs(mean_features[1::2]).max(axis=1) < MAX_ROBUST_SCORE
    in_mean, in_scale = [0, *(1 + 2 * np.flatnonzero(is_light_tailed)).tolist()], [0]
    weight = 1 / (1 + w * w / ROBUST_DEGREES)
    offset, fitted_log_scale = w, np.zeros_like(w)
    for iteration in range(MAX_ITERATIONS):
        terms = len(in_mean) + len(in_scale)
        if iteration:
            in_mean += _select_feature(mean_features, offset, weight, in_mean, ess)
        mean[in_mean] = _solve(mean_features[in_mean], w, weight)
        offset = w - mean @ mean_features
        if not iteration:
            fitted_log_scale += math.log(np.sqrt(weight @ offset**2 / weight.sum()) + 1e-12)

        # A Newton step for the log scale, by a measure of size that outliers hardly affect.
        magnitude = np.log(np.abs(offset) * np.exp(-fitted_log_scale) + SIZE_FLOOR)
        excess = (magnitude - MEAN_SIZE) / SIZE_SLOPE
        uniform = np.ones_like(w)
        in_scale += _select_feature(scale_features, excess, uniform, in_scale, ess)
        log_scale[in_scale] = _solve(scale_features[in_scale], fitted_log_scale + excess, uniform)
        fitted_log_scale = np.clip(log_scale @ scale_features, -MAX_EXPONENT, MAX_EXPONENT)
        precision = np.exp(-2 * fitted_log_scale)
        weight = precision / (1 + offset**2 * precision / ROBUST_DEGREES)
        has_same_terms = iteration > 0 and terms == len(in_mean) + len(in_scale)
        if has_same_terms and (iteration > 2 or len(in_scale) == 1):
            break
    return offset * np.exp(-fitted_log_scale)


def _solve(features: np.ndarray, values: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Weighted least squares. ``values`` may hold several responses, one to a row."""
    weighted = features * weight
    gram = weighted @ features.T
    gram.flat[:: len(gram) + 1] *= 1 + 1e-12
    gram.flat[:: len(gram) + 1] += 1e-300
    return np.linalg.solve(gram, weighted @ values.T)


def _select_feature(
    features: np.ndarray, residual: np.ndarray, weight: np.ndarray, used: list[int], ess: float
) -> list[int]:
    """The unused feature that explains most of the misfit, if it explains enough."""
    unused = [index for index in range(len(features)) if index not in used]
    if not unused:
        return []
    candidates = features[unused]
    candidates -= _solve(features[used], candidates, weight).T @ features[used]
    # Each point's own contribution sets the error, so that a single outlier proves nothing.
    contributions = candidates * (weight * (residual - weight @ residual / weight.sum()))
    variance = np.einsum("ij,ij->i", contributions, contributions) + 1e-300
    score = contributions.sum(axis=1) ** 2 / variance
    return [unused[score.argmax()]] if score.max() * ess / residual.size > MIN_SQUARED_SCORE else []


def _fit_marginals(
    residual: np.ndarray, transport: TransportMaps, compute_z: Callable[[], np.ndarray], ess: float
) -> int:
    """Match five quantiles of each residual, or a Gaussian where that does as well.

    Returns how many marginals are not Gaussian.
    """
    quantiles = _compute_quantiles(residual, ndtr([-TAIL_SDS, -1, 0, 1, TAIL_SDS]))
    transport.median[:] = quantiles[:, 2]
    distances = np.maximum(np.abs(quantiles - quantiles[:, 2:3]), 1e-6)
    near, far = distances[:, [1, 3]], distances[:, [0, 4]]
    tails = np.linspace(MIN_TAIL, 4, 50)
    transport.tail[:] = np.interp(far / near, np.expm1(TAIL_SDS * tails) / np.expm1(tails), tails)
    transport.width[:] = np.minimum(
        near / np.expm1(transport.tail), far / np.expm1(TAIL_SDS * transport.tail)
    )
    transport.width[:] = np.sqrt(transport.width * near / np.expm1(transport.tail)) * transport.tail

    z = compute_z()
    width, tail = (
        np.where(z > 0, part[:, 1:], part[:, :1]) for part in (transport.width, transport.tail)
    )
    log_derivative = tail * np.abs(z) + np.log(width)  # of each marginal
    sd = residual.std(axis=1) + 1e-6
    gain = np.log(sd) + 0.5 - (z * z / 2 + log_derivative).mean(axis=1)
    is_gaussian = gain * ess < MARGINAL_PARAMETERS  # as in AIC
    transport.median[is_gaussian] = residual[is_gaussian].mean(axis=1)
    transport.width[is_gaussian], transport.tail[is_gaussian] = sd[is_gaussian, None], MIN_TAIL
    # Too heavy a tail costs a few rejections. Too light a tail traps the chain.
    margin = np.where(is_gaussian, GAUSSIAN_TAIL_MARGIN / math.sqrt(len(is_gaussian)), TAIL_MARGIN)
    heavier = transport.tail + margin[:, None]
    transport.width[:] *= np.expm1(transport.tail) / transport.tail * heavier / np.expm1(heavier)
    transport.tail[:] = heavier
    return int(np.count_nonzero(~is_gaussian))


def apply_map(maps: TransportMaps, points: np.ndarray) -> np.ndarray:
    """The z of each point."""
    size = points.shape[1]
    placeholder = build_mixture([Role.FITTED], [1], [np.zeros(size)], [np.eye(size)], [1])
    return evaluate(build_single_mode(maps, placeholder), points).z[:, 0]


def _compute_quantiles(columns: np.ndarray, levels: np.ndarray) -> np.ndarray:
    # Several times faster than np.quantile at this size.
    return np.sort(columns, axis=1)[:, (levels * columns.shape[1]).astype(int)]
