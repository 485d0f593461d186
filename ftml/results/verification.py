"""Whether running an experiment again gave the same numbers."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ftml import metrics
from ftml.errors import InputError
from ftml.results.finals import Finals
from ftml.results.plain import aligned, line, plain
from ftml.results.source import ResultSource
from ftml.schemas import Resource, Trial

# Single precision rounds differently in batches of other sizes, and on other processors.
TOLERANCE = 1e-4
MAX_LISTED = 10

_Key = tuple[int, int, str]
_Curve = tuple[_Key, Sequence[int], NDArray[np.int64], NDArray[np.float64]]


class Discrepancy(Resource):
    """The largest difference in one metric, over its final values and its curves."""

    metric: str
    values: int
    """How many were compared."""
    unequal: int
    """How many are not the same to the last bit."""
    largest: float
    """As a share of the largest value that the method has of this metric at that point."""
    method: str | None = None
    point: dict[str, Any] | None = None
    seed: int | None = None


class Verification(Resource):
    agrees: bool
    """Every run ended the same way, and no difference is above the tolerance."""
    tolerance: float
    runs: int
    """Those that ended the first time, and so were compared."""
    metrics: list[Discrepancy]
    mismatches: list[str]
    """The runs that ended differently, and the values that only one side has."""
    changes: list[str]
    """What differs in the code and the hardware."""

    def __repr__(self) -> str:
        count, unequal = sum(m.values for m in self.metrics), [m for m in self.metrics if m.unequal]
        what = f"{metrics.counted(count, 'number')} of {metrics.counted(self.runs, 'run')}"
        if not self.agrees:
            lines = [f"The results differ. Compared: {what}, to within {self.tolerance:g}."]
        elif unequal:
            lines = [f"The results agree: all {what} are within {self.tolerance:g}."]
        else:
            lines = [f"The results agree: all {what} are identical."]
        if unequal:
            headers = "Metric", "Unequal", "Largest difference", "Where"
            rows = (
                (m.metric, f"{m.unequal:,} of {m.values:,}", f"{m.largest:.1e}", _run(m))
                for m in sorted(unequal, key=lambda m: -m.largest)
            )
            lines += ["", *map(line, aligned(headers, rows, (1, 2)))]
        lines += [f"Mismatch: {plain(text)}" for text in self.mismatches]
        return "\n".join(lines + [f"Changed: {plain(text)}" for text in self.changes])

    __str__ = __repr__


def verify(first: ResultSource, again: ResultSource, tolerance: float = TOLERANCE) -> Verification:
    """Compare every final value and every point of every curve, seed by seed, and the trials."""
    if (first.methods, first.points) != (again.methods, again.points):
        raise InputError("other", "has other methods or sweep points; `compare` takes such a one")
    check = _Check(first)
    runs = check.finals(first.finals(), again.finals())
    check.curves(_curves(first), _curves(again))
    check.trials(first.trials(), again.trials())
    found = [check.found[name] for name in metrics.ordered(check.found)]
    mismatches = [f"{text} ({metrics.counted(n, 'run')})" for text, n in check.odd.items()]
    if not runs:
        mismatches.append("no run had ended, so there is nothing to compare")
    return Verification(
        agrees=not mismatches and all(own.largest <= tolerance for own in found),
        tolerance=tolerance,
        runs=runs,
        metrics=found,
        mismatches=mismatches[:MAX_LISTED],
        changes=list(_changes(first.machines(), again.machines())),
    )


@dataclass
class _Check:
    source: ResultSource

    def __post_init__(self) -> None:
        self.found: dict[str, Discrepancy] = {}
        self.odd: Counter[str] = Counter()
        self._both: dict[tuple[int, str], set[int]] = defaultdict(set)

    def finals(self, first: Finals, again: Finals) -> int:
        count = 0
        for (point, label), own in first.runs.items():
            other = again.runs[point, label]
            count += len(own.succeeded) + len(own.errors)
            for seed in own.succeeded - other.succeeded:
                how = f"failed: {other.errors[seed]}" if seed in other.errors else "has not ended"
                self.odd[f"{label} succeeded, and now {how}"] += 1
            for seed in own.errors.keys() - other.errors.keys():
                how = "succeeds" if seed in other.succeeded else "has not ended"
                self.odd[f"{label} failed, and now {how}"] += 1
            both = self._both[point, label] = own.succeeded & other.succeeded
            # A later release may add a metric, but none may be lost.
            for name, values in own.values.items():
                theirs = other.values.get(name, {})
                seeds = self._shared(label, name, both & values.keys(), set(theirs))
                pair = np.array([[[side[seed]] for seed in seeds] for side in (values, theirs)])
                self._compare(point, label, name, seeds, *pair)
        return count

    def curves(self, first: Iterator[_Curve], again: Iterator[_Curve]) -> None:
        other = next(again, None)
        for key, seeds, x, values in first:
            while other and other[0] < key:
                other = next(again, None)
            point, label, name = key[0], self.source.methods[key[1]], key[2]
            found = other if other and other[0] == key and np.array_equal(other[2], x) else None
            own = self._both[point, label].intersection(seeds)
            shared = self._shared(label, f"the curve {name}", own, set(found[1] if found else ()))
            if found:
                ours = values[np.searchsorted(seeds, shared)]
                theirs = found[3][np.searchsorted(found[1], shared)]
                self._compare(point, label, name, shared, ours, theirs)

    def trials(self, first: Sequence[Trial], again: Sequence[Trial]) -> None:
        """Of the methods that had chosen their settings."""
        ours, theirs = _studies(first), _studies(again)
        numbers = {metrics.point_key(point): n for n, point in enumerate(self.source.points)}
        for (key, label), own in ours.items():
            if not any(trial.chosen for trial in own):
                continue
            point, other = numbers[key], theirs.get((key, label), [])
            if len(own) != len(other) or not all(map(_alike, own, other)):
                runs = len(self._both[point, label])
                self.odd[f"{label} was tuned through other trials, or to other settings"] += runs
                continue
            scores = [[[t.value for t in side if t.value is not None]] for side in (own, other)]
            self._compare(point, label, f"{own[0].metric} of trials", [None], *np.array(scores))

    def _shared(self, label: str, what: str, ours: set[int], theirs: set[int]) -> list[int]:
        if lost := len(ours - theirs):
            self.odd[f"{label} no longer has {what} as it was"] += lost
        return sorted(ours & theirs)

    def _compare(
        self, point: int, label: str, name: str, seeds: Sequence[int | None], ours: Any, theirs: Any
    ) -> None:
        if not seeds:
            return
        found = self.found.setdefault(
            name, Discrepancy(metric=name, values=0, unequal=0, largest=0)
        )
        gaps = np.abs(ours - theirs)
        found.values += gaps.size
        found.unequal += int(np.count_nonzero(gaps))
        share = gaps.max() and gaps.max() / max(np.abs(ours).max(), np.abs(theirs).max())
        if share > found.largest:
            found.largest, found.seed = float(share), seeds[gaps.max(1).argmax()]
            found.method, found.point = label, self.source.points[point]


def _studies(trials: Sequence[Trial]) -> dict[tuple[str, str], list[Trial]]:
    found = defaultdict(list)
    for trial in sorted(trials, key=lambda trial: trial.number):
        found[metrics.point_key(trial.point), trial.method].append(trial)
    return found


def _alike(one: Trial, other: Trial) -> bool:
    """But for their scores. Another machine may round a proposal's last digits differently."""
    ends = [(own.state, own.chosen, own.value is None, own.settings.keys()) for own in (one, other)]
    return ends[0] == ends[1] and all(
        math.isclose(a, b) if type(a) is type(b) is float else a == b
        for a, b in ((value, other.settings[name]) for name, value in one.settings.items())
    )


def _curves(source: ResultSource) -> Iterator[_Curve]:
    """Each curve whole, in order."""
    numbers = {repr(point): number for number, point in enumerate(source.points)}
    for key, stretches in itertools.groupby(
        (curve for curve in source.seed_curves() if not curve.partial),
        lambda own: (numbers[repr(own.point)], source.methods.index(own.method), own.metric),
    ):
        parts = list(stretches)
        x, values = np.hstack([own.x for own in parts]), np.hstack([own.values for own in parts])
        yield key, parts[0].seeds, x, values


def _changes(
    first: Sequence[Mapping[str, str]], again: Sequence[Mapping[str, str]]
) -> Iterator[str]:
    for name in dict.fromkeys(name for machine in (*first, *again) for name in machine):
        before, after = (
            ", ".join(sorted({own.get(name, "not recorded") for own in side})[:3])
            for side in (first, again)
        )
        if before and after and before != after:
            yield f"{name} was {before}, and is {after}"


def _run(found: Discrepancy) -> str:
    where = metrics.point_text(found.point or {})
    seed = "" if found.seed is None else f"seed {found.seed}"
    return ", ".join(filter(None, (found.method, where, seed)))
