"""The adversary of Theorem 1's lower bound, who makes every method pay G D* √m / 4 a task.

Having seen θ_i, it picks v_i of norm G/2, orthogonal to θ_i − c and to the task's earlier Σv, and

    ℓ_i(θ) = ⟨v_i, θ − c⟩ + (G/2) max(0, ‖θ − c‖ − D*/2).

No play has a loss below 0, while θ* = c − (D*/2) Σv/‖Σv‖ has a total of −G D* √m / 4.
"""

import math
from collections.abc import Iterator
from functools import partial
from typing import cast

import numpy as np

from ftml.convex import bounds
from ftml.convex.arithmetic import Array, add, copy, distance, dot, fill, norm, scale
from ftml.convex.compile.lanes import fetch
from ftml.convex.engine import chunks
from ftml.convex.engine.recording import Recorder
from ftml.convex.engine.resolved import resolved
from ftml.convex.engine.runner import Runner
from ftml.convex.evaluate import Evaluator
from ftml.convex.learners import Learner
from ftml.convex.losses import Linear
from ftml.convex.method import MetaLearner, Method
from ftml.convex.problem import Problem
from ftml.convex.state import scratch
from ftml.convex.tasks import Optima, Tasks
from ftml.specs.regret import RegretSpec

NOISE_NUMBERS = 2**21


class AgainstAdversary(Evaluator):
    """A row of the table is the noise from which v is made, and its y says which row holds c.

    The method is shown nothing before it plays, and afterwards the gradient as x.
    """

    def __init__(self, method: Method, diameter: float, lipschitz: float) -> None:
        super().__init__(method)
        self.radius, self.half = diameter / 2, lipschitz / 2
        self.centre, self.pushed, self.v, self.outward, self.along, self.across = (
            scratch(method.features) for _ in range(6)
        )

    def show(self, tasks: Tasks, place: int) -> int:
        fetch(self.centre, tasks.x, int(tasks.y[place]))
        fetch(self.v, tasks.x, place)
        fill(self.x, 0)
        if place % self.method.longest == 0:
            fill(self.pushed, 0)
        return place

    def charge(self, theta: Array, y: float) -> float:
        v, outward, along, across = self.v, self.outward, self.along, self.across
        outside = distance(theta, self.centre) - self.radius
        copy(outward, theta)
        add(outward, -1, self.centre)
        copy(along, self.pushed)
        _resize(outward, 1)
        _resize(along, 1)
        copy(across, outward)
        add(across, -dot(outward, along), along)
        _resize(across, norm(across) > 1e-8)
        add(v, -dot(v, along), along)
        add(v, -dot(v, across), across)
        _resize(v, self.half)
        add(self.pushed, 1, v)
        # On the sphere itself, where `ftrl` often lands, 0 is a subgradient of the second term.
        copy(self.x, v)
        add(self.x, self.half * (outside > 1e-12 * self.method.domain.size), outward)
        self.slope[0] = 1
        self.inform()
        return dot(v, outward) * (outside + self.radius) + self.half * max(outside, 0)

    def inform(self) -> None:
        """Tell the learner whatever it needs of the loss besides its gradient."""

    def reveal(self, optima: Optima, task: int) -> float:
        """Σv has norm G√m/2, because each v is orthogonal to the sum before it."""
        copy(self.optimum, self.pushed)
        _resize(self.optimum, -self.radius)
        add(self.optimum, 1, self.centre)
        return -self.radius * self.half * math.sqrt(self.method.longest)


class AgainstLeaders(AgainstAdversary):
    """`ftrl` minimises the losses themselves, so it is told c and Σv."""

    def __init__(self, method: Method, diameter: float, lipschitz: float) -> None:
        super().__init__(method, diameter, lipschitz)
        runner, leader = cast(MetaLearner, method), Leader(method.problem, self.radius, self.half)
        leader.averages, runner.within = runner.within.averages, leader

    def inform(self) -> None:
        copy(self.method.within.centre, self.centre)  # type: ignore[attr-defined]
        copy(self.method.within.pushed, self.pushed)  # type: ignore[attr-defined]


