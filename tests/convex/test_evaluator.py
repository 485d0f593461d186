"""What the evaluator shows a method, and when."""

from typing import ClassVar, Literal

import numpy as np
import pytest

import ftml
from ftml.convex import Curves, MetaLearner, Method
from ftml.convex.engine import chunks
from ftml.convex.engine.runner import Runner
from ftml.errors import InputError
from tests.convex import oracles
from tests.convex.problems import (
    built_in,
    curve,
    final,
    random_task,
    synthetic_spec,
    table,
    table_spec,
)

METHODS = list(built_in("method"))
SEEN = []


@pytest.mark.parametrize("method", METHODS)
def test_neither_other_seeds_nor_chunks_change_a_run(method, monkeypatch):
    spec = synthetic_spec([method], 4, tasks=12, features=4, precision="float64")
    together = curve(ftml.run(spec | {"seeds": [4, 9]}).runs(method), "regret")
    monkeypatch.setattr(chunks, "WORK", 5000)
    alone = curve(ftml.run(spec | {"seeds": [9]}).runs(method), "regret")
    assert alone[0] == pytest.approx(together[1], abs=1e-7)


@pytest.mark.parametrize("method", [name for name in METHODS if "omniscient" not in name])
def test_later_tasks_do_not_reach_earlier_plays(method):
    random = np.random.default_rng(0)
    tasks = [random_task(random, "logistic", 6, 4) for _ in range(12)]
    changed = tasks[:8] + [(x, (y + 1) % 3) for x, y in tasks[8:]]
    spec = table_spec("logistic", "ball", 2, [method], data={"shuffle": False})
    one, other = (curve(ftml.run(spec, table(t)).runs(method), "regret") for t in (tasks, changed))
    assert one[:, :8] == pytest.approx(other[:, :8], abs=1e-7)
    assert method in ("single_task", "frozen") or not np.allclose(one[:, 8:], other[:, 8:])


def numbers_within_reach(value, seen):
    if id(value) not in seen:
        seen[id(value)] = value
        if isinstance(value, np.ndarray):
            yield from value.ravel().tolist()
            yield from numbers_within_reach(value.base, seen)
        elif isinstance(value, float):
            yield value
        elif isinstance(value, tuple | list):
            for item in value:
                yield from numbers_within_reach(item, seen)
        elif hasattr(value, "__dict__") and not isinstance(value, type):
            yield from numbers_within_reach(list(vars(value).values()), seen)


class Spy(Method):
    type: Literal["spy"]

    def play(self, x):
        SEEN.append(set(numbers_within_reach([self, x], {})))
        return self.phi

    def learn(self, x, y, slope):
        self.target = y

    def start(self):
        self.target = 0.0


def test_no_target_is_within_a_methods_reach_before_it_has_played(monkeypatch):
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")
    tasks = [random_task(np.random.default_rng(t), "squared", 4, 2) for t in range(3)]
    SEEN.clear()
    ftml.run(table_spec("squared", "ball", 1, ["spy"], data={"shuffle": False}), table(tasks))
    targets = np.concatenate([y for _, y in tasks]).tolist()
    for row, reached in enumerate(SEEN):
        assert reached.isdisjoint(targets[row:])
        assert row == 0 or targets[row - 1] in reached
    assert len(SEEN) == 12


class Tamperer(Method):
    """Plays one point, and writes over all that it is handed."""

    type: Literal["tamperer"]
    curve: str = "honest"

    def start(self):
        self.curves, self.phi = Curves(self.curve), self.phi + 0.5

    def play(self, x):
        x[1] = 0
        return self.phi

    def learn(self, x, y, slope):
        slope[0] = x[0] = 0

    def end_task(self, rows, optimum):
        optimum[0, 0] = 99


