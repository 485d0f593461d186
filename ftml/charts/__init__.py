"""The charts, each defined once as Vega-Lite for both the page and the file."""

from ftml.charts.finals import final
from ftml.charts.lines import bounds, curves
from ftml.charts.style import Style

__all__ = ["Style", "bounds", "curves", "final"]
