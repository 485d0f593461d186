"""Parts die, and every run still finishes once, with the curves of an unbroken run."""

import contextlib
import json
import resource
import shutil
import signal
import subprocess

import psutil
import pytest

from tests.backends import SmallDisk
from tests.cluster.rig import (
    ENDLESS,
    LONG,
    SHORT,
    assert_same,
    await_checkpoint,
    batches,
    child_of,
    damage,
)
from tests.servers import FINISHED, FTML, Server, is_gone, until


@pytest.fixture
def busy(cluster):
    """An experiment that has saved once, and the worker that is on it."""
    experiment = cluster.api.submit(LONG)
    return experiment, cluster.holder(await_checkpoint(cluster.service, experiment))


def assert_resumed(cluster, experiment):
    assert_same(cluster.api, experiment, cluster.long)
    (batch,) = batches(cluster.service, experiment)
    assert batch.attempt > 1


def test_a_worker_is_killed(cluster, busy):
    experiment, worker = busy
    child = child_of(worker)
    worker.kill()
    until(lambda: is_gone(child))
    assert_resumed(cluster, experiment)


def test_a_workers_child_is_killed(cluster, busy):
    experiment, worker = busy
    child_of(worker).kill()
    assert_resumed(cluster, experiment)
    assert worker.popen.poll() is None


def test_a_worker_is_frozen_past_its_lease_and_then_woken(cluster, busy):
    experiment, worker = busy
    worker.popen.send_signal(signal.SIGSTOP)
    try:
        until(lambda: batches(cluster.service, experiment)[0].attempt > 1)
    finally:
        worker.popen.send_signal(signal.SIGCONT)
    assert_resumed(cluster, experiment)
    cluster.mend(workers=2)
    assert worker in cluster.workers
    assert_same(cluster.api, experiment, cluster.long)


def test_sigterm_saves_and_hands_the_batch_back(cluster, busy):
    experiment, worker = busy
    before, child = cluster.events(), child_of(worker)
    child.terminate()
    child.send_signal(signal.SIGUSR1)
    worker.popen.terminate()
    assert worker.popen.wait() == 0
    assert is_gone(child)
    assert_resumed(cluster, experiment)
    assert cluster.events() == before


def test_a_pause_saves_and_frees_the_worker(cluster, busy):
    experiment, before = busy[0], cluster.events()
    url = f"/v1/experiments/{experiment}"
    assert cluster.api.http.post(f"{url}/pause").json()["state"] == "paused"
    until(lambda: batches(cluster.service, experiment)[0].state == "queued")
    paused = cluster.mend(workers=2).api.status(experiment)
    assert_same(cluster.api, cluster.api.submit(SHORT), cluster.short)
    assert cluster.api.status(experiment) == paused
    assert 0 < paused["progress"]["fraction"] < 1
    cluster.api.http.post(f"{url}/resume")
    assert_resumed(cluster, experiment)
    assert cluster.events() == before


def test_redis_is_restarted_empty(cluster):
    """The workers are stopped while the messages arrive, so that the restart takes them all."""
    for worker in cluster.workers:
        worker.popen.send_signal(signal.SIGSTOP)
    try:
        cluster.redis.crash()
        cluster.redis.start()
        experiment = cluster.api.submit(SHORT)
        cluster.redis.crash()
        cluster.redis.start()
    finally:
        for worker in cluster.workers:
            worker.popen.send_signal(signal.SIGCONT)
    assert_same(cluster.api, experiment, cluster.short)


def test_redis_is_down_at_submission(cluster):
    cluster.redis.crash()
    try:
        experiment = cluster.api.submit(SHORT)
        readiness = cluster.api.http.get("/readyz")
        assert (readiness.status_code, readiness.json()["checks"]["database"]) == (503, "ok")
        assert readiness.json()["checks"]["broker"] != "ok"
    finally:
        cluster.redis.start()
    assert_same(cluster.api, experiment, cluster.short)
    assert cluster.api.get("/readyz")["ready"]


def test_postgres_is_restarted(cluster, busy):
    experiment, _ = busy
    cluster.postgres.crash()
    try:
        assert cluster.api.http.get(f"/v1/experiments/{experiment}").status_code == 503
        assert cluster.api.http.get("/readyz").status_code == 503
        assert cluster.api.http.get("/healthz").status_code == 200
        until(lambda: "does not answer" in (cluster.folder / "workers.log").read_text())
    finally:
        cluster.postgres.start()
    assert_same(cluster.api, experiment, cluster.long)
    assert all(worker.popen.poll() is None for worker in cluster.workers)


