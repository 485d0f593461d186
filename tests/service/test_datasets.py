from urllib.parse import quote

import pytest

from tests.service.scenes import refusal, spec

URL = "/v1/datasets"


def table(shift=0):
    rows = (f"t{i % 4},{i % 5 / 2},{i * i % 7 + shift}" for i in range(24))
    return "\n".join(["task,x,y", *rows]).encode()


def upload(api, name, content, filename="rows.csv", **options):
    return api.http.post(URL, data={"name": name, **options}, files={"file": (filename, content)})


def table_spec(name, **data):
    columns = {"task_column": "task", "target_column": "y"}
    return spec(data={"dataset": name, **columns, **data}, loss="squared")


def stored(api):
    return {path.name for path in api.service.settings.home.glob("store/datasets/*")}


@pytest.mark.parametrize("name", ["plain", "a/b c?%#", "'; DROP TABLE runs; --", "школа<b>"])
def test_a_name_is_only_text(api, name):
    response = upload(api, name, table(), filename="../../..\\up.csv")
    created = response.json()
    assert (response.status_code, created["name"], created["info"]["rows"]) == (201, name, 24)
    assert api.get(response.headers["location"]) == created
    assert api.items(URL) == [created]
    assert stored(api) == {created["hash"]}
    assert api.http.delete(f"{URL}/{quote(name, safe='')}").status_code == 204
    assert stored(api) == set()
    assert refusal(api.http.get(response.headers["location"]), 404)


def test_uploading_a_name_again_loses_nothing(api):
    old = upload(api, "scores", table()).json()["hash"]
    pinned = api.status(api.submit(table_spec("scores")))["spec"]
    new = upload(api, "scores", table(shift=1)).json()
    assert new["earlier_hashes"] == [old] == [pinned["data"]["hash"]]
    assert api.status(api.submit(pinned))["spec"] == pinned
    assert api.status(api.submit(table_spec("scores")))["spec"]["data"]["hash"] == new["hash"]
    assert [(v["hash"], v["rows"]) for v in new["versions"]] == [(new["hash"], 24), (old, 24)]
    assert api.get(f"{URL}/scores", hash=old)["info"]["hash"] == old
    assert refusal(api.http.get(f"{URL}/scores", params={"hash": "0"}), 404)
    assert upload(api, "scores", table()).json()["earlier_hashes"] == [new["hash"]]


def test_a_data_set_in_use_cannot_be_deleted_and_shared_content_stays(api):
    content_hash = upload(api, "one", table()).json()["hash"]
    assert upload(api, "two", table()).json()["hash"] == content_hash
    assert [item["name"] for item in api.items(URL, limit=1)] == ["one", "two"]
    experiment = api.submit(table_spec("one"))
    assert experiment in refusal(api.http.delete(f"{URL}/one"), 409)[""]
    assert api.http.delete(f"{URL}/two").status_code == 204
    assert stored(api) == {content_hash}


def test_a_spec_is_checked_against_its_data(api):
    upload(api, "scores", table())
    for data, field in (({"target_column": "z"}, "target_column"), ({"hash": "0" * 64}, "hash")):
        response = api.http.post("/v1/experiments", json=table_spec("scores", **data))
        assert f"data.{field}" in refusal(response)


def test_the_readers_options_are_form_fields(api):
    created = upload(api, "bare", b"1;2,5\n2;3,5\n", separator=";", header_row="0").json()
    assert created["info"]["rows"] == 2
    assert "separator" in refusal(upload(api, "bare", table(), separator="x"))
    assert "sepparator" in refusal(upload(api, "bare", table(), sepparator=";"))


def test_files_of_one_name_are_all_kept(api):
    files = [("file", ("rows.csv", table(shift))) for shift in range(3)]
    assert api.http.post(URL, data={"name": "parts"}, files=files).json()["info"]["rows"] == 72


def test_a_bad_upload_stores_nothing(api):
    assert refusal(upload(api, "empty", b""))
    assert "name" in refusal(upload(api, "..", table()))
    assert "name" in refusal(upload(api, "nul\0", table()))
    assert "file" in refusal(api.http.post(URL, data={"name": "none"}))
    assert "file" in refusal(api.http.post(URL, data={"name": "path", "file": __file__}))
    form = api.http.build_request("POST", URL, data={"name": "cut"}, files={"file": table()})
    kind = {"Content-Type": form.headers["Content-Type"]}
    assert (
        "cut short" in refusal(api.http.post(URL, content=form.read()[:-60], headers=kind), 400)[""]
    )
    many = api.http.post(URL, data={"name": "many"}, files=[("file", b"")] * 1001)
    assert "1,000 files" in refusal(many, 400)[""]
    assert "limit" in refusal(upload(api, "large", table() * 6000), 413)[""]
    assert (api.items(URL), stored(api)) == ([], set())
