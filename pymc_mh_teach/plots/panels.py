"""The trace plot and the histogram, of which most figures consist."""

import math
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.artist import setp
from matplotlib.ticker import EngFormatter, MaxNLocator

from ..diagnostics.accuracy import compute_ess, compute_r_hat
from ..diagnostics.exact import ExactPosterior
from ..language import _
from . import style
from .trace_data import TraceData

Limits = tuple[float, float]

MAX_REJECTION_MARKERS = 600  # more would hide the chain
MAX_BINS = 60


def compute_limits(values: np.ndarray, exact: ExactPosterior | None, proposals: Any = ()) -> Limits:
    """Return axis limits that cover the draws, the posterior and the nearby proposals."""
    finite = values[np.isfinite(values)].astype(float)
    if exact:
        low, q1, q3, high = exact.quantile([0.001, 0.25, 0.75, 0.999])
        max_tail = 5 * (q3 - q1) or np.inf  # heavy tails would compress the bulk
        finite = np.append(finite, [max(low, q1 - max_tail), min(high, q3 + max_tail)])
    low, high = finite.min(), finite.max()
    width, is_integer = high - low or 1.0, values.dtype.kind != "f"
    nearby, max_distance = np.asarray(proposals, dtype=float), max(0.3 * width, 1.5 * is_integer)
    nearby = nearby[(nearby > low - max_distance) & (nearby < high + max_distance)]
    margin = max(0.04 * width, 0.6 * (is_integer or low == high))
    return nearby.min(initial=low) - margin, nearby.max(initial=high) + margin


def compute_trace_limits(trace: TraceData) -> Limits:
    proposals = () if trace.table is None else trace.get_column("proposal")
    return compute_limits(trace.values, trace.exact, proposals)


def format_summary(trace: TraceData) -> str:
    """Return text such as "56% accepted, ESS 998"."""
    retained = [draws[:, trace.burn_in :] for draws in trace.draws.values()]
    statistics = {
        _("{:.1%} accepted"): trace.acceptance_rate,
        "ESS {:,.0f}": min(map(compute_ess, retained)),
        "R-hat {:.2f}": max(map(compute_r_hat, retained)),
    }
    parts = [text.format(value) for text, value in statistics.items() if not math.isnan(value)]
    return ", ".join(parts + [format_thin(trace.thin)] * (trace.thin > 1))


def format_thin(thin: float) -> str:
    return _("transitions per draw: {count}").format(count=style.format_number(round(thin, 1)))


def format_wrong_rule(rule: str) -> str:
    return "" if rule == "metropolis" else _('Wrong rule "{rule}"').format(rule=rule)


def format_title(trace: TraceData) -> str:
    chains, length = trace.values.shape
    size = _("{length:,} iterations") if length > 1 else _("1 iteration")
    size = size if chains == 1 else _("{chains} chains of {length:,} iterations")
    parts = filter(None, [size.format(chains=chains, length=length), format_summary(trace)])
    return ": ".join(filter(None, [format_wrong_rule(trace.rule), ", ".join(parts)]))


def draw_trace(axis: Any, trace: TraceData, limits: Limits) -> None:
    """Draw the chains against the iteration, with a cross for each rejected proposal."""
    # Markers and thick lines only where they do not overlap.
    marker = "." if trace.iterations.size <= 200 else ""
    width = 1.4 if trace.values.size <= 1000 or trace.acceptance_rate < 0.05 else 0.7
    for chain, (values, color) in enumerate(zip(trace.values, cycle(style.CHAINS))):
        label = None if chain else _("chains") if len(trace.values) > 1 else _("chain")
        axis.plot(trace.iterations, values, c=color, lw=width, marker=marker, label=label, zorder=3)
    if trace.table is not None:
        points = np.stack([trace.get_column("iteration"), trace.get_column("proposal")], axis=-1)
        draw_rejections(axis, points, ~trace.get_column("accepted"), limits)
    if trace.burn_in:
        ends = trace.iterations[0] - 1, trace.iterations[trace.burn_in - 1]
        axis.axvspan(*ends, color=style.MUTED, alpha=0.25, linewidth=0, label=_("burn-in"))
    axis.set(xlabel=_("iteration"), ylabel=trace.label, ylim=limits)
    style.set_integer_ticks(axis.xaxis)
    if trace.iterations.max() >= 100_000:  # such labels would overlap
        axis.xaxis.set_major_formatter(EngFormatter(sep=""))
    style.set_integer_ticks(axis.yaxis, trace.is_integer)


