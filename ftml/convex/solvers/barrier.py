"""The solver of last resort: a barrier method, indifferent to conditioning, kinks and ties.

It follows the minimiser of

    smoothed losses + B(θ‖φ)/η + μ · barrier(θ) + (ε/2) ‖θ‖²

through two stages. First μ falls with ε = 0, which gives an optimum and a lower bound. Where there
may be ties, ε then rises far above μ, which slides θ along the optimal face to its least norm. The
answer is the last θ that the lower bound still certifies. It runs on a CPU, with LAPACK.
"""

import math
from typing import cast

import numpy as np

from ftml.convex.arithmetic import Array, add, copy, dot, fill, flat, log, norm, scale, scores, sqrt
from ftml.convex.geometries import Ball, Geometry
from ftml.convex.losses import Kinked
from ftml.convex.problem import Problem
from ftml.convex.solvers.objective import Objective, Solver
from ftml.convex.state import scratch

MAX_UNKNOWNS = 4096
MAX_STEPS, MAX_SLIDING_STEPS = 500, 100
TIE_WEIGHT = 1e5


def barrier_method(problem: Problem) -> "type[Barrier] | None":
    """The one for this problem's loss, if its domain has a barrier and it is not too large."""
    domain = problem.domain
    if type(domain).barrier is Geometry.barrier or math.prod(domain.shape) > MAX_UNKNOWNS:
        return None
    return KinkedBarrier if isinstance(problem.loss, Kinked) else Barrier


