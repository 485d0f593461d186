"""A stored table as learning tasks: rows grouped by task, with targets and raw features."""

import difflib
import threading
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ftml.data import miniwiki, suitability
from ftml.data.archives import first_bytes
from ftml.errors import InputError
from ftml.specs.regret import MAX_CLASSES, MAX_TASKS, RegretData

Label = bool | int | float | str

_LOADING = threading.Lock()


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
    """For each task "train", "dev" or "test", where the data set has splits of its own."""
    held_out: NDArray[np.bool_] | None = None
    """For each row, whether it is only to be scored on. Such rows come last in their task."""
    dropped_rows: int = 0
    """The number of rows left out for having no target."""


def load_task_table(path: Path, data: RegretData, classify: bool) -> TaskTable:
    """The tasks that `data` describes, or an `InputError` naming the field to change."""
    path, status = Path(path), Path(path).stat()
    if first_bytes(path)[:4] != b"PAR1":
        raise InputError("data.dataset", "holds pictures, but `kind: regret` needs a table")
    has_folders = pl.read_parquet_metadata(path).get("ftml") == "miniwiki"
    unread = {"dataset": None, "hash": None, "shuffle": True}
    settings = data.model_dump(exclude={*unread} if has_folders else {*unread, "samples_per_task"})
    key = (path, status.st_mtime_ns, status.st_size, classify, repr(settings))
    # One load at a time: requests that arrive together must not each hold a copy.
    with _LOADING:
        if key not in _loaded:
            _loaded.clear()
            _loaded[key] = (_folder_tasks if has_folders else _table_tasks)(path, data, classify)
        return _loaded[key]


_loaded: dict[tuple[object, ...], TaskTable] = {}


def _table_tasks(path: Path, data: RegretData, classify: bool) -> TaskTable:
    return _tasks(_read(path), data, classify)


def _read(path: Path) -> pl.DataFrame:
    return pl.read_parquet(path, glob=False, hive_partitioning=False)


def _folder_tasks(path: Path, data: RegretData, classify: bool) -> TaskTable:
    """Mini-Wiki has a folder of rows for each size of task, and no size is cut from another."""
    for field, name in (("task_column", "task"), ("target_column", "label")):
        if getattr(data, field) not in (None, name):
            raise InputError(f"data.{field}", f"is {name!r} in this data set; leave it out")
    frame = _read(path)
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
    table = _tasks(frame.drop("split", "rows_per_class"), named, classify)
    return replace(
        table,
        splits=frame["split"].gather(table.offsets[:-1]).to_list(),
        held_out=(frame["rows_per_class"] == miniwiki.HELD_OUT).to_numpy(),
    )


def _tasks(frame: pl.DataFrame, data: RegretData, classify: bool) -> TaskTable:
    task = _column(frame, "data.task_column", data.task_column)
    target = _column(frame, "data.target_column", data.target_column)
    if task.name == target.name:
        raise InputError("data.target_column", "must differ from `task_column`")
    dropped = {_column(frame, "data.drop_columns", name).name for name in data.drop_columns}
    columns = {c.name: c for c in frame if c.name not in {task.name, target.name, *dropped}}
    del frame
    kept = _rows_with_targets(task, target, data.missing_targets)
    targets, classes = _coded(target, kept) if classify else (_values(target, kept), None)
    suitability.check_features(list(columns.values()), target.is_not_null(), data.scale)

    kept_tasks = task.gather(kept)
    names = kept_tasks.unique(maintain_order=True)
    if len(names) > MAX_TASKS:
        raise InputError(
            "data.task_column", f"gives {len(names):,} tasks; the limit is {MAX_TASKS:,}"
        )
    codes = kept_tasks.replace_strict(names, pl.int_range(len(names), eager=True)).to_numpy()
    order = np.argsort(codes, kind="stable")
    rows = pl.Series(kept[order], dtype=pl.UInt32)
    # Column by column, so that the table is never held twice.
    for name in columns:
        columns[name] = columns[name].rechunk().gather(rows)
    return TaskTable(
        offsets=np.concatenate([[0], np.cumsum(np.bincount(codes))]),
        names=names.cast(pl.String).to_list(),
        targets=targets[order],
        classes=classes,
        features=pl.DataFrame(columns) if columns else pl.DataFrame(height=len(rows)),
        task_column=task.name,
        target_column=target.name,
        dropped_rows=len(task) - len(kept),
    )


def _column(frame: pl.DataFrame, field: str, name: str | None) -> pl.Series:
    if name is not None and name in frame:
        return frame[name]
    listed = ", ".join(frame.columns[:12]) + (", …" if frame.width > 12 else "")
    if name is None:
        raise InputError(field, f"is required for a table; its columns are {listed}")
    folded = {column.casefold(): column for column in frame.columns}
    nearest = difflib.get_close_matches(name.casefold(), folded, n=1)
    advice = f"did you mean {folded[nearest[0]]!r}?" if nearest else f"its columns are {listed}"
    raise InputError(field, f"the data set has no column {name!r}; {advice}")


def _rows_with_targets(task: pl.Series, target: pl.Series, missing: str) -> NDArray[np.int64]:
    if not target.count():
        raise InputError("data.target_column", f"the column {target.name!r} is empty")
    if target.has_nulls() and missing == "refuse":
        raise InputError(
            "data.target_column",
            f"{target.name!r} is missing in {suitability.rows_of(target.is_null())}; "
            "set `missing_targets: drop` to leave such rows out",
        )
    if (orphans := task.is_null() & target.is_not_null()).any():
        cause = f"{task.name!r} is missing in {suitability.rows_of(orphans)}"
        raise InputError("data.task_column", f"{cause}; every row needs a task")
    return np.flatnonzero(target.is_not_null().to_numpy())


def _values(target: pl.Series, kept: NDArray[np.int64]) -> NDArray[np.float64]:
    if target.dtype.is_temporal() or target.dtype == pl.String:
        raise InputError(
            "data.target_column",
            f"this loss needs numbers, but {target.name!r} holds {suitability.non_number(target)}; "
            "to predict classes use `loss: logistic`",
        )
    values = target.cast(pl.Float64)
    if (wild := values.abs() > suitability.LARGEST_VALUE).any():
        cause = f"{target.name!r} is infinite or too large in {suitability.rows_of(wild)}"
        raise InputError("data.target_column", cause)
    return values.gather(kept).to_numpy()


def _coded(target: pl.Series, kept: NDArray[np.int64]) -> tuple[NDArray[np.int64], list[Label]]:
    labels = target.gather(kept)
    labels = labels.cast(pl.String) if labels.dtype.is_temporal() else labels
    classes = labels.unique().sort()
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
        return classes.search_sorted(labels).cast(pl.Int64).to_numpy(), classes.to_list()
    raise InputError("data.target_column", f"{target.name!r} {cause}")
