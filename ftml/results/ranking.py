"""The ranked table of final results, which the page, the command and the exports all show.

A method with a failed seed has no rank. Seeds tend to fail where they were going badly, so the
mean of the rest flatters it. Nor are methods ranked while some have finished seeds that others
have not, as the seeds that one lacks may be the hard ones.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from ftml import metrics
from ftml.results.statistics import ROUNDING, varies
from ftml.results.table_cells import BLANK, ResultRow
from ftml.results.text_table import ResultTable
from ftml.schemas import Result, Results, Tally, Trial
from ftml.specs.ranges import value_text

MAX_REMARKS = 8
MAX_PLACES = 7
MAX_NAMED_POINTS = 4
SEALED = "All seeds have the same held-out tasks, so intervals omit the luck of the split."
TRANSFER = ("test_risk", "test_risk_bound")


Found = dict[tuple[str, str], dict[str, Result]]


def tabulate(
    results: Results,
    metric: str | None = None,
    baseline: str | None = None,
    differences: Iterable[Result] = (),
    curves: Collection[str] = (),
    chosen: Iterable[Trial] = (),
    spec: Mapping[str, Any] | None = None,
) -> ResultTable:
    """Rank by `metric`, or by the main one with the other headline metrics beside it.

    `differences` are the paired differences from the method labelled `baseline`, `curves`
    the metrics that have a value for each task, and `chosen` the trials that tuning chose.
    """
    available = {item.metric for item in results.items}
    main = metrics.choose(available, metric)
    shown, split = [main], split_of(tally.split for tally in results.tallies)
    if metric is None and baseline is None:
        twin = main.replace("test_", "validation_") if split == "test" else main
        beside = [twin, *metrics.HEADLINES, "upper_bound", "lower_bound"]
        if "test_risk_bound" in available:
            beside = [*(name for name in beside if name != "test_loss"), *TRANSFER]
        shown += [name for name in dict.fromkeys(beside) if name in available and name != main]
    # A run's own interval stands in for the one that a single seed cannot give.
    episodic = main + metrics.OVER_EPISODES
    inline = episodic in available and all(item.n == 1 for item in results.items)
    if episodic in available and not inline:
        shown.insert(1, episodic)
    paths = list(results.tallies[0].point) if results.tallies else []
    titles = [metrics.final_title(name, split, curves) for name in shown]
    if episodic in shown:
        titles[1] = "± over episodes"
    headers = [*paths, "Rank", "Method", *titles, "Seeds", "Failed"]
    numeric = [len(paths), *range(len(paths) + 2, len(headers))]
    if baseline is not None:
        numeric += [len(headers), len(headers) + 1]
        headers += [f"Minus {baseline}", "Pairs", "Verdict"]
    settings = {(metrics.point_key(own.point), own.method): own.settings for own in chosen}
    tuned = [t for t in results.tallies if (metrics.point_key(t.point), t.method) in settings]
    headers += ["Chosen settings"] * bool(tuned)

    found, paired = _index(results.items), _index(differences)
    rows = []
    for number, (key, tallies) in enumerate(_by_point(results.tallies).items()):
        own = {tally.method: found[key, tally.method] for tally in tallies}
        digits = {name: places(r[name] for r in own.values() if name in r) for name in shown}
        finals = {method: scores[main] for method, scores in own.items() if main in scores}
        for rank, tally in ranked(tallies, finals):
            cells = [
                *map(metrics.swept_text, tally.point.values()),
                BLANK if rank is None else str(rank),
                tally.method,
                *(_estimate(own[tally.method].get(name), digits[name], tally) for name in shown),
                _seeds(tally),
                f"{tally.failed:,}",
            ]
            if inline and (half := own[tally.method].get(episodic)):
                cells[len(paths) + 2] += f" ± {_number(half.mean, digits[main])}"
            if tally.method == baseline:
                cells += [BLANK, BLANK, "baseline"]
            elif baseline is not None:
                cells += difference_cells(paired[key, tally.method].get(main), digits[main])
            if tuned:
                cells.append(_settings(settings.get((key, tally.method), {})))
            best = rank == 1 and len(finals) > 1
            rows.append(
                ResultRow(
                    point=number, method=tally.method, cells=cells, best=best, failed=tally.failed
                )
            )
    columns = [None] * (len(paths) + 2) + shown
    judged = [item for item in results.items if item.metric in shown]
    sealed = all(metrics.sealed_at(spec or {}, tally.point) for tally in results.tallies)
    start = [heading(titles[0], main), *about_intervals(judged, sealed)]
    if inline:
        start[1:] = ["Mean ± 95% interval over test episodes, of one seed."]
    elif episodic in shown:
        start.append("The interval over episodes is each run's own at 95%, averaged.")
    if tuned:
        start.append(_about_tuning(spec or {}, tuned))
    ended = [tally for tally in results.tallies if tally.succeeded or tally.notes]
    return ResultTable(
        metric=main,
        caption=_caption(start, baseline, results.tallies),
        headers=headers,
        metrics=columns + [None] * (len(headers) - len(columns)),
        settings=len(paths),
        numeric=numeric,
        rows=rows,
        notes=_remarks(ended, ((tally, note) for tally in ended for note in tally.notes))
        + _similarity(results.items),
        failures=failures(results.tallies),
    )


def _settings(chosen: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} = {value_text(value)}" for name, value in chosen.items()) or BLANK


def _about_tuning(spec: Mapping[str, Any], tuned: Sequence[Tally]) -> str:
    budgets = (metrics.setting_at(spec, tally.point, "tune", "trials") for tally in tuned)
    counts = dict.fromkeys(metrics.counted(n, "trial") for n in budgets if isinstance(n, int))
    each = f", in {' or '.join(counts)} each" if counts else ""
    return f"Settings were chosen on validation tasks{each}."


def split_of(names: Iterable[str | None]) -> str | None:
    """What to call the tasks that were held out."""
    splits = {name or "test" for name in names}
    return "held-out" if len(splits) > 1 else next(iter(splits), None)


def failures(tallies: Sequence[Tally]) -> list[str]:
    return _remarks(tallies, ((tally, tally.error) for tally in tallies if tally.error))


def ranked(tallies: Sequence[Tally], finals: dict[str, Result]) -> list[tuple[int | None, Tally]]:
    """One point's methods, best first. Equal means share a rank, and the unranked come last."""
    scores = {
        method: metrics.direction(result.metric) * result.mean
        for method, result in finals.items()
        if metrics.direction(result.metric) and not result.failed
    }
    ended = {tally.succeeded + tally.failed for tally in tallies}
    counts = {finals[method].n for method in scores}
    if len(ended) > 1 or len(counts) > 1 or not all(tally.level for tally in tallies):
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
    grown = ", ".join(f"{extent(counts)} for {method}" for method, counts in doublings.items())
    sentences = (
        [f"The tasks' optima have a diameter D* of {extent(diameters)}."] if diameters else []
    )
    if grown:
        sentences.append(f"Number of times that a method raised its guess of D*: {grown}.")
    if any(" to " in extent(values) for values in (diameters, *doublings.values()) if values):
        sentences.append("A range is over the sweep's points.")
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


