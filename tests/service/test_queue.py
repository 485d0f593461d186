"""Whose turn it is, with the test playing the workers."""

import contextlib
import random
from collections import Counter
from datetime import timedelta

import pytest
import sqlalchemy as sa

from ftml.schemas import Changes
from ftml.service import control, experiments
from ftml.service.db import schema
from ftml.service.db.database import now
from ftml.service.errors import Conflict
from ftml.service.queries import PageQuery
from ftml.service.queue import fair_share, leases, placement, workers
from ftml.service.queue.leases import LostClaim
from ftml.service.submission import submit
from tests.service.scenes import (
    advance,
    assert_whole,
    claim,
    copy_experiment,
    drain,
    expire_leases,
    finish,
    spec,
)

on_sqlite = pytest.mark.parametrize("settings", ["sqlite"], indirect=True)
FACTS = {"host": "elsewhere", "pid": 1, "device": "cpu", "versions": {}, "batch_bytes": 10**9}


def queue(service, owner, batches=1, priority=0, **changes):
    sweep = {"data.samples_per_task": list(range(2, 2 + batches))}
    experiment = submit(service, spec(sweep=sweep, **changes), owner=owner)
    if priority:
        control.edit(service, experiment, Changes(priority=priority))
    return experiment


def stops(service, held, slice_over=False):
    return leases.reason_to_stop(service, held, "cpu", slice_over=slice_over)


def let_time_pass(service, slices):
    earlier = timedelta(seconds=slices * service.settings.slice_seconds)
    times = schema.experiments.c["served_at", "waiting_since", "boosted_at"]
    with service.database.write() as connection:
        for id, *values in connection.execute(sa.select(schema.experiments.c.id, *times)).all():
            moved = {c.name: at and at - earlier for c, at in zip(times, values, strict=True)}
            connection.execute(schema.experiments.update().filter_by(id=id), moved)


def test_a_thousand_experiments_delay_anothers_first_by_one_slice(service):
    copy_experiment(service, queue(service, "ann", priority=1000), 999)
    held = claim(service)
    first = queue(service, "bob")
    assert not stops(service, held)
    assert stops(service, held, slice_over=True) == "wanted"
    leases.release(service, held)
    held = claim(service)
    assert held.experiment_id == first
    # Nor does their priority cut the other's slice short.
    assert not stops(service, held)
    finish(service, held)
    second = queue(service, "bob")
    finish(service, claim(service))
    assert claim(service).experiment_id == second


def test_slots_go_to_people_first_and_then_by_priority(service):
    low, high = queue(service, "ann", 4, -1), queue(service, "ann", 2, 5)
    one, other = queue(service, "bob", 4), queue(service, "bob", 4)
    taken = [claim(service).experiment_id for _ in range(8)]
    assert taken == [high, one, high, other, low, one, low, other]


@on_sqlite
def test_only_as_many_batches_step_aside_as_a_fair_share_needs(service):
    queue(service, "ann", 8)
    held = [claim(service) for _ in range(6)]
    small = queue(service, "bob", 2)
    leaving = [own for own in held if stops(service, own, slice_over=True)]
    assert len(leaving) == 2
    control.cancel(service, small)
    large = queue(service, "bob", 8)
    leaving += [own for own in held[2:] if stops(service, own, slice_over=True)]
    assert len(leaving) == 3
    for own in leaving:
        leases.release(service, own)
        assert claim(service).experiment_id == large
    assert not any(stops(service, own, slice_over=True) for own in held[3:])


@pytest.mark.parametrize("owner", ["ann", "bob"])
def test_urgent_work_takes_a_slot_at_the_next_checkpoint(service, owner):
    queue(service, "ann", 2)
    held, urgent = claim(service), queue(service, owner)
    assert not stops(service, held)
    control.edit(service, urgent, Changes(priority=1))
    assert not leases.reason_to_stop(service, held, "cpu", may_yield=False)
    assert stops(service, held) == "wanted"
    leases.release(service, held)
    held = claim(service)
    assert held.experiment_id == urgent
    assert bool(stops(service, held, slice_over=True)) == (owner == "bob")


def test_low_priority_gets_a_whole_slice_now_and_then(service):
    low, high = queue(service, "ann"), queue(service, "ann", priority=1)
    let_time_pass(service, 100)
    held, served = claim(service), []
    for _ in range(3 * fair_share.BOOST_SLICES + 6):
        served.append(held.experiment_id)
        assert not stops(service, held)
        let_time_pass(service, 1)
        if stops(service, held, slice_over=True):
            leases.release(service, held)
            held = claim(service)
    assert served[0] == high
    assert served.count(low) == 4


@on_sqlite
def test_work_that_a_worker_cannot_take_neither_stops_nor_hides_other_work(service):
    queue(service, "bob", priority=9, device="cuda")
    queue(service, "ann", priority=9, device="cuda")
    plain = queue(service, "ann")
    held = claim(service)
    assert held.experiment_id == plain
    assert not stops(service, held, slice_over=True)


