"""From a spec to its results.

The seeds run in batches that fit in memory. A batch's optima are solved once, for all methods. Its
tasks are then played a chunk at a time, and a report and perhaps a checkpoint follow each chunk.
"""

import math
from collections.abc import Generator, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from ftml.convex import adversary, bounds
from ftml.convex.arithmetic import Array
from ftml.convex.engine import chunks, recording
from ftml.convex.engine.batches import SeedBatch, first_batch
from ftml.convex.engine.gpu_check import why_unfit
from ftml.convex.engine.model_file import model_files
from ftml.convex.engine.recording import Recorder
from ftml.convex.engine.resolved import resolved
from ftml.convex.engine.runner import Runner, gains_from_simd, runner_of
from ftml.convex.engine.seed_fits import SeedFits
from ftml.convex.held_out import score
from ftml.convex.losses import Linear
from ftml.convex.method import MetaLearner
from ftml.convex.problem import Problem
from ftml.convex.solvers.hindsight import Hindsight
from ftml.convex.state import State
from ftml.convex.tasks import Optima
from ftml.errors import InputError
from ftml.runtime.progress import Progress
from ftml.runtime.threads import pieces
from ftml.specs.regret import RegretSpec

MAX_SEEDS = {"cpu": 256, "cuda": 4096}
# The shares of a batch's progress at which its optima are solved and its tasks are played.
SOLVED, PLAYED = 0.3, 0.95
UNCERTIFIED = "the best parameters in hindsight for task {} could not be solved to a certified gap"


def run_regret(
    spec: RegretSpec, dataset: Path | None, device: str, checkpoint: bytes | None
) -> Iterator[Progress]:
    """Run a spec that has no sweep, from its start or from a checkpoint, and report as it goes.

    A GPU that fails its check leaves the work to the CPU, unless the spec asks for one.
    """
    note = None
    if device.startswith("cuda") and (cause := why_unfit(device, _compute)):
        if spec.device == "cuda":
            raise InputError("device", f"{device} cannot take convex work: {cause}")
        device, note = (
            "cpu",
            f"Computed on the CPU, since the GPU cannot take convex work: {cause}.",
        )
    for progress in _compute(spec, dataset, device, checkpoint):
        noted = (replace(o, notes=[*o.notes, note]) for o in progress.outcomes) if note else None
        yield replace(progress, outcomes=list(noted)) if noted else progress


def _compute(
    spec: RegretSpec, dataset: Path | None, device: str, checkpoint: bytes | None
) -> Iterator[Progress]:
    done, begun = recording.load(checkpoint) if checkpoint else (0, [])
    most = MAX_SEEDS["cuda" if device.startswith("cuda") else "cpu"]
    while done < len(spec.seeds):
        # A batch that was begun keeps its seeds, whatever room this device has.
        seeds = list(begun[0].seeds) if begun else spec.seeds[done : done + most]
        if spec.data.adversary:
            seeds = seeds if begun else seeds[: adversary.most_seeds(spec)]
            steps = adversary.play(spec, seeds, device, begun)
        else:
            batch = first_batch(spec, dataset, seeds, device, whole=bool(begun))
            seeds, steps = batch.seeds, _run_batch(spec, batch, begun)
            del batch
        while (share := _quietly(steps)) is not None:
            fraction = (done + share * len(seeds)) / len(spec.seeds)
            position = (done + len(seeds), []) if share == 1 else (done, begun)
            progress = recording.report(fraction, begun)
            yield replace(progress, checkpoint=partial(recording.save, *position))
        done, begun = done + len(seeds), []


@np.errstate(all="ignore")
def _quietly(steps: Iterator[float]) -> float | None:
    """A run that diverges fails with its cause, so NumPy need not warn of it."""
    return next(steps, None)


