"""The optima that a search has found, and how to tell a new one from those."""

import math
from dataclasses import dataclass, field

import numpy as np
from pymc.step_methods.state import DataClassState
from scipy.special import logsumexp

from ..approximation.gaussian import Gaussian
from ..kernels.delayed_acceptance import get_log_margin
from ..sampler import LogDensity
from .config import MAX_LOG_DENSITY_LOSS
from .laplace import estimate_boundary_widths, fit_laplace, rescale_axes
from .optimization import Optimizations, estimate_robust_sd

MAX_MODES = 64  # each adds to the time of a transition
NEGLIGIBLE_LOG_MASS = 12.0  # a weight of 1e-4, with a margin for a Laplace approximation's error
# Optima further below the best get their Laplace approximation last, as a better one may appear.
IMMEDIATE_FIT_DEFICIT = 2.0
LOW_BARRIER = 2.0  # in log density; a local move crosses it within a few steps
PLATEAU_DISTANCE = 100.0  # sds; nearer mass is found by the heavy tails of a mode's own proposal
# Fractions of a chord, from multiples of the golden ratio: no regular grid of peaks hits them all.
CHORD_FRACTIONS = np.arange(1, 9)[:, None] * 0.618 % 1


@dataclass
class Optimum(DataClassState):
    gaussian: Gaussian  # with triangular axes
    log_density: float  # at the center
    is_fitted: bool  # whether the axes are a Laplace approximation's, and not the optimizer's
    is_initial: bool = False
    is_separate: bool = True  # or only a low barrier parts it from another, as on a curved ridge
    hit_count: int = 1  # the optimizations that ended here

    @property
    def log_mass(self) -> float:
        return self.log_density + np.log(np.diag(self.gaussian.axes)).sum()

    def contains(self, points: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Whether each point lies in this optimum's bulk, with a log density that fits there."""
        limit = 2 * points.shape[1] + 2  # twice the mean squared distance of a Gaussian's draws
        is_inside = (values < self.log_density + 1) & (values > self.log_density - limit)
        if is_inside.any():
            is_inside &= np.square(self.gaussian.whiten(points)).sum(axis=1) < limit
        return is_inside


@dataclass
class Optima(DataClassState):
    found: list[Optimum] = field(default_factory=list)

    def count_separate(self) -> int:
        return sum(optimum.is_separate for optimum in self.found)

    def get_modes(self) -> list[Optimum]:
        """Those whose posterior mass may matter, the largest first."""
        modes = sorted((o for o in self.found if o.is_fitted), key=lambda o: -o.log_mass)
        return [o for o in modes if o.log_mass >= modes[0].log_mass - NEGLIGIBLE_LOG_MASS]

    def get_highest(self, count: int) -> list[Optimum]:
        return sorted(self.found, key=lambda optimum: -optimum.log_density)[:count]

    def add_optimizations(
        self, results: Optimizations, prior_sd: np.ndarray, log_density: LogDensity
    ) -> None:
        for index in np.argsort(-results.log_density):
            point, value, axes, has_converged = (column[index] for column in results)
            if not has_converged and value < self.get_highest(1)[0].log_density:
                continue
            containing = (o for o in self.get_modes() if o.contains(point[None], value[None]))
            same, barrier = next(containing, None), 0.0
            if same is None:
                same, barrier = self._find_barrier(point, value, prior_sd, log_density)
            if same and barrier < 1:
                same.hit_count += 1
                continue
            gaussian, is_separate = Gaussian(point, axes).triangular(), barrier > 1 + point.size / 2
            self.found.append(Optimum(gaussian, value, False, is_separate=bool(is_separate)))
            self.fit_shapes(log_density, IMMEDIATE_FIT_DEFICIT)

    def fit_shapes(self, log_density: LogDensity, max_deficit: float) -> None:
        """Fit a Laplace approximation to the optima within ``max_deficit`` of the best."""
        for optimum in self.get_highest(2 * MAX_MODES):
            if optimum.is_fitted:
                continue
            best, *_ = modes = self.get_modes()
            deficit = min(best.log_mass - optimum.log_mass, best.log_density - optimum.log_density)
            if not deficit < max_deficit:
                continue
            # An optimization that began at its optimum has not learned the scales.
            initial = rescale_axes(optimum.gaussian, optimum.log_density, log_density)
            if (
                gaussian := fit_laplace(initial, log_density)
            ) is initial:  # no quadratic could be fitted
                gaussian = estimate_boundary_widths(gaussian.center, log_density)
            optimum.gaussian, optimum.is_fitted = gaussian.triangular(), True
            optimum.log_density = log_density(gaussian.center)[0]
            if same := _find_same_mode(optimum, modes, log_density):
                # The maximum of a skewed mode can be far from its bulk.
                is_larger = optimum.log_mass > same.log_mass + MAX_LOG_DENSITY_LOSS
                self.found = [o for o in self.found if o is not (same if is_larger else optimum)]
                optimum.hit_count = same.hit_count = optimum.hit_count + same.hit_count

    def add_plateau(self, draws: np.ndarray, log_likelihood: np.ndarray) -> None:
        """Add mass that has no optimum, such as a slab around a spike, if there is much of it.

        It is the mean likelihood of draws from the prior, counting those far from every mode.
        """
        modes, dim = self.get_modes(), draws.shape[1]
        distance = np.min([np.abs(o.gaussian.whiten(draws)).max(axis=1) for o in modes], axis=0)
        log_mass = logsumexp(np.where(distance > PLATEAU_DISTANCE, log_likelihood, -np.inf))
        log_mass -= math.log(len(draws)) + dim / 2 * math.log(2 * math.pi)  # as `Optimum` has it
        if log_mass > logsumexp([mode.log_mass for mode in modes]) - MAX_LOG_DENSITY_LOSS:
            sd = estimate_robust_sd(draws[distance > PLATEAU_DISTANCE]) + estimate_robust_sd(draws)
            gaussian = Gaussian(np.median(draws, axis=0), np.diag(sd))
            self.found.append(Optimum(gaussian, log_mass - np.log(sd).sum(), True))

    def add_pilot(self, gaussian: Gaussian, mean_log_density: float) -> None:
        dim = gaussian.center.size
        new = Optimum(gaussian, mean_log_density + dim / 2, True, not self.found)
        for other in self.found:
            # Each is a short chain's estimate of its mode, so their variances add.
            both = Gaussian(gaussian.center, np.hstack([gaussian.axes, other.gaussian.axes]))
            distance = np.square(both.triangular().whiten(other.gaussian.center)).sum()
            # A nearby pilot with far less mass was stuck beside this mode, and must not hide it.
            is_larger = new.log_mass > other.log_mass + MAX_LOG_DENSITY_LOSS
            if distance < 2 * get_log_margin(dim) and not is_larger:
                other.hit_count += 1
                if new.log_mass > other.log_mass:  # a pilot that has stuck is far too narrow
                    other.gaussian, other.log_density = gaussian, new.log_density
                return
        self.found.append(new)

    def _find_barrier(
        self, point: np.ndarray, value: float, prior_sd: np.ndarray, log_density: LogDensity
    ) -> tuple[Optimum | None, float]:
        """The nearest optimum that is as high as a point, and the barrier between the two."""
        higher = [optimum for optimum in self.found if optimum.log_density > value - 1]
        if not higher:
            return None, math.inf
        chords = np.array([optimum.gaussian.center for optimum in higher]) - point
        nearest = np.square(chords / prior_sd).sum(axis=1).argmin()
        minimum = _find_chord_minimum(point, chords[nearest], value - 1, log_density)
        return higher[nearest], value - minimum


def _find_chord_minimum(
    point: np.ndarray, chord: np.ndarray, threshold: float, log_density: LogDensity
) -> float:
    """Two points mostly show a barrier. If neither is below ``threshold``, all are evaluated."""
    points = point + CHORD_FRACTIONS * chord
    minimum = log_density(points[:2]).min()
    return minimum if minimum < threshold else min(minimum, log_density(points[2:]).min())


def _find_same_mode(new: Optimum, modes: list[Optimum], log_density: LogDensity) -> Optimum | None:
    center = new.gaussian.center
    nearest = min(modes, key=lambda mode: np.square(mode.gaussian.whiten(center)).sum())
    # A spike on a broad mode has no barrier around it, yet each of the two needs its own proposal.
    is_far_higher = abs(new.log_density - nearest.log_density) > MAX_LOG_DENSITY_LOSS + center.size
    if is_far_higher and abs(new.log_mass - nearest.log_mass) < 2 * MAX_LOG_DENSITY_LOSS:
        return None
    threshold = min(new.log_density, nearest.log_density) - LOW_BARRIER
    minimum = _find_chord_minimum(center, nearest.gaussian.center - center, threshold, log_density)
    return nearest if minimum >= threshold else None
