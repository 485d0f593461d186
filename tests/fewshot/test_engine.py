import gc

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from ftml import tensorfile
from ftml.admission import admit
from ftml.data.images_index import read_index
from ftml.engine import execute
from ftml.fewshot import engine
from ftml.fewshot.episodes import Bank
from ftml.fewshot.networks import convnet
from ftml.fewshot.plan import make_plan
from ftml.specs import parse_spec
from tests.fewshot.samples import METHODS, gathered, small_spec

EVERY = [{"type": "scratch"}, *({**method, "label": name} for name, method in METHODS.items())]
REPTILE = METHODS["reptile"]
ON_GPU = pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=ON_GPU)]


def on_gpu(test):
    return ON_GPU[0](ON_GPU[1](test))


@pytest.fixture
def eager(monkeypatch):
    """A report after every step."""
    monkeypatch.setattr(engine, "REPORT_SECONDS", 0)


def side_by_side(spec, stored, together, device="cpu"):
    pictures = load_file(stored)["pictures"].to(device)
    return engine.run_on(spec, read_index(stored), pictures, together=together)


def assert_close(found, expected, tolerance):
    (curves, outcomes), (other_curves, other_outcomes) = found, expected
    assert curves.keys() == other_curves.keys()
    for key, points in curves.items():
        np.testing.assert_allclose(points, other_curves[key], rtol=tolerance)
    for key, outcome in other_outcomes.items():
        assert outcomes[key].metrics == pytest.approx(outcome.metrics, rel=tolerance)
        arrays = tensorfile.unpack(outcomes[key].model)[1]
        for name, array in tensorfile.unpack(outcome.model)[1].items():
            np.testing.assert_allclose(arrays[name], array, rtol=tolerance, atol=tolerance)


def test_every_run_reports_curves_metrics_and_a_model(stored, eager):
    reports = list(execute(small_spec(*EVERY, iterations=5, seeds=[7]), stored))
    fractions = [report.fraction for report in reports]
    assert fractions == sorted(fractions)
    assert fractions[-1] == 1
    curves, outcomes = gathered(reports)
    assert len(outcomes) == len(EVERY)
    for outcome in outcomes.values():
        assert set(outcome.metrics) == {"transductive"} | {
            f"{split}_{name}" for split in ("test", "validation") for name in ("accuracy", "loss")
        }
        assert outcome.metrics["transductive"] == 0
        assert outcome.notes[0].startswith("Not transductive")
        assert tensorfile.unpack(outcome.model)[0]["kind"] == "fewshot"
    for name in METHODS:
        assert [x for x, _ in curves[name, 7, "train_loss"]] == [1, 2, 3, 4, 5]
        assert [x for x, _ in curves[name, 7, "validation_accuracy"]] == [2, 4, 5]
    first = next(report for report in reports if report.curves)
    assert not first.outcomes


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("method", EVERY, ids=lambda method: method.get("label", "scratch"))
def test_resuming_anywhere_gives_the_same_bytes_and_curves(stored, eager, method, device):
    spec = small_spec(method, iterations=3, seeds=2)
    reports, checkpoints = [], []
    for report in execute(spec, stored, device):
        reports.append(report)
        checkpoints.append(report.checkpoint())
    stops = {content: at for at, content in enumerate(checkpoints)}
    assert len(stops) >= (4 if device == "cpu" else 2)
    for content, at in stops.items():
        resumed = list(execute(spec, stored, device, content))
        assert gathered(reports[: at + 1] + resumed) == gathered(reports)


def test_a_seed_is_the_same_to_the_bit_in_any_batch(stored):
    spec = small_spec(*EVERY[1:3], seeds=[5, 2, 8])
    curves, outcomes = gathered(execute(spec, stored))
    alone_curves, alone = gathered(execute(spec.subset(["aruba"], [2]), stored))
    assert alone["aruba", 2] == outcomes["aruba", 2]
    assert all(curves[key] == points for key, points in alone_curves.items())
    assert outcomes["aruba", 5].model != outcomes["aruba", 2].model


def test_seeds_side_by_side_agree_with_seeds_in_turn(stored):
    spec = small_spec(*EVERY, iterations=2, seeds=3, precision="float64", data={"rotations": True})
    assert_close(gathered(side_by_side(spec, stored, 2)), gathered(execute(spec, stored)), 1e-6)


@on_gpu
@pytest.mark.parametrize("kind", ["strided", "pooled"])
def test_a_gpu_agrees_with_the_cpu(stored, kind):
    settings = {"data": {"rotations": True}, "network": {"type": kind, "filters": 8}}
    spec = small_spec(*EVERY, iterations=3, seeds=3, precision="float64", **settings)
    assert_close(gathered(execute(spec, stored, "cuda")), gathered(execute(spec, stored)), 1e-6)


@on_gpu
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-4), ("auto", 0.05)])
def test_a_gpu_agrees_with_the_cpu_to_its_precision(stored, precision, tolerance):
    """TF32 would miss the first tolerance."""
    spec = small_spec(*EVERY[2:], iterations=1, seeds=3, precision=precision)
    gpu, cpu = (gathered(execute(spec, stored, device))[0] for device in ("cuda", "cpu"))
    for key in (key for key in cpu if key[2] == "train_loss"):
        np.testing.assert_allclose(gpu[key], cpu[key], rtol=tolerance)


@on_gpu
def test_cuda_graphs_change_no_bit(stored):
    settings = {"seeds": 3, "iterations": 6, "evaluate": {"steps": 35}}
    graphed, plain = (
        gathered(execute(small_spec(*EVERY, cuda_graphs=on, **settings), stored, "cuda"))
        for on in (True, False)
    )
    assert graphed == plain


