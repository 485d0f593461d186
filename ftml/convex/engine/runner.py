"""Running one method on a batch of seeds."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from ftml.convex.arithmetic import Array
from ftml.convex.compile.functions import is_built_in
from ftml.convex.compile.kernels import Kernel
from ftml.convex.compile.lanes import WIDTH, lanes_at_once
from ftml.convex.evaluate import Evaluator, Foresight, TaskResults
from ftml.convex.held_out import Adapter, OwnAdapter
from ftml.convex.learners import Ftrl
from ftml.convex.method import Method
from ftml.convex.problem import Adaptation, Problem
from ftml.convex.solvers.hindsight import Hindsight
from ftml.convex.state import NUMBERS, Compilable, State, within
from ftml.convex.tasks import Future, Optima, Tasks
from ftml.errors import InputError
from ftml.runtime.threads import Job

# Little work is done in plain Python, until it has taken about as long as loading the compiler.
INTERPRETED_WORK, INTERPRETED_IN_ALL = 1e5, 2e6
VECTORISED = "simd", "scalar"
COUNTED = {"regret", "task_averaged_regret", "upper_bound", "lower_bound", "diameter", "lipschitz"}
"""The metrics that only the engine gives."""


class Runner:
    """One method's state for a batch of seeds, and the kernels that move it.

    `vectorised` says that the seeds' tasks have the same sizes, so that several can run at once.
    A built-in method that learns between chunks of tasks names a subclass as its `runner`.
    """

    def __init__(
        self,
        method: Method,
        problem: Problem,
        seeds: Sequence[int],
        lipschitz: Array,
        vectorised: bool = False,
        evaluator: Callable[[Method], Evaluator] = Evaluator,
    ) -> None:
        self.settings, self._evaluator, self._vectorised = method, evaluator, vectorised
        self.problem = replace(problem, dtype=np.float64) if method.double else problem
        self._first, self._adapted = (lipschitz[0], seeds[0]), 0.0
        self.method = method.started(self.problem, *self._first)
        for name in {*vars(self.method.curves), *method.finals}:
            if name in COUNTED or name.startswith("test_") or not name.isidentifier():
                raise InputError("methods", f"{method.label!r} may not record `{name}` itself")
        self.state = State.of(self.method, len(seeds))
        for index in range(1, len(seeds)) if self.method.consulted else ():
            own = method.started(self.problem, lipschitz[index], seeds[index])
            self.state.assign([index], State.of(own, 1))
        self._named = self.state.named(self.method)
        self._named["lipschitz"][:] = lipschitz

    @cached_property
    def kernel(self) -> Kernel:
        """Seeds that run together share their whole numbers, so those must not differ by seed."""
        alike = not any(np.ptp(self._named[name]) for name in self._whole())
        kinds = VECTORISED if self._vectorised and alike else ("scalar",)
        return self._kernel(self._evaluator, self.problem, *kinds)

    def _whole(self) -> list[str]:
        own = vars(self.method)
        return [name for name in self._named if NUMBERS.get(type(own[name]), "float") != "float"]

    def named(self) -> dict[str, Array]:
        """All that it keeps, as views [seeds, ...]."""
        return dict(self._named)

    def load(self, arrays: Mapping[str, Array]) -> None:
        """Take the state from `named` or `learned`. Settings and counts may be missing."""
        optional = {*type(self.method).model_fields, *self._whole()}
        for name, values in self.named().items():
            if name in arrays or name not in optional:
                if arrays[name].shape != values.shape:
                    raise ValueError(f"`{name}` has the wrong shape")
                values[...] = arrays[name]

    def learned(self) -> dict[str, Array]:
        """What a model file holds after the last task."""
        dtype = np.float64 if self.kernel.kinds[0] in ("numpy", "python") else self.problem.dtype
        return {k: v.astype(dtype) if v.ndim > 1 else v for k, v in self.named().items()}

    def foresee(self, optima: Array, sizes: Array) -> None:
        """The optima [seeds, tasks, outputs, features] and sizes of all tasks."""
        own = optima if is_built_in(type(self.method)) else optima.copy()  # It might write to them.
        kernel = self._kernel(Foresight, self.problem, "scalar")
        kernel(len(sizes), Future(own, sizes.copy()), self.state)

    def most_tasks(self, played: int) -> int | None:
        """How many more it can play before `review` is due, if there is a limit."""
        return None

    def play(self, tasks: Tasks, optima: Optima, history: bool) -> tuple[TaskResults, list[Job]]:
        """The jobs that play the next tasks of every seed. `review` follows them."""
        count, seeds = len(tasks.sizes), np.arange(len(self.state.numbers))
        curves, past = State.of(self.method.curves, count), self.state.take([0] * count * history)
        results = TaskResults(np.empty(count), np.empty(count), curves, past)
        self._before = self.state.take(seeds) if self._solves(self.method) else None
        return results, self.kernel.jobs(len(seeds), seeds, tasks, optima, self.state, results)

    def review(self, tasks: Tasks, optima: Optima, results: TaskResults) -> None:
        """A seed whose leaders could not be certified plays again, with every solver."""
        if self._before is None:
            return
        sums = results.loss.reshape(len(self.state.numbers), -1).sum(1) + self.state.arrays.sum(1)
        seeds = np.flatnonzero(np.isnan(sums) & np.isfinite(self._before.arrays.sum(1)))
        if len(seeds):
            self.state.assign(seeds, self._before.take(seeds))
            kernel = self._kernel(self._evaluator, replace(self.problem, thorough=True))
            kernel(len(seeds), seeds, tasks, optima, self.state, results)

    def adapt(
        self, tasks: Tasks, owners: Array, how: Adaptation, state: State | None = None
    ) -> Array:
        """A flat θ for each held-out task, from its owner's row of the state."""
        longest, state = max(1, int(tasks.sizes.max())), state or self.state
        problem = replace(self.problem, longest=longest, adaptation=how, dtype=np.float64)
        adapter = OwnAdapter if hasattr(self.method, "adapt") else Adapter
        theta, chosen = np.empty((len(owners), self.method.phi.size)), np.arange(len(owners))
        started = self.settings.started(problem, *self._first)
        solves, work = self._solves(started), started.work(*problem.domain.shape, tasks.sizes).sum()
        alike = adapter is Adapter and not np.ptp(tasks.sizes) and "simd" in self.kernel.kinds
        self._adapted += work
        little = work < INTERPRETED_WORK and self._adapted < INTERPRETED_IN_ALL
        if little and problem.device == "cpu" and not solves:
            kernel = self._kernel(adapter, problem, "python")
        elif alike and not solves:
            kernel = self._kernel(adapter, replace(problem, dtype=self.problem.dtype), *VECTORISED)
        else:
            kernel = self._kernel(adapter, problem, "scalar")
        kernel(len(chosen), chosen, owners, tasks, state, theta)
        if solves and len(chosen := np.flatnonzero(np.isnan(theta.sum(1)))):
            kernel = self._kernel(adapter, replace(problem, thorough=True))
            kernel(len(chosen), chosen, owners, tasks, state, theta)
        return theta

    def _kernel(self, obj: Callable[[Method], Compilable], problem: Problem, *kinds: str) -> Kernel:
        def make(at: Problem) -> Compilable:
            return obj(
                self.method if at is self.problem else self.settings.started(at, *self._first)
            )

        # Only built-in methods share kernels. They keep each float setting in their state, which
        # the kernel is given, so all the trials of a search can use one.
        settings = {k: v for k, v in vars(self.settings).items() if type(v) is not float}
        key = obj, type(self.method), repr(settings | {"label": ""})
        return Kernel(make, problem, *kinds, key=key)

    @staticmethod
    def _solves(method: Method) -> bool:
        return any(isinstance(obj, Ftrl) for obj in within(method))


