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
# The convex engine computes a pack of seeds at once, in the lanes of a vector register. This is
# how many times as long a seed takes in a pack that is not full.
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


class _MethodGroup(NamedTuple):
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
    groups = [group for own in work for group in _method_groups(own, batch_bytes, gpu)]
    total = sum(group.per_seed * len(group.seeds) for group in groups)
    targets = [math.inf]
    if total and len(groups) < 16 * slots:
        targets += [total / (slots * count) for count in BATCHES_PER_SLOT]
    choices = ([b for s in groups for b in _cut(s, target)] for target in targets)
    return min(choices, key=lambda cut: _makespan(cut, slots) + LOCKED_SECONDS * len(cut))


def _method_groups(work: Workload, batch_bytes: int, gpu: bool) -> list[_MethodGroup]:
    point, methods, seeds, cost, copies = work
    together = [methods] if cost.methods_share_work else [[method] for method in methods]
    fixed = cost.fixed_seconds / len(together) + DISPATCH_SECONDS
    per_seed = cost.seconds_per_seed / len(together)
    most = min(
        batch_bytes / max(cost.bytes_per_seed, 1), MAX_BATCH_RUNS / len(together[0]) / copies
    )
    # Short batches let workers that join later help. A GPU gains more from many seeds at once.
    if per_seed and not gpu:
        most = min(most, max(BATCH_SECONDS, 10 * fixed) / per_seed)
    fitting = max(1, int(most))
    if fitting > cost.pack:
        fitting -= fitting % cost.pack
    return [
        _MethodGroup(point, own, seeds, fixed, per_seed, fitting, cost.pack) for own in together
    ]


def _cut(group: _MethodGroup, target_seconds: float) -> list[BatchPlan]:
    """Batches of about `target_seconds` each. They hold whole packs, unless there are too few."""
    seeds = group.seeds
    wanted = round(group.per_seed * len(seeds) / target_seconds)
    count = min(len(seeds), max(wanted, math.ceil(len(seeds) / group.most_seeds)))
    packed = count <= math.ceil(len(seeds) / group.pack) and group.pack <= group.most_seeds
    unit = group.pack if packed else 1
    edges = (math.ceil(len(seeds) / unit) * i // count * unit for i in range(count + 1))
    parts = (seeds[start:stop] for start, stop in itertools.pairwise(edges))
    return [BatchPlan(group.point, group.methods, part, group.seconds(len(part))) for part in parts]


def _makespan(batches: Sequence[BatchPlan], slots: int) -> float:
    """When the last slot finishes, if each takes the longest batch that is left."""
    ends = [0.0] * slots
    for seconds in sorted((batch.seconds for batch in batches), reverse=True):
        heapq.heapreplace(ends, ends[0] + seconds)
    return max(ends)
