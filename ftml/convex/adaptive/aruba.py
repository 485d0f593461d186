"""`aruba`: `fal` with a rate learned from the optima's distances from φ, and from the gradients.

Khodak, Balcan and Talwalkar, Adaptive Gradient-Based Meta-Learning Methods (2019). With the rate as
a positive definite H, a task plays θ ← Π(θ − H g), where Π projects in the norm of H⁻¹. Then

    regret ≤ ½ ‖θ* − φ‖²_{H⁻¹} + ½ Σ ‖g‖²_H.

A full H acts on the features. It is diagonal along its own axes, and so is played as a rate per
entry on turned rows; the ball is the same along any axes.
"""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from ftml.convex.adaptive.metric import balance, project, spectrum
from ftml.convex.geometry import POINT, each
from ftml.convex.learners import adapted, play
from ftml.convex.problem import Curves, Problem, State, join
from ftml.convex.tasks import Span, Tasks
from ftml.rules import aruba_increments, aruba_rate, running_mean
from ftml.specs.adaptive import Aruba
from ftml.specs.regret import Adaptation

TOLERANCE = 1e-10


class Played(NamedTuple):
    loss: Tensor
    gradients: Tensor
    """Σ g² in the shape of the state's sums."""
    bound: Tensor
    step_size: Tensor
    """The mean of H's eigenvalues."""


def start(problem: Problem, method: Aruba, whole: Span) -> State:
    phi = problem.centres().double()
    unit = _unit(method, phi)
    sums = {"moves": method.epsilon**2 * unit, "gradients": method.zeta**2 * unit}
    return {"phi": phi, "weight": phi.new_zeros(len(phi))} | sums


def advance(problem: Problem, method: Aruba, state: State, span: Span) -> tuple[State, Curves]:
    """A rate depends on the gradients played before it, so the tasks take turns."""
    geometry, optima, weights = problem.geometry, span.optimum.double(), span.sizes.double().sqrt()
    means = running_mean(state["phi"], state["weight"], geometry.interior(optima), weights)
    state, unit, pieces = dict(state), _unit(method, state["phi"]), []
    for index, tasks in enumerate(map(_in_double, span.in_turn())):
        optimum = optima[:, index]
        distance, move = geometry.distance(optimum, state["phi"]), optimum - state["phi"]
        if method.rate == "scalar":
            played, moved = _play_scalar(problem, state, tasks, distance), distance.square() / 2
        else:
            played = _play_matrix(problem, method, state, tasks, move)
            moved = move.mT @ move if method.rate == "full" else move.square() / 2
        nothing = torch.zeros_like(distance[0])
        floors = aruba_increments(
            nothing, nothing, span.first + index + 1, method.epsilon, method.zeta
        )
        state["moves"] = state["moves"] + moved + floors[0] * unit
        state["gradients"] = state["gradients"] + played.gradients + floors[1] * unit
        state["phi"] = means[:, index].clone()
        values = played.loss, played.bound, played.step_size, distance
        names = "loss", "regret_bound", "step_size", "distance"
        pieces.append({name: value[:, None] for name, value in zip(names, values, strict=True)})
    return state | {"weight": state["weight"] + weights.sum(1)}, join(pieces)


def adapt(problem: Problem, method: Aruba, state: State, tasks: Tasks, how: Adaptation) -> Tensor:
    tasks, phi = _in_double(tasks), state["phi"][tasks.seed]
    rate, axes = _rate(method, state)
    rate = rate[tasks.seed]
    if method.rate == "scalar":
        return adapted(problem, "ogd", tasks, phi, rate, how)
    if axes is None:
        return _descend(problem, tasks, phi, rate, how == "mean")[1]
    axes = axes[tasks.seed]
    turned = replace(tasks, x=tasks.x @ axes)
    return _descend(problem, turned, phi @ axes, rate, how == "mean")[1] @ axes.mT


def _unit(method: Aruba, phi: Tensor) -> Tensor:
    """The shape of the sums, filled as a 1 for each entry of θ would fill it."""
    seeds, outputs, features = phi.shape
    if method.rate == "full":
        return torch.diag_embed(phi.new_full((seeds, features), outputs))
    if method.rate == "per_entry":
        return torch.ones_like(phi)
    return phi.new_full((seeds,), outputs * features)


def _in_double(tasks: Tasks) -> Tasks:
    return Tasks(tasks.x.double(), tasks.y.double(), tasks.mask.double(), tasks.seed)


def _rate(method: Aruba, state: State) -> tuple[Tensor, Tensor | None]:
    """H's diagonal and, if it is full, the axes along which it is diagonal."""
    if method.rate != "full":
        return aruba_rate(state["moves"], state["gradients"]), None
    values, axes = spectrum(balance(state["moves"], state["gradients"]))
    return values[:, None], axes


def _play_scalar(problem: Problem, state: State, tasks: Tasks, distance: Tensor) -> Played:
    rate = aruba_rate(state["moves"], state["gradients"])
    played = play(problem, "ogd", tasks, state["phi"][:, None], rate[:, None], mean=False)
    gradients = played.gradients[:, 0]
    return Played(
        played.loss[:, 0], gradients, (distance.square() / rate + rate * gradients) / 2, rate
    )


def _play_matrix(
    problem: Problem, method: Aruba, state: State, tasks: Tasks, move: Tensor
) -> Played:
    phi, turned, (rate, axes) = state["phi"], tasks, _rate(method, state)
    if axes is not None:
        phi, move, turned = phi @ axes, move @ axes, replace(tasks, x=tasks.x @ axes)
    scores, _ = _descend(problem, turned, phi, rate, mean=False)
    slopes = problem.loss.slope(scores, tasks.y).square()
    gradients = slopes @ turned.x.square()
    bound = (move.square() / rate + rate * gradients).sum(POINT) / 2
    if axes is not None:
        gradients = tasks.x.mT * slopes.sum(1, keepdim=True) @ tasks.x
    loss = (problem.loss.value(scores, tasks.y) * tasks.mask).sum(1)
    return Played(loss, gradients, bound, rate.mean(POINT))


def _descend(
    problem: Problem, tasks: Tasks, theta: Tensor, rate: Tensor, mean: bool
) -> tuple[Tensor, Tensor]:
    """The scores played [N, K, m], and θ_{m+1} or the mean of θ_1, …, θ_m."""
    scores, total, metric = [], torch.zeros_like(theta), 1 / rate
    rows = tasks.x.split(1, 1), tasks.y.split(1, 2), tasks.mask.unbind(1)
    for x, y, mask in zip(*rows, strict=True):
        scores.append((theta * x).sum(-1, keepdim=True))
        if mean:
            total.addcmul_(theta, each(mask))
        stepped = theta.addcmul(problem.loss.slope(scores[-1], y) * x, rate, value=-1)
        theta = project(problem.geometry, stepped, metric, TOLERANCE)
    return torch.cat(scores, -1), total / each(tasks.mask.sum(1)) if mean else theta
