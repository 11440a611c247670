"""All that a run has done so far: in memory, and in its checkpoint if it has one."""

from dataclasses import asdict
from typing import Any

from pymc import Model

from .cache import EvaluationCache
from .checkpoint import FORMAT_VERSION, Checkpoint, Record
from .identity import select_probes, validate_identity, validate_probes
from .job import Evaluation, Job
from .migration import migrate_format_1
from .records import (
    Draws,
    Progress,
    decode_draws,
    decode_evaluations,
    decode_json,
    encode_draws,
    encode_evaluations,
    encode_json,
)

RESUMED_KINDS = ["identity", "progress", "proposal", "chain", "draws", "probes", "pending"]
RESUMED_KINDS += ["snapshot", "warm_start"]


class Store:
    """``records`` holds the kinds that `Run` reads and writes itself."""

    def __init__(self, seed: int, checkpoint: Checkpoint | None) -> None:
        self.progress, self.checkpoint = Progress(seed), checkpoint
        self.records: dict[str, list[Record]] = {kind: [] for kind in RESUMED_KINDS}
        self.blocks: list[Draws] = []
        self.probes: list[Evaluation] = []
        self._unwritten: dict[str, list[Record]] = {}  # a new identity, or a whole migration

    def read(self, identity: dict, model: Model, job: Job, is_seeded: bool = False) -> dict:
        """Take over what the checkpoint holds, if it is of this run. Returns its identity."""
        checkpoint = self.checkpoint
        assert checkpoint
        if checkpoint.version < FORMAT_VERSION:
            self._unwritten = migrate_format_1(checkpoint, identity, model, job)
            self.records |= self._unwritten
        else:
            self.records = {kind: checkpoint.read(kind) for kind in RESUMED_KINDS}
        if not any(self.records.values()):
            self._unwritten = {"identity": [encode_json(identity)]}
            self._unwritten["progress"] = [encode_json(asdict(self.progress))]
            return identity
        if not len(self.records["identity"]) == len(self.records["progress"]) == 1:
            raise checkpoint.reject("the file is damaged")
        validate_identity(checkpoint, stored := decode_json(self.records["identity"][0]), identity)
        progress = Progress(**decode_json(self.records["progress"][0]))
        if is_seeded and progress.seed != self.progress.seed:
            fix = "To resume it, leave random_seed out."
            raise checkpoint.reject("it is of a run with another random_seed", fix)
        self.progress, self.blocks = progress, list(map(decode_draws, self.records.pop("draws")))
        chain_count = len(self.records["chain"])
        is_complete = chain_count == stored["chains"] and self.records["proposal"]
        has_all_draws = sum(block.positions.shape[1] for block in self.blocks) == progress.draws
        if not has_all_draws or (progress.is_warm and not is_complete):
            raise checkpoint.reject("the file is damaged")
        return stored

    def restore_evaluations(self, cache: EvaluationCache) -> None:
        """Those of an unfinished block or warm-up, if the black boxes still give their values."""
        assert self.checkpoint
        pending = decode_evaluations(self.records.pop("pending"))
        self.probes = select_probes(decode_evaluations(self.records.pop("probes")) + pending)
        validate_probes(self.checkpoint, self.probes, cache.workers)
        offsets, parts = cache.job.target.group_offsets, cache.job.parts
        sizes = [[offsets[group + 1] - offsets[group] for group in part] for part in parts]
        cache.stored = {
            request: answer
            for request, answer in pending  # another version of PyMC can have other terms
            if request.part < 0 or [terms.size for terms in answer] == sizes[request.part]
        }
        cache.calls, cache.spent = self.progress.calls, self.progress.calls + len(pending)

    def write(self, replace: tuple[str, ...] = (), archive: bool = False, **records: Any) -> None:
        """Add some lists of records, after deleting the kinds in ``replace``."""
        if self.checkpoint and self._unwritten:
            self.checkpoint.write((k, r) for k, kind in self._unwritten.items() for r in kind)
            self._unwritten = {}
        if self.checkpoint and (replace or any(records.values())):
            pairs = ((kind, record) for kind, items in records.items() for record in items)
            self.checkpoint.write(pairs, replace, archive)

    def save_pending(self, evaluations: list[Evaluation]) -> None:
        if self.checkpoint and evaluations:
            self.write(pending=encode_evaluations(evaluations))

    def save_state(
        self, cache: EvaluationCache, draws: Draws | None = None, **records: Any
    ) -> None:
        """A point to resume from. ``records`` replace those of their kinds.

        The evaluations of a warm-up are kept. Those of the draws are in the draws.
        """
        self.blocks += [draws] if draws else []
        self.update_probes(cache)
        cache.end_replay()
        self.progress.calls = cache.calls
        if self.checkpoint:
            records |= {"progress": [encode_json(asdict(self.progress))], "snapshot": []}
            records["probes"] = encode_evaluations(self.probes)
            new_draws = [encode_draws(draws)] if draws else []
            replace = (*records, "pending", *["draws"] * (not self.blocks))
            self.write(replace, not self.blocks, **records, draws=new_draws)

    def update_probes(self, cache: EvaluationCache) -> None:
        evaluations = cache.pop_evaluations()
        if self.checkpoint:
            self.probes = select_probes(self.probes + evaluations)
