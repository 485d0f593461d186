"""Few-shot training and evaluation beside PyTorch, `higher` and warm JAX.

A time is for one seed's meta-iteration or test episode, once warm. Every side has one core, where
the time is the processor's, or the GPU. A peer starts from ftml's weights, and is handed ftml's
episodes, whose drawing only ftml pays for. Their losses are checked to agree.

Arguments select the cases whose names hold one of them.
"""

import functools
import operator
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple

import jax
import numpy as np
import psutil
import torch
from torch import nn

from benchmarks import fewshot_jax, fewshot_torch
from benchmarks.harness import DEVICE, Measurement, real_data, report
from ftml.data.uploads import ingest
from ftml.fewshot import Network
from ftml.fewshot.episodes import scaled
from ftml.fewshot.evaluation import EpisodeSums
from ftml.fewshot.fast.net import FastNet
from ftml.fewshot.functional import Mode
from ftml.fewshot.plan import make_plan
from ftml.fewshot.seed_group import SeedGroup
from ftml.fewshot.sources import open_data
from ftml.specs import parse_spec

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
jax.config.update("jax_platforms", DEVICE)

GPU = DEVICE != "cpu"
BFLOAT16 = GPU or torch.cpu.get_capabilities().get("avx512_bf16", False)
TOLERANCE = 0.05
ROUNDS = 3
HOPELESS = 5
"""A side that is so many times as slow as the best peer is timed only once."""


class Own(Network):
    """A user's module, of which ftml knows nothing."""

    type: Literal["own_convolutional", "own_dense"]

    def build(self, inputs, outputs):
        if self.type == "own_dense":
            layers = nn.Flatten(), nn.Linear(784, 64), nn.LayerNorm(64), nn.GELU()
            return nn.Sequential(*layers, nn.Linear(64, outputs))
        layers = []
        for before in (1, 32, 32):
            layers += [
                nn.Conv2d(before, 32, 3, padding=1),
                nn.GroupNorm(4, 32),
                nn.SiLU(),
                nn.MaxPool2d(2),
            ]
        return nn.Sequential(*layers, nn.Flatten(), nn.Linear(288, outputs))


@dataclass(frozen=True)
class Case:
    """`count` is the meta-iterations of a round, or for `scratch` its test episodes."""

    name: str
    method: dict
    count: int
    network: str = "strided"
    data: dict = field(default_factory=lambda: {"dataset": "omniglot"})
    seeds: int = 1
    settings: dict = field(default_factory=dict)


STEADY = {"meta_lr": 0.001, "meta_lr_final": None}
REPTILE, MAML = {"type": "reptile", "meta_lr_final": 1.0}, {"type": "maml"}
GENTLE_MAML, WAVES = MAML | {"inner_lr": 0.01}, {"sinusoid": {}}
CASES = [
    Case("Reptile", REPTILE, 3),
    Case("MAML", MAML, 2),
    Case("First-order MAML", MAML | {"first_order": True}, 2),
    Case("`aruba`", {"type": "aruba", "meta_lr_final": 1.0}, 3),
    Case("`fmrl`", {"type": "fmrl", "memory": None}, 3),
    Case("`meta_sgd`", {"type": "meta_sgd"}, 2),
    Case("`anil`", {"type": "anil"}, 2),
    Case("`protonet`", {"type": "protonet"} | STEADY, 8, "pooled"),
    Case("`finetune`", {"type": "finetune"} | STEADY, 8),
    Case("Evaluation, 5-shot", {"type": "scratch"}, 5, data={"dataset": "omniglot", "shots": 5}),
    Case("Sinusoid MAML, 1 seed", MAML, 500, "mlp", WAVES),
    Case("Sinusoid MAML, 16 seeds", MAML, 200, "mlp", WAVES, 16),
    Case("Own convolutional module, Reptile", REPTILE, 2, "own_convolutional"),
    Case("Own convolutional module, MAML", GENTLE_MAML | {"meta_batch": 8}, 2, "own_convolutional"),
    Case("Own dense module, Reptile", REPTILE, 8, "own_dense"),
    Case("Own dense module, MAML", GENTLE_MAML, 5, "own_dense"),
]
if GPU:
    CASES += [Case(f"{case.name}, 16 seeds", case.method, 3, seeds=16) for case in CASES[:2]]


