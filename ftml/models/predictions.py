"""Rows with a model's predictions beside them, as the command and the API give them."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl
from numpy.typing import NDArray

from ftml.data.archives import blaming
from ftml.data.datasets import ReadOptions
from ftml.data.tables.reading import read_table
from ftml.errors import InputError
from ftml.models.table import TableModel

FORMULA = r"^\s*[=+\-@]\s*\S"


class Asked(NamedTuple):
    """What is wanted beside the predictions themselves."""

    level: float | None = None
    """Of the intervals, if any are wanted."""
    probabilities: bool = False
    column: str | None = "prediction"
    """The name of the predictions in a file. None takes one that is free."""


class Answer(NamedTuple):
    """The predictions of some rows, with whatever else was asked for."""

    values: NDArray[Any]
    intervals: NDArray[Any] | None
    probabilities: NDArray[Any] | None
    classes: Sequence[object] | None


def answer(
    model: TableModel,
    rows: pl.DataFrame,
    examples: pl.DataFrame | None,
    asked: Asked,
    notes: list[str],
    files: tuple[Path | None, Path | None] = (None, None),
) -> Answer:
    """Adapts the model to any examples, and predicts the rows.

    What a user should know is added to `notes`. Notes and refusals name the `files`, if any, from
    which the rows and the examples were read.
    """
    of_rows, of_examples = files
    if examples is not None:
        with _blaming("examples", of_examples):
            model = model.adapt(given := model.input(examples))
            notes += given.cautions(of_examples.name if of_examples else "examples")
    with _blaming("rows", of_rows):
        values = model.predict(given := model.input(rows))
        notes += given.cautions(of_rows.name if of_rows else "rows")
    if model.task_index.names and (new := int((~model.has_examples(given)).sum())):
        notes.append(f"Rows of a new task with no examples, which were not adapted to: {new:,}.")
    return Answer(
        values,
        None if asked.level is None else model.interval(given, asked.level),
        model.probabilities(given) if asked.probabilities else None,
        model.classes,
    )


def predicted(
    model: TableModel,
    rows: Path,
    examples: Path | None,
    options: ReadOptions,
    asked: Asked,
    notes: list[str],
) -> pl.DataFrame:
    """The file's rows as they were written, then the new columns."""
    with _blaming("rows"):
        typed, written = read_table(rows, options, notes), read_table(rows, options, as_text=True)
    typed = model.as_named(typed, lambda: written, options)
    with _blaming("examples"):
        known = None if examples is None else model.read(examples, options, notes)
    found = answer(model, typed, known, asked, notes, (rows, examples))
    echoed = pl.DataFrame([_as_written(typed.get_column(c.name, default=c), c) for c in written])
    return beside(echoed, found, asked.column, rows)


def beside(rows: pl.DataFrame, found: Answer, column: str | None, file: Path) -> pl.DataFrame:
    """The rows with the answer in new columns, whose names begin with `column`."""
    name = column or "prediction"
    while column is None and any(taken.startswith(name) for taken in rows.columns):
        name = f"new_{name}"
    added = [pl.Series(name, found.values)]
    for ends, values in (("low", "high"), found.intervals), (found.classes, found.probabilities):
        if ends and values is not None:
            added += [pl.Series(f"{name}_{e}", v) for e, v in zip(ends, values.T, strict=True)]
    if taken := [new.name for new in added if new.name in rows.columns]:
        raise InputError("--column", f"{file.name} has a column {taken[0]!r}; choose another name")
    return rows.hstack(added)


def for_spreadsheets(table: pl.DataFrame) -> pl.DataFrame:
    """The table with no cell or name that a spreadsheet would run as a formula."""
    texts = [pl.nth(at) for at, dtype in enumerate(table.dtypes) if dtype == pl.String]
    # Numbers that are echoed as text are most of the cells, and are the quickest to rule out.
    words = (text.filter(text.cast(pl.Float64, strict=False).is_null()) for text in texts)
    found = table.select(text.str.contains(FORMULA).any() for text in words)
    risky = {column.name for column in found if column.item()}
    return pl.DataFrame([_inert(column, column.name in risky) for column in table])


@contextmanager
def _blaming(field: str, file: Path | None = None) -> Iterator[None]:
    """A refusal is of the rows or of the examples, unless it names an option that settles it."""
    try:
        with blaming(file) if file else nullcontext():
            yield
    except InputError as error:
        if (fault := error.faults[0]).field in ReadOptions.model_fields:
            raise
        raise InputError(field, fault.cause if fault.field == "file" else str(fault)) from None


def _as_written(typed: pl.Series, written: pl.Series) -> pl.Series:
    """Except numbers with commas, which would not match the predictions' decimal points."""
    commas = written.dtype == pl.String and written.str.contains(",", literal=True).any()
    return typed if commas and typed.dtype.is_numeric() else written


def _inert(cells: pl.Series, has_formulas: bool) -> pl.Series:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    if has_formulas:
        risky = cells.str.contains(FORMULA) & cells.cast(pl.Float64, strict=False).is_null()
        cells = ("'" + cells).zip_with(risky.fill_null(False), cells).rename(cells.name)
    return cells.rename(f"'{cells.name}") if re.match(FORMULA, cells.name) else cells
