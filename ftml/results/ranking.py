"""The ranked table of final results, which the page, the command and the exports all show.

A method with a failed seed has no rank. Seeds tend to fail where they were going badly, so the
mean of the rest flatters it. Nor are methods ranked while some have finished more seeds than
others, as the seeds that one lacks may be the hard ones.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from pydantic import computed_field

from ftml import metrics
from ftml.schemas import Resource, Result, Results, Tally

MAX_REMARKS = 8
MAX_PLACES = 7
BLANK = "–"
TRANSFER = ("test_risk", "test_risk_bound")


class Row(Resource):
    point: int
    """The number of the row's sweep point, from 0."""
    cells: list[str]
    best: bool
    """Whether it ranks first, by the first of the metrics."""
    failed: int


class Table(Resource):
    """Final results as text, best method first within each sweep point."""

    metric: str
    caption: str
    headers: list[str]
    settings: int
    """The number of leading columns that hold swept settings."""
    numeric: list[int]
    """The columns that hold numbers."""
    rows: list[Row]
    notes: list[str]
    failures: list[str]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def bold(self) -> list[int]:
        """The columns to stress in a best row: the method, and the one metric that it won."""
        return [self.settings + 1, self.settings + 2]


Found = dict[tuple[str, str], dict[str, Result]]


def tabulate(
    results: Results,
    metric: str | None = None,
    baseline: str | None = None,
    differences: Iterable[Result] = (),
) -> Table:
    """Rank by `metric`, or by the main one with the other headline metrics beside it.

    `differences` are the paired differences from the method labelled `baseline`.
    """
    available = {item.metric for item in results.items}
    main = metrics.choose(available, metric)
    shown = [main]
    if metric is None and baseline is None:
        beside = [*metrics.HEADLINES, "upper_bound", "lower_bound"]
        if "test_risk_bound" in available:
            beside = [*(name for name in beside if name != "test_loss"), *TRANSFER]
        shown += [name for name in beside if name in available and name != main]
    paths = list(results.tallies[0].point) if results.tallies else []
    headers = [*paths, "Rank", "Method", *map(metrics.title, shown), "Seeds", "Failed"]
    numeric = [len(paths), *range(len(paths) + 2, len(headers))]
    if baseline is not None:
        numeric += [len(headers), len(headers) + 1]
        headers += [f"Minus {baseline}", "Pairs", "Verdict"]

    found, paired = _index(results.items), _index(differences)
    rows = []
    for number, (key, tallies) in enumerate(_by_point(results.tallies).items()):
        own = {tally.method: found[key, tally.method] for tally in tallies}
        places = {name: _places(r[name] for r in own.values() if name in r) for name in shown}
        for rank, tally in ranked(tallies, {m: r[main] for m, r in own.items() if main in r}):
            cells = [
                *map(metrics.setting_text, tally.point.values()),
                BLANK if rank is None else str(rank),
                tally.method,
                *(_estimate(own[tally.method].get(name), places[name], tally) for name in shown),
                _seeds(tally),
                f"{tally.failed:,}",
            ]
            if tally.method == baseline:
                cells += [BLANK, BLANK, "baseline"]
            elif baseline is not None:
                cells += _comparison(paired[key, tally.method].get(main), places[main])
            best = rank == 1 and len(tallies) > 1
            rows.append(Row(point=number, cells=cells, best=best, failed=tally.failed))
    ended = [tally for tally in results.tallies if tally.succeeded or tally.notes]
    return Table(
        metric=main,
        caption=_caption(main, baseline, results.tallies),
        headers=headers,
        settings=len(paths),
        numeric=numeric,
        rows=rows,
        notes=_remarks(ended, ((t, note) for t in ended for note in t.notes))
        + _similarity(results.items),
        failures=_remarks(results.tallies, ((t, t.error) for t in results.tallies if t.error)),
    )


def ranked(tallies: Sequence[Tally], finals: dict[str, Result]) -> list[tuple[int | None, Tally]]:
    """One point's methods, best first. Equal means share a rank, and the unranked come last."""
    scores = {
        method: metrics.direction(result.metric) * result.mean
        for method, result in finals.items()
        if metrics.direction(result.metric) and not result.failed
    }
    if len({finals[method].n for method in scores}) > 1:
        scores = {}
    ranks = {m: 1 + sum(other > score for other in scores.values()) for m, score in scores.items()}
    order = sorted(tallies, key=lambda tally: (ranks.get(tally.method, math.inf), tally.failed))
    return [(ranks.get(tally.method), tally) for tally in order]


