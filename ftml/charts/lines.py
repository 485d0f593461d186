"""Mean curves with their bands, and the bounds above and below them."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from ftml import metrics
from ftml.charts.style import Json, Key, Style, assemble, columns, marks, number
from ftml.figure import Figure, NothingToDraw
from ftml.schemas import Curve, Tally

MARKS_PER_CURVE = 6
SERIES = ("x", "mean", "ci_low", "ci_high")
DASHES = {"lower_bound": ("Dotted", [1.5, 3])}
DASHED = ("Dashed", [6, 3])


def curves(
    items: Iterable[Curve],
    metric: str | None = None,
    style: Style | None = None,
    x_title: str = "Tasks seen",
    tallies: Iterable[Tally] = (),
) -> Figure:
    """One metric's curves, in a panel for each sweep point."""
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
    """A regret's curves with its bounds: Theorem 1's where they apply, else each task's own."""
    found = list(items)
    available = {curve.metric for curve in found}
    if not metrics.bounded(available):
        raise NothingToDraw("no bounds")
    metric = metrics.choose(metrics.bounded(available), metric)
    limits = [name for name in metrics.BOUNDS[metric] if name in available]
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
    key = Key(measured, style, tallies)
    if limits:
        looks = (f"{DASHES.get(name, DASHED)[0]}: {metrics.title(name).lower()}" for name in limits)
        key.lines.append(". ".join(looks))
    if any(curve.partial for curve in measured):
        key.lines.append("Some curves are of unfinished runs")
    groups = defaultdict(list)
    for curve in items:
        if curve.metric in (metric, *limits) and curve.method in key.labels:
            groups[metrics.point_text(curve.point, "\n")].append(curve)
    channels = key.encoding(style.size(len(groups))[0] * columns(len(groups)))
    panels = {
        title: _panel(group, metric, limits, key, channels, x_title)
        for title, group in groups.items()
    }
    return assemble(panels, style, f"{metrics.title(metric)} by method. {'. '.join(key.lines)}.")


def _panel(
    group: Sequence[Curve],
    metric: str,
    limits: Sequence[str],
    key: Key,
    channels: tuple[Json, Json],
    x_title: str,
) -> Json:
    colour, shape = channels
    measured = [curve for curve in group if curve.metric == metric]
    x = number("x", x_title, nice=False, zero=False)
    x["axis"] = {"grid": False, "tickMinStep": 1, "format": ",d", "tickCount": 6}
    y = number("mean", metrics.title(metric), zero=False)
    y |= _heights(measured, group) if limits else {}

    def layer(name: str, mark: Json, **encoding: Any) -> Json:
        rows = [_row(curve, key) for curve in group if curve.metric == name]
        return {
            "data": {"values": rows},
            "transform": [{"flatten": SERIES}],
            "mark": mark,
            "encoding": {"x": x, "y": y, "color": colour} | encoding,
        }

    band = {"y": y | {"field": "ci_low"}, "y2": {"field": "ci_high"}}
    line = {"type": "line", "strokeWidth": 1.5, "strokeJoin": "round"}
    marked = [
        row
        for place, curve in enumerate(measured)
        for row in _marked(curve, key, (place + 0.5) / len(measured))
    ]
    return {
        "data": {"values": marked},
        "layer": [
            layer(metric, {"type": "area", "opacity": 0.16}, **band),
            *(layer(name, line | {"strokeDash": DASHES.get(name, DASHED)[1]}) for name in limits),
            layer(metric, line),
            *marks({"x": x, "y": y}, colour, shape),
        ],
    }


def _heights(measured: Sequence[Curve], group: Sequence[Curve]) -> Json:
    """A logarithmic axis, where loose bounds would flatten the measured curves."""
    top = max((value for curve in measured for value in curve.mean), default=0)
    lows = (v for curve in group for v in (*curve.mean, *curve.ci_low) if v is not None)
    if top <= 0 or max(value for curve in group for value in curve.mean) < 8 * top:
        return {}
    if min(lows) > 0:
        return {"scale": {"type": "log", "nice": False}, "axis": {"tickCount": 5}}
    unit = 10.0 ** round(math.log10(top) - 0.5)
    ticks = [0, *(unit * 10**power for power in range(13))]
    return {"scale": {"type": "symlog", "constant": unit, "zero": False}, "axis": {"values": ticks}}


def _row(curve: Curve, key: Key) -> Json:
    return {"series": key.labels[curve.method]} | {name: getattr(curve, name) for name in SERIES}


def _marked(curve: Curve, key: Key, phase: float) -> list[Json]:
    """A few points of a curve, staggered by `phase` so that overlapping curves all show."""
    last = len(curve.x) - 1
    steps = (round(last * (step + phase) / MARKS_PER_CURVE) for step in range(MARKS_PER_CURVE))
    about = {"series": key.labels[curve.method]} | curve.model_dump(
        include={"method", "n", "failed"}
    )
    return [
        about | {name: getattr(curve, name)[index] for name in SERIES}
        for index in sorted({*steps, last})
    ]
