"""Apply some kernels in turn, and record the draws. If each is invariant, so is their cycle."""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from ...backend.jit import Callbacks, jitable
from ...backend.primitives import Loops, call_python, copy
from ...model.chain import ModelChain

# A row of the table holds the chain's counters for that row, then these, and then the elements.
LOG_WEIGHT, PROPOSED_LOG_WEIGHT, ATTEMPTS = range(4, 7)
LOG_DENSITY, LOG_PRIOR, CALLS, FIRST_ELEMENT = range(7, 11)


class Cycle(NamedTuple):
    chain: ModelChain
    kernels: Loops
    rates: np.ndarray  # the mean count of each loop in one step
    after_step: Callbacks
    thin: np.ndarray  # steps for one row
    log_weights: np.ndarray  # see `JointKernel`
    elements: np.ndarray
    table: np.ndarray


@jitable
def run_cycle(cycle: Cycle, rng: Generator, row_count: int) -> None:
    chain = cycle.chain
    for row_index in range(row_count):
        row = cycle.table[row_index]
        cycle.log_weights[0], cycle.log_weights[1], cycle.log_weights[2] = math.nan, math.nan, 0.0
        for index in range(chain.counters.size):
            chain.counters[index] = 0.0
        for _ in range(cycle.thin[0]):
            for index in range(len(cycle.kernels.programs)):
                count = draw_count(cycle.rates[index], rng)
                if count:
                    cycle.kernels.run_loop(index, count)
            if cycle.after_step[0]:
                call_python(cycle.after_step[0])
        copy(chain.counters, row)
        copy(cycle.log_weights, row[LOG_WEIGHT:])
        row[LOG_DENSITY], row[LOG_PRIOR] = chain.current_log_density(), chain.current_log_prior()
        row[CALLS] = chain.count_calls()
        for column, element in enumerate(cycle.elements):
            row[FIRST_ELEMENT + column] = chain.point[element]


@jitable
def draw_count(rate: float, rng: Generator) -> int:
    """An integer with the mean ``rate``. It does not depend on the chain, so invariance holds."""
    return int(rate) if rate == int(rate) else int(rate + rng.random())
