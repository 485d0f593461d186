"""A stored table as learning tasks: rows grouped by task, with targets and raw features."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ftml.convex.tasks.generators import MAX_CLASSES, MAX_TASKS
from ftml.data import miniwiki
from ftml.data.archives import first_bytes
from ftml.data.conversion import Label as Label
from ftml.data.distinct import distinct
from ftml.data.tables.names import WRITTEN
from ftml.data.tasks import roles, suitability, suspects
from ftml.data.tasks.suitability import Objection
from ftml.errors import InputError
from ftml.specs.faults import MAX_FAULTS
from ftml.specs.regret import RegretData

BATCH_CELLS = 3_000_000
LARGE_CELLS = 5_000_000
MAX_CAUTIONS = 3

Reader = Callable[[list[str]], pl.DataFrame]

_LOADING = threading.Lock()
_loaded: dict[tuple[object, ...], "TaskTable"] = {}


@dataclass(frozen=True, eq=False)
class TaskTable:
    """Tasks in order of first appearance; task t is the rows `offsets[t]:offsets[t + 1]`.

    A process shares one table between its callers, so none may write to the arrays.
    """

    offsets: NDArray[np.int64]
    names: list[str]
    targets: NDArray[np.float64] | NDArray[np.int64]
    """Values, or indices into `classes`."""
    classes: list[Label] | None
    features: pl.DataFrame
    task_column: str
    target_column: str
    splits: list[str] | None = None
    """For each task "train", "dev" or "test", from the data set or from its `split_column`."""
    held_out: NDArray[np.bool_] | None = None
    """For each row, whether it is only to be scored on. Such rows come last in their task."""
    dropped_rows: int = 0
    """The number of rows left out for having no target."""
    order: pl.Series | None = None
    """The order column, numbers or dates. Each task's rows are then sorted by it."""
    weights: pl.Series | None = None
    """The weight column, as positive floats."""
    groups: pl.DataFrame | None = None
    """The group columns as text, with one row for each task."""
    counts: bool = False
    """Whether the targets are counts, whose mean is the exponential of a score."""
    unusable: dict[str, Objection] = field(default_factory=dict)
    """The columns that were to be features but cannot be. `load_task_table` refuses any."""

    @property
    def owners(self) -> NDArray[np.int64]:
        """Each row's task."""
        return np.arange(len(self.names)).repeat(np.diff(self.offsets))

    @cached_property
    def cautions(self) -> dict[str, str]:
        """By feature, why it may mislead."""
        order = None if self.order is None else self.order.name
        return suspects.cautions(
            self.features, self.offsets, self.targets, self.target_column, order
        )

    @property
    def notes(self) -> list[str]:
        """What every run on the table says about it."""
        dropped = [f"{self.dropped_rows:,} rows with no target were left out."]
        return dropped * bool(self.dropped_rows) + list(self.cautions.values())[:MAX_CAUTIONS]

    @property
    def times(self) -> NDArray[np.float64] | None:
        """`order` as numbers. Dates count in days."""
        return None if self.order is None else roles.times(self.order)


def load_task_table(
    path: Path, data: RegretData, classify: bool, counts: bool = False
) -> TaskTable:
    """The tasks that `data` describes, or an `InputError` naming the field to change."""
    status = path.stat()
    if first_bytes(path)[:4] != b"PAR1":
        raise InputError("data.dataset", "holds pictures, but `kind: regret` needs a table")
    has_folders = pl.read_parquet_metadata(path).get("ftml") == "miniwiki"
    unread = {"dataset", "hash", "shuffle"}
    settings = data.model_dump(exclude=unread if has_folders else {*unread, "samples_per_task"})
    key = (path, status.st_mtime_ns, status.st_size, classify, counts, repr(settings))
    # One load at a time: requests that arrive together must not each hold a copy.
    with _LOADING:
        if (table := _loaded.get(key)) is None:
            _loaded.clear()
            read = _folder_tasks if has_folders else task_table
            table = _loaded[key] = usable(read(scan(path), data, classify, counts))
        return table


def usable(table: TaskTable) -> TaskTable:
    """The table, unless it has columns that cannot be features."""
    if faults := [objection.fault(name) for name, objection in table.unusable.items()]:
        raise InputError(*faults[0], *faults[1:MAX_FAULTS])
    return table


def release_large_table() -> None:
    """The last table is kept for the next call. This lets it go if it is large."""
    for key, table in list(_loaded.items()):
        if table.features.height * table.features.width > LARGE_CELLS:
            _loaded.pop(key, None)


