"""The animation of a chain, and its offline player."""

import html
import math
import numbers
import re
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.animation import FuncAnimation

from ..language import _, get_language
from ..step_method.validation import validate_positive_int
from . import panels, style
from .captions import LedgerRow
from .contours import MAX_PATH_POINTS, draw_contours
from .tour import create_tour_axes
from .trace_data import TraceData, find_index, read_trace

MAX_FRAMES = 1000
INITIAL_WINDOW, WINDOW_GROWTH = 25, 4  # the iterations in view, and the factor by which they grow
MAX_MARKED_LENGTH = 100  # with more iterations, the markers overlap


class TourAnimation(FuncAnimation):
    """Matplotlib's animation, with a player that works offline.

    ``scene`` has a ``figure``, a ``description``, the numbers of its ``iterations``, and a method
    ``update(length)`` that shows the first ``length`` of them.
    """

    def __init__(self, scene: Any, frames: int, fps: float) -> None:
        self.scene, lengths = scene, np.arange(scene.iterations.size) + 1
        if lengths.size > frames:
            slow_count = frames // 2
            fast = np.geomspace(max(slow_count, 1), lengths.size, frames - slow_count + 1)[1:]
            lengths = np.union1d(lengths[:slow_count], np.round(fast).astype(int))
        self.iterations = scene.iterations[lengths - 1].tolist()
        super().__init__(scene.figure, scene.update, lengths.tolist(), interval=1000 / fps)  # type: ignore[arg-type]
        scene.figure.draw_without_rendering()  # or Matplotlib warns that it was never rendered

    def to_jshtml(
        self, fps: Any = None, embed_frames: bool = True, default_mode: Any = None
    ) -> str:
        """Return Matplotlib's player with text buttons, since its icons need a network."""
        vars(self).pop("_html_representation", None)  # this cache ignores the arguments
        with mpl.rc_context({"animation.embed_limit": math.inf}):
            player = super().to_jshtml(fps, embed_frames, default_mode or "once")
        icons = {"fast-backward": _("First"), "step-backward": _("Back"), "pause": _("Pause")}
        icons |= {"play": _("Play"), "step-forward": _("Step"), "fast-forward": _("Last")}
        for icon, text in icons.items():
            player = player.replace(f'<i class="fa fa-{icon}"></i>', text)
        for mode, text in {"Once": _("Once"), "Loop": _("Loop"), "Reflect": _("Reflect")}.items():
            player = player.replace(f">{mode}</label>", f">{text}</label>")
        player = re.sub(r"<link [^>]*>|<button [^>]*>\s*<i .*?</button>", "", player)
        player = player.replace("<button ", '<button style="width: 5em; padding: 0.3em" ')
        description = html.escape(self.scene.description)
        return player.replace("<img ", f'<img alt="{description}" style="max-width: 100%" ')

    _repr_html_ = to_jshtml

    def _post_draw(self, *arguments: Any) -> None:
        """Matplotlib would render each frame for the screen, and then again to save it."""

    def save(self, filename: Any, writer: Any = None, fps: Any = None, **options: Any) -> None:  # type: ignore[override]
        """Write a ``.html`` page or a ``.gif``; with a ``writer``, any format of Matplotlib's."""
        path = Path(filename)
        if writer is not None or path.suffix.lower() == ".gif":
            super().save(path, writer or "pillow", fps, **options)
        elif path.suffix.lower() in (".html", ".htm"):
            head = f'<!DOCTYPE html>\n<html lang="{get_language()}">\n<meta charset="utf-8">\n'
            head += f"<title>{html.escape(self.scene.description)}</title>\n"
            path.write_text(f"{head}{self.to_jshtml(fps)}</html>\n", encoding="utf-8")
        else:
            raise ValueError(f"Without writer=, filename must end in .html or .gif. Got {path}.")


def validate_timing(frames: Any, fps: Any) -> None:
    validate_positive_int("frames", frames, MAX_FRAMES)
    if not isinstance(fps, numbers.Real) or not 0 < float(fps) < math.inf:
        raise ValueError(f"fps must be a positive number, such as 2. Got {fps!r}.")


@style.apply_style()
def animate(
    result: Any,
    var_name: Any = None,
    *,
    frames: int = 50,
    fps: float = 2,
    chain: Any = None,
    model: Any = None,
) -> TourAnimation:
    """Animate a chain: each proposal, the decision, and the growing histogram.

    A notebook displays the result, a ``FuncAnimation``, with buttons to play and to step. Its
    ``save`` writes an HTML page that works offline, or a GIF.

    Parameters
    ----------
    result, var_name, chain, model
        As for `plot_iteration`.
    frames : int
        The maximum number of frames. If there are more iterations, the first half of the frames
        show one each, and the rest speed up to the end.
    fps : float
        Frames per second.

    Examples
    --------
    >>> import pymc_mh_teach as mh
    >>> animation = mh.animate(mh.tour(1000, rng=1), frames=4)
    >>> animation.iterations, "Play" in animation.to_jshtml()
    ([1, 2, 45, 1000], True)
    """
    validate_timing(frames, fps)
    trace = read_trace(result, var_name, model, pairs=True, needs_ledger=True)
    chain = find_index("chain", chain, trace.get_column("chain")[:, 0])
    return TourAnimation(ChainScene(trace, chain), frames, fps)


