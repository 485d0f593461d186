"""Traced and compiled functions against torch, and when a run takes them."""

import itertools

import numpy as np
import pytest
import torch
from torch import nn

from ftml.fewshot import MetaLearner, replay
from ftml.fewshot.compile import builder, matmul
from ftml.fewshot.compile.program import CompiledFunction
from ftml.fewshot.compile.tracing import Untraceable
from ftml.fewshot.fast.cpu.first_block import CompiledPictures
from ftml.fewshot.library import Classes, meta_train
from ftml.runtime.dispatch import execute
from ftml.specs import parse_spec
from tests.fewshot.samples import document, drawings, gathered, waves


def in_place(x, y):
    z = x * 2
    early = z + 1
    z[:, 0] = y[0, 0]
    z.mul_(z)
    torch.add(z[:3, :3].T.clone(), 1, out=z[:3, :3])
    return [early * 3, z]


def product(x, y):
    return [x @ y]


CASES = {
    "product": (product, (7, 13), (13, 27)),
    "product in blocks": (product, (80, 150), (150, 11)),
    "narrow products": (lambda x, y: [x @ y[:, :2], x[:, :1] @ y[:1]], (7, 13), (13, 9)),
    "transposed factors": (lambda x, y: [x @ y.T, x.T @ y[:17]], (17, 90), (120, 90)),
    "reductions": (lambda x, y: [x.sum(0), x.amax(1), (x * y).mean(), y.norm()], (5, 43), (43,)),
    "softmax": (lambda x, y: [(30 * x).log_softmax(1), (25 * y).exp()], (6, 11), (50,)),
    "joined": (lambda x, y: [torch.cat([x.sum(0), y * 2, x.T.flatten()]), x, x], (4, 9), (5,)),
    "a new axis in place": (lambda x: [(x * 2).unsqueeze_(1) + x], (5,)),
    "in place": (in_place, (5, 9), (1, 1)),
    "rows from the end": (lambda x, y: [x[(y > 0) * 3 - 2]], (5, 9), (7,)),
    "a long sum": (lambda x: [sum(x[n % 5] * 2 for n in range(600)) / 600], (5, 9)),
}


