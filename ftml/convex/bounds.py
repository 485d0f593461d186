"""What the theorems say about a run, and whether their assumptions held in it."""

import math
from typing import NamedTuple

import numpy as np

from ftml.convex.arithmetic import Array
from ftml.convex.engine.batches import SeedBatch
from ftml.convex.engine.recording import Recorder
from ftml.convex.engine.runner import Runner
from ftml.convex.method import Method
from ftml.convex.methods.fmrl import Fmrl
from ftml.convex.solvers.hindsight import Hindsight
from ftml.convex.tasks import Optima
from ftml.runtime.threads import one_blas_thread
from ftml.specs.regret import RegretSpec

EXACT_DIAMETER_TASKS = 1024


class Spread(NamedTuple):
    """How far apart each seed's optima lie, in the Euclidean norm."""

    diameter: Array
    radius: Array
    """The greatest distance from their mean."""


@one_blas_thread()
def spread(optima: Optima, seeds: int) -> Spread:
    """The diameter is that of the `EXACT_DIAMETER_TASKS` optima furthest from the mean, joined by
    the optimum furthest from each of the 64 furthest, so that its cost is linear in T.
    """
    index = optima.which.reshape(seeds, -1)
    if index.shape[1] == len(optima.theta):  # Every seed has the same tasks.
        return Spread(*(values.repeat(seeds) for values in _spread(optima.theta[None])))
    step = 1 + 2**17 // (index.shape[1] * max(optima.theta.shape[1], index.shape[1]))
    found = [_spread(optima.theta[index[first : first + step]]) for first in range(0, seeds, step)]
    return Spread(*map(np.concatenate, zip(*found, strict=True)))


def _spread(points: Array) -> Spread:
    points = points - points.mean(1, keepdims=True)
    squares = np.einsum("stn,stn->st", points, points)
    outer, own, widest = points, squares, []
    if points.shape[1] > EXACT_DIAMETER_TASKS:
        far = np.argsort(-squares, 1)[:, :EXACT_DIAMETER_TASKS]
        outer, own = (
            np.take_along_axis(points, far[..., None], 1),
            np.take_along_axis(squares, far, 1),
        )
        widest = [_widest(points, squares, outer[:, :64], own[:, :64])]
    widest.append(_widest(outer, own, outer, own))
    return Spread(np.sqrt(np.max(widest, 0).clip(0)), np.sqrt(squares.max(1)))


def _widest(some: Array, own: Array, others: Array, theirs: Array) -> Array:
    """Each seed's greatest ‖a − b‖² = ‖a‖² + ‖b‖² − 2⟨a, b⟩ from `some` points to `others`."""
    products = some @ others.mT
    products -= own[..., None] / 2
    return np.asarray((theirs - 2 * products.min(1)).max(1))


def conclude(runner: Runner, record: Recorder, sizes: Array, radius: Array) -> None:
    """Enter G, the method's own final metrics, and Theorem 1's bound where it applies."""
    method, state = runner.settings, runner.named()
    record.add_metrics({name: state[name] for name in ("lipschitz", *method.finals)})
    if isinstance(method, Fmrl) and method.type == "fal":
        _theorem_1(runner, method, record, sizes, radius)


def _theorem_1(runner: Runner, method: Fmrl, record: Recorder, sizes: Array, radius: Array) -> None:
    """R̄_T ≤ G √m (D* + D² (1 + ln T) / (2 D* T)), with the guess for D*.

    A `step_scale` of s turns D* into D* (s + 1/s) / 2, and divides the second term by s.
    """
    domain, lipschitz = runner.problem.domain, record.final["lipschitz"]
    steepest = np.sqrt(record.totals["steepest"])
    obstacles: dict[str, Array | bool] = {
        "it is stated for the Euclidean geometries": not domain.euclidean,
        "the tasks differ in size": (sizes != sizes[:, :1]).any(1),
        "the guess grew": record.final["doublings"] > 0,
        "the optima lie further than `guess` from their mean": radius > method.guess * (1 + 1e-5),
        "gradients were larger than `lipschitz`": steepest > lipschitz * (1 + 1e-5),
    }
    applies = np.ones(len(sizes), bool)
    for reason, holds in obstacles.items():
        blocked = applies & holds
        # With a guess that may grow, nobody expects the bound.
        if method.growth == 1:
            record.note(f"Theorem 1's upper bound does not apply: {reason}.", blocked)
        applies &= ~blocked
    if applies.any():
        tasks = np.arange(1, sizes.shape[1] + 1)
        learning = (2 * domain.reach) ** 2 * (1 + np.log(tasks)) / (2 * method.guess * tasks)
        factor = np.where(applies, lipschitz * np.sqrt(sizes[:, 0]), np.nan)
        s = method.step_scale
        bound = method.guess * (s + 1 / s) / 2 + learning / s
        record.add_curve("upper_bound", factor[:, None] * bound)


def quadratic_growth(hindsight: Hindsight) -> Array:
    """Each task's α with L(θ) − L(θ*) ≥ (α/2)‖θ − θ*‖² on the whole ball: Theorem 2's condition.

    The surface gives λ = −⟨∇L(θ*), θ*⟩/r², and the loss's curvature adds its least eigenvalue.
    For `logistic` no larger α holds, since adding one vector to every class changes no loss.
    """
    tasks, loss, radius = hindsight.tasks, hindsight.problem.loss, hindsight.problem.domain.size
    growth = (hindsight.pressure / radius**2).clip(0)
    for some, x, _ in tasks.alike(np.flatnonzero(tasks.sizes >= tasks.x.shape[1])):
        curvature = loss.least_curvature(radius * np.linalg.norm(x, axis=2).max(1))
        if curvature is not None and curvature.any():
            growth[some] += curvature * np.linalg.svdvals(x)[:, -1] ** 2
    return np.asarray(growth)


def theorem_3(spec: RegretSpec, batch: SeedBatch, method: Method, record: Recorder) -> None:
    """Enter the bound E risk(θ̄) − E risk(θ*) ≤ R̄/m + (range of the loss) √((8/T) ln(1/δ)).

    Its proof bounds E risk(θ̄) itself by the mean loss played plus the same last term, and that
    form can stand beside the measured `test_risk`.
    """
    evaluate, tasks = spec.evaluate, record.tasks
    assert evaluate
    loss_range = batch.greatest_loss * (2 if batch.problem.loss.floor < 0 else 1)
    slack = loss_range * math.sqrt(8 / tasks * math.log(1 / evaluate.delta))
    bound = record.totals["loss_per_row"] / tasks + slack
    excess = record.totals["regret_per_row"] / tasks + slack
    record.add_metrics({"test_risk_bound": bound, "excess_risk_bound": excess})
    broken = {
        "it needs `state: drawn`": evaluate.state != "drawn",
        "it needs `adapt: mean`": evaluate.adapt != "mean",
        "this method's start has seen later tasks": method.foresees,
        "tasks are not in random order": not spec.shuffles_tasks,
        "the rows of a synthetic task are not independent": spec.data.synthetic is not None,
    }
    reasons = [reason for reason, holds in broken.items() if holds]
    unequal = (batch.sizes != spec.shots).any(1)
    for more, seeds in (([], ~unequal), (["training tasks do not have `shots` rows"], unequal)):
        if listed := "; ".join(reasons + more):
            record.note(f"Theorem 3's bound is no guarantee here: {listed}.", seeds)
    vacuous = "Theorem 3's bound is vacuous: no loss in the domain is that large."
    record.note(vacuous, bound >= batch.greatest_loss)
