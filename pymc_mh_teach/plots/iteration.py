"""The plot of one iteration: the posterior, the proposal distribution and the decision."""

from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from matplotlib.figure import Figure
from scipy.stats import norm

from ..diagnostics.posterior import LogPosterior
from ..language import _
from ..metropolis.proposal_settings import ResolvedProposal
from ..metropolis.step import GaussianProposal
from . import style
from .captions import POINT_COLUMNS, LedgerRow, draw_decision
from .contours import draw_contours
from .formula import format_model
from .panels import MAX_BINS, compute_bin_heights, compute_limits
from .tables import get_ledger_labels
from .trace_data import TraceData, find_index, read_trace

GRID_SIZE, SCATTER_DRAWS, HISTOGRAM_DRAWS, HISTOGRAM_BINS = 400, 400, 20_000, 40
MIN_RELATIVE_DENSITY = 1e-3  # relative to the peak; two points below it need a log scale


@style.apply_style()
def plot_iteration(
    result: Any,
    iteration: int | None = None,
    var_name: Any = None,
    *,
    chain: Any = None,
    model: Any = None,
    proposal: Any = None,
    axes: Any = None,
) -> Figure:
    """Explain one iteration: both points, the proposal distribution, alpha and the decision.

    Parameters
    ----------
    result : DataFrame, InferenceData or DataTree
        A tour, a ledger, or what ``pm.sample`` returned with `MetropolisHastings` or `as_step`.
    iteration, chain : int, optional
        As numbered in the ledger. By default the first.
    var_name : str or pair of str, optional
        One element, or two for contours. Needed with three or more parameters. The posterior is
        drawn conditional on the others.
    model : pm.Model, optional
        As for `plot_tour`. This plot raises ``ValueError`` if the model cannot be identified.
    proposal : optional
        The ``proposal`` that the step was given. Only a tour records it.
    axes : Axes, optional
        Three, for the posterior, the proposal and the decision. For a pair, the first and last.

    Examples
    --------
    >>> import numpy as np, pymc_mh_teach as mh
    >>> first = mh.tour(1, start=3, rng=np.random.RandomState(2024))
    >>> mh.plot_iteration(first).get_suptitle()
    'Iteration 1: accepted'
    """
    trace = read_trace(result, var_name, model, pairs=True, needs_ledger=True)
    chain = find_index("chain", chain, trace.get_column("chain")[:, 0])
    index = chain, find_index("iteration", iteration, trace.iterations)
    row, posterior = LedgerRow(trace, *index), trace.log_posterior
    if posterior is None:
        raise ValueError("plot_iteration cannot identify the sampled model. Pass it as model=.")
    if len(posterior.labels) != len(get_ledger_labels(trace.table)) or posterior.is_noisy():
        raise ValueError(
            "plot_iteration needs a likelihood that is not pseudo-marginal (noisy), and a ledger "
            "of all parameters. Let one step update all, and give var_name here, not to tour."
        )
    points = np.array([trace.get_points(name, posterior.labels)[index] for name in POINT_COLUMNS])
    if np.isnan(points).any():
        raise ValueError(
            f"Iteration {row.iteration} does not record both its current point and its proposal. "
            "Select another, or let your function return 'proposal' beside 'next_stop'."
        )
    trace.proposal = trace.proposal if proposal is None else proposal
    trace.sigma = trace.chain_sigmas[chain] if trace.chain_sigmas else trace.sigma
    is_pair = len(trace.labels) == 2
    layout = [["posterior", "decision"], ["posterior" if is_pair else "proposal", "decision"]]
    texts = row.format_title(), format_model(trace.model)
    grid: Any = {"width_ratios": [1.7, 1], "height_ratios": [3, 2]}
    axes = style.prepare_axes(axes, layout, (12, 6.5), *texts, **grid)
    (_draw_2d if is_pair else _draw_1d)(axes, trace, posterior, row, points)
    draw_decision(axes[-1], row)
    return axes[0].figure.figure


def _draw_1d(
    axes: list[Any], trace: TraceData, posterior: LogPosterior, row: LedgerRow, points: np.ndarray
) -> None:
    upper, lower = axes[:2]
    element, grid = posterior.labels.index(trace.label), _build_grid(trace, row)
    resolved = ResolvedProposal(posterior.target, trace.sigma, trace.proposal)
    density = partial(_compute_proposal_density, resolved, posterior.variables[element], element)
    if trace.proposal is not None and posterior.labels == [posterior.variables[0].name]:
        backward, forward = density(*points[::-1]), density(*points)
        if abs(backward - row.hastings * forward) > 1e-3 * backward + 1e-300:
            raise ValueError("proposal has another Hastings term. Pass the one that the step had.")
    is_discrete = trace.is_integer and grid.size <= MAX_BINS

    # With several parameters, each of the two points lies on its own conditional density.
    is_element, logps = np.arange(points.shape[1]) == element, posterior(points)
    curves = [posterior(np.where(is_element, grid[:, None], p)) for p in points[: is_element.size]]
    peak = max(np.max(curves), logps.max())
    use_log = -np.inf < logps.max() < peak + np.log(MIN_RELATIVE_DENSITY)
    *curves, heights = (v - peak if use_log else np.exp(v - peak) for v in (*curves, logps))
    labels = [_("p, others fixed at x"), _("p, others fixed at x'")] if len(curves) > 1 else [None]
    formats = (style.get_foreground_color(), "-"), (style.MUTED, "--")
    for curve, label, (color, linestyle) in zip(curves, labels, formats, strict=False):
        line_format = ".:" if is_discrete else linestyle
        upper.plot(grid, curve, line_format, color=color, lw=2, ms=12, label=label)
    _mark_points(upper, row, np.column_stack([points[:, element], heights]))
    ylabel = _("p = prior × likelihood\n(relative to its peak)")
    upper.set_ylabel(_("log of {p}").format(p=ylabel) if use_log else ylabel)
    upper.set_ylim(None if use_log else (0, 1.08))

    if trace.sigma is None and posterior.variables[element] in resolved.random_walk:
        note = _("Not recorded in this result.\nIf the step had a proposal=, pass that here too.")
        lower.text(0.5, 0.5, note, transform=lower.transAxes, ha="center", **style.NOTE)
        lower.set_yticks([])
    else:
        draw, label = lower.bar if is_discrete else lower.fill_between, _("from the current x")
        draw(grid, density(points[0], grid), color=style.PROPOSAL, alpha=0.6, label=label)
        if not np.isclose(row.hastings, 1):
            options = {"color": style.CHAIN, "label": _("back from the proposal x'")}
            lower.plot(grid, density(points[1], grid), "s" if is_discrete else "--", **options)
        lower.set_ylim(bottom=0)
    for axis in (upper, lower):
        axis.axvline(row.current[0], color=style.CHAIN, linewidth=1, linestyle=":")
        axis.axvline(row.proposal[0], color=style.PROPOSAL, linewidth=1, linestyle=":")
        style.add_legend(axis, columns=2)
        style.set_integer_ticks(axis.xaxis, trace.is_integer)
    lower.set(xlim=upper.get_xlim(), xlabel=trace.label, ylabel=_("q = proposal\ndistribution"))