def scan(path: Path) -> pl.LazyFrame:
    """A stored table, whose columns are read only when they are asked for."""
    return pl.scan_parquet(path, glob=False, hive_partitioning=False)


def _folder_tasks(
    stored: pl.LazyFrame, data: RegretData, classify: bool, counts: bool
) -> TaskTable:
    """Mini-Wiki has a folder of rows for each size of task, and no size is cut from another."""
    for key, name in (("task_column", "task"), ("target_column", "label")):
        if getattr(data, key) not in (None, name):
            raise InputError(f"data.{key}", f"is {name!r} in this data set; leave it out")
    for key in roles.OPTIONAL:
        if getattr(data, key):
            raise InputError(f"data.{key}", "does not apply to this data set; leave it out")
    frame = stored.collect()
    folders = set(frame["rows_per_class"].unique()) - {miniwiki.HELD_OUT}
    classes = frame["label"].n_unique()
    sizes = sorted(folder * classes for folder in folders)
    size = data.samples_per_task or max(sizes, default=0)
    if size not in sizes:
        listed = ", ".join(map(str, sizes))
        raise InputError("data.samples_per_task", f"this data set has tasks of {listed} rows only")
    folder = pl.col("rows_per_class")
    frame = frame.filter(
        folder.is_in([size // classes, miniwiki.HELD_OUT])
        & (folder == size // classes).any().over("task")
    )
    named = data.model_copy(update={"task_column": "task", "target_column": "label"})
    # The rows are stored in order of task, so grouping moves none.
    table = task_table(frame.drop("split", "rows_per_class").lazy(), named, classify, counts)
    return replace(
        table,
        splits=frame["split"].gather(table.offsets[:-1]).to_list(),
        held_out=(frame["rows_per_class"] == miniwiki.HELD_OUT).to_numpy(),
    )


def task_table(stored: pl.LazyFrame, data: RegretData, classify: bool, counts: bool) -> TaskTable:
    """The tasks of a table as it is stored, without the columns that are `unusable`."""
    stored_names = stored.collect_schema().names()
    task_column, target_column, features = roles.assigned(
        [name for name in stored_names if not name.startswith(WRITTEN)], data
    )
    select = _reader(stored, len(stored_names))

    def read(name: str, as_written: bool) -> pl.Series:
        source = WRITTEN + name if as_written and WRITTEN + name in stored_names else name
        return select([source]).to_series().rename(name)

    task, target = read(task_column, True), read(target_column, classify).rechunk()
    used = target.is_not_null()
    _require_tasks_and_targets(task, target, data.missing_targets)
    kept = np.flatnonzero(used.to_numpy()) if target.has_nulls() else np.arange(len(target))
    targets, classes = _coded(target, kept) if classify else (_values(target, kept, counts), None)

    names, codes = distinct(task if len(kept) == len(task) else task[kept])
    if len(names) > MAX_TASKS:
        raise InputError(
            "data.task_column", f"gives {len(names):,} tasks; the limit is {MAX_TASKS:,}"
        )
    sizes = np.bincount(codes)
    codes = codes.astype(np.min_scalar_type(len(names)))  # NumPy sorts these in linear time.
    moments, weights = None, None
    if data.weight_column:
        weights = roles.checked_weights(read(data.weight_column, False), used)
    if data.order_column:
        moments = roles.checked_order(read(data.order_column, False), used)
        order = np.lexsort((roles.times(moments)[kept], codes))
    else:
        order = np.argsort(codes, kind="stable")
    targets, kept = targets[order], kept[order]
    del task, target, order, codes  # In a narrow table, they outweigh the features.
    offsets, labels = np.concatenate([[0], np.cumsum(sizes)]), names.cast(pl.String)

    def of_tasks(key: str, name: str) -> pl.Series:
        return roles.one_per_task(key, read(name, True).gather(kept), offsets, labels)

    split = data.split_column and of_tasks("data.split_column", data.split_column)
    groups = [of_tasks("data.group_columns", name) for name in data.group_columns]
    columns, unusable = _features(select, features, kept, offsets, used, data)
    return TaskTable(
        offsets=offsets,
        names=labels.to_list(),
        targets=targets,
        classes=classes,
        features=columns,
        task_column=task_column,
        target_column=target_column,
        splits=roles.splits(split, labels) if isinstance(split, pl.Series) else None,
        dropped_rows=len(used) - len(kept),
        order=None if moments is None else moments.gather(kept),
        weights=None if weights is None else weights.gather(kept),
        groups=pl.DataFrame(groups) if groups else None,
        counts=counts,
        unusable=unusable,
    )


def _reader(stored: pl.LazyFrame, width: int) -> Reader:
    """Each query has a fixed cost, so a table that is not large is read in one."""
    head = stored.head(rows := 2 * BATCH_CELLS // width + 1).collect()
    if head.height < rows:
        return lambda names: pl.DataFrame(list(map(head.get_column, names)))
    return lambda names: stored.select(names).collect()


def _features(
    select: Reader,
    names: list[str],
    rows: NDArray[np.int64],
    offsets: NDArray[np.int64],
    used: pl.Series,
    data: RegretData,
) -> tuple[pl.DataFrame, dict[str, Objection]]:
    """Checked and reordered a few columns at a time, so that the table is never held twice."""
    columns: list[pl.Series] = []
    unusable: dict[str, Objection] = {}
    in_place = len(rows) == len(used) and bool((np.diff(rows) > 0).all())
    indices, step = pl.Series(rows.astype(np.uint32)), max(1, BATCH_CELLS // len(used))
    owners = suspects.owners(offsets)
    for start in range(0, len(names), step):
        batch = select(names[start : start + step]).rechunk()
        for column, grouped in zip(batch, batch if in_place else batch[indices], strict=True):
            orders = column.name == data.order_column
            if objection := suitability.objection(column, used, data.scale, orders):
                unusable[column.name] = objection
            elif data.scale == "auto" and not orders and suspects.is_id(grouped, owners):
                unusable[column.name] = suitability.ID
            else:
                columns.append(grouped)
    return pl.DataFrame(columns) if columns else pl.DataFrame(height=len(rows)), unusable


def _require_tasks_and_targets(task: pl.Series, target: pl.Series, missing: str) -> None:
    if not target.count():
        raise InputError("data.target_column", f"the column {target.name!r} is empty")
    if target.has_nulls() and missing == "refuse":
        raise InputError(
            "data.target_column",
            f"{target.name!r} is missing in {_gaps(target, target.is_null())}; "
            "set `missing_targets: drop` to leave such rows out",
        )
    if task.has_nulls() and (orphans := task.is_null() & target.is_not_null()).any():
        cause = f"{task.name!r} is missing in {_gaps(task, orphans)}"
        raise InputError("data.task_column", f"{cause}; every row needs a task")


def _gaps(column: pl.Series, missing: pl.Series) -> str:
    """Among words, the gap may be a name or a class that is spelled NA."""
    hint = " (NA counts as missing, unless the file is read with --missing)"
    return suitability.rows_of(missing) + (hint if column.dtype == pl.String else "")


def _values(target: pl.Series, kept: NDArray[np.int64], counts: bool) -> NDArray[np.float64]:
    if target.dtype.is_temporal() or target.dtype == pl.String:
        raise InputError(
            "data.target_column",
            f"this loss needs numbers, but {target.name!r} holds {suitability.non_number(target)}; "
            "to predict classes use `loss: logistic`",
        )
    values = target.cast(pl.Float64)
    if (wild := abs(values.to_numpy()) > suitability.LARGEST_VALUE).any():
        cause = (
            f"{target.name!r} is infinite or too large in {suitability.rows_of(pl.Series(wild))}"
        )
        raise InputError("data.target_column", cause)
    if counts and (values < 0).any():
        cause = f"{target.name!r} is negative in {suitability.rows_of(values < 0)}"
        raise InputError("data.target_column", f"`poisson` needs counts, but {cause}")
    return (values if len(kept) == len(values) else values.gather(kept)).to_numpy()


def _coded(target: pl.Series, kept: NDArray[np.int64]) -> tuple[NDArray[np.int64], list[Label]]:
    labels = target if len(kept) == len(target) else target[kept]
    labels = labels.cast(pl.String) if labels.dtype.is_temporal() else labels
    found, codes = distinct(labels)
    classes = found.sort()
    if len(classes) == 1:
        cause = f"has the one class {classes[0]!r}; there must be two or more"
    elif len(classes) > MAX_CLASSES:
        cause = (
            f"has {len(classes):,} classes; the limit is {MAX_CLASSES:,}. "
            "To predict a number use `loss: squared`"
        )
    elif classes.dtype.is_float() and classes.is_infinite().any():
        cause = f"is infinite in {suitability.rows_of(target.is_infinite())}"
    else:
        return classes.search_sorted(found).cast(pl.Int64).to_numpy()[codes], classes.to_list()
    raise InputError("data.target_column", f"{target.name!r} {cause}")
