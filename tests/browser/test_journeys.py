"""The two main journeys, against a server with a real worker."""

import io

import numpy as np
import polars as pl
from playwright.sync_api import expect

from ftml.components import KNOWN, is_plugin
from tests.browser.browsers import also_in_firefox
from tests.browser.steps import (
    audit,
    chart,
    field,
    follow,
    go,
    press,
    region,
    saved,
    state,
    status,
    type_spec,
    visit,
)

TUNED = """\
name: tuned
kind: regret
data: {synthetic: {tasks: 12, features: 4}, samples_per_task: 4}
methods:
  - {type: fal, guess: {loguniform: [0.01, 1]}}
tune: {trials: 3}
seeds: 2"""

# Far above the noise, so that four digits would not tell an interval's ends apart.
LEVEL = 100_060

UNEXPLAINED = """async ([methods, metrics]) => {
    const {meaningOfMethod, meaningOfMetric} = await import("./static/core/glossary.js");
    return [
        ...methods.filter(([kind, type]) => !meaningOfMethod(kind, type)),
        ...metrics.filter(name => !meaningOfMetric(name)),
    ];
}"""


def shops():
    """Sales are 3 × price plus a shop's own level. `till` gives them away, and one is missing."""
    random = np.random.default_rng(0)
    shop, price = np.repeat(np.arange(20), 12), random.normal(size=240)
    sales = LEVEL - 10 + 3 * price + 5 * random.normal(size=20)[shop] + random.normal(size=240)
    columns = {"order_id": np.arange(240), "shop": shop, "<b>price</b>": price}
    columns |= {"class": random.choice(["a", "b"], 240), "sales": [None, *sales[1:]]}
    return pl.DataFrame(columns | {"till": sales + random.normal(0, 0.01, 240)})


@also_in_firefox
def test_from_a_table_to_predictions_with_no_spec(page, server, tmp_path):
    page.refusals.append(status(422))
    table, name = shops(), f"shops-{page.context.browser.browser_type.name}"
    new_shop = pl.DataFrame({"shop": 99, "<b>price</b>": [-1.0, 0.0, 1.0], "class": "a"})
    files = {
        name: table,
        "examples": new_shop.with_columns(sales=pl.Series([-3.0, 0.0, 3.0]) + LEVEL),
        "rows": new_shop,
        "short": new_shop.drop("<b>price</b>"),
    }
    for stem, frame in files.items():
        frame.write_csv(tmp_path / f"{stem}.csv")

    visit(page, server.links()[0], "data")
    field(page, "File").set_input_files(tmp_path / f"{name}.csv")
    press(page, "Upload")
    field(page, "Task column").select_option("shop")
    field(page, "Target column").select_option("class")
    fit = region(page, "Fit a model")
    expect(fit).to_contain_text("class is predicted as a class")
    field(page, "Target column").select_option("sales")
    expect(fit).to_contain_text("sales is predicted as a number")
    expect(field(page, "Use order_id")).to_be_disabled()
    expect(fit.locator(".notice")).to_contain_text("'till'")
    field(page, "Use till").uncheck()
    expect(fit.locator(".notice")).not_to_contain_text("'till'")
    audit(page)
    press(page, "Fit")

    expect(state(page)).to_contain_text("succeeded")
    experiment = server.status(page.url.rpartition("/")[2])
    assert set(experiment["spec"]["data"]["drop_columns"]) == {"order_id", "till"}
    summary = server.get(f"/v1/experiments/{experiment['id']}/summary")
    expect(region(page, "What it means")).to_contain_text(summary["sentences"][0])
    expect(region(page, "Curves")).to_have_count(0)
    expect(region(page, "Ranking")).not_to_contain_text("`")

    follow(page, "See the model and predict")
    slope = region(page, "What it learned").get_by_role("row").filter(has_text="<b>price</b>")
    assert abs(float(slope.get_by_role("cell").nth(1).inner_text()) - 3) < 0.3
    field(page, "Rows to predict").set_input_files(tmp_path / "short.csv")
    expect(region(page, "Predict").locator(".error")).to_contain_text("<b>price</b>")
    field(page, "Rows to predict").set_input_files(tmp_path / "rows.csv")
    field(page, "Examples (optional)").set_input_files(tmp_path / "examples.csv")
    expect(region(page, "Predict").get_by_role("row")).to_have_count(4)
    audit(page)
    predicted = pl.read_csv(io.BytesIO(saved(page, "Download the predictions")[1]))
    np.testing.assert_allclose(predicted["prediction"] - LEVEL, [-3, 0, 3], atol=1)
    shown = region(page, "Predict").locator("td[data-title=prediction_low]").all_inner_texts()
    np.testing.assert_allclose(list(map(float, shown)), predicted["prediction_low"], atol=0.06)
    assert (predicted["prediction_low"] < predicted["prediction_high"]).all()
    file, model = saved(page, "Download the model")
    assert model == server.http.get(f"/v1/runs/{summary['run']}/model").content
    assert "auto" in file
    expect(region(page, "Use it elsewhere")).to_contain_text(f"ftml predict {file}")


