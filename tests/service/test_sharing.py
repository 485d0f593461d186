"""Experiments that grow, travel and are verified, with the real engine."""

import numpy as np
import pytest

import ftml.runtime.provenance
import ftml.specs.text
from ftml.client import ApiError, Client
from ftml.results.report import Report
from ftml.service import extension, submission
from ftml.service.extension import Extension
from tests.service.scenes import all_runs, assert_whole, claim, drain, finish, refusal, spec

RANDOM = np.random.default_rng(0)
ROWS = {"task": np.arange(96) // 8, "x": RANDOM.normal(size=96), "y": RANDOM.normal(size=96)}
TUNED = {"type": "fal", "guess": {"loguniform": [0.01, 1]}}
WHOLE = {
    "kind": "regret",
    "data": {"dataset": "shared-rows", "task_column": "task", "target_column": "y"},
    "loss": "squared",
    "methods": [TUNED, "single_task", TUNED | {"label": "late", "growth": 1}],
    "tune": {"trials": 2, "seeds": 2},
    "seeds": 3,
    "sweep": {"methods.fal.growth": [2, 3]},
}


def everything(client, experiment):
    """All that can be read of it, without what names a server's rows."""
    runs = sorted(client.runs(experiment), key=lambda run: (repr(run.point), run.method, run.seed))
    return {
        "runs": [run.model_dump(exclude={"id", "experiment_id"}) for run in runs],
        "models": [client.model(run.id) for run in runs if run.has_model],
        "curves": [client.curves(experiment, seed=seed) for seed in {run.seed for run in runs}],
        "results": client.results(experiment),
        "trials": client.trials(experiment),
    }


@pytest.fixture(scope="module")
def grown(server):
    """An experiment that was extended twice, with its runs from before that."""
    with Client(server.url, server.token) as client:
        start = WHOLE | {"methods": WHOLE["methods"][:1], "seeds": 2}
        first = client.wait(client.submit(start, data=ROWS))
        earlier = [(run, client.model(run.id)) for run in client.runs(first)]
        client.extend(first, methods=WHOLE["methods"][1:])
        yield client, client.wait(client.extend(first, seeds=3)), earlier


def test_an_extended_experiment_equals_one_that_was_run_whole(grown):
    client, experiment, earlier = grown
    whole = client.wait(client.submit(WHOLE))
    assert (experiment.state, experiment.spec) == ("succeeded", whole.spec)
    assert ftml.specs.text.parse_spec_text(experiment.written_spec) == WHOLE
    ours, theirs = everything(client, experiment), everything(client, whole)
    for run in ours["runs"] + theirs["runs"]:
        del run["started_at"], run["finished_at"]
    assert ours == theirs
    runs = {run.id: run for run in client.runs(experiment)}
    assert [(runs[run.id], client.model(run.id)) for run, _ in earlier] == earlier


def test_each_run_says_what_computed_it(grown):
    run = grown[2][0][0]
    assert run.hardware == ftml.runtime.provenance.hardware("cpu")
    assert run.versions["source"] == ftml.runtime.provenance.versions()["source"]
    assert {"precision", "lipschitz", "domain.radius", "methods.fal.guess"} <= run.resolved.keys()
    assert run.resolved["lipschitz"] == run.metrics["lipschitz"]


def test_a_bundle_reaches_either_database_with_every_number_equal(grown, api, tmp_path):
    client, experiment, _ = grown
    client.bundle(experiment, tmp_path / "bundle.zip")
    with Client(api.url, api.token) as other:
        other.add_dataset("shared-rows", ROWS | {"y": ROWS["x"] + 1})
        mine = other.dataset("shared-rows")
        imported = other.import_bundle(tmp_path / "bundle.zip")
        assert everything(other, imported) == everything(client, experiment)
        assert (imported.state, imported.origin["id"]) == ("succeeded", experiment.id)
        assert other.dataset("shared-rows") == mine
        assert (
            other.dataset(imported.spec["data"]["dataset"]).hash == experiment.spec["data"]["hash"]
        )
        assert imported.spec["data"]["dataset"] in imported.written_spec
        grown_there = other.extend(imported, seeds=[7]).progress
        assert (grown_there.succeeded, grown_there.queued) == (18, 6)


def test_a_notebook_and_a_server_open_each_others_bundles(grown, tmp_path):
    client, experiment, _ = grown
    client.bundle(experiment, tmp_path / "served.zip")
    report = Report.load(tmp_path / "served.zip")
    assert report.results() == client.results(experiment)
    assert report.plot().spec == client.figure(experiment).spec
    assert str(report.compare("fal")) == str(client.table(experiment, baseline="fal"))
    assert str(report.verify()).endswith("of 18 runs are identical.")
    report.runs("late", {"methods.fal.growth": 3}).outcomes[1].metrics["test_regret"] *= 1.01
    report.save(tmp_path / "changed.zip")
    changed = client.import_bundle(tmp_path / "changed.zip")
    found = client.verify(changed)
    (odd,) = (own for own in found.metrics if own.unequal)
    assert (found.agrees, odd.metric, odd.method, odd.seed) == (False, "test_regret", "late", 1)
    assert client.differences(changed, experiment, tolerance=0.02).agrees


def test_only_new_runs_are_queued_in_any_state(service):
    text = "kind: regret  # Kept\ndata: {synthetic: {}}\nmethods:\n  - fal\nseeds: 2\n"
    experiment = submission.submit(service, ftml.specs.text.parse_spec_text(text), written=text)
    held = claim(service)
    extension.extend(service, experiment, Extension(seeds=[1, 5], methods=["single_task"]))
    finish(service, held)
    drain(service)
    extension.extend(service, experiment, Extension(seeds=3))
    assert [(r.method, r.seed) for r in all_runs(service, experiment) if r.state == "queued"] == [
        ("fal", 2),
        ("single_task", 2),
    ]
    drain(service)
    assert_whole(service, experiment)
    assert len(all_runs(service, experiment)) == 8
    expected = text.replace("seeds: 2", "  - single_task\nseeds: [0, 1, 5, 2]")
    assert extension.experiments.get(service, experiment).written_spec == expected


def test_two_extensions_at_once_both_count(service, monkeypatch):
    experiment, prepare = submission.submit(service, spec()), extension._prepare

    def overtaken(*arguments):
        monkeypatch.setattr(extension, "_prepare", prepare)
        extension.extend(service, experiment, Extension(seeds=4))
        return prepare(*arguments)

    monkeypatch.setattr(extension, "_prepare", overtaken)
    extension.extend(service, experiment, Extension(methods=["strawman"]))
    runs = [(run.method, run.seed) for run in all_runs(service, experiment)]
    assert len(runs) == len(set(runs)) == 12


def test_a_bad_extension_changes_nothing(api):
    before = api.submit(spec(sweep={"methods.1.guess": [0.1, 0.2]}))
    path, before = f"/v1/experiments/{before}", api.status(before)
    for body, field, cause in [
        ({}, "", "needs `seeds` or `methods`"),
        ({"seeds": 3}, "seeds", "a count above 3"),
        ({"seeds": [4, 4]}, "seeds", "repeated"),
        ({"seeds": 100_000}, "seeds", "the limit is 100,000"),
        ({"sweep": {}}, "sweep", ""),
        ({"methods": ["fal"]}, "methods", "the label 'fal' is repeated"),
        ({"methods": ["maml", {"type": "strawman", "guess": -1}]}, "methods.1.guess", "greater"),
        ({"methods": [{"type": "fal", "label": "maml"}]}, "methods.0.label", "another method"),
        ({"methods": [{"type": "fal", "label": "1"}]}, "methods", "which method the sweep sets"),
    ]:
        assert cause in refusal(api.http.post(f"{path}/extend", json=body))[field]
    assert api.http.get(path).json() == before
    assert "has ended" in refusal(api.http.get(f"{path}/bundle"), 409)[""]
    api.http.post(f"{path}/cancel")
    with (
        pytest.raises(ApiError, match="retry it, and then extend it"),
        Client(api.url, api.token) as client,
    ):
        client.extend(before["id"], seeds=4)
