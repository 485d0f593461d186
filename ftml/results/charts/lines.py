"""Mean curves with their bands, and the bounds above and below them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from ftml import metrics
from ftml.results.charts.axes import Json, metric_axis, number
from ftml.results.charts.style import Legend, Style, assemble, columns, has_interval, marks
from ftml.results.figure import Figure, NothingToDraw
from ftml.schemas import Curve, Tally

MARKS_PER_CURVE = 4
SERIES = ("x", "mean", "ci_low", "ci_high")
DASHES, DOTS = [6, 3], [1.5, 3]
# It follows from the tasks, and is the same whichever method plays them.
SHARED_BOUND = "lower_bound"


def curves(
    items: Iterable[Curve],
    metric: str | None = None,
    style: Style | None = None,
    x_title: str = "Tasks seen",
    tallies: Iterable[Tally] = (),
) -> Figure:
    """Draw one metric's mean curves with their bands, in a panel for each sweep point.

    Args:
        items: Curves from `Report.curves` or `Client.curves`.
        metric: The metric to draw. Default: the main one among the items.
        style: The size, title, scale and theme.
        x_title: The title of the x axis.
        tallies: Those of `Results`, so that the legend also names methods whose seeds all
            failed.

    Example:
        >>> import ftml
        >>> from ftml import charts
        >>> data = {"synthetic": {"tasks": 12, "features": 4}, "samples_per_task": 4}
        >>> spec = {"kind": "regret", "data": data, "methods": ["single_task", "fal"], "seeds": 3}
        >>> report = ftml.run(spec)
        >>> figure = charts.curves(report.curves("regret"), style=charts.Style(width=200))
        >>> figure.spec["concat"][0]["width"]
        200
    """
    found = list(items)
    metric = metrics.choose({curve.metric for curve in found}, metric)
    return _chart(found, metric, (), style or Style(), x_title, tallies)


def bounds(
    items: Iterable[Curve],
    metric: str | None = None,
    style: Style | None = None,
    x_title: str = "Tasks seen",
    tallies: Iterable[Tally] = (),
) -> Figure:
    """Draw a regret's curves beside its theoretical bounds, for the methods that have any.

    Args:
        items: The curves of the regret and of its bounds.
        metric: The regret to draw. Default: the task-averaged one if Theorem 1 bounds it, and
            else each task's own.
        style: The size, title, scale and theme.
        x_title: The title of the x axis.
        tallies: Those of `Results`, so that the legend also names methods whose seeds all
            failed.

    Raises:
        InputError: The items hold no bound.

    Example:
        >>> import ftml
        >>> from ftml import charts
        >>> data = {"synthetic": {"tasks": 12, "features": 4}, "samples_per_task": 4}
        >>> spec = {"kind": "regret", "data": data, "methods": ["single_task", "fal"], "seeds": 3}
        >>> report = ftml.run(spec)
        >>> figure = charts.bounds(report.curves("regret") + report.curves("regret_bound"))
        >>> "Dashed" in figure.spec["description"]
        True
    """
    found = list(items)
    available = {curve.metric for curve in found}
    if not metrics.bounded(available):
        raise NothingToDraw("no bounds")
    metric = metrics.choose(metrics.bounded(available), metric)
    limits = [name for name in metrics.BOUNDS[metric] if name in available]
    methods = {curve.method for curve in found if curve.metric in limits}
    found = [curve for curve in found if curve.method in methods]
    return _chart(found, metric, limits, style or Style(), x_title, tallies)


def _chart(
    items: Sequence[Curve],
    metric: str,
    limits: Sequence[str],
    style: Style,
    x_title: str,
    tallies: Iterable[Tally],
) -> Figure:
    measured = [curve for curve in items if curve.metric == metric]
    if not measured:
        raise NothingToDraw("no curves")
    legend = Legend(measured, style, tallies)
    legend.lines += [f"Dashed: {metrics.title(n).lower()}" for n in limits if n != SHARED_BOUND]
    if any(curve.partial for curve in measured):
        legend.lines.append("Some curves are of unfinished runs")
    groups = defaultdict(list)
    for curve in items:
        if curve.metric in (metric, *limits) and curve.method in legend.labels:
            groups[metrics.point_key(curve.point)].append(curve)
    axes = [
        legend.channel(
            metric_axis(metrics.title(metric), [[curve] for curve in group], style.scale)
        )
        for group in groups.values()
    ]
    channels = legend.encoding(style.size(len(groups))[0] * columns(len(groups)))
    titles = metrics.contrasted([group[0].point for group in groups.values()])
    panels = [
        (title, _panel(group, metric, legend, channels, y, x_title))
        for title, group, y in zip(titles, groups.values(), axes, strict=True)
    ]
    return assemble(panels, style, f"{metrics.title(metric)} by method. {'. '.join(legend.lines)}.")


def _panel(
    group: Sequence[Curve],
    metric: str,
    legend: Legend,
    channels: tuple[Json, Json],
    y: Json,
    x_title: str,
) -> Json:
    colour, shape = channels
    x = number("x", x_title, nice=False, zero=False)
    reach = max(curve.x[-1] for curve in group) - min(curve.x[0] for curve in group)
    x["axis"] = {"grid": False, "format": ",d", "tickCount": max(1, min(reach, 6))}

    def layer(name: str, fields: Sequence[str], mark: Json, **encoding: Any) -> Json:
        rows = [
            {"series": legend.labels[curve.method]} | curve.model_dump(include={*fields})
            for curve in group
            if curve.metric == name
        ]
        return {
            "data": {"values": rows},
            "transform": [{"flatten": fields}],
            "mark": mark,
            "encoding": {"x": x, "y": y, "color": colour} | encoding,
        }

    band = {"y": y | {"field": "ci_low"}, "y2": {"field": "ci_high"}}
    line = {"type": "line", "strokeWidth": 1.5, "strokeJoin": "round"}
    measured = [curve for curve in group if curve.metric == metric]
    marked = [
        row
        for place, curve in enumerate(measured)
        for row in _marked(curve, legend, (place + 0.5) / len(measured))
    ]
    layers = []
    if any(map(has_interval, measured)):
        mark: Json = legend.band if reach else {"type": "rule"}
        layers.append(layer(metric, ("x", "ci_low", "ci_high"), mark, **band))
    layers.append(layer(metric, ("x", "mean"), line))
    limits = {curve.metric: curve for curve in group if curve.metric != metric}
    for name in (name for name in limits if name != SHARED_BOUND):
        layers.append(layer(name, ("x", "mean"), line | {"strokeDash": DASHES, "strokeWidth": 1}))
    layers += marks(marked, {"x": x, "y": y}, colour, shape, legend)
    if SHARED_BOUND in limits:
        layers += _shared_bound(limits[SHARED_BOUND], {"x": x, "y": y}, legend)
    return {"layer": layers}


def _shared_bound(curve: Curve, position: Json, legend: Legend) -> list[Json]:
    """One line in no method's colour, above all others, with its name at its end."""
    ink = {"color": legend.theme.faint}
    name = {"text": metrics.title(curve.metric).split(), "align": "left", "dx": 7, "dy": -5}
    return [
        {
            "data": {"values": [curve.model_dump(include={"x", "mean"})]},
            "transform": [{"flatten": ["x", "mean"]}],
            "mark": {"type": "line", "strokeWidth": 2.5, "strokeDash": DOTS} | ink,
            "encoding": position,
        },
        {
            "data": {"values": [{"x": curve.x[-1], "mean": curve.mean[-1]}]},
            "mark": {"type": "text", "fontSize": 10} | name | ink,
            "encoding": position,
        },
    ]


def _marked(curve: Curve, legend: Legend, phase: float) -> list[Json]:
    """A few points of a curve, staggered by `phase` so that overlapping curves all show."""
    last = len(curve.x) - 1
    shares = ((step + phase) / MARKS_PER_CURVE for step in range(MARKS_PER_CURVE))
    steps = (round(0.93 * last * share) for share in shares)
    about = {"series": legend.labels[curve.method]} | curve.model_dump(
        include={"method", "n", "failed"}
    )
    return [
        about | {name: getattr(curve, name)[index] for name in SERIES}
        for index in sorted({*steps, last})
    ]
