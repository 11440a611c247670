"""The sums that a kernel records about each move, for the warm-up to read."""

import numpy as np

from ...backend.jit import jitable
from ...kernel import Decision

STATISTICS = PROPOSALS, ALPHA, SQUARED_JUMP, LOG_DENSITY_RISE = range(4)


@jitable
def record_move(sums: np.ndarray, decision: Decision, squared_jump: float) -> None:
    sums[PROPOSALS] += 1
    if decision.alpha > 0:
        sums[ALPHA] += decision.alpha
        sums[SQUARED_JUMP] += decision.alpha * squared_jump
        sums[LOG_DENSITY_RISE] += decision.log_ratio if decision.accepted else 0.0
