"""Plots of whole chains: the trace with the histogram, and the autocorrelation."""

import math
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy.signal import correlate
from scipy.stats import zscore

from ..diagnostics.accuracy import MIN_DRAWS, compute_ess
from ..language import _
from . import panels, style
from .contours import draw_path
from .formula import format_model
from .trace_data import TraceData, find_index, read_trace

MIN_LAGS, AUTOCORR_TIMES_SHOWN = 20, 4
TOUR_GRID: dict[str, Any] = {"sharey": True, "width_ratios": [2.2, 1]}


@style.apply_style()
def plot_tour(
    result: Any, var_name: Any = None, *, burn_in: int = 0, model: Any = None, axes: Any = None
) -> Figure:
    """Draw the trace with its rejected proposals, beside the histogram and the true density.

    For two parameters, draw the path over the contours of the true density instead. That density
    comes from the model, by quadrature, and is never fitted to the draws.

    Parameters
    ----------
    result : DataFrame, array, list, InferenceData or DataTree
        A tour or a list of them, a ledger, or what ``pm.sample`` returned, with any sampler. Or
        your own draws: an array, a Series, or a table such as the lesson's ``iteration, mu``.
    var_name : str or pair of str, optional
        The element to show, such as ``"beta[2]"``, or two for a path. Needed with three or more.
    burn_in : int, default 0
        The first iterations, to shade and to exclude from the histogram, the ESS and R-hat.
    model : pm.Model, optional
        The sampled model, for the true density. By default a tour's own, or else that of the
        enclosing ``with`` block or `normal_normal`, if it has the model id that ``result`` records.
    axes : Axes, optional
        Two to draw on, for the trace and the histogram; one for a path.

    Examples
    --------
    >>> import pymc_mh_teach as mh
    >>> mh.plot_tour(mh.tour(500, rule="never")).get_suptitle()
    'Wrong rule "never": 500 iterations, 0.0% accepted, ESS 1'
    """
    trace = _read_retained(result, var_name, model, burn_in, pairs=True)
    texts = panels.format_title(trace), format_model(trace.model)
    if len(trace.labels) == 2:
        axes = style.prepare_axes(axes, [["path"]], (9, 7), *texts)
        draw_path(axes[0], trace)
    else:
        axes = style.prepare_axes(axes, [["trace", "histogram"]], (11, 4.8), *texts, **TOUR_GRID)
        draw_tour(axes, trace)
    return axes[0].figure.figure  # the root figure, if the axes are in a subfigure


def _read_retained(result: Any, var_name: Any, model: Any, burn_in: Any, pairs: bool) -> TraceData:
    trace = read_trace(result, var_name, model, pairs=pairs)
    trace.burn_in = find_index("burn_in", burn_in, np.arange(trace.iterations.size))
    return trace


def create_tour_axes(figure: Any, **gridspec: float) -> Any:
    return figure.subplots(1, 2, gridspec_kw=gridspec, **TOUR_GRID)


def draw_tour(axes: Any, trace: TraceData) -> None:
    """Draw the trace on the first Axes, and the histogram on the second."""
    (trace_axis, histogram), limits = axes, panels.compute_trace_limits(trace)
    panels.draw_trace(trace_axis, trace, limits)
    bars = panels.draw_histogram(histogram, trace, limits, horizontal=True)
    edges = bars.get_data().edges
    for values, color in zip(trace.retained if len(trace.values) > 1 else (), cycle(style.CHAINS)):
        bars.set(color=style.get_foreground_color(), alpha=0.3)  # pooled, behind each chain's
        heights = panels.compute_bin_heights(values, edges)
        histogram.stairs(heights, edges, orientation="horizontal", color=color)
    if not histogram.get_shared_y_axes().joined(histogram, trace_axis):
        histogram.set_ylabel(trace.label)
    style.add_legend(trace_axis, columns=4)
    style.add_legend(histogram)


@style.apply_style()
def plot_autocorrelation(
    result: Any,
    var_name: str | None = None,
    *,
    burn_in: int = 0,
    model: Any = None,
    axes: Any = None,
) -> Figure:
    """Draw the autocorrelation ``rho`` of each chain, and ``ESS = n / (1 + 2 * sum(rho))``.

    Parameters
    ----------
    result, var_name, burn_in, model, axes
        As for `plot_tour`, with one element and one Axes.

    Examples
    --------
    >>> import pymc_mh_teach as mh
    >>> figure = mh.plot_autocorrelation(mh.tour(5000, sigma=0.2, rng=1), burn_in=100)
    >>> figure.axes[0].get_xlabel()
    'lag: iterations between two draws of mu'
    """
    trace = _read_retained(result, var_name, model, burn_in, pairs=False)
    draws = trace.retained.astype(float)
    if math.isnan(ess := compute_ess(draws)):
        raise ValueError(f"result must have at least {MIN_DRAWS} finite draws in each chain.")
    autocorr_time = draws.size / ess
    max_lag = max(math.ceil(AUTOCORR_TIMES_SHOWN * autocorr_time), MIN_LAGS)
    lags = np.arange(min(max_lag, draws.shape[1] // 2) + 1)
    rho = np.ones((len(draws), lags.size))  # that of a constant chain
    for chain in np.flatnonzero(np.ptp(draws, axis=1)):
        scores = zscore(draws[chain])
        rho[chain] = correlate(scores, scores)[scores.size - 1 + lags] / scores.size

    (axis,) = style.prepare_axes(axes, [["lags"]], (9, 5), caption=format_model(trace.model))
    axis.fill_between(lags, rho.mean(axis=0), color=style.DRAWS, alpha=0.4, linewidth=0)
    for values, color in zip(rho, cycle(style.CHAINS)):
        axis.plot(lags, values, ".-" if lags.size <= panels.MAX_BINS else "-", color=color)
    axis.axhline(0, color=style.get_foreground_color(), linewidth=1)
    style.set_integer_ticks(axis.xaxis)
    formula = _("ESS = draws / (1 + 2 × sum of autocorrelations)")
    formula += f"\n= {draws.size:,} / {autocorr_time:,.1f} = {ess:,.0f}"
    axis.text(1, 0.97, formula, transform=axis.transAxes, ha="right", va="top", linespacing=1.5)
    axis.set_xlabel(_("lag: iterations between two draws of {name}").format(name=trace.label))
    axis.set(title=panels.format_title(trace), ylabel=_("autocorrelation"))
    axis.set(ylim=(min(rho.min() - 0.05, -0.1), 1.25), yticks=[0, 0.5, 1])
    return axis.figure.figure
