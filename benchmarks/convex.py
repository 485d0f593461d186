"""Regret experiments, in memory and on warm workers, beside JAX and cvxpy."""

import importlib
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import psutil

import ftml
from benchmarks.contest import (
    METHODS,
    batches_of,
    beside_jax,
    in_memory,
    prepare,
    steady,
    warm_server,
)
from benchmarks.harness import DEVICE, Measurement, real_data, report, timed
from ftml.data.uploads import ingest
from ftml.specs import parse_spec
from ftml.specs.text import read_spec
from tests.servers import FTML, start_server

EXAMPLES = Path(__file__).parents[1] / "examples"
CASES = {
    "The usual case": {},
    "1 seed": {"seeds": 1},
    "1,000 seeds of 50 tasks": {"seeds": 1000, "tasks": 50},
    "5 features": {"features": 5},
    "1,000 features, 4 seeds": {"features": 1000, "seeds": 4},
    "m = 1": {"rows": 1},
    "m = 2,000, 50 tasks, 4 seeds": {"rows": 2000, "tasks": 50, "seeds": 4},
    "50,000 tasks of 6 rows, 1 seed": {"tasks": 50_000, "rows": 6, "seeds": 1},
    "Tasks of 1 to 1,000 rows, 4 seeds": {"rows": None, "seeds": 4},
    "`omd`": {"learner": "omd"},
    "`fli_average`": {"methods": ["fli_average"]},
    "`ova_logistic`": {"loss": "ova_logistic"},
    "`squared`": {"loss": "squared"},
    "`hinge`": {"loss": "hinge"},
    "`absolute`": {"loss": "absolute"},
    "Box": {"domain": {"type": "box", "radius": 0.1}},
    "`linear` on the simplex": {"loss": "linear", "domain": {"type": "simplex"}},
}
# These were first timed after the engine was finished.
UNTUNED = {
    "13 seeds of 77 tasks, 11 rows, 17 features, 7 classes": (13, 77, 11, 17, 7),
    "3 seeds of 900 tasks, 50 rows, 120 features, 2 classes": (3, 900, 50, 120, 2),
    "40 seeds of 30 tasks, 300 rows, 8 features, 10 classes": (40, 30, 300, 8, 10),
    "100 seeds of 400 tasks, 2 rows, 64 features, 5 classes": (100, 400, 2, 64, 5),
}
for _case, _shape in UNTUNED.items():
    CASES[_case] = dict(zip(("seeds", "tasks", "rows", "features", "classes"), _shape, strict=True))


