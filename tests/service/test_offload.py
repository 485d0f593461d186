"""Heavy requests, against a server whose job has 600 MB."""

import io
import os
import shutil
import signal
import socket
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import polars as pl
import psutil
import pytest

from ftml.service.context import open_service
from ftml.service.settings import Settings
from ftml_api.offload.queues import MAX_OUTSTANDING
from tests.servers import is_gone, start_server, until
from tests.service.scenes import refusal
from tests.staging import Stage, labelled

TABLE = b"task,x,y\na,1,2\nb,3,5\n"


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    folder, scratch = tmp_path_factory.mktemp("heavy"), tmp_path_factory.mktemp("scratch")
    with start_server(folder, workers=0, SLURM_MEM_PER_NODE=600, TMPDIR=scratch) as server:
        service = open_service(Settings(home=server.home))
        server.scratch = scratch
        server.experiment = Stage(service, server.url).play(labelled("a", "b"))
        service.database.engine.dispose()
        yield server


def saved(server):
    """The temporary files of uploads, including deleted ones that the API still holds open."""
    named = [name for _, _, names in os.walk(server.scratch) for name in names]
    for descriptor in Path(f"/proc/{server.pid}/fd").iterdir():
        with suppress(OSError):
            if descriptor.readlink().is_relative_to(server.scratch):
                named.append(descriptor.readlink().name)
    return named


def children(server):
    def is_one(process):
        try:
            return "ftml_api.offload.child" in process.cmdline()
        except psutil.Error:
            return False

    return list(filter(is_one, server.descendants()))


def freeze(server):
    """Stop the waiting processes, so that the next request stays in one."""
    server.get(f"/v1/experiments/{server.experiment}/table")
    frozen = children(server)
    for child in frozen:
        child.suspend()
    return frozen


def thaw(frozen):
    for child in frozen:
        if not is_gone(child):
            child.resume()


def ask(server, path):
    """A connection on which a request has been sent."""
    connection = socket.create_connection(("127.0.0.1", server.http.base_url.port), timeout=60)
    lines = [f"GET /v1/experiments/{server.experiment}{path} HTTP/1.1", "Host: 127.0.0.1"]
    connection.sendall(
        "\r\n".join([*lines, f"Authorization: Bearer {server.token}\r\n\r\n"]).encode()
    )
    return connection


def settle(server):
    """Connections are taken in order, so once a new one is answered the earlier ones are in."""
    for _ in range(3):
        with ask(server, "?wait=0") as connection:
            assert connection.recv(12) == b"HTTP/1.1 200"


@contextmanager
def short_of_room(processes):
    for process in processes:
        process.rlimit(psutil.RLIMIT_FSIZE, (10**6, psutil.RLIM_INFINITY))
    yield
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.rlimit(psutil.RLIMIT_FSIZE, (psutil.RLIM_INFINITY,) * 2)


def upload(server, content):
    return server.http.post("/v1/datasets", data={"name": "d"}, files={"file": content})


def repeated_text(megabytes):
    text = pl.Series(["a" * 20_000, "b" * 20_000], dtype=pl.Categorical)
    frame = pl.DataFrame({"text": text.gather([0, 1] * 25 * megabytes), "y": 1})
    frame.write_parquet(file := io.BytesIO())
    return file.getvalue()


def test_an_idle_server_loads_the_chart_library(small):
    def mapped():
        return (part.path for child in children(small) for part in child.memory_maps())

    until(lambda: any("vl_convert" in path for path in mapped()), 60)


def test_a_small_file_of_much_text_is_refused_by_the_limit_or_else_by_memory(small):
    assert "limit of 4,000,000,000 bytes" in refusal(upload(small, repeated_text(6000)))["file"]
    assert "more memory than the 4" in refusal(upload(small, repeated_text(2000)))[""]
    assert upload(small, TABLE).status_code == 201
    until(lambda: not saved(small))


def test_a_reader_that_crashes_fails_only_its_own_request(small):
    frozen = freeze(small)
    with ThreadPoolExecutor(1) as threads:
        answer = threads.submit(upload, small, TABLE)
        until(lambda: saved(small))
        settle(small)
        for child in frozen:
            child.send_signal(signal.SIGABRT)
        thaw(frozen)
        assert "died (Aborted)" in refusal(answer.result())[""]
    assert upload(small, TABLE).status_code == 201


def test_uploads_go_on_after_old_temporary_folders_are_cleared(small):
    assert upload(small, TABLE).status_code == 201
    for folder in small.scratch.glob("ftml-*"):
        shutil.rmtree(folder, ignore_errors=True)
    assert upload(small, TABLE).status_code == 201


def test_a_temporary_folder_with_no_room_is_named(small):
    small.get(f"/v1/experiments/{small.experiment}/table")
    rows = TABLE + b"a,1,2\n" * 200_000
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("rows.csv", rows)
    with short_of_room([psutil.Process(small.pid)]):
        assert "temporary folder" in refusal(upload(small, rows), 507)[""]
    until(lambda: not saved(small))
    with short_of_room(children(small)):
        assert "temporary folder" in refusal(upload(small, packed.getvalue()), 507)[""]


def test_an_upload_that_is_given_up_leaves_nothing(small):
    form = small.http.build_request("POST", "/v1/datasets", files={"file": 2**22 * b"a"})

    def half():
        yield form.read()[: 2**21]
        until(lambda: saved(small))
        raise InterruptedError

    with pytest.raises(InterruptedError):
        small.http.post("/v1/datasets", content=half(), headers=form.headers)
    until(lambda: not saved(small))


def test_a_full_queue_refuses_and_the_work_of_clients_that_hang_up_is_dropped(small):
    frozen = freeze(small)
    waiting = [ask(small, "/figure?format=png") for _ in range(MAX_OUTSTANDING)]
    settle(small)
    assert small.http.get("/readyz").status_code == 200
    export = f"/v1/experiments/{small.experiment}/export"
    refused = small.http.get(export)
    assert (refused.status_code, refused.headers["Retry-After"]) == (429, "5")
    for connection in reversed(waiting):
        connection.close()
    until(lambda: any(map(is_gone, frozen)))
    thaw(frozen)
    assert small.http.get(export).status_code == 200
    until(lambda: small.log.read_text().count('/figure", "status": 400') == len(waiting))


def test_the_server_stops_under_load_and_leaves_nothing(small):
    frozen = freeze(small)
    waiting = [ask(small, "/figure?format=png") for _ in range(50)]
    settle(small)
    small.popen.terminate()
    assert small.popen.wait(30) == 0
    for connection in waiting:
        with connection:
            assert connection.recv(12) == b"HTTP/1.1 503"
    until(lambda: all(map(is_gone, frozen)))
    assert not list(small.scratch.glob("ftml-*"))
