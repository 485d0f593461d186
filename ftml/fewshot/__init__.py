"""Few-shot learning with deep networks, and the classes from which a plug-in derives its own.

Where to look:

- `methods` and `networks` have the built-in ones, each in a file that reads like its paper.
- `method`, `network`, `functional`, `tasks`, `weights` and `state` are the interface that they use.
- `sources` and `episodes` draw tasks from pictures, sinusoids and tables.
- `plan` and `cost` check a spec against its data, without torch.
- `engine` runs a spec, a `seed_group` at a time, through `train` and `evaluation`.
- `library` has `meta_train`. `model`, `table_model` and `model_file` are what a run leaves.
- `fast` has the standard networks' derivatives. `replay` decides when `compile` turns a whole
  meta-iteration into machine code. A method needs to know of none of these.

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
