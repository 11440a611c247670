"""The interface of a warm-up stage."""

from dataclasses import dataclass, field

from pymc.step_methods.state import DataClassState

from ..sampler import Sampler
from .config import AdaptationConfig


@dataclass
class Stage(DataClassState):
    """It is plain data, so a chain can be saved at any draw. It leaves a valid tuning behind."""

    config: AdaptationConfig
    is_done: bool = field(default=False, kw_only=True)

    def advance(self, sampler: Sampler, budget: int) -> float | None:
        """Do one piece of work, and return its cost in steps, or None to count its evaluations.

        ``budget`` is the number of steps that one tuning draw pays for.
        """
        raise NotImplementedError

    def get_remaining_calls(self, sampler: Sampler) -> float:
        return self.config.max_calls - sampler.count_spent_calls()
