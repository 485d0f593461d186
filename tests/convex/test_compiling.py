"""The machine code beside the plain Python that it is made from, and the cache that keeps it."""

import math
import os
import subprocess
import sys
from enum import IntEnum
from pathlib import Path
from typing import Literal

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numba import vectorize
from numba.core import config, event

import ftml
from ftml.convex import Curves, MetaLearner, Method, scratch
from ftml.convex.arithmetic import add
from ftml.convex.compile.cache import Target
from ftml.convex.compile.functions import digest
from ftml.convex.compile.kernels import Kernel
from ftml.convex.compile.lanes import fetch, lanes_at_once, put
from ftml.convex.compile.layout import Memory
from ftml.convex.engine import driver
from ftml.convex.engine.batches import first_batch
from ftml.convex.geometries import Ball
from ftml.convex.state import Compilable
from ftml.errors import InputError
from ftml.specs import parse_spec
from tests.convex.problems import curve, problem_of, synthetic_spec

pytestmark = pytest.mark.compiled


def learning(kind, learner):
    return {"type": kind, "learner": learner, "guess": 1}


def played(document, vectorised, monkeypatch):
    """The runners, and their regrets."""
    monkeypatch.setattr(driver, "gains_from_simd", lambda *_: vectorised)
    spec, records = parse_spec(document), []
    steps = driver.play(spec, first_batch(spec, None, spec.seeds, "cpu", True), records)
    while True:
        try:
            next(steps)
        except StopIteration as end:
            chunks = [chunk for record in records for chunk in record.chunks]
            return end.value[0], np.array([chunk.values for chunk in chunks])


@pytest.mark.parametrize(
    ("loss", "domain", "method", "vectorised"),
    [
        ("logistic", "ball", learning("fli_average", "ogd"), True),
        ("logistic", "ball", learning("fal", "ftrl"), True),
        ("logistic", "ball", "maml", True),
        ("ova_logistic", "box", learning("fli_last", "omd"), True),
        ("hinge", "ball", learning("fal", "ftrl"), False),
        ("absolute", "ball", learning("strawman", "ftrl"), True),
        ("squared", "simplex", learning("fal", "ogd"), True),
        ("linear", "simplex", "omniscient", False),
    ],
)
def test_machine_code_agrees_with_plain_python(loss, domain, method, vectorised, monkeypatch):
    """Nine seeds leave a vector nearly empty, and eleven rows a block."""
    seeds = 9 if loss == "logistic" else 2
    spec = synthetic_spec([method], 11, 3, 9, loss=loss, domain={"type": domain}, seeds=seeds)
    (runner,), compiled = played(spec, vectorised, monkeypatch)
    assert runner.kernel.kinds[0] == ("simd" if vectorised else "scalar")
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")
    tolerance = 2e-4 if runner.problem.dtype == np.float32 else 1e-5
    assert compiled == pytest.approx(
        played(spec, vectorised, monkeypatch)[1], tolerance, tolerance / 10
    )


def test_vectors_of_eight_and_of_sixteen_lanes_agree(monkeypatch):
    """Either width compiles on any CPU, so this tests the one that the others do not."""
    spec = synthetic_spec([learning("fli_average", "ogd")], 11, 3, 9, seeds=19)
    (runner,), usual = played(spec, True, monkeypatch)
    assert runner.problem.dtype == np.float32
    monkeypatch.setattr("ftml.convex.compile.lanes.AVX512", lanes_at_once(np.float32) == 8)
    monkeypatch.setattr("ftml.convex.compile.cache.target", Target)
    for kept in ("_entries", "_kept"):
        monkeypatch.setattr(f"ftml.convex.compile.kernels.{kept}", {})
    (runner,), other = played(spec, True, monkeypatch)
    assert runner.kernel.kinds[0] == "simd"
    assert other == pytest.approx(usual, 1e-5, 1e-6)


class Functions(Compilable):
    def __init__(self, problem):
        self.x = scratch(problem.longest)

    def run(self, lane, numbers, exps, logs):
        for table, logarithm in ((exps, False), (logs, True)):
            fetch(self.x, numbers, lane)
            for j in range(len(self.x)):
                self.x[j] = math.log(self.x[j]) if logarithm else math.exp(self.x[j])
            put(table, lane, self.x)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@given(seed=st.integers(0, 999), lanes=st.integers(1, 20), width=st.integers(1, 30))
