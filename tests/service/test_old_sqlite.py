"""SQLite 3.34, which RHEL 9 has. FTML_TEST_SQLITE may name a folder with its libsqlite3.so.0."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.servers import environment

ROOT = Path(__file__).parents[2]
NEWER = re.compile(
    r"\.returning\(|\bRETURNING\b|\bMATERIALIZED\b|DROP COLUMN|drop_column|->>|\bSTRICT\b"
    r"|(RIGHT|FULL) (OUTER )?JOIN|full=True|IS (NOT )?DISTINCT FROM|unixepoch|octet_length"
)
LIFE = """
import os, sys, tarfile
sys.setdlopenflags(os.RTLD_LAZY)  # Python may name functions that only a newer library has.
import sqlite3
sys.setdlopenflags(os.RTLD_NOW)
from pathlib import Path
from ftml.data.datasets import ReadOptions
from ftml.service import context, control, datasets, submission
from ftml.service.queue import leases
from tests.service import scenes

assert sqlite3.sqlite_version_info[:2] == (3, 34), sqlite3.sqlite_version
tarfile.open("tests/upgrade/cd58f6e/sqlite/home.tar.xz").extractall(sys.argv[1], filter="data")
service = context.open_service()
experiment = submission.submit(service, scenes.spec(sweep={"data.samples_per_task": [2, 3]}))
service.broker.wake("cpu")
with service.broker.celery.connection_for_read() as broker:
    assert [bool(broker.default_channel.basic_get("ftml.cpu")) for _ in "12"] == [True, False]
leases.report_failure(service, scenes.claim(service), "split it", raised=True)
scenes.drain(service)
scenes.assert_whole(service, experiment)
control.delete(service, experiment)
datasets.add(service, "few", [Path("tests/upgrade/cd58f6e/few.csv")], ReadOptions())
datasets.delete(service, "few")
"""


def test_no_statement_needs_a_newer_sqlite():
    folders = ("ftml/service", "api", "worker", "migrations")
    sources = (path for folder in folders for path in (ROOT / folder).rglob("*.py"))
    assert [path.name for path in sources if NEWER.search(path.read_text())] == []


def test_the_real_library_upgrades_a_home_and_runs_an_experiment(tmp_path):
    if not (library := os.environ.get("FTML_TEST_SQLITE")):
        pytest.skip("FTML_TEST_SQLITE does not name a folder with SQLite 3.34")
    env = environment(tmp_path / "home", LD_PRELOAD=Path(library, "libsqlite3.so.0").resolve())
    subprocess.run([sys.executable, "-c", LIFE, tmp_path], env=env, cwd=ROOT, check=True)
