"""Random-walk Metropolis, Gibbs, the adaptive sampler and HMC: their moves and their efficiency."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from matplotlib.figure import Figure
from scipy.linalg import toeplitz

from ..adaptive.steps import AdaptiveMetropolis, MetropolisWithinGibbs
from ..diagnostics.acceptance import get_sample_stats, get_transitions_per_draw
from ..diagnostics.accuracy import compute_ess, get_element_draws
from ..diagnostics.posterior import LogPosterior
from ..diagnostics.recording import Recorder, SweepRecorder, TrajectoryRecorder
from ..diagnostics.samplers import build_sample_options, has_gradient, sample_reference
from ..language import _
from ..metropolis.proposal_settings import Sigma
from ..metropolis.step import MetropolisHastings
from ..step_method import validation
from ..step_method.validation import validate_positive_int
from . import style
from .animation import TourAnimation, validate_timing
from .contours import Contours, compute_exact_contours, compute_kde_contours
from .panels import compute_limits
from .trace_data import list_labels, select_labels

SAMPLERS = ("walk", "gibbs", "adaptive", "hmc")
HMC_TARGET_ACCEPT = 0.95  # for smooth trajectories; at PyMC's 0.65 they have two or three corners
PROPOSAL_DRAW_COUNT = 600  # that show a fitted proposal
ITERATIONS_PER_FRAME = 4  # on average; the first half of the frames show one each
MAX_DIMENSION, MAX_CORRELATION = 200, 0.99999
FIXED_CORRELATION = 0.5  # while the dimension grows
EFFICIENCY_DRAWS = 1000


@style.apply_style()
@validation.explain_keywords
def animate_samplers(
    model: pm.Model | None = None,
    var_name: Any = None,
    *,
    samplers: Sequence[str] | None = None,
    sigma: Sigma = None,
    frames: int = 50,
    fps: float = 2,
    rng: Any = None,
) -> TourAnimation:
    """Animate samplers side by side, after their warm-ups, with their counts of evaluations.

    ``"walk"`` is `MetropolisHastings`. ``"gibbs"`` is a sweep of `MetropolisWithinGibbs`, along the
    axes. ``"adaptive"`` is `AdaptiveMetropolis`, over a scatter plot of draws from its fitted
    proposal. ``"hmc"`` is PyMC's ``HamiltonianMC(target_accept=0.95)``, with every step of its
    integrator.

    Parameters
    ----------
    model : pm.Model, optional
        With two parameters or more. By default, that of the enclosing ``with`` block.
    var_name : pair of str, optional
        The elements to show. With more than two parameters it is needed, and the contours are
        smoothed from a long run of `AdaptiveMetropolis`.
    samplers : list of str, optional
        Some of those four. By default all, but for HMC on a model without a gradient.
    sigma : float or dict, optional
        The step size of `MetropolisHastings`. By default it is tuned.
    frames, fps
        As for `animate`.
    rng : int or Generator, optional

    Examples
    --------
    >>> import pymc as pm, pymc_mh_teach as mh
    >>> with pm.Model():
    ...     banana = pm.Normal("b", pm.Normal("a") ** 2, 0.5)
    ...     animation = mh.animate_samplers(samplers=["walk", "gibbs"], frames=4, rng=1)
    >>> animation.iterations
    [1, 2, 6, 16]
    """
    validate_timing(frames, fps)
    model = validation.resolve_model(model, "animate_samplers")
    shapes = model.eval_rv_shapes()
    all_labels = list_labels({rv.name: tuple(shapes[rv.name]) for rv in model.free_RVs})
    if len(set(labels := select_labels(var_name, all_labels, pairs=True))) != 2:
        raise ValueError("animate_samplers needs two parameters: pass var_name=['a', 'b'].")
    steps: dict[str, Any] = {
        "walk": (Recorder, partial(MetropolisHastings, sigma=sigma, ledger=False)),
        "gibbs": (SweepRecorder, partial(MetropolisWithinGibbs, thin=1, search=False)),
        "adaptive": (Recorder, AdaptiveMetropolis),
        "hmc": (TrajectoryRecorder, partial(pm.HamiltonianMC, target_accept=HMC_TARGET_ACCEPT)),
    }
    available = SAMPLERS if has_gradient(model) else SAMPLERS[:-1]
    samplers = available if samplers is None else samplers
    if not samplers or not set(samplers) <= set(available):
        raise ValueError(f"samplers must be some of {available} for this model. Got {samplers!r}.")
    generator = np.random.default_rng(validation.resolve_rng(rng))
    indices, length, panels = list(map(all_labels.index, labels)), ITERATIONS_PER_FRAME * frames, []
    for name in samplers:
        recorder_class, create_step = steps[name]
        with model, np.errstate(all="ignore"):
            recorder = recorder_class(create_step(rng=generator), model, indices)
            panels.append(SamplerPanel(name, recorder, length))
    states = np.vstack([panel.states for panel in panels])
    if len(all_labels) == 2 and not (posterior := LogPosterior(model)).is_noisy():
        contours = compute_exact_contours(posterior, labels, states)
    else:
        draws = sample_reference(model)
        contours = compute_kde_contours(np.column_stack([draws[name].ravel() for name in labels]))
    scene = SamplersScene(panels, contours, labels, np.vstack([contours.bulk, states]))
    style.add_model_caption(scene.figure, model)
    return TourAnimation(scene, frames, fps)


class SamplerPanel:
    """One sampler's accepted and rejected proposals, and its latest iteration."""

    def __init__(self, name: str, recorder: Recorder, length: int) -> None:
        self.name, self.iterations, self.call_counts = name, [], [recorder.call_count]
        for _iteration in range(length + PROPOSAL_DRAW_COUNT * (name == "adaptive")):
            moves = [move for move in recorder.record_iteration() if np.ptp(move.line, 0).any()]
            self.iterations.append(moves)
            self.call_counts.append(recorder.call_count)
        shown, further = chain(*self.iterations[:length]), chain(*self.iterations[length:])
        self.states = np.reshape([move.line[0] for move in shown], (-1, 2))
        self.proposals = np.array([move.line[-1] for move in further])
        del self.iterations[length:]

    def draw(self, axis: Any) -> None:
        if self.proposals.size:
            label = _("fitted proposal")
            axis.plot(*self.proposals.T, ".", c=style.PROPOSAL, alpha=0.35, mew=0, label=label)
        (self.path,) = axis.plot([], [], c=style.CHAIN, linewidth=0.7, alpha=0.4)
        (self.rejections,) = axis.plot([], [], "x", c=style.REJECTED, ms=5, label=_("rejected"))
        (self.draws,) = axis.plot([], [], "o", c=style.CHAIN, ms=4, label=_("accepted"))
        color = style.get_foreground_color()
        (self.latest,) = axis.plot([], [], ".-", color=color, zorder=1.9, label=_("latest move"))
        self.title = axis.set_title("", fontsize="small", y=1)

    def update(self, length: int) -> None:
        moves, gap = list(chain(*self.iterations[:length])), np.full((1, 2), np.nan)
        for line, segments in {
            self.path: [move.line for move in moves if move.accepted],
            self.draws: [move.line[-1] for move in moves if move.accepted],
            self.rejections: [move.line[-1] for move in moves if not move.accepted],
            self.latest: [move.line for move in self.iterations[length - 1]],
        }.items():
            line.set_data(*np.vstack([gap, *chain(*((part, gap) for part in segments))]).T)
        name = (_("Random walk"), _("Gibbs"), _("Adaptive"), _("HMC"))[SAMPLERS.index(self.name)]
        first, latest = self.call_counts[0], self.call_counts[length]
        counts = _("warm-up: {first:,} evaluations\nsince then: {count:,}")
        self.title.set_text(f"{name}\n{counts.format(first=first, count=latest - first)}")