@also_in_firefox
def test_from_a_tuned_result_to_a_paper(page, server, tmp_path):
    visit(page, server.links()[0], "new")
    type_spec(page, TUNED)
    press(page, "Run experiment")
    expect(state(page)).to_contain_text("succeeded")
    experiment = page.url.rpartition("/")[2]
    follow(page, "Tuning")
    (best,) = (t for t in server.items(f"/v1/experiments/{experiment}/trials") if t["chosen"])
    expect(page.locator("strong").first).to_contain_text(f"{best['settings']['guess']:.4g}")
    expect(region(page, "Trials").get_by_role("row")).to_have_count(4)
    expect(chart(page, "Score against each setting")).to_be_visible()
    audit(page)

    press(page, "Extend")
    field(page, "Seeds in all").fill("3")
    field(page, "More methods").fill("single_task")
    press(page, "Add and run")
    follow(page, "Results")
    seeds = region(page, "Ranking").locator("td[data-title=Seeds]")
    expect(seeds).to_have_text(["3", "3"])
    expect(state(page)).to_contain_text("succeeded")
    assert saved(page, "Curves as PDF")[1].startswith(b"%PDF")
    press(page, "Download")
    assert b"\\toprule" in saved(page, "Table: LaTeX")[1]
    (tmp_path / "bundle.zip").write_bytes(saved(page, "Bundle: Spec, data, results and models")[1])
    page.keyboard.press("Escape")

    follow(page, "Details")
    field(page, "Tags").fill(f"paper, {experiment}")
    field(page, "Notes").fill("For <b>figure 2</b>")
    field(page, "Priority").fill("3")
    follow(page, "Log")
    expect(region(page, "Log")).to_contain_text("succeeded")
    follow(page, "Details")
    press(page, "Save")
    expect(page.locator("p.wrap")).to_have_text("For <b>figure 2</b>")
    expect(page.locator(".facts")).to_contain_text("priority 3")
    audit(page)
    follow(page, experiment)
    expect(page.locator("a.name")).to_have_text(["tuned"])

    field(page, "Bundle").set_input_files(tmp_path / "bundle.zip")
    expect(page.locator(".facts")).to_contain_text("imported by")
    press(page, "Compare")
    field(page, "The other").select_option(experiment)
    expect(region(page, "Differences").get_by_role("row")).to_have_count(3)
    expect(chart(page, "Final results")).to_be_visible()
    audit(page)

    go(page, f"experiments/{experiment}/details")
    press(page, "Drop the models")
    press(page, "Drop")
    expect(region(page, "Storage").get_by_role("definition").first).to_have_text("0 B")
    press(page, "Run it again and check")
    expect(page.locator(".notice.good")).to_contain_text("The results of 6 runs")

    kinds = {"regret": "method", "fewshot": "deep method"}
    known = [(k, name, cls) for k, role in kinds.items() for name, cls in KNOWN[role].items()]
    methods = [[kind, name] for kind, name, cls in known if not is_plugin(cls)]
    contents = server.get(f"/v1/experiments/{experiment}/contents")
    metrics = [metric["name"] for metric in contents["curves"] + contents["finals"]]
    assert page.evaluate(UNEXPLAINED, [methods, metrics]) == []
    go(page, "workers")
    expect(region(page, "Live workers").get_by_role("cell", name="cpu")).to_be_visible()
