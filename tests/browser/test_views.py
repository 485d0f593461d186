"""The view is in the address, downloads follow it, and it can be read on any screen."""

import io

import polars as pl
import pytest
from playwright.sync_api import expect

from tests.browser.browsers import also_in_firefox
from tests.browser.steps import (
    audit,
    button,
    chart,
    field,
    follow,
    go,
    press,
    region,
    saved,
    visit,
    working,
)
from tests.staging import AWKWARD, ERROR, MAIN, labelled, staged

SWEEP = {"data.samples_per_task": [4, 8]}


@also_in_firefox
def test_choices_outlast_a_reload_and_shape_the_downloads(page, stage):
    labels = [f"{letter}-method" for letter in "abcdefghijkl"]
    experiment = stage.play(labelled(*labels, sweep=SWEEP))
    visit(page, stage.link, f"experiments/{experiment}")
    marks = page.locator(".legend path")
    expect(marks).to_have_count(12)
    assert len(set(marks.evaluate_all("all => all.map(mark => mark.getAttribute('fill'))"))) == 12
    field(page, "Sweep point").select_option("0")
    field(page, "Compare with").select_option("b-method")
    press(page, "Only c-method")
    field(page, "Show e-method").check()
    follow(page, "Workers")
    page.go_back()
    expect(chart(page, "Curves").locator(".mark-line path")).to_have_count(2)
    page.reload()

    expect(field(page, "Compare with")).to_have_value("b-method")
    expect(chart(page, "Curves")).to_contain_text("= 4")
    lines = chart(page, "Curves").locator(".mark-line path")
    expect(lines).to_have_count(2)
    drawn = lines.evaluate_all("all => all.map(line => line.getAttribute('stroke'))")
    assert drawn == [marks.nth(place).get_attribute("fill") for place in (2, 4)]
    query = {"baseline": "b-method", "point": 0}
    rows = stage.http.get(f"/v1/experiments/{experiment}/table", params=query).json()["rows"]
    cells = [cell for row in rows for cell in (*row["cells"][1:], "Use")]
    expect(region(page, "Ranking").get_by_role("cell")).to_have_text(cells)

    press(page, "Download")
    name, content = saved(page, "Curves: CSV")
    shown = pl.read_csv(io.BytesIO(content)).select("method", "metric", "data.samples_per_task")
    assert sorted(shown.unique().rows()) == [("c-method", MAIN, 4), ("e-method", MAIN, 4)]
    assert "Minus b-method" in saved(page, "Table: Markdown")[1].decode()
    means, gaps = (
        pl.read_csv(io.BytesIO(saved(page, f"{title}: CSV")[1]))["mean"]
        for title in ("Results", "Differences")
    )
    found = stage.http.get(f"/v1/experiments/{experiment}/results", params={"metric": MAIN}).json()
    at_first = {r["method"]: r["mean"] for r in found["items"] if 4 in r["point"].values()}
    assert sorted(means) == pytest.approx(sorted([at_first["c-method"], at_first["e-method"]]))
    assert sorted(gaps) == pytest.approx(sorted(means - at_first["b-method"]))
    field(page, "Everything").check()
    other, content = saved(page, "Curves: CSV")
    assert (other != name, pl.read_csv(io.BytesIO(content)).height) == (True, 12 * 2 * 2 * 30)
    page.keyboard.press("Escape")

    region(page, "Ranking").get_by_role("button", name="Verdict").click()
    expect(page.locator("#meaning")).to_contain_text("95% interval of the difference")
    page.keyboard.press("Escape")
    button(region(page, "Ranking"), "a-method").click()
    expect(page.locator("#meaning")).to_contain_text("A run of fal. Starts each task from")


@also_in_firefox
def test_names_stay_text_and_every_page_fits_a_dark_phone(page, stage):
    name = AWKWARD[0] * 4
    experiment = stage.play(labelled(*AWKWARD, name=name), failing={(AWKWARD[1], 0)})
    page.set_viewport_size({"width": 390, "height": 700})
    visit(page, stage.link)
    press(page, "admin")
    press(page, "Dark theme")
    page.keyboard.press("Escape")
    expect(page.locator("body")).to_have_css("background-color", "rgb(15, 19, 26)")
    expect(page.locator("a.name")).to_have_text([name])
    audit(page)

    go(page, f"experiments/{experiment}?baseline=constructor")
    expect(page.get_by_role("heading", level=1)).to_have_text(name)
    for label in AWKWARD:
        expect(button(region(page, "Ranking"), label)).to_be_visible()
    expect(region(page, "Ranking")).to_contain_text("seeds failed")
    chart(page, "Curves").locator(".mark-symbol.role-mark path").first.hover(force=True)
    expect(page.locator("#vg-tooltip-element")).to_contain_text(AWKWARD[0])
    expect(page.locator("main img, #vg-tooltip-element img")).to_have_count(0)
    audit(page)
    follow(page, "1 run failed")
    expect(region(page, "Runs")).to_contain_text(ERROR)
    audit(page)


def test_a_dark_system_gives_a_dark_page(page, stage):
    page.emulate_media(color_scheme="dark")
    visit(page, stage.link)
    expect(page.locator("body")).to_have_css("background-color", "rgb(15, 19, 26)")
    page.emulate_media(color_scheme="light")
    expect(page.locator("body")).to_have_css("background-color", "rgb(245, 247, 250)")


@pytest.fixture(params=["sqlite", "postgres"])
def on_each_database(request, tmp_path):
    if request.param == "sqlite":
        yield request.getfixturevalue("stage")
        return
    with staged(tmp_path, database_url=request.getfixturevalue("postgres").new_schema()) as started:
        yield started


def test_searching_and_the_workers_page(page, on_each_database):
    stage = on_each_database
    stage.play(labelled("a", name="Überprüfung"))
    waiting = stage.client.submit(labelled("a", name="other")).id
    visit(page, stage.link)
    names = page.locator("a.name")
    page.get_by_role("searchbox").press_sequentially("über")
    expect(names).to_have_text(["Überprüfung"])
    follow(page, "Workers")
    expect(region(page, "Live workers")).to_contain_text("No worker is alive")
    expect(region(page, "Queue").get_by_role("cell").nth(2)).to_have_text("3")
    with working(stage) as report:
        report(0.5)
        expect(region(page, "Live workers").get_by_role("link")).to_have_text(waiting)
        expect(region(page, "Queue")).to_contain_text("Nothing is waiting")
    page.go_back()
    expect(page.get_by_role("searchbox")).to_have_value("über")
    expect(names).to_have_text(["Überprüfung"])
