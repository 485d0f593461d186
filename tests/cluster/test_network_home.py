"""Hosts that share a home. Each is a FUSE mount of one folder, with its own locks and memory."""

import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from ftml.errors import InputError
from ftml.service import experiments
from ftml.service.context import open_service
from ftml.service.queries import ExperimentQuery
from ftml.service.settings import Settings
from ftml.service.submission import submit
from tests.backends import network_mount
from tests.servers import environment
from tests.service.scenes import drain, spec

# It adds a row for each line of input. After "stall" it waits in the transaction for another line,
# and then writes many pages before it next looks at its lease. After "cut" the disk gives errors
# until the next line, as a soft mount does while its server is out of reach.
WRITER = """
import errno, os, sys, time
from ftml.service.context import open_service
database = open_service().database
def fail(path):
    raise OSError(errno.EIO, "Input/output error")
for line in sys.stdin:
    if line == "cut\\n":
        touch, os.utime = os.utime, fail
        print("cut off", flush=True)
        line, os.utime = input(), touch
    with database.write() as connection:
        add = lambda name: connection.exec_driver_sql("INSERT INTO counters VALUES (?, 1)", (name,))
        add(line.strip())
        if line == "stall\\n":
            renew = database.file.host_lock.renew
            database.file.host_lock.renew = lambda: time.sleep(0.5) or renew()
            print("stalled", flush=True)
            input()
            connection.exec_driver_sql("PRAGMA cache_size = 1")
            for index in range(300):
                add(f"{index}" + "." * 9000)
    print("written", flush=True)
"""


@pytest.fixture
def homes(tmp_path):
    (tmp_path / "disk").mkdir()
    with (
        network_mount(tmp_path / "disk", tmp_path / "a") as first,
        network_mount(tmp_path / "disk", tmp_path / "b") as second,
    ):
        yield first / "home", second / "home"


def writer(home):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    env = environment(home, FTML_LEASE_SECONDS=1)
    return subprocess.Popen([sys.executable, "-c", WRITER], env=env, text=True, **pipes)


def tell(process, line):
    print(line, file=process.stdin, flush=True)
    return process.stdout.readline().strip()


def written(tmp_path):
    with closing(sqlite3.connect(tmp_path / "disk/home/ftml.sqlite")) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        return {name for (name,) in database.execute("SELECT name FROM counters WHERE value = 1")}


def test_a_second_host_is_refused_until_the_first_has_left(homes, tmp_path):
    with writer(homes[0]) as first, writer(homes[0]) as neighbour:
        assert tell(first, "one") == tell(neighbour, "two") == "written"
        first.stdin.close()
        first.wait()
        with pytest.raises(InputError, match=f"FTML_HOME: .* in use on {os.uname().nodename}"):
            open_service(Settings(home=homes[1]))
        assert tell(neighbour, "three") == "written"
    assert not list(tmp_path.glob("disk/home/*-hosts/*"))
    with writer(homes[1]) as second:
        assert tell(second, "four") == "written"
    assert written(tmp_path) == {"one", "two", "three", "four"}


def test_of_two_hosts_that_start_together_only_one_writes(homes, tmp_path):
    with writer(homes[0]) as first, writer(homes[1]) as second:
        answers = {"one": tell(first, "one"), "two": tell(second, "two")}
    assert sorted(answers.values()) == ["", "written"]
    assert written(tmp_path) == {name for name, answer in answers.items() if answer}


def test_a_silent_host_loses_the_home_and_can_spoil_nothing_if_it_wakes(homes, tmp_path):
    with writer(homes[0]) as frozen:
        assert (tell(frozen, "one"), tell(frozen, "stall")) == ("written", "stalled")
        frozen.send_signal(signal.SIGSTOP)
        with writer(homes[1]) as second:
            try:
                assert tell(second, "two") == "written"
                print(file=frozen.stdin, flush=True)
            finally:
                frozen.send_signal(signal.SIGCONT)
            assert frozen.wait() == 1
            assert "another host took" in frozen.stderr.read()
            assert tell(second, "three") == "written"
    assert written(tmp_path) == {"one", "two", "three"}


def test_a_host_whose_disk_gave_errors_stops_if_it_has_lost_the_home(homes, tmp_path):
    with writer(homes[0]) as cut_off:
        assert (tell(cut_off, "one"), tell(cut_off, "cut")) == ("written", "cut off")
        with writer(homes[1]) as second:
            assert tell(second, "two") == "written"
            assert tell(cut_off, "mended") == ""
            assert "another host took" in cut_off.stderr.read()
            second.stdin.close()
            assert "Waiting up to 4 s" in second.stderr.read()
    assert written(tmp_path) == {"one", "two"}


@pytest.mark.parametrize("is_new", [True, False])
def test_a_lone_host_works_on_a_disk_that_cannot_share_memory(tmp_path, is_new):
    (tmp_path / "disk").mkdir()
    if not is_new:
        with writer(tmp_path / "disk/home") as earlier:
            assert tell(earlier, "one") == "written"
    with network_mount(tmp_path / "disk", tmp_path / "a", "-o", "direct_io") as mount:
        service = open_service(Settings(home=mount / "home"))
        submit(service, spec())
        service.broker.check()
        drain(service)
        assert experiments.page(service, ExperimentQuery()).items[0].state == "succeeded"
        service.database.engine.dispose()
    assert written(tmp_path) == (set() if is_new else {"one"})
