"""The proposal for a whole latent block, from its conditional distribution given all else.

In a sweep it redraws the block. After a joint proposal it takes the block from the conditional at
the current point to that at the candidate, so the chain moves as if the block were integrated out.
A fit depends on no value of the block, so the reverse move has the same two fits.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from ...backend.jit import jitable
from ...backend.primitives import copy
from ...model.chain import ModelChain, add_terms
from ..structure.latent import LatentBlock
from .conditional import CategoricalConditional, GaussianConditional
from .element_proposal import MEAN, SD

# In posterior sds. At the nodes of Gauss-Hermite quadrature, differences give the mean slope.
DIFFERENCE_STEP = math.sqrt(3)


@jitable
class LatentProposal(NamedTuple):
    chain: ModelChain
    conditional: Any
    elements: np.ndarray
    component: np.ndarray
    color: np.ndarray
    levels: np.ndarray
    center: np.ndarray  # an element's value is center + scale * level
    scale: np.ndarray
    is_dependent: np.ndarray  # whether each group of terms depends on the block
    rows: np.ndarray  # that each column of the table adds up
    first_row: np.ndarray
    table: np.ndarray
    fitted_points: np.ndarray  # of both fits, with 0 for the block
    is_valid: np.ndarray
    values: np.ndarray  # work space
    steps: np.ndarray

    def find_fit(self, position: np.ndarray, index: int) -> int:
        """That at ``position``. If neither fit is, a new one replaces the one at ``index``."""
        point = self.chain.candidate
        copy(position, point)
        for element in self.elements:
            point[element] = 0.0
        for known in range(2):
            is_equal = True
            for element in range(point.size):
                is_equal &= point[element] == self.fitted_points[known, element]
            if is_equal:
                return known
        self.is_valid[index] = False  # in case the model raises
        copy(point, self.fitted_points[index])
        self.is_valid[index] = self.fill_table() and self.conditional.fit(index, self.table)
        return index

    def fill_table(self) -> bool:
        """Returns False if the other elements are outside their support."""
        chain, offsets, terms = self.chain, self.chain.group_offsets, self.chain.candidate_terms
        for evaluation, levels in enumerate(self.levels):
            for i, element in enumerate(self.elements):
                chain.candidate[element] = self.center[i] + self.scale[i] * levels[self.color[i]]
            for group, is_dependent in enumerate(self.is_dependent):
                if is_dependent or not evaluation:
                    chain.evaluate_group(group)
                if not (is_dependent or evaluation):
                    total = add_terms(0.0, terms, offsets[group], offsets[group + 1])
                    if not math.isfinite(total):
                        return False
            for column in range(self.table.shape[1]):
                total = 0.0
                for entry in range(self.first_row[column], self.first_row[column + 1]):
                    total += terms[self.rows[entry]]
                self.table[evaluation, column] = total
        return True

    @classmethod
    def create(cls, block: LatentBlock, chain: ModelChain, groups: list) -> "LatentProposal":
        is_dependent = [not group.variables.isdisjoint(block.variables) for group in groups]
        kind = CategoricalConditional if block.is_categorical else GaussianConditional
        size = block.elements.size
        return cls(
            chain,
            kind.allocate(block),
            block.elements,
            block.component,
            block.color,
            block.levels,
            center=np.zeros(size),
            scale=np.ones(size),
            is_dependent=np.trim_zeros(np.array(is_dependent), "b"),
            rows=block.sums.indices.astype(np.uint32),
            first_row=block.sums.indptr.astype(np.uint32),
            table=np.zeros((len(block.levels), block.sums.shape[0])),
            fitted_points=np.full((2, chain.point.size), np.nan),
            is_valid=np.zeros(2, bool),
            values=np.zeros(size),
            steps=np.zeros(size),
        )


def center_proposal(proposal: LatentProposal, block: LatentBlock, marginals: np.ndarray) -> None:
    """Place the finite differences around the elements' posterior means, and drop both fits."""
    proposal.fitted_points[:] = np.nan
    if not block.is_categorical:
        proposal.center[:] = marginals[block.elements, MEAN]
        proposal.scale[:] = DIFFERENCE_STEP * marginals[block.elements, SD]
        weights = proposal.scale * block.is_summed
        proposal.conditional.total_weights[:] = weights / (weights[block.color == 0].sum() or 1)


@jitable
def draw_latent(
    proposal: LatentProposal,
    candidate: np.ndarray,
    step_sizes: np.ndarray,
    log_hastings: np.ndarray,
    rng: Generator,
    _: int,
) -> None:
    """Write the block into ``candidate``. The last two arrays have an entry for each component."""
    current, values, steps = proposal.chain.position, proposal.values, proposal.steps
    old = proposal.find_fit(current, 0)
    new = proposal.find_fit(candidate, 1 - old)
    is_valid = proposal.is_valid[old] and proposal.is_valid[new]
    for component in range(log_hastings.size):
        log_hastings[component] = 0.0 if is_valid else -math.inf
    for i, element in enumerate(proposal.elements):
        candidate[element], steps[i] = current[element], step_sizes[proposal.component[i]]
        values[i] = (current[element] - proposal.center[i]) / proposal.scale[i]
    if is_valid:
        proposal.conditional.redraw(old, new, values, steps, rng)
        for i, element in enumerate(proposal.elements):
            candidate[element] = proposal.center[i] + proposal.scale[i] * values[i]
            log_hastings[proposal.component[i]] += steps[i]
