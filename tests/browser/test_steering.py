"""The page shows the true state, and a button does only what it says."""

from playwright.sync_api import expect

from ftml_api.server import serving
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
    state,
    status,
    tab_to,
    visit,
    working,
)
from tests.servers import free_port
from tests.staging import ERROR, labelled


@also_in_firefox
def test_watch_pause_cancel_retry_and_delete_by_keyboard(page, stage):
    def key_press(name, role="button"):
        tab_to(page, page.get_by_role(role, name=name, exact=True))
        page.keyboard.press("Enter")

    page.refusals.append(status(404))
    visit(page, stage.link)
    key_press("start from an example", "link")
    key_press("Run experiment")
    expect(page.get_by_text("no worker")).to_be_visible()
    stage.advance(fraction=0.5)
    expect(page.locator(".progress")).to_contain_text("50%")
    expect(region(page, "Curves")).to_contain_text("unfinished runs")
    key_press("Pause")
    expect(state(page)).to_contain_text("paused")
    key_press("Resume")
    expect(state(page)).not_to_contain_text("paused")

    key_press("Cancel")
    expect(state(page)).to_contain_text("cancelled")
    page.keyboard.press("Enter")
    expect(button(page, "Cancel")).to_be_focused()
    assert stage.client.experiments()[0].state == "cancelled"
    key_press("Retry")
    expect(state(page)).to_contain_text("queued")
    stage.finish(failing={("fal", 1)})
    expect(region(page, "Ranking").get_by_role("row").last).to_contain_text("7 of 8")
    key_press("1 run failed", "link")
    expect(region(page, "Runs").get_by_role("cell", name=ERROR)).to_have_count(1)
    page.locator("main").focus()
    key_press("Delete")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.get_by_text("No experiments yet")).to_be_visible()


def test_a_second_press_and_a_stale_tab_harm_nothing(page, stage):
    page.refusals.append(status(409))
    experiment = stage.client.submit(labelled("a")).id
    visit(page, stage.link, f"experiments/{experiment}/log")
    box = button(page, "Cancel").bounding_box()
    press(page, "Cancel")
    expect(state(page)).to_contain_text("cancelled")
    page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    expect(region(page, "Log")).to_contain_text("ancelled")
    assert (stage.client.experiment(experiment).state, page.url[-4:]) == ("cancelled", "/log")

    press(page, "Delete")
    stage.client.retry(experiment)
    expect(state(page)).to_contain_text("queued")
    page.get_by_role("dialog").get_by_role("button", name="Delete").click()
    expect(page.locator(".messages .bad")).to_be_visible()
    assert stage.client.experiment(experiment).state == "queued"


def test_many_tabs_hold_no_connection_and_need_no_token_typed(page, stage):
    experiment = stage.client.submit(labelled("a")).id
    visit(page, stage.link, f"experiments/{experiment}/runs")
    expect(state(page)).to_contain_text("queued")
    other = page.context.new_page()
    other.goto(page.url)
    press(other, "Cancel")
    expect(state(other)).to_contain_text("cancelled")
    page.bring_to_front()
    expect(state(page)).to_contain_text("cancelled")
    assert not [url for url in page.addresses if "/events" in url or "wait=" in url]


def test_the_list_keeps_a_selection_and_says_what_waits_behind_what(page, stage):
    stage.client.submit(labelled("a", name="first"))
    second = stage.client.submit(labelled("a", name="second")).id
    with working(stage) as report:
        report(0.25)
        visit(page, stage.link)
        expect(page.locator("tbody tr").first).to_contain_text("behind")
        page.evaluate("getSelection().selectAllChildren(document.querySelectorAll('a.name')[1])")
        report(0.75)
        expect(page.locator("tbody")).to_contain_text("75%")
        assert page.evaluate("getSelection().toString()") == "first"
        go(page, f"experiments/{second}/runs")
        expect(page.locator(".notice").get_by_role("link", name="first")).to_be_visible()
        audit(page)


def test_the_page_outlasts_a_restart_and_a_deletion(page, stage):
    page.refusals += ["net::ERR_", status(401), status(404), status(503)]
    port, sweep = free_port(), {"data.samples_per_task": [4, 128]}
    experiment = stage.play(labelled("a", sweep=sweep))
    with serving(stage.service, "127.0.0.1", port) as url:
        visit(page, stage.link.replace(stage.url, url), f"experiments/{experiment}")
        expect(chart(page, "Curves")).to_contain_text("= 128")
        expect(region(page, "Ranking")).to_contain_text("= 128")
    field(page, "Sweep point").select_option("0")
    expect(page.get_by_text("The server cannot be reached")).to_be_visible()
    expect(region(page, "Ranking")).not_to_contain_text("= 128")
    with serving(stage.service, "127.0.0.1", port):
        expect(page.get_by_text("The server cannot be reached")).to_be_hidden()
        expect(region(page, "Ranking")).to_contain_text("= 4.")
        follow(page, "Runs")
        stage.client.delete(experiment)
        expect(page.get_by_text("This experiment does not exist")).to_be_visible()
