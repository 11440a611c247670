"""Convert a checkpoint of format 1 to the records of format 2, in memory.

Format 1 has one table, ``records``. Each is a JSON list of objects, which refer to earlier ones by
index. This file alone knows the names of their fields.
"""

import base64
import json
import zlib
from types import SimpleNamespace
from typing import Any

import numpy as np
from pymc import Model
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import ancestors

from ..adaptive.kernels.delayed_acceptance import get_log_margin
from ..adaptive.structure.target import NoEvidence
from ..model.evaluator import ChainState, Evaluator
from ..model.variables import drop_dim_names
from .chains import compute_cheap_log_density
from .checkpoint import Checkpoint, Record
from .identity import UNDO
from .job import Job, Request
from .records import GAUSSIAN, MAP, MIXTURE, Draws, encode_draws, encode_evaluations, encode_json

STATS = ["accepted", "alpha", "calls", "log_weight", "nan", "no_evidence", "proposed_log_weight"]
STATS += ["running_rate", "thin"]
INTEGER_STATS = {"calls": np.int64, "nan": np.int64, "no_evidence": np.int8, "thin": np.int64}
MAX_VALIDATED_DRAWS = 4000


def migrate_format_1(
    checkpoint: Checkpoint, identity: dict, model: Model, job: Job
) -> dict[str, list[Record]]:
    """It lacks the variables' definitions, so the current ones are adopted if its values agree."""
    query = "SELECT kind, checksum, content FROM records ORDER BY place"
    old: dict[str, list] = {kind: [] for kind in ("identity", "state", "evaluations", "draws")}
    contents = list(checkpoint.select_verified(query))
    try:
        for kind, content in contents:
            old[kind].append(_decode(content))
        if not contents:
            return {}
        (facts,), (state,) = old["identity"], old["state"]
        variables, deterministics, data, (offsets, _, parts), chains, search = dict(facts).values()
        identity = identity | {
            "variables": [[name, list(shape), dtype] for name, shape, dtype in variables],
            "Deterministics of a black box": deterministics,
            "number of black-box parts": len(parts),
            "chains": chains,
            "search": search,
        }
        new = _convert(state, old, offsets, parts, job) | {"identity": [encode_json(identity)]}
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise checkpoint.reject(f"its records of format 1 are damaged ({error!r})") from error
    if [name for name, *_ in variables] == [variable.name for variable in job.target.variables]:
        if data != _compute_data_checksums(model):
            raise checkpoint.reject("the data have changed", UNDO)
        if not _review_draws(new, job):
            raise checkpoint.reject("the model has changed, and excludes some of its draws", UNDO)
    return new


def _convert(state: Any, old: dict, offsets: list, parts: list, job: Job) -> dict[str, list]:
    def convert_evaluations(pairs: list) -> list[Record]:
        converted = []
        for (part, seed, position), answer in ((vars(r).values(), a) for r, a in pairs):
            part = parts.index(part) if part >= 0 else part
            if part < 0 or len(answer) == len(job.parts[part % len(job.parts)]):  # it is complete
                converted.append((Request(part, seed, position), answer))
        return encode_evaluations(converted)

    recent = [pair for batch in old["evaluations"] for pair in batch]
    finished = state.steps if state.is_warm else state.steps[:-1]
    progress = {"seed": state.seed, "is_warm": state.is_warm, "draws": state.draws}
    progress |= {"calls": state.calls + len(recent), "calls_per_draw": state.calls_per_draw}
    new = {
        "progress": [
            encode_json(progress | {"seconds": state.seconds, "messages": state.messages})
        ],
        "proposal": [_convert_tuning(step.chain.tuning) for step in finished],
        "chain": [_convert_chain(step, offsets, job) for step in finished],
        "draws": [_convert_draws(block, job) for block in old["draws"]],
        "probes": convert_evaluations(state.probes + recent[-1:]),
        "evaluations": convert_evaluations(state.probes + recent),
    }
    for step in state.steps[len(finished) :]:
        is_searched = step.warm_up.index >= len(step.warm_up.stages) - 1
        arrays = {"position": step.chain.position, "spent": step.chain.calls[-1]}
        new["warm_start"] = [
            _convert_tuning(step.chain.tuning) | arrays | {"is_searched": is_searched}
        ]
        new["unfinished_chain"] = [_convert_chain(step, offsets, job)]
    return new


