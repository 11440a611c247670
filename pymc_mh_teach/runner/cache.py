"""The recent evaluations of a run, and the budget of calls that pays for them."""

import math
from collections.abc import Callable, Iterable
from contextlib import closing
from time import monotonic

from .job import TRACED, Answer, Evaluation, Outcome, Request
from .workers import Workers

MAX_UNSAVED_COUNT, MAX_UNSAVED_SECONDS = 64, 1.0


# A mode search takes any `Exception` for a point outside the support, so these are not.
class BudgetExceededError(BaseException):
    pass


class ReplayDivergedError(BaseException):
    """A resumed warm-up asks for other points than the stored one did."""


class RunFailedError(BaseException):
    """Its cause is an error of the executor or of the checkpoint."""


class EvaluationCache:
    """A resumed run repeats its requests from the last saved state, and finds them ``stored``."""

    def __init__(
        self,
        workers: Workers,
        max_calls: float,
        save: Callable[[list[Evaluation]], None],
        on_call: Callable[[], None],
    ) -> None:
        self.workers, self.max_calls, self.save, self.on_call = workers, max_calls, save, on_call
        self.job = workers.job
        self.outcomes: dict[Request, Outcome] = {}
        self.stored: dict[Request, Answer] = {}
        self.calls = 0  # a stored one counts when it is requested, as it did the first time
        self.spent = 0  # all that are paid for, requested or not
        self.is_replaying = False  # if so, every successful call must be stored
        self.error_count = 0
        self.is_tracing = False  # whether a call also gives the Deterministics at its position
        self.traced_values: dict[bytes, Answer] = {}
        self._unsaved: list[Evaluation] = []
        self._saved_at = monotonic()

    @property
    def should_prefetch(self) -> bool:
        """Where a batch is faster than its calls one by one, and always under a budget.

        Wasted calls count against a budget, which must end alike for every executor.
        """
        is_parallel = self.workers.executor is not None or self.workers.is_vectorized
        return self.max_calls < math.inf or (is_parallel and not self.is_replaying)

    def fetch(self, requests: Iterable[Request]) -> None:
        """Put all of these into ``outcomes``, with one batch of calls."""
        missing = [request for request in dict.fromkeys(requests) if request not in self.outcomes]
        new = [request for request in missing if request not in self.stored]
        if (
            new
            and max(self.spent, self.calls + len(missing) - len(new)) + len(new) > self.max_calls
        ):
            raise BudgetExceededError
        outcomes = self._evaluate(new) if new else {}
        if self.is_replaying and any(isinstance(o, list) for o in outcomes.values()):
            raise ReplayDivergedError
        for request in missing:  # in an order that does not depend on the workers
            self.outcomes[request] = outcomes.get(request) or self.stored[request]
        self.calls += len(missing)
        self.spent = max(self.spent, self.calls)

    def pop_evaluations(self) -> list[Evaluation]:
        """Empty ``outcomes``, and return the successful ones."""
        outcomes, self.outcomes = self.outcomes, {}
        return [(request, item) for request, item in outcomes.items() if isinstance(item, list)]

    def end_replay(self) -> None:
        """A state is being saved, so the evaluations that led to it will not be requested again."""
        self.flush()
        self.calls, self.stored, self.is_replaying = self.spent, {}, False

    def flush(self) -> None:
        unsaved, self._unsaved, self._saved_at = self._unsaved, [], monotonic()
        self.save(unsaved)

    def _evaluate(self, requests: list[Request]) -> dict[Request, Outcome]:
        result = {}
        sent = {
            r._replace(part=TRACED) if self.is_tracing and not r.part else r: r for r in requests
        }
        try:
            # The last results of one batch are saved while the workers are busy with the next.
            with closing(self.workers.evaluate(list(sent), on_submit=self.flush)) as outcomes:
                for key, outcome in outcomes:
                    request = sent[key]
                    if key.part == TRACED and isinstance(outcome, list):
                        count = len(self.job.parts[0])
                        outcome, self.traced_values[key.position] = outcome[:count], outcome[count:]
                    self.on_call()
                    self.spent += 1
                    result[request] = outcome
                    if isinstance(outcome, Exception):
                        self.error_count += 1  # it is not saved, so a resumed run tries it again
                    else:
                        self._unsaved.append((request, outcome))
                    is_due = monotonic() > self._saved_at + MAX_UNSAVED_SECONDS
                    if is_due or len(self._unsaved) >= MAX_UNSAVED_COUNT:
                        self.flush()
        except Exception as error:
            raise RunFailedError from error
        return result