class SamplersScene:
    def __init__(
        self, panels: list[Any], contours: Contours, labels: list[str], points: Any
    ) -> None:
        self.panels, self.iterations = panels, np.arange(len(panels[0].iterations)) + 1
        self.description = _("Samplers side by side on {name}").format(name=", ".join(labels))
        self.figure = style.create_figure(max(3.3 * len(panels), 10), 5.4, is_animation=True)
        self.figure.subplots_adjust(left=0.07, right=0.99, top=0.75, bottom=0.23, wspace=0.06)
        (axes,) = self.figure.subplots(1, len(panels), sharex=True, sharey=True, squeeze=False)
        xlim, ylim = (compute_limits(values, None) for values in points.T)
        for axis, panel in zip(axes, panels, strict=True):
            contours.draw(axis, linewidth=0.8)
            panel.draw(axis)
            axis.set(xlim=xlim, ylim=ylim, xlabel=labels[0])
            axis.locator_params(axis="x", nbins=4, prune="both")
        axes[0].set_ylabel(labels[1])
        style.add_legend(self.figure, columns=5, loc="lower center", bbox_to_anchor=(0.5, 0.04))
        self.title = self.figure.suptitle("")

    def update(self, length: int) -> None:
        self.title.set_text(_("Iteration {n:,} (one transition or sweep each)").format(n=length))
        for panel in self.panels:
            panel.update(length)


