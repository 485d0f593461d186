"""Reading, storing and encoding tables beside pandas, in a program, by command and over HTTP.

Both sides read, store and hash the table; then load it, group its rows by task and encode them as
standardised float32. pandas checks no cell, clips no outlier and flushes nothing to the disk. In a
program, each side has a fresh process, so that its peak memory is its own, and first warms up on a
tiny table. Linux only.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import httpx
import numpy as np
import polars as pl
import psutil

from benchmarks import mlflow_peer
from benchmarks.harness import Measurement, real_data, report, timed
from ftml.client import Client
from tests.servers import FTML, Process, environment, free_port, start_server

SLAB_ROWS = 100_000


def write_table(path: Path, rows: int, tasks: int, columns: int = 50, **style: object) -> None:
    """Interleaved tasks of log-normal sizes: numbers in many units, gaps, categories and a date."""
    rng = np.random.default_rng(0)
    weights = rng.lognormal(0, 2, tasks)
    sizes = 1 + rng.multinomial(rows - tasks, weights / weights.sum())
    owners = rng.permutation(np.repeat(np.arange(tasks), sizes))
    numeric = columns - 5
    slopes, units = rng.normal(size=numeric) / 7, 10.0 ** rng.integers(0, 4, numeric)
    levels = rng.normal(size=tasks)
    with path.open("wb") as file:
        for start in range(0, rows, SLAB_ROWS):
            task = owners[start : start + SLAB_ROWS]
            x = rng.normal(size=(len(task), numeric))
            y = x @ slopes + levels[task] + rng.normal(size=len(task))
            x[rng.random(len(task)) < 0.05, 0] = np.nan
            frame = pl.DataFrame((x * units).round(4)).fill_nan(None)
            frame = frame.rename(lambda name: name.replace("column_", "x")).with_columns(
                task="customer " + pl.Series(task).cast(pl.String),
                y=y.round(4),
                region=pl.Series(["north", "south", "east"]).gather(rng.integers(0, 3, len(task))),
                plan=pl.Series(["basic", "premium"]).gather(rng.integers(0, 2, len(task))),
                day=pl.Series(rng.integers(19_000, 20_000, len(task))).cast(pl.Date),
            )
            frame.write_csv(file, include_header=start == 0, **style)


class Table(NamedTuple):
    case: str
    path: Path
    target: str = "y"
    style: str = "plain"
    repeats: int = 3


def peers() -> dict[str, list[str]]:
    return {
        "pandas": [sys.executable, "-m", "benchmarks.pandas_peer", "c"],
        "pandas with pyarrow": [mlflow_peer.python(), "-m", "benchmarks.pandas_peer", "pyarrow"],
    }


def output(*command: object, **options: Any) -> Any:
    done = subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, **options)
    return json.loads(done.stdout)


def in_a_program(table: Table, folder: Path) -> Iterator[Measurement]:
    write_table(small := folder / "small.csv", 100, 5)
    arguments = table.path, table.target, table.style, table.repeats, small, folder

    def measure(side: str, python: str) -> Any:
        return output(python, "-m", "benchmarks.tables_process", side, *arguments)

    ours = measure("ftml", sys.executable)
    for name, (python, *_, engine) in peers().items():
        theirs = measure(engine, python)
        assert ours["rows"] == theirs["rows"]
        for column, values in theirs["sample"].items():
            # The sides scale a column differently, and a category by its other levels too.
            one, other = np.array(ours["sample"][column]), np.array(values)
            one, other = ((v - v.mean()) / v.std() for v in (one, other))
            np.testing.assert_allclose(one, other, atol=1e-3, err_msg=column)
        for key, what, unit in [
            ("store", "read, store and hash", "s"),
            ("encode", "group and encode", "s"),
            ("peak", "peak memory", "MB"),
        ]:
            yield Measurement(f"{table.case}: {what}", ours[key], theirs[key], name, unit)


def uploads(tables: list[Table], folder: Path) -> Iterator[Measurement]:
    """The peer's command is its script, and its server takes the file as a request's whole body."""
    with ExitStack() as stack:
        server = stack.enter_context(start_server(folder, workers=0))
        client = stack.enter_context(Client(server.url, server.token))
        http = stack.enter_context(httpx.Client(timeout=120, trust_env=False))
        urls = {}
        for name, command in peers().items():
            port = free_port()
            urls[name] = url = f"http://127.0.0.1:{port}/"
            peer = Process([*command, "serve", str(port), folder], os.environ, folder / "log")
            stack.enter_context(peer).await_start(partial(http.get, url))

        def post(url: str, table: Table) -> Any:
            with table.path.open("rb") as file:
                return http.post(url + table.style, content=file).raise_for_status().json()

        local = environment(folder / "local")
        output(FTML, "data", "list", "--json", env=local)
        for table in tables:
            add = FTML, "data", "add", "table", table.path, "--json"
            ours, added = timed(partial(output, *add, env=local), table.repeats)
            sent, posted = timed(partial(client.add_dataset, "table", [table.path]), table.repeats)
            assert added["hash"] == posted.hash
            stored = pl.read_parquet(server.home / "store/datasets" / posted.hash)
            for name, command in peers().items():
                store = partial(output, *command, "store", table.path, table.style, folder / "x")
                for case, seconds, peer in [
                    ("`ftml data add`, from cold", ours, store),
                    ("upload over HTTP", sent, partial(post, urls[name], table)),
                ]:
                    theirs, last_row = timed(peer, table.repeats)
                    np.testing.assert_allclose(stored[list(last_row)].row(-1), [*last_row.values()])
                    yield Measurement(f"{table.case}: {case}", seconds, theirs, name)


def to_results(source: Path, folder: Path) -> tuple[float, float, float]:
    """Seconds from upload to results; in MB, the largest peak and what the API then holds."""
    spec = {"kind": "regret", "loss": "squared", "methods": ["auto"]}
    table = {"dataset": "table", "task_column": "task", "target_column": "y"}
    with start_server(folder, workers=1) as server:
        server.run({**spec, "data": {"synthetic": {"tasks": 2}}})
        seconds, _ = timed(
            lambda: (server.upload("table", source), server.run({**spec, "data": table}))
        )
        api = psutil.Process(server.pid)
        statuses = (Path(f"/proc/{p.pid}/status").read_text() for p in (api, *server.descendants()))
        peak = max(int(status.split("VmHWM:")[1].split()[0]) for status in statuses)
        return seconds, peak / 2**10, api.memory_info().rss / 2**20


def cases() -> Iterator[Measurement]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        wiki = Table("wiki4.csv.gz", real_data() / "wiki4/wiki4.csv.gz", "label")
        commas = Table("100,000 × 50, decimal commas", folder / "commas.csv", style="european")
        wide = Table("5,000 × 1,000", folder / "wide.csv")
        rounded = Table("100,000 × 50, rounded and positive", folder / "rounded.csv")
        whole = Table("1,000,000 × 50", folder / "whole.csv", repeats=1)
        small = Table("500 × 10", folder / "few.csv", repeats=21)
        integers = Table("100,000 × 50, integers", folder / "integers.csv")
        narrow = Table("1,000,000 × 6", folder / "narrow.csv")
        grouped = Table(
            "100,000 × 10, thousands separators", folder / "sums.csv", style="thousands"
        )
        write_table(commas.path, 100_000, 1_000, separator=";", decimal_comma=True)
        write_table(wide.path, 5_000, 50, columns=1_000)
        write_table(small.path, 500, 20, columns=10)
        write_table(narrow.path, 1_000_000, 10_000, columns=6)
        rng, extra = np.random.default_rng(0), {"task": pl.row_index() % 1000, "y": 1}
        for table, values in [
            (rounded, rng.gamma(2, 5, (100_000, 50)).round(2)),
            (integers, rng.poisson(40, (100_000, 50))),
            (grouped, np.vectorize("{:,.2f}".format)(rng.normal(0, 3000, (100_000, 10)))),
        ]:
            pl.DataFrame(values).with_columns(**extra).write_csv(table.path)
        write_table(whole.path, 1_000_000, 10_000)
        write_table(tenth := folder / "tenth.csv", 100_000, 1_000)
        for table in (small, wiki, commas, rounded, integers, grouped, wide, narrow, whole):
            yield from in_a_program(table, folder)
        yield from uploads([small._replace(repeats=3), wiki, whole], folder / "uploads")
        short, _, _ = to_results(tenth, folder / "short")
        long, peak, kept = to_results(whole.path, folder / "long")
        note = f"{long / short:.1f} times the {short:.3g} s of a tenth"
        yield Measurement(f"{whole.case} over HTTP: upload and run `auto`", long, note=note)
        yield Measurement(f"{whole.case} over HTTP: largest process", peak, unit="MB")
        yield Measurement(f"{whole.case} over HTTP: the API afterwards", kept, unit="MB")


if __name__ == "__main__":
    report(cases())
