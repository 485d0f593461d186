"""Tuning `fal` beside Optuna driving warm JAX, and what pruning saves on few-shot tasks."""

import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optuna
from jax import lax

from benchmarks import jax_peer
from benchmarks.contest import warm_server
from benchmarks.harness import Measurement, real_data, report, timed
from ftml.convex.engine.batches import first_batch
from ftml.data.uploads import ingest
from ftml.runtime.dispatch import execute
from ftml.specs import parse_spec

RANGES = {"guess": (0.001, 10), "step_scale": (0.001, 100)}
TRIALS, REPEATS = 100, 3
WIKI4 = {
    "kind": "regret",
    "data": {"dataset": "wiki4", "task_column": "task", "target_column": "label"}
    | {"scale": "none", "samples_per_task": 32},
    "loss": "logistic",
    "lipschitz": 1,
    "methods": [{"type": "fal"} | {name: {"loguniform": [*ends]} for name, ends in RANGES.items()}],
    "seeds": 8,
}
SHOTS = 16
CASES = {
    "by regret": {"tune": {"trials": TRIALS}},
    f"by loss after {SHOTS} shots": {
        "tune": {"trials": TRIALS, "metric": "validation_loss"},
        "evaluate": {"shots": SHOTS},
    },
}
FEWSHOT = {
    "kind": "fewshot",
    "data": {"dataset": "omniglot", "ways": 5, "shots": 1},
    "network": {"filters": 16},
    "methods": [
        {"type": "reptile", "meta_iterations": 200, "meta_batch": 2}
        | {"inner_lr": {"loguniform": [1e-4, 1]}, "meta_lr": {"loguniform": [0.01, 1]}}
    ],
    "evaluate": {"episodes": 200, "every": 20, "steps": 5},
    "tune": {"trials": 24},
}


@partial(jax.jit, static_argnames="adapts")
def lean_score(x, y, train, best, held, guess, step_scale, adapts):
    """`fal`'s validation score over all seeds. The optima were solved once, for all trials."""

    def descend(phi, eta, rows):
        def row(carry, example):
            theta, total = carry
            z = (theta * example[0]).sum(1)
            move = eta * jax_peer.slope("logistic", z, example[1])[:, None] * example[0]
            after = jax_peer.step("ball", 1.0, theta, move)
            return (after, total + theta if adapts else total), z

        (_, total), z = lax.scan(row, (phi, 0 * phi), (x[rows], y[rows]))
        return total / len(rows), jax_peer.value("logistic", z.T, y[rows].T).sum()

    def task(carry, inputs):
        (phi, guess, seen), (rows, optimum) = carry, inputs
        _, paid = descend(phi, step_scale * guess / len(rows) ** 0.5, rows)
        far = jnp.sqrt(((optimum - phi) ** 2).sum()) > guess * (1 + 1e-6)
        return (
            phi + (optimum - phi) / (seen + 1),
            jnp.where(far, 2 * guess, guess),
            seen + 1,
        ), paid

    def seed(rows, optima, held):
        start = 0 * optima[0], jnp.float32(guess), jnp.float32(0)
        # No loss of a training task is used, so XLA leaves out their rows altogether.
        state, _ = lax.scan(task, start, (rows, optima))
        if not adapts:
            rows, optima, least = held
            return (lax.scan(task, state, (rows, optima))[1] - least).mean()

        def scored(support, query):
            theta, _ = descend(state[0], step_scale * state[1] / SHOTS**0.5, support)
            return jax_peer.value("logistic", theta @ x[query].T, y[query].T).mean()

        return jax.vmap(scored)(*held).mean()

    return jax.vmap(seed)(train, best, held).mean()


