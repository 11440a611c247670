"""Compile with PyTensor's disk cache, repair that cache, and fall back to plain Python."""

import logging
import pickletools
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import pytensor
from filelock import BaseFileLock, FileLock

logger = logging.getLogger("pymc_mh_teach")

Compiled = TypeVar("Compiled")

CACHE_DIRECTORY = Path(pytensor.config.base_compiledir) / "numba"  # shared by every `compiledir`


def get_compile_lock() -> BaseFileLock:
    """Serialize compilation: processes that write Numba's cache concurrently can corrupt it."""
    return FileLock(CACHE_DIRECTORY / "pymc_mh_teach.lock", is_singleton=True)


def is_cached(function_name: str, key: str) -> bool:
    index = f"string.{function_name}-{key}.py3{sys.version_info.minor}.nbi"  # Numba's file name
    return pytensor.config.numba__cache and (CACHE_DIRECTORY / index).exists()


def try_compile(compile_it: Callable[[], Compiled], description: str) -> Compiled | None:
    """The result of ``compile_it``, or None, with a warning, if the code has to run as Python.

    Any error counts: an Op that Numba does not support, or a Numba that cannot be imported.
    """
    with get_compile_lock():
        while True:
            try:
                import numba

                return None if numba.config.DISABLE_JIT else compile_it()
            except Exception as error:
                if not _delete_corrupt_entries():
                    cause = f"{type(error).__name__}: {error}".splitlines()[0]
                    logger.warning(
                        f"Numba cannot compile {description}, so it runs as plain Python, which "
                        f"is equally correct but slower. The cause was {cause}"
                    )
                    return None


def _delete_corrupt_entries() -> bool:
    """Delete the truncated cache files of this process's functions. Returns whether any exist."""
    pytensor_cache = sys.modules.get("pytensor.link.numba.cache")
    keys = set(getattr(pytensor_cache, "CACHED_SRC_FUNCTIONS", {}).values())
    has_deleted = False
    for path in CACHE_DIRECTORY.glob("*.nb[ci]"):
        if path.name.rpartition("-")[2].partition(".")[0] in keys and _is_corrupt(path):
            path.unlink()
            has_deleted = True
    return has_deleted


def _is_corrupt(path: Path) -> bool:
    """Parse the pickles without loading them, which could fail for other reasons."""
    with path.open("rb") as file:
        try:
            for _ in range(2 if path.suffix == ".nbi" else 1):  # an index has a header
                list(pickletools.genops(file))
        except ValueError:
            return True
    return False
