"""One source that runs both as plain Python and compiled by Numba.

The sampling loops work on named tuples of arrays, which have methods. Python calls those methods as
usual, and the decorators here let Numba call them too. Numba itself is imported only by `bind`.

Both must round alike to give the same draws, so such code writes ``x * x`` and not ``x ** 2``.
"""

import hashlib
import inspect
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .cache import is_cached, try_compile

Decorated = TypeVar("Decorated", bound=Callable)

PENDING_REGISTRATIONS: list[Callable] = []

# The source as it was imported: a later edit must not change the cache key of the running code.
# Compiled code never imports from these directories, so an edit there compiles nothing.
_PACKAGE = Path(__file__).parent.parent
_NEVER_COMPILED = {"diagnostics", "homework", "plots", "runner", "step_method", "warmup"}
_SOURCES = {
    path: path.read_bytes()
    for path in sorted(_PACKAGE.rglob("*.py"))
    if path.parent.name not in _NEVER_COMPILED
}
_COMPILED_LOOPS: dict[object, Callable | None] = {}


def is_in_package(code: Callable) -> bool:
    return code.__module__.partition(".")[0] == _PACKAGE.name


def jitable(decorated: Decorated) -> Decorated:
    """Make a function, or the public methods of a named tuple, callable from compiled code."""
    path = Path(inspect.getfile(decorated)) if is_in_package(decorated) else None
    if path in _SOURCES and not _SOURCES[path].endswith(text := path.read_bytes()):
        _SOURCES[path] += text  # it was edited between two imports
    PENDING_REGISTRATIONS.append(decorated)
    return decorated


def compute_source_digest(directory: str = "") -> str:
    """A hash of the package's files that compiled code can depend on."""
    sources = (text for path, text in _SOURCES.items() if path.is_relative_to(_PACKAGE / directory))
    return hashlib.sha256(b"".join(sources)).hexdigest()


class Program(NamedTuple):
    """A compiled function. Those of a model are ``function(point, data, output, *rng)``."""

    function: Callable[..., None]
    address: int | None  # of its machine code, if it has any
    owner: object = None  # keeps alive the Python objects that the machine code refers to


class Programs(list[Program]):
    """Compiled code sees these as an array of addresses, so one loop serves every model."""


class Callbacks(list[Callable[[], None] | None]):
    """Python functions that compiled code can call. It sees None as the address 0."""


class BoundLoop(NamedTuple):
    """Python runs it by ``run(count)``, and compiled code by ``call(program, address, count)``."""

    run: Callable[[int], None]
    program: Program
    state_address: int = 0


def bind(
    loop: Callable[..., None], *state: object, compiled: bool | None, allocates: bool = False
) -> BoundLoop:
    """Turn ``loop(*state, count)`` into a function of ``count`` alone.

    Passing the state to compiled code costs more than a transition does, so it is done once, here.
    Its arrays stay shared with Python.

    Parameters
    ----------
    compiled
        True compiles the loop, False runs it as Python, and None uses machine code if it is cached.
    allocates
        Whether the loop creates arrays. Without that it needs no reference counting, and is faster.
    """
    types: list[Any] = [loop]
    items: list[Any] = []
    if compiled is not False and _flatten(state, types, items):
        signature = tuple(types)
        if signature not in _COMPILED_LOOPS:
            key = _build_cache_key(signature)
            if compiled or (key and is_cached("run", key)):
                compile_it = partial(_compile_loop, loop, state, key, allocates)
                _COMPILED_LOOPS[signature] = try_compile(compile_it, "the sampling loop")
        if bind_compiled := _COMPILED_LOOPS.get(signature):
            return bind_compiled(state, items)
    run = partial(loop, *state)
    return BoundLoop(run, Program(lambda _, count: run(count), None))


def _compile_loop(*arguments: Any) -> Callable:
    from .loops import compile_loop

    return compile_loop(*arguments)


def get_addresses(functions: Programs | Callbacks) -> np.ndarray:
    if isinstance(functions, Programs):
        return np.array([program.address for program in functions], np.int64)
    return np.array([id(function) if function else 0 for function in functions], np.int64)


def _flatten(state: tuple, types: list, items: list) -> bool:
    """Append the items of nested tuples, and their types. Returns whether all can be compiled.

    The types are what ``numba.typeof`` depends on, which itself takes milliseconds.
    """
    types.append(type(state))
    for item in state:
        if isinstance(item, np.ndarray):
            flags = item.flags
            types.append((item.dtype, item.ndim, flags.c_contiguous, flags.writeable))
            items.append(item)
        elif isinstance(item, tuple):
            if not _flatten(item, types, items):
                return False
        elif isinstance(item, np.random.RandomState) or (
            isinstance(item, Programs) and any(program.address is None for program in item)
        ):
            return False
        else:
            types.append(type(item))
            items.append(get_addresses(item) if isinstance(item, Programs | Callbacks) else item)
    return True


def _build_cache_key(signature: tuple) -> str | None:
    """None if the loop runs a user's code, whose edits the key would not reflect."""
    code = [item for item in signature if inspect.isfunction(item) or hasattr(item, "_fields")]
    if not all(map(is_in_package, code)):
        return None
    text = repr([getattr(item, "__qualname__", item) for item in signature])
    return hashlib.sha256((text + compute_source_digest()).encode()).hexdigest()
