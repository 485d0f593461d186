"""`auto` is online, and a seed depends on nothing but its own tasks."""

import subprocess
import sys

import numpy as np
import pytest

import ftml
from ftml.convex.engine import chunks
from ftml.convex.methods.auto import runner
from ftml.data.uploads import ingest_frame
from ftml.runtime.dispatch import execute
from ftml.specs import parse_spec
from tests.convex.auto.watching import SIZES, plays
from tests.convex.runs import (
    LOSS_NAMES,
    changed,
    curve,
    document,
    draw,
    played,
    run,
    setting_of,
    table,
)


@pytest.mark.parametrize("radius", [0.5, 30])
@pytest.mark.parametrize("loss", LOSS_NAMES)
@pytest.mark.parametrize("earlier", [0, 5])
def test_a_target_changes_no_play_up_to_its_own(loss, radius, earlier, monkeypatch):
    sizes = [*SIZES[2 : 2 + earlier], 20]
    x, y, _ = draw(loss, sizes)

    def last_plays(targets):
        return plays(monkeypatch, *setting_of(loss, x, targets, sizes, radius))[1][-20:]

    original = last_plays(y)
    for row in (0, 1, 11):
        after = last_plays(changed(y, np.arange(len(y)) >= len(y) - 20 + row))
        np.testing.assert_array_equal(after[: row + 1], original[: row + 1])
        assert np.abs(after[row + 1 :] - original[row + 1 :]).max() > 1e-3


@pytest.mark.compiled
@pytest.mark.parametrize(("loss", "power"), [("squared", 2), ("absolute", 1)])
def test_later_targets_do_not_reach_it_through_the_scaling(loss, power):
    """They move the target's centre, its scale and G. Only the very first row's play sees that."""
    x, y, task = draw(loss, [20] * 14)
    regrets = []
    for targets in (y, np.where(task >= 10, 40 + 7 * y, y)):
        report = run(table(x, targets, task), loss, ["auto", "pooled"], {"shuffle": False})
        # The model of `auto` is in the table's own units, and that of `pooled` in the play's.
        scale = ftml.load(report.runs("pooled").outcomes[0].model).encoding.target_scale
        regrets.append(curve(report, "auto")[0, 1:10] * scale**power)
    np.testing.assert_allclose(*regrets, rtol=1e-4)


@pytest.mark.compiled
@pytest.mark.parametrize(("loss", "radius"), [("logistic", 0.5), ("logistic", 4), ("absolute", 2)])
def test_a_seed_does_not_depend_on_the_others(loss, radius):
    columns = table(*draw(loss, SIZES))
    settings = {"domain": {"radius": radius}, "evaluate": {"shots": 2}, "precision": "float64"}
    alone, among = (run(columns, loss, ["auto"], seeds=seeds, **settings) for seeds in ([2], 11))
    np.testing.assert_allclose(curve(among, "auto")[2], curve(alone, "auto")[0], atol=1e-5)
    metrics = [report.runs("auto").outcomes[2].metrics for report in (alone, among)]
    assert metrics[0]["test_loss"] == pytest.approx(metrics[1]["test_loss"], abs=1e-6)


@pytest.mark.compiled
@pytest.mark.parametrize("loss", ["logistic", "squared"])
def test_a_seed_that_diverges_harms_no_other(loss):
    x, y, task = draw(loss, [5] * 12 * 8)
    clean = played("auto", *setting_of(loss, x, y, [5] * 96, 0.5), seeds=8)[1]["loss"].reshape(
        8, -1
    )
    x[task == 14] *= 1e200
    with np.errstate(all="ignore"):
        own, curves = played("auto", *setting_of(loss, x, y, [5] * 96, 0.5), seeds=8)
        phi = own.learned()["phi"]
    losses, others = curves["loss"].reshape(8, -1), np.arange(8) != 1
    assert not np.isfinite(losses[1]).all()
    np.testing.assert_allclose(losses[others], clean[others], rtol=1e-10)
    assert np.isfinite(phi[others]).all()


@pytest.mark.compiled
@pytest.mark.parametrize(("loss", "radius"), [("logistic", 0.5), ("squared", 30.0)])
def test_chunks_may_end_anywhere(loss, radius, monkeypatch):
    monkeypatch.setattr(runner, "KEPT_NUMBERS", 1)
    chunk = setting_of(loss, *draw(loss, SIZES * 2)[:2], SIZES * 2, radius)
    whole, cut = (played("auto", *chunk, cuts)[1] for cuts in ([], [1, 8, 13, 14, 23]))
    np.testing.assert_allclose(cut["loss"], whole["loss"], rtol=1e-8)


@pytest.mark.compiled
@pytest.mark.parametrize(("loss", "kept"), [("logistic", 1), ("squared", 2**18)])
def test_a_run_resumes_from_every_checkpoint(loss, kept, tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "WORK", 1)
    monkeypatch.setattr(runner, "KEPT_NUMBERS", kept)
    ingest_frame(table(*draw(loss, SIZES)), path := tmp_path / "table")
    spec = parse_spec(
        document(loss, ["auto"], domain={"radius": 1}, seeds=2, evaluate={"shots": 2})
    )
    checkpoints, outcomes = [], []
    for progress in execute(spec, path):
        outcomes += progress.outcomes
        checkpoints += [] if outcomes else [progress.checkpoint()]
    assert len(checkpoints) >= 12
    for checkpoint in checkpoints:
        resumed = [o for report in execute(spec, path, "cpu", checkpoint) for o in report.outcomes]
        for after, unbroken in zip(resumed, outcomes, strict=True):
            assert after.metrics == pytest.approx(unbroken.metrics, rel=1e-12)


def test_a_model_adapts_to_a_few_rows_without_the_compiler(tmp_path, monkeypatch):
    report = run(table(*draw("logistic", SIZES)), "logistic", ["auto"], domain={"radius": 0.5})
    (path := tmp_path / "model").write_bytes(report.runs("auto").outcomes[0].model)
    program = f"""
import sys, ftml
rows = {{"x0": [1, 2], "x1": [0, 1], "x2": [1, 0], "y": [0, 2]}}
model = ftml.load({str(path)!r}).adapt(rows)
print(len(model.predict(rows)), {{"numba", "torch"}} & {{*sys.modules}})
"""
    monkeypatch.delenv("NUMBA_DISABLE_JIT", raising=False)
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "2 set()\n"
