"""The built-in methods, in the order in which they are listed to users."""

from ftml.fewshot.methods import reptile, maml, fmrl, aruba, scratch  # isort: skip

__all__ = ["aruba", "fmrl", "maml", "reptile", "scratch"]
