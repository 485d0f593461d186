"""Between chunks: learning `auto`'s prior from the tasks that the evaluator has finished.

What is learned is held fixed over a block of tasks. Blocks grow by a quarter, so T tasks need
O(log T) refits. While tasks are few they are kept, and weighed afresh at each refit. Later ones are
weighed once, and memory stays flat.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import cached_property, partial

import numpy as np

from ftml.convex.arithmetic import Array
from ftml.convex.compile.lanes import WIDTH
from ftml.convex.engine.runner import Runner
from ftml.convex.evaluate import TaskResults
from ftml.convex.geometries import AMPLE, Ball
from ftml.convex.method import Method
from ftml.convex.methods.auto.credibility import Credibility, VarianceSums
from ftml.convex.methods.auto.matrices import gram
from ftml.convex.methods.auto.prior import Prior
from ftml.convex.methods.auto.sketches import CACHED, Observer, batches
from ftml.convex.problem import Adaptation, Problem
from ftml.convex.state import State
from ftml.convex.tasks import Optima, Tasks
from ftml.runtime.threads import Job, one_blas_thread, run_all, threads

KEPT_NUMBERS, FIRST_TASKS, REFIT_STEPS, FINAL_STEPS = 2**18, 8, 2, 8
# The share of rows with a mean outside the ball at which the credibility play joins.
TIGHT = 0.1
# Fewer rows are adapted to without the compiler, and smaller matrices gain nothing from threads.
INTERPRETED_ROWS, THREADED_FEATURES = 200, 100
BELIEF, CREDIBILITY = (
    ("mean", "covariance", "noise", "share"),
    ("axes", "curvature", "pull", "ratio"),
)
STORED = {f"belief.{n}": n for n in BELIEF} | {f"credibility.{n}": n for n in CREDIBILITY}


def next_refit(tasks: int) -> int:
    """The first number of finished tasks, above this one, at which the prior is refitted."""
    count = 1
    while count <= tasks:
        count += max(1, count // 4)
    return count


def kept_tasks(outputs: int, features: int) -> int:
    """How many of the first tasks are kept, to be weighed afresh at each refit."""
    return next_refit(min(max(KEPT_NUMBERS // (outputs * features**2), FIRST_TASKS - 1), 500))


def _runs(count: int, most: int) -> list[slice]:
    """At least one for each thread, if there are enough items."""
    step = min(most, -(-count // threads()))
    return [slice(first, first + step) for first in range(0, count, step)]


class AutoRunner(Runner):
    """Refits the prior before a chunk of tasks, and takes in their evidence after it."""

    def __init__(
        self, method: Method, problem: Problem, seeds: Sequence[int], lipschitz: Array, *_: bool
    ) -> None:
        (outputs, d), count = problem.domain.shape, len(seeds)
        if any(asked > most for asked, most, _ in method.limits(outputs, d, 1)):
            raise ValueError("too many features")
        self.tasks, self.keeps = 0, kept_tasks(outputs, d)
        super().__init__(method, problem, seeds, lipschitz)
        self.own, self.observer = super().named(), Observer(self.problem, True)
        # Tasks lie outermost in memory, so that room which is never used is never touched.
        rows = d + 1 if self.observer.grams else min(problem.longest, d)
        self.kept = np.moveaxis(np.zeros((self.keeps, count, outputs, rows, d + 1)), 0, 2)
        self.prior, self.moments = (
            Prior(count, problem, self.observer),
            VarianceSums(count, outputs, d),
        )
        # Rows whose mean lay outside the domain, and the sums over tasks of `lead` and its square.
        self.sums = {"hedge": np.zeros((count, 3))}
        for name, part in {"prior": self.prior, "moments": self.moments}.items():
            self.sums |= {f"{name}.{key}": values for key, values in part.arrays().items()}
        for name, values in self.prior.belief().items():
            self.own[name][:] = values

    def named(self) -> dict[str, Array]:
        kept = self.kept[:, :, : self.tasks * (self.tasks <= self.keeps)]
        return super().named() | self.sums | {"kept": kept, "tasks": np.full(len(kept), self.tasks)}

    def load(self, arrays: Mapping[str, Array]) -> None:
        if "kept" in arrays:
            self.tasks = int(arrays["tasks"][0])
            super().load(arrays)
            return
        self.final = {name: arrays[stored] for stored, name in STORED.items()}
        if any(values.shape != self.own[name].shape for name, values in self.final.items()):
            raise ValueError("an array has the wrong shape")

    def most_tasks(self, played: int) -> int:
        return next_refit(played) - played

    def play(self, tasks: Tasks, optima: Optima, history: bool) -> tuple[TaskResults, list[Job]]:
        # Observing no rows compiles the observer, which threads must not be the first to do.
        self.observer.observe(np.zeros((0, self.method.outputs)), np.zeros(0), 0.0)
        self._by_seeds(partial(self._refit, self.own))
        results, jobs = super().play(tasks, optima, history)
        if len(self.kept) == 1 and len(tasks.sizes) > FIRST_TASKS:
            # No task depends on another of its block, so a lone seed's can share the threads.
            jobs, seed = [], np.zeros(1, int)
            for part in _runs(len(tasks.sizes), len(tasks.sizes)):
                own = results.loss[part], results.regret[part], results.curves.take(part)
                some = tasks.take(part), optima._replace(which=optima.which[part])
                data = *some, self.state.take(seed), TaskResults(*own, results.history)
                jobs += self.kernel.jobs(1, seed, *data)
        return results, jobs

    def review(self, tasks: Tasks, optima: Optima, results: TaskResults) -> None:
        seeds, curves = len(self.kept), results.curves.named(self.method.curves)
        if self.tasks == 0:
            first = tasks.order[tasks.starts.reshape(seeds, -1)[:, 0]]
            self.prior.begin(tasks.x[first].astype(float), tasks.y[first])
        lead, sizes = curves["lead"], tasks.sizes.reshape(seeds, -1)
        totals = np.array([curves["norms"], curves["outside"], lead, lead**2]).reshape(4, seeds, -1)
        self.prior.rows += sizes.sum(1)
        self.prior.squared_norms += totals[0].sum(1)
        self.sums["hedge"] += totals[1:].sum(2).T
        # With the longest tasks first, those that are stacked need little padding.
        order = np.argsort(-sizes, 1, "stable") + np.arange(seeds)[:, None] * sizes.shape[1]
        absorb = partial(self._absorb, tasks, curves["mean"], order)
        self._by_seeds(absorb, partial(self._measure, tasks, order))
        self.tasks += sizes.shape[1]

    def _absorb(self, tasks: Tasks, means: Array, order: Array, seeds: slice) -> None:
        prior, observer, order = self.prior.of(seeds), self.observer, order[seeds]
        grams = observer.grams
        for batch in batches(tasks.sizes[order].max(0), prior.shift.size, 1):
            some, theta = tasks.take(order[:, batch]), means[order[:, batch]]
            noise = self.own["noise"][seeds, None] + 0 * some.sizes
            if not (observer.likelihood.exact or noise.all()):
                # Until σ is learned, a task's mean |y − θx| stands in for it.
                errors = sum(abs(y - (x @ theta.mT)[..., 0]).sum(2) for x, y in observer.rows(some))
                noise = np.where(noise > 0, noise, errors / some.sizes)
            sketch, rest = observer.sketch(some, theta, prior.origin[:, None], noise, grams)
            prior.rest += rest.sum(1)
            if self.tasks < self.keeps:
                prior.hessian += (sketch if grams else gram(sketch)).sum((1, 2))[:, :-1, :-1]
                room = self.kept[seeds, :, self.tasks + batch.start :]
                room[:, :, : sketch.shape[1], : sketch.shape[3]] = sketch.swapaxes(1, 2)
            else:
                prior.add(sketch.swapaxes(1, 2))

    def _measure(self, tasks: Tasks, order: Array, seeds: slice) -> None:
        """The credibility play learns from the first tasks, and from later ones while it plays."""
        wanted = (self.own["share"][seeds, None] > 0) | (self.tasks < FIRST_TASKS)
        starts, sizes = tasks.starts[order[seeds]], tasks.sizes[order[seeds]] * wanted
        for batch in batches(sizes.max(0), self.prior.shift[seeds].size, 1) if wanted.any() else ():
            some = tasks._replace(starts=starts[:, batch], sizes=sizes[:, batch])
            self.moments.of(seeds).add(self.observer, some)

    def _refit(self, belief: dict[str, Array], seeds: slice) -> None:
        """Refit if it is due. The belief for the model file is fitted further, on a copy."""
        tasks, last, kept = self.tasks, belief is not self.own, self.kept[seeds, :, : self.tasks]
        due = tasks == next_refit(tasks - 1) and tasks > 0
        prior = self.prior.of(np.arange(len(self.kept))[seeds] if last else seeds)
        if due:
            prior.refit(tasks, kept if tasks <= self.keeps else None, REFIT_STEPS)
        if last:
            prior.refit(tasks, kept if tasks < self.keeps else None, FINAL_STEPS)
        elif not due:
            return
        # Exponential weights on the two plays, at the rate that suits the differences seen so far.
        outside, lead, squares = self.sums["hedge"][seeds].T
        hedged = (outside > TIGHT * prior.rows) & isinstance(self.problem.domain, Ball)
        share = (1 / (1 + np.exp(-2 * lead / (np.sqrt(squares) + 1e-100)))).clip(1e-12) * hedged
        for name, values in (prior.belief() | {"share": share}).items():
            belief[name][seeds] = values
        for name, values in self.moments.of(seeds).of(hedged).estimate().items():
            belief[name][seeds][hedged] = values

    def _by_seeds(self, *works: Callable[[slice], None]) -> None:
        """Each call of NumPy takes many seeds, since threads take turns between the calls."""
        outputs, features = self.problem.domain.shape
        most = WIDTH * (1 + CACHED // (WIDTH * outputs * features**2))
        small, seeds = features < THREADED_FEATURES, len(self.kept)
        groups = [slice(seeds)] if small and seeds < WIDTH else _runs(seeds, most)
        quiet = np.errstate(all="ignore")
        with one_blas_thread() if small else nullcontext():
            run_all([partial(quiet(work), group) for work in works for group in groups])

    @cached_property
    def final(self) -> dict[str, Array]:
        """All that a new task needs, which includes none of the kept rows."""
        belief = {name: self.own[name].copy() for name in STORED.values()}
        self._by_seeds(partial(self._refit, belief))
        return belief

    def learned(self) -> dict[str, Array]:
        seeds = np.arange(len(self.kept))
        nothing = Tasks.of(self.own["pull"][:, :1], seeds[:, None])._replace(sizes=0 * seeds)
        phi = self.adapt(nothing, seeds, "mean").reshape(self.own["mean"].shape)
        stored = {key: self.final[name] for key, name in STORED.items()}
        return stored | {"phi": phi, "lipschitz": self.own["lipschitz"]}

    def adapt(
        self, tasks: Tasks, owners: Array, how: Adaptation, state: State | None = None
    ) -> Array:
        """The posterior's mode, whatever `how` asks: `auto` has no iterates to choose among.

        An ample domain is there to define regret. It must not cap an unusually large task.
        """
        domain, final, theta = self.problem.domain, self.final, self.final["mean"][owners]
        few = tasks.sizes.sum() < INTERPRETED_ROWS
        observer = Observer(self.problem, False) if few else self.observer
        ample = domain.size >= AMPLE * math.sqrt(domain.shape[1]) * (1 - 1e-9)
        order = np.argsort(-tasks.sizes, kind="stable")[: np.count_nonzero(tasks.sizes)]
        totals = np.zeros_like(theta)
        for batch in batches(tasks.sizes[order], theta[0].size, domain.shape[1]):
            some, seeds = tasks.take(chosen := order[batch]), owners[order[batch]]
            theta[chosen] = observer.mode(some, *(final[name][seeds] for name in BELIEF[:3]))
            for x, y in observer.rows(some) if final["share"][seeds].any() else ():
                z, precision = observer.observe(np.zeros((*y.shape, domain.shape[0])), y, 0.0)
                totals[chosen] += (z * precision).mT @ x
        if not (ample and self.problem.intercept and observer.likelihood.regression):
            second = Credibility(*domain.shape, domain.size)
            for own, seed, total, size in zip(theta, owners, totals, tasks.sizes, strict=True):
                domain.project(own)
                if share := final["share"][seed]:
                    axes, curvature, pull, ratio = (final[name][seed] for name in CREDIBILITY)
                    second.b = pull + total @ axes * ratio
                    second.solve(size, curvature, ratio)
                    own += share * (second.theta @ axes.T - own)
        return theta.reshape(len(theta), -1)
