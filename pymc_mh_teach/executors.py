"""Serialize jobs, and run them serially or on a ``concurrent.futures.Executor``."""

import io
import logging
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from typing import Any, TypeVar

import cloudpickle
from pymc import Model
from pymc.distributions import distribution, shape_utils
from pymc.logprob import abstract
from pytensor.compile.ops import FromFunctionOp

from .backend.cache import get_compile_lock
from .model.black_box import iter_nodes

# PyMC's singledispatch functions, which have an entry for each distribution class.
DISPATCHERS = (
    abstract._logprob,
    abstract._logcdf,
    distribution._support_point,
    shape_utils._change_dist_size,
)

# pm.sample(quiet=True) mutes these for a while. Two threads that do so can leave them muted.
MUTED_LOGGERS = ("pymc", "pymc.sampling.mcmc", "pymc.stats.convergence")

Result = TypeVar("Result")


def run_jobs(
    jobs: Iterable[Callable[[], Result]], executor: Executor | None, model: Model
) -> list[Result]:
    """Call each job, and return the results in the order of the jobs.

    On an executor each job works on a copy of all that it refers to, so threads share no model.
    A job that compiles should do so under `get_compile_lock`, since workers share a disk cache.
    """
    if executor is None:
        return [job() for job in jobs]
    validate_executor(executor)
    # A custom distribution is registered only in this process, so send its entries with the job.
    op_types = {type(node.op) for node in iter_nodes(model.basic_RVs + model.potentials)}
    custom_types = list(filter(_is_pickled_by_value, op_types))
    entries = [
        {
            op_type: dispatcher.registry[op_type]
            for op_type in custom_types
            if op_type in dispatcher.registry
        }
        for dispatcher in DISPATCHERS
    ]
    # Process pools use plain pickle, which cannot serialize a model or a lambda, so send bytes.
    payloads = [serialize((job, entries)) for job in jobs]
    levels = {logger: logger.level for logger in map(logging.getLogger, MUTED_LOGGERS)}
    futures = [executor.submit(_run_payload, payload) for payload in payloads]
    try:
        return [future.result() for future in futures]
    finally:
        for future in futures:  # after an error or Ctrl-C, leave no work in the queue
            future.cancel()
        for logger, level in levels.items():
            logger.setLevel(level)


def validate_executor(executor: object) -> None:
    if not isinstance(executor, Executor | None):
        raise TypeError(
            "executor must be a concurrent.futures.Executor, such as ProcessPoolExecutor() or "
            f"Dask's client.get_executor(). Got {executor!r}."
        )


def serialize(value: Any) -> bytes:
    """Pickle ``value`` for a worker, including lambdas and ``wrap_py`` functions."""
    _Pickler(buffer := io.BytesIO()).dump(value)
    return buffer.getvalue()


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """``wrap_py`` pickles its Op by name, which fails for a local or a notebook function."""
        if type(value) is FromFunctionOp:
            return object.__new__, (FromFunctionOp,), vars(value)
        return super().reducer_override(value)


def _is_pickled_by_value(op_type: type) -> bool:
    """Otherwise a worker imports the class, and its module registers it."""
    imported = getattr(sys.modules.get(op_type.__module__), op_type.__name__, None)
    return imported is not op_type or op_type.__module__ == "__main__"


def _run_payload(payload: bytes) -> Any:
    with get_compile_lock():  # a PyTensor function compiles as it is unpickled
        job, entries = cloudpickle.loads(payload)
    for dispatcher, functions in zip(DISPATCHERS, entries, strict=True):
        for op_type, function in functions.items():
            dispatcher.register(op_type, function)
    return job()
