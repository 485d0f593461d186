"""What the charts share: panels, the legend, and marks that differ in shape as well as colour.

A user's text enters a spec only as data or as a title, never in an expression or a field's name.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ftml.errors import InputError
from ftml.figure import Figure
from ftml.metrics import counted
from ftml.schemas import Curve, Result, Tally

Json = dict[str, Any]

MAX_PANELS = 12
MAX_LABEL = 48

# Okabe and Ito's colours without their yellow. Seven colours and eight shapes give 56 pairs.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#222222", "#e69f00", "#56b4e9")
SHAPES = (
    "circle",
    "square",
    "triangle-up",
    "diamond",
    "triangle-down",
    "cross",
    "triangle-right",
    "triangle-left",
)

_TEXT = {"labelFontSize": 11, "titleFontSize": 12, "titleFontWeight": "normal"}
CONFIG: Json = {
    "font": "Helvetica, Arial, sans-serif",
    "background": "white",
    "padding": 6,
    "view": {"stroke": None},
    "mark": {"aria": False},
    "axis": _TEXT | {"gridColor": "#e8e8e8", "domainColor": "#777", "tickColor": "#777"},
    "axisX": {"titlePadding": 6},
    "axisY": {"titlePadding": 8},
    "legend": _TEXT
    | {
        "orient": "bottom",
        "offset": 12,
        "titleFontSize": 11,
        "titleColor": "#555",
        "titleLimit": 0,
        "labelLimit": 0,
        "symbolLimit": 0,
        "symbolOpacity": 1,
        "symbolSize": 70,
        "columnPadding": 14,
    },
    "title": {"fontSize": 12, "fontWeight": "normal", "limit": 800},
    "concat": {"spacing": 22},
}

TOOLTIP = [
    {"field": "method", "title": "Method"},
    {"field": "x", "title": "At"},
    *(
        {"field": field, "title": title, "type": "quantitative", "format": ".5~g"}
        for field, title in {"mean": "Mean", "ci_low": "95% from", "ci_high": "95% to"}.items()
    ),
    {"field": "n", "title": "Seeds"},
    {"field": "failed", "title": "Failed"},
]


@dataclass(frozen=True)
class Style:
    """`width` and `height` are a panel's, in points."""

    width: int | None = None
    height: int | None = None
    title: str | None = None
    methods: Sequence[str] = ()
    """Every label of the experiment in order, so that a method looks the same in each chart."""

    def size(self, panels: int) -> tuple[int, int]:
        width, height = (340, 230) if panels == 1 else (210, 150)
        return self.width or width, self.height or height


class Key:
    """Each method's colour, shape and legend entry, which counts its seeds and failures.

    `tallies` add the methods that have nothing to draw because all their seeds failed.
    """

    def __init__(
        self, items: Sequence[Curve | Result], style: Style, tallies: Iterable[Tally] = ()
    ) -> None:
        counts: dict[str, list[tuple[int, int]]] = {}
        for item in items:
            counts.setdefault(item.method, []).append((item.n, item.failed))
        for tally in tallies:
            if tally.failed and not tally.succeeded:
                counts.setdefault(tally.method, []).append((0, tally.failed))
        order = list(dict.fromkeys([*style.methods, *counts]))
        self.places = {method: place for place, method in enumerate(order) if method in counts}
        distinct = {pair for pairs in counts.values() for pair in pairs}
        most = max(n for n, _ in distinct)
        uniform = distinct == {(most, 0)}
        self.labels = {
            method: _shortened(method, place) + ("" if uniform else f" ({_counts(counts[method])})")
            for method, place in self.places.items()
        }
        self.lines = ["Mean and 95% interval over seeds"]
        if uniform:
            self.lines = [f"Mean and 95% interval over {most:,} seeds; none failed"]
        if distinct == {(1, 0)}:
            self.lines = ["One seed, so no interval; none failed"]
        if any(item.failed for item in items):
            self.lines.append("Hollow marks leave out failed seeds")

    def encoding(self, width: int) -> tuple[Json, Json]:
        """The channels for colour and for shape."""
        entry = 30 + 6 * max(map(len, self.labels.values()))
        rows = math.ceil(len(self.labels) / max(1, (width + 40) // entry))
        legend = {"title": self.lines, "columns": math.ceil(len(self.labels) / rows)}

        def channel(palette: Sequence[str]) -> Json:
            looks = [palette[place % len(palette)] for place in self.places.values()]
            scale = {"domain": list(self.labels.values()), "range": looks}
            return {"field": "series", "type": "nominal", "scale": scale, "legend": legend}

        return channel(COLOURS), channel(SHAPES)


def _shortened(label: str, place: int) -> str:
    """A long label is cut, and numbered so that it stays distinct."""
    return label if len(label) <= MAX_LABEL else f"{label[: MAX_LABEL - 6]}… #{place + 1}"


def _counts(pairs: Sequence[tuple[int, int]]) -> str:
    least, most = min(n for n, _ in pairs), max(n for n, _ in pairs)
    seeds = counted(most, "seed") if least == most else f"{least:,} to {counted(most, 'seed')}"
    return f"{seeds}, {sum(failed for _, failed in pairs):,} failed"


def number(field: str, title: str, **scale: Any) -> Json:
    """A quantitative position channel."""
    return {"field": field, "type": "quantitative", "title": title, "scale": scale}


def marks(position: Json, colour: Json, shape: Json, **mark: Any) -> list[Json]:
    """Layers of markers with tooltips: solid, or hollow where seeds failed."""
    encoding = position | {"color": colour, "shape": shape, "tooltip": TOOLTIP}
    looks: Json = {"datum.failed == 0": {"filled": True}, "datum.failed > 0": {"fill": "white"}}
    return [
        {
            "transform": [{"filter": condition}],
            "mark": {"type": "point", "opacity": 1, "size": 46, "strokeWidth": 1.4} | look | mark,
            "encoding": encoding,
        }
        for condition, look in looks.items()
    ]


def columns(panels: int) -> int:
    if panels > MAX_PANELS:
        raise InputError("point", f"choose one, as {panels:,} panels are more than {MAX_PANELS}")
    return 2 if panels == 4 else min(panels, 3)


def assemble(panels: Mapping[str, Json], style: Style, description: str) -> Figure:
    """The panels in a grid under their titles, with one legend."""
    width, height = style.size(len(panels))
    sized = [
        {"width": width, "height": height}
        | panel
        | ({"title": {"text": title.split("\n"), "limit": width + 40}} if title else {})
        for title, panel in panels.items()
    ]
    spec = {
        "$schema": "https://vega.github.io/schema/vega-lite/v6.json",
        "description": description,
        "config": CONFIG,
        "columns": columns(len(panels)),
        "concat": sized,
        "resolve": {"scale": {"color": "shared", "shape": "shared"}},
    }
    if style.title:
        spec["title"] = {
            "text": style.title,
            "fontSize": 13,
            "fontWeight": "bold",
            "anchor": "middle",
        }
    return Figure(spec)
