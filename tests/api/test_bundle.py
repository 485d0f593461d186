import pytest

from ftml_api.dashboard import bundle


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    bundle._script.cache_clear()
    yield tmp_path / "ftml"
    bundle._script.cache_clear()


def test_the_chart_library_is_built_once_for_all_servers(stage, cache):
    built = stage.http.get("/static/vega.js").content
    (kept,) = cache.iterdir()
    assert b"vegaEmbed" in built
    assert (kept.name, kept.read_bytes()) == (f"vega-{bundle.version()}.js", built)
    kept.write_bytes(b"kept")
    bundle._script.cache_clear()
    assert stage.http.get("/static/vega.js").content == b"kept"


def test_it_is_served_with_no_cache_to_write_to(stage, cache):
    cache.write_text("a file where the folder should be")
    assert b"vegaEmbed" in stage.http.get("/static/vega.js").content
