"""Tokens, roles, the page's policy, and a proxy."""

import re

from playwright.sync_api import expect

from ftml.service import people
from tests.browser.steps import button, chart, field, follow, press, state, status
from tests.nginx import example_proxy
from tests.staging import labelled


def sign_in(page, token):
    field(page, "Token").fill(token)
    page.keyboard.press("Enter")


def test_a_person_signs_in_and_may_change_only_their_own(page, stage):
    page.refusals.append(status(401))
    theirs = stage.client.submit(labelled("a", name="theirs")).id
    token = people.add(stage.service, "ann").token
    try:
        page.goto(f"{stage.url}/#/experiments/{theirs}/runs")
        sign_in(page, "a-wrong-token")
        expect(page.get_by_text("That is not the token.")).to_be_visible()
        sign_in(page, token)
        expect(button(page, "Cancel")).to_be_disabled()
        press(page, "Edit a copy")
        press(page, "Run experiment")
        expect(page.locator(".facts")).to_contain_text("submitted by ann")
        press(page, "Cancel")
        expect(state(page)).to_contain_text("cancelled")
        follow(page, "Experiments")
        follow(page, "ann")
        expect(page.locator("a.name")).to_have_text(["theirs (copy)"])
        press(page, "ann")
        press(page, "Sign out")
        expect(field(page, "Token")).to_be_visible()
    finally:
        people.remove(stage.service, "ann")
    assert not any(token in address for address in page.addresses)

    page.goto(stage.link)
    expect(button(page, "admin")).to_be_visible()
    expect(field(page, "Token")).to_be_hidden()
    assert "key=" not in page.url
    assert stage.token not in page.evaluate("JSON.stringify([sessionStorage, localStorage])")


def test_the_page_forbids_inline_code_and_is_revalidated(stage):
    first = stage.http.get("/")
    assert "default-src 'none'" in first.headers["content-security-policy"]
    assert "unsafe" not in first.headers["content-security-policy"]
    assert stage.http.get("/", headers={"If-None-Match": first.headers["etag"]}).status_code == 304
    assert stage.http.get("/static/..%2F__init__.py").status_code == 404
    assert "MIT" in stage.http.get("/static/vendor/LICENSES.txt").text


def test_a_file_is_kept_only_under_the_address_of_its_contents(stage):
    script = re.search(r'src="(.+?)"', stage.http.get("/").text)[1]
    assert "immutable" in stage.http.get(f"/{script}").headers["cache-control"]
    assert stage.http.get("/static/@earlier/app.js").headers["cache-control"] == "no-cache"


def test_the_pages_and_the_api_reference_work_under_a_proxys_prefix(page, stage, tmp_path):
    experiment = stage.play(labelled("a"))
    with example_proxy(tmp_path, stage.url) as proxy:
        page.goto(f"{proxy.url}/#/experiments/{experiment}")
        sign_in(page, stage.token)
        expect(chart(page, "Curves")).to_be_visible()
        assert stage.token not in page.evaluate("JSON.stringify(sessionStorage)")
        page.goto(f"{proxy.url}/docs")
        page.get_by_text("List Workers").click()
        press(page, "Try it out")
        with page.expect_response("**/v1/workers*") as answered:
            press(page, "Execute")
        assert (answered.value.status, answered.value.url.startswith(f"{proxy.url}/v1/")) == (
            200,
            True,
        )


def test_the_api_reference_opens_from_its_link(page, server):
    page.goto(server.links()[1])
    page.get_by_text("List Workers").click()
    press(page, "Try it out")
    with page.expect_response("**/v1/workers*") as answered:
        press(page, "Execute")
    assert answered.value.status == 200
