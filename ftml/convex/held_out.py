"""Held-out tasks: adapt on a few rows of each from the learned state, and score on the rest."""

from ftml.convex.arithmetic import Array, blend, copy, exp, fill, scores
from ftml.convex.compile.functions import is_built_in
from ftml.convex.compile.lanes import clear, fetch, put, restore
from ftml.convex.method import Method
from ftml.convex.problem import Problem
from ftml.convex.state import Compilable, State, scratch
from ftml.convex.tasks import Tasks


class Adapter(Compilable):
    """The method plays the examples as one more task. θ is its mean play, or its next one."""

    def __init__(self, method: Method) -> None:
        self.method, self.theta = method, scratch(method.outputs, method.features)
        self.x, self.y = scratch(method.longest, method.features), scratch(method.longest)
        self.z, self.slope = scratch(method.outputs), scratch(method.outputs)
        self.shown, self.clears = scratch(method.features), not is_built_in(type(method))

    def run(
        self, index: int, chosen: Array, owners: Array, tasks: Tasks, state: State, theta: Array
    ) -> None:
        task = chosen[index]
        restore(self.method, state, owners[task])
        fill(self.x[0], 0)
        if self.clears:
            clear(self.method)
        for i in range(tasks.sizes[task]):
            row = tasks.order[tasks.starts[task] + i]
            fetch(self.x[i], tasks.x, row)
            self.y[i] = tasks.y[row]
        self.adapt(tasks.sizes[task])
        put(theta, task, self.theta)

    def adapt(self, rows: int) -> None:
        method = self.method
        method.begin_task(max(rows, 1))
        fill(self.theta, 0)
        for i in range(rows):
            copy(self.shown, self.x[i])
            played = method.play(self.shown)
            if played.size != self.theta.size:
                raise ValueError("`play` must return an array of shape [outputs, features]")
            blend(self.theta, 1 / (i + 1), played)
            scores(self.z, played, self.x[i])
            method.loss.evaluate(self.z, self.y[i], self.slope)
            method.learn(self.x[i], self.y[i], self.slope)
        if method.adaptation != "mean" or rows == 0:
            copy(self.theta, method.play(self.x[max(rows - 1, 0)]))


class OwnAdapter(Adapter):
    """For a method that has an `adapt` of its own."""

    def adapt(self, rows: int) -> None:
        self.method.adapt(self.x[:rows], self.y[:rows], self.theta)


class Scorer(Compilable):
    """Scores each task's adapted θ on its other rows.

    It sums the loss, the rows that have one, and the squared error or the number right.
    """

    def __init__(self, problem: Problem) -> None:
        outputs, features = problem.domain.shape
        self.loss, self.theta, self.x = problem.loss, scratch(outputs, features), scratch(features)
        self.z, self.slope = scratch(outputs), scratch(outputs)

    def run(self, task: int, tasks: Tasks, theta: Array, sums: Array) -> None:
        z, loss, scored, merit = self.z, 0.0, 0, 0.0
        fetch(self.theta, theta, task)
        for place in range(tasks.starts[task], tasks.starts[task] + tasks.sizes[task]):
            y = tasks.y[tasks.order[place]]
            if self.loss.classifies and y < 0:
                continue  # A class that training never saw counts as wrong, but has no loss.
            fetch(self.x, tasks.x, tasks.order[place])
            scores(z, self.theta, self.x)
            loss, scored = loss + self.loss.evaluate(z, y, self.slope), scored + 1
            if not self.loss.classifies:
                merit += ((exp(z[0]) if self.loss.counts else z[0]) - y) ** 2
                continue
            above = level = 0
            for score in z:
                above, level = above + (score > z[int(y)]), level + (score == z[int(y)])
            merit += (above == 0) / level  # A tie among k classes is right one time in k.
        sums[0, task], sums[1, task], sums[2, task] = loss, scored, merit
