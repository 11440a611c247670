"""The acceptance rate and the step size, over the course of a run."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ..diagnostics.acceptance import get_acceptance, get_sample_stats
from ..language import _
from . import style

STEP_SIZE_STATS = ("mh_sigma", "scaling", "step_size")  # ours; Metropolis; HamiltonianMC and NUTS
LINE_STYLES = ("-", "--", ":", "-.")


@style.apply_style()
def plot_acceptance(idata: Any, *, axes: Any = None) -> Figure:
    """Draw each chain's running acceptance rate, and its step size.

    Parameters
    ----------
    idata : InferenceData or DataTree
        What ``pm.sample`` returned. With ``discard_tuned_samples=False`` the plot includes the
        warm-up, after which the rate restarts. Each of several steps has its own line style.
    axes : Axes, optional
        Two to draw on, for the rate and the step size.

    Examples
    --------
    >>> import pymc as pm, pymc_mh_teach as mh
    >>> with mh.normal_normal():
    ...     step = mh.MetropolisHastings()
    ...     idata = pm.sample(step=step, cores=1, discard_tuned_samples=False, progressbar=False)
    >>> [axis.get_ylabel() for axis in mh.plot_acceptance(idata).axes]
    ['acceptance rate so far', 'sigma']
    """
    stats = get_sample_stats(idata)
    stat = next((name for name in STEP_SIZE_STATS if np.any(stats.get(name, 0) > 0)), "")
    layout = [["rate"], ["step size"]] if stat or axes is not None else [["rate"]]
    axes = style.prepare_axes(axes, layout, (10, 2 + 2.2 * len(layout)), sharex=True)
    for prefix in ["warmup_", ""] if "warmup_posterior" in idata else [""]:
        rates = get_acceptance(idata, prefix)
        draws = np.arange(1, rates.shape[1] + 1) - (rates.shape[1] if prefix else 0)
        _draw_lines(axes[0], draws, [pd.DataFrame(chain).expanding().mean() for chain in rates])
        if stat:
            _draw_lines(axes[1], draws, get_sample_stats(idata, prefix)[stat])
        for axis in axes if prefix else ():
            axis.axvspan(draws[0], 0, color=style.MUTED, alpha=0.2, lw=0, label=_("warm-up"))
    axes[0].set(ylabel=_("acceptance rate so far"), ylim=(-0.02, 1.02))
    axes[0].yaxis.set_major_formatter("{x:.0%}")
    if stat:
        axes[1].set(ylabel=stat.removeprefix("mh_"), yscale="log")
        style.set_log_ticks(axes[1].yaxis)
    axes[-1].set_xlabel(_("draw"))
    style.add_legend(axes[0], columns=5)
    return axes[0].figure.figure


def _draw_lines(axis: Any, draws: np.ndarray, values: Any) -> None:
    """``values`` has the axes (chain, draw), and then one for the steps if there are several."""
    values = np.atleast_3d(values)
    for chain, step in np.ndindex(values[:, 0].shape):
        label = _("step {step}") if values.shape[2] > 1 else _("chain {chain}")
        label = label.format(chain=chain, step=step + 1)
        color = style.CHAINS[chain % 4]
        axis.plot(draws, values[chain, :, step], LINE_STYLES[step % 4], color=color, label=label)