def draw_rejections(axis: Any, points: np.ndarray, is_rejected: np.ndarray, limits: Limits) -> None:
    """Mark the rejected proposals of evenly spaced iterations, so that density shows their rate.

    Those beyond the ``limits`` of the vertical axis become ticks on its edge.
    """
    stride = math.ceil(is_rejected.size / MAX_REJECTION_MARKERS)
    x, y = points.reshape(-1, 2)[::stride][is_rejected.ravel()[::stride]].T
    x, y = x[~np.isnan(y)], y[~np.isnan(y)]
    is_inside = (limits[0] <= y) & (y <= limits[1])
    options = {"color": style.REJECTED, "markersize": 7 if x.size < 150 else 4}
    if x.size:
        label = _("rejected") if stride == 1 else _("rejected (1 in {stride:,} shown)")
        axis.plot(x[is_inside], y[is_inside], "x", label=label.format(stride=stride), **options)
    if not is_inside.all():
        options |= {"markersize": 12, "label": _("out of view")}
        axis.plot(x[~is_inside], np.clip(y[~is_inside], *limits), "|", **options)


def _compute_bin_edges(values: np.ndarray, exact: ExactPosterior | None) -> np.ndarray:
    """Bins start at the bound of the support, and hold equally many integers each."""
    low, high = compute_limits(values, exact)
    if values.dtype.kind != "f":
        width = math.ceil((high - low) / MAX_BINS)
        return np.arange(math.ceil(low) - 0.5, high + width, width)
    if exact:  # a bin across the bound would be too low
        support = np.append(exact.nodes[exact.density > 0], values[np.isfinite(values)])
        low, high = max(low, support.min()), min(high, support.max())
    return np.linspace(low, high, int(np.clip(2 * values.size ** (1 / 3), 15, MAX_BINS)) + 1)


def compute_bin_heights(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    return np.histogram(values.astype(float), edges)[0] / (values.size * np.diff(edges))


def draw_histogram(axis: Any, trace: TraceData, limits: Limits, horizontal: bool = False) -> Any:
    """Draw the histogram and the exact density. Returns the bars, which an animation updates."""
    exact, edges = trace.exact, _compute_bin_edges(trace.retained, trace.exact)
    heights = compute_bin_heights(trace.retained, edges)
    options = {"fill": True, "color": style.DRAWS, "label": _("draws")}
    orientation = "horizontal" if horizontal else "vertical"
    bars, top = axis.stairs(heights, edges, orientation=orientation, **options), heights.max()
    if exact:
        is_visible = (limits[0] <= exact.nodes) & (exact.nodes <= limits[1])
        points = exact.nodes[is_visible], exact.density[is_visible]
        line_format = "o" if trace.is_integer and limits[1] - limits[0] <= MAX_BINS else "-"
        options = {"color": style.get_foreground_color(), "lw": 2, "label": _("true posterior")}
        axis.plot(*(points[::-1] if horizontal else points), line_format, **options)
        # A density can be infinite at a bound, and a stuck chain's one bar far exceeds the curve.
        exact_heights = np.histogram(exact.nodes, edges, weights=exact.weights)[0] / np.diff(edges)
        peak = min(exact.density.max(), 3 * exact_heights.max())
        top = max(peak, min(top, 3 * peak))
    height_axis, value_axis = (axis.xaxis, axis.yaxis) if horizontal else (axis.yaxis, axis.xaxis)
    height_axis.set_label_text(_("probability") if trace.is_integer else _("density"))
    height_axis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    if horizontal and not exact:
        annotate_missing_density(axis, trace)
    ranges = [limits, (0, 1.08 * top)]
    axis.set(xlim=ranges[horizontal], ylim=ranges[not horizontal])
    style.set_integer_ticks(value_axis, trace.is_integer)
    return bars


def annotate_missing_density(axis: Any, trace: TraceData) -> None:
    """State why the exact density is not drawn."""
    if trace.log_posterior is None:
        reason = _("No true curve: pass the\nsampled model as model=")
    elif set(trace.log_posterior.labels) != set(trace.labels):
        reason = _("No true curve: the model\nhas other parameters")
    else:
        reason = _("No true curve: the density\ncannot be integrated")
    axis.text(1, 1, reason, transform=axis.transAxes, ha="right", va="top", **style.NOTE)


def draw_columns(figure: Any, traces: list[TraceData], titles: list[str]) -> None:
    """Draw several runs side by side on common scales, each as a trace above a histogram."""
    all_limits = np.array([compute_limits(trace.values, trace.exact) for trace in traces])
    limits, top = (all_limits.min(), all_limits.max()), 0.0
    axes = figure.subplots(2, len(traces), squeeze=False, sharey="row")
    for (upper, lower), trace, title in zip(axes.T, traces, titles, strict=True):
        draw_trace(upper, trace, limits)
        upper.set_title(title)
        draw_histogram(lower, trace, limits)
        lower.set_xlabel(trace.label)
        top = max(top, lower.get_ylim()[1])
    axes[1, 0].set_ylim(0, top)
    setp(axes[:, 1:], ylabel="")
    style.add_legend(figure, columns=5, loc="outside lower center")
