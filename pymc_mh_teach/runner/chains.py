"""The chains of a run: create them, and convert them to and from the record ``chain``."""

import math
from collections.abc import Callable
from typing import Self

import numpy as np

from ..adaptive.approximation.density import draw_proposals
from ..adaptive.kernels.tuning import Tuning
from ..adaptive.sampler import Sampler
from ..model.evaluator import ChainState, Evaluator
from .cache import BudgetExceededError, EvaluationCache
from .checkpoint import Record
from .job import Job
from .prefetch import PrefetchingSampler
from .records import decode_json, encode_json


class LocalSampler(Sampler):
    """A sampler of a cheap model. It enforces the budget itself, as no cache sees its calls."""

    def __init__(self, state: ChainState, tuning: Tuning, cache: EvaluationCache) -> None:
        self.cache, self.call_limit = cache, [math.inf]  # shared with its pilot chains
        super().__init__(cache.job.target, state, tuning, compiled=True)

    def create_sibling(self, state: ChainState, tuning: Tuning) -> Self:
        sibling = type(self)(state, tuning, self.cache)
        sibling.call_limit = self.call_limit
        return sibling

    def build_callback(self, group: int) -> Callable[[], None] | None:
        if self.cache.max_calls == math.inf or group not in self.counted_groups:
            return super().build_callback(group)
        terms = self.candidate_terms[self.target.group_offsets[group] :]

        def evaluate() -> None:
            if self.state.calls[group] >= self.call_limit[0]:
                raise BudgetExceededError
            self.target.evaluate_group(group, self.candidate, terms)

        return evaluate


def create_sampler(state: ChainState, tuning: Tuning, cache: EvaluationCache) -> Sampler:
    return (PrefetchingSampler if cache.job.parts else LocalSampler)(state, tuning, cache)


def encode_chain(state: ChainState, job: Job, counts: np.ndarray) -> Record:
    """``counts`` are the proposals and acceptances of its kept draws."""
    groups = np.split(state.logp_terms, job.target.group_offsets[1:-1])
    cheap = (terms.sum() for index, terms in enumerate(groups) if index not in job.groups)
    return encode_json(state.rng.bit_generator.state) | {
        "position": state.point,
        "cheap_log_density": sum(cheap),
        "expensive_terms": np.concatenate([[], *(groups[index] for index in job.groups)]),
        "is_noisy": np.isin(job.groups, state.noisy_groups),
        "calls": state.calls,
        "counts": counts,
    }


def decode_chain(record: Record, job: Job) -> tuple[ChainState, float]:
    """Also returns the current total of the cheap terms, which are evaluated again."""
    target, state = job.target, ChainState.create(job.target, np.random.default_rng(0))
    state.rng.bit_generator.state, state.point[:] = decode_json(record), record["position"]
    total = compute_cheap_log_density(Evaluator(target, state), job)
    has_same_groups = record["calls"].size == state.calls.size
    state.calls[:] = record["calls"] if has_same_groups else record["calls"].max()
    offsets = target.group_offsets
    rows = np.concatenate([[], *(np.arange(*offsets[g : g + 2]) for g in job.groups)]).astype(int)
    if (rows.size, len(job.groups)) == (record["expensive_terms"].size, record["is_noisy"].size):
        state.logp_terms[rows] = record["expensive_terms"]
        state.data_checksums = target.data_checksums
        state.noisy_groups = np.compress(record["is_noisy"], job.groups).tolist()
    return state, total


def compute_cheap_log_density(evaluator: Evaluator, job: Job) -> float:
    cheap = [group for group in range(len(job.target.groups)) if group not in job.groups]
    return evaluator.state.logp_terms.sum() if evaluator.refresh(cheap) else -math.inf


def draw_initial_positions(sampler: Sampler, chain_count: int, candidate_count: int) -> np.ndarray:
    """For each chain, one of a few draws of q, selected by importance weight."""
    rng, joint = sampler.rng, sampler.target.joint_elements
    with np.errstate(all="ignore"):
        draws, log_q = draw_proposals(
            sampler.get_approximation(), chain_count * candidate_count, rng
        )
        points = sampler.round_integers(draws)
        log_density = sampler.evaluate(points, joint, sampler.tuning.min_log_prior[0])[0]
    # The largest after Gumbel noise is a draw in proportion to the weights.
    scores = np.fmax(log_density - log_q, -np.inf) + rng.gumbel(size=len(points))
    points[scores == -np.inf] = sampler.position[joint]
    best = scores.reshape(chain_count, candidate_count).argmax(axis=1)
    return points[candidate_count * np.arange(chain_count) + best]