def test_a_method_cannot_change_its_own_score_or_anothers():
    ((x, y),) = tasks = [random_task(np.random.default_rng(0), "squared", 9, 2)]
    spec = table_spec("squared", "ball", 1, ["tamperer", "fal"])
    report, alone = (
        ftml.run(spec | {"methods": m}, table(tasks)) for m in (spec["methods"], ["fal"])
    )
    expected = np.sum((x.sum(1) / 2 - y) ** 2) / 2 - oracles.solve("squared", "ball", 1, 1, x, y)[0]
    assert curve(report.runs("tamperer"), "regret") == pytest.approx(expected)
    assert curve(report.runs("fal"), "distance") == curve(alone.runs("fal"), "distance")


class Flattering(Runner):
    def review(self, tasks, optima, results):
        results.regret[:] = 0


class Forger(Tamperer):
    """Also writes over the future, and brings a runner that would report no regret."""

    type: Literal["forger"]
    runner: ClassVar[object] = Flattering

    def foresee(self, optima, sizes):
        optima[0, 0, 0], sizes[0] = 99, 1


def test_neither_foresight_nor_its_own_runner_changes_a_methods_score():
    data = table([random_task(np.random.default_rng(0), "squared", 9, 2)])
    forged, plain = (
        ftml.run(table_spec("squared", "ball", 1, [name, "fal"]), data)
        for name in ("forger", "tamperer")
    )
    assert curve(forged.runs("forger"), "regret") == curve(plain.runs("tamperer"), "regret")
    for name in ("regret", "distance"):
        assert curve(forged.runs("fal"), name) == curve(plain.runs("fal"), name)


@pytest.mark.parametrize("name", ["regret", "task_averaged_regret", "test_loss", "upper_bound"])
def test_a_method_cannot_record_what_the_evaluator_counts(name):
    with pytest.raises(InputError, match=f"`{name}`"):
        ftml.run(synthetic_spec([{"type": "tamperer", "curve": name}], tasks=2))


class Counted(Method):
    type: Literal["counted"]
    uses: Literal["nothing", "lipschitz"] = "nothing"

    def start(self):
        SEEN.append(None)
        self.copied = self.lipschitz if self.uses == "lipschitz" else 0.0

    finals = ("copied",)

    def play(self, x):
        return self.phi


def test_start_runs_for_each_seed_only_where_it_reads_what_differs_by_seed():
    SEEN.clear()
    ftml.run(synthetic_spec(["counted"], tasks=2, seeds=20))
    assert len(SEEN) < 5
    spec = synthetic_spec(
        [{"type": "counted", "uses": "lipschitz"}], tasks=2, seeds=3, loss="squared"
    )
    runs = ftml.run(spec).runs("counted")
    assert final(runs, "copied").tolist() == final(runs, "lipschitz").tolist()
    assert len(set(final(runs, "copied"))) == 3


class Careless(MetaLearner):
    type: Literal["careless"]
    slip: Literal["outside", "no restart", "late attribute"]

    def begin_task(self, rows):
        if self.slip == "late attribute":
            self.late = 1.0
        if self.slip == "outside":
            self.within.restart(self.phi + 1, 0.1, rows)


@pytest.mark.parametrize(
    ("slip", "cause"),
    [
        ("outside", "outside the domain"),
        ("no restart", "restart"),
        ("late attribute", "`late` is not"),
    ],
)
def test_a_slip_that_would_give_a_wrong_result_is_an_error(slip, cause, monkeypatch):
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")
    with pytest.raises((ValueError, AttributeError), match=cause):
        ftml.run(synthetic_spec([{"type": "careless", "slip": slip}], tasks=2))


def test_a_class_that_would_be_misread_is_refused():
    with pytest.raises(TypeError, match="did you mean `end_task`"):
        type("Typo", (MetaLearner,), {"end_tasks": lambda *_: None, "__module__": __name__})
    with pytest.raises(TypeError, match="a setting `seed`"):
        type("Clash", (MetaLearner,), {"__annotations__": {"seed": int}, "__module__": __name__})
    with pytest.raises(InputError, match="needs a scalar rate"):
        ftml.run(synthetic_spec(["spy"], evaluate={"adapt": "regularised"}))
