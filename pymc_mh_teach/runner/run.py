"""The chains of a run: restore them, and take their draws block by block."""

import math
from typing import Any, NamedTuple

import numpy as np

from ..adaptive.kernels.cycle import (
    ATTEMPTS,
    CALLS,
    FIRST_ELEMENT,
    LOG_DENSITY,
    LOG_WEIGHT,
    PROPOSED_LOG_WEIGHT,
)
from ..adaptive.kernels.tuning import Tuning
from ..adaptive.monitor import MONITORED_DRAW_COUNT, describe_mixing, get_nan_tolerance
from ..adaptive.sampler import Sampler
from ..adaptive.warmup.autocorrelation import select_monitored
from ..model.chain import ACCEPTED_COUNT, ALPHA_SUM, NAN_COUNT, PROPOSAL_COUNT
from ..model.supports import Kind
from ..step_method.monitor import MAX_BLACK_BOX_CALLS, MIN_DRAW_COUNT, NAN_MESSAGE, describe_unmoved
from .cache import EvaluationCache
from .chains import LocalSampler, create_sampler, decode_chain, encode_chain
from .identity import UNDO, is_close
from .job import DETERMINISTICS, Request
from .records import Draws, decode_tuning
from .store import Store

# The steps of all chains in a block. Each ends with a few small batches, so long ones keep workers
# busier. But its draws come only at its end, so the first are short.
MIN_BLOCK_STEPS, MAX_BLOCK_STEPS = 512, 2048
MIN_LOCAL_BLOCK, MAX_BLOCK_NUMBERS = 2000, 2**22  # draws without workers; a bound on any block
BLOCK_FRACTION = 0.6  # of the remaining calls, for one block: one that exceeds them gives no draw
MIN_ESS_DRAWS = 50  # of each chain, before their ESS means much


class StoppingCriteria(NamedTuple):
    draws: int
    chains: int
    max_calls: float
    target_ess: float