def peers(spec, stored):
    """By name, what makes a function of the settings, on the very tasks that a trial has."""
    trial = spec.extremes()[0].as_trial()
    batch = first_batch(trial, stored, spec.tune.seeds, "cpu", whole=True)
    x, y = batch.train.x.astype("f4"), np.eye(4, dtype="f4")[batch.train.y.astype(int)]
    x, y, seeds = jax.device_put(x), jax.device_put(y), len(batch.seeds)

    def rows(tasks):
        return jax.device_put(tasks.order.reshape(seeds, -1, tasks.sizes[0]).astype("i4"))

    solve = jax.jit(
        lambda own: jax_peer.hindsight(x, y, own, None, None, 1.0, 6, "logistic", "ball")
    )
    train, query, adapts = rows(batch.train), rows(batch.query), spec.evaluate is not None

    def usual():
        both = jnp.concatenate([train, query], 1)
        names = {"loss": "logistic", "domain": "ball", "methods": ("fal",), "learner": "ogd"}

        def score(guess, step_scale):
            given = x, y, both, None, None, 1.0, 1 / step_scale, 6, guess
            return float(
                np.asarray(jax_peer.regrets(*given, **names))[..., train.shape[1] :].mean()
            )

        return score

    def lean():
        best, _ = solve(train)
        held = (rows(batch.support), query) if adapts else (query, *solve(query))
        return lambda **own: float(lean_score(x, y, train, best, held, adapts=adapts, **own))

    return {"lean JAX": lean} if adapts else {"warm JAX": usual, "lean JAX": lean}


def optimise(ready, seed):
    score = ready()

    def objective(trial):
        return score(**{n: trial.suggest_float(n, *ends, log=True) for n, ends in RANGES.items()})

    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
    study.optimize(objective, n_trials=TRIALS)
    return study.best_value


def tune(spec, stored):
    """The trials as they ended, and the final runs' outcomes."""
    trials, outcomes = {}, []
    for progress in execute(spec, stored):
        trials |= {trial.number: trial for trial in progress.trials}
        outcomes += progress.outcomes
    return list(trials.values()), outcomes


def convex(folder: Path) -> Iterator[Measurement]:
    table, stored = real_data() / "wiki4" / "wiki4.csv.gz", folder / "wiki4"
    ingest([table], stored)
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    with warm_server(folder) as server:
        server.upload("wiki4", table)
        for case, changes in CASES.items():
            spec = parse_spec(WIKI4 | changes)
            (chosen,) = (trial for trial in tune(spec, stored)[0] if trial.chosen)
            server.run(WIKI4 | changes)
            ours, _ = timed(partial(tune, spec, stored), REPEATS)
            served, _ = timed(partial(server.run, WIKI4 | changes), REPEATS)
            for peer, ready in peers(spec, stored).items():
                apart = abs(ready()(**chosen.settings) / chosen.value - 1)
                assert apart < 1e-3, f"{case}: the scores differ by {apart:.1e}"
                runs = [timed(partial(optimise, ready, seed)) for seed in range(REPEATS)]
                seconds, best = np.median([s for s, _ in runs]), min(value for _, value in runs)
                note = (
                    f"over HTTP: {served:.3g} s, ratio {seconds / served:.2f}; chosen score "
                    f"{chosen.value:.5f}, {chosen.value / best - 1:+.3%} from the peer's best"
                )
                name = f"{TRIALS} trials of `fal` {case}"
                yield Measurement(name, ours, float(seconds), f"Optuna and {peer}", note=note)


def fewshot(folder: Path) -> Iterator[Measurement]:
    """Work is processor time, final run included."""
    ingest(sorted((real_data() / "omniglot").glob("*.zip")), stored := folder / "omniglot")
    found = []
    for prune in (True, False):
        spec = parse_spec(FEWSHOT | {"tune": FEWSHOT["tune"] | {"prune": prune}})
        start = time.process_time()
        trials, (outcome,) = tune(spec, stored)
        (chosen,) = (trial for trial in trials if trial.chosen)
        pruned = sum(trial.state == "pruned" for trial in trials)
        scores = f"validation {chosen.value:.3f}, test {outcome.metrics['test_accuracy']:.3f}"
        iterations = FEWSHOT["evaluate"]["every"] * sum(len(trial.steps) for trial in trials)
        scores = f"{iterations:,} meta-iterations, {scores}"
        found.append((time.process_time() - start, f"{pruned} pruned: {scores}"))
    (ours, first), (whole, second) = found
    name = f"{FEWSHOT['tune']['trials']} trials of Reptile on Omniglot"
    yield Measurement(name, ours, whole, "without pruning", note=f"{first}; {second}")


def measure() -> Iterator[Measurement]:
    for part in (convex, fewshot):
        if part.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            with tempfile.TemporaryDirectory() as folder:
                yield from part(Path(folder))


if __name__ == "__main__":
    report(measure())
