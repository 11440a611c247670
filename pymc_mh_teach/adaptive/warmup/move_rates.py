"""How often a sweep makes each family of moves, from their costs and their efficiency."""

from typing import NamedTuple

import numpy as np

from ..kernels.joint_proposal import INDEPENDENT
from ..kernels.statistics import ALPHA, PROPOSALS
from ..sampler import Sampler

MIN_RATE, MAX_RATE = 0.04, 2.0
REFITTING_RATE = 0.01  # of a redundant move after which a latent block must be fitted again
# Heuristic: the acceptance rates at which independence proposals are useful, and sufficient.
INITIAL_JOINT_ACCEPTANCE, JOINT_ACCEPTANCE = (0.15, 0.15), (0.3, 0.6)
SWEEPS_PER_REJECTION = 5
MAX_PROPOSALS_PER_ACCEPTANCE = 3.5  # as of a tuned step; more is no reason to repeat a move
# Costs are counted in terms evaluated: the overhead of a call, of an update and of a joint move.
CALL_COST, UPDATE_COST, JOINT_COST = 10, 4, 100
OPERATIONS_PER_TERM = 5


class WindowSummary(NamedTuple):
    statistics: np.ndarray  # of each move of the sweep
    joint_statistics: np.ndarray
    efficiency: np.ndarray  # of each move; see `sweep_adaptation`
    relative_times: np.ndarray  # each variable's autocorrelation time, over the longest


def prefer_joint_move(sampler: Sampler, summary: WindowSummary, is_first_fit: bool) -> None:
    """With a latent block integrated out, independence proposals can replace other moves."""
    target, rates = sampler.target, sampler.tuning.rates
    count, alpha_sum, *_ = summary.joint_statistics[INDEPENDENT]
    useful, sufficient = INITIAL_JOINT_ACCEPTANCE if is_first_fit else JOINT_ACCEPTANCE
    if not (sampler.moves_latent_jointly() and alpha_sum > useful * count):
        return
    block_family = target.first_latent_family
    sums = summary.statistics[target.get_moves(block_family)].sum(axis=(0, 1))
    # Where the block's conditional is not Gaussian, its tails need steps of single elements.
    min_rate = SWEEPS_PER_REJECTION * (1 - sums[ALPHA] / sums[PROPOSALS])
    for index, family in enumerate(target.families):
        if family.variable.start in target.joint_elements and alpha_sum > sufficient * count:
            rates[index] = REFITTING_RATE
        elif family.variable in target.latent_blocks[0].variables and not family.dependents.nnz:
            rates[index] = max(rates[index], min_rate)
    rates[:] = np.minimum(rates, 1)
    is_redrawn = target.latent_blocks[0].is_categorical and alpha_sum > sufficient * count
    rates[-1], rates[block_family] = 1.0, MIN_RATE if is_redrawn else 1.0  # by each joint move


def set_rates(sampler: Sampler, summary: WindowSummary, costs: np.ndarray) -> None:
    """Make cheap moves more often, and those that add little seldom."""
    target, tuning = sampler.target, sampler.tuning
    variables, totals = target.step_variables, summary.statistics.sum(axis=1)
    efficiency, holding_times = np.zeros((costs.size, len(variables))), np.ones(costs.size)
    for index, family in enumerate(target.families):
        moves = target.get_moves(index)
        holding_times[index] = totals[moves, PROPOSALS].sum() / (totals[moves, ALPHA].sum() + 1)
        mean = summary.efficiency[moves].sum() / (family.elements.size or 1)
        if family.block_variables and holding_times[index]:  # that of a Crank-Nicolson step
            mean = (
                2 * np.mean(1 - np.sqrt(1 - tuning.step_sizes[moves] ** 2)) / holding_times[index]
            )
        for variable in family.block_variables or [family.variable]:
            efficiency[index, variables.index(variable)] = mean
    joint, (count, _, jump, _) = target.joint_elements, summary.joint_statistics.T
    of_joint = min(tuning.joint_probabilities @ (jump / count.clip(1)) / (joint.size or 1), 2)
    efficiency[-1] = [of_joint * (variable.start in joint) for variable in variables]

    # The sum of holding time / rate, times the sum of rate * cost, is smallest at these rates.
    rates = np.sqrt(holding_times.clip(1, MAX_PROPOSALS_PER_ACCEPTANCE) / costs)
    rates = np.minimum(rates / rates[(rates * costs)[: len(variables)].argmax()], MAX_RATE)
    # Each variable has a best family. Another is reduced if it adds a larger fraction to the
    # cost than to the efficiency of any slow variable that has room to improve.
    best = (efficiency / (costs + costs.sum() / 2)[:, None]).argmax(axis=0)
    for index, block in enumerate(target.latent_blocks, target.first_latent_family):
        if block.is_categorical and tuning.rates[index]:  # no other move is sure to mix
            best[list(map(variables.index, block.variables))] = index
    priority = np.sqrt(summary.relative_times) * (1 - efficiency[best, np.arange(best.size)] / 2)
    factors = np.ones(costs.size)
    for _ in range(3):
        total = (factors * rates) @ efficiency + 1e-300
        gain = (efficiency * priority / total).max(axis=1) / (costs / (factors * rates @ costs))
        factors = np.minimum(np.sqrt(factors) * gain, 1)
        factors[best] = 1
    rates = np.fmax(rates * factors / min((rates * factors).max(), 1), MIN_RATE)

    rates[:-1] *= tuning.rates[:-1] > 0
    if target.is_gibbs:  # each element takes one step in a sweep
        tuning.rates[len(variables) : -1] = np.minimum(rates[len(variables) : -1], 1)
        return
    # Jumps between modes, and the evidence, rest on the joint move alone.
    tuning.rates[:] = *rates[:-1], max(rates[-1], target.is_all_joint) * (joint.size > 0)


def count_costs(sampler: Sampler) -> np.ndarray:
    """Of one update of each family, and last of one joint move."""
    target, blocks = sampler.target, sampler.get_blocks()
    group_costs = np.diff(target.group_offsets) + CALL_COST
    cumulative = np.append(0, np.cumsum(group_costs[blocks.groups]))
    updates = [UPDATE_COST * f.elements.size + f.dependents.nnz + 1 for f in target.families]
    costs = np.array([*updates, group_costs.sum() + JOINT_COST], float)
    np.add.at(costs, blocks.family, np.diff(cumulative[blocks.first_group]))
    for index, block in enumerate(target.latent_blocks):
        # The move that changes the other elements pays for the fit.
        is_joint = not index and sampler.moves_latent_jointly() and sampler.tuning.rates[-1]
        evaluation_cost = group_costs[np.flatnonzero(sampler.latent[index].is_dependent)].sum()
        fit_cost = (
            len(block.levels) * evaluation_cost + block.count_operations() / OPERATIONS_PER_TERM
        )
        costs[-1 if is_joint else target.first_latent_family + index] += fit_cost
    return costs