def test_holding_many_cores_costs_nobody_their_turn_at_a_gpu(service):
    queue(service, "ann", 9, device="cpu")
    cores = [claim(service) for _ in range(3)]
    workers.announce(service, "core", **FACTS)
    theirs, hers = (queue(service, owner, 2, device="cuda") for owner in ("bob", "ann"))
    taken = []
    for _ in range(4):
        held = claim(service, "cuda")
        taken.append(held.experiment_id)
        finish(service, cores.pop(0))
        cores.append(claim(service))
        finish(service, held)
    assert taken == [theirs, hers] * 2


def test_a_queued_experiment_says_what_it_waits_behind(service):
    workers.announce(service, "by-hand", **FACTS)
    running, later, last = (queue(service, owner) for owner in ("ann", "bob", "bob"))
    assert experiments.get(service, last).waiting is None
    held = claim(service)
    found = [experiments.get(service, own) for own in (running, later, last)]
    assert [own.waiting for own in found] == [
        None,
        f"behind ann's experiment {running}",
        f"behind ann's experiment {running}, and 1 of bob's that is queued",
    ]
    assert (found[2].behind.running, found[2].behind.queued) == ([running], 1)
    control.edit(service, last, Changes(priority=1))
    assert experiments.get(service, last).behind.queued == 0
    finish(service, held)
    assert experiments.get(service, last).behind is None


def test_a_paused_experiment_saves_waits_and_goes_on(service):
    experiment = queue(service, "ann", 2)
    held = claim(service)
    control.pause(service, experiment)
    assert leases.reason_to_stop(service, held, "cpu", may_yield=False) == "paused"
    leases.release(service, advance(service, held, [1]))
    assert claim(service) is None
    assert workers.page(service, PageQuery()).queues == []
    with pytest.raises(Conflict, match="it is paused"):
        control.retry(service, experiment)
    with pytest.raises(Conflict, match="has not ended"):
        control.delete(service, experiment, if_ended=True)
    paused = experiments.get(service, experiment)
    assert (paused.state, paused.waiting, paused.progress.queued) == ("paused", None, 12)
    assert experiments.get(service, experiment).seconds == paused.seconds > 0
    control.resume(service, experiment)
    held = claim(service)
    assert service.store.read(held.checkpoint) == b"after 1"
    finish(service, held, [2, 3])
    drain(service)
    assert_whole(service, experiment)
    for step in (control.pause, control.resume):
        with pytest.raises(Conflict, match="it is succeeded"):
            step(service, experiment)


@on_sqlite
def test_times_leave_out_the_wait_before_a_retry(service):
    experiment = queue(service, "ann")
    held = advance(service, claim(service), [1])
    leases.renew(service, held, None, 8)
    with service.database.write() as connection:
        earlier = dict.fromkeys(("started_at", "running_since"), now(connection))
        earlier["started_at"] -= timedelta(hours=1)
        earlier["running_since"] -= timedelta(seconds=8)
        connection.execute(schema.experiments.update(), earlier)
    control.cancel(service, experiment)
    control.retry(service, experiment)
    held = claim(service)
    assert held.seconds == held.earlier_seconds == 8
    leases.renew(service, held, 0.6, held.seconds + 1)
    found = experiments.get(service, experiment)
    assert found.progress.seconds_left == pytest.approx(6)
    assert 8 < found.seconds < 60


def assert_in_step(service):
    """What the queue keeps about each experiment is what its batches say."""
    with service.database.read() as connection:
        states = Counter(connection.execute(sa.select(*schema.batches.c["experiment_id", "state"])))
        for row in connection.execute(schema.experiments.select()):
            queued, running = (states[row.id, state] for state in placement.ACTIVE)
            assert (row.slots, bool(row.running_since)) == (running, running > 0)
            assert bool(row.queue) == (queued > 0 and row.state != "paused")
            assert bool(row.waiting_since) == bool(row.queue and not running)
            assert (row.state in placement.UNENDED) == (queued + running > 0)


def test_any_order_of_steering_keeps_the_queue_in_step_and_every_run_whole(service):
    chance = random.Random(service.database.is_sqlite)
    every = [queue(service, owner, 2) for owner in ("ann", "ann", "bob")]
    holders = []
    steps = [
        *[lambda _: holders.extend(filter(None, [claim(service)]))] * 4,
        lambda id: control.pause(service, id),
        *[lambda id: control.resume(service, id)] * 2,
        lambda id: control.edit(service, id, Changes(priority=chance.randint(-1, 1))),
        lambda id: (
            control.cancel(service, id),
            assert_in_step(service),
            control.retry(service, id),
        ),
        lambda _: leases.release(service, holders.pop()),
        lambda _: leases.report_failure(service, holders.pop(), "mishap", raised=True),
        lambda _: finish(service, holders.pop()),
        lambda _: expire_leases(service),
    ]
    for step in chance.choices(steps, k=80):
        with contextlib.suppress(LostClaim, Conflict, IndexError):
            step(chance.choice(every))
        assert_in_step(service)
    for experiment in every:
        control.cancel(service, experiment)
        with contextlib.suppress(Conflict):
            control.retry(service, experiment)
    drain(service)
    assert_in_step(service)
    for experiment in every:
        assert_whole(service, experiment)
