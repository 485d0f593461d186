"""One experiment minus another: seed by seed where their tasks are the same, else mean by mean."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ftml import metrics
from ftml.errors import InputError
from ftml.results import ranking
from ftml.results.finals import Point, Seeds, paired, require_methods
from ftml.results.pairing import (
    Settings,
    changed_tasks,
    differing,
    is_deep_table,
    same_units,
    settings_at,
)
from ftml.results.source import ResultSource, names
from ftml.results.statistics import rounding_of, summarise, unpaired, varies
from ftml.results.table_cells import BLANK, ResultRow
from ftml.results.text_table import ResultTable
from ftml.schemas import Resource, Result, Results

MAX_MATCHES = 1000
MAX_LISTED = 8


class Difference(Result):
    """A method's mean minus that of a method of the other experiment.

    `n` counts the pairs, or else the seeds of the side that has fewer.
    """

    other_method: str
    other_point: dict[str, Any]
    sides: tuple[Result, Result]
    """The two means, over the seeds that the difference rests on."""
    paired: bool
    """If not, the interval is Welch's."""
    same_tasks: bool
    """Whether a seed means the same tasks in both experiments."""
    same_units: bool
    """Whether both measure the metric with the same loss and scaling."""


class Comparison(Resource):
    items: list[Difference]
    notes: list[str]
    """What differs between the two, and what could not be compared."""


class Match(NamedTuple):
    """A point of each experiment, by number, that agree in every setting that both sweep."""

    ours: int
    theirs: int


def matches(ours: Sequence[Point], theirs: Sequence[Point]) -> list[Match]:
    shared = [path for path in ours[0] if path in theirs[0]]

    def key(point: Point) -> str:
        return metrics.point_text({path: point[path] for path in shared})

    partners = defaultdict(list)
    for number, point in enumerate(theirs):
        partners[key(point)].append(number)
    if sum(len(partners[key(point)]) for point in ours) > MAX_MATCHES:
        raise InputError("other", f"the sweeps give more than {MAX_MATCHES:,} pairs of points")
    found = [Match(i, j) for i, point in enumerate(ours) for j in partners[key(point)]]
    if not found:
        raise InputError("other", f"the sweeps have no value of {', '.join(shared)} in common")
    return found