class Run:
    def __init__(self, cache: EvaluationCache, store: Store, criteria: StoppingCriteria) -> None:
        self.cache, self.store, self.criteria = cache, store, criteria
        self.job, self.target, self.progress = cache.job, cache.job.target, store.progress
        self.samplers: list[Sampler] = []
        self.counts = np.zeros((criteria.chains, 2))  # of proposals and acceptances
        proposals = store.records["proposal"]
        for index, record in enumerate(store.records["chain"]):
            state, total = decode_chain(record, self.job)
            self._validate_log_density(float(record["cheap_log_density"]), total)
            tuning = decode_tuning(proposals[index % len(proposals)])
            self.counts[index] = record["counts"]
            self.samplers.append(create_sampler(state, tuning, cache))
        if not all(self.is_valid_tuning(sampler.tuning) for sampler in self.samplers):
            self.samplers, self.progress.is_warm = [], False  # the draws so far are kept

    def count_calls(self) -> int:
        local = [] if self.job.parts else self.samplers
        return self.cache.calls + sum(sampler.count_calls() for sampler in local)

    def get_remaining_calls(self) -> float:
        return self.criteria.max_calls - self.count_calls()

    def estimate_total_calls(self, ess: float) -> float:
        """At the end of the run. In warm-up, a lower bound."""
        calls_per_draw = max(self.progress.calls_per_draw, self.criteria.chains)
        remaining = min(self.criteria.draws, self._estimate_draws(ess)) - self.progress.draws
        return min(self.count_calls() + remaining * calls_per_draw, self.criteria.max_calls)

    def plan_block(self, ess: float) -> int:
        """Its draws of each chain, given the ESS so far. 0 if the run is over."""
        criteria, progress = self.criteria, self.progress
        count: float = max(MIN_LOCAL_BLOCK, progress.draws)  # doubling, as the ESS follows each
        if self.job.parts:
            steps = sum(sampler.tuning.thin for sampler in self.samplers)
            count = np.clip(steps * progress.draws, MIN_BLOCK_STEPS, MAX_BLOCK_STEPS) / steps
        if math.isfinite(criteria.target_ess):
            if ess >= criteria.target_ess and progress.draws >= MIN_ESS_DRAWS:
                return 0
            needed = self._estimate_draws(ess)
            missing = max(needed, MIN_ESS_DRAWS) - progress.draws
            count = min(count, max(missing, needed / 20))  # a last block adds at least 5%
        calls = self.get_remaining_calls() - self._get_diagnosis_reserve()
        count = min(count, BLOCK_FRACTION * calls / progress.calls_per_draw)
        count = min(count, MAX_BLOCK_NUMBERS / criteria.chains / max(self.target.model_dim, 1))
        return max(min(math.ceil(count), criteria.draws - progress.draws), 0)

    def take_draws(self, count: int) -> None:
        calls, samplers, tables = self.count_calls(), self.samplers, []
        self.cache.is_tracing = bool(self.job.cached_deterministics)
        for thin in dict.fromkeys(sampler.tuning.thin for sampler in samplers):
            group = [sampler for sampler in samplers if sampler.tuning.thin == thin]
            samplers[0].prefetch(group, count * thin, sweep_only=False)
        for sampler in samplers:
            self.set_call_limit(sampler)
            tables.append(sampler.run(count, sampler.tuning.thin, np.arange(self.target.step_dim)))
            sampler.validate_integers()
        table = np.array(tables)
        positions = table[..., FIRST_ELEMENT:]
        deterministics = self._compute_deterministics(positions)
        counts = self.counts[:, None] + table[..., [PROPOSAL_COUNT, ACCEPTED_COUNT]].cumsum(axis=1)
        proposals = np.maximum(table[..., PROPOSAL_COUNT], 1)
        constant = np.ones(table.shape[:2], int)
        if self.cache.calls:  # a batch serves all chains, so each gets an equal part
            offsets = np.arange(len(samplers))[:, None]
            table[..., CALLS] = (self.count_calls() + offsets) // len(samplers)
        stats = {
            "mh_accepted": table[..., ACCEPTED_COUNT] / proposals,
            "mh_alpha": table[..., ALPHA_SUM] / proposals,
            "mh_running_rate": counts[..., 1] / np.maximum(counts[..., 0], 1),
            "mh_nan": table[..., NAN_COUNT].astype(int),
            "mh_calls": table[..., CALLS].astype(int),
            "mh_thin": constant * [[sampler.tuning.thin] for sampler in samplers],
            "mh_log_weight": table[..., LOG_WEIGHT],
            "mh_proposed_log_weight": table[..., PROPOSED_LOG_WEIGHT],
            "mh_attempts": table[..., ATTEMPTS].astype(int),
            "lp": table[..., LOG_DENSITY],
            "mh_no_evidence": (constant * self.target.no_evidence).astype(np.int8),
        }
        self.counts, self.progress.diagnosis = counts[:, -1], None
        self.progress.calls_per_draw = max(self.count_calls() - calls, 1) / count
        self.progress.draws += count
        self.save_chains(Draws(positions, stats, deterministics))

    def diagnose(self, draws: Draws) -> None:
        """The warnings about the draws are saved, since one of them can cost calls."""
        if self.progress.diagnosis is None:
            self.progress.diagnosis = self.describe_draws(draws, self.get_remaining_calls())
            self.store.save_state(self.cache)

    def describe_draws(self, draws: Draws, max_calls: float) -> list[str]:
        messages = []
        count = draws.positions.shape[1]
        monitored = select_monitored(self.target.step_variables)
        advice = "If variables can only change together, reparameterize the model."
        for index, sampler in enumerate(self.samplers if count >= MIN_DRAW_COUNT else ()):
            positions, first = draws.positions[index], slice(MONITORED_DRAW_COUNT)
            if draws.stats["mh_nan"][index].sum() > get_nan_tolerance(sampler, count):
                messages.append(NAN_MESSAGE)
            arguments = positions[first, monitored], draws.stats["mh_accepted"][index, first]
            messages += describe_mixing(self.target, *arguments, "Check the ESS and R-hat.")
            if not any(message.endswith(advice) for message in messages):
                self.set_call_limit(sampler)
                is_unmoved = np.ptp(positions, axis=0) == 0
                limit = min(max_calls, self.get_remaining_calls())
                limit /= max(len(self.job.parts), 1)
                messages += describe_unmoved(sampler, is_unmoved, positions, count, advice, limit)
        return messages

    def save_chains(self, draws: Draws | None = None, **records: Any) -> None:
        if self.store.checkpoint:
            pairs = zip(self.samplers, self.counts, strict=False)
            records["chain"] = [encode_chain(s.state, self.job, counts) for s, counts in pairs]
        self.store.save_state(self.cache, draws, **records)

    def _compute_deterministics(self, positions: np.ndarray) -> list[np.ndarray]:
        if not self.job.deterministics:
            return []
        requests = [Request(DETERMINISTICS, 0, row.tobytes()) for row in np.vstack(list(positions))]
        known, self.cache.traced_values = self.cache.traced_values, {}
        for block in self.store.blocks[-1:]:  # a chain may not have moved since
            for position, *values in zip(block.positions, *block.deterministics, strict=True):
                known[position[-1].tobytes()] = [value[-1] for value in values]
        self.cache.max_calls = self.cache.calls + self.get_remaining_calls()
        self.cache.fetch(request for request in requests if not known.get(request.position))
        answers: list[Any] = [known.get(r.position) or self.cache.outcomes[r] for r in requests]
        for request, answer in zip(requests, answers, strict=True):
            if isinstance(answer, Exception):
                self.target.annotate_exception(answer, np.frombuffer(request.position))
                raise answer
        arrays = map(np.array, zip(*answers, strict=True))
        return [array.reshape(positions.shape[:2] + array.shape[1:]) for array in arrays]

    def _estimate_draws(self, ess: float) -> float:
        """Of each chain in all, for the target ESS."""
        draws_per_ess = self.progress.draws / ess if ess else 1 / self.criteria.chains
        return self.criteria.target_ess * draws_per_ess

    def _get_diagnosis_reserve(self) -> float:
        """The calls to decide whether a discrete element is stuck, if one has not moved lately."""
        discrete = self.target.elements.kind > Kind.ANGLE
        draws = [block.positions[..., discrete] for block in self.store.blocks]
        has_unmoved = draws and (np.ptp(np.hstack(draws), axis=1) == 0).any()
        return min(MAX_BLACK_BOX_CALLS, self.criteria.max_calls / 20) if has_unmoved else 0

    def set_call_limit(self, sampler: Sampler) -> None:
        if isinstance(sampler, LocalSampler):
            sampler.call_limit[0] = sampler.count_calls() + self.get_remaining_calls()

    def is_valid_tuning(self, tuning: Tuning) -> bool:
        """Another version of PyMC can give the same model other moves."""
        target, dims = self.target, {mode.gaussian.center.size for mode in tuning.modes}
        sizes = target.move_elements.size, len(target.families) + 1
        has_joint = dims == {target.joint_elements.size} - {0}
        return has_joint and (tuning.step_sizes.size, tuning.rates.size) == sizes

    def _validate_log_density(self, old: float, new: float) -> None:
        if self.store.checkpoint and not is_close(old, new):
            cause = f"the log density at a stored point was {old:.6g} and is now {new:.6g}"
            raise self.store.checkpoint.reject(f"{cause}. A prior or the data have changed", UNDO)
