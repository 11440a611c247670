"""The warm-up of a run: one for all chains where possible, resumed by replay, within the budget."""

import logging
import math
from collections.abc import Callable
from copy import deepcopy
from typing import Any

import numpy as np

from ..adaptive.approximation.surrogate import allocate_surrogate
from ..adaptive.kernels.tuning import Tuning
from ..adaptive.sampler import Sampler
from ..adaptive.warmup.config import AdaptationConfig, get_initial_thin
from ..adaptive.warmup.initialization import initialize_chain
from ..adaptive.warmup.pilots import PilotChains, Search
from ..adaptive.warmup.report import report_warmup
from ..adaptive.warmup.schedule import FULL_TUNING_DRAWS, Warmup
from ..adaptive.warmup.windows import MIN_WINDOW
from ..model.evaluator import ChainState
from ..model.variables import PyMCPoint
from .cache import ReplayDivergedError
from .chains import create_sampler, draw_initial_positions
from .checkpoint import Record
from .progress import STAGES
from .records import decode_tuning, encode_draws, encode_tuning
from .run import MIN_ESS_DRAWS, Run

WARMUP_FRACTION = 0.6  # of a budget of calls
START_CANDIDATES = 8  # draws of q for each chain, of which one becomes its start
# Until a block has shown it: a sweep can repeat its moves, and prefetching wastes some calls.
SWEEP_CALL_FACTOR = 4
# Of a chain that continues from a pilot. It takes at most that fraction of the remaining calls.
BURN_IN_DRAWS, BURN_IN_FRACTION = 30, 0.1

logger = logging.getLogger("pymc.mh_teach")

StageCallback = Callable[[str], None]


def complete_warmup(
    run: Run,
    starts: list[PyMCPoint],
    warm_starts: list[PyMCPoint],
    search: bool,
    on_stage: StageCallback,
) -> None:
    """Run what is left of the warm-up, and leave a sampler for each chain in ``run.samplers``."""
    target, store = run.target, run.store
    for sampler in (sampler for sampler in run.samplers if not sampler.is_initialized):
        sampler.initialize()  # its stored terms have another layout
    if run.progress.is_warm and run.criteria.max_calls >= 2 * (run.progress.cut_budget or math.nan):
        _reopen_warmup(run)
    if run.progress.is_warm:
        return
    points = np.array([target.flatten_point(start) for start in starts])
    others = np.unique(points[(points != points[0]).any(axis=1)], axis=0)
    # Where no joint move connects the starts, only warm-ups of their own let R-hat see them.
    has_one_start = not len(others)
    can_share = (search or has_one_start) if target.is_all_joint else (search and has_one_start)
    options: dict[str, Any] = {"search": search, "warm_starts": warm_starts}
    max_calls = WARMUP_FRACTION * run.criteria.max_calls
    while (index := len(run.samplers)) < len(starts):
        own = {"max_calls": (max_calls - run.count_calls()) / (len(starts) - index)}
        shared = {"max_calls": max_calls, "chain_count": len(starts), "initial_positions": others}
        is_shared = can_share and not index
        config = AdaptationConfig.create(target, None, **options, **(shared if is_shared else own))
        try:
            warmup = _warm_up_chain(run, starts[index], config, on_stage)
        except ReplayDivergedError:
            del run.samplers[index:]
            store.records |= {"warm_start": store.records["snapshot"], "snapshot": []}
            store.save_state(run.cache, warm_start=store.records["warm_start"])
            continue
        store.records |= {"warm_start": [], "snapshot": []}
        if is_shared:
            _fork_chains(run, warmup)
        if len(run.samplers) < len(starts):
            run.save_chains(proposal=[encode_tuning(s.tuning) for s in run.samplers], warm_start=[])
    _limit_thin(run)
    run.progress.is_warm = True
    calls = (f"{count:,} {stage}" for stage, count in run.progress.stage_calls.items() if count)
    logger.info(f"Calls of the warm-up: {', '.join(calls)}.")
    tunings = {id(sampler.tuning): sampler.tuning for sampler in run.samplers}.values()
    run.save_chains(proposal=list(map(encode_tuning, tunings)), warm_start=[])


def _reopen_warmup(run: Run) -> None:
    """Continue from the proposal that a smaller budget has left. Its draws are set aside."""
    store, progress, first = run.store, run.progress, run.samplers[0]
    logger.warning(
        f"max_calls={progress.cut_budget:.0f} had cut the warm-up short, so it now continues. The "
        f"{progress.draws} earlier draws of each chain may lack a mode, and are left out of the "
        "result. The checkpoint keeps them as the records 'pilot_draws'."
    )
    run.cache.calls = run.cache.spent = run.count_calls()
    arrays = {"position": first.point, "spent": WARMUP_FRACTION * run.cache.calls}
    store.records["warm_start"] = [encode_tuning(first.tuning) | arrays | {"is_searched": False}]
    pilot_draws = [*store.checkpoint.read("pilot_draws")] if store.checkpoint else []
    pilot_draws += map(encode_draws, store.blocks)
    run.samplers, run.counts[:], store.blocks[:] = [], 0, []
    progress.is_warm, progress.draws, progress.cut_budget, progress.messages = False, 0, None, []
    run.save_chains(warm_start=store.records["warm_start"], pilot_draws=pilot_draws)


