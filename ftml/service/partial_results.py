"""What a worker's child hands over to be stored."""

from collections.abc import Sequence
from dataclasses import dataclass

from ftml.runtime.progress import CurveChunk, Outcome, TrialProgress


@dataclass(frozen=True)
class PartialResults:
    """All that the engine has yielded since the last one. The final one has no checkpoint."""

    fraction: float
    curves: Sequence[CurveChunk]
    outcomes: Sequence[Outcome]
    checkpoint: bytes | None
    trials: Sequence[TrialProgress] = ()
