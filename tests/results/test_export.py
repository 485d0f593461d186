import csv
import io
import json
import re
import shutil
import subprocess

import numpy as np
import polars as pl
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from scipy import stats

from ftml.client import ApiError
from ftml.results import export
from ftml.results.latex import escape, latex
from ftml.results.markdown import markdown
from ftml.results.table_cells import ResultRow
from ftml.results.text_table import ResultTable
from ftml.schemas import Result
from ftml.service import curves
from ftml.service.queries import CurveQuery
from tests.staging import AWKWARD, ERROR, MAIN, labelled, regret

SWEEP = {"data.samples_per_task": [4, 9]}
PUNCTUATION = st.text("ab1 _*`~[]()<>&;|\\$#!:/.@=+-\"'%^{}", min_size=1, max_size=12).map(
    lambda text: " ".join(text.split())
)


def table_of(*labels):
    rows = [
        ResultRow(point=0, cells=["1", label, "-1.5 ± 0.2"], best=True, failed=0)
        for label in labels
    ]
    about = {"metric": MAIN, "caption": "95%", "settings": 0, "numeric": [0, 2]}
    headers = ["Rank", labels[0], "Mean"]
    return ResultTable(**about, headers=headers, rows=rows, notes=[], failures=list(labels))


def test_frames_hold_the_means_and_intervals_of_the_seeds(stage):
    experiment = stage.play(labelled("able", "zed", seeds=5, sweep=SWEEP), failing={("zed", 2)})
    seeds = np.array([regret("zed", seed, 9) for seed in (0, 1, 3, 4)])
    low, high = stats.t.interval(0.95, 3, seeds.mean(0), stats.sem(seeds))
    expected = np.array([seeds.mean(0), low, high]).T
    chosen = {"method": "zed", "data.samples_per_task": 9}

    curves = stage.client.frame(experiment, "curves", metric=MAIN).filter(**chosen)
    assert curves["x"].to_list() == list(range(1, 31))
    np.testing.assert_allclose(curves.select("mean", "ci_low", "ci_high"), expected, rtol=1e-12)
    final = stage.client.frame(experiment).filter(**chosen, metric=MAIN)
    assert final.select("n", "failed").row(0) == (4, 1) == curves.select("n", "failed").row(0)
    np.testing.assert_allclose(final.select("mean", "ci_low", "ci_high"), expected[-1:], rtol=1e-12)
    runs = stage.client.frame(experiment, "runs").filter(**chosen).sort("seed")
    assert runs["error"].to_list() == [None, None, ERROR, None, None]
    assert runs[MAIN].drop_nulls().to_list() == seeds[:, -1].tolist()


@pytest.mark.parametrize("content", ["results", "curves", "runs"])
def test_csv_has_parquets_numbers_and_runs_no_formula(stage, content):
    labels = [*AWKWARD, "+1", "-2", "@a", " =b"]
    experiment = stage.play(labelled(*labels))
    exact = stage.client.frame(experiment, content)
    assert exact["method"].unique(maintain_order=True).sort().to_list() == sorted(labels)
    text = stage.client.export(experiment, content, "csv")
    cells = [row["method"] for row in csv.DictReader(io.StringIO(text.decode()))]
    assert [cell.removeprefix("'") for cell in cells] == exact["method"].to_list()
    assert not any(cell.strip()[0] in "=+-@" for cell in cells)
    assert pl.read_csv(text, schema=exact.schema).drop("method").equals(exact.drop("method"))


@pytest.mark.parametrize("format", ["csv", "parquet"])
def test_curves_are_the_same_in_pieces_of_any_size(stage, format, monkeypatch):
    experiment = stage.play(labelled("able", "zed", seeds=5, sweep=SWEEP), failing={("zed", 2)})
    read = {"csv": pl.read_csv, "parquet": pl.read_parquet}[format]
    whole = read(stage.client.export(experiment, "curves", format))
    monkeypatch.setattr(curves, "SEGMENT_CELLS", 35)
    monkeypatch.setattr(export, "FRAME_ROWS", 11)
    assert curves.page(stage.service, experiment, CurveQuery()).items == stage.client.curves(
        experiment
    )
    pieces = list(curves.seed_curves(stage.service, experiment, CurveQuery()))
    means = curves.mean_curves(stage.service, experiment, CurveQuery())
    frames = list(export.curve_frames(means, [{path: n} for path in SWEEP for n in SWEEP[path]]))
    assert max(piece.values.size for piece in pieces) <= 35
    assert max(map(len, frames)) <= 11
    getattr(export, f"write_{format}")(frames, file := io.BytesIO())
    assert read(file.getvalue()).equals(whole)


@pytest.mark.parametrize("format", ["csv", "parquet"])
def test_an_export_that_passes_the_limit_late_is_refused(stage, format, monkeypatch):
    experiment = stage.play(labelled("a", "b"), length=20)
    monkeypatch.setattr(export, "FRAME_ROWS", 5)
    monkeypatch.setattr("ftml.service.exports.MAX_EXPORT_ROWS", 50)
    query = {"content": "curves", "format": format}
    response = stage.http.get(f"/v1/experiments/{experiment}/export", params=query)
    assert (response.status_code, "the limit is 50 rows" in response.text) == (422, True)


