"""A spec laid against its data: each method's episodes, and every default that depends on them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from ftml.data.images.index import Split
from ftml.errors import InputError
from ftml.fewshot.episodes import Protocol, Source, Stream
from ftml.fewshot.method import MAX_STEPS, Method, Schedule
from ftml.fewshot.sources.interface import Data
from ftml.specs.fewshot import FewshotSpec


class Work(NamedTuple):
    """In passes of one example forwards and backwards, for one seed."""

    iteration: float
    episode: float
    total: float


@dataclass(frozen=True)
class Plan:
    """What one method does. It has a source for each split that it reads."""

    spec: FewshotSpec
    data: Data
    method: Method
    schedule: Schedule
    testing: Protocol
    sources: dict[Split, Source]
    notes: list[str]

    @property
    def held_in_training(self) -> int:
        """The most examples whose activations one task keeps at a time."""
        if (train := self.schedule.training) is None:
            return 0
        support, queries = train.ways * train.shots, train.ways * train.queries
        if not self.schedule.descends:
            return support + queries
        if self.schedule.second_order:
            return max(support, train.steps * train.batch) + queries
        return max(train.batch, queries)

    @property
    def held_at_test(self) -> int:
        test = self.testing
        together = test.ways * test.queries if self.spec.evaluate.transductive else 0
        return max(test.batch, test.ways * test.shots + 1, together)

    @property
    def validation_period(self) -> int:
        """Meta-iterations between validations, or 0 for none. The last is validated too."""
        if "validation" not in self.sources:
            return 0
        return self.spec.evaluate.every or max(100, self.schedule.iterations // 10)

    def episodes(self, split: Split) -> int:
        if split not in self.sources:
            return 0
        evaluate = self.spec.evaluate
        asked = evaluate.episodes if split == "test" else evaluate.validation_episodes
        return self.sources[split].count or asked

    @property
    def work(self) -> Work:
        test, train, schedule = self.testing, self.schedule.training, self.schedule

        def adapting(shape: Protocol) -> int:
            return shape.steps * shape.batch if schedule.descends else shape.ways * shape.shots

        alone = self.method.training_statistics or self.data.supply.kind != "pictures"
        beside = 1 if alone or self.spec.evaluate.transductive else test.ways * test.shots + 1
        episode = adapting(test) + test.ways * test.queries * beside / 3
        task = 0
        if train is not None:
            task = (4 if schedule.second_order else 1) * adapting(train)
            task += train.ways * train.queries
        validations = -(-max(1, schedule.iterations) // (self.validation_period or 1))
        episodes = validations * self.episodes("validation") + self.episodes("test")
        iteration = task * schedule.meta_batch
        return Work(iteration, episode, iteration * schedule.iterations + episode * episodes + 1)

    @cached_property
    def multiplications(self) -> float:
        """Roughly, in one seed's meta-iteration."""
        network = self.spec.network.footprint(self.data.inputs, self.data.outputs)
        return self.work.iteration * network.multiplications

    def resolved(self) -> dict[str, Any]:
        """What the settings that the spec left open came to."""
        evaluate, own = self.spec.evaluate, f"methods.{self.method.label}."
        found = {"steps": self.testing.steps, "batch": self.testing.batch}
        found |= {"every": self.validation_period} if self.validation_period else {}
        settings = {f"evaluate.{k}": v for k, v in found.items() if getattr(evaluate, k) is None}
        found = {"test_steps": self.testing.steps}
        if train := self.schedule.training:
            found |= {
                f"train_{name}": getattr(train, name) for name in ("ways", "shots", "queries")
            }
        settings |= {own + k: v for k, v in found.items() if getattr(self.method, k, 0) is None}
        return self.data.resolved() | settings


def make_plan(spec: FewshotSpec, data: Data, position: int) -> Plan:
    """For one method. Raises `InputError` where it asks for more than the data has."""
    method, where, evaluate = spec.methods[position], f"methods.{position}", spec.evaluate
    try:
        schedule = method.schedule(data.supply)
    except InputError as error:
        raise InputError(f"{where}.{error.faults[0].field}", error.faults[0].cause) from None
    choices = getattr(method, "test_steps", None), evaluate.steps, schedule.test_steps
    steps = next(n for n in choices if n is not None) if spec.data.shots else 0
    batch, ways = evaluate.batch or schedule.test_batch, data.supply.ways
    training, testing = (
        schedule.training,
        Protocol(ways, spec.data.shots, evaluate.queries, steps, batch),
    )
    least = 2 if data.supply.kind == "pictures" else 1
    for shape in filter(None, (training, testing)):
        if shape.steps not in range(MAX_STEPS + 1) or (shape.steps and shape.batch < least):
            cause = f"must take 0 to {MAX_STEPS:,} steps, each on at least {least} examples"
            raise InputError(where, cause)

    plan = Plan(spec, data, method, schedule, testing, {}, [])

    def open_source(use: Split, split: Split, protocol: Protocol, field: str) -> None:
        stream = Stream[split.upper()]
        plan.sources[use] = data.source(split, protocol, stream, field, plan.notes)

    if evaluate.episodes and spec.scored_on == "test":
        open_source("test", "test", testing, "data.shots")
    if training is not None:
        explicit = getattr(method, "train_shots", None)
        open_source(
            "train", "train", training, f"{where}.train_shots" if explicit else "data.shots"
        )
    needed = spec.tune or spec.scored_on != "test" or not evaluate.episodes
    if not (needed or evaluate.validation_episodes):
        return plan
    if lack := data.unvalidated(testing):
        if needed:
            raise InputError(*lack)
        if data.supply.kind == "pictures" and training is not None:
            plan.notes.append("Too few classes are left for a validation curve.")
        return plan
    open_source("validation", "validation", testing, "data.shots")
    if evaluate.episodes and spec.scored_on != "test":
        plan.sources["test"] = plan.sources["validation"]
    if not evaluate.validation_episodes:
        del plan.sources["validation"]
    return plan


def make_plans(spec: FewshotSpec, data: Data) -> list[Plan]:
    return [make_plan(spec, data, position) for position in range(len(spec.methods))]
