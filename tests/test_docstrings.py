"""Every example in a docstring runs, in an empty folder beside a copy of examples/.

An example that makes a `Client` finds a live server, with a finished experiment named `demo`.
"""

import doctest
import importlib
import inspect
import os
import shutil
from pathlib import Path

import pytest

from ftml.client import Client
from ftml.specs.text import parse_spec_text
from tests.servers import start_server

ROOT = Path(__file__).parents[1]
WITH_EXAMPLES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): text
    for path in sorted((ROOT / "ftml").rglob("*.py"))
    if ">>> " in (text := path.read_text())
}


@pytest.fixture(scope="module")
def demo_server(tmp_path_factory):
    with start_server(tmp_path_factory.mktemp("docstrings")) as server:
        server.run(parse_spec_text((ROOT / "examples/demo.yaml").read_text()))
        yield server


@pytest.mark.usefixtures("_only_built_in_classes")
@pytest.mark.parametrize("module", WITH_EXAMPLES)
def test_examples_run(module, request, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    if module.startswith(("ftml.convex", "ftml.testing")) and not os.getenv("FTML_TEST_COMPILED"):
        monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")  # As in tests/convex.
    if "Client(" in WITH_EXAMPLES[module]:
        server = request.getfixturevalue("demo_server")
        for name in ("FTML_HOME", "FTML_URL"):
            monkeypatch.setenv(name, server.env[name])
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    imported, as_a_user = importlib.import_module(module), {"__name__": "example"}
    result = doctest.testmod(imported, optionflags=flags, verbose=False, extraglobs=as_a_user)
    assert result.attempted and not result.failed


def test_every_method_of_the_client_has_an_example():
    methods = inspect.getmembers(Client, inspect.isfunction)
    assert [name for name, own in methods if name[0] != "_" and ">>> " not in own.__doc__] == []
