"""The built-in methods, in the order in which they are listed to users."""

from ftml.fewshot.methods import reptile, maml, fmrl, aruba  # isort: skip
from ftml.fewshot.methods import protonet, anil, meta_sgd, finetune, scratch  # isort: skip

__all__ = [
    "anil",
    "aruba",
    "finetune",
    "fmrl",
    "maml",
    "meta_sgd",
    "protonet",
    "reptile",
    "scratch",
]