def _warm_up_chain(
    run: Run, start: PyMCPoint, config: AdaptationConfig, on_stage: StageCallback
) -> Warmup:
    """It is replayed from the stored evaluations, or else continues from its last snapshot."""
    target, cache, store = run.target, run.cache, run.store
    state = ChainState.create(target, np.random.default_rng([run.progress.seed, len(run.samplers)]))
    state.point[:], is_searched = target.flatten_point(start), False
    sampler = create_sampler(state, Tuning.create(target, get_initial_thin(target)), cache)
    for record in store.records["warm_start"]:
        is_searched = _apply_warm_start(run, record, sampler, config)
    replay_calls = sum(int(record["calls"]) for record in store.records["snapshot"])
    cache.is_replaying = replay_calls > 0
    run.samplers.append(sampler)
    run.set_call_limit(sampler)
    initialize_chain(sampler, start, config)
    warmup = Warmup.create(sampler, config, None, is_searched)
    while not warmup.is_done and warmup.spent_draws < FULL_TUNING_DRAWS:
        stage, error_count = warmup.stages[warmup.index], cache.error_count
        if stage.get_remaining_calls(sampler) <= 0:
            break
        on_stage(name := STAGES[type(stage).__name__])
        calls, totals = sampler.count_spent_calls(), run.progress.stage_calls
        cache.is_replaying = sampler.count_calls() < replay_calls
        warmup.advance(sampler)
        totals[name] = totals.get(name, 0) + sampler.count_spent_calls() - calls
        store.update_probes(cache)
        # An error may have been transient, so a resumed run starts before it.
        has_progress = sampler.count_calls() > replay_calls and cache.error_count == error_count
        if store.checkpoint and has_progress:
            cache.flush()
            snapshot = encode_tuning(sampler.tuning) | {
                "position": sampler.point,
                "calls": sampler.count_calls(),
                "spent": sampler.count_spent_calls(),
                "is_searched": warmup.index >= warmup.first_fit,
            }
            store.write(("snapshot",), snapshot=[snapshot])
    cache.is_replaying = False
    is_cut_short = any(stage.is_cut_short for stage in warmup.stages if isinstance(stage, Search))
    if is_cut_short or warmup.stages[0].get_remaining_calls(sampler) < MIN_WINDOW:
        run.progress.cut_budget = run.criteria.max_calls
    warmup.finish(sampler)
    messages = run.progress.messages + report_warmup(sampler, warmup)
    run.progress.messages = list(dict.fromkeys(messages))
    return warmup


def _apply_warm_start(run: Run, record: Record, sampler: Sampler, config: AdaptationConfig) -> bool:
    """Returns whether its mode search was complete."""
    sampler.point[:], tuning = record["position"], decode_tuning(record)
    config.max_calls -= record["spent"]
    if not run.is_valid_tuning(tuning):
        return False
    sampler.tuning, tuning.tail_levels[:] = tuning, math.inf
    tuning.surrogate = allocate_surrogate()
    if config.initial_positions is not None:  # a new search examines its modes
        centers = np.array([mode.gaussian.center for mode in tuning.modes])
        positions = np.tile(sampler.point, (len(centers), 1))
        rounded = np.where(sampler.is_joint_integer, np.rint(centers), centers)
        positions[:, run.target.joint_elements] = rounded
        config.initial_positions = np.vstack([config.initial_positions, positions])
    return bool(record["is_searched"])


def _fork_chains(run: Run, warmup: Warmup) -> None:
    """Give the first chain's tuning to all, unless its pilots have shown separate regions.

    They start from different draws of its q, or else from different pilots, with a burn-in.
    """
    (first,), count, target = run.samplers, run.criteria.chains, run.target
    run.set_call_limit(first)
    burn_in, elements = 0, target.joint_elements
    if target.is_all_joint:
        candidates = np.clip(run.get_remaining_calls() / count / MIN_ESS_DRAWS, 1, START_CANDIDATES)
        positions = draw_initial_positions(first, count, int(candidates))
    else:
        pilots = [stage for stage in warmup.stages if isinstance(stage, PilotChains)]
        merged = pilots[0].merged_positions if pilots else None
        if merged is None:
            return
        elements = np.arange(target.step_dim)
        positions = np.resize([first.position, *merged], (count, target.step_dim))
        calls_per_step = count * SWEEP_CALL_FACTOR * first.estimate_calls_per_step()
        max_steps = BURN_IN_FRACTION * run.get_remaining_calls() / calls_per_step
        burn_in = int(min(BURN_IN_DRAWS * first.tuning.thin, max_steps))
    equal_part = first.state.calls // count
    for index in range(1, count):
        state = deepcopy(first.state)
        state.rng, state.calls[:] = np.random.default_rng([run.progress.seed, index]), equal_part
        first.state.calls -= equal_part
        run.samplers.append(create_sampler(state, first.tuning, run.cache))
    for sampler, position in zip(run.samplers, positions, strict=True):
        run.set_call_limit(sampler)
        sampler.try_move(position, elements, math.inf)
        if burn_in and sampler is not first:
            sampler.run(1, burn_in)


def _limit_thin(run: Run) -> None:
    """Thinning discards calls, which a budget that cannot pay for all draws does not have."""
    calls_per_draw = run.get_remaining_calls() / (run.criteria.chains * run.criteria.draws)
    run.progress.calls_per_draw = len(run.samplers) * (
        len(run.job.deterministics) > len(run.job.cached_deterministics)
    )
    for sampler in run.samplers:
        tuning, calls_per_step = sampler.tuning, sampler.estimate_calls_per_step()
        tuning.thin = max(int(min(tuning.thin, calls_per_draw / calls_per_step)), 1)
        calls_per_step *= SWEEP_CALL_FACTOR if run.target.swept else 1
        run.progress.calls_per_draw += tuning.thin * calls_per_step
