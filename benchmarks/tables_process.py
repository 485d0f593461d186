"""One side of `tables` in a process of its own. It prints its figures and a sample of its rows."""

import json
import sys
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness import timed


def ftml_store(source: Path, style: str, stored: Path) -> None:
    from ftml.data.uploads import ingest

    ingest([source], stored)


def ftml_encode(stored: Path, target: str) -> tuple[np.ndarray, list[str]]:
    from ftml.data.features import Encoding
    from ftml.data.tasks.grouping import load_task_table
    from ftml.specs.regret import RegretData

    stored.touch()  # Or the table would come from the cache.
    data = RegretData(dataset="table", task_column="task", target_column=target)
    table = load_task_table(stored, data, classify=target == "label")
    encoding, names = Encoding.fit(table, None, "auto"), []
    for column in encoding.columns:
        if column.type == "category":
            names += (f"{column.name}_{level}" for level in column.levels)
        else:
            names += [column.name, "its absence"][: len(column.terms())]
    return encoding.features(table.features), names


def measure(side: str, source: str, target: str, style: str, repeats: str, small: str, folder: str):
    store, encode, stored = ftml_store, ftml_encode, Path(folder, side)
    if side != "ftml":
        from benchmarks import pandas_peer

        store, encode = partial(pandas_peer.store, side), pandas_peer.encode
    store(Path(small), "plain", stored)
    encode(stored, "y")
    storing, _ = timed(lambda: store(Path(source), style, stored), int(repeats))

    def sampled() -> tuple[int, dict[str, list[float]]]:
        x, names = encode(stored, target)
        return len(x), dict(zip(names, x[:: len(x) // 50].T.tolist(), strict=False))

    encoding, (rows, sample) = timed(sampled, int(repeats))
    peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 2**10
    return {"store": storing, "encode": encoding, "peak": peak, "rows": rows, "sample": sample}


if __name__ == "__main__":
    print(json.dumps(measure(*sys.argv[1:])))
