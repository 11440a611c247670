"""Each fitting routine, on simulated input with a known answer."""

import numpy as np
import pytest
from scipy import stats

from pymc_mh_teach.adaptive.approximation.density import evaluate
from pymc_mh_teach.adaptive.approximation.gaussian import (
    Gaussian,
    estimate_gaussian,
    update_gaussian,
)
from pymc_mh_teach.adaptive.approximation.mixture_fit import fit_mixture, fit_student_t
from pymc_mh_teach.adaptive.approximation.ordering import find_curvature_basis, order_by_influence
from pymc_mh_teach.adaptive.approximation.selection import WeightedSample, build_mode, refit_mode
from pymc_mh_teach.adaptive.approximation.transport_fit import apply_map, fit_map
from pymc_mh_teach.adaptive.warmup.importance import (
    build_centrality,
    estimate_independence_time,
    resample,
)
from pymc_mh_teach.adaptive.warmup.laplace import estimate_boundary_widths, fit_laplace
from pymc_mh_teach.adaptive.warmup.modes import group_overlapping_modes, refit_modes
from pymc_mh_teach.adaptive.warmup.optimization import _run_bfgs
from pymc_mh_teach.model.supports import Link

DRAWS = 5000
ERROR = 4.5 / np.sqrt(DRAWS)  # of a mean or a correlation, in sds
UNIT = Gaussian(np.zeros(3), np.eye(3))
EXPECTED = Gaussian(np.array([1.0, -2, 3]), np.array([[2.0, 0, 0], [1, 0.5, 0], [-1, 0.3, 0.1]]))
NO_LINK = np.zeros(3, int)


@pytest.fixture
def z():
    return np.random.default_rng(1).normal(size=(DRAWS, 3))


def banana(z):
    return np.column_stack([z[:, 0], 0.2 * z[:, 1] + z[:, 0] ** 2, z[:, 2]])


def assert_standard(z, error=ERROR):
    np.testing.assert_allclose(z.mean(axis=0), 0, atol=error)
    np.testing.assert_allclose(np.cov(z.T), np.eye(3), atol=2 * error)


def test_gaussian_update_shrinks_small_samples(z):
    points = EXPECTED.center + z @ EXPECTED.axes.T
    assert_standard(estimate_gaussian(points).whiten(points), 1e-3)
    assert_standard(update_gaussian(UNIT, points, DRAWS)[0].whiten(points), 0.25)
    kept, _ = update_gaussian(UNIT, z[:20], ess=5)
    np.testing.assert_array_equal(np.tril(kept.axes, -1), 0)  # spurious correlations are ignored
    assert (
        np.abs(kept.axes - UNIT.axes).max()
        < np.abs(estimate_gaussian(z[:20]).axes - UNIT.axes).max()
    )


@pytest.mark.parametrize(("degrees", "expected"), [(3, 3), (8, 8), (1000, 20)])
def test_student_t_fit_selects_degrees_of_freedom(degrees, expected):
    points = stats.multivariate_t(np.zeros(3), df=degrees).rvs(DRAWS, random_state=1)
    mixture = fit_student_t(UNIT, points)
    assert mixture.degrees_of_freedom[0] == expected
    assert mixture.factor[0, 0, 0] == pytest.approx(1, abs=0.06)


