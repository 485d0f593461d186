import pytest


@pytest.fixture
def interpreted(monkeypatch):
    """Plain Python runs a small case sooner than the compiler could."""
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")
