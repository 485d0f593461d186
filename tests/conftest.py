import os
from pathlib import Path

import pytest
from hypothesis import settings

pytest_plugins = ["tests.servers", "tests.backends"]

os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def real_data():
    """The folder of real data sets; expected values are in `cases` beside it."""
    folder = os.environ.get("FTML_TEST_DATA")
    if not folder:
        pytest.skip("FTML_TEST_DATA does not name the folder of real data sets")
    return Path(folder).resolve()


@pytest.fixture(autouse=True)
def _compile_only_what_runs(monkeypatch):
    """A user's first run also compiles for other numbers of seeds, which would slow the tests."""
    monkeypatch.setattr("ftml.convex.tasks.cohorts.rehearsals", lambda *_: ())
