import pytest

from ftml.errors import InputError
from ftml.service.context import open_service
from ftml.service.settings import Settings
from tests.servers import free_port


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("LEASE_SECONDS", "0"),
        ("LEASE_SECONDS", "nan"),
        ("THREADS", "x"),
        ("BROKER_URL", "x"),
        ("TOKEN", "two words"),
    ],
)
def test_a_bad_setting_is_named(monkeypatch, name, text):
    monkeypatch.setenv(f"FTML_{name}", text)
    with pytest.raises(InputError, match=f"FTML_{name}") as caught:
        Settings.from_environment()
    assert "two words" not in str(caught.value)


@pytest.mark.parametrize(
    "url", ["nonsense", "mysql://user:hunter2hunter2@127.0.0.1/x", "sqlite://"]
)
def test_a_bad_database_url_is_refused_without_its_password(tmp_path, url):
    with pytest.raises(InputError, match="FTML_DATABASE_URL") as caught:
        open_service(Settings(home=tmp_path, database_url=url))
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("name", "url"),
    [
        ("DATABASE_URL", "postgresql://user:hunter2@hunter2@127.0.0.1:1/x"),
        *(("BROKER_URL", f"redis://:hunter2{mark}hunter2@127.0.0.1:1/0") for mark in "/?#"),
    ],
)
def test_a_password_that_a_driver_would_cut_and_quote_is_refused(monkeypatch, name, url):
    monkeypatch.setenv(f"FTML_{name}", url)
    with pytest.raises(InputError, match=f"FTML_{name}: in the password, write . as %") as caught:
        Settings.from_environment()
    assert "hunter2" not in str(caught.value)


def test_a_file_that_is_no_database_is_reported_in_one_line(tmp_path):
    (tmp_path / "ftml.sqlite").write_text("task,x,y\n" * 100)
    with pytest.raises(ConnectionError, match=r"^cannot use the database: file is not a database$"):
        open_service(Settings(home=tmp_path))


def test_a_database_that_is_down_is_reported_in_one_line(tmp_path):
    url = f"postgresql://user:hunter2hunter2@127.0.0.1:{free_port()}/x"
    with pytest.raises(ConnectionError, match=r"^cannot use the database: [^\n]*$"):
        open_service(Settings(home=tmp_path, database_url=url))


def test_secrets_are_masked():
    settings = Settings(
        database_url="postgresql://ftml:long%40secret@db/ftml",
        broker_url="redis://:ftml@cache/0",
        token="0123456789abcdef",
    )
    text = f"ftml: {settings.database_url} long@secret {settings.broker_url} {settings.token}"
    assert settings.redact(text) == (
        "ftml: postgresql://ftml:***@db/ftml *** redis://:***@cache/0 ***"
    )
    assert "secret" not in repr(settings)
    assert settings.redact("redis://cache?password=x&db=1") == "redis://cache?password=***&db=1"
