import csv
import io

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner

import ftml
from ftml.cli import main
from tests.fewshot import samples


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, train, few, rest):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sold.ftml").write_bytes(train())
    few.write_csv("few.csv")
    rest.drop("sold", "trade").write_csv("rows.csv")
    return tmp_path


def invoke(line):
    return CliRunner().invoke(main, line.split(), catch_exceptions=False)


def printed(line):
    result = invoke(line)
    assert result.exit_code == 0, result.output
    return list(csv.DictReader(io.StringIO(result.stdout)))


def numbers(rows, name="prediction"):
    return [float(row[name]) for row in rows]


def test_predict_prints_the_rows_with_a_prediction(folder, train, few, rest):
    rows = printed("predict sold.ftml --examples few.csv rows.csv")
    np.testing.assert_allclose(numbers(rows), ftml.load(train()).adapt(few).predict(rest))
    written = list(csv.DictReader(io.StringIO((folder / "rows.csv").read_text())))
    assert [{k: v for k, v in row.items() if k != "prediction"} for row in rows] == written
    from_phi = numbers(printed("predict sold.ftml rows.csv"))
    np.testing.assert_allclose(from_phi, ftml.load(train()).predict(rest))


def test_files_as_people_save_them_print_what_clean_ones_do(few, rest):
    style = {
        "separator": ";",
        "decimal_comma": True,
        "include_bom": True,
        "line_terminator": "\r\n",
    }
    few.write_csv("few.txt", **style)
    rest.drop("sold", "trade").write_csv("rows.txt", **style)
    clean = printed("predict sold.ftml --examples few.csv rows.csv")
    assert printed("predict sold.ftml --examples few.txt rows.txt") == clean


def test_classes_come_with_probabilities_on_request(folder, train, few, rest):
    (folder / "trade.ftml").write_bytes(train("logistic"))
    rows = printed("predict trade.ftml --examples few.csv rows.csv --probabilities --column p")
    adapted = ftml.load(train("logistic")).adapt(few)
    assert [row["p"] for row in rows] == adapted.predict(rest).tolist()
    np.testing.assert_allclose(numbers(rows, "p_slow"), adapted.probabilities(rest)[:, 1])


def test_cells_are_echoed_as_written_and_formulas_stay_text(folder):
    (folder / "odd.csv").write_text(
        "id,=note,price,sky,day\n007,=1+1,1.5e3,-,2024-02-01\n008,,-20,snow,2024-02-02\n"
    )
    rows = printed("predict sold.ftml odd.csv")
    assert [list(row.values())[:4] for row in rows] == [
        ["007", "'=1+1", "1.5e3", "-"],
        ["008", "", "-20", "snow"],
    ]
    assert "'=note" in rows[0]
    assert "never saw, such as '-', 'snow'." in invoke("predict sold.ftml odd.csv").stderr
    (folder / "odd.csv").write_text((folder / "odd.csv").read_text().replace("snow", ""))
    assert "such as '-', a missing cell." in invoke("predict sold.ftml odd.csv").stderr


def test_rows_of_a_task_with_no_examples_are_pointed_out(rest):
    rest.with_columns(shop=pl.lit("another")).write_csv("other.csv")
    assert "not adapted to: 11." in invoke("predict sold.ftml --examples few.csv other.csv").stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("few.csv rows.csv", "few.csv: this is not an ftml model file"),
        ("sold.ftml --examples rows.csv rows.csv", "rows.csv: the table lacks the column 'sold'"),
        ("sold.ftml rows.csv --column price", "has a column 'price'"),
        ("sold.ftml rows.csv --probabilities", "no class probabilities"),
    ],
)
def test_a_refusal_names_its_cause_and_prints_no_rows(arguments, message):
    result = invoke(f"predict {arguments}")
    assert (result.exit_code, result.stdout) == (1, "")
    assert message in result.stderr