@np.errstate(all="ignore")
def test_a_vectors_exp_and_log_are_right_to_rounding(dtype, seed, lanes, width):
    random, limits = np.random.default_rng(seed), np.finfo(dtype)
    edges = [0, np.inf, -np.inf, np.nan, 1, limits.smallest_subnormal, limits.max, 88.7, 709.7]
    numbers = random.normal(size=(lanes, width)) * 10 ** random.uniform(-4, 3, (lanes, width))
    numbers = np.where(
        random.random(numbers.shape) < 0.2, random.choice(edges, numbers.shape), numbers
    )
    numbers, exps, logs = np.array([numbers] * 3, dtype)
    kernel = Kernel(Functions, problem_of("squared", "ball", 1, 1, 1, width, dtype), "simd")
    kernel(lanes, numbers, exps, logs)
    assert kernel.kinds[0] == "simd"
    np.testing.assert_allclose(exps, np.exp(numbers), 4 * limits.eps, 4 * limits.tiny)
    np.testing.assert_allclose(logs, np.log(numbers), 4 * limits.eps)


class Fragile(MetaLearner):
    """Overflows in the seeds whose first random number is small."""

    type: Literal["fragile"]

    def start(self):
        self.rate = 0.1 if self.random.random() > 0.3 else math.inf

    def begin_task(self, rows):
        self.within.restart(self.phi, self.rate, rows)


def test_a_lane_that_diverges_fails_alone_and_leaves_no_trace():
    spec = synthetic_spec(["fragile"], seeds=24)
    runs = ftml.run(spec).runs("fragile")
    sound = [seed for seed in range(24) if np.random.default_rng([seed, 2]).random() > 0.3]
    assert runs.succeeded == sound and len(sound) < 20
    assert (
        runs.curve("regret")[1]
        == curve(ftml.run(spec | {"seeds": sound}).runs("fragile"), "regret")
    ).all()


class Nearest(MetaLearner):
    """It branches, and allocates."""

    type: Literal["nearest"]
    count: int = 2

    def start(self):
        self.centres, self.last = self.random.normal(0, 0.1, (self.count, *self.phi.shape)), 0
        self.curves = Curves("cluster")

    def begin_task(self, rows):
        self.within.restart(self.centres[self.last], 0.1, rows)

    def end_task(self, rows, optimum):
        self.last = np.argmin(np.array([np.linalg.norm(optimum - c) for c in self.centres]))
        self.centres[self.last] += 0.5 * (optimum - self.centres[self.last])
        self.phi = self.centres[self.last]
        self.curves.cluster = self.last


def test_code_that_no_vector_can_run_runs_a_lane_at_a_time_as_it_does_uncompiled():
    spec = synthetic_spec(["nearest"], seeds=8, tasks=6)
    compiled, plain = (ftml.run(spec, compiled=flag).runs("nearest") for flag in (True, False))
    for metric in ("regret", "cluster"):
        assert curve(compiled, metric) == pytest.approx(curve(plain, metric), abs=1e-5)
    assert len(np.unique(curve(compiled, "cluster"))) == 2


class Faulty(MetaLearner):
    type: Literal["faulty"]

    def start(self):
        self.total = 0

    def begin_task(self, rows):
        self.total += math.sqrt(rows)


def test_code_that_does_not_compile_is_refused_at_its_own_line():
    with pytest.raises(InputError, match=r"test_compiling.py, line \d+: `self.total \+=.*at 0.0"):
        ftml.run(synthetic_spec(["faulty"]))


class Still(MetaLearner):
    type: Literal["still"]
    rate: float = 0.1

    def begin_task(self, rows):
        self.within.restart(self.phi, self.rate, rows)


def test_a_new_shape_compiles_nothing(monkeypatch, tmp_path):
    monkeypatch.delenv("FTML_COMPILE_AHEAD")
    monkeypatch.setenv("FTML_CACHE", str(tmp_path))
    with event.install_recorder("numba:compile") as compilations:
        ftml.run(synthetic_spec(["still"], seeds=2))
        before = len(compilations.buffer)
        for rows, tasks, features, seeds in [(1, 3, 2, 1), (33, 7, 300, 2), (5, 40, 17, 19)]:
            spec = synthetic_spec(
                [{"type": "still", "rate": 3}], rows, tasks, features, seeds=seeds
            )
            spec["data"]["synthetic"]["classes"] = 2 + tasks % 5
            spec["domain"] = {"radius": 1 + seeds / 100}
            assert np.isfinite(curve(ftml.run(spec).runs("still"), "regret")).all()
    assert len(compilations.buffer) == before > 0


