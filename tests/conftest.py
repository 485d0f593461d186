import gc
import os
from pathlib import Path

import pytest
from hypothesis import settings

from ftml.components import KNOWN, is_plugin
from ftml.service.fast_start import loading

pytest_plugins = ["tests.servers", "tests.backends"]

os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("FTML_COMPILE_AHEAD", "0")

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")

# The long groups start first, so that the short ones fill the gaps at the end.
SLOWEST_FIRST = (
    *("convex", "server", "cluster", "auto", "docs", "fewshot", "plugins", "cuda", "service"),
    *("upgrade", "cli", "models", "data"),
)


def pytest_xdist_auto_num_workers():
    """One more than the cores, since many tests spend their time waiting for a server."""
    return (os.cpu_count() or 1) + 1


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Collecting is mostly imports, among which the garbage collector would find nothing."""
    gc.set_threshold(50_000)
    with loading():
        return (yield)


def _group(item):
    """Tests of one group run in one process, and so share its servers and its compiled code."""
    if {"server", "stack"} & {*item.fixturenames} or item.path.parent.name == "browser":
        return "server"
    if item.path.name.startswith("test_doc"):
        return "docs"
    if item.path.name == "test_cuda.py":
        return "cuda"
    return item.path.parent.name


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    rank = {name: place for place, name in enumerate(SLOWEST_FIRST)}
    items.sort(key=lambda item: rank.get(_group(item), len(rank)))
    for item in items:
        item.add_marker(pytest.mark.xdist_group(_group(item)))


@pytest.fixture(scope="session")
def real_data():
    """The folder of real data sets; expected values are in `cases` beside it."""
    folder = os.environ.get("FTML_TEST_DATA")
    if not folder:
        pytest.skip("FTML_TEST_DATA does not name the folder of real data sets")
    return Path(folder).resolve()


@pytest.fixture
def _only_built_in_classes():
    """Hide the plug-in classes that other tests have defined, and forget this test's own."""
    import ftml.specs  # noqa: F401

    known = {role: dict(named) for role, named in KNOWN.items()}
    for role, named in known.items():
        KNOWN[role] = {name: cls for name, cls in named.items() if not is_plugin(cls)}
    yield
    KNOWN.update(known)


@pytest.fixture(scope="session")
def shared_stage(tmp_path_factory):
    from tests.staging import staged

    with staged(tmp_path_factory.mktemp("stage")) as started:
        yield started


@pytest.fixture
def stage(shared_stage):
    """The shared API, emptied."""
    shared_stage.clear()
    return shared_stage
