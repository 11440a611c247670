"""Samplers as students write them, correct and faulty."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd
import pymc as pm
import scipy.stats as st
from pymc.step_methods.compound import BlockedStep

import pymc_mh_teach as mh


def one_mh_iteration(current, sigma=1):
    """The lesson's homework, in its manner: frozen distributions, densities, a one-row table."""
    proposal = st.norm(current, sigma).rvs()
    at_proposal = st.norm(3, 1).pdf(proposal) * st.norm(proposal, 0.75).pdf(6)
    at_current = st.norm(3, 1).pdf(current) * st.norm(current, 0.75).pdf(6)
    alpha = min(1, at_proposal / at_current)
    next_stop = np.random.choice([proposal, current], p=[alpha, 1 - alpha])
    return pd.DataFrame({"proposal": [proposal], "alpha": [alpha], "next_stop": [next_stop]})


def normal_logpdf(value, mean, sd):
    return -0.5 * ((value - mean) / sd) ** 2 - math.log(sd * math.tau**0.5)


class Homework(NamedTuple):
    model: pm.Model
    log_prior: object
    log_likelihood: object  # of the parameter, and the power that the data's sd is raised to
    sigma: float
    propose_asymmetric: object  # a proposal that needs a Hastings term, from the current value


def make_lesson_homework():
    return Homework(
        mh.normal_normal(),
        lambda x: normal_logpdf(x, 3, 1),
        lambda x, power: normal_logpdf(6, x, 0.75**power),
        1.0,
        lambda x: np.random.normal(4, 1.2),
    )


def make_proportion_homework():
    readings = [0.55, 0.8, 0.7]
    with pm.Model() as model:
        pm.Normal("readings", pm.Beta("p", 2, 5), 0.3, observed=readings)
    return Homework(
        model,
        lambda x: math.log(30 * x * (1 - x) ** 4) if 0 < x < 1 else -math.inf,
        lambda x, power: sum(normal_logpdf(reading, x, 0.3**power) for reading in readings),
        0.25,
        lambda x: x * math.exp(0.5 * np.random.normal()),
    )


def make_scale_homework():
    readings = [2.1, -3.5, 0.4, 4.2]
    with pm.Model() as model:
        pm.Normal("readings", 0, pm.Exponential("sd", 1), observed=readings)
    return Homework(
        model,
        lambda x: -x if x > 0 else -math.inf,
        lambda x, power: (
            sum(normal_logpdf(y, 0, x**power) for y in readings) if x > 0 else -math.inf
        ),
        1.5,
        lambda x: x + np.random.normal(-0.6, 1),
    )


def make_count_homework():
    with pm.Model() as model:
        pm.Normal("reading", pm.Poisson("count", 4), 2, observed=11)
    return Homework(
        model,
        lambda k: k * math.log(4) - 4 - math.lgamma(k + 1) if k >= 0 else -math.inf,
        lambda k, power: normal_logpdf(11, k, 2**power),
        None,
        lambda k: k + (1 if np.random.random() < 0.7 else -1),
    )


FAULTS = [
    *("never_moves", "always_accepts", "uphill_only", "inverted_ratio", "no_prior"),
    *("no_likelihood", "no_hastings", "variance_for_sd", "retries_rejections"),
    *("log_ratio_as_probability", "wrong_density"),
]


def make_sampler(homework, fault=None, sigma_factor=1.0):
    """``fault`` is one of the FAULTS, or another way to accept."""

    def log_p(x):
        prior = 0 if fault == "no_prior" else homework.log_prior(x)
        power = {"variance_for_sd": 2, "wrong_density": 1.5}.get(fault, 1)
        return prior + (0 if fault == "no_likelihood" else homework.log_likelihood(x, power))

    def iterate(current):
        if fault == "no_hastings":
            proposal = homework.propose_asymmetric(current)
        elif homework.sigma is None:
            proposal = current + (-2, -1, 1, 2)[np.random.randint(4)]
        else:
            proposal = np.random.normal(current, sigma_factor * homework.sigma)
        log_ratio, u = log_p(proposal) - log_p(current), np.random.random()
        ratio = math.exp(min(max(log_ratio, -700), 700))
        alpha = {
            "never_moves": 0,
            "always_accepts": 1,
            "uphill_only": ratio > 1,
            "inverted_ratio": 1 / ratio,
            "log_ratio_as_probability": log_ratio,
            "barker": ratio / (1 + ratio),
        }.get(fault, ratio)
        if u < alpha:
            return proposal
        return iterate(current) if fault == "retries_rejections" else current

    return iterate


def make_metropolis(log_p, propose, accept=None, log_hastings=None, returns_alpha=False):
    def iterate(current):
        proposal = propose(current)
        correction = log_hastings(current, proposal) if log_hastings else 0
        alpha = math.exp(min(0, log_p(proposal) - log_p(current) + correction))
        is_accepted = accept(alpha) if accept else np.random.random() < alpha
        next_stop = proposal if is_accepted else current
        row = {"proposal": proposal, "alpha": alpha, "next_stop": next_stop}
        return row if returns_alpha else next_stop

    return iterate


def compute_lesson_logp(mu, y=6):
    return normal_logpdf(mu, 3, 1) + normal_logpdf(y, mu, 0.75)


def propose_normal(current):
    return np.random.normal(current, 1)


def propose_after_seed(current):
    np.random.seed(7)
    return propose_normal(current)


def sample_slice(current, width=3):
    level = compute_lesson_logp(current) - np.random.exponential()
    bounds = current + width * (np.array([0, 1]) - np.random.random())
    while compute_lesson_logp(proposal := np.random.uniform(*bounds)) < level:
        bounds[int(proposal > current)] = proposal
    return proposal


SCORES = np.array([4.1, 6.3, 2.2, 5.5])


def make_precision_model():
    with pm.Model() as model:
        pm.Normal("scores", pm.Normal("mu", 0, 10), tau=pm.Gamma("tau", 2, 1), observed=SCORES)
    return model


def sample_gibbs(mu, tau, fault=None):
    precision = 0.01 + SCORES.size * tau
    new_mu = np.random.normal(tau * SCORES.sum() / precision, precision**-0.5)
    rate = 1 + ((SCORES - (mu if fault == "stale_value" else new_mu)) ** 2).sum() / 2
    new_tau = np.random.gamma(2 + SCORES.size / 2, 1 / rate)
    if fault == "no_hastings":
        log_p = lambda t: (1 + SCORES.size / 2) * math.log(t) - rate * t  # noqa: E731
        new_tau = make_metropolis(log_p, lambda t: t * np.random.lognormal(0, 0.8))(tau)
    return new_mu, tau if fault == "never_moves" else new_tau


class RandomWalk(BlockedStep):
    """A student's step class, which moves in unconstrained space."""

    def __init__(self, vars, *, model, jacobian=True, **_):
        self.vars = [model.rvs_to_values[variable] for variable in vars]
        self.logp = model.compile_logp(jacobian=jacobian)

    def step(self, point):
        proposal = {name: np.asarray(self.rng.normal(value, 0.7)) for name, value in point.items()}
        is_accepted = np.log(self.rng.random()) < self.logp(proposal) - self.logp(point)
        return proposal if is_accepted else point, [{}]


def run_chain(function, start, length, seed):
    np.random.seed(seed)
    draws = [start]
    for _ in range(length):
        draws.append(function(draws[-1]))
    return np.array(draws[1:])
