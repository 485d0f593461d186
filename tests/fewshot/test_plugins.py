"""Methods and networks written against the public interface, as a plug-in's are."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Literal

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn

import ftml
from ftml.components import KNOWN, is_plugin
from ftml.errors import InputError
from ftml.fewshot import MetaLearner, Method, Net, Network, Weights
from ftml.fewshot.functional import Mode
from ftml.runtime import tensorfile
from ftml.runtime.admission import admit
from ftml.runtime.dispatch import execute
from ftml.specs import parse_spec
from ftml.specs.text import read_spec
from ftml.testing.fewshot_checks import check
from tests.fewshot.samples import METHODS, document, drawings, gathered

EXAMPLE = Path(__file__).parents[2] / "examples" / "plugin"
SLOW_OR_ALIKE = "Convolutional", "ResNet12", "DeepAruba", "DeepMaml", "Anil"
BUILT_IN = {
    cls.__name__: cls
    for role in ("deep method", "network")
    for cls in KNOWN[role].values()
    if not is_plugin(cls) and cls.__name__ not in SLOW_OR_ALIKE
}


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    """What a test defines is forgotten after it."""
    for role in ("deep method", "network"):
        monkeypatch.setitem(KNOWN, role, dict(KNOWN[role]))


class Descending(MetaLearner):
    inner_steps: int = 2
    inner_lr: float = 0.1

    def adapt(self, net, state, support):
        theta = state["phi"]
        for x, y in support.batches():
            gradient = net.gradient(theta, x, y)
            theta = {name: w - self.inner_lr * gradient[name] for name, w in theta.items()}
        return theta


class Frozen(Network):
    """It draws a frozen layer and a buffer, which the model file must keep."""

    hidden: int = 6

    def build(self, inputs, outputs):
        first = nn.Linear(int(np.prod(inputs)), self.hidden).requires_grad_(False)
        module = nn.Sequential(nn.Flatten(), first, nn.BatchNorm1d(self.hidden), nn.Dropout(0.2))
        module.register_buffer("shift", torch.randn(()))
        module.register_forward_pre_hook(lambda own, given: given[0] + own.shift)
        return module.append(nn.Linear(self.hidden, outputs))


def named(base, name="mine", **functions):
    annotations = {"type": Literal[name]}
    return type(
        name, (base,), {"__annotations__": annotations, "__module__": __name__, **functions}
    )


def run(stored, *methods, **more):
    return gathered(execute(parse_spec(document(*methods, **more)), stored))


def problems(cls, **settings):
    return {name: problem for name, problem, _ in check(cls, **settings) if problem}


@pytest.mark.parametrize("cls", BUILT_IN.values(), ids=BUILT_IN)
def test_the_built_in_classes_keep_the_contract(cls):
    findings = check(cls)
    assert len(findings) >= 6
    assert [finding for finding in findings if finding.problem or finding.remark] == []


def test_plain_classes_keep_the_contract_whatever_they_do_to_their_arguments():
    def adapt(self, net, state, support):
        support.x.add_(0.01 * torch.randn_like(support.x))
        state["seen"].add_(1)
        return Descending.adapt(self, net, state, support)

    def start(self, net, phi):
        return {"phi": phi, "seen": torch.randint(9, ())}

    assert problems(named(Descending, adapt=adapt, start=start)) == {}
    assert problems(named(Frozen)) == {}


def test_the_contract_finds_state_and_randomness_that_ftml_cannot_see():
    calls = []

    def adapt(self, net, state, support):
        calls.append(None)
        return {name: w * (1 + len(calls) / 100) for name, w in state["phi"].items()}

    assert set(problems(named(MetaLearner, adapt=adapt))) >= {
        "resumes exactly",
        "ignores other seeds",
        "evaluation changes no state",
    }

    def build(self, inputs, outputs):
        module, shift = Frozen.build(self, inputs, outputs), torch.randn(outputs)
        module.register_forward_hook(lambda *arguments: arguments[2] + shift)
        return module

    assert set(problems(named(Frozen, build=build))) == {
        "its model file loads and predicts the same"
    }

    def predict(self, net, adapted, x):
        adapted.append(None)
        return len(adapted) * torch.eye(net.ways)[[0] * len(x)]

    (problem,) = problems(named(Method, adapt=lambda *_: [], predict=predict)).values()
    assert "a prediction depends on others" in problem
    assert "must define `adapt`" in problems(named(Method, "empty"))["trains and is tested"]


@pytest.mark.parametrize(("kind", "transductive"), [("strided", False), ("pooled", True)])
def test_maml_in_plain_torch_is_the_built_in_one(stored, kind, transductive):
    named(Descending)
    evaluate, network = {"transductive": transductive}, {"type": kind, "filters": 4}
    methods = METHODS["maml"], METHODS["maml"] | {"type": "mine"}
    curves, outcomes = run(
        stored, *methods, precision="float64", evaluate=evaluate, network=network
    )
    ours, theirs = outcomes["mine", 0], outcomes["maml", 0]
    assert ours.metrics == pytest.approx(theirs.metrics, rel=1e-6)
    for metric in ("train_loss", "validation_accuracy"):
        np.testing.assert_allclose(curves["mine", 0, metric], curves["maml", 0, metric], 1e-6)
    pictures = drawings()
    found, expected = (
        ftml.load(end.model).adapt(pictures[:3, 0], "abc").probabilities(pictures[:3, 1])
        for end in (ours, theirs)
    )
    np.testing.assert_allclose(found, expected, atol=1e-4)
    assert tensorfile.unpack(ours.model)[1].keys() == tensorfile.unpack(theirs.model)[1].keys()


@pytest.mark.cuda
@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
@pytest.mark.usefixtures("example")
def test_the_example_on_a_gpu_agrees_with_the_cpu(stored):
    methods = [{"type": "ridge", "meta_iterations": 3}, "scratch"]
    spec = parse_spec(document(network="residual", precision="float64") | {"methods": methods})
    gpu, cpu = (gathered(execute(spec, stored, device))[1] for device in ("cuda", "cpu"))
    for key, outcome in cpu.items():
        assert gpu[key].metrics == pytest.approx(outcome.metrics, rel=1e-6)


def test_a_gradient_is_partial_and_can_be_differentiated():
    module = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 3))
    net = Net(module, 3, torch.device("cpu"), torch.float64)
    x, y = torch.randn(5, 4, dtype=torch.float64), torch.arange(5) % 3
    assert net.head == ["2.weight", "2.bias"]
    torch.testing.assert_close(net.features(net.first, x), module.double()[:2](x))

    def gradient(bias):
        return net.gradient(net.first | {"0.bias": bias, "2.bias": bias[:3]}, x, y)["0.bias"]

    bias = torch.randn(4, dtype=torch.float64, requires_grad=True)
    net = net.using(Mode.IN_TURN, training=True)
    torch.testing.assert_close(gradient(bias), gradient(bias.detach()))
    assert torch.autograd.gradcheck(gradient, bias)
    with pytest.raises(ValueError, match=r"differ in \['0.bias', '0.weight'\]"):
        net({name: net.first[name] for name in net.head}, x)


def test_a_module_that_works_in_place_leaves_its_inputs_alone():
    module = nn.Sequential(nn.ReLU(inplace=True), nn.Linear(4, 3))
    net, x = Net(module, 3, torch.device("cpu"), torch.float32), -torch.ones(2, 4)
    net(net.first, x)
    assert x.sum() == -8


def test_every_built_in_method_runs_on_a_plug_ins_network(stored):
    named(Frozen)
    methods = [{"type": "scratch"}, *(m | {"label": name} for name, m in METHODS.items())]
    _, outcomes = run(stored, *methods, iterations=1, network={"type": "mine", "hidden": 4})
    for outcome in outcomes.values():
        assert ftml.load(outcome.model).module()[1].out_features == 4
    del KNOWN["network"]["mine"]
    with pytest.raises(InputError, match="mine"):
        ftml.load(outcome.model)


@pytest.mark.parametrize("transductive", [False, True])
def test_the_order_of_the_queries_does_not_give_their_labels_away(stored, transductive):
    def predict(self, net, adapted, x):
        adapted.append(None)
        guesses = torch.arange(len(x)) if transductive else torch.full([len(x)], len(adapted) - 1)
        return torch.eye(3)[guesses % 3]

    named(Method, adapt=lambda *_: [], predict=predict)
    spec = document(evaluate={"episodes": 60, "transductive": transductive}) | {"methods": ["mine"]}
    _, outcomes = gathered(execute(parse_spec(spec), stored))
    assert 0.2 < outcomes["mine", 0].metrics["test_accuracy"] < 0.5


def test_settings_are_checked_and_swept_and_shape_the_batches(stored):
    seen = set()

    class Mine(Descending):
        type: Literal["mine"]
        inner_batch: int = 4

        def adapt(self, net, state, support):
            for x, y in support.batches():
                same = (x[:, None] == support.x).flatten(2).all(2)
                assert torch.equal(support.y[same.int().argmax(1)], y) and same.any(1).all()
            seen.add((len(support.x), *support.order.shape))
            return state["phi"]

    method, more = {"type": "mine", "train_shots": 3}, {"data": {"rotations": True}}
    run(stored, method, evaluate={"steps": 5}, **more)
    assert seen == {(9, 2, 4), (6, 5, 4)}
    spec = parse_spec(document(method, sweep={"methods.inner_batch": [2, 1]}))
    assert admit(spec.points()[0][1], stored).seconds_per_seed > 0
    with pytest.raises(InputError, match=r"methods.0: .* at least 2 examples"):
        admit(spec.points()[1][1], stored)
    with pytest.raises(InputError, match=r"methods.0.inner_batch: must be a whole number"):
        parse_spec(document(method | {"inner_batch": "four"}))


@pytest.mark.parametrize(
    ("functions", "message"),
    [
        ({"update": lambda s, n, state, *_: (state, {"test_accuracy": 1})}, "cannot name a curve"),
        ({"update": lambda s, n, state, *_: (state, {"many": [1, 2]})}, "must be one number"),
        ({"update": lambda s, n, state, *_: state}, "must return the state and"),
        ({"start": lambda s, n, phi: phi}, "under 'phi'"),
        ({"start": lambda s, n, phi: {"phi": phi, "count": 0}}, "'count' must be a tensor"),
        ({"predict": lambda s, n, theta, x: n(theta, x).repeat(1, 2)}, r"shape \(7, 3\)"),
    ],
)
def test_a_mistake_in_a_method_is_named(stored, functions, message):
    named(Descending, **functions)
    with pytest.raises((TypeError, ValueError), match=message):
        run(stored, {"type": "mine"}, iterations=1)


def test_a_function_that_would_never_be_called_is_refused():
    with pytest.raises(TypeError, match="must derive from MetaLearner"):
        named(Method, update=lambda *_: None)
    assert "mine" not in KNOWN["deep method"]


@pytest.mark.parametrize("name", [name for name in METHODS if name != "fomaml"])
def test_a_subclass_of_a_built_in_method_may_override_adapt_and_update(stored, name):
    base, phases = KNOWN["deep method"][name], set()

    def adapt(self, net, state, support):
        phases.add(net.training)
        adapted = base.adapt(self, net, state, support)
        return dict(adapted) if isinstance(adapted, Weights) else adapted

    def update(self, net, state, tasks, done):
        state, curves = base.update(self, net, state, tasks, done)
        return state, curves | {"done": done}

    named(base, adapt=adapt, update=update)
    methods = METHODS[name], METHODS[name] | {"type": "mine"}
    curves, outcomes = run(stored, *methods, iterations=2, evaluate={"validation_episodes": 0})
    assert phases == ({False} if name == "finetune" else {False, True})
    assert curves["mine", 0, "done"] == [(1, 0), (2, 1)]
    assert len(outcomes["mine", 0].notes) == 1
    if name not in ("reptile", "aruba", "fmrl"):  # Plain weights do not tell these of the way.
        assert outcomes["mine", 0].metrics == pytest.approx(outcomes[name, 0].metrics, rel=1e-4)


def test_a_derivative_that_the_fast_path_lacks_is_taken_by_torch(stored):
    def by_func(self, net, state, support):
        theta = state["phi"]
        for x, y in support.batches():
            _, slope = net.differentiate(lambda at, x=x, y=y: net.loss(net(at, x), y), theta)
            theta = theta - self.inner_lr * slope
        return theta

    def by_autograd(self, net, state, support):
        theta = dict(state["phi"])
        for x, y in support.batches():
            loss = net.loss(net(theta, x), y)
            parts = torch.autograd.grad(loss, list(theta.values()), create_graph=True)
            theta = {
                n: w - self.inner_lr * g for (n, w), g in zip(theta.items(), parts, strict=True)
            }
        return theta

    named(Descending, "func", adapt=by_func), named(Descending, "autograd", adapt=by_autograd)
    methods = (METHODS["maml"] | {"type": name} for name in ("maml", "func", "autograd"))
    _, outcomes = run(stored, *methods, iterations=2, precision="float64")
    for name in ("func", "autograd"):
        assert outcomes[name, 0].metrics == pytest.approx(outcomes["maml", 0].metrics, rel=1e-6)


def test_a_default_follows_the_data_unless_a_user_or_a_subclass_has_chosen():
    class Mine(KNOWN["deep method"]["maml"]):
        type: Literal["mine"]
        meta_batch: int = 7

    methods = ["maml", "mine", {"type": "meta_sgd", "inner_lr": 0.4}]
    spec = parse_spec({"kind": "fewshot", "data": {"sinusoid": {}}, "methods": methods})
    assert [(m.inner_lr, m.meta_batch) for m in spec.methods] == [(0.01, 25), (0.01, 7), (0.4, 25)]
    assert parse_spec(spec.model_dump(mode="json")).model_dump() == spec.model_dump()


def test_a_plain_method_that_diverges_fails_alone(stored):
    named(Descending, objective=lambda *given: Descending.objective(*given) * torch.nan)
    _, outcomes = run(stored, {"type": "mine"}, {"type": "scratch"})
    assert outcomes["mine", 0].error.startswith("diverged at meta-iteration 1")
    assert outcomes["scratch", 0].error is None


def test_a_stored_spec_with_no_network_type_is_the_default():
    stored = parse_spec(document(METHODS["maml"], network={"type": None, "filters": None}))
    assert stored == parse_spec(document(METHODS["maml"], network="auto"))


def test_the_api_describes_and_admits_a_plug_in_without_torch(stored):
    code = """
