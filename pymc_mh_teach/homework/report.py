"""The result of `check`, as text and as a plot."""

import base64
import html
import io
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import matplotlib.pyplot as plt
import numpy as np

from ..diagnostics.advice import MIN_ESS
from ..language import _, wrap_text
from ..plots import style
from ..plots.tour import create_tour_axes, draw_tour
from ..plots.trace_data import TraceData
from .reference import ReferencePosterior
from .transitions import ALPHA_TOLERANCE, Transitions

MAX_SCATTER_POINTS, THRESHOLD_COUNT = 1500, 40
LINE_WIDTH = 100  # characters
DETECTABLE_BIAS = 4.6  # in standard errors; the test finds it in 9 of 10 checks


def describe_fault(fault: str) -> str:
    """Return the symptom and its fix."""
    return {
        "never_moves": _("It never moves. When u < alpha, return the proposal as the next value."),
        "always_accepts": _("It accepts every proposal. Draw a uniform u, and test u < alpha."),
        "uphill_only": _("It accepts only a higher density. Accept a lower one too, if u < alpha."),
        "inverted_ratio": _("Its ratio is inverted. Put the proposal on top: p(x') / p(x)."),
        "no_prior": _("It samples the likelihood alone. Multiply by the prior, at both x and x'."),
        "no_likelihood": _("It samples the prior. Multiply by the likelihood, at both x and x'."),
        "no_hastings": _(
            "Its proposal is not symmetric, and the Hastings term is missing or wrong. Multiply "
            "the ratio by q(x | x') / q(x' | x). A proposal outside the support is a rejection: "
            "do not draw it again."
        ),
        "variance_for_sd": _("It confuses a variance and an sd. SciPy and NumPy take the sd."),
        "retries_rejections": _("It omits its rejections. After one, return the current value."),
        "log_ratio_as_probability": _("Its alpha is a log. Use min(1, exp(log p(x') - log p(x)))."),
        "wrong_decision": _(
            "Its decisions do not follow its alpha. Accept if a uniform u < alpha."
        ),
        "wrong_density": _("It samples another density. Check each term of its acceptance rule."),
        "fixed_seed": _("Each call repeats its random numbers. Set the seed outside the function."),
        "outside_support": _("It moves to a posterior density of 0. Reject such a proposal."),
        "underflow": _("Its densities underflow, and it computes 0 / 0. Use log densities."),
        "other": _("The cause could not be identified."),
    }[fault]


def describe_iterations(fault: str, sample: Transitions) -> str:
    """Return the sampler's own numbers beside the expected ones, where they show the fault."""
    errors = np.nan_to_num(sample.alpha.clip(max=1) - sample.plain_alpha) * sample.reports_alpha()
    row = sample.log_ratio.argmin() if fault == "outside_support" else abs(errors).argmax()
    x, after, proposal = (", ".join(f"{v:.4g}" for v in points[row]) for points in sample[:3])
    if fault == "outside_support":
        return _("It moved from x = {x} to {after}.").format(x=x, after=after)
    if counts := sample.find_wrong_decisions():
        return _("It accepted {:,.0f} of {:,} proposals; alpha implies {:,.0f}.").format(*counts)
    text = _("At x = {} and x' = {}, its alpha is {:.3g}, and min(1, p(x') / p(x)) is {:.3g}.")
    text = text.format(x, proposal, sample.alpha[row], sample.plain_alpha[row])
    return text if abs(errors[row]) > ALPHA_TOLERANCE else ""


