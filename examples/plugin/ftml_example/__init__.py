"""An example of each kind of plug-in. Defining a class is all that it takes to register it."""

from ftml_example import convex, deep, fal, pretrained

__all__ = ["convex", "deep", "fal", "pretrained"]