def peak_megabytes(server):
    def peak(process):
        status = Path(f"/proc/{process.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) / 1000

    return max(peak(process) for process in psutil.Process(server.pid).children(recursive=True))


def figure(server, folder):
    """Prints its row beside JAX, and yields its other measurements."""
    table = real_data() / "wiki4" / "wiki4.csv.gz"
    server.upload("wiki4", table)
    ingest([table], folder / "wiki4")
    example = EXAMPLES / "wiki4-regret.yaml"
    spec = read_spec(example)
    case = "The `wiki4` figure: six sizes, 32 seeds"
    print((contest := beside_jax(case, server, spec, folder / "wiki4")).row(case), flush=True)
    yield Measurement(
        "The `wiki4` figure's largest worker process", peak_megabytes(server), unit="MB"
    )
    command = partial(subprocess.run, env=server.env, check=True, capture_output=True)
    seconds, _ = timed(lambda: command([FTML, "run", example]), 3)
    yield Measurement("The figure through `ftml run`", seconds, contest.jax, "warm JAX")
    seconds, _ = timed(lambda: ftml.run(spec, table, device=DEVICE), 3)
    case = "The same through `ftml.run`, reading the file, in one process"
    yield Measurement(case, seconds, contest.jax, "warm JAX")


def leaders(server):
    """`ftrl` on `wiki4`, beside a cvxpy problem that is compiled once and solved at each step."""
    import cvxpy as cp

    rows, frame = 32, pl.read_csv(real_data() / "wiki4" / "wiki4.csv.gz")
    data = {"dataset": "wiki4", "task_column": "task", "target_column": "label", "scale": "none"}
    data |= {"samples_per_task": rows, "shuffle": False}
    spec = {"kind": "regret", "data": data, "loss": "logistic", "lipschitz": 1}
    spec["methods"] = [{"type": "single_task", "learner": "ftrl"}]
    seconds, experiment = steady(lambda: server.run(spec))
    (curve,) = server.items(f"/v1/experiments/{experiment}/curves", metric="regret")

    x = frame[:rows].drop("task", "label").to_numpy()
    y = frame[:rows, "label"].to_dummies().to_numpy()
    theta, seen = cp.Variable((4, x.shape[1])), cp.Parameter(rows, nonneg=True)
    losses = cp.log_sum_exp(x @ theta.T, axis=1) - cp.sum(cp.multiply(y, x @ theta.T), axis=1)
    ball = [cp.norm(theta, "fro") <= 1]
    leader = cp.Problem(cp.Minimize(seen @ losses + cp.sum_squares(theta) * rows**0.5 / 2), ball)

    def play():
        paid = 0
        for step in range(rows):
            seen.value = 1.0 * (np.arange(rows) < step)
            leader.solve(cp.CLARABEL)
            paid += losses.value[step]
        return paid

    peer, paid = timed(play, 3)
    regret = paid - cp.Problem(cp.Minimize(cp.sum(losses)), ball).solve(cp.CLARABEL)
    assert abs(curve["mean"][0] / regret - 1) < 1e-3
    ours = 1e6 * seconds / (rows * len(curve["x"]))
    return Measurement("One step of `ftrl`, m = 32", ours, 1e6 * peer / rows, "cvxpy", "µs")


def plug_in(folder):
    """The example's copy of `fal` beside the built-in one, with the tasks in memory."""
    sys.path.append(str(EXAMPLES / "plugin"))
    importlib.import_module("ftml_example.fal")
    figure = read_spec(EXAMPLES / "wiki4-regret.yaml")

    def measure(method):
        specs = [at for _, at in parse_spec(figure | {"methods": [method]}).points()]
        points = [(at, batches_of(at, folder / "wiki4")) for at in specs]
        return steady(lambda: np.concatenate([in_memory(*point) for point in points]))

    (ours, regrets), (built_in, expected) = measure("my_fal"), measure("fal")
    assert np.allclose(regrets, expected, rtol=1e-6)
    return Measurement("A plug-in copy of `fal` on `wiki4`", ours, built_in, "built in")


def growth(folder):
    """Ten times the work, on one worker so that the planner cannot hide it."""
    small = {"kind": "regret", "methods": METHODS, "seeds": 64}
    small["data"] = {"synthetic": {"tasks": 200, "features": 30}}
    longer = small | {"data": {"synthetic": {"tasks": 2000, "features": 30}}}
    with start_server(folder / "one", 1) as server:
        base, _ = steady(lambda: server.run(small))
        seconds, _ = timed(lambda: server.run(small | {"seeds": 640}))
        yield Measurement("Ten times the seeds (640)", seconds / base, unit="times as long")
        yield Measurement("A worker's peak with 640 seeds", peak_megabytes(server), unit="MB")
        server.run(small | {"seeds": 2000})
        yield Measurement("The same with 2,000", peak_megabytes(server), unit="MB")
        seconds, _ = timed(lambda: server.run(longer))
        yield Measurement("Ten times the tasks (2,000)", seconds / base, unit="times as long")


def main(words):
    """With `words`, only the cases that contain one of them."""

    def wanted(case):
        return not words or any(word in case for word in words)

    print("| Case | Warm JAX, s | In memory, s | Ratio | Over HTTP, s | Ratio |")
    print("|---|---:|---:|---:|---:|---:|")
    with tempfile.TemporaryDirectory() as name:
        folder, everything = Path(name), DEVICE == "cpu" and not words
        with warm_server(folder) as server:
            others = list(figure(server, folder)) if wanted("wiki4") else []
            for case in filter(wanted, CASES):
                contest = beside_jax(case, server, *prepare(server, folder, CASES[case]))
                print(contest.row(case), flush=True)
            others += [leaders(server)] if everything else []
        others += [plug_in(folder), *growth(folder)] if everything else []
    print()
    report(others)


if __name__ == "__main__":
    main(sys.argv[1:])
