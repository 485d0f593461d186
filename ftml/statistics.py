"""Kept for the dashboard, which imports this name."""

from ftml.results.statistics import summarise

__all__ = ["summarise"]
