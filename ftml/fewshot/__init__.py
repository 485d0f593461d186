"""Few-shot learning with deep networks, and the classes from which a plug-in derives its own.

Importing this package does not import torch. Its `torch` does so when it is first used.
"""

from ftml.fewshot import methods, networks
from ftml.fewshot.functional import Net
from ftml.fewshot.lazy import Tensor, torch
from ftml.fewshot.method import MetaLearner, Method
from ftml.fewshot.network import Footprint, Network
from ftml.fewshot.state import State
from ftml.fewshot.tasks import Support, Task, Tasks
from ftml.fewshot.weights import Weights

__all__ = [
    "Footprint",
    "MetaLearner",
    "Method",
    "Net",
    "Network",
    "State",
    "Support",
    "Task",
    "Tasks",
    "Tensor",
    "Weights",
    "methods",
    "networks",
    "torch",
]
