"""The proposal for all parameters of one subject of a population model."""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from ...backend.jit import jitable
from ..approximation.mixture import Mixture
from ..structure.blocks import Blocks
from .element_proposal import PROBABILITY, ElementProposal


class SubjectProposal(NamedTuple):
    """A random-walk step or an independence proposal, from a Student-t for each subject."""

    fits: Mixture
    settings: ElementProposal
    blocks: Blocks
    elements: np.ndarray  # a row for each subject
    first_move: int
    values: np.ndarray  # work space, for one subject
    distances: np.ndarray


@jitable
def draw_subjects(
    proposal: SubjectProposal,
    candidate: np.ndarray,
    log_hastings: np.ndarray,
    rng: Generator,
    block: int,
) -> None:
    """Change the subjects of a block in ``candidate``, and write their log Hastings terms."""
    fits, settings, values = proposal.fits, proposal.settings, proposal.values
    start, stop = proposal.blocks.first_member[block], proposal.blocks.first_member[block + 1]
    for move in proposal.blocks.members[start:stop]:
        subject, log_hastings[move] = move - proposal.first_move, 0.0
        for index, element in enumerate(proposal.elements[subject]):
            values[index] = candidate[element]
        settings.is_independent[move] = rng.random() < settings.marginals[move, PROBABILITY]
        if settings.is_independent[move]:
            log_hastings[move] = fits.component_logpdf(subject, values, proposal.distances)
            fits.sample_component(subject, values, rng)
            log_hastings[move] -= fits.component_logpdf(subject, values, proposal.distances)
        else:
            fits.add_noise(subject, settings.step_sizes[move] / math.sqrt(values.size), values, rng)
        for index, element in enumerate(proposal.elements[subject]):
            candidate[element] = values[index]
