"""Chains with no warm-up and no ``pm.sample``, for the classroom."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pymc as pm

from ..backend.jit import bind, jitable
from ..model.evaluator import ChainState, Evaluator
from ..model.labels import format_element_label, select_element
from ..model.target import Target, get_initial_point
from ..step_method import validation
from .ledger import Ledger
from .models import resolve_model
from .proposal_settings import Proposals, ProposalSettings, Sigma
from .rules import RULES, run_wrong_rule
from .step import GaussianProposal, MetropolisHastings, run_transitions
from .table import Setting, build_ledger_table

MAX_ENTRIES = 200_000_000  # iterations times elements; 3 GB of ledger


@validation.explain_keywords
def tour(
    n: int,
    *,
    sigma: Sigma = 1.0,
    proposal: Proposals = None,
    start: Any = None,
    rule: str = "metropolis",
    rng: int | np.random.Generator | np.random.RandomState | None = None,
    model: pm.Model | None = None,
    var_name: str | None = None,
) -> pd.DataFrame:
    """Run n iterations of Metropolis-Hastings, and return their ledger.

    Each iteration draws a proposal, then a uniform u, and accepts if ``u < alpha``, with
    ``alpha = min(1, ratio * hastings)``. It runs the same transition as `MetropolisHastings`.

    Parameters
    ----------
    n : int
        The number of iterations.
    sigma, proposal
        As for `MetropolisHastings`. Nothing is tuned.
    start : number, array, dict or list, optional
        Where to start, in constrained space; a dict by name if there are several.
        A list of starts gives a chain from each. By default, the model's initial point.
    rule : {"metropolis", "never", "always", "uphill", "no_hastings"}
        The correct rule, or a wrong one: never accept, always accept, accept only a higher
        density, or leave out the Hastings term.
    rng : int, Generator or RandomState, optional
        With a legacy ``RandomState``, the tour draws the same numbers as a plain NumPy loop
        that calls ``normal`` and then ``random`` in each iteration. The default is NumPy's global
        one, which ``np.random.seed`` sets.
    model : pm.Model, optional
        By default the model of the enclosing ``with`` block, or else `normal_normal`.
    var_name : str, optional
        With several parameters, the one element to show. Without it, each element gets its own
        columns, such as ``current_a``, ``proposal_a`` and ``next_stop_a``.

    Returns
    -------
    DataFrame
        With the columns of `ledger`.

    Examples
    --------
    >>> import numpy as np, pymc_mh_teach as mh
    >>> first = mh.tour(1, start=3, rng=np.random.RandomState(2024)).iloc[0]
    >>> print(f"{first.proposal:.4f} {first.ratio:.2f} {first.alpha}")
    4.6680 153.21 1.0
    """
    if rule not in RULES:
        raise ValueError(f"Unknown rule {rule!r}. Choose from: {', '.join(map(repr, RULES))}.")
    model = resolve_model(model)
    target = Target.from_model(model, validation.select_value_variables(model, model.free_RVs))
    starts = _parse_starts(target, start, target.flatten_point(get_initial_point(model)))
    max_length = MAX_ENTRIES // (target.step_dim + 2) // len(starts)
    n = validation.validate_positive_int("n", n, max_length)
    is_default = isinstance(sigma, float) and sigma == 1.0
    resolved = ProposalSettings(None if is_default else sigma, proposal).resolve(target)
    labels = set(target.labels)
    if var_name is not None:
        shapes = {variable.name: variable.shape for variable in target.variables}
        name, index = select_element(var_name, shapes)
        labels = {format_element_label(name, shapes[name], index)}

    source = validation.resolve_rng(rng)
    source = source if isinstance(source, np.random.RandomState) else np.random.default_rng(source)
    ledger = Ledger.allocate(n * len(starts), target.step_dim)
    compiled = MetropolisHastings.is_large_job(target, n * len(starts)) or None
    loop: Any = [run_wrong_rule, RULES.index(rule)] if rule != "metropolis" else [run_transitions]
    for chain, point in enumerate(starts):
        evaluator = Evaluator(target, ChainState.create(target, np.random.default_rng(source)))
        evaluator.set_point(point)
        evaluator.initialize("start")
        rows = Ledger(*(array[chain * n : (chain + 1) * n] for array in ledger))
        chain_proposal = resolved.extend(GaussianProposal(resolved.sigma))
        generator: Any = evaluator.rng  # it shares a RandomState's bit generator
        if isinstance(source, np.random.RandomState) and type(chain_proposal) is GaussianProposal:
            draws = [source.standard_normal] * target.step_dim + [source.random_sample]
            numbers = np.fromiter((draw() for _ in range(n) for draw in draws), float)
            generator = RecordedGenerator(numbers, np.zeros(1, int))
        elif resolved.python and not resolved.symbolic:  # that loop runs as Python
            generator = source
        arguments: Any = *loop, evaluator.chain, chain_proposal, rows, generator
        with np.errstate(all="ignore"):
            bind(*arguments, compiled=compiled, allocates=True).run(n)

    dtypes = [np.int64 if v.is_integer else float for v in target.variables for _ in range(v.size)]
    columns = zip(target.labels, dtypes, ledger.current.T, ledger.proposed.T, strict=True)
    points = {name: list(np.array(pair, dtype)) for name, dtype, *pair in columns if name in labels}
    table = build_ledger_table(np.arange(len(starts)), points, ledger.decisions)
    setting = Setting(rule=rule)
    setting.model, setting.proposal = model, proposal
    if resolved.random_walk:
        setting.sigma = float(sigma) if isinstance(sigma, int) else sigma
    table.attrs.update(setting=setting, model_id=target.model_id)
    return table


@jitable
class RecordedGenerator(NamedTuple):
    """Returns numbers that were drawn in advance, since Numba cannot call a ``RandomState``."""

    numbers: np.ndarray
    used: np.ndarray

    def standard_normal(self, size: int) -> np.ndarray:
        self.used[0] += size
        return self.numbers[self.used[0] - size : self.used[0]]

    def random(self) -> float:
        return self.standard_normal(1)[0]


def _parse_starts(target: Target, start: Any, default: np.ndarray) -> np.ndarray:
    """A row for each chain. A value with one axis more than its variable has one for each."""
    if isinstance(start, list | tuple) and start and all(isinstance(s, Mapping) for s in start):
        return np.vstack([_parse_starts(target, item, default) for item in start])
    if start is not None and not isinstance(start, Mapping):
        if len(target.variables) > 1:
            raise ValueError(f"start must be a dict by name, for several variables. Got {start!r}.")
        start = {target.variables[0].name: start}
    starts = default[None]
    by_variable = validation.resolve_variable_keys("start", start or {}, target.variables)
    for variable, given in by_variable.items():
        values = np.asarray(given)
        values = values[None] if values.shape in ((), variable.shape) else values
        is_valid = values.dtype.kind in "iuf" and not (variable.is_integer and np.any(values % 1))
        is_valid &= values.size > 0 and (np.ndim(given) == 0 or values.shape[1:] == variable.shape)
        if not is_valid or len({1, len(values), len(starts)}) > 2:
            kind = "integer" if variable.is_integer else "real number"
            raise ValueError(
                f"start for {variable.name!r} must be one {kind}, an array of them with shape "
                f"{variable.shape}, or a list with one for every chain. Got {given!r}."
            )
        starts = np.resize(starts, (max(len(values), len(starts)), default.size))
        starts[:, variable.span] = values.reshape(len(values), -1)
    return starts
