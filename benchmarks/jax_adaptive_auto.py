"""`auto` for `logistic` on a ball, with no intercept, as one `jit(vmap(scan))` program.

It computes what `ftml.convex.methods.auto` does, in float32. It leaves out the guards against
overflow, and the last refit, which serves only the model file. Every shape is fixed, so the play
and the refit are each compiled once.
"""

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import cho_solve

from benchmarks.jax_adaptive import TINY, balance, ball_divisors, cholesky, spectrum, whiten
from benchmarks.jax_peer import gather, value

CHUNK = 32
# The fewest that make the regrets agree.
NEWTON_STEPS = 3


def inverse(matrix):
    return cho_solve((cholesky(matrix), True), jnp.eye(len(matrix)))


def observe(scores, y):
    """Each row as a Gaussian observation of its scores [n, K], and that observation's precision."""
    p, classes = jax.nn.softmax(scores), y.shape[1]
    curvature = p * (1 - p) * classes / (classes - 1)
    precision = jnp.maximum(jnp.maximum(curvature, jnp.abs(p - y) / 6), 1e-4)
    return scores - (p - y) / precision, precision


def before_each_row(first, moves):
    return first + jnp.tensordot(jnp.tri(len(moves), k=-1), moves, 1)


def filter_chunk(mean, covariance, xs, ys):
    gains, first = xs @ covariance, xs @ mean.T
    gram, scores = gains @ xs.T, first
    for _ in range(2):
        z, precision = observe(scores, ys)
        lower = cholesky(gram + jnp.eye(len(xs)) / precision.T[:, None])
        errors = whiten(lower, (z - first).T[..., None])
        scores = first + (jnp.tril(lower, -1) * errors.mT).sum(2).T
    gains = whiten(lower, gains)
    moves = (errors * gains).swapaxes(0, 1)
    return before_each_row(mean, moves), mean + moves.sum(0), covariance - gains.mT @ gains


def credibility(hessian, within, total, between, counts):
    def floored(values):
        return values + values.mean() * 1e-6 + TINY

    tasks, rows, squared_sizes = counts
    curvature, axes = spectrum(hessian / rows)
    mean = total @ axes / rows
    signal, crowding = (mean**2).sum(0), squared_sizes / rows
    between, within = ((sums @ axes * axes).sum(0) for sums in (between, within))
    noise = jnp.maximum(within - between, 0) / jnp.maximum(rows - tasks, 1)
    noise = floored(jnp.where(rows > tasks, noise, within / rows))
    excess = (between - rows * signal) / noise - (tasks - 1)
    ratio = jnp.maximum(excess / jnp.maximum(rows - crowding, 1), 0)
    uncertainty = (1 + ratio * crowding) / rows
    trust = jnp.maximum(1 - noise * uncertainty / (signal + TINY), 0)
    ratio = jnp.where(curvature > curvature[-1] * 1e-6, ratio + uncertainty, 0)
    return axes, floored(curvature), mean * trust, ratio


def play_task(prior, belief, share, xs, ys, real, chunks, radius):
    """The task's loss, its totals, its moments and its sketch."""
    axes, curvature, pull, ratio = belief
    (outputs, features), width = pull.shape, min(CHUNK, len(xs))
    cut = [jnp.pad(a, [(0, -len(a) % width), (0, 0)]) for a in (xs, ys, real[:, None])]
    cut = [a.reshape(-1, width, a.shape[1]) for a in cut]

    def play(index, carry):
        mean, covariance, pulled, sums = carry
        xs, ys, real = (a[index] for a in cut)
        means, mean, covariance = filter_chunk(mean, covariance, xs, ys)
        lengths = jnp.sqrt((means**2).sum((1, 2)))[:, None]
        scores = (means * xs[:, None]).sum(2) * radius / jnp.maximum(lengths, radius)

        pulls, turned = ys - 1 / outputs, xs @ axes
        moves = pulls[:, :, None] * (turned * ratio)[:, None]
        b = before_each_row(pulled, moves)
        weights = 1 + (index * width + jnp.arange(width))[:, None] * ratio
        squares = (b**2).sum(1) / weights**2
        lowest = jnp.maximum((jnp.sqrt(squares) / radius - curvature).max(1, keepdims=True), 0)
        divisors = (
            ball_divisors(squares, curvature + lowest, radius, NEWTON_STEPS, axis=1) * weights
        )
        others = (b * (turned / divisors)[:, None]).sum(2)

        plays = jnp.stack([scores + share * (others - scores), scores, others]).transpose(2, 0, 1)
        paid, own, other = value("logistic", plays, ys.T[:, None]) @ real[:, 0]
        new = paid, ((lengths > radius) * real).sum(), (own - other) * (share > 0)
        return mean, covariance, pulled + moves.sum(0), sums + jnp.stack(new)

    start = prior["shift"], spread(prior) + prior["phi_covariance"], pull, jnp.zeros(3)
    theta, _, _, (paid, outside, lead) = lax.fori_loop(0, chunks, play, start)

    def weighted(xs, ys, real):
        z, precision = observe(xs @ theta.T, ys)
        root = jnp.sqrt(precision * real).T[..., None]
        return root * xs, root * z.T[..., None]

    def products(index, sums):
        xs, ys, real = (a[index] for a in cut)
        pulls, (rows, z) = ys - 1 / outputs, weighted(xs, ys, real)
        precision = observe(0 * ys, ys)[1].min(1)
        new = xs.T * precision @ xs, xs.T * (pulls**2).sum(1) @ xs, pulls.T @ xs
        return add(sums, (*new, rows.mT @ rows, rows.mT @ z))

    shapes = [(features, features)] * 2 + [pull.shape, start[1].shape, (*pull.shape, 1)]
    sums = lax.fori_loop(0, chunks, products, tuple(map(jnp.zeros, shapes)))
    if len(xs) <= features:
        sketch = weighted(xs, ys, real[:, None])
    else:
        lower = cholesky(sums[3] * (1 + 1e-5 * jnp.eye(features)) + TINY * jnp.eye(features))
        sketch = lower.mT, whiten(lower, sums[4])
    size, total = real.sum(), sums[2]
    moments = *sums[:3], total.T @ total / size, jnp.stack([1, size, size**2])
    # As in `jax_peer`, a row of padding pays the loss of a zero score, here and in hindsight.
    paid += (len(xs) - size) * jnp.log(outputs)
    return paid, jnp.stack([size, (xs**2).sum(), outside, lead, lead**2]), moments, sketch


