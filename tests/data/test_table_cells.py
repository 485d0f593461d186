"""What a cell means: numbers, dates, missing values and the type of its column."""

import base64
import io
from datetime import date, datetime

import pandas as pd
import polars as pl
import pytest

from ftml.data.datasets import ReadOptions
from ftml.data.tables.reading import read_table
from ftml.data.uploads import ingest, ingest_frame
from ftml.errors import InputError
from tests.data.samples import parquet


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["$1,200.50", "($3)", "−4", "5-", "１２"], [1200.5, -3, -4, -5, 12]),
        (["12.3%", "7 %", "0"], [0.123, 0.07, 0]),
        (["1\u00a0234,5", "2"], [1234.5, 2]),
        (["1'234.5", "1,23,456", "-1,000", "2e3"], [1234.5, 123456, -1000, 2000]),
        (["1.234.567,5", "12.34,5"], ["1.234.567,5", "12.34,5"]),
        (["1.234", "2.5e3"], [1.234, 2500]),
        (["$1", "€2"], ["$1", "€2"]),
        (["007", "7"], ["007", "7"]),
        (["9007199254740993", "1"], [9007199254740993, 1]),
        (["1" * 30, "1" * 29 + "2"], ["1" * 30, "1" * 29 + "2"]),
        (["None", "Some", "NA"], ["None", "Some", None]),
        (["1,2,3", "4"], ["1,2,3", "4"]),
        (["01/02/2024", "13/02/2024"], [date(2024, 2, 1), date(2024, 2, 13)]),
        (["1/2/24", "1/13/24"], [date(2024, 1, 2), date(2024, 1, 13)]),
        (["3 Jan 2024", "March 5, 2024", "04-Feb-24"], [date(2024, n, n + 2) for n in (1, 3, 2)]),
        (
            ["2024-01-01T05:30:00+02:00", "2024-01-01 04:00", "2024-01-02"],
            [datetime(2024, 1, 1, 3, 30), datetime(2024, 1, 1, 4), datetime(2024, 1, 2)],
        ),
        (
            ["2024-01-01T05:30:09", "2024-01-01 06:00:00.5"],
            [datetime(2024, 1, 1, 5, 30, 9), datetime(2024, 1, 1, 6, 0, 0, 500_000)],
        ),
        (["2024-01-01 00:00:00", "2024-01-02 00:00:00"], [date(2024, 1, 1), date(2024, 1, 2)]),
        (["2024-02-30", "2024-02-01"], ["2024-02-30", "2024-02-01"]),
    ],
)
def test_spellings(cells, values, saved):
    text = pl.DataFrame({"name": "a", "x": cells}).write_csv()
    assert read_table(saved(text))["x"].to_list() == values


def test_percentages_in_one_file_and_bare_numbers_in_another_are_refused(saved, tmp_path):
    with pytest.raises(InputError, match="'x' has '5%', but also '5'"):
        ingest([saved("a,x\nb,5%\n"), saved("a,x\nb,5\n")], tmp_path / "stored")


@pytest.mark.parametrize("write", [pl.DataFrame.write_csv, parquet])
def test_a_word_that_was_taken_for_a_missing_text_is_named(write, saved):
    frame = pl.DataFrame({"region": ["EU", "NA", "APAC"], "x": ["1", "2", "NA"]})
    path, notes = saved(write(frame)), []
    assert read_table(path, notes=notes).rows() == [("EU", 1), (None, 2), ("APAC", None)]
    [note] = notes
    assert note.startswith("'NA' in the text column 'region' was read as missing")
    assert read_table(path, ReadOptions(missing=","), notes)["region"][1] == "NA"
    assert notes == [note]