def test_the_store_is_out_of_use_for_a_while(cluster):
    """A file stands where the store's folder should be."""
    folder, log = cluster.folder / "home/store/experiments", cluster.folder / "workers.log"
    before, aside = cluster.events(), folder.rename(folder.with_name("aside"))
    folder.touch()
    try:
        experiment = cluster.api.submit(SHORT)
        until(lambda: log.read_text().count("cannot use the store") > 4)
    finally:
        folder.unlink()
        aside.rename(folder)
    assert_same(cluster.api, experiment, cluster.short)
    assert cluster.events() == before


def assert_held_up(cluster, part, state):
    """Submit an experiment that cannot go on, and see that it and /readyz say why."""
    experiment = cluster.api.submit(SHORT)
    until(lambda: cluster.api.status(experiment)["waiting"] == f"the {part} {state}", 30)
    readiness = cluster.api.http.get("/readyz")
    assert (readiness.status_code, readiness.json()["checks"][part]) == (503, state)
    return experiment


@pytest.mark.parametrize("state", ["is full", "is read-only"])
def test_a_store_that_takes_no_more_is_named_and_waited_for(cluster, tmp_path, state):
    store = cluster.folder / "home/store"
    shutil.copytree(store / "stores", tmp_path / "stores")
    with SmallDisk(store, megabytes=4) as disk:
        shutil.copytree(tmp_path / "stores", store / "stores")
        disk.fill() if state == "is full" else disk.make_read_only()
        experiment = assert_held_up(cluster, "store", state)
        disk.mend()
        assert_same(cluster.api, experiment, cluster.short)
        assert cluster.api.get("/readyz")["ready"]


@pytest.mark.parametrize("state", ["is full", "is read-only"])
def test_a_redis_that_takes_no_more_is_named_and_waited_for(cluster, state):
    if state == "is full":
        cluster.redis.command("CONFIG", "SET", "maxmemory", 1)
    else:
        cluster.redis.command("REPLICAOF", "127.0.0.1", cluster.redis.port)
    try:
        experiment = assert_held_up(cluster, "broker", state)
    finally:
        cluster.redis.command("CONFIG", "SET", "maxmemory", 0)
        cluster.redis.command("REPLICAOF", "NO", "ONE")
    assert_same(cluster.api, experiment, cluster.short)
    assert cluster.api.get("/readyz")["ready"]


def test_the_api_is_killed_between_commit_and_publish(cluster):
    """Redis is frozen and then killed, so nothing that the API tried to send ever arrives."""
    cluster.redis.process.popen.send_signal(signal.SIGSTOP)
    try:
        experiment = cluster.api.submit(SHORT)
        cluster.api.kill()
    finally:
        cluster.redis.crash()
        cluster.redis.start()
    until(lambda: {batch.state for batch in batches(cluster.service, experiment)} == {"done"})
    assert_same(cluster.mend(workers=2).api, experiment, cluster.short)


def test_messages_are_delivered_twice(cluster):
    experiment = cluster.api.submit(LONG)
    for _ in range(2):
        cluster.service.broker.wake("cpu", times=5)
        await_checkpoint(cluster.service, experiment)
    assert_same(cluster.api, experiment, cluster.long)
    assert [batch.attempt for batch in batches(cluster.service, experiment)] == [1]


def test_a_batch_that_always_crashes_fails_and_the_rest_finish(cluster):
    sweep = {"data.synthetic.tasks": [20, 100_000, 30]}
    experiment = cluster.api.submit(SHORT | {"methods": ["fal"], "seeds": 1, "sweep": sweep})
    struck = set()
    while cluster.api.status(experiment)["state"] not in FINISHED:
        doomed = batches(cluster.service, experiment)[1]
        if doomed.state == "running" and doomed.attempt not in struck:
            struck.add(doomed.attempt)
            child_of(cluster.holder(doomed)).kill()
    runs = cluster.api.items(f"/v1/experiments/{experiment}/runs")
    assert [run["state"] for run in runs] == ["succeeded", "failed", "succeeded"]
    assert "signal 9" in runs[1]["error"]
    assert "attempt 3 of 3" in runs[1]["error"]


def test_a_damaged_checkpoint_costs_only_time(cluster, busy):
    """Its header stays whole, so only a checksum can tell."""
    experiment, _ = busy
    before = cluster.events()
    cluster.api.http.post(f"/v1/experiments/{experiment}/cancel")
    damage(cluster.folder / "home/store" / batches(cluster.service, experiment)[0].checkpoint)
    cluster.api.http.post(f"/v1/experiments/{experiment}/retry")
    assert_same(cluster.api, experiment, cluster.long)
    assert cluster.events() == before | {"restarts": before["restarts"] + 1}


