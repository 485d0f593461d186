import pytest

from ftml.convex.tasks import cohorts


@pytest.fixture
def interpreted(monkeypatch):
    """Plain Python runs a small case sooner than the compiler could."""
    monkeypatch.setattr(cohorts, "rehearsals", lambda *_: ())
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")
