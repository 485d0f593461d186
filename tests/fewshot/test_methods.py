"""Each method, in each way that it can run, against its oracle on the same episodes in float64."""

import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn

from ftml.fewshot import adam, weights
from ftml.fewshot.episodes import PADDING, Episodes, scaled
from ftml.fewshot.evaluation import EpisodeSums
from ftml.fewshot.fast.convnet import ConvNet
from ftml.fewshot.fast.net import FastNet
from ftml.fewshot.functional import Mode, Net
from ftml.fewshot.library import Classes
from ftml.fewshot.plan import make_plan
from ftml.fewshot.seed_group import SeedGroup
from ftml.fewshot.sources import open_data
from ftml.fewshot.sources.pictures import Pictures
from ftml.specs import parse_spec
from tests.fewshot import oracles
from tests.fewshot.samples import document, drawings, flat, holding, plain_network, waves

CLASSES = Classes.of(drawings(classes=16, each=6).reshape(-1, 1, 12, 12), np.arange(16).repeat(6))
CPU = torch.device("cpu")
STEPS = {"train_shots": 4, "inner_batch": 5}
CASES = {
    "scratch": {"type": "scratch", "inner_lr": 0.01},
    "reptile": {"type": "reptile", "meta_batch": 1, "inner_lr": 0.01, "meta_lr_final": 0.2} | STEPS,
    "reptile-sgd": {"type": "reptile", "optimiser": "sgd", "penalty_eta": 0.05} | STEPS,
    "aruba": {"type": "aruba", "inner_lr": 0.002, "zeta": 2.0} | STEPS,
    "fmrl": {"type": "fmrl", "guess": 0.05, "memory": 4} | STEPS,
    "fmrl-paper": {"type": "fmrl", "guess": 0.01, "lipschitz": 10.0, "memory": None} | STEPS,
    "maml": {"type": "maml", "inner_lr": 0.05},
    "maml-penalty": {"type": "maml", "inner_lr": 0.05, "penalty_eta": 0.7, "meta_lr_final": 0.0},
    "maml-first-order": {"type": "maml", "inner_lr": 0.05, "first_order": True},
    "anil": {"type": "anil"},
    "meta_sgd": {"type": "meta_sgd", "inner_lr": 0.05, "meta_lr": 0.01},
    "protonet": {"type": "protonet", "train_ways": 5},
    "finetune": {"type": "finetune", "train_batch": 6},
}
WAYS = [("strided", Mode.FAST), ("pooled", Mode.BATCHED), ("mlp", Mode.BATCHED)]
WAYS += [("strided", "compiled"), ("mlp", "compiled")]
EVERY = [(case, *way) for case in CASES for way in WAYS if (case, way[0]) != ("protonet", "mlp")]
EVERY += [(case, "strided", Mode.IN_TURN) for case in ("aruba", "maml", "anil")]
EVERY += [("meta_sgd", "pooled", Mode.FAST), ("protonet", "pooled", "compiled")]


def group_of(settings, network, seeds=(4,), device=CPU, **more):
    more = {"precision": "float64", "iterations": 3} | more
    if network == "mlp":
        spec = parse_spec(waves(settings, **more))
        return SeedGroup(make_plan(spec, open_data(spec, None), 0), seeds, device)
    spec = parse_spec(document(settings, network={"type": network, "filters": 4}, **more))
    return SeedGroup(make_plan(spec, Pictures(spec, CLASSES.pictures()), 0), seeds, device)


def oracle_of(group):
    net, plan = group.nets[0], group.plan
    if isinstance(net, FastNet):
        module = plain_network(net.kernels.architecture, 3, 4)
    else:
        layers = nn.Linear(1, 8), nn.ReLU(), nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 1)
        module = nn.Sequential(*layers)
    kind = type("Oracle", (oracles.ORACLES[plan.method.type],), {"classes": net.classes})
    return kind(holding(module, net.first), plan.method)


