"""Claims, fencing and recovery, with the test playing the workers."""

import contextlib
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import psycopg
import pytest
import sqlalchemy as sa

from ftml.runtime.progress import Outcome
from ftml.service import control, experiments, saving
from ftml.service.context import Service
from ftml.service.db import schema
from ftml.service.db.database import OUTAGES, now
from ftml.service.errors import Conflict
from ftml.service.partial_results import PartialResults
from ftml.service.queue import leases, workers
from ftml.service.queue.leases import LostClaim
from ftml.service.queue.reconciler import reconcile
from ftml.service.submission import submit
from tests.service import scenes
from tests.service.scenes import (
    advance,
    all_runs,
    assert_whole,
    claim,
    drain,
    expire_leases,
    finish,
    spec,
)


def stored_files(service, pattern="*"):
    return list(service.settings.home.glob(f"store/experiments/*/{pattern}"))


def test_each_batch_is_claimed_once_under_contention(service):
    submit(service, spec(sweep={"data.samples_per_task": list(range(1, 41))}))
    with ThreadPoolExecutor(6) as pool:
        taken = pool.map(
            lambda _: [c.batch_id for c in iter(lambda: claim(service), None)], range(6)
        )
        counts = Counter(batch for part in taken for batch in part)
    assert list(counts.values()) == [1] * 40


def test_a_worker_that_lost_its_lease_can_change_nothing(service):
    experiment = submit(service, spec())
    old = advance(service, claim(service), [1])
    expire_leases(service)
    new = claim(service)
    assert (new.attempt, service.store.read(new.checkpoint)) == (2, b"after 1")
    assert not leases.renew(service, old, 0.9, 1)
    for late in (
        lambda: advance(service, old, [2]),
        lambda: finish(service, old, [2, 3]),
        lambda: leases.release(service, old),
        lambda: leases.fail(service, old, "late"),
        lambda: leases.report_failure(service, old, "late", True),
    ):
        with pytest.raises(LostClaim):
            late()
    finish(service, new, [2, 3])
    assert_whole(service, experiment)
    reconcile(service)
    assert not stored_files(service, "*.checkpoint")


@pytest.mark.parametrize("settings", ["postgres"], indirect=True)
def test_a_worker_that_stalls_in_the_middle_of_a_save_holds_nobody_up(service):
    experiment = submit(service, spec())
    stalled = Service(service.settings)
    held = leases.claim_next(stalled, workers.own_id(stalled), "cpu")

    def stall():
        with (
            leases.fenced(stalled, held) as (connection, _),
            connection.connection.cursor().copy("COPY metrics FROM STDIN"),
        ):
            expire_leases(service)
            drain(service)

    with pytest.raises((psycopg.OperationalError, *OUTAGES)):
        stall()
    assert_whole(service, experiment)


def test_a_save_that_is_repeated_counts_once(service):
    experiment = submit(service, spec())
    held = claim(service)
    once, held = advance(service, held, [1]), advance(service, held, [1])
    assert once == held
    finish(service, held, [2, 3])
    with pytest.raises(LostClaim):
        finish(service, held, [2, 3])
    assert_whole(service, experiment)


@pytest.mark.parametrize("raised", [True, False])
def test_one_failing_run_takes_no_other_with_it(service, raised):
    experiment = submit(service, spec(seeds=5))
    while held := claim(service):
        if "fal" in scenes.labels(held) and 3 in held.spec["seeds"]:
            leases.report_failure(service, held, "boom\0\ud800", raised)
        else:
            finish(service, held)
    (failed,) = (run for run in all_runs(service, experiment) if run.state != "succeeded")
    assert (failed.method, failed.seed, failed.state) == ("fal", 3, "failed")
    assert failed.error == "boom\\ud800 (attempt 3 of 3)"
    status = experiments.get(service, experiment)
    assert (status.state, status.error, status.progress.fraction) == ("failed", failed.error, 1)
    control.retry(service, experiment)
    drain(service)
    assert_whole(service, experiment)


def test_a_split_keeps_finished_runs_and_drops_the_curves_of_the_others(service):
    experiment = submit(service, spec())
    held = claim(service)
    advance(service, held, [1, 2, 3], scenes.outcomes(held)[:1])
    expire_leases(service)
    for _ in range(2):
        assert claim(service).batch_id == held.batch_id
        expire_leases(service)
    assert experiments.get(service, experiment).progress.queued == 5
    drain(service)
    assert_whole(service, experiment)


def test_progress_lets_a_batch_outlive_many_deaths(service):
    experiment = submit(service, spec(seeds=1, methods=["fal"]))
    for x in range(1, 8):
        advance(service, claim(service), [x])
        expire_leases(service)
    finish(service, claim(service), [8])
    assert_whole(service, experiment, range(1, 9))


@pytest.mark.parametrize("stop", ["cancel", "time limit"])
def test_retry_goes_on_from_the_checkpoint(service, stop):
    experiment = submit(service, spec())
    held = advance(service, claim(service), [1])
    with pytest.raises(Conflict):
        control.retry(service, experiment)
    if stop == "cancel":
        control.cancel(service, experiment)
    else:
        leases.fail(service, held, "out of time", resumable=True)
    assert not leases.renew(service, held, None, 0)
    assert claim(service) is None
    reconcile(service)
    control.retry(service, experiment)
    assert experiments.get(service, experiment).progress.fraction == pytest.approx(0.5)
    resumed = claim(service)
    assert service.store.read(resumed.checkpoint) == b"after 1"
    finish(service, resumed, [2, 3])
    assert_whole(service, experiment)


