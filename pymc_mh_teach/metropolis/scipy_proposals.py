"""Proposals that run as Python: a SciPy distribution, or a list of equally likely values."""

import math
from typing import Any

import numpy as np
from numpy.random import Generator

from ..model.variables import VariableSlice


class UniformChoice:
    """One of some values, each as likely as the others."""

    def __init__(self, values: Any) -> None:
        self.values = list(values)

    def rvs(self, random_state: Generator) -> Any:
        return self.values[int(random_state.random() * len(self.values))]

    def logpmf(self, value: Any) -> float:
        count = self.values.count(value)
        return math.log(count / len(self.values)) if count else -math.inf


def is_python_distribution(value: Any) -> bool:
    is_scipy = hasattr(value, "logpdf") or hasattr(value, "logpmf")
    return is_scipy or isinstance(value, list | tuple | range)


def get_value(variable: VariableSlice, position: np.ndarray) -> Any:
    """A variable's value as a user's function expects it: a number, or a new array."""
    value = np.array(position[variable.span], int if variable.is_integer else float)
    return value.reshape(variable.shape) if variable.shape else value.item()


class PythonProposal:
    """Draws one variable's candidate x', and derives log q(x | x') - log q(x' | x)."""

    def __init__(self, variable: VariableSlice, proposal: Any, start: np.ndarray) -> None:
        self.variable = variable
        self.function = (lambda _: proposal) if is_python_distribution(proposal) else proposal
        self._cache: dict[bytes, Any] = {}  # creating a SciPy distribution is slower than using it
        self._validate(self.get_distribution(start))

    def __call__(self, current: np.ndarray, _: object, output: np.ndarray, rng: Generator) -> None:
        """As a `Program`: write the candidate at its offset, and last the log Hastings term."""
        forward = self.get_distribution(current)
        self._cache = {current[self.variable.span].tobytes(): forward}
        output[self.variable.span] = _draw_from(forward, rng).ravel()
        with np.errstate(all="ignore"):
            try:
                log_backward = self.log_density(self.get_distribution(output), current)
            except (ValueError, LookupError, ArithmeticError):
                log_backward = math.nan  # a candidate outside the support may have no distribution
            output[-1] = log_backward - self.log_density(forward, output)

    def get_distribution(self, position: np.ndarray) -> Any:
        """That of the candidates from ``position``."""
        key = position[self.variable.span].tobytes()
        if key not in self._cache:
            result = self.function(get_value(self.variable, position))
            is_list = isinstance(result, list | tuple | range)
            self._cache[key] = UniformChoice(result) if is_list else result
        return self._cache[key]

    def log_density(self, distribution: Any, position: np.ndarray) -> float:
        log_q = distribution.logpmf if self.variable.is_integer else distribution.logpdf
        return float(np.sum(log_q(get_value(self.variable, position))))

    def _validate(self, distribution: Any) -> None:
        variable, prefix = self.variable, f"proposal for {self.variable.name!r}"
        if isinstance(distribution, UniformChoice) and (variable.shape or not distribution.values):
            raise ValueError(
                f"{prefix} is a list, which must hold at least one value and suits a single "
                "integer only, as in lambda k: [k - 1, k + 1]."
            )
        try:
            value = _draw_from(distribution, np.random.default_rng(0))
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"{prefix} cannot be drawn from at the model's initial point: {error} Give it "
                "valid parameters, as in st.norm(0, 1)."
            ) from error
        if value.size != variable.size:
            raise ValueError(
                f"{prefix} has shape {value.shape}, but the variable has shape {variable.shape}. "
                "Give its parameters that shape."
            )
        is_discrete = hasattr(distribution, "logpmf") and bool(np.all(value == np.round(value)))
        if is_discrete != variable.is_integer:
            expected = "discrete" if variable.is_integer else "continuous"
            example = "[x - 1, x + 1]" if variable.is_integer else "st.norm(x, 1)"
            raise ValueError(
                f"{prefix} draws values of another kind: the variable is {expected}. Use a "
                f"proposal such as lambda x: {example}."
            )


def _draw_from(distribution: Any, rng: Generator) -> np.ndarray:
    if hasattr(distribution, "rvs"):  # SciPy has two generations of distributions
        return np.asarray(distribution.rvs(random_state=rng))
    return np.asarray(distribution.sample(rng=rng))