def test_mixture_fit_finds_clusters(z):
    z[: DRAWS // 4, 0] += 9
    mixture = fit_mixture(estimate_gaussian(z), z, np.ones(DRAWS), component_count=2)
    order = np.argsort(mixture.center[:2, 0])
    np.testing.assert_allclose(mixture.center[order], [[0, 0, 0], [9, 0, 0]], atol=3 * ERROR)
    assert np.exp(np.subtract(*mixture.log_weight[order])) == pytest.approx(3**0.75, rel=0.05)


SHAPES = {
    "curved": banana,
    "funnel": lambda z: np.column_stack([z[:, 0], z[:, 1:] * np.exp(z[:, :1])]),
    "skew": lambda z: np.exp(0.6 * z),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_transport_map_gaussianizes_shape(shape, z):
    points = SHAPES[shape](z)
    maps, _ = fit_map(points, NO_LINK, np.eye(3), DRAWS)
    mapped = apply_map(maps, points)
    assert all(np.corrcoef(mapped[:, i], z[:, i])[0, 1] > 0.99 for i in range(3))
    restored = np.zeros(3)
    assert maps.inverse(0, mapped[0], restored) == pytest.approx(
        maps.forward(0, points[0], mapped[1])
    )
    np.testing.assert_allclose(restored, points[0])


@pytest.mark.parametrize("shape", ["curved", "funnel"])
def test_predictor_is_ordered_first(shape, z):
    order = order_by_influence(SHAPES[shape](z)[:, ::-1]).tolist()
    assert order.index(2) < order.index(1)


def test_finds_rotated_curvature(z):
    rotation = stats.ortho_group.rvs(3, random_state=1)
    points = banana(z) @ rotation.T
    assert abs(np.corrcoef(points @ find_curvature_basis(points)[0], z[:, 0])[0, 1]) > 0.999
    assert find_curvature_basis(z) is None


def test_nonlinear_fit_approximates_density(z):
    points = 2 * np.arctanh(
        np.clip(banana(z) / 30, -0.99, 0.99)
    )  # simple only in constrained space
    fit = refit_mode(
        build_mode(UNIT), WeightedSample(points, DRAWS), np.full(3, Link.LOGIT), family=2
    )
    log_derivative = np.log(15 / np.cosh(points / 2) ** 2).sum(axis=1)
    expected = stats.norm.logpdf(z).sum(axis=1) - np.log(0.2) + log_derivative
    assert 0 < (expected - evaluate(fit.approximation, points).logpdf).mean() < 0.15


def test_refit_estimates_weights_and_groups_overlapping_modes(z):
    z[: DRAWS // 4, 0] += 20
    parts = [build_mode(Gaussian(np.array([x, 0.0, 0.0]), np.eye(3))) for x in (-0.5, 0.5, 19)]
    rng = np.random.default_rng(2)
    modes, weights = refit_modes(parts, np.ones(3), WeightedSample(z, DRAWS), NO_LINK, 0, rng)
    totals = [weights[group].sum() for group in group_overlapping_modes(modes, weights, z)]
    np.testing.assert_allclose(totals, [0.75, 0.25], atol=0.01)
    assert modes[-1].gaussian.center[0] == pytest.approx(20, abs=2 * ERROR)


def log_gaussian(points):
    return -0.5 * np.square(EXPECTED.whiten(points)).sum(axis=-1)


def test_laplace_approximation_of_gaussian_is_exact():
    center, axes = fit_laplace(UNIT, log_gaussian)
    np.testing.assert_allclose(center, EXPECTED.center)
    np.testing.assert_allclose(axes @ axes.T, EXPECTED.axes @ EXPECTED.axes.T, atol=1e-8)


def test_estimates_widths_at_boundary():
    def log_density(points):
        points = np.atleast_2d(points)
        return np.where((points >= 0).all(axis=1), -points @ [100, 0.01], -np.inf)

    widths = np.diag(estimate_boundary_widths(np.zeros(2), log_density).axes) / [0.01, 100]
    assert ((widths > 1 / 3) & (widths <= 1)).all()


def test_bfgs_converges_within_bounds(z):
    def optimize(is_bounded):
        def log_density(points):
            return log_gaussian(points) + np.log1p(-(points[:, is_bounded] ** 2)).sum(axis=1)

        starts = np.tanh(z[:10])
        return _run_bfgs(
            starts,
            log_density(starts),
            [],
            np.ones(3),
            is_bounded,
            log_density,
            lambda x, _: x[:, 0] > np.inf,
        )

    unbounded = optimize(np.zeros(3, bool))
    assert unbounded.has_converged.all() and unbounded.log_density.min() > -0.01
    bounded = optimize(np.array([True, False, False]))
    # The root of (1 - x) / 4 = 2x / (1 - x**2).
    np.testing.assert_allclose(bounded.points[:, 0], 0.1111, atol=0.02)


def test_centrality_ignores_trend_along_funnel(z):
    points = SHAPES["funnel"](z * [4, 1, 1])
    log_density = -0.5 * np.square(z).sum(axis=1) - 2 * points[:, 0]
    centrality = build_centrality(points, log_density, np.zeros(3, bool))(points, log_density)
    assert abs(np.corrcoef(centrality, points[:, 0])[0, 1]) < 0.25


def test_independence_sampler_autocorrelation_time():
    # Half of the proposals have weight 0 and the rest alike, so a point is held for 2 steps.
    assert estimate_independence_time(np.tile([0.0, -np.inf], 50), np.zeros(10)) == pytest.approx(3)


def test_resampling_follows_weights(z):
    log_weights = -0.5 * 3 * z[:, 0] ** 2  # from an sd of 1 to one of 0.5
    sample = resample(z, log_weights, DRAWS, DRAWS, np.random.default_rng(2))
    assert sample.ess == pytest.approx(DRAWS * 7**0.5 / 4, rel=0.05)
    assert sample.points[:, 0].std() == pytest.approx(0.5, rel=0.05)


def test_narrow_mode_does_not_lose_its_tail_to_another():
    rng, centers = np.random.default_rng(1), np.array([[0.0, 0, 0], [14, 0, 0]])
    points = np.vstack([rng.normal(center, 1, (500, 3)) for center in centers])
    axes = 0.02 * np.eye(3), 3 * np.eye(3)  # the second fit claims most points of the first mode
    modes = [build_mode(Gaussian(*pair)) for pair in zip(centers, axes, strict=True)]
    sample, link = WeightedSample(points, 1000), np.zeros(3, int)
    modes, weights = refit_modes(modes, np.ones(2) / 2, sample, link, 0, rng)
    np.testing.assert_allclose(weights, 0.5)
    for mode in modes:
        np.testing.assert_allclose(np.diag(mode.gaussian.axes), 1, atol=4.5 / np.sqrt(1000))
