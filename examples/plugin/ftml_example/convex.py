"""A method that follows a trend, a loss that shrugs off outliers, and tasks that need both."""

from math import sqrt
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from ftml import InputError
from ftml.convex import Curves, Generator, Geometry, Loss, MetaLearner, Request
from ftml.convex.arithmetic import Array, add, blend

Share = Annotated[float, Field(gt=0, le=1)]


class Trend(MetaLearner):
    """Starts each task where the optima are heading, by Holt's linear smoothing."""

    type: Literal["trend"]
    level: Share = 0.5
    """How much of each forecast's error corrects the position."""
    trend: Share = 0.1
    """How much of it corrects the velocity."""

    def start(self) -> None:
        self.velocity = np.zeros_like(self.phi)
        self.guess = self.domain.reach
        self.curves = Curves("distance")

    def begin_task(self, rows: int) -> None:
        self.within.restart(self.phi, self.guess / (self.lipschitz * sqrt(rows)), rows)

    def end_task(self, rows: int, optimum: Array) -> None:
        self.curves.distance = self.domain.distance(optimum, self.phi)
        self.guess += self.level * (self.curves.distance - self.guess)
        add(self.velocity, self.trend, optimum)
        add(self.velocity, -self.trend, self.phi)
        blend(self.phi, self.level, optimum)
        self.domain.mirror(self.phi)
        add(self.phi, 1, self.velocity)
        self.domain.project(self.phi)


class Huber(Loss):
    """Squared within `delta` of the target, and absolute beyond."""

    type: Literal["huber"]
    delta: Annotated[float, Field(gt=0)] = 1.0
    floor = 0

    def evaluate(self, z: Array, y: float, slope: Array) -> float:
        error = z[0] - y
        slope[0] = min(max(error, -self.delta), self.delta)
        return slope[0] * (error - slope[0] / 2)

    def bounds(self, score: float, target: float, outputs: int) -> tuple[float, float]:
        return self.delta, self.delta * (score + target)


class Seasons(Generator):
    """Regressions whose parameters go round a circle, with noise that has heavy tails."""

    type: Literal["seasons"]
    period: Annotated[float, Field(gt=0)] = 100.0
    """The tasks in one turn."""

    def check(self, loss: Loss, domain: Geometry) -> None:
        if loss.classifies:
            raise InputError("", "its targets are numbers, so choose a loss such as `huber`")

    def draw(self, request: Request) -> tuple[Array, Array]:
        random, angles = request.random, 2 * np.pi * np.arange(self.tasks) / self.period
        plane = np.linalg.qr(random.normal(size=(self.features, 2))).Q.T
        theta = 0.8 * np.c_[np.cos(angles), np.sin(angles)] @ plane
        x = random.normal(size=(self.tasks, request.rows, self.features)) / sqrt(self.features)
        noise = 0.02 * random.standard_t(2, size=(self.tasks, request.rows))
        return x, np.einsum("tmd,td->tm", x, theta) + noise
