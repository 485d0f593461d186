"""Each trial's score against each of its settings."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from ftml import metrics
from ftml.results.charts.axes import WIDE_RATIO, Json, metric_axis, number
from ftml.results.charts.style import Legend, Style, assemble, columns
from ftml.results.figure import Figure, NothingToDraw
from ftml.schemas import Result, Trial

TOOLTIP = [
    {"field": "method", "title": "Method"},
    {"field": "number", "title": "Trial"},
    {"field": "settings", "title": "Settings"},
    {"field": "mean", "title": "Score", "type": "quantitative", "format": ".5~g"},
    {"field": "state", "title": "State"},
]


def trials(found: Sequence[Trial], style: Style | None = None) -> Figure:
    """A panel for each point and setting, which holds every method that tunes that setting."""
    style = style or Style()
    scores = [_as_result(trial) for trial in found if _score(trial) is not None]
    if not scores:
        raise NothingToDraw("no trials")
    groups: dict[tuple[str, str], list[Trial]] = defaultdict(list)
    for trial in found:
        for name in trial.settings if _score(trial) is not None or trial.error else ():
            groups[metrics.point_key(trial.point), name].append(trial)
    drawn = {key: own for key, own in groups.items() if not all(trial.error for trial in own)}
    legend = Legend(scores, style)
    legend.lines = ["A mark for each trial; the chosen one is ringed"]
    states = {trial.state for own in drawn.values() for trial in own}
    if "pruned" in states:
        legend.lines.append("Hollow: pruned, at its last score")
    if "failed" in states:
        legend.lines.append("Ticks along the top: failed")
    width = style.size(len(drawn))[0] * columns(len(drawn))
    titles = metrics.contrasted([own[0].point for own in drawn.values()])
    panels = [_panel(own, name, legend, style, width) for (_, name), own in drawn.items()]
    description = f"The validation score against each tuned setting. {'. '.join(legend.lines)}."
    return assemble(list(zip(titles, panels, strict=True)), style, description)


def _score(trial: Trial) -> float | None:
    return trial.steps[-1] if trial.state == "pruned" else trial.value


def _as_result(trial: Trial) -> Result:
    about = {"method": trial.method, "point": trial.point, "metric": trial.metric}
    return Result(**about, n=1, failed=0, mean=_score(trial), ci_low=None, ci_high=None)


def _panel(own: Sequence[Trial], name: str, legend: Legend, style: Style, width: int) -> Json:
    own = [trial for trial in own if trial.method in legend.labels]
    values = [trial.settings[name] for trial in own]
    numeric = all(type(value) in (int, float) for value in values)
    rows = [
        {
            "series": legend.labels[trial.method],
            "x": value if numeric else metrics.setting_text(value),
            "mean": _score(trial),
            "settings": metrics.point_text(trial.settings),
            "state": "chosen" if trial.chosen else trial.state,
        }
        | trial.model_dump(include={"method", "number"})
        for trial, value in zip(own, values, strict=True)
    ]
    scores = sorted((_as_result(t) for t in own if not t.error), key=lambda score: score.mean)
    # The best scores are the ones to tell apart, however many others are wild.
    y = metric_axis(metrics.title(own[0].metric), [scores[:1], scores], style.scale).channel
    colour, shape = legend.encoding(width)
    at = {"x": _setting_axis(name, values, numeric), "color": colour, "tooltip": TOOLTIP}
    scored, point = at | {"y": y, "shape": shape}, {"type": "point", "strokeWidth": 1.2, "size": 36}
    layers: list[tuple[set[str], Json, Json]] = [
        ({"pruned"}, point | {"fill": legend.theme.paper, "opacity": 0.8}, scored),
        ({"succeeded", "chosen"}, point | {"filled": True, "opacity": 0.8}, scored),
        ({"failed"}, {"type": "tick", "orient": "vertical", "size": 8}, at | {"y": {"value": 4}}),
        ({"chosen"}, point | {"size": 220, "strokeWidth": 1.8, "opacity": 1}, at | {"y": y}),
    ]
    return {
        "layer": [
            {"data": {"values": shown}, "mark": mark, "encoding": encoding}
            for states, mark, encoding in layers
            if (shown := [row for row in rows if row["state"] in states])
        ]
    }


def _setting_axis(name: str, values: Sequence[Any], numeric: bool) -> Json:
    if not numeric:
        return {"field": "x", "type": "nominal", "title": name, "axis": {"labelAngle": 0}}
    axis = {"grid": False, "format": "~g", "tickCount": 5, "labelFlush": False}
    if min(values) > 0 and max(values) > WIDE_RATIO * min(values):
        return number("x", name, type="log", nice=False, padding=12) | {"axis": axis}
    whole = {"tickMinStep": 1} if all(type(value) is int for value in values) else {}
    return number("x", name, zero=False, nice=False, padding=12) | {"axis": axis | whole}
