"""Each kernel leaves the posterior invariant: by enumeration, by densities and by Geweke's test."""

import itertools

import models
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from checks import STEPS, assert_average, assert_moments
from scipy import special, stats

import pymc_mh_teach as mh
from pymc_mh_teach.adaptive.kernels import sweep
from pymc_mh_teach.adaptive.kernels.element_proposal import ElementProposal
from pymc_mh_teach.kernel import transition
from pymc_mh_teach.metropolis import step as textbook

# Exact invariance. Every sequence of random numbers is tried, so there is no sampling error.


class Enumerator:
    """A stub for a generator, which follows one path through the tree of all its outcomes."""

    UNIFORMS = (np.arange(2) + 0.5) / 2  # exact for the choices between two that the moves make
    NORMALS = (-1.5, -0.5, 0.5, 1.5)  # invariance must hold for any symmetric distribution

    def __init__(self):
        self.path, self.weights = [], []

    def choose(self, weights):
        depth = len(self.weights)
        if depth == len(self.path):
            self.path.append([0, len(weights)])
        self.weights.append(weights[self.path[depth][0]])
        return self.path[depth][0]

    def random(self):
        return self.UNIFORMS[self.choose([0.5, 0.5])]

    def standard_normal(self):
        return self.NORMALS[self.choose([0.25] * 4)]

    def advance_path(self):
        self.weights = []
        while self.path and self.path[-1][0] == self.path[-1][1] - 1:
            self.path.pop()
        if self.path:
            self.path[-1][0] += 1
        return bool(self.path)


class Uniform:
    """The u of a decision. It branches with the weights alpha and 1 - alpha."""

    def __init__(self, enumerator):
        self.enumerator = enumerator

    def random(self):
        return self

    def __lt__(self, alpha):
        if alpha in (0, 1):
            return alpha == 1
        return self.enumerator.choose([1 - alpha, alpha]) == 1


@models.case
def two_integers():
    a = pm.Binomial("a", 3, 0.4)
    b = pm.Categorical("b", [0.2, 0.5, 0.3])
    pm.Potential("tie", -0.7 * pt.abs(a - b))
    return [{"a": a, "b": b} for a in range(4) for b in range(3)]


@models.case
def binary_block():
    pm.Bernoulli("flags", [0.3, 0.8])
    return [{"flags": list(flags)} for flags in itertools.product([0, 1], repeat=2)]


@models.case
def fixed_total():
    pm.Multinomial("cells", 3, [0.3, 0.7])
    return [{"cells": [first, 3 - first]} for first in range(4)]


def enumerate_transition_matrix(Step, model, states, monkeypatch):
    enumerator = Enumerator()

    def run_enumerated_transition(chain, proposal, rng):
        class Proposal:
            def draw(self, current, _):
                return proposal.draw(current, enumerator)

        return transition(chain, Proposal(), Uniform(enumerator))._replace(u=np.nan)

    for module in (textbook, sweep):
        monkeypatch.setattr(module, "transition", run_enumerated_transition)
    options = {"sigma": 1.0, "ledger": False} if Step is mh.MetropolisHastings else {}
    step = Step(thin=1, compiled=False, model=model, **options)
    step.state.rng, step.tune = enumerator, False
    keys = [repr(state) for state in states]
    matrix = np.zeros((len(states), len(states)))
    for row, state in enumerate(states):
        point = {name: np.array(value) for name, value in state.items()}
        while True:
            after = {name: value.tolist() for name, value in step.step(point)[0].items()}
            matrix[row, keys.index(repr(after))] += np.prod(enumerator.weights)
            if not enumerator.advance_path():
                break
    return matrix


def assert_invariant(Step, case, monkeypatch):
    model, states = case()
    log_density = model.compile_logp(mode="FAST_COMPILE")
    posterior = special.softmax([log_density(state) for state in states])
    matrix = enumerate_transition_matrix(Step, model, states, monkeypatch)
    np.testing.assert_allclose(matrix.sum(axis=1), 1)
    np.testing.assert_allclose(posterior @ matrix, posterior, rtol=1e-6)
    assert (np.linalg.matrix_power(matrix, 20) > 0).all()  # irreducible and aperiodic


# The joint moves of AdaptiveMetropolis are in test_joint_moves.py.
@pytest.mark.parametrize("Step", [mh.MetropolisHastings, mh.MetropolisWithinGibbs])
@pytest.mark.parametrize("case", [two_integers, binary_block, fixed_total])
def test_transition_matrix_leaves_posterior_invariant(Step, case, monkeypatch):
    assert_invariant(Step, case, monkeypatch)


def test_sweep_applies_hastings_term(monkeypatch):
    def draw_asymmetric(self, candidate, element, move, rng):
        up = rng.choose([0.2, 0.8])
        candidate[element] += 2 * up - 1
        return element, np.log(0.25 if up else 4)

    monkeypatch.setattr(ElementProposal, "draw_element", draw_asymmetric)
    assert_invariant(mh.MetropolisWithinGibbs, two_integers, monkeypatch)


def test_hastings_term_of_pymc_distribution():
    with pm.Model() as model:
        pm.Gamma("x", 3, 1)
    table = mh.tour(200, proposal=lambda x: pm.Gamma.dist(4.0, 4 / x), model=model, rng=1)
    current, proposal = table.current, table.proposal
    backward = stats.gamma.pdf(current, 4, scale=proposal / 4)
    forward = stats.gamma.pdf(proposal, 4, scale=current / 4)
    np.testing.assert_allclose(table.hastings, backward / forward, rtol=1e-5)


# Geweke's test: a step given the data, then new data given the point, must preserve the prior.


@models.case
def with_mutable_data():
    scale = pm.Gamma("scale", 6, 6)
    level = pm.Normal("level", 0, scale, shape=2)
    shift = pm.Binomial("shift", 3, 0.4)
    pm.Normal("observed", level + shift, 2, observed=pm.Data("y", np.zeros(2)))


@pytest.mark.parametrize("Step", STEPS)
@pytest.mark.slow
def test_geweke(Step):
    model, _ = with_mutable_data()
    rng = np.random.default_rng(3)
    step, point = Step(thin=4, model=model, rng=4), model.initial_point()
    for _ in range(600):
        point, _ = step.step(point)
    step.stop_tuning()
    rows = []
    for _ in range(1500):
        y = rng.normal(point["level"] + point["shift"], 2)
        model.set_data("y", y)
        point, _ = step.step(point)
        scale = np.exp(point["scale_log__"])
        rows.append([scale, point["shift"], *point["level"] / scale, *y - point["level"]])
    model.set_data("y", np.zeros(2))
    scale, shift, *standard, residual, _ = np.array(rows, dtype=float).T[:, None]
    assert_moments(scale, *models.get_moments(stats.gamma(6, scale=1 / 6)))
    assert_moments(shift, *models.get_moments(stats.binom(3, 0.4)))
    assert_moments(np.stack(standard, axis=-1), 0, 1)
    assert_average((residual - shift) ** 2, 4)
