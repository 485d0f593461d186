import http.server
import os
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import pytest

from ftml.client import ApiError, Client
from ftml.errors import InputError
from ftml.service import tokens
from ftml.service.context import open_service
from ftml.service.settings import Settings
from ftml_api.credentials import Credentials
from ftml_api.server import serving
from tests.backends import program
from tests.servers import FTML, Api, Server, environment, free_port
from tests.service.scenes import refusal, spec

TOKEN = "a-token-that-is-long-enough"


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    opened = open_service(Settings(home=tmp_path_factory.mktemp("own")))
    yield opened
    opened.database.engine.dispose()


@pytest.fixture(scope="module")
def guarded(own):
    with serving(own, "127.0.0.1", 0) as url, (api := Api.of(own, url)).http:
        yield api


@pytest.fixture(scope="module")
def unguarded(own):
    with serving(own, "127.0.0.1", 0, Credentials("")) as url, (api := Api(url)).http:
        yield api


@pytest.fixture
def at_home(own, monkeypatch):
    monkeypatch.setenv("FTML_HOME", str(own.settings.home))
    for name in ("FTML_URL", "FTML_TOKEN"):
        monkeypatch.delenv(name, raising=False)


@contextmanager
def another_program(port=0, answer_headers=lambda headers: {}):
    """A server that refuses everything, and notes each request's line and headers."""
    seen = []

    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            seen.append(f"{self.requestline}\n{self.headers}")
            self.send_response_only(401)
            for header in ({"Content-Length": "0"} | answer_headers(self.headers)).items():
                self.send_header(*header)
            self.end_headers()

        do_POST = do_GET

    with http.server.ThreadingHTTPServer(("127.0.0.1", port), Handler) as web:
        threading.Thread(target=web.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{web.server_port}", seen
        web.shutdown()


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "other.example"},
        {"Host": "localhost.example:80"},
        {"Host": "127.0.0.1.example"},
        {"Origin": "http://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"X-Forwarded-For": "192.0.2.1"},
    ],
)
def test_without_a_token_only_this_machine_gets_in(unguarded, headers):
    assert refusal(unguarded.http.post("/v1/experiments", json=spec(), headers=headers), 403)
    assert refusal(unguarded.http.get("/v1/experiments", headers=headers), 403)
    assert unguarded.items("/v1/experiments") == []


@pytest.mark.parametrize("host", ["localhost:8000", "127.0.0.1", "[::1]:9", "[::1]"])
def test_the_servers_own_pages_get_in(unguarded, host):
    response = unguarded.http.get("/v1/workers", headers={"Host": host, "Origin": f"http://{host}"})
    assert response.status_code == 200


@pytest.mark.parametrize(("token", "field"), [("", "--no-token"), ("short", "FTML_TOKEN")])
def test_another_address_needs_a_real_token(own, token, field):
    with pytest.raises(InputError, match=field), serving(own, "0.0.0.0", 0, Credentials(token)):
        pytest.fail("the server started")


def test_no_token_opts_out(own):
    port = free_port()
    command = [FTML, "serve", "--no-token", "--workers=0", f"--port={port}"]
    with Server(environment(own.settings.home), port=port, command=command) as served:
        assert served.links() == [f"{served.url}/", f"{served.url}/docs"]
        assert served.http.get("/v1/runs", headers={"Authorization": ""}).status_code == 200


def test_by_default_a_token_guards_every_route_that_has_data(guarded):
    paths = Api(guarded.url).get("/openapi.json")["paths"]
    for token in (None, guarded.token[:-1]):
        with Api(guarded.url, token).http as stranger:
            answers = {
                (path, stranger.request(method, path).status_code)
                for path in paths
                for method in paths[path]
            }
            assert {path for path, status in answers if status != 401} == {"/healthz", "/readyz"}
            for prefix in ("/v1", "/static"):
                answer = stranger.get("/v1/runs", headers={"X-Forwarded-Prefix": prefix})
                assert (answer.status_code, answer.headers["www-authenticate"]) == (401, "Bearer")
    assert guarded.http.get("/v1/runs", headers={"Host": "lab.example"}).status_code == 200


