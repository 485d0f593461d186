"""The built-in networks. The other modules here are their fast path, and import torch."""

from ftml.fewshot.networks import convolutional

__all__ = ["convolutional"]
