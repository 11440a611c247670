"""The one schedule of the warm-up, for every sampler and every way to evaluate a model."""

from dataclasses import dataclass

import numpy as np
from pymc.step_methods.state import DataClassState

from ..sampler import Sampler
from .config import AdaptationConfig
from .initialization import InitialScales, Jitter, LaplaceApproximation, is_differentiable
from .pilots import PilotChains
from .proposal_adaptation import ProposalAdaptation
from .search import ModeSearch
from .stage import Stage
from .step_sizes import StepSizeAdaptation
from .subject_adaptation import SubjectAdaptation
from .surrogate_adaptation import MAX_SURROGATE_DIM, SurrogateAdaptation
from .sweep_adaptation import SweepAdaptation
from .windows import Adapter, Window, WindowedAdaptation

FULL_TUNING_DRAWS = 1000  # with so many, every window of a fit is reached
# The steps that a tuning draw pays for.
BUDGET_PER_ELEMENT, BUDGET_PER_THIN = 20, 4


@dataclass
class Warmup(DataClassState):
    stages: list[Stage]
    thin: int | None  # as the user gave it
    first_fit: int  # the index of the first stage after the mode search
    index: int = 0
    spent_draws: float = 0.0  # its cost so far, in tuning draws
    elapsed_draws: float = 0.0

    @classmethod
    def create(
        cls, sampler: Sampler, config: AdaptationConfig, thin: int | None, is_searched: bool = False
    ) -> "Warmup":
        """If the tuning ``is_searched``, it has its modes already, and only the windows remain."""
        target, step_sizes = sampler.target, StepSizeAdaptation.create(sampler)
        has_joint = target.joint_elements.size > 0 and (config.search or not target.is_gibbs)
        initial: list[Stage] = [InitialScales(config, step_sizes)] if has_joint else []
        if has_joint and not sampler.state.noisy_groups:
            needs_shape = not target.is_gibbs or is_differentiable(sampler)
            initial += [LaplaceApproximation(config)] * needs_shape
        if config.search and target.step_dim:
            # The search starts from the Laplace approximation, which follows the pilot chains.
            if target.is_all_joint:
                initial.append(ModeSearch(config))
            else:
                initial.insert(1, PilotChains(config))

        adapters: list[Adapter] = [step_sizes] if target.swept else []
        if target.is_latent or not target.joint_elements.size:
            adapters.append(SweepAdaptation(config))
        adapters += [SubjectAdaptation()] * bool(target.population.variables)
        if target.joint_elements.size and not target.is_gibbs and sampler.tuning.rates[-1]:
            adapters.append(ProposalAdaptation(config))
        initial = [] if is_searched else [Jitter(config), *initial]
        is_joint = target.is_whole_model and target.is_all_joint and not target.is_latent
        has_surrogate = (
            target.has_black_box and is_joint and 0 < target.step_dim <= MAX_SURROGATE_DIM
        )
        search = next((stage for stage in initial if isinstance(stage, ModeSearch)), None)
        fits = [SurrogateAdaptation(config, search=search)] * has_surrogate
        return cls([*initial, *fits, WindowedAdaptation(config, adapters)], thin, len(initial))

    @property
    def is_done(self) -> bool:
        return self.index == len(self.stages)

    @property
    def last_window(self) -> Window | None:
        stage = self.stages[-1]
        return stage.last_window if isinstance(stage, WindowedAdaptation) else None

    def run_tuning_draw(self, sampler: Sampler, count: float) -> None:
        """Do the work of ``count`` tuning draws. The next ones pay for any excess."""
        self.elapsed_draws += count
        while self.spent_draws < self.elapsed_draws and not self.is_done:
            self.advance(sampler)

    def advance(self, sampler: Sampler) -> None:
        stage, calls, budget = self.stages[self.index], sampler.count_calls(), self.thin
        budget = budget or _get_budget(sampler)
        with np.errstate(all="ignore"):
            steps = stage.advance(sampler, budget)
        if steps is None:
            steps = (sampler.count_calls() - calls) / sampler.get_blocks().first_member.size
        self.spent_draws += steps / budget
        self.index += stage.is_done

    def finish(self, sampler: Sampler) -> None:
        """Compare the pilot chains under the final tuning, even if the stages were cut short."""
        window = self.last_window
        for stage in self.stages:
            if isinstance(stage, PilotChains) and window and sampler.target.is_whole_model:
                stage.merge_pilots(sampler, window)


def _get_budget(sampler: Sampler) -> int:
    target, thin = sampler.target, sampler.tuning.thin
    if target.is_latent or not (target.joint_elements.size and target.is_whole_model):
        return max(2 * thin, BUDGET_PER_THIN)
    return max(BUDGET_PER_ELEMENT * (5 + target.joint_elements.size), BUDGET_PER_THIN * thin)
