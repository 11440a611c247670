"""The joint moves are invariant: by quadrature, by SciPy's densities, and on exact draws."""

import functools

import numpy as np
import pymc as pm
import pytest
from checks import assert_moments
from scipy import special, stats
from test_invariance import Enumerator

import pymc_mh_teach as mh
from pymc_mh_teach.adaptive.approximation import mixture
from pymc_mh_teach.adaptive.approximation.density import (
    allocate_evaluations,
    build_single_mode,
    combine_modes,
    evaluate,
)
from pymc_mh_teach.adaptive.approximation.gaussian import Gaussian
from pymc_mh_teach.adaptive.approximation.mixture import Role, build_mixture
from pymc_mh_teach.adaptive.approximation.selection import ModeFit, build_mode
from pymc_mh_teach.adaptive.approximation.transport import build_identity_map, build_link_map
from pymc_mh_teach.adaptive.kernels import joint_proposal
from pymc_mh_teach.adaptive.kernels.joint_proposal import RADIAL, RANDOM_WALK, JointProposal
from pymc_mh_teach.adaptive.kernels.tail import JointChain
from pymc_mh_teach.kernel import transition
from pymc_mh_teach.model.chain import PROPOSAL_COUNT
from pymc_mh_teach.model.supports import Link

MOVE_NAMES = ["independent", "crank-nicolson", "random-walk", "radial"]
MOVES = dict(zip(MOVE_NAMES, joint_proposal.MOVES, strict=True))


def build_nonlinear_map(link):
    size = len(link)
    maps = build_link_map(np.array(link))
    basis = np.array([[1.3, 0.4], [-0.2, 0.8]])[:size, :size]
    maps.is_nonlinear[0], maps.basis[0], maps.inverse_basis[0] = True, basis, np.linalg.inv(basis)
    maps.log_determinant[0] = -np.linalg.slogdet(basis)[1]
    maps.shift[0], maps.median[0] = [0.2, -0.1][:size], [0.1, -0.2][:size]
    maps.width[0], maps.tail[0] = [[0.9, 0.9], [1.2, 0.8]][:size], [[0.1, 0.3], [0.2, 0.05]][:size]
    maps.mean[0, 1:, :3], maps.log_scale[0, 1:, :3] = [0.1, 0.3, 0.2], [0.0, 0.3, -0.1]
    return maps


# Quadrature. Each random number of a transition runs through its nodes, so nothing is sampled.


class Uniform:
    """A uniform number that is narrowed down only as far as comparisons need."""

    def __init__(self, tree):
        self.tree, self.low, self.high, self.offset = tree, 0.0, 1.0, 0.0

    def __isub__(self, amount):
        self.offset += amount
        return self

    def __lt__(self, bound):
        cut = min(max(bound + self.offset, self.low), self.high)
        below = (cut - self.low) / (self.high - self.low)
        is_below = below == 1 if below in (0, 1) else self.tree.choose([below, 1 - below]) == 0
        self.low, self.high = (self.low, cut) if is_below else (cut, self.high)
        return is_below

    def __mul__(self, choices):  # of an axis, in one dimension
        return 0


class Normal:
    def __init__(self, tree):
        self.tree = tree

    def __mul__(self, factor):
        nodes, weights = get_hermite_nodes(24)
        return factor and factor * nodes[self.tree.choose(weights)]

    __rmul__ = __mul__


@functools.cache
def get_hermite_nodes(count):
    nodes, weights = special.roots_hermitenorm(count)
    return nodes[weights > 1e-7], weights[weights > 1e-7] / weights[weights > 1e-7].sum()


class Quadrature(Enumerator):
    def random(self):
        return Uniform(self)

    def standard_normal(self):
        return Normal(self)

    def chisquare(self, degrees):
        nodes, weights = get_laguerre_nodes(degrees)
        return nodes[self.choose(weights)]


@functools.cache
def get_laguerre_nodes(degrees):
    nodes, weights = special.roots_genlaguerre(3, degrees / 2 - 1)
    return 2 * nodes, weights / weights.sum()


