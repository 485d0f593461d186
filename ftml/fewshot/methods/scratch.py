"""The baseline that learns nothing across tasks."""

from typing import ClassVar, Literal

from ftml.fewshot.method import Defaults, Schedule, Supply
from ftml.fewshot.methods.descent import USUAL_TEST_STEPS, Optimising


class Scratch(Optimising):
    """No meta-training: each test episode is learned from a random network."""

    type: Literal["scratch"]
    defaults: ClassVar[Defaults] = {"sinusoid": {"inner_lr": 0.01}}

    def schedule(self, data: Supply) -> Schedule:
        return Schedule(USUAL_TEST_STEPS, data.ways * data.shots)
