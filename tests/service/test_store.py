"""Who owns a store, who can read it, and whether what comes back is what went in."""

import datetime
import os
import random
import stat
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import safetensors.numpy

from ftml.data.datasets import ReadOptions
from ftml.errors import BadCheckpoint, InputError
from ftml.runtime import tensorfile
from ftml.service import control, datasets, experiments, runs, saving
from ftml.service.context import Service, open_service
from ftml.service.db import database, schema
from ftml.service.errors import StoreError, StoreOutage
from ftml.service.queries import ExperimentQuery
from ftml.service.queue import leases
from ftml.service.settings import Settings
from ftml.service.submission import submit
from tests.service import scenes
from tests.service.scenes import advance, all_runs, assert_whole, claim, drain, refusal, spec


def upload(service, folder, shift=0):
    rows = (f"t{i % 4},{i % 5},{i * i % 7 + shift}" for i in range(24))
    (folder / "rows.csv").write_text("\n".join(["task,x,y", *rows]))
    return datasets.add(service, "rows", [folder / "rows.csv"], ReadOptions()).hash


def use(service, folder):
    """Store a file of every kind."""
    upload(service, folder)
    submit(service, spec())
    held = claim(service)
    advance(service, held, [1], scenes.outcomes(held)[:1])
    service.broker.check()


def on_store(home, store):
    return open_service(Settings(home=home, store_url=str(store)))


def modes(folder):
    return {stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.rglob("*"))}


@pytest.fixture
def open_umask():
    before = os.umask(0)
    yield
    os.umask(before)


def test_unlisted_files_are_written_all_or_none_and_may_be_written_again(tmp_path):
    store, folder = on_store(tmp_path / "home", tmp_path / "store").store, tmp_path / "store" / "a"
    for content in (b"first", b"next"):
        store.put_unlisted({"a/one": content, "a/two": 2 * content})
        assert (store.read("a/one"), store.read("a/two")) == (content, 2 * content)
    with pytest.raises(StoreOutage):
        store.put_unlisted({"a/three": b"3", "a/one/under a file": b"4"})
    assert sorted(path.name for path in folder.iterdir()) == ["one", "two"]


def test_a_file_is_stored_without_a_copy_unless_a_group_shares_the_store(tmp_path):
    (tmp_path / "shared").mkdir()
    (tmp_path / "shared").chmod(0o2770)
    for name, linked in (("own", True), ("shared", False)):
        (source := tmp_path / "source").write_bytes(b"rows")
        store = on_store(tmp_path / f"{name}-home", tmp_path / name).store
        for _ in range(2):
            store.put("a/one", source)
        (stored,) = (tmp_path / name / "a").iterdir()
        assert stored.samefile(source) == linked
        source.unlink()
        assert stored.read_bytes() == b"rows"


def test_databases_on_one_store_keep_apart(tmp_path):
    services = [on_store(tmp_path / name, tmp_path / "store") for name in "abcd"]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda service: service.store, services[:3]))
    (content_hash,) = {upload(service, tmp_path) for service in services}
    while services:
        datasets.delete(services.pop(), "rows")
        assert len(list(tmp_path.rglob(content_hash))) == len(services)
        for service in services:
            assert Service(service.settings).store.dataset(content_hash, verify=True)


def test_databases_that_already_share_a_folder_spare_each_others_data(tmp_path):
    first, second = (on_store(tmp_path / name, tmp_path / "store") for name in "ab")
    content_hash = upload(first, tmp_path)
    with second.database.write() as connection:
        connection.execute(schema.stores.insert(), {"id": "0123456789abcdef"})
    (tmp_path / "store/stores/0123456789abcdef").touch()
    upload(second, tmp_path)
    datasets.delete(second, "rows")
    assert first.store.dataset(content_hash, verify=True)


@pytest.mark.parametrize("url", ["simplecache::file://{}", "dir::file://{}", "memory://{}"])
def test_other_fsspec_stores_work(tmp_path, url):
    service = on_store(tmp_path / "home", url.format(tmp_path / "a/store"))
    assert service.store.dataset(upload(service, tmp_path), verify=True)
    experiment = submit(service, spec())
    drain(service)
    assert_whole(service, experiment)
    service.store.check()
    control.delete(service, experiment)
    datasets.delete(service, "rows")
    assert not service.store.exists(f"experiments/{experiment}")
    assert not list(tmp_path.glob("home/cache/*"))


@pytest.mark.usefixtures("open_umask")
def test_a_home_is_private_even_if_it_was_left_open(settings, tmp_path):
    settings.home.mkdir()
    service = open_service(settings)
    use(service, tmp_path)
    assert modes(settings.home) == {0o700, 0o600}
    for path in (settings.home, *settings.home.rglob("*")):
        if "-hosts" not in str(path):
            path.chmod(0o755 if path.is_dir() else 0o644)
    again = open_service(settings)
    use(again, tmp_path)
    assert modes(settings.home) == {0o700, 0o600}
    for opened in (service, again):
        opened.database.engine.dispose()


