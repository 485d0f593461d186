"""docker-compose.yml, as Compose reads it. No container engine is needed."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.backends import Postgres, Redis, program
from tests.cluster.rig import SHORT
from tests.servers import FTML, Process, Server, environment, free_port
from tests.test_docs import blocks

FILE = Path(__file__).parents[2] / "docker-compose.yml"
SECRETS = {
    "POSTGRES_PASSWORD": "0f1e2d3c4b5a6978",
    "REDIS_PASSWORD": "8796a5b4c3d2e1f0",
    "FTML_TOKEN": "00112233445566778899",
}


def compose():
    plugins = [f"usr/{place}/docker/cli-plugins/docker-compose" for place in ("lib", "libexec")]
    return program("docker-compose", *plugins)


def compose_config(folder, secrets):
    shutil.copy(FILE, folder)
    command = [compose(), "--profile", "gpu", "config", "--format=json"]
    env = {"HOME": str(folder)} | secrets
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)


@pytest.fixture
def services(tmp_path):
    done = compose_config(tmp_path, SECRETS)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["services"]


@pytest.mark.parametrize("missing", SECRETS)
def test_no_secret_has_a_default(tmp_path, missing):
    done = compose_config(tmp_path, SECRETS | {missing: ""})
    assert (done.returncode != 0, missing in done.stderr) == (True, True)


def test_only_the_api_is_published_and_only_on_loopback(services):
    ports = {name: service["ports"] for name, service in services.items() if "ports" in service}
    assert [(name, port["host_ip"]) for name in ports for port in ports[name]] == [
        ("api", "127.0.0.1")
    ]
    assert [name for name, s in services.items() if "healthcheck" not in s] == ["migrate"]
    assert services["gpu-worker"]["profiles"] == ["gpu"]


def test_each_step_in_the_docs_keeps_the_last(tmp_path):
    """As written, but each `docker compose up` only shows what it would run."""
    shutil.copy(FILE, tmp_path)
    steps = next(blocks(FILE.parent / "docs" / "deployment.md")).code
    show = f'docker() {{ "{compose()}" config --format=json | tr -d "\\n"; echo; }}'
    env = {"HOME": str(tmp_path), "PATH": os.environ["PATH"]}
    shown = subprocess.check_output(["bash", "-ec", f"{show}\n{steps}"], cwd=tmp_path, env=env)
    states = [json.loads(line)["services"] for line in shown.splitlines()]
    counts = [(state["worker"]["deploy"]["replicas"], "gpu-worker" in state) for state in states]
    assert counts == [(2, False), (16, False), (16, True)]
    assert (tmp_path / ".env").stat().st_mode & 0o777 == 0o600


def test_settings_in_the_env_file_reach_every_ftml_container(tmp_path):
    settings = {
        "FTML_THREADS": "4",
        "FTML_STORE_URL": "s3://bucket/ftml",
        "AWS_REGION": "eu-west-1",
    }
    lines = (f"{name}={value}\n" for name, value in (SECRETS | settings).items())
    (tmp_path / ".env").write_text("".join(lines) + "FTML_HOME=/home/me/ftml\n")
    services = json.loads(compose_config(tmp_path, {}).stdout)["services"]
    for name in ("migrate", "api", "worker", "gpu-worker"):
        given = services[name]["environment"]
        assert given.items() >= (settings | {"FTML_HOME": "/var/lib/ftml"}).items()
        assert given["FTML_TOKEN"] == (SECRETS["FTML_TOKEN"] if name == "api" else "")


def test_only_the_gpu_worker_is_built_with_cuda(services):
    built = {name: s["build"].get("args") for name, s in services.items() if "build" in s}
    assert {name: args for name, args in built.items() if args} == {
        "gpu-worker": {"DEVICE": "cuda"}
    }


def test_its_own_commands_and_settings_run_an_experiment(services, tmp_path):
    """Only addresses and folders are replaced, by free loopback ports and a temporary folder."""
    database = services["postgres"]["environment"]
    with contextlib.ExitStack() as stack:
        postgres = stack.enter_context(
            Postgres(database["POSTGRES_USER"], database["POSTGRES_PASSWORD"])
        )
        postgres.new_database(database["POSTGRES_DB"])
        redis = stack.enter_context(Redis(tmp_path, services["redis"]["command"][1:]))
        port = free_port()
        places = {
            "postgres:5432": f"127.0.0.1:{postgres.port}",
            "redis:6379": f"127.0.0.1:{redis.port}",
            "/var/lib/ftml": str(tmp_path),
            "0.0.0.0": "127.0.0.1",
            '"8000"': f'"{port}"',
            ":8000/": f":{port}/",
            '"python"': json.dumps(sys.executable),
            '["ftml"': f"[{json.dumps(FTML)}",
        }

        def local(name):
            text = json.dumps(services[name])
            for place, replacement in places.items():
                text = text.replace(place, replacement)
            service = json.loads(text)
            env = environment(tmp_path / name, no_proxy="127.0.0.1", **service["environment"])
            return service["command"], env, service.get("healthcheck", {"test": []})["test"][1:]

        def passes(command, env):
            return subprocess.run(command, env=env, capture_output=True).returncode == 0

        assert passes(*local("migrate")[:2])
        command, worker_env, worker_check = local("worker")
        assert not passes(worker_check, worker_env)
        stack.enter_context(Process(command, worker_env, tmp_path / "worker.log"))
        command, api_env, api_check = local("api")
        api = stack.enter_context(Server(api_env, port=port, command=command))
        api.run(SHORT)
        api.await_workers(1)
        assert passes(api_check, api_env)
        assert passes(worker_check, worker_env)
        assert api.http.get("/v1/runs", headers={"Authorization": ""}).status_code == 401
