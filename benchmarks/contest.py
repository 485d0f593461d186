"""One regret experiment, in memory and from submit to results, beside JAX on the same tasks."""

import os
import tempfile
from functools import partial
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import polars as pl
from numba.core import event

from benchmarks import jax_peer
from benchmarks.harness import DEVICE, timed
from ftml.convex.engine import driver
from ftml.convex.engine.batches import first_batch
from ftml.data.uploads import ingest
from ftml.specs import parse_spec
from tests.servers import start_server

METHODS = ["single_task", "strawman", "fal", "fli_last", "omniscient"]
USUAL = {"tasks": 200, "rows": 24, "features": 30, "classes": 3, "seeds": 16}
# A first call that takes longer, with nothing to compile, is as good as a warm one.
LONG_SECONDS = 2

os.environ["FTML_COMPILE_AHEAD"] = "0"

# Left alone, JAX takes most of a GPU's memory at once, and multiplies with 10 bits of precision.
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
jax.config.update("jax_default_matmul_precision", "highest")
jax.config.update("jax_platforms", DEVICE)


def warm_server(folder):
    """A worker for each core, or one on the GPU."""
    return start_server(folder, os.cpu_count() if DEVICE == "cpu" else 1)


def write_table(path, tasks, rows, features, classes, numeric):
    """Related tasks with correlated features."""
    random = np.random.default_rng(0)
    sizes = np.full(tasks, rows) if rows else np.minimum(1 + 3 * random.pareto(0.8, tasks), 1000)
    task = np.repeat(np.arange(tasks), sizes.astype(int))
    x = random.normal(size=(len(task), features)) + random.normal(size=features)
    x /= np.linalg.norm(x, axis=1, keepdims=True)
    shape = 1 if numeric else classes, features
    theta = 3 * random.normal(size=shape) + random.normal(size=(tasks, *shape))
    z = np.einsum("nkd,nd->nk", theta[task], x) + random.gumbel(size=(len(task), shape[0]))
    y = z[:, 0] if numeric else z.argmax(1)
    pl.DataFrame(x).with_columns(task=task, y=y).write_parquet(path)


def prepare(server, folder, settings):
    """The case's spec, with its table uploaded, and the same table as the engine stores it."""
    s = USUAL | {"loss": "logistic", "methods": METHODS, "learner": "ogd", "domain": {}} | settings
    methods = [{"type": m, "learner": s["learner"]} if m in METHODS else m for m in s["methods"]]
    spec = {"kind": "regret", "methods": methods} | {k: s[k] for k in ("loss", "domain", "seeds")}
    if s["loss"] == "linear":
        synthetic = {"tasks": s["tasks"], "features": s["features"]}
        return spec | {"data": {"synthetic": synthetic, "samples_per_task": s["rows"]}}, None
    # Twice the rows that are played, so that no two seeds have the same tasks.
    shape = s["tasks"], s["rows"] and 2 * s["rows"], s["features"], s["classes"]
    write_table(folder / "table.parquet", *shape, s["loss"] in ("squared", "absolute"))
    server.upload("table", folder / "table.parquet")
    stored = Path(tempfile.mkdtemp(dir=folder)) / "stored"
    ingest([folder / "table.parquet"], stored)
    data = {"dataset": "table", "task_column": "task", "target_column": "y", "scale": "none"}
    return spec | {"data": data | {"samples_per_task": s["rows"]}}, stored


def to_results(server, spec, device=DEVICE):
    path = f"/v1/experiments/{server.run(spec | {'device': device})}/results"
    return np.array([item["mean"] for item in server.items(path, metric="task_averaged_regret")])


def warm_workers(server, spec):
    """A spec of one batch would warm only one worker, and the other might take the timed one."""
    for experiment in [
        server.submit(spec | {"device": DEVICE}) for _ in server.items("/v1/workers")
    ]:
        server.wait(experiment)
    to_results(server, spec)


def batches_of(spec, stored):
    """The tasks in memory, in the groups of seeds that a worker would draw."""
    seeds, batches = spec.seeds, []
    while seeds:
        batches.append(first_batch(spec, stored, seeds[: driver.MAX_SEEDS[DEVICE]], DEVICE, False))
        seeds = seeds[len(batches[-1].seeds) :]
    return batches


