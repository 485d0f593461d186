import os

import pytest


@pytest.fixture(autouse=True)
def _interpreted(request, monkeypatch):
    """Each combination of method, loss and geometry takes seconds to compile, so the oracles check
    the source as plain Python, and `test_compiling` holds the machine code to that.

    FTML_TEST_COMPILED=1 compiles everything.
    """
    if not (request.node.get_closest_marker("compiled") or os.environ.get("FTML_TEST_COMPILED")):
        monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")
