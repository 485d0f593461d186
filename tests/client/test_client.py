import io
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import pytest
from fastapi import HTTPException

from ftml.client import ApiError, Client
from ftml.errors import InputError
from ftml_api import offload
from ftml_api.server import serving
from tests.servers import free_port
from tests.staging import MAIN, labelled, staged


def test_watching_yields_each_change_and_then_ends(stage):
    name = "a\u2028b \x85 data: c"
    watch = stage.client.watch(stage.client.submit(labelled("a", name=name)).id)
    assert next(watch).state == "queued"
    held = stage.advance(fraction=0.5)
    assert next(e for e in watch if e.progress.fraction == 0.5).name == name
    stage.client.cancel(held.experiment_id)
    assert [experiment.state for experiment in watch][-1] == "cancelled"


def test_the_stream_is_server_sent_events(stage):
    experiment = stage.client.submit(labelled("a")).id
    path = f"/v1/experiments/{experiment}/events"
    waiting = stage.http.get(path, params={"seconds": 0})
    assert waiting.headers["content-type"].startswith("text/event-stream")
    assert waiting.text.startswith("event: progress\ndata: {")
    stage.finish()
    name, data, *rest = stage.http.get(path).text.split("\n")
    assert (name, rest) == ("event: end", ["", ""])
    assert json.loads(data.removeprefix("data: ")) == stage.http.get(path[:-7]).json()


def test_a_server_that_stops_ends_its_streams_cleanly(tmp_path):
    with ExitStack() as streams:
        with staged(tmp_path) as own:
            url = f"{own.url}/v1/experiments/{own.client.submit(labelled('a')).id}/events"
            options = {"headers": own.http.headers, "timeout": 60, "trust_env": False}
            response = streams.enter_context(httpx.stream("GET", url, **options))
        assert response.read().startswith(b"event: progress")  # A cut stream would raise.


def test_waiting_outlasts_a_restart_of_the_server(stage, monkeypatch):
    monkeypatch.setenv("FTML_HOME", stage.env["FTML_HOME"])
    experiment, port = stage.client.submit(labelled("a")).id, free_port()
    connected = threading.Event()

    def watch():
        with Client(f"http://127.0.0.1:{port}") as client:
            return [connected.set() or found.state for found in client.watch(experiment, 100)]

    with ThreadPoolExecutor() as pool:
        with serving(stage.service, "127.0.0.1", port):
            states = pool.submit(watch)
            assert connected.wait(60)
        stage.finish()
        with serving(stage.service, "127.0.0.1", port):
            assert states.result()[-1] == "succeeded"


def test_waiting_ends_at_its_timeout_or_at_a_deletion(stage):
    experiment = stage.client.submit(labelled("a")).id
    with pytest.raises(TimeoutError):
        stage.client.wait(experiment, timeout=0.05)
    watch = stage.client.watch(experiment)
    next(watch)
    stage.client.delete(experiment)
    with pytest.raises(ApiError, match="there is no experiment"):
        list(watch)


def test_lists_follow_their_cursors(stage):
    ids = [stage.play(labelled("a", "b", name=f"n{number}")) for number in range(3)]
    assert [experiment.id for experiment in stage.client.experiments(limit=2)] == ids[:0:-1]
    assert [experiment.id for experiment in stage.client.experiments(name="n1")] == [ids[1]]
    assert len({run.id for run in stage.client.runs(limit=4)}) == 18
    assert [run.seed for run in stage.client.runs(ids[0], method="b")] == [0, 1, 2]
    assert [len(c.x) for c in stage.client.curves(ids[0], MAIN, max_points=7)] == [7, 7]
    assert [item.method for item in stage.client.compare(ids[0], "a", MAIN).items] == ["b"]


def test_a_refusal_names_each_field(stage):
    with pytest.raises(ApiError) as caught:
        stage.client.submit(labelled("a", lipschitz=float("nan"), seeds=[1, 1]))
    assert caught.value.status == 422
    assert {fault.field for fault in caught.value.faults} == {"lipschitz", "seeds"}


@pytest.mark.parametrize("id", ["..", ".", "a/../../datasets", "a?x=1", "a#b"])
def test_an_id_cannot_lead_to_another_route(stage, id):
    with pytest.raises(ApiError) as caught:
        stage.client.experiment(id)
    assert caught.value.status == 404


def test_an_upload_reports_its_progress(stage, tmp_path):
    (tmp_path / "t.csv").write_text("task;y\n" + "a;1,5\n" * 30_000)
    seen = []
    options = {"decimal": "comma", "sheet": None}
    added = stage.client.add_dataset(
        "t.1", [tmp_path / "t.csv"], options, lambda *n: seen.append(n)
    )
    assert added.info.rows == 30_000
    assert len(seen) > 2
    assert seen[-1][0] == seen[-1][1]
    assert stage.client.dataset("t.1") == added == stage.client.datasets()[0]


def test_a_busy_server_is_asked_again(stage, monkeypatch):
    refusals, run = [HTTPException(429, "busy", {"Retry-After": "0"})] * 2, offload.run

    async def busy_at_first(*arguments):
        if refusals:
            raise refusals.pop()
        return await run(*arguments)

    monkeypatch.setattr(offload, "run", busy_at_first)
    experiment = stage.play(labelled("a"))
    assert (refusals, [found.id for found in stage.client.experiments()]) == ([], [experiment])


def test_an_export_is_streamed_into_a_file(stage):
    experiment, file = stage.play(labelled("a")), io.BytesIO()
    stage.client.export_to(file, experiment, "curves", "csv", metric=None)
    assert file.getvalue() == stage.client.export(experiment, "curves", "csv") != b""


def test_the_token_is_sent_and_never_shown(tmp_path):
    with staged(tmp_path, token="the-right-token") as guarded:
        experiment = guarded.play(labelled("a"))
        assert guarded.client.wait(experiment).state == "succeeded"
        with Client(guarded.url, "a-wrong-token") as client:
            for read in (client.wait, client.table, client.frame, client.figure):
                with pytest.raises(
                    ApiError, match=r"^FTML_TOKEN: must hold the token of \S+, which"
                ):
                    read(experiment)


def test_a_bad_address_is_named():
    for url in ("localhost:8000", "ftp://127.0.0.1", "http://", "http://[::1"):
        with pytest.raises(InputError, match="FTML_URL: must be"):
            Client(url)
    port = free_port()
    with (
        Client(f"http://user:secret@127.0.0.1:{port}") as client,
        pytest.raises(ConnectionError, match=f"^cannot reach http://127.0.0.1:{port}: "),
    ):
        client.experiments()
