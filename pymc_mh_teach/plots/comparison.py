"""The plot of the table that `compare` returns."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ..diagnostics.advice import MAX_ERROR
from ..diagnostics.comparison import ComparisonData
from ..language import _
from . import style
from .panels import draw_columns, format_thin
from .trace_data import TraceData, select_labels

MAX_COLUMNS = 6


@style.apply_style()
def plot_comparison(table: pd.DataFrame, var_name: str | None = None) -> Figure:
    """Draw each sampler's traces and histogram, its speed, and its Monte Carlo errors.

    Parameters
    ----------
    table : DataFrame
        What `compare` returned, or some of its rows.
    var_name : str, optional
        The element to show. Needed if there are several.

    Examples
    --------
    >>> import pymc_mh_teach as mh
    >>> table = mh.compare(steps={"MH": mh.MetropolisHastings}, random_seed=1)
    >>> mh.plot_comparison(table).axes[0].get_title().splitlines()[0]
    'MH'
    """
    data = table.attrs.get("setting") if isinstance(table, pd.DataFrame) else None
    if not isinstance(data, ComparisonData) or table.index.nlevels != 2 or table.empty:
        raise TypeError("table must be what compare() returned, not a saved or concatenated copy.")
    (label,) = select_labels(var_name, list(table.index.unique("variable")), pairs=False)
    rows: Any = table.xs(label, level="variable")
    verdicts = {"matches": _("matches"), "misses": _("MISSES"), "unclear": _("UNCLEAR")}
    traces, titles = [], []
    for sampler, row in rows.iterrows():
        draws = data.draws[sampler, label]
        traces.append(TraceData({label: draws}, np.arange(draws.shape[1]) + 1, row["acceptance"]))
        traces[-1].exact = data.exact.get(label)
        verdict = verdicts.get(row["verdict"], _("unchecked"))
        verdict = _("reference") if sampler == row["reference"] else verdict
        thin = format_thin(row["transitions_per_draw"])
        titles.append(f"{sampler}\nESS {row['ess']:,.0f}, {verdict}\n{thin}")

    groups = np.array_split(np.arange(len(rows)), -(-len(rows) // MAX_COLUMNS))
    heights = [5.9] * len(groups) + [1.3 + 0.32 * len(rows)]
    figure = style.create_figure(max(2.9 * len(groups[0]), 10), sum(heights))
    style.add_model_caption(figure, data.model)
    *subfigures, summary = figure.subfigures(len(heights), 1, height_ratios=heights)
    for subfigure, group in zip(subfigures, groups, strict=True):
        draw_columns(subfigure, [traces[i] for i in group], [titles[i] for i in group])
    speed, accuracy = summary.subplots(1, 2, sharey=True)
    bars = speed.barh(range(len(rows)), rows["ess_per_second"], color=style.CHAIN)
    speed.bar_label(bars, fmt="{:,.0f}", padding=4)
    speed.set_yticks(range(len(rows)), map(str, rows.index), parse_math=False)
    speed.locator_params(axis="x", nbins=5)
    speed.set(xlabel=_("effective samples per second"), ylim=(len(rows) - 0.4, -0.6), xmargin=0.2)
    (_draw_errors if rows["mean_error"].notna().any() else _draw_means)(accuracy, rows, label)
    return figure


def _draw_errors(axis: Any, rows: pd.DataFrame, label: str) -> None:
    """Errors beyond the axis limits are drawn at the edge."""
    edge, y = 2 * MAX_ERROR, np.arange(len(rows))
    limits = rows["error_limit"].clip(upper=2 * edge) * rows["mean_error"].notna()
    axis.barh(y, 2 * limits, 1, -limits, color=style.DRAWS, alpha=0.25, label=_("tolerance"))
    axis.axvline(0, color=style.get_foreground_color(), linewidth=1)
    errors = rows[["mean_error", "sd_error"]].clip(-edge, edge).to_numpy()
    axis.plot(errors[:, 0], y - 0.15, "o", color=style.CHAIN, ms=8, label=_("mean"))
    axis.plot(errors[:, 1], y + 0.15, "s", color=style.REJECTED, ms=8, label=_("sd"))
    ticks = np.linspace(-edge, edge, 5)
    axis.set_xticks(ticks, [f"≤ {-edge:g}", *(f"{tick:g}" for tick in ticks[1:-1]), f"≥ {edge:g}"])
    axis.set(xlabel=_("error, in Monte Carlo standard errors"), xlim=(-1.1 * edge, 1.1 * edge))
    for name in rows["reference"].dropna().unique():
        axis.set_xlabel(_("difference from {name}, in standard errors").format(name=name))
    style.add_legend(axis)


def _draw_means(axis: Any, rows: pd.DataFrame, label: str) -> None:
    """Without an exact posterior or a reference, the means can still be compared."""
    margins = 2 * rows["sd"] / np.sqrt(rows["ess"])
    axis.errorbar(rows["mean"], range(len(rows)), xerr=margins, fmt="o", c=style.CHAIN, capsize=4)
    axis.set_xlabel(_("mean of {name}, ± 2 Monte Carlo standard errors").format(name=label))
    axis.locator_params(axis="x", nbins=5)