def add(totals, parts):
    return jax.tree.map(jnp.add, totals, parts)


def spread(prior):
    return prior["full"] + jnp.diag(prior["diagonals"].sum(0))


def whitened(prior, x, z):
    lower = cholesky(x @ spread(prior) @ x.mT + jnp.eye(x.shape[1]))
    both = whiten(lower, jnp.concatenate([x, z], 2))
    return both[..., :-1], both[..., -1:]


def weigh(prior, x, z, sign):
    """From one whitened task: Σ r rᵀ, and the curvature with this sign of φ's uncertainty."""
    pulls = ((z - x @ prior["shift"][..., None]) * x).sum(1)
    corrected = (x + sign * x @ prior["phi_covariance"] @ x.mT @ x).reshape(-1, x.shape[2])
    return pulls.T @ pulls, x.reshape(corrected.shape).T @ corrected


def evidence_of(prior, pulls, curvature):
    diagonals, whole = prior["diagonals"], spread(prior)
    moves, freedom = diagonals**2 * jnp.diag(pulls), diagonals * jnp.maximum(jnp.diag(curvature), 0)
    return moves, freedom, whole @ pulls @ whole, curvature


def fit_phi(prior, information, cross):
    covariance = jax.vmap(inverse)(information + jnp.eye(cross.shape[1]) / prior["reach"])
    return prior | {"phi_covariance": covariance, "shift": (covariance @ cross)[..., 0]}


def caution(prior, tasks):
    """The share of the outputs that are free, raised by the sampling error of so few tasks."""
    outputs, features = prior["shift"].shape
    ratio = features / (tasks * (outputs - 1))
    return (outputs - 1) / outputs * (1 + 0.7 * (2 * jnp.sqrt(ratio) + ratio))


def refit(prior, evidence, tasks, unit):
    """One step for τ and Λ, from a prior whose φ is fitted."""
    moves, freedom, whole_moves, curvature = evidence
    outputs, features = prior["shift"].shape
    draws, freedom = tasks * (outputs - 1), freedom * (outputs - 1) / outputs
    spent = features - jnp.trace(prior["phi_covariance"].mean(0)) / prior["reach"]
    reach = ((prior["shift"] ** 2).sum() + 1 / unit) / ((outputs - 1) * spent + 1)
    scalar = (moves[0].sum() + 0.5 / draws / unit) / (freedom[0].sum() + 0.5 / draws)
    diagonal = (moves[1] + scalar / 10) / ((1 + jnp.sqrt(2 / draws)) * freedom[1] + 1)
    after = prior | {"reach": reach, "diagonals": jnp.stack([scalar + 0 * diagonal, diagonal])}
    if features > 256:
        return after
    root = jnp.sqrt(prior["diagonals"].sum(0))
    scale = jnp.outer(root, root)
    present = spread(prior) / scale
    information = caution(prior, tasks) * curvature * scale + inverse(present)
    values, vectors = spectrum(balance(whole_moves / scale + present, information))
    return after | {"full": scale * (vectors * jnp.maximum(values - 1, 0) @ vectors.T)}


def over_tasks(function, sketches, tasks, zeros):
    """`function` gives a task's new sketch and its terms: all the sketches, and the terms' sums.

    A CPU takes the tasks kept so far in turn. A GPU takes all at once, the empty places too.
    """
    if jax.default_backend() != "cpu":
        sketches, terms = jax.vmap(function)(*sketches)
        return sketches, tuple(term.sum(0) for term in terms)

    def visit(task, carry):
        new, terms = function(*(a[task] for a in sketches))
        stored = tuple(a.at[task].set(b) for a, b in zip(carry[0], new, strict=True))
        return stored, add(carry[1], terms)

    return lax.fori_loop(0, tasks, visit, (sketches, zeros))


