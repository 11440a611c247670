"""The ledger: the log of every transition, with its current point, proposal and decision."""

from typing import NamedTuple

import numpy as np

from ..model.labels import Shapes
from ..model.target import Target
from ..step_method.stats import DECISION_COLUMNS

# Past this many numbers per draw, the ledger of a default run would take over 10 GB.
MAX_ENTRIES_PER_DRAW = 200_000


class Ledger(NamedTuple):
    """Each array has a row for each of the last transitions."""

    current: np.ndarray
    proposed: np.ndarray
    decisions: np.ndarray  # the DECISION_COLUMNS

    @classmethod
    def allocate(cls, row_count: int, step_dim: int) -> "Ledger":
        current, proposed = np.zeros((2, row_count, step_dim))
        return cls(current, proposed, np.zeros((row_count, len(DECISION_COLUMNS))))

    def get_stat_views(self, target: Target) -> list[tuple[str, np.ndarray]]:
        """Each is a view, since it only splits the last axis."""
        views = []
        for variable in target.step_variables:
            name, span, shape = variable.name, variable.span, (len(self.current), *variable.shape)
            views.append((f"mh_current_{name}", self.current[:, span].reshape(shape)))
            views.append((f"mh_proposal_{name}", self.proposed[:, span].reshape(shape)))
            views.append((f"mh_decision_{name}", self.decisions))
        return views


def get_ledger_shapes(target: Target, thin: int) -> Shapes:
    if thin * (2 * target.step_dim + len(DECISION_COLUMNS)) > MAX_ENTRIES_PER_DRAW:
        raise ValueError(
            f"With thin={thin} and {target.step_dim} elements, the ledger would exceed its limit "
            f"of {MAX_ENTRIES_PER_DRAW:,} numbers per draw. Lower thin, or pass ledger=False."
        )
    views = Ledger.allocate(thin, target.step_dim).get_stat_views(target)
    return {name: view.shape for name, view in views}
