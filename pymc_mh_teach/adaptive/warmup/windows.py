"""The last stage: run the chain in growing windows, and let each adapter learn from them."""

from dataclasses import dataclass, field

import numpy as np
from pymc.step_methods.state import DataClassState

from ..kernels.cycle import FIRST_ELEMENT, LOG_DENSITY, LOG_PRIOR
from ..sampler import MAX_ADAPTING_STEPS, Sampler
from .autocorrelation import estimate_autocorr_times, select_monitored, standardize
from .stage import Stage

MAX_WINDOW_ROWS = 4000  # a longer window is thinned, which bounds its memory
MIN_WINDOW = 100  # steps; fewer show no autocorrelation time
WINDOW_PER_ELEMENT = 20  # added to the first window of a joint move, for each element and mode


@dataclass
class Window(DataClassState):
    """The draws of a finished window."""

    length: int  # in steps
    index: int
    elements: np.ndarray  # the joint ones, some of each swept variable, and all subjects'
    draws: np.ndarray
    log_density: np.ndarray
    log_prior: np.ndarray

    def estimate_times(self, columns: np.ndarray) -> np.ndarray:
        return self.length / len(columns) * estimate_autocorr_times(columns)

    def standardize(self) -> np.ndarray:
        """The elements, and last the log density."""
        return standardize(np.column_stack([self.draws, self.log_density]))


class Adapter(DataClassState):
    """Adapts one part of the tuning. Each method may do nothing."""

    def initialize(self, sampler: Sampler) -> None:
        """At the start of a window."""

    def update(self, sampler: Sampler) -> None:
        """After each run within it, from the statistics that the kernels have recorded."""

    def assess(self, sampler: Sampler, window: Window) -> float:
        """At its end: set thin, and return the window length at which adaptation may stop."""
        return 0.0

    def finalize(self, sampler: Sampler, window: Window) -> None:
        """If another window follows: fit to this one."""


@dataclass
class WindowedAdaptation(Stage):
    adapters: list[Adapter]
    length: int = 0  # of the current window
    remaining: int = 0
    tables: list[np.ndarray] = field(default_factory=list)
    step_count: int = 0  # of all windows
    last_window: Window | None = None

    def advance(self, sampler: Sampler, budget: int) -> float:
        target = sampler.target
        if sampler.tuning.surrogate.coefficients.size:  # which has left nothing to adapt
            self.is_done = True
            return 0
        self.length = self.length or self._get_initial_length(sampler)
        stride = -(-self.length // MAX_WINDOW_ROWS)
        if not self.remaining:
            self.remaining = self.length
            for adapter in self.adapters:
                adapter.initialize(sampler)

        # Runs are long, since an executor evaluates their proposals together. They are shorter
        # while the step sizes of a sweep are far off, and where other step methods move in between.
        # A given thin also bounds the cost of each tuning draw.
        steps: float = min(self.remaining, MAX_ADAPTING_STEPS)
        steps = min(steps, 1 + self.step_count // 8 if target.swept else steps)
        steps = min(steps, steps if target.is_whole_model and self.config.max_thin else budget)
        calls_per_step = 2 * sampler.estimate_calls_per_step()  # with an executor's waste
        steps = min(steps, self.get_remaining_calls(sampler) / calls_per_step)
        row_count = max(int(steps // stride), 1)
        parts = target.joint_elements, select_monitored(target.swept), target.population.elements
        elements = np.concatenate(parts, axis=None)
        self.tables.append(sampler.run(row_count, stride, elements, is_adapting=True))
        self.step_count += row_count * stride
        self.remaining = max(self.remaining - row_count * stride, 0)
        sampler.measure_noise(1 + row_count * stride // 50)  # 2% more calls
        for adapter in self.adapters:
            adapter.update(sampler)

        self.is_done = self.get_remaining_calls(sampler) < MIN_WINDOW / 4 * calls_per_step
        if not self.remaining or (self.is_done and self.length - self.remaining >= MIN_WINDOW):
            self._close_window(sampler, elements, stride)
        return row_count * stride

    def _get_initial_length(self, sampler: Sampler) -> int:
        size = sampler.target.joint_elements.size * len(sampler.tuning.modes)
        is_swept = sampler.target.is_latent or not size
        return MIN_WINDOW if is_swept else self.config.initial_window + WINDOW_PER_ELEMENT * size

    def _close_window(self, sampler: Sampler, elements: np.ndarray, stride: int) -> None:
        table, self.tables = np.vstack(self.tables), []
        index = self.last_window.index + 1 if self.last_window else 0
        columns = table[:, FIRST_ELEMENT:], table[:, LOG_DENSITY], table[:, LOG_PRIOR]
        window = self.last_window = Window(len(table) * stride, index, elements, *columns)
        required = max([adapter.assess(sampler, window) for adapter in self.adapters])
        # Other step methods keep changing the conditional distribution, so adaptation continues.
        if window.length >= required and sampler.target.is_whole_model:
            self.is_done = True
            return
        for adapter in self.adapters:
            adapter.finalize(sampler, window)
        self.length = int(self.length * self.config.window_growth)
