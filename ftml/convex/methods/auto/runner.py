"""Learning `auto`'s prior from the tasks that the evaluator has finished.

What is learned is held fixed over a block of tasks. Blocks grow by a quarter, so T tasks need
O(log T) refits. While tasks are few they are kept, and weighed afresh at each refit. Later ones are
weighed once, and memory stays flat.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np

from ftml.convex.arithmetic import Array
from ftml.convex.compile.kernels import Kernel
from ftml.convex.engine.runner import Runner
from ftml.convex.evaluate import TaskResults
from ftml.convex.method import Method
from ftml.convex.methods.auto.adapting import adapted
from ftml.convex.methods.auto.likelihood import likelihood_of
from ftml.convex.methods.auto.prior import Prior
from ftml.convex.methods.auto.sketches import Sketcher, Sketches, by_grams
from ftml.convex.problem import Adaptation, Problem
from ftml.convex.state import State
from ftml.convex.tasks import Optima, Tasks
from ftml.runtime.threads import Job, run_all, threads

KEPT_NUMBERS, FIRST_TASKS, REFIT_STEPS, FINAL_STEPS = 2**18, 8, 2, 8
STORED = {f"belief.{name}": name for name in ("mean", "covariance", "noise", "share")}
STORED |= {f"credibility.{name}": name for name in ("axes", "curvature", "pull", "ratio")}


def next_refit(tasks: int) -> int:
    """The first number of finished tasks, above this one, at which the prior is refitted."""
    count = 1
    while count <= tasks:
        count += max(1, count // 4)
    return count


def kept_tasks(outputs: int, features: int) -> int:
    """How many of the first tasks are kept, to be weighed afresh at each refit."""
    return next_refit(min(max(KEPT_NUMBERS // (outputs * features**2), FIRST_TASKS - 1), 500))


class AutoRunner(Runner):
    """Refits the prior before a block of tasks, and takes in their evidence after it."""

    def __init__(
        self, method: Method, problem: Problem, seeds: Sequence[int], lipschitz: Array, *_: bool
    ) -> None:
        (outputs, d), self.seeds = problem.domain.shape, len(seeds)
        if any(asked > most for asked, most, _ in method.limits(outputs, d, 1)):
            raise ValueError("too many features")
        super().__init__(method, problem, seeds, lipschitz)
        self.own, self.tasks, self.keeps = super().named(), 0, kept_tasks(outputs, d)
        self.regression = regression = likelihood_of(problem.loss, outputs).regression
        self.grams = by_grams(problem, regression)
        self.sketches = Sketches.empty(problem, self.grams, self.keeps, len(seeds))
        prior = Prior(self.problem, regression, self.keeps)
        parts = prior, prior.sums, prior.belief
        self.priors, self.sums, self.beliefs = (State.of(part, len(seeds)) for part in parts)
        self.prior, self.belief = self.priors.named(prior), self.beliefs.named(prior.belief)
        self.learning = {f"prior.{name}": values for name, values in self.prior.items()}
        self.learning |= {f"sums.{k}": v for k, v in self.sums.named(prior.sums).items()}
        self.learning |= {k: getattr(self.sketches, k) for k in ("origin", "totals", "hessian")}
        self._curves = State.of(self.method.curves, 1)
        cpu = self.problem.on_cpu
        self._sketcher = Kernel(Sketcher, cpu, "scalar", key=Sketcher)
        self._fitter = Kernel(lambda _: prior, cpu, "scalar", key=(Prior, self.keeps))
        if problem.compile_jobs is None:  # Compile the refit too, unless another process has begun.
            with suppress(BlockingIOError):
                self._fit(0, 0)

    def named(self) -> dict[str, Array]:
        count, sketches = self.tasks * (self.tasks <= self.keeps), self.sketches
        kept = {"kept": sketches.rows[:count].swapaxes(0, 1), "heights": sketches.heights[:count].T}
        return super().named() | self.learning | kept | {"tasks": np.full(self.seeds, self.tasks)}

    def load(self, arrays: Mapping[str, Array]) -> None:
        if "kept" in arrays:
            self.tasks = int(arrays["tasks"][0])
            super().load({**arrays, "kept": self.sketches.conformed(arrays["kept"], self.grams)})
            return
        shapes = {name: values.shape for name, values in self._unpadded(self.own).items()}
        self.final = {name: arrays[stored] for stored, name in STORED.items()}
        if any(values.shape != shapes[name] for name, values in self.final.items()):
            raise ValueError("an array has the wrong shape")

    def play(self, tasks: Tasks, optima: Optima, history: bool) -> tuple[TaskResults, list[Job]]:
        """It plays at once, since each block needs the one before, and so leaves no jobs."""
        results = self._results(len(tasks.sizes), history)
        places = np.arange(len(tasks.sizes)).reshape(self.seeds, -1)
        while places.size:
            if self.tasks == next_refit(self.tasks - 1):
                self._refit(self.tasks <= self.keeps, REFIT_STEPS)
                for name, values in self.belief.items():
                    self.own[name][:] = values
            # Later tasks' sketches take the room of the kept ones.
            width = min(next_refit(self.tasks) - self.tasks, self.keeps)
            block, places = places[:, :width].ravel(), places[:, width:]
            some = tasks.take(block)
            own = self._play_block(some, optima._replace(which=optima.which[block]))
            results.loss[block], results.regret[block] = own.loss, own.regret
            self._learn(some, own.curves)
        return results, []

    def review(self, tasks: Tasks, optima: Optima, results: TaskResults) -> None:
        """Nothing is left to do."""

    def _results(self, count: int, history: bool) -> TaskResults:
        curves, past = self._curves.take([0] * count), self.state.take([0] * count * history)
        return TaskResults(np.empty(count), np.empty(count), curves, past)

    def _play_block(self, tasks: Tasks, optima: Optima) -> TaskResults:
        count, seeds = len(tasks.sizes), np.arange(self.seeds)
        results = self._results(count, False)
        if self.seeds > 1 or count < FIRST_TASKS or self.problem.device != "cpu":
            self.kernel(self.seeds, seeds, tasks, optima, self.state, results)
            return results
        # No task depends on another of its block, so a lone seed's can share the threads.
        jobs, step = [], -(-count // threads())
        for part in (slice(first, first + step) for first in range(0, count, step)):
            own = results.loss[part], results.regret[part], results.curves.take(part)
            some = tasks.take(part), optima._replace(which=optima.which[part])
            data = *some, self.state.take(seeds), TaskResults(*own, results.history)
            jobs += self.kernel.jobs(1, seeds, *data)
        run_all(jobs)
        return results

    def _learn(self, tasks: Tasks, curves: State) -> None:
        count, kept = len(tasks.sizes) // self.seeds, self.tasks < self.keeps
        if self.tasks == 0:
            first = tasks.order[tasks.starts[::count]]
            self._begin(tasks.x[first].astype(float), tasks.y[first])
        # The credibility play learns from the first tasks, and from later ones while it plays.
        measured = (self.own["share"] > 0) | (self.tasks < FIRST_TASKS)
        where = np.int64(self.tasks * kept), np.bool_(kept), self.sketches, self.sums
        self._sketcher(self.seeds, tasks, curves, self.own["noise"].copy(), measured, *where)
        self.tasks += count
        if not kept:
            self._fit(count, 0)

    def _begin(self, x: Array, y: Array) -> None:
        """The run's first row gives the units, or with an intercept the target's origin."""
        if not self.problem.intercept:
            self.prior["tau"][:] = tau = 1 / np.where((unit := (x * x).sum(1)) > 0, unit, 1)
            self.prior["diagonals"] *= tau[:, None, None]
        elif self.regression:
            self.sketches.origin[:] = y / x[:, -1]

    def _refit(self, afresh: bool, steps: int) -> None:
        """Several steps on all the tasks if those are kept, or one on the evidence so far."""
        self._fit(self.tasks * afresh, steps if afresh else 1)

    def _fit(self, count: int, steps: int) -> None:
        plan = np.array([self.tasks, count, steps])
        self._fitter(self.seeds, *plan, self.sketches, self.priors, self.sums, self.beliefs)

    def _unpadded(self, belief: Mapping[str, Array]) -> dict[str, Array]:
        arrays, d = (belief[name] for name in STORED.values()), self.method.features
        return {
            n: a[..., :d] if a.ndim > 1 else a for n, a in zip(STORED.values(), arrays, strict=True)
        }

    @cached_property
    def final(self) -> dict[str, Array]:
        """All that a new task needs, which includes none of the kept rows. It is fitted further."""
        before = self.priors.take(np.arange(self.seeds))
        if self.tasks == next_refit(self.tasks - 1):
            self._refit(self.tasks <= self.keeps, REFIT_STEPS)
        self._refit(self.tasks < self.keeps, FINAL_STEPS)
        self.priors.assign(slice(None), before)
        return {name: values.copy() for name, values in self._unpadded(self.belief).items()}

    def learned(self) -> dict[str, Array]:
        seeds = np.arange(self.seeds)
        nothing = Tasks.of(self.final["pull"][:, :1], seeds[:, None])._replace(sizes=0 * seeds)
        stored = {key: self.final[name] for key, name in STORED.items()}
        phi = adapted(self.problem, self.final, nothing, seeds)
        return stored | {"phi": phi, "lipschitz": self.own["lipschitz"]}

    def adapt(
        self, tasks: Tasks, owners: Array, how: Adaptation, state: State | None = None
    ) -> Array:
        """The posterior's mode, whatever `how` asks: `auto` has no iterates to choose among."""
        return adapted(self.problem, self.final, tasks, owners).reshape(len(owners), -1)