def test_a_few_shot_model_goes_through_the_same_load_and_command(folder):
    pictures = samples.drawings()
    archive = samples.zipped(folder / "drawings.zip", samples.folders(pictures))
    report = ftml.run(samples.document({"type": "reptile"}), archive)
    (folder / "net.ftml").write_bytes(report.groups[0].outcomes[0].model)
    (folder / "new").mkdir()
    names = [f"{label}{number}.png" for label in range(2) for number in range(4)]
    for name, picture in zip(names, pictures[:2, :4].reshape(8, 12, 12), strict=True):
        (folder / "new" / name).write_bytes(samples.encoded(picture))
    labels = ["01"] * 4 + ["b"] * 4
    pl.DataFrame({"picture": names, "label": labels}).write_csv("new/few.csv")
    rows = printed("predict net.ftml --examples new/few.csv new/few.csv --probabilities")
    paths = [folder / "new" / name for name in names]
    adapted = ftml.load("net.ftml").adapt(paths, labels)
    assert [row["prediction"] for row in rows] == adapted.predict(paths)
    np.testing.assert_allclose(
        numbers(rows, "prediction_01"), adapted.probabilities(paths)[:, 0], 1e-6
    )
    assert "--examples" in invoke("predict net.ftml new/few.csv").stderr


def test_a_model_is_saved_from_a_server(server, sales, folder, monkeypatch):
    monkeypatch.setenv("FTML_URL", server.url)
    monkeypatch.setenv("FTML_TOKEN", server.token)
    sales.drop("trade").write_csv("sales.csv")
    server.upload("model-sales", folder / "sales.csv")
    data = {"dataset": "model-sales", "task_column": "shop", "target_column": "sold"}
    spec = {"kind": "regret", "data": data, "loss": "squared", "methods": ["auto", "fal"]}
    server.run(spec | {"name": "model-plain", "seeds": [4, 2]})
    server.run(spec | {"name": "model-swept", "sweep": {"data.samples_per_task": [4, 8]}})

    assert "choose one of 'auto', 'fal'" in invoke("model model-plain -o m").stderr
    assert "has a sweep" in invoke("model model-swept --method auto -o m").stderr
    assert "no such run" in invoke("model model-plain --seed 3 -o m").stderr
    assert not (folder / "m").exists()
    run = invoke("model model-plain --method auto -o saved.ftml").stderr.split()[5]
    assert invoke(f"model --run {run} -o again.ftml").exit_code == 0
    local = ftml.run(spec | {"seeds": [2]}, folder / "sales.csv").runs("auto").outcomes[2].model
    for name in ("saved.ftml", "again.ftml"):
        predictions = numbers(printed(f"predict {name} rows.csv"))
        np.testing.assert_allclose(predictions, ftml.load(local).predict("rows.csv"))


def test_tasks_and_categories_that_are_one_number_stay_apart(folder):
    kind = ["1.1", "1.10", "other"] * 20
    level = np.arange(10).repeat(6)
    columns = {"shop": level, "kind": kind, "y": 10 * level + np.tile([0, 50, 5], 20)}
    data = {"dataset": "d", "task_column": "shop", "target_column": "y"}
    spec = {"kind": "regret", "data": data, "loss": "squared", "methods": ["auto"]}
    (folder / "m").write_bytes(ftml.run(spec, columns).groups[0].outcomes[0].model)
    (folder / "few.csv").write_text("shop,kind,y\n2.1,1.1,10\n2.10,1.1,80\n")
    (folder / "rows.csv").write_text("shop,kind\n2.1,1.10\n2.10,1.10\n")
    predictions = numbers(printed("predict m --examples few.csv rows.csv"))
    np.testing.assert_allclose(predictions, [60, 130], atol=2)
    np.testing.assert_allclose(ftml.load("m").adapt("few.csv").predict("rows.csv"), predictions)


def test_echoed_cells_line_up_with_their_predictions(folder):
    rows = ["sky;;price;day", "sun;unknown;1,5;", "fog;;unknown;", "sun;;2,25;", "Total;;3,75;"]
    (folder / "odd.csv").write_text("\n".join(rows))
    echoed = printed("predict sold.ftml odd.csv --missing unknown")
    assert list(echoed[0]) == ["sky", "column_2", "price", "day", "prediction"]
    assert [row["price"] for row in echoed] == ["1.5", "", "2.25"]
