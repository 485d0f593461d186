"""Features that would mislead: ids that look like measures, and columns that give the target away.

An id is told by the birthday problem. Measures that crowd a range of integers repeat by chance,
and ids do not.
"""

import re
from typing import Any, Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ftml.data import conversion
from ftml.data.tasks.suitability import FEW, is_category

SAMPLE_ROWS, MAX_COLUMNS, BINS = 20_000, 500, 20
# Chance gives no repeat where it expects this many once in 20,000 times.
EXPECTED_REPEATS = 10
GIVES_AWAY = 0.85

_TIMES = re.compile(
    r"(?:^| )(?:t|time\w*|date|second|minute|hour|day|week|month|quarter|year|yr|age|period|wave"
    r"|visit|session|occasion|trial|round|step|epoch|cycle|season)s?(?: |$)"
)
_IDS = re.compile(
    r"(?:^| )(?:no|nr|num|number|code|key|student|pupil|patient|subject|person|participant"
    r"|respondent|customer|client|user|member|employee|account|record|case|sample)$"
)


def is_time(name: str) -> bool:
    """Whether a column's name, such as `week` or `visit_no`, says that it counts time."""
    return _TIMES.search(_words(name)) is not None


def _words(name: str) -> str:
    return " ".join(re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def owners(offsets: NDArray[np.int64]) -> NDArray[np.int64]:
    """The task of each row that `is_id` looks at."""
    return np.searchsorted(offsets, np.arange(min(offsets[-1], SAMPLE_ROWS)), "right") - 1


def is_id(column: pl.Series, tasks: NDArray[np.int64]) -> bool:
    """Whether the column is surely an id. `tasks` has the task of each of its first rows."""
    if not column.dtype.is_integer():
        return False
    # Without a name to say so, only integers that never repeat are.
    first = [value for value in column.head(FEW * 10).to_list() if value is not None]
    possible = len(set(first)) == len(first) or _IDS.search(_words(column.name))
    return bool(possible) and _identity(column, tasks) == "sure"


def _identity(column: pl.Series, tasks: NDArray[np.int64]) -> Literal["sure", "likely"] | None:
    """Whether a column, grouped by task, is an id. A time would look the same, but for its name."""
    if not column.dtype.is_integer() or is_category(column) or is_time(column.name):
        return None
    values = conversion.numbers(column.head(len(tasks)))
    values, tasks = values[known := ~np.isnan(values)], tasks[known]
    distinct = _distinct(values)
    if len(values) < FEW or len(distinct) < 5:
        return None
    named, room = _IDS.search(_words(column.name)) is not None, distinct[-1] - distinct[0] + 1
    if len(distinct) == len(values):
        return "sure" if named or _pairs(len(values), room) > EXPECTED_REPEATS else None
    sizes = np.bincount(tasks)
    codes = (
        (values - distinct[0]).astype(np.int64) if room < 2**32 else distinct.searchsorted(values)
    )
    own = np.bincount(_distinct(tasks << 32 | codes) >> 32)
    starts = np.flatnonzero(np.diff(tasks, prepend=-1))
    rooms = np.maximum.reduceat(values, starts) - np.minimum.reduceat(values, starts) + 1
    within, across = _pairs(sizes[sizes > 0], rooms), _pairs(own.sum(), room) - _pairs(own, room)
    # Real ids are now and then entered twice.
    numbers_rows = (
        within > EXPECTED_REPEATS and len(values) - own.sum() <= min(within, len(values)) / 50
    )
    nested = own.sum() == len(distinct) >= 2 * len(own) and (named or across > EXPECTED_REPEATS)
    return ("sure" if named else "likely") if numbers_rows or nested else None


def _distinct(values: NDArray[Any]) -> NDArray[Any]:
    """In order. For integers, a sort is ten times as fast as `np.unique`."""
    ordered = np.sort(values)
    return np.append(ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]])


def _pairs(counts: int | NDArray[np.int64], room: float | NDArray[np.float64]) -> float:
    """How many equal pairs chance would give among so many draws from so many values."""
    return float(np.sum(counts * (counts - 1.0) / room) / 2)


def cautions(
    features: pl.DataFrame,
    offsets: NDArray[np.int64],
    targets: NDArray[np.float64] | NDArray[np.int64],
    target_column: str,
    order_column: str | None,
) -> dict[str, str]:
    """By feature, what a user should know before trusting a score. Rows are grouped by task."""
    found, tasks = {}, owners(offsets)
    rows = slice(None, None, len(targets) // SAMPLE_ROWS + 1)
    for column in features[:, :MAX_COLUMNS]:
        name = column.name
        if name == order_column or is_time(name):
            continue
        if _identity(column, tasks):
            found[name] = (
                f"The column {name!r} is used as a quantity, but it numbers the rows of each task "
                "as an id would. Drop it, or if it is a time, name it as the order."
            )
        elif (share := _explained(column[rows], targets[rows])) > GIVES_AWAY:
            found[name] = (
                f"The column {name!r} alone explains {share:.0%} of {target_column!r}. "
                "Drop it unless it will be known when you predict."
            )
    return found


def _explained(column: pl.Series, y: NDArray[np.float64] | NDArray[np.int64]) -> float:
    """The adjusted R² of the target's means, or its classes' shares, in bins of the column."""
    if len(y) < 2 * FEW:
        return 0.0
    bins = _bins(column)
    counts = np.bincount(bins)
    if y.dtype.kind == "f":
        y = y - y.mean()
        total, squares = y @ y, np.bincount(bins, y) ** 2
        within = total - (squares / counts.clip(1)).sum()
    else:
        cells, sizes = np.unique(y.astype(np.int64) * len(counts) + bins, return_counts=True)
        total = len(y) - (np.bincount(y.astype(np.int64)) ** 2).sum() / len(y)
        within = len(y) - (sizes**2 / counts[cells % len(counts)]).sum()
    free = len(y) - np.count_nonzero(counts)
    return float(1 - within / free / (total / (len(y) - 1))) if total and free else 0.0


def _bins(column: pl.Series) -> NDArray[np.int64]:
    """A bin for each category or each of a few values, or else `BINS` bins of equal counts."""
    if is_category(column):
        return column.rank("dense").fill_null(0).to_numpy().astype(np.int64)
    values = conversion.numbers(column.to_physical())
    known = np.sort(values)[: column.count()]
    edges = known[:-1][known[1:] != known[:-1]]
    if len(edges) < BINS:
        edges = np.append(-np.inf, edges)  # Missing cells then have a bin to themselves.
    else:
        edges = known[np.arange(1, BINS) * len(known) // BINS]
    return np.asarray((values > edges[:, None]).sum(0, dtype=np.uint8), np.int64)
