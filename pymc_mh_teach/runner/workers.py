"""Submit requests to an executor. The job is sent only to workers that ask for it."""

import logging
import os
import pickle
import socket
import threading
import traceback
import uuid
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import BrokenExecutor, Executor, ThreadPoolExecutor, as_completed
from functools import cache, cached_property, partial
from time import monotonic, process_time
from typing import Any

import cloudpickle
import numpy as np

from ..executors import serialize
from ..model.rows import is_vectorized
from .job import Job, Outcome, Request

# By their tokens. Threads and forked processes find a run's own job here, and need no payload.
_LOCAL_JOBS: dict[str, Job] = {}
_RECEIVED_JOBS: dict[str, Job] = {}
_RECEIVE_LOCK = threading.Lock()
MAX_RECEIVED_JOBS = 4  # a worker cannot tell when a run is over, so it keeps the last few jobs

MAX_NAMED_CALLS = 32
# Requests whose rows are computed together, and so lost together in a crash.
ROW_BATCH_SIZE, VECTORIZED_BATCH_SIZE = 64, 1024
# Threads that keep one core busy, and no more, for so many seconds are taking turns.
ONE_CORE_LOAD, MIN_LOAD_SECONDS = (0.8, 1.2), 3.0

logger = logging.getLogger("pymc.mh_teach")


class Workers:
    def __init__(self, job: Job, executor: Executor | None) -> None:
        self.job, self.executor, self.token = job, executor, uuid.uuid4().hex
        self.is_vectorized = job.is_batched and any(is_vectorized(c.node.op) for c in job.calls)
        self.evaluated_parts: set[int] = set()
        self.round_count = 0
        self.seconds = np.zeros(2)  # of processor time and of real time, spent on batches
        _LOCAL_JOBS[self.token] = job

    def close(self) -> None:
        del _LOCAL_JOBS[self.token]

    def evaluate(
        self, requests: Sequence[Request], on_submit: Callable[[], None] = lambda: None
    ) -> Generator[tuple[Request, Outcome], None, None]:
        """In the order of completion. The model's errors are outcomes, and others are raised."""
        if not self.job.is_batched:
            yield from self._map(requests, on_submit)
            return
        size = VECTORIZED_BATCH_SIZE if self.is_vectorized else ROW_BATCH_SIZE
        map_rows = partial(self._map, on_submit=on_submit)
        for start in range(0, len(requests), size):
            yield from self.job.evaluate_batch(requests[start : start + size], map_rows)

    def _map(self, requests: Sequence[Any], on_submit: Callable[[], None]) -> Generator:
        waiting = []
        for request in requests:
            # A black box learns its shapes at its first call, and all workers must get the same.
            if self.executor is None or request[0] not in self.evaluated_parts:
                self.evaluated_parts.add(request[0])
                yield request, self.job.try_evaluate(request)
            else:
                waiting.append(request)
        started_at = np.array([process_time(), monotonic()])
        payloads = 0
        while waiting and self.executor:
            self.round_count += 1  # an argument, or Dask would repeat its answer to the same call
            futures = {
                self.executor.submit(
                    _run_task,
                    self.token,
                    request,
                    self.payload if index < payloads else None,
                    self.round_count,
                ): request
                for index, request in enumerate(waiting)
            }
            waiting, new_workers = [], set()
            try:
                on_submit()
                for future in as_completed(futures):
                    if isinstance(outcome := future.result(), str):
                        new_workers.add(outcome)
                        waiting.append(futures[future])
                    else:
                        yield futures[future], outcome
            except BrokenExecutor as error:
                # The pool does not say which call ended its worker, so all that may have are named.
                self._annotate_crash(error, [futures[f] for f in futures if f.exception()])
                raise
            finally:
                for future in futures:  # after an error or Ctrl-C, leave no work in the queue
                    future.cancel()
            # An executor does not let us choose the worker, so a payload may miss it.
            payloads = max(len(new_workers), 2 * payloads)
        if isinstance(self.executor, ThreadPoolExecutor) and len(requests) > MAX_NAMED_CALLS:
            self._report_load([process_time(), monotonic()] - started_at)

    def _report_load(self, seconds: np.ndarray) -> None:
        was_reported, self.seconds = self.seconds[1] > MIN_LOAD_SECONDS, self.seconds + seconds
        is_one_core = ONE_CORE_LOAD[0] < self.seconds[0] / self.seconds[1] < ONE_CORE_LOAD[1]
        if is_one_core and self.seconds[1] > MIN_LOAD_SECONDS and not was_reported:
            logger.warning(
                "The threads of executor use only one core together, as when the likelihood holds "
                "Python's global lock. Use a ProcessPoolExecutor, or Numba's nogil=True."
            )

    def _annotate_crash(self, error: Exception, unfinished: list[Request]) -> None:
        """Calls start in the order of their submission, so one of the first has crashed."""
        target, count = self.job.target, getattr(self.executor, "_max_workers", MAX_NAMED_CALLS)
        points = [np.frombuffer(request.position) for request in unfinished[:count]]
        for point in points[::-1]:
            target.annotate_exception(error, point, "A worker crashed while a call ran")

    @cached_property
    def payload(self) -> bytes:
        try:
            return serialize(self.job)
        except (pickle.PicklingError, TypeError) as error:
            raise TypeError(
                f"executor has worker processes, but the model cannot be pickled: {error}. "
                "Open files, locks and connections inside your function, or use threads."
            ) from error


def _run_task(
    token: str, request: Request, payload: bytes | None, round_index: int
) -> Outcome | str:
    """Runs on a worker. One that lacks the job answers with its own name."""
    job = _LOCAL_JOBS.get(token) or _load_job(token, payload)
    if job is None:
        return f"{socket.gethostname()} {os.getpid()}"
    if job.process_id == os.getpid():
        return job.try_evaluate(request)
    _reseed_global_rng(os.getpid())
    outcome = job.try_evaluate(request)
    return _make_picklable(outcome) if isinstance(outcome, Exception) else outcome


@cache
def _reseed_global_rng(process_id: int) -> None:
    """Forked workers would all draw the same noise from NumPy's global generator."""
    np.random.seed()  # noqa: NPY002


def _load_job(token: str, payload: bytes | None) -> Job | None:
    with _RECEIVE_LOCK:
        if payload and token not in _RECEIVED_JOBS:
            _RECEIVED_JOBS[token] = cloudpickle.loads(payload)
            for old in list(_RECEIVED_JOBS)[:-MAX_RECEIVED_JOBS]:
                del _RECEIVED_JOBS[old]
        return _RECEIVED_JOBS.get(token)


def _make_picklable(error: Any) -> Exception:
    """Pickling drops an error's traceback, and an error that it cannot rebuild breaks a pool."""
    frames = "".join(traceback.format_tb(error.__traceback__))
    try:
        error = pickle.loads(pickle.dumps(error))
    except Exception:
        error = RuntimeError(f"{type(error).__name__}: {error}")
    error.add_note(f"On the worker:\n{frames}")
    return error