import pathlib, sys
import ftml_api.app, ftml_example
from pydantic import TypeAdapter
from ftml.runtime.admission import admit
from ftml.specs import Spec, parse_spec

described = TypeAdapter(Spec).json_schema()["$defs"]
assert described["Ridge"]["properties"]["penalty"]["description"]
assert described["Residual"]["properties"]["width"]["default"] == 24
spec = {"kind": "fewshot", "data": {"dataset": "d"}, "sweep": {"network": ["auto", "residual"]}}
for _, point in parse_spec(spec | {"methods": ["ridge", "maml", "fmrl"]}).points():
    admit(point, pathlib.Path(sys.argv[1]))
assert "torch" not in sys.modules
"""
    env = os.environ | {"PYTHONPATH": str(EXAMPLE)}
    subprocess.run([sys.executable, "-c", code, stored], check=True, env=env)


@pytest.fixture
def example():
    """The example's classes, defined in this test's registry alone."""
    namespace = {}
    for name in ("deep", "pretrained"):
        namespace["__name__"] = f"ftml_example.{name}"
        exec((EXAMPLE / "ftml_example" / f"{name}.py").read_text(), namespace)
    return namespace


def test_the_example_keeps_the_contract(example):
    assert problems(example["Ridge"]) == problems(example["Residual"], width=4) == {}


def test_a_pretrained_backbone_comes_from_a_folder_and_keeps_its_statistics(
    example, stored, tmp_path
):
    backbone = example["_backbone"](2, [1, 2, 1, 1])
    backbone(torch.rand(8, 3, 32, 32))
    weights = backbone.state_dict()
    network = {"type": "resnet", "weights": str(tmp_path), "size": 32}
    torch.save(weights, tmp_path / "pytorch_model.bin")
    with pytest.raises(InputError, match=r"has no model\.safetensors"):
        run(stored, METHODS["protonet"], network=network)
    save_file(weights | {"fc.bias": torch.zeros(9)}, tmp_path / "model.safetensors")
    _, outcomes = run(stored, METHODS["protonet"], network=network, iterations=1)
    learned = ftml.load(outcomes["protonet", 0].model).module()[1].state_dict()
    moved = {name for name, value in weights.items() if not torch.equal(value, learned[name])}
    assert moved and all(name.startswith("layer4") and "running" not in name for name in moved)


@pytest.mark.usefixtures("example")
def test_the_example_learns(noisy):
    spec = parse_spec(read_spec(EXAMPLE / "residual.yaml")).at({"methods.meta_iterations": 30})
    curves, outcomes = gathered(execute(spec.subset(["ridge"], [0]), noisy))
    assert outcomes["ridge", 0].metrics["test_accuracy"] > 0.6
    assert len(curves["ridge", 0, "penalty"]) == len(curves["ridge", 0, "train_loss"])
