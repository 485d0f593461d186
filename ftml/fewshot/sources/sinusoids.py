"""The regression tasks of the MAML paper: y = amplitude · sin(frequency · x − phase)."""

from dataclasses import dataclass
from typing import Any

from ftml.data.images.index import Split
from ftml.fewshot.episodes import Draws, Place, Protocol, Source, Stream
from ftml.fewshot.lazy import Tensor, torch
from ftml.fewshot.method import MAX_BATCH, Supply
from ftml.fewshot.sources.interface import Data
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

    def _examples(self, draws: Draws, tasks: int, place: Place) -> tuple[Tensor, Tensor, Tensor]:
        own, points = self.settings, self.protocol.shots + self.protocol.queries
        drawn = torch.from_numpy(draws.uniform(tasks * (3 + points))).view(-1, 3 + points)
        ranges = own.amplitude, own.frequency, own.phase, own.x
        amplitude, frequency, phase, x = (
            (part * (high - low)).add_(low)
            for (low, high), part in zip(ranges, drawn.split([1, 1, 1, points], 1), strict=True)
        )
        y = (frequency * x).sub_(phase).sin_().mul_(amplitude)
        classes = torch.zeros(len(y), 1, dtype=torch.int64, device=place.device)
        return place.put(x.numpy()[..., None]), place.put(y.numpy()), classes
