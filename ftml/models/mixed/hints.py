"""What a row says of its task, when the task has no rows yet.

Slopes are learned mostly within tasks, and tasks may differ from one another along the same columns
in another way: rich countries drive more than their own rise in income would suggest. So the tasks'
own effects are regressed on the rows' terms, as far as that helps on tasks left out.
"""

import numpy as np

from ftml.models.mixed.rows import Array, runs

FOLDS, MOST_TERMS = 20, 32
SURE, WORTH = 0.5, 0.02
"""Less this many standard errors, the gain must be this share of the tasks' variance."""
RIDGES = np.geomspace(30, 0.001, 10)


def hints_for(terms: Array, effect: Array, weight: Array, task: Array) -> tuple[Array, float]:
    """Weights on the terms, of which the first is the intercept, and the variance share left."""
    starts, sizes = runs(task)
    hints, count = np.zeros(terms.shape[1]), min(FOLDS, len(sizes))
    if count < 5:
        return hints, 1.0
    fold = (np.argsort(np.argsort(np.add.reduceat(effect, starts))) % count).repeat(sizes)
    spread = np.sqrt(weight @ terms**2 / weight.sum()) + 1e-12
    merit = abs((weight * effect) @ terms) / spread
    used = np.sort(np.argsort(-np.append(np.inf, merit[1:]), kind="stable")[:MOST_TERMS])
    both = np.c_[terms[:, used] / spread[used].clip(0.5), effect] * np.sqrt(weight)[:, None]
    own = np.stack([part.T @ part for part in (both[fold == k] for k in range(count))])
    own /= weight.sum()
    rest = np.concatenate([own.sum(0) - own, own.sum(0)[None]])
    values, vectors = np.linalg.eigh(rest[:, :-1, :-1])
    pull = vectors.mT @ rest[:, :-1, -1:]
    fits = vectors @ (pull / (values[..., None].clip(0) + RIDGES))
    contrasts = np.concatenate([-fits[:-1], np.ones((count, 1, len(RIDGES)))], 1)
    gains = own[:, -1, -1:] - (contrasts * (own @ contrasts)).sum(1)
    sure = gains.sum(0) - SURE * gains.std(0) * np.sqrt(count)
    best, total = int(np.argmax(sure)), own[:, -1, -1].sum()
    if not sure[best] > WORTH * total:
        return hints, 1.0
    hints[used] = fits[-1, :, best] / spread[used].clip(0.5)
    return hints, float(1 - sure[best] / total)