def test_spans_of_steps_change_nothing(stored, monkeypatch):
    methods = [method | {"inner_steps": 3, "penalty_eta": 1.0} for method in EVERY[1:]]
    spec = small_spec(*methods, iterations=2, precision="float64")
    whole = gathered(execute(spec, stored))
    monkeypatch.setattr(convnet, "MAX_SPAN", 2)
    assert_close(gathered(execute(spec, stored)), whole, 1e-9)


def test_a_method_that_diverges_fails_alone(stored):
    wild = REPTILE | {"optimiser": "sgd", "inner_lr": 1e12, "penalty_eta": 1e-12, "label": "wild"}
    curves, outcomes = gathered(execute(small_spec(wild, REPTILE), stored))
    assert outcomes["wild", 0].error.startswith("diverged at meta-iteration")
    assert (outcomes["wild", 0].metrics, outcomes["wild", 0].model) == ({}, None)
    assert outcomes["reptile", 0].error is None
    assert all(np.isfinite(points).all() for points in curves.values())


def test_divergence_at_test_is_a_failure_and_not_a_low_score(stored):
    wild = {"type": "scratch", "optimiser": "sgd", "inner_lr": 1e12, "penalty_eta": 1e-12}
    _, outcomes = gathered(execute(small_spec(wild, evaluate={"steps": 5}), stored))
    assert "test episode" in outcomes["scratch", 0].error


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_a_seed_that_diverges_leaves_its_cohort_untouched(stored, monkeypatch, precision, device):
    spec = small_spec(*EVERY, iterations=2, seeds=3, precision=precision)
    _, healthy = gathered(side_by_side(spec, stored, 3, device))
    initial = engine.ConvNet.initial
    monkeypatch.setattr(
        engine.ConvNet,
        "initial",
        lambda net, seed: initial(net, seed) * (np.nan if seed == 1 else 1),
    )
    curves, outcomes = gathered(side_by_side(spec, stored, 3, device))
    for (method, seed), outcome in outcomes.items():
        assert "diverged" in outcome.error if seed == 1 else outcome == healthy[method, seed]
    assert {seed for _, seed, _ in curves} == {0, 2}


def test_evaluation_changes_neither_the_model_nor_its_optimiser(stored):
    often, never = (
        gathered(execute(small_spec(*EVERY, evaluate=evaluate), stored))[1]
        for evaluate in ({"every": 1, "episodes": 5}, {"validation_episodes": 0, "episodes": 1})
    )
    assert all(often[key].model == never[key].model for key in often)


def test_runs_neither_read_nor_move_global_random_state(stored):
    def run(seed):
        torch.manual_seed(seed)
        np.random.seed(seed)
        before = torch.get_rng_state()
        result = gathered(execute(small_spec(REPTILE), stored))
        assert torch.equal(before, torch.get_rng_state())
        return result

    assert run(1) == run(2)


def test_training_validation_and_test_each_read_their_own_classes(stored, monkeypatch):
    spec, read, fetch = small_spec(METHODS["maml"], evaluate={"every": 4}), [], Bank.fetch
    classes = make_plan(spec, read_index(stored)).courses[0].classes
    split_of = {number: split for split, members in classes.items() for number in members}

    def watched(bank, examples, turned):
        (split,) = {split_of[row // 12] for row in examples.rows.flatten().tolist()}
        read.extend([] if read[-1:] == [split] else [split])
        return fetch(bank, examples, turned)

    monkeypatch.setattr(Bank, "fetch", watched)
    list(execute(spec, stored))
    assert read == ["train", "validation", "test"]


def test_a_run_that_skips_the_test_is_validated_and_reads_no_test_class(stored, monkeypatch):
    spec, fetch = small_spec(*EVERY[:2], evaluate={"episodes": 0}), Bank.fetch
    test = make_plan(spec, read_index(stored)).courses[0].classes["test"]

    def watched(bank, examples, turned):
        assert not np.isin(examples.rows // 12, test).any()
        return fetch(bank, examples, turned)

    monkeypatch.setattr(Bank, "fetch", watched)
    curves, outcomes = gathered(execute(spec, stored))
    for outcome in outcomes.values():
        assert set(outcome.metrics) == {"validation_accuracy", "validation_loss", "transductive"}
    final = outcomes["reptile", 0].metrics["validation_accuracy"]
    assert curves["reptile", 0, "validation_accuracy"][-1] == (4, final)


@pytest.mark.parametrize("name", ["reptile", "maml"])
def test_memory_does_not_grow_with_episodes(stored, eager, name):
    live = {}
    for report in execute(small_spec(METHODS[name], iterations=30), stored):
        for chunk in report.curves:
            if chunk.metric == "train_loss" and chunk.x[-1] in (5, 29):
                tensors = [item for item in gc.get_objects() if type(item) is torch.Tensor]
                live[chunk.x[-1]] = len(tensors)
                del tensors
    assert live[29] <= live[5]


def test_a_long_task_is_interrupted_between_its_steps(stored, eager):
    reports = execute(small_spec(REPTILE | {"inner_steps": 10_000}), stored)
    assert [next(reports).fraction for _ in range(3)] == [0, 0, 0]


def test_meta_training_on_omniglot_beats_training_from_scratch(omniglot):
    spec = parse_spec(
        {
            "kind": "fewshot",
            "data": {"dataset": "omniglot"},
            "network": {"filters": 32},
            "methods": ["scratch", {"type": "aruba", "meta_iterations": 80}],
            "evaluate": {"episodes": 60, "steps": 10, "validation_episodes": 0},
        }
    )
    admit(spec, omniglot)
    _, outcomes = gathered(execute(spec, omniglot))
    scratch, learned = (outcomes[m, 0].metrics["test_accuracy"] for m in ("scratch", "aruba"))
    assert learned > scratch + 0.1 > 0.3
