"""What a convex method, loss, geometry or generator owes, tried on small problems."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from itertools import product
from typing import Any
from unittest.mock import patch

import numpy as np

from ftml.components import Component
from ftml.convex import evaluate
from ftml.convex.arithmetic import Array
from ftml.convex.engine import chunks, driver, recording
from ftml.convex.engine.batches import first_batch
from ftml.convex.engine.model_file import SavedMethod
from ftml.convex.engine.runner import Runner
from ftml.convex.geometries import Geometry
from ftml.convex.losses import Loss
from ftml.convex.method import Method
from ftml.convex.tasks.generators import Generator
from ftml.errors import InputError
from ftml.runtime import tensorfile
from ftml.specs.regret import RegretSpec
from ftml.testing.findings import Finding, attempt

Checks = Iterator[tuple[str, Callable[[], str | None]]]

RUNS = "runs as plain Python"
SPEEDS = {
    "simd": "several seeds run at once",
    "scalar": "seeds run one at a time, since the code branches on numbers that differ by seed",
    "numpy": "seeds run one at a time, in float64 and on a CPU, since the code uses NumPy's"
    " expressions or functions on whole arrays, such as a - b or a.min()",
    "python": "nothing was compiled",
}


def check(cls: type[Component], **settings: Any) -> list[Finding]:
    findings = []
    for name in cls.names():
        prefix = f"{name}: " * (len(cls.names()) > 1)
        try:
            component = cls.model_validate({"type": name, **settings})
        except ValueError as error:
            return [Finding("has a default for every setting", str(error))]
        with np.errstate(all="ignore"):
            for title, run in CHECKS[cls.role](component):
                findings.append(attempt(prefix + title, run))
                if title == RUNS and findings[-1].problem:
                    break  # Every later check would fail in the same way.
    return findings


def _spec(methods: list[Any], generator: Any = None, **fixed: Any) -> RegretSpec:
    """A small experiment, with the first loss and domain that its parts accept."""
    tasks = {"tasks": 7, "features": 4, "classes": 3}
    data = {
        "synthetic": (generator.model_dump() if generator else {}) | tasks,
        "samples_per_task": 5,
    }
    spec = {"kind": "regret", "data": data, "methods": methods, "seeds": 3, "precision": "float64"}
    *choices, last = product(["ball", "box", "simplex"], ["logistic", "squared", "linear"])
    for domain, loss in choices:
        with suppress(InputError):
            return RegretSpec.parse(spec | {"domain": domain, "loss": loss} | fixed)
    return RegretSpec.parse(spec | {"domain": last[0], "loss": last[1]} | fixed)


def _regrets(spec: RegretSpec, stop: bool = False) -> tuple[Array, Runner]:
    """[seeds, tasks]. With `stop`, the run goes on from a checkpoint after every task."""
    batch, regrets = first_batch(spec, None, spec.seeds, "cpu", whole=True), list[Array]()
    begun: list[recording.Recorder] = []
    while True:
        steps, ended = driver.play(spec, batch, begun), None
        try:
            with patch.object(chunks, "WORK", 1 if stop else chunks.WORK):
                while not (stop and begun and begun[0].chunks):
                    next(steps)
        except StopIteration as end:
            ended = end.value[0][0]
        for outcome in begun[0].outcomes:
            raise AssertionError(outcome.error)
        regrets += [chunk.values for chunk in begun[0].chunks if chunk.metric == "regret"]
        if ended:
            return np.concatenate(regrets, 1), ended
        begun = recording.load(recording.save(0, begun))[1]


@patch.dict(os.environ, NUMBA_DISABLE_JIT="1")
def _plain_regrets(spec: RegretSpec) -> Array:
    """Plain Python sees an index that is out of range, and compiled code does not."""
    return _regrets(spec)[0]


def _same(one: Array, other: Array, tolerance: float, cause: str) -> None:
    if not np.allclose(one, other, tolerance, tolerance):
        raise AssertionError(f"{cause} (by up to {np.abs(one - other).max():.2g})")


def _runs(spec: Callable[[], RegretSpec]) -> Checks:
    plain = cache(lambda: _plain_regrets(spec()))

    def runs() -> None:
        plain()

    def compiles() -> str:
        regrets, runner = _regrets(spec().model_copy(update={"seeds": list(range(8))}))
        _same(regrets[:3], plain(), 1e-5, "the compiled code gives other regrets")
        return SPEEDS[runner.kernel.kinds[0]]

    yield RUNS, runs
    yield "compiles, and then gives the same results", compiles


def _method(method: Method) -> Checks:
    spec = cache(partial(_spec, [method]))
    whole = cache(lambda: _regrets(spec())[0])

    def resumes() -> None:
        cause = "stopping after each task changes the run; keep all state in what `start` sets"
        _same(_regrets(spec(), stop=True)[0], whole(), 0, cause)

    def alone() -> None:
        cause = "a seed's regret depends on the other seeds; draw only from `self.random`"
        _same(_regrets(spec().model_copy(update={"seeds": [2]}))[0], whole()[2:], 1e-7, cause)

    def loads() -> None:
        *_, last = driver.run_regret(spec(), None, "cpu", None)
        learned = SavedMethod(*tensorfile.unpack(last.outcomes[0].model or b""))
        x = np.eye(4)[:2] / 2
        theta = learned.adapt_tasks(x, np.zeros(2), np.zeros(2, int), None)
        if not np.isfinite(theta).all():
            raise AssertionError("adapting to two rows gave numbers that are not finite")

    def inside() -> None:
        """The evaluator checks a plug-in's plays. Here it checks those of built-in methods too."""
        with patch.object(evaluate, "is_built_in", lambda _: False):
            _plain_regrets(spec())

    yield from _runs(spec)
    yield "stays in the domain", inside
    yield "resumes exactly", resumes
    yield "ignores other seeds", alone
    yield "adapts from its model file", loads


