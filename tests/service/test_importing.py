"""A bundle is untrusted: a bad one is refused, and nothing of it stays."""

import hashlib
import io
import json
import pickle
import zipfile

import numpy as np
import polars as pl
import pytest
import sqlalchemy as sa

import ftml
from ftml.errors import InputError
from ftml.service import control, experiments, importing
from ftml.service.db import schema
from ftml.service.db.database import now
from ftml.service.errors import StoreOutage
from ftml.service.queue.reconciler import reconcile
from tests.service.scenes import all_runs, drain, refusal, spec

ZIP = {"Content-Type": "application/zip"}


@pytest.fixture(scope="module")
def members(tmp_path_factory):
    random = np.random.default_rng(0)
    rows = {"task": np.arange(24) // 4, "x": random.normal(size=24), "y": random.normal(size=24)}
    data = {"dataset": "d", "task_column": "task", "target_column": "y"}
    path = tmp_path_factory.mktemp("bundle") / "bundle.zip"
    ftml.run(spec(data=data, loss="squared", seeds=2), rows).save(path)
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def packed(members, sign=True, method=zipfile.ZIP_DEFLATED):
    """With `sign`, the manifest is made anew, as anyone can."""
    if sign:
        files = {
            name: {"size": len(content), "sha256": hashlib.sha256(content).hexdigest()}
            for name, content in members.items()
            if name != "manifest.json"
        }
        members = members | {"manifest.json": json.dumps({"format": 1, "files": files})}
    with zipfile.ZipFile(file := io.BytesIO(), "w", method, compresslevel=1) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def edited(members, name, change):
    """`change` alters the header, or a list of a file's lines."""
    is_lines = name.endswith("l")
    found = (
        [*map(json.loads, members[name].splitlines())] if is_lines else json.loads(members[name])
    )
    change(found)
    return members | {name: "\n".join(map(json.dumps, found if is_lines else [found])).encode()}


def with_data(members, content):
    old = next(name for name in members if "/" in name)
    new = f"data/{hashlib.sha256(content).hexdigest()}"
    header = members["experiment.json"].replace(old[5:].encode(), new[5:].encode())
    return {k: v for k, v in members.items() if k != old} | {
        new: content,
        "experiment.json": header,
    }


def bad_bundles(members):
    def header(change):
        return packed(edited(members, "experiment.json", change))

    def first(name, **values):
        return packed(edited(members, name, lambda lines: lines[0].update(values)))

    whole, values = packed(members), members["curves.bin"]
    yield b"", "not an ftml bundle"
    yield whole[:-30], "damaged or cut short"
    yield packed({"a.csv": b"1"}, sign=False), "not an ftml bundle"
    yield packed(members | {"curves.bin": values[:-1] + b"!"}, sign=False), "its checksum"
    yield packed(members | {"manifest.json": b'{"format": 2}'}, sign=False), "has format 2"
    yield packed(members | {"manifest.json": b"[" * 50_000}, sign=False), "damaged"
    yield packed(members | {"../../x": b""}), "does not belong"
    yield packed({k: v for k, v in members.items() if k != "models.bin"}), "is missing"
    yield packed(members, method=zipfile.ZIP_BZIP2), "another method than deflate"
    yield packed(members | {f"{i}": b"" for i in range(3000)}, sign=False), "too many files"
    yield packed(members | {"models.bin": bytes(2_000_000)}), "unpacks to more than the limit"
    yield packed(members | {"models.bin": members["models.bin"] + b"x"}), "more in models.bin"
    program = pickle.dumps(print).ljust(len(members["models.bin"]))
    yield packed(members | {"models.bin": program}), "a bad model"
    yield packed(members | {"curves.bin": values[:-8] + np.float64("nan").tobytes()}), "a bad curve"
    yield packed(members | {"curves.bin": b"\7" + values[1:]}), "a bad curve"
    yield first("curves.jsonl", dtype="|O"), "dtype"
    yield first("curves.jsonl", seeds=10**5, length=10**6), "a chunk of more than"
    yield first("runs.jsonl", seed=1), "a run twice"
    yield first("runs.jsonl", machine=9), "does not list the machine"
    yield first("runs.jsonl", notes="a\0b"), "line 1: notes"
    yield first("runs.jsonl", metrics={"regret": float("inf")}), "metrics.regret"
    yield first("runs.jsonl", resolved={"a": float("nan")}), "resolved"
    yield first("runs.jsonl", model_size=10**9), "less in models.bin"
    yield first("runs.jsonl", finished_at="0001-01-01T00:00:00+09:00"), "finished_at"
    yield header(lambda h: h["spec"].update(seeds=[0, 1, 2])), "lacks 2 of the runs"
    yield (
        header(lambda h: h["spec"].update(sweep={f"{i}": [1, 2] for i in range(99)})),
        "1,000 points",
    )
    yield header(lambda h: h["spec"].update(loss="nope")), "does not accept"
    yield header(lambda h: h["spec"]["data"].update(hash="0" * 64)), "the data that its spec names"
    yield header(lambda h: h["data"][0]["info"].update(rows=1)), "not of the size"
    yield packed(with_data(members, pickle.dumps(print))), "not a readable table"
    pl.DataFrame({"task": [[1]], "x": [1], "y": [1]}).write_parquet(nested := io.BytesIO())
    yield packed(with_data(members, nested.getvalue())), "neither numbers, dates nor text"


def stored(service):
    """Every row and file that an import makes."""
    service.store.require_there()
    names = "experiments", "points", "batches", "runs", "metrics", "curves", "datasets", "trials"
    with service.database.read() as connection:
        counts = [sa.select(sa.func.count()).select_from(getattr(schema, name)) for name in names]
        rows = [connection.scalar(count) for count in counts]
    return rows, sorted(p for p in (service.settings.home / "store").rglob("*") if p.is_file())


def test_a_damaged_or_oversized_bundle_is_refused_and_leaves_nothing(
    api, members, tmp_path, monkeypatch
):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    before = stored(api.service)
    for content, cause in bad_bundles(members):
        answer = api.http.post("/v1/experiments/import", content=content, headers=ZIP)
        assert cause in refusal(answer)[""]
    too_large = api.http.post("/v1/experiments/import", content=bytes(10**6 + 1), headers=ZIP)
    assert too_large.status_code == 413
    assert api.http.post("/v1/experiments/import", content=packed(members)).status_code == 415
    assert (stored(api.service), [*tmp_path.iterdir()]) == (before, [])


def test_a_bundle_that_was_unpacked_and_zipped_again_opens(members, tmp_path):
    litter = {"mine/": b"", "mine/data/": b"", "mine/.DS_Store": b"x", "__MACOSX/mine/a": b"x"}
    again = litter | {f"mine/{name}": content for name, content in members.items()}
    (tmp_path / "again.zip").write_bytes(packed(again, sign=False))
    assert ftml.Report.load(tmp_path / "again.zip").verify().agrees


def test_any_flipped_byte_is_refused_or_changes_nothing(members, tmp_path):
    whole, path = packed(members), tmp_path / "bundle.zip"
    path.write_bytes(whole)
    expected, random = ftml.Report.load(path).results(), np.random.default_rng(0)
    refused = 0
    for place in [*random.integers(len(whole), size=60), *range(len(whole) - 130, len(whole))]:
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x81]) + whole[place + 1 :])
        try:
            assert ftml.Report.load(path).results() == expected
        except InputError:
            refused += 1
    assert refused > 100


