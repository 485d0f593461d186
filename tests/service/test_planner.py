from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from ftml.runtime.admission import admit
from ftml.runtime.progress import Cost
from ftml.service.queue.planner import MAX_BATCH_RUNS, Workload, plan
from ftml.specs import parse_spec
from tests.service.scenes import spec

COSTS = st.builds(
    Cost,
    st.floats(0, 50),
    st.floats(0, 500) | st.floats(0, 2),
    st.integers(0, 10**10) | st.integers(0, 2 * 10**8),
    st.booleans(),
    st.sampled_from([1, 8]),
)


def work(costs, methods, seeds):
    return [Workload(point, methods, range(seeds), cost) for point, cost in enumerate(costs)]


@given(st.lists(COSTS, min_size=1, max_size=5), st.integers(1, 3000), st.integers(1, 40))
def test_batches_hold_each_run_once_and_fit_in_memory(costs, seeds, slots):
    batches = plan(work(costs, "abc", seeds), slots, 10**9)
    runs = Counter((b.point, m, s) for b in batches for m in b.methods for s in b.seeds)
    assert list(runs.values()) == [1] * (len(costs) * 3 * seeds)
    for batch in batches:
        assert 0 < len(batch.seeds) * len(batch.methods) <= MAX_BATCH_RUNS
        assert len(batch.seeds) == 1 or len(batch.seeds) * costs[batch.point].bytes_per_seed <= 1e9


def sizes(costs, seeds, slots, **options):
    return [len(batch.seeds) for batch in plan(work(costs, "ab", seeds), slots, 10**9, **options)]


def test_seeds_are_shared_out_among_the_slots():
    assert sizes([Cost(0.1, 0.1, 1, True)], 32, slots=4) == [8] * 4
    assert sizes([Cost(0.1, 0.1, 1, True)], 32, slots=1) == [32]


def test_points_that_already_fill_the_slots_stay_whole():
    costs = [Cost(0.004 * m, 0.0002 * m, 1, True) for m in (8, 16, 16, 24, 64)]
    assert sizes(costs, 32, slots=2) == [32] * 5


def test_seeds_are_cut_between_packs():
    assert sizes([Cost(0.01, 0.01, 1, True, pack=8)], 1000, slots=2) == [496, 504]
    assert sizes([Cost(0.01, 0.01, 1, True, pack=8)], 29, slots=2) == [16, 13]
    assert sizes([Cost(0.01, 0.01, 10**9 // 20, True, pack=8)], 64, slots=1) == [16] * 4


def test_less_than_a_pack_of_long_seeds_is_still_shared_out():
    assert sizes([Cost(0.01, 1, 1, True, pack=8)], 2, slots=2) == [1, 1]
    assert sizes([Cost(0.01, 1, 1, True, pack=8)], 4, slots=4) == [1] * 4


def test_a_tiny_experiment_is_one_batch():
    assert sizes([admit(parse_spec(spec()), None)], 2, slots=2) == [2]


def test_long_seeds_go_singly_on_a_cpu_and_together_on_a_gpu():
    cost = Cost(1, 600, 10**6, False)
    assert sizes([cost], 4, slots=1) == [1] * 8
    assert sizes([cost], 4, slots=1, gpu=True) == [4, 4]
