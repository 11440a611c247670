"""Compile a graph into a function of flat arrays, which the sampling loops can call.

Every function is ``function(point, data, output, *rng)``, whatever the model. That is why
the loops are compiled only once.
"""

import hashlib
import threading
import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
import pymc as pm
import pytensor
from pytensor.compile import Function, get_mode
from pytensor.graph.basic import Variable
from pytensor.graph.op import Op
from pytensor.tensor.random.type import RandomType

from .cache import try_compile
from .jit import Program, Programs, bind, compute_source_digest, jitable
from .primitives import call

# LLVM never frees machine code, so each distinct function is loaded once per process.
_LOADED: dict[str, Any] = {}


class View(NamedTuple):
    """Where an input of the graph is found. An input without a view is the generator."""

    buffer: Literal["point", "data"]
    offset: int  # in bytes
    shape: tuple[int, ...]
    stored_as: str
    dtype: str
    order: Literal["C", "F"] = "C"

    def read(self, point: np.ndarray, data: np.ndarray) -> np.ndarray:
        buffer = point if self.buffer == "point" else data
        view = np.ndarray(self.shape, self.stored_as, buffer, self.offset, order=self.order)
        return view.astype(self.dtype, copy=False)

    def to_source(self) -> str:
        """The same as `read`, for Numba."""
        array = "numba.carray" if self.order == "C" else "numba.farray"
        pointer = f"get_pointer({self.buffer}, {self.offset})"
        view = f"{array}({pointer}, {self.shape}, np.{self.stored_as})"
        cast = "" if self.dtype == self.stored_as else f".astype(np.{self.dtype})"
        return (view + cast).replace("np.bool)", "np.bool_)")


class Output(NamedTuple):
    """A tensor and its offset in ``output``. With a ``size`` of 1, its sum is written."""

    tensor: Variable
    start: int | View  # a view holds an offset for each element
    size: int = 1


Inputs = Mapping[Variable, View | None]


def compile_program(inputs: Inputs, outputs: Sequence[Output], compiled: bool = True) -> Program:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Numba will use object mode|Cannot cache compiled")
        warnings.filterwarnings("ignore", r".*'@' is faster on contiguous|.*np\.dot\(\) is faster")
        compile_it = partial(_compile_with_numba, inputs, outputs)
        program = try_compile(compile_it, "this model") if compiled else None
        return program or _compile_with_python(inputs, outputs)


def evaluate_program(
    program: Program, points: np.ndarray, data: np.ndarray, size: int
) -> np.ndarray:
    """A row of ``size`` outputs for each row of ``points``."""
    outputs, points = np.empty((len(points), size)), np.array(points, order="C")
    bind(_evaluate_rows, Programs([program]), points, data, outputs, compiled=True).run(len(points))
    return outputs


@jitable
def _evaluate_rows(
    programs: Programs, points: np.ndarray, data: np.ndarray, outputs: np.ndarray, count: int
) -> None:
    for row in range(count):
        call(programs[0], points[row], data, outputs[row])


def has_numba_implementation(op: Op) -> bool:
    try:
        from pytensor.link.numba.dispatch import numba_funcify
    except ImportError:
        return False
    return numba_funcify.dispatch(type(op)) is not numba_funcify.dispatch(object)


def _compile_graph(inputs: Inputs, outputs: Sequence[Output], mode: pytensor.Mode) -> Function:
    arguments = [pytensor.In(variable, mutable=view is None) for variable, view in inputs.items()]
    results = [
        pytensor.Out(tensor.sum() if size == 1 else tensor.ravel(), borrow=True)
        for tensor, _, size in outputs
    ]
    with pm.Model(model=None):  # a model in context with check_bounds=False would drop the checks
        return pm.compile(arguments, results, mode=mode, on_unused_input="ignore", trust_input=True)


def _draws_in_place(graph: Function) -> bool:
    return all(
        getattr(getattr(node.op, "core_op", node.op), "inplace", False)
        for node in graph.maker.fgraph.apply_nodes
        if any(isinstance(variable.type, RandomType) for variable in node.inputs)
    )


def _compile_with_numba(inputs: Inputs, outputs: Sequence[Output]) -> Program:
    import numba
    from pytensor.link.numba.cache import CACHED_SRC_FUNCTIONS

    from .intrinsics import get_pointer
    from .loops import compile_source, get_address
    from .vector_ops import REWRITES

    graph = _compile_graph(inputs, outputs, get_mode("NUMBA").register(*REWRITES))
    if not _draws_in_place(graph):
        raise NotImplementedError("a distribution would draw from a copy of the generator")

    entry, source = graph.vm.jit_fn.py_func, _build_source(inputs, outputs)
    key = CACHED_SRC_FUNCTIONS.get(entry)  # None if the graph calls back into Python
    compiled = _LOADED.get(key + source) if key else None
    if compiled is None:
        # PyTensor's entry point only forwards to the graph, and ours replaces it.
        function = entry.__globals__["jitable_func"] if key else graph.vm.jit_fn
        names = {"graph": function, "get_pointer": get_pointer}
        signature = (numba.float64[::1], numba.uint8[::1], numba.float64[::1])
        generator = (numba.typeof(np.random.default_rng(0)),) * (None in inputs.values())
        text = f"{key}{source}{compute_source_digest('backend')}"
        disk_key = key and hashlib.sha256(text.encode()).hexdigest()
        # The callees inherit forceinline. A call would go to the copy that the process loaded
        # first, and under fastmath the copies of a cold and a warm cache round differently.
        options = {"forceinline": True, "nogil": bool(key)}  # so that threads can share the work
        compiled = compile_source(source, names, signature + generator, disk_key, **options)
        if key:
            _LOADED[key + source] = compiled
    owner = None if key else (compiled, graph.vm.jit_fn)
    return Program(compiled.entry_point, get_address(compiled), owner)


def _build_source(inputs: Inputs, outputs: Sequence[Output]) -> str:
    arguments = [view.to_source() if view else "rng" for view in inputs.values()]
    lines = [
        f"def program(point, data, output{', rng' if 'rng' in arguments else ''}):",
        f"    results = graph({', '.join(arguments)})",
    ]
    for index, (_, start, size) in enumerate(outputs):
        if size == 1:
            lines.append(f"    output[{start}] = results[{index}].item()")
        else:
            lines.append(f"    assert results[{index}].size == {size}")
            offset = f"{start.to_source()}[i]" if isinstance(start, View) else f"{start} + i"
            lines.append(f"    for i in range({size}):")
            lines.append(f"        output[{offset}] = results[{index}][i]")
    return "\n".join(lines)


def _compile_with_python(inputs: Inputs, outputs: Sequence[Output]) -> Program:
    graph = _compile_graph(inputs, outputs, pytensor.Mode("py", "fast_compile"))
    copies_generator, lock = not _draws_in_place(graph), threading.Lock()

    def function(point: np.ndarray, data: np.ndarray, output: np.ndarray, *rng: Any) -> None:
        def get_generator() -> np.random.Generator:
            return np.random.default_rng(rng[0].integers(2**63)) if copies_generator else rng[0]

        arguments = [
            view.read(point, data) if view else get_generator() for view in inputs.values()
        ]
        with lock, np.errstate(all="ignore"):  # all callers share the graph's storage
            for (_, start, size), result in zip(outputs, graph(*arguments), strict=True):
                if isinstance(start, View):
                    output[start.read(point, data)] = result
                else:
                    output[start : start + size] = result

    return Program(function, None)
