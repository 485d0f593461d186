import os
from pathlib import Path

import pytest
from hypothesis import settings

pytest_plugins = ["tests.servers", "tests.backends"]

os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("FTML_COMPILE_AHEAD", "0")

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def real_data():
    """The folder of real data sets; expected values are in `cases` beside it."""
    folder = os.environ.get("FTML_TEST_DATA")
    if not folder:
        pytest.skip("FTML_TEST_DATA does not name the folder of real data sets")
    return Path(folder).resolve()
