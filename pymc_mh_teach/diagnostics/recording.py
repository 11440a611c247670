"""Record the proposals and decisions of each kind of sampler, for plots in two dimensions."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
from pymc.blocking import DictToArrayBijection

from ..adaptive.kernels.sweep import run_sweeps
from ..adaptive.steps import AdaptiveMetropolis
from ..model.variables import PyMCPoint

TUNE = 1000


class Move(NamedTuple):
    line: np.ndarray  # from the current point to a candidate, as rows. HMC's is a trajectory.
    accepted: bool


class Recorder:
    """Warms a step up, and then runs it one transition at a time."""

    def __init__(self, step: Any, model: pm.Model, indices: list[int]) -> None:
        """``indices`` selects two of the model's elements, which are recorded constrained."""
        options = {"inputs": model.value_vars, "on_unused_input": "ignore", "mode": "FAST_COMPILE"}
        self.constrain = model.compile_fn(model.replace_rvs_by_values(model.free_RVs), **options)
        self.step, self.indices, self.call_count = step, indices, 0
        self.point = model.initial_point(step.rng.integers(2**30))
        for _ in range(TUNE):
            self.advance()
        step.stop_tuning()
        if isinstance(step, AdaptiveMetropolis):  # a warm-up with thin=1 would give a poorer fit
            self.step.evaluator.tuning.thin = 1

    def advance(self) -> dict[str, Any]:
        self.point, (stats,) = self.step.step(self.point)
        self.call_count = stats.get("mh_calls") or self.call_count + stats["n_steps"] + 1
        return stats

    def record_iteration(self) -> Iterator[Move]:
        evaluator = self.step.evaluator
        current = evaluator.position.copy()
        self.advance()
        accepted = bool(np.any(evaluator.position != current))
        end = evaluator.position if accepted else evaluator.candidate
        yield Move(self.project_positions(current, end), accepted)

    def project_points(self, *points: PyMCPoint) -> np.ndarray:
        values = [np.concatenate(self.constrain(point), axis=None) for point in points]
        return np.array(values, float)[:, self.indices]

    def project_positions(self, *positions: np.ndarray) -> np.ndarray:
        target = self.step.evaluator.target
        # A transform and its inverse would turn a proposal outside the support into NaN.
        if all(v.is_constrained or v.transform is None for v in target.variables):
            return np.array(positions)[:, self.indices]
        return self.project_points(*map(target.unflatten_point, positions))


class SweepRecorder(Recorder):
    """Runs sweeps without interweaving, and stands in for their proposal to see each candidate."""

    def record_iteration(self) -> Iterator[Move]:
        sampler = self.step.evaluator
        rates = np.array([not f.reparameterizations for f in sampler.target.families] + [0], float)
        kernel, current = sampler.build_sweep_kernel(), sampler.position.copy()
        self.proposal, self.is_independent = kernel.proposal, kernel.proposal.is_independent
        self.candidates: list[tuple[list[int], np.ndarray]] = []
        run_sweeps(kernel._replace(proposal=self, rates=rates), sampler.rng, 1)
        self.call_count = sampler.count_calls()
        for elements, values in self.candidates:
            candidate = current.copy()
            candidate[elements] = values
            accepted = bool(sampler.position[elements[0]] == values[0])
            yield Move(self.project_positions(current, candidate), accepted)
            current = candidate if accepted else current

    def draw_element(self, candidate: np.ndarray, element: int, *arguments: Any) -> Any:
        partner, log_hastings = self.proposal.draw_element(candidate, element, *arguments)
        self.candidates.append(([element, partner], candidate[[element, partner]]))
        return partner, log_hastings


class TrajectoryRecorder(Recorder):
    """Wraps the integrator of PyMC's own ``HamiltonianMC``."""

    def record_iteration(self) -> Iterator[Move]:
        integrator, points = self.step.integrator, [self.point]

        def record_leapfrog(step_size: float, state: Any) -> Any:
            state = type(integrator).step(integrator, step_size, state)
            points.append(DictToArrayBijection.rmap(state.q, points[0]))
            return state

        integrator.step = record_leapfrog
        accepted = bool(self.advance()["accepted"])
        yield Move(self.project_points(*points), accepted)
