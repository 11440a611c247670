"""The joint kernel: one candidate for many elements at once, and one decision."""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from ...backend.jit import jitable
from ...backend.primitives import Loops, compute_sum, copy
from ...kernel import Decision, transition
from ...model.chain import ModelChain
from .delayed_acceptance import draw_first_stage, get_log_pass_probability
from .joint_proposal import INDEPENDENT, JointProposal
from .statistics import PROPOSALS, record_move
from .tail import JointChain

MAX_JUMP = 3.0  # in sds, so that one jump into a tail does not dominate a move's efficiency
MAX_ATTEMPTS = 200  # bounds the time of a proposal that the prior hardly ever lets pass
CURRENT, PROPOSED, ATTEMPTS = range(3)


@jitable
class JointKernel(NamedTuple):
    """To `transition` it is a proposal: a `JointProposal` under delayed acceptance."""

    proposal: JointProposal
    chain: ModelChain
    latent: Loops  # takes a latent block along with the candidate, if there is one
    latent_log_hastings: np.ndarray
    log_margin: float  # log K of `delayed_acceptance`
    min_log_prior: np.ndarray  # its threshold for independence proposals
    log_pass: np.ndarray  # log a of the last candidate
    # For the evidence: log p - log q at a draw's first point, and at its first independence
    # proposal. There q includes the probability of passing delayed acceptance. Last, the
    # number of draws from q that this proposal took.
    log_weights: np.ndarray
    # For the warm-up.
    is_adapting: np.ndarray
    statistics: np.ndarray  # of each move
    scales: np.ndarray  # the sd of each element within a mode
    proposed: np.ndarray  # independence proposals, each followed by its log p and log q

    def draw(self, current: np.ndarray, rng: Generator) -> tuple[np.ndarray, float]:
        proposal, attempts = self.proposal, 0
        # Whether an independence proposal passes is independent of the chain, so it is redrawn.
        can_redraw = proposal.probabilities[INDEPENDENT] == 1 and not proposal.is_local[0]
        while True:
            candidate, log_hastings = proposal.draw(current, rng)
            if len(self.latent.programs) and log_hastings > -math.inf:
                self.latent.run_loop(0, 1)
                log_hastings += compute_sum(self.latent_log_hastings)
            gain = self.draw_prior_stage(candidate, rng) if self.chain.prior_group_count else 0.0
            attempts = proposal.attempt_count[0] = attempts + proposal.attempt_count[0]
            if gain > -math.inf:
                return candidate, log_hastings + gain
            if not can_redraw or attempts > MAX_ATTEMPTS:
                candidate[0] = math.nan  # which the chain rejects without evaluation
                return candidate, gain

    def draw_prior_stage(self, candidate: np.ndarray, rng: Generator) -> float:
        old = self.chain.current_log_prior()
        new = self.chain.evaluate_groups(candidate, self.chain.prior_group_count)
        forward, backward = old - self.log_margin, new - self.log_margin
        if self.proposal.last_move[0] == INDEPENDENT:
            forward = backward = self.min_log_prior[0]
        self.log_pass[0] = get_log_pass_probability(new, forward)
        return draw_first_stage(self.log_pass[0], get_log_pass_probability(old, backward), rng)

    def record_proposal(self, old_log_density: float, decision: Decision) -> None:
        cache, row = self.proposal.cache, 1 - self.proposal.current_row[0]
        move, count = self.proposal.last_move[0], int(self.statistics[INDEPENDENT, PROPOSALS])
        if move == INDEPENDENT:
            log_p = old_log_density + decision.log_ratio
            log_q = self.proposal.get_log_q(row) + self.log_pass[0]
            if not log_p > -math.inf:  # NaN too
                log_p, log_q = -math.inf, 0.0
            if math.isnan(self.log_weights[PROPOSED]):
                self.log_weights[PROPOSED] = log_p - log_q
                self.log_weights[ATTEMPTS] = self.proposal.attempt_count[0]
            if self.is_adapting[0] and count < len(self.proposed):
                copy(cache.points[row], self.proposed[count])
                self.proposed[count, -2], self.proposed[count, -1] = log_p, log_q
        if self.is_adapting[0]:
            squared_jump = 0.0
            for i in range(self.scales.size):
                jump = min(abs(cache.points[1, i] - cache.points[0, i]) / self.scales[i], MAX_JUMP)
                squared_jump += jump * jump
            record_move(self.statistics[move], decision, squared_jump)


@jitable
def run_joint(kernel: JointKernel, restricted: JointChain, rng: Generator, count: int) -> None:
    chain, proposal, extra_steps = kernel.chain, kernel.proposal, 0
    while count or extra_steps:
        log_density, log_prior = chain.current_log_density(), chain.current_log_prior()
        is_first = math.isnan(kernel.log_weights[CURRENT])
        if is_first:
            proposal.clear_cache()  # so that a draw depends on the chain's state alone
        proposal.is_local[0] = extra_steps > 0
        if not extra_steps:
            restricted.level[0] = -math.inf
        decision = transition(restricted, kernel, rng)
        chain.count_decision(decision)
        if is_first:
            log_q = proposal.get_log_q(proposal.current_row[0])
            log_q += get_log_pass_probability(log_prior, kernel.min_log_prior[0])
            kernel.log_weights[CURRENT] = log_density - log_q
        kernel.record_proposal(log_density, decision)
        if extra_steps:
            extra_steps -= 1
        else:
            count -= 1
            if restricted.levels[0] < math.inf:
                extra_steps = restricted.select_level(decision.accepted, rng)
