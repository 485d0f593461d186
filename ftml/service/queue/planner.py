"""Cutting an experiment into batches: as few as keep every slot busy and fit its memory."""

import heapq
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from ftml.runtime.progress import Cost

MAX_BATCH_RUNS = 5_000
BATCH_SECONDS = 20.0
DISPATCH_SECONDS = 0.01
# The part of a batch's dispatch that holds the experiment's lock, so that no slots share it.
LOCKED_SECONDS = 0.005
# How much longer a seed takes outside a full pack.
UNPACKED = 1.5
BATCHES_PER_SLOT = (1, 2, 3, 4)


class Workload(NamedTuple):
    """Methods that may share batches at one point, and the seeds that each is to run."""

    point: int
    methods: Sequence[str]
    seeds: Sequence[int]
    cost: Cost
    copies: int = 1
    """The most points for which one of them is computed here."""


class BatchPlan(NamedTuple):
    """One batch: every one of these methods with every one of these seeds, at one point."""

    point: int
    methods: Sequence[str]
    seeds: Sequence[int]
    seconds: float
    stage: int | None = None
    """For a tuned method: how many of its trials must have ended first."""
    trials: Sequence[int] | None = None
    """The numbers of the trials that it computes in place of runs."""


class _Strand(NamedTuple):
    """Methods that are computed together at one point, and what their seeds cost."""

    point: int
    methods: Sequence[str]
    seeds: Sequence[int]
    fixed: float
    per_seed: float
    most_seeds: int
    pack: int

    def seconds(self, seeds: int) -> float:
        odd = seeds % self.pack
        return self.fixed + self.per_seed * (seeds - odd + min(self.pack, UNPACKED * odd))


def plan(
    work: Sequence[Workload], slots: int, batch_bytes: int, gpu: bool = False
) -> list[BatchPlan]:
    """The batches, in the order of their work, that `slots` workers would finish soonest."""
    strands = [strand for own in work for strand in _strands(own, batch_bytes, gpu)]
    total = sum(strand.per_seed * len(strand.seeds) for strand in strands)
    targets = [math.inf]
    if total and len(strands) < 16 * slots:
        targets += [total / (slots * count) for count in BATCHES_PER_SLOT]
    choices = ([b for s in strands for b in _cut(s, target)] for target in targets)
    return min(choices, key=lambda cut: _makespan(cut, slots) + LOCKED_SECONDS * len(cut))


def _strands(work: Workload, batch_bytes: int, gpu: bool) -> list[_Strand]:
    point, methods, seeds, cost, copies = work
    groups = [methods] if cost.methods_share_work else [[method] for method in methods]
    fixed = cost.fixed_seconds / len(groups) + DISPATCH_SECONDS
    per_seed = cost.seconds_per_seed / len(groups)
    most = min(batch_bytes / max(cost.bytes_per_seed, 1), MAX_BATCH_RUNS / len(groups[0]) / copies)
    # Short batches let workers that join later help. A GPU gains more from many seeds at once.
    if per_seed and not gpu:
        most = min(most, max(BATCH_SECONDS, 10 * fixed) / per_seed)
    fitting = max(1, int(most))
    if fitting > cost.pack:
        fitting -= fitting % cost.pack
    return [_Strand(point, group, seeds, fixed, per_seed, fitting, cost.pack) for group in groups]


def _cut(strand: _Strand, target_seconds: float) -> list[BatchPlan]:
    """Between packs, unless there are too few of them."""
    seeds = strand.seeds
    wanted = round(strand.per_seed * len(seeds) / target_seconds)
    count = min(len(seeds), max(wanted, math.ceil(len(seeds) / strand.most_seeds)))
    packed = count <= math.ceil(len(seeds) / strand.pack) and strand.pack <= strand.most_seeds
    unit = strand.pack if packed else 1
    edges = (math.ceil(len(seeds) / unit) * i // count * unit for i in range(count + 1))
    parts = (seeds[start:stop] for start, stop in itertools.pairwise(edges))
    return [
        BatchPlan(strand.point, strand.methods, part, strand.seconds(len(part))) for part in parts
    ]


def _makespan(batches: Sequence[BatchPlan], slots: int) -> float:
    """When the last slot finishes, if each takes the longest batch that is left."""
    ends = [0.0] * slots
    for seconds in sorted((batch.seconds for batch in batches), reverse=True):
        heapq.heapreplace(ends, ends[0] + seconds)
    return max(ends)
