"""Declare a step's stats to PyMC."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from pymc.stats.convergence import SamplerWarning

from ..model.labels import Shapes

COMMON_STATS = {
    **dict.fromkeys(["mh_accepted", "mh_alpha", "mh_running_rate"], np.float64),
    **dict.fromkeys(["mh_nan", "mh_calls", "mh_thin", "mh_model_id"], np.int64),
}
DECISION_COLUMNS = ("log_ratio", "log_hastings", "alpha", "u")


@dataclass(frozen=True)
class ArrayType:
    """PyMC's default trace ignores a stat's declared shape, but honors a dtype that has one."""

    dtype: np.dtype

    def __ne__(self, other: object) -> bool:
        # PyMC asks this of two steps that write one stat, and its own error gives no cause.
        if self == other:
            return False
        raise ValueError(
            "Two MetropolisHastings steps sample one variable with different thin, so their "
            "ledgers do not fit together. Give them one thin, or pass ledger=False to one of them."
        )


def declare_stats(scalars: Mapping[str, type], arrays: Shapes) -> tuple[dict, list[dict]]:
    """The values of ``stats_dtypes_shapes`` and ``stats_dtypes``."""
    scalars = {**COMMON_STATS, **scalars}
    with_shapes = {
        **{name: (dtype, []) for name, dtype in scalars.items()},
        **{name: (np.float64, list(shape)) for name, shape in arrays.items()},
        "warning": (SamplerWarning, None),
    }
    array_types = {name: ArrayType(np.dtype((np.float64, shape))) for name, shape in arrays.items()}
    return with_shapes, [{**scalars, **array_types, "warning": SamplerWarning}]