def _run_batch(spec: RegretSpec, batch: SeedBatch, records: list[Recorder]) -> Iterator[float]:
    """Opens the records, unless they come from a checkpoint. Yields the share done, ending at 1."""
    runners, optima = yield from play(spec, batch, records)
    # Nothing is entered until the last pause, so that a checkpoint at any of them repeats nothing.
    fits, tested = [SeedFits.of(spec, batch, runner.settings) for runner in runners], []
    for runner, record, fit in zip(runners, records, fits, strict=True):
        yield from (PLAYED for _ in fit.steps()) if fit else ()
        tested.append((yield from _test(spec, batch, runner, record, fit)))
    if spec.sealed and spec.evaluate is None:
        regrets = yield from _play_held_out(spec, batch, runners)
        for record, regret in zip(records, regrets, strict=True):
            record.add_metrics({"test_regret": regret})
    for runner, record, metrics in zip(runners, records, tested, strict=True):
        if metrics:
            # Where no row could be given a loss, the run has none, and has not failed.
            unscored = metrics.pop("scored") == 0
            record.add_metrics({name: np.where(unscored, 0, v) for name, v in metrics.items()})
            record.final |= metrics
            record.note("No held-out row has a class that training saw: no test loss.", unscored)
            if isinstance(runner.method, MetaLearner):
                bounds.theorem_3(spec, batch, runner.method, record)
    if spec.is_trial:
        for record in records:
            record.close()
    else:
        spread = bounds.spread(optima, len(batch.seeds))
        for runner, record, fit in zip(runners, records, fits, strict=True):
            _conclude(spec, batch, runner, record, fit, spread)
    yield 1


def _conclude(
    spec: RegretSpec,
    batch: SeedBatch,
    runner: Runner,
    record: Recorder,
    fit: SeedFits | None,
    spread: bounds.Spread,
) -> None:
    """What a run has beyond its scores, and a trial does not need."""
    record.add_metrics({"diameter": spread.diameter})
    bounds.conclude(runner, record, batch.sizes, spread.radius)
    for note in batch.notes:
        record.note(note)
    for seed, notes in enumerate(fit.notes if fit else ()):
        for note in notes:
            record.note(note, np.arange(len(batch.seeds)) == seed)
    files = fit.files if fit else model_files(spec, batch, runner.settings, runner.learned())
    record.close(files, resolved(spec, runner))


