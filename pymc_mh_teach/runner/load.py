"""`load_checkpoint`: the draws of a run, without running it."""

import os
import shutil
from contextlib import closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pymc import Model

from ..adaptive.structure.target import AdaptiveTarget
from ..step_method.validation import resolve_model, select_value_variables
from .checkpoint import Checkpoint
from .identity import build_identity
from .job import Job
from .result import build_result, concat_draws
from .store import Store

MAX_COPY_ATTEMPTS = 100


def load_checkpoint(path: str | os.PathLike, *, model: Model | None = None) -> Any:
    """The draws so far of a `sample` that is running, was killed or has finished.

    It makes no likelihood call, and does not modify the file.

    Parameters
    ----------
    path : path
        The ``checkpoint`` of that run.
    model : Model, optional
        Its model. By default, the one in context.

    Returns
    -------
    InferenceData or DataTree
        As from `sample`.

    Raises
    ------
    ValueError
        If the file has no draws yet, is damaged, or is of another model.

    Examples
    --------
    >>> import tempfile, pymc_mh_teach as mh
    >>> with mh.normal_normal(), tempfile.TemporaryDirectory() as directory:
    ...     _ = mh.sample(50, checkpoint=f"{directory}/run.mh", progressbar=False)
    ...     mh.load_checkpoint(f"{directory}/run.mh")["posterior"]["mu"].shape
    (4, 50)
    """
    model, path = resolve_model(model, "load_checkpoint"), Path(path).expanduser()
    target = AdaptiveTarget.from_model(model, select_value_variables(model, model.free_RVs))
    job = Job(target, model.unobserved_value_vars, model)
    with TemporaryDirectory() as directory:
        copy = Path(directory, path.name)
        _copy_between_writes(path.resolve(), copy)  # since a running job holds the file's lock
        with closing(Checkpoint(copy, label=path)) as checkpoint:
            store = Store(0, checkpoint)
            identity = store.read(build_identity(job, model), model, job)
    if not store.blocks:
        raise ValueError(f"{str(path)!r} has no draws yet: its run has not finished its warm-up.")
    stored = identity["Deterministics of a black box"]
    unstored = {value.name for value in job.deterministics}.difference(stored)
    traced = [value for value in model.unobserved_value_vars if value.name not in unstored]
    draws = concat_draws(store.blocks, store.progress.draws)
    return build_result(draws, Job(target, traced, model), traced, model, store.progress)


def _copy_between_writes(path: Path, copy: Path) -> None:
    """With the journal, from which SQLite undoes a write that a kill has interrupted."""
    for _ in range(MAX_COPY_ATTEMPTS):
        before = path.stat()
        shutil.copyfile(path, copy)
        Path(f"{copy}-journal").unlink(missing_ok=True)
        with suppress(FileNotFoundError):
            shutil.copyfile(f"{path}-journal", f"{copy}-journal")
        if (path.stat().st_mtime_ns, path.stat().st_size) == (before.st_mtime_ns, before.st_size):
            return
    raise OSError(f"{str(path)!r} changed during each of {MAX_COPY_ATTEMPTS} reads. Try again.")