class Pairing:
    """Which runs of `ours` face which of `theirs`.

    A method faces the one with its label. With a `baseline`, or where no label is shared, every
    method faces that one method of `theirs`, by default its first.
    """

    def __init__(
        self,
        ours: ResultSource,
        theirs: ResultSource,
        baseline: str | None = None,
        methods: Sequence[str] = (),
        point: int | None = None,
    ) -> None:
        self._settings = settings_at(ours), settings_at(theirs)
        has_table = any(is_deep_table(own[0]) for own in self._settings)
        if ours.document["kind"] != theirs.document["kind"] and not has_table:
            kinds = f"`{theirs.document['kind']}`, and not `{ours.document['kind']}`"
            raise InputError("other", f"is of the kind {kinds}")
        require_methods(ours.methods, "method", methods)
        require_methods(theirs.methods, "baseline", [baseline] if baseline else [])
        self.ours, self.theirs, self.names = ours, theirs, names(ours, theirs)
        if baseline is None and not {*ours.methods} & {*theirs.methods}:
            baseline = theirs.methods[0]
        self.rivals = {
            label: baseline or label
            for label in ours.methods
            if (baseline or label in theirs.methods) and (not methods or label in methods)
        }
        self._whole = not methods and point is None and baseline is None
        self.matches = [m for m in matches(ours.points, theirs.points) if point in (None, m.ours)]
        self._rounding = max(rounding_of(ours.document), rounding_of(theirs.document))
        self._changed = {match: changed_tasks(*self._specs(match)) for match in self.matches}

    def _specs(self, match: Match) -> tuple[Settings, Settings]:
        return self._settings[0][match.ours], self._settings[1][match.theirs]

    def shared_metric(self, asked: str | None) -> str:
        ours, theirs = self.ours.final_metrics(), self.theirs.final_metrics()
        if ours and theirs and not {*ours} & {*theirs}:
            raise InputError("other", "the two experiments have no metric in common")
        return metrics.choose({*ours} & {*theirs}, asked)

    def compare(self, metric: str | None = None) -> Comparison:
        """For one metric, or for all that both have."""
        self.shared_metric(metric)
        own, other = self.ours.finals(metric), self.theirs.finals(metric)
        items = [
            difference
            for match in self.matches
            for label, rival in self.rivals.items()
            for difference in self._differences(
                match, label, own.runs[match.ours, label], other.runs[match.theirs, rival]
            )
        ]
        return Comparison(items=items, notes=self.notes())

    def _differences(
        self, match: Match, label: str, own: Seeds, other: Seeds
    ) -> Iterator[Difference]:
        same = not self._changed[match]
        for name in sorted(own.values.keys() & other.values.keys()):
            ours, theirs = own.values[name], other.values[name]
            values, is_random = paired(ours, theirs, self._rounding)
            is_paired = same and len(values) >= min(2, len(ours), len(theirs))
            if is_paired:
                shared = sorted(ours.keys() & theirs.keys())
                ours, theirs = ({seed: side[seed] for seed in shared} for side in (ours, theirs))
                summary = summarise(values).only_where(is_random)
                failed = len(own.errors | other.errors)
            else:
                summary = unpaired([*ours.values()], [*theirs.values()], self._rounding)
                failed = len(own.errors) + len(other.errors)
            here, there = self.ours.points[match.ours], self.theirs.points[match.theirs]
            yield Difference(
                **summary.plain(),
                method=label,
                point=here,
                metric=name,
                failed=failed,
                other_method=self.rivals[label],
                other_point=there,
                sides=(
                    self._mean(label, here, name, ours, own),
                    self._mean(self.rivals[label], there, name, theirs, other),
                ),
                paired=is_paired,
                same_tasks=same,
                same_units=same_units(*self._specs(match), name),
            )

    def _mean(
        self, label: str, point: Point, metric: str, by_seed: Mapping[int, float], runs: Seeds
    ) -> Result:
        values = list(by_seed.values())
        summary = summarise(values).only_where(varies(values, self._rounding)).plain()
        return Result(**summary, method=label, point=point, metric=metric, failed=len(runs.errors))

    def notes(self) -> list[str]:
        """What differs, and what is left out."""
        notes = []
        if changed := dict.fromkeys(path for paths in self._changed.values() for path in paths):
            where = "" if all(self._changed.values()) else " at some points"
            causes = _listed([*changed])
            notes.append(f"The tasks differ{where}, through {causes}, so seeds are not paired.")
        if "tune" in changed:
            notes.append("`tune: {trials: 0}` gives an untuned spec the tasks of a tuned one.")
        found: dict[str, set[str]] = defaultdict(set)
        for match in self.matches:
            for path, values in differing(*self._specs(match), self.rivals):
                found[path].add(" against ".join(map(_brief, values)))
        if found:
            parts = [f"{p} ({v.pop()})" if len(v) == 1 else p for p, v in found.items()]
            notes.append(f"The specs differ in {_listed(parts)}.")
        if len({m.get("source") for s in (self.ours, self.theirs) for m in s.machines()}) > 1:
            notes.append("The runs were not all computed by the same code of ftml.")
        for side, source in enumerate((self.ours, self.theirs) if self._whole else ()):
            met = {match[side] for match in self.matches}
            alone = [label for label in source.methods if label not in self.rivals]
            alone += [metrics.point_text(p) for i, p in enumerate(source.points) if i not in met]
            if alone:
                notes.append(f"Only {self.names[side]} has {_listed(alone)}.")
        return notes

    def table(self, metric: str | None = None) -> ResultTable:
        """Both sides' means, with their difference and a verdict."""
        metric = self.shared_metric(metric)
        comparison = self.compare(metric)
        sides = [source.finals(metric).results() for source in (self.ours, self.theirs)]
        differences = {
            (metrics.point_key(d.point), metrics.point_key(d.other_point), d.method): d
            for d in comparison.items
        }
        paths = [*self.ours.points[0] | self.theirs.points[0]]
        rows, concerned = [], list[Result]()
        for match in self.matches:
            points = self.ours.points[match.ours], self.theirs.points[match.theirs]
            here, there = map(metrics.point_key, points)
            for label, rival in self.rivals.items():
                difference = differences.get((here, there, label))
                means = difference.sides if difference else (None, None)
                places = ranking.places(filter(None, means))
                cells = [
                    *(metrics.swept_text((points[1] | points[0])[path]) for path in paths),
                    label if label == rival else f"{label} against {rival}",
                    *(ranking.interval(mean, places) if mean else BLANK for mean in means),
                    *_cells(difference, places),
                ]
                failed = sum(mean.failed for mean in means if mean)
                rows.append(
                    ResultRow(
                        point=match.ours, method=label, cells=cells, best=False, failed=failed
                    )
                )
                concerned += filter(None, means)
        splits = [tally.split for side in sides for tally in side.tallies]
        title = metrics.final_title(metric, ranking.split_of(splits))
        sealed = all(
            metrics.sealed_at(source.document, source.points[number])
            for match in self.matches
            for source, number in zip((self.ours, self.theirs), match, strict=True)
        )
        return ResultTable(
            metric=metric,
            caption=_caption(title, metric, self.names, comparison.items, concerned, sealed),
            headers=[*paths, "Method", *self.names, "Difference", "Pairs", "Verdict"],
            metrics=[None] * (len(paths) + 1) + [metric, metric, None, None, None],
            settings=len(paths),
            numeric=[*range(len(paths) + 1, len(paths) + 5)],
            rows=rows,
            notes=comparison.notes + _unfinished(self.names, sides),
            failures=[
                f"{name}: {failure}"
                for name, side in zip(self.names, sides, strict=True)
                for failure in ranking.failures(side.tallies)
            ],
        )


