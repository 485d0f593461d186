"""What every benchmark shares: a measurement, a stopwatch, the real data, and the printed table."""

import os
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

DEVICE = os.environ.get("FTML_BENCH_DEVICE", "cpu")

Result = TypeVar("Result")


@dataclass(frozen=True)
class Measurement:
    """One case beside its peer, in a unit where less is better."""

    case: str
    ours: float
    peer: float | None = None
    peer_name: str = ""
    unit: str = "s"
    note: str = ""

    def row(self) -> str:
        beside = "| |"
        if self.peer is not None:
            beside = (
                f"{self.peer_name}: {self.peer:.3g} {self.unit} | {self.peer / self.ours:.2f} |"
            )
        return f"| {self.case} | {self.ours:.3g} {self.unit} | {beside} {self.note} |"


def timed(work: Callable[[], Result], repeats: int = 1) -> tuple[float, Result]:
    """The median wall time of `repeats` calls, and the last result."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - start)
    return sorted(seconds)[len(seconds) // 2], result


def real_data() -> Path:
    folder = os.environ.get("FTML_TEST_DATA")
    if not folder:
        sys.exit("Set FTML_TEST_DATA to the folder of real data sets.")
    return Path(folder).resolve()


def report(measurements: Iterable[Measurement]) -> None:
    print("| Case | ftml | Peer | Peer ÷ ftml | Note |\n|---|---|---|---|---|")
    for measurement in measurements:
        print(measurement.row(), flush=True)
