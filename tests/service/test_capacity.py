"""A seed fits the memory of the workers that may take it, or is refused with what it needs."""

import tracemalloc

import numpy as np
import polars as pl
import pytest

from ftml.data.tasks.grouping import load_task_table
from ftml.data.uploads import ingest
from ftml.errors import InputError
from ftml.runtime.admission import admit
from ftml.runtime.dispatch import execute
from ftml.service import submission
from ftml.service.queue import capacity, workers
from ftml.specs import parse_spec
from tests.service.scenes import spec

GB = 10**9
TABLE = {"dataset": "t", "task_column": "task", "target_column": "y"}


def generated(tasks, rows, features, classes=4, **changes):
    synthetic = {"tasks": tasks, "features": features, "classes": classes}
    return spec(data={"synthetic": synthetic, "samples_per_task": rows}, seeds=1) | changes


def stored_table(folder, tasks, rows, features):
    random = np.random.default_rng(0)
    x = random.normal(size=(tasks * rows, features)) / features**0.5
    task, y = np.arange(tasks).repeat(rows), random.integers(3, size=len(x))
    pl.DataFrame(x).with_columns(task=task, y=y).write_parquet(folder / "t.parquet")
    ingest([folder / "t.parquet"], stored := folder / f"stored-{tasks}")
    return stored


def traced_peak(checked, path=None):
    tracemalloc.start()
    try:
        assert not [o.error for step in execute(checked, path) for o in step.outcomes if o.error]
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "shape", [(500, 100, 100), (10_000, 2, 50), (1000, 200, 4), (2, 500, 2000), (2, 20, 4000, 50)]
)
def test_the_estimate_covers_the_peak_of_generated_tasks(shape):
    checked = parse_spec(generated(*shape))
    list(execute(checked))  # The compiler's memory is not the seed's.
    assert 1 <= admit(checked, None).peak_bytes / traced_peak(checked) < 2


def test_the_estimate_covers_the_peak_of_a_table(tmp_path):
    checked = parse_spec(spec(data=TABLE | {"scale": "none"}, loss="logistic", seeds=1))
    list(execute(checked, stored_table(tmp_path, 9, 8, 8)))
    path = stored_table(tmp_path, 1000, 50, 50)
    # Polars's memory is not traced.
    loaded = load_task_table(path, checked.data, True).features.estimated_size()
    assert 1 <= admit(checked, path).peak_bytes / (loaded + traced_peak(checked, path)) < 2


def announce(service, count, memory, budget=GB, host="big", device="cpu"):
    for pid in range(count):
        facts = {"host": host, "pid": pid, "device": device, "versions": {}}
        workers.announce(service, f"{host}-{pid}", **facts, batch_bytes=budget, memory_bytes=memory)


# Exactly 2²⁹ numbers.
AT_THE_LIMIT = generated(2**13, 2**8, 2**8)


def test_a_spec_at_the_limit_is_refused_with_the_setting_that_then_allows_it(service):
    announce(service, 8, 12 * GB)
    many = AT_THE_LIMIT | {"seeds": 8}
    with pytest.raises(InputError, match=r"needs about 2,\d00 MB.* have 1,200 MB each") as refused:
        submission.submit(service, many)
    submission.submit(service, AT_THE_LIMIT)  # One seed has the host to itself.
    megabytes = int(str(refused.value).rpartition("FTML_BATCH_MEGABYTES=")[2])
    announce(service, 8, 12 * GB, budget=megabytes * 10**6)
    submission.submit(service, many)


def test_no_budget_makes_up_for_a_small_host_that_may_take_the_spec(service):
    announce(service, 1, 64 * GB, host="card", device="cuda:0")
    announce(service, 1, 2 * GB, budget=9 * GB, host="small")
    with pytest.raises(InputError, match=r"needs about 2,\d00 MB.* has 1,700 MB to spare"):
        submission.submit(service, AT_THE_LIMIT)
    submission.submit(service, AT_THE_LIMIT | {"device": "cuda"})


def test_before_any_worker_has_started_this_host_stands_for_them(service, monkeypatch):
    monkeypatch.setattr(capacity, "memory_bytes", lambda: 2 * GB)
    with pytest.raises(InputError, match="1,700 MB to spare"):
        submission.submit(service, AT_THE_LIMIT)
    submission.submit(service, generated(10_000, 100, 50))


FTRL = {"methods": [{"type": "fal", "learner": "ftrl"}]}
BOX = {"domain": {"type": "box"}}


@pytest.mark.parametrize(
    ("under", "over", "changes", "cause"),
    [
        ((2**13, 2**8, 2**8), (2**13 + 1, 2**8, 2**8), {}, "rows × features"),
        ((2**15, 1, 2**11, 8), (2**15 + 1, 1, 2**11, 8), {}, "optima"),
        ((1, 2**19, 252), (1, 2**19 + 1, 252), {}, "numbers in one task"),
        ((2, 20_000, 8), (2, 20_001, 8), FTRL, "ftrl"),
        ((2, 8, 1024), (2, 8, 1025), BOX, "parameters"),
        ((1, 2**17, 64, 32), (1, 2**17 + 1, 64, 32), {"loss": "hinge"}, "classes²"),
        ((10**6, 1, 8), (10**6 + 1, 1, 8), {}, "tasks"),
        ((1, 10**6, 8), (1, 10**6 + 1, 8), {}, "samples_per_task"),
        ((2, 2, 10**4), (2, 2, 10**4 + 1), {}, "features"),
        ((2, 2, 8, 1000), (2, 2, 8, 1001), {}, "classes"),
    ],
)
def test_each_limit_admits_its_own_value_and_no_more(under, over, changes, cause):
    assert admit(parse_spec(generated(*under, **changes)), None).peak_bytes > 0
    with pytest.raises(InputError, match=cause):
        admit(parse_spec(generated(*over, **changes)), None)