def _cells(difference: Difference | None, places: int) -> list[str]:
    text, pairs, verdict = ranking.difference_cells(difference, places)
    if difference and not (difference.same_tasks and difference.same_units):
        verdict = "units differ" if difference.same_tasks else "tasks differ"
    return [text, "unpaired" if difference and not difference.paired else pairs, verdict]


def _caption(
    title: str,
    metric: str,
    sides: tuple[str, str],
    items: Sequence[Difference],
    means: Sequence[Result],
    sealed: bool,
) -> str:
    sentences = [ranking.heading(title, metric), *ranking.about_intervals(means, sealed)]
    sentences.append(f"A difference is {sides[0]} minus {sides[1]}.")
    if any(item.paired for item in items):
        sentences.append("A paired row rests on the seeds that both have.")
    if not all(item.paired for item in items):
        sentences.append("An unpaired difference has Welch's interval.")
    return " ".join(sentences)


def _unfinished(sides: tuple[str, str], results: Sequence[Results]) -> list[str]:
    return [
        f"Some runs of {name} have not finished."
        for name, own in zip(sides, results, strict=True)
        if any(tally.succeeded + tally.failed < tally.total for tally in own.tallies)
    ]


def _brief(value: Any) -> str:
    text = "none" if value is None else metrics.setting_text(value)
    return text if len(text) <= 40 else f"{text[:12]}..."


def _listed(parts: Sequence[str]) -> str:
    more = len(parts) - MAX_LISTED
    return ", ".join(parts[:MAX_LISTED]) + f" and {more:,} more" * (more > 0)
