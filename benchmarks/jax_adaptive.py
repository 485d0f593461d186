"""`maml`, `pooled`, `aruba` and the learner `ftrl` as `jit(vmap(scan))` programs, on a ball.

As in `jax_peer`, each computes the regret alone, in float32, and certifies nothing. Each method
plays one `Seed` with the method's default settings, and gives the loss of each task.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import solve_triangular

from benchmarks.jax_peer import gather, hindsight, slope, step, value

# The fewest that make the regrets agree.
NEWTON_STEPS = 1
LEADER_STEPS = 2
TINY = 1e-20

cholesky = partial(jnp.linalg.cholesky, symmetrize_input=False)
whiten = partial(solve_triangular, lower=True)


class Seed(NamedTuple):
    """One seed's tasks, and the problem."""

    x: jax.Array
    y: jax.Array
    rows: jax.Array
    """[T, m]"""
    mask: jax.Array | None
    longest: jax.Array | None
    """Where tasks are unequal, the most rows that any seed has in each."""
    best: jax.Array
    radius: float
    lipschitz: float
    loss: str


def spectrum(matrix):
    values, vectors = jnp.linalg.eigh(matrix, symmetrize_input=False)
    return jnp.maximum(values, values[-1] * 1e-7), vectors


def balance(moves, gradients):
    """The positive definite H with H C H = B."""
    lower = cholesky(gradients)
    values, vectors = spectrum(lower.T @ moves @ lower)
    half = whiten(lower, vectors * values**0.25, trans=1)
    return half @ half.T


def ball_divisors(squares, metric, radius, steps, axis):
    """The w + λ for which c / (w + λ) lies in the ball, by Newton's steps and a last scaling."""
    for left in reversed(range(steps + 1)):
        terms = squares / metric**2
        total = terms.sum(axis, keepdims=True)
        excess = jnp.maximum(jnp.sqrt(total) / radius - 1, 0)
        if left:
            metric += excess * total / ((terms / metric).sum(axis, keepdims=True) + TINY)
    return metric * (1 + excess)


def nearest(point, metric, radius):
    """The projection on the ball in the norm Σ metric · θ²."""
    pulled = point * metric
    return pulled / ball_divisors(pulled**2, metric, radius, NEWTON_STEPS, axis=None)


def scores(row, theta, xs, ys, count):
    """The scores [K, m] that `row` gives from θ. Where tasks are unequal, it stops at `count`."""

    def visit(place, state):
        theta, z = row(state[0], (place, xs[place], ys[place]))
        return theta, state[1].at[place].set(z)

    if count is None:
        return lax.scan(row, theta, (jnp.arange(len(xs)), xs, ys))[1].T
    return lax.fori_loop(0, count, visit, (theta, jnp.zeros_like(ys)))[1].T


def descend(loss, project, theta, rate, xs, ys, count):
    """One task of projected descent: its loss, and the squared slopes [K, m]."""

    def row(theta, example):
        _, x, y = example
        z = (theta * x).sum(1)
        return project(theta - rate * slope(loss, z, y)[:, None] * x), z

    z = scores(row, theta, xs, ys, count)
    return value(loss, z, ys.T).sum(), slope(loss, z, ys.T) ** 2


def size_of(index, real):
    return len(index) if real is None else real.sum()


