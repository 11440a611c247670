"""Random-walk Metropolis-Hastings as a PyMC step method, to be read from top to bottom.

One draw is: `MetropolisHastings.step` calls `run_transitions`, which calls `transition`.
To write a step method of your own, copy this file and edit `GaussianProposal.draw`.
"""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.random import Generator
from pymc import Model
from pymc.step_methods.state import DataClassState

from pymc_mh_teach.backend.jit import bind, jitable
from pymc_mh_teach.kernel import Decision, Proposal, transition
from pymc_mh_teach.metropolis.ledger import Ledger, get_ledger_shapes
from pymc_mh_teach.metropolis.proposal_settings import Proposals, ProposalSettings, Sigma
from pymc_mh_teach.metropolis.sigma_schedule import SigmaSchedule
from pymc_mh_teach.model.chain import ALPHA_SUM, ModelChain
from pymc_mh_teach.model.evaluator import ChainState, Evaluator
from pymc_mh_teach.model.labels import Shapes
from pymc_mh_teach.model.target import Target
from pymc_mh_teach.model.variables import PyMCPoint
from pymc_mh_teach.step_method import validation
from pymc_mh_teach.step_method.base import MAX_THIN, Draw, StepMethod
from pymc_mh_teach.step_method.monitor import ChainMonitor

# 1. The proposal.


@jitable  # plain Python, which Numba can also compile
class GaussianProposal(NamedTuple):
    sigma: np.ndarray  # of each element

    def draw(self, current: np.ndarray, rng: Generator) -> tuple[np.ndarray, float]:
        """Return a candidate x', and the log Hastings term log q(x | x') - log q(x' | x)."""
        candidate = current + self.sigma * rng.standard_normal(current.size)
        return candidate, 0.0  # the proposal is symmetric


# 2. The transitions, and their log.


@jitable
def run_transitions(
    chain: ModelChain, proposal: Proposal, ledger: Ledger, rng: Generator, count: int
) -> None:
    for iteration in range(count):
        current = chain.position.copy()
        decision = transition(chain, proposal, rng)  # propose, compare, accept or reject
        record_transition(ledger, iteration, current, chain.candidate, decision)
        chain.count_decision(decision)


@jitable
def record_transition(
    ledger: Ledger, iteration: int, current: np.ndarray, candidate: np.ndarray, decision: Decision
) -> None:
    row = iteration % len(ledger.current)
    for element in range(current.size):
        ledger.current[row, element] = current[element]
        ledger.proposed[row, element] = candidate[element]
    entry = ledger.decisions[row]
    entry[0], entry[1], entry[2], entry[3], _ = decision


# 3. The tuning of sigma, in warm-up only.

# The learning rate is RATE / (1 + sign changes) ** DECAY. Any decay from 1/2 to 1 converges.
RATE, DECAY = 3.0, 0.85
# Far from the mode, half of all proposals are accepted however small sigma is. So sigma doubles
# whenever the log density has risen by this much, in a sum that discounts the earlier draws.
BURN_IN_RISE, DISCOUNT = 10.0, 0.8


@dataclass
class StepSizeTuner(DataClassState):
    """Robbins-Monro adaptation: ``log(step_size) += learning_rate * (alpha - target_rate)``.

    The learning rate decays only when the error changes sign (Kesten's rule), so a step size that
    is off by a factor of 1e9 is found in a few dozen updates. Fields are numbers or arrays.
    """

    step_size: Any
    target_rate: Any
    min_size: Any = 1e-100  # so that squares stay finite
    max_size: Any = 1e100
    sign_changes: Any = 0.0
    last_error: Any = 0.0
    recent_rise: Any = 0.0

    def update(self, alpha: Any, log_density_rise: Any, weight: Any = 1.0) -> None:
        error = alpha - self.target_rate
        self.sign_changes = self.sign_changes + (error * self.last_error < 0)
        self.last_error = error
        factor = np.exp(weight * RATE / (1 + self.sign_changes) ** DECAY * error)

        rise = DISCOUNT * self.recent_rise + log_density_rise
        is_burning_in = rise > BURN_IN_RISE
        self.recent_rise = rise - is_burning_in * rise
        self.sign_changes = self.sign_changes / (1 + is_burning_in)
        step_size = self.step_size * factor * (1 + is_burning_in)
        self.step_size = np.minimum(np.maximum(step_size, self.min_size), self.max_size)


# 4. The step method that goes into pm.sample(step=...).