def _convert_tuning(tuning: Any) -> Record:
    fitted, has_joint = tuning.fitted, bool(tuning.modes)
    record = {
        "thin": tuning.thin,
        "rates": np.append(tuning.rates[:-1], tuning.rates[-1] * has_joint),
        "step_sizes": tuning.sigma,
        "marginals": tuning.marginals,
        "joint_probabilities": fitted.move_probabilities if fitted else np.zeros(4),
        "joint_step_sizes": fitted.step_sizes if fitted else np.ones(4),
        "min_log_prior": np.full(1, -np.inf),
        "tail_levels": tuning.levels if tuning.levels.size else np.full(6, np.inf),
        "mode_weights": tuning.mode_weights,
    }
    for index, mode in enumerate(tuning.modes):
        parts = mode.gaussian, mode.approximation.maps, mode.approximation.mixture
        for names, part in zip((GAUSSIAN, MAP, MIXTURE), parts, strict=True):
            record |= {f"{n}_{index}": v for n, v in zip(names, vars(part).values(), strict=False)}
        record[f"parameter_count_{index}"] = mode.parameters
    return record


def _convert_chain(step: Any, offsets: list, job: Job) -> Record:
    chain, groups = step.chain, np.split(step.chain.rows, offsets[1:-1])
    is_expensive = np.isin(np.arange(len(groups)), job.groups)
    return encode_json(chain.rng) | {
        "position": chain.position,
        "cheap_log_density": np.sum([terms.sum() for terms in groups], where=~is_expensive),
        "expensive_terms": chain.rows[np.repeat(is_expensive, np.diff(offsets))],
        "is_noisy": np.isin(job.groups, chain.noisy_groups),
        "calls": chain.calls[:-1],
        "counts": np.array([step.proposals, step.accepted]),
    }


def _convert_draws(block: Any, job: Job) -> Record:
    columns = zip(STATS, np.moveaxis(block.stats, 2, 0), strict=True)
    stats = {
        f"mh_{name}": values.astype(INTEGER_STATS.get(name, float)) for name, values in columns
    }
    stats["mh_no_evidence"][:] = job.target.no_evidence
    return encode_draws(Draws(block.positions, stats, block.recorded))


def _review_draws(new: dict[str, list], job: Job) -> bool:
    """Whether the cheap terms allow the draws. Also derives what format 1 lacks."""
    target, log_priors = job.target, []
    evaluator = Evaluator(target, ChainState.create(target, np.random.default_rng(0)))
    for chain in new.pop("unfinished_chain", []):
        evaluator.set_point(chain["position"])
        if not np.isclose(compute_cheap_log_density(evaluator, job), chain["cheap_log_density"]):
            return False
    records = [*new["chain"], *new.get("warm_start", [])]
    draws = [np.vstack(list(block["positions"])) for block in new["draws"]]
    points = np.vstack([*draws, *(record["position"] for record in records)])
    for point in points[:: 1 + len(points) // MAX_VALIDATED_DRAWS]:
        evaluator.set_point(point)
        if not np.isfinite(compute_cheap_log_density(evaluator, job)):
            return False
        log_priors.append(evaluator.chain.current_log_prior())
    margin = get_log_margin(target.step_dim)
    for record in [*new["proposal"], *new.get("warm_start", [])]:
        record["min_log_prior"][0] = min(log_priors) - margin
    # Format 1 gave weight 0 to a proposal whose prior was that far below the current point's.
    for block in new["draws"] if np.ptp(log_priors) > margin and not target.no_evidence else ():
        block["mh_no_evidence"][:] = NoEvidence.BIASED_WEIGHTS
    return True


def _compute_data_checksums(model: Model) -> list[int]:
    observed = [drop_dim_names(model.rvs_to_values[rv]) for rv in model.observed_RVs]
    data = [leaf.data for leaf in ancestors(observed) if isinstance(leaf, Constant) and leaf.ndim]
    data += [v.get_value() for v in model.data_vars if isinstance(v, SharedVariable)]
    arrays = (item.toarray() if hasattr(item, "toarray") else np.asarray(item) for item in data)
    contents = (a.astype(float).tobytes() if a.dtype.kind in "biuf" else b"" for a in arrays)
    return sorted(map(zlib.crc32, contents))


def _decode(content: bytes) -> Any:
    objects: list[Any] = []

    def resolve(reference: Any) -> Any:
        return objects[reference[0]] if isinstance(reference, list) else reference

    for kind, value in json.loads(content):
        if kind in ("array", "scalar"):
            dtype, shape, order, text = value
            array = np.frombuffer(base64.b64decode(text), dtype).reshape(shape, order=order)
            value = array.copy(order) if kind == "array" else array.item()
        elif kind == "bytes":
            value = base64.b64decode(value)
        elif kind in ("list", "tuple"):
            value = list(map(resolve, value))
        elif kind != "generator":
            value = SimpleNamespace(**{name: resolve(item) for name, item in value.items()})
        objects.append(value)
    return objects[-1][0]
