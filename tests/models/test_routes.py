import io

import numpy as np
import polars as pl
import pytest

import ftml
from ftml.data.uploads import ingest_frame
from ftml.models.first_settings import first_spec


@pytest.fixture(scope="module")
def untidy(sales):
    """With an id, a column that gives the target away, and a row without a target."""
    table = sales.drop("trade", "day").head(320).with_row_index("receipt")
    return table.with_columns(
        till=pl.col("sold") * 1.2, sold=table["sold"].clone().scatter(3, None)
    )


@pytest.fixture(scope="module")
def draft(untidy, tmp_path_factory):
    ingest_frame(untidy, path := tmp_path_factory.mktemp("draft") / "table")
    return lambda **more: first_spec(path, "model-routes", "shop", "sold", **more)


@pytest.fixture(scope="module")
def served(server, untidy, draft):
    """A client, and the summary of the draft's experiment."""
    with ftml.Client(server.url, server.token) as client:
        client.add_dataset("model-routes", untidy)
        yield client, client.summary(server.run(draft(drop=["till"]).spec))


def test_a_first_spec_leaves_out_ids_and_names_what_may_mislead(draft):
    found = draft()
    assert (found.spec["loss"], found.spec["data"]["missing_targets"]) == ("squared", "drop")
    assert [(c.name, c.used, c.usable) for c in found.columns if c.reason] == [
        ("receipt", False, False),
        ("till", True, True),
    ]
    assert "'till' alone explains" in found.cautions[0]
    assert not any("till" in caution for caution in draft(drop=["till"]).cautions)


def test_the_summary_offers_a_model_of_all_tasks(served):
    client, summary = served
    [sentence] = summary.sentences
    assert "from 5 of its rows, 'sold' is off by " in sentence
    assert "for the mean of those rows" in sentence
    assert len(ftml.load(client.model(summary.run)).tasks) == 20
    explained = client.explain(summary.run)
    price = next(c for c in explained.coefficients if c.term == "price")
    assert price.low < -0.05 < price.high and price.spread == pytest.approx(0.01, abs=0.005)


def test_the_server_predicts_what_the_file_does(served, few, rest):
    client, summary = served
    model = ftml.load(client.model(summary.run)).adapt(few)
    found = client.predict(summary.run, rest, few, level=0.8)
    np.testing.assert_allclose(found.predictions, model.predict(rest))
    np.testing.assert_allclose(found.intervals, model.interval(rest, 0.8))
    [note] = client.predict(summary.run, {"shop": "shop 1", "price": 1e6, "sky": "sun"}).notes
    assert "'price' lies far outside its range" in note
    assert client.predict(summary.run, []).predictions == []


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ('{"rows": [{"sky": "sun"}]}', "lacks the column 'price'"),
        ('{"rows": [{"sky": "sun", "price": [1]}]}', "rows.0.price: must be a number, text"),
        ('{"rows": [{"sky": "sun", "price": 1}, {"sky": 2, "price": "x"}]}', "must hold numbers"),
        ('{"rows": [], "level": 90}', "level: must be less than 1"),
        ('{"rows": [', "JSON"),
    ],
)
def test_a_bad_question_is_refused_with_its_cause(server, served, body, cause):
    response = server.http.post(f"/v1/runs/{served[1].run}/predict", content=body)
    assert (response.status_code, cause in response.json()["detail"]) == (422, True), response.text


def test_files_are_predicted_as_people_save_them(server, served, few, rest):
    client, summary = served
    rows = rest.drop("sold").with_columns(prediction=pl.lit("=1+1"))
    files = {
        "rows": ("rows.csv", rows.write_csv(separator=";", decimal_comma=True)),
        "examples": ("few.csv", few.write_csv()),
    }
    url, form = f"/v1/runs/{summary.run}/predictions", {"files": files, "data": {"level": "0.9"}}
    shown = server.http.post(url, **form).raise_for_status().json()
    saved = pl.read_csv(io.BytesIO(server.http.post(f"{url}?format=csv", **form).content))
    assert shown["columns"] == saved.columns and saved.columns[-1] == "new_prediction_high"
    assert (shown["rows"][0][-4], saved["prediction"][0]) == ("=1+1", "'=1+1")
    expected = client.predict(summary.run, rest, few).predictions
    np.testing.assert_allclose(saved["new_prediction"], expected)
    assert server.http.post("/v1/runs/999999/predict", json={"rows": []}).status_code == 404