class MetropolisHastings(StepMethod):
    """The textbook algorithm: one joint proposal, and one decision.

    From the current point x, draw a candidate x' from q(x' | x), and move there with probability
    ``alpha = min(1, p(x') q(x | x') / (p(x) q(x' | x)))``. The default proposal is the random walk
    ``x' = x + sigma * z``, with a standard normal z.

    Sigma, proposals and the ledger are in constrained space, and a proposal outside the support is
    rejected. Only variables whose transform is not element-wise (simplex, ordered, zero-sum,
    Cholesky) move in PyMC's unconstrained space.

    Parameters
    ----------
    vars : list of variables or names, optional
        What to sample. By default, every unobserved variable.
    sigma : float or dict, optional
        The sd of the proposal, or a dict from variable name to a number or array. A sigma that is
        given stays fixed. One that is not given is tuned in warm-up.
    adapt : bool, optional
        True makes a given sigma the initial value for tuning. False turns all tuning off.
    proposal : distribution, function or dict, optional
        A distribution of PyMC or SciPy, such as ``pm.Beta.dist(1, 1)``, or a function from the
        current value to one, such as ``lambda x: st.norm(x, 1)``. For a discrete variable it can
        return a list of equally likely values: ``lambda k: [k - 1, k + 1]``. With several
        variables, a dict by name. The Hastings term is derived from it.
    thin : int, default 1
        Transitions per draw. The ledger still holds them all.
    ledger : bool, default True
        Whether to record every proposal, for `ledger`. It triples the size of the trace.
    compiled : bool, optional
        False runs the loop as plain Python, where a debugger can follow it. True compiles it. By
        default it is compiled if the job is large or the code is cached. The draws are the same.
    model : pm.Model, optional
        By default, the model of the enclosing ``with`` block.
    blocked, rng
        As for PyMC's own step methods. ``pm.sample`` replaces ``rng`` by the chain's.

    Examples
    --------
    >>> import pymc as pm, pymc_mh_teach as mh
    >>> with mh.normal_normal():
    ...     step = mh.MetropolisHastings(sigma=1.0)
    ...     idata = pm.sample(5000, step=step, cores=1, random_seed=1, progressbar=False)
    >>> round(mh.acceptance_rate(idata), 1)
    0.6
    """

    name = "metropolis_hastings"
    scalar_stats: ClassVar = {"mh_sigma": np.float64}
    progress_stat = "mh_sigma", "Sigma"

    @validation.explain_keywords
    def __init__(
        self,
        vars: validation.Variables = None,
        *,
        sigma: Sigma = None,
        adapt: bool | None = None,
        proposal: Proposals = None,
        thin: int = 1,
        ledger: bool = True,
        compiled: bool | None = None,
        model: Model | None = None,
        blocked: bool = True,
        rng: validation.Seed = None,
        **options: Any,
    ) -> None:
        self.settings = ProposalSettings(sigma, proposal, adapt, is_split=not blocked)
        self.thin: int = validation.validate_positive_int("thin", thin, MAX_THIN)
        self.has_ledger = validation.validate_flag("ledger", ledger)
        super().__init__(vars, compiled=compiled, model=model, rng=rng, **options)

    def step(self, point: PyMCPoint) -> Draw:
        """Make one draw. ``pm.sample`` calls this with the last point, and stores the result."""
        chain, schedule = self.load_point(point), self.state.tuning
        stats = {"mh_sigma": schedule.typical_sigma}

        if self.tune and schedule.tuners:
            tuner = schedule.start_tuning_draw(self.evaluator)
            initial_log_density = chain.current_log_density()
            self.loop.run(self.thin)
            rise = chain.current_log_density() - initial_log_density
            tuner.update(schedule.correct_for_noise(chain.counters[ALPHA_SUM] / self.thin), rise)
            schedule.update_sigma()
        else:
            self.loop.run(self.thin)  # run_transitions, as Python or compiled

        for name, columns in self.ledger_columns:
            stats[name] = columns.copy()
        return self.finish_draw(point, stats, self.thin)

    # The base class calls these to set up each chain.

    def build_tuning(self, target: Target) -> SigmaSchedule:
        return SigmaSchedule.create(self.settings.resolve(target), StepSizeTuner)

    def build_evaluator(self, target: Target, chain: ChainState, tuning: Any) -> Evaluator:
        evaluator = Evaluator(target, chain)
        # Discrete variables, and those with a `proposal=`, get their own proposals added.
        proposal = self.settings.resolve(target).extend(GaussianProposal(tuning.sigma))
        ledger = Ledger.allocate(self.thin if self.has_ledger else 1, target.step_dim)
        self.ledger_columns = ledger.get_stat_views(target) if self.has_ledger else []
        arguments = evaluator.chain, proposal, ledger, chain.rng
        self.loop = bind(run_transitions, *arguments, compiled=self.compiled, allocates=True)
        self.is_compiled = self.loop.program.address is not None
        return evaluator

    def build_monitor(self, evaluator: Evaluator) -> ChainMonitor:
        advice = self.settings.resolve(evaluator.target).get_advice()
        return ChainMonitor.create(evaluator, self.state.draw_count, advice)

    def get_array_stats(self, target: Target) -> Shapes:
        return get_ledger_shapes(target, self.thin) if self.has_ledger else {}
