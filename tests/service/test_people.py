"""Named tokens, and every route with every role."""

import re
import time

import pytest
from fastapi.routing import iter_route_contexts

from ftml.client import ApiError, Client
from ftml.service import people
from ftml.service.db import schema
from ftml.service.submission import submit
from ftml_api import access, rules
from ftml_api.app import create_app
from ftml_api.credentials import Credentials
from tests.servers import Api
from tests.service.scenes import refusal, spec

on_sqlite = pytest.mark.parametrize("idle", ["sqlite"], indirect=True)

ROLES = {"reader": "read", "stranger": "write", "owner": "write", "chief": "admin"}
ALLOWED = {
    "read": {"reader", "stranger", "owner", "chief"},
    "write": {"stranger", "owner", "chief"},
    "owner": {"owner", "chief"},
    "admin": {"chief"},
}


@pytest.fixture
def lab(api):
    """A caller for each of `ROLES`."""
    made = {name: people.add(api.service, name, role) for name, role in ROLES.items()}
    callers = {name: Api(api.url, person.token) for name, person in made.items()}
    yield callers
    for caller in callers.values():
        caller.http.close()
    with api.service.database.write() as connection:
        connection.execute(schema.people.delete())


def routes(app):
    """Each route that holds data, as its method, path and function."""
    return [
        (method, route.path_format, route.endpoint)
        for route in iter_route_contexts(app.routes)
        if not rules.PUBLIC.fullmatch(route.path_format.replace("{path}", ""))
        for method in route.methods
    ]


def undeclared(app):
    return [(verb, path) for verb, path, own in routes(app) if rules.of(own) is rules.UNDECLARED]


@on_sqlite
def test_every_route_answers_every_role_as_it_declares(api, lab):
    app = create_app(api.service, Credentials(api.token))
    assert undeclared(app) == [], "put `@allow(...)` from ftml_api.rules on each of these"
    assert len(routes(app)) > 30
    for method, path, function in routes(app):
        who = rules.of(function).who
        if method in ("PUT", "PATCH", "DELETE"):
            assert who in ("owner", "admin") or path.startswith("/v1/datasets"), path
        if method == "GET" and not path.startswith("/v1/tokens"):
            assert who == "read", path
        assert who != "owner" or "{experiment_id}" in path
        for name in (*ROLES, None):
            # Where the rule looks at no experiment, one that is not there makes for a quick answer.
            experiment = submit(api.service, spec(), owner="owner") if who == "owner" else "0"
            url = re.sub(r"\{\w+\}", "0", path.replace("{experiment_id}", experiment))
            token = lab[name].token if name else f"ftml_{'0' * 48}"
            answer = api.http.request(method, url, headers={"Authorization": f"Bearer {token}"})
            if name in ALLOWED[who]:
                assert answer.status_code not in (401, 403, 500), (method, path, name)
                continue
            assert refusal(answer, 403 if name else 401), (method, path, name)
            if who == "owner":
                assert api.status(experiment)["state"] == "queued"


@on_sqlite
def test_a_route_with_no_rule_is_noticed_and_is_for_admins_alone(api):
    app = create_app(api.service, Credentials(api.token))
    app.add_api_route("/v1/forgotten", forgotten := lambda: None)
    assert ("GET", "/v1/forgotten") in undeclared(app)
    assert rules.of(forgotten).who == "admin"


def test_a_token_is_stored_hashed_and_ends_at_once(api):
    with Client(api.url, api.token) as admin:
        made = admin.add_token("Jürgen M/2")
        with api.service.database.read() as connection:
            assert made.token[5:] not in str(connection.execute(schema.people.select()).all())
        assert [(p.name, p.role) for p in admin.tokens()] == [("Jürgen M/2", "write")]
        assert (admin.me().name, admin.me().role) == ("admin", "admin")
        with Client(api.url, made.token) as theirs:
            experiment = theirs.submit(spec())
            assert experiment.owner == theirs.me().name == made.name
            admin.remove_token(made.name)
            with pytest.raises(ApiError, match="token") as refused:
                theirs.experiment(experiment)
            assert refused.value.status == 401
        with Client(api.url, admin.add_token(made.name).token) as theirs:
            assert theirs.cancel(experiment).state == "cancelled"
        admin.remove_token(made.name)
        assert admin.experiments(owner=made.name)[0].id == experiment.id


@on_sqlite
def test_a_stream_ends_with_its_readers_token(api, lab, monkeypatch):
    monkeypatch.setattr(access, "RECHECK_SECONDS", 0)
    url = f"/v1/experiments/{api.submit(spec())}"
    with lab["reader"].http.stream("GET", f"{url}/events?seconds=60") as stream:
        lines, started = stream.iter_lines(), time.monotonic()
        assert next(lines) == "event: progress"
        people.remove(api.service, "reader")
        api.http.patch(url, json={"notes": "not for them"})
        assert "not for them" not in "".join(lines)
    assert time.monotonic() - started < 50


@on_sqlite
@pytest.mark.parametrize("name", ["", "  ", " a", "a\tb", "\u200b", "x" * 65, "Admin", "READER"])
def test_a_name_that_could_mislead_is_refused(api, lab, name):
    answer = api.http.post("/v1/tokens", json={"name": name})
    assert "name" in refusal(answer, 409 if name == "READER" else 422)


@on_sqlite
def test_two_people_may_choose_the_same_idempotency_key(api, lab):
    def send(caller):
        headers = {"Idempotency-Key": "first"}
        return caller.http.post("/v1/experiments", json=spec(), headers=headers).json()

    answers = [send(caller) for caller in (lab["owner"], lab["stranger"], api, lab["owner"])]
    assert [answer["owner"] for answer in answers] == ["owner", "stranger", "admin", "owner"]
    assert answers[0]["id"] == answers[3]["id"]


@on_sqlite
def test_a_data_set_is_replaced_or_removed_only_by_its_owner_or_an_admin(api, lab, tmp_path):
    def upload(name, value):
        files = {"file": ("t.csv", f"task,y\na,{value}\nb,2\n")}
        return lab[name].http.post("/v1/datasets", data={"name": "t"}, files=files)

    first = upload("owner", 1).json()
    assert "belongs to owner" in refusal(upload("stranger", 5), 403)[""]
    assert refusal(lab["stranger"].http.delete("/v1/datasets/t"), 403)
    assert lab["reader"].get("/v1/datasets/t") == first
    assert upload("chief", 7).json()["owner"] == "owner"
    assert lab["owner"].http.delete("/v1/datasets/t").status_code == 204


@on_sqlite
def test_a_named_token_signs_in_to_the_dashboard_as_its_holder(api, lab):
    session = lab["reader"].http.post("/session").json()["session"]
    me = api.http.get("/v1/me", headers={"Authorization": f"Bearer {session}"}).json()
    assert (me["name"], me["role"]) == ("reader", "read")
