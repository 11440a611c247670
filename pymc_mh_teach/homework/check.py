"""Check a sampler, or its draws, against the model's posterior."""

from contextlib import redirect_stdout
from functools import partial
from typing import Any

import numpy as np

from ..diagnostics.accuracy import compute_ess, compute_r_hat
from ..diagnostics.advice import MIN_ESS, RunInfo, get_step_size_advice, has_converged
from ..language import _
from ..metropolis.models import resolve_model
from ..plots.trace_data import BURN_IN_FRACTION, read_trace
from ..step_method.validation import resolve_rng
from .diagnosis import diagnose_submission
from .draws import diagnose_draws, read_transitions
from .reference import ReferencePosterior
from .report import Report
from .submission import Submission

MIN_DRAWS = 20


def check(
    function_or_draws: Any, *, model: Any = None, rng: Any = None, **arguments: Any
) -> Report:
    """Test whether a sampler leaves the posterior invariant, and name a fault that can be shown.

    The sampler makes one iteration from each of thousands of posterior draws. If it is correct, the
    results are posterior draws too. A correct sampler of any kind passes over 99% of checks.

    Parameters
    ----------
    function_or_draws
        A function as for `as_step`, a step instance, or one parameter's draws as for `plot_tour`.
    model : pm.Model, optional
        With up to about 10 parameters. By default the tour's or the step's own, that of the
        enclosing ``with`` block, or else `normal_normal`.
    rng : int or Generator, optional
    **arguments
        Passed to the function in every call.

    Returns
    -------
    Report
        With ``passed``, ``fault`` (None or a name), ``evidence``, ``advice`` and ``plot()``.
        ``is_unclear`` says that no fault was found in draws that have not converged.

    Examples
    --------
    >>> import numpy as np, pymc_mh_teach as mh
    >>> def omit_prior(current, sigma):
    ...     proposal = np.random.normal(current, sigma)
    ...     log_ratio = ((6 - current) ** 2 - (6 - proposal) ** 2) / (2 * 0.75**2)
    ...     return proposal if np.log(np.random.random()) < log_ratio else current
    >>> mh.check(omit_prior, sigma=1, rng=1).fault
    'no_prior'
    """
    given = partial(function_or_draws, **arguments) if arguments else function_or_draws
    if isinstance(function_or_draws, type):
        raise TypeError(f"Pass an instance of the step, and not its class. Got {given!r}.")
    first = given[0] if isinstance(given, list | tuple) and given else given
    owner = getattr(first, "attrs", {}).get("setting", given if hasattr(given, "vars") else None)
    posterior = ReferencePosterior(resolve_model(model or getattr(owner, "model", None)))
    with np.errstate(all="ignore"):
        if callable(given) or hasattr(given, "stop_tuning"):
            return _check_sampler(given, posterior, np.random.default_rng(resolve_rng(rng)))
        return _check_draws(given, posterior)


def _check_sampler(sampler: Any, posterior: ReferencePosterior, rng: Any) -> Report:
    submission = Submission(sampler, posterior, np.random.default_rng(rng.integers(2**63)))
    # A print in the function would run thousands of times.
    with submission.wrapper.seed_generators(submission.rng), redirect_stdout(None):
        fault, sample, error = diagnose_submission(submission)
    # The ESS of an AR(1) process with the same lag-1 autocorrelation.
    gap = np.mean((sample.after - sample.before) ** 2) / (2 * sample.before.var())
    advice = _get_advice(sample, sample.alpha.size * gap / max(2 - gap, 1), posterior)
    return Report(posterior, sample, None, fault, error, "" if fault else advice)


def _check_draws(given: Any, posterior: ReferencePosterior) -> Report:
    if posterior.exact is None:
        raise ValueError("For draws, model must have one parameter. Check the function instead.")
    trace = read_trace(given, None, posterior.model)
    if (length := trace.values.shape[1]) < MIN_DRAWS:
        raise ValueError(f"A chain must have at least {MIN_DRAWS} draws. Got {length}.")
    trace.burn_in, trace.exact = int(BURN_IN_FRACTION * length), posterior.exact
    sample, draws = read_transitions(trace, posterior), trace.retained.astype(float)
    ess, r_hat = compute_ess(draws), compute_r_hat(draws)
    fault = diagnose_draws(trace, sample, posterior, has_converged(ess, r_hat))
    advice = _get_advice(sample, ess, posterior, trace.sigma is not None or trace.chain_sigmas)
    if is_unclear := not (fault or has_converged(ess, r_hat) or posterior.exact.sd == 0):
        reason = _("An ESS below {min_ess} is too low to trust.").format(min_ess=MIN_ESS)
        if ess >= MIN_ESS:
            reason = _("The chains disagree (R-hat {r_hat:.2f}).").format(r_hat=r_hat)
        advice = " ".join([reason, _("Take more draws, or check the function itself."), advice])
    advice = "" if fault else advice.strip()
    return Report(posterior, sample, trace, fault, ess**-0.5, advice, is_unclear)


def _get_advice(sample: Any, ess: float, posterior: Any, has_sigma: Any = False) -> str:
    if posterior.exact is None:  # the advice is for random-walk Metropolis in one dimension
        return ""
    run = RunInfo(sample.alpha.size, "sigma" if has_sigma else _("the proposal's sd"))
    row = {"acceptance": sample.has_moved.mean(), "ess": ess, "exact_sd": posterior.exact.sd}
    return get_step_size_advice(row, run)