@style.apply_style()
@validation.explain_keywords
def plot_efficiency(
    correlations: Sequence[float] = (0, 0.9, 0.99, 0.999),
    dimensions: Sequence[int] = (2, 10, 50),
    *,
    rng: Any = None,
) -> Figure:
    """Measure four samplers' ESS per evaluation, on normal posteriors of growing difficulty.

    The posterior's elements i and j have the correlation ``r ** abs(i - j)``. A gradient counts as
    one evaluation, and warm-up is left out. A normal posterior is the adaptive sampler's best case.
    The figure's attribute ``table`` has the numbers, the transitions per draw and the warm-up cost.

    Parameters
    ----------
    correlations : list of float
        The values of r, in two dimensions.
    dimensions : list of int
        The numbers of parameters, at r = 0.5. Each takes some seconds to compile and run.
    rng : int or Generator, optional

    Examples
    --------
    >>> import pymc_mh_teach as mh
    >>> table = mh.plot_efficiency([0, 0.99], [2], rng=1).table
    >>> ess = table.query("sampler == 'walk'").set_index("correlation")["ess_per_evaluation"]
    >>> bool(ess[0.99] < ess[0] / 5)
    True
    """
    if not len(correlations) or not all(0 <= r <= MAX_CORRELATION for r in correlations):
        raise ValueError(f"correlations must be from 0 to {MAX_CORRELATION}. Got {correlations!r}.")
    sizes = [validate_positive_int("dimensions", size, MAX_DIMENSION) for size in dimensions]
    seed = int(np.random.default_rng(validation.resolve_rng(rng)).integers(2**63))
    panels = [(2, r) for r in correlations], [(size, FIXED_CORRELATION) for size in sizes]
    cases = dict.fromkeys([*panels[0], *panels[1]])
    table = pd.DataFrame([row for case in cases for row in _measure_samplers(*case, seed)])
    ess = table.set_index(["sampler", "dimensions", "correlation"])["ess_per_evaluation"]

    caption = _("Model: a normal posterior. A gradient is one evaluation. Warm-up is excluded.")
    axes = style.prepare_axes(None, [["correlation", "size"]], (11, 5.2), "", caption, sharey=True)
    samplers = table["sampler"].unique()
    names = _("Random walk"), _("Gibbs"), _("Adaptive (best case)"), _("HMC (NUTS)")
    for sampler, name, color, marker in zip(samplers, names, style.CHAINS, "osD^", strict=True):
        for axis, panel in zip(axes, panels, strict=True):
            values = [1000 * ess[sampler, *case] for case in panel]
            axis.semilogy(values, marker=marker, color=color, lw=2, ms=8, label=name)
    for axis, ticks in zip(axes, (correlations, sizes), strict=True):
        axis.set_xticks(range(len(ticks)), [f"{tick:g}" for tick in ticks])
        style.set_log_ticks(axis.yaxis)
        axis.grid(axis="y", color=style.MUTED, alpha=0.3)
    axes[0].set(xlabel=_("correlation, in 2 dimensions"), ylabel=_("ESS per 1000 evaluations"))
    axes[1].set(xlabel=_("dimension, with a correlation of {r}").format(r=FIXED_CORRELATION))
    style.add_legend(figure := axes[0].figure, columns=4, loc="outside upper center")
    figure.table = table
    return figure


def _measure_samplers(size: int, correlation: float, seed: int) -> Iterator[dict[str, Any]]:
    # About the random walk's autocorrelation time. More would waste evaluations, and far less
    # would leave an ESS too small to measure.
    thin = math.ceil(size / (1 - correlation**2))
    steps = {
        "walk": partial(MetropolisHastings, thin=thin, ledger=False),
        "gibbs": partial(MetropolisWithinGibbs, thin=max(thin // size // 2, 1), search=False),
        "adaptive": partial(AdaptiveMetropolis, search=False),
        "nuts": pm.NUTS,
    }
    with pm.Model(model=None) as model:
        # As data, so that one compiled model serves every correlation.
        precision = pm.Data("precision", np.linalg.inv(toeplitz(correlation ** np.arange(size))))
        x = pm.Flat("x", shape=size)
        pm.Potential("normal", -(x @ precision @ x) / 2)
    options = build_sample_options({"draws": EFFICIENCY_DRAWS, "chains": 1, "random_seed": seed})
    for name, create_step in steps.items():
        with model:
            idata = pm.sample(step=create_step(), discard_tuned_samples=False, **options)
        warmup, stats = get_sample_stats(idata, "warmup_"), get_sample_stats(idata)
        if name == "nuts":
            warmup_calls, calls = warmup["n_steps"].sum(), stats["n_steps"].sum()
        else:
            warmup_calls = warmup["mh_calls"].max()
            calls = stats["mh_calls"].max() - warmup_calls
        ess = min(map(compute_ess, get_element_draws(idata, ["x"]).values()))
        yield {
            "sampler": name,
            "dimensions": size,
            "correlation": correlation,
            "ess_per_evaluation": ess / calls,
            "transitions_per_draw": get_transitions_per_draw(idata),
            "warm_up_evaluations": int(warmup_calls),
        }
