"""Bundling and importing a large experiment, and extending one beside running it whole."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.harness import Measurement, report, timed
from ftml import Client, InputError
from tests.servers import start_server

LARGE = {
    "kind": "regret",
    "data": {"synthetic": {"tasks": 200, "features": 10}},
    "methods": ["single_task", "fal", "fli_last", "strawman", "omniscient"],
    "seeds": 1000,
}


def measure(client: Client, folder: Path) -> Iterator[Measurement]:
    def run(spec: dict[str, Any]) -> str:
        return client.wait(client.submit(spec)).id

    run(LARGE | {"seeds": 9})
    whole_seconds, whole = timed(partial(run, LARGE))
    grown = run(LARGE | {"seeds": 901})
    seconds, _ = timed(lambda: client.wait(client.extend(grown, seeds=1000)))
    found = client.differences(whole, grown)
    note = f"largest difference {max(own.largest for own in found.metrics):.0e}"
    yield Measurement("From 901 to 1,000 seeds", seconds, whole_seconds, "all again", note=note)

    path = folder / "bundle.zip"
    seconds, _ = timed(partial(client.bundle, whole, path))
    yield Measurement("Bundle 5,000 runs", seconds, note=f"{path.stat().st_size / 1e6:.0f} MB")
    seconds, copy = timed(partial(client.import_bundle, path))
    found = client.differences(whole, copy, tolerance=0)
    assert found.agrees
    note = f"{sum(own.values for own in found.metrics):,} numbers equal"
    yield Measurement("Import them", seconds, note=note)

    with path.open("r+b") as file:
        file.seek(path.stat().st_size // 2)
        file.write(b"damage")

    def refuse() -> None:
        try:
            client.import_bundle(path)
        except InputError:
            return
        raise AssertionError("a damaged bundle was imported")

    yield Measurement("Refuse them, damaged", timed(refuse)[0])


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as name,
        start_server(Path(name)) as server,
        Client(server.url, server.token) as connected,
    ):
        report(measure(connected, Path(name)))