@pytest.mark.parametrize("gap", [None, " ", "NULL"])
@pytest.mark.parametrize("write", [pl.DataFrame.write_csv, parquet])
@pytest.mark.parametrize("files", [1, 2])
def test_na_is_never_joined_with_another_kind_of_gap(gap, write, files, saved, tmp_path):
    frame = pl.DataFrame({"region": ["EU", "NA", "EU", gap], "x": [1, 2, 3, 4]})
    paths = [saved(write(part)) for part in frame.iter_slices(4 // files)]
    with pytest.raises(InputError, match="'region' has both 'NA' and"):
        ingest(paths, tmp_path / "stored")
    for missing, gaps in [("NULL", 1), ("NA,NULL", 2)]:
        info = ingest(paths, tmp_path / "stored", ReadOptions(missing=missing))
        assert info.columns[0].missing == gaps
    numbers = [
        saved(write(frame.with_columns(region=pl.lit("EU"), x=pl.col("region").replace("EU", "1"))))
    ]
    assert ingest(numbers, tmp_path / "stored").columns[1].missing == 2


def test_na_beside_a_null_in_a_data_frame_is_refused(tmp_path):
    with pytest.raises(InputError, match="'region' has both 'NA' and empty cells"):
        ingest_frame({"region": ["EU", "NA", None], "x": [1, 2, 3]}, tmp_path / "stored")


@pytest.mark.parametrize(
    "frequency",
    ["Y", "Y-JUN", "Q", "Q-MAR", "M", "2M", "W", "W-MON", "W-SAT", "D", "h", "min", "s"],
)
def test_a_period_is_the_date_on_which_it_starts(frequency, saved):
    periods = pd.PeriodIndex(["1969-03-05 10:11:12", "2024-07-31 23:59:59"], freq=frequency)
    kind = pl.Extension("pandas.period", pl.Int64, f'{{"freq": "{periods.freqstr}"}}')
    column = pl.Series("x", [*periods.asi8, None], pl.Int64).ext.to(kind)
    read = read_table(saved(parquet(column.to_frame())))["x"].cast(pl.Datetime)
    assert read.to_list() == [*periods.start_time, None]


def test_a_zone_that_is_an_offset_gives_the_moment_in_utc(saved):
    moments = pl.Series("x", [datetime(2024, 1, 1, 3, 30)]).dt.replace_time_zone("UTC")
    named = parquet(moments.dt.convert_time_zone("Israel").to_frame())
    # Polars cannot write such a zone, so it takes the place of a name of the same length.
    schema = pl.read_parquet_metadata(io.BytesIO(named))["ARROW:schema"].encode()
    offset = base64.b64encode(base64.b64decode(schema).replace(b"Israel", b"+05:30"))
    assert offset != schema and schema in named
    assert read_table(saved(named.replace(schema, offset))).item() == datetime(2024, 1, 1, 3, 30)


def test_missing_spellings_and_spaces_are_options(saved):
    options = ReadOptions(missing="-999", separator="space")
    frame = read_table(saved("country   x\n  NA  -999\nNO 2\n"), options)
    assert frame.rows() == [("NA", None), ("NO", 2)]
    for content in ("x\n-999.0\n2\n", parquet(pl.DataFrame({"x": [-999, 2]}))):
        assert read_table(saved(content), options)["x"].to_list() == [None, 2]


@pytest.mark.parametrize(
    ("last", "values"),
    [("oops", ["1.50", "oops"]), ("?", [1.5, None]), ('"1,000.5"', [1.5, 1000.5])],
)
def test_a_late_cell_decides_the_type_of_its_whole_column(last, values, saved):
    column = read_table(saved("a,x\n" + "b,1.50\n" * 300 + f"b,{last}\n"))["x"]
    assert column.to_list() == [values[0]] * 300 + [values[1]]


@pytest.mark.parametrize(
    ("usual", "last", "values"),
    [
        ("7", "007", ["7", "007"]),
        ("7", "7.5", [7, 7.5]),
        ("7", "NULL", [7, None]),
        ("1,5", "1.234", [1.5, 1234]),
        ("1,5", "1.5", ["1,5", "1.5"]),
        ("1.5", "9007199254740993", [1.5, 2**53]),
    ],
)
@pytest.mark.parametrize("code", ["a", "01", "1.2.3"])
def test_polars_parses_no_late_cell_by_its_own_rules(usual, last, values, code, saved):
    frame = read_table(saved("a;x\n" + f"{code};{usual}\n" * 300 + f"{code};{last}\n"))
    assert frame.rows() == [(code, values[0])] * 300 + [(code, values[1])]


def test_a_placeholder_is_missing_only_in_a_column_of_numbers(saved):
    frame = read_table(saved("x,y,z\n" + "?,-,?\n1,2.5,3\n" * 150 + "NA,-,tall\n"))
    assert frame[:2].rows() == [(None, None, "?"), (1, 2.5, "3")]
    assert frame.row(-1) == (None, None, "tall")


def test_a_number_that_means_missing_hides_no_stray_word(saved):
    path = saved("a,x\n" + "b,1\n" * 300 + "b,-999\nb,oops\n")
    assert read_table(path, ReadOptions(missing="-999"))["x"][-3:].to_list() == ["1", None, "oops"]


def test_serial_dates_stay_numbers_and_are_named(saved, tmp_path):
    info = ingest([saved("task,visit_date,pay\na,45365,45365\na,,45000\n")], tmp_path / "stored")
    [note] = info.notes
    assert info.columns[1].type == "integer"
    assert "'visit_date' was read as numbers" in note and "45365 is 2024-03-14" in note
