"""The low-level operations that the sampling loops call, both as Python and compiled.

Numba compiles these explicit loops far sooner than their NumPy equivalents. Their order of
summation is fixed, so they round in compiled code exactly as they do in Python.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .jit import BoundLoop, Program, Programs, jitable


def call(program: Program, *arguments: object) -> None:
    """Call a compiled function. Compiled code calls it by its address."""
    program.function(*arguments)


@jitable
class Loops(NamedTuple):
    """Bound loops for another loop to call. Each is compiled on its own, and only where needed."""

    programs: Programs
    state_addresses: np.ndarray

    def run_loop(self, index: int, count: int) -> None:
        call(self.programs[index], self.state_addresses[index], count)

    @classmethod
    def create(cls, loops: Sequence[BoundLoop]) -> "Loops":
        addresses = np.array([loop.state_address for loop in loops], np.int64)
        return cls(Programs(loop.program for loop in loops), addresses)


def call_python(callback: Any) -> None:
    """Call an entry of `Callbacks`."""
    callback()


def check_interrupt() -> None:
    """Raise a pending KeyboardInterrupt. Python does so by itself; compiled code has to check."""


@jitable
def copy_range(source: np.ndarray, destination: np.ndarray, start: int, stop: int) -> None:
    source, destination = source[start:stop], destination[start:stop]
    for index in range(source.size):
        destination[index] = source[index]


@jitable
def copy(source: np.ndarray, destination: np.ndarray) -> None:
    for index in range(source.size):
        destination[index] = source[index]


@jitable
def compute_sum(values: np.ndarray) -> float:
    """Use four partial sums, so that the processor can overlap the additions."""
    first = second = third = fourth = 0.0
    remainder_start = values.size - values.size % 4
    for index in range(0, remainder_start, 4):
        first, second = first + values[index], second + values[index + 1]
        third, fourth = third + values[index + 2], fourth + values[index + 3]
    for index in range(remainder_start, values.size):
        first += values[index]
    return (first + second) + (third + fourth)


@jitable
def dot(left: np.ndarray, right: np.ndarray, length: int) -> float:
    """The dot product of the first ``length`` elements, in four partial sums."""
    first = second = third = fourth = 0.0
    remainder_start = length - length % 4
    for i in range(0, remainder_start, 4):
        first, second = first + left[i] * right[i], second + left[i + 1] * right[i + 1]
        third, fourth = third + left[i + 2] * right[i + 2], fourth + left[i + 3] * right[i + 3]
    for i in range(remainder_start, length):
        first += left[i] * right[i]
    return (first + second) + (third + fourth)
