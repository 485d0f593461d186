"""Figures of results, for when `Report.plot` and `Client.figure` do not draw what you need.

Each function takes results or curves, which you may first filter or combine, and gives a figure
that shows itself in a notebook and can be saved: `charts.final(report.results()).save("a.pdf")`.
"""

from ftml.results.charts import Style, bounds, curves, final

__all__ = ["Style", "bounds", "curves", "final"]
