"""Colors, fonts, figure creation and number formatting for all plots."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from ..language import find_chinese_fonts
from .formula import format_model

# From Okabe and Ito's palette for color-blind readers. Markers and dashes repeat each contrast.
CHAIN, DRAWS, REJECTED, ACCEPTED = "#0072B2", "#56B4E9", "#D55E00", "#009E73"
PROPOSAL, MUTED = "#E69F00", "#808080"
# A dark and a light blue and yellow: the contrasts that remain without red and green.
CHAINS = (CHAIN, "#E6B800", "#8C510A", "#9ECAFF")
NOTE: dict[str, Any] = {"color": MUTED, "fontsize": "small"}

FONT_SIZE = 13  # unless the user has set one
RC_PARAMS: Any = {
    "axes.titlesize": "medium",
    "figure.titlesize": "large",
    "legend.fontsize": "small",
    "legend.frameon": False,
    "legend.columnspacing": 1.2,
    "legend.handletextpad": 0.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "text.parse_math": False,
    "text.usetex": False,
}
LEGEND_ROW_HEIGHT = 23  # points


def get_foreground_color() -> Any:
    return mpl.rcParams["text.color"]


@contextmanager
def apply_style() -> Iterator[None]:
    """Set the rcParams temporarily, as a context manager or a decorator."""
    families = dict.fromkeys([*mpl.rcParams["font.family"], *find_chinese_fonts()[:1]])
    params = {**RC_PARAMS, "font.family": list(families)}
    if mpl.rcParams["font.size"] == mpl.rcParamsDefault["font.size"]:
        params["font.size"] = FONT_SIZE
    # rc_context would also undo the interactive mode that a notebook turns on at its first figure.
    previous: Any = {name: mpl.rcParams[name] for name in params}
    mpl.rcParams.update(params)
    try:
        yield
    finally:
        mpl.rcParams.update(previous)


def create_figure(width: float, height: float, is_animation: bool = False) -> Any:
    """The figure grows more slowly than the font size, so that a larger font looks larger."""
    size = np.array([width, height]) * max(1, mpl.rcParams["font.size"] / FONT_SIZE) ** 0.7
    if not is_animation:
        return plt.figure(figsize=size, layout="constrained")
    # Not through pyplot, or a notebook would show a static figure beside the animation.
    return FigureCanvasAgg(Figure(figsize=size, dpi=100)).figure


def prepare_axes(
    axes: Any, layout: Any, size: Any, title: str = "", caption: str = "", **options: Any
) -> list[Any]:
    """Return the user's ``axes`` or a new figure's: one for each name in the mosaic ``layout``."""
    names = list(dict.fromkeys(np.ravel(layout, "F").tolist()))
    if axes is None:
        figure = create_figure(*size)
        figure.suptitle(title).set_in_layout(bool(title))
        figure.supxlabel(caption, **NOTE)
        return list(map(figure.subplot_mosaic(layout, **options).get, names))
    axes = list(np.ravel(axes))
    if len(axes) != len(names) or not all(isinstance(axis, plt.Axes) for axis in axes):
        raise ValueError(f"axes must be {len(names)} Matplotlib Axes, for {names}. Got {axes!r}.")
    # They were created without `apply_style`.
    text = {"parse_math": False, "usetex": False, "fontfamily": mpl.rcParams["font.family"]}
    plt.setp([(axis.title, axis.xaxis.label, axis.yaxis.label) for axis in axes], **text)
    pad = LEGEND_ROW_HEIGHT * (1 if "trace" in names else 2) if title else None
    axes[0].set_title(title, loc="left", pad=pad, **text)
    axis = axes[-2:][0]
    coordinates = "axes fraction", axis.xaxis.label
    axis.annotate(caption, (0, 0), xycoords=coordinates, va="top", **NOTE).set_in_layout(True)
    return axes


def add_model_caption(figure: Any, model: Any) -> None:
    figure.supxlabel(format_model(model), **NOTE)


def add_legend(parent: Any, columns: int = 3, **options: Any) -> None:
    """List each distinct label of a figure or an Axes. ``loc="best"`` is slow with many points."""
    axes = np.ravel(parent.axes)
    handles = {h.get_label(): h for axis in axes for h in axis.get_legend_handles_labels()[0]}
    options = options or {"loc": "lower left", "bbox_to_anchor": (0, 1), "borderaxespad": 0}
    if handles:
        parent.legend(handles.values(), handles, ncols=columns, **options)
    axes[0].yaxis.get_offset_text().set_horizontalalignment("right")  # avoids an overlap


def set_integer_ticks(axis: Any, is_integer: bool = True) -> None:
    locator = MaxNLocator("auto", integer=is_integer, min_n_ticks=1, steps=[1, 2, 5, 10])
    axis.set_major_locator(locator)


def set_log_ticks(axis: Any) -> None:
    """Label a logarithmic axis with plain numbers, since math text is off."""
    low, high = axis.get_view_interval()
    locator = LogLocator(subs=[1] if high > 100 * low else [1, 2, 5])
    axis.set(major_locator=locator, minor_locator=NullLocator(), major_formatter="{x:g}")


def format_number(value: float, scale: float = np.inf) -> str:
    """Use three significant digits, or as many as resolve a difference of ``scale``."""
    if math.isnan(value):
        return "?"
    if float(value).is_integer() and abs(value) < 1e15:
        return str(int(value))
    digits = 3
    if 0 < abs(scale) < abs(value) < np.inf:
        digits = int(np.clip(np.log10(abs(value / scale)) + 2, 3, 15))
    return f"{value:.0f}" if 10**digits <= abs(value) < 1e6 else f"{value:.{digits}g}"
