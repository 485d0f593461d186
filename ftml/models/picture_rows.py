"""`ftml predict` for a few-shot model, whose rows name the files of pictures."""

from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from ftml.data import conversion
from ftml.data.archives import blaming
from ftml.data.datasets import ReadOptions
from ftml.data.tables.reading import read_table
from ftml.errors import InputError
from ftml.models.predictions import Answer, Asked, beside

if TYPE_CHECKING:
    from ftml.fewshot.model import FewshotModel


def classified(
    model: "FewshotModel", rows: Path, examples: Path | None, options: ReadOptions, asked: Asked
) -> pl.DataFrame:
    """The file's rows with the class of each picture, after adapting to the examples."""
    if asked.level is not None:
        raise InputError("--interval", "classes have no interval; ask for their probabilities")
    if examples is None:
        raise InputError("--examples", "a few-shot model learns its classes from them")
    written, known = (read_table(file, options, as_text=True) for file in (rows, examples))
    classifier = model.adapt(_pictures(known, examples), _filled(known, "label", examples))
    shares, classes = classifier.probabilities(_pictures(written, rows)), classifier.classes
    labels = pl.Series(classes)[shares.argmax(1)].to_numpy()
    found = Answer(labels, None, shares if asked.probabilities else None, classes)
    return beside(written, found, asked.column, rows)


def _pictures(table: pl.DataFrame, file: Path) -> list[Path]:
    return [file.parent / name for name in _filled(table, "picture", file)]


def _filled(table: pl.DataFrame, name: str, file: Path) -> list[str]:
    with blaming(file):
        [cells] = conversion.named(table, [name])
        if cells.has_nulls():
            raise InputError(name, f"is empty in row {cells.is_null().arg_true()[0] + 1}")
    return cells.cast(pl.String).to_list()
