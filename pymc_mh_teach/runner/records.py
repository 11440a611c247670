"""Checkpoint format 2: the records' arrays, to and from the objects of a run.

The names in this file are the format, which ``docs/checkpoint-format.md`` describes. No class or
field name of the package is a part of it.
"""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ..adaptive.approximation.density import build_single_mode
from ..adaptive.approximation.gaussian import Gaussian
from ..adaptive.approximation.mixture import Mixture, build_student_ts
from ..adaptive.approximation.selection import ModeFit
from ..adaptive.approximation.surrogate import Surrogate
from ..adaptive.approximation.transport import TransportMaps
from ..adaptive.kernels.tuning import Tuning
from .checkpoint import Record
from .job import Evaluation, Request

# In the order of the fields of `Tuning`, `Gaussian`, `TransportMaps`, `Mixture` and `Surrogate`.
TUNING = ["rates", "step_sizes", "marginals", "joint_probabilities", "joint_step_sizes"]
TUNING += ["min_log_prior", "tail_levels"]
GAUSSIAN = ["mean", "cholesky"]
MAP = ["link", "is_nonlinear", "shift", "basis", "inverse_basis", "log_determinant"]
MAP += ["mean_coefficients", "scale_coefficients", "median", "width", "tail"]
MIXTURE = ["role", "log_weight", "location", "factor", "degrees_of_freedom", "inverse_factor"]
MIXTURE += ["log_constant"]
SURROGATE = [f"surrogate_{name}" for name in [*MAP, "work", "origin", "whitening", "knots"]]
SURROGATE += ["surrogate_coefficients", "surrogate_acceptance"]


@dataclass
class Progress:
    """The record ``progress``, as JSON."""

    seed: int
    is_warm: bool = False
    draws: int = 0  # of each chain
    calls: int = 0  # on the executor, before the pending evaluations
    calls_per_draw: float = 1.0  # of all chains together, in the last block
    seconds: float = 0.0
    messages: list[str] = field(default_factory=list)  # of the warm-up
    stage_calls: dict[str, int] = field(default_factory=dict)
    cut_budget: float | None = None  # the max_calls that cut the warm-up short
    diagnosis: list[str] | None = None  # of the draws, once they are complete


class Draws(NamedTuple):
    """Some kept draws of all chains. Each array has the axes (chain, draw, ...)."""

    positions: np.ndarray
    stats: dict[str, np.ndarray]
    deterministics: list[np.ndarray]  # those that need a black box


def encode_json(value: object) -> Record:
    return {"json": np.array(json.dumps(value))}


def decode_json(record: Record) -> Any:
    return json.loads(str(record["json"]))


def encode_draws(draws: Draws) -> Record:
    return {"positions": draws.positions, **draws.stats, **_number("value", draws.deterministics)}


def decode_draws(record: Record) -> Draws:
    stats = {name: values for name, values in record.items() if name.startswith("mh_")}
    # A block that was migrated from format 1 lacks these.
    stats.setdefault("mh_attempts", np.int64(~np.isnan(stats["mh_proposed_log_weight"])))
    stats["lp"] = record.get("lp", np.nan * stats["mh_alpha"])
    return Draws(record["positions"], stats, _get_numbered(record, "value"))


def encode_evaluations(evaluations: Iterable[Evaluation]) -> list[Record]:
    """One record for each part of the model."""
    by_part: dict[int, list[Evaluation]] = {}
    for request, answer in evaluations:
        by_part.setdefault(request.part, []).append((request, answer))
    return [
        {
            "part": part,
            "seeds": np.array([request.seed for request, _ in pairs], np.int64),
            "positions": np.array([np.frombuffer(request.position) for request, _ in pairs]),
            **_number("value", map(np.array, zip(*(answer for _, answer in pairs), strict=True))),
        }
        for part, pairs in by_part.items()
    ]


def decode_evaluations(records: Iterable[Record]) -> list[Evaluation]:
    return [
        (Request(int(record["part"]), int(seed), position.tobytes()), answer)
        for record in records
        for seed, position, *answer in zip(
            record["seeds"], record["positions"], *_get_numbered(record, "value"), strict=True
        )
    ]


def encode_tuning(tuning: Tuning) -> Record:
    thin, *arrays, subjects, modes, weights, surrogate = vars(tuning).values()
    record = {"thin": thin, "mode_weights": weights, **dict(zip(TUNING, arrays, strict=True))}
    record |= {"subject_means": subjects.center, "subject_choleskys": subjects.factor}
    record |= zip(SURROGATE, [*surrogate.maps, *surrogate[1:]], strict=True)
    for index, (gaussian, (maps, mixture, *_), parameters) in enumerate(modes):
        names = (*GAUSSIAN, *MAP, *MIXTURE, "parameter_count")
        values = (*gaussian, *maps[: len(MAP)], *mixture[: len(MIXTURE)], parameters)
        record |= {f"{name}_{index}": value for name, value in zip(names, values, strict=True)}
    return record


def decode_tuning(record: Record) -> Tuning:
    modes = []
    for index, parameters in enumerate(_get_numbered(record, "parameter_count")):
        gaussian, maps, mixture = (
            [np.array(record[f"{name}_{index}"]) for name in names]
            for names in (GAUSSIAN, MAP, MIXTURE)
        )
        component_count, dim = mixture[MIXTURE.index("location")].shape
        maps.append(np.ones((1, 3, 2 * dim + 1)))  # the last fields are work space
        mixture.append(np.zeros((component_count, 2, dim)))
        approximation = build_single_mode(TransportMaps(*maps), Mixture(*mixture))
        modes.append(ModeFit(Gaussian(*gaussian), approximation, float(parameters)))
    arrays = [np.array(record[name]) for name in TUNING]
    means = record.get("subject_means", np.zeros((0, 0)))  # format 1 has none
    subjects = build_student_ts(means, record.get("subject_choleskys", np.zeros((0, 0, 0))))
    tuning = Tuning(int(record["thin"]), *arrays, subjects, modes, np.array(record["mode_weights"]))
    if arrays := [np.array(record[name]) for name in SURROGATE if name in record]:
        count = len(TransportMaps._fields)
        tuning.surrogate = Surrogate(TransportMaps(*arrays[:count]), *arrays[count:])
    return tuning


def _number(name: str, arrays: Iterable[np.ndarray]) -> Record:
    return {f"{name}_{index}": array for index, array in enumerate(arrays)}


def _get_numbered(record: Record, name: str) -> list[np.ndarray]:
    count = sum(key.rpartition("_")[0] == name for key in record)
    return [record[f"{name}_{index}"] for index in range(count)]
