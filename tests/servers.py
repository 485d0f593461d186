"""Throwaway ftml processes on free loopback ports, for tests and benchmarks."""

import contextlib
import os
import re
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx
import psutil
import pytest

from ftml.service.tokens import home_token

FTML = str(Path(sys.executable).with_name("ftml"))
FINISHED = ("succeeded", "failed", "cancelled")


def until(condition, seconds=120, pause=0.05):
    """Poll until `condition()` is true, and give its value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"not within {seconds} s: {condition}"
        time.sleep(pause)
    return value


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def environment(home, **variables):
    """This process's environment with none of the developer's own ftml or AWS settings."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if name in ("FTML_TEST_DATA", "FTML_CACHE", "FTML_COMPILE_AHEAD")
        or not name.startswith(("FTML_", "AWS_", "FSSPEC_"))
    }
    return inherited | {"FTML_HOME": str(home)} | {k: str(v) for k, v in variables.items()}


class Process:
    """A command with its output in a file. Leaving the block ends it and its descendants."""

    def __init__(self, command, env, log, **options):
        self.log = Path(log)
        self.log.parent.mkdir(parents=True, exist_ok=True)
        with self.log.open("ab") as output:
            self.popen = subprocess.Popen(
                command, env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=output, **options
            )
        self.pid = self.popen.pid

    def descendants(self):
        with contextlib.suppress(psutil.NoSuchProcess):
            if self.popen.poll() is None:
                return psutil.Process(self.pid).children(recursive=True)
        return []

    def await_start(self, condition):
        def started():
            assert self.popen.poll() is None, self.log.read_text()
            with contextlib.suppress(OSError, httpx.TransportError):
                return condition()

        return until(started)

    def kill(self):
        self.popen.kill()
        self.popen.wait()

    def stop(self):
        descendants = self.descendants()
        self.popen.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.popen.wait(20)
        self.kill()
        for process in descendants:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()


class Api:
    """Short ways to talk to a server over plain HTTP."""

    def __init__(self, url, token=None):
        self.url, self.token = url, token
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        self.http = httpx.Client(base_url=url, headers=headers, timeout=120, trust_env=False)

    @classmethod
    def of(cls, service, url):
        """The owner's, for a server in this process."""
        return Api(url, service.settings.token or home_token(service.settings.home))

    def get(self, path, **params):
        response = self.http.get(path, params=params)
        assert response.status_code == 200, response.text
        return response.json()

    def items(self, path, **params):
        """The items of every page."""
        page = self.get(path, **params)
        items = page["items"]
        while page["next_cursor"]:
            page = self.get(path, **params, cursor=page["next_cursor"])
            items += page["items"]
        return items

    def upload(self, name, *paths, **options):
        with contextlib.ExitStack() as stack:
            files = [("file", stack.enter_context(Path(path).open("rb"))) for path in paths]
            response = self.http.post("/v1/datasets", data={"name": name, **options}, files=files)
        assert response.status_code == 201, response.text
        return response.json()

    def submit(self, spec):
        response = self.http.post("/v1/experiments", json=spec)
        assert response.status_code == 202, response.text
        return response.json()["id"]

    def status(self, experiment_id, **params):
        return self.get(f"/v1/experiments/{experiment_id}", **params)

    def wait(self, experiment_id, seconds=200):
        def ended():
            experiment = self.status(experiment_id, wait=10)
            return experiment["state"] in FINISHED and experiment

        return until(ended, seconds, pause=0)

    def run(self, spec):
        experiment = self.wait(self.submit(spec))
        assert experiment["state"] == "succeeded", experiment["error"]
        return experiment["id"]


class Server(Process, Api):
    """`ftml serve`, once it answers and its workers are warm."""

    def __init__(self, env, workers=0, port=None, command=None):
        port = port or free_port()
        command = command or [FTML, "serve", "--port", str(port), "--workers", str(workers)]
        self.home = Path(env["FTML_HOME"])
        Process.__init__(self, command, env, self.home.parent / f"server-{port}.log")
        Api.__init__(self, f"http://127.0.0.1:{port}")
        self.env = env | {"FTML_URL": self.url}
        try:
            self.await_start(lambda: self.http.get("/healthz"))
            self.token = env.get("FTML_TOKEN") or home_token(self.home)
            self.http.headers["Authorization"] = f"Bearer {self.token}"
            self.await_workers(workers)
        except BaseException:
            self.stop()
            raise

    def links(self):
        """The dashboard's and the API reference's, as printed."""

        def printed():
            found = re.findall(
                r"^(?:ftml is serving|Its API .*) at (\S+)$", self.log.read_text(), re.M
            )
            return len(found) >= 2 and found[-2:]

        return until(printed)

    def await_workers(self, count):
        def warm():
            return [worker for worker in self.items("/v1/workers") if worker["state"] != "starting"]

        self.await_start(lambda: len(warm()) >= count)

    def stop(self):
        self.http.close()
        super().stop()


def start_server(folder, workers=1, **variables):
    """A server with warm workers, keeping everything in `folder`. Use it in a `with` block."""
    return Server(environment(Path(folder) / "home", **variables), workers)


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """The default stack on SQLite with one warm worker, shared by all tests."""
    with start_server(tmp_path_factory.mktemp("server")) as started:
        yield started
