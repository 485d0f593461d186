"""Generated tasks whose hindsight optima have a chosen diameter.

Sampling labels from a parameter would not do: with few rows the optimum fits the noise, wherever
the parameter lay. So the optimum is planted. One small template task U [m, k] is solved on the
ball, giving W and its slopes A. Task t has rows U Q_t + N_t, where Q_t [k, d] has orthonormal rows
and the noise satisfies N_t Q_tᵀ = 0 and A N_t = 0. At W Q_t the noise then changes neither a score
nor the total gradient, so that point is the optimum. Each Q_t leans from a common Q by one angle.
"""

import math
from dataclasses import replace
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from ftml.convex.arithmetic import Array
from ftml.convex.compile.kernels import Kernel
from ftml.convex.geometries import Ball, Geometry, Simplex
from ftml.convex.losses import Linear, Loss
from ftml.convex.problem import Problem
from ftml.convex.solvers.hindsight import Hindsight
from ftml.convex.state import Compilable
from ftml.convex.tasks import Tasks
from ftml.convex.tasks.generators import Generator, Request
from ftml.convex.tasks.twister import Twister
from ftml.errors import InputError

# Tasks are drawn this many numbers at a time. Changing it changes the tasks that a seed gets.
DRAWN_NUMBERS = 2**19