def test_retry_ends_a_batch_that_was_cancelled_after_its_last_run(service):
    experiment = submit(service, spec())
    held = claim(service)
    advance(service, held, [1, 2, 3], scenes.outcomes(held))
    control.cancel(service, experiment)
    control.retry(service, experiment)
    saving.save(service, claim(service), PartialResults(1, [], [], None), scenes.PROVENANCE)
    assert_whole(service, experiment)
    reconcile(service)
    assert not stored_files(service, "*.checkpoint")


def test_results_that_are_missing_or_not_finite_fail_their_runs(service):
    experiment = submit(service, spec(methods=["fal"]))
    ended = [Outcome("fal", 0, {"score": 1.0}), Outcome("fal", 1, {"score": float("nan")})]
    saving.save(service, claim(service), PartialResults(1, [], ended, None), scenes.PROVENANCE)
    good, diverged, missing = all_runs(service, experiment)
    assert (good.state, diverged.metrics) == ("succeeded", {})
    assert "not finite" in diverged.error
    assert "without a result" in missing.error


def test_deleting_frees_files_even_those_a_worker_writes_afterwards(service):
    experiment = submit(service, spec())
    held = claim(service)
    held = advance(service, held, [1], scenes.outcomes(held)[:1])
    assert stored_files(service)
    control.delete(service, experiment)
    assert not stored_files(service)
    with pytest.raises(LostClaim):
        finish(service, held)
    assert not stored_files(service)
    with service.database.read() as connection:
        for table in (schema.runs, schema.metrics, schema.batches, schema.curves, schema.points):
            assert connection.scalar(sa.select(sa.func.count()).select_from(table)) == 0


def test_a_small_experiment_goes_ahead_of_the_rest_of_a_huge_one(service):
    huge = submit(service, spec(sweep={"data.samples_per_task": [2, 400, 30]}))
    first = claim(service)
    assert first.spec["data"]["samples_per_task"] == 400
    assert not leases.reason_to_stop(service, first, "cpu", slice_over=True)
    small = submit(service, spec())
    assert leases.reason_to_stop(service, first, "cpu", slice_over=True) == "wanted"
    leases.release(service, first)
    assert [claim(service).experiment_id for _ in range(2)] == [small, huge]


def test_a_device_that_no_worker_has_is_waited_for(service):
    facts = {"host": "elsewhere", "pid": 1, "versions": {}, "batch_bytes": 10**9}
    on_gpu = submit(service, spec(device="cuda"))
    assert "cuda" in experiments.get(service, on_gpu).waiting
    workers.announce(service, "core", device="cpu", **facts)
    on_cpu = submit(service, spec(device="cpu"))
    assert experiments.get(service, on_cpu).waiting is None
    workers.announce(service, "card", device="cuda:1", **facts)
    assert experiments.get(service, on_gpu).waiting is None
    assert claim(service, "cpu").experiment_id == on_cpu
    assert claim(service, "cpu") is None
    submit(service, spec(device="cpu"))
    assert claim(service, "cuda:1").experiment_id == on_gpu
    assert claim(service, "cuda:1") is None


@pytest.mark.parametrize("seed", range(3))
def test_any_order_of_mishaps_ends_with_every_run_whole(service, seed):
    chance = random.Random(seed)
    experiment = submit(service, spec(sweep={"data.samples_per_task": [2, 3]}))
    holders = []

    def step(held):
        done = 0 if held.checkpoint is None else int(service.store.read(held.checkpoint)[6:])
        if done < 2 and chance.random() < 0.7:
            holders.append(advance(service, held, [done + 1]))
        else:
            finish(service, held, range(done + 1, 4))

    for _ in range(60):
        action = chance.choice(["claim", "claim", "step", "step", "fail", "back", "expire", "stop"])
        with contextlib.suppress(LostClaim, Conflict):
            if action == "claim":
                holders += filter(None, [claim(service)])
            elif action == "stop":
                control.cancel(service, experiment)
                control.retry(service, experiment)
            elif action == "expire":
                expire_leases(service)
            elif holders:
                held = holders.pop(chance.randrange(len(holders)))
                if action == "fail":
                    leases.report_failure(service, held, "mishap", chance.random() < 0.5)
                elif action == "back":
                    leases.release(service, held)
                elif leases.renew(service, held, None, 0):
                    step(held)
        states = Counter(run.state for run in all_runs(service, experiment))
        progress = experiments.get(service, experiment).progress.model_dump()
        assert {state: progress[state] for state in states} == states
    control.cancel(service, experiment)
    with contextlib.suppress(Conflict):
        control.retry(service, experiment)
    while held := holders.pop() if holders else claim(service):
        if leases.renew(service, held, None, 0):
            step(held)
    assert_whole(service, experiment)


def test_a_clock_that_is_set_back_costs_no_turn_and_stretches_no_lease(service):
    facts = {"host": "elsewhere", "pid": 1, "device": "cpu", "versions": {}, "batch_bytes": 10**9}
    workers.announce(service, "by-hand", **facts)
    first, second = submit(service, spec()), submit(service, spec())
    held = claim(service)
    with service.database.write() as connection:
        ahead = now(connection) + timedelta(days=1)
        lease = {"lease_until": ahead + timedelta(microseconds=1)}
        connection.execute(schema.experiments.update().filter_by(id=first), {"served_at": ahead})
        connection.execute(schema.workers.update(), lease | {"seen_at": ahead})
        connection.execute(schema.batches.update(), lease)
    leases.release(service, claim(service))
    for _ in range(2):
        reconcile(service)
    assert not leases.renew(service, held, None, 0)
    assert [claim(service).experiment_id for _ in range(2)] == [first, second]
