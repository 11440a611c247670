"""`wrap_function`: a Python function with a NumPy signature, as a PyTensor operation."""

import re
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op

from .rows import depends_on_parameters, join_rows, split_rows

_ARRAYS = r"\((?:\w+(?:,\w+)*)?\)(?:,\((?:\w+(?:,\w+)*)?\))*"


def wrap_function(
    function: Callable[..., Any], signature: str, *, vectorized: bool = False
) -> Callable[..., Any]:
    """Use a Python function, such as a solver or a log likelihood, inside a PyMC model.

    Parameters
    ----------
    function : callable
        It gets a float or int for a ``()`` of the signature, and otherwise an array. It returns
        numbers, lists or arrays: one, or a tuple of several.
    signature : str
        The shapes of one call, as for ``np.vectorize``: ``"(k)->()"`` takes a vector and returns a
        number. A length is a name or an integer. Further leading axes broadcast, and their rows
        are independent, so that `sample` calls ``function`` only for the rows that have changed.
    vectorized : bool, default False
        Whether ``function`` takes the leading axes itself. Each argument that depends on a
        parameter then has a further first axis for a batch of proposals, and so must each result.

    Returns
    -------
    callable
        It takes variables of a model, numbers, lists or arrays, and returns float tensors.

    Examples
    --------
    >>> import numpy as np, pymc as pm, pymc_mh_teach as mh
    >>> decay = mh.wrap_function(lambda rate, times: np.exp(-rate * times), "(),(t)->(t)")
    >>> with pm.Model():
    ...     curves = decay(pm.LogNormal("rate", shape=3), [1, 2, 3, 4])
    >>> curves.type.shape
    (3, 4)
    """
    if not callable(function):
        raise TypeError(
            f"function must be callable, as in wrap_function(f, ...). Got {function!r}."
        )
    if not isinstance(vectorized, bool | np.bool_):
        raise TypeError(f"vectorized must be True or False. Got {vectorized!r}.")
    if not re.fullmatch(f"{_ARRAYS}->{_ARRAYS}", text := re.sub(r"\s", "", str(signature))):
        raise ValueError(f"signature must be like '(k)->()' or '(k),(t)->(t)'. Got {signature!r}.")

    get_op = cache(partial(WrappedFunction, function, text, vectorized))  # equal calls are merged

    def apply(*arguments: Any) -> Any:
        tensors = [pt.as_tensor(np.asarray(a) if np.isscalar(a) else a) for a in arguments]
        return get_op(tuple(map(depends_on_parameters, tensors)))(*tensors)

    return apply


class WrappedFunction(Op):
    """Its attributes and `batch_ndim` are those of PyTensor's ``Blockwise``."""

    def __init__(
        self, function: Callable, signature: str, is_vectorized: bool, is_varying: tuple[bool, ...]
    ) -> None:
        self.function, self.signature = function, signature
        self.is_vectorized, self.is_varying = is_vectorized, is_varying
        self.inputs_sig, self.outputs_sig = (
            [tuple(re.findall(r"\w+", names)) for names in re.findall(r"\(.*?\)", side)]
            for side in signature.split("->")
        )
        self._last_shapes: tuple = None, None  # of the arguments, and of the results

    def __str__(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__)

    def batch_ndim(self, node: Apply) -> int:
        return node.outputs[0].ndim - len(self.outputs_sig[0])

    def make_node(self, *inputs: Variable) -> Apply:
        shapes = self._infer_shapes([tensor.type.shape for tensor in inputs])
        return Apply(self, inputs, [pt.tensor(dtype="float64", shape=shape) for shape in shapes])

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: list[list]) -> None:
        rows, shape = split_rows(node, inputs)
        for cell, result in zip(output_storage, join_rows(self.compute(rows), shape), strict=True):
            cell[0] = result

    def compute(self, rows: Sequence[Sequence[np.ndarray]]) -> list[list[np.ndarray]]:
        """The results for each row of arguments. A vectorized function gets them in one call."""
        if not self.is_vectorized:
            return [self._call([a.copy() if a.ndim else a.item() for a in row]) for row in rows]
        ranks = [a.ndim - len(names) for a, names in zip(rows[0], self.inputs_sig, strict=True)]
        arguments = []
        for index, (rank, is_varying) in enumerate(zip(ranks, self.is_varying, strict=True)):
            if is_varying:  # the batch comes before the leading axes of all arguments
                padding = tuple(range(1, 1 + max(ranks) - rank))
                arguments.append(np.expand_dims([row[index] for row in rows], padding))
            else:
                arguments.append(rows[0][index].copy())
        results = self._call(arguments)
        return list(map(list, zip(*results, strict=True))) if any(self.is_varying) else [results]

    def _call(self, arguments: list[Any]) -> list[np.ndarray]:
        shapes = [getattr(argument, "shape", ()) for argument in arguments]
        if (last := self._last_shapes)[0] != shapes:
            last = self._last_shapes = shapes, self._infer_shapes(shapes)
        expected = last[1]
        returned = self.function(*arguments)
        is_several = len(expected) > 1 and isinstance(returned, tuple | list)
        values = returned if is_several else [returned]
        results = [np.array(value, float) for value in values if value is not None]
        actual = [result.shape for result in results]
        if actual != expected and not _matches(actual, expected):
            inputs = (np.array2string(np.asarray(value), threshold=20) for value in arguments)
            raise ValueError(
                f"{self}() returned the shape {', '.join(map(str, actual)) or None}, but its "
                f"signature {self.signature!r} requires {', '.join(map(str, expected))} for the "
                f"inputs {', '.join(inputs)}. Change the result or the signature."
            )
        return results

    def _infer_shapes(self, shapes: Sequence[tuple]) -> list[tuple]:
        """Of the results, from those of the arguments. None is a length that is not known."""
        lengths: dict[str, Any] = {}
        leading: list[int | None] = []
        is_valid = len(shapes) == len(self.inputs_sig)
        for shape, names in zip(shapes, self.inputs_sig, strict=False):
            rank = len(shape) - len(names)
            is_valid &= rank >= 0
            for name, length in zip(names, shape[rank:], strict=False):
                known = lengths.get(name) or (int(name) if name.isdigit() else length)
                lengths[name], is_valid = known, is_valid and length in (known, None)
            leading = [1] * (rank - len(leading)) + leading
            for axis, length in enumerate(shape[: max(rank, 0)], len(leading) - rank):
                is_valid &= len({length, leading[axis]} - {1, None}) <= 1
                if leading[axis] in (1, None) and length != 1:
                    leading[axis] = length
        if not is_valid:
            raise ValueError(
                f"{self}() has the signature {self.signature!r}, which does not fit arguments of "
                f"the shapes {', '.join(map(str, shapes))}. Leading axes must broadcast."
            )
        return [
            (*leading, *(int(name) if name.isdigit() else lengths.get(name) for name in names))
            for names in self.outputs_sig
        ]


def _matches(actual: list[tuple], expected: list[tuple]) -> bool:
    if list(map(len, actual)) != list(map(len, expected)):
        return False
    return all(e in (a, None) for a, e in zip(sum(actual, ()), sum(expected, ()), strict=True))
