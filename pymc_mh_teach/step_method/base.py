"""The base class that connects a chain to ``pm.sample``. It makes no proposal and no decision."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pymc as pm
from pymc.stats.convergence import SamplerWarning, WarningType
from pymc.step_methods.state import DataClassState
from rich.progress import TextColumn
from rich.table import Column

from ..compat import ChainAwareStep
from ..model.chain import ModelChain
from ..model.data import DataSnapshot
from ..model.evaluator import ChainState, Evaluator
from ..model.labels import Shapes
from ..model.target import Target
from ..model.variables import PyMCPoint
from .monitor import ChainMonitor
from .stats import declare_stats
from .validation import Seed, Variables, resolve_model, select_value_variables, validate_flag

MAX_THIN = 1_000_000
DEFAULT_DRAW_COUNT = 4000  # of a default run: two chains, with their tuning draws
ROUND_TRIP_TOLERANCE = 1e-10  # relative, of a value that went through its transform and back

Draw = tuple[PyMCPoint, list[dict[str, Any]]]  # the next point, and its stats


@dataclass
class StepState(DataClassState):
    """All that changes while a step samples one chain. It is PyMC's ``sampling_state``."""

    owner: list[str]  # the step's name, and its variables'
    rng: np.random.Generator
    tuning_draw_count: int
    draw_count: int | None  # how many will be kept, if that is known
    tune: bool = True
    # These are created at the chain's first draw, and the monitor at its first kept one.
    chain: ChainState | None = None
    tuning: Any = None
    monitor: ChainMonitor | None = None
    last_point: list[bytes] | None = None
    proposal_count: float = 0.0
    accepted_count: float = 0.0