def assert_compiles(function, *shapes, dtype=torch.float32):
    """It is traced on other numbers than those that it then runs on, in three rows."""
    rng = torch.Generator().manual_seed(0)
    inputs = [torch.randn(4, *shape, generator=rng, dtype=dtype) for shape in shapes]
    program = CompiledFunction(lambda _, *given: function(*given), [x[3] for x in inputs])
    rows = [function(*(x[row] for x in inputs)) for row in range(3)]
    expected = [torch.stack(results) for results in zip(*rows, strict=True)]
    found = [torch.zeros_like(result) for result in expected]
    program([x[:3] for x in inputs], found)
    torch.testing.assert_close(found, expected, rtol=1e-5, atol=3e-5, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("case", CASES)
def test_a_compiled_function_gives_what_torch_does(case, dtype):
    assert_compiles(*CASES[case], dtype=dtype)


ROWS, PICTURES = (3, 2, 9), (3, 4, 8, 7)
LAYERS = [
    *(
        (layer, ROWS)
        for layer in (nn.LeakyReLU(0.2), nn.GELU(), nn.SiLU(), nn.Sigmoid(), nn.Tanh())
    ),
    (nn.LayerNorm(9), ROWS),
    (nn.LayerNorm([2, 9], elementwise_affine=False), ROWS),
    (nn.BatchNorm1d(9, track_running_stats=False), (5, 9)),
    (nn.BatchNorm2d(4, track_running_stats=False), PICTURES),
    (nn.GroupNorm(2, 4), PICTURES),
    (nn.GroupNorm(4, 4, affine=False), PICTURES),
    (nn.MaxPool2d(2), PICTURES),
    (nn.MaxPool2d(3, (2, 1)), PICTURES),
    (nn.Conv2d(4, 5, 3, padding=1), PICTURES),
    (nn.Conv2d(4, 1, 1, 2), PICTURES),
    (nn.Conv2d(4, 6, (2, 3), (3, 2), (0, 2), (2, 1), bias=False), PICTURES),
]


@pytest.mark.parametrize(("layer", "shape"), LAYERS, ids=str)
def test_a_compiled_layer_has_torchs_first_and_second_derivatives(layer, shape):
    def function(*given):
        x, *weights = point = [value.detach().requires_grad_() for value in given]
        y = torch.func.functional_call(layer, dict(zip(named, weights, strict=True)), 2 * x)
        first = torch.autograd.grad((y * y * (y + 1)).mean(), point, create_graph=True)
        second = torch.autograd.grad(sum((part * part).sum() for part in first), point)
        return [y.detach(), *(d.detach() / (1 + d.detach().norm()) for d in (*first, *second))]

    named = dict(layer.named_parameters())
    assert_compiles(function, shape, *(weight.shape for weight in named.values()))


def test_a_product_is_right_with_the_registers_of_avx512(monkeypatch):
    for module in (builder, matmul):
        monkeypatch.setattr(module, "register_bytes", lambda: 64)
    assert_compiles(product, (14, 6), (6, 61))


def test_what_is_not_finite_stays_so():
    def function(x):
        bad, huge = x.sqrt(), (1e3 * x.relu()).exp()
        return [bad.relu(), bad.amax(1), bad.maximum(x), bad.exp(), (x / 0).exp(), huge > 1e38]

    assert_compiles(function, (6, 3))


def test_tasks_are_summed_and_stacked():
    def function(trace, shared, tasks):
        stacked = trace.over_tasks(lambda x: (x @ (2 * shared).T).relu(), [tasks], sums=False)
        return [stacked, trace.over_tasks(lambda z: z * shared.sum(), [stacked], sums=True)]

    shared, tasks = torch.randn(9, 5), torch.randn(4, 3, 5)
    found = [torch.empty(1, 4, 3, 9), torch.empty(1, 3, 9)]
    CompiledFunction(function, [shared + 1, tasks + 1])([shared[None], tasks[None]], found)
    stacked = (tasks @ (2 * shared).T).relu()
    torch.testing.assert_close([f[0] for f in found], [stacked, stacked.sum(0) * shared.sum()])


@pytest.mark.parametrize(
    "function",
    [
        torch.sin,
        torch.rand_like,
        lambda x: x * x.sum().item(),
        lambda x: x.half(),
        lambda x: (x * 2).resize_(2),
        lambda x: x[:0].sum(),
        lambda x: (x > 0) + (x > -1),
        lambda x: x.long() ** 3,
    ],
)
def test_what_cannot_be_compiled_is_refused(function):
    with pytest.raises(Untraceable):
        CompiledFunction(lambda _, x: [function(x)], [torch.ones(3)])


@pytest.mark.parametrize("other", [torch.ones(1, 3, dtype=torch.uint8), torch.ones(1, 2)])
def test_a_compiled_function_refuses_another_type_or_shape(other):
    program = CompiledFunction(lambda _, x: [x * 2], [torch.ones(3)])
    with pytest.raises(ValueError, match=r"compiled for torch.float32 \[3\]"):
        program([other], [torch.empty(1, 3)])


def test_compiled_episodes_score_a_second_data_set_of_another_size():
    """Its pictures arrive resized as real numbers, after a validation on bytes."""

    def classes(side, splits):
        pictures = torch.from_numpy(drawings(side=side)).flatten(0, 1)[:, None]
        return Classes.of(pictures, torch.arange(30).repeat_interleave(12), splits)

    own, other = classes(12, {}), classes(15, dict.fromkeys(range(30), "test"))
    specs = (document({"type": "scratch"}, compile=on, precision="float32") for on in (True, False))
    (found,), (expected,) = (meta_train(spec, own, test_classes=other) for spec in specs)
    assert "validation_loss" in found.metrics
    assert found.metrics == pytest.approx(expected.metrics, rel=1e-3)


def test_the_compiled_layers_refuse_pictures_that_are_not_square():
    with pytest.raises(NotImplementedError, match="square"):
        CompiledPictures(torch.ones(1, 2, 1, 12, 11), 2, 0.0)


@pytest.mark.parametrize(("counts", "compiles"), [(False, True), (True, False)])
def test_a_users_method_is_compiled_on_request_unless_it_then_differs(
    monkeypatch, counts, compiles
):
    """A counter changes without the trace's knowledge, and so must fail the check."""
    calls = itertools.count()

    class Stepping(MetaLearner):
        def adapt(self, net, state, support):
            phi = state["phi"]
            y = support.y + 9 * next(calls) if counts else support.y
            return phi - 0.01 * net.gradient(phi, support.x, y)

    def run(on):
        spec = parse_spec(waves({"type": "maml"}, compile=on))
        method = Stepping(type="stepping", label="own", meta_iterations=4, meta_batch=3)
        return gathered(execute(spec.model_copy(update={"methods": [method]})))

    monkeypatch.setattr(replay, "_compiled_by_torch", lambda *_: 1 / 0)
    (curves, outcomes), (expected, _) = run(True), run(False)
    assert outcomes["own", 0].resolved.get("compile", True) is compiles
    key = "own", 0, "train_loss"
    if compiles:
        np.testing.assert_allclose(curves[key], expected[key], rtol=1e-4)


@pytest.mark.parametrize(("iterations", "compiles"), [(4, False), (50, True)])
def test_only_a_run_that_gains_by_it_is_compiled(iterations, compiles):
    spec = waves({"type": "anil"}, iterations=iterations, evaluate={"every": 50})
    (outcome,) = gathered(execute(parse_spec(spec)))[1].values()
    assert outcome.resolved["compile"] is compiles


@pytest.mark.parametrize("change", [None, "hook", "subclass", "dropout", "size"])
def test_a_users_module_is_compiled_unasked_only_if_it_is_of_ordinary_layers(monkeypatch, change):
    class Mine(nn.Tanh):
        pass

    def run(on):
        torch.manual_seed(0)
        last = {"subclass": Mine(), "dropout": nn.Dropout(0)}.get(change, nn.Tanh())
        block = nn.Conv2d(1, 2, 3, bias=False), nn.BatchNorm2d(2), nn.MaxPool2d(2), nn.Flatten()
        layers = *block, nn.Linear(50, 8), nn.LayerNorm(8), last, nn.Linear(8, 3)
        if change == "hook":
            last.register_forward_hook(lambda *_: None)
        method = {"type": "maml", "inner_steps": 1, "inner_lr": 0.01}
        spec = document(method, iterations=3, compile=on, evaluate={"validation_episodes": 0})
        return meta_train(spec, classes, nn.Sequential(*layers))[0].curves["train_loss"]

    def watched(self, *given):
        calls.append(None)
        return call(self, *given)

    classes = Classes.of(drawings().reshape(-1, 1, 12, 12), np.arange(30).repeat(12))
    calls, call = [], CompiledFunction.__call__
    monkeypatch.setattr(CompiledFunction, "__call__", watched)
    monkeypatch.setattr(replay, "COMPILED_FROM", 3)
    if change == "size":
        monkeypatch.setattr("ftml.fewshot.functional.CPU_FLOATS", 5_000)
    found = run("auto")
    assert bool(calls) == (change is None)
    np.testing.assert_allclose(found, run(False), rtol=1e-4)
