"""From a run's draws to what ``pm.sample`` returns."""

import json
from collections.abc import Sequence
from typing import Any

import arviz as az
import numpy as np
import pymc as pm
from pymc.backends.base import MultiTrace
from pymc.backends.ndarray import NDArray
from pytensor.graph.basic import Variable

from ..adaptive.warmup.autocorrelation import select_monitored
from ..backend.program import Output, evaluate_program
from ..diagnostics.accuracy import compute_bulk_tail_ess, compute_r_hat
from ..model.data import Linker
from ..model.indexing import guard_indices
from ..model.rewriting import lower_graph
from ..model.supports import Kind
from ..model.target import Target
from ..model.variables import drop_dim_names
from .job import Job
from .records import Draws, Progress

ESS_SUBSET_SIZE = 32  # elements
MAX_R_HAT, MIN_ESS_PER_CHAIN, MIN_CHECKED_DRAWS = 1.01, 100, 100  # as in pm.sample
BATCH_COUNT, CHECKED_COUNT = 10, 2  # of each chain; of elements


def concat_draws(blocks: Sequence[Draws], max_count: int) -> Draws:
    def concat(parts: Sequence[np.ndarray]) -> np.ndarray:
        return np.concatenate(parts, axis=1)[:, :max_count]

    positions, stats, deterministics = zip(*blocks, strict=True)
    by_name = {name: concat([block[name] for block in stats]) for name in stats[0]}
    return Draws(concat(positions), by_name, list(map(concat, zip(*deterministics, strict=True))))


def compute_min_ess(blocks: Sequence[Draws], target: Target, target_ess: float) -> float:
    """Over all elements, if a subset of them reaches ``target_ess``; else over that subset."""

    def compute(elements: np.ndarray) -> float:
        columns = np.concatenate([block.positions[..., elements] for block in blocks], axis=1)
        # A discrete element can be certain. If it is only stuck, a warning says so.
        varies = (target.elements.kind[elements] <= Kind.ANGLE) | (np.ptp(columns, (0, 1)) > 0)
        return min(map(compute_bulk_tail_ess, np.moveaxis(columns, 2, 0)[varies]), default=1.0)

    subset = select_monitored(target.step_variables)
    subset = subset[:: -(-subset.size // ESS_SUBSET_SIZE) or 1]
    ess, is_all = compute(subset), subset.size == target.step_dim
    return ess if ess < target_ess or is_all else compute(np.arange(target.step_dim))


def describe_convergence(positions: np.ndarray, target: Target) -> list[str]:
    """PyMC's checks of R-hat and the ESS, on the elements whose batch means differ the most.

    On all elements, ArviZ would take longer than the sampling of a cheap model.
    """
    chain_count, length, dim = positions.shape
    if length < MIN_CHECKED_DRAWS:
        return [f"{length} draws of each chain are too few to check convergence."]
    batches = positions[:, length % BATCH_COUNT :].reshape(chain_count, BATCH_COUNT, -1, dim)
    scores = np.zeros(dim)
    for values in (batches, np.abs(batches - positions.mean(axis=(0, 1)))):  # location, and scale
        means = values.mean(axis=2)
        variance = np.einsum("cbde,cbde->e", offsets := values - means.mean(axis=(0, 1)), offsets)
        between = means.var(axis=(0, 1)) + means.mean(axis=1).var(axis=0) * BATCH_COUNT
        scores = np.maximum(scores, between / np.where(variance > 0, variance, np.inf))
    for element in np.argsort(-scores)[: min(CHECKED_COUNT, np.count_nonzero(scores))]:
        draws = positions[..., element]
        ess, r_hat = float(az.ess(draws)), compute_r_hat(draws)
        if r_hat > MAX_R_HAT or ess < MIN_ESS_PER_CHAIN * chain_count:
            return [
                f"{target.labels[element]!r} has an R-hat of {r_hat:.3f} and an ESS of {ess:.0f}. "
                f"Reliable estimates need at most {MAX_R_HAT}, and at least {MIN_ESS_PER_CHAIN} "
                "for each chain. Raise draws, or reparameterize the model."
            ]
    return []


def build_result(
    draws: Draws, job: Job, traced: Sequence[Variable], model: pm.Model, progress: Progress
) -> Any:
    """Through PyMC's own trace, which knows coords, transforms and observed data."""
    chain_count, length, _ = draws.positions.shape
    cheap = [value for value in traced if value not in job.deterministics]
    values = dict(zip(job.deterministics, draws.deterministics, strict=True))
    values |= zip(cheap, _compute_values(cheap, draws.positions, job.target, model), strict=True)
    layout = {
        "var_shapes": {value.name: values[value].shape[2:] for value in traced},
        "var_dtypes": {value.name: values[value].dtype for value in traced},
    }
    stats = draws.stats | {"mh_model_id": np.full((chain_count, length), job.target.model_id)}
    traces = []
    for chain in range(chain_count):
        # Filled at once. Recording it draw by draw would take longer than a cheap model's sampling.
        trace = NDArray(model=model, vars=traced, fn=NotImplemented, **layout)
        trace.setup(length, chain, [{"lp": float}])
        trace.samples = {value.name: values[value][chain] for value in traced}
        trace.draw_idx = length
        traces.append(trace)
    idata = pm.to_inference_data(MultiTrace(traces), model=model)
    template = idata["sample_stats"]["lp"].variable  # PyMC would build a DataArray for each stat
    idata["sample_stats"].update({name: template.copy(data=v) for name, v in stats.items()})
    for group in ("posterior", "sample_stats"):
        idata[group].attrs["sampling_time"] = progress.seconds
    idata["sample_stats"].attrs["warmup_calls"] = json.dumps(progress.stage_calls)
    return idata


def _compute_values(
    outputs: Sequence[Variable], positions: np.ndarray, target: Target, model: pm.Model
) -> list[np.ndarray]:
    """At each position. These are the sampled values, and what PyMC derives from them."""
    axes = positions.shape[:2]
    sampled = {
        v.value.name: positions[..., v.span].reshape(axes + v.shape).astype(v.value.dtype)
        for v in target.variables
    }
    if derived := [value for value in outputs if value.name not in sampled]:
        density, names = target.density, [value.name for value in derived]
        if (key := (*names, *model.deterministics)) not in density.traced:
            tensors = lower_graph(list(map(drop_dim_names, derived)))
            guarded = [guard_indices(tensor, [], density.analyze())[0] for tensor in tensors]
            density.traced[key] = density.prepare(guarded), target.build_function(derived)
        tensors, compute_one = density.traced[key]
        examples = list(map(np.asarray, compute_one(positions[0, 0].copy())))
        offsets = np.cumsum([0, *(example.size for example in examples)]).tolist()
        linker = Linker(density.analyze(), density.programs)
        program = linker.link(list(map(Output, tensors, offsets, np.diff(offsets).tolist())))
        points = positions.reshape(-1, target.model_dim)
        table = evaluate_program(program, points, linker.build_buffer(), offsets[-1])
        for name, example, values in zip(
            names, examples, np.hsplit(table, offsets[1:-1]), strict=True
        ):
            sampled[name] = values.reshape(axes + example.shape).astype(example.dtype)
    return [sampled[value.name] for value in outputs]
