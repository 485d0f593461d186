"""Final results: against a swept setting, as in the paper's figure, or method by method."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from ftml import metrics
from ftml.errors import InputError
from ftml.results.charts.axes import Json, labelled, metric_axis, number
from ftml.results.charts.style import Legend, Style, assemble, columns, marks
from ftml.results.figure import Figure, NothingToDraw
from ftml.results.ranking import ranked, split_of
from ftml.schemas import Result, Results

MAX_TICKS = 12
MIN_LABEL_WIDTH = 140


def final(
    results: Results,
    metric: str | None = None,
    style: Style | None = None,
    against: str | None = None,
    title: str | None = None,
) -> Figure:
    """Draw final results against a swept setting, or method by method if there is no sweep.

    Args:
        results: From `Report.results` or `Client.results`.
        metric: The metric to draw. Default: the main one.
        style: The size, title, scale and theme.
        against: The swept setting on the x axis, by default the first. The others make panels.
        title: The title of the metric's axis.

    Example:
        >>> import ftml
        >>> from ftml import charts
        >>> data = {"synthetic": {"tasks": 12, "features": 4}, "samples_per_task": 4}
        >>> spec = {"kind": "regret", "data": data, "methods": ["single_task", "fal"], "seeds": 3}
        >>> report = ftml.run(spec | {"sweep": {"data.samples_per_task": [2, 4]}})
        >>> charts.final(report.results()).save("figure.svg")
    """
    style = style or Style()
    metric = metrics.choose({item.metric for item in results.items}, metric)
    items = [item for item in results.items if item.metric == metric]
    if not items:
        raise NothingToDraw("no results")
    paths = list(items[0].point)
    if against is not None and against not in paths:
        raise InputError("against", f"{against!r} is not swept; the sweep has {paths or 'nothing'}")
    title = title or metrics.final_title(metric, split_of(t.split for t in results.tallies))
    legend = Legend(items, style, results.tallies)
    if len({metrics.point_key(tally.point) for tally in results.tallies}) == 1:
        dots = _dots(results, items, legend, style, title)
        panels = [(metrics.contrasted([items[0].point])[0], dots)]
    else:
        panels = _sweeps(results, items, legend, style, against or paths[0], title)
    description = f"{title} by method, at the end. {'. '.join(legend.lines)}."
    return assemble(panels, style, description)


def _sweeps(
    results: Results,
    items: Sequence[Result],
    legend: Legend,
    style: Style,
    against: str,
    title: str,
) -> list[tuple[str, Json]]:
    settings = [tally.point[against] for tally in results.tallies]
    numeric = all(type(value) in (int, float) for value in settings)
    names = _names(settings)
    x = _setting_axis(against, settings if numeric else [*names.values()], numeric)
    groups, held = defaultdict(list), {}
    for item in items:
        value, others = item.point[against], {p: v for p, v in item.point.items() if p != against}
        row = _row(item, legend, value if numeric else names[metrics.setting_text(value)])
        groups[metrics.point_key(others)].append(row)
        held[metrics.point_key(others)] = others
    series = [[item for item in items if item.method == method] for method in legend.labels]
    y = legend.channel(metric_axis(title, list(filter(None, series)), style.scale))
    colour, shape = legend.encoding(style.size(len(groups))[0] * columns(len(groups)))
    position = {"x": x, "y": y}
    if not numeric:
        position["xOffset"] = {"field": "series", "scale": {"domain": list(legend.labels.values())}}
    line = position | {"color": colour}
    span = line | {"y": y | {"field": "ci_low"}, "y2": {"field": "ci_high"}}
    values = sorted(set(settings)) if numeric else []
    marked = values[:: 1 + len(values) // (2 * MAX_TICKS)]

    def panel(rows: list[Json]) -> Json:
        layers = []
        if numeric:
            layers += _intervals(rows, legend.band, span)
            layers.append({"mark": {"type": "line", "strokeWidth": 1.5}, "encoding": line})
        if len(marked) == len(values):
            layers += _intervals(rows, {"type": "rule", "strokeWidth": 1.5}, span)
        shown = [row for row in rows if not numeric or row["x"] in marked or row["failed"]]
        return {
            "data": {"values": rows},
            "layer": layers + marks(shown or rows, position, colour, shape, legend),
        }

    titles = metrics.contrasted([*held.values()])
    return list(zip(titles, map(panel, groups.values()), strict=True))


def _names(settings: Sequence[Any]) -> dict[str, str]:
    """Each setting's text, with its label on the axis. Mappings show only where they differ."""
    distinct = {metrics.setting_text(value): value for value in settings}
    if all(isinstance(value, dict) for value in distinct.values()):
        labels = metrics.contrasted([*distinct.values()])
        if len(set(labels)) == len(labels):
            return dict(zip(distinct, labels, strict=True))
    return {text: text for text in distinct}


