"""Read a tour, an array of draws or a result of ``pm.sample`` into one form for the plots."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ..diagnostics import acceptance, ledger
from ..diagnostics.accuracy import get_element_draws
from ..diagnostics.exact import ExactPosterior, compute_exact_posterior
from ..diagnostics.posterior import LogPosterior
from ..metropolis.models import get_context_model, get_default_model
from ..metropolis.table import Setting
from ..model.fingerprint import compute_model_id
from ..model.labels import find_stored_name, format_element_label, select_element
from .tables import DEFAULT_LABEL, convert_to_table, get_ledger_labels

LEDGER_COLUMNS = {"ratio", "hastings", "alpha", "u", "accepted"}
INDEX_COLUMNS = ("chain", "iteration", "draw", "index", "Unnamed: 0")
BURN_IN_FRACTION = 0.2  # discarded before a chain is checked, because of its initial transient


@dataclass
class TraceData:
    """The draws of some chains. Each array of values has the axes (chain, iteration)."""

    draws: dict[str, np.ndarray]  # the one or two elements to plot, by label
    iterations: np.ndarray
    acceptance_rate: float
    table: Any = None  # the ledger, if the sampler recorded one
    log_posterior: LogPosterior | None = None  # None unless the sampled model is known
    sigma: Any = None
    proposal: Any = None
    rule: str = "metropolis"
    chain_sigmas: Sequence[float] = ()
    thin: float = 1  # transitions per draw
    burn_in: int = 0

    def __post_init__(self) -> None:
        self.labels = list(self.draws)
        self.label, self.values = self.labels[0], self.draws[self.labels[0]]
        self.is_integer = self.values.dtype.kind in "iub"
        self.model = self.log_posterior and self.log_posterior.model

    @property
    def retained(self) -> np.ndarray:
        return self.values[:, self.burn_in :]

    @cached_property
    def exact(self) -> ExactPosterior | None:
        if self.log_posterior is None or self.log_posterior.labels != [self.label]:
            return None
        return compute_exact_posterior(self.log_posterior, self.values)

    def get_column(self, name: str, label: str | None = None) -> np.ndarray:
        """Return a ledger column. ``label`` selects the element of a point's column."""
        column = self.table[name if name in self.table else f"{name}_{label or self.label}"]
        return column.to_numpy().reshape(self.values.shape)

    def get_points(self, name: str, labels: Sequence[str] = ()) -> np.ndarray:
        """Return "current", "proposal" or "next_stop" with the axes (chain, iteration, element)."""
        return np.dstack([self.get_column(name, label) for label in labels or self.labels]) * 1.0


def find_index(argument: str, value: Any, available: np.ndarray) -> int:
    """Return the index of a chain or an iteration, given its number; by default the first."""
    if value is not None and value not in available.tolist():
        bounds = f"from {available.min()} to {available.max()}"
        raise ValueError(f"{argument} must be an integer {bounds}, as in result. Got {value!r}.")
    return 0 if value is None else available.tolist().index(value)


def read_trace(
    result: Any, var_name: Any, model: Any, *, pairs: bool = False, needs_ledger: bool = False
) -> TraceData:
    """With ``pairs``, ``var_name`` may name two elements."""
    context = get_context_model(model)
    if hasattr(type(result), "groups"):  # a DataFrame may have a column of that name
        return _read_idata(result, var_name, model, pairs, needs_ledger)
    table = convert_to_table(result).rename(columns=str)
    columns = [c for c in table.select_dtypes(["number", "bool"]) if c not in INDEX_COLUMNS]
    # An unlabeled element, or a single column of any name, is the model's single parameter.
    is_single = len(columns) == 1 or ("next_stop" in table and "elements" not in table.attrs)
    parameters = LogPosterior(context).labels if is_single and context and context.free_RVs else []
    elements = get_ledger_labels(table, parameters[0] if len(parameters) == 1 else DEFAULT_LABEL)
    if len(columns) == 1 == len(parameters):
        table, columns = table.rename(columns={columns[0]: parameters[0]}), parameters
    if needs_ledger and not elements:
        raise ValueError("result holds no proposals. Pass a tour, or sample with as_step().")
    if not columns or "ess_per_second" in columns or (elements and LEDGER_COLUMNS - set(table)):
        raise ValueError("result must have columns of draws, or all those of tour() or ledger().")

    labels, shape = select_labels(var_name, elements or columns, pairs), (table.chain.nunique(), -1)
    names = [f"next_stop_{label}" for label in labels] if elements else labels
    values = [table.get(name, table.get("next_stop")).to_numpy().reshape(shape) for name in names]
    has_moved = table["accepted"] if elements else np.any(np.diff(np.array(values, float)), axis=0)
    setting = table.attrs.get("setting", Setting())
    trace = TraceData(
        dict(zip(labels, values, strict=True)),
        table["iteration"].to_numpy().reshape(shape)[0],
        float(has_moved.mean()) if has_moved.size else math.nan,
        table if elements else None,
        _find_posterior(model, elements or labels, table.attrs.get("model_id"), setting.model),
        setting.sigma,
        setting.proposal,
        setting.get("rule", "metropolis"),
    )
    if isinstance(result, list | tuple) and "setting" in table.attrs:  # each keeps its sigma
        parts = [part.attrs["setting"] for part in result for _ in set(part.get("chain", [0]))]
        if all(part.proposal is None for part in parts):
            trace.chain_sigmas = [part.sigma for part in parts]
    return trace


