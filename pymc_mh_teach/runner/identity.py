"""Decide whether a checkpoint was written for this very model."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor
from scipy import stats

from ..model.evaluator import ABSOLUTE_TOLERANCE, RELATIVE_TOLERANCE
from ..model.fingerprint import describe_model, find_changed_variables
from .checkpoint import Checkpoint
from .job import DETERMINISTICS, Answer, Evaluation, Job
from .workers import Workers

UNDO = "To resume, undo the change. To start again, choose another path or delete the file."
# A black box is evaluated again at its latest point, at the extremes of some elements, and at the
# nearest points where it was not finite. A noisy one is repeated at its latest points.
EXTREME_ELEMENT_COUNT, NON_FINITE_COUNT, NOISY_PROBE_COUNT, REPETITIONS = 16, 2, 16, 3
FALSE_ALARM_PROBABILITY = 1e-6


def build_identity(job: Job, model: pm.Model) -> dict[str, Any]:
    """The part of the record ``identity`` that describes the model, as JSON."""
    return {
        "variables": [[v.name, list(v.shape), v.value.dtype] for v in job.target.variables],
        "number of black-box parts": len(job.parts),
        "definitions": describe_model(model),
        "versions": [pm.__version__, pytensor.__version__],
    }


def validate_identity(checkpoint: Checkpoint, stored: dict, current: dict) -> None:
    for name, value in current.items():
        if name not in ("definitions", "versions") and stored[name] != value:
            raise checkpoint.reject(f"it has {name}: {stored[name]}, and this run {value}", UNDO)
    is_same_version = stored["versions"] == current["versions"]
    changed = find_changed_variables(stored["definitions"], current["definitions"], is_same_version)
    if changed:
        cause = f"the definition or the data of {', '.join(map(repr, changed))} have changed"
        raise checkpoint.reject(cause, UNDO)


def select_probes(
    evaluations: Sequence[Evaluation], latest_count: int = NOISY_PROBE_COUNT
) -> list[Evaluation]:
    """The evaluations that best show a change of a black box, in order, each reduced to its sum."""
    selected: list[int] = []
    for part in {request.part for request, _ in evaluations}:
        indices = np.flatnonzero([request.part == part for request, _ in evaluations])
        pairs = [pair for pair in evaluations if pair[0].part == part]
        points = np.array([np.frombuffer(request.position) for request, _ in pairs])
        is_finite = np.isfinite([_sum(answer) for _, answer in pairs])
        selected += list(indices[is_finite][-latest_count:])
        if part != DETERMINISTICS and is_finite.any():
            columns = points[is_finite, :EXTREME_ELEMENT_COUNT]
            selected += list(indices[is_finite][[*columns.argmin(axis=0), *columns.argmax(axis=0)]])
            distances = np.abs(points[~is_finite] - points[is_finite][-1]).sum(axis=1)
            selected += list(indices[~is_finite][np.argsort(distances)[:NON_FINITE_COUNT]])
    probes = (evaluations[index] for index in sorted(set(selected)))
    return [(request, [np.array([_sum(answer)])]) for request, answer in probes]


def validate_probes(checkpoint: Checkpoint, stored: Sequence[Evaluation], workers: Workers) -> None:
    """A black box has no definition to compare, so its stored values are computed again."""

    def evaluate(probes: Sequence[Evaluation]) -> np.ndarray:
        workers.job.clear_results()
        outcomes = dict(workers.evaluate([request for request, _ in probes]))
        for error in (outcome for outcome in outcomes.values() if isinstance(outcome, Exception)):
            cause = f"the model now raises {error!r} at a stored point"
            raise checkpoint.reject(cause, UNDO) from error
        return np.array([_sum(outcomes[request]) for request, _ in probes])  # type: ignore[arg-type]

    probes, noisy_parts = select_probes(stored, latest_count=1), set()
    for (request, answer), new in zip(probes, evaluate(probes), strict=True):
        if not is_close(old := _sum(answer), new) and request.part not in noisy_parts:
            same_part = [pair for pair in stored if pair[0].part == request.part]
            if not _is_noise([p for p in same_part if np.isfinite(_sum(p[1]))], evaluate):
                cause = f"a black box gave {old:.10g} at a stored point, and now gives {new:.10g}"
                raise checkpoint.reject(f"{cause}. Its code or its data have changed", UNDO)
            noisy_parts.add(request.part)


def _is_noise(evaluations: Sequence[Evaluation], evaluate: Any) -> bool:
    """Whether the stored values are exchangeable with new estimates that differ among themselves.

    If so, a stored value is the outlier at its point with probability 1 / (1 + REPETITIONS).
    """
    probes = evaluations[-NOISY_PROBE_COUNT:]
    repeated = [evaluate(probes) for _ in range(REPETITIONS)]
    if is_close(repeated[0], repeated[1]):
        return False
    values = np.nan_to_num([[_sum(answer) for _, answer in probes], *repeated], neginf=-1e300)
    deviations = np.abs(values - values.mean(axis=0))
    outlier_count = np.count_nonzero(deviations[0] > deviations[1:].max(axis=0))
    return stats.binom.sf(outlier_count - 1, len(probes), 1 / len(values)) > FALSE_ALARM_PROBABILITY


def is_close(old: Any, new: Any) -> bool:
    return np.allclose(old, new, RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE, equal_nan=True)


def _sum(answer: Answer) -> float:
    """Another version of PyMC can divide the same total into other terms."""
    values = np.concatenate(answer, axis=None)
    return -np.inf if np.isneginf(values).any() else float(values.sum())