def _intervals(rows: Sequence[Json], mark: Json, encoding: Json) -> list[Json]:
    shown = any(row["ci_low"] is not None for row in rows)
    return [{"mark": mark, "encoding": encoding}] if shown else []


def _setting_axis(path: str, settings: Sequence[Any], numeric: bool) -> Json:
    """Logarithmic for settings that grow by factors, with a tick at each where they are few."""
    title = metrics.setting_title(path)
    if not numeric:
        scale = {"domain": settings}
        short = len(settings) * max(map(len, "\n".join(settings).split("\n"))) <= 44
        lines = r"split(datum.label, '\n')"
        axis = {"labelAngle": 0 if short else -30, "labelLimit": 0, "labelExpr": lines}
        return {"field": "x", "type": "nominal", "title": title, "scale": scale, "axis": axis}
    values = sorted(set(settings))
    low, middle, high = values[0], values[(len(values) - 1) // 2], values[-1]
    geometric = low > 0 and high >= 4 * low and middle < low + 0.35 * (high - low)
    x = number("x", title, type="log" if geometric else "linear", domain=[low, high], padding=12)
    x["scale"] |= {"nice": False} | ({} if geometric else {"zero": False})
    ticks = labelled(values) if len(values) <= MAX_TICKS else {"tickCount": 6}
    return x | {"axis": {"grid": False, "labelOverlap": "greedy", "labelFlush": False} | ticks}


def _dots(
    results: Results, items: Sequence[Result], legend: Legend, style: Style, title: str
) -> Json:
    """A row for each method, in the order of the ranked table."""
    order = ranked(results.tallies, {item.method: item for item in items})
    labels = [legend.labels[tally.method] for _, tally in order if tally.method in legend.labels]
    colour, shape = (channel | {"legend": None} for channel in legend.encoding(style.size(1)[0]))
    x = legend.channel(metric_axis(title, [[item] for item in items], style.scale))
    x["title"] = [x["title"], *legend.lines]
    x["axis"] |= {"titleLineHeight": 16, "labelFlush": False}
    y: Json = {"field": "series", "type": "nominal", "title": None, "scale": {"domain": labels}}
    y["axis"] = {"grid": True, "ticks": False, "domain": False, "labelPadding": 8}
    # In a narrow figure, long labels would leave the marks no room.
    y["axis"]["labelLimit"] = max(MIN_LABEL_WIDTH, style.width // 2) if style.width else 0
    span = {"x": x | {"field": "ci_low"}, "x2": {"field": "ci_high"}, "y": y, "color": colour}
    rows = [_row(item, legend, "the end") for item in items]
    return {
        "height": style.height or len(labels) * (36 if len(labels) <= 8 else 20),
        "data": {"values": rows},
        "layer": [
            *_intervals(rows, {"type": "rule", "strokeWidth": 2}, span),
            *marks(rows, {"x": x, "y": y}, colour, shape, legend, size=70),
        ],
    }


def _row(item: Result, legend: Legend, x: Any) -> Json:
    return {"series": legend.labels[item.method], "x": x} | item.model_dump(
        exclude={"point", "metric"}
    )
