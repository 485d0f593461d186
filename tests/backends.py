"""Throwaway Postgres, PgBouncer, Redis and S3 servers on free loopback ports, and disks."""

import contextlib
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
import redis
import sqlalchemy as sa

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

    def new_database(self, name=None, options=""):
        name = name or f"test_{secrets.token_hex(4)}"
        with psycopg.connect(f"{self._base}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} {options}")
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


class PgBouncer(Process):
    """In transaction mode, before one database. `url` leads through it."""

    def __init__(self, database_url, pool_size):
        binary, port = program("pgbouncer", "usr/sbin/pgbouncer"), free_port()
        target = sa.make_url(database_url)
        self._folder = Path(tempfile.mkdtemp(prefix="ftml-pgbouncer-"))
        (self._folder / "users").write_text(f'"{target.username}" "{target.password}"\n')
        (self._folder / "ini").write_text(
            f"[databases]\n* = host={target.host} port={target.port}\n[pgbouncer]\n"
            f"listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = md5\nauth_file = users\npool_mode = transaction\n"
            f"max_client_conn = 1000\ndefault_pool_size = {pool_size}\n"
        )
        options = {"cwd": self._folder}
        if os.geteuid() == 0:
            shutil.chown(self._folder, "postgres")
            options["user"] = "postgres"
        super().__init__([binary, "ini"], None, self._folder / "log", **options)
        self.url = target.set(port=port).render_as_string(hide_password=False)
        self.await_start(lambda: listens(port))

    def stop(self):
        self.kill()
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

    def command(self, *words):
        with redis.Redis.from_url(self.url) as client:
            return client.execute_command(*words)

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


@contextlib.contextmanager
def mounted(command, folder):
    """`folder`, with what the command mounts on it. The test is skipped where that is forbidden."""
    folder.mkdir(parents=True, exist_ok=True)
    done = subprocess.run([*command, folder], capture_output=True, text=True)
    if done.returncode:
        pytest.skip(f"cannot mount here: {done.stderr.strip()}")
    try:
        yield folder
    finally:
        leave = ["umount", "-l"] if os.geteuid() == 0 else ["fusermount", "-uz"]
        subprocess.run([*leave, folder], check=True)


def network_mount(source, folder, *options):
    """Like another host's view of a network disk: it shares neither locks nor memory."""
    return mounted([program("bindfs"), "--no-allow-other", *options, source], folder)


class SmallDisk(contextlib.ExitStack):
    """A real file system of its own, which can fill up or turn read-only."""

    def __init__(self, folder, megabytes):
        super().__init__()
        command = ["mount", "-t", "tmpfs", "-o", f"size={megabytes}m,mode=755", "tmpfs"]
        self.folder = self.enter_context(mounted(command, folder))

    def fill(self):
        with contextlib.suppress(OSError), (self.folder / "filler").open("ab", 0) as filler:
            while True:
                filler.write(bytes(2**20))

    def make_read_only(self):
        subprocess.run(["mount", "-o", "remount,ro", self.folder], check=True)

    def mend(self):
        subprocess.run(["mount", "-o", "remount,rw", self.folder], check=True)
        (self.folder / "filler").unlink(missing_ok=True)


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as started:
        yield started
