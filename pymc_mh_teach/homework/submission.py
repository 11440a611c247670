"""Run a student's function or step method for single iterations from given starts."""

import io
import re
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor

from ..metropolis.as_step import FunctionStep
from ..metropolis.scipy_proposals import get_value
from ..metropolis.user_function import UserFunction, set_seed
from .transitions import Transitions

STREAM_LENGTH = 64  # 32-bit words of each generator, in which the last uniform is searched for
TRIAL_COUNT = 60  # starts, for a comparison that needs no statistics
ROUND_TRIP_TOLERANCE = 1e-12  # relative, of a value that went through its transform and back


class Submission:
    """A function or a step. Call it inside ``wrapper.seed_generators``."""

    def __init__(self, sampler: Any, posterior: Any, rng: np.random.Generator) -> None:
        values = getattr(sampler, "vars", posterior.model.value_vars)
        if not set(values) <= set(posterior.model.value_vars):
            raise ValueError("The step samples variables of another model. Pass that as model=.")
        names = {value.name for value in values}
        self.is_updated = np.array([v.value.name in names for v in posterior.variables])
        others = {v.name: v for v in posterior.slices if v.value.name not in names}
        function = sampler.function if isinstance(sampler, FunctionStep) else sampler
        if not callable(function):
            function, others = _convert_step(sampler, posterior.model, rng), {}
        own = [variable for variable in posterior.slices if variable.name not in others]
        self.wrapper = UserFunction(function, own, list(others))
        self.columns = np.r_[*(variable.span for variable in own)]
        self.requested = [others[name] for name in self.wrapper.requested]
        self.posterior, self.rng, self.generators = posterior, rng, [*self.wrapper.generators, rng]
        self.warnings = io.StringIO()  # NumPy's, about floating point

    def __call__(self, start: np.ndarray, seed: int | None = None) -> tuple:
        """Return the next value, the proposal and alpha."""
        if seed is not None:
            set_seed(self.generators, seed)
        others = {v.name: get_value(v, start) for v in self.requested}
        after, proposal, alpha, own = start.copy(), start.copy(), np.nan, self.columns
        try:
            after[own], proposal[own], alpha, _ = self.wrapper(start, self.rng, **others)
        except ZeroDivisionError:  # Python's floats raise where NumPy's warn
            if np.exp(self.posterior(start)) > 0:
                raise
            self.warnings.write("underflow, and an invalid value in divide")
        return after, proposal, alpha

    def run(self, starts: np.ndarray, is_observed: bool) -> Transitions:
        """To observe a call, which takes longer, is to record its uniforms and its warnings."""
        seeds = self.rng.integers(2**32, size=len(starts)).tolist()
        with np.errstate(all="log" if is_observed else "ignore", call=self.warnings):
            rows = list(map(self._observe, starts, seeds) if is_observed else map(self, starts))
        unknown = np.full((len(starts), 3 * len(self.generators)), np.nan)
        columns = [*map(np.array, zip(*rows, strict=True)), unknown][:4]
        return Transitions.create(self.posterior, starts, *columns)

    def _draw_markers(self, start: np.ndarray, seed: int) -> tuple[tuple, list[float]]:
        """Make a call, and draw the next number of each generator, which shows its position."""
        return self(start, seed), [generator.random() for generator in self.generators]

    def _observe(self, start: np.ndarray, seed: int) -> tuple:
        """Also return the first and the last uniform of each generator. One of them may be u."""
        (result, markers), uniforms = self._draw_markers(start, seed), []
        set_seed(self.generators, seed)
        for generator, marker in zip(self.generators, markers, strict=True):
            data = (getattr(generator, "randbytes", None) or generator.bytes)(4 * STREAM_LENGTH)
            words = np.frombuffer(data, "<u4") / 2**32  # a uniform takes two, in either order
            uniforms += [words[0], words[1], words[np.abs(words - marker).argmin() - 2]]
        return *result, uniforms

    def count_lines(self, start: np.ndarray) -> int:
        """The Python lines that one call executes. Unlike its time, this cost is reproducible."""
        events, previous = [], sys.gettrace()
        sys.settrace(trace := lambda frame, event, _: events.append(event) or trace)  # type: ignore
        try:
            self(start)
        finally:
            sys.settrace(previous)
        return len(events)

    def has_underflowed(self) -> bool:
        text = self.warnings.getvalue()
        return "underflow" in text and bool(re.search("invalid value.* divide", text))

    def has_fixed_seed(self, sample: Transitions) -> bool:
        """Whether it resets a known generator, or else decides without any new random number."""
        starts = sample.before[:TRIAL_COUNT]
        first, second = (self._draw_markers(starts[0], seed)[1] for seed in (1, 99))
        # Between two values, a proposal need not be random.
        is_random = len(np.unique(sample.before)) > 2 and 0 < sample.has_moved.mean() < 1
        is_repeated = (np.array_equal(self(x)[0], self(x)[0]) for x in starts)
        return bool(np.equal(first, second).any() or (is_random and all(is_repeated)))

    def is_random_walk(self, starts: np.ndarray) -> bool:
        """Whether a seed gives the same proposed increment from any start."""
        steps = ([self(x, i)[1] - x for x in starts[i : i + 2]] for i in range(TRIAL_COUNT))
        return all(np.allclose(first, second, atol=0) for first, second in steps)

    def find_multiplied_columns(self, starts: np.ndarray) -> np.ndarray:
        """Mark the parameters that a seed usually moves by the same factor from any start."""
        pairs = [[self(x, i)[0] / x for x in starts[i : i + 2]] for i in range(TRIAL_COUNT)]
        first, second = np.swapaxes(pairs, 0, 1)
        is_move = (first != 1) & (second != 1)
        return np.mean(np.isclose(first, second, rtol=1e-9), axis=0, where=is_move) > 0.5


def _convert_step(step: Any, model: pm.Model, rng: np.random.Generator) -> Callable:
    """Return one draw of a PyMC step method, without tuning, as a function in constrained space."""
    rvs, names = model.free_RVs, [value.name for value in model.value_vars]
    transforms = {rv: model.rvs_to_transforms[rv] for rv in rvs}
    values = [t.forward(rv, *rv.owner.inputs) if t else rv for rv, t in transforms.items()]
    compile_graph = partial(pytensor.function, mode="FAST_COMPILE", allow_input_downcast=True)
    forward = compile_graph(rvs, values)
    backward = compile_graph(model.value_vars, model.replace_rvs_by_values(rvs))
    step.setup_chain(rng, 0, sys.maxsize) if hasattr(step, "setup_chain") else step.set_rng(rng)
    step.stop_tuning()

    def run_step(current: Any) -> np.ndarray:
        before = list(current.values()) if len(rvs) > 1 else [current]
        point, _ = step.step(dict(zip(names, forward(*before), strict=True)))
        x, y = (np.concatenate(v, axis=None) for v in (before, backward(*map(point.get, names))))
        return np.where(abs(x - y) <= ROUND_TRIP_TOLERANCE * abs(x), x, y)

    return run_step
