"""The limits on a table's size, and on what a compressed file or an archive may hold."""

import gzip

import polars as pl
import pytest

from ftml.data import limits
from ftml.data.tables import parsing
from ftml.data.tables.reading import read_table
from ftml.errors import InputError
from tests.data.samples import CLEAN, EXPECTED, HEADER, parquet, workbook


@pytest.mark.parametrize("content", [CLEAN, parquet(EXPECTED)], ids=["csv", "parquet"])
@pytest.mark.parametrize("noun", ["rows", "columns", "cells"])
def test_limits_on_shape(content, noun, saved, monkeypatch):
    monkeypatch.setattr(limits, f"MAX_{noun.upper()}", 3)
    with pytest.raises(InputError, match=f"limit of 3 {noun}"):
        read_table(saved(content))


def test_a_long_file_is_refused_before_its_rows_are_parsed(saved, monkeypatch):
    monkeypatch.setattr(parsing, "BLOCK_CHARACTERS", 100)
    monkeypatch.setattr(limits, "MAX_ROWS", 1000)
    with pytest.raises(InputError, match="limit of 1,000 rows"):
        read_table(saved("a,b\n" + "x,1\n" * 500 + "ragged\n" + "x,1\n" * 500))


@pytest.mark.parametrize("before", [0, 150, 300])
def test_the_limit_on_a_line_holds_wherever_the_line_is(before, saved, monkeypatch):
    monkeypatch.setattr(parsing, "BLOCK_CHARACTERS", 1000)
    monkeypatch.setattr(limits, "MAX_LINE_BYTES", 100)
    start = "a,b\n" + "x,1\n" * before
    assert read_table(saved(start + "y" * 98 + ",1\nx,1\n")).height == before + 2
    with pytest.raises(InputError, match="limit of 100 characters in a line"):
        read_table(saved(start + "y" * 99 + ",1\nx,1\n"))


def test_small_files_cannot_expand_without_limit(saved, packed, monkeypatch):
    with pytest.raises(InputError, match="characters in a line"):
        read_table(saved(gzip.compress(b"a" * 2_000_000)))
    with pytest.raises(InputError, match="limit of 20,000,000 cells"):
        read_table(saved(workbook(a=[HEADER, *[[]] * 2000, {"XFD": 1}])))
    monkeypatch.setattr(limits, "FREE_BYTES", 1000)
    text = "a,b\n" + "\n" * 2_000_000
    for path in (
        saved(gzip.compress(text.encode())),
        *(packed({"a.csv": text}, name) for name in ("a.zip", "a.tar.gz")),
    ):
        with pytest.raises(InputError, match="once decompressed"):
            read_table(path)


@pytest.mark.parametrize("name", ["a.zip", "a.tar.gz"])
def test_an_archive_entry_cannot_point_outside(name, packed):
    with pytest.raises(InputError, match="outside the archive"):
        read_table(packed({"../a.csv": CLEAN}, name))


@pytest.mark.parametrize("kind", [pl.String, pl.Categorical, pl.Enum(["a" * 1000])])
def test_text_in_a_dictionary_counts_each_time_it_is_used(kind, saved, monkeypatch):
    monkeypatch.setattr(limits, "MAX_TEXT_BYTES", 100_000)
    frame = pl.DataFrame({"x": ["a" * 1000] * 101}, {"x": kind})
    assert read_table(saved(parquet(frame.head(100)))).height == 100
    with pytest.raises(InputError, match="limit of 100,000 bytes of text"):
        read_table(saved(parquet(frame)))
