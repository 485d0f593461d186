"""One method's runs for some seeds, computed side by side from the first iteration to the test."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ftml.data.images.index import Split
from ftml.errors import BadCheckpoint
from ftml.fewshot.building import build, calling
from ftml.fewshot.compile.program import CompiledFunction
from ftml.fewshot.episodes import Episodes, Place, noise, scaled
from ftml.fewshot.evaluation import EpisodeSums, Learned
from ftml.fewshot.functional import Mode
from ftml.fewshot.plan import Plan
from ftml.fewshot.released import upgraded_checkpoint
from ftml.fewshot.replay import compiles_episodes
from ftml.fewshot.state import public
from ftml.fewshot.train import Trainer, of_seed
from ftml.runtime.progress import CurveChunk

# Reading a metric waits for the device, so the metrics of so many steps are read together.
UNREAD_STEPS = 16
STATISTICS_EXAMPLES = 256
QUERY_FLOATS = 2**24


@dataclass
class Position:
    """With the method's state, all that a checkpoint holds.

    `scored` episodes of the validation or test under way have added up to `scores`, by seed, and
    the last whole validation to `validation`. `errors` is None for a seed that has not diverged.
    """

    errors: list[str | None]
    iteration: int = 0
    validated: int = 0
    scored: int = 0
    scores: list[Sequence[float]] = field(default_factory=list)
    validation: list[Sequence[float]] = field(default_factory=list)
    work: float = 0.0


class SeedGroup:
    """Trains, validates and tests one method under several seeds.

    Whenever `run` yields, the state, the position and the curves not yet taken agree, so a
    checkpoint can be saved.
    """

    def __init__(self, plan: Plan, seeds: Sequence[int], device: torch.device) -> None:
        spec, data = plan.spec, plan.data
        self.plan, self.seeds, self.work = plan, seeds, plan.work
        self.place = Place(device, torch.float64 if spec.precision == "float64" else torch.float32)
        settings = self.place, spec.precision, data.sample(self.place), plan.schedule.second_order
        self.nets = [build(spec.network, data.inputs, data.outputs, s, *settings) for s in seeds]
        for net in self.nets if "train" in plan.sources else ():
            net.classes = plan.sources["train"].variants
        self.trainer = Trainer(plan, self.nets, seeds)
        self.state = self.trainer.start()
        self.position = Position(errors=[None] * len(seeds))
        self._points: defaultdict[tuple[str, int], list[tuple[int, float]]] = defaultdict(list)
        self._unread: list[tuple[int, Tensor, dict[str, Tensor]]] = []
        self._learned: dict[int, Learned] = {}
        pays = compiles_episodes(plan, self.nets[0]) and not self.trainer.guarded
        self._compiled: dict[Hashable, CompiledFunction] | None = {} if pays else None

    def run(self) -> Iterator[None]:
        at, period = self.position, self.plan.validation_period
        while not all(at.errors):
            last = at.iteration == self.plan.schedule.iterations
            due = at.validated < at.iteration or (last and not at.validation)
            if period and due and (last or at.iteration % period == 0):
                yield from self._validate()
            if last:
                self._read()
                yield from self._score("test")
                return
            left = self.plan.schedule.iterations - at.iteration
            self._train(min(left, period - at.iteration % period) if period else left)
            yield

    def learned(self, row: int) -> Learned:
        if row not in self._learned:
            state = of_seed(public(self.state), row)
            statistics = self._statistics(row) if self.plan.method.training_statistics else {}
            self._learned[row] = Learned(
                self.plan.method, self.nets[row], state, statistics, self._compiled
            )
        return self._learned[row]

    def metrics(self, row: int) -> dict[str, float]:
        at, metrics = self.position, dict[str, float]()
        # A trial's test episodes are of the validation tasks already.
        if at.validation and at.validation[row][0] > 0 and not self.plan.spec.is_trial:
            metrics |= self._named("validation", EpisodeSums(*at.validation[row]))
        if at.scored:
            score = EpisodeSums(*at.scores[row])
            metrics |= self._named("test", score)
            if (interval := score.interval) is not None:
                metrics[f"test_{self._merit}_ci"] = interval * self.plan.data.unit**2
        return metrics

    def take_curves(self) -> list[CurveChunk]:
        self._read()
        chunks = []
        for (metric, seed), points in self._points.items():
            x, values = zip(*points, strict=True)
            label = self.plan.method.label
            chunks.append(CurveChunk(label, metric, [seed], np.array(x), np.array([values])))
        self._points.clear()
        return chunks

    def save(self) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
        self._read()
        arrays = {name: value.cpu().numpy() for name, value in self.state.items()}
        mode, natively = int(self.trainer.mode), self.trainer.replay.natively
        own = {"names": list(arrays), "mode": mode, "natively": natively}
        return dataclasses.asdict(self.position) | own, arrays

    def restore(self, position: dict[str, Any], arrays: dict[str, NDArray[Any]]) -> None:
        if "mode" not in position:
            position, arrays = upgraded_checkpoint(self.plan.method, position, arrays)
        if arrays["phi"].shape != self.state["phi"].shape:
            raise BadCheckpoint("the weights in its checkpoint do not fit the network")
        # A state may have grown since it began, and the file does not keep the order of its names.
        names, self.trainer.mode = position.pop("names"), Mode(position.pop("mode"))
        self.trainer.replay.natively &= position.pop("natively", True)
        self.position = Position(**position)
        self.state = {name: torch.tensor(arrays[name], device=self.place.device) for name in names}

    @property
    def _merit(self) -> str:
        return "mse" if self.plan.data.supply.regresses else "accuracy"

    def _named(self, split: Split, score: EpisodeSums) -> dict[str, float]:
        data = self.plan.data
        found = {self._merit: score.mean * data.unit**2}
        if not data.supply.regresses:
            found["loss"] = score.loss / max(score.n - score.unseen, 1)
        elif data.supply.kind == "table":
            found["rmse"] = math.sqrt(found["mse"])
        return {f"{split}_{name}": value for name, value in found.items()}

    def _train(self, most: int) -> None:
        at, tasks = self.position, self.plan.schedule.meta_batch
        count = min(most, self.trainer.at_once(self.state, at.iteration))
        numbers = range(at.iteration, at.iteration + count)
        drawn = self.plan.sources["train"].draw(self.seeds, numbers, tasks, self.place)
        episodes = Episodes(*(part.unflatten(1, (count, tasks)) for part in drawn))
        self.state, curves, sums = self.trainer.steps(self.state, episodes, at.iteration)
        self._unread.append((at.iteration + 1, sums, curves))
        self._learned.clear()
        at.iteration += count
        at.work += count * self.work.iteration
        if len(self._unread) == UNREAD_STEPS:
            self._read()

    def _read(self) -> None:
        """Add each seed's points to its curves, up to the iteration at which it diverged."""
        for first, sums, curves in self._unread:
            listed = {metric: values.tolist() for metric, values in curves.items()}
            for row, finite in enumerate(sums.isfinite().tolist()):
                if self.position.errors[row]:
                    continue
                count = [*finite, False].index(False)
                if count < len(finite):
                    self._fail(row, f"at meta-iteration {first + count}")
                for metric, values in listed.items() if count else ():
                    self._points[metric, self.seeds[row]] += enumerate(values[row][:count], first)
        self._unread.clear()

    def _statistics(self, row: int) -> dict[str, Tensor]:
        """What batch norm finds under φ in the examples of the seed's first training tasks."""
        net, source = self.nets[row].using(Mode.IN_TURN), self.plan.sources.get("train")
        if source is None:
            return {}
        tasks = -(-STATISTICS_EXAMPLES // (source.protocol.ways * source.protocol.shots))
        x = source.draw([self.seeds[row]], [0], tasks, self.place).x.flatten(0, 2)
        x = scaled(x[: min(STATISTICS_EXAMPLES, max(32, 32 * net.rows()))], net.dtype)
        with calling(net, 0, self.trainer.guarded):
            return net.measure(net.first.like(self.state["phi"][row]), x)

    def _validate(self) -> Iterator[None]:
        at = self.position
        self._read()
        yield from self._score("validation")
        if all(at.errors):
            return
        if at.validated < at.iteration:
            for seed, own, error in zip(self.seeds, at.scores, at.errors, strict=True):
                found = {} if error or own[0] < 0 else self._named("validation", EpisodeSums(*own))
                for metric in sorted(found.keys() - {"validation_loss"}):
                    self._points[metric, seed].append((at.iteration, found[metric]))
        at.validation, at.validated, at.scored = at.scores, at.iteration, 0
        yield

    def _score(self, split: Split) -> Iterator[None]:
        at, plan, episodes = self.position, self.plan, self.plan.episodes(split)
        if not episodes:
            return
        source, held, shared = plan.sources[split], plan.held_at_test, plan.spec.episode_seed
        queries = source.protocol.ways * source.protocol.queries * math.prod(plan.data.inputs)
        width = max(1, min(self.nets[0].width(held), QUERY_FLOATS // queries))
        final = split == "test" or "test" not in plan.sources
        final &= at.iteration == plan.schedule.iterations
        if not at.scored:
            at.scores = [EpisodeSums() for _ in self.seeds]
        while at.scored < episodes and not all(at.errors):
            numbers = range(at.scored, min(at.scored + width, episodes))
            for row, seed in enumerate(self.seeds):
                if at.errors[row] or at.scores[row][0] < 0:
                    continue
                drawn = source.draw([seed if shared is None else shared], numbers, 1, self.place)
                own = noise(seed, source.stream, at.scored)
                outputs = self.learned(row).outputs(
                    drawn.at(0), held, plan.spec.evaluate.transductive, own
                )
                score = EpisodeSums(*at.scores[row]).adding(outputs, drawn.query_y[0])
                if final and not math.isfinite(sum(score)):
                    self._fail(row, f"while adapting to a {split} episode")
                # Early in training a validation may diverge, and then it has no point.
                at.scores[row] = score if math.isfinite(sum(score)) else EpisodeSums(episodes=-1)
            at.scored = numbers.stop
            at.work += len(numbers) * self.work.episode
            yield

    def _fail(self, row: int, when: str) -> None:
        cause = f"diverged {when}: the loss or weights are not finite; lower the rate"
        self.position.errors[row] = self.position.errors[row] or cause
