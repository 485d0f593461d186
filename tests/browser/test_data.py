"""Uploads: their names, versions, refusals and outcomes."""

import os
import re

from playwright.sync_api import expect

from tests.browser.browsers import also_in_firefox
from tests.browser.steps import audit, field, follow, press, region, status, visit
from tests.service.test_datasets import table, table_spec


def pick(page, name, content):
    field(page, "File").set_input_files({"name": name, "mimeType": "text/csv", "buffer": content})


@also_in_firefox
def test_a_name_follows_its_file_and_keeps_its_versions(page, stage):
    page.refusals.append(status(404))
    visit(page, stage.link, "data")
    for file, name in [("学校.csv", "学校"), ("school.2024.csv.gz", "school.2024")]:
        pick(page, file, b"")
        expect(field(page, "Name")).to_have_value(name)
    pick(page, "a b.csv", table())
    press(page, "Upload")
    expect(page.get_by_role("heading", level=1)).to_have_text("a b")
    experiment = stage.client.submit(table_spec("a b") | {"name": "a user"})

    follow(page, "Data")
    expect(field(page, "Name")).to_have_value("")
    pick(page, "a b.csv", table(shift=1))
    expect(field(page, "Name")).to_have_accessible_description(re.compile("its latest version"))
    press(page, "Upload a new version")
    expect(region(page, "2 versions").get_by_role("row")).to_have_count(3)
    expect(region(page, "Experiments on it")).to_contain_text(experiment.spec["data"]["hash"][:8])
    audit(page)

    press(page, "Delete")
    expect(page.get_by_role("dialog").get_by_role("link")).to_have_text("a user")
    press(page, "Close")
    stage.client.delete(experiment.id)
    press(page, "Delete")
    expect(page.get_by_role("dialog")).to_contain_text("All 2 of its versions")
    page.get_by_role("dialog").get_by_role("button", name="Delete").click()
    expect(page.get_by_text("No data sets yet")).to_be_visible()


def test_an_upload_tells_its_outcome_on_any_page_and_in_the_forms_words(page, stage):
    def upload_and_leave():
        page.evaluate("document.forms[0].requestSubmit(); location.hash = '#/workers'")

    page.refusals.append(status(422))
    visit(page, stage.link, "data")
    pick(page, "towns.csv", table().replace(b"t1", "Köln".encode("cp1252")))
    expect(field(page, "Name")).to_have_value("towns")
    upload_and_leave()
    follow(page, "See why")
    expect(page.locator(".error")).to_contain_text("“Encoding” as cp1252")
    expect(page.locator("form")).not_to_contain_text("--")
    audit(page)
    field(page, "Encoding").fill("cp1252")
    upload_and_leave()
    follow(page, "towns")
    expect(page.locator(".facts")).to_contain_text("24 rows, 3 columns")


def test_a_refused_file_is_mended_and_sent_again(page, stage, tmp_path):
    page.refusals.append(status(422))
    file = tmp_path / "mended.csv"
    file.write_text("a,b\n1,2\n1,2,3\n")
    os.utime(file, (1e9, 1e9))
    visit(page, stage.link, "data")
    field(page, "File").set_input_files(file)
    press(page, "Upload")
    expect(page.locator(".error")).to_contain_text("line 3")
    file.write_bytes(table())
    press(page, "Upload")
    expect(page.locator(".error")).to_contain_text("mended.csv has changed")
    field(page, "File").set_input_files(file)
    press(page, "Upload")
    expect(page.locator(".facts")).to_contain_text("24 rows")
    field(page, "Task column").select_option("y")
    field(page, "Target column").select_option("y")
    expect(page.locator(".notice")).to_have_text("“Target column”: must differ from “Task column”")
