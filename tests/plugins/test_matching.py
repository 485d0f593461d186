"""Which worker gets a plug-in's batch, and what a retry does, with the workers played by hand."""

import os
import sys
from dataclasses import replace

import pytest

from ftml import InputError, plugins
from ftml.components import KNOWN
from ftml.service import control, experiments, results
from ftml.service.errors import Conflict
from ftml.service.queue import leases, workers
from ftml.service.submission import submit
from tests.plugins.samples import OTHERS, STEADY, write
from tests.service.conftest import service, settings  # noqa: F401
from tests.service.scenes import advance, all_runs, assert_whole, finish, labels, outcomes, spec

# ruff: noqa: F811

SOURCE = STEADY + OTHERS


def start(folder, text=SOURCE):
    """The plug-ins of a process that starts with this source."""
    sys.modules.pop("mine", None)
    write(folder, mine=text)
    os.environ["FTML_PLUGINS"] = "mine"
    assert plugins.load() == []
    return plugins.loaded()


def announce(service, name, has, device="cpu", **facts):
    facts = {"host": "elsewhere", "pid": 1, "versions": {}, "batch_bytes": 10**9} | facts
    workers.announce(service, name, device=device, plugins=has, **facts)


def claim(service, has=(), device="cpu"):
    return leases.claim_next(service, "by-hand", device, has)


def only(held, *seeds):
    return replace(held, spec=held.spec | {"seeds": list(seeds)})


def test_each_method_of_a_plugin_has_its_own_batches_and_each_run_its_own_record(service, here):
    has = start(here)
    methods = ["fal", "steady", {"type": "steady", "label": "again"}, "strawman"]
    experiment = submit(service, spec(methods=methods, sweep={"loss": ["squared", "scaled"]}))
    finish(service, built_in := claim(service))
    assert (labels(built_in), built_in.spec["loss"]) == (["fal", "strawman"], "squared")
    assert claim(service) is None
    taken = []
    while held := claim(service, has):
        taken.append(labels(held))
        finish(service, held)
    assert sorted(taken) == [["again"], ["again"], ["fal", "strawman"], ["steady"], ["steady"]]
    by_name = {plugin.name: plugin for plugin in has}
    for run in all_runs(service, experiment):
        names = ["scaled"] * (run.point["loss"] == "scaled")
        names += ["steady"] * (run.method in ("steady", "again"))
        assert run.plugins == [by_name[name] for name in names]
    assert experiments.get(service, experiment).plugins == [by_name["scaled"], by_name["steady"]]


def test_a_batch_waits_for_a_worker_with_the_same_code_and_says_why(service, here):
    old, new = start(here, SOURCE + "# old"), start(here)
    experiment = submit(service, spec(methods=["steady"], loss="scaled"))

    def waiting(name, has, **facts):
        announce(service, name, has, **facts)
        return experiments.get(service, experiment).waiting

    assert waiting("a", (), batch_bytes=None) is None
    assert "no live worker has the plug-in with the loss 'scaled' from mine" in waiting("a", ())
    assert waiting("a", (), plugin_failures=["it failed"]).endswith("; it failed")
    cause = waiting("a", old)
    assert (
        new[0].short_hash in cause and f"worker a has other code (hash {old[0].hash[:12]}" in cause
    )
    halves = [tuple(p for p in new if p.role == role) for role in ("loss", "method")]
    waiting("a", halves[0])
    assert "no one worker has all of" in waiting("b", halves[1])
    assert [claim(service, has) for has in (old, *halves)] == [None] * 3
    assert waiting("c", new) is None
    assert claim(service, new).experiment_id == experiment


def test_a_worker_that_lacks_a_plugin_keeps_no_other_kind_from_it(service, here):
    has = start(here)
    announce(service, "core", ())
    announce(service, "card", has, "cuda:0")
    submit(service, spec(methods=["steady", "fal"], device="cpu"))
    assert labels(claim(service, has, "cuda:0")) == ["steady"]
    assert claim(service, has, "cuda:0") is None
    assert labels(claim(service)) == ["fal"]


@pytest.mark.parametrize("changed", [False, True])
def test_a_checkpoint_is_resumed_only_by_the_code_that_made_it(service, here, changed):
    old = start(here)
    experiment = submit(service, spec(methods=["steady", "fal"]))
    advance(service, claim(service), [1, 2])
    held = claim(service, old)
    first = only(held, 0)
    others = advance(service, first, [1, 2, 3], outcomes(first))
    advance(service, only(others, 1, 2), [1, 2])
    control.cancel(service, experiment)
    new = start(here, SOURCE + "# new" * changed)
    control.retry(service, experiment)

    built_in = claim(service)
    assert built_in.checkpoint
    finish(service, built_in, [3])
    assert not (changed and claim(service, old))
    held = claim(service, new)
    assert (held.checkpoint is None) == changed
    finish(service, only(held, 1, 2), [1, 2, 3] if changed else [3])
    assert_whole(service, experiment)
    hashes = [run.plugins[0].hash for run in all_runs(service, experiment) if run.plugins]
    assert hashes == [old[0].hash, new[0].hash, new[0].hash]
    steady, fal = results.results(service, experiment).tallies
    assert [old[0].short_hash in note for note in steady.notes] == [True] * changed
    assert fal.notes == []
    assert len(experiments.get(service, experiment).plugins) == 1 + changed


def test_the_server_does_not_go_on_with_code_that_was_edited_or_removed(service, here):
    has = start(here)
    experiment = submit(service, spec(methods=["steady"]))
    leases.fail(service, claim(service, has), "it raised")
    write(here, mine=SOURCE + "# new")
    with pytest.raises(InputError, match=r"'steady' from mine has been changed .* restart"):
        submit(service, spec(methods=["steady"]))
    with pytest.raises(Conflict, match="has been changed"):
        control.retry(service, experiment)
    submit(service, spec())
    del KNOWN["method"]["steady"], os.environ["FTML_PLUGINS"]
    with pytest.raises(Conflict, match="'steady' is not one of"):
        control.retry(service, experiment)
    assert experiments.get(service, experiment).error == "it raised"


@pytest.mark.parametrize("settings", ["sqlite"], indirect=True)
@pytest.mark.parametrize(
    ("member", "cause"),
    [
        ("check(self, *_): 1 / 0", r"'mine' raised ZeroDivisionError: .*mine\.py, line 27"),
        ("limits(self, *_): return {}[1]", "'mine' raised KeyError"),
        ("work(self, k, d, rows): return rows * np.nan", "`work` of 'steady' is negative or not"),
    ],
)
def test_a_fault_in_what_the_server_calls_refuses_the_spec(service, here, member, cause):
    start(here, f"{STEADY}\n    def {member}")
    with pytest.raises(InputError, match=cause):
        submit(service, spec(methods=["steady"]))
