"""Call a student's ``current -> next`` function: its arguments, its random numbers, its result."""

import inspect
import random
import threading
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator, RandomState

from ..model.variables import VariableSlice
from .scipy_proposals import get_value

_GLOBAL_RNG_LOCK = threading.RLock()


class UserFunction:
    """``function`` on the flat vector of ``variables``. It may ask for ``others`` by name."""

    def __init__(self, function: Any, variables: Sequence[VariableSlice], others: list) -> None:
        if coupled := [v.rv for v in variables if v.transform and not v.is_constrained]:
            raise ValueError(f"A transform couples the elements of {coupled}: use another step.")
        self.function, self.variables, self.names = function, variables, [v.name for v in variables]
        self.is_integer = np.repeat([v.is_integer for v in variables], [v.size for v in variables])
        try:
            parameters = (signature := inspect.signature(function)).parameters
        except ValueError as error:  # a partial with a keyword that the function does not take
            raise TypeError(f"Cannot call function: {error.__cause__ or error}.") from None
        required = [name for name, p in parameters.items() if p.default is p.empty]
        is_named = len(variables) > 1 and {*required[:1]} <= {*self.names} <= {*parameters}
        self.forms = ["named"] if is_named else ["dict", "array"] if variables[1:] else ["value"]
        self.requested = [name for name in required[1:] if name in others]
        self.takes_rng = "rng" in parameters
        keywords = dict.fromkeys(self.names * is_named + self.requested + ["rng"] * self.takes_rng)
        try:
            signature.bind(*([] if is_named else [None]), **keywords)
        except TypeError as error:
            advice = "Pass its other arguments by keyword, as in as_step(function, sigma=2)."
            raise TypeError(f"Cannot call function with {self.names}: {error}. {advice}") from None
        self.generators = _find_generators(function)

    def __call__(self, position: np.ndarray, rng: Generator, **others: Any) -> tuple:
        """Return the next value, the proposal, alpha and u. What was not returned is NaN."""
        errors, keywords = [], others | ({"rng": rng} if self.takes_rng else {})
        for form in self.forms:  # only a trial shows whether it expects a dict or an array
            values = {variable.name: get_value(variable, position) for variable in self.variables}
            current = {"value": values[self.names[0]], "dict": values, "array": position.copy()}
            positional, named = ([], values) if form == "named" else ([current[form]], {})
            try:
                iteration = self._parse(self.function(*positional, **named, **keywords))
                self.forms = [form]
                return iteration
            except Exception as error:
                values = {v.name: get_value(v, position) for v in self.variables}
                errors.append((_annotate_exception(error, values | others), error))
        raise max(errors, key=lambda pair: pair[0])[1]  # from the trial that reached the later line

    def _parse(self, result: Any) -> tuple:
        if isinstance(result, pd.DataFrame) and len(result) == 1:
            result = dict(zip(result.columns, result.to_numpy()[0], strict=True))
        if not (isinstance(result, Mapping | pd.Series) and "next_stop" in result):
            result = {"next_stop": result}
        if (next_stop := self._flatten(result["next_stop"])) is None:
            raise TypeError(
                f"function must return the next value of {self.names}, or (value, accepted), or a "
                f"dict or one-row table with it under 'next_stop'. Got {result['next_stop']!r}."
            )
        if not np.isfinite(next_stop).all() or (next_stop[self.is_integer] % 1).any():
            kind = "an integer" if self.is_integer.any() else "a finite number"
            raise ValueError(f"function returned {next_stop} for {self.names}, and must be {kind}.")
        proposal = self._flatten(result["proposal"]) if "proposal" in result else None
        alpha, u = (np.asarray(result.get(name), float).flat[0] for name in ("alpha", "u"))
        return next_stop, next_stop * np.nan if proposal is None else proposal, alpha, u

    def _flatten(self, value: Any) -> np.ndarray | None:
        """Return None unless ``value`` has one number for each element."""
        with suppress(LookupError, TypeError, ValueError):
            if isinstance(value, tuple) and len(value) > 1:
                first = self._flatten(value[:-1] if len(value) > 2 else value[0])
                if first is not None:  # (value, accepted)
                    return first if {*np.ravel(value[-1])} <= {0, 1} else None
            if isinstance(value, Mapping | pd.Series) and self.names[0] in value:
                value = [value[name] for name in self.names]
            parts = value if isinstance(value, tuple | list) else [value]
            return np.concatenate(parts, axis=None, dtype=float).reshape(self.is_integer.size)
        return None

    @contextmanager
    def seed_generators(self, rng: Generator) -> Iterator[None]:
        """Seed the generators that the function is likely to use, and then restore them."""
        generators = [generator for generator in self.generators if generator is not rng]
        sources = [getattr(generator, "bit_generator", generator) for generator in generators]
        with _GLOBAL_RNG_LOCK:
            states = [source.__getstate__() for source in sources]
            try:
                set_seed(generators, int(rng.integers(2**32)))
                yield
            finally:
                for source, state in zip(sources, states, strict=True):
                    source.__setstate__(state)


def set_seed(generators: list[Any], seed: int) -> None:
    for index, generator in enumerate(generators):
        if isinstance(generator, Generator):
            generator.bit_generator.state = type(generator.bit_generator)([seed, index]).state
        else:
            generator.seed((seed + index) % 2**32)


def _find_generators(function: Any) -> list[Any]:
    """The global generators, and NumPy's in a function's module, closure or keywords."""
    unwrapped = inspect.unwrap(getattr(function, "func", function))
    scope = {**getattr(unwrapped, "__globals__", {}), **getattr(function, "keywords", {})}
    with suppress(TypeError, ValueError):  # no Python function, or a cell that is still empty
        scope |= inspect.getclosurevars(unwrapped).nonlocals
    found = [value for value in scope.values() if type(value) in (Generator, RandomState)]
    return [np.random.rand.__self__, random.seed.__self__, *found]  # type: ignore[attr-defined]


def _annotate_exception(error: Exception, inputs: dict[str, Any]) -> float:
    """Add a note with the user's line and the inputs. Return the outermost line number."""
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename != __file__]
    own = [frame for frame in frames if frame.filename == frames[0].filename]
    location = f" in line {own[-1].lineno} of {own[-1].filename}, `{own[-1].line}`," if own else ""
    error.add_note(f"The function failed{location} with the input {inputs}.")
    return own[0].lineno or 0 if own else np.inf
