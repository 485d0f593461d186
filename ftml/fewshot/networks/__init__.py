"""The built-in networks."""

from ftml.fewshot.networks import convolutional, mlp, resnet

__all__ = ["convolutional", "mlp", "resnet"]
