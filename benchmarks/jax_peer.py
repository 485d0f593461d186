"""The peer: what a researcher writes on outgrowing a script, as one `jit(vmap(scan))` program.

It gets its tasks ready-made, as arrays, and computes the regret alone: no bounds, other curves,
models or storage. Its solver runs a fixed number of steps and certifies nothing; the benchmark
gives it the fewest that make its results agree.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

ITERATES = ("fli_last", "fli_average")


def value(loss, z, y):
    """Scores and one-hot or numeric targets, with the outputs on the first axis."""
    sign = 2 * y - 1
    return {
        "logistic": lambda: -(jax.nn.log_softmax(z, axis=0) * y).sum(0),
        "ova_logistic": lambda: jax.nn.softplus(-sign * z).sum(0),
        "hinge": lambda: jax.nn.relu(1 - sign * z).sum(0),
        "squared": lambda: ((z - y) ** 2).sum(0) / 2,
        "absolute": lambda: jnp.abs(z - y).sum(0),
        "linear": lambda: z.sum(0),
    }[loss]()


def slope(loss, z, y):
    if loss == "logistic":
        return jax.nn.softmax(z, axis=0) - y
    return jax.grad(lambda scores: value(loss, scores, y).sum())(z)


def step(domain, radius, theta, move):
    if domain == "simplex":
        return jax.nn.softmax(jnp.log(theta) - move)
    moved = theta - move
    if domain == "box":
        return jnp.clip(moved, -radius, radius)
    return moved * (radius * lax.rsqrt(jnp.maximum((moved**2).sum(), radius**2)))


def distance(domain, theta, phi):
    if domain == "simplex":
        return jnp.sqrt(jnp.maximum(0, 2 * jax.scipy.special.rel_entr(theta, phi).sum()))
    return jnp.sqrt(((theta - phi) ** 2).sum())


def optimum(loss, domain, radius, steps, x, y):
    """Projected gradient with Barzilai–Borwein steps, or subgradient steps for a kinked loss."""
    shape = (y.shape[1], x.shape[1])

    def gradient(theta):
        return slope(loss, theta @ x.T, y.T) @ x

    first = gradient(jnp.zeros(shape, x.dtype))
    if domain == "simplex":
        return jax.nn.one_hot(first.argmin(), shape[1], dtype=x.dtype)[None]

    def descend(index, carry):
        theta, g, rate = carry
        after = step(domain, radius, theta, rate * g)
        g_after = gradient(after)
        moved, turned = ((after - theta) ** 2).sum(), ((after - theta) * (g_after - g)).sum()
        spectral = jnp.where(turned > 1e-30, jnp.minimum(moved / turned, 100 * rate), rate)
        kinked = loss in ("hinge", "absolute")
        return after, g_after, rate * (index + 2) / (index + 3) if kinked else spectral

    start = jnp.zeros(shape, x.dtype), first, radius / jnp.linalg.norm(first)
    return lax.fori_loop(0, steps, descend, start)[0]


def gather(x, y, index, real):
    return (x[index], y[index]) if real is None else (x[index] * real[:, None], y[index])


def hindsight(x, y, rows, mask, tasks, radius, steps, loss, domain):
    """Every task's optimum [seeds, T, K, d] and its total loss [seeds, T]."""

    def solve(task):
        xs, ys = gather(x, y, *task)
        best = optimum(loss, domain, radius, steps, xs, ys)
        return best, value(loss, best @ xs.T, ys.T).sum()

    if tasks is not None:
        once = jax.vmap(solve)(jax.tree.map(lambda a: a[0], (rows, mask)))
        return jax.tree.map(lambda a: a[jnp.argsort(tasks[0])[tasks]], once)
    flat = jax.tree.map(lambda a: a.reshape(-1, a.shape[2]), (rows, mask))
    # A CPU is fastest on as many tasks as stay in its cache, and a GPU on all at once.
    numbers = 2**18 if jax.default_backend() == "cpu" else 2**28
    batch = min(len(flat[0]), max(1, numbers // (rows.shape[2] * x.shape[1])))
    solved = lax.map(solve, flat, batch_size=batch)
    return jax.tree.map(lambda a: a.reshape(*rows.shape[:2], *a.shape[1:]), solved)


@partial(jax.jit, static_argnames=("loss", "domain", "methods", "learner"))
def regrets(
    x, y, rows, mask, tasks, radius, lipschitz, steps, first=0.1, *, loss, domain, methods, learner
):
    """Regret [seeds, methods, T] from a table x, y and each seed's rows [seeds, T, m] of it.

    `mask` marks real rows where tasks are unequal. Where every seed has the same whole tasks in
    another order, `tasks` [seeds, T] says which, and they are solved once.
    `first` is the first guess.
    """
    project = partial(step, domain, radius)
    size = y.shape[1] * x.shape[1]
    centre = jnp.full((y.shape[1], x.shape[1]), 1 / size if domain == "simplex" else 0, x.dtype)
    reach = {"ball": radius, "box": radius * size**0.5, "simplex": jnp.sqrt(2 * jnp.log(size))}
    kind = {name: jnp.array([m == name for m in methods]) for name in (*ITERATES, "strawman")}
    omniscient = jnp.array([m == "omniscient" for m in methods])
    single = jnp.array([m == "single_task" for m in methods])

    def interior(point):
        return point + 1e-3 * (centre - point) if domain == "simplex" else point

    def play(phi, eta, xs, ys, real):
        def row(carry, example):
            theta, pushed, total = carry
            z = (theta * example[0]).sum(1)
            move = eta * slope(loss, z, example[1])[:, None] * example[0]
            if "fli_average" in methods:
                total = total + (theta if real is None else theta * example[2])
            if learner == "omd":
                return (project(phi, pushed + move), pushed + move, total), z
            return (project(theta, move), pushed, total), z

        (last, _, total), z = lax.scan(row, (phi, 0 * phi, 0 * phi), (xs, ys, real))
        return value(loss, z.T, ys.T).sum(), last, total

    def seed(index, real, best, best_loss):
        sizes = jnp.full(len(index), index.shape[1], x.dtype) if real is None else real.sum(1)
        weights = jnp.sqrt(sizes)
        mean = interior(jnp.tensordot(weights / weights.sum(), best, 1))
        furthest = jax.vmap(lambda point: distance(domain, point, mean))(best).max()

        def task(carry, inputs):
            phi, guess, seen = carry
            index, real, best, weight = inputs
            eta = guess / (lipschitz * weight)
            xs, ys = gather(x, y, index, real)
            paid, last, total = jax.vmap(lambda p, e: play(p, e, xs, ys, real))(phi, eta)
            target = jnp.where(kind["fli_last"][:, None, None], last, best)
            target = jnp.where(kind["fli_average"][:, None, None], total / weight**2, target)
            still = omniscient | single
            far = jax.vmap(partial(distance, domain))(target, phi) > guess * (1 + 1e-6)
            share = jnp.where(kind["strawman"], 1, weight / (seen + weight)) * ~still
            phi = phi + share[:, None, None] * (interior(target) - phi)
            return (phi, jnp.where(far & ~still, 2 * guess, guess), seen + weight), paid

        phi = jnp.where(omniscient[:, None, None], mean, centre)
        guess = jnp.where(omniscient, furthest, jnp.where(single, reach[domain], first))
        start = phi, guess.astype(x.dtype), jnp.zeros((), x.dtype)
        return lax.scan(task, start, (index, real, best, weights))[1].T - best_loss

    solved = hindsight(x, y, rows, mask, tasks, radius, steps, loss, domain)
    return jax.vmap(seed)(rows, mask, *solved)
