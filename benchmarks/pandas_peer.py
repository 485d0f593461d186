"""Tables and exports as a user of pandas would write them: `pandas_peer ENGINE JOB ARGUMENT...`.

It imports nothing of ftml, since the engine `pyarrow` is only in MLflow's environment.
"""

import hashlib
import json
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import timed

DIALECTS = {
    "plain": {},
    "european": {"sep": ";", "decimal": ","},
    "thousands": {"thousands": ",", "engine": "c"},
}
RUNS = """
    SELECT id, method, seed, state, error, name, value FROM runs JOIN metrics ON run_id = id
    WHERE experiment_id = ?
"""


def store(engine: str, source: Path | str, style: str, stored: Path | str) -> dict[str, float]:
    """Gives the numbers of the last row."""
    # The engine `pyarrow` reads no thousands separators.
    frame = pd.read_csv(source, **{"engine": engine} | DIALECTS[style])
    if "day" in frame:
        frame["day"] = pd.to_datetime(frame["day"], format="%Y-%m-%d")
    frame.to_pickle(stored)
    with Path(stored).open("rb") as content:
        hashlib.file_digest(content, "sha256")
    return frame.tail(1).select_dtypes("number").iloc[0].dropna().to_dict()


def encode(stored: Path, target: str) -> tuple[np.ndarray, list[str]]:
    frame = pd.read_pickle(stored)
    order = np.argsort(pd.factorize(frame["task"])[0], kind="stable")
    frame = frame.drop(columns=["task", target]).iloc[order]
    if "day" in frame:
        frame["day"] = frame["day"].astype("int64")
    frame = pd.get_dummies(frame)
    x = frame.to_numpy(np.float32, copy=True)
    x -= np.nanmean(x, axis=0)
    np.nan_to_num(x, copy=False)
    x /= np.sqrt(np.einsum("ij,ij->j", x, x, dtype=np.float64) / len(x)).astype(np.float32)
    return np.ascontiguousarray(x), list(frame.columns)


def serve(engine: str, port: str, folder: str) -> None:
    import uvicorn
    from fastapi import FastAPI, Request

    app = FastAPI()

    @app.post("/{style}")
    async def upload(style: str, request: Request) -> dict[str, float]:
        pieces = request.stream()
        first = await anext(pieces)
        source = Path(folder, "upload.csv.gz" if first.startswith(b"\x1f\x8b") else "upload.csv")
        with source.open("wb") as file:
            file.write(first)
            async for piece in pieces:
                file.write(piece)
        return store(engine, source, style, Path(folder, "upload.pickle"))

    uvicorn.run(app, host="127.0.0.1", port=int(port), log_level="error")


def mean_curves(folder: str) -> pd.DataFrame:
    """From a file of [seeds, points] for each method."""
    from scipy.special import stdtrit

    frames = []
    for path in sorted(Path(folder).glob("*.npy")):
        values = np.load(path)
        seeds, points = values.shape
        mean = values.mean(0)
        half = stdtrit(seeds - 1, 0.975) * values.std(0, ddof=1, mean=mean) / np.sqrt(seeds)
        about = {"method": path.stem, "n": seeds, "x": np.arange(1, points + 1)}
        estimates = {"mean": mean, "ci_low": mean - half, "ci_high": mean + half}
        frames.append(pd.DataFrame(about | estimates))
    return pd.concat(frames)


def runs(database: str, experiment: str) -> pd.DataFrame:
    """From ftml's own tables."""
    with closing(sqlite3.connect(database)) as connection:
        rows = pd.read_sql(RUNS, connection, params=[experiment])
    about = rows.drop(columns=["name", "value"]).drop_duplicates("id").set_index("id")
    return about.join(rows.pivot(index="id", columns="name", values="value")).reset_index()


def export(engine: str, output: str, content: str, *source: str) -> float:
    """The seconds that it takes once everything is imported."""
    read = {"curves": mean_curves, "runs": runs}[content]
    write = pd.DataFrame.to_csv if output.endswith(".csv") else pd.DataFrame.to_parquet
    return timed(lambda: write(read(*source), output, index=False), 5)[0]


if __name__ == "__main__":
    engine, job, *arguments = sys.argv[1:]
    print(json.dumps({"store": store, "serve": serve, "export": export}[job](engine, *arguments)))
