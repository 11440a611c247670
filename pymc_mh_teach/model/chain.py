"""A Markov chain on a model's posterior, as `transition` sees it."""

import math
from typing import Any, NamedTuple

import numpy as np

from ..backend.jit import Callbacks, Programs, jitable
from ..backend.primitives import call, call_python, check_interrupt, compute_sum, copy
from ..kernel import Decision

COUNTERS = PROPOSAL_COUNT, ACCEPTED_COUNT, ALPHA_SUM, NAN_COUNT = range(4)


class Position(np.ndarray):
    """An array that prints by variable name, as in ``Position(mu=4.92)``."""

    variables: Any = ()

    def __array_finalize__(self, source: Any) -> None:
        if getattr(source, "shape", None) == self.shape:
            self.variables = getattr(source, "variables", ())

    def __repr__(self) -> str:
        values = np.asarray(self)
        named = (f"{v.name}={values[v.span].reshape(v.shape)}" for v in self.variables)
        return f"Position({', '.join(named)})" if self.variables else repr(values)

    __str__ = __repr__


@jitable
class ModelChain(NamedTuple):
    """A `kernel.Chain`. The log density is a sum of terms, which are computed in groups.

    The terms at the current point are stored. So a proposal costs one evaluation, and a noisy
    (pseudo-marginal) likelihood is sampled exactly.
    """

    position: np.ndarray  # a view of the first elements of `point`
    point: np.ndarray
    logp_terms: np.ndarray
    candidate: np.ndarray  # the point that was last evaluated
    candidate_terms: np.ndarray
    counters: np.ndarray
    programs: Programs  # one for each group, in an order that checks a value before using it
    callbacks: Callbacks  # replace the programs of the groups that need Python
    data: np.ndarray
    group_offsets: np.ndarray  # group g fills the terms from offset g to offset g + 1
    prior_group_count: int  # of the groups before a black box; 0 if there is none
    calls: np.ndarray  # of each group
    counted_groups: np.ndarray  # those of the likelihood, or all in a model without one

    def log_density(self, candidate: np.ndarray) -> float:
        return self.evaluate_groups(candidate, len(self.programs))

    def current_log_density(self) -> float:
        return add_terms(0.0, self.logp_terms, 0, self.logp_terms.size)

    def move_to(self, candidate: np.ndarray) -> None:
        copy(candidate, self.position)
        copy(self.candidate_terms, self.logp_terms)

    def count_decision(self, decision: Decision) -> None:
        self.counters[PROPOSAL_COUNT] += 1
        self.counters[ACCEPTED_COUNT] += decision.accepted
        self.counters[ALPHA_SUM] += decision.alpha
        if decision.log_ratio != -math.inf:
            self.counters[NAN_COUNT] += math.isnan(decision.log_ratio + decision.log_hastings)

    def evaluate_groups(self, candidate: np.ndarray, group_count: int) -> float:
        """The sum of the first groups' terms. A proposal marks "no candidate" by a leading NaN."""
        copy(candidate, self.candidate)
        if candidate.size and math.isnan(candidate[0]):
            return -math.inf
        total, offsets = 0.0, self.group_offsets
        for group in range(group_count):
            self.evaluate_group(group)
            total = add_terms(total, self.candidate_terms, offsets[group], offsets[group + 1])
            if not math.isfinite(total):
                break  # a point outside the prior's support never reaches the likelihood
        return total

    def evaluate_group(self, group: int) -> None:
        """Fill one group's part of `candidate_terms`, at `candidate`."""
        check_interrupt()
        if self.callbacks[group]:
            call_python(self.callbacks[group])
        else:
            terms = self.candidate_terms[self.group_offsets[group] :]
            call(self.programs[group], self.candidate, self.data, terms)
        self.calls[group] += 1

    def count_calls(self) -> int:
        count = 0
        for group in self.counted_groups:
            count = max(count, self.calls[group])
        return count

    def current_log_prior(self) -> float:
        """The sum of the terms before a black box."""
        return add_terms(0.0, self.logp_terms, 0, self.group_offsets[self.prior_group_count])

    def __repr__(self) -> str:
        return f"ModelChain({self.position}, log_density={self.current_log_density():.6g})"


@jitable
def add_terms(total: float, terms: np.ndarray, start: int, stop: int) -> float:
    """Add ``terms[start:stop]`` to a log density.

    A term of -inf decides the sum, even if it made another term NaN. A term of +inf would trap the
    chain, so it counts as NaN and is rejected.
    """
    if total == -math.inf:
        return total
    total += terms[start] if stop - start == 1 else compute_sum(terms[start:stop])
    if not total < math.inf:
        for value in terms[start:stop]:
            if value == -math.inf:
                return value
        return math.nan
    return total
