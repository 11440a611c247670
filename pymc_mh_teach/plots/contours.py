"""Contours of the posterior of two elements, and a chain's path over them."""

from collections.abc import Callable
from itertools import cycle
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.stats import gaussian_kde

from ..diagnostics.posterior import LogPosterior
from ..language import _
from . import panels, style
from .trace_data import TraceData

GRID_SIZE, KDE_GRID_SIZE, SEARCH_GRID_SIZE, MAX_EXPANSIONS = 150, 60, 21, 100
LEVELS = np.array([-4.5, -2.0, -0.5])  # relative to the maximum: 3, 2 and 1 sds for a normal
MAX_PATH_POINTS, MAX_SEARCH_DRAWS = 3000, 500

LogDensity = Callable[[np.ndarray], np.ndarray]  # of points with the axes (point, element)


class Contours:
    """The contours of a log density, which can be drawn on several Axes."""

    def __init__(self, logp: LogDensity, draws: np.ndarray, label: str, size: int) -> None:
        draws = draws[np.isfinite(draws).all(axis=1)]
        box = _find_bounding_box(logp, draws[:: len(draws) // MAX_SEARCH_DRAWS + 1])
        (self.points, logps), self.label = _evaluate_grid(logp, box, size), label
        # A high quantile in place of the maximum, since a density may be infinite at a bound.
        with np.errstate(invalid="ignore"):
            self.logps = np.fmax(logps - np.quantile(logps, 0.999, method="higher"), -50)
        self.bulk = self.points[self.logps > LEVELS[0]]

    def draw(self, axis: Any, linewidth: float = 1.5) -> None:
        color = style.get_foreground_color()
        options = {"colors": [color], "linestyles": "-", "linewidths": linewidth, "zorder": 4}
        axis.contour(*self.points.T, self.logps.T, LEVELS, **options)
        axis.plot([], [], color=color, linewidth=linewidth, label=self.label)


def compute_exact_contours(
    posterior: LogPosterior, labels: list[str], draws: np.ndarray, fixed: Any = None
) -> Contours:
    """With more than two parameters, condition on the others' values in the point ``fixed``."""
    base = posterior.start if fixed is None else fixed
    indices = [posterior.labels.index(label) for label in labels]
    is_integer = [variable.is_integer for variable in posterior.variables]

    def logp(pairs: np.ndarray) -> np.ndarray:
        points = np.tile(base, (pairs.size // 2, 1))
        points[:, indices] = pairs.reshape(-1, 2)
        return posterior(np.where(is_integer, np.round(points), points))

    label = _("true posterior") if len(posterior.labels) == 2 else _("p, others fixed at x")
    return Contours(logp, np.vstack([base[indices], draws]), label, GRID_SIZE)


def compute_kde_contours(draws: np.ndarray) -> Contours:
    """Estimate the marginal density of two elements from nearly independent draws."""
    kde, label = gaussian_kde(draws.T), _("posterior, from a long run")
    return Contours(lambda pairs: kde.logpdf(pairs.reshape(-1, 2).T), draws, label, KDE_GRID_SIZE)


def _find_bounding_box(logp: LogDensity, draws: np.ndarray) -> np.ndarray:
    """Return the corners of a box around the contours, even if no draw is near them."""
    logps = logp(draws)
    with np.errstate(invalid="ignore"):
        best = draws[logps.argmax()]
        optimum = minimize(lambda point: -logp(point)[0], best, method="Nelder-Mead")
    mode = optimum.x if optimum.success else best  # it diverges on an unbounded density
    bulk = np.vstack([draws[logps >= logp(mode)[0] + LEVELS[0]], mode])
    box = np.array([bulk.min(axis=0), bulk.max(axis=0)])
    box += np.outer([-1, 1], 0.1 * np.ptp(box, axis=0) + 1e-6 * np.abs(mode) + 1e-12)
    for _expansion in range(MAX_EXPANSIONS):
        logps = _evaluate_grid(logp, box, SEARCH_GRID_SIZE)[1]
        is_high = logps > logps.max() + LEVELS[0] - 1
        touches_edge = [[is_high[end].any(), is_high[:, end].any()] for end in (0, -1)]
        if not np.any(touches_edge):
            break
        box += np.array([[-0.5], [0.5]]) * np.ptp(box, axis=0) * touches_edge
    return box


def _evaluate_grid(logp: LogDensity, box: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    points = np.stack(np.meshgrid(*np.linspace(box[0], box[1], size).T, indexing="ij"), axis=-1)
    return points, logp(points).reshape(size, size)


def draw_path(axis: Any, trace: TraceData) -> None:
    chain_count, iteration_count = trace.values.shape
    # Thinning would draw transitions that never happened, so a long path is truncated instead.
    length = min(iteration_count, max(MAX_PATH_POINTS // chain_count, 2))
    paths = np.dstack(list(trace.draws.values()))[:, :length] * 1.0
    starts = paths[:, 0] if trace.table is None else trace.get_points("current")[:, 0]
    label = _("path") if length == iteration_count else _("path (first {n:,})").format(n=length)
    options = {"linewidth": 0.8, "markersize": 4, "alpha": 0.7, "zorder": 3}
    for chain, (path, color) in enumerate(zip(paths, cycle(style.CHAINS))):
        name = None if chain else label
        axis.plot(*path[trace.burn_in :].T, ".-", color=color, label=name, **options)
        transient = np.vstack([starts[chain], path[: trace.burn_in + 1]])
        name = _("burn-in") if trace.burn_in and not chain else None
        axis.plot(*transient.T, c=style.MUTED if trace.burn_in else color, label=name, **options)
    edge = style.get_foreground_color()
    axis.plot(*starts.T, "*", color=style.PROPOSAL, mec=edge, ms=16, zorder=5, label=_("start"))
    proposals = paths[:, :0] if trace.table is None else trace.get_points("proposal")[:, :length]
    draw_contours(axis, trace, np.vstack([*paths, starts]), proposals)
    if trace.table is not None:
        proposals[..., 0] = proposals[..., 0].clip(*axis.get_xlim())
        is_rejected = ~trace.get_column("accepted")[:, :length]
        panels.draw_rejections(axis, proposals, is_rejected, axis.get_ylim())
    style.add_legend(axis)


def draw_contours(
    axis: Any, trace: TraceData, points: np.ndarray, proposals: np.ndarray, fixed: Any = None
) -> None:
    """Draw the exact contours, with axis limits that include ``points`` and nearby proposals."""
    posterior, draws = trace.log_posterior, np.dstack(list(trace.draws.values()))
    is_complete = posterior and (fixed is not None or set(posterior.labels) == set(trace.labels))
    if posterior and is_complete and not posterior.is_noisy():
        contours = compute_exact_contours(posterior, trace.labels, np.vstack([*draws]), fixed)
        contours.draw(axis)
        points = np.vstack([points, contours.bulk])
    else:
        panels.annotate_missing_density(axis, trace)
    xlim, ylim = (panels.compute_limits(points[:, i], None, proposals[..., i]) for i in (0, 1))
    axis.set(xlim=xlim, ylim=ylim, xlabel=trace.labels[0], ylabel=trace.labels[1])
    for ticks, values in zip((axis.xaxis, axis.yaxis), trace.draws.values(), strict=True):
        style.set_integer_ticks(ticks, values.dtype.kind != "f")