def test_a_batch_that_runs_out_of_memory_is_split(cluster):
    data = {"synthetic": {"tasks": 300, "features": 100}, "samples_per_task": 16}
    document = SHORT | {"data": data, "methods": ["strawman"], "seeds": 32}
    before = cluster.events()["splits"]
    children = [child_of(worker) for worker in cluster.workers]
    unlimited = children[0].rlimit(resource.RLIMIT_DATA)
    for child in children:
        child.rlimit(resource.RLIMIT_DATA, (child.memory_info().data + 60 * 10**6, unlimited[1]))
    try:
        experiment = cluster.api.run(document)
    finally:
        for child in children:
            with contextlib.suppress(psutil.NoSuchProcess):
                child.rlimit(resource.RLIMIT_DATA, unlimited)
    assert cluster.events()["splits"] > before
    assert_same(cluster.api, experiment, cluster.api.run(document))


@pytest.mark.parametrize("frozen", [False, True], ids=["obedient", "frozen"])
def test_cancel_frees_the_slot(cluster, frozen):
    experiment = cluster.api.submit(ENDLESS)
    worker = cluster.holder(await_checkpoint(cluster.service, experiment))
    child = child_of(worker)
    if frozen:
        child.suspend()
    cluster.api.http.post(f"/v1/experiments/{experiment}/cancel")

    def let_go():
        lines = (cluster.folder / "workers.log").read_text().splitlines()
        records = [json.loads(line) for line in lines if experiment in line]
        return any("cancelled" in record["event"] for record in records)

    until(let_go)
    assert is_gone(child) or not frozen
    assert cluster.api.items(f"/v1/experiments/{experiment}/curves")[0]["partial"]


def test_a_small_experiment_gets_a_turn_while_endless_ones_hold_every_slot(cluster):
    endless = [cluster.api.submit(ENDLESS) for _ in cluster.workers]
    for experiment in endless:
        await_checkpoint(cluster.service, experiment)
    assert_same(cluster.api, cluster.api.submit(SHORT), cluster.short)
    assert {cluster.api.status(experiment)["state"] for experiment in endless} == {"running"}


def test_urgent_work_overtakes_endless_work_that_holds_every_slot(cluster):
    endless = cluster.api.submit(ENDLESS | {"seeds": 2, "priority": -1})
    until(lambda: all(w["state"] == "busy" for w in cluster.api.items("/v1/workers")))
    assert_same(cluster.api, cluster.api.submit(SHORT), cluster.short)
    log = [entry["text"] for entry in cluster.api.items(f"/v1/experiments/{endless}/logs")]
    assert "steps aside, since it is another experiment's turn" in log


def test_a_second_api_process_serves_the_same_experiments(cluster):
    with Server(cluster.env) as second:
        assert_same(cluster.api, second.submit(SHORT), cluster.short)


def test_results_do_not_depend_on_the_number_of_workers(cluster):
    data = {"synthetic": {"tasks": 200, "features": 50}, "samples_per_task": 16}
    document = SHORT | {"data": data, "seeds": 16}
    shared = cluster.api.run(document)
    alone = cluster.mend(workers=1).api.run(document)
    assert len(batches(cluster.service, shared)) > len(batches(cluster.service, alone))
    assert_same(cluster.api, shared, alone)


def test_the_time_limit_stops_a_batch_and_retry_goes_on(cluster):
    cluster.mend(workers=0)
    limited = cluster.start_worker(FTML_TIME_LIMIT_SECONDS=0.1)
    stopped = cluster.api.wait(cluster.api.submit(LONG))
    limited.stop()
    assert (stopped["state"], "time limit of 0.1 s" in stopped["error"]) == ("failed", True)
    cluster.mend(workers=2).api.http.post(f"/v1/experiments/{stopped['id']}/retry")
    assert_resumed(cluster, stopped["id"])


def test_a_worker_does_what_is_queued_and_leaves_when_idle(cluster):
    experiment = cluster.mend(workers=0).api.submit(SHORT)
    command = [FTML, "worker", "--device=cpu", "--exit-when-idle=0"]
    assert subprocess.run(command, env=cluster.env, timeout=100).returncode == 0
    assert cluster.api.status(experiment)["state"] == "succeeded"
    assert cluster.api.items("/v1/workers") == []
