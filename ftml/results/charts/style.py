"""What the charts share: panels, the legend, and marks that differ in shape as well as colour.

A user's text enters a spec only as data or as a title, never in an expression or a field's name.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any, Literal

from ftml.errors import InputError
from ftml.metrics import counted
from ftml.results.figure import Figure
from ftml.schemas import Curve, Result, Tally

Json = dict[str, Any]

MAX_PANELS = 12
MAX_LABEL = 48
WIDE_RATIO = 20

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
    "title": {"fontSize": 12, "fontWeight": "normal", "limit": 800, "frame": "group"},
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
    scale: Literal["auto", "linear", "log"] = "auto"
    """Of the metric's axis. `auto` is logarithmic where one series would flatten another."""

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
        most = max(item.n for item in items)
        odd = {
            method: _counts(pairs) for method, pairs in counts.items() if set(pairs) != {(most, 0)}
        }
        # The space keeps a label such as __proto__ from breaking Vega's lookup tables.
        self.labels = {
            method: f"{_shortened(method, place)} {odd.get(method, '')}"
            for method, place in self.places.items()
        }
        what = f"Mean and 95% interval over {most:,} seeds" if most > 1 else "One seed, no interval"
        self.lines = [what + (", unless stated" if odd else "; none failed")]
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
    """The seeds and the failures at one point, as ranges where the points differ."""

    def start(counts: Sequence[int]) -> str:
        return f"{min(counts):,} to " if min(counts) < max(counts) else ""

    seeds, failed = zip(*pairs, strict=True)
    return f"({start(seeds)}{counted(max(seeds), 'seed')}, {start(failed)}{max(failed):,} failed)"


def number(field: str, title: str, **scale: Any) -> Json:
    """A quantitative position channel."""
    return {"field": field, "type": "quantitative", "title": title, "scale": scale}


def metric_axis(title: str, series: Sequence[Sequence[Curve | Result]], style: Style) -> Json:
    """The channel for the means of some series. With zero in range, `log` is linear near it."""
    means = [[v for item in items for v in _listed(item.mean)] for items in series]
    lows = (v for items in series for item in items for v in _listed(item.ci_low))
    top, least = max(map(max, means)), min(*map(min, means), *lows, math.inf)
    usual = min(map(median, means))
    wide = usual > 0 and top > WIDE_RATIO * usual
    if style.scale == "linear" or (style.scale == "auto" and not wide) or top <= max(0, least):
        axis: Json = {"tickCount": 6} | ({"format": ".4~g"} if top == least else {})
        return number("mean", title, zero=False, nice=False, padding=8) | {"axis": axis}
    if least > 0:
        steps = (1,) if top > 1e3 * least else (1, 2, 5) if top > 5 * least else range(1, 10)
        powers = range(math.floor(math.log10(least)), math.floor(math.log10(top)) + 1)
        ticks = [step * 10.0**power for power in powers[:: 1 + len(powers) // 8] for step in steps]
        channel = number("mean", f"{title} (log scale)", type="log", nice=False, padding=8)
    else:
        unit = 10.0 ** math.floor(math.log10(usual if usual > 0 else top / 100))
        sizes = [unit * 10**power for power in range(math.ceil(math.log10(top / unit)) + 1)]
        sizes = sizes[:: 1 + len(sizes) // 8]
        ticks = sorted([0, *sizes, *(-size for size in sizes)])
        title += " (symmetric log)"
        channel = number("mean", title, type="symlog", constant=unit, zero=False, nice=False)
    return channel | {"axis": {"values": ticks, "labelExpr": "format(datum.value, ',~g')"}}


def _listed(values: Sequence[float | None] | float | None) -> list[float]:
    return [v for v in (values if isinstance(values, Sequence) else [values]) if v is not None]


def marks(
    rows: Sequence[Json], position: Json, colour: Json, shape: Json, **mark: Any
) -> list[Json]:
    """Layers of markers with tooltips: solid, or hollow where seeds failed."""
    encoding = position | {"color": colour, "shape": shape, "tooltip": TOOLTIP}
    looks: list[tuple[list[Json], Json]] = [
        ([row for row in rows if not row["failed"]], {"filled": True}),
        ([row for row in rows if row["failed"]], {"fill": "white"}),
    ]
    return [
        {
            "data": {"values": marked},
            "mark": {"type": "point", "opacity": 1, "size": 56, "strokeWidth": 1.4} | look | mark,
            "encoding": encoding,
        }
        for marked, look in looks
        if marked
    ]


def columns(panels: int) -> int:
    if panels > MAX_PANELS:
        raise InputError("point", f"choose one, as {panels:,} panels are more than {MAX_PANELS}")
    return 2 if panels == 4 else min(panels, 3)


def assemble(panels: Sequence[tuple[str, Json]], style: Style, description: str) -> Figure:
    """The panels in a grid under their titles, with one legend."""
    width, height = style.size(len(panels))
    sized = [
        {"width": width, "height": height}
        | panel
        | ({"title": {"text": title.split("\n"), "limit": width + 40}} if title else {})
        for title, panel in panels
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
