"""Find the day on which a rate changed: Metropolis for the day, and NUTS for the rates.

The day is an integer, so it has no gradient and NUTS cannot move it. Give it to a step of this
package, and PyMC keeps NUTS for all the rest.

Run it with ``python examples/change_point.py``.
"""

import arviz as az
import numpy as np
import pymc as pm
from scipy.special import gammaln, softmax

import pymc_mh_teach as mh

DAYS = np.arange(60)
COUNTS = np.random.default_rng(1).poisson(np.where(DAYS < 35, 4.0, 1.5))
PRIOR_RATE = 0.25  # of the exponential prior on both rates


def exact_probabilities():
    """The posterior of the day. With these priors, the two rates can be integrated out."""

    def log_evidence(counts):
        return gammaln(counts.sum() + 1) - (counts.sum() + 1) * np.log(counts.size + PRIOR_RATE)

    return softmax([log_evidence(COUNTS[:day]) + log_evidence(COUNTS[day:]) for day in DAYS])


def main():
    with pm.Model():
        change = pm.DiscreteUniform("change", DAYS[0], DAYS[-1])
        before = pm.Exponential("before", PRIOR_RATE)
        after = pm.Exponential("after", PRIOR_RATE)
        pm.Poisson("counts", pm.math.switch(change > DAYS, before, after), observed=COUNTS)
        steps = [mh.MetropolisWithinGibbs([change]), pm.NUTS([before, after])]
        idata = pm.sample(step=steps, chains=2, cores=1, random_seed=1)

    print(az.summary(idata))
    print(f"Accepted moves of the day: {mh.acceptance_rate(idata):.0%}\n")
    days, exact = idata["posterior"]["change"].values, exact_probabilities()
    print("The likeliest first days of the new rate:")
    for day in np.argsort(-exact)[:5]:
        print(f"  day {day}: sampled {np.mean(days == day):.2f}, exact {exact[day]:.2f}")
    return idata


if __name__ == "__main__":
    main()
