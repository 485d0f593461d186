"""An experiment's log: what is in it, what is kept out, and its size."""

import json
import os

import pytest

from ftml.client import Client
from ftml.service import logbook, people
from ftml.service.masking import mask
from ftml.service.queue import leases
from ftml.service.settings import Settings
from ftml_worker import output
from tests.service.scenes import claim, expire_leases, finish, spec

on_sqlite = pytest.mark.parametrize("idle", ["sqlite"], indirect=True)


@pytest.fixture
def client(api):
    with Client(api.url, api.token) as opened:
        yield opened


def test_the_log_says_what_happened_and_can_be_followed(api, client):
    experiment = client.submit(spec())
    followed = client.logs(experiment, follow=True)
    client.pause(experiment)
    assert next(followed).text == "admin paused it"
    client.resume(experiment)
    leases.record_output(api.service, claim(api.service), "é\0 <b>\n\x1b[31mred\ud800")
    expire_leases(api.service)
    finish(api.service, claim(api.service))
    assert [(entry.source, entry.text) for entry in followed] == [
        ("ftml", "admin resumed it"),
        ("ftml", "starts on by-hand"),
        ("output", "é <b>\nred\\ud800"),
        (
            "ftml",
            "will be tried again, after: the worker by-hand fell silent until its lease ran out",
        ),
        ("ftml", "starts on by-hand"),
        ("ftml", "the experiment succeeded"),
    ]
    assert len(api.items(f"/v1/experiments/{experiment.id}/logs", limit=2)) == 7


def test_a_log_keeps_its_newest_entries_within_its_size(api, client, monkeypatch):
    monkeypatch.setattr(logbook, "MAX_BYTES", 5000)
    experiment, held = client.submit(spec()), claim(api.service)
    for number in range(12):
        leases.record_output(api.service, held, f"{number:02} " + "ü" * 400)
    notice, *kept = (entry.text for entry in client.logs(experiment))
    assert "dropped" in notice
    assert [int(text[:2]) for text in kept] == [7, 8, 9, 10, 11]
    leases.record_output(api.service, held, "x" * 10**5)
    assert list(client.logs(experiment))[-1].text.endswith("x [and 96,000 more characters]")


@on_sqlite
def test_secrets_are_masked_in_output_and_errors(api, client, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "made-up-for-a-test")
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "plain-setting")
    named = people.add(api.service, "masked").token
    people.remove(api.service, "masked")
    text = f"{api.token} {named} made-up-for-a-test redis://:pw@cache/0 plain-setting"
    experiment, held = client.submit(spec()), claim(api.service)
    leases.record_output(api.service, held, text)
    leases.fail(api.service, held, text)
    masked = "*** *** *** redis://:***@cache/0 plain-setting"
    assert [entry.text for entry in client.logs(experiment)][1:3] == [masked, f"failed: {masked}"]
    assert client.experiment(experiment).error == masked


@pytest.mark.parametrize("name", ["SLURM_JWT", "DB_PASS", "MYSQL_PWD", "PGPASSWORD"])
@pytest.mark.parametrize("show", [repr, json.dumps])
def test_a_secret_is_masked_in_a_printed_mapping(monkeypatch, tmp_path, name, show):
    monkeypatch.setenv(name, secret := 'made\\up "for" a test\'s sake, é')
    monkeypatch.setenv("PWD", "/some/folder")
    masked = mask(Settings(home=tmp_path), show({name: secret, "PWD": "/some/folder"}))
    assert masked == show({name: "***", "PWD": "/some/folder"})


def test_output_is_taken_in_whole_lines_and_a_flood_keeps_its_end():
    printed = output.Output()
    os.write(printed.writable, b"one\r\n10%\r20%\xff\nsec")
    assert printed.take() == "one\n10%\n20%\ufffd"
    os.write(printed.writable, b"ret")
    assert (printed.take(), printed.take(unended=True)) == ("", "secret")
    with open(printed.writable, "w", closefd=False) as file:
        file.writelines(f"line {number:07}\n" for number in range(100_000))
    notice, *lines = printed.take().split("\n")
    assert lines == [f"line {number:07}" for number in range(100_000 - len(lines), 100_000)]
    assert notice.startswith(f"[{13 * (100_000 - len(lines)):,} bytes")
    assert 13 * len(lines) <= output.MAX_HELD_BYTES