class Barrier(Solver):
    """μ is t times the losses' scale over the number of constraints."""

    kinds, smooth = (), True
    gap, last_t, factor = 1e-8, 2e-11, 40
    """The gap to prove, the t to reach, and how fast t falls and ε rises."""

    def __init__(self, problem: Problem, steps: int = 0) -> None:
        shape, rows = problem.domain.shape, (problem.longest, problem.domain.shape[0])
        self.centre, self.ball = problem.domain.centre(), isinstance(problem.domain, Ball)
        self.slopes, self.expected = scratch(*rows), scratch(*rows)
        self.curvatures = scratch(*rows, shape[0])
        self.best, self.trial, self.direction, self.total = (scratch(*shape) for _ in range(4))
        self.push, self.diagonal, self.outer = (scratch(*shape) for _ in range(3))
        self.mu = self.rounding = self.epsilon = 0.0

    def solve(self, o: Objective) -> bool:
        theta, reach, t, t_before, sliding, lower = o.theta, o.domain.reach, 1.0, 1.0, 0, -math.inf
        copy(theta, self.centre)
        self.epsilon = 0.0
        for i in range(o.rows):
            o.evaluate(theta, i)
            copy(self.expected[i], o.work[0, 1])
        scale(self.expected[: o.rows], 0.5)
        for _ in range(MAX_STEPS):
            self.mu = t * o.scale / (1 if self.ball else theta.size)
            self.rounding = t * o.scale / (len(theta) * o.rows)
            # Just after t falls, the earlier μ gives the constraints' multipliers: a longer step.
            decrement = self.newton_step(o, self.mu * t_before / t)
            slack = self.correct_slopes(o)
            o.linearise()
            value = o.value + o.penalty(theta)
            lower = max(lower, o.loss.floor, value - o.gap() - slack)
            close = value - lower <= self.gap * o.scale

            now, length = self.merit(o, 0.0), 1.0
            noise = 1e-15 * (abs(now) + o.scale)
            while length and not self.merit(o, length) - now - noise <= -0.1 * length * decrement:
                length = length / 2 if length > 2e-12 else 0.0
            centred = decrement <= 0.1 * min(self.mu, self.rounding) + noise or length == 0
            solved = centred and close and t <= self.last_t
            if solved or (close and sliding):
                copy(self.best, theta)
            unique = self.unique(o)
            if length:
                add(theta, length, self.direction)
            weight = self.epsilon * max(dot(theta, theta), (1e-6 * reach) ** 2)
            heavy = weight >= TIE_WEIGHT * t * o.scale
            slid = (centred and (heavy or not close)) or sliding > MAX_SLIDING_STEPS
            if slid if sliding else solved and unique:
                copy(theta, self.best)
                o.measure()
                return True
            # While ε is light, rounding may hide it, so a full step is enough to go on.
            if solved or (sliding and not heavy and length == 1 and decrement <= 0.1 * weight):
                self.epsilon = max(self.factor * self.epsilon, self.mu / reach**2)
            sliding += self.epsilon > 0
            t_before, t = t, max(t / self.factor, 1e-15) if centred and not sliding else t
        return False

    def unique(self, o: Objective) -> bool:
        """A ball's barrier pulls to the origin, which settles a smooth loss's ties; and its surface
        is curved, so an optimum there has none.
        """
        on_surface = norm(o.theta) > 0.999 * o.domain.reach
        return o.regularised or (self.ball and (self.smooth or on_surface))

    def smoothed(self, o: Objective, theta: Array, i: int) -> float:
        return o.evaluate(theta, i)

    def differentiate(self, o: Objective, i: int) -> None:
        """The smoothed loss's slope and curvature, at the scores of the row just evaluated."""
        copy(self.slopes[i], o.work[0, 1])
        o.loss.curvature(o.work[0, 0], o.y[i], self.curvatures[i])

    def correct_slopes(self, o: Objective) -> float:
        """Leave the gradient that the lower bound is to use, and return what it adds to the gap."""
        return 0.0

    def merit(self, o: Objective, length: float) -> float:
        point = self.trial
        copy(point, o.theta)
        if length:
            add(point, length, self.direction)
        total = self.mu * o.domain.barrier(point, self.push, self.diagonal, self.outer)
        for i in range(o.rows if total < math.inf else 0):
            total += self.smoothed(o, point, i)
        return total + o.penalty(point) + self.epsilon * dot(point, point) / 2

    def newton_step(self, o: Objective, stiffness: float) -> float:
        """Set `direction`, and return the decrement."""
        theta, total, direction = flat(o.theta), flat(self.total), flat(self.direction)
        o.value = 0.0
        for i in range(o.rows):
            o.value += o.evaluate(o.theta, i)
            self.differentiate(o, i)
            o.include(i, self.slopes[i])
        o.domain.barrier(o.theta, self.push, self.diagonal, self.outer)
        copy(total, theta)
        o.domain.mirror(self.total)
        add(total, -1, o.anchor)
        scale(total, o.regularised / o.eta)
        add(total, 1, o.gradient)
        add(total, self.mu, self.push)
        add(total, self.epsilon, theta)
        matrix, outer = hessian(o.x[: o.rows], self.curvatures, self.smooth), flat(self.outer)
        # The part that only pushes against a fixed sum would drown the rest in rounding, and
        # stiffness along that direction changes no step, and keeps the matrix well conditioned.
        shift = dot(total, theta) if o.domain.fixed_sum else 0.0
        level = np.trace(matrix) / len(theta) if o.domain.fixed_sum else 0.0
        for j in range(len(theta)):
            total[j] -= shift
            for other in range(len(theta)):
                matrix[j, other] += level + stiffness * outer[j] * outer[other]
            matrix[j, j] += 1e-14 * matrix[j, j] + stiffness * flat(self.diagonal)[j] + self.epsilon
            matrix[j, j] += o.regularised * o.domain.curvature(theta[j]) / o.eta
        lower = factor(matrix)
        copy(direction, total)
        divide(direction, lower)
        if o.domain.fixed_sum:
            normal = flat(self.trial)
            fill(normal, 1)
            divide(normal, lower)
            add(direction, -direction.sum() / normal.sum(), normal)
        scale(direction, -1)
        return -dot(total, direction)


