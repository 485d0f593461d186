import json
import re

import numpy as np
import polars as pl
from playwright.sync_api import expect

from ftml_api.examples import SPECS
from ftml_api.server import serving
from tests.front.nginx import example_proxy
from tests.front.staging import AWKWARD, ERROR, labelled, staged
from tests.servers import free_port


def status(code):
    return f"the server responded with a status of {code}"


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def saved(page, name):
    with page.expect_download() as started:
        press(page, name)
    return started.value.path()


def state(page):
    return page.locator(".page-head .badge")


def tab_to(page, locator):
    for _ in range(40):
        if locator.evaluate("node => node === document.activeElement"):
            return
        page.keyboard.press("Tab")
    raise AssertionError(f"the keyboard does not reach {locator}")


def test_from_a_table_to_a_comparison_with_a_real_worker(page, server, tmp_path):
    random = np.random.default_rng(0)
    shop, x = np.repeat(np.arange(20), 12), random.normal(size=240)
    sales = 3 * x + random.normal(size=20)[shop] + random.normal(size=240)
    pl.DataFrame({"shop": shop, "<b>x</b>": x, "sales": sales}).write_csv(tmp_path / "shops.csv")

    page.goto(server.links()[0])
    page.get_by_role("link", name="Data", exact=True).click()
    page.get_by_label("File").set_input_files(tmp_path / "shops.csv")
    press(page, "Upload")
    dataset = page.locator("details[open]", has_text="240 rows, 3 columns")
    expect(dataset.get_by_role("cell", name="<b>x</b>")).to_be_visible()
    dataset.get_by_label("Task column").select_option("shop")
    dataset.get_by_label("Target column").select_option("sales")
    dataset.get_by_role("button", name="Write a spec").click()
    press(page, "Run experiment")
    expect(state(page)).to_contain_text("succeeded")
    experiment = page.url.rpartition("/")[2]
    for name in ("Curves", "Final results", "Bounds"):
        expect(region(page, name).locator("svg")).to_contain_text("over 8 seeds")

    page.get_by_label("Compare with").select_option("single_task")
    expect(page.get_by_role("columnheader", name="Minus single_task")).to_be_visible()
    table = server.get(f"/v1/experiments/{experiment}/table", baseline="single_task")
    cells = [cell for row in table["rows"] for cell in row["cells"]]
    expect(region(page, "Ranking").get_by_role("cell")).to_have_text(cells)

    assert saved(page, "Curves as PDF").read_bytes().startswith(b"%PDF")
    page.get_by_text("Runs and their models").click()
    run = server.items(f"/v1/experiments/{experiment}/runs")[0]["id"]
    model = saved(page, f"Model of run {run}").read_bytes()
    assert model == server.http.get(f"/v1/runs/{run}/model").content
    page.get_by_text("Download", exact=True).click()
    means = [item["mean"] for item in server.items(f"/v1/experiments/{experiment}/results")]
    assert pl.read_csv(saved(page, "Results as CSV"))["mean"].to_list() == means
    assert "Minus single_task" in saved(page, "Table as Markdown").read_text()

    page.get_by_role("link", name="Workers").click()
    expect(region(page, "Live workers").get_by_role("cell", name="cpu")).to_be_visible()


def test_watch_cancel_retry_and_delete_by_keyboard(page, stage):
    def key_press(name, role="button"):
        tab_to(page, page.get_by_role(role, name=name, exact=True))
        page.keyboard.press("Enter")

    page.goto(stage.link)
    key_press("Start from an example", "link")
    key_press("Run experiment")
    expect(page.get_by_text("no worker")).to_be_visible()
    assert stage.client.experiments()[0].name == next(iter(SPECS.values()))["value"]["name"]
    stage.advance(fraction=0.5)
    expect(page.locator(".progress")).to_contain_text("50%")
    expect(region(page, "Curves").locator("svg")).to_contain_text("unfinished runs")
    key_press("Cancel")
    expect(state(page)).to_contain_text("cancelled")
    expect(page.get_by_role("button", name="Retry")).to_be_focused()
    page.keyboard.press("Enter")
    expect(state(page)).to_contain_text("queued")
    stage.finish(failing={("fal", 1)})
    expect(region(page, "Failed runs").get_by_role("cell", name=ERROR)).to_have_count(1)
    expect(region(page, "Ranking").get_by_role("row").last).to_contain_text("7 of 8")
    assert any("/events" in address for address in page.addresses)
    key_press("Delete")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.get_by_text("No experiments yet")).to_be_visible()