@pytest.mark.parametrize("write", [export.write_csv, export.write_parquet])
def test_an_export_to_a_full_disk_raises_the_disks_own_error(write):
    with io.FileIO("/dev/full", "w") as full, pytest.raises(OSError, match="No space left"):
        write([pl.DataFrame({"x": range(100_000)})] * 2, full)


def test_a_long_export_arrives_whole(stage):
    experiment = stage.play(labelled("a"), length=20_000)
    response = stage.http.get(f"/v1/experiments/{experiment}/export", params={"content": "curves"})
    assert int(response.headers["Content-Length"]) == len(response.content) > 2 * 2**20
    assert pl.read_csv(response.content)["x"].to_list() == [*range(1, 20_001)] * 2


def test_an_experiment_with_no_result_exports_empty_frames(stage):
    experiment = stage.client.submit(labelled("a")).id
    for content in ("results", "curves"):
        frame = stage.client.frame(experiment, content)
        assert (frame.height, frame.schema["mean"]) == (0, pl.Float64)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1, 0.5], [1.0, 0.5]),
        ([4, None], [4, None]),
        ([True, False], [True, False]),
        (["a", 2, {"type": "box"}], ["a", "2", '{"type": "box"}']),
    ],
)
def test_a_swept_setting_is_one_column(values, expected):
    about = {"method": "a", "metric": MAIN, "n": 1, "failed": 0, "ci_low": None, "ci_high": None}
    frame = export.results_frame(Result(**about, mean=1, point={"p": value}) for value in values)
    assert repr(frame["p"].to_list()) == repr(expected)


@given(PUNCTUATION.filter(bool))
@example("www.example.org")
def test_markdown_renders_a_label_as_its_own_text(label):
    for text in (label, *AWKWARD):
        tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(markdown(table_of(text)))
        inlines = [token.children for token in tokens if token.type == "inline"]
        kinds = {child.type for children in inlines for child in children}
        assert kinds == {"text", "strong_open", "strong_close"}
        cells = ["".join(child.content for child in children) for children in inlines]
        assert cells == ["Rank", text, "Mean", "1", text, "-1.5 ± 0.2", "95%", f"Failed: {text}"]


@given(PUNCTUATION.filter(bool))
def test_latex_leaves_no_special_character_bare(label):
    safe = (
        r"\\[#$%&_{}]|\\text\w+\{\}|\\texttt\{\\char34\}|\{[\[\]*]?\}|"
        r"\$\\phi\$|[\w ();!:/.@=+',-]"
    )
    for text in (label, *AWKWARD):
        header = escape(text)
        assert re.fullmatch(f"({safe})+", header)
        assert not re.search(r"(?<!\\)_|--", header)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_latex_compiles(tmp_path):
    body = latex(table_of(*filter(str.isascii, AWKWARD), "[1em]", "*a", "naïve"))
    source = (
        rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{body}\end{{document}}"
    )
    (tmp_path / "table.tex").write_text(source)
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "table.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_only_the_winner_and_the_metric_that_it_won_are_bold():
    row = ResultRow(point=0, cells=["4", "1", "fal", "0.1", "0.9"], best=True, failed=0)
    table = table_of("a").model_copy(
        update={"settings": 1, "rows": [row], "numeric": [1, 3, 4], "headers": [*"abcde"]}
    )
    assert "| 4 | 1 | **fal** | **0.1** | 0.9 |" in markdown(table)
    assert r"1 & \textbf{fal} & \textbf{0.1} & 0.9" in latex(table)


def test_the_exported_spec_can_be_submitted_again(stage):
    first = stage.client.submit(labelled(*AWKWARD, name=AWKWARD[2], sweep=SWEEP))
    again = stage.client.submit(json.loads(stage.client.export(first.id, "spec", "json")))
    assert (again.spec, again.progress.total) == (first.spec, first.progress.total)


def test_a_name_cannot_shape_the_downloads_header(stage):
    experiment = stage.play(labelled("a", name='../"é; x=<y>'))
    response = stage.http.get(f"/v1/experiments/{experiment}/export")
    expected = f'attachment; filename="e-x-y-{experiment}-results.csv"'
    assert response.headers["content-disposition"] == expected


@pytest.mark.parametrize(
    ("content", "format", "filters", "message"),
    [
        ("curves", "tex", {}, "format: must be csv or parquet"),
        ("curves", "csv", {"baseline": "a"}, "baseline: does not apply"),
        ("curves", "csv", {"metric": "nope"}, "metric: 'nope' is not one of"),
        ("results", "csv", {"metric": "nope"}, "metric: 'nope' is not one of"),
        ("runs", "csv", {"method": "nope"}, "method: 'nope' is not one of"),
    ],
)
def test_a_request_that_makes_no_sense_is_refused(stage, content, format, filters, message):
    with pytest.raises(ApiError, match=message):
        stage.client.export(stage.play(labelled("a")), content, format, **filters)
