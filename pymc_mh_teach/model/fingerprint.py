"""Digests of a model's definition, by which checkpoints and traces identify their model."""

from contextlib import suppress
from hashlib import blake2b
from itertools import dropwhile
from typing import Any

import numpy as np
from pymc import Model
from pymc.logprob.abstract import _logprob
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op
from pytensor.tensor.random.type import RandomType

from .. import compat

NOT_PORTABLE = "~"  # the prefix of a digest that can differ between PyMC versions
IDENTITY_OPS = {"TypeCastingOp", "SpecifyShape", "ScalarFromTensor", "TensorFromScalar", "Assert"}
PORTABLE_PROPERTIES = ("mode", "lower", "dims", "set_instead_of_inc", "ar_order", "constant_term")
# The inner graphs of these Ops are the user's code. Those of other Ops are PyMC's or PyTensor's.
USER_GRAPH_OPS = {"Scan", "OpFromGraph", "EulerMaruyamaRV", "custom"}


def describe_model(model: Model) -> dict[str, str]:
    """Digests ``"outline:portable:strict"`` of each random variable and Potential, by name.

    The outline covers the distribution's name and the observed values. The portable digest covers
    the definition without the details that depend on the PyMC version. The strict one has them.
    """
    portable, strict = _hash_variables(model, False), _hash_variables(model, True)
    return {
        name: ":".join([*portable[name], strict[name][1].lstrip(NOT_PORTABLE)]) for name in portable
    }


def find_changed_variables(
    stored: dict[str, str], current: dict[str, str], is_same_version: bool
) -> list[str]:
    """The names that were added, removed or redefined between two results of `describe_model`.

    ``is_same_version`` is whether both come from the same versions of PyMC and PyTensor.
    """

    def is_changed(name: str) -> bool:
        if name not in stored or name not in current:
            return True
        is_portable = NOT_PORTABLE not in stored[name] + current[name]
        count = 3 if is_same_version else 2 if is_portable else 1
        return stored[name].split(":")[:count] != current[name].split(":")[:count]

    return list(filter(is_changed, stored | current))


def compute_model_id(model: Model) -> int:
    """A hash of the portable digests. It has 52 bits, so a float64 holds it exactly."""
    return int(_hash(sorted(_hash_variables(model, False).items()))[-13:], 16)


def _hash_variables(model: Model, is_strict: bool) -> dict[str, tuple[str, str]]:
    """The outline and the digest of each variable. A parent counts by its name alone."""
    names = {rv: _hash(rv.name.encode().hex()) for rv in model.basic_RVs}
    hasher, digests = _GraphHasher(names, is_strict), {}
    for rv in model.basic_RVs:
        value, transform = model.rvs_to_values[rv], model.rvs_to_transforms.get(rv)
        graphs = [transform.backward(value, *rv.owner.inputs)] if transform and is_strict else []
        for part in getattr(transform, "transform_list", [transform]):
            bounds = part.args_fn(*rv.owner.inputs) if hasattr(part, "args_fn") else ()
            graphs += [getattr(part, "name", "").encode().hex(), *bounds]
        outline = _hash(_get_op_name(rv.owner.op), hasher.hash_value(value))
        definition = _hash(outline, hasher.hash_node(rv.owner), hasher.hash_value(graphs))
        digests[rv.name] = outline.lstrip(NOT_PORTABLE), definition
    return digests | {term.name: ("", hasher.hash_value(term)) for term in model.potentials}


def _hash(*parts: object) -> str:
    text = repr(parts)
    return NOT_PORTABLE * (NOT_PORTABLE in text) + blake2b(text.encode(), digest_size=8).hexdigest()


def _get_op_name(op: Op) -> str:
    """The name of the operation, or "custom" if it is defined outside PyTensor and PyMC."""
    for wrapped in ("core_op", "scalar_op", "binary_op", "base_rv_op"):
        if hasattr(op, wrapped):
            return "Truncated" * (wrapped == "base_rv_op") + _get_op_name(getattr(op, wrapped))
    name = type(op).__name__
    is_custom = name not in compat.get_op_kinds(op) or name == "FromFunctionOp"
    return "custom" if is_custom else compat.RENAMED_OPS.get(name, name)


