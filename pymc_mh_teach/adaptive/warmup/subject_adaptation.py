"""Fit the proposal of each subject of a population model to its draws."""

from dataclasses import dataclass, field

import numpy as np

from ..approximation.mixture import build_student_ts
from ..kernels.element_proposal import BACTRIAN_STEP_SIZE
from ..sampler import Sampler
from .windows import Adapter, Window

PSEUDO_DRAWS = 10  # heuristic: they shrink the correlations of a short window towards 0


@dataclass
class SubjectAdaptation(Adapter):
    draws: list[np.ndarray] = field(default_factory=list)

    def assess(self, sampler: Sampler, window: Window) -> float:
        tuning, elements = sampler.tuning, sampler.target.population.elements
        draws = window.draws[:, -elements.size :].reshape(-1, *elements.shape)
        # The first window holds the burn-in.
        self.draws = [*self.draws, draws] if window.index > 1 else [draws[len(draws) // 4 :]]
        draws = np.concatenate(self.draws)
        offsets = draws - draws.mean(axis=0)
        covariance = np.einsum("nsi,nsj->sij", offsets, offsets) / len(draws)
        diagonal = covariance * np.eye(elements.shape[1])
        covariance += PSEUDO_DRAWS / len(draws) * diagonal
        has_moved = (np.diagonal(covariance, axis1=1, axis2=2) > 0).all(axis=1)
        factors = tuning.subjects.factor.copy()
        factors[has_moved] = np.linalg.cholesky(covariance[has_moved])
        for old, new in zip(
            tuning.subjects, build_student_ts(draws.mean(axis=0), factors), strict=True
        ):
            old[:] = new  # which the kernel shares
        if not window.index:
            tuning.step_sizes[-len(elements) :][has_moved] = BACTRIAN_STEP_SIZE
        return 0.0
