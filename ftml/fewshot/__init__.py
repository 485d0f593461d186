"""Few-shot learning with deep networks, and the classes from which a plug-in derives its own.

Importing this package does not import torch. Its `torch` does so when it is first used.
"""

from ftml.fewshot import methods, networks
from ftml.fewshot.lazy import Tensor, torch
from ftml.fewshot.method import MetaLearner, Method, State, Support, Task
from ftml.fewshot.network import Footprint, Net, Network, Weights

__all__ = [
    "Footprint",
    "MetaLearner",
    "Method",
    "Net",
    "Network",
    "State",
    "Support",
    "Task",
    "Tensor",
    "Weights",
    "methods",
    "networks",
    "torch",
]
