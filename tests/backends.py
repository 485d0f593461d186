"""Throwaway Postgres, Redis and S3 servers on free loopback ports."""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import psycopg
import pytest

from tests.servers import Process, environment, free_port, until


def program(name, *patterns):
    """The path of a program. Without it the test is skipped, or in CI fails."""
    beside = [str(path) for pattern in patterns for path in sorted(Path("/").glob(pattern))]
    found = shutil.which(name) or next(reversed(beside), None)
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    return found


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Postgres:
    """Run as the user `postgres` when the tests run as root, which Postgres refuses."""

    def __init__(self, user="ftml", password=None):
        self._bin = Path(program("initdb", "usr/lib/postgresql/*/bin/initdb")).resolve().parent
        self._folder = Path(tempfile.mkdtemp(prefix="ftml-postgres-"))
        self._as = {"cwd": self._folder}
        if os.geteuid() == 0:
            shutil.chown(self._folder, "postgres")
            self._as["user"] = "postgres"
        self.port, self.password = free_port(), password or secrets.token_hex(8)
        self._base = f"postgresql://{user}:{self.password}@127.0.0.1:{self.port}"
        (self._folder / "password").write_text(self.password)
        options = ["-D", "data", "-U", user, "-A", "password", "--pwfile=password", "-E", "UTF8"]
        subprocess.run(
            [self._bin / "initdb", *options, "--no-sync", "--no-locale"],
            check=True,
            capture_output=True,
            **self._as,
        )
        self.start()

    def start(self):
        options = ["-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        self._process = Process(
            [self._bin / "postgres", *options], None, self._folder / "log", **self._as
        )
        self._process.await_start(self._answers)

    def _answers(self):
        try:
            psycopg.connect(f"{self._base}/postgres").close()
        except psycopg.OperationalError:
            return False
        return True

    def crash(self):
        """Stop with no checkpoint, so that the next start recovers from the log."""
        self._process.popen.send_signal(signal.SIGQUIT)
        self._process.popen.wait()

    def new_database(self, name=None):
        name = name or f"test_{secrets.token_hex(4)}"
        with psycopg.connect(f"{self._base}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{self._base}/{name}"

    def new_schema(self):
        """As empty as a new database, and much quicker to make and to remove."""
        name = f"test_{secrets.token_hex(4)}"
        with psycopg.connect(f"{self._base}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE SCHEMA {name}")
        return f"{self._base}/postgres?options=-csearch_path%3D{name}"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.crash()
        shutil.rmtree(self._folder)


class Redis:
    """It saves nothing, so each start is an empty one."""

    def __init__(self, folder, arguments=None):
        self.port, self.password = free_port(), secrets.token_hex(8)
        self.url = f"redis://:{self.password}@127.0.0.1:{self.port}/0"
        self._folder = Path(folder)
        self._arguments = arguments or ["--save", "", "--requirepass", self.password]
        self.start()

    def start(self):
        place = ["--bind", "127.0.0.1", "--port", str(self.port), "--dir", str(self._folder)]
        command = [program("redis-server"), *self._arguments, *place]
        self.process = Process(command, None, self._folder / "redis.log")
        self.process.await_start(lambda: listens(self.port))

    def crash(self):
        self.process.kill()
        until(lambda: not listens(self.port))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()


class S3(Process):
    """moto's S3 server, with one bucket. `variables` point a process at it and nowhere else."""

    def __init__(self, folder):
        import boto3

        port = free_port()
        endpoint = f"http://127.0.0.1:{port}"
        self.variables = {
            "FTML_STORE_URL": "s3://bucket/ftml",
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": "dummy",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }
        command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
        super().__init__(command, environment(folder, **self.variables), Path(folder) / "s3.log")
        self.await_start(lambda: listens(port))
        with pytest.MonkeyPatch.context() as patch:
            patch.delenv("AWS_PROFILE", raising=False)
            for name, value in self.variables.items():
                patch.setenv(name, value)
            self._client = boto3.Session().client("s3", endpoint_url=endpoint)
        self._client.create_bucket(Bucket="bucket")

    def files(self):
        listing = self._client.list_objects_v2(Bucket="bucket").get("Contents", [])
        return [item["Key"].removeprefix("ftml/") for item in listing]


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as started:
        yield started
