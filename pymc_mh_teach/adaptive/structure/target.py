"""A target with what the adaptive kernels need: its moves, its blocks and draws from its prior."""

from collections.abc import Collection, Sequence
from enum import IntEnum
from functools import cached_property

import numpy as np
import pytensor.tensor as pt
from pymc import Model

from ...backend.jit import Programs
from ...backend.program import Output
from ...model.data import Linker
from ...model.density import LogDensity
from ...model.normalization import find_unnormalized_variables
from ...model.rewriting import lower_graph
from ...model.target import Target
from ...model.terms import Term, select_merged_scalars
from ...model.variables import VariableSlice, drop_dim_names
from .blocks import Blocks, build_blocks
from .latent import find_latent_blocks
from .moves import build_move_families
from .partition import Partition, select_joint_elements, select_partition
from .population import Population, find_population
from .reparameterizations import derive_reparameterizations

MAX_GIBBS_JOINT_DIM = 40  # the mode search costs the square of this


class NoEvidence(IntEnum):
    """Why the weights of a run do not estimate the evidence. Saved traces hold these numbers."""

    UNNORMALIZED = 1
    OTHER_STEPS = 2
    SWEPT_ELEMENTS = 3
    BIASED_WEIGHTS = 4


class AdaptiveDensity(LogDensity):
    is_constrained = False
    sweeps_all = is_logged = False

    def select_swept(self, model: Model, terms: list[Term]) -> list[VariableSlice]:
        variables, analysis = self.step_variables, self.analyze(self.step_variables)
        self.reparameterizations = derive_reparameterizations(model, self, analysis)
        self.partition = Partition(list(variables), [], is_latent=True)
        self.population = Population()
        if not self.sweeps_all:
            self.partition = select_partition(variables, terms, self.reparameterizations, analysis)
            self.population = find_population(variables, terms, analysis)
        if self.population.variables:
            excluded = list({*self.partition.excluded, *self.population.variables})
            self.partition = Partition(list(variables), excluded, is_latent=True)
        self.prior_draws = [_derive_prior_draw(model, variable) for variable in variables]
        self.is_normalized = self.sweeps_all or not find_unnormalized_variables(model)
        return self.partition.swept


class GibbsDensity(AdaptiveDensity):
    sweeps_all = True


class AdaptiveTarget(Target):
    density_class: type[AdaptiveDensity] = AdaptiveDensity
    density: AdaptiveDensity

    def link_programs(self, linker: Linker) -> None:
        super().link_programs(linker)
        density = self.density
        self.is_gibbs, self.is_latent = density.sweeps_all, density.partition.is_latent
        self.joint_elements = select_joint_elements(self.elements, density.partition.excluded)
        if self.is_gibbs and not self.joint_elements.size == self.step_dim <= MAX_GIBBS_JOINT_DIM:
            self.joint_elements = self.joint_elements[:0]
        self.is_all_joint = self.joint_elements.size == self.step_dim
        self.merged_scalars = [] if self.has_black_box else select_merged_scalars(self.swept)
        self._blocks: dict[tuple, Blocks] = {}

        # Move i changes element i alone. The moves after those are location-scale moves, and
        # last those of a population's subjects, or of the latent blocks.
        self.families, self.reparameterizations = build_move_families(
            density.reparameterizations, self.step_variables, self.swept, self.analysis
        )
        self.population = density.population
        self.families += self.population.build_family(self.model_dim)
        has_blocks = self.is_latent and not (self.is_gibbs or self.has_black_box)
        self.latent_blocks = find_latent_blocks(self) if has_blocks else []
        self.first_latent_family = len(self.families)
        self.families += [block.build_family(self.model_dim) for block in self.latent_blocks]
        self.move_elements = np.concatenate([family.elements for family in self.families])
        self.first_moves = np.cumsum([0, *(family.elements.size for family in self.families)])
        self.location_scale_programs = Programs()
        self.location_scale_layout = np.zeros((len(self.reparameterizations), 4), np.int64)
        self.is_multiscale = np.zeros(self.step_dim, bool)
        for index, (child, *parts, predictor) in enumerate(self.reparameterizations):
            parents = self.analysis.get_dependence(parts[1]).variables if predictor is None else ()
            self.is_multiscale[child.span] |= any(parent.is_integer for parent in parents)
            sizes = [1 if all(part.broadcastable) else child.size for part in parts]
            self.location_scale_layout[index] = child.start, child.span.stop, *sizes
            outputs = list(map(Output, parts, [0, sizes[0]], sizes))
            self.location_scale_programs.append(linker.link(outputs))

    @cached_property
    def no_evidence(self) -> int:
        """A `NoEvidence` code, or 0."""
        if not self.is_whole_model:
            return int(NoEvidence.OTHER_STEPS)
        if not self.is_all_joint:
            return int(NoEvidence.SWEPT_ELEMENTS)
        return 0 if self.density.is_normalized else int(NoEvidence.UNNORMALIZED)

    def get_moves(self, family: int) -> slice:
        return slice(*self.first_moves[family : family + 2].tolist())

    def get_blocks(self, variables: Sequence[VariableSlice], noisy: Collection[int]) -> Blocks:
        if (key := (*variables, *noisy)) not in self._blocks:
            self._blocks[key] = build_blocks(self, variables, noisy)
        return self._blocks[key]


class GibbsTarget(AdaptiveTarget):
    density_class = GibbsDensity


def _derive_prior_draw(model: Model, variable: VariableSlice) -> Output:
    """A draw given the variable's parents, in unconstrained space."""
    rv, transform = variable.rv, variable.transform
    draw = rv.owner.clone().outputs[rv.index]
    parts = getattr(transform, "transform_list", [transform])
    if any(getattr(part, "name", "") == "ordered" for part in parts):
        draw = pt.sort(draw, axis=-1)
    if transform is not None:
        draw = transform.forward(draw, *rv.owner.inputs)
    (draw,) = model.replace_rvs_by_values([draw])
    return Output(lower_graph([drop_dim_names(draw)])[0], variable.start, variable.size)
