"""Random problems of every kind that the engine accepts."""

import numpy as np

from ftml.components import KNOWN
from ftml.convex.compile.functions import is_built_in
from ftml.convex.engine.runner import Runner
from ftml.convex.geometries import MIXING
from ftml.convex.methods.fmrl import Fmrl
from ftml.convex.problem import Problem
from ftml.convex.solvers.hindsight import Hindsight
from ftml.convex.tasks import Optima, Tasks
from ftml.registry import OneOf
from ftml.runtime.threads import run_all


def built_in(role):
    return {name: cls for name, cls in KNOWN[role].items() if is_built_in(cls)}


CLASSIFICATION_LOSSES = [name for name, loss in built_in("loss").items() if loss.classifies]
SETTINGS = [
    (loss, domain)
    for loss in built_in("loss")
    for domain in built_in("geometry")
    if domain != "simplex" or loss not in CLASSIFICATION_LOSSES
]
METHODS = ["fal", "fli_last", "fli_average", "strawman", "single_task", "omniscient"]
LEARNERS = ["ogd", "omd", "ftrl"]


def outputs_of(loss):
    return 3 if loss in CLASSIFICATION_LOSSES else 1


def random_task(random, loss, rows, features):
    x = random.normal(0.3, 1, (rows, features))
    if loss == "poisson":  # A count of 0 has no finite optimum, so none of least norm.
        return x, random.integers(1, 5, rows).astype(float)
    return x, random.integers(3, size=rows) if outputs_of(loss) > 1 else random.normal(size=rows)


def problem_of(loss, domain, radius, outputs, features, longest, dtype=np.float64):
    geometry = OneOf("geometry").parse({"type": domain, "radius": float(radius)})
    return Problem(OneOf("loss").parse(loss), geometry.sized(outputs, features), longest, dtype)


def solved(loss, domain, radius, x, y, phi=None, eta=None, dtype=np.float64):
    """The hindsight optimum, or with φ and η the leader."""
    problem = problem_of(loss, domain, radius, outputs_of(loss), x.shape[1], len(x), dtype)
    tasks = Tasks.of(x[None].astype(dtype), y[None])
    if phi is None:
        hindsight = Hindsight(problem, tasks)
        list(hindsight.solve())
        assert np.isfinite(hindsight.loss).all()
        return hindsight.theta.reshape(problem.domain.shape).astype(float)
    # After one task, `fli_last` has the learner's last iterate as φ.
    method = Fmrl(type="fli_last", learner="ftrl", guess=eta * len(x) ** 0.5)
    runner = Runner(method, problem, [0], np.ones(1))
    runner.named()["phi"][0] = phi
    optima = Optima(np.zeros((1, phi.size), dtype), np.zeros(1), np.zeros(1, int))
    results, jobs = runner.play(tasks, optima, False)
    run_all(jobs)
    runner.review(tasks, optima, results)
    mixing = MIXING * (domain == "simplex")
    return (runner.named()["phi"][0] - mixing / phi.size) / (1 - mixing)


def table(tasks):
    """Columns for `ftml.run`, from (x, y) pairs."""
    x, y = (np.concatenate(part) for part in zip(*tasks, strict=True))
    names = np.repeat(np.arange(len(tasks)), [len(y) for _, y in tasks])
    return {"task": names, "y": y} | {f"x{j}": column for j, column in enumerate(x.T)}


def table_spec(loss, domain, radius, methods, **more):
    data = {"dataset": "t", "task_column": "task", "target_column": "y", "scale": "none"}
    return {
        "kind": "regret",
        "loss": loss,
        "domain": {"type": domain, "radius": radius},
        "methods": methods,
        **more,
        "data": data | more.get("data", {}),
    }


def synthetic_spec(methods, rows=8, tasks=20, features=10, diameter=0.2, **more):
    settings = {"tasks": tasks, "features": features, "classes": 3, "diameter": diameter}
    data = {"synthetic": settings, "samples_per_task": rows}
    return {"kind": "regret", "data": data, "methods": methods, **more}


def every_method(learners=LEARNERS):
    return [{"type": m, "learner": k, "label": f"{m}-{k}"} for m in METHODS for k in learners]


def curve(runs, metric):
    assert [outcome.error for outcome in runs.outcomes.values() if outcome.error] == []
    return runs.curve(metric)[1]


def final(runs, metric):
    return np.array([runs.outcomes[seed].metrics[metric] for seed in sorted(runs.outcomes)])
