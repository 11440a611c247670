"""The effect of the step size on a chain."""

import numbers
import string
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ..diagnostics import accuracy
from ..diagnostics.advice import get_verdict
from ..diagnostics.samplers import sample_reference
from ..language import _
from ..metropolis.tour import tour
from ..step_method.validation import explain_keywords, resolve_rng
from . import style
from .panels import draw_columns, format_summary, format_wrong_rule
from .trace_data import BURN_IN_FRACTION, TraceData, read_trace

MAX_PANELS = 8
CURVE_POINTS, CURVE_ITERATIONS = 21, 20_000


@style.apply_style()
@explain_keywords
def plot_tuning(
    sigmas: Iterable[Any] = (0.01, 1, 100),
    *,
    n: int = 5000,
    quiz: bool = False,
    start: Any = None,
    rng: Any = None,
    model: Any = None,
    var_name: str | None = None,
) -> Figure:
    """Draw tours with several sigmas side by side, and acceptance and ESS against sigma.

    A star marks the largest ESS among the chains that match the posterior's mean and sd.

    Parameters
    ----------
    sigmas : list
        Step sizes to run a `tour` with. An entry may also be a finished tour, or a result of
        ``pm.sample``; the curves then join these runs alone. A wrong rule's tour has its name.
    n : int
        Iterations in each tour.
    quiz : bool
        Shuffle the panels, name them A, B, C, and hide their sigmas and statistics.
        The figure's attribute ``answer`` maps each letter to its sigma, or to its rule.
    start, rng, model, var_name
        As for `tour`.

    Examples
    --------
    >>> import pymc_mh_teach as mh
    >>> figure = mh.plot_tuning(quiz=True, n=1000, rng=1)
    >>> sorted(figure.answer), sorted(figure.answer.values())
    (['A', 'B', 'C'], [0.01, 1.0, 100.0])
    """
    is_list = isinstance(sigmas, Iterable) and not isinstance(sigmas, str | pd.DataFrame)
    entries = list(sigmas) if is_list and not hasattr(sigmas, "keys") else []
    if not 1 <= len(entries) <= MAX_PANELS:
        raise ValueError(f"sigmas must be a list of 1 to {MAX_PANELS} step sizes or finished runs.")
    generator = np.random.default_rng(resolve_rng(rng))
    needs_scan = all(isinstance(entry, numbers.Real) for entry in entries)
    run: Any = partial(tour, start=start, rng=generator, model=model)
    results = [run(n, sigma=e) if isinstance(e, numbers.Real) else e for e in entries]
    traces = [read_trace(result, var_name, model) for result in results]
    if not all(isinstance(trace.sigma, numbers.Real) for trace in traces):
        raise ValueError("Each run in sigmas must have one fixed sigma, for all its elements.")
    correct = [trace for trace in traces if trace.rule == "metropolis"]
    has_curves = not quiz and (needs_scan or len({trace.sigma for trace in correct}) > 1)
    figure = style.create_figure(max(4.2 * len(traces), 9), 9.3 if has_curves else 6.5)
    style.add_model_caption(figure, traces[0].model)
    parts = figure.subfigures(1 + has_curves, 1, False, height_ratios=[2.2, 1][: 1 + has_curves])
    if quiz:
        order = list(range(len(traces)))
        while len(order) > 1 and order == sorted(order):  # the input order would look unshuffled
            generator.shuffle(order)
        traces = [traces[index] for index in order]
        titles = _set_up_quiz(figure, traces)
    else:
        names = [format_wrong_rule(t.rule) or f"sigma = {t.sigma:.3g}" for t in traces]
        titles = [f"{name}\n{format_summary(t)}" for name, t in zip(names, traces, strict=True)]
    draw_columns(parts[0, 0], traces, titles)
    if has_curves:
        runs = _scan_sigmas(run, correct) if needs_scan else sorted(correct, key=lambda t: t.sigma)
        _draw_curves(parts[1, 0].subplots(1, 2), runs, correct)
    return figure