def test_a_home_gets_one_private_token_however_many_ask_at_once(tmp_path):
    homes = [tmp_path / str(number // 8) for number in range(160)]
    with ThreadPoolExecutor(8) as pool:
        made = list(pool.map(tokens.home_token, homes))
    assert len(set(made)) == len(set(zip(homes, made, strict=True))) == 20
    assert [path.stat().st_mode & 0o777 for path in (homes[0], homes[0] / "token")] == [
        0o700,
        0o600,
    ]
    printed = subprocess.check_output([FTML, "token"], env=environment(homes[0]), text=True)
    assert printed == f"{made[0]}\n"


def test_a_spoilt_token_file_never_leaves_a_server_open(tmp_path):
    path = tmp_path / "token"
    path.write_text("\n")
    path.chmod(0o644)
    assert (len(tokens.home_token(tmp_path)), path.stat().st_mode & 0o777) == (48, 0o600)
    path.write_text(f" {TOKEN}\r\n")
    assert tokens.home_token(tmp_path) == TOKEN
    path.write_text("cut")
    with pytest.raises(InputError, match="does not hold a token"):
        tokens.home_token(tmp_path)


def test_the_owners_client_needs_no_token_and_no_address(server, monkeypatch, at_home):
    with pytest.raises(InputError, match="FTML_URL: is not set"):
        Client()
    monkeypatch.setenv("FTML_HOME", str(server.home))
    for url in (None, server.url, server.url.replace("127.0.0.1", "localhost")):
        with Client(url) as client:
            assert client.workers().items


def test_the_owners_client_uses_a_server_that_has_no_token(guarded, unguarded, at_home):
    with Client(unguarded.url) as client:
        assert client.datasets() == []


def test_another_server_never_gets_the_homes_token(guarded, at_home):
    def passed_on(headers):
        """As a proxy would, so that the answer holds a real signature of another connection."""
        name = tokens.CHALLENGE_HEADER
        answer = httpx.get(guarded.url, headers={name: headers.get(name, "0")}, trust_env=False)
        return {tokens.PROOF_HEADER: answer.headers[tokens.PROOF_HEADER]}

    with (
        another_program(answer_headers=passed_on) as (url, seen),
        Client(url) as client,
        pytest.raises(ApiError, match="FTML_TOKEN: must hold the token"),
    ):
        client.experiments()
    assert len(seen) == 2
    assert "authorization" not in "".join(seen).lower()


def test_a_program_that_takes_the_port_gets_neither_token_nor_request(own, at_home):
    port = free_port()
    with serving(own, "127.0.0.1", port) as url:
        earlier = Client(url)
        earlier.experiments()
    with another_program(port) as (_, seen), tokens.announcing(own.settings.home, url):
        for client in (earlier, Client()):
            with client, pytest.raises(ConnectionError, match="is not the server of FTML_HOME"):
                client.submit(spec())
    assert [request.split()[1] for request in seen] == ["/healthz"] * 2
    assert "authorization" not in "".join(seen).lower()


def test_a_session_is_not_the_homes_token_and_ends_with_its_server(own, guarded):
    session = guarded.http.post("/session").json()["session"]
    assert session != guarded.token
    with serving(own, "127.0.0.1", 0) as next_url:
        for url, status in ((guarded.url, 200), (next_url, 401)):
            with Api(url, session).http as tab:
                assert tab.get("/v1/runs").status_code == status


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another account")
def test_a_link_in_a_log_opens_nothing_for_another_account(own):
    def status(key, path="session", **account):
        command = [program("curl"), "-s", "--noproxy", "*", "-XPOST", "-w", "%{http_code}"]
        command += ["-H", f"Authorization: Bearer {key}", f"{url}/{path}"]
        return int(subprocess.check_output(command, **account)[-3:])

    credentials = Credentials.of(own.settings)
    logged, shown = (credentials.link_key(private) for private in (False, True))
    with serving(own, "127.0.0.1", 0, credentials) as url:
        assert [status(logged), status(logged, user="nobody")] == [200, 401]
        assert [status(shown, user="nobody") for _ in range(2)] == [200, 401]
        assert [status(shown), status(shown, "v1/experiments"), status("x")] == [200, 401, 401]


def test_the_token_is_in_no_log_and_no_command_line(server):
    assert server.http.get(f"/v1/experiments/{server.token}").status_code == 404
    assert len(server.links()) == 2
    arguments = [word for process in server.descendants() for word in process.cmdline()]
    assert server.token not in server.log.read_text() + " ".join(arguments)
    assert server.http.get("/docs").headers["referrer-policy"] == "no-referrer"


@pytest.mark.parametrize("leaving", [0, 1])
def test_a_server_that_stops_leaves_the_address_of_the_homes_other_one(tmp_path, leaving):
    urls = ["http://127.0.0.1:1", "http://127.0.0.1:2"]
    servers = [tokens.announcing(tmp_path, url) for url in urls]
    for server in servers:
        server.__enter__()
    assert tokens.served_at(tmp_path) == urls[1]
    servers.pop(leaving).__exit__(None, None, None)
    assert tokens.served_at(tmp_path) == urls[1 - leaving]
    servers.pop().__exit__(None, None, None)
    assert not any(tmp_path.iterdir())
