"""Register the `jitable` code with Numba, and compile a loop around it."""

import gc
import hashlib
import inspect
import logging
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numba
import numpy as np
import pytensor
from numba import types
from numba.extending import overload_method, register_jitable
from pytensor.link.numba.cache import compile_numba_function_src

from . import intrinsics, jit, references  # noqa: F401, since `intrinsics` only registers overloads
from .cache import is_cached

_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}
_METHOD_PARAMETERS: dict[str, tuple[str, ...]] = {}


def compile_loop(
    loop: Callable[..., None], state: tuple, key: str | None, allocates: bool
) -> Callable[[tuple, list], jit.BoundLoop]:
    """Return a function that binds ``loop`` to any state of the same type as ``state``."""
    if not (key and is_cached("run", key)):
        _log_compilation()
    _register_pending()
    state_type = numba.typeof(_replace_by_addresses(state))
    names = {"loop": loop, "load": references.build_loader(state_type)}
    is_collecting = gc.isenabled()
    gc.disable()  # Numba makes millions of objects, and each collection would scan all of PyMC's
    try:
        source = "def run(address, count): loop(*load(address), count)"
        run = compile_source(source, names, (types.intp, types.int64), key, _nrt=allocates)
    finally:
        if is_collecting:
            gc.enable()
    address, layout = get_address(run), references.get_layout(state_type)
    writers = [None if isinstance(kind, types.Array) else _get_writer(kind) for kind, *_ in layout]

    def bind(state: tuple, items: list) -> jit.BoundLoop:
        words: list[int] = []
        for item, writer, (*_, word_count) in zip(items, writers, layout, strict=True):
            words += [0] * word_count if writer else references.encode_array(item)
        memory = np.array(words, np.int64)
        state_address = memory.ctypes.data
        for item, writer, (_, offset, _) in zip(items, writers, layout, strict=True):
            if writer:
                writer(item, state_address + 8 * offset)
        bound = partial(run.entry_point, state_address)
        vars(bound)["owner"] = state, items, memory  # the stored words point into these
        return jit.BoundLoop(bound, jit.Program(run.entry_point, address, bound), state_address)

    return bind


@cache
def _get_writer(kind: types.Type) -> Callable:
    source, names = "def store(value, address): write(value, address)", {"write": references.write}
    key = hashlib.sha256(f"{kind}{jit.compute_source_digest('backend')}".encode()).hexdigest()
    return compile_source(source, names, (kind, types.intp), key).entry_point


def get_address(compiled: Any) -> int:
    return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)


def compile_source(
    source: str, names: dict[str, Any], signature: tuple, key: str | None, **options: bool
) -> Any:
    """Compile one function. With a ``key``, it is stored in PyTensor's disk cache."""
    name = source.removeprefix("def ").partition("(")[0]
    key = key if pytensor.config.numba__cache else None
    function = compile_numba_function_src(source, name, globals() | names, cache_key=key)
    compile_it = numba.njit(signature, cache=key is not None, no_cfunc_wrapper=True, **options)
    return compile_it(function).overloads[signature]


@cache
def _log_compilation() -> None:
    logging.getLogger("pymc.mh_teach").info("Compiling the sampler. The result is cached on disk.")


def _replace_by_addresses(value: Any) -> Any:
    if isinstance(value, jit.Programs | jit.Callbacks):
        return jit.get_addresses(value)
    if isinstance(value, tuple):
        return tuple.__new__(type(value), map(_replace_by_addresses, value))
    return np.asarray(value) if isinstance(value, np.ndarray) else value  # drops a subclass


def _register_pending() -> None:
    while jit.PENDING_REGISTRATIONS:
        decorated = jit.PENDING_REGISTRATIONS.pop()
        if not isinstance(decorated, type):
            register_jitable(**_OPTIONS)(decorated)
            continue
        for name, member in vars(decorated).items():
            if inspect.isfunction(member) and not name.startswith("_"):
                _register_method(name, tuple(inspect.signature(member).parameters))


def _register_method(name: str, parameters: tuple[str, ...]) -> None:
    """Numba overloads a method for all named tuples at once, so it is looked up by class."""
    if name in _METHOD_PARAMETERS:
        if (expected := _METHOD_PARAMETERS[name]) != parameters:
            raise TypeError(f"Compiled methods named {name} must have the parameters {expected}.")
        return
    _METHOD_PARAMETERS[name] = parameters

    def find_method(self: types.BaseNamedTuple, *arguments: types.Type) -> Callable | None:
        return getattr(self.instance_class, name, None)

    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    signature = inspect.Signature([inspect.Parameter(parameter, kind) for parameter in parameters])
    vars(find_method)["__signature__"] = signature
    for owner in (types.BaseNamedTuple, references.Reference):
        overload_method(owner, name, strict=False, jit_options=_OPTIONS)(find_method)