class StepMethod(ChainAwareStep):
    """A subclass's ``step`` calls `load_point`, moves the chain, and returns `finish_draw`."""

    default_blocked = True
    target_class: ClassVar[type[Target]] = Target
    scalar_stats: ClassVar[Mapping[str, type]] = {}
    progress_stat = "mh_thin", "Thin"  # shown beside the acceptance rate, with its heading
    # Past either limit, compiling the loops takes less time than running them as Python.
    max_uncompiled_dim, max_uncompiled_transitions = 100, 100_000
    thin: int | None = None
    evaluator: Evaluator | None
    is_compiled = False

    def __new__(cls, *arguments: Any, **keywords: Any) -> Any:
        # PyMC would take None or a set for one variable, and then ignore blocked=False.
        model = keywords["model"] = resolve_model(keywords.get("model"), cls.__name__)
        selection = arguments[0] if arguments else keywords.pop("vars", None)
        variables = select_value_variables(model, selection)
        return super().__new__(cls, variables, *arguments[1:], **keywords)

    def __init__(
        self,
        vars: Variables = None,
        *,
        compiled: bool | None = None,
        model: pm.Model | None = None,
        blocked: bool = True,
        rng: Seed = None,
        # PyMC passes these to a class that it assigns by itself. They are not used.
        initial_point: PyMCPoint | None = None,
        compile_kwargs: dict | None = None,
    ) -> None:
        self.model = pm.modelcontext(model)
        self.vars = select_value_variables(self.model, vars)
        self.compiled = validate_flag("compiled", compiled, is_optional=True)
        self._transition_count = 0.0  # of all chains, while they run as Python
        self.begin_chain(np.random.default_rng(rng))
        target = self.get_target()
        self.array_stats = self.get_array_stats(target)
        self.stats_dtypes_shapes, self.stats_dtypes = declare_stats(
            self.scalar_stats, self.array_stats
        )
        is_large = self.is_large_job(target, DEFAULT_DRAW_COUNT * (self.thin or 1))
        self.precompile(is_large or None if self.compiled is None else self.compiled)

    # What a subclass defines.

    def get_target(self) -> Any:
        return self.target_class.from_model(self.model, self.vars)

    def get_array_stats(self, target: Target) -> Shapes:
        return {}

    def build_tuning(self, target: Any) -> Any:
        """The initial value of ``state.tuning``: all that a chain learns in warm-up."""

    def build_evaluator(self, target: Any, chain: ChainState, tuning: Any) -> Evaluator:
        """Also binds the sampling loops to the evaluator's chain."""
        return Evaluator(target, chain, self.compiled)

    def initialize_chain(self, evaluator: Any, point: PyMCPoint, /) -> None:
        evaluator.initialize()

    def build_monitor(self, evaluator: Any, /) -> ChainMonitor:
        return ChainMonitor.create(evaluator, self.state.draw_count, "Reparameterize the model.")

    # What a subclass calls.

    def load_point(self, point: PyMCPoint) -> ModelChain:
        """Return the chain at ``point``. Another step may have moved it, or the data changed."""
        evaluator, state = self.evaluator, self.state
        if evaluator is None or any(map(DataSnapshot.is_modified, evaluator.target.mutable_data)):
            evaluator = self._attach(point)
        if (values := [value.tobytes() for value in point.values()]) != state.last_point:
            pairs = zip(point, values, state.last_point or (), strict=True)
            _sync_point(evaluator, point, {name for name, new, old in pairs if new != old})
        if not state.tune and state.monitor is None:
            state.monitor = self.build_monitor(evaluator)
            state.proposal_count = state.accepted_count = 0.0
        evaluator.chain.counters.fill(0.0)
        return evaluator.chain

    def finish_draw(self, point: PyMCPoint, stats: dict[str, Any], thin: int) -> Draw:
        """Return the chain's position as PyMC's next point, and complete the ``stats``."""
        evaluator: Any = self.evaluator
        state, target = self.state, evaluator.target
        if evaluator.integers:
            evaluator.validate_integers()
        if target.to_unconstrained:
            target.to_unconstrained.function(evaluator.point, target.data, self._unconstrained)
        point = point.copy()  # PyMC relies on the order of the keys, and on new arrays
        for name, view, dtype in self._views:
            point[name] = view.astype(dtype)
        state.last_point = [value.tobytes() for value in point.values()]

        proposals, accepted, alpha_sum, nan_count = evaluator.chain.counters.tolist()
        state.proposal_count += proposals
        state.accepted_count += accepted
        stats["mh_accepted"] = accepted / (proposals or 1)
        stats["mh_alpha"] = alpha_sum / (proposals or 1)
        stats["mh_running_rate"] = state.accepted_count / (state.proposal_count or 1)
        stats["mh_nan"], stats["mh_thin"], stats["mh_model_id"] = nan_count, thin, target.model_id
        stats["warning"] = None
        if state.monitor and (text := state.monitor.update(evaluator, stats)):
            # A stat is how a warning leaves a worker process.
            stats["warning"] = SamplerWarning(WarningType.BAD_ACCEPTANCE, "\n".join(text), "warn")
        stats["mh_calls"] = evaluator.chain.count_calls()
        if self.compiled is None and not self.is_compiled:
            self._transition_count += proposals
            remaining = (state.draw_count or 0) - state.monitor.draw_count if state.monitor else 0
            if self.is_large_job(target, self._transition_count + remaining * thin):
                self.precompile()  # the next draw resumes from the chain's state
        return point, [stats]

    @classmethod
    def is_large_job(cls, target: Target, transition_count: float) -> bool:
        has_many_transitions = transition_count >= cls.max_uncompiled_transitions
        return has_many_transitions or target.step_dim > cls.max_uncompiled_dim

    def precompile(self, compiled: bool | None = True) -> None:
        """Set ``compiled``, and compile or load the loops now, before any worker starts."""
        self.compiled, self.evaluator, target = compiled, None, self.get_target()
        self.build_evaluator(target, ChainState.create(target, self.rng), self.build_tuning(target))

    # What PyMC calls.

    def begin_chain(
        self, rng: np.random.Generator, tune: int = 0, draws: int | None = None
    ) -> None:
        owner = [self.name, *(variable.name for variable in self.vars)]
        self.state, self.evaluator = StepState(owner, rng, tune, draws), None

    @property
    def tune(self) -> bool:
        return self.state.tune

    @tune.setter
    def tune(self, tune: bool) -> None:
        self.state.tune = tune

    @property
    def rng(self) -> np.random.Generator:
        return self.state.rng

    @property
    def sampling_state(self) -> StepState:
        return deepcopy(self.state)

    @sampling_state.setter
    def sampling_state(self, state: StepState) -> None:
        if getattr(state, "owner", None) != self.state.owner:
            raise ValueError(
                f"sampling_state must come from a {type(self).__name__} on the same variables. "
                f"Got that of {getattr(state, 'owner', state)!r}."
            )
        self.state, self.evaluator = deepcopy(state), None

    def __getstate__(self) -> dict[str, Any]:
        # The target is pickled as graphs, and a worker loads its machine code from the disk cache.
        return {"_target": self.get_target(), **vars(self), "evaluator": None, "loop": None}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        attributes.pop("_target").register(attributes["model"])
        self.__dict__.update(attributes)
        self.state = deepcopy(self.state)  # a shallow copy must not share its chain

    def _progressbar_config(self, n_chains: int = 1) -> tuple[list, dict[str, list[float]]]:
        shown = [("mh_running_rate", "Accept", ".2f"), (*self.progress_stat, ".3g")]
        columns = [
            TextColumn(f"{{task.fields[{stat}]:{style}}}", table_column=Column(title, ratio=1))
            for stat, title, style in shown
        ]
        return columns, {stat: [0.0] * n_chains for stat, _, _ in shown}

    def _make_progressbar_update_functions(self) -> tuple[Callable[..., dict[str, Any]]]:
        shown = ("mh_running_rate", self.progress_stat[0])
        return (lambda stats: {name: stats[name] for name in shown},)

    def _attach(self, point: PyMCPoint) -> Evaluator:
        """Connect the state to the target: at a chain's start, under new data, or once restored."""
        state, target = self.state, self.get_target()
        shapes = [np.shape(point[variable.value.name]) for variable in target.variables]
        has_same_shapes = shapes == [variable.shape for variable in target.variables]
        if not has_same_shapes or self.get_array_stats(target) != self.array_stats:
            raise ValueError(
                "A variable has changed its shape since this step was created, probably through "
                f"pm.set_data. Create a new step: {type(self).__name__}(...)."
            )
        if state.chain is None or state.chain.point.size != target.model_dim:
            state.chain, state.monitor = ChainState.create(target, state.rng), None
            state.tuning = self.build_tuning(target)
        evaluator = self.build_evaluator(target, state.chain, state.tuning)
        if not evaluator.is_initialized:
            evaluator.set_point(target.flatten_point(point))
            self.initialize_chain(evaluator, point)
            _reject_shared_noise(evaluator)
            state.last_point = [value.tobytes() for value in point.values()]
        self._unconstrained, self._views = evaluator.point.copy(), []
        for variable in target.step_variables:
            source = self._unconstrained if variable.is_constrained else evaluator.point
            view = source[variable.span].reshape(variable.shape)
            self._views.append((variable.value.name, view, np.dtype(variable.value.dtype)))
        self.evaluator = evaluator
        return evaluator