@pytest.mark.usefixtures("open_umask")
def test_a_folder_that_holds_other_things_stays_as_it_is(tmp_path):
    folder = tmp_path / "project"
    folder.mkdir(0o755)
    (folder / "notes").touch(0o644)
    use(on_store(folder, folder), tmp_path)
    assert {stat.S_IMODE(path.stat().st_mode) for path in (folder, folder / "notes")} == {
        0o755,
        0o644,
    }
    own = (path for path in folder.iterdir() if path.name != "notes")
    assert set().union(*map(modes, own)) == {0o700, 0o600}


def test_a_store_that_a_group_may_write_to_stays_the_groups(tmp_path):
    (tmp_path / "store").mkdir()
    (tmp_path / "store").chmod(0o2770)
    use(on_store(tmp_path / "home", tmp_path / "store"), tmp_path)
    assert modes(tmp_path / "store") == {0o2770, 0o660}


def test_the_order_of_events_does_not_come_from_the_clock(tmp_path, monkeypatch):
    class SetBack(datetime.datetime):
        @classmethod
        def now(cls, zone):
            return datetime.datetime.now(zone) - datetime.timedelta(days=1)

    service = open_service(Settings(home=tmp_path / "home"))
    old, first = upload(service, tmp_path), submit(service, spec())
    monkeypatch.setattr(database, "datetime", SetBack)
    new, second = upload(service, tmp_path, shift=1), submit(service, spec())
    latest = datasets.get(service, "rows")
    assert (latest.hash, latest.earlier_hashes) == (new, [old])
    assert datasets.resolve(service, "rows", None)[1] == new != old
    assert [found.id for found in experiments.page(service, ExperimentQuery()).items] == [
        second,
        first,
    ]
    assert claim(service).experiment_id == first


@pytest.mark.parametrize("damage", [b"after 2", b"", None], ids=["changed", "emptied", "lost"])
@pytest.mark.parametrize("ended", [0, 1, 6])
def test_a_bad_checkpoint_starts_only_the_unfinished_runs_again(service, damage, ended):
    experiment = submit(service, spec())
    held = claim(service)
    held = advance(service, held, [1, 2, 3], scenes.outcomes(held)[:ended])
    assert saving.load_checkpoint(service, held) == b"after 3"
    leases.release(service, held)
    service.store.remove(held.checkpoint)
    if damage is not None:
        service.store.put(held.checkpoint, damage)
    held = claim(service)
    with pytest.raises(BadCheckpoint):
        saving.load_checkpoint(service, held)
    leases.start_again(service, held, "damaged")
    assert experiments.get(service, experiment).progress.queued == 6 - ended
    drain(service)
    assert_whole(service, experiment)


def test_a_store_that_is_not_mounted_is_waited_for(service):
    submit(service, spec())
    held = advance(service, claim(service), [1])
    (service.settings.home / "store").rename(service.settings.home / "away")
    with pytest.raises(StoreOutage, match="not there"):
        saving.load_checkpoint(service, held)
    with pytest.raises(StoreOutage, match="not there"):
        advance(service, held, [2])


def test_a_long_outage_keeps_the_checkpoint_for_a_retry(service):
    experiment = submit(service, spec())
    leases.release(service, advance(service, claim(service), [1]))
    while held := claim(service):
        leases.report_outage(service, held, "the store is full")
    assert experiments.get(service, experiment).error.startswith("the store is full")
    control.retry(service, experiment)
    drain(service, x=[2, 3])
    assert_whole(service, experiment)


def test_a_damaged_model_is_never_served(api):
    experiment = api.submit(spec())
    drain(api.service)
    first, second, *_ = all_runs(api.service, experiment)
    (path,) = api.service.settings.home.glob(f"store/experiments/{experiment}/*.models")
    path.write_bytes(b"\0" + path.read_bytes()[1:])
    response = api.http.get(f"/v1/runs/{first.id}/model")
    assert f"the model of run {first.id} is damaged" in refusal(response, 503)[""]
    assert api.http.get(f"/v1/runs/{second.id}/model").content == b"single_task1"
    with api.service.database.write() as connection:
        connection.execute(schema.runs.update(), {"model_crc": None})
    with pytest.raises(StoreError, match="damaged"):
        runs.model(api.service, first.id)


def test_no_change_to_a_byte_of_a_model_file_goes_unnoticed():
    arrays = {"phi": np.arange(12.0).reshape(2, 2, 3), "guess": np.float32([1, 2])}
    chance = random.Random(0)
    content = tensorfile.pack_each({"kind": "regret", "radius": 1.5}, arrays)[1]
    header, found = tensorfile.unpack(content)
    assert header == {"kind": "regret", "radius": 1.5}
    assert found["phi"].tolist() == safetensors.numpy.load(content)["phi"].tolist()
    key = content.index(b"crc32")
    for at in {*range(len(content))} - {*range(key, key + 5)}:
        changed = bytearray(content)
        changed[at] ^= chance.randrange(1, 256)
        with pytest.raises(InputError, match=r"damaged|format"):
            tensorfile.unpack(bytes(changed))
