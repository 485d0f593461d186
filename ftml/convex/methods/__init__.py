"""The built-in methods, in the order in which they are listed to users."""

from ftml.convex.methods import fmrl, baselines, maml  # isort: skip

__all__ = ["baselines", "fmrl", "maml"]
