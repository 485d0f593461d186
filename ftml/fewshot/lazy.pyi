import torch
from torch import Tensor

__all__ = ["Tensor", "torch"]