PROGRAM = """
import sys
import numpy as np
from numba import vectorize
from numba.core import event
import helper
from ftml.convex.arithmetic import add
from ftml.convex.compile.functions import digest
from ftml.convex.compile.kernels import Kernel
from ftml.convex.compile.layout import Memory
from ftml.convex.geometries import Ball
from ftml.convex.state import Compilable
from tests.convex.problems import problem_of

class Doubler(Compilable):
    def run(self, lane, out):
        out[lane] = helper.outer(2.0)

def result():
    with event.install_recorder("numba:compile") as compilations:
        kernel = Kernel(lambda _: Doubler(), problem_of("squared", "ball", 1, 1, 1, 1), "scalar")
        kernel(1, out := np.zeros(1))
    print(out[0], bool(compilations.buffer))

result()
if sys.argv[1:]:
    helper.FACTOR = 7
    result()
"""
HELPER = "FACTOR = {}\ndef inner(x):\n    return FACTOR * x\ndef outer(x):\n    return inner(x)\n"


@pytest.fixture
def start(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    (tmp_path / "helper.py").write_text(HELPER.format(3))

    def begin(*arguments, cache=tmp_path / "cache"):
        root = str(Path(__file__).parents[2])
        env = os.environ | {"FTML_CACHE": str(cache), "PYTHONPATH": root}
        command = [sys.executable, "-B", tmp_path / "program.py", *arguments]
        return subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True)

    return begin


def test_workers_that_start_together_compile_once_and_edited_code_never_runs_stale(start, tmp_path):
    together = sorted(process.communicate()[0] for process in [start(), start()])
    assert together == ["6.0 False\n", "6.0 True\n"]
    for damaged in (tmp_path / "cache").rglob("*.nbc"):
        damaged.write_bytes(b"")
    assert start().communicate()[0] == "6.0 True\n"
    assert not list((tmp_path / "cache").rglob("refused"))
    (tmp_path / "helper.py").write_text(HELPER.format(5))
    assert start("edit in memory too").communicate()[0] == "10.0 True\n14.0 True\n"
    assert not list(tmp_path.glob("__pycache__")) + list(Path(ftml.__file__).parent.rglob("*.nb?"))


def test_it_runs_where_nothing_can_be_written(start):
    assert start(cache="/proc/no/such/folder").communicate()[0] == "6.0 True\n"


class Corner(Method):
    type: Literal["corner"]

    def start(self):
        self.column = int(self.random.integers(self.features))

    def play(self, x):
        self.phi[0, self.column] = 1
        return self.phi


def test_a_whole_number_that_differs_by_seed_is_each_seeds_own():
    spec = synthetic_spec(["corner"], tasks=2)
    together, alone = (ftml.run(spec | {"seeds": s}).runs("corner") for s in (8, [1]))
    assert curve(together, "regret")[1] == pytest.approx(curve(alone, "regret")[0], abs=2e-5)


class Hoarder(MetaLearner):
    """Starts from whatever it finds in its own and its learner's working memory."""

    type: Literal["hoarder"]

    def start(self):
        self.notes = scratch(*self.phi.shape)

    def begin_task(self, rows):
        add(self.notes, 1, self.within.theta)
        self.within.restart(self.notes, 0.1, rows)

    def end_task(self, rows, optimum):
        add(self.notes, 1, optimum)


@pytest.mark.parametrize("compiled", [True, False])
def test_a_plug_in_finds_nothing_of_an_earlier_task_or_seed_in_its_scratch(compiled):
    report = ftml.run(synthetic_spec(["hoarder", "still"], 2, 3, seeds=9), compiled=compiled)
    assert curve(report.runs("hoarder"), "regret") == pytest.approx(
        curve(report.runs("still"), "regret")
    )


def test_a_ufunc_a_keywords_default_and_an_enum_are_hashed_by_their_contents():
    def versions(number):
        def keyword(*, factor=number):
            return factor

        return vectorize(lambda x: number * x), keyword, IntEnum("Kind", {"ONE": number})

    for three, again, five in zip(versions(3), versions(3), versions(5), strict=True):
        assert digest(three) == digest(again) != digest(five)


def test_a_radius_that_is_left_to_the_default_needs_no_kernel_of_its_own():
    given, default = (Ball(type="ball", radius=radius).sized(2, 3) for radius in (1, None))
    assert Memory(given, 1).layout == Memory(default, 1).layout


def test_code_compiles_after_numba_has_seen_a_request_to_interpret(monkeypatch):
    class Seven(Compilable):
        def run(self, lane, out):
            out[lane] = 7

    with monkeypatch.context() as patch:
        patch.setenv("NUMBA_DISABLE_JIT", "1")
        config.reload_config()
    kernel = Kernel(lambda _: Seven(), problem_of("squared", "ball", 1, 1, 1, 1), "scalar")
    kernel(1, out := np.zeros(1))
    assert (kernel.kinds[0], out[0]) == ("scalar", 7)
