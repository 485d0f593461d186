"""What tables, figures and comparisons need of an experiment, wherever its results are kept."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol

from ftml.results.finals import Finals, Point
from ftml.results.statistics import SeedCurves
from ftml.schemas import Curve, Trial


class ResultSource(Protocol):
    """A stored experiment, or the `Report` of `ftml.run`."""

    @property
    def id(self) -> str: ...

    @property
    def document(self) -> Mapping[str, Any]:
        """Its spec, with every default filled in."""

    @property
    def methods(self) -> Sequence[str]: ...

    @property
    def points(self) -> Sequence[Point]: ...

    def final_metrics(self) -> Sequence[str]: ...

    def curve_metrics(self) -> Sequence[str]: ...

    def finals(self, metric: str | None = None) -> Finals: ...

    def mean_curves(
        self, metric: str, point: int | None, max_points: int | None
    ) -> Iterable[Curve]: ...

    def seed_curves(self) -> Iterable[SeedCurves]:
        """By point, method and the metric's name, each in one or more stretches of x."""

    def trials(
        self, *, point: int | None = None, chosen: bool | None = None
    ) -> Sequence[Trial]: ...

    def machines(self) -> Sequence[Mapping[str, str]]:
        """Each distinct set of versions, with the hardware, that computed a run."""


def names(one: ResultSource, other: ResultSource) -> tuple[str, str]:
    """What to call two experiments, so that a reader can tell them apart."""
    first, second = (source.document.get("name") or source.id for source in (one, other))
    if first != second:
        return first, second
    return (one.id, other.id) if one.id != other.id else ("A", "B")
