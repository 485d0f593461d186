"""One method's runs for some seeds, computed side by side from the first iteration to the test."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ftml.data.images_index import Split
from ftml.fewshot.descent import BatchedTrainer, Descent
from ftml.fewshot.episodes import Bank, Source, Stream
from ftml.fewshot.evaluation import score
from ftml.fewshot.plain import Plain, PlainTrainer
from ftml.fewshot.plan import Course
from ftml.fewshot.steps import Steps
from ftml.progress import CurveChunk
from ftml.specs.fewshot import FewshotEvaluate

# Reading a metric waits for the device, so the metrics of so many iterations are read together.
UNREAD_ITERATIONS = 16


@dataclass
class Position:
    """With the method's state, all that a checkpoint holds.

    `scored` episodes of the validation or test under way have added up to `scores`, by seed.
    `errors` is None for a seed that has not diverged.
    """

    errors: list[str | None]
    iteration: int = 0
    validated: int = 0
    scored: int = 0
    scores: list[list[float]] = field(default_factory=list)
    work: float = 0.0
    validation: list[list[float]] = field(default_factory=list)


class Cohort:
    """Whenever `run` yields, the state, the position and the curves not yet taken agree."""

    def __init__(
        self,
        course: Course,
        evaluate: FewshotEvaluate,
        bank: Bank,
        rotations: bool,
        trainer: BatchedTrainer | PlainTrainer,
        seeds: Sequence[int],
        episode_seed: int | None,
    ) -> None:
        self.course, self.evaluate, self.bank, self.rotations = course, evaluate, bank, rotations
        self.trainer, self.seeds, self.state = trainer, seeds, trainer.initial()
        self.position = Position(errors=[None] * len(seeds))
        self.episode_seed = episode_seed
        self.work = course.work(evaluate)
        self._points: defaultdict[tuple[str, int], list[tuple[int, float]]] = defaultdict(list)
        self._unread: list[tuple[Tensor, dict[str, Tensor]]] = []

    def run(self) -> Steps[None]:
        course, at = self.course, self.position
        period = course.validation_period(self.evaluate)
        training = None
        if (shape := course.schedule.training) is not None:
            classes = self._classes("train")
            training = Source(self.bank, classes, shape, Stream.TRAIN, self.rotations)
        while not all(at.errors):
            last = at.iteration == course.schedule.iterations
            due = at.validated < at.iteration or (training is None and not at.validation)
            if period and (last or at.iteration % period == 0) and due:
                yield from self._validate()
            if training is None or last:
                if self.evaluate.episodes:
                    yield from self._score("test", Stream.TEST, self.evaluate.episodes)
                return
            yield from self._train(training)

    def learned(self) -> Descent | Plain:
        return self.trainer.learned(self.state, self.position.iteration)

    def test_metrics(self, row: int) -> dict[str, float]:
        at, metrics = self.position, {"transductive": float(self.evaluate.transductive)}
        if at.validation:
            metrics["validation_accuracy"], metrics["validation_loss"] = at.validation[row]
        if at.scored:
            metrics["test_accuracy"], metrics["test_loss"] = (t / at.scored for t in at.scores[row])
        return metrics

    def take_curves(self) -> list[CurveChunk]:
        self._read()
        chunks = []
        for (metric, seed), points in self._points.items():
            x, values = zip(*points, strict=True)
            label = self.course.method.label
            chunks.append(CurveChunk(label, metric, [seed], np.array(x), np.array([values])))
        self._points.clear()
        return chunks

    def save(self) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
        self._read()
        arrays = {name: value.cpu().numpy() for name, value in self.state.items()}
        return dataclasses.asdict(self.position) | {"names": list(arrays)}, arrays

    def restore(self, position: dict[str, Any], arrays: dict[str, NDArray[Any]]) -> None:
        # A state may have grown since it began, and the file does not keep the order of its names.
        names, device = position.pop("names", self.state), self.bank.inputs.device
        self.position = Position(**position)
        self.state = {name: torch.tensor(arrays[name], device=device) for name in names}

    def _classes(self, split: Split) -> NDArray[np.int64]:
        return np.array(self.course.classes[split])

    def _train(self, source: Source) -> Steps[None]:
        at = self.position
        episodes = source.draw(self.seeds, [at.iteration], self.course.schedule.meta_batch)
        step = self.trainer.step(self.state, at.iteration, episodes, source.fetch)
        self.state, metrics = yield from step
        at.iteration += 1
        at.work += self.work.iteration
        watched = [*self.state.values(), *metrics.values()]
        totals = [value.reshape(len(self.seeds), -1).sum(1) for value in watched]
        self._unread.append((torch.stack(totals).sum(0), metrics))
        if len(self._unread) == UNREAD_ITERATIONS:
            self._read()

    def _read(self) -> None:
        first = self.position.iteration - len(self._unread) + 1
        for iteration, (totals, metrics) in enumerate(self._unread, first):
            self._fail(totals.tolist(), f"at meta-iteration {iteration}")
            for metric, values in metrics.items():
                self._record(metric, iteration, values.tolist())
        self._unread.clear()

    def _validate(self) -> Steps[None]:
        at, episodes = self.position, self.evaluate.validation_episodes
        yield from self._score("validation", Stream.VALIDATION, episodes)
        at.validation = [[total / episodes for total in totals] for totals in at.scores]
        if at.iteration:
            self._record("validation_accuracy", at.iteration, [own[0] for own in at.validation])
        at.validated, at.scored = at.iteration, 0
        yield

    def _score(self, split: Split, stream: Stream, episodes: int) -> Steps[None]:
        self._read()
        at, shape, learned = self.position, self.course.testing, self.learned()
        source = Source(self.bank, self._classes(split), shape, stream)
        inputs = max(shape.batch, shape.ways * shape.queries)
        width = max(1, learned.width(inputs) // len(self.seeds))
        # Parts of one size, as far as they can be, so that a GPU replays one recording.
        width = math.ceil(episodes / math.ceil(episodes / width))
        shared = self.episode_seed
        seeds = self.seeds if shared is None else [shared] * len(self.seeds)
        if not at.scored:
            at.scores = [[0.0, 0.0] for _ in self.seeds]
        while at.scored < episodes and not all(at.errors):
            numbers = range(at.scored, min(at.scored + width, episodes))
            scores = yield from score(learned, source, seeds, numbers, self.evaluate.transductive)
            scores = scores.cpu() + torch.tensor(at.scores, dtype=torch.float64)
            if split == "test":
                self._fail(scores.sum(1).tolist(), "while adapting to a test episode")
            at.scores = scores.nan_to_num(0, 0, 0).tolist()
            at.scored = numbers.stop
            at.work += len(numbers) * self.work.episode
            yield

    def _fail(self, values: list[float], when: str) -> None:
        errors = self.position.errors
        for row, value in enumerate(values):
            if not math.isfinite(value) and errors[row] is None:
                errors[row] = f"diverged {when}: the loss or weights are not finite; lower the rate"

    def _record(self, metric: str, iteration: int, values: list[float]) -> None:
        for seed, value, error in zip(self.seeds, values, self.position.errors, strict=True):
            if error is None:
                self._points[metric, seed].append((iteration, value))
