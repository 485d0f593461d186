"""The regression tasks of the MAML paper: y = amplitude · sin(frequency · x − phase)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ftml.data.images.index import Split
from ftml.fewshot.episodes import Place, Protocol, Source, Stream
from ftml.fewshot.lazy import Tensor, torch
from ftml.fewshot.method import MAX_BATCH, Supply
from ftml.fewshot.sources.base import Data
from ftml.specs.fewshot import FewshotSpec, Sinusoid


class Sinusoids(Data):
    """Every task is new, so the splits differ only in their streams of random numbers."""

    inputs, outputs = (1,), 1

    def __init__(self, spec: FewshotSpec) -> None:
        assert spec.data.sinusoid
        self.settings = spec.data.sinusoid
        self.supply = Supply("sinusoid", 1, spec.data.shots, MAX_BATCH, regresses=True)

    def source(
        self, split: Split, protocol: Protocol, stream: Stream, field: str, notes: list[str]
    ) -> Source:
        return _Waves(protocol, stream, self.settings)

    def unvalidated(self, protocol: Protocol) -> None:
        return None

    def header(self) -> dict[str, Any]:
        """Its model reads a table with the columns `x` and `y`."""
        columns = [{"name": "x", "type": "number"}]
        return {
            "encoding": {
                "scale": "none",
                "columns": columns,
                "task_column": "task",
                "target_column": "y",
            }
        }


@dataclass(frozen=True)
class _Waves(Source):
    settings: Sinusoid

    def _examples(
        self, rngs: Sequence[np.random.Generator], numbers: list[int], tasks: int, place: Place
    ) -> tuple[Tensor, Tensor, Tensor]:
        own, points = self.settings, self.protocol.shots + self.protocol.queries
        drawn = np.concatenate([rng.random((tasks, 3 + points)) for rng in rngs])
        ranges = own.amplitude, own.frequency, own.phase, own.x
        amplitude, frequency, phase, x = (
            low + (high - low) * part
            for (low, high), part in zip(ranges, np.split(drawn, [1, 2, 3], 1), strict=True)
        )
        y = place.put(amplitude * np.sin(frequency * x - phase))
        return (
            place.put(x[..., None]),
            y,
            torch.zeros(len(y), 1, dtype=torch.int64, device=y.device),
        )
