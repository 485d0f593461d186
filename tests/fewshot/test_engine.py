import gc

import numpy as np
import pytest
import torch

import ftml
from ftml.errors import BadCheckpoint
from ftml.fewshot import MetaLearner, engine, replay
from ftml.fewshot.networks.convolutional import Architecture
from ftml.fewshot.networks.mlp import Mlp
from ftml.fewshot.sources import open_data, pictures
from ftml.runtime import tensorfile
from ftml.runtime.dispatch import execute
from ftml.specs import parse_spec
from tests.fewshot.samples import EVERY, METHODS, document, gathered, small_spec, waves

REPTILE = METHODS["reptile"]
ON_GPU = pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=ON_GPU)]


def on_gpu(test):
    return ON_GPU[0](ON_GPU[1](test))


@pytest.fixture
def eager(monkeypatch):
    """A report after every step."""
    monkeypatch.setattr(engine, "REPORT_SECONDS", 0)


@pytest.fixture
def read(monkeypatch):
    """The stream and the classes of every draw."""
    draws, draw = [], pictures._Classes._examples

    def watched(source, *given):
        x, y, chosen = draw(source, *given)
        classes = source.classes[chosen.numpy() % len(source.classes)]
        draws.append((source.stream.name, set(classes.flat), x))
        return x, y, chosen

    monkeypatch.setattr(pictures._Classes, "_examples", watched)
    return draws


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
        assert set(outcome.metrics) == {"transductive", "test_accuracy_ci"} | {
            f"{split}_{name}" for split in ("test", "validation") for name in ("accuracy", "loss")
        }
        assert outcome.metrics["transductive"] == 0
        assert outcome.notes[0].startswith("Not transductive")
        assert tensorfile.unpack(outcome.model)[0]["kind"] == "fewshot"
        assert outcome.resolved["precision"] in ("float32", "bfloat16")
        assert outcome.resolved["network.type"] == "strided"
    assert outcomes["reptile", 7].resolved["methods.reptile.train_shots"] == 10
    for name in METHODS:
        assert [x for x, _ in curves[name, 7, "train_loss"]] == [1, 2, 3, 4, 5]
        assert [x for x, _ in curves[name, 7, "validation_accuracy"]] == [2, 4, 5]
    first = next(report for report in reports if report.curves)
    assert not first.outcomes


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("method", EVERY, ids=lambda method: method.get("label", "scratch"))
def test_resuming_anywhere_gives_the_same_bytes_and_curves(stored, eager, method, device):
    spec = small_spec(method, iterations=2, seeds=2, evaluate={"episodes": 2})
    reports, checkpoints = [], []
    for report in execute(spec, stored, device):
        reports.append(report)
        checkpoints.append(report.checkpoint())
    stops = {content: at for at, content in enumerate(checkpoints)}
    assert len(stops) >= (4 if device == "cpu" else 2)
    for content, at in list(stops.items())[len(stops) // 2 - 1 :]:
        resumed = list(execute(spec, stored, device, content))
        assert gathered(reports[: at + 1] + resumed) == gathered(reports)


def test_a_seed_is_the_same_to_the_bit_in_any_batch(stored):
    spec = small_spec(*EVERY[1:3], seeds=[5, 2, 8])
    curves, outcomes = gathered(execute(spec, stored))
    alone_curves, alone = gathered(execute(spec.subset(["aruba"], [2]), stored))
    assert alone["aruba", 2] == outcomes["aruba", 2]
    assert all(curves[key] == points for key, points in alone_curves.items())
    assert outcomes["aruba", 5].model != outcomes["aruba", 2].model


@pytest.mark.parametrize("compiles", [False, True])
def test_sinusoid_seeds_keep_their_bytes_when_resumed_or_alone(eager, compiles):
    method, reports, checkpoints = METHODS["meta_sgd"] | {"inner_lr": 0.01}, [], []
    spec = parse_spec(waves(method, seeds=[5, 2, 8], iterations=6, compile=compiles))
    for report in execute(spec):
        reports.append(report)
        checkpoints.append(report.checkpoint())
    curves, outcomes = gathered(reports)
    assert [x for x, _ in curves["meta_sgd", 2, "train_loss"]] == [1, 2, 3, 4, 5, 6]
    for at in (0, 1, 4):
        resumed = execute(spec, checkpoint=checkpoints[at])
        assert gathered([*reports[: at + 1], *resumed]) == (curves, outcomes)
    alone = gathered(execute(spec.subset(["meta_sgd"], [2])))[1]["meta_sgd", 2]
    assert alone == outcomes["meta_sgd", 2]
    assert set(alone.metrics) == {"test_mse", "test_mse_ci", "validation_mse"}
    assert "compile" not in alone.resolved


def test_a_checkpoint_whose_weights_do_not_fit_is_given_up(eager):
    spec = waves(REPTILE, compile=False)
    checkpoint = next(execute(parse_spec(spec))).checkpoint()
    with pytest.raises(BadCheckpoint, match="do not fit"):
        next(execute(parse_spec(spec | {"network": {"hidden": [8, 9]}}), checkpoint=checkpoint))


def test_a_compiled_network_resumes_with_the_same_bytes(stored, eager):
    spec = small_spec(METHODS["maml"], compile=True)
    reports = [(report, report.checkpoint()) for report in execute(spec, stored)]
    whole = [report for report, _ in reports]
    resumed = execute(spec, stored, checkpoint=reports[1][1])
    assert gathered([*whole[:2], *resumed]) == gathered(whole)
    assert "compile" not in gathered(whole)[1]["maml", 0].resolved


class Stepping(MetaLearner):
    def adapt(self, net, state, support):
        return state["phi"] - 0.01 * net.gradient(state["phi"], support.x, support.y)


@pytest.fixture
def users(monkeypatch):
    """Makes a spec of a user's classes on sinusoids. It has no `torch.compile` to fall back on."""
    monkeypatch.setattr(replay, "_compiled_by_torch", lambda *_: 1 / 0)

    def spec(method=Stepping, network=Mlp, **settings):
        own = method(type="own", label="own", meta_iterations=6, meta_batch=1)
        changes = {"methods": [own], "network": network(type="mlp", hidden=[8, 8])}
        return parse_spec(waves({"type": "maml"}, **settings)).model_copy(update=changes)

    return spec


@pytest.mark.parametrize("read", [torch.Tensor.tolist, torch.Tensor.numpy, np.asarray])
def test_numbers_that_a_method_reads_are_not_baked_into_compiled_code(users, read):
    class Reading(Stepping):
        def adapt(self, net, state, support):
            shifted = support.y - float(np.mean(read(support.y)))
            return super().adapt(net, state, support._replace(y=shifted))

    found, expected = (gathered(execute(users(Reading, compile=on))) for on in (True, False))
    assert found[0] == expected[0]


def test_compiled_seeds_keep_the_plain_tensors_of_their_own_modules(users):
    class Scaled(Mlp):
        def build(self, inputs, outputs):
            module, scale = super().build(inputs, outputs), torch.rand(1)
            module.register_forward_pre_hook(lambda _, given: given[0] * scale)
            return module

    specs = (users(network=Scaled, compile=on, seeds=2) for on in (True, False))
    found, expected = (gathered(execute(spec)) for spec in specs)
    assert "compile" not in found[1]["own", 1].resolved
    assert_close(found, expected, 1e-3)


def test_a_users_compiled_method_resumes_alike_beside_a_seed_that_diverged(users, eager):
    spec, checkpoints = users(compile=True, seeds=2), []
    for report in execute(spec):
        checkpoints.append(report.checkpoint())
    header, arrays = tensorfile.unpack(checkpoints[1])
    diverged = arrays | {"phi": arrays["phi"] * np.float32([[np.nan], [1]])}
    outcomes = gathered(execute(spec, checkpoint=tensorfile.pack(header, diverged)))[1]
    assert "diverged" in outcomes["own", 0].error
    assert outcomes["own", 1] == report.outcomes[1]


def test_a_compiled_run_diverges_at_the_iteration_that_torch_does():
    wild = {"type": "reptile", "optimiser": "sgd", "inner_lr": 0.3, "meta_iterations": 60}
    settings = {"evaluate": {"validation_episodes": 0}}
    found, expected = (
        gathered(execute(parse_spec(waves(wild, compile=on, **settings)))) for on in ("auto", False)
    )
    assert found[1]["reptile", 0].error == expected[1]["reptile", 0].error
    assert "meta-iteration 2:" in found[1]["reptile", 0].error
    assert found[0] == expected[0]


def test_a_run_goes_on_where_torch_has_no_compiler(monkeypatch, stored):
    def broken(*_, **__):
        tried.append(None)
        raise RuntimeError("no C++ compiler")

    settings, tried = {"network": {"type": "resnet12", "widths": [2] * 4}, "iterations": 2}, []
    method = {"type": "finetune", "train_batch": 4, "meta_batch": 1}
    expected = gathered(execute(small_spec(method, compile=False, **settings), stored))
    monkeypatch.setattr(torch, "compile", broken)
    curves, outcomes = gathered(execute(small_spec(method, compile=True, **settings), stored))
    assert len(tried) == 1
    assert (curves, outcomes["finetune", 0].model) == (
        expected[0],
        expected[1]["finetune", 0].model,
    )
    assert outcomes["finetune", 0].resolved["compile"] is False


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
def test_a_seed_that_diverges_leaves_its_group_untouched(stored, monkeypatch, device):
    monkeypatch.setattr(engine, "_together", lambda *_: 3)
    spec = small_spec(*EVERY[:2], *EVERY[4:7], iterations=2, seeds=3)
    _, healthy = gathered(execute(spec, stored, device))
    initial = Architecture.initial
    monkeypatch.setattr(
        Architecture, "initial", lambda own, seed: initial(own, seed) * (np.nan if seed == 1 else 1)
    )
    curves, outcomes = gathered(execute(spec, stored, device))
    for (method, seed), outcome in outcomes.items():
        assert "diverged" in outcome.error if seed == 1 else outcome == healthy[method, seed]
    assert {seed for _, seed, _ in curves} == {0, 2}


def test_evaluation_changes_neither_the_model_nor_its_optimiser(stored):
    often, never = (
        gathered(
            execute(small_spec(*EVERY[1:8:3], EVERY[6], iterations=2, evaluate=evaluate), stored)
        )[1]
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


def test_training_validation_and_test_each_read_their_own_classes(stored, read):
    spec = small_spec(METHODS["maml"], METHODS["finetune"])
    classes = open_data(spec, stored).classes
    list(execute(spec, stored))
    assert {stream for stream, *_ in read} == {"TRAIN", "VALIDATION", "TEST"}
    assert all(drawn <= set(classes[stream.lower()]) for stream, drawn, _ in read)


def test_a_run_that_skips_the_test_is_validated_and_reads_no_test_class(stored, read):
    spec = small_spec(*EVERY[:2], evaluate={"episodes": 0})
    curves, outcomes = gathered(execute(spec, stored))
    assert not any(drawn & set(open_data(spec, stored).classes["test"]) for _, drawn, _ in read)
    for outcome in outcomes.values():
        assert set(outcome.metrics) == {"validation_accuracy", "validation_loss", "transductive"}
    final = outcomes["reptile", 0].metrics["validation_accuracy"]
    assert curves["reptile", 0, "validation_accuracy"][-1] == (4, final)


def test_a_trial_reads_no_test_class_and_tuned_seeds_share_their_episodes(stored, read):
    spec = small_spec(*EVERY[:2], seeds=2, tune={"trials": 0})
    _, outcomes = gathered(execute(spec.as_trial(), stored))
    assert spec.criteria[0] in outcomes["reptile", 1].metrics
    assert not any(drawn & set(open_data(spec, stored).classes["test"]) for _, drawn, _ in read)
    list(execute(spec, stored))
    first, *others = (x for stream, _, x in read if stream == "TEST")
    assert len(others) == 3 and all(torch.equal(first, other) for other in others)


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


def test_a_long_test_is_interrupted_between_its_episodes(stored, eager):
    evaluate = {"episodes": 1_000_000, "validation_episodes": 0}
    assert 0 < next(execute(small_spec(EVERY[0], evaluate=evaluate), stored)).fraction < 0.01


def test_every_method_learns_generated_classes_better_than_scratch(noisy):
    """Most of each picture is loud noise, which only meta-training can learn to ignore."""
    rates = {"reptile": {"inner_lr": 0.01}, "aruba": {}, "fmrl": {"guess": 3.0}}
    methods = [{"type": name, "meta_iterations": 25} | own for name, own in rates.items()]
    shared = {"meta_lr": 0.01, "meta_iterations": 30, "train_queries": 3}
    methods += [{"type": name, "meta_batch": 4} | shared for name in ("maml", "anil", "meta_sgd")]
    methods += [{"type": "protonet", "train_ways": 10} | shared, {"type": "finetune"} | shared]
    evaluate = {
        "episodes": 40,
        "steps": 5,
        "queries": 3,
        "transductive": True,
        "validation_episodes": 0,
    }
    spec = document(evaluate=evaluate) | {
        "methods": [{"type": "scratch", "inner_lr": 0.01}, *methods]
    }
    _, outcomes = gathered(execute(parse_spec(spec), noisy))
    found = {method: end.metrics["test_accuracy"] for (method, _), end in outcomes.items()}
    scratch = found.pop("scratch")
    assert min(found.values()) > scratch + 0.1, (scratch, found)


def test_maml_learns_sinusoids_and_its_model_adapts_to_a_new_one():
    spec = {"kind": "fewshot", "data": {"sinusoid": {"amplitude": [1, 3], "x": [-3, 3]}}}
    spec["methods"] = [{"type": "maml", "meta_iterations": 600, "meta_lr": 0.01, "inner_lr": 0.02}]
    (outcome,) = gathered(execute(parse_spec(spec)))[1].values()
    assert outcome.metrics["test_mse"] < 0.5
    x, asked = np.linspace(-3, 3, 10), np.linspace(-2.5, 2.5, 20)
    model = ftml.load(outcome.model).adapt({"x": x, "y": 2 * np.sin(x - 0.3)})
    assert np.mean((model.predict({"x": asked}) - 2 * np.sin(asked - 0.3)) ** 2) < 0.5
