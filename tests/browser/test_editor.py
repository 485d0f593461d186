"""Typed text is never lost, a fault is shown on its line, and a spec runs once."""

import re

from playwright.sync_api import expect

from tests.browser.browsers import also_in_firefox
from tests.browser.steps import (
    YAML,
    audit,
    expect_spec,
    field,
    follow,
    go,
    press,
    region,
    state,
    status,
    type_spec,
    visit,
)
from tests.service.test_datasets import table, upload

WRITTEN = """\
name: shops  # a first try
kind: regret
data: {dataset: scores, task_column: task, target_column: y}
loss: squared
methods: [fal]
"""


def test_a_draft_outlasts_examples_and_copies_and_a_copy_is_as_written(page, stage):
    first = upload(stage, "scores", table()).json()["hash"]
    original = stage.http.post("/v1/experiments", content=WRITTEN, headers=YAML).json()["id"]
    upload(stage, "scores", table(shift=1))
    copy, typed = WRITTEN.replace("shops", '"shops (copy)"'), "name: mine\nkind: reg"

    visit(page, stage.link, "new")
    type_spec(page, typed)
    field(page, "Start from").select_option(index=2)
    expect(field(page, "Spec")).to_contain_text("sweep")
    page.go_back()
    expect_spec(page, typed)

    go(page, f"experiments/{original}")
    expect(page.locator(".facts")).to_contain_text(re.compile(f"earlier version of .*{first[:8]}"))
    press(page, "Edit a copy")
    press(page, "The latest")
    expect_spec(page, copy)
    page.go_back()
    press(page, "Edit a copy")
    press(page, "The same")
    expect_spec(page, copy.replace("{dataset", f'{{hash: "{first}", dataset'))

    page.reload()
    region(page, "Your other drafts").get_by_role("link", name="name: mine").click()
    expect_spec(page, typed)


@also_in_firefox
def test_a_fault_is_in_view_below_its_line_and_a_lost_reply_runs_once(page, stage):
    page.refusals += [status(422), "net::ERR_"]
    start = "kind: regret\n" + "#\n" * 60
    visit(page, stage.link, "new")
    for text, line, words in [
        (
            f"{start}data:\n  # dataset: a\n  dataset: b\nloss: squared\nmethods: [fal]",
            "dataset: b",
            "no data set",
        ),
        (f"{start}methods: [fal\nseeds: 8", "methods: [fal", "is not closed"),
        (
            f"{start}data: {{synthetic: {{}}, {' ' * 300}shufle: true}}\nmethods: [fal]",
            "shufle",
            "mean shuffle",
        ),
    ]:
        type_spec(page, text)
        page.keyboard.press("Control+Home")
        page.keyboard.press("Control+Enter")
        expect(page.locator(".cm-line.faulty + .fault")).to_contain_text(words)
        expect(page.locator(".cm-line.faulty")).to_contain_text(line)
        expect(page.locator(".fault")).to_be_in_viewport(ratio=1)
    audit(page)

    # The request arrives, and its answer does not.
    page.evaluate("""() => {
        const real = window.fetch;
        window.fetch = (url, options) => options?.method !== "POST" ? real(url, options)
            : real(url, options).then(() => { window.fetch = real; throw new TypeError("lost"); });
    }""")
    type_spec(page, "kind: regret\ndata: {synthetic: {}}\nmethods: [fal]")
    press(page, "Run experiment")
    expect(page.get_by_text("That got no answer")).to_be_visible()
    assert len(stage.client.experiments()) == 1
    press(page, "Run experiment")
    expect(state(page)).to_contain_text("queued")
    assert len(stage.client.experiments()) == 1

    page.go_back()
    press(page, "Run experiment")
    expect(state(page)).to_contain_text("queued")
    follow(page, "Experiments")
    expect(page.locator("a.name")).to_have_count(2)