def play(
    spec: RegretSpec, batch: SeedBatch, records: list[Recorder]
) -> Generator[float, None, tuple[list[Runner], Optima]]:
    """Solve the batch's optima, and let every method play all its tasks."""
    problem, sizes, (seeds, count) = batch.problem, batch.sizes, batch.sizes.shape
    if (hindsight := batch.solved.get("train")) is None:
        hindsight, shown = Hindsight(problem, batch.distinct, batch.planted), 0.0
        for share in hindsight.solve():
            shown = max(shown, SOLVED * share)
            yield SOLVED + (PLAYED - SOLVED) * records[0].tasks / count if records else shown
        if spec.is_trial:
            batch.solved["train"] = hindsight
    optima = Optima(hindsight.theta, hindsight.loss, batch.identity)
    runners = _runners(spec, batch, replace(problem, scored=not spec.is_trial), sizes)
    for runner in runners:
        if runner.method.foresees:
            theta = optima.theta if batch.distinct is batch.train else optima.theta[optima.which]
            runner.foresee(theta.reshape(seeds, count, *problem.domain.shape), sizes)
    chunks.open_records(runners, batch.seeds, records)
    for place in np.flatnonzero(np.isnan(optima.loss)[optima.which]).tolist():
        for record in records:
            record.fail(batch.seeds[place // count], UNCERTIFIED.format(place % count + 1))

    growth = bounds.quadratic_growth(hindsight) if spec.quadratic_growth else None
    drawn = _drawn(batch) if spec.evaluate and spec.evaluate.state == "drawn" else None
    # A chunk's curves are held whole, and so are the states that may be drawn.
    kept = 32 + (drawn is not None) * optima.theta.shape[1]
    for first, width, chunk in _chunks(runners, sizes, records[0].tasks, kept):
        tasks, some = batch.train.take(chunk), optima._replace(which=optima.which[chunk])
        shared = {} if growth is None else {"quadratic_growth": growth[some.which]}
        played = chunks.play(runners, records, tasks, some, shared, drawn is not None)
        if drawn is not None:
            for record, own in zip(records, played, strict=True):
                _remember(record, own.history, drawn - first, width)
        yield SOLVED + (PLAYED - SOLVED) * (first + width) / count
    return runners, optima


def _runners(spec: RegretSpec, batch: SeedBatch, problem: Problem, sizes: Array) -> list[Runner]:
    parameters = math.prod(problem.domain.shape)
    alike = bool((sizes == sizes[0]).all())
    vectorised = alike and gains_from_simd(len(sizes), parameters, problem.dtype)
    return [
        runner_of(method)(method, problem, batch.seeds, batch.lipschitz, vectorised)
        for method in spec.methods
    ]


def _chunks(
    runners: list[Runner], sizes: Array, first: int, kept: int, before: int = 0
) -> Iterator[tuple[int, int, Array]]:
    """From the task `first` on: each chunk's first task, its width, and its places in all seeds.

    `kept` numbers are held for each task of a chunk, and `before` tasks precede all of these.
    """
    problem, (seeds, count) = runners[0].problem, sizes.shape
    work = np.sum([runner.method.work(*problem.domain.shape, sizes[0]) for runner in runners], 0)
    room = 1 + chunks.NUMBERS // (seeds * len(runners) * kept)
    # A GPU plays all the seeds at once, each at a sixteenth of a core's pace.
    budget = chunks.WORK * (min(problem.breadth, seeds / 16) if problem.breadth > 1 else 1)
    while first < count:
        most = min(room, *(runner.most_tasks(before + first) or count for runner in runners))
        width = next(pieces(seeds * work[first : first + most], budget)).stop
        places = count * np.arange(seeds)[:, None] + np.arange(first, first + width)
        yield first, width, places.ravel()
        first += width


def _play_held_out(
    spec: RegretSpec, batch: SeedBatch, trained: list[Runner]
) -> Generator[float, None, list[Array]]:
    """Each method's mean regret on the held-out tasks, which a copy of it plays after training."""
    tasks, sizes = batch.query, batch.query.sizes.reshape(len(batch.seeds), -1)
    if spec.classifies:  # A row of an unseen class is all zeros, so its label does not matter.
        tasks = tasks._replace(y=tasks.y.clip(0))
    problem = replace(batch.problem, longest=max(batch.problem.longest, int(sizes.max())))
    if (hindsight := batch.solved.get("held")) is None:
        hindsight = Hindsight(problem, tasks)
        yield from (PLAYED for _ in hindsight.solve())
        batch.solved["held"] = hindsight
    runners = _runners(spec, batch, problem, sizes)
    for runner, earlier in zip(runners, trained, strict=True):
        runner.load(earlier.named())
    records = [Recorder(runner.settings.label, batch.seeds) for runner in runners]
    for _, _, chunk in _chunks(runners, sizes, 0, 32, batch.sizes.shape[1]):
        optima = Optima(hindsight.theta, hindsight.loss, chunk)
        chunks.play(runners, records, tasks.take(chunk), optima, {})
        yield PLAYED
    return [record.final["task_averaged_regret"] for record in records]


def _drawn(batch: SeedBatch) -> Array:
    """Theorem 3 starts each new task from the state at a uniformly drawn training task."""
    tasks, held = batch.sizes.shape[1], len(batch.query.sizes) // len(batch.seeds)
    return np.array([np.random.default_rng([s, 1]).integers(tasks, size=held) for s in batch.seeds])


def _remember(record: Recorder, history: State, drawn: Array, width: int) -> None:
    seed, held = np.nonzero((drawn >= 0) & (drawn < width))
    for name, rows in history._asdict().items():
        kept = record.totals.setdefault(f"drawn_{name}", np.zeros((*drawn.shape, rows.shape[1])))
        kept[seed, held] = rows[seed * width + drawn[seed, held]]


def _test(
    spec: RegretSpec, batch: SeedBatch, runner: Runner, record: Recorder, fit: SeedFits | None
) -> Generator[float, None, dict[str, Array]]:
    """Means over the query rows of each seed's held-out tasks."""
    if spec.evaluate is None:
        return {}
    problem, support, query = batch.problem, batch.support, batch.query
    seeds, held, state = len(batch.seeds), len(query.sizes), None
    owners, sums = np.arange(seeds).repeat(held // seeds), np.empty((3, held))
    if spec.evaluate.state == "drawn":
        owners = np.arange(held)
        state = State(*(record.totals[f"drawn_{name}"].reshape(held, -1) for name in State._fields))
    work = (
        runner.method.work(*problem.domain.shape, support.sizes)
        + query.sizes * runner.method.phi.size
    )
    for piece in () if fit else pieces(work, chunks.WORK):
        theta = runner.adapt(support.take(piece), owners[piece], spec.evaluate.adapt, state)
        sums[:, piece] = score(runner.problem, query.take(piece), theta)
        yield PLAYED
    losses, scored, merits = fit.sums if fit else sums.reshape(3, seeds, -1)
    merit = merits.sum(1) / query.sizes.reshape(seeds, -1).sum(1)
    metrics = {"scored": scored.sum(1), "test_loss": losses.sum(1) / scored.sum(1)}
    metrics["test_risk"] = (losses / scored.clip(1)).sum(1) / (scored > 0).sum(1)
    if problem.loss.classifies:
        metrics["test_accuracy"] = merit
    elif not isinstance(problem.loss, Linear):
        metrics["test_rmse"] = np.sqrt(merit) * [
            e.target_scale if e else 1 for e in batch.encodings
        ]
    return metrics
