"""The charts, each defined once as Vega-Lite for both the page and the file."""

from ftml.results.charts.final_scores import final
from ftml.results.charts.lines import bounds, curves
from ftml.results.charts.style import Style
from ftml.results.charts.trial_scores import trials

__all__ = ["Style", "bounds", "curves", "final", "trials"]
