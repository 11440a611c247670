"""A model as one line of text. PyMC's own omits the data, and parameters that it has computed."""

import textwrap
from contextlib import suppress
from typing import Any

import numpy as np
from pytensor.graph.traversal import ancestors
from pytensor.tensor.elemwise import DimShuffle

from ..language import _
from ..metropolis.models import get_default_model

MAX_LENGTH, MAX_VALUES = 100, 4  # characters that fit under a figure, and values of one array


def format_model(model: Any) -> str:
    """Return text such as "Model: mu ~ Normal(3, 1); y ~ Normal(mu, 0.75); y = 6"."""
    if model is None:
        return _("Model: not known. Pass it as model=.")
    named = model.basic_RVs + model.deterministics
    parts = [f"{rv.name} ~ {_format(rv, set(named) - {rv})}" for rv in model.basic_RVs]
    parts += [f"{rv.name} = {_format(model.rvs_to_values[rv], set())}" for rv in model.observed_RVs]
    parts += [f"{potential.name} ~ Potential" for potential in model.potentials]
    formula = textwrap.shorten("; ".join(parts), MAX_LENGTH, placeholder=" …")
    is_default = model is get_default_model()
    caption = _("Built-in model: {formula}") if is_default else _("Model: {formula}")
    return caption.format(formula=formula)


def _format(value: Any, named: set[Any]) -> str:
    op = value.owner and value.owner.op
    if value in named or isinstance(op, DimShuffle):
        return value.name if value in named else _format(value.owner.inputs[0], named)
    if name := getattr(getattr(op, "core_op", op), "_print_name", [None])[0]:
        texts = ["…"]
        with suppress(AttributeError, ValueError):  # not every distribution lists its parameters
            parameters = op.dist_params(value.owner)
            texts = [_format(parameter, named) for parameter in parameters]
            if name in ("Gamma", "Exponential"):  # the graph has the scale, and PyMC takes the rate
                texts[-1] = f"rate={_format(1 / parameters[-1], named)}"
        return f"{name}({', '.join(texts)})"
    if names := sorted(v.name for v in ancestors([value], named) if v in named):
        return f"f({', '.join(names)})"
    values = np.ravel(value.data if hasattr(value, "data") else value.eval(mode="FAST_COMPILE"))
    text = ", ".join([f"{x:.4g}" for x in values[:MAX_VALUES]] + ["…"] * (values.size > MAX_VALUES))
    return text if values.size == 1 else f"[{text}]"
