"""The joint proposal of `AdaptiveMetropolis`: four moves, built on an approximation q.

INDEPENDENT  An independence proposal: a draw from q. It is what jumps between modes.
CRANK_NICOLSON  Keep a part of the offset from a nearby component's center, and redraw the rest.
    The step is reversible for q, so its Hastings term is that of an independence proposal, yet it
    is local (Tran, Pitt and Kohn 2016).
RANDOM_WALK  A step with the covariance of a nearby component. It still works where q is wrong.
RADIAL  Scale the offset from that center by a random factor, which quickly leaves a tail that q
    underestimates.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from ...backend.jit import jitable
from ...backend.primitives import copy
from ..approximation.density import Approximation, Evaluations
from ..approximation.mixture import draw_category

MOVES = INDEPENDENT, CRANK_NICOLSON, RANDOM_WALK, RADIAL = 0, 1, 2, 3
STEP_SIZE_JITTER = 0.5  # the sd of a log step size; varied steps enter funnels and tails
MIN_LOG_TAIL_STEP = -2.3  # down to a tenth of the tuned step: a tail can be far thinner than q
RADIAL_STEP_SIZE = 0.35  # the sd of the log factor: from 5 sds out, a step of about 2


@jitable
class JointProposal(NamedTuple):
    """Select one of the moves at random, and apply it to all joint elements at once."""

    approximation: Approximation
    probabilities: np.ndarray  # of each move
    step_sizes: np.ndarray
    elements: np.ndarray  # their indices in the position
    is_integer: np.ndarray
    candidate: np.ndarray
    cache: Evaluations  # two rows: the current point, and the last candidate
    current_row: np.ndarray
    last_move: np.ndarray
    attempt_count: np.ndarray  # the draws from q that the last candidate took
    is_local: np.ndarray  # whether to select only local moves, with shorter steps; see `tail`

    def draw(self, current: np.ndarray, rng: Generator) -> tuple[np.ndarray, float]:
        old, cache = self.find_current_row(current, rng), self.cache
        new = 1 - old
        move = self.last_move[0] = self.select_move(rng)
        weights = self.approximation.mixture.log_weight
        self.attempt_count[0] = 0
        while True:
            k = draw_category(
                weights if move == INDEPENDENT else cache.log_responsibility[old], rng
            )
            mode, log_jacobian = self.approximation.mode_of[k], self.draw_z(old, move, k, rng)
            self.approximation.evaluate_row(cache, new, mode)
            self.attempt_count[0] += 1
            log_pass = cache.log_pass[new] if move == INDEPENDENT else 0.0  # see `Surrogate`
            if log_pass == 0 or rng.random() < math.exp(log_pass):
                break

        if not self.write_candidate(current, new):
            return self.candidate, -math.inf  # proposing the current point is no acceptance
        if move == INDEPENDENT:
            return self.candidate, self.get_log_q(old) - self.get_log_q(new)
        if move == CRANK_NICOLSON:
            return self.candidate, cache.logpdf[old] - cache.logpdf[new]
        log_hastings = cache.log_responsibility[new, k] - cache.log_responsibility[old, k]
        log_hastings += cache.log_jacobian[new, mode] - cache.log_jacobian[old, mode]
        return self.candidate, log_hastings + log_jacobian

    def get_log_q(self, row: int) -> float:
        """The density of drawing a row's point from q, and of passing it."""
        return self.cache.logpdf[row] + self.cache.log_pass[row]

    def select_move(self, rng: Generator) -> int:
        remainder = rng.random()
        if self.is_local[0]:
            return CRANK_NICOLSON + int(remainder * (len(MOVES) - 1))
        for move in range(RADIAL):
            remainder -= self.probabilities[move]
            if remainder < 0:
                return move
        return RADIAL

    def draw_z(self, row: int, move: int, k: int, rng: Generator) -> float:
        """Fill the other row's z by a move around component k. Returns that move's log Jacobian."""
        mixture, mode = self.approximation.mixture, self.approximation.mode_of[k]
        z, new_z, center = self.cache.z[row, mode], self.cache.z[1 - row, mode], mixture.center[k]
        # For the axial component, the only reversible step is a new draw.
        if move == INDEPENDENT or (move == CRANK_NICOLSON and mixture.is_axial(k)):
            mixture.sample_component(k, new_z, rng)
            return 0.0
        step = self.step_sizes[move] * math.exp(STEP_SIZE_JITTER * rng.standard_normal())
        if self.is_local[0]:
            step *= math.exp(MIN_LOG_TAIL_STEP * rng.random())
        log_factor, contraction, noise_sd = 0.0, 1.0, step
        if move == RADIAL:
            log_factor = RADIAL_STEP_SIZE * step * rng.standard_normal()
            contraction, noise_sd = math.exp(log_factor), 0.0
        elif move == CRANK_NICOLSON:
            # A Student-t is a Gaussian of random variance. Draw that variance, given the point.
            degrees, angle = mixture.degrees_of_freedom[k], min(step, math.pi / 2)
            variance = (degrees + self.cache.distance[row, k]) / rng.chisquare(degrees + z.size)
            contraction, noise_sd = math.cos(angle), math.sin(angle) * math.sqrt(variance)
        for i in range(z.size):
            new_z[i] = z[i] + (contraction - 1) * (z[i] - center[i])
        if move != RADIAL:
            mixture.add_noise(k, noise_sd, new_z, rng)
        return z.size * log_factor

    def find_current_row(self, current: np.ndarray, rng: Generator) -> int:
        """q is evaluated at the current point only if that is in neither row of the cache."""
        row, points = self.current_row[0], self.cache.points
        is_in_row = is_in_other_row = True
        for i, element in enumerate(self.elements):
            is_in_row &= not self.is_integer[i] and current[element] == points[row, i]
            is_in_other_row &= not self.is_integer[i] and current[element] == points[1 - row, i]
        if is_in_other_row and not is_in_row:
            self.current_row[0] = 1 - row
        elif not is_in_row:
            for i, element in enumerate(self.elements):
                # Dequantization: an integer n stands for the real numbers that round to n.
                points[row, i] = current[element] + (
                    rng.random() - 0.5 if self.is_integer[i] else 0
                )
            self.approximation.evaluate_row(self.cache, row, -1)
        return self.current_row[0]

    def clear_cache(self) -> None:
        """A cached candidate was mapped from its z, which rounds unlike the map to z."""
        self.cache.points[0, 0] = self.cache.points[1, 0] = math.nan

    def write_candidate(self, current: np.ndarray, row: int) -> bool:
        """Returns whether there is a candidate, and it differs from the current point."""
        copy(current, self.candidate)
        point, differs = self.cache.points[row], False
        if not math.isfinite(self.cache.logpdf[row]):
            point[0] = self.candidate[0] = math.nan  # which the chain rejects without evaluation
            return False
        for i, element in enumerate(self.elements):
            self.candidate[element] = np.rint(point[i]) if self.is_integer[i] else point[i]
            differs = differs or self.candidate[element] != current[element]
        return differs
