"""Where PyMC 5.28 (PyTensor 2) and PyMC 6 (PyTensor 3) differ."""

import sys
from collections.abc import Callable
from functools import lru_cache

import numpy as np
import pymc
import pytensor
from packaging.version import Version
from pymc.step_methods.compound import BlockedStep
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import Op
from pytensor.tensor.subtensor import indices_from_subtensor

# Numba draws these wrongly, so Python has to.
INCORRECT_NUMBA_SAMPLERS = (
    {"CauchyRV", "HalfCauchyRV"} if Version(pytensor.__version__) < Version("3.2.4") else set()
)

# On PyMC 5 these densities do not integrate to 1 in the sampler's coordinates.
UNNORMALIZED_OPS = (
    {"LKJCorrRV", "_LKJCholeskyCovRV", "WishartRV"}
    if Version(pymc.__version__).major < 6
    else set()
)
# PyTensor 2's class names of Ops, and their equivalents in PyTensor 3.
RENAMED_OPS = {"AddSS": "AddSparseSparse", "SparseSparseMultiply": "MultiplySparseSparse"}
# The versions build different graphs around these Ops: the check in every pm.logp and pm.logcdf,
# reparameterized distributions (Erfcx is in OrderedProbit), and Ops that one version expands.
VERSION_DEPENDENT_OPS = {
    *("CheckParameterValue", "NegBinomialRV", "LKJCorrRV", "_LKJCholeskyCovRV", "Erfcx"),
    *("LogSumExp", "LogAddExp", "JoinDims", "SplitDims", "Split", "SortOp", "ArgSortOp"),
}


class ChainAwareStep(BlockedStep):
    """A step method with one hook for the start of a chain; each PyMC has its own."""

    def begin_chain(
        self, rng: np.random.Generator, tune: int = 0, draws: int | None = None
    ) -> None:
        """Reset all that belongs to one chain. Its lengths are known only inside ``pm.sample``."""
        raise NotImplementedError

    def set_rng(self, rng: np.random.Generator) -> None:  # up to PyMC 6.2
        self.begin_chain(np.random.default_rng(rng), *_find_draw_counts())

    def setup_chain(self, rng: np.random.Generator, tune: int, draws: int) -> None:
        self.begin_chain(np.random.default_rng(rng), tune, draws)


def _find_draw_counts() -> tuple[int, ...]:
    """``set_rng`` is not told ``tune`` and ``draws``, so read them from PyMC's sampling loop."""
    frame = sys._getframe()
    while frame.f_back:
        frame = frame.f_back
        if frame.f_code.co_name in ("_iter_sample", "_prepare_iter_population"):
            return (tune := frame.f_locals["tune"] or 0), frame.f_locals["draws"] - tune
        if frame.f_code.co_qualname == "_Process._start_loop":
            return frame.f_locals["self"]._tune, frame.f_locals["self"]._draws
    return ()


def get_op_kinds(op: Op | None) -> frozenset[str]:
    """The names of PyTensor's and PyMC's classes that an Op belongs to.

    Ops are recognized by name, since classes move and vanish between the versions.
    """
    op_class: type = type(op)
    return _get_class_names(op_class)


@lru_cache(maxsize=1024)  # bounded, since each CustomDist creates a class
def _get_class_names(op_class: type) -> frozenset[str]:
    libraries = ("pytensor.", "pymc.")
    return frozenset(c.__name__ for c in op_class.__mro__ if c.__module__.startswith(libraries))


def get_axes_and_operands(node: Apply) -> tuple[list[int], list[Variable]]:
    """The non-negative axes along which a node acts, if any, and its other inputs."""
    axis, operands = getattr(node.op, "axis", ()), node.inputs
    if "Join" in get_op_kinds(node.op) and not operands[0].ndim and hasattr(operands[0], "data"):
        axis, operands = operands[0].data, operands[1:]  # PyTensor 2 passes the axis as an input
    ndim = getattr(operands[0], "ndim", 0) if operands else 0
    axes = range(ndim) if axis is None else np.ravel(axis)
    return sorted(int(axis) % max(ndim, 1) for axis in axes), operands


def get_indices(node: Apply) -> list[Variable | slice | None]:
    """The indices of a ``Subtensor`` or a related node as NumPy takes them; None is a new axis."""
    op = getattr(node.op, "core_op", node.op)
    inputs = node.inputs[2 if "Inc" in type(op).__name__ else 1 :]
    # PyTensor 2 passes slices and new axes as inputs, and PyTensor 3 keeps them on the Op.
    indices = list(indices_from_subtensor(inputs, getattr(op, "idx_list", None)))
    for position, index in enumerate(indices):
        if type(getattr(index, "type", None)).__name__ in ("SliceType", "NoneTypeT"):
            indices[position] = slice(*index.owner.inputs) if index.owner else index.data
    return indices


def get_integer_indices(node: Apply) -> dict[int, Variable]:
    """The integer indices of a node such as ``array[:, index]``, by the axis that they index."""
    found, axis = {}, 0
    for index in get_indices(node):
        dtype = getattr(index, "dtype", "")
        if "int" in dtype:
            found[axis] = index
        axis += getattr(index, "ndim", 0) if dtype == "bool" else index is not None
    return found


def rewrite_inner_graph(
    fgraph: FunctionGraph, node: Apply, rewrite: Callable[[FunctionGraph], None]
) -> Apply:
    """Replace a node such as a scan by a copy, whose inner graph ``rewrite`` changes in place."""
    op = getattr(node.op, "core_op", node.op)
    if hasattr(op.fgraph, "unfreeze"):  # PyTensor 3 keeps inner graphs frozen
        inner = op.fgraph.unfreeze()
        rewrite(inner)
        op = op.clone_with_inner_graph(inner)
    else:
        op = op.clone()
        rewrite(op.fgraph)
    if hasattr(node.op, "core_op"):  # a Blockwise
        op = type(node.op)(op, signature=node.op.signature)
    copy = Apply(op, node.inputs, [output.type() for output in node.outputs])
    fgraph.replace_all(list(zip(node.outputs, copy.outputs, strict=True)), import_missing=True)
    return copy