def _sync_point(evaluator: Evaluator, point: PyMCPoint, changed: set[str]) -> None:
    """Evaluate again the terms that depend on the ``changed`` variables, and no others."""
    target, old, new = evaluator.target, evaluator.point.copy(), evaluator.point
    evaluator.set_point(target.flatten_point(point))
    for variable in target.density.constrained:  # when its bounds move, it moves too
        if variable.transform_name == "interval":
            span = variable.span
            if (abs(new[span] - old[span]) > ROUND_TRIP_TOLERANCE * abs(old[span])).any():
                changed.add(variable.value.name)
    groups = enumerate(target.groups)
    evaluator.refresh(i for i, g in groups if any(v.value.name in changed for v in g.variables))


def _reject_shared_noise(evaluator: Evaluator) -> None:
    target = evaluator.target
    for index in evaluator.state.noisy_groups:
        if others := target.groups[index].variables.difference(target.step_variables):
            names = ", ".join(sorted(repr(variable.rv.name) for variable in others))
            evaluator.state.data_checksums = None  # so that another attempt raises too
            raise ValueError(
                f"The likelihood is noisy, and depends on {names}, which another step "
                "samples. The posterior is exact only if one step keeps the current estimate. "
                "Put all variables of that likelihood in the vars of one step."
            )
