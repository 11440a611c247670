"""Simulation-based calibration of the three samplers: python benchmarks/calibration.py"""

import argparse
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import numpy as np
import pymc as pm

import pymc_mh_teach as mh

# The probability that correct samplers fail, over all elements of all models together.
FALSE_ALARM = 0.01


def conjugate() -> pm.Model:
    with pm.Model() as model:
        rate = pm.Gamma("rate", 2, 1)
        pm.Poisson("counts", rate, observed=pm.Data("y", np.zeros(3, int)))
    return model


def hierarchical() -> pm.Model:
    group = np.repeat(np.arange(3), 2)
    with pm.Model() as model:
        effect = pm.Normal("effect", pm.Normal("mean"), pm.LogNormal("spread", 0, 0.5), shape=3)
        pm.Normal("seen", effect[group], 1, observed=pm.Data("y", np.zeros(group.size)))
    return model


def funnel() -> pm.Model:
    """Centred, with one weak observation for each group, so that the spread may be near 0."""
    with pm.Model() as model:
        effect = pm.Normal("effect", pm.Normal("mean"), pm.HalfNormal("spread"), shape=4)
        pm.Normal("seen", effect, 2, observed=pm.Data("y", np.zeros(4)))
    return model


def mixed_discrete() -> pm.Model:
    with pm.Model() as model:
        change = pm.DiscreteUniform("change", 1, 5)
        is_active = pm.Bernoulli("is_active", 0.6)
        level = pm.Normal("level") + is_active * (np.arange(6) >= change)
        pm.Normal("seen", level, 1, observed=pm.Data("y", np.zeros(6)))
    return model


def two_modes() -> pm.Model:
    """Only the square is seen, and the prior favours one sign."""
    with pm.Model() as model:
        pm.Normal("seen", pm.Normal("root", 1, 2) ** 2, 0.3, observed=pm.Data("y", np.zeros(2)))
    return model


MODELS = [conjugate, hierarchical, funnel, mixed_discrete, two_modes]
SAMPLERS = {
    # Ranks need nearly independent draws, which the textbook step gives only if thinned.
    "MetropolisHastings": partial(mh.MetropolisHastings, thin=50, ledger=False),
    "MetropolisWithinGibbs": mh.MetropolisWithinGibbs,
    "AdaptiveMetropolis": mh.AdaptiveMetropolis,
}


def suits(build: Callable[[], pm.Model], sampler: str) -> bool:
    """The textbook step has no mode search, and cannot enter a funnel's neck."""
    return build not in (two_modes, funnel) or sampler != "MetropolisHastings"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replications", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    p_values = []
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as executor:
        for build in MODELS:
            for name, step in SAMPLERS.items():
                if not suits(build, name):
                    continue
                settings = {"replications": arguments.replications, "random_seed": arguments.seed}
                found = mh.calibrate(build(), step, executor=executor, **settings).attrs["p_values"]
                p_values += found.values()
                shown = ", ".join(f"{element} {p:.3f}" for element, p in found.items())
                print(f"{build.__name__:16}{name:24}{shown}", flush=True)
    threshold = FALSE_ALARM / len(p_values)
    print(
        f"Smallest of {len(p_values)} p-values: {min(p_values):.4f}. Passes above {threshold:.4f}."
    )
    return int(min(p_values) < threshold)


if __name__ == "__main__":
    sys.exit(main())
