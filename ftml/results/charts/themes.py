"""Colours, shapes and type, for paper and for a dark screen."""

from typing import Any, Literal, NamedTuple

ThemeName = Literal["light", "dark"]

SHAPES = (
    *("circle", "square", "triangle-up", "diamond"),
    *("triangle-down", "cross", "triangle-right", "triangle-left"),
)


class Theme(NamedTuple):
    colours: tuple[str, ...]
    background: str
    paper: str
    """What fills a hollow mark."""
    text: str
    faint: str
    grid: str

    def colour(self, place: int) -> str:
        return self.colours[place % len(self.colours)]

    @property
    def config(self) -> dict[str, Any]:
        text = {"labelFontSize": 11, "titleFontSize": 12, "titleFontWeight": "normal"}
        text |= {"labelColor": self.text, "titleColor": self.text}
        return {
            "font": "Helvetica, Arial, sans-serif",
            "background": self.background,
            "padding": 6,
            "view": {"stroke": None},
            "mark": {"aria": False},
            "axis": text | {"gridColor": self.grid, "domainColor": "#777", "tickColor": "#777"},
            "axisX": {"titlePadding": 6},
            "axisY": {"titlePadding": 8},
            "legend": text
            | {
                "orient": "bottom",
                "offset": 12,
                "titleFontSize": 11,
                "titleColor": self.faint,
                "titleLimit": 0,
                "labelLimit": 0,
                "symbolLimit": 0,
                "symbolOpacity": 1,
                "symbolSize": 70,
                "columnPadding": 14,
            },
            "title": {
                "fontSize": 12,
                "fontWeight": "normal",
                "limit": 800,
                "frame": "group",
                "color": self.text,
            },
            "concat": {"spacing": 22},
        }


# The first seven are Okabe and Ito's colours without their yellow.
_ON_WHITE = "0072b2 d55e00 009e73 cc79a7 222222 e69f00 56b4e9 7b3294 8c510a 999933 b2003c 8a8a8a"
_ON_DARK = "4a9df0 ff7f3f 2fc79a f0a0cc f2f2f2 ffc53d a5e3ff b583f0 c4915a bcc94a ff5470 9aa0a8"

THEMES: dict[ThemeName, Theme] = {
    "light": Theme(
        tuple(f"#{code}" for code in _ON_WHITE.split()), "white", "white", "#000", "#555", "#e8e8e8"
    ),
    "dark": Theme(
        tuple(f"#{code}" for code in _ON_DARK.split()),
        *("transparent", "#171c24", "#e4e8ee", "#aab2be", "#323a47"),
    ),
}


def shape(place: int) -> str:
    """With the twelve colours, no two of the first 96 methods look alike."""
    return SHAPES[(place + place // 24) % len(SHAPES)]
