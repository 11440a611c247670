"""Deliberately wrong acceptance rules, to show what the correct one is for. `tour` only."""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from ..backend.jit import jitable
from ..kernel import Decision, Proposal, transition
from ..model.chain import ModelChain
from .ledger import Ledger
from .step import record_transition

RULES = ("metropolis", "never", "always", "uphill", "no_hastings")
METROPOLIS, NEVER, ALWAYS, UPHILL, NO_HASTINGS = range(len(RULES))


@jitable
def compute_wrong_alpha(rule: int, log_ratio: float) -> float:
    if rule == ALWAYS:
        return 1.0
    if rule == UPHILL:
        return 1.0 if log_ratio > 0 else 0.0
    if rule == NO_HASTINGS and not math.isnan(log_ratio):
        return math.exp(min(0.0, log_ratio))
    return 0.0


@jitable
class ReadOnlyChain(NamedTuple):
    """Lets `transition` propose and compare, but ignores its decision."""

    chain: ModelChain
    position: np.ndarray

    def log_density(self, candidate: np.ndarray) -> float:
        return self.chain.log_density(candidate)

    def current_log_density(self) -> float:
        return self.chain.current_log_density()

    def move_to(self, candidate: np.ndarray) -> None:
        pass


@jitable
def run_wrong_rule(
    rule: int, chain: ModelChain, proposal: Proposal, ledger: Ledger, rng: Generator, count: int
) -> None:
    for iteration in range(count):
        correct = transition(ReadOnlyChain(chain, chain.position), proposal, rng)
        alpha, u = compute_wrong_alpha(rule, correct.log_ratio), correct.u
        decision = Decision(correct.log_ratio, correct.log_hastings, alpha, u, u < alpha)
        record_transition(ledger, iteration, chain.position, chain.candidate, decision)
        if decision.accepted:
            chain.move_to(chain.candidate)