class Side(NamedTuple):
    """`run()` computes `units` iterations or episodes in all, and gives seed 0's losses."""

    run: object
    units: int
    prepare: object = lambda: None


class Contest:
    def __init__(self, case, dataset):
        self.case, self.count = case, case.count * (30 if GPU else 1)
        # A peer's `fmrl` passes over its first tasks twice, to measure their gradients.
        self.extra = case.method["type"] == "fmrl"
        self.trains = case.method["type"] != "scratch"
        document = {"kind": "fewshot", "data": case.data, "network": case.network} | case.settings
        evaluate = {"batch": 10, "validation_episodes": 0}
        spec = parse_spec(
            document | {"methods": [case.method], "seeds": case.seeds, "evaluate": evaluate}
        )
        self.plan = make_plan(spec, open_data(spec, dataset), 0)
        self.group = SeedGroup(self.plan, spec.seeds, torch.device(DEVICE))

    def ours(self, mode):
        plan = self.plan
        if mode != self.group.nets[0].mode:
            plan = replace(plan, spec=plan.spec.model_copy(update={"compile": False}))
        group = SeedGroup(plan, self.group.seeds, torch.device(DEVICE))
        group.trainer.mode, first = mode, group.state
        for net in group.nets:
            net.mode = mode

        def prepare():
            """The first iteration sets up the state, and is like no later one."""
            group.state, group.position.iteration = first, 0
            if self.trains:
                group._train(1)

        def run(count=self.count + self.trains):
            if not self.trains:
                test = self.plan.sources["test"].draw([0], range(count), 1, group.place).at(0)
                outputs = group.learned(0).outputs(test, self.plan.held_at_test, False, 0)
                score = EpisodeSums().adding(outputs, test.query_y)
                return [score.loss / score.n]
            while group.position.iteration < count:
                group._train(count - group.position.iteration)
            return next(c for c in group.take_curves() if c.metric == "train_loss").values[0]

        prepare()
        run(2)
        group.take_curves()
        return Side(run, self.count * self.case.seeds, prepare)

    def batches(self, seed):
        """What a peer's method reads: pairs of inputs and targets, `[count, tasks, ...]`."""
        source, tasks = (
            self.plan.sources["train" if self.trains else "test"],
            self.plan.schedule.meta_batch,
        )
        drawn = source.draw([seed], range(self.count), tasks or 1, self.group.place).at(0)
        rows = torch.arange(len(drawn.x), device=DEVICE)[:, None, None], drawn.order
        steps, support = (drawn.x[rows], drawn.y[rows]), (drawn.x, drawn.y)
        queries = drawn.query_x, drawn.query_y
        if not self.trains:
            return steps, support, queries
        if self.case.method["type"] == "finetune":
            found = drawn.x, drawn.classes.gather(1, drawn.y)
        else:
            found = (support, queries) if source.protocol.queries else steps
        return jax.tree.map(lambda part: part.unflatten(0, (self.count, tasks)), found)

    def method_of(self, peer, name=None):
        settings = {"first_order": True} if "first_order" in self.case.method else {}
        if peer is fewshot_torch and self.case.method["type"] == "maml":
            settings["rate"] = self.plan.method.inner_lr
        return functools.partial(getattr(peer, name or self.case.method["type"]), **settings)

    def in_torch(self, products, name=None):
        """It takes seeds in turn, at a steady pace, so it runs one."""
        data = jax.tree.map(lambda part: scaled(part, torch.float32), self.batches(0))
        count = min(self.count, 8)
        steps = [jax.tree.map(operator.itemgetter(step), data) for step in range(count)]
        module = self.plan.spec.network.build(self.plan.data.inputs, self.plan.data.outputs)
        module.to(
            DEVICE, memory_format=torch.channels_last if products else torch.contiguous_format
        )

        def run(steps=steps):
            module.load_state_dict(self.group.nets[0].first)
            return torch.stack(
                [*self.method_of(fewshot_torch, name)(module, steps, products)]
            ).tolist()

        run(steps[:1])
        return Side(run, count + self.extra)

    def in_jax(self, network):
        def stacked(*tensors):
            joined = torch.stack(tensors).cpu()
            return jax.device_put((joined.int() if joined.dtype == torch.int64 else joined).numpy())

        phi = jax.tree.map(stacked, *(dict(net.first) for net in self.group.nets))
        data = jax.tree.map(stacked, *map(self.batches, self.group.seeds))
        program = fewshot_jax.compiled(self.method_of(fewshot_jax), network, phi, data)
        program()
        return Side(lambda: program()[0], (self.count + self.extra) * self.case.seeds)

    def peers(self):
        case, sides = self.case, {}
        maml = case.method["type"] == "maml"
        functional = "functional_maml" if maml and "first_order" not in case.method else None
        if case.network.startswith("own"):
            return {"plain PyTorch": self.in_torch(None, functional)}
        for products in (
            ["float32", "bfloat16"] if BFLOAT16 and case.network != "mlp" else ["float32"]
        ):
            if maml:
                sides[f"`higher`, {products}"] = self.in_torch(products)
            if functional or not maml:
                sides[f"tuned PyTorch, {products}"] = self.in_torch(products, functional)
        if case.network == "mlp":
            return sides | {"JAX": self.in_jax(fewshot_jax.Perceptron())}
        # XLA emulates bfloat16 on a CPU, and there a grouped convolution is ten times as slow.
        patches = case.method["type"] not in ("protonet", "finetune", "anil")
        for products in ["float32", "bfloat16"] if GPU else ["float32"]:
            network = fewshot_jax.Network(case.network == "pooled", products, patches)
            sides[f"JAX, {products}"] = self.in_jax(network)
        return sides

    def measurement(self):
        """The sides take turns, so that a machine's changing pace falls on all alike."""
        net, clock = self.group.nets[0], time.perf_counter if GPU else time.process_time
        peers, own = self.peers(), {"ftml": self.ours(net.mode)}
        if isinstance(net, FastNet):
            own["ftml's general path"] = self.ours(Mode.BATCHED)
        times, losses = {name: [] for name in own | peers}, {}
        for _ in range(ROUNDS):
            for name, side in (own | peers).items():
                if times[name] and times[name][0] > HOPELESS * min(times[n][0] for n in peers):
                    continue
                side.prepare()
                start, losses[name] = clock(), side.run()
                times[name].append(1e3 * (clock() - start) / side.units)
        for name, found in losses.items():
            count = min(len(found), self.count, 8) if self.trains else None
            gap = abs(np.mean(found[:count]) / np.mean(losses["ftml"][:count]) - 1)
            assert gap < TOLERANCE, f"{self.case.name}: {name}'s loss differs by {gap:.1%}"
        times = {name: statistics.median(own) for name, own in times.items()}
        ours, best = times.pop("ftml"), min(peers, key=times.get)
        notes = [f"{name}: {value:.3g} ms" for name, value in times.items() if name != best]
        return Measurement(self.case.name, ours, times[best], best, "ms", "; ".join(notes))


def cases(wanted=("",)) -> Iterator[Measurement]:
    torch.set_num_threads(1)
    torch.empty(31 * 2**20, dtype=torch.uint8)  # As the engine does, for the allocator's sake.
    if not GPU:
        # JAX would use any core that it finds.
        psutil.Process().cpu_affinity(psutil.Process().cpu_affinity()[-1:])
    with tempfile.TemporaryDirectory() as folder:
        dataset = Path(folder) / "omniglot.safetensors"
        chosen = [case for case in CASES if any(word in case.name for word in wanted)]
        if any("dataset" in case.data for case in chosen):
            ingest(sorted((real_data() / "omniglot").glob("*.zip")), dataset)
        for case in chosen:
            yield Contest(case, dataset).measurement()


if __name__ == "__main__":
    report(cases(sys.argv[1:] or [""]))
