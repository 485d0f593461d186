"""The prediction for a task that has no rows yet.

The shared slopes are learned mostly within tasks, and tasks may differ from one another along the
same columns in another way: rich countries drive more than one country's rise in income suggests.
So pooled regressions, which ignore tasks, are averaged with the model, each by how well it predicts
tasks that were left out.
"""

import numpy as np

from ftml.models.mixed.observations import Array, runs
from ftml.models.mixed.selection import Search

FOLDS, FEWEST_TASKS, WIDEST = 16, 5, 256
RIDGES = (0.001, 0.05)
"""Those of the pooled regressions on the linear terms alone, for each row."""
ODDS = (1, 2, 0.5, 0.5)
"""Before the errors are seen: the model, the pooled one with its curves, and the linear ones."""


def pooled_weights(search: Search) -> tuple[Array, float, float] | None:
    """Weights to add to a share of the model's own; that share; and their mean squared error."""
    sample, [variances], design = search.stacked, search.variances, search.design
    width, terms, (starts, sizes) = design.width, len(design.terms), runs(search.rows.task)
    if len(sizes) < FEWEST_TASKS or width > WIDEST:
        return None
    [y], [weight] = search.sites
    count = min(len(sizes), FOLDS if len(sizes) <= 4 * FOLDS else FOLDS // 2)
    fold = (np.argsort(np.argsort(np.add.reduceat(y, starts) / sizes)) % count).repeat(sizes)
    members = [np.flatnonzero(fold == k) for k in range(count)]

    def grams(left: Array, right: Array) -> Array:
        return np.stack([left.take(rows, 0).T @ right.take(rows, 0) for rows in members])

    def fits(own: Array, ridge: Array, start: Array) -> Array:
        """[folds + 1, width], without each fold and then with all. The first weights may move."""
        used, found = len(ridge), start.copy()
        rest = own[:, :used].sum(0) - np.concatenate([own[:, :used], 0 * own[:1, :used]])
        pull = rest[..., -1:] - rest[..., :-1] @ start[..., None]
        ridge = np.diag(ridge + 1e-12 * abs(rest[-1].diagonal()))
        found[:, :used] += np.linalg.solve(rest[..., :used] + ridge, pull)[..., 0]
        return found

    observed, a = search.evidence, search.matrix[:, :width]
    mixed = grams(sample.unstacked(observed.stacks), sample.unstacked(observed.solved()))
    own = fits(mixed, 1 / variances.prior, np.zeros((count + 1, width)))
    # Where tasks' means of a term differ only by chance, it says nothing of their levels.
    residual, chance = y - a @ variances.weights, _by_chance(a, starts, sizes)
    levels = (np.add.reduceat(residual, starts) / sizes).repeat(sizes)
    plain = np.column_stack([a, y, levels]) * np.sqrt(weight)[:, None]
    both = grams(plain, plain)[:, :-1]
    pooled, adjusted = both[..., :-1], both[..., :-1].copy()
    adjusted[:, :width, -1] -= chance * both[:, :width, -1]
    # Rows of one task repeat one another, so the curves are held tighter than by noise alone.
    noise = np.mean(residual**2 * weight) * np.sqrt(sizes.mean()) + 1e-9
    linear = np.append(1e-9, np.ones(terms - 1)) * len(y)
    ridges = [np.append(linear * RIDGES[0], noise / variances.prior[terms:])]
    ridges += [linear * ridge for ridge in RIDGES]
    candidates = np.stack([own, *(fits(adjusted, ridge, own * chance) for ridge in ridges)], 2)

    contrasts = np.concatenate([-candidates[:-1], np.ones((count, 1, len(ODDS)))], 1)
    products = contrasts.mT @ pooled @ contrasts / len(y)
    errors = products.diagonal(0, 1, 2)
    behind = errors - errors[:, [np.argmin(errors.sum(0))]]
    # The odds fall by a factor of e for each standard error behind the best.
    shares = ODDS * np.exp(-behind.sum(0) / (behind.std(0) * np.sqrt(count) + 1e-12))
    shares /= shares.sum()
    error = float(shares @ products.sum(0) @ shares)
    return candidates[-1, :, 1:] @ shares[1:], float(shares[0]), error


def _by_chance(a: Array, starts: Array, sizes: Array) -> Array:
    """For each term, at most what share of the spread of the tasks' means is sampling error."""
    means, tasks = np.add.reduceat(a, starts) / sizes[:, None], len(sizes)
    between = sizes @ (means - sizes @ means / len(a)) ** 2
    within = (np.einsum("nk,nk->k", a, a) - sizes @ means**2).clip(0) / max(len(a) - tasks, 1)
    return np.asarray(within * (1 + 3 * np.sqrt(2 / tasks)) / (between / tasks + 1e-12)).clip(0, 1)