def _set_up_quiz(figure: Any, traces: list[TraceData]) -> list[str]:
    """Set the figure's question and its ``answer``, and return the panels' titles."""
    answers: list[Any] = [float(trace.sigma) for trace in traces]
    question = _("Which chain used which sigma: {choices}?")
    choices = list(map(style.format_number, sorted(answers)))
    if any(trace.rule != "metropolis" for trace in traces):
        template = "{}" if len(set(answers)) == 1 else "{} (sigma {})"
        answers = [template.format(t.rule, style.format_number(t.sigma)) for t in traces]
        question, choices = _("Which chain used which rule: {choices}?"), sorted(answers)
    figure.answer = dict(zip(string.ascii_uppercase, answers, strict=False))
    figure.suptitle(question.format(choices=", ".join(choices)))
    return list(figure.answer)


def _scan_sigmas(run: Any, traces: list[TraceData]) -> list[TraceData]:
    """Run longer tours, on a logarithmic grid from the smallest sigma to the largest."""
    low, high = min(trace.sigma for trace in traces), max(trace.sigma for trace in traces)
    margin = 10 if high < 100 * low else 1  # a narrow range would not show the maximum of the ESS
    sigmas = np.geomspace(low / margin, high * margin, CURVE_POINTS)
    tables = (run(CURVE_ITERATIONS, sigma=sigma, var_name=traces[0].label) for sigma in sigmas)
    burn_in = BURN_IN_FRACTION * CURVE_ITERATIONS
    return [read_trace(table[table["iteration"] > burn_in], None, None) for table in tables]


def _summarize_runs(runs: list[TraceData], trace: TraceData) -> Iterator[tuple[Any, ...]]:
    """Yield sigma, the acceptance rate, the ESS, and whether the run matches the posterior."""
    needs_reference = trace.model is not None and trace.exact is None
    reference = sample_reference(trace.model)[trace.label] * 1.0 if needs_reference else None
    for run in runs:
        row = accuracy.summarize_draws(draws := run.values * 1.0, trace.exact)
        if reference is not None:
            row |= accuracy.compute_reference_errors(draws, reference)
        matches = trace.model is not None and get_verdict(row) in ("matches", "unchecked")
        yield run.sigma, run.acceptance_rate, 1000 * row["ess"] / draws.size, matches


def _draw_curves(axes: Any, runs: list[TraceData], plotted: list[TraceData]) -> None:
    sigma, rate, ess, matches = map(np.array, zip(*_summarize_runs(runs, plotted[0]), strict=True))
    best, color = np.where(matches, ess, 0).argmax(), style.get_foreground_color()
    tops = 1, 1.15 * np.nanmax(ess, initial=1e-3)
    for axis, values, top in zip(axes, (rate, ess), tops, strict=True):
        axis.semilogx(sigma, values, "-", color=style.MUTED, linewidth=1)
        axis.plot(sigma[matches], values[matches], "o", color=style.CHAIN)
        label = _("not shown to match the posterior")
        axis.plot(sigma[~matches], values[~matches], "x", color=style.MUTED, label=label)
        if matches.any():
            axis.plot(sigma[best], values[best], "*", color=style.PROPOSAL, mec=color, ms=18)
        axis.vlines([trace.sigma for trace in plotted], 0, top, color, ":", linewidth=1)
        style.set_log_ticks(axis.xaxis)
    axes[0].set(title=_("Larger steps are accepted less often"), ylabel=_("acceptance rate"))
    axes[0].set(xlabel="sigma", ylim=(0, 1.3), yticks=[0, 0.5, 1])  # the legend is above 100%
    axes[0].yaxis.set_major_formatter("{x:.0%}")
    axes[0].legend(loc="upper right", borderaxespad=0, borderpad=0).set_visible(not matches.all())
    title = _("Best here: sigma {sigma:.2g}, {rate:.0%} accepted")
    title = title if matches.any() else _("No chain here is shown to match the posterior")
    axes[1].set_title(title.format(sigma=sigma[best], rate=rate[best]))
    axes[1].set(xlabel="sigma", ylabel=_("ESS per 1000\niterations"), ylim=(0, tops[1]))
