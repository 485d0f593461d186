"""The API behind a real nginx: with the example configuration, and with none to speak of."""

import ssl

import httpx
import pytest

from ftml.client import ApiError, Client
from ftml_api import waiting
from ftml_api.routes import events
from tests.nginx import Nginx, example_proxy
from tests.servers import Api
from tests.staging import labelled


@pytest.fixture(scope="module")
def proxy(shared_stage, tmp_path_factory):
    with example_proxy(tmp_path_factory.mktemp("nginx"), shared_stage.url) as started:
        yield started


@pytest.fixture
def http(proxy, stage):
    trust = ssl.create_default_context(cafile=proxy.certificate)
    options = {"headers": stage.http.headers, "verify": trust, "trust_env": False, "timeout": 60}
    with httpx.Client(base_url=proxy.url, **options) as client:
        yield client


@pytest.fixture
def client(proxy, stage, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(proxy.certificate))
    with Client(proxy.url, stage.token) as opened:
        yield opened


def bare_proxy(folder, upstream, more=""):
    location = f"location / {{ proxy_pass {upstream}; {more} }}"
    return Nginx(folder, lambda port: f"server {{ listen 127.0.0.1:{port}; {location} }}")


def test_a_bare_proxy_lets_no_stranger_in_and_is_not_given_the_homes_token(
    stage, tmp_path, monkeypatch
):
    monkeypatch.setenv("FTML_HOME", stage.env["FTML_HOME"])
    monkeypatch.delenv("FTML_TOKEN", raising=False)
    with bare_proxy(tmp_path, stage.url) as nginx:
        url = f"http://127.0.0.1:{nginx.port}"
        with Api(url).http as stranger:
            assert stranger.get("/v1/experiments").status_code == 401
        with Client(url) as client, pytest.raises(ApiError, match="must hold the token"):
            client.experiments()
        with Client(url, stage.token) as client:
            assert client.experiments() == []


def test_waits_and_streams_outlast_a_proxys_timeout(stage, tmp_path, monkeypatch):
    """The API's times are inside nginx's default of 60 s. Here both are cut short."""
    assert events.HEARTBEAT_SECONDS < waiting.LONGEST_WAIT_SECONDS <= 55
    monkeypatch.setattr(waiting, "LONGEST_WAIT_SECONDS", 0.2)
    monkeypatch.setattr(events, "HEARTBEAT_SECONDS", 0.2)
    experiment = stage.client.submit(labelled("a")).id
    with bare_proxy(tmp_path, stage.url, "proxy_read_timeout 2s;") as nginx:
        api = Api(f"http://127.0.0.1:{nginx.port}", stage.token)
        with api.http:
            assert api.status(experiment, wait=60)["state"] == "queued"
            stream = api.http.get(f"/v1/experiments/{experiment}/events", params={"seconds": 2.6})
            assert stream.text.count("event: progress") > 1


def test_links_keep_the_prefix(proxy, http, stage):
    submitted = http.post("/v1/experiments", json=labelled("a"))
    location = submitted.url.join(submitted.headers["location"])
    assert str(location) == f"{proxy.url}/v1/experiments/{submitted.json()['id']}"
    assert http.get(location).json()["state"] == "queued"
    added = http.post("/v1/datasets", data={"name": "t"}, files={"file": b"task,y\na,1\nb,2\n"})
    assert added.headers["location"] == "/ftml/v1/datasets/t"
    assert http.get("/openapi.json").json()["servers"] == [{"url": "/ftml"}]
    assert "servers" not in stage.http.get("/openapi.json").json()
    assert http.get(proxy.url, follow_redirects=True).url == f"{proxy.url}/"


@pytest.mark.parametrize("prefix", ["//other.example", "http://other.example", "/a/../b", "/a b"])
def test_a_prefix_that_is_no_plain_path_is_ignored(stage, prefix):
    headers = {"X-Forwarded-Prefix": prefix}
    submitted = stage.http.post("/v1/experiments", json=labelled("a"), headers=headers)
    assert submitted.headers["location"].startswith("/v1/experiments/")


def test_a_compressed_file_is_revalidated(http):
    tag = http.get("/static/app.js").headers["etag"]
    assert tag.startswith("W/")
    for sent, status in ((tag, 304), (f'"other", {tag}', 304), ('W/"other"', 200)):
        assert http.get("/static/app.js", headers={"If-None-Match": sent}).status_code == status


def test_the_client_uploads_and_follows_through_it(client, stage, tmp_path):
    (tmp_path / "t.csv").write_text("task,y\n" + "abcdefgh,1.5\n" * 200_000)
    assert client.add_dataset("large", [tmp_path / "t.csv"]).info.rows == 200_000
    watch = client.watch(client.submit(labelled("a")).id)
    assert next(watch).state == "queued"  # A buffered stream would hold this until it closed.
    stage.finish()
    assert [experiment.state for experiment in watch][-1] == "succeeded"


def test_the_client_verifies_the_certificate_and_the_name(proxy, stage, monkeypatch):
    for url, cause in (
        (proxy.url, "self.signed"),
        (proxy.url.replace("127.0.0.1", "localhost"), "mismatch"),
    ):
        with Client(url, stage.token) as client, pytest.raises(ConnectionError, match=cause):
            client.experiments()
        monkeypatch.setenv("SSL_CERT_FILE", str(proxy.certificate))