@pytest.mark.parametrize("move", MOVES)
def test_invariance_by_quadrature(move):
    """Through the step method itself, with two modes of which one has a map."""
    with pm.Model() as model:
        pm.Normal("x", 0.3, 1.0)
    step, tree = mh.AdaptiveMetropolis(thin=1, compiled=False, model=model), Quadrature()
    step.stop_tuning()
    step.step(model.initial_point())
    tuning, standard = step.state.tuning.tuning, Gaussian(np.zeros(1), np.eye(1))
    shapes = [(build_nonlinear_map([Link.NONE]), 0.9, 0.8), (build_identity_map(1), -0.8, 0.9)]
    tuning.modes, tuning.mode_weights = [], np.array([0.4, 0.6])
    for maps, center, sd in shapes:
        build_student_t = build_mixture([Role.FITTED], [1], [[center]], [[[sd]]], [20])
        tuning.modes.append(ModeFit(standard, build_single_mode(maps, build_student_t)))
    tuning.joint_probabilities[:] = np.eye(4)[MOVES[move]]
    step.state.chain.rng, step.evaluator = tree, None  # the next draw binds the kernels again

    before, after, mean_jump = np.zeros((3, 2))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(joint_proposal, "STEP_SIZE_JITTER", 0)
        for start, probability in zip(*get_hermite_nodes(40), strict=True):
            start = np.array(0.3 + start)
            before += probability * np.array([np.sin(start), np.cos(start)])
            while True:
                end = step.step({"x": start})[0]["x"]
                weight = probability * np.prod(tree.weights)
                after += weight * np.array([np.sin(end), np.cos(end)])
                mean_jump += weight * abs(end - start)
                if not tree.advance_path():
                    break
    assert mean_jump[0] > 0.1
    np.testing.assert_allclose(after, before, atol=2e-3, rtol=0)  # the error of the quadrature


# Two modes in two dimensions, with every role of component, and a map with a link.

ROLES = [Role.FITTED, Role.FITTED, Role.WIDE, Role.AXIAL]
WEIGHT, DEGREES = np.array([0.5, 0.25, 0.15, 0.1]), np.array([9.0, 5.0, 3.0, 3.0])
CENTER = np.array([[0.3, -0.2], [-1.0, 0.8], [0.0, 0.1], [0.0, 0.1]])
FACTOR = np.array([[[0.8, 0], [0.3, 0.6]], [[0.5, 0], [-0.4, 0.9]], *[[[1.2, 0], [0.2, 1.1]]] * 2])
MAPS, MODE_WEIGHTS = (
    [build_identity_map(2), build_nonlinear_map([Link.NONE, Link.LOGIT])],
    np.array([0.3, 0.7]),
)


def build_proposal(probabilities, is_integer=(False, False)):
    modes = [
        build_single_mode(maps, build_mixture(ROLES, WEIGHT, CENTER, FACTOR, DEGREES))
        for maps in MAPS
    ]
    approximation = combine_modes(modes, MODE_WEIGHTS)
    return JointProposal(
        approximation,
        probabilities=np.broadcast_to(probabilities, 4),
        step_sizes=np.array([1, 0.7, 2.38 / np.sqrt(2), 1]),
        elements=np.arange(2),
        is_integer=np.array(is_integer, bool),
        candidate=np.zeros(2),
        cache=allocate_evaluations(2, approximation),
        current_row=np.zeros(1, int),
        last_move=np.zeros(1, int),
        attempt_count=np.zeros(1, int),
        is_local=np.zeros(1, bool),
    )


def compute_component_densities(point):
    """By SciPy, with Jacobians from finite differences. Also each component's z and Jacobian."""
    rows = []
    for maps, mode_weight in zip(MAPS, MODE_WEIGHTS, strict=True):
        z = np.zeros((3, 2))
        for row, shift in zip(z, 1e-7 * np.eye(3, 2, -1), strict=True):
            maps.forward(0, point + shift, row)
        jacobian = abs(np.linalg.det((z[1:] - z[0]) / 1e-7))
        for role, weight, center, factor, degrees in zip(
            ROLES, WEIGHT, CENTER, FACTOR, DEGREES, strict=True
        ):
            density = stats.multivariate_t(center, factor @ factor.T, degrees).pdf(z[0])
            if role == Role.AXIAL:
                whitened = np.linalg.solve(factor, z[0] - center)
                density = stats.t.pdf(whitened, 3, scale=mixture.AXIAL_WIDTH) @ stats.norm.pdf(
                    whitened[::-1]
                )
                density /= 2 * np.linalg.det(factor)
            rows.append(
                [mode_weight * weight * density * jacobian, np.linalg.norm(z[0] - center), jacobian]
            )
    return np.transpose(rows)


