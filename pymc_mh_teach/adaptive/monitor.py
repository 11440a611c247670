"""Detect slow mixing and funnels in the first kept draws of an adaptive sampler."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..step_method.monitor import MAX_NAMED, ChainMonitor
from .sampler import Sampler
from .structure.target import AdaptiveTarget
from .warmup.autocorrelation import (
    MAX_AUTOCORR_TIME,
    estimate_autocorr_times,
    select_monitored,
    standardize,
)

MONITORED_DRAW_COUNT = 500  # enough to tell whether a chain mixes slowly
# A funnel shows as a fall in acceptance among the lowest or highest twentieth of an element's
# draws: to this fraction of the mean in a sweep, and under the noisier joint moves. Heuristic.
TAIL_FRACTION, FUNNEL_RATIO_IN_SWEEP, FUNNEL_RATIO_IN_JOINT = 0.05, 0.45, 0.12
# A fitted proposal has heavy tails, where a Cholesky factorization may fail. So NaN is reported
# only past this number of proposals plus this fraction.
NAN_TOLERANCE, NAN_TOLERANCE_FRACTION = 5, 0.002


@dataclass
class AdaptiveMonitor(ChainMonitor):
    mixing_advice: str | None = None  # None if the user chose thin, or other steps take part
    elements: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    draws: np.ndarray = field(default_factory=lambda: np.zeros(0))
    acceptance: list[float] = field(default_factory=list)

    def update(self, evaluator: Sampler, stats: dict[str, Any]) -> list[str]:
        if not self.draw_count:
            self.elements = select_monitored(evaluator.target.step_variables)
            self.draws = np.zeros((min(self.final_draw, MONITORED_DRAW_COUNT), self.elements.size))
        if self.draw_count < len(self.draws):
            self.draws[self.draw_count] = evaluator.position[self.elements]
            self.acceptance.append(stats["mh_accepted"])
        if self.draw_count + 1 == len(self.draws):
            arguments = self.draws, np.array(self.acceptance), self.mixing_advice
            self.messages += describe_mixing(evaluator.target, *arguments)
        return ChainMonitor.update(self, evaluator, stats)

    def get_nan_tolerance(self, evaluator: Sampler) -> float:
        return get_nan_tolerance(evaluator, self.draw_count)


def get_nan_tolerance(sampler: Sampler, draw_count: int) -> float:
    if not sampler.tuning.rates[-1]:
        return 0.0
    proposal_count = draw_count * sampler.tuning.thin * (1 + sampler.get_blocks().members.size)
    return NAN_TOLERANCE + NAN_TOLERANCE_FRACTION * proposal_count


def describe_mixing(
    target: AdaptiveTarget, draws: np.ndarray, acceptance: np.ndarray, advice: str | None
) -> list[str]:
    """``draws`` has a column for each element of `select_monitored`."""
    times, elements = (
        estimate_autocorr_times(standardize(draws)),
        select_monitored(target.step_variables),
    )
    if advice and (slow := np.flatnonzero(times > MAX_AUTOCORR_TIME)).size:
        slowest_first = elements[slow[np.argsort(-times[slow])]]
        names = list(dict.fromkeys(repr(target.get_variable(e).rv.name) for e in slowest_first))
        return [
            f"The chain mixes slowly in {', '.join(names[:MAX_NAMED])}: an independent draw takes "
            f"{times.max():.0f} or more. {advice}"
        ]
    if len(draws) < MONITORED_DRAW_COUNT:
        return []
    count, is_swept = int(TAIL_FRACTION * len(draws)), target.swept == target.step_variables
    threshold = acceptance.mean() * (FUNNEL_RATIO_IN_SWEEP if is_swept else FUNNEL_RATIO_IN_JOINT)
    interwoven = {family.variable for family in target.families if family.reparameterizations}
    ordered = acceptance[np.argsort(draws, axis=0)]
    rates = np.array([ordered[:count].mean(axis=0), ordered[-count:].mean(axis=0)])
    for index in np.argsort(rates, axis=None)[: np.count_nonzero(rates < threshold)]:
        side, column = np.unravel_index(index, rates.shape)
        variable = target.get_variable(element := elements[column])
        if variable not in interwoven and not variable.is_integer:
            return [
                f"The chain can hardly move where {target.labels[element]!r} is "
                f"{('small', 'large')[side]}, as in the neck of a funnel. Mass beyond that may be "
                "missing, however good the ESS looks. If it is the scale of a group, use the "
                "non-centered form mean + scale * z, with a standard normal z."
            ]
    return []
