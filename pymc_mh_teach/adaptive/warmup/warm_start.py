"""Turn the draws of an earlier run into starts for a warm-up."""

import warnings
from copy import deepcopy
from typing import Any

import numpy as np
import pytensor
from pymc import Model
from pymc.initial_point import make_initial_point_fn
from scipy.cluster.vq import kmeans2, vq

from ...model.variables import PyMCPoint

CLUSTER_COUNT, RANDOM_COUNT, MAX_DRAWS = 8, 200, 2000  # heuristic


def select_warm_starts(idata: Any, model: Model) -> list[PyMCPoint]:
    """A draw from each cluster, then some others. A variable that it lacks gets its initval."""
    if idata is None:
        return []
    try:
        posterior = idata["posterior"]
        draws = {
            rv.name: posterior[rv.name].values for rv in model.free_RVs if rv.name in posterior
        }
    except (AttributeError, LookupError, TypeError):
        raise TypeError(
            f"warm_start must be a result of sampling, with a posterior group. Got {type(idata)}."
        ) from None
    shapes = model.eval_rv_shapes()
    draws = {
        name: values.reshape(-1, *values.shape[2:])
        for name, values in draws.items()
        if values.shape[2:] == tuple(shapes[name]) and values.size
    }
    if not draws:
        names = ", ".join(rv.name for rv in model.free_RVs)
        raise ValueError(
            f"warm_start has no draws of a variable of this model ({names}) in its present shape. "
            "Pass the result of a similar model, or leave warm_start out."
        )
    table = np.column_stack([values.reshape(len(values), -1) for values in draws.values()])
    stride = 1 + len(table) // MAX_DRAWS
    table = np.nan_to_num(table[::stride].astype(float))
    table = (table - table.mean(axis=0)) / (table.std(axis=0) + 1e-300)
    count = min(CLUSTER_COUNT, len(np.unique(table, axis=0)))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "One of the clusters is empty")
        centers, labels = kmeans2(table, count, minit="++", seed=0)
    rows = vq(centers[np.argsort(-np.bincount(labels))], table)[0]
    rows = np.append(rows, np.random.default_rng(0).permutation(len(table))[:RANDOM_COUNT]) * stride
    # As shared variables, so that one compiled function transforms all draws.
    overrides = {
        name: pytensor.shared(values[0], shape=values.shape[1:]) for name, values in draws.items()
    }
    compute_point, points = make_initial_point_fn(model=model, overrides=overrides), []
    for row in rows:
        for name, variable in overrides.items():
            variable.set_value(draws[name][row])
        points.append(deepcopy(compute_point(0)))
    return points
