"""`maml`, `pooled`, `aruba` and `ftrl` from submit to results, each beside JAX."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import jax_adaptive
from benchmarks.contest import beside_jax, peer_arrays, prepare, warm_server
from benchmarks.harness import Measurement, report

METHODS = {
    "`maml`": ("maml", jax_adaptive.maml),
    "`pooled`": ("pooled", jax_adaptive.pooled),
    **{
        f"`aruba`, `{rate}`": ({"type": "aruba", "rate": rate}, partial(jax_adaptive.aruba, rate))
        for rate in ("scalar", "per_entry", "full")
    },
    "`fal` with `ftrl`": ({"type": "fal", "learner": "ftrl"}, jax_adaptive.ftrl),
}
SHAPES = {
    "the usual case": {},
    "1 seed": {"seeds": 1},
    "1,000 seeds of 10 tasks": {"seeds": 1000, "tasks": 10},
    "5 features": {"features": 5},
    "300 features, 30 tasks, 2 seeds": {"features": 300, "tasks": 30, "seeds": 2},
    "m = 2,000, 20 tasks, 2 seeds": {"rows": 2000, "tasks": 20, "seeds": 2},
    "50,000 tasks of 6 rows, 1 seed": {"tasks": 50_000, "rows": 6, "seeds": 1},
    "tasks of 1 to 1,000 rows, 2 seeds": {"rows": None, "seeds": 2},
}


def peer_call(play, spec, stored):
    arrays = peer_arrays(spec, stored)
    return lambda steps: np.asarray(
        jax_adaptive.regrets(*arrays, steps, loss=spec.loss.type, play=play)
    )


def on_every_shape(methods) -> Iterator[Measurement]:
    """`methods` gives each title a method of a spec, and its peer."""
    with tempfile.TemporaryDirectory() as name, warm_server(folder := Path(name)) as server:
        for shape, settings in SHAPES.items():
            spec, stored = prepare(server, folder, settings)
            for title, (method, play) in methods.items():
                alone, call = spec | {"methods": [method]}, partial(peer_call, play)
                yield beside_jax(f"{title}: {shape}", server, alone, stored, call)


def cases() -> Iterator[Measurement]:
    return on_every_shape(METHODS)


if __name__ == "__main__":
    report(cases())
