"""A model's data: packed for compiled code, and monitored for changes."""

import pickle
import zlib
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.type import DenseTensorType

from ..backend.jit import Program
from ..backend.program import Output, View, compile_program
from ..compat import INCORRECT_NUMBA_SAMPLERS, get_op_kinds
from .analysis import GraphAnalysis
from .black_box import iter_nodes
from .dependence import KnownValue
from .vectorize_terms import POINT, vectorize_repeated_terms

# Arrays up to this size are hashed at every draw, which takes less time than PyMC's work on a draw.
# Larger ones are hashed at the start of a chain, and whenever `set_value` gives a new array.
MAX_SIZE_HASHED_PER_DRAW = 1000
ALIGNMENT = 64  # bytes, the widest that processors load at once


class DataSnapshot(NamedTuple):
    """The value that a shared variable had when a target was compiled."""

    variable: SharedVariable
    value: Any
    checksum: int

    def is_modified(self, max_size: float = MAX_SIZE_HASHED_PER_DRAW) -> bool:
        if self.variable.container.storage[0] is not self.value:
            return True
        is_hashed = getattr(self.value, "size", 0) <= max_size
        return is_hashed and _compute_checksum(self.value) != self.checksum  # modified in place


def take_snapshots(outputs: Iterable[Variable]) -> list[DataSnapshot]:
    shared = (leaf for leaf in ancestors(outputs) if isinstance(leaf, SharedVariable))
    values = {v: v.container.storage[0] for v in shared if not isinstance(v.type, RandomType)}
    return [DataSnapshot(v, value, _compute_checksum(value)) for v, value in values.items()]


def _compute_checksum(value: Any) -> int:
    return zlib.crc32(value.ravel("K") if isinstance(value, np.ndarray) else pickle.dumps(value))


class Linker:
    """Compiles graphs, and packs the tensors that depend on data alone into one buffer.

    ``programs`` holds those that were compiled before, for other data. New ones are added to it.
    """

    def __init__(self, analysis: GraphAnalysis, programs: dict[object, Program]) -> None:
        self.analysis, self.programs = analysis, programs
        self._packed: dict[Variable, tuple[View, np.ndarray]] = {}
        self._size = 0

    def link(self, outputs: Sequence[Output], compiled: bool = True) -> Program:
        original, outputs = outputs, self._vectorize(outputs)
        views, constants = self._find_inputs([output.tensor for output in outputs])
        starts = [output.start for output in outputs]
        key = (*original, *starts, *views.values(), *map(pickle.dumps, constants.values()))
        if key not in self.programs:
            inputs = {
                tensor: pt.tensor(dtype=view.dtype, shape=view.shape) if view else tensor.type()
                for tensor, view in views.items()
            }
            fixed = {
                tensor: tensor.type.make_constant(value) for tensor, value in constants.items()
            }
            tensors = [output.tensor for output in outputs]
            tensors = clone_replace(tensors, inputs | fixed, rebuild_strict=False)
            kinds = set().union(*(get_op_kinds(node.op) for node in iter_nodes(tensors)))
            self.programs[key] = compile_program(
                dict(zip(inputs.values(), views.values(), strict=True)),
                [output._replace(tensor=new) for output, new in zip(outputs, tensors, strict=True)],
                compiled and not kinds & INCORRECT_NUMBA_SAMPLERS,
            )
        return self.programs[key]

    def build_buffer(self) -> np.ndarray:
        buffer = np.zeros(self._size, np.uint8)
        for view, value in self._packed.values():
            view.read(buffer, buffer)[...] = value
        return buffer

    def _vectorize(self, outputs: Sequence[Output]) -> list[Output]:
        stacked, replaced = [], set()
        for sums, copies in vectorize_repeated_terms(outputs, self.analysis):
            offsets = pt.constant(np.array([output.start for output in copies]))
            stacked.append(Output(sums, self._pack(offsets, offsets.data), len(copies)))
            replaced.update(copies)
        return [output for output in outputs if output not in replaced] + stacked

    def _find_inputs(self, tensors: list[Variable]) -> tuple[dict, dict]:
        """Where to cut a graph: at tensors that are read from a buffer, and at constants."""
        variables = {v.value: v for v in self.analysis.variables}
        variables |= {v.uncast: v for v in self.analysis.variables}
        views: dict[Variable, View | None] = {}
        constants: dict[Variable, Any] = {}
        pending, seen = tensors[::-1], set()
        while pending:
            tensor = pending.pop()
            if tensor in seen or isinstance(tensor, Constant):
                continue
            seen.add(tensor)
            info, node = self.analysis[tensor], tensor.owner
            kinds = get_op_kinds(node.op) if node else set()
            source = node.inputs[0] if "TensorFromXTensor" in kinds else tensor
            if variable := variables.get(source):
                offset = 8 * variable.start
                views[tensor] = View("point", offset, variable.shape, "float64", tensor.dtype)
            elif tensor is POINT:
                model_dim = sum(variable.size for variable in self.analysis.variables)
                views[tensor] = View("point", 0, (model_dim,), "float64", "float64")
            elif isinstance(tensor.type, RandomType) and node is None:
                views[tensor] = None
            elif isinstance(info, KnownValue):
                if info.is_data and isinstance(tensor.type, DenseTensorType):
                    views[tensor] = self._pack(tensor, info.value)
                elif info.is_data and node and tensor.type.ndim == 0:
                    pending += node.inputs  # an index of PyTensor's scalar type
                else:
                    constants[tensor] = info.value
            elif node is not None:
                pending += node.inputs
        return views, constants

    def _pack(self, tensor: Variable, value: np.ndarray) -> View:
        if tensor not in self._packed:
            # Tall matrices go column by column, which makes X @ beta up to several times faster.
            is_tall = value.ndim == 2 and value.shape[0] > value.shape[1] > 1
            start, dtype = self._size + -self._size % ALIGNMENT, tensor.dtype
            view = View("data", start, value.shape, dtype, dtype, "F" if is_tall else "C")
            self._packed[tensor], self._size = (view, value), start + value.nbytes
        return self._packed[tensor][0]