class Leader(Learner):
    """argmin over Θ of ½‖θ − point‖² + pull · max(0, ‖θ − c‖ − D*/2), for point = φ − ηΣv.

    With the ball's multiplier λ, it is `point`/(1 + λ) drawn towards c by `pull`/(1 + λ).
    """

    def __init__(self, problem: Problem, radius: float, half: float) -> None:
        super().__init__(problem)
        self.radius, self.half = radius, half
        self.centre, self.pushed = scratch(*problem.domain.shape), scratch(*problem.domain.shape)

    def step(self, x: Array, y: float, slope: Array) -> None:
        low, high = 1.0 if self.drawn(1.0) else 0.0, 1.0
        while high - low > 1e-15:
            middle = (low + high) / 2
            low, high = (middle, high) if self.drawn(middle) else (low, middle)
        self.drawn(low)

    def drawn(self, share: float) -> bool:
        """Set θ for this 1/(1 + λ), and say whether it is in the ball."""
        theta = self.theta
        copy(theta, self.phi)
        add(theta, -self.eta, self.pushed)
        scale(theta, share)
        add(theta, -1, self.centre)
        excess = max(norm(theta) - self.radius, 0)
        _resize(theta, norm(theta) - min(excess, share * self.eta * self.seen * self.half))
        add(theta, 1, self.centre)
        return norm(theta) <= self.domain.size


def _resize(vector: Array, length: float) -> None:
    scale(vector, length / max(norm(vector), 1e-300) if dot(vector, vector) else 0)


def most_seeds(spec: RegretSpec) -> int:
    """How many seeds may face it together."""
    assert spec.data.adversary and spec.data.samples_per_task
    return 1 + NOISE_NUMBERS // (spec.data.adversary.features * spec.data.samples_per_task)


def play(
    spec: RegretSpec, seeds: list[int], device: str, records: list[Recorder]
) -> Iterator[float]:
    """Let every method face the adversary. Yields the share done, ending at 1."""
    settings, rows, lipschitz = spec.data.adversary, spec.data.samples_per_task, spec.lipschitz
    assert settings and rows and lipschitz
    features, diameter = settings.features, settings.diameter
    problem = Problem(Linear(type="linear"), spec.domain.sized(1, features), rows, device=device)
    centres = _noise(seeds, [0], 1, features)
    centres *= (problem.domain.size - diameter / 2) / 2 / np.linalg.norm(centres, axis=1)[:, None]
    runners = []
    for method in spec.methods:
        leads = isinstance(method, MetaLearner) and method.learner == "ftrl"
        kind = AgainstLeaders if leads else AgainstAdversary
        evaluator = partial(kind, diameter=diameter, lipschitz=lipschitz)
        runners.append(
            Runner(method, problem, seeds, np.full(len(seeds), lipschitz), False, evaluator)
        )
        if method.foresees:  # It knows c and D*/2.
            ends = centres[:, None] + np.outer([-diameter / 2, diameter / 2], np.eye(1, features))
            runners[-1].foresee(ends[:, :, None].copy(), np.ones((len(seeds), 2), int))
    chunks.open_records(runners, seeds, records)

    nothing = Optima(np.empty((0, 0)), np.empty(0), np.empty(0, int))
    while (first := records[0].tasks) < settings.tasks:
        most = min(chunks.WORK // 2**14, NOISE_NUMBERS // features) // (len(seeds) * rows)
        streams = range(first + 1, min(first + max(most, 1), settings.tasks) + 1)
        x = np.concatenate([_noise(seeds, streams, rows, features), centres])
        places = np.arange(len(x) - len(seeds))
        owners = len(places) + places // (len(streams) * rows)
        sizes = np.full(len(seeds) * len(streams), rows)
        tasks = Tasks(x, owners.astype(float), places, places[::rows].copy(), sizes)
        least = {"lower_bound": lipschitz * diameter * np.sqrt(sizes) / 4}
        chunks.play(runners, records, tasks, nothing, least)
        yield 0.95 * streams[-1] / settings.tasks
    # The optima lie in a ball of diameter D*, so on average within D*/2 of their mean.
    sizes, radius = np.full((len(seeds), settings.tasks), rows), np.full(len(seeds), diameter / 2)
    for runner, record in zip(runners, records, strict=True):
        bounds.conclude(runner, record, sizes, radius)
        record.close(resolved=resolved(spec, runner))
    yield 1


def _noise(seeds: list[int], streams: range | list[int], rows: int, features: int) -> Array:
    """Normal vectors, from a generator of its own for each seed and task."""
    generators = (np.random.default_rng([seed, stream]) for seed in seeds for stream in streams)
    return np.concatenate([random.standard_normal((rows, features)) for random in generators])
