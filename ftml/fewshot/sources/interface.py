"""What the engine asks of any kind of data."""

from abc import ABC, abstractmethod
from typing import Any, Self

from ftml.data.images.index import Split
from ftml.fewshot.episodes import Place, Protocol, Source, Stream
from ftml.fewshot.lazy import Tensor, torch
from ftml.fewshot.method import Supply


class Data(ABC):
    inputs: tuple[int, ...]
    """The shape of one example."""
    outputs: int
    """The classes of a task, or 1 for regression."""
    supply: Supply
    unit = 1.0
    """What an error of 1 in the network's output is in the user's units."""
    same_for_all_seeds = True

    @abstractmethod
    def source(
        self, split: Split, protocol: Protocol, stream: Stream, field: str, notes: list[str]
    ) -> Source:
        """Raises `InputError` on `field` where the protocol asks for more than there is."""

    @abstractmethod
    def unvalidated(self, protocol: Protocol) -> tuple[str, str] | None:
        """If there is nothing to validate on: the field to change, and why."""

    def for_seed(self, seed: int) -> Self:
        return self

    def sample(self, place: Place) -> Tensor:
        """Two inputs that a network can be tried on. They are of no task."""
        return made_up(self.inputs, place)

    def header(self) -> dict[str, Any]:
        """What a model needs to prepare new examples."""
        return {}

    def resolved(self) -> dict[str, Any]:
        """What the spec left to the data."""
        return {}


def made_up(inputs: tuple[int, ...], place: Place) -> Tensor:
    drawn = torch.rand(2, *inputs, generator=torch.Generator().manual_seed(0))
    return drawn.to(place.device, place.dtype)