def _read_idata(
    idata: Any, var_name: Any, model: Any, pairs: bool, needs_ledger: bool
) -> TraceData:
    recorded = ledger.get_ledger_shapes(idata, is_required=needs_ledger)
    shapes = {name: values.shape[2:] for name, values in idata["posterior"].data_vars.items()}
    if var_name is None:  # exclude Deterministics, if the model or the ledger identifies them
        free = [variable.name for variable in getattr(get_context_model(model), "free_RVs", ())]
        parameters = free if free and set(free) <= set(shapes) else list(recorded)
        shapes = {k: v for k, v in shapes.items() if find_stored_name(k, parameters)} or shapes
    shapes = dict(recorded) if needs_ledger else shapes
    labels = select_labels(var_name, list_labels(shapes), pairs)
    names = [select_element(label, shapes)[0] for label in labels]

    table = ledger.build_joint_ledger(idata, names[0]) if names[0] in recorded else pd.DataFrame()
    if set(labels) <= set(elements := get_ledger_labels(table)):
        trace = read_trace(table, labels, model, pairs=True)
        # With several elements, this stat is only an average of their sigmas.
        sigmas = acceptance.get_sample_stats(idata).get("mh_sigma", np.array(np.nan))
        if len(elements) == 1 and sigmas.ndim == 2 and np.isfinite(sigmas).all():
            trace.chain_sigmas = sigmas[:, -1].tolist()
            trace.sigma = trace.chain_sigmas[0] if np.ptp(sigmas) == 0 else None
        return trace
    if needs_ledger:
        raise ValueError("var_name must name elements that one step updated. Select one of them.")
    draws = get_element_draws(idata, names)
    return TraceData(
        {label: draws[label] for label in labels},
        np.arange(idata["posterior"].sizes["draw"]) + 1,
        acceptance.acceptance_rate(idata),
        log_posterior=_find_posterior(model, labels, ledger.get_model_id(idata)),
        thin=acceptance.get_transitions_per_draw(idata),
    )


def _find_posterior(
    model: Any, labels: list[str], model_id: int | None, tour_model: Any = None
) -> LogPosterior | None:
    """Return the posterior of the sampled model, or None if that model cannot be identified."""
    default = None if model_id is None else get_default_model()  # names alone cannot confirm it
    known = model or tour_model
    for candidate in filter(None, [known] if known else [get_context_model(None), default]):
        names = {*candidate.named_vars, *(variable.name for variable in candidate.value_vars)}
        has_names = all(label in names or label.rpartition("[")[0] in names for label in labels)
        if has_names and candidate.free_RVs and model_id in (None, compute_model_id(candidate)):
            return LogPosterior(candidate)
    if model is not None:
        raise ValueError("model is not the one that was sampled: its definition or data differ.")
    return None


def list_labels(shapes: dict[str, tuple[int, ...]]) -> list[str]:
    return [format_element_label(k, v, i) for k, v in shapes.items() for i in range(math.prod(v))]


def select_labels(var_name: Any, available: list[str], pairs: bool) -> list[str]:
    """Return the one label to plot, or with ``pairs`` up to two."""
    if var_name is None and len(available) <= 1 + pairs:
        return available
    shapes = {}
    for label in available:  # a variable's last element gives its shape
        name, *index = re.split(r"\[(\d+(?:, \d+)*)\]$", label)
        shapes[name] = tuple(int(i) + 1 for i in index[0].split(",")) if index else ()
    is_list = pairs and isinstance(var_name, list | tuple) and len(var_name) in (1, 2)
    selected = [select_element(name, shapes) for name in (var_name if is_list else [var_name])]
    labels = [format_element_label(name, shapes[name], index) for name, index in selected]
    if not set(labels) <= set(available):
        raise ValueError(f"var_name={var_name!r} is not in this table. It has: {available}.")
    return labels
