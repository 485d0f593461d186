"""`maml`, `pooled`, `aruba` and `ftrl` beside JAX.

Each cell gives the seconds in memory, then the ratios to warm JAX in memory and over HTTP.
"""

import tempfile
from functools import partial
from pathlib import Path

from benchmarks import jax_adaptive
from benchmarks.contest import beside_jax, compiled, peer_arrays, prepare, warm_server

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
    "The usual case": {},
    "1 seed": {"seeds": 1},
    "1,000 seeds of 10 tasks": {"seeds": 1000, "tasks": 10},
    "5 features": {"features": 5},
    "300 features, 30 tasks, 2 seeds": {"features": 300, "tasks": 30, "seeds": 2},
    "m = 2,000, 20 tasks, 2 seeds": {"rows": 2000, "tasks": 20, "seeds": 2},
    "50,000 tasks of 6 rows, 1 seed": {"tasks": 50_000, "rows": 6, "seeds": 1},
    "Tasks of 1 to 1,000 rows, 2 seeds": {"rows": None, "seeds": 2},
}


def peer_call(play, spec, stored):
    return compiled(jax_adaptive.regrets, peer_arrays(spec, stored), loss=spec.loss.type, play=play)


def on_every_shape(methods):
    """Print a row for each shape. `methods` gives each column a method of a spec, and its peer."""
    print(f"| Shape | {' | '.join(methods)} |\n|---|{'---|' * len(methods)}")
    with tempfile.TemporaryDirectory() as name, warm_server(folder := Path(name)) as server:
        for shape, settings in SHAPES.items():
            spec, stored = prepare(server, folder, settings)
            cells = []
            for title, (method, play) in methods.items():
                alone, call = spec | {"methods": [method]}, partial(peer_call, play)
                cells.append(beside_jax(f"{title}: {shape}", server, alone, stored, call).cell())
            print(f"| {shape} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    on_every_shape(METHODS)
