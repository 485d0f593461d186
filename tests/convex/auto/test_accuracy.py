"""The accuracy benchmark on fewer seeds, with the figures that `auto` must keep."""

import pytest

from benchmarks import accuracy

pytestmark = pytest.mark.compiled


def test_wiki4(real_data, tmp_path):
    for result in accuracy.wiki4(tmp_path, seeds=1, sizes=(4, 128)):
        share = 0.28 if result.case.endswith("128") else 1
        assert result.ours <= (1.02 if result.peer_name == "pooled" else share) * result.peer, (
            result
        )


def test_school_and_parkinsons(real_data, tmp_path):
    results = list(accuracy.real_tables(tmp_path, seeds=3))
    assert len(results) == 7
    for result in results:
        assert result.ours <= (1.1 if "slope" in result.peer_name else 1.03) * result.peer, result


def test_random_intercepts_and_slopes(tmp_path):
    for result in accuracy.generated(tmp_path, seeds=3):
        assert result.ours <= 1.15 * result.peer, result


def test_unrelated_tasks(tmp_path):
    for result in accuracy.unrelated(tmp_path, seeds=1):
        assert result.ours <= 1.1 * result.peer, result
