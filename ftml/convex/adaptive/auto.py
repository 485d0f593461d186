"""`auto`: a Kalman filter within each task, from a prior learned across tasks.

What is learned is held fixed over a block of tasks, which therefore run side by side. Blocks grow
by a quarter, so T tasks need O(log T) refits. While tasks are few they are kept, and weighed afresh
at each refit; later ones are weighed once, and memory stays flat.

Where the posterior mean often leaves the ball, it is hedged with the play of `credibility`. Both
plays lie in the domain, and so does their mixture.
"""

import math
from dataclasses import dataclass, fields
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from ftml.convex.adaptive import credibility, kalman
from ftml.convex.adaptive.credibility import Credibility, Moments
from ftml.convex.adaptive.likelihood import likelihood_of
from ftml.convex.adaptive.prior import (
    Evidence,
    Prior,
    Setting,
    Sketch,
    initial_prior,
    refit,
    refit_to_tasks,
    weigh,
)
from ftml.convex.adaptive.tiles import SUMMED, Chunk, Tile, tiles
from ftml.convex.geometry import AMPLE, Ball, each
from ftml.convex.problem import Curves, Problem, State
from ftml.convex.tasks import Span, Tasks
from ftml.specs.adaptive import Auto
from ftml.specs.regret import Adaptation

KEPT_NUMBERS = 2**18
REFIT_STEPS = 2
FINAL_STEPS = 8
PRESSED_SHARE = 0.1
FIRST_TASKS = 8

Parts = TypeVar("Parts", bound=tuple[Tensor, ...])


class Belief(NamedTuple):
    """The Gaussian that a new task starts from, σ, and the weight of the credibility play."""

    mean: Tensor
    covariance: Tensor
    noise: Tensor
    share: Tensor


class Tally(NamedTuple):
    rows: Tensor
    squared_norms: Tensor
    pressed: Tensor
    """Rows whose posterior mean lay outside the domain."""
    lead: Tensor
    """Σ δ over tasks, where δ is the Kalman play's loss less the credibility play's."""
    swing: Tensor
    """Σ δ²."""


class Origin(NamedTuple):
    theta: Tensor
    """Predicts the run's first target. Measuring from it makes the target's centre irrelevant."""


@dataclass
class Memory:
    """A `State` by parts. Every tensor has the seeds on its first axis."""

    origin: Origin
    prior: Prior
    belief: Belief
    credibility: Credibility
    tally: Tally
    moments: Moments
    kept: Sketch
    evidence: Evidence

    @classmethod
    def of(cls, state: State) -> "Memory":
        return cls(*(_part(state, field.name, field.type) for field in fields(cls)))

    def state(self) -> State:
        return _named(**vars(self))


def _part(state: State, name: str, kind: Any) -> Any:
    return kind(*(state[f"{name}.{field}"] for field in kind._fields))


def _named(**parts: Any) -> State:
    return {f"{name}.{k}": v for name, part in parts.items() for k, v in part._asdict().items()}


def _select(parts: Parts, index: Tensor | slice) -> Parts:
    return type(parts)(*(part[index] for part in parts))


def _add(totals: Parts, seed: Tensor, parts: Parts) -> None:
    for total, part in zip(totals, parts, strict=True):
        total.index_add_(0, seed, part)


