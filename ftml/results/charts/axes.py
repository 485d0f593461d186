"""The axis of a metric: linear, or logarithmic where one value would flatten the others."""

import math
from collections.abc import Sequence
from statistics import median
from typing import Any, Literal, NamedTuple

from ftml.schemas import Curve, Result

Json = dict[str, Any]
Scale = Literal["auto", "linear", "log"]

WIDE_RATIO = 20
MAX_TICKS = 8
# On a logarithmic axis, an interval may reach this many times lower than the least mean.
REACH = 4
CUT = "Intervals that run off the axis are cut"
_LABEL = "replace(format(datum.value, ',~g'), 'e+', 'e')"


class Axis(NamedTuple):
    channel: Json
    cuts: bool = False
    """Whether an interval runs off it."""


def number(field: str, title: str, **scale: Any) -> Json:
    """A quantitative position channel."""
    return {"field": field, "type": "quantitative", "title": title, "scale": scale}


def labelled(ticks: Sequence[float]) -> Json:
    return {"values": list(ticks), "labelExpr": _LABEL}


def metric_axis(title: str, series: Sequence[Sequence[Curve | Result]], scale: Scale) -> Axis:
    """The means decide its kind. One wild seed can put an interval's end far below any value."""
    means = [[v for item in items for v in _listed(item.mean)] for items in series]
    ends = [v for items in series for i in items for e in (i.ci_low, i.ci_high) for v in _listed(e)]
    least, top = min(map(min, means)), max(map(max, means))
    low, high = min(least, min(ends, default=least)), max(top, max(ends, default=top))
    usual = min(map(median, means))
    wide = usual > 0 and top > WIDE_RATIO * usual
    if scale == "linear" or (scale == "auto" and not wide) or top <= max(0, low):
        axis: Json = {"tickCount": 6}
        if high == low or max(-low, high) >= 1e6:
            axis["labelExpr"] = _LABEL
        is_share = series[0][0].metric.endswith("_accuracy") and 0 <= least <= top <= 1
        cuts = is_share and (low < 0 or high > 1)
        reach = {"domain": [max(low, 0), min(high, 1)], "clamp": True} if cuts else {"padding": 8}
        return Axis(number("mean", title, zero=False, nice=False, **reach) | {"axis": axis}, cuts)
    if least > 0:
        floor = max(low, least / REACH)
        title, kind = f"{title} (log scale)", {"type": "log", "padding": 8}
        ticks = _log_ticks(floor, high)
    else:
        unit = 10.0 ** math.floor(math.log10(usual if usual > 0 else top / 100))
        floor = max(low, REACH * min(least, -unit))
        title, kind = f"{title} (symmetric log)", {"type": "symlog", "constant": unit}
        ticks = _symmetric_ticks(floor, high, unit)
    channel = number("mean", title, domain=[floor, high], clamp=True, nice=False, **kind)
    # A tick beyond a clamped scale would be drawn at its edge, and mislabel that.
    ticks = [tick for tick in ticks if floor - abs(floor) * 1e-6 <= tick <= high * (1 + 1e-6)]
    return Axis(
        channel | {"axis": labelled(ticks if len(ticks) > 1 else [least, top])}, low < floor
    )


def _log_ticks(low: float, high: float) -> list[float]:
    steps = (1,) if high > 1e3 * low else (1, 2, 5) if high > 5 * low else range(1, 10)
    first = math.ceil(math.log10(low)) if len(steps) == 1 else math.floor(math.log10(low))
    powers = range(first, math.floor(math.log10(high)) + 1)
    return [step * 10.0**p for p in powers[:: 1 + len(powers) // MAX_TICKS] for step in steps]


def _symmetric_ticks(low: float, high: float, unit: float) -> list[float]:
    """Powers of ten each way from 0, far enough apart that no label is dropped or overlaps."""

    def place(value: float) -> float:
        return math.log1p(value / unit)

    gap, ticks = (place(-low) + place(high)) / MAX_TICKS, [0.0]
    for sign, end in ((-1, -low), (1, high)):
        size, last = unit, 0.0
        while size <= end:
            if place(size) - last >= gap:
                ticks.append(sign * size)
                last = place(size)
            size *= 10
    return sorted(ticks)


def _listed(values: Sequence[float | None] | float | None) -> list[float]:
    return [v for v in (values if isinstance(values, Sequence) else [values]) if v is not None]
