"""The built-in methods, in the order in which they are listed to users."""

from ftml.convex.methods import fmrl, baselines, maml, auto, adagrad, aruba  # isort: skip

__all__ = ["adagrad", "aruba", "auto", "baselines", "fmrl", "maml"]