def _next_refit(tasks: int) -> int:
    count = 1
    while count <= tasks:
        count += max(1, count // 4)
    return count


def _kept_tasks(outputs: int, features: int) -> int:
    return _next_refit(min(max(KEPT_NUMBERS // (outputs * features**2), FIRST_TASKS - 1), 500))


def start(problem: Problem, method: Auto, whole: Span) -> State:
    """Reads the run's very first row, for its units. The play on that row is the centre."""
    (seeds, tasks), (k, d) = whole.sizes.shape, problem.geometry.shape
    firsts = torch.arange(seeds, device=whole.sizes.device) * tasks
    _, x, y, _ = Chunk.of(whole.stream.gather(firsts, count=1))

    def zeros(*shapes: tuple[int, ...]) -> list[Tensor]:
        return [x.new_zeros(seeds, *shape) for shape in shapes]

    origin, likelihood = x.new_zeros(seeds, k, d), likelihood_of(problem.loss)
    if problem.intercept and likelihood.regression:
        origin[:, :, -1] = y[:, 0] / x[:, :, -1]
    tally = Tally(*zeros((), (), (), (), ()))
    prior = initial_prior(_setting(problem, x.square().sum((1, 2)), tally.rows, 0), k, d)
    return Memory(
        Origin(origin),
        prior,
        _belief(origin, prior, *zeros(())),
        Credibility(*zeros((d, d), (d,), (k, d), (d,)))._replace(curvature=x.new_ones(seeds, d)),
        tally,
        Moments(*zeros((d, d), (d, d), (k, d), (d, d), (3,))),
        Sketch(*zeros((k, 0, 0, d), (k, 0, 0, 1), (k, 0))),
        Evidence(*zeros((k, d, d), (k, d, 1), (), (2, d), (2, d), (d, d), (d, d))),
    ).state() | {"tasks": torch.zeros_like(firsts)}


def advance(problem: Problem, method: Auto, state: State, span: Span) -> tuple[State, Curves]:
    memory = Memory.of({name: values.clone() for name, values in state.items()})
    seen, end, losses = span.first, span.first + span.sizes.shape[1], []
    while seen < end:
        refit_at = _next_refit(seen)
        stop = min(end, refit_at)
        losses.append(_play(problem, memory, span.cut(seen - span.first, stop - span.first)))
        if stop == refit_at:
            _refit(problem, memory, stop, REFIT_STEPS)
        if stop == _kept_tasks(*problem.geometry.shape):
            memory.kept = Sketch(*(part[:, :, :0].clone() for part in memory.kept))
        seen = stop
    after = memory.state() | {"tasks": torch.full_like(state["tasks"], end)}
    return after, {"loss": torch.cat(losses, 1)}


def conclude(problem: Problem, method: Auto, state: State) -> State:
    """Refit to every task, and leave only what a new task needs: none of the kept rows."""
    memory = Memory.of(state)
    _refit(problem, memory, int(state["tasks"][0]), FINAL_STEPS)
    learned = _named(belief=memory.belief, credibility=memory.credibility)
    mean = memory.belief.mean
    seeds = torch.arange(len(mean), device=mean.device)
    nothing = Tasks(torch.zeros_like(mean[:, :1]), 0 * mean[..., :1], 0 * mean[:, 0, :1], seeds)
    return learned | {"phi": adapt(problem, method, learned, nothing, "mean")}


def adapt(problem: Problem, method: Auto, state: State, tasks: Tasks, how: Adaptation) -> Tensor:
    """The posterior's mode, whatever `how` asks: `auto` has no iterates to choose among.

    An ample domain is there to define regret. It must not cap a task far larger than those seen.
    """
    likelihood, geometry, rows = likelihood_of(problem.loss), problem.geometry, Chunk.of(tasks)
    ample = geometry.radius >= AMPLE * math.sqrt(geometry.shape[1]) * (1 - 1e-9)
    free = ample and problem.intercept and likelihood.regression
    count, thetas = max(1, 2**22 // state["belief.covariance"][0].numel()), []
    for seed, *own in zip(*(part.split(count) for part in (tasks.seed, *rows[1:])), strict=True):
        belief, chunk = _select(_part(state, "belief", Belief), seed), Chunk(0, *own)
        theta = kalman.posterior_mode(likelihood, chunk, *belief[:3])
        theta = theta if free else geometry.project(theta)
        if belief.share.any() and not free:
            second = _select(_part(state, "credibility", Credibility), seed)
            play = credibility.fit(likelihood, chunk, second, geometry.radius)
            theta = theta.lerp(play, each(belief.share))
        thetas.append(theta)
    return torch.cat(thetas)


def _setting(problem: Problem, unit: Tensor, rows: Tensor, tasks: int) -> Setting:
    """Scaled columns, which come with an intercept, have a mean squared row norm of 1."""
    unit = torch.where((unit > 0) & (not problem.intercept), unit, 1.0)
    return Setting(likelihood_of(problem.loss), problem.intercept, unit, rows, tasks)


def _belief(origin: Tensor, prior: Prior, share: Tensor) -> Belief:
    covariance = prior.spread[:, None] + prior.doubt
    return Belief(origin + prior.shift, covariance, prior.variance.sqrt(), share)


def _refit(problem: Problem, memory: Memory, tasks: int, steps: int) -> None:
    rows, squared_norms, pressed, lead, swing = memory.tally
    setting = _setting(problem, squared_norms / rows, rows, tasks)
    if memory.kept.x.shape[2]:
        memory.prior, memory.evidence = refit_to_tasks(memory.kept, memory.prior, setting, steps)
    else:
        memory.prior = refit(memory.evidence, memory.prior, setting)

    # Exponential weights on the two plays, at the rate that suits the differences seen so far.
    hedged = (pressed > PRESSED_SHARE * rows) & isinstance(problem.geometry, Ball)
    share = torch.sigmoid(2 * lead / (swing.sqrt() + 1e-100)).clamp_min(1e-12) * hedged
    memory.belief = _belief(memory.origin.theta, memory.prior, share)
    if hedged.any():
        estimated = credibility.estimate(_select(memory.moments, hedged))
        pairs = zip(memory.credibility, estimated, strict=True)
        memory.credibility = Credibility(*(old.index_put((hedged,), new) for old, new in pairs))


def _play(problem: Problem, memory: Memory, span: Span) -> Tensor:
    """Each task's total loss [S, W]. The tasks are added to the memory."""
    likelihood, width = likelihood_of(problem.loss), span.sizes.shape[1]
    losses = memory.tally.rows.new_zeros(span.sizes.shape)
    if keep := span.first < _kept_tasks(*problem.geometry.shape):
        memory.kept = memory.kept.widened(width, int(span.sizes.max()))
    for tile in tiles(span.stream):
        seed, task = tile.lanes // width, span.first + tile.lanes % width
        belief = _select(memory.belief, seed)
        second = _select(memory.credibility, seed) if belief.share.any() else None
        loss, theta, tally = _play_tile(problem, tile, belief, second, task == 0)
        losses.view(-1)[tile.lanes] = loss
        _add(memory.tally, seed, tally)

        origin, longest = memory.origin.theta[seed], int(tile.sizes[0])
        noise = belief.noise
        if not (likelihood.exact or noise.all()):
            noise = torch.where(noise > 0, noise, kalman.mean_error(tile, theta))
        sketch = kalman.sketch(likelihood, tile.chunks(SUMMED), longest, theta, origin, noise)
        if keep:
            memory.kept.put(seed, task, *sketch)
        else:
            alone = Sketch(*(part[:, :, None] for part in sketch))
            _add(memory.evidence, seed, weigh(alone, _select(memory.prior, seed)))

        wanted = (belief.share > 0) | (span.first < FIRST_TASKS)
        if wanted.any():
            some = Tile(tile.stream, tile.lanes[wanted], tile.sizes[wanted])
            moments = credibility.measure(
                likelihood, some.chunks(SUMMED), some.sizes, theta[wanted]
            )
            _add(memory.moments, seed[wanted], moments)
    return losses


def _play_tile(
    problem: Problem, tile: Tile, belief: Belief, second: Credibility | None, opening: Tensor
) -> tuple[Tensor, Tensor, Tally]:
    """Each task's total loss, its last posterior mean, and its tally. `belief` is used up."""
    likelihood, geometry = likelihood_of(problem.loss), problem.geometry
    mean, covariance, noise, share = belief
    total = torch.zeros_like(mean)
    losses, squared_norms, pressed, lead = mean.new_zeros(4, len(mean))

    def cost(scores: Tensor, chunk: Chunk) -> Tensor:
        return (problem.loss.value(scores.mT, chunk.y.mT) * chunk.mask).sum(1)

    for chunk in tile.chunks():
        live, x = slice(len(chunk.x)), chunk.x[:, :, None]
        means = kalman.filter_chunk(likelihood, chunk, mean[live], covariance[live], noise[live])
        if chunk.start == 0:
            # The origin holds a run's first target, which the play on that row may not know.
            means[:, 0] *= each(~opening)
        plays = geometry.project(means)
        pressed[live] += ((plays != means).flatten(2).any(2) * chunk.mask).sum(1)
        scores = plays.mul_(x).sum(-1)
        if second:
            own = _select(second, live)
            others = credibility.score_chunk(likelihood, chunk, own, total[live], geometry.radius)
            lead[live] += (cost(scores, chunk) - cost(others, chunk)) * (share[live] > 0)
            scores = scores.lerp(others, each(share[live]))
        losses[live] += cost(scores, chunk)
        squared_norms[live] += chunk.x.square().sum((1, 2))
    return losses, mean, Tally(tile.sizes.double(), squared_norms, pressed, lead, lead.square())
