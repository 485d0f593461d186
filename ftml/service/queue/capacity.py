"""Whether the workers that may take a spec have the memory for one of its seeds.

Batches are cut to fit a worker's budget, but a seed cannot be cut. It may go past the budget, as
far as the worker's share of its host's memory.
"""

import math
from collections import Counter
from collections.abc import Sequence

from ftml.errors import InputError
from ftml.service.context import Service
from ftml.service.db.schema import Row
from ftml.service.resources import memory_bytes

# What a worker's two processes hold before any batch.
WORKER_BYTES = 300_000_000
# Nothing smaller than this is refused.
SMALL_BYTES = 200_000_000


def require_memory(service: Service, workers: Sequence[Row], needed: int, at_once: int) -> None:
    """`needed` is one seed's peak, and `at_once` is how many such seeds could run side by side."""
    if needed <= SMALL_BYTES:
        return
    usual = service.settings.batch_megabytes * 10**6
    neighbours = Counter(worker.host for worker in workers)
    rooms = [
        (w.memory_bytes, neighbours[w.host], (w.device == "cpu" and w.batch_bytes) or usual)
        for w in workers
        if w.memory_bytes
    ]
    if not rooms:
        # SQLite's workers will run here. A cluster's may have the budget even if this host has not.
        least = 0 if service.database.is_sqlite else usual + WORKER_BYTES
        rooms = [(max(memory_bytes(), least), 1, usual)]
    megabytes = 100 * math.ceil(needed / 10**8)
    needs = f"one seed needs about {megabytes:,} MB of memory"
    for memory, count, budget in sorted(rooms):
        if needed > (whole := memory - WORKER_BYTES):
            raise InputError(
                "data",
                f"{needs}, and a worker has {max(whole, 0) // 10**6:,} MB to spare at most; use "
                "fewer rows or features, or give the workers more memory and "
                f"FTML_BATCH_MEGABYTES={megabytes}",
            )
        if needed > (share := max(budget, memory // min(count, at_once) - WORKER_BYTES)):
            raise InputError(
                "data",
                f"{needs}, and {count} workers that share a host have {share // 10**6:,} MB each; "
                f"start fewer of them, as `ftml serve` and `ftml run` do with "
                f"FTML_BATCH_MEGABYTES={megabytes}",
            )