def test_approximation_density_matches_scipy():
    points = np.random.default_rng(0).normal(0, 1.5, (20, 2))
    expected = [compute_component_densities(point)[0].sum() for point in points]
    actual = evaluate(build_proposal(0.25).approximation, points).logpdf
    np.testing.assert_allclose(np.exp(actual), expected, rtol=1e-4)


def test_hastings_term_of_each_move():
    proposal, rng, tested_moves = (
        build_proposal([0.3, 0.2, 0.2, 0.3]),
        np.random.default_rng(1),
        set(),
    )
    for current in rng.normal(0, 1.5, (150, 2)):
        candidate, log_hastings = proposal.draw(current, rng)
        if not np.abs(candidate).max() < 10:
            continue  # outside the support, or too far out for finite differences
        move = int(proposal.last_move[0])
        tested_moves.add(move)
        sides = []
        for point in (current, candidate):
            parts, radius, jacobian = compute_component_densities(point)
            # The local moves select a component by its responsibility, and any may have been used.
            # The other moves are reversible for q.
            factors = {RANDOM_WALK: parts / jacobian, RADIAL: parts / jacobian * radius**2}
            sides.append(np.log(factors.get(move, 1) / parts.sum()))
        assert np.min(np.abs(sides[1] - sides[0] - log_hastings)) < 1e-4
    assert tested_moves == set(joint_proposal.MOVES)


class PythonChain:
    """A chain on any Python density, for `transition`."""

    def __init__(self, log_density, position):
        self.log_density, self.position = log_density, position

    def current_log_density(self):
        return self.log_density(self.position)

    def move_to(self, candidate):
        self.position = candidate.copy()


@pytest.mark.parametrize("move", MOVES)
@pytest.mark.parametrize("with_count", [False, True])
def test_move_preserves_exact_draws(move, with_count):
    """The draws must also follow the density that the Hastings term assumes."""
    rng, proposal = (
        np.random.default_rng(2),
        build_proposal(np.eye(4)[MOVES[move]], (with_count, 0)),
    )
    mean, sd, grid = np.array([0.0, 0.5]), np.array([1.6, 0.7]), np.arange(-12, 13)
    starts = rng.normal(mean, sd, (2000, 2))
    if with_count:
        starts[:, 0] = rng.choice(grid, len(starts), p=special.softmax(-0.5 * (grid / sd[0]) ** 2))
    ends = []
    for start in starts:
        chain = PythonChain(lambda point: -0.5 * (((point - mean) / sd) ** 2).sum(), start)
        for _ in range(3):
            transition(chain, proposal, rng)
        ends.append(chain.position)
    assert (np.array(ends) != starts).any(axis=1).mean() > 0.4
    assert_moments(np.array(ends)[None], mean, sd)


def run_tail_steps(start_count=4000):
    """From exact draws of a standard normal, under a q that is far too narrow."""
    with pm.Model():
        pm.Normal("x", shape=2)
        step, rng = mh.AdaptiveMetropolis(compiled=False, rng=1), np.random.default_rng(1)
    step.load_point({"x": np.zeros(2)})
    sampler, starts, ends = step.evaluator, rng.normal(size=(start_count, 2)), []
    sampler.tuning.modes = [build_mode(Gaussian(np.zeros(2), 0.4 * np.eye(2)))]
    sampler.tuning.tail_levels[:] = np.linspace(0, 2, 6)
    for start in starts:
        sampler.try_move(start, np.arange(2), np.inf)
        sampler.run(1, 1)
        ends.append(sampler.position.copy())
    assert sampler.chain.counters[PROPOSAL_COUNT] > 3 * start_count
    return np.array([ends])


@pytest.mark.slow
def test_tail_steps_leave_posterior_invariant(monkeypatch):
    assert_moments(run_tail_steps(), 0, 1)
    monkeypatch.setattr(JointChain, "log_density", lambda self, x: self.chain.log_density(x))
    with pytest.raises(AssertionError, match="MCSE off"):
        assert_moments(run_tail_steps(), 0, 1)
