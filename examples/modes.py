"""Watch AdaptiveMetropolis find a distant mode, fit both, and give each its weight.

Run it with ``python examples/modes.py``. It saves the figure of ``docs/adaptive.md``.
"""

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pytensor.tensor as pt

import pymc_mh_teach as mh
from pymc_mh_teach.adaptive.approximation.density import evaluate

PEAK_WEIGHT = 0.25


def log_density(x, y):
    ridge = pm.logp(pm.Normal.dist(), x) + pm.logp(pm.Normal.dist(0.6 * x**2, 0.4), y)
    peak = pm.logp(pm.Normal.dist(6, 0.3), x) + pm.logp(pm.Normal.dist(-2, 0.3), y)
    return pt.logaddexp(np.log(1 - PEAK_WEIGHT) + ridge, np.log(PEAK_WEIGHT) + peak)


def main():
    with pm.Model():
        x, y = pm.Normal("x", 0, 20), pm.Normal("y", 0, 20)
        pm.Potential("fit", log_density(x, y))
        step = mh.AdaptiveMetropolis()
        samplers = []
        idata = pm.sample(
            step=step, chains=1, random_seed=1, callback=lambda **_: samplers.append(step.evaluator)
        )
    sampler, draws = samplers[-1], idata["posterior"]
    grid = np.meshgrid(np.linspace(-4.5, 8, 300), np.linspace(-4, 9, 300))
    exact = log_density(*map(pt.as_tensor, grid)).eval(mode="FAST_COMPILE")
    fitted = evaluate(sampler.get_approximation(), np.reshape(grid, (2, -1)).T).logpdf

    figure, panels = plt.subplots(1, 3, figsize=(11, 3.9), sharey=True, layout="constrained")
    shading = {"levels": np.arange(-9, 1), "cmap": "Blues", "extend": "max"}
    panels[0].contourf(*grid, exact, **shading)
    centers = np.array([mode.gaussian.center for mode in sampler.tuning.modes])
    panels[0].plot(*centers.T, "X", color="#D55E00", ms=11, mec="white", label="modes found")
    panels[0].legend(loc="upper right")
    panels[1].contourf(*grid, fitted.reshape(exact.shape), **shading)
    panels[2].plot(draws["x"][0], draws["y"][0], ".", color="#0072B2", ms=3)
    fraction = float((draws["x"] > 4.5).mean())
    titles = "The posterior p", "The fitted proposal q", f"1000 draws, {fraction:.0%} in the peak"
    for panel, title in zip(panels, titles, strict=True):
        panel.set(title=title, xlabel="x", xlim=(-4.5, 8), ylim=(-4, 9))
    panels[0].set_ylabel("y")
    figure.savefig("adaptive.png", dpi=100)
    print(mh.evidence(idata))
    return idata


if __name__ == "__main__":
    main()
