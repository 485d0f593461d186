"""The forms that a table's file may take, and the files that are refused."""

import bz2
import csv
import gzip
import hashlib
import io
import lzma
import os
import subprocess
import sys
from datetime import date

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from polars.testing import assert_frame_equal

from ftml.data.datasets import ReadOptions
from ftml.data.tables import parsing
from ftml.data.tables.reading import read_table
from ftml.data.uploads import ingest
from ftml.errors import InputError
from tests.data.samples import CLEAN, EXPECTED, HEADER, ROWS, parquet, workbook

LINES = CLEAN.splitlines(keepends=True)
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def picture(kind):
    Image.new("RGB", (8, 8), "teal").save(buffer := io.BytesIO(), kind)
    return buffer.getvalue()


SAME_TABLE = {
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": EUROPEAN,
    "quoted decimal commas": EXPECTED.write_csv(decimal_comma=True),
    "thousands points": EUROPEAN.replace("1234,5", "1.234,5").replace("1500", "1.500"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"').replace("1500", '"1,500"'),
    "byte-order mark": "\ufeff" + CLEAN,
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "spaces": CLEAN.replace(",", " , "),
    "spaces before quotes": EXPECTED.write_csv(quote_style="always").replace(",", ", "),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,,,\n  \n"),
    "title": "Sales, by shop\n\n" + CLEAN,
    "padded title": "Sales,,,,\nExported,2024,by me,,\n,,,,\n" + CLEAN,
    "sep line": "sep=;\n" + EUROPEAN,
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below": LINES[0] + "".join(LINES[1:]).replace("\n", ",\n"),
    "units": LINES[0] + ",,EUR,pieces,\n" + "".join(LINES[1:]),
    "totals": CLEAN + "Total,,1242.63,1522,\n",
    "repeated header": "".join([*LINES[:3], LINES[0], *LINES[3:]]),
    "NA": CLEAN.replace(",,", ",NA,"),
    "spreadsheet error": CLEAN.replace(",,", ",#DIV/0!,"),
    "decomposed accent": CLEAN.replace("ö", "o\u0308", 1),
    "12.0": CLEAN.replace(",12,", ",12.0,"),
    "gzip": gzip.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode(), 1),
    "parquet": parquet(EXPECTED.cast({"units": pl.Int16, "shop": pl.Categorical})),
    "parquet with NaN": parquet(EXPECTED.with_columns(pl.col("amount").fill_null(float("nan")))),
    "parquet with pandas's index": parquet(
        EXPECTED.with_columns(__index_level_0__=0, __index_level_1__=pl.row_index())
    ),
    "xlsx": workbook(sales=[HEADER, *ROWS], notes=[["Made by hand"]]),
    "xlsx with margins": workbook(
        sales=[[], [None, "Sales"], [], *([None, *row] for row in [HEADER, ROWS[0], [], *ROWS[1:]])]
    ),
    "xlsx with text among numbers": workbook(
        sales=[HEADER, *([cell if cell is not None else "?" for cell in row] for row in ROWS)]
    ),
}


@pytest.mark.parametrize("form", SAME_TABLE)
def test_every_form_of_a_table_gives_the_same_cells_and_hash(form, saved, tmp_path):
    path = saved(SAME_TABLE[form], "upload")
    assert_frame_equal(read_table(path), EXPECTED, check_exact=True)
    assert read_table(path, as_text=True).shape == EXPECTED.shape
    assert ingest([path], tmp_path / "a").hash == ingest([saved(CLEAN)], tmp_path / "b").hash


def test_an_upload_is_described_as_read(saved, tmp_path):
    info = ingest([saved("Sales\n" + EUROPEAN.replace("Oslo", "oslo", 1))], tmp_path / "stored")
    assert info.hash == hashlib.sha256((tmp_path / "stored").read_bytes()).hexdigest()
    assert (info.format, info.rows) == ("table", 4)
    assert [(c.type, c.missing, c.example) for c in info.columns] == [
        ("text", 0, "Köln"),
        ("date", 0, "2024-01-15"),
        ("number", 1, "1234.5"),
        ("integer", 0, "12"),
        ("boolean", 0, "True"),
    ]
    header, decimals, case = info.notes
    assert "Row 2" in header
    assert "decimal" in decimals
    assert "'Oslo' and 'oslo'" in case


