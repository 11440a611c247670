"""From an ODE solver to a posterior, a posterior predictive, and the evidence of two models.

We see how many people are ill on each day of an outbreak. Do those who recover stay immune (SIR),
or can they fall ill again (SIRS)? The data are simulated with an immunity that wanes.

Run it with ``python examples/epidemic.py``. Stop it and run it again: it resumes.
"""

from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
from scipy.integrate import solve_ivp

import pymc_mh_teach as mh

PEOPLE, FIRST_ILL, DAYS = 1000, 5, np.arange(2, 31, 2)
TRUTH = {"infection": 0.9, "recovery": 0.3, "waning": 0.02}


def people_ill(infection, recovery, waning):
    def change(day, fractions):
        susceptible, ill = fractions
        infected = infection * susceptible * ill
        return waning * (1 - susceptible - ill) - infected, infected - recovery * ill

    start = 1 - FIRST_ILL / PEOPLE, FIRST_ILL / PEOPLE
    solution = solve_ivp(change, (0, DAYS[-1]), start, t_eval=DAYS, rtol=1e-5, atol=1e-9)
    if not solution.success:
        return np.full(DAYS.size, np.nan)  # the sampler rejects such a point, and continues
    return PEOPLE * solution.y[1]


solver = mh.wrap_function(people_ill, f"(),(),()->({DAYS.size})")


def outbreak(counts, wanes):
    with pm.Model(coords={"day": DAYS}) as model:
        infection, recovery = pm.LogNormal("infection", 0, 0.5), pm.LogNormal("recovery", -1, 0.5)
        waning = pm.LogNormal("waning", -3, 1) if wanes else 0.0
        pm.Poisson("ill", solver(infection, recovery, waning), observed=counts, dims="day")
    return model


def main(directory=Path(), target_ess=1000):
    counts = np.random.default_rng(1).poisson(people_ill(**TRUTH))
    axes, results = plt.figure(layout="constrained").add_subplot(), {}
    with ProcessPoolExecutor() as executor:
        for name, wanes in {"SIR": False, "SIRS": True}.items():
            with outbreak(counts, wanes):
                checkpoint = directory / f"{name}.checkpoint"
                idata = results[name] = mh.sample(
                    executor=executor, checkpoint=checkpoint, target_ess=target_ess, random_seed=1
                )
                # It calls the solver once for each draw, so take only some of them.
                some = idata["posterior"].isel(draw=slice(None, None, 5))
                predicted = pm.sample_posterior_predictive(some, random_seed=1, progressbar=False)
            print(az.summary(idata), f"\n{name}: {mh.evidence(idata)}\n")
            band = predicted["posterior_predictive"]["ill"].quantile(
                [0.05, 0.95], ["chain", "draw"]
            )
            axes.fill_between(DAYS, *band, alpha=0.4, label=f"{name}: 90% of predictions")
    axes.plot(DAYS, counts, "ko", label="seen")
    axes.set(xlabel="day", ylabel="people ill")
    axes.legend()
    return results


if __name__ == "__main__":
    main()
    plt.show()
