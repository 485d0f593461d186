"""The stack that needs no settings: SQLite, the embedded broker and supervised workers."""

import json
import subprocess

import psutil

from ftml.service.context import Service
from ftml.service.settings import Settings
from tests.cluster.rig import LONG, SHORT, assert_same, await_checkpoint, batches
from tests.servers import FTML, environment, is_gone, start_server, until


def test_the_stack_is_killed_and_started_again(tmp_path):
    """The lease is an hour long: on one machine, a death is noticed without waiting for it."""
    variables = {"FTML_CHECKPOINT_SECONDS": 0.1, "FTML_LEASE_SECONDS": 3600}
    with start_server(tmp_path, **variables) as first:
        service = Service(Settings(home=first.home))
        experiment = first.submit(LONG)
        await_checkpoint(service, experiment)
        family = first.descendants()
        for process in family:
            process.suspend()
        first.kill()
        for process in family:
            process.kill()
    with start_server(tmp_path, **variables) as second:
        assert_same(second, experiment, second.run(LONG))
        assert batches(service, experiment)[0].attempt == 2

        (worker,) = second.items("/v1/workers")
        psutil.Process(worker["pid"]).kill()
        second.run(SHORT)

        family = second.descendants()
        second.kill()
        until(lambda: all(map(is_gone, family)))


def test_two_commands_share_a_new_home(tmp_path):
    (tmp_path / "spec.json").write_text(json.dumps(SHORT))
    env = environment(tmp_path / "home", CELERY_BROKER_URL="memory://")
    command = [FTML, "run", "spec.json", "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    both = [subprocess.Popen(command, env=env, cwd=tmp_path, **pipes) for _ in range(2)]
    for process in both:
        output, errors = process.communicate(timeout=200)
        assert process.returncode == 0, errors
        assert {item["n"] for item in json.loads(output)["items"]} == {4}
        assert "Traceback" not in errors


def test_a_worker_refuses_a_device_that_is_not_there(tmp_path):
    command = [FTML, "worker", "--device", "cuda:99"]
    done = subprocess.run(command, env=environment(tmp_path), capture_output=True, text=True)
    assert (done.returncode, "cannot use cuda:99" in done.stderr) == (1, True), done.stderr
