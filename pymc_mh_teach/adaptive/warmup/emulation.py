"""Run the joint kernel on a surrogate instead of the model, which costs no call of a black box."""

import math
from copy import deepcopy
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...metropolis.sigma_schedule import get_optimal_rate
from ...metropolis.step import StepSizeTuner
from ..approximation.density import evaluate
from ..approximation.surrogate import get_jacobian
from ..kernels.cycle import FIRST_ELEMENT, LOG_DENSITY
from ..sampler import Sampler
from .autocorrelation import estimate_autocorr_times, standardize
from .step_sizes import INITIAL_SIGN_CHANGES, update_step_sizes

# The constants of this file were tuned on benchmarks/black_boxes.py and similar problems.
MOVE_PROBABILITIES = (0.4, 0.2, 0.3, 0.1)  # mostly local, to follow a ridge past the end of q
ROWS_PER_START, MIN_THIN = 100, 4
# Far from its points a surrogate can be arbitrarily high. So a chain stays where it is at most so
# much above all starts, and has at most this error, or this multiple of the starts' errors.
MAX_RISE, MAX_ERROR, MAX_ERROR_RATIO = 4.0, 2.5, 3.0


class Emulation(NamedTuple):
    draws: np.ndarray
    log_density: np.ndarray  # that they were drawn from
    ess: float

    def select(self, count: int, priorities: np.ndarray, rng: np.random.Generator) -> tuple:
        """Up to ``count`` draws, in proportion to their priorities, with their new log density."""
        probability = np.minimum(count * priorities / priorities.sum(), 1)
        is_selected = np.diff((np.cumsum(probability) + rng.random()) // 1, prepend=0) > 0
        return self.draws[is_selected], (self.log_density + np.log(probability))[is_selected]


def emulate_chains(
    sampler: Sampler, starts: np.ndarray, tempering: tuple[float, float], exploration: float
) -> Emulation:
    """A short chain from each start, which also tunes the local moves. See `JointChain.emulate`."""
    tuning, joint = sampler.tuning, sampler.target.joint_elements
    own = replace(
        tuning,
        rates=np.eye(tuning.rates.size)[-1],
        joint_probabilities=np.array(MOVE_PROBABILITIES),
        surrogate=tuning.surrogate._replace(acceptance=np.zeros(3)),
    )
    state = replace(deepcopy(sampler.state), rng=sampler.rng)
    emulator = Sampler(sampler.target, state, own, sampler.compiled)
    emulator.get_cycle(joint)
    rows = evaluate(emulator.get_approximation(), starts)
    levels = np.nan_to_num(rows.log_s + get_jacobian(rows.features.T), nan=-np.inf)
    max_error = np.fmax(MAX_ERROR + exploration / 2, MAX_ERROR_RATIO * np.median(rows.error))
    limits = levels.max() + MAX_RISE, max_error
    # The sd of a log density grows with the root of the dimension.
    gain = tempering[0] / math.sqrt(joint.size), tempering[1]
    emulator.joint_chain.emulation[:] = *gain, np.median(levels), exploration, *limits
    rate, tables = get_optimal_rate(joint.size), []
    tuner = StepSizeTuner(None, rate, max_size=1.0, sign_changes=INITIAL_SIGN_CHANGES)
    for start, log_s in zip(starts, np.fmax(rows.log_s - rows.error, -1e300), strict=True):
        emulator.position[joint], state.logp_terms[:] = sampler.round_integers(start), 0.0
        emulator.refresh(range(emulator.chain.prior_group_count))
        state.logp_terms[-1] = log_s - state.logp_terms.sum()
        thin = MIN_THIN + joint.size // 2
        tables.append(emulator.run(ROWS_PER_START, thin, joint, is_adapting=True))
        update_step_sizes(tuner, tuning.joint_step_sizes, emulator.joint_statistics, emulator)
    table = np.vstack(tables)
    draws = sampler.dequantize(table[:, FIRST_ELEMENT:])
    chains = standardize(draws).reshape(len(starts), ROWS_PER_START, -1)
    times = estimate_autocorr_times(np.vstack(list(chains - chains.mean(axis=1, keepdims=True))))
    return Emulation(draws, table[:, LOG_DENSITY], len(draws) / (times.mean() + 1 / 2))
