"""`kind: fewshot`: meta-training a deep network on a data set of pictures."""

from typing import Literal

from ftml.specs.base import BaseSpec


class FewshotSpec(BaseSpec):
    kind: Literal["fewshot"]
