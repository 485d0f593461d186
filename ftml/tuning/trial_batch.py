"""Running a batch of one method's trials, each as a method of an ordinary spec."""

import math
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ftml.errors import BadCheckpoint, InputError
from ftml.runtime import tensorfile
from ftml.runtime.admission import admit
from ftml.runtime.engines import run_engine
from ftml.runtime.progress import Assignment, Progress, TrialProgress
from ftml.specs import Spec
from ftml.tuning.rounds import score_name
from ftml.tuning.search import TrialSearch

SEEDS_AT_ONCE = {"regret": 8, "fewshot": 1}
"""A trial may be pruned after so many seeds. Eight convex ones take about as long as one."""


@dataclass
class TrialsCheckpoint:
    """With the engine's own checkpoint, all that is needed to go on."""

    trials: list[TrialProgress]
    left: list[tuple[list[int], list[int]]]
    """What is still to be computed together: places in `trials`, and seeds."""
    scores: list[dict[str, float]] = field(default_factory=list)
    """For each trial, by seed."""

    def save(self, engine: Callable[[], bytes]) -> bytes:
        return tensorfile.pack(asdict(self), {"engine": np.frombuffer(engine(), np.uint8)})

    @classmethod
    def load(cls, checkpoint: bytes) -> tuple["TrialsCheckpoint", bytes]:
        header, arrays = tensorfile.unpack(checkpoint)
        trials = [TrialProgress(**trial) for trial in header["trials"]]
        return cls(trials, header["left"], header["scores"]), arrays["engine"].tobytes()


class TrialBatch:
    """The assigned trials of a spec's one method, a round at a time."""

    def __init__(
        self, spec: Spec, dataset: Path | None, device: str, assignment: Assignment
    ) -> None:
        assert spec.tune
        self.spec, self.dataset, self.device, self.assignment = spec, dataset, device, assignment
        self.seeds, self.metric = spec.tune.seeds, score_name(spec)
        self.at_once, self.at = spec.tune.at_once, TrialsCheckpoint([], [])

    def run(self, checkpoint: bytes | None) -> Iterator[Progress]:
        if checkpoint:
            self.at, inner = TrialsCheckpoint.load(checkpoint)
            self._enter_round_of(self.at.trials[-1].number)
            yield from self._finish_round(inner)
        while numbers := self.assignment.numbers[len(self.at.trials) :]:
            self._enter_round_of(numbers[0])
            self._propose([number for number in numbers if number in self.round])
            yield from self._finish_round(None)
        yield Progress(1.0, trials=self.at.trials)

    def _enter_round_of(self, number: int) -> None:
        first = number - number % self.at_once
        self.round = range(first, first + self.at_once)
        self.earlier = [*self.assignment.earlier, *(t for t in self.at.trials if t.number < first)]
        self.search = TrialSearch(self.spec, self.earlier)

    def _propose(self, numbers: list[int]) -> None:
        at, size = self.at, SEEDS_AT_ONCE[self.spec.kind]
        proposed, label = self.search.propose(max(numbers)), self.spec.methods[0].label
        trials = [TrialProgress(label, number, proposed[number], self.metric) for number in numbers]
        places = list(range(len(at.trials), len(at.trials) + len(trials)))
        at.trials += map(self._recalled, self._admitted(trials))
        at.scores += [{} for _ in trials]
        at.left = [(places, self.seeds[i : i + size]) for i in range(0, len(self.seeds), size)]

    def _finish_round(self, checkpoint: bytes | None) -> Iterator[Progress]:
        at = self.at
        while at.left:
            places, seeds = at.left[0]
            # The engine's checkpoint is for the methods that it began with.
            at.left[0] = places, seeds = places if checkpoint else self._running(places), seeds
            try:
                yield from self._compute(places, seeds, checkpoint)
            except (InputError, BadCheckpoint):
                raise
            except (ArithmeticError, ValueError) as error:
                # Such an error comes of the settings. Any other could come of the machine.
                if len(places) > 1:
                    at.left[1:1] = [([place], seeds) for place in places]
                else:
                    cause = f"{type(error).__name__}: {error}"
                    self._change(places[0], state="failed", error=cause)
            at.left, checkpoint = at.left[1:], None

    def _admitted(self, trials: list[TrialProgress]) -> list[TrialProgress]:
        """Settings that are each valid may be refused together."""
        try:
            admit(self._spec(trials, self.seeds), self.dataset)
        except InputError as error:
            if len(trials) == 1:
                return [replace(trials[0], state="failed", error=error.faults[0].cause)]
            return [self._admitted([trial])[0] for trial in trials]
        return trials

    def _recalled(self, trial: TrialProgress) -> TrialProgress:
        """Settings that were tried before have their result."""
        for earlier in self.earlier:
            if earlier.settings == trial.settings:
                return replace(earlier, number=trial.number, chosen=False, notes=[])
        return trial

    def _spec(self, trials: list[TrialProgress], seeds: list[int]) -> Spec:
        method = self.spec.methods[0].model_dump(mode="json")
        methods = [method | trial.settings | {"label": str(trial.number)} for trial in trials]
        return self.spec.settled(methods, seeds).as_trial()

    def _running(self, places: list[int]) -> list[int]:
        return [place for place in places if self.at.trials[place].state == "running"]

    def _change(self, place: int, **values: Any) -> None:
        self.at.trials[place] = replace(self.at.trials[place], **values)

    def _compute(
        self, places: list[int], seeds: list[int], checkpoint: bytes | None
    ) -> Iterator[Progress]:
        if not self._running(places):
            return
        at, before = self.at, len(self.earlier) - len(self.assignment.earlier)
        spec = self._spec([at.trials[place] for place in places], seeds)
        place_of = {str(at.trials[place].number): place for place in places}
        for progress in run_engine(spec, self.dataset, self.device, checkpoint):
            for chunk in progress.curves if seeds == self.seeds[:1] else ():
                for value in chunk.values[0].tolist() if chunk.metric == self.metric else ():
                    self._step(place_of[chunk.method], value)
            for outcome in progress.outcomes:
                score = outcome.metrics.get(self.metric.replace("validation_", "test_"))
                self._score(place_of[outcome.method], outcome.seed, score, outcome.error, seeds)
            share = (self.seeds.index(seeds[0]) + progress.fraction * len(seeds)) / len(self.seeds)
            done = (before + share * (len(at.trials) - before)) / len(self.assignment.numbers)
            save = progress.checkpoint and partial(at.save, progress.checkpoint)
            yield Progress(min(done, 0.999), checkpoint=save, trials=list(at.trials))
            if not self._running(places):
                return

    def _step(self, place: int, value: float) -> None:
        if self._running([place]):
            steps = [*self.at.trials[place].steps, value]
            self._change(
                place, steps=steps, state="pruned" if self.search.prunes(steps) else "running"
            )

    def _score(
        self, place: int, seed: int, score: float | None, error: str | None, seeds: list[int]
    ) -> None:
        if not self._running([place]):
            return
        if error or score is None or not math.isfinite(score):
            cause = error or f"seed {seed} has no finite `{self.metric}`"
            self._change(place, state="failed", error=cause)
            return
        scores = self.at.scores[place]
        scores[str(seed)] = score
        mean = math.fsum(value / len(scores) for value in scores.values())
        if len(scores) == len(self.seeds):
            self._change(place, state="succeeded", value=mean)
        elif all(str(own) in scores for own in seeds):
            self._step(place, mean)
