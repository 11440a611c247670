"""The Metropolis-Hastings transition. Every sampler in the package runs this function."""

import math
from typing import NamedTuple, Protocol, TypeVar

from numpy.random import Generator

from .backend.jit import jitable

Point = TypeVar("Point")


class Chain(Protocol[Point]):
    """Stands on a point, and knows log p."""

    @property
    def position(self) -> Point: ...
    def log_density(self, candidate: Point) -> float: ...
    def current_log_density(self) -> float: ...
    def move_to(self, candidate: Point) -> None: ...


class Proposal(Protocol[Point]):
    """Draws a candidate x', and gives it with log q(x | x') - log q(x' | x)."""

    def draw(self, current: Point, rng: Generator) -> tuple[Point, float]: ...


class Decision(NamedTuple):
    """What one transition found, and what it did."""

    log_ratio: float
    log_hastings: float
    alpha: float
    u: float
    accepted: bool


@jitable  # plain Python, which Numba can also compile into a loop
def transition(chain: Chain[Point], proposal: Proposal[Point], rng: Generator) -> Decision:
    """Propose a candidate x' from the current point x, and move there with probability

                     p(x')   q(x | x')
    alpha = min( 1,  ----- * --------- )
                     p(x)    q(x' | x)

    where p is prior times likelihood, and q is the density of the proposal.
    """
    # 1. Propose. The Hastings term q(x | x') / q(x' | x) is 1 for a symmetric proposal.
    candidate, log_hastings = proposal.draw(chain.position, rng)

    # 2. Compare, in logs: far from the mode the densities themselves underflow to 0.
    log_ratio = chain.log_density(candidate) - chain.current_log_density()
    log_acceptance_ratio = log_ratio + log_hastings
    alpha = 0.0 if math.isnan(log_acceptance_ratio) else math.exp(min(0.0, log_acceptance_ratio))

    # 3. Decide. After a rejection the current point counts once more.
    u = rng.random()
    accepted = u < alpha
    if accepted:
        chain.move_to(candidate)

    return Decision(log_ratio, log_hastings, alpha, u, accepted)