def test_a_refusal_is_shown_beside_its_field(page, stage, tmp_path):
    page.refusals += [status(422), status(400)]
    methods = [{"type": "fal", "guess": 1}, {"type": "strawman", "guess": -7}]
    start = "kind: regret\ndata:\n  synthetic: {}\n"
    page.goto(stage.link)
    page.goto(f"{stage.url}/#/new")
    for text, culprit in [
        (
            f"{start}methods:\n  - {{type: fal, guess: 1}}\n  - type: strawman\n    guess: -7\n",
            "-7",
        ),
        (f"{start}sweep:\n  loss: [logistic]\n  data.nope: [1]\nmethods: [fal]\n", "data.nope"),
        (f"{start}sweep: {{loss: [logistic]}}\nmethods: [fal]\nloss: wrong\n", "wrong"),
        (f"{start}methods: [fal]\nseeds: a: b\n", "a: b"),
        (json.dumps(labelled("a") | {"methods": methods}, indent=2), "-7"),
    ]:
        page.get_by_label("Spec").fill(text)
        press(page, "Run experiment")
        line = text[: text.index(culprit)].count("\n")
        expect(page.locator(".mark")).to_have_attribute("style", f"--row: {line};")
    expect(page.locator("#faults")).to_contain_text("methods.1.guess: must be greater")
    assert not stage.client.experiments()

    (tmp_path / "t.csv").write_text("a,b\n1,2\n")
    page.get_by_role("link", name="Data").click()
    page.get_by_label("File").set_input_files(tmp_path / "t.csv")
    page.get_by_text("Reading options").click()
    page.get_by_label("Encoding").fill("nope")
    press(page, "Upload")
    expect(page.get_by_label("Encoding")).to_have_accessible_description(re.compile("not a text"))


def test_names_stay_text_and_a_phone_needs_no_sideways_scrolling(page, stage):
    def fits():
        return page.evaluate("document.documentElement.scrollWidth <= innerWidth")

    name = AWKWARD[0] * 4
    stage.play(labelled(*AWKWARD, name=name, sweep={"data.samples_per_task": [4, 8]}))
    stage.client.submit(labelled("a", name="other"))
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(stage.link)
    names = page.locator("a.name")
    expect(names).to_have_text(["other", name])
    assert fits()
    page.get_by_label("State").select_option("queued")
    expect(names).to_have_text(["other"])
    page.get_by_label("State").select_option("any")
    page.get_by_role("searchbox").fill("<img")
    expect(names).to_have_text([name])
    names.click()
    expect(page.get_by_role("heading", level=1)).to_have_text(name)
    page.get_by_label("Sweep point").select_option("data.samples_per_task = 4")
    expect(region(page, "Curves").locator("svg")).to_contain_text("data.samples_per_task = 4")
    for label in AWKWARD:
        expect(region(page, "Curves").locator("svg")).to_contain_text(label)
        expect(region(page, "Ranking").get_by_role("cell", name=label, exact=True)).to_be_visible()
    region(page, "Curves").locator(".mark-symbol.role-mark path").first.hover(force=True)
    expect(page.locator("#vg-tooltip-element")).to_contain_text(AWKWARD[0])
    expect(page.locator("main img, #vg-tooltip-element img")).to_have_count(0)
    assert fits()

    press(page, "Edit a copy")
    press(page, "Run experiment")
    expect(state(page)).to_contain_text("queued")
    copy, _, original = stage.client.experiments()
    assert copy.spec == original.spec


