"""Two experiments as one, so that a figure can draw the methods of both."""

from collections.abc import Iterator, Sequence

from ftml.errors import InputError
from ftml.results.comparison import Pairing
from ftml.results.finals import Finals
from ftml.results.source import ResultSource
from ftml.schemas import Curve


class SideBySide:
    """It has the points of `ours`. Each label follows the name of its experiment."""

    def __init__(self, ours: ResultSource, theirs: ResultSource) -> None:
        pairing = Pairing(ours, theirs)
        partners = dict(pairing.matches)
        if len(partners) < len(pairing.matches):
            cause = "sweeps a setting that this experiment does not; put it first to draw both"
            raise InputError("other", cause)
        self._ours, self._theirs, self._names = ours, theirs, _short(pairing.names)
        self._sides = [
            (ours, self._names[0], {number: number for number in range(len(ours.points))}),
            (theirs, self._names[1], partners),
        ]
        self.methods = [
            _named(label, name) for source, name, _ in self._sides for label in source.methods
        ]

    def labels_of(self, labels: Sequence[str]) -> list[str]:
        named = (_named(label, name) for label in labels for name in self._names)
        return [label for label in named if label in self.methods]

    def final_metrics(self) -> list[str]:
        return sorted({*self._ours.final_metrics()} & {*self._theirs.final_metrics()})

    def curve_metrics(self) -> list[str]:
        return sorted({*self._ours.curve_metrics()} & {*self._theirs.curve_metrics()})

    def finals(self, metric: str) -> Finals:
        joined = Finals(self._ours.document, self.methods, self._ours.points)
        for source, name, partners in self._sides:
            runs = source.finals(metric).runs
            for here, there in partners.items():
                for label in source.methods:
                    joined.runs[here, _named(label, name)] = runs[there, label]
        return joined

    def mean_curves(self, metric: str, point: int | None, max_points: int) -> Iterator[Curve]:
        for source, name, partners in self._sides:
            for here, there in partners.items():
                wanted = point in (None, here)
                for curve in source.mean_curves(metric, there, max_points) if wanted else ():
                    label = _named(curve.method, name)
                    yield curve.model_copy(
                        update={"method": label, "point": self._ours.points[here]}
                    )


def _short(names: Sequence[str]) -> Sequence[str]:
    """A figure cuts a long label at its end, which is where the method is."""
    short = [name if len(name) <= 18 else f"{name[:9]}…{name[-8:]}" for name in names]
    return short if short[0] != short[1] else [f"{names[0][:9]}… {side}" for side in "AB"]


def _named(label: str, experiment: str) -> str:
    return f"{experiment}: {label}"
