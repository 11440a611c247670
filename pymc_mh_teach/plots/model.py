"""The prior, the likelihood and the posterior of a model with one parameter."""

from typing import Any

import numpy as np
import pymc as pm
from matplotlib.figure import Figure

from ..diagnostics.exact import compute_exact_posterior
from ..diagnostics.posterior import LogPosterior
from ..language import _
from ..metropolis.models import resolve_model
from ..model.normalization import find_unnormalized_variables
from . import style
from .formula import format_model
from .panels import MAX_BINS

GRID_SIZE = 600
MIN_RELATIVE_DENSITY = 0.01  # the axis ends where each curve is below this fraction of its peak
MAX_MARGIN = 4  # in widths of the posterior, which a vague prior would otherwise compress


@style.apply_style()
def plot_model(model: pm.Model | None = None, *, axes: Any = None) -> Figure:
    """Draw the prior, the likelihood and the posterior of a model with one parameter.

    The posterior is proportional to prior times likelihood. The likelihood is not a density of the
    parameter, so it is scaled to an area of 1 within the plot, and so is an improper prior.

    Parameters
    ----------
    model : pm.Model, optional
        By default the model of the enclosing ``with`` block, or else `normal_normal`.
    axes : Axes, optional
        One to draw on.

    Examples
    --------
    >>> import pymc_mh_teach as mh
    >>> [line.get_label() for line in mh.plot_model(mh.normal_normal()).axes[0].lines]
    ['prior', 'likelihood (scaled)', 'posterior']
    """
    posterior = LogPosterior(resolve_model(model))
    exact = compute_exact_posterior(posterior, posterior.start)
    if exact is None:
        raise ValueError("model must have one parameter, and a posterior that can be integrated.")
    is_integer = posterior.variables[0].is_integer

    def evaluate_curves(low: float, high: float) -> tuple[np.ndarray, np.ndarray]:
        """Return a grid, and the log prior, log likelihood and their sum on it."""
        grid = np.linspace(low, high, GRID_SIZE)
        grid = np.unique(np.round(grid)) if is_integer else grid
        logp, log_likelihood = posterior.evaluate(grid)
        return grid, np.array([logp - np.nan_to_num(log_likelihood), log_likelihood, logp])

    low, high = exact.quantile([0.001, 0.999])
    margin = MAX_MARGIN * max(high - low, is_integer)
    grid, logps = evaluate_curves(low - margin, high + margin)
    thresholds = logps.max(axis=1, keepdims=True) + np.log(MIN_RELATIVE_DENSITY)
    visible = grid[(logps > thresholds).any(axis=0)]
    grid, logps = evaluate_curves(min(low, visible[0]), max(high, visible[-1]))
    scaled = np.exp(logps - logps.max(axis=1, keepdims=True))
    scaled /= (scaled @ np.gradient(grid))[:, None] if grid.size > 1 else 1

    is_proper = posterior.variables[0].rv.name not in find_unnormalized_variables(posterior.model)
    prior = np.exp(logps[0]) if is_proper else scaled[0]
    curves = prior, scaled[1], np.interp(grid, exact.nodes, exact.density)
    prior_label = _("prior") if is_proper else _("prior (scaled)")
    labels = prior_label, _("likelihood (scaled)"), _("posterior")
    (axis,) = style.prepare_axes(axes, [["curves"]], (9, 5), caption=format_model(posterior.model))
    marker = "o" if is_integer and grid.size <= MAX_BINS else ""
    formats = (style.CHAIN, "--"), (style.PROPOSAL, "-."), (style.get_foreground_color(), "-")
    for label, values, (color, linestyle) in zip(labels, curves, formats, strict=True):
        axis.plot(grid, values, linestyle, marker=marker, color=color, linewidth=2, label=label)
        axis.fill_between(grid, values, color=color, alpha=0.12, linewidth=0)
    # A quantile in place of the maximum, since a density can be infinite at a bound.
    top = max(np.quantile(values, 0.99, method="higher") for values in curves)
    axis.set(xlabel=posterior.labels[0], ylim=(0, 1.08 * top))
    axis.set_ylabel(_("probability") if is_integer else _("density"))
    style.set_integer_ticks(axis.xaxis, is_integer)
    style.add_legend(axis)
    return axis.figure.figure