@dataclass(frozen=True, repr=False)
class Report:
    """What `check` found. Print it, or let a notebook display it with its plot."""

    posterior: ReferencePosterior = field(compare=False)
    transitions: Transitions = field(compare=False)
    trace: TraceData | None = field(compare=False)  # if draws were checked, and not a sampler
    fault: str | None
    standard_error: float  # of a posterior mean, in posterior sds
    advice: str = ""  # where no fault was found
    is_unclear: bool = False  # no fault was found, but the draws have not converged

    @cached_property
    @np.errstate(all="ignore")
    def evidence(self) -> str:
        """The numbers that show the fault, or else the bias that could have been missed."""
        if self.fault is None:
            text = _("A bias below about {:.2g} posterior sds could have been missed.")
            return "" if self.is_unclear else text.format(DETECTABLE_BIAS * self.standard_error)
        sample, column = self.transitions, self.transitions.select_column()
        values, weights, name = sample.after[:, column], None, self.posterior.labels[column]
        if self.fault == "never_moves":
            return _("{name} never changed.").format(name=name)
        if text := describe_iterations(self.fault, sample):
            return text
        text = _("After one iteration, {} has mean {:.4g} and sd {:.3g}, not {:.4g} and {:.3g}.")
        exact, starts = self.posterior.exact, sample.before[:, column]
        expected = (exact.mean, exact.sd) if exact else (starts.mean(), starts.std())
        if self.trace:
            text = _("In the draws, {} has mean {:.4g} and sd {:.3g}, not {:.4g} and {:.3g}.")
            values = self.trace.retained.ravel()
        elif (fit := sample.estimate_weights()) is not None and 1 / (fit @ fit) > MIN_ESS:
            text = _(
                "In its fitted target, {} has mean {:.4g} and sd {:.3g}, not {:.4g} and {:.3g}."
            )
            values, weights = starts, fit
        sd = np.cov(values, aweights=weights) ** 0.5
        return text.format(name, np.average(values, weights=weights), sd, *expected)

    @property
    def passed(self) -> bool:
        """Whether no fault was found, in a test that could have found one."""
        return self.fault is None and not self.is_unclear

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        if self.fault:
            verdict = _("Not passed: this sampler does not leave the posterior invariant.")
            return f"{verdict} {describe_fault(self.fault)} {self.evidence}"
        if self.is_unclear:
            verdict = _("Unclear: {count:,} such draws are not enough to check the sampler.")
        else:
            verdict = _("Passed: {count:,} iterations show no error.")
        count = self.trace.values.size if self.trace else self.transitions.alpha.size
        return " ".join(filter(None, [verdict.format(count=count), self.evidence, self.advice]))

    @style.apply_style()
    def plot(self) -> Any:
        """Draw the evidence under the verdict. Returns a Matplotlib figure."""
        figure = style.create_figure(12, 5.6)
        color = style.ACCEPTED if self.passed else style.REJECTED if self.fault else style.MUTED
        figure.suptitle(wrap_text(repr(self), LINE_WIDTH), color=color, fontsize="medium")
        style.add_model_caption(figure, self.posterior.model)
        if self.trace:
            draw_tour(create_tour_axes(figure), self.trace)
        else:
            _draw_transitions(figure, self.transitions, self.posterior)
        return figure

    def _repr_html_(self) -> str:
        figure = self.plot()
        figure.savefig(buffer := io.BytesIO(), format="png", dpi=85)
        plt.close(figure)
        image, text = base64.b64encode(buffer.getvalue()).decode(), html.escape(repr(self))
        return f'<img src="data:image/png;base64,{image}" alt="{text}">'


def _draw_transitions(figure: Any, transitions: Transitions, posterior: ReferencePosterior) -> None:
    """Draw the transitions, and the flux across each value, which balances under invariance."""
    scatter, flux = figure.subplots(1, 2)
    label = posterior.labels[column := transitions.select_column()]
    before, after = transitions.before[:, column], transitions.after[:, column]
    groups = (True, style.CHAIN, _("moved")), (False, style.PROPOSAL, _("stayed"))
    for has_moved, color, name in groups:
        indices = np.flatnonzero((before != after)[:MAX_SCATTER_POINTS] == has_moved)
        scatter.plot(before[indices], after[indices], ".", c=color, ms=5, alpha=0.6, label=name)
    scatter.set_xlabel(_("current {name}, drawn from the posterior").format(name=label))
    scatter.set_ylabel(_("{name} after one iteration").format(name=label))
    style.add_legend(scatter)

    low, high = np.quantile(before, [0.002, 0.998])
    thresholds = np.linspace(low, high, THRESHOLD_COUNT)
    if posterior.variables[column].is_integer:
        thresholds = np.unique(np.floor(thresholds)) + 0.5
    up, down = (
        ((start[:, None] < thresholds) & (thresholds < end[:, None])).sum(axis=0)
        for start, end in ((before, after), (after, before))
    )
    middle, noise = (up + down) / 2, np.sqrt(up + down)  # each is 2 sds off the middle at the edge
    band = {"color": style.DRAWS, "alpha": 0.3, "lw": 0, "label": _("Monte Carlo error")}
    flux.fill_between(thresholds, middle - noise, middle + noise, **band)
    flux.plot(thresholds, up, "-", color=style.CHAIN, lw=2, label=_("rightwards"))
    flux.plot(thresholds, down, "--", color=style.REJECTED, lw=2, label=_("leftwards"))
    flux.set(xlabel=label, ylabel=_("crossings of this value:\nboth directions must be equal"))
    style.add_legend(flux)
