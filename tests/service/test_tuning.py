"""Tuning through the service, with the real engine driven by hand in any order."""

import json
import random
from functools import cache

import pytest

import ftml
from ftml.runtime.dispatch import execute
from ftml.service import control, curves, experiments, saving, trials
from ftml.service.partial_results import PartialResults
from ftml.service.queries import CurveQuery
from ftml.service.queue import leases
from ftml.service.submission import submit
from ftml.service.trials import TrialQuery
from ftml.specs import parse_spec
from tests.service import scenes
from tests.service.scenes import PROVENANCE, all_runs, claim, expire_leases

TUNED = scenes.spec(
    methods=[
        {"type": "fal", "guess": {"loguniform": [0.001, 10]}},
        {"type": "single_task", "step_scale": {"loguniform": [0.01, 100]}},
        "strawman",
    ],
    tune={"trials": 7, "at_once": 3, "seeds": 2},
    seeds=2,
)


@pytest.fixture(autouse=True)
def a_batch_for_each_trial(monkeypatch):
    monkeypatch.setattr("ftml.tuning.rounds.BATCH_SECONDS", 0)
    monkeypatch.setattr("ftml.convex.engine.cost.PER_KERNEL", 0)


def work(service, held, stop_after=None):
    """As a worker's child does, with a save at every report. True once the batch is done."""
    job = saving.load_checkpoint(service, held), saving.load_assignment(service, held)
    for count, progress in enumerate(execute(parse_spec(held.spec), None, "cpu", *job), 1):
        last = progress.fraction == 1
        checkpoint = None if last else progress.checkpoint()
        found = progress.curves, progress.outcomes, checkpoint, progress.trials
        held = saving.save(service, held, PartialResults(progress.fraction, *found), PROVENANCE)
        if count == stop_after and not last:
            return False
    return True


def drain(service):
    while held := claim(service):
        work(service, held)


@cache
def in_one_process(spec):
    return ftml.run(json.loads(spec))


def assert_as_in_one_process(service, experiment, spec=TUNED):
    assert experiments.get(service, experiment).state == "succeeded"
    report = in_one_process(json.dumps(spec))
    assert list(trials.every(service, experiment)) == report.trials()
    for run in all_runs(service, experiment):
        outcome = report.runs(run.method, run.point).outcomes[run.seed]
        assert run.metrics == pytest.approx(outcome.metrics, rel=1e-6)
        assert (run.notes, run.resolved) == (outcome.notes, outcome.resolved)


@pytest.mark.parametrize("batch_seconds", [0, 9])
def test_trials_do_not_depend_on_workers_their_order_or_their_deaths(
    service, monkeypatch, batch_seconds
):
    in_one_process(json.dumps(TUNED))
    monkeypatch.setattr("ftml.tuning.rounds.BATCH_SECONDS", batch_seconds)  # 9 joins the rounds.
    chance, experiment = random.Random(0), submit(service, TUNED)
    assert experiments.get(service, experiment).progress.queued == 6
    while held := list(filter(None, [claim(service) for _ in range(chance.choice([1, 5]))])):
        chance.shuffle(held)
        for own in held:
            work(service, own, stop_after=chance.choice([1, 2, 5, None]))
        expire_leases(service)
    assert_as_in_one_process(service, experiment)


def test_a_round_waits_for_the_one_before_and_the_runs_for_all(service):
    submit(service, TUNED | {"methods": TUNED["methods"][:1]})
    seen = []
    while held := list(iter(lambda: claim(service), None)):
        parts = [saving.load_assignment(service, own) for own in held]
        seen.append((sorted(n for part in parts for n in part.numbers), len(parts[0].earlier)))
        for own in held:
            work(service, own)
    assert seen == [([0, 1, 2], 0), ([3, 4, 5], 3), ([6], 6), ([], 7)]


def test_pause_cancel_and_retry_lose_nothing_and_delete_leaves_nothing(service):
    experiment = submit(service, TUNED)
    work(service, claim(service))
    control.pause(service, experiment)
    assert claim(service) is None
    control.resume(service, experiment)
    while saving.load_assignment(service, held := claim(service)) is None:
        work(service, held)
    work(service, held, stop_after=1)
    control.cancel(service, experiment)
    progress = experiments.get(service, experiment).progress
    assert progress.cancelled == progress.total - progress.succeeded >= 4
    assert "unfinished" in {trial.state for trial in trials.every(service, experiment)}
    control.retry(service, experiment)
    drain(service)
    assert_as_in_one_process(service, experiment)

    control.delete(service, experiment)
    with service.database.read() as connection:
        assert connection.execute(trials.trials.select()).all() == []


def test_a_trial_that_cannot_be_computed_stops_its_method_until_a_retry(service):
    experiment = submit(service, TUNED)
    while held := claim(service):
        part = saving.load_assignment(service, held)
        if scenes.labels(held) == ["fal"] and 4 in part.numbers:
            leases.report_failure(service, held, "killed for memory", False)
        else:
            work(service, held)
    assert experiments.get(service, experiment).state == "failed"
    for run in all_runs(service, experiment):
        assert run.state == ("failed" if run.method == "fal" else "succeeded")
        assert run.error is None or run.error.startswith("tuning stopped: killed for memory")
    control.retry(service, experiment)
    leases.start_again(service, claim(service), "the checkpoint is damaged")
    drain(service)
    assert_as_in_one_process(service, experiment)


def test_a_method_that_a_sweep_leaves_alone_is_computed_once_and_shown_everywhere(service):
    methods = [TUNED["methods"][1], "omniscient", "fal"]
    spec = TUNED | {"methods": methods, "sweep": {"methods.guess": [0.1, 1, 3]}}
    experiment, computed = submit(service, spec), []
    while held := claim(service):
        part = saving.load_assignment(service, held)
        computed += [] if part and part.numbers else scenes.labels(held) * len(held.spec["seeds"])
        work(service, held)
    assert [computed.count(label) for label in ("single_task", "omniscient", "fal")] == [2, 2, 6]
    assert_as_in_one_process(service, experiment, spec)
    assert experiments.get(service, experiment).progress.succeeded == 18
    for point in range(3):
        found = curves.page(service, experiment, CurveQuery(metric="regret", point=point)).items
        assert [(curve.point, curve.n) for curve in found] == [(found[0].point, 2)] * 3

    first = trials.page(service, experiment, TrialQuery(limit=10))
    rest = trials.page(service, experiment, TrialQuery(cursor=first.next_cursor))
    assert first.items + rest.items == list(trials.every(service, experiment))
    assert len(trials.page(service, experiment, TrialQuery(chosen=True, point=2)).items) == 1


def test_progress_counts_trials_while_the_runs_wait_for_them(service):
    experiment, seen = submit(service, TUNED | {"methods": TUNED["methods"][:1]}), []
    while held := claim(service):
        progress = experiments.get(service, experiment).progress
        seen.append((progress.trials_done, progress.trials, progress.succeeded))
        work(service, held)
    assert seen == [(done, 7, 0) for done in range(8)]