def _draw_2d(
    axes: list[Any], trace: TraceData, posterior: LogPosterior, row: LedgerRow, points: np.ndarray
) -> None:
    axis, indices = axes[0], [posterior.labels.index(label) for label in trace.labels]
    pair, proposals = points[:, indices], np.zeros((0, 2))
    if trace.sigma is not None or trace.proposal is not None:
        resolved = ResolvedProposal(posterior.target, trace.sigma, trace.proposal)
        proposals = _sample_proposals(resolved, points[0], SCATTER_DRAWS)[:, indices]
        label = _("other proposals from x")
        axis.plot(*proposals.T, ".", color=style.PROPOSAL, alpha=0.5, mew=0, label=label)
    draw_contours(axis, trace, pair, proposals, fixed=points[0])
    axis.plot(*pair.T, ":", color=style.get_foreground_color(), zorder=4)
    _mark_points(axis, row, pair)
    style.add_legend(axis, columns=2)


def _mark_points(axis: Any, row: LedgerRow, points: np.ndarray) -> None:
    options = {"ms": 13, "mec": style.get_foreground_color(), "clip_on": False, "zorder": 5}
    label = _("current x = {current}").format(**row.fields)
    axis.plot(*points[0], "o", color=style.CHAIN, label=label, **options)
    label = _("proposal x' = {proposal}").format(**row.fields)
    axis.plot(*points[1], "D", color=style.PROPOSAL, label=label, **options)


def _build_grid(trace: TraceData, row: LedgerRow) -> np.ndarray:
    """Return values that cover both points, the posterior, and the bulk of the proposal."""
    (current,), (proposal,), exact = row.current, row.proposal, trace.exact
    radius = abs(proposal - current)
    if isinstance(trace.sigma, float):
        radius = min(3 * trace.sigma, 2 * np.ptp(compute_limits(trace.values, exact)))
    required = np.array([current, proposal, current - radius, current + radius])
    low, high = compute_limits(required if exact else np.append(trace.values, required), exact)
    if trace.is_integer:
        return np.unique(np.round(np.linspace(low, high, GRID_SIZE)))
    # Further grids resolve a proposal or a posterior that is narrow relative to the whole range.
    ranges = [(low, high), (current - 2 * radius, current + 2 * radius)]
    ranges += [tuple(exact.quantile([1e-4, 1 - 1e-4]))] if exact else []
    return np.unique(np.clip([np.linspace(a, b, GRID_SIZE) for a, b in ranges], low, high))


def _sample_proposals(resolved: ResolvedProposal, point: np.ndarray, count: int) -> np.ndarray:
    """The seed is fixed, so that the plot is repeatable."""
    proposal, rng = resolved.extend(GaussianProposal(resolved.sigma)), np.random.default_rng(0)
    return np.array([proposal.draw(point, rng)[0].copy() for _ in range(count)])


def _compute_proposal_density(
    resolved: ResolvedProposal, variable: Any, element: int, point: np.ndarray, grid: np.ndarray
) -> np.ndarray:
    """Return the density of one element's proposals from ``point``, at each value of ``grid``."""
    if variable in resolved.random_walk and not variable.is_integer:
        return norm.pdf(grid, point[element], resolved.sigma[element])
    if variable in resolved.random_walk or variable.shape:  # there is no formula for these
        draws = _sample_proposals(resolved, point, HISTOGRAM_DRAWS)[:, element]
        edges = np.linspace(grid[0], grid[-1], HISTOGRAM_BINS + 1)
        if variable.is_integer:
            edges = np.append(grid, 2 * grid[-1] - grid[-2]) - 0.5
        return compute_bin_heights(draws, edges)[np.digitize(grid, edges[1:-1])]
    if variable in resolved.python:
        distribution = resolved.python[variable].get_distribution(point)
        logp = distribution.logpmf if variable.is_integer else distribution.logpdf
    else:
        distribution, value = resolved.symbolic[variable], pt.scalar(dtype=variable.value.dtype)
        if not isinstance(distribution, pt.TensorVariable):
            distribution = distribution(pt.as_tensor(point[element].astype(value.dtype)))
        logp = pm.compile([value], pm.logp(distribution, value), mode="FAST_COMPILE")
    with np.errstate(all="ignore"):
        return np.exp([logp(node) for node in grid.astype(variable.value.dtype)])
