"""An explanation as a figure. Each term has an axis of its own, since each has its own unit."""

import json
from typing import Any

import polars as pl

from ftml.results.charts.themes import THEMES, ThemeName
from ftml.results.figure import Figure

Json = dict[str, Any]

MOST_TERMS, MOST_TASKS, MOST_CURVES = 12, 200, 6
PAGE_WIDTH, PANEL_WIDTH, GAP = 660, 200, 20


def draw(
    scale: str,
    coefficients: pl.DataFrame,
    effects: pl.DataFrame,
    shapes: dict[str, pl.DataFrame],
    theme: ThemeName,
    width: int | None,
) -> Figure:
    """The figure of an explanation's parts. Of many terms, it shows those surest to matter."""
    look = THEMES[theme]
    columns = max(1, ((width or PAGE_WIDTH) + GAP) // (PANEL_WIDTH + GAP))
    each = ((width or PAGE_WIDTH) + GAP) // columns - GAP
    surety = (pl.col("estimate") / pl.col("error").fill_null(1)).abs().fill_nan(0)
    shown = coefficients.filter(surety.rank("ordinal", descending=True) <= MOST_TERMS)
    panels = [
        _term(row, effects, *look.colours[:2]) | {"width": each}
        for row in shown.iter_rows(named=True)
    ]
    curves = [
        _curve(_title(name, *(label if "class" in frame else ())), own, look.colours[0])
        | {"width": max(each - 45, 80)}
        for name, frame in shapes.items()
        for label, own in _by_class(frame)
    ]
    key = ["Dot: shared by all tasks." + " Bar: its 95% interval." * bool(shown["low"].count())]
    key += ["Ticks: each task's own."] * bool(len(effects))
    hidden = len(coefficients) - len(shown) + max(len(curves) - MOST_CURVES, 0)
    lines = [*key, *[f"{hidden:,} more terms or curves are not shown."] * bool(hidden)]
    rows = [{"concat": own, "columns": columns} for own in (panels, curves[:MOST_CURVES]) if own]
    title = {"text": f"Effects on {scale}", "subtitle": lines, "anchor": "start"}
    title |= {"subtitleColor": look.faint}
    schema = "https://vega.github.io/schema/vega-lite/v6.json"
    return Figure({"$schema": schema, "title": title, "vconcat": rows, "config": look.config})


def _by_class(frame: pl.DataFrame) -> list[tuple[tuple[Any, ...], pl.DataFrame]]:
    parts = frame.partition_by("class", as_dict=True) if "class" in frame else {(): frame}
    return list(parts.items())


def _title(name: str, label: str | None = None) -> str:
    return name[:40] if label is None else f"{name[:30]}, for {label[:20]}"


def _term(row: Json, effects: pl.DataFrame, shared: str, single: str) -> Json:
    own = effects.filter(**{key: row[key] for key in ("term", "class") if key in row})
    own = own.gather_every(len(own) // MOST_TASKS + 1).select("task", "coefficient")
    axis = {"title": _title(row["term"], row.get("class")), "tickCount": 4, "grid": False}

    def at(name: str) -> Json:
        return {"field": name, "type": "quantitative", "axis": axis, "scale": {"zero": False}}

    tasks = {
        "data": {"values": own.to_dicts()},
        "mark": {"type": "tick", "color": single, "opacity": 0.5, "size": 22},
        "encoding": {"x": at("coefficient"), "tooltip": [{"field": "task", "title": "Task"}]},
    }
    interval = {
        "mark": {"type": "rule", "color": shared, "strokeWidth": 4},
        "encoding": {"x": at("low"), "x2": {"field": "high"}},
    }
    point = {"type": "point", "color": shared, "filled": True, "size": 110, "opacity": 1}
    layers = [tasks] * bool(len(own)) + [interval] * (row["low"] is not None)
    layers.append({"mark": point, "encoding": {"x": at("estimate")}})
    if not row["term"].startswith("("):
        zero = {"type": "rule", "color": "#777", "strokeDash": [3, 3]}
        layers.insert(0, {"mark": zero, "encoding": {"x": {"datum": 0, "type": "quantitative"}}})
    return {"data": {"values": [row]}, "layer": layers, "height": 30}


def _curve(title: str, frame: pl.DataFrame, shared: str) -> Json:
    dated = frame["value"].dtype.is_temporal()
    scale = {"type": "utc"} if dated else {"zero": False, "nice": False}
    x = {"field": "value", "type": "temporal" if dated else "quantitative", "scale": scale}
    y = {"type": "quantitative", "title": "Effect", "axis": {"tickCount": 5}}
    band = {
        "mark": {"type": "area", "color": shared, "opacity": 0.2},
        "encoding": {"y": y | {"field": "low"}, "y2": {"field": "high"}},
    }
    line = {"mark": {"type": "line", "color": shared}, "encoding": {"y": y | {"field": "effect"}}}
    return {
        "data": {"values": json.loads(frame.write_json())},
        "encoding": {"x": x | {"title": title, "axis": {"tickCount": 5}}},
        "layer": [band, line],
        "height": 120,
    }
