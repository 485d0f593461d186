"""Figures of results: `charts.final(report.results()).save("figure.pdf")`."""

from ftml.results.charts import Style, bounds, curves, final

__all__ = ["Style", "bounds", "curves", "final"]
