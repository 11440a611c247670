"""Names of variables and of their elements, such as ``beta[2]``."""

import math
import re
from collections.abc import Mapping

import numpy as np

Shapes = Mapping[str, tuple[int, ...]]


def format_element_label(name: str, shape: tuple[int, ...], index: int) -> str:
    if not shape:
        return name
    return f"{name}[{', '.join(str(axis) for axis in np.unravel_index(index, shape))}]"


def find_stored_name(var_name: str, names: list[str]) -> str | None:
    """``var_name`` among ``names``, or else PyMC's name for its transform, as in ``x_log__``."""
    transformed = re.compile(rf"{re.escape(var_name)}_(log_exp_m1|cholesky_corr|[^_]+)__")
    return var_name if var_name in names else next(filter(transformed.fullmatch, names), None)


def select_element(var_name: str | None, shapes: Shapes) -> tuple[str, int]:
    """The variable that ``var_name`` means, and the flat index of the element in it."""
    name: str | None = None
    index: tuple[int, ...] = ()
    if var_name is None:
        name = next(iter(shapes)) if len(shapes) == 1 else None
    elif not isinstance(var_name, str):
        raise TypeError(f"var_name must be a name such as 'mu' or 'beta[2]'. Got {var_name!r}.")
    elif var_name in shapes or not (parts := re.fullmatch(r"(.*)\[([-\d, ]+)\]", var_name)):
        name = find_stored_name(var_name, list(shapes))
    else:
        name = find_stored_name(parts[1], list(shapes))
        index = tuple(int(axis) for axis in re.findall(r"-?\d+", parts[2]))

    if name is not None:
        shape = shapes[name]
        if not index and math.prod(shape) == 1:
            return name, 0
        if len(index) == len(shape) and all(-n <= i < n for i, n in zip(index, shape, strict=True)):
            return name, int(np.ravel_multi_index(index, shape, mode="wrap"))
    choices = ", ".join(_describe_range(name, shape) for name, shape in shapes.items())
    if var_name is None:
        raise ValueError(f"There are several parameters, so pass var_name. Choose from: {choices}.")
    raise ValueError(f"var_name={var_name!r} is not one recorded element. Choose from: {choices}.")


def _describe_range(name: str, shape: tuple[int, ...]) -> str:
    size = math.prod(shape)
    if size <= 1:
        return repr(name)
    return " to ".join(repr(format_element_label(name, shape, index)) for index in (0, size - 1))
