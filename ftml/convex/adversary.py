"""The adversary of Theorem 1's lower bound, who makes every method pay G D* √m / 4 a task.

Having seen θ_i, it picks v_i of norm G/2, orthogonal to θ_i − c and to the task's earlier Σv, and

    ℓ_i(θ) = ⟨v_i, θ − c⟩ + (G/2) max(0, ‖θ − c‖ − D*/2).

No play has a loss below 0, while θ* = c − (D*/2) Σv/‖Σv‖ has a total of −G D* √m / 4.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ftml.convex import fmrl
from ftml.convex.geometry import Ball, each, inner, norm
from ftml.convex.learners import Play
from ftml.convex.losses import Linear
from ftml.convex.problem import Curves, Problem, State
from ftml.specs.regret import Baseline, Fmrl, LearnerName, RegretSpec


@dataclass(frozen=True)
class Adversary:
    problem: Problem
    seeds: list[int]
    centre: Tensor
    """c, [S, 1, d]"""
    diameter: float
    tasks: int
    rows: int

    @classmethod
    def of(cls, spec: RegretSpec, seeds: list[int], device: torch.device) -> "Adversary":
        settings, radius, rows = spec.data.adversary, spec.domain.radius, spec.data.samples_per_task
        assert settings and radius and rows and spec.lipschitz
        centre = next(_noise(seeds, 0, settings.features, 1, device))
        centre *= each((radius - settings.diameter / 2) / 2 / norm(centre))
        ball = Ball((1, settings.features), radius)
        lipschitz = centre.new_full((len(seeds),), spec.lipschitz)
        problem = Problem(Linear(), ball, lipschitz, spec.lipschitz)
        return cls(problem, seeds, centre, settings.diameter, settings.tasks, rows)

    @property
    def lower_bound(self) -> float:
        return self.problem.steepest * self.diameter * math.sqrt(self.rows) / 4

    def start(self, method: Fmrl | Baseline) -> State:
        """`omniscient` knows c and D*/2."""
        if method.type != "omniscient":
            return fmrl.blank(self.problem, method)
        guess = torch.full_like(self.problem.lipschitz, self.diameter / 2)
        return fmrl.blank(self.problem, method) | {"phi": self.centre, "guess": guess}

    def advance(self, method: Fmrl | Baseline, state: State, task: int) -> tuple[State, Curves]:
        """One task. Its losses depend on the play, so tasks cannot run side by side."""
        sizes = torch.full_like(state["guess"], self.rows)[:, None]
        eta = fmrl.rates(self.problem, state["guess"][:, None], sizes)
        played, last, optimum = self._play(method.learner, state["phi"], eta[:, :, None], task)
        target = {"fli_last": last, "fli_average": played.iterate}.get(method.type, optimum)
        plan = fmrl.follow(self.problem, method, state, target[:, None], sizes)
        curves = fmrl.curves(plan, eta, played, norm(optimum - state["phi"])[:, None])
        if method.type.startswith("fli_"):
            curves["target_error"] = norm(target - optimum)[:, None]
        curves["regret"] = curves.pop("loss") - self._loss_at(optimum)[:, None]
        return plan.after, curves | {"lower_bound": torch.full_like(eta, self.lower_bound)}

    def _loss_at(self, optimum: Tensor) -> Tensor:
        """Σv has norm G√m/2, because each v is orthogonal to the sum before it."""
        return -norm(optimum - self.centre) * self.problem.steepest * math.sqrt(self.rows) / 2

    def _play(
        self, learner: LearnerName, phi: Tensor, eta: Tensor, task: int
    ) -> tuple[Play, Tensor, Tensor]:
        """The play with its mean iterate, the last iterate, and the optimum."""
        half, ball = self.problem.steepest / 2, self.problem.geometry
        theta, dual, total, pushed = phi, phi, 0 * phi, 0 * phi
        loss, gradients = torch.zeros_like(eta[:, 0]), torch.zeros_like(eta[:, 0])
        noise = _noise(self.seeds, task + 1, ball.shape[1], self.rows, phi.device)
        for seen, v in enumerate(noise, 1):
            offset = theta - self.centre
            outward, along = _unit(offset), _unit(pushed)
            across = outward - along * each(inner(outward, along))
            across = _unit(across) * each(norm(across) > 1e-8)
            v = half * _unit(v - along * each(inner(v, along)) - across * each(inner(v, across)))
            outside = norm(offset) - self.diameter / 2
            # On the sphere itself, where `ftrl` often lands, 0 is a subgradient of the second term.
            gradient = v + half * outward * each(outside > 1e-12 * ball.radius)
            loss += (inner(v, offset) + half * outside.clamp(min=0))[:, None]
            gradients += inner(gradient, gradient)[:, None]
            total, pushed = total + theta, pushed + v
            if learner == "ftrl":
                theta = self._leader(phi - eta * pushed, eta * seen * half)
            else:
                dual = (dual if learner == "omd" else theta) - eta * gradient
                theta = ball.project(dual)
        optimum = self.centre - self.diameter / 2 * _unit(pushed)
        return Play(loss, gradients, total / self.rows), theta, optimum

    def _leader(self, point: Tensor, pull: Tensor) -> Tensor:
        """argmin over Θ of ½‖θ − point‖² + pull · max(0, ‖θ − c‖ − D*/2).

        With the ball's multiplier λ, it is `point`/(1 + λ) drawn towards c by `pull`/(1 + λ).
        """

        def drawn(share: Tensor) -> Tensor:
            offset = share * point - self.centre
            excess = (each(norm(offset)) - self.diameter / 2).clamp(min=0)
            return share * point - _unit(offset) * excess.minimum(share * pull)

        radius, high = self.problem.geometry.radius, torch.ones_like(pull)
        low = torch.where(each(norm(drawn(high))) <= radius, high, 0)
        while (high - low).max() > 1e-15:
            middle = (low + high) / 2
            inside = each(norm(drawn(middle))) <= radius
            low, high = torch.where(inside, middle, low), torch.where(inside, high, middle)
        return drawn(low)


def _unit(vectors: Tensor) -> Tensor:
    return vectors / each(norm(vectors).clamp(min=1e-300))


def _noise(
    seeds: list[int], stream: int, features: int, count: int, device: torch.device
) -> Iterator[Tensor]:
    """`count` normal vectors [S, 1, d], each seed's from a generator of its own."""
    generators = [np.random.default_rng([seed, stream]) for seed in seeds]
    block = 1 + 2**12 // features
    for start in range(0, count, block):
        draws = [g.standard_normal((min(block, count - start), features)) for g in generators]
        yield from torch.from_numpy(np.stack(draws)).to(device).split(1, 1)