def _loss(loss: Loss) -> Checks:
    random, outputs = np.random.default_rng(0), 3 if loss.classifies else 1
    scores = random.uniform(-3, 3, (200, 2, outputs))
    targets = random.integers(3, size=200) if loss.classifies else random.uniform(-3, 3, 200)
    targets = np.abs(targets) if loss.counts else targets

    def at(z: Array, y: float) -> tuple[float, Array]:
        return loss.evaluate(z, float(y), slope := np.zeros(outputs)), slope

    def slopes() -> None:
        for (z, direction), y in zip(scores, targets, strict=True):
            change = (at(z + 1e-6 * direction, y)[0] - at(z - 1e-6 * direction, y)[0]) / 2e-6
            _same(
                at(z, y)[1] @ direction, np.array(change), 1e-4, f"at z = {z}, y = {y}, they differ"
            )

    def convex() -> None:
        for (z, other), y in zip(scores, targets, strict=True):
            value, slope = at(z, y)
            if at(other, y)[0] < value + slope @ (other - z) - 1e-9:
                raise AssertionError(f"at z = {other}, y = {y}, it lies below its tangent at {z}")

    def bounded() -> None:
        steepest, greatest = loss.bounds(3 * outputs**0.5, 3, outputs)
        for (z, _), y in zip(scores, targets, strict=True):
            value, slope = at(z, y)
            if not (loss.floor <= value <= greatest and np.linalg.norm(slope) <= steepest + 1e-9):
                raise AssertionError(f"at z = {z}, y = {y}, it is outside its `bounds` or `floor`")

    yield "slope matches value", slopes
    yield "is convex", convex
    yield "keeps to its bounds", bounded
    yield from _runs(partial(_spec, ["fal"], loss=loss))


def _geometry(geometry: Geometry) -> Checks:
    domain, random = geometry.sized(1, 4), np.random.default_rng(0)
    duals = random.normal(size=(60, 1, 4)) * domain.size * 10 ** random.uniform(-1, 1, (60, 1, 1))

    def through(function: Callable[[Array], object], point: Array) -> Array:
        function(point := point.copy())
        return point

    points = cache(lambda: np.array([through(domain.project, dual) for dual in duals]))

    def projects() -> None:
        for dual, point in zip(duals, points(), strict=True):
            image = through(domain.mirror, point)
            _same(through(domain.project, image), point, 1e-9, "projecting twice moves a point")
            if np.sum((dual - image) * (points() - point), (1, 2)).max() > 1e-7 * domain.size**2:
                raise AssertionError(f"a point of the set is nearer to {dual} than {point} is")

    def extreme() -> None:
        for gradient in duals:
            best = through(partial(domain.extreme, gradient), gradient)
            if np.sum(gradient * (points() - best), (1, 2)).min() < -1e-9 * domain.size**2:
                raise AssertionError(f"{best} does not minimise the product with {gradient}")
            if domain.distance(best, domain.centre()) > domain.reach * (1 + 1e-9):
                raise AssertionError(f"{best} is further from the centre than `furthest` says")
            if domain.euclidean:
                _same(through(domain.project, best), best, 1e-9, "`extreme` leaves the set")

    yield "projection is a projection", projects
    yield "extreme points are extreme", extreme
    yield from _runs(partial(_spec, ["fal"], domain=geometry, loss="squared"))


def _generator(generator: Generator) -> Checks:
    def rows(seeds: list[int]) -> Array:
        spec = _spec(["fal"], generator, evaluate={})
        return first_batch(spec, None, seeds, "cpu", True).train.x.reshape(len(seeds), -1)

    def repeats() -> None:
        cause = "a seed gave other tasks the second time; draw only from `request.random`"
        _same(rows([0, 1])[1], rows([1])[0], 0, cause)

    def plays() -> None:
        _regrets(_spec(["fal"], generator))

    yield "a seed fixes its tasks", repeats
    yield "its tasks can be played", plays


CHECKS: dict[str, Callable[[Any], Checks]] = {
    "method": _method,
    "loss": _loss,
    "geometry": _geometry,
    "generator": _generator,
}
