"""Bring PyMC's graphs into the form that is analyzed and compiled."""

from collections.abc import Sequence

import numpy as np
import pytensor
from pymc.logprob.utils import local_check_parameter_to_ninf_switch
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.rewriting.basic import MergeOptimizer, in2out
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.tensor.type import DenseTensorType

from ..compat import get_op_kinds, rewrite_inner_graph
from .black_box import CallContext, iter_inner_nodes, wrap_black_boxes
from .logp_rewrites import drop_certain_checks

# Constants of this size or more are passed as data, so one compiled function serves all data
# sets. Smaller ones include shapes and exponents, which PyTensor must see to simplify.
MIN_DATA_SIZE = 16
CONSTANT_DATA = "constant data"  # their name


def copy_graph(outputs: Sequence[Variable]) -> FunctionGraph:
    """A graph that can be changed in place, with the same inputs."""
    return FunctionGraph(outputs=list(outputs), clone=True, copy_inputs=False, copy_orphans=False)


def lower_graph(outputs: Sequence[Variable]) -> list[Variable]:
    """A graph in plain tensor Ops, without the named dimensions of pymc.dims."""
    fgraph = copy_graph(outputs)
    if any("XOp" in get_op_kinds(node.op) for node in fgraph.apply_nodes):
        rewrite_graph(fgraph, include=("lower_xtensor",))
    _reject_inside_scans(fgraph)
    return fgraph.outputs


def _reject_inside_scans(fgraph: FunctionGraph) -> None:
    """PyMC turns a bad parameter into -inf, but not inside a scan, where it would raise."""

    def rewrite(inner: FunctionGraph) -> None:
        _reject_inside_scans(inner)
        in2out(local_check_parameter_to_ninf_switch).rewrite(inner)

    for node in fgraph.toposort():
        has_checks = any(
            "CheckParameterValue" in get_op_kinds(inner.op) for inner in iter_inner_nodes(node)
        )
        if has_checks and isinstance(node.op, HasInnerGraph):
            rewrite_inner_graph(fgraph, node, rewrite)


def prepare_graph(outputs: Sequence[Variable], context: CallContext) -> list[Variable]:
    """A graph in which each thing is computed once, with its data and black boxes set apart."""
    fgraph = copy_graph(outputs)
    MergeOptimizer().rewrite(fgraph)  # PyMC gave each density its own copy of what they share
    drop_certain_checks(fgraph)
    for tensor in list(fgraph.variables):
        is_named = tensor.owner and "TensorFromXTensor" in get_op_kinds(tensor.owner.op)
        source = tensor.owner.inputs[0] if is_named else tensor
        is_array = isinstance(source, Constant) and isinstance(tensor.type, DenseTensorType)
        if is_array and np.size(source.data) >= MIN_DATA_SIZE:
            data = pytensor.shared(source.data, CONSTANT_DATA, shape=source.data.shape, borrow=True)
            fgraph.replace(tensor, data, import_missing=True)
    wrap_black_boxes(fgraph, context)
    return fgraph.outputs


def stabilize_graph(outputs: Sequence[Variable]) -> list[Variable]:
    """Apply PyTensor's stable forms, such as ``-softplus(x)`` for ``log(1 - sigmoid(x))``.

    It must be done before the parts that depend on data alone are computed ahead and cut out.
    """
    rewrites = ("canonicalize", "stabilize", "specialize", "local_check_parameter_to_ninf_switch")
    # Those for C code are of no use to Numba, and would look for a BLAS and warn of its absence.
    # The other needs a ShapeFeature on PyTensor 2, which only the final compilation attaches.
    excluded = ["cxx_only", "local_adv_sub1_adv_inc_sub1"]
    return rewrite_graph(copy_graph(outputs), include=rewrites, exclude=excluded).outputs
