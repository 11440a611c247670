"""Pilot chains: short runs of sweeps from dispersed starts, for models that cannot be optimized."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ...model.supports import Kind
from ..kernels.cycle import FIRST_ELEMENT, LOG_DENSITY
from ..sampler import Sampler
from .autocorrelation import select_monitored
from .config import MAX_LOG_DENSITY_LOSS
from .stage import Stage
from .starts import draw_starts
from .step_sizes import StepSizeAdaptation, update_step_sizes
from .windows import Window

# The sweeps between two updates of a pilot's step sizes: 100 in all.
RUN_LENGTHS = [1] * 20 + [2] * 10 + [5] * 4 + [10] * 4
PILOT_COUNT = 3  # from the prior, where the chain cannot jump between modes
SEARCH_FRACTION = 0.5  # of the warm-up's budget of calls
MAX_MERGE_SWEEPS, MERGE_RUN_LENGTH = 400, 10  # for a pilot to reach the chain's region
MIN_DISCRETE_SD = 0.05  # a binary element's, if it changes in one draw of 400


class Pilot(NamedTuple):
    position: np.ndarray
    step_sizes: np.ndarray
    draws: np.ndarray  # of the second half
    log_density: float  # its mean over those draws


@dataclass
class Search(Stage):
    """A stage that evaluates the model far from the posterior, and records what it saw there."""

    is_cut_short: bool = False  # by a budget of calls
    last_error: str = ""
    start_count: int = 0  # of the draws from the prior
    nan_count: int = 0

    def record_error(self, error: Exception) -> None:
        """A user's code may not be meant to work there, so the point gets a log density of -inf."""
        self.last_error = f"{type(error).__name__}: {error}"

    def run_pilots(self, sampler: Sampler, starts: np.ndarray, elements: np.ndarray) -> list[Pilot]:
        """One from each start in the support. The chain itself stays where it is."""
        everything = np.arange(sampler.target.step_dim)
        values = sampler.evaluate(starts, everything, on_error=self.record_error)[0]
        self.start_count += len(starts)
        self.nan_count += int(np.isnan(values).sum())
        forks = ((sampler.fork(), start) for start in starts[np.isfinite(values)])
        pilots = [pilot for pilot, start in forks if pilot.try_move(start, everything, math.inf)]
        runs: dict[Sampler, list] = {pilot: [] for pilot in pilots}
        # One tuner serves all pilots, with a row for each.
        tuner = StepSizeAdaptation.create(sampler).tuner
        step_sizes = np.tile(sampler.tuning.step_sizes, (len(pilots), 1))
        for length in RUN_LENGTHS if pilots else ():
            sampler.prefetch(list(runs), length, sweep_only=True)
            for pilot, tables in list(runs.items()):
                try:
                    tables.append(pilot.run(length, 1, elements, sweep_only=True, is_adapting=True))
                except Exception as error:
                    self.record_error(error)
                    del runs[pilot]
            statistics = np.array([pilot.sweep_statistics[:, 0] for pilot in pilots])
            update_step_sizes(tuner, step_sizes, statistics, sampler)
            for pilot, row in zip(pilots, step_sizes, strict=True):
                pilot.tuning.step_sizes[:] = row
        halves = {p: np.vstack(tables)[sum(RUN_LENGTHS) // 2 :] for p, tables in runs.items()}
        return [
            Pilot(p.position, p.tuning.step_sizes, t[:, FIRST_ELEMENT:], t[:, LOG_DENSITY].mean())
            for p, t in halves.items()
        ]

    def count_pilot_calls(self, sampler: Sampler) -> int:
        """At most, with those that an executor wastes."""
        return 2 * sum(RUN_LENGTHS) * max(sampler.get_blocks(sweep_only=True).family.size, 1)


@dataclass
class PilotChains(Search):
    """For a chain that cannot jump between modes: continue from one of a few pilots.

    Chains then start in different modes, if there are several. The other pilots are kept for
    `merge_pilots`.
    """

    others: list[Pilot] = field(default_factory=list)
    # Where those have reached the chain's region. None until it is shown that none stays apart.
    merged_positions: list[np.ndarray] | None = None
    has_separate_regions: bool = False

    def advance(self, sampler: Sampler, budget: int) -> None:
        self.is_done, target = True, sampler.target
        max_count = SEARCH_FRACTION * self.config.max_calls / self.count_pilot_calls(sampler)
        self.is_cut_short = max_count < 1 + PILOT_COUNT
        if self.is_cut_short:
            return
        count = int(min(PILOT_COUNT * self.config.chain_count, max_count - 1))
        elements = select_monitored([v for v in target.step_variables if v.is_integer])
        starts = np.vstack([sampler.position, draw_starts(sampler, count)])
        pilots = self.run_pilots(sampler, starts, elements)
        # Where a discrete element differs throughout two pilots, the posterior is rugged.
        is_rugged = pilots and (np.ptp([p.draws.mean(axis=0) for p in pilots], axis=0) > 0.9).any()
        if is_rugged and max_count >= 1 + count + 2 * PILOT_COUNT:
            pilots += self.run_pilots(sampler, draw_starts(sampler, 2 * PILOT_COUNT), elements)
        if not pilots:
            return
        # Density times volume: density alone would favor the neck of a funnel.
        continuous = np.flatnonzero(target.elements.kind == Kind.CONTINUOUS)
        log_mass = np.array(
            [p.log_density + np.log(p.step_sizes[continuous]).sum() for p in pilots]
        )
        is_comparable = log_mass >= log_mass.max() - _get_tolerance(sampler)
        self.others = [pilots[i] for i in sampler.rng.permutation(np.flatnonzero(is_comparable))]
        selected = self.others.pop()
        if sampler.try_move(selected.position, np.arange(target.step_dim), math.inf):
            sampler.tuning.step_sizes[:] = selected.step_sizes

    def merge_pilots(self, sampler: Sampler, window: Window) -> None:
        """Continue the others under the adapted kernel, until they reach the chain's region."""
        mean, kind = window.draws.mean(axis=0), sampler.target.elements.kind[window.elements]
        variance = window.draws.var(axis=0) + np.where(
            kind > Kind.ANGLE, MIN_DISCRETE_SD**2, 1e-300
        )
        chain, positions = sampler.fork(), []
        calls_per_run = 2 * MERGE_RUN_LENGTH * sampler.get_blocks().family.size
        for pilot in self.others:
            direction = (pilot.position[window.elements] - mean) / variance
            limit = (window.draws @ direction).max()
            if not chain.try_move(pilot.position, np.arange(pilot.position.size), math.inf):
                continue
            for _ in range(MAX_MERGE_SWEEPS // MERGE_RUN_LENGTH):
                if self.get_remaining_calls(sampler) < calls_per_run:
                    break
                table = chain.run(MERGE_RUN_LENGTH, 1, window.elements)
                if (table[:, FIRST_ELEMENT:] @ direction).min() <= limit:
                    positions.append(chain.position.copy())
                    break
            else:
                deficit = window.log_density.mean() - table[:, LOG_DENSITY].mean()
                if deficit < _get_tolerance(sampler):
                    self.has_separate_regions = True
                    return
        self.merged_positions = positions


def _get_tolerance(sampler: Sampler) -> float:
    """For a log density. That of a Gaussian draw has a variance of half its dimension."""
    return MAX_LOG_DENSITY_LOSS * math.sqrt(1 + sampler.target.step_dim / 2)
