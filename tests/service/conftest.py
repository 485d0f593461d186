"""Every test here runs on SQLite and on Postgres."""

from urllib.parse import quote

import pytest

from ftml.service.context import open_service
from ftml.service.settings import Settings
from ftml_api.server import serving
from tests.servers import Api, start_server

DATABASES = ["sqlite", "postgres"]


def database_url(request):
    return "" if request.param == "sqlite" else request.getfixturevalue("postgres").new_schema()


@pytest.fixture(params=DATABASES)
def settings(request, tmp_path):
    return Settings(home=tmp_path / "home", database_url=database_url(request))


@pytest.fixture
def service(settings):
    """An empty service with no worker and no reconciler, so that a test can play their parts."""
    opened = open_service(settings)
    yield opened
    opened.database.engine.dispose()


@pytest.fixture(scope="session", params=DATABASES)
def idle(request, tmp_path_factory):
    """A shared API with no worker. Its `service` lets a test play one."""
    settings = Settings(
        home=tmp_path_factory.mktemp("idle"), database_url=database_url(request), upload_megabytes=1
    )
    opened = open_service(settings)
    with serving(opened, "127.0.0.1", 0) as url:
        api = Api.of(opened, url)
        api.service = opened
        yield api
        api.http.close()
    opened.database.engine.dispose()


@pytest.fixture
def api(idle):
    """That API, emptied."""
    for experiment in idle.items("/v1/experiments"):
        idle.http.delete(f"/v1/experiments/{experiment['id']}")
    for dataset in idle.items("/v1/datasets"):
        idle.http.delete(f"/v1/datasets/{quote(dataset['name'], safe='')}")
    return idle


@pytest.fixture(scope="session", params=DATABASES)
def stack(request, tmp_path_factory):
    """A whole running stack."""
    if request.param == "sqlite":
        yield request.getfixturevalue("server")
        return
    folder = tmp_path_factory.mktemp("stack")
    with start_server(folder, workers=2, FTML_DATABASE_URL=database_url(request)) as started:
        yield started
