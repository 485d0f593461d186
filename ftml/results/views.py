"""The table and the figures of an experiment, alone or beside another."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from ftml import metrics
from ftml.components import Text
from ftml.errors import InputError
from ftml.results import charts
from ftml.results.charts.style import columns
from ftml.results.comparison import Pairing
from ftml.results.figure import Figure
from ftml.results.finals import Point, require_methods
from ftml.results.ranking import split_of, tabulate
from ftml.results.side_by_side import SideBySide
from ftml.results.source import ResultSource
from ftml.results.text_table import ResultTable
from ftml.schemas import Results
from ftml.specs.faults import refusal

FIGURE_POINTS = 400
X_TITLES = {"regret": "Tasks seen", "fewshot": "Meta-iteration"}

Size = Annotated[int, Field(ge=60, le=1200)]
Labels = Annotated[
    list[Text], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
]


class View(BaseModel):
    """The part of an experiment to show."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    metric: Text | None = None
    method: Labels = []
    """Only the methods with these labels."""
    point: Annotated[int, Field(ge=0, lt=2**31)] | None = None
    """Only the sweep point with this number, from 0."""

    @classmethod
    def parse(cls, **options: Any) -> Self:
        given = {name: value for name, value in options.items() if value is not None}
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            raise refusal(error, given) from None

    def shows(self, method: str, point: int | None = None) -> bool:
        is_elsewhere = None not in (point, self.point) and point != self.point
        return (not self.method or method in self.method) and not is_elsewhere

    def check(self, source: ResultSource) -> None:
        require_methods(source.methods, "method", self.method)
        if self.point is not None and self.point >= len(source.points):
            raise InputError("point", f"must be from 0 to {len(source.points) - 1}")


class TableView(View):
    baseline: Text | None = None
    """Add the paired differences from the method with this label."""


class FigureView(View):
    kind: Literal["curves", "final", "bounds", "trials"] | None = None
    """Default: `final` if there is a sweep and no `point`, else `curves`."""
    against: Text | None = None
    """The swept path along the x axis of `final`. With `point`, the other paths are held there."""
    scale: Literal["auto", "linear", "log"] = "auto"
    """Of the metric's axis."""
    theme: Literal["light", "dark"] = "light"
    """`dark` has light text and no background."""
    title: Text | None = None
    width: Size | None = None
    height: Size | None = None


def results(source: ResultSource, view: TableView) -> Results:
    """Means, or differences from the baseline."""
    view.check(source)
    metrics.choose(source.final_metrics(), view.metric)
    finals = source.finals(view.metric)
    if view.baseline is None:
        return _at(finals.results(view.method), source, view.point)
    return _at(finals.minus(view.baseline, view.method), source, view.point)


def table(source: ResultSource, view: TableView, other: ResultSource | None = None) -> ResultTable:
    view.check(source)
    if other is not None:
        return Pairing(source, other, view.baseline, view.method, view.point).table(view.metric)
    finals, metric, differences = source.finals(), view.metric, []
    labels = view.method
    if view.baseline is not None:
        differences = finals.minus(view.baseline, labels).items
        labels = labels and [*labels, view.baseline]
    found = _at(finals.results(labels), source, view.point)
    if metric is None and not found.items:
        metric = metrics.MAIN[source.document["kind"]]
    curves, chosen = _per_task(source, metric), source.trials(point=view.point, chosen=True)
    ranked = tabulate(found, metric, view.baseline, differences, curves, chosen, source.document)
    for row in ranked.rows if view.point else ():
        row.point = view.point or 0
    if len({machine.get("source") for machine in source.machines()}) > 1:
        ranked.notes.append("The runs were not all computed by the same code of ftml.")
    return ranked


def figure(source: ResultSource, view: FigureView, other: ResultSource | None = None) -> Figure:
    """Mean curves, final results against the swept setting, or regret beside its bounds."""
    view.check(source)
    labels: Sequence[str] = view.method
    shown: ResultSource | SideBySide = source
    if other is not None:
        shown = SideBySide(source, other)
        labels = shown.labels_of(labels)
    drawn = shown.curve_metrics()
    kind = view.kind or _usual_kind(view, len(source.points), drawn)
    if view.against is not None and kind != "final":
        raise InputError("against", "applies only to the kind `final`")
    style = charts.Style(view.width, view.height, view.title, shown.methods, view.scale, view.theme)
    if kind == "trials":
        if other is not None:
            raise InputError("other", "does not apply to the kind `trials`")
        tried = source.trials(point=view.point)
        return charts.trials([trial for trial in tried if view.shows(trial.method)], style)
    if kind == "final":
        available = shown.final_metrics()
    else:
        available = metrics.bounded(drawn) if kind == "bounds" else drawn
    metric = metrics.choose(available, view.metric)
    found = _at(shown.finals(metric).results(labels), source, view.point, view.against)
    if kind == "final":
        split = split_of(tally.split for tally in found.tallies)
        title = metrics.final_title(metric, split, _per_task(source, metric))
        return charts.final(found, metric, style, view.against, title)
    columns(len(source.points) if view.point is None else 1)  # Refuses before curves are read.
    limits = metrics.BOUNDS.get(metric, ()) if kind == "bounds" else ()
    items = [
        curve
        for name in (metric, *limits)
        for curve in shown.mean_curves(name, view.point, FIGURE_POINTS)
        if not labels or curve.method in labels
    ]
    draw = charts.bounds if kind == "bounds" else charts.curves
    return draw(items, metric, style, X_TITLES[source.document["kind"]], found.tallies)


def _per_task(source: ResultSource, metric: str | None) -> Sequence[str]:
    """A plug-in's own curves also end at the last task."""
    is_own = metric is not None and source.document["kind"] == "regret"
    return source.curve_metrics() if is_own else ()


def _usual_kind(view: FigureView, points: int, drawn: Sequence[str]) -> str:
    has_curves = view.metric in drawn if view.metric else bool(drawn)
    one_point = points == 1 or view.point is not None
    return "curves" if has_curves and one_point and not view.against else "final"


def _at(
    found: Results, source: ResultSource, number: int | None, free: str | None = None
) -> Results:
    """The results that agree with a point at every path but `free`."""
    if number is None:
        return found

    def agrees(other: Point) -> bool:
        return all(other[path] == v for path, v in source.points[number].items() if path != free)

    return Results(
        items=[item for item in found.items if agrees(item.point)],
        tallies=[tally for tally in found.tallies if agrees(tally.point)],
    )