class _GraphHasher:
    """Hashes each node once. ``digests`` holds the variables at which the traversal stops."""

    def __init__(self, digests: dict[Variable, str], is_strict: bool) -> None:
        self.digests, self.is_strict = digests, is_strict
        self.expanding: set[int] = set()  # the ids of the Ops whose logp is being hashed

    def hash_value(self, value: Any) -> str:
        """The digest of a graph, an array, a slice, a string, None, or a sequence of these."""
        if isinstance(value, Variable):
            return self._hash_graph(value)
        if isinstance(value, slice):
            value = [value.start, value.stop, value.step]
        if hasattr(value, "tocoo"):
            matrix = value.tocoo().tocsr()  # the canonical form of a sparse matrix
            value = [matrix.shape, matrix.data, matrix.indices, matrix.indptr]
        if isinstance(value, list | tuple):
            return _hash(*map(self.hash_value, value))
        if (array := np.asarray(value)).dtype.kind not in "biuf":
            return value if isinstance(value, str) else ""
        bits = np.where(np.isnan(array), np.nan, array.astype(float) + 0.0).view(np.uint64)
        if not self.is_strict:  # keep 32 of 52 bits: computed data vary with NumPy's version
            bits = (bits + np.uint64(2**19)) >> np.uint64(20)
        return _hash(array.shape, blake2b(bits.tobytes()).hexdigest())

    def _hash_graph(self, output: Variable) -> str:
        stack = [output]
        while stack:
            node = (variable := stack.pop()).owner
            if variable in self.digests:
                continue
            if node is None:
                is_shared = hasattr(variable, "get_value")
                data = variable.get_value() if is_shared else getattr(variable, "data", "input")
                self.digests[variable] = self.hash_value(data)
            elif pending := [parent for parent in node.inputs if parent not in self.digests]:
                stack += [variable, *pending]
            else:
                digest, tensors = self.hash_node(node), _drop_generators(node.outputs)
                self.digests.update({o: "" for o in node.outputs if isinstance(o.type, RandomType)})
                for index, tensor in enumerate(tensors):
                    self.digests.setdefault(tensor, _hash(digest, index) if index else digest)
        return self.digests[output]

    def hash_node(self, node: Apply) -> str:
        op, name = getattr(node.op, "core_op", node.op), _get_op_name(node.op)
        kinds = set() if name == "custom" else compat.get_op_kinds(op)
        axes, operands = compat.get_axes_and_operands(node) if kinds else ([], node.inputs)
        parts: list[Any] = _drop_generators(operands)
        if kinds & IDENTITY_OPS or name == "Identity" or (name == "Cast" and _keeps_value(node)):
            return self.hash_value(parts[0] if parts else None)
        if "DimShuffle" in kinds:  # broadcasting adds leading axes implicitly
            axes = list(dropwhile(lambda axis: axis == "x", op.new_order))
            if axes == list(range(op.input_ndim)):
                return self.hash_value(parts[0])
        is_portable = not compat.VERSION_DEPENDENT_OPS & {name, *kinds}
        if "Subtensor" in name:
            indices = compat.get_indices(node)
            parts, name = [parts[: 1 + ("Inc" in name)], indices], "Subtensor"
            is_portable = all(index is not None for index in indices)
        keys = [*PORTABLE_PROPERTIES, *((getattr(op, "__props__", None) or ()) * self.is_strict)]
        parts += [getattr(op, key, None) for key in keys if kinds and "dtype" not in key]
        if "Scan" in kinds:
            parts += [op.info.mit_sot_in_slices, op.info.n_seqs, op.info.as_while]
        if hasattr(op, "inner_outputs") and (self.is_strict or name in USER_GRAPH_OPS):
            inputs = {v: _hash(i) for i, v in enumerate(_drop_generators(op.inner_inputs))}
            inner = _GraphHasher(inputs, self.is_strict)
            parts += map(inner.hash_value, _drop_generators(op.inner_outputs))
        if name == "custom" and hasattr(op, "dist_params") and id(op) not in self.expanding:
            values = [output.type() for output in _drop_generators(node.outputs)]
            self.expanding.add(id(op))  # a Simulator's logp contains the Simulator
            with suppress(NotImplementedError):  # PyMC then derives the logp from the inner graph
                parts.append(self.hash_value(_logprob(op, values, *node.inputs)))
            self.expanding.remove(id(op))
        return _hash(name, axes, self.hash_value(parts), "" if is_portable else NOT_PORTABLE)


def _drop_generators(variables: list[Variable]) -> list[Variable]:
    return [variable for variable in variables if not isinstance(variable.type, RandomType)]


def _keeps_value(cast: Apply) -> bool:
    """Whether a cast neither truncates to an integer nor converts to a Boolean."""
    source, target = cast.inputs[0].dtype, cast.outputs[0].dtype
    return np.can_cast(source, target, "same_kind") or hasattr(cast.inputs[0], "data")
