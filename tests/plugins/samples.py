"""Small plug-ins as text, and a way to run ftml beside them."""

import subprocess
import sys

from tests.servers import FTML, environment

HEAD = """\
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from ftml.convex import Curves, Generator, Loss, MetaLearner
from ftml.convex.geometries import Ball
"""

METHOD = """

class Steady(MetaLearner):
    type: Literal["steady"]
    rate: Annotated[float, Field(gt=0)] = 0.5
    \"""The step size.\"""
    finals = ("tasks_seen",)

    def start(self):
        self.tasks_seen = 0.0
        self.curves = Curves("stride")

    def begin_task(self, rows):
        self.within.restart(self.phi, self.rate, rows)

    def end_task(self, rows, optimum):
        self.tasks_seen += 1
        self.curves.stride = 1 * self.rate
"""

# Two have the names of the API's own resources.
OTHERS = """

class Run(Loss):
    type: Literal["scaled"]
    weight: Annotated[float, Field(gt=0)] = 1.0

    def evaluate(self, z, y, slope):
        slope[0] = self.weight * (z[0] - y)
        return slope[0] * (z[0] - y) / 2

    def bounds(self, score, target, outputs):
        return self.weight * (score + target), self.weight * (score + target) ** 2 / 2


class Spec(Generator):
    type: Literal["level"]
    height: float = 0.5

    def draw(self, request):
        x = request.random.uniform(-0.5, 0.5, (self.tasks, request.rows, self.features))
        return x, self.height * x[..., 0]


class Orb(Ball):
    type: Literal["orb"]
    shade: int = 0
"""

STEADY = HEAD + METHOD
SPEC = {
    "kind": "regret",
    "data": {"synthetic": {"tasks": 4, "features": 2}, "samples_per_task": 2},
    "methods": ["steady", "fal"],
    "seeds": 2,
}


def write(folder, **modules):
    """`a__b` is the module a.b."""
    for name, text in modules.items():
        path = folder / f"{name.replace('__', '/', 1)}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return folder


def interpreting(home, **variables):
    return environment(home, NUMBA_DISABLE_JIT=1, PYTHONDONTWRITEBYTECODE=1, **variables)


def ftml(folder, *arguments, **variables):
    return _run(folder, [FTML, *map(str, arguments)], variables)


def python(folder, code, **variables):
    done = _run(folder, [sys.executable, "-P", "-c", code], variables)
    assert done.returncode == 0, done.stderr
    return done.stdout


def _run(folder, command, variables):
    env = interpreting(folder / "home", **variables)
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=200)