def places(results: Iterable[Result]) -> int:
    """Decimal places that give the median of these means four significant digits."""
    sizes = sorted(abs(result.mean) for result in results if result.mean) or [1.0]
    return max(0, 3 - math.floor(math.log10(sizes[(len(sizes) - 1) // 2])))


def _number(value: float, places: int, sign: str = "") -> str:
    if value and (places > MAX_PLACES or abs(value) >= 1e7):
        return f"{value:{sign}.3e}"
    return f"{value:{sign}z.{places}f}"


def interval(result: Result, digits: int, sign: str = "") -> str:
    if result.mean:  # Three digits of a mean, and two of a difference.
        digits = max(digits, places([result]) - (2 if sign else 1))
    mean = _number(result.mean, digits, sign)
    if result.ci_low is None or result.ci_high is None:
        return mean
    ends = result.ci_low, result.ci_high
    if not (sign or metrics.direction(result.metric) or varies(ends, ROUNDING)):
        return mean
    if result.metric.endswith(metrics.OVER_EPISODES):
        return mean
    return f"{mean} ± {_number((result.ci_high - result.ci_low) / 2, digits)}"


def _estimate(result: Result | None, places: int, tally: Tally) -> str:
    if result is None:
        return BLANK
    text = interval(result, places)
    return text if result.n == tally.succeeded else f"{text} ({metrics.counted(result.n, 'seed')})"


def _seeds(tally: Tally) -> str:
    whole = tally.succeeded == tally.total
    return f"{tally.total:,}" if whole else f"{tally.succeeded:,} of {tally.total:,}"


def difference_cells(difference: Result | None, places: int) -> list[str]:
    if difference is None:
        return [BLANK, "0", BLANK]
    direction = metrics.direction(difference.metric)
    if difference.failed:
        verdict = "seeds failed"
    elif direction and not any((difference.mean, difference.ci_low, difference.ci_high)):
        verdict = "identical"
    elif difference.ci_low is None or difference.ci_high is None or not direction:
        verdict = BLANK
    elif difference.ci_low <= 0 <= difference.ci_high:
        verdict = "unclear"
    else:
        verdict = "better" if direction * difference.mean > 0 else "worse"
    return [interval(difference, places, "+"), f"{difference.n:,}", verdict]


def heading(title: str, metric: str) -> str:
    way = {1: ": higher is better", -1: ": lower is better", 0: ""}[metrics.direction(metric)]
    return f"{title}{way}."


def about_intervals(items: Sequence[Result], sealed: bool) -> list[str]:
    sentences = []
    if any(item.ci_low is not None for item in items):
        sentences.append("Mean ± 95% Student's t interval over seeds.")
        sentences += [SEALED] * sealed
    if any(item.ci_low is None and item.n > 1 for item in items):
        sentences.append("Where every seed gives the same result, there is no interval.")
    return sentences or ["One seed gives no interval."] * bool(items)


def _caption(start: Sequence[str], baseline: str | None, tallies: Sequence[Tally]) -> str:
    sentences = [*start]
    if baseline is not None:
        sentences.append("Differences are paired by seed, and unclear if their interval holds 0.")
    if any(tally.failed for tally in tallies):
        sentences.append("A method with a failed seed is not ranked.")
    if any(tally.succeeded + tally.failed < tally.total for tally in tallies):
        sentences.append("Some runs have not finished; ranks need the same seeds of every method.")
    return " ".join(sentences)


def _remarks(tallies: Sequence[Tally], said: Iterator[tuple[Tally, str]]) -> list[str]:
    """Each distinct note or error once, after the methods and the point that it concerns."""
    sources = defaultdict(list)
    for tally, text in said:
        sources[text].append(tally)
    methods, all_points = {tally.method for tally in tallies}, len(_by_point(tallies))
    remarks = []
    for text, concerned in list(sources.items())[:MAX_REMARKS]:
        labels, points = dict.fromkeys(t.method for t in concerned), _by_point(concerned)
        who = [] if labels.keys() == methods else [", ".join(labels)]
        if len(points) < all_points:
            named = [metrics.point_text(own[0].point) for own in points.values()]
            more = len(named) - MAX_NAMED_POINTS
            who.append(f"at {'; '.join(named[:MAX_NAMED_POINTS])}")
            who += [f"and {metrics.counted(more, 'more point')}"] * (more > 0)
        remarks.append(f"{' '.join(who)}: {text}" if who else text)
    if len(sources) > MAX_REMARKS:
        remarks.append(f"The runs have {len(sources) - MAX_REMARKS:,} more.")
    return remarks
