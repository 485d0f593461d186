"""Rows with a model's predictions beside them, as the command and the API give them."""

import re
import warnings
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import polars as pl
from numpy.typing import NDArray

from ftml.data import conversion
from ftml.data.archives import blaming
from ftml.data.datasets import ReadOptions
from ftml.data.tables import read_table
from ftml.errors import InputError
from ftml.models.table import ClippingWarning, TableModel

if TYPE_CHECKING:
    from ftml.fewshot.model import Classifier, FewshotModel

FORMULA = r"^\s*[=+\-@]\s*\S"


class Asked(NamedTuple):
    """What to give beside each prediction."""

    level: float | None = None
    probabilities: bool = False


class Answer(NamedTuple):
    values: NDArray[Any]
    intervals: NDArray[Any] | None
    probabilities: NDArray[Any] | None


def answer(
    model: TableModel,
    rows: pl.DataFrame,
    examples: pl.DataFrame | None,
    asked: Asked,
    notes: list[str],
    files: tuple[Path, Path | None] | None = None,
) -> Answer:
    """What to know is added to `notes`. They and any refusal name the `files` that were read."""
    of_rows, of_examples = files or (None, None)
    with warnings.catch_warnings(action="ignore", category=ClippingWarning):
        if examples is not None:
            with _blaming(of_examples):
                model = model.adapt(examples)
                notes += doubts(model, examples, of_examples.name if of_examples else "examples")
        with _blaming(of_rows):
            values = model.predict(rows)
            notes += doubts(model, rows, of_rows.name if of_rows else "rows")
        if len(model.roster.names) and (new := int((~model.has_examples(rows)).sum())):
            notes.append(
                f"Rows of a new task with no examples, which were not adapted to: {new:,}."
            )
        return Answer(
            values,
            None if asked.level is None else model.interval(rows, asked.level),
            model.probabilities(rows) if asked.probabilities else None,
        )


def predicted(
    model: "TableModel | FewshotModel",
    rows: Path,
    examples: Path | None,
    options: ReadOptions,
    column: str,
    asked: Asked,
    notes: list[str],
) -> pl.DataFrame:
    """The file's rows as they were written, then the new columns."""
    written = read_table(rows, options, as_text=True)
    if isinstance(model, TableModel):
        typed = model.as_named(read_table(rows, options, notes), lambda: written, options)
        known = examples and model.read(examples, options, notes)
        found, classes = answer(model, typed, known, asked, notes, (rows, examples)), model.classes
    else:
        if asked.level is not None:
            raise InputError("", "classes have no interval; ask for their probabilities")
        typed, classifier = written, _adapt_to_pictures(model, examples, options)
        shares, classes = classifier.probabilities(_pictures(written, rows)), classifier.classes
        labels = pl.Series(classes)[shares.argmax(1)].to_numpy()
        found = Answer(labels, None, shares if asked.probabilities else None)

    added = [pl.Series(column, found.values)]
    for names, values in (("low", "high"), found.intervals), (classes or (), found.probabilities):
        if values is not None:
            added += [pl.Series(f"{column}_{n}", v) for n, v in zip(names, values.T, strict=True)]
    if taken := [new.name for new in added if new.name in written.columns]:
        raise InputError("--column", f"{rows.name} has a column {taken[0]!r}; choose another name")
    echoed = (_as_written(typed.get_column(c.name, default=c), c) for c in written)
    return pl.DataFrame([*echoed, *added])


def for_spreadsheets(table: pl.DataFrame) -> pl.DataFrame:
    return pl.DataFrame(list(map(_inert, table)))


def _blaming(file: Path | None) -> AbstractContextManager[None]:
    return blaming(file) if file else nullcontext()


def doubts(model: TableModel, table: pl.DataFrame, name: str) -> list[str]:
    unseen = [
        f"{name}: {column!r} has categories that training never saw, such as "
        f"{', '.join(f'{value!r:.60}' for value in values[:5])}. They count as the average one."
        for column, values in (model.unseen_categories(table) if table.height else {}).items()
    ]
    return unseen + [
        f"{name}: {column!r} lies far outside its range in training, and was clipped in "
        f"{count:,} of {table.height:,} rows."
        for column, count in model.clipped(table).items()
    ]


def _adapt_to_pictures(
    model: "FewshotModel", examples: Path | None, options: ReadOptions
) -> "Classifier":
    if examples is None:
        raise InputError("--examples", "a few-shot model learns its classes from them")
    known = read_table(examples, options, as_text=True)
    return model.adapt(_pictures(known, examples), _filled(known, "label", examples))


def _pictures(table: pl.DataFrame, file: Path) -> list[Path]:
    return [file.parent / name for name in _filled(table, "picture", file)]


def _filled(table: pl.DataFrame, name: str, file: Path) -> list[str]:
    with blaming(file):
        [cells] = conversion.named(table, [name])
        if cells.has_nulls():
            raise InputError(name, f"is empty in row {cells.is_null().arg_true()[0] + 1}")
    return cells.cast(pl.String).to_list()


def _as_written(typed: pl.Series, written: pl.Series) -> pl.Series:
    """Except numbers with commas, which would not match the predictions' decimal points."""
    commas = written.dtype == pl.String and written.str.contains(",", literal=True).any()
    return typed if commas and typed.dtype.is_numeric() else written


def _inert(cells: pl.Series) -> pl.Series:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    if cells.dtype == pl.String and (risky := cells.str.contains(FORMULA)).any():
        risky &= cells.cast(pl.Float64, strict=False).is_null()
        cells = ("'" + cells).zip_with(risky.fill_null(False), cells).rename(cells.name)
    return cells.rename(f"'{cells.name}") if re.match(FORMULA, cells.name) else cells