class Planted(Generator):
    """Tasks whose optima are planted at chosen distances. Rows have a norm of at most 1.

    The theorems are stated in the diameter D* of the tasks' optima, so here that is a setting.

    Args:
        diameter: D*.
        drift: How far the centre of the optima moves from one task to the next.
        clusters: How many centres the optima gather around.

    Example:
        >>> import ftml
        >>> data = {"synthetic": {"tasks": 5, "features": 10, "diameter": 0.3}}
        >>> report = ftml.run({"kind": "regret", "data": data, "methods": ["fal"], "seeds": 8})
        >>> round(report.runs("fal").outcomes[0].metrics["diameter"], 3)
        0.3
    """

    type: Literal["planted"]
    diameter: Annotated[float, Field(ge=0, le=1e12)] = 0.2
    """D*, the diameter of the tasks' optima. On the simplex: the share of experts ever best."""
    drift: Annotated[float, Field(ge=0, le=1e12)] = 0.0
    """How far the centre of the optima moves from one task to the next, along a great circle."""
    clusters: Annotated[int, Field(ge=1, le=1000)] = 1
    """Each task takes one of so many centres at random. `diameter` is then that of one cluster."""

    @property
    def ordered(self) -> bool:
        return self.drift > 0

    @property
    def stable_in_float32(self) -> bool:
        return self.diameter >= 0.1

    def check(self, loss: Loss, domain: Geometry) -> None:
        simplex = isinstance(domain, Simplex)
        for name in ("diameter", "drift"):
            if getattr(self, name) > (widest := 1 if simplex else 2 * (domain.radius or 1)):
                raise InputError(name, f"must be at most {widest:g}, to fit in the domain")
        if simplex and (self.drift or self.clusters > 1):
            raise InputError("drift" if self.drift else "clusters", "is not for the simplex")

    def draw(self, request: Request) -> tuple[Array, ...]:
        """Each task is drawn several times over, and only a whole copy has the planted optimum."""
        random, rows, dtype = Twister(request.seed), request.problem.longest, request.problem.dtype
        shape = self.tasks, request.rows // rows, rows, self.features
        if isinstance(request.problem.domain, Simplex):
            x, y = self._experts(random, shape)
            return x.reshape(self.tasks, -1, self.features), y.reshape(self.tasks, -1)

        template, y, optimum, slopes = self._template(request, random)
        rank, length = template.shape[1], max(float(np.linalg.norm(optimum)), 1e-300)
        first = np.linalg.qr(random.normal(self.features, rank).astype(float)).Q.T
        sine = min(1, self.diameter / 2 / length)
        u, s, _ = np.linalg.svd(slopes, full_matrices=False)
        spanned, template = u[:, s > 1e-9 * s[0]].astype(dtype), template.astype(dtype)
        room, x = 1 - (template**2).sum(1), np.empty(shape, dtype)
        centres, count = _Centres(self, request, first, length), 2 + DRAWN_NUMBERS // x[0].size
        optima = np.empty((self.tasks, len(optimum), self.features), dtype)
        for start in range(0, self.tasks, count):
            part = x[start : start + count]
            lean, common = (
                random.normal(len(part), rank, self.features),
                centres.of(start, len(part)),
            )
            if start == 0 and len(part) > 1:
                lean[1] = -lean[0]  # Two opposite tasks make the diameter exact.
            frame = math.sqrt(1 - sine**2) * common + sine * _orthonormal(lean, common)
            optima[start : start + count] = optimum @ frame
            frame = frame.astype(dtype)[:, None]
            noise = random.normal(*part.shape).astype(dtype, copy=False)
            noise -= noise @ np.ascontiguousarray(frame.mT) @ frame
            noise -= spanned @ (spanned.T @ noise)
            longest = np.sqrt((np.einsum("tcmd,tcmd->tcm", noise, noise) / room).max(-1))
            # With as many constraints as rows, what is left of the noise is only rounding.
            noise *= ((longest > 1e-3) / longest.clip(1e-3))[..., None, None]
            np.add(template @ frame, noise, out=part)
        return x.reshape(self.tasks, -1, self.features), np.tile(y, shape[:2]), optima

    def _template(self, request: Request, random: Twister) -> tuple[Array, Array, Array, Array]:
        """A task's rows [m, k] and targets, its optimum on the surface, and its slopes."""
        problem = request.problem
        loss, rows, radius, outputs = problem.loss, problem.longest, problem.domain.size, 1
        if loss.classifies:
            outputs, rank = self.classes, min(self.classes - 1, self.features // 2)
            y, draw = np.arange(rows) % outputs, random.normal(outputs, rank).astype(float)
            x = np.linalg.qr(draw - draw.mean(0)).Q[y]
            x += random.normal(rows, rank).astype(float) * 0.3 * math.sqrt(1 / outputs)
            x *= 0.5 / max(radius, 1) / np.linalg.norm(x, axis=1, keepdims=True)
        else:
            size, excess = 0.5 + random.uniform(2, rows) / 2
            x = (0.5 * size * (1 if isinstance(loss, Linear) else (-1) ** np.arange(rows)))[:, None]
            y = 3 * excess * radius * x[:, 0]
            y = np.exp(y) if loss.counts else y
        ball = Ball(type="ball", radius=radius).sized(outputs, x.shape[1])
        hindsight = Hindsight(
            replace(problem, domain=ball, dtype=np.float64), Tasks.of(x[None], y[None])
        )
        list(hindsight.solve())
        optimum, slopes = hindsight.theta.reshape(ball.shape), np.empty((rows, outputs))
        kind = "python" if rows < 200 else "scalar"
        Kernel(_Slopes, replace(problem, dtype=np.float64), kind)(
            rows, x @ optimum.T, y + 0.0, slopes
        )
        return x, y, optimum, slopes

    def _experts(self, random: Twister, shape: tuple[int, ...]) -> tuple[Array, Array]:
        """Costs uniform on [0, 1]. The cheapest column of each task goes to one of a few experts.

        For the regression losses the columns are forecasts, and that expert's is right.
        """
        x = random.uniform(*shape)
        best = (random.words(self.tasks) % max(1, round(self.diameter * self.features)))[:, None]
        task, copy = np.indices(shape[:2])
        cheapest = x.sum(2).argmin(2)
        y, x[task, copy, :, cheapest] = x[task, copy, :, cheapest], x[task, copy, :, best]
        x[task, copy, :, best] = y
        return x, y


class _Slopes(Compilable):
    def __init__(self, problem: Problem) -> None:
        self.loss = problem.loss

    def run(self, row: int, z: Array, y: Array, slopes: Array) -> None:
        self.loss.evaluate(z[row], y[row], slopes[row])


class _Centres:
    """The common Q of each task: that of its cluster, turned by the drift so far."""

    def __init__(self, tasks: Planted, request: Request, first: Array, length: float) -> None:
        self.frames, self.angle = first[None], 2 * math.asin(min(1, tasks.drift / 2 / length))
        if tasks.clusters > 1 or tasks.drift:
            normal = request.random.normal(size=(2, tasks.clusters, *first.shape))
            self.frames = np.concatenate([self.frames, _orthonormal(normal[0, 1:], 0 * first)])
            self.ahead = _orthonormal(normal[1], self.frames)
            self.cluster = request.random.integers(tasks.clusters, size=tasks.tasks)

    def of(self, first: int, count: int) -> Array:
        if not hasattr(self, "cluster"):
            return self.frames
        own = self.cluster[first : first + count]
        angles = self.angle * np.arange(first, first + count)[:, None, None]
        return np.asarray(np.cos(angles) * self.frames[own] + np.sin(angles) * self.ahead[own])


def _orthonormal(rows: Array, others: Array) -> Array:
    """Gram and Schmidt's process on each set of rows, away from `others`, which are orthonormal."""
    rows = rows - rows @ others.mT @ others
    return np.asarray(np.linalg.inv(np.linalg.cholesky(rows @ rows.mT)) @ rows)