class ChainScene:
    """A path in a plane: of two elements, or of one against the iteration, beside its histogram."""

    def __init__(self, trace: TraceData, chain: int) -> None:
        self.trace, self.chain, self.iterations, self.bars = trace, chain, trace.iterations, None
        current, self.proposals, draws = (
            trace.get_points(name)[chain] for name in ("current", "proposal", "next_stop")
        )
        self.path, names = np.vstack([current[:1], draws]), ", ".join(trace.labels)
        self.description = _("A Metropolis-Hastings chain for {name}").format(name=names)
        is_pair, color = len(trace.labels) == 2, style.get_foreground_color()
        self.figure = style.create_figure(11, 6.6 if is_pair else 5.6, is_animation=True)
        # Fixed margins keep the panels in position as the tick labels change.
        self.figure.subplots_adjust(left=0.09, right=0.97, top=0.85, bottom=0.27, wspace=0.08)
        self.axis = axis = self.figure.subplots() if is_pair else self.create_histogram()
        (self.rejections,) = axis.plot([], [], "x", color=style.REJECTED, label=_("rejected"))
        (self.line,) = axis.plot([], [], color=style.CHAIN, label=_("chain"), zorder=3)
        (self.jump,) = axis.plot([], [], ":", color=color, zorder=4)
        options = {"color": style.PROPOSAL, "mec": color, "ms": 11, "zorder": 5, "clip_on": False}
        (self.candidate,) = axis.plot([], [], "D", label=_("latest proposal"), **options)
        if is_pair:
            draw_contours(axis, trace, self.path, self.proposals)
        self.title = self.figure.suptitle("")
        self.caption = self.figure.text(0.5, 0.07, "", ha="center", linespacing=1.5)
        style.add_model_caption(self.figure, trace.model)
        style.add_legend(axis, columns=4)

    def create_histogram(self) -> Any:
        """Also make the iteration the path's first coordinate. Returns the Axes for the path."""
        (axis, histogram), trace = create_tour_axes(self.figure), self.trace
        self.path = np.c_[np.append(self.iterations[0] - 1, self.iterations), self.path]
        self.proposals = np.c_[self.iterations, self.proposals]
        self.bars = panels.draw_histogram(
            histogram, trace, panels.compute_trace_limits(trace), True
        )
        self.max_height = 1.25 * histogram.get_xlim()[1]
        histogram.set(xlim=(0, 1.04 * self.max_height), xticks=[], xlabel=_("frequency"))
        axis.set(xlabel=_("iteration"), ylabel=trace.label)
        style.set_integer_ticks(axis.xaxis)
        style.add_legend(histogram)
        return axis

    def update(self, length: int) -> None:
        if self.bars:
            self.update_histogram(self.bars, length)
        row, is_short = LedgerRow(self.trace, self.chain, length - 1), length <= MAX_MARKED_LENGTH
        accepted = self.trace.get_column("accepted")[self.chain, :length]
        path = self.path[: length + 1][0 if self.bars else -MAX_PATH_POINTS :]
        self.line.set(data=path.T, marker="o" if is_short else "", lw=2 if is_short else 0.8)
        stride = math.ceil(length / panels.MAX_REJECTION_MARKERS)
        rejected = self.proposals[:length:stride][~accepted[::stride]]
        self.rejections.set(data=rejected.T, markersize=8 if is_short else 4)

        # A proposal that is out of view becomes an arrowhead on the edge.
        proposal = self.proposals[length - 1]
        clipped = proposal.clip(*np.transpose([self.axis.get_xlim(), self.axis.get_ylim()]))
        excess = np.append(proposal - clipped, clipped - proposal)
        marker = ">^<v"[excess.argmax()] if excess.max() > 0 else "D"
        self.candidate.set(data=clipped[:, None], marker=marker)
        self.jump.set_data(*np.transpose([path[-2], clipped]))
        rate = _("{rate:.0%} accepted so far").format(rate=accepted.mean())
        self.title.set_text(f"{row.format_title()} ({rate})")
        self.caption.set_text(f"{row.explain_alpha()}\n{row.explain_outcome()}")

    def update_histogram(self, bars: Any, length: int) -> None:
        (first, _start), draws, edges = self.path[0], self.path[1:, 1], bars.get_data().edges
        zoom_count = math.ceil(math.log(max(length / INITIAL_WINDOW, 1), WINDOW_GROWTH))
        window = self.iterations[: INITIAL_WINDOW * WINDOW_GROWTH**zoom_count][-1] - first
        self.axis.set_xlim(first - 0.02 * window, first + 1.04 * window)
        # At first each draw adds the same height. Later the bars have the area of the density.
        counts, initial = (np.histogram(draws[:n], edges)[0] for n in (length, INITIAL_WINDOW))
        max_unit = self.max_height / max(*counts, *initial, 1)
        bars.set_data(counts * min(1 / (length * (edges[1] - edges[0])), max_unit))
