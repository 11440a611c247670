"""Choose the approximation of one mode that some draws support best: a t, a map, a mixture."""

import math
from typing import NamedTuple

import numpy as np

from ...model.supports import BOUNDARY_LOGIT, Link
from .density import Approximation, build_single_mode, evaluate
from .gaussian import Gaussian, estimate_gaussian, update_gaussian
from .mixture_fit import build_student_t, fit_mixture, fit_student_t, get_max_degrees_of_freedom
from .ordering import list_bases
from .transport import TransportMaps, build_identity_map, build_link_map
from .transport_fit import apply_map, fit_map

MAX_MAP_DIM = 100  # dimensions; the cost of fitting a map grows with their cube
MAX_COMPONENTS = 27
DRAWS_PER_MAPPED_ELEMENT, DRAWS_PER_PARAMETER = 5, 3  # the minimum for a map, and for a component
# A mixture does not reach beyond the draws it has seen, so it must win by this much log density.
MIXTURE_PENALTY = 0.1
# An element at its bound has a long tail as a logit, and none in constrained space.
CONSTRAINED_BONUS = 0.1


class WeightedSample(NamedTuple):
    """Points of equal weight, and how many independent draws they are worth."""

    points: np.ndarray
    ess: float

    def score(self, approximation: Approximation, parameters: float) -> float:
        """The mean log density of the points, less what overfitting would add (as in AIC)."""
        score = evaluate(approximation, self.points).logpdf.mean() - parameters / self.ess
        return float(score) if score < math.inf else -math.inf


class ModeFit(NamedTuple):
    """What is known of the shape of one mode."""

    gaussian: Gaussian  # with triangular axes
    approximation: Approximation
    parameters: float = 0.0  # how many of the approximation's were fitted to draws


class Candidate(NamedTuple):
    score: float
    approximation: Approximation
    parameters: float
    gaussian: Gaussian  # of z
    z: np.ndarray  # the sample in the coordinates of the mixture


def build_mode(gaussian: Gaussian) -> ModeFit:
    gaussian, dim = gaussian.triangular(), gaussian.center.size
    mixture = build_student_t(gaussian, get_max_degrees_of_freedom(dim))
    return ModeFit(gaussian, build_single_mode(build_identity_map(dim), mixture))


def refit_mode(mode: ModeFit, sample: WeightedSample, link: np.ndarray, family: int) -> ModeFit:
    """The proposal ``family`` 0 is a Student-t. 1 adds transport maps, and 2 mixtures."""
    (points, ess), dim = sample, link.size
    gaussian, data_weight = update_gaussian(mode.gaussian, points, ess)
    single = build_single_mode(build_identity_map(dim), fit_student_t(gaussian, points))
    parameters = max(
        data_weight * _count_parameters(dim), min(mode.parameters, _count_parameters(dim))
    )
    linear = [Candidate(sample.score(single, parameters), single, parameters, gaussian, points)]
    nonlinear = []
    is_at_bound = (link == Link.LOGIT) & (np.abs(points) > BOUNDARY_LOGIT).any(axis=0)

    def select_best(candidates: list[Candidate]) -> Candidate:
        bonus = [
            CONSTRAINED_BONUS * c.approximation.maps.link[0, is_at_bound].all() for c in candidates
        ]
        return candidates[np.argmax(np.add([c.score for c in candidates], bonus))]

    if family >= 1 and dim <= MAX_MAP_DIM and ess > dim + 2:
        # In constrained space: no element, those at a bound, those between two, all that have one.
        choices = [0 * link, link * is_at_bound, link * (link == Link.LOGIT), link]
        for links in np.unique(choices[: 2 + family], axis=0):
            linear += [_fit_after_map(build_link_map(links), 0, sample)] if links.any() else []
            if ess <= DRAWS_PER_MAPPED_ELEMENT * (dim + 2):
                continue
            for basis in list_bases(linear[-1].z, ess, is_exhaustive=family >= 2):
                nonlinear.append(_fit_after_map(*fit_map(points, links, basis, ess), sample))
    best = select_best(linear + nonlinear)

    count = min(int(ess / (DRAWS_PER_PARAMETER * _count_parameters(dim))), MAX_COMPONENTS)
    if family >= 2 and count > 1:
        bases = [best] if best is select_best(linear) else [best, select_best(linear)]
        mixture = select_best([_extend_to_mixture(sample, base, count) for base in bases])
        best = mixture if mixture.score > best.score + MIXTURE_PENALTY else best
    if sample.score(mode.approximation, mode.parameters) > best.score + MIXTURE_PENALTY * family:
        return mode._replace(gaussian=gaussian)
    return ModeFit(gaussian, best.approximation, best.parameters)


def _fit_after_map(maps: TransportMaps, parameters: float, sample: WeightedSample) -> Candidate:
    """One Student-t in the coordinates of a map."""
    z = apply_map(maps, sample.points)
    dim = z.shape[1]
    standard = Gaussian(np.zeros(dim), np.eye(dim))
    initial = standard if maps.is_nonlinear[0] else estimate_gaussian(z)
    gaussian, _ = update_gaussian(initial, z, sample.ess)
    approximation = build_single_mode(maps, fit_student_t(gaussian, z))
    parameters = parameters + _count_parameters(dim)
    return Candidate(
        sample.score(approximation, parameters), approximation, parameters, gaussian, z
    )


def _extend_to_mixture(sample: WeightedSample, base: Candidate, count: int) -> Candidate:
    sample_weights = np.full(len(base.z), sample.ess / len(base.z))
    mixture = fit_mixture(base.gaussian, base.z, sample_weights, count)
    approximation = build_single_mode(base.approximation.maps, mixture)
    added = mixture.role.size - base.approximation.mixture.role.size
    parameters = base.parameters + added * _count_parameters(base.z.shape[1])
    return Candidate(sample.score(approximation, parameters), approximation, parameters, *base[3:])


def _count_parameters(dim: int) -> float:
    """Of one component: a weight, a center and a covariance."""
    return (dim + 1) * (dim + 2) / 2
