"""The warnings about what a warm-up has found."""

from itertools import combinations

import numpy as np

from ..approximation.density import combine_modes, compute_mode_responsibilities
from ..approximation.selection import ModeFit
from ..sampler import Sampler
from .modes import group_overlapping_modes
from .pilots import PilotChains, Search
from .schedule import Warmup
from .search import ModeSearch
from .surrogate_adaptation import SurrogateAdaptation

MIN_REPORTED_WEIGHT, MAX_LISTED_MODES = 0.001, 8
MIN_NAN_FRACTION = 0.05  # of the prior; a vague one can overflow at a few of its draws


def report_warmup(sampler: Sampler, warmup: Warmup) -> list[str]:
    window, fit = warmup.last_window, warmup.stages[warmup.first_fit]
    draws = fit.last.draws if isinstance(fit, SurrogateAdaptation) and fit.last else np.zeros(0)
    messages = _describe_modes(sampler, window.draws if window else draws)
    for search in (stage for stage in warmup.stages if isinstance(stage, Search)):
        if search.is_cut_short or (not search.is_done and search.config.max_calls < np.inf):
            messages.append(
                "max_calls cut the mode search short, so the posterior may have modes that these "
                "draws do not show."
            )
        elif isinstance(search, ModeSearch) and search.tried and search.is_still_finding:
            messages.append(
                "The mode search stopped while it was still finding modes, so the posterior may "
                "have more. Compare several runs, or narrow the priors."
            )
        if isinstance(search, PilotChains) and search.has_separate_regions:
            messages.append(
                "Pilot chains from different starts ended in separate regions of comparable "
                "density, such as the phases of a lattice or switched labels. The chain does not "
                "move between them, so its draws show a part of the posterior, whatever R-hat says."
            )
        if search.nan_count > MIN_NAN_FRACTION * search.start_count:
            messages.append(
                f"The log density was NaN at {search.nan_count} of {search.start_count} draws from "
                "the prior. The posterior leaves that region out, and any mode in it. If that is "
                "not intended, look for a solver that fails, or a log or root outside its domain."
            )
        if search.last_error:
            messages.append(
                "The model raised an error at some points that the warm-up explored, which were "
                f"given a log density of -inf. The last was {search.last_error}"
            )
    return messages


def _describe_modes(sampler: Sampler, draws: np.ndarray) -> list[str]:
    """The parts of a ridge or a ring count as one mode."""
    tuning, joint = sampler.tuning, sampler.target.joint_elements
    weights, groups = tuning.mode_weights, list(np.arange(len(tuning.modes))[:, None])
    if draws.size and len(groups) > 1:
        points = draws[:, : joint.size]
        q = combine_modes([mode.approximation for mode in tuning.modes], weights)
        weights = compute_mode_responsibilities(q, points).mean(axis=0)
        groups = group_overlapping_modes(tuning.modes, tuning.mode_weights, points)
    groups = [group for group in groups if weights[group].sum() >= MIN_REPORTED_WEIGHT]
    if len(groups) < 2:
        return []
    groups.sort(key=lambda group: -weights[group].sum())
    listed = ", ".join(f"{weights[group].sum():.2g}" for group in groups[:MAX_LISTED_MODES])
    messages = [
        f"The posterior has {len(groups)} modes, with weights of about {listed}"
        f"{', ...' * (len(groups) > MAX_LISTED_MODES)}. The chain jumps between them. A mean or an "
        "interval over several modes can mislead, so look at the histograms."
    ]
    if pair := _find_switched_elements([tuning.modes[g[weights[g].argmax()]] for g in groups]):
        first, second = (sampler.target.labels[joint[index]] for index in pair)
        messages.append(
            f"This looks like label switching: {first!r} and {second!r} exchange their values. If "
            "the labels mean nothing, fix their order with "
            "transform=pm.distributions.transforms.ordered."
        )
    return messages


def _find_switched_elements(modes: list[ModeFit]) -> tuple[int, int] | None:
    """Two elements that differ in the largest mode, and have each other's values in another."""
    center, sd = modes[0].gaussian.center, np.linalg.norm(modes[0].gaussian.axes, axis=1)
    for other in modes[1:]:
        has_value_of = np.abs(other.gaussian.center[:, None] - center) < sd
        for i, j in combinations(np.flatnonzero(~np.diag(has_value_of)), 2):
            if has_value_of[i, j] and has_value_of[j, i]:
                return int(i), int(j)
    return None