def test_an_import_that_fails_or_dies_on_the_way_leaves_nothing(
    service, members, tmp_path, monkeypatch
):
    (path := tmp_path / "bundle.zip").write_bytes(packed(members))
    before = stored(service)
    # Other tests define plug-ins, which would make an error in this package a plug-in's.
    monkeypatch.setattr("ftml.plugins._sources", {})

    def fail(*_):
        assert stored(service) != before
        assert not experiments.page(service, experiments.ExperimentQuery()).items
        raise StoreOutage("full")

    with monkeypatch.context() as patch:
        patch.setattr(importing._Import, "_adopt", fail)
        with pytest.raises(StoreOutage):
            importing.import_bundle(service, path, "admin")
    assert stored(service) == before

    def die(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(importing._Import, "undo", lambda _: None)
    monkeypatch.setattr(importing._Import, "_curve_rows", die)
    with pytest.raises(KeyboardInterrupt):
        importing.import_bundle(service, path, "admin")
    reconcile(service)
    assert stored(service) != before
    with service.database.write() as connection:
        connection.execute(schema.garbage.update(), {"due_at": now(connection)})
    reconcile(service)
    assert stored(service) == before


def test_what_an_import_left_undone_can_be_retried(service, members, tmp_path):
    def undo(lines):
        for line, state in zip(lines[2:], ("failed", "cancelled"), strict=True):
            line.update(
                state=state, metrics={}, model_size=0, error="lost" * (state == "failed") or None
            )

    members = edited(members, "runs.jsonl", undo)
    kept = sum(json.loads(line)["model_size"] for line in members["runs.jsonl"].splitlines())
    members |= {"models.bin": members["models.bin"][:kept], "curves.jsonl": b"", "curves.bin": b""}
    (path := tmp_path / "bundle.zip").write_bytes(packed(members))
    experiment = importing.import_bundle(service, path, "admin")
    found, earlier = experiments.get(service, experiment), all_runs(service, experiment)[:2]
    assert (found.state, found.error, found.progress.cancelled) == ("cancelled", "lost", 1)
    control.retry(service, experiment)
    drain(service)
    progress = experiments.get(service, experiment).progress
    assert (progress.total, progress.succeeded) == (4, 4)
    assert all_runs(service, experiment)[:2] == earlier


def test_results_open_without_their_plug_ins_and_a_false_text_is_dropped(api, members):
    def claim_more(header):
        header["written_spec"] = header["written_spec"].replace("squared", "absolute")

    def use_plugin(header):
        header["spec"]["methods"][1]["type"] = "theirs"
        plugin = {"role": "method", "name": "theirs", "source": "this", "version": "1", "hash": "a"}
        header["machines"][0]["plugins"] = [plugin]

    for change in (claim_more, use_plugin):
        content = packed(edited(members, "experiment.json", change))
        found = api.http.post("/v1/experiments/import", content=content, headers=ZIP).json()
        path = f"/v1/experiments/{found['id']}"
        assert "loss: squared" in api.http.get(f"{path}/export?content=spec&format=yaml").text
        assert len(api.get(f"{path}/table", other=found["id"])["rows"]) == 2
    answer = api.http.post(f"{path}/extend", json={"seeds": 3})
    assert "cannot run the experiment's spec" in refusal(answer, 409)[""]