def test_parts_and_archives_give_the_whole_table(saved, packed, tmp_path):
    whole = ingest([saved(CLEAN)], tmp_path / "whole").hash
    parts = [saved(part.write_csv()) for part in EXPECTED.iter_slices(1)]
    archive = packed({"sales.data": CLEAN, "sales.names": "x", "__MACOSX/._a.csv": ""}, "a.zip")
    assert ingest(parts, tmp_path / "parts").hash == whole
    assert ingest([archive], tmp_path / "archive").hash == whole
    with pytest.raises(InputError, match=r"differs from table\.csv in the column 'open'"):
        ingest([saved(CLEAN), saved(EXPECTED.drop("open").write_csv())], tmp_path / "x")


@pytest.mark.parametrize(
    ("content", "option", "choice", "value"),
    [
        ('a,x\nb,"1,234"\n', "decimal", "point", 1234),
        ("a\tx\nb\t1,234\n", "decimal", "comma", 1.234),
        ("a;x\nb;1.234\n", "decimal", "comma", 1234),
        ("a;x;y;z\nb;1.234;3,0;0.5\n", "decimal", "point", 1.234),
        ("a,x\nb,01/02/2024\n", "date_order", "day-first", date(2024, 2, 1)),
        ("a,x\nb,01/02/2024\n", "date_order", "month-first", date(2024, 1, 2)),
        ("a,1.5\nb,2.5\n", "header_row", 0, 1.5),
        ("a,x\nb,Köln\n".encode("cp1252"), "encoding", "cp1252", "Köln"),
        ("a\tx\nb\tKöln\n".encode("utf-16"), "encoding", "utf-16", "Köln"),
        (workbook(one=[["a", "x"], ["b", 1]], two=[["a", "x"], ["b", 2]]), "sheet", "two", 2),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_an_ambiguous_file_names_the_option_that_settles_it(content, option, choice, value, saved):
    path = saved(content)
    with pytest.raises(InputError, match=f"--{option.replace('_', '-')}") as refusal:
        read_table(path)
    assert refusal.value.faults[0].field == option
    assert read_table(path, ReadOptions.parse({option: str(choice)}))[0, 1] == value


def test_a_gap_between_spaces_does_not_move_a_cell_to_another_column(saved):
    with pytest.raises(InputError, match=r"line 3 .* has 2 cells"):
        read_table(saved("a b c \n1 2 3 \n4   6 \n7 8 9 \n"), ReadOptions(separator="space"))


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        ("x\n1.5\n", [(1.5,)]),
        ("a,b\nx^y,1\n", [("x^y", 1)]),
        ("x^2,b\n4,1\n", [(4, 1)]),
        ('a,b\r\n"one \r\ntwo",1\r\n', [("one \ntwo", 1)]),
        ("a,b\nNA,NA\n,\n1,2\n", [(None, None), (1, 2)]),
        ('a,b\n5" disk,1\n3" disk,2\nnone,3\n', [('5" disk', 1), ('3" disk', 2), ("none", 3)]),
        ('a,b\n"one\n\ntwo",1\n\nc,2\n', [("one\n\ntwo", 1), ("c", 2)]),
        ("a,b\nx;y,1\nz;w,2\n", [("x;y", 1), ("z;w", 2)]),
        ("a,b|c,y\nx,u|v,1.5\nz,u|w,2\n", [("x", "u|v", 1.5), ("z", "u|w", 2)]),
        ("a,b;c,y\nx,u;v,1.5\nz,u;w,2\n", [("x", "u;v", 1.5), ("z", "u;w", 2)]),
        ("a;b;mass, kg\nx;u;1,5\nz;w;2,5\n", [("x", "u", 1.5), ("z", "w", 2.5)]),
        ("[mm],{id}\n1,2\n", [(1, 2)]),
        (",x\n0,1.5\n1,2.5\n", [(0, 1.5), (1, 2.5)]),
        ("task,0,1,2\na,5,6,7\n", [("a", 5, 6, 7)]),
        ("a,b\nNA,NA\nc,1\n", [(None, None), ("c", 1)]),
        ("a,b\nx,1\ny,2\nTotal,7\n", [("x", 1), ("y", 2), ("Total", 7)]),
        ("a,b\nx,oops\ny,2\nz,3\n", [("x", "oops"), ("y", "2"), ("z", "3")]),
    ],
)
def test_no_row_is_lost_or_shifted(content, rows, saved):
    assert read_table(saved(content)).rows() == rows


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("a,b\n", "no rows"),
        ("a,a\n1,2\n", "2 columns are named 'a'"),
        ("a,b,c\n1,2,3\n4,5,6\n7,8\n", "line 4 .* has 2 cells"),
        ('a,b,c\n"x,y",2,3\n4,5,6\n7,8\n', "line 4 .* has 2 cells"),
        ('a,b,c\nx,"1,5",3\ny,5,6\nz,8\n', "line 4 .* has 2 cells"),
        ("a,b,c\n" + "x,1,2\n" * 300 + 'y,"1,5",3\nz,8\n', "line 303 .* has 2 cells"),
        ("a,b\n1,2\n3,4\n5,6,7\n", "line 4 .* has 3 cells"),
        ('a,b\n1,x\n2,"y\n3,z\n4,w\n', "quote .* line 3"),
        (b"\0" * 100, "not a table"),
        (EXPECTED.write_json(), "not a table.*JSON"),
        (EXPECTED.write_ndjson(), "not a table.*JSON"),
        ('[\n  {\n    "task":"a",\n    "y":14.1\n  }\n]', "not a table.*JSON"),
        ("<!DOCTYPE html>\n<p>Sorry, try\nagain, later\n", "not a table.*HTML"),
        (b"%PDF-1.7\n%\xe2\xe3\xcf\xd3\n1 0 obj\n", "not a table.*PDF"),
        (picture("PNG"), "not a table in text, Parquet or .xlsx$"),
        (picture("JPEG"), "not a table in text, Parquet or .xlsx$"),
        ("Dear Ann\nThe rows follow by post.\nYours\nBob\n", "not a table.*one column"),
        ("Dear Ann,\n\nAs agreed, the rows follow.\n\nYours,\n", "not a table.*no number"),
        ("Dear Ann,\nThe rows follow, as agreed.\nYours, Bob\n", "not a table.*no number"),
        ("a,b|c\nx,u|v\nz,u|w\n", "give --separator"),
        ("a,share\nx,50%\ny,50\n", "'share' has '50%', but also '50' with no % sign"),
        (gzip.compress(CLEAN.encode())[:-12], "cut short"),
        (gzip.compress(CLEAN.encode())[:10] + b"\xff" * 99, "damaged"),
        (parquet(EXPECTED)[:-20], "not a readable Parquet"),
        (parquet(pl.DataFrame({"x": [[1]]})), "'x' holds List"),
        (parquet(pl.Series("x", [2**62]).cast(pl.Duration("ms")).to_frame()), "'x' has a duration"),
        (workbook(a=[HEADER])[:300], "damaged"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_its_cause(content, cause, saved, tmp_path):
    with pytest.raises(InputError, match=rf"table\.csv: .*{cause}"):
        ingest([saved(content)], tmp_path / "stored")


@given(
    rows=st.lists(
        st.tuples(
            st.text('ab ,;"\t\n|é', max_size=6).map("<{}>".format),
            st.none() | st.floats(-1e15, 1e15).filter(lambda x: f"{x:.3f}" != str(x)),
            st.none() | st.integers(-(2**63), 2**63 - 1),
        ),
        min_size=1,
        max_size=12,
    ),
    separator=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    block=st.sampled_from([40, 1 << 20]),
)
def test_what_the_csv_module_writes_is_read_back(rows, separator, quoting, block, tmp_path_factory):
    path = tmp_path_factory.mktemp("csv") / "table"
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=separator, quoting=quoting).writerows([("t", "x", "n"), *rows])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(parsing, "BLOCK_CHARACTERS", block)
        assert read_table(path).rows() == rows


def test_a_pipe_is_refused_before_any_of_it_is_lost(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with pytest.raises(InputError, match="is a pipe"):
        read_table(pipe)


def test_a_bad_option_is_named():
    with pytest.raises(InputError, match="encoding: 'rot13' is not a text encoding"):
        ReadOptions.parse({"encoding": "rot13", "sheet": None})


def test_the_models_import_no_reader():
    check = "import sys, ftml.data.datasets; sys.exit(bool({'numpy', 'polars'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
