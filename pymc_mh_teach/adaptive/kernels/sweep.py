"""The Metropolis-within-Gibbs kernel, which updates element by element.

A move changes one element, and perhaps its dependent elements. The moves of one block are
conditionally independent: no term of the log density depends on two of them. So all their
candidates can be evaluated at once, and then decided one by one.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from ...backend.jit import jitable
from ...backend.primitives import Loops, copy, copy_range
from ...kernel import transition
from ...model.chain import ModelChain, add_terms
from ..structure.blocks import Blocks
from .cycle import draw_count
from .delayed_acceptance import draw_first_stage, get_log_margin, get_log_pass_probability
from .element_proposal import ElementProposal
from .location_scale import LocationScaleMove
from .statistics import record_move

LOG_MARGIN = get_log_margin(1)
CURRENT, CANDIDATE = range(2)


@jitable
class SweepKernel(NamedTuple):
    """The arrays after ``location_scale`` have an entry for each move."""

    chain: ModelChain
    blocks: Blocks
    rates: np.ndarray  # of each family of moves: its mean number of updates in one sweep
    proposal: ElementProposal
    vector_proposals: Loops  # of the last families, whose moves draw several elements
    location_scale: LocationScaleMove
    partner: np.ndarray
    log_hastings: np.ndarray
    conditional: np.ndarray  # the move's log density at the CURRENT point and at the CANDIDATE
    is_accepted: np.ndarray
    counts: np.ndarray  # of its accepted proposals, and of all
    # For the warm-up.
    statistics: np.ndarray  # of the random-walk proposals, and of the independence proposals
    moments: np.ndarray  # of each element: an origin, then the sums of its offset's powers 0 to 2
    is_adapting: np.ndarray

    def update_block(self, block: int, rng: Generator) -> None:
        chain, blocks = self.chain, self.blocks
        moves = blocks.members[blocks.first_member[block] : blocks.first_member[block + 1]]
        self.draw_candidates(block, moves, rng)

        first, last = blocks.first_group[block], blocks.first_group[block + 1]
        needs_first_stage, has_accepted = chain.prior_group_count > 0, False
        for entry in range(first, last):
            if needs_first_stage and blocks.groups[entry] >= chain.prior_group_count:
                needs_first_stage = False
                self.delay_acceptance(moves, rng)
                if not self.revert_rejected(moves):
                    break
            self.add_group(entry)
            if not self.revert_rejected(moves):
                break

        for move in moves:
            element = blocks.element[move]
            value, jump = chain.point[element], chain.candidate[element] - chain.point[element]
            evaluated = EvaluatedMove(self.conditional[move], self.log_hastings[move], value)
            decision = transition(evaluated, evaluated, rng)
            if decision.accepted:
                self.copy_elements(move, chain.candidate, chain.point)
            else:
                self.copy_elements(move, chain.point, chain.candidate)
            self.is_accepted[move] = decision.accepted
            self.counts[move, 0] += decision.accepted
            self.counts[move, 1] += 1
            has_accepted |= decision.accepted
            chain.count_decision(decision)
            if self.is_adapting[0]:
                sums = self.statistics[move, self.proposal.is_independent[move]]
                record_move(sums, decision, jump * jump)
        if has_accepted:
            self.store_terms(blocks.runs[blocks.first_run[first] : blocks.first_run[last]])

    def draw_candidates(self, block: int, moves: np.ndarray, rng: Generator) -> None:
        blocks, candidate, family = self.blocks, self.chain.candidate, self.blocks.family[block]
        loop = family - (self.rates.size - 1 - len(self.vector_proposals.programs))
        if loop >= 0:
            self.vector_proposals.run_loop(loop, block)
        for move in moves:
            if loop < 0:
                result = self.proposal.draw_element(candidate, blocks.element[move], move, rng)
                self.partner[move], self.log_hastings[move] = result
            self.conditional[move, CURRENT] = self.conditional[move, CANDIDATE] = 0.0
        offsets = blocks.first_reparameterization
        for index in blocks.reparameterizations[offsets[block] : offsets[block + 1]]:
            self.location_scale.compute_parameters(index, self.chain.point, candidate)
            for move in moves:
                start, stop = blocks.first_dependent[move], blocks.first_dependent[move + 1]
                elements = blocks.dependents[start:stop]
                log_jacobian = self.location_scale.apply(index, family, elements, candidate)
                self.log_hastings[move] += log_jacobian

    def add_group(self, entry: int) -> None:
        """Evaluate a group, and add each of its terms to the move that it depends on."""
        chain, blocks, sums = self.chain, self.blocks, self.conditional
        chain.evaluate_group(blocks.groups[entry])
        # In the order of the terms, and not of the moves: a large model's do not fit the cache.
        for run in range(blocks.first_run[entry], blocks.first_run[entry + 1]):
            start, stop, move = blocks.runs[run, 0], blocks.runs[run, 1], blocks.runs[run, 2]
            old, new = sums[move, CURRENT], sums[move, CANDIDATE]
            sums[move, CURRENT] = add_terms(old, chain.logp_terms, start, stop)
            sums[move, CANDIDATE] = add_terms(new, chain.candidate_terms, start, stop)

    def delay_acceptance(self, moves: np.ndarray, rng: Generator) -> None:
        for move in moves:
            log_ratio = self.conditional[move, CANDIDATE] - self.conditional[move, CURRENT]
            forward = get_log_pass_probability(log_ratio, -LOG_MARGIN)
            gain = draw_first_stage(forward, get_log_pass_probability(-log_ratio, -LOG_MARGIN), rng)
            self.log_hastings[move] += gain
            if gain == -math.inf:
                self.conditional[move, CANDIDATE] = -math.inf

    def revert_rejected(self, moves: np.ndarray) -> bool:
        """Later terms must not see a value outside the support. Returns whether a move is left."""
        has_candidate = False
        for move in moves:
            if math.isfinite(self.conditional[move, CANDIDATE]):
                has_candidate = True
            else:
                self.copy_elements(move, self.chain.point, self.chain.candidate)
        return has_candidate

    def store_terms(self, runs: np.ndarray) -> None:
        """Those of the accepted moves."""
        terms, candidate_terms = self.chain.logp_terms, self.chain.candidate_terms
        for run in range(len(runs)):
            start, stop, is_accepted = runs[run, 0], runs[run, 1], self.is_accepted[runs[run, 2]]
            if stop - start == 1:  # a conditional move costs less than an unpredictable branch
                old, new = terms[start], candidate_terms[start]
                terms[start] = new if is_accepted else old
            elif is_accepted:
                copy_range(candidate_terms, terms, start, stop)

    def copy_elements(self, move: int, source: np.ndarray, destination: np.ndarray) -> None:
        """All those that a move changes."""
        blocks, partner = self.blocks, self.partner[move]
        destination[blocks.element[move]] = source[blocks.element[move]]
        destination[partner] = source[partner]
        for index in range(blocks.first_dependent[move], blocks.first_dependent[move + 1]):
            destination[blocks.dependents[index]] = source[blocks.dependents[index]]


@jitable
class EvaluatedMove(NamedTuple):
    """A move as `transition` sees it: both its chain and its proposal, evaluated in advance."""

    conditional: np.ndarray
    log_hastings: float
    position: float

    def draw(self, current: float, rng: Generator) -> tuple[float, float]:
        return current, self.log_hastings

    def log_density(self, candidate: float) -> float:
        return self.conditional[CANDIDATE]

    def current_log_density(self) -> float:
        return self.conditional[CURRENT]

    def move_to(self, candidate: float) -> None:
        """The sweep applies the decision, since a move can change several elements."""


@jitable
def run_sweeps(kernel: SweepKernel, rng: Generator, count: int) -> None:
    copy(kernel.chain.point, kernel.chain.candidate)
    for _ in range(count):
        for block, family in enumerate(kernel.blocks.family):
            for _ in range(draw_count(kernel.rates[family], rng)):
                kernel.update_block(block, rng)
        if not kernel.is_adapting[0]:
            continue
        for element in range(len(kernel.moments)):
            moments = kernel.moments[element]
            offset = kernel.chain.point[element] - moments[0]
            moments[1] += 1
            moments[2] += offset
            moments[3] += offset * offset
