"""Small tables of related tasks, and specs that tune on them."""

import numpy as np
import polars as pl

FAL = {"type": "fal", "guess": {"loguniform": [0.01, 10]}}
PARTS = ["train"] * 6 + ["validation", "test"] * 2


def panel(classes=0, rows=6, parts=PARTS):
    random = np.random.default_rng(0)
    task = np.arange(len(parts)).repeat(rows)
    x = random.normal(size=(len(task), 2))
    y = (x * random.normal([1, -1], 0.3, (len(parts), 2))[task]).sum(1)
    y = np.digitize(y, [-0.7, 0.7][: classes - 1]) if classes else y
    return pl.DataFrame(x, ["a", "b"]).with_columns(task=task, y=y, part=np.array(parts)[task])


def spec(*methods, trials=3, data=None, tune=None, **more):
    columns = {"dataset": "t", "task_column": "task", "target_column": "y", "split_column": "part"}
    return {
        "kind": "regret",
        "data": columns | (data or {}),
        "loss": "squared",
        "methods": list(methods),
        "tune": {"trials": trials, "seeds": 1, "at_once": 2} | (tune or {}),
    } | more
