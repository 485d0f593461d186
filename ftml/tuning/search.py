"""What Optuna decides: which settings to try next, and which trials to stop.

Its study is rebuilt from the earlier trials for each round, so it keeps no state of its own.
"""

import copy
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import optuna
from optuna import distributions
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState, create_trial

from ftml import metrics
from ftml.errors import InputError
from ftml.runtime.progress import TrialProgress
from ftml.specs import Spec
from ftml.specs.ranges import Range
from ftml.tuning.rounds import score_name

# A trial goes on while it is among this best percentage of those that ran to their end.
KEPT_PERCENT = 25
RANDOM_TRIALS = 4, 10
"""The least and the most that are drawn at random, before a model of the scores proposes."""

Settings = dict[str, Any]


class _Ended(FrozenTrial):
    """Nothing changes it, so the deep copy that a study makes of each trial need not be deep."""

    def __deepcopy__(self, memo: object) -> FrozenTrial:
        return copy.copy(self)


class TrialSearch:
    """For a spec of one method, in the round that follows the `earlier` trials."""

    def __init__(self, spec: Spec, earlier: Sequence[TrialProgress]) -> None:
        assert spec.tune
        self._spec, self._tune, self._earlier = spec, spec.tune, earlier
        self._ranges = spec.ranges[spec.methods[0].label]
        self._space = {name: _distribution(own) for name, own in self._ranges.items()}
        self._sign = metrics.direction(score_name(spec))
        self._random = np.random.default_rng([spec.tune.split_seed, len(earlier)])
        with _quietly():
            sampler = optuna.samplers.TPESampler(
                seed=self._seed(),
                n_startup_trials=int(np.clip(spec.tune.trials // 4, *RANDOM_TRIALS)),
                multivariate=True,
                constant_liar=True,
            )
            direction = StudyDirection.MAXIMIZE if self._sign > 0 else StudyDirection.MINIMIZE
            self._study = optuna.create_study(sampler=sampler, direction=direction)
        self._study.add_trials(map(self._frozen, earlier))

    def propose(self, last: int) -> dict[int, Settings]:
        """The round's settings by number, up to the trial `last`.

        The very first are the method's defaults, if the ranges hold them. No settings are proposed
        twice while others are left.
        """
        tried = [self._parameters(trial.settings) for trial in self._earlier]
        if not tried and (defaults := self._defaults()):
            self._study.enqueue_trial(self._parameters(defaults))
        while len(tried) <= last:
            trial = self._study.ask(self._space)
            if trial.params in tried and (new := self._untried(tried)):
                self._study.tell(trial, state=TrialState.FAIL)
                self._study.enqueue_trial(new)
                trial = self._study.ask(self._space)
            tried.append(trial.params)
        return {n: self._settings(tried[n]) for n in range(len(self._earlier), last + 1)}

    def prunes(self, steps: Sequence[float]) -> bool:
        """Whether a trial with these scores so far should stop."""
        trial = create_trial(state=TrialState.RUNNING, intermediate_values=dict(enumerate(steps)))
        pruner = optuna.pruners.PercentilePruner(KEPT_PERCENT, n_startup_trials=1)
        return self._tune.prune and pruner.prune(self._study, trial)

    def _defaults(self) -> Settings | None:
        """They may depend on the data, and a plug-in's setting may have none."""
        untuned = self._spec.methods[0].model_dump(mode="json", exclude=set(self._ranges))
        try:
            method = self._spec.settled([untuned], [0]).methods[0].model_dump(mode="json")
        except InputError:
            return None
        defaults = {name: method[name] for name in self._ranges}
        return defaults if all(self._ranges[n].holds(v) for n, v in defaults.items()) else None

    def _seed(self) -> int:
        return int(self._random.integers(2**31))

    def _untried(self, tried: list[Settings]) -> Settings | None:
        size = math.prod(map(_size, self._ranges.values()))
        if len({tuple(own.values()) for own in tried}) >= size:
            return None
        sampler = optuna.samplers.RandomSampler(self._seed())
        running = create_trial(state=TrialState.RUNNING)
        for _ in range(1000):
            drawn = {
                name: sampler.sample_independent(self._study, running, name, own)
                for name, own in self._space.items()
            }
            if drawn not in tried:
                return drawn
        return None

    def _frozen(self, trial: TrialProgress) -> FrozenTrial:
        """A trial that failed counts as the worst, so that later ones keep away from it."""
        pruned, worst = trial.state == "pruned", -self._sign * math.inf
        frozen = create_trial(
            state=TrialState.PRUNED if pruned or trial.value is None else TrialState.COMPLETE,
            value=trial.value,
            params=self._parameters(trial.settings),
            distributions=self._space,
            intermediate_values={0: worst} if trial.error else dict(enumerate(trial.steps)),
        )
        frozen.__class__ = _Ended
        return frozen

    def _parameters(self, settings: Mapping[str, Any]) -> Settings:
        """A choice may be any JSON, so Optuna is given its index."""
        return {
            name: own.values.index(settings[name]) if own.kind == "choice" else settings[name]
            for name, own in self._ranges.items()
        }

    def _settings(self, parameters: Mapping[str, Any]) -> Settings:
        return {
            name: own.values[parameters[name]] if own.kind == "choice" else parameters[name]
            for name, own in self._ranges.items()
        }


def _distribution(own: Range) -> distributions.BaseDistribution:
    if own.kind == "choice":
        return distributions.CategoricalDistribution(range(len(own.values)))
    kind = distributions.IntDistribution if own.whole else distributions.FloatDistribution
    return kind(*own.values, log=own.kind == "loguniform")  # type: ignore[misc]


def _size(own: Range) -> float:
    if own.kind == "choice":
        return len(own.values)
    return own.values[1] - own.values[0] + 1 if own.whole else math.inf


@contextmanager
def _quietly() -> Iterator[None]:
    """Optuna's verbosity is global, and a notebook may have studies of its own."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        with warnings.catch_warnings(
            action="ignore", category=optuna.exceptions.ExperimentalWarning
        ):
            yield
    finally:
        optuna.logging.set_verbosity(verbosity)