def maml(seed):
    x, y, rows, mask, longest, best, radius, _, loss = seed

    def task(phi, inputs):
        index, real, count = inputs
        (xs, ys), size = gather(x, y, index, real), size_of(index, real)
        support = jnp.arange(len(xs)) < size // 2

        def gradient(theta, chosen, number):
            return slope(loss, theta @ xs.T, ys.T) * chosen @ xs / jnp.maximum(number, 1)

        adapted = step("ball", radius, phi, gradient(phi, support, size // 2))
        after = step("ball", radius, phi, 0.1 * gradient(adapted, ~support, size - size // 2))
        project = partial(step, "ball", radius, move=0)
        return after, descend(loss, project, phi, 1 / size, xs, ys, count)[0]

    return lax.scan(task, jnp.zeros_like(best[0]), (rows, mask, longest))[1]


def pooled(seed):
    """Unequal tasks are laid end to end, so that no step is spent on padding."""
    x, y, rows, mask, _, best, radius, _, loss = seed
    rate, index = jnp.minimum(1, radius / best[0].size ** 0.5), rows.ravel()

    def row(carry, index):
        theta, squares = carry
        z = (theta * x[index]).sum(1)
        gradient = slope(loss, z, y[index])[:, None] * x[index]
        squares += gradient**2
        metric = jnp.sqrt(squares)
        return (nearest(theta - rate * gradient / metric, metric, radius), squares), z

    start = jnp.zeros_like(best[0]), jnp.full_like(best[0], TINY)
    if mask is None:
        z = lax.scan(row, start, index)[1]
    else:
        places = jnp.nonzero(mask.ravel(), size=mask.size, fill_value=mask.size)[0]

        def visit(place, state):
            carry, z = row(state[0], index[places[place]])
            return carry, state[1].at[places[place]].set(z)

        blank = jnp.zeros((len(index), y.shape[1]))
        # With a count of its own for each seed, `vmap` would copy all the scores at every step.
        count = lax.pmax(mask.sum().astype(int), "seeds")
        z = lax.fori_loop(0, count, visit, (start, blank))[1]
    return value(loss, z.T, y[index].T).reshape(rows.shape).sum(1)


def aruba(form, seed):
    x, y, rows, mask, longest, best, radius, _, loss = seed
    outputs, features = best.shape[1:]
    unit = {
        "scalar": 1.0 * outputs * features,
        "per_entry": jnp.ones_like(best[0]),
        "full": outputs * jnp.eye(features),
    }[form] * 0.05**2

    def task(carry, inputs):
        phi, seen, moves, gradients = carry
        index, real, count, optimum, number = inputs
        (xs, ys), move = gather(x, y, index, real), optimum - phi
        if form == "full":
            rate, axes = jnp.linalg.eigh(balance(moves, gradients), symmetrize_input=False)
            rate, start, turned = rate[None], phi @ axes, xs @ axes
        else:
            rate, start, turned = jnp.sqrt(moves / gradients), phi, xs
        project = partial(nearest, metric=1 / rate, radius=radius)
        if form == "scalar":
            project = partial(step, "ball", radius, move=0)
        paid, slopes = descend(loss, project, start, rate, turned, ys, count)
        if form == "full":
            moved, pulled = move.T @ move, xs.T * slopes.sum(0) @ xs
        else:
            moved, pulled = move**2 / 2, slopes @ xs**2
        if form == "scalar":
            moved, pulled = moved.sum(), pulled.sum()
        weight, floor = size_of(index, real) ** 0.5, unit / (number + 2)
        phi += weight / (seen + weight) * move
        return (phi, seen + weight, moves + moved + floor, gradients + pulled + floor), paid

    start = jnp.zeros_like(best[0]), 0.0, unit, unit
    return lax.scan(task, start, (rows, mask, longest, best, jnp.arange(len(rows))))[1]


def ftrl(seed):
    """`fal` with `ftrl`. Each leader starts from the one before, which is close."""
    x, y, rows, mask, longest, best, radius, lipschitz, loss = seed

    def task(carry, inputs):
        phi, guess, seen = carry
        index, real, count, optimum = inputs
        (xs, ys), weight = gather(x, y, index, real), size_of(index, real) ** 0.5
        eta = guess / (lipschitz * weight)

        def row(theta, example):
            place, x, _ = example
            z, known = (theta * x).sum(1), jnp.arange(len(xs)) <= place
            # A sixth of the rows seen is about the greatest curvature of their losses.
            stride = 1 / (1 + eta * (place + 1) / 6)
            for _ in range(LEADER_STEPS):
                gradient = slope(loss, theta @ xs.T, ys.T) * known @ xs
                theta = step("ball", radius, theta, stride * (theta - phi + eta * gradient))
            return theta, z

        paid = value(loss, scores(row, phi, xs, ys, count), ys.T).sum()
        far = jnp.linalg.norm(optimum - phi) > guess * (1 + 1e-6)
        phi += weight / (seen + weight) * (optimum - phi)
        return (phi, jnp.where(far, 2 * guess, guess), seen + weight), paid

    return lax.scan(task, (jnp.zeros_like(best[0]), 0.1, 0.0), (rows, mask, longest, best))[1]


@partial(jax.jit, static_argnames=("loss", "play"))
def regrets(x, y, rows, mask, tasks, radius, lipschitz, steps, *, loss, play):
    """Regret [seeds, 1, T] of the method `play`. Other arguments are as in `jax_peer.regrets`."""
    best, best_loss = hindsight(x, y, rows, mask, tasks, radius, steps, loss, "ball")
    longest = None if mask is None else mask.sum(2).max(0).astype(int)

    def paid(rows, mask, best):
        return play(Seed(x, y, rows, mask, longest, best, radius, lipschitz, loss))

    return (jax.vmap(paid, axis_name="seeds")(rows, mask, best) - best_loss)[:, None]
