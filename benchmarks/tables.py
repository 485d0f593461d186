"""Reading, storing and encoding tables, beside pandas and NumPy doing the same.

Each side runs in a fresh process, so that its peak memory is its own, and first warms up on a
tiny table. Both read, store and hash the table; then load it, group its rows by task and encode
them as standardised float32. pandas checks no cell and clips no outlier. Linux only.
"""

import hashlib
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
import psutil

from benchmarks.harness import Measurement, real_data, report, timed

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


def _ours(source: Path, stored: Path, task: str, target: str, _: str) -> dict[str, float]:
    from ftml.data.datasets import ingest
    from ftml.data.encoding import Encoding
    from ftml.data.tasks import load_task_table
    from ftml.specs.regret import RegretData

    def encode() -> np.ndarray:
        data = RegretData(dataset="table", task_column=task, target_column=target)
        table = load_task_table(stored, data, classify=target == "label")
        return Encoding.fit(table, None, "auto").features(table.features)

    store_seconds, info = timed(lambda: ingest([source], stored))
    encode_seconds, x = timed(encode)
    return {"store": store_seconds, "encode": encode_seconds, "rows": info.rows, "x": len(x)}


def _pandas(source: Path, stored: Path, task: str, target: str, style: str) -> dict[str, float]:
    import pandas as pd

    def store() -> int:
        dialect = {"sep": ";", "decimal": ","} if style == "european" else {}
        frame = pd.read_csv(source, **dialect)
        if "day" in frame:
            frame["day"] = pd.to_datetime(frame["day"], format="%Y-%m-%d")
        frame.to_pickle(stored)
        with stored.open("rb") as content:
            hashlib.file_digest(content, "sha256")
        return len(frame)

    def encode() -> np.ndarray:
        frame = pd.read_pickle(stored)
        order = np.argsort(pd.factorize(frame[task])[0], kind="stable")
        frame = frame.drop(columns=[task, target]).iloc[order]
        if "day" in frame:
            frame["day"] = frame["day"].astype("int64")
        x = pd.get_dummies(frame).to_numpy(np.float32, copy=True)
        x -= np.nanmean(x, axis=0)
        np.nan_to_num(x, copy=False)
        x /= np.sqrt(np.einsum("ij,ij->j", x, x, dtype=np.float64) / len(x)).astype(np.float32)
        return np.ascontiguousarray(x)

    store_seconds, rows = timed(store)
    encode_seconds, x = timed(encode)
    return {"store": store_seconds, "encode": encode_seconds, "rows": rows, "x": len(x)}


def _peak_megabytes(pid: int | str = "self") -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) / 1024


def _compared(case: str, source: Path, *columns: str) -> Iterator[Measurement]:
    def measure(side: str) -> dict[str, float]:
        command = [sys.executable, "-m", "benchmarks.tables", side, str(source), *columns]
        return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)

    ours, peer = measure("ours"), measure("pandas")
    assert ours["rows"] == ours["x"] == peer["rows"] == peer["x"]
    yield Measurement(f"{case}: read, store and hash", ours["store"], peer["store"], "pandas")
    yield Measurement(f"{case}: group and encode", ours["encode"], peer["encode"], "pandas")
    yield Measurement(f"{case}: peak memory", ours["peak"], peer["peak"], "pandas", "MB")


def _served(source: Path, home: Path) -> tuple[float, float]:
    """Seconds from upload to results on a warm server, and its largest process's peak in MB."""
    from tests.servers import start_server

    spec = {"kind": "regret", "loss": "squared", "methods": ["auto"]}
    table = {"dataset": "table", "task_column": "task", "target_column": "y"}
    home.mkdir()
    with start_server(home, workers=1) as server:
        server.run({**spec, "data": {"synthetic": {"tasks": 2}}})
        seconds, _ = timed(
            lambda: (server.upload("table", source), server.run({**spec, "data": table}))
        )
        processes = psutil.Process().children(recursive=True)
        return seconds, max(_peak_megabytes(process.pid) for process in processes)


def cases() -> Iterator[Measurement]:
    yield from _compared("wiki4.csv.gz", real_data() / "wiki4/wiki4.csv.gz", "task", "label", "")
    with tempfile.TemporaryDirectory() as name:
        tenth, whole, other = (Path(name) / f"{stem}.csv" for stem in ("tenth", "whole", "other"))
        write_table(other, 100_000, 1_000, separator=";", decimal_comma=True)
        yield from _compared("100,000 × 50, decimal commas", other, "task", "y", "european")
        write_table(other, 5_000, 50, columns=1_000)
        yield from _compared("5,000 × 1,000", other, "task", "y", "")
        write_table(tenth, 100_000, 1_000)
        write_table(whole, 1_000_000, 10_000)
        yield from _compared("1,000,000 × 50", whole, "task", "y", "")
        short, _ = _served(tenth, Path(name) / "home-tenth")
        long, peak = _served(whole, Path(name) / "home-whole")
        note = f"{long / short:.1f} times the {short:.3g} s of a tenth"
        yield Measurement("1,000,000 × 50 over HTTP: upload and run `auto`", long, note=note)
        yield Measurement("1,000,000 × 50 over HTTP: largest process", peak, unit="MB")


if __name__ == "__main__":
    if len(sys.argv) == 1:
        report(cases())
    else:
        side, source, *columns = sys.argv[1:]
        with tempfile.TemporaryDirectory() as folder:
            work = _ours if side == "ours" else _pandas
            write_table(small := Path(folder) / "small.csv", 100, 5)
            work(small, Path(folder) / "warm", "task", "y", "")
            figures = work(Path(source), Path(folder) / "stored", *columns)
        print(json.dumps({**figures, "peak": _peak_megabytes()}))