def _similarity(items: Sequence[Result]) -> list[str]:
    """Whether the tasks are alike at all: the measured D*, and how often each guess grew."""

    def extent(values: list[float]) -> str:
        return " to ".join(dict.fromkeys(f"{value:.3g}" for value in (min(values), max(values))))

    diameters, doublings = [i.mean for i in items if i.metric == "diameter"], defaultdict(list)
    for item in items:
        if item.metric == "doublings":
            doublings[item.method].append(item.mean)
    grown = ", ".join(f"{method} {extent(counts)}" for method, counts in doublings.items())
    sentences = [f"The optima have a diameter D* of {extent(diameters)}."] if diameters else []
    if grown:
        sentences.append(f"Times that the guess grew: {grown}.")
    return [" ".join(sentences)] if sentences else []


def _index(items: Iterable[Result]) -> Found:
    found: Found = defaultdict(dict)
    for item in items:
        found[metrics.point_key(item.point), item.method][item.metric] = item
    return found


def _by_point(tallies: Iterable[Tally]) -> dict[str, list[Tally]]:
    groups = defaultdict(list)
    for tally in tallies:
        groups[metrics.point_key(tally.point)].append(tally)
    return groups


def _places(results: Iterable[Result]) -> int:
    """Decimal places that give the median of these means four significant digits."""
    sizes = sorted(abs(result.mean) for result in results if result.mean) or [1.0]
    return max(0, 3 - math.floor(math.log10(sizes[(len(sizes) - 1) // 2])))


def _number(value: float, places: int, sign: str = "") -> str:
    if value and (places > MAX_PLACES or abs(value) >= 1e7):
        return f"{value:{sign}.3e}"
    return f"{value:{sign}z.{places}f}"


def _interval(result: Result, places: int, sign: str = "") -> str:
    if result.mean:  # Three digits of a mean, and two of a difference.
        places = max(places, _places([result]) - (2 if sign else 1))
    mean = _number(result.mean, places, sign)
    if result.ci_low is None or result.ci_high is None:
        return mean
    return f"{mean} ± {_number((result.ci_high - result.ci_low) / 2, places)}"


def _estimate(result: Result | None, places: int, tally: Tally) -> str:
    if result is None:
        return BLANK
    text = _interval(result, places)
    return text if result.n == tally.succeeded else f"{text} ({metrics.counted(result.n, 'seed')})"


def _seeds(tally: Tally) -> str:
    whole = tally.succeeded == tally.total
    return f"{tally.total:,}" if whole else f"{tally.succeeded:,} of {tally.total:,}"


def _comparison(difference: Result | None, places: int) -> list[str]:
    if difference is None:
        return [BLANK, "0", BLANK]
    direction = metrics.direction(difference.metric)
    if difference.failed:
        verdict = "seeds failed"
    elif difference.ci_low is None or difference.ci_high is None or not direction:
        verdict = BLANK
    elif difference.ci_low <= 0 <= difference.ci_high:
        verdict = "unclear"
    else:
        verdict = "better" if direction * difference.mean > 0 else "worse"
    return [_interval(difference, places, "+"), f"{difference.n:,}", verdict]


def _caption(metric: str, baseline: str | None, tallies: Sequence[Tally]) -> str:
    way = {1: ": higher is better", -1: ": lower is better", 0: ""}[metrics.direction(metric)]
    sentences = [f"{metrics.title(metric)}{way}."]
    if any(tally.succeeded > 1 for tally in tallies):
        sentences.append("Mean ± 95% Student's t interval over seeds.")
    elif any(tally.succeeded for tally in tallies):
        sentences.append("One seed gives no interval.")
    if baseline is not None:
        sentences.append("Differences are paired by seed, and unclear if their interval holds 0.")
    if any(tally.failed for tally in tallies):
        sentences.append("A method with a failed seed is not ranked.")
    if any(tally.succeeded + tally.failed < tally.total for tally in tallies):
        sentences.append("Some runs have not finished; ranks need equal numbers of seeds.")
    return " ".join(sentences)


def _remarks(tallies: Sequence[Tally], said: Iterator[tuple[Tally, str]]) -> list[str]:
    """Each distinct note or error once, after the methods and the point that it concerns."""
    sources = defaultdict(list)
    for tally, text in said:
        sources[text].append(tally)
    methods, all_points = {tally.method for tally in tallies}, len(_by_point(tallies))
    remarks = []
    for text, concerned in list(sources.items())[:MAX_REMARKS]:
        labels, points = dict.fromkeys(t.method for t in concerned), len(_by_point(concerned))
        who = [] if labels.keys() == methods else [", ".join(labels)]
        if points < all_points:
            where = metrics.point_text(concerned[0].point) if points == 1 else f"{points} points"
            who.append(f"at {where}")
        remarks.append(f"{' '.join(who)}: {text}" if who else text)
    if len(sources) > MAX_REMARKS:
        remarks.append(f"The runs have {len(sources) - MAX_REMARKS:,} more.")
    return remarks
