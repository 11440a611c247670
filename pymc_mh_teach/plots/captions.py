"""Describe one row of a ledger, in text and as a panel."""

import math
from typing import Any

import numpy as np

from ..language import _, wrap_text
from .style import ACCEPTED, REJECTED, format_number, get_foreground_color
from .trace_data import TraceData

LINE_WIDTH = 40  # characters
POINT_COLUMNS = ("current", "proposal")


class LedgerRow:
    """One iteration. ``current`` and ``proposal`` have an entry for each plotted element."""

    def __init__(self, trace: TraceData, chain: int, index: int) -> None:
        self.rule = trace.rule
        self.current, self.proposal = (trace.get_points(n)[chain, index] for n in POINT_COLUMNS)
        self.iteration, self.ratio, self.hastings, self.alpha, self.u, self.accepted = (
            trace.get_column(name)[chain, index].item()
            for name in ("iteration", "ratio", "hastings", "alpha", "u", "accepted")
        )
        # With enough digits to distinguish the two points, the ratio from 1, and u from alpha.
        self.fields = {
            "ratio": format_number(self.ratio, self.ratio - 1),
            "hastings": format_number(self.hastings),
            "alpha": format_number(self.alpha, self.u - self.alpha),
            "u": format_number(self.u, self.u - self.alpha),
        }
        for name, point in {"current": self.current, "proposal": self.proposal}.items():
            text = ", ".join(map(format_number, point, self.proposal - self.current))
            self.fields[name] = text if len(point) == 1 else f"({text})"

    def format_title(self) -> str:
        text = _("Iteration {n:,}: accepted") if self.accepted else _("Iteration {n:,}: rejected")
        return text.format(n=self.iteration)

    def explain_alpha(self) -> str:
        wrong_rules = {
            "never": _("This wrong rule never accepts, so alpha = {alpha}."),
            "always": _("This wrong rule always accepts, so alpha = {alpha}."),
            "uphill": _("This wrong rule accepts only a higher density, so alpha = {alpha}."),
            "no_hastings": _("This wrong rule leaves out the Hastings term, so alpha = {alpha}."),
        }
        if self.rule in wrong_rules:
            return wrong_rules[self.rule].format(**self.fields)
        if np.isnan(self.proposal).any():
            return _("The function did not return its proposal.")
        if math.isnan(self.ratio):
            text = _("The posterior density at the proposal {proposal} is NaN")
        elif self.ratio == 0:
            text = _("The posterior density at the proposal {proposal} is 0, or nearly 0")
        elif self.ratio == math.inf:
            text = _("The posterior density at {proposal} is far higher than at {current}")
        else:
            text = _("The posterior density at {proposal} is {ratio} times that at {current}")
        if math.isnan(self.alpha):
            text += _("; the function did not return alpha.")
        elif self.ratio > 0 and math.isnan(self.hastings):
            text += _("; the function returned alpha = {alpha}.")
        elif self.ratio > 0 and not math.isclose(self.hastings, 1):
            text += _(", and the Hastings term is {hastings}, so alpha = {alpha}.")
        else:
            text += _(", so alpha = {alpha}.")
        return text.format(**self.fields)

    def explain_outcome(self) -> str:
        if math.isnan(self.u) and self.accepted:
            text = _("The chain moves to {proposal}.")
        elif math.isnan(self.u):
            text = _("The chain stays at {current}, and records it again.")
        elif self.accepted:
            text = _("u = {u} is below alpha: the chain moves to {proposal}.")
        else:
            text = _("u = {u} is not below alpha: the chain stays at {current} and records it.")
        return text.format(**self.fields)


def draw_decision(axis: Any, row: LedgerRow) -> None:
    """Draw the calculation of alpha, then u on a bar of length alpha, then the explanation."""
    left, right, color = -0.35, 1.35, get_foreground_color()
    axis.set(xlim=(left, right), ylim=(0, 1))
    axis.set_axis_off()
    is_correct = row.rule == "metropolis"
    definitions = {
        "ratio": _("ratio = p(x') / p(x)"),
        "hastings": _("Hastings = q(x | x') / q(x' | x)"),
        "alpha": _("alpha = min(1, product)") if is_correct else _("alpha, by a wrong rule"),
        "u": _("u, uniform from 0 to 1"),
    }
    for line, (name, definition) in enumerate(definitions.items()):
        axis.text(left, 0.97 - 0.07 * line, definition)
        axis.text(right, 0.97 - 0.07 * line, row.fields[name], ha="right", fontweight="bold")
    if not math.isnan(alpha := np.clip(row.alpha, 0, 1)):
        bar = {"y": 0.6, "height": 0.06, "edgecolor": color}
        axis.barh(width=alpha, color=ACCEPTED, **bar)
        axis.barh(left=alpha, width=1 - alpha, color="none", hatch="//", **bar)
        # The labels are beside the bar, so that u is never above the wrong one.
        axis.text(-0.03, 0.6, _("accept"), ha="right", va="center", color=ACCEPTED)
        axis.text(1.03, 0.6, _("reject"), va="center", color=REJECTED)
        axis.plot([alpha, alpha], [0.53, 0.63], color=color, linewidth=2)
        axis.text(alpha, 0.52, "alpha", ha="center", va="top")
        if not math.isnan(row.u):
            axis.plot(row.u, 0.65, "v", color=color, markersize=12)
            axis.text(row.u, 0.68, "u", ha="center")
    decision, color = (_("Accept"), ACCEPTED) if row.accepted else (_("Reject"), REJECTED)
    axis.text(left, 0.36, decision, color=color, fontsize="x-large", fontweight="bold")
    lines = (wrap_text(text, LINE_WIDTH) for text in (row.explain_alpha(), row.explain_outcome()))
    axis.text(left, 0.32, "\n".join(lines), va="top", linespacing=1.4)
