"""The evaluator, which owns the loop and counts every loss.

It shows a row's features, takes the method's play, and counts the loss. Only then does it show the
target, and only after a task's last row, its optimum. A method holds no table, and no score.
"""

from typing import NamedTuple

from ftml.convex.arithmetic import Array, copy, distance, double, everywhere, like, scores
from ftml.convex.compile.functions import is_built_in
from ftml.convex.compile.lanes import clear, expect, fetch, greatest, restore, save
from ftml.convex.method import Method
from ftml.convex.state import Compilable, State, scratch
from ftml.convex.tasks import Future, Optima, Tasks


class TaskResults(NamedTuple):
    """What the evaluator writes. Each field has a row for each task."""

    loss: Array
    regret: Array
    curves: State
    history: State
    """The method's state before the task. It has no rows unless that is wanted."""


class Evaluator(Compilable):
    """Runs one method on one seed's tasks, and counts its losses and regrets."""

    def __init__(self, method: Method) -> None:
        self.method, self.loss = method, method.problem.loss.model_copy()
        self.x, self.optimum = scratch(method.features), scratch(method.outputs, method.features)
        # A method may write to the row that it is shown, so its play is scored on another copy.
        self.shown = scratch(method.features * (not method.delegates))
        # Nothing of another task or seed is left for a plug-in to find. Built-in code never looks.
        self.clears = not is_built_in(type(method))
        # A plug-in's plays are held to the domain. A learner that starts inside it stays inside.
        self.checked = self.clears * (1 if method.delegates else method.longest)
        self.domain, self.nearest = method.problem.domain.model_copy(), scratch(*self.optimum.shape)
        self.plays = method.problem.scored or method.learns_from_rows
        self.z, self.slope = scratch(method.outputs), scratch(method.outputs)

    def run(
        self,
        index: int,
        seeds: Array,
        tasks: Tasks,
        optima: Optima,
        state: State,
        results: TaskResults,
    ) -> None:
        """Play one seed's tasks, going on from its `state`."""
        method, seed, count = self.method, seeds[index], len(tasks.sizes) // len(state.numbers)
        restore(method, state, seed)
        for t in range(count):
            task = seed * count + t
            if len(results.history.numbers):
                save(results.history, task, method)
            start, rows, paid = tasks.starts[task], greatest(tasks.sizes[task]), 0.0
            restore(method.curves, results.curves, task)
            if self.clears:
                clear(method)
            method.begin_task(rows)
            for i in range(rows * self.plays):
                row = self.show(tasks, start + i)
                copy(self.shown, self.x)
                theta = method.play(self.shown)
                if i < self.checked:
                    self.check(theta)
                y = like(self.x, tasks.y[row])
                paid += double(self.charge(theta, y))
                method.learn(self.x, y, self.slope)
            results.loss[task] = paid
            results.regret[task] = paid - self.reveal(optima, task)
            method.end_task(rows, self.optimum)
            save(results.curves, task, method.curves)
        save(state, seed, method)

    def show(self, tasks: Tasks, place: int) -> int:
        expect(tasks.x, tasks.order[min(place + 2, len(tasks.order) - 1)])
        row: int = tasks.order[place]
        fetch(self.x, tasks.x, row)
        return row

    def check(self, theta: Array) -> None:
        if theta.size != self.optimum.size or len(theta) != len(self.z):
            raise ValueError("`play` must return an array of shape [outputs, features]")
        copy(self.nearest, theta)
        self.domain.mirror(self.nearest)
        self.domain.project(self.nearest)
        outside = distance(self.nearest, theta)
        # What is not finite has diverged, and fails alone.
        if not everywhere((outside <= 1e-5 * self.domain.reach) | (outside * 0 != 0)):
            raise ValueError("the method played outside the domain: use `self.domain.project`")

    def charge(self, theta: Array, y: float) -> float:
        scores(self.z, theta, self.x)
        return self.loss.evaluate(self.z, y, self.slope)

    def reveal(self, optima: Optima, task: int) -> float:
        """Set the task's optimum, and return its total loss."""
        fetch(self.optimum, optima.theta, optima.which[task])
        return double(optima.loss[optima.which[task]])


class Foresight(Compilable):
    """Tells a method that asks for them, as `omniscient` does, the optima of all its tasks."""

    def __init__(self, method: Method) -> None:
        self.method = method

    def run(self, seed: int, future: Future, state: State) -> None:
        restore(self.method, state, seed)
        self.method.foresee(future.optima[seed], future.sizes[seed])
        save(state, seed, self.method)