def gains_from_simd(seeds: int, parameters: int, dtype: type) -> bool:
    """One seed alone is vectorised along θ, which suits few seeds and a large θ."""
    width = lanes_at_once(dtype)
    vector = (400 + 4.5 * parameters) * (width / WIDTH) ** 0.5
    return bool(-(-seeds // width) * vector < seeds * (260 + 0.6 * parameters))


def runner_of(method: Method) -> type[Runner]:
    """A runner sees every label and counts the losses, so a plug-in cannot bring its own."""
    own = getattr(method, "runner", Runner)
    return own if isinstance(own, type) and issubclass(own, Runner) and is_built_in(own) else Runner


def compile_jobs(
    methods: Sequence[Method], problem: Problem, even: bool
) -> Iterator[Callable[[], object]]:
    """Calls that compile these methods' kernels, for any number of seeds and tasks of any shape.

    Only tasks that are `even` in size can run in SIMD vectors.
    """
    if os.environ.get("FTML_COMPILE_AHEAD") == "0":
        return
    problem = replace(problem, longest=1, compile_jobs=None)
    tasks = Tasks.of(np.zeros((1, 1, problem.domain.shape[1]), problem.dtype), np.zeros((1, 1)))
    optima = Optima(
        problem.domain.centre().astype(problem.dtype).reshape(1, -1), tasks.y, tasks.order
    )

    def compile_for(method: Method, vectorised: bool) -> None:
        runner = runner_of(method)(method, problem, [0], np.ones(1), vectorised)
        if method.foresees and not vectorised:
            runner.foresee(optima.theta.reshape(1, 1, *problem.domain.shape), tasks.sizes[None])
        runner.play(tasks, optima, False)

    yield lambda: list(Hindsight(problem, tasks).solve())
    yield from (
        partial(compile_for, method, vectorised)
        for vectorised in ((True, False) if even else (False,))
        for method in methods
    )