class KinkedBarrier(Barrier):
    """A kinked loss is linear plus |u|. This puts min over s of s − ρ log(s² − u²) for |u|.

    That is the epigraph's barrier with s eliminated: the best s is ρ + √(ρ² + u²). Its curvature is
    the primal–dual one, from the slopes expected at the solution, so Newton steps stop at kinks.
    That curvature is 1/ρ at a kink, which limits how far t can fall.
    """

    smooth = False
    gap, last_t, factor = 1e-7, 2e-8, 10

    def __init__(self, problem: Problem, steps: int = 0) -> None:
        super().__init__(problem)
        self.loss = cast(Kinked, problem.loss)

    def parts(self, o: Objective, i: int, k: int) -> tuple[float, float, float, float]:
        kink, low, high = self.loss.pieces(o.y[i], k)
        offset, half = o.work[0, 0, k] - kink, (high - low) / 2
        return (
            offset,
            low + half,
            half,
            self.rounding + sqrt(self.rounding**2 + (half * offset) ** 2),
        )

    def smoothed(self, o: Objective, theta: Array, i: int) -> float:
        scores(o.work[0, 0], theta, o.x[i])
        total = 0.0
        for k in range(len(theta)):
            offset, middle, _, s = self.parts(o, i, k)
            total += middle * offset + s - self.rounding * log(s)
        return total

    def differentiate(self, o: Objective, i: int) -> None:
        for k in range(len(o.theta)):
            offset, middle, half, s = self.parts(o, i, k)
            agreement = (self.expected[i, k] - middle) * offset / (s - self.rounding)
            self.slopes[i, k] = middle + half**2 * offset / s
            self.curvatures[i, k, k] = half**2 * max(1 - agreement, 0) / s

    def correct_slopes(self, o: Objective) -> float:
        """Near a kink, rounding in z swamps the slope. The slopes after the step are accurate."""
        slack = o.value
        for i in range(o.rows):
            slopes, x = self.slopes[i], o.x[i]
            for k in range(len(slopes)):
                kink, low, high = self.loss.pieces(o.y[i], k)
                slope = slopes[k] + self.curvatures[i, k, k] * dot(x, self.direction[k])
                slopes[k] = min(max(slope, low), high)
                self.expected[i, k] += 0.99 * (slopes[k] - self.expected[i, k])
                slack -= slopes[k] * (dot(x, o.theta[k]) - kink)
            o.include(i, slopes)
        return slack


def hessian(x: Array, curvatures: Array, coupled: bool) -> Array:
    """Σ_i curvature_i ⊗ x_i x_iᵀ. Unless the outputs are `coupled`, it is block diagonal."""
    (rows, features), outputs = x.shape, curvatures.shape[1]
    matrix, weighted = np.zeros((outputs * features, outputs * features)), x.copy()
    for k in range(outputs):
        for other in range(0 if coupled else k, k + 1):
            for i in range(rows):
                copy(weighted[i], x[i])
                scale(weighted[i], curvatures[i, k, other])
            block = np.dot(weighted.T, x)
            for j in range(features):
                copy(matrix[k * features + j][other * features : (other + 1) * features], block[j])
                copy(matrix[other * features + j][k * features : (k + 1) * features], block[j])
    return matrix


def factor(matrix: Array) -> Array:
    """Cholesky's factor, or NaN."""
    try:
        return np.linalg.cholesky(matrix)
    except Exception:
        fill(matrix, math.nan)
        return matrix


def divide(vector: Array, lower: Array) -> None:
    """vector ← (L Lᵀ)⁻¹ vector"""
    for j in range(len(vector)):
        vector[j] = (vector[j] - dot(lower[j][:j], vector[:j])) / lower[j, j]
    for j in range(len(vector) - 1, -1, -1):
        vector[j] /= lower[j, j]
        add(vector[:j], -vector[j], lower[j][:j])
