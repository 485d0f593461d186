"""A file of rows with a model's predictions beside them, as `ftml predict` prints it."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ftml.data import conversion
from ftml.data.archives import blaming
from ftml.data.datasets import ReadOptions
from ftml.data.tables import read_table
from ftml.errors import InputError
from ftml.model import TableModel, load

if TYPE_CHECKING:
    from ftml.fewshot.model import Classifier, FewshotModel

FORMULA = r"^\s*[=+\-@]\s*\S"


def predicted(
    model_file: Path,
    rows: Path,
    examples: Path | None,
    options: ReadOptions,
    column: str,
    probabilities: bool,
    notes: list[str],
) -> pl.DataFrame:
    """The rows as they were written, then the new columns. What to know is added to `notes`."""
    with blaming(model_file):
        model = load(model_file)
    read = model.read if isinstance(model, TableModel) else read_table
    asked, written = read(rows, options, notes), read_table(rows, options, as_text=True)
    if isinstance(model, TableModel):
        if examples:
            known = read(examples, options, notes)
            with blaming(examples):
                model = model.adapt(known)
                notes += _unseen(model, known, examples)
        with blaming(rows):
            labels, classes = model.predict(asked), model.classes
            notes += _unseen(model, asked, rows)
            if examples and (others := int((~model.has_examples(asked)).sum())):
                notes.append(
                    f"Rows of a task with no examples, which were not adapted to: {others:,}."
                )
        shares: NDArray[Any] = model.probabilities(asked) if probabilities else np.empty(0)
    else:
        classifier = _adapt_to_pictures(model, examples, options)
        shares, classes = classifier.probabilities(_pictures(written, rows)), classifier.classes
        labels = pl.Series(classes)[shares.argmax(1)].to_numpy()

    added = [pl.Series(column, labels)]
    if probabilities:
        assert classes
        added += [pl.Series(f"{column}_{c}", p) for c, p in zip(classes, shares.T, strict=True)]
    if taken := [new.name for new in added if new.name in written.columns]:
        raise InputError("--column", f"{rows.name} has a column {taken[0]!r}; choose another name")
    echoed = (_as_written(asked.get_column(c.name, default=c), c) for c in written)
    return pl.DataFrame([_inert(cells) for cells in (*echoed, *added)])


def _unseen(model: TableModel, table: pl.DataFrame, file: Path) -> list[str]:
    return [
        f"{file.name}: {name!r} has categories that training never saw, such as "
        f"{', '.join(map(repr, values[:5]))}. They count as the average one."
        for name, values in (model.unseen_categories(table) if table.height else {}).items()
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