def tasks_of(episodes):
    real = episodes._replace(
        x=scaled(episodes.x, torch.float64), query_x=scaled(episodes.query_x, torch.float64)
    )
    return [real.at((0, task)) for task in range(episodes.x.shape[1])]


def named(group, key):
    return flat(group.nets[0].layout.split(group.state[key][0]).values())


def trained(group, oracle, iterations, done=0):
    """The group takes the iterations in one call."""
    count, source = group.plan.schedule.meta_batch, group.plan.sources["train"]
    drawn = [source.draw([4], [done + n], count, group.place) for n in range(iterations)]
    for number, episodes in enumerate(drawn, done):
        oracle.train(tasks_of(episodes), number)
    episodes = Episodes(*(torch.stack(parts, 1) for parts in zip(*drawn, strict=True)))
    group.state = group.trainer.steps(group.state, episodes, done).state


def assert_near(found, expected, tolerance=1e-8):
    assert (found - expected).norm() <= tolerance * expected.norm()


@pytest.mark.parametrize(("case", "network", "mode"), EVERY)
def test_a_method_trains_and_predicts_as_its_oracle(monkeypatch, case, network, mode):
    # Three tasks then come in unequal parts, and a standard network takes the fused Adam.
    for kind in (Net, FastNet):
        monkeypatch.setattr(kind, "width", lambda net, _: 1 if net.mode == Mode.IN_TURN else 2)
    for module in (adam, weights):
        monkeypatch.setattr(module, "FUSED_FROM", 200)
    compiled = mode == "compiled"
    group = group_of(CASES[case], network, compile=compiled)
    plan, oracle = group.plan, oracle_of(group)
    if not compiled:
        group.trainer.mode = group.nets[0].mode = mode
    first = oracles.vector(oracle.module)
    if plan.schedule.iterations:
        trained(group, oracle, 1)
        if "_first/phi" in group.state:
            parameters = list(oracle.module.parameters())
            gradient = flat(torch.zeros_like(p) if p.grad is None else p.grad for p in parameters)
            assert_near(10 * named(group, "_first/phi"), gradient, 1e-10)
        if case == "meta_sgd":
            assert_near(10 * named(group, "_first/rate"), flat(r.grad for r in oracle.rates), 1e-10)
        trained(group, oracle, 2, done=1)
        assert bool(group.trainer._native) == compiled
        assert_near(named(group, "phi") - first, oracles.vector(oracle.module) - first, 1e-6)
    if case == "fmrl-paper":
        assert group.state["guess/"].item() == pytest.approx(oracle.guess)
        assert oracle.guess > 0.01

    if plan.method.training_statistics and network != "mlp":
        shape = plan.schedule.training
        drawn = plan.sources["train"].draw(
            [4], [0], -(-256 // (shape.ways * shape.shots)), group.place
        )
        oracles.fix_statistics(oracle.module, drawn.x.flatten(0, 2)[:256].double() / 255)
    episodes = plan.sources["test"].draw([4], range(3), 1, group.place)
    episodes = episodes._replace(
        query_x=episodes.query_x[:, :, :3], query_y=episodes.query_y[:, :, :3]
    )
    solved = [(task, oracle.solve(task)) for task in tasks_of(episodes)]
    for transductive in (False, True):
        found = group.learned(0).outputs(episodes.at(0), plan.held_at_test, transductive, 0)
        for outputs, (task, predict) in zip(found, solved, strict=True):
            alone = [predict(torch.cat([task.x, query[None]]))[-1] for query in task.query_x]
            expected = predict(task.query_x) if transductive else torch.stack(alone)
            if network != "mlp":
                outputs, expected = outputs.log_softmax(1), expected.log_softmax(1)
            assert_near(outputs, expected.detach(), 1e-6)


def test_reptiles_tasks_side_by_side_leave_the_moment_that_tasks_in_turn_would():
    group = group_of({"type": "reptile", "inner_lr": 1e-12} | STEPS, "strided")
    trained(group, oracle := oracle_of(group), 3)
    expected = oracle.adam.state[oracle.theta]["exp_avg_sq"]
    torch.testing.assert_close(named(group, "moment"), expected, rtol=3e-3, atol=1e-12)


@pytest.mark.parametrize("network", ["strided", "mlp"])
@pytest.mark.parametrize("case", ["reptile", "aruba", "fmrl", "meta_sgd", "anil", "finetune"])
def test_seeds_side_by_side_learn_what_each_does_alone(case, network):
    group = group_of(CASES[case], network, seeds=[4, 9])
    trainer, count = group.trainer, group.plan.schedule.meta_batch
    episodes = group.plan.sources["train"].draw([4, 9], [0], count, group.place)
    given = trainer.mode, group.state, episodes, 0
    torch.testing.assert_close(trainer._together(*given), trainer._in_turn(*given))


@pytest.mark.parametrize(
    "case", ["reptile", "aruba", "fmrl", "maml", "anil", "protonet", "finetune"]
)
def test_an_iteration_stays_on_its_device_and_reads_no_number(case):
    """As a CUDA graph needs. Torch's `meta` device has no numbers, and mixes with no other."""
    group = group_of(CASES[case], "strided", seeds=[4, 9], precision="float32")
    trainer, plan, meta = group.trainer, group.plan, torch.device("meta")
    episodes = plan.sources["train"].draw([4, 9], [0], plan.schedule.meta_batch, group.place)
    state, _ = trainer.step(group.state, episodes, 0)
    net = trainer.nets[0]
    net.module.to(meta)
    net.device, net.kernels = meta, ConvNet(net.kernels.architecture, torch.float32, meta)
    given = (
        {name: value.to(meta) for name, value in state.items()},
        type(episodes)(*(part.to(meta) for part in episodes)),
    )
    step = torch.func.vmap(trainer._update(net, Mode.FAST), in_dims=(0, 0, None))
    after, curves = step(*given, torch.ones((), dtype=torch.float64, device=meta))
    assert {value.device for value in (*after.values(), *curves.values())} == {meta}
    assert {n: v.dtype for n, v in after.items()} == {n: v.dtype for n, v in state.items()}


@pytest.mark.parametrize("beta1", [0.0, 0.9])
def test_the_fused_adam_of_a_gpu_takes_the_step_of_the_cpus(beta1):
    tensors = torch.rand(4, 2, 5_000, generator=torch.Generator().manual_seed(0))
    given = *tensors, *torch.tensor([[3.0] * 2, [0.1] * 2], dtype=torch.float64)
    torch.testing.assert_close(adam._on_gpu(beta1, *given), adam._on_cpu(beta1, *given))


def test_the_interval_over_episodes_is_students():
    rng = torch.Generator().manual_seed(0)
    logits, labels = torch.randn(9, 6, 3, generator=rng), torch.randint(3, (9, 6), generator=rng)
    score = EpisodeSums().adding(logits[:4], labels[:4]).adding(logits[4:], labels[4:])
    right = (logits.argmax(2) == labels).double().mean(1).numpy()
    low, high = stats.t.interval(0.95, 8, right.mean(), stats.sem(right))
    assert (score.mean, score.interval) == pytest.approx((right.mean(), (high - low) / 2))
    loss = nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten())
    assert score.loss / score.n == pytest.approx(loss.item())
    assert EpisodeSums().adding(logits[:1], labels[:1]).interval is None


def test_padding_is_not_scored():
    outputs = torch.tensor([[1.0, 2.0], [3.0, torch.nan]])[..., None]
    score = EpisodeSums().adding(outputs, torch.tensor([[0.0, 0.0], [0.0, PADDING]]))
    assert (score.mean, score.n) == (14 / 3, 3)
