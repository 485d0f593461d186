"""What the charts share: panels, the legend, and marks that differ in shape as well as colour.

A user's text enters a spec only as data or as a title, never in an expression or a field's name.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from ftml.errors import InputError
from ftml.metrics import counted
from ftml.results.charts import themes
from ftml.results.charts.axes import CUT, Axis, Json, Scale
from ftml.results.figure import Figure
from ftml.schemas import Curve, Result, Tally

MAX_PANELS = 12
MAX_LABEL = 48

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
    """How a chart looks, for `curves`, `bounds` and `final`.

    Args:
        width: The width of each panel in points, at 72 to the inch.
        height: The height of each panel.
        title: A title above all panels.
        methods: Every label of the experiment in order, so that a method looks the same in each
            chart.
        scale: The scale of the metric's axis: `"linear"`, `"log"` or `"auto"`, which is
            logarithmic where one series would flatten another.
        theme: `"light"`, or `"dark"` for light text and no background.
    """

    width: int | None = None
    height: int | None = None
    title: str | None = None
    methods: Sequence[str] = ()
    scale: Scale = "auto"
    theme: themes.ThemeName = "light"

    def size(self, panels: int) -> tuple[int, int]:
        width, height = (340, 230) if panels == 1 else (210, 150)
        return self.width or width, self.height or height


class Legend:
    """Each method's colour, shape and legend entry, which counts its seeds and failures.

    `tallies` add the methods that have nothing to draw because all their seeds failed.
    """

    def __init__(
        self, items: Sequence[Curve | Result], style: Style, tallies: Iterable[Tally] = ()
    ) -> None:
        self.theme = themes.THEMES[style.theme]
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
        what = f"Mean and 95% interval over {most:,} seeds"
        if not any(map(has_interval, items)):
            what = f"{most:,} seeds alike, no interval" if most > 1 else "One seed, no interval"
        self.lines = [what + (", unless stated" if odd else "; none failed")]
        if any(item.failed for item in items):
            self.lines.append("Hollow marks leave out failed seeds")

    def channel(self, axis: Axis) -> Json:
        """That of an axis, whose doings the legend then tells of."""
        if axis.cuts and CUT not in self.lines:
            self.lines.append(CUT)
        return axis.channel

    @property
    def band(self) -> Json:
        """The mark of an interval: fainter where many may lie on one another."""
        return {"type": "area", "opacity": min(0.16, 0.6 / len(self.labels))}

    def encoding(self, width: int) -> tuple[Json, Json]:
        """The channels for colour and for shape."""
        entry = 30 + 6 * max(map(len, self.labels.values()))
        rows = math.ceil(len(self.labels) / max(1, (width + 40) // entry))
        legend = {"title": self.lines, "columns": math.ceil(len(self.labels) / rows)}

        def channel(look: Callable[[int], str]) -> Json:
            looks = list(map(look, self.places.values()))
            scale = {"domain": list(self.labels.values()), "range": looks}
            return {"field": "series", "type": "nominal", "scale": scale, "legend": legend}

        return channel(self.theme.colour), channel(themes.shape)


def has_interval(item: Curve | Result) -> bool:
    ends = item.ci_low if isinstance(item, Curve) else [item.ci_low]
    return any(end is not None for end in ends)


def _shortened(label: str, place: int) -> str:
    """A long label is cut, and numbered so that it stays distinct."""
    return label if len(label) <= MAX_LABEL else f"{label[: MAX_LABEL - 6]}… #{place + 1}"


def _counts(pairs: Sequence[tuple[int, int]]) -> str:
    """The seeds and the failures at one point, as ranges where the points differ."""

    def start(counts: Sequence[int]) -> str:
        return f"{min(counts):,} to " if min(counts) < max(counts) else ""

    seeds, failed = zip(*pairs, strict=True)
    failures = f", {start(failed)}{max(failed):,} failed" * any(failed)
    return f"({start(seeds)}{counted(max(seeds), 'seed')}{failures})"


def marks(
    rows: Sequence[Json], position: Json, colour: Json, shape: Json, legend: Legend, **mark: Any
) -> list[Json]:
    """Layers of markers with tooltips: solid, or hollow where seeds failed."""
    encoding = position | {"color": colour, "shape": shape, "tooltip": TOOLTIP}
    looks: list[tuple[list[Json], Json]] = [
        ([row for row in rows if not row["failed"]], {"filled": True}),
        ([row for row in rows if row["failed"]], {"fill": legend.theme.paper}),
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
        "config": themes.THEMES[style.theme].config,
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
