"""What an engine tells its caller: the cost of a spec beforehand, and progress on the way."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Cost:
    """A rough estimate for one point of a spec on one core, from which batches are planned.

    A batch of s seeds and every method takes `fixed_seconds + s * seconds_per_seed`. Where
    `methods_share_work`, a seed's methods are much cheaper in one batch than apart.
    """

    fixed_seconds: float
    seconds_per_seed: float
    bytes_per_seed: int
    methods_share_work: bool
    pack: int = 1
    """So many seeds are computed at once, and fewer take longer each."""
    peak_bytes: int = 0
    """The most of the host's memory that one seed takes, where that is known."""


@dataclass(frozen=True)
class CurveChunk:
    """The next points of one metric of one method: `values[i, j]` is `seeds[i]` at `x[j]`.

    Values are finite, and a run's chunks come in order of x and never overlap.
    """

    method: str
    metric: str
    seeds: Sequence[int]
    x: NDArray[np.int64]
    values: NDArray[np.floating]


@dataclass(frozen=True)
class Outcome:
    """The end of one run: finite final metrics and a model file, or the reason it failed.

    `notes` are plain sentences to show beside the numbers, such as that a bound is vacuous.
    """

    method: str
    seed: int
    metrics: dict[str, float] = field(default_factory=dict)
    notes: Sequence[str] = ()
    model: bytes | None = None
    error: str | None = None
    resolved: Mapping[str, Any] = field(default_factory=dict)
    """What each setting that the spec left open came to, by dotted path."""


@dataclass(frozen=True)
class TrialProgress:
    """One try of a method's settings, scored on validation tasks. Numbers count from 0."""

    method: str
    number: int
    settings: dict[str, Any]
    metric: str
    state: Literal["running", "succeeded", "pruned", "failed"] = "running"
    value: float | None = None
    """The mean over the trial's seeds, if it succeeded."""
    steps: list[float] = field(default_factory=list)
    """The scores on the way, by which it may be pruned."""
    error: str | None = None
    chosen: bool = False
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Assignment:
    """A batch's part in tuning one method: the trials to run, or none to run the best so far."""

    numbers: Sequence[int]
    earlier: Sequence[TrialProgress]
    """All the trials of the rounds before that of the first."""


@dataclass(frozen=True)
class Progress:
    """What is new since the last report.

    `checkpoint()`, called before the engine is advanced again, gives bytes from which the engine
    yields exactly the curves and outcomes that would have followed this report.
    """

    fraction: float
    curves: Sequence[CurveChunk] = ()
    outcomes: Sequence[Outcome] = ()
    checkpoint: Callable[[], bytes] | None = None
    trials: Sequence[TrialProgress] = ()
    """Each replaces any earlier report of the same method and number."""