def test_the_token_is_asked_for_and_never_enters_an_address(page, tmp_path):
    page.refusals.append(status(401))
    with staged(tmp_path, token="the-right-token") as guarded:
        experiment = guarded.play(labelled("a", name="private"))
        page.goto(f"{guarded.url}/#/experiments/{experiment}")
        page.get_by_label("Token", exact=True).fill("a-wrong-token")
        page.keyboard.press("Enter")
        expect(page.get_by_text("That is not the token.")).to_be_visible()
        page.get_by_label("Token", exact=True).fill("the-right-token")
        page.keyboard.press("Enter")
        expect(region(page, "Bounds").locator("svg")).to_be_visible()
        page.get_by_text("Download", exact=True).click()
        assert json.loads(saved(page, "Spec as JSON").read_text())["name"] == "private"
    assert not any("-token" in address for address in page.addresses)


def test_the_page_outlasts_a_restart_and_a_deletion(page, stage):
    page.refusals += ["net::ERR_", status(401), status(404)]
    experiment, port = stage.client.submit(labelled("a")).id, free_port()
    with serving(stage.service, "127.0.0.1", port) as url:
        page.goto(stage.link.replace(stage.url, url))
        page.goto(f"{url}/#/experiments/{experiment}")
        expect(region(page, "Curves")).to_contain_text("Nothing to draw yet")
    expect(page.get_by_text("The server cannot be reached")).to_be_visible()
    with serving(stage.service, "127.0.0.1", port):
        expect(page.get_by_text("The server cannot be reached")).to_be_hidden()
        stage.client.delete(experiment)
        expect(page.get_by_text("This experiment does not exist")).to_be_visible()


def test_the_page_forbids_inline_code_and_is_revalidated(stage):
    first = stage.http.get("/")
    assert "default-src 'none'" in first.headers["content-security-policy"]
    assert "unsafe" not in first.headers["content-security-policy"]
    assert stage.http.get("/", headers={"If-None-Match": first.headers["etag"]}).status_code == 304
    assert stage.http.get("/static/..%2F__init__.py").status_code == 404


def test_a_link_signs_in_a_tab_that_was_asking_for_the_token(page, stage):
    page.goto(stage.url)
    expect(page.get_by_label("Token", exact=True)).to_be_visible()
    page.goto(stage.link)
    expect(page.get_by_text("No experiments yet")).to_be_visible()
    expect(page.get_by_label("Token", exact=True)).to_be_hidden()
    assert "key=" not in page.url
    assert stage.token not in page.evaluate("JSON.stringify(sessionStorage)")


def try_a_route(page):
    page.get_by_text("List Workers").click()
    press(page, "Try it out")
    with page.expect_response("**/v1/workers*") as answered:
        press(page, "Execute")
    return answered.value


def test_the_api_reference_needs_no_other_host_and_no_typed_token(page, server):
    page.goto(f"{server.url}/")
    page.goto(server.links()[1])
    assert try_a_route(page).status == 200


def test_the_pages_work_under_a_proxys_prefix(page, stage, tmp_path):
    experiment = stage.play(labelled("a"))
    with example_proxy(tmp_path, stage.url) as proxy:
        page.goto(f"{proxy.url}/#/experiments/{experiment}")
        page.get_by_label("Token", exact=True).fill(stage.token)
        page.keyboard.press("Enter")
        expect(region(page, "Curves").locator("svg")).to_be_visible()
        assert stage.token not in page.evaluate("JSON.stringify(sessionStorage)")
        page.goto(f"{proxy.url}/docs")
        answer = try_a_route(page)
        assert (answer.status, answer.url.startswith(f"{proxy.url}/v1/")) == (200, True)
