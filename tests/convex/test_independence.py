"""What every method owes the engine: it is online, and depends on nothing but its own tasks."""

import numpy as np
import pytest

from ftml.convex.engine import chunks
from ftml.data.uploads import ingest_frame
from ftml.errors import InputError
from ftml.runtime.admission import admit
from ftml.runtime.dispatch import execute
from ftml.specs import parse_spec
from tests.convex import runs
from tests.convex.runs import (
    LABELS,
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

SIZES = [6, 40, 1, 9, 3, 12, 7, 2, 35, 5, 4, 8, 6, 3]


@pytest.mark.parametrize(
    ("loss", "scale", "radius"),
    [(loss, "none", radius) for loss in LOSS_NAMES for radius in (0.5, 30)]
    + [(loss, "auto", None) for loss in LOSS_NAMES[:3]],
)
def test_later_tasks_targets_change_no_earlier_task(loss, scale, radius):
    """`auto` refits after tasks 12 and 15, so the change begins between two refits."""
    x, y, task = draw(loss, np.minimum(SIZES, 7))
    data = {"shuffle": False, "scale": scale}
    first, second = (
        run(table(x, targets, task), loss, runs.METHODS, data, domain={"radius": radius})
        for targets in (y, changed(y, task >= 13))
    )
    for method in LABELS:
        np.testing.assert_allclose(
            curve(first, method)[:, :13], curve(second, method)[:, :13], atol=1e-5
        )
        assert abs(curve(first, method)[0, 13] - curve(second, method)[0, 13]) > 1e-3


@pytest.mark.parametrize(("loss", "radius"), [("logistic", 0.5), ("logistic", 4), ("absolute", 2)])
def test_a_seed_does_not_depend_on_the_others(loss, radius):
    columns = table(*draw(loss, SIZES))
    settings = {"domain": {"radius": radius}, "evaluate": {"shots": 2}, "precision": "float64"}
    alone, among = (run(columns, loss, seeds=seeds, **settings) for seeds in ([2], [0, 1, 2]))
    for method in LABELS:
        np.testing.assert_allclose(curve(among, method)[2], curve(alone, method)[0], atol=1e-5)
        metrics = [report.runs(method).outcomes[2].metrics for report in (alone, among)]
        assert metrics[0]["test_loss"] == pytest.approx(metrics[1]["test_loss"], abs=1e-6)


def test_a_model_holds_nothing_of_the_seed_before_it():
    """Only the first seed's means leave the ball, so only it has a credibility play."""
    x, y, _ = draw("squared", sizes := [4] * 6)
    y[:12] *= 1e3
    both = played("auto", *setting_of("squared", x, y, sizes, 30), seeds=2)[0].learned()
    alone = played("auto", *setting_of("squared", x[12:], y[12:], sizes[3:], 30))[0].learned()
    assert (both["belief.share"] > 0).tolist() == [True, False]
    for name, values in alone.items():
        np.testing.assert_array_equal(both[name][1:], values, name)


@pytest.mark.parametrize("method", runs.METHODS, ids=LABELS)
@pytest.mark.parametrize(("loss", "radius"), [("logistic", 0.5), ("squared", 30.0)])
def test_chunks_may_end_anywhere(method, loss, radius):
    chunk = setting_of(loss, *draw(loss, SIZES * 2)[:2], SIZES * 2, radius)
    whole, cut = (played(method, *chunk, cuts)[1] for cuts in ([], [1, 8, 13, 14, 23]))
    np.testing.assert_allclose(cut["loss"], whole["loss"], rtol=1e-8)


@pytest.mark.cuda
@pytest.mark.skipif("not __import__('torch').cuda.is_available()")
@pytest.mark.parametrize("method", runs.METHODS, ids=LABELS)
def test_cuda_agrees_with_the_cpu(method, monkeypatch):
    monkeypatch.delenv("NUMBA_DISABLE_JIT", raising=False)
    x, y, _ = draw("logistic", SIZES)
    both = (setting_of("logistic", x, y, SIZES, 0.5, device=device) for device in ("cpu", "cuda:0"))
    np.testing.assert_allclose(*(played(method, *chunk)[1]["loss"] for chunk in both), rtol=1e-6)


def test_a_run_resumes_from_every_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "WORK", 1_000_000)
    ingest_frame(table(*draw("logistic", SIZES)), path := tmp_path / "table")
    spec = parse_spec(document("logistic", domain={"radius": 1}, seeds=2))
    checkpoints, outcomes = [], []
    for progress in execute(spec, path):
        outcomes += progress.outcomes
        checkpoints += [progress.checkpoint()] if progress.curves and not outcomes else []
    assert len(checkpoints) >= 3
    for checkpoint in checkpoints:
        resumed = [
            o for progress in execute(spec, path, "cpu", checkpoint) for o in progress.outcomes
        ]
        for after, unbroken in zip(resumed, outcomes, strict=True):
            assert after.metrics == pytest.approx(unbroken.metrics, rel=1e-12)


@pytest.mark.parametrize(
    ("method", "settings", "field"),
    [
        ("auto", {"domain": {"type": "simplex"}, "loss": "squared"}, "methods.0"),
        ("auto", {"loss": "linear"}, "methods.0"),
        ({"type": "auto", "guess": 1}, {}, "methods.0.guess"),
        ("auto", {"data": {"synthetic": {"features": 1000}}}, "methods"),
        ("aruba", {"domain": {"type": "simplex"}}, "methods.0.rate"),
        ({"type": "aruba", "rate": "full"}, {"domain": {"type": "box"}}, "methods.0.rate"),
        ({"type": "aruba", "rate": "full"}, {"data": {"synthetic": {"features": 1449}}}, "methods"),
        ("pooled", {"evaluate": {"adapt": "regularised"}}, "evaluate.adapt"),
        ("aruba", {"evaluate": {"adapt": "regularised"}}, "evaluate.adapt"),
    ],
)
def test_what_cannot_run_is_refused_at_submission(method, settings, field):
    spec = {"kind": "regret", "data": {"synthetic": {}}, "methods": [method]} | settings
    with pytest.raises(InputError) as refusal:
        admit(parse_spec(spec), None)
    assert refusal.value.faults[0].field == field
