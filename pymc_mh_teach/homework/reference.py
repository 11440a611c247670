"""The posterior that a sampler is compared with, and the wrong densities that faults lead to."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.replace import vectorize_graph

from ..adaptive.steps import AdaptiveMetropolis
from ..diagnostics.accuracy import compute_ess, get_element_draws
from ..diagnostics.exact import compute_exact_posterior
from ..diagnostics.posterior import LogPosterior

BATCH_COUNT = 500  # of nearly independent batches of draws, which give the standard errors
CHAIN_LENGTH = 15_000  # of two chains; a start can serve several calls
MIN_REFERENCE_ESS = 5 * BATCH_COUNT  # so that a batch spans five autocorrelation times
SD_INDICES = {"normal": -1, "lognormal": -1, "halfnormal": -1, "t": -1, "truncated_normal": 3}
CHUNK_SIZE = 1000  # points; each needs an array of the data's size


class ReferencePosterior(LogPosterior):
    """Exact for one parameter. For several, the draws come from `AdaptiveMetropolis`."""

    def __init__(self, model: pm.Model) -> None:
        super().__init__(model)
        self.slices = list(dict.fromkeys(self.variables))
        self.exact = compute_exact_posterior(self, self.start)

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Return ``count`` rows. Those of one batch are BATCH_COUNT rows apart."""
        if self.exact is None:
            batches = self._run_chains(rng).reshape(BATCH_COUNT, -1, self.start.size)
            return np.resize(batches.swapaxes(0, 1), (count, self.start.size))
        nodes, levels = self.exact.nodes, rng.random(count)
        if self.variables[0].is_integer:
            values = np.ceil(np.interp(levels, np.cumsum(self.exact.weights), nodes))
        else:
            values = np.interp(levels, self.exact.cdf(nodes), nodes)
        return np.resize(values[np.isfinite(self(values))], (count, 1))

    def _run_chains(self, rng: np.random.Generator) -> np.ndarray:
        if self.is_noisy() or any(v.name != v.rv.name for v in self.slices):
            raise ValueError("model has a noisy likelihood or a coupling transform. Use compare.")
        options = {"chains": 2, "cores": 1, "quiet": True, "compute_convergence_checks": False}
        with self.model:
            idata = pm.sample(CHAIN_LENGTH, step=AdaptiveMetropolis(), random_seed=rng, **options)
        draws = get_element_draws(idata, [v.rv.name for v in self.slices]).values()
        if any(np.ptp(x) and compute_ess(x) < MIN_REFERENCE_ESS for x in draws):
            raise ValueError("The reference chains for model mix too slowly. Use compare.")
        return np.stack(list(draws), axis=-1, dtype=float)

    def generate_wrong_densities(self, points: np.ndarray, is_multiplied: Any = False) -> Iterator:
        """Yield each fault that is valid MH for a wrong density, and that log density."""
        log_p, log_likelihood = self.evaluate(points)
        if np.any(is_multiplied):  # the Hastings term of a multiplicative proposal is x' / x
            yield "no_hastings", log_p - np.log(points).sum(axis=1, where=is_multiplied)
        yield "no_likelihood", log_p - log_likelihood
        yield "no_prior" if np.ptp(log_likelihood) else "always_accepts", log_likelihood
        yield "inverted_ratio", -log_p
        yield "log_ratio_as_probability", np.log(np.abs(log_p))  # log p(x') / log p(x)
        rows = pt.dmatrix()
        values = {v.rv: rows[:, v.span].reshape((-1, *v.shape)) for v in self.slices}
        values = {rv: value.astype(rv.dtype) for rv, value in values.items()}
        if changes := [*_derive_sd_effects(self.model, 2), *_derive_sd_effects(self.model, 0.5)]:
            output = vectorize_graph(pt.stack(changes), values) + pt.zeros_like(rows[:, :1])
            compute = pm.compile([rows], output, mode="FAST_COMPILE")
            chunks = np.array_split(points, len(points) // CHUNK_SIZE + 1)
            for change in np.vstack(list(map(compute, chunks))).T:
                yield "variance_for_sd", log_p + change


def _derive_sd_effects(model: pm.Model, power: float) -> list[pt.TensorVariable]:
    """The change of log p if one variable's sd, or each variable's, is raised to ``power``."""
    changes = []
    for rv in model.basic_RVs:
        if index := SD_INDICES.get(getattr(rv.owner.op, "name", "")):
            inputs = list(rv.owner.inputs)
            inputs[index] **= power
            wrong = rv.owner.op.make_node(*inputs).default_output()
            value = rv if rv in model.free_RVs else model.rvs_to_values[rv]
            logps = [pm.logp(dist, value, warn_rvs=False).sum() for dist in (wrong, rv)]
            changes.append(logps[0] - logps[1])
    return [*changes, sum(changes)] if changes else []