def in_memory(spec, batches):
    """Certified optima, every method's play and all its curves. Gives the mean regrets."""
    finals = []
    for batch in batches:
        list(driver.play(spec, batch, records := []))
        finals.append([record.final["task_averaged_regret"] for record in records])
    return np.concatenate(finals, 1).mean(1)


def peer_arrays(spec, stored):
    """The very tasks that the engine draws: the leading arguments of `jax_peer.regrets`."""
    batch = first_batch(spec, stored, spec.seeds, "cpu", whole=True)
    train, sizes, domain = batch.train, batch.sizes, batch.problem.domain
    real = (places := np.arange(sizes.max())) < sizes[..., None]
    rows = train.order[(train.starts.reshape(sizes.shape)[..., None] + places) * real]
    y = np.eye(domain.shape[0])[train.y.astype(int)] if spec.classifies else train.y[:, None]
    shared = stored and np.array_equal(np.sort(rows[0][real[0]]), np.arange(len(y)))
    tasks = batch.identity.reshape(sizes.shape).astype("i4") if shared else None
    mask = None if real.all() else real.astype("f4")
    arrays = train.x.astype("f4"), y.astype("f4"), rows.astype("i4"), mask, tasks
    return *jax.device_put(arrays), domain.size, float(batch.lipschitz[0])


def peer_call(spec, stored):
    """JAX's regrets [seeds, methods, T] at one point, as a function of its solver's steps."""
    names = {"loss": spec.loss.type, "domain": spec.domain.type, "learner": spec.methods[0].learner}
    names["methods"] = tuple(method.type for method in spec.methods)
    return compiled(jax_peer.regrets, peer_arrays(spec, stored), **names)


def compiled(regrets, arrays, **names):
    program = regrets.lower(*arrays, 0, **names).compile()
    return lambda steps: np.asarray(program(*arrays, steps))


def median(work):
    """The median of as many calls as take about 0.3 s, and the last result."""
    seconds, result = timed(work)
    return (
        timed(work, min(2 * int(0.15 / seconds) + 1, 15)) if seconds < 0.15 else (seconds, result)
    )


def steady(work):
    """The same after a call that warms up."""
    work()
    return median(work)


class Contest(NamedTuple):
    """One case's seconds, and their forms on the page of benchmarks."""

    jax: float
    in_memory: float
    over_http: float

    def ratios(self) -> tuple[str, str]:
        """In memory, in bold if it misses the aim, and over HTTP."""
        ratio = self.jax / self.in_memory
        return (
            f"**{ratio:.2f}**" if ratio < 2 else f"{ratio:.2f}",
            f"{self.jax / self.over_http:.2f}",
        )

    def row(self, case: str) -> str:
        memory, http = self.ratios()
        ours = f"{self.in_memory:.3g} | {memory} | {self.over_http:.3g} | {http}"
        return f"| {case} | {self.jax:.3g} | {ours} |"

    def cell(self) -> str:
        return f"{self.in_memory:.2g}: {', '.join(self.ratios())}"


def beside_jax(case, server, spec, stored, peer_call=peer_call):
    """ftml with its tasks in memory and from submit to results, and warm JAX, which must agree."""
    points = [(at, batches_of(at, stored)) for _, at in parse_spec(spec).points()]

    def play():
        return np.concatenate([in_memory(*point) for point in points])

    with event.install_recorder("numba:compile") as compilations:
        seconds, ours = timed(play)
    if seconds < LONG_SECONDS or compilations.buffer:
        seconds, ours = median(play)
    if seconds < LONG_SECONDS:
        warm_workers(server, spec)
    served, stored_means = median(partial(to_results, server, spec))
    assert np.allclose(stored_means, ours, rtol=1e-4), f"{case}: the service's results differ"
    if DEVICE != "cpu":
        apart = np.abs(to_results(server, spec, "cpu") / ours - 1).max()
        assert apart < 1e-4, f"{case}: the CPU's results differ by {apart:.1e}"
    calls = [peer_call(at, stored) for at, _ in points]

    def peer(steps):
        return np.concatenate([call(steps).mean((0, 2), dtype=np.float64) for call in calls])

    for steps in (4, 6, 9, 14, 20, 40, 80, 200, 600):
        warm, theirs = timed(partial(peer, steps))
        if (difference := np.abs(theirs / ours - 1).max()) < 1e-3:
            warm = median(partial(peer, steps))[0] if warm < LONG_SECONDS else warm
            return Contest(warm, seconds, served)
    raise AssertionError(f"{case}: the results differ by {difference:.1e}")
