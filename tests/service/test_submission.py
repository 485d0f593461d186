import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from ftml.service import experiments
from ftml_api.server import serving
from tests.servers import Api
from tests.service.scenes import claim, drain, refusal, spec

URL = "/v1/experiments"
COLUMNS = {"task_column": "task", "target_column": "y"}
JSON = {"Content-Type": "application/json"}


def test_a_spec_is_accepted_filled_in_and_can_be_sent_again(api):
    response = api.http.post(URL, json=spec(name="<b>'é\"</b>"))
    created = response.json()
    assert (response.status_code, response.headers["location"]) == (202, f"{URL}/{created['id']}")
    assert created == api.status(created["id"], wait=0.05)
    assert (created["name"], created["state"]) == ("<b>'é\"</b>", "queued")
    assert (created["progress"]["total"], created["progress"]["queued"]) == (6, 6)
    assert "no worker is running" in created["waiting"]
    assert created["spec"]["methods"][1]["guess"] == 0.1
    assert api.status(api.submit(created["spec"]))["spec"] == created["spec"]


def test_a_spec_may_be_yaml(api):
    text = "kind: regret\ndata: {synthetic: {tasks: 5}}\nmethods: [{type: fal, guess: 1e-5}]\n"
    response = api.http.post(URL, content=text, headers={"Content-Type": "application/yaml"})
    assert response.json()["spec"]["methods"][0]["guess"] == 1e-5


@pytest.mark.parametrize(
    ("changes", "field", "cause"),
    [
        ({"colour": "red"}, "colour", "unknown key"),
        ({"seeds": [1, 1]}, "seeds", "repeated"),
        ({"seeds": [True]}, "seeds.0", "whole number"),
        ({"seeds": 100_000}, "seeds", "limit"),
        ({"methods": ["fal", "fal"]}, "methods", "repeated"),
        ({"lipschitz": float("nan")}, "lipschitz", "finite"),
        ({"name": "\ud800"}, "name", ""),
        ({"sweep": {"data.nothing": [1]}}, "sweep.data.nothing", "does not exist"),
        (
            {"data": {"dataset": "../x", **COLUMNS}, "loss": "squared"},
            "data.dataset",
            "no data set",
        ),
    ],
)
def test_a_bad_spec_is_refused_before_anything_is_queued(api, changes, field, cause):
    response = api.http.post(URL, content=json.dumps(spec(**changes)), headers=JSON)
    assert cause in refusal(response)[field]
    assert api.items(URL) == []


@pytest.mark.parametrize("body", [b"", b"{", b"[]", b"\xff\xfe\x00", b"[" * 100_000, b"1e999"])
def test_a_body_that_is_no_spec_is_refused(api, body):
    assert refusal(api.http.post(URL, content=body, headers=JSON))


@pytest.mark.parametrize("kind", ["text/plain", "application/x-www-form-urlencoded", ""])
def test_the_content_types_that_a_foreign_form_can_send_are_refused(api, kind):
    response = api.http.post(URL, content=json.dumps(spec()), headers={"Content-Type": kind})
    assert "application/json" in refusal(response, 415)[""]


def test_a_body_past_the_limit_is_refused_with_or_without_its_length(api):
    for content in (b" " * 1_100_000, iter([b" " * 100_000] * 11)):
        assert "limit" in refusal(api.http.post(URL, content=content, headers=JSON), 413)[""]


def test_an_idempotency_key_gives_one_experiment(api):
    def post(document):
        return api.http.post(URL, json=document, headers={"Idempotency-Key": "once"})

    with ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(post, [spec()] * 6))
    assert {(a.status_code, a.json()["id"]) for a in answers} == {(202, api.items(URL)[0]["id"])}
    assert "another spec" in refusal(post(spec(seeds=4)))["Idempotency-Key"]
    assert len(api.items(URL)) == 1


def test_pages_stay_stable_while_experiments_come_and_go(api):
    ids = [api.submit(spec(name=f"n{index}_%")) for index in range(5)][::-1]
    first = api.get(URL, limit=2)
    api.submit(spec(name="new"))
    api.http.delete(f"{URL}/{ids[1]}")
    rest = api.get(URL, limit=3, cursor=first["next_cursor"])
    assert [item["id"] for item in first["items"] + rest["items"]] == ids
    assert rest["next_cursor"] is None
    assert len(api.items(URL, name="_%", limit=1)) == 4
    assert "cursor" in refusal(api.http.get(URL, params={"cursor": "nonsense"}))
    assert refusal(api.http.get(URL, params={"stat": "failed"})) == {"stat": "unknown parameter"}


def test_cancel_retry_and_delete(api):
    experiment = api.submit(spec())
    url = f"{URL}/{experiment}"
    assert "it is queued" in refusal(api.http.post(f"{url}/retry"), 409)[""]
    claim(api.service)
    assert api.status(experiment)["progress"]["running"] == 6
    cancelled = api.http.post(f"{url}/cancel").json()
    assert (cancelled["state"], cancelled["progress"]["cancelled"]) == ("cancelled", 6)
    assert [item["id"] for item in api.items(URL, state="cancelled")] == [experiment]
    assert api.http.post(f"{url}/retry").json()["state"] == "queued"
    drain(api.service)
    assert api.http.post(f"{url}/cancel").json()["state"] == "succeeded"
    assert api.http.delete(url).status_code == 204
    for path in ("", "/runs", "/results", "/curves", "/compare?baseline=fal", "%00"):
        assert refusal(api.http.get(url + path), 404)
    assert refusal(api.http.delete(url), 404)


def test_a_stored_data_set_that_cannot_be_read_is_named_as_damaged(api, tmp_path):
    (tmp_path / "rows.csv").write_text("task,x,y\n" + "a,1,2.5\nb,3,4.75\n" * 7)
    path = api.service.store.dataset(api.upload("rows", tmp_path / "rows.csv")["hash"])
    path.write_bytes(path.read_bytes()[:50])
    response = api.http.post(URL, json=spec(data={"dataset": "rows", **COLUMNS}, loss="squared"))
    assert "damaged; upload it again" in refusal(response, 503)[""]


def test_a_server_that_stops_answers_those_who_wait(service, monkeypatch):
    polled, brief = threading.Event(), experiments.brief
    monkeypatch.setattr(experiments, "brief", lambda *args: polled.set() or brief(*args))
    with ThreadPoolExecutor(1) as pool:
        with serving(service, "127.0.0.1", 0) as url:
            api = Api.of(service, url)
            answer = pool.submit(api.status, api.submit(spec()), wait=60)
            assert polled.wait(60)
        assert answer.result()["state"] == "queued"
    api.http.close()
