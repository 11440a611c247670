"""Fit a model whose predictions come from Python code that PyMC cannot differentiate.

A tank drains through a hole, and we infer the hole's coefficient and the first water level from
noisy readings. The simulator below stands for any code of your own: NUTS cannot use it, but
Metropolis-Hastings only ever asks for its value.

Run it with ``python examples/black_box.py``.
"""

import math

import arviz as az
import numpy as np
import pymc as pm

import pymc_mh_teach as mh

MINUTES = 12
NOISE_SD = 0.05
TRUTH = {"outflow": 0.2, "first_level": 2.0}


def drain(outflow, level):
    """The water level at the end of each minute."""
    levels = []
    for _ in range(MINUTES):
        level = max(0.0, level - outflow * math.sqrt(level))
        levels.append(level)
    return np.array(levels)


def main():
    wrapped = mh.wrap_function(drain, f"(),()->({MINUTES})")  # the shapes in and out
    readings = np.random.default_rng(1).normal(drain(*TRUTH.values()), NOISE_SD)
    with pm.Model():
        outflow = pm.HalfNormal("outflow", 0.5)
        first_level = pm.Uniform("first_level", 0, 5)
        pm.Normal("readings", wrapped(outflow, first_level), NOISE_SD, observed=readings)
        idata = pm.sample(step=mh.AdaptiveMetropolis(), chains=2, cores=1, random_seed=1)

    print(az.summary(idata))
    print(f"The readings were simulated with {TRUTH}.")
    return idata


if __name__ == "__main__":
    main()