def refit_to_tasks(prior, kept, blank, tasks, unit):
    def whiten_task(x, z):
        rows, (x, z) = x.reshape(-1, x.shape[2]), whitened(prior, x, z)
        return (x, z), (x.mT @ x, x.mT @ z, rows.T @ rows)

    def weigh_task(x, z):
        return (x, z), weigh(fitted, x, z, -1)

    square = jnp.zeros_like(prior["full"])
    stored, (*sums, gram) = over_tasks(whiten_task, kept, tasks, (*blank[0], square))
    fitted = fit_phi(prior, *sums)
    _, (pulls, curvature) = over_tasks(weigh_task, stored, tasks, (square, square))
    evidence, weight = evidence_of(prior, pulls, curvature), caution(prior, tasks)
    after = refit(fitted, evidence, tasks, unit)
    hessian = weight * gram + jnp.diag(1 / prior["diagonals"].sum(0))
    turn = cho_solve((cholesky(hessian), True), pulls - weight * curvature) + jnp.eye(len(gram))
    return after | {"full": turn @ after["full"] @ turn.T}, (tuple(sums), evidence)


def schedule(tasks):
    """The numbers of tasks after which the prior is refitted, up to the first above `tasks`."""
    counts = [1]
    while counts[-1] <= tasks:
        counts.append(counts[-1] + max(1, counts[-1] // 4))
    return counts


def auto(seed):
    x, y, rows, mask, longest, best, radius, _, loss = seed
    assert loss == "logistic"
    (tasks, size), (outputs, features) = rows.shape, best.shape[1:]
    keep = min(tasks, schedule(min(max(2**18 // (outputs * features**2), 7), 500))[-1])
    square, pair = jnp.zeros((features, features)), jnp.zeros((2, features))
    sums = jnp.zeros((outputs, features, features)), jnp.zeros((outputs, features, 1))
    blank = sums, (pair, pair, square, square)

    def relearn(state, count):
        seen, squared_norms, outside, lead, squared_leads = state["totals"]
        prior, evidence, unit = state["prior"], state["evidence"], squared_norms / seen

        def afresh(_, carry):
            return refit_to_tasks(carry[0], state["kept"], blank, count, unit)

        prior, evidence = lax.cond(
            count <= keep,
            lambda: lax.fori_loop(0, 2, afresh, (prior, evidence)),
            lambda: (refit(fit_phi(prior, *evidence[0]), evidence[1], count, unit), evidence),
        )
        share = jnp.maximum(jax.nn.sigmoid(2 * lead / (jnp.sqrt(squared_leads) + TINY)), 1e-12)
        learned = {"share": share * (outside > 0.1 * seen), "prior": prior, "evidence": evidence}
        return state | learned | {"belief": credibility(*state["moments"])}

    def task(number, state):
        real = jnp.ones(size) if mask is None else mask[number]
        chunks = -(-(size if mask is None else longest[number]) // CHUNK)
        prior, (xs, ys) = state["prior"], gather(x, y, rows[number], real)
        paid, totals, moments, sketch = play_task(
            prior, state["belief"], state["share"], xs, ys, real, chunks, radius
        )

        def weighed():
            x, z = whitened(prior, *sketch)
            new = (x.mT @ x, x.mT @ z), evidence_of(prior, *weigh(prior, x, z, 1))
            return add(state["evidence"], new)

        wanted = (state["share"] > 0) | (number < 8)
        return state | {
            "paid": state["paid"].at[number].set(paid),
            "totals": state["totals"] + totals,
            "moments": add(state["moments"], tuple(wanted * part for part in moments)),
            "kept": tuple(a.at[number].set(b) for a, b in zip(state["kept"], sketch, strict=True)),
            "evidence": lax.cond(number < keep, lambda: state["evidence"], weighed),
        }

    def block(state, edges):
        state = lax.fori_loop(*edges, task, state)
        return lax.cond(edges[1] < tasks, relearn, lambda state, _: state, state, edges[1]), None

    reach, depth = 1 / (x[rows[0, 0]] ** 2).sum(), min(size, features)
    prior = {
        "shift": 0 * best[0],
        "phi_covariance": sums[0] + reach * jnp.eye(features),
        "reach": reach,
    }
    start = {
        "prior": prior | {"diagonals": pair + reach * jnp.array([[1], [0.1]]), "full": square},
        "belief": (square, 1 + pair[0], 0 * best[0], pair[0]),
        "share": 0.0,
        "paid": jnp.zeros(tasks),
        "totals": jnp.zeros(5),
        "moments": (square, square, 0 * best[0], square, jnp.zeros(3)),
        "kept": tuple(jnp.zeros((keep, outputs, depth, width)) for width in (features, 1)),
        "evidence": blank,
    }
    edges = jnp.array([0, *schedule(tasks - 1)[:-1], tasks])
    return lax.scan(block, start, (edges[:-1], edges[1:]))[0]["paid"]
