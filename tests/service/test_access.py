import pytest

from ftml.errors import InputError
from ftml.service.context import open_service
from ftml.service.settings import Settings
from ftml_api.server import serving
from tests.servers import Api
from tests.service.scenes import refusal, spec

TOKEN = "a-token-that-is-long-enough"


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
def test_without_a_token_only_this_machine_gets_in(api, headers):
    assert refusal(api.http.post("/v1/experiments", json=spec(), headers=headers), 403)
    assert refusal(api.http.get("/v1/experiments", headers=headers), 403)
    assert api.items("/v1/experiments") == []


@pytest.mark.parametrize("host", ["localhost:8000", "127.0.0.1", "[::1]:9", "[::1]"])
def test_the_servers_own_pages_get_in(api, host):
    response = api.http.get("/v1/workers", headers={"Host": host, "Origin": f"http://{host}"})
    assert response.status_code == 200


@pytest.mark.parametrize("token", ["", "short"])
def test_another_address_needs_a_real_token(tmp_path, token):
    service = open_service(Settings(home=tmp_path, token=token))
    with pytest.raises(InputError, match="FTML_TOKEN"), serving(service, "0.0.0.0", 0):
        pytest.fail("the server started")


def test_a_token_guards_every_route_that_has_data(tmp_path):
    with serving(open_service(Settings(home=tmp_path, token=TOKEN)), "127.0.0.1", 0) as url:
        paths = Api(url).get("/openapi.json")["paths"]
        for stranger in (Api(url), Api(url, TOKEN[:-1])):
            answers = {
                (path, stranger.http.request(method, path).status_code)
                for path in paths
                for method in paths[path]
            }
            open_paths = {path for path, status in answers if status != 401}
            assert open_paths <= {"/", "/healthz", "/readyz"}
        assert Api(url).http.get("/v1/runs").headers["www-authenticate"] == "Bearer"
        member = Api(url, TOKEN)
        assert member.http.get("/v1/runs", headers={"Host": "lab.example"}).status_code == 200
        member.http.close()
