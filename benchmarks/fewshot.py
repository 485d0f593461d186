"""Few-shot training and evaluation on Omniglot, beside PyTorch, `higher` and warm JAX.

A time is of a whole run, divided by its seeds and by its meta-iterations or test episodes.
Every side has one core, or the GPU. A peer starts from ftml's weights, and is handed the pictures
of ftml's episodes, whose drawing only ftml pays for. Their losses are checked to agree.
"""

import functools
import operator
import os
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import psutil
import torch
from safetensors.torch import load_file

from benchmarks import fewshot_jax, fewshot_torch
from benchmarks.harness import DEVICE, Measurement, real_data, report, timed
from ftml.data.datasets import ingest
from ftml.data.images_index import read_index
from ftml.engine import execute
from ftml.fewshot.episodes import Bank, Source, Stream
from ftml.fewshot.networks.convnet import ConvNet
from ftml.fewshot.plan import make_plan
from ftml.specs import parse_spec
from tests.servers import start_server

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
jax.config.update("jax_platforms", DEVICE)

GPU = DEVICE != "cpu"
TOLERANCE = 0.05
# Training amplifies rounding: in one seed's 1,000 iterations, JAX's own two types give MAML losses
# 7% apart. So such a run's late gap is printed, and only its early one must be in tolerance.
EARLY, DRIFTED = 100, 1000
# PyTorch takes seeds and tasks in turn, at a steady pace. So it runs one seed, and at most so far.
TORCH_COUNT = 6 if GPU else 1000


@dataclass(frozen=True)
class Case:
    """`counts` are meta-iterations, or for `scratch` test episodes, on a CPU and on a GPU."""

    name: str
    method: dict
    counts: tuple[int, int]
    seeds: int = 1
    data: dict = field(default_factory=dict)
    network: dict = field(default_factory=dict)
    in_float32: bool = False

    @property
    def count(self):
        return self.counts[GPU]

    @property
    def torch_products(self):
        return [None, "float32", "bfloat16"] if self.in_float32 else ["float32", "bfloat16"]


REPTILE, MAML = {"type": "reptile", "meta_lr_final": 1.0}, {"type": "maml"}
SCRATCH, FIVE_SHOT = {"type": "scratch"}, {"shots": 5}
CASES = [
    Case("Reptile", REPTILE, (80, 1000), in_float32=True),
    Case("MAML", MAML, (16, 1000), in_float32=True),
    Case("Evaluation, 5-shot", SCRATCH, (20, 300), data=FIVE_SHOT),
    Case("First-order MAML", MAML | {"first_order": True}, (16, 1000)),
    Case("`aruba`", {"type": "aruba", "meta_lr_final": 1.0}, (40, 1000)),
    Case("`fmrl`", {"type": "fmrl"}, (40, 1000)),
    Case("Reptile, 20-way, `pooled`", REPTILE, (16, 1000), 1, {"ways": 20}, {"type": "pooled"}),
]
if GPU:
    CASES += [
        Case("Reptile, 16 seeds", REPTILE, (0, 300), 16),
        Case("MAML, 16 seeds", MAML, (0, 200), 16),
        Case("Evaluation, 5-shot, 16 seeds", SCRATCH, (0, 50), 16, FIVE_SHOT),
    ]


class Timing(NamedTuple):
    """Seconds for one seed's iteration or episode, and the losses, `[seeds, count]`."""

    seconds: float
    losses: np.ndarray
    note: str = ""


class Contest:
    def __init__(self, case, dataset):
        self.case, self.dataset = case, dataset
        self.trains = case.method["type"] != "scratch"
        self.first_order = "first_order" in case.method
        index = read_index(dataset)
        spec = parse_spec(self.document())
        plan = make_plan(spec, index)
        (self.course,) = plan.courses
        self.build = functools.partial(spec.network.build, plan.inputs, spec.data.ways)
        architecture = spec.network.architecture(plan.inputs, spec.data.ways)
        self.network = ConvNet(architecture, torch.float32, torch.device("cpu"))
        pictures = load_file(dataset)["pictures"].to(DEVICE)
        self.bank = Bank(pictures, np.array(index.counts), torch.float32)

    def document(self, count=None, **settings):
        case, count = self.case, count or self.case.count
        method = case.method | ({"meta_iterations": count} if self.trains else {})
        test = {"episodes": 1, "steps": 0} if self.trains else {"episodes": count, "batch": 10}
        return settings | {
            "kind": "fewshot",
            "data": {"dataset": "omniglot"} | case.data,
            "network": case.network,
            "methods": [method],
            "seeds": case.seeds,
            "evaluate": test | {"validation_episodes": 0},
            "device": DEVICE,
        }

    def ours(self, count=None, **settings):
        """A whole run. An evaluation reports only its mean loss, so each episode has that."""
        spec = parse_spec(self.document(count, **settings))
        losses, resident = [[] for _ in spec.seeds], []

        def run():
            for progress in execute(spec, self.dataset, DEVICE):
                if progress.fraction >= 0.2:
                    resident.append(psutil.Process().memory_info().rss)
                for chunk in progress.curves:
                    if chunk.metric == "train_loss":
                        losses[chunk.seeds[0]] += chunk.values[0].tolist()
                for end in [] if self.trains else progress.outcomes:
                    losses[end.seed] += [end.metrics["test_loss"]] * spec.evaluate.episodes

        seconds, _ = timed(run)
        note = f"memory {(resident[-1] - resident[0]) / 1e6:+.0f} MB after the first fifth"
        return Timing(seconds / np.size(losses), np.array(losses), note)

    def over_http(self, server):
        server.run(self.document(2))
        seconds, experiment = timed(lambda: server.run(self.document()))
        (curve,) = server.items(f"/v1/experiments/{experiment}/curves", metric="train_loss")
        return Timing(seconds / self.case.count, np.array([curve["mean"]]), "submit to results")

    def batches(self, seed, count):
        """What a peer's method reads: pairs of pictures and labels, `[count, ...]`."""
        course, tasks = self.course, self.course.schedule.meta_batch or 1
        split, stream = ("train", Stream.TRAIN) if self.trains else ("test", Stream.TEST)
        shape, classes = course.schedule.training or course.testing, np.array(course.classes[split])
        source = Source(self.bank, classes, shape, stream, rotations=self.trains)
        drawn = source.draw([seed], range(count), tasks)

        def pair(examples):
            axes = (count, tasks) if self.trains else (count,)
            labels = examples.labels.reshape(*axes, *examples.shape[2:])
            return source.fetch(examples).view(*labels.shape, *self.bank.inputs.shape[1:]), labels

        if not self.trains:
            return pair(drawn.batches), pair(drawn.support), pair(drawn.queries)
        return (pair(drawn.support), pair(drawn.queries)) if shape.queries else pair(drawn.batches)

    def weights(self, seed):
        return self.network.export(self.network.initial(seed).float())

    def method_of(self, peer):
        method = getattr(peer, self.case.method["type"])
        return functools.partial(method, first_order=True) if self.first_order else method

    def in_torch(self, products):
        count = min(self.case.count, TORCH_COUNT)
        data = self.batches(0, count)
        steps = [jax.tree.map(operator.itemgetter(step), data) for step in range(count)]

        def run(steps):
            module = self.build().to(DEVICE)
            module.load_state_dict(self.weights(0))
            if products:
                module.to(memory_format=torch.channels_last)
            return torch.stack([*self.method_of(fewshot_torch)(module, steps, products)]).cpu()

        run(steps[:1])
        seconds, losses = timed(lambda: run(steps))
        return Timing(seconds / count, losses.numpy()[None])

    def in_jax(self, pool):
        """Programs by name, which compile in the pool."""

        def stacked(*tensors):
            return jax.device_put(torch.stack(tensors).cpu().numpy())

        def small(tensor):
            return tensor.mul(255).round().byte() if tensor.is_floating_point() else tensor.int()

        seeds, count = range(self.case.seeds), self.case.count
        phi = jax.tree.map(stacked, *map(self.weights, seeds))
        data = jax.tree.map(stacked, *(jax.tree.map(small, self.batches(s, count)) for s in seeds))
        pooled = self.network.architecture.type == "pooled"
        # XLA emulates bfloat16 on a CPU, and there a grouped convolution is ten times as slow.
        tunings = {"JAX, float32": ("float32", True)}
        if GPU:
            tunings = {"JAX, TF32": ("float32", True), "JAX, bfloat16": ("bfloat16", True)}
            tunings |= {"JAX, cuDNN, bfloat16": ("bfloat16", False)} if pooled else {}
        build = functools.partial(pool.submit, fewshot_jax.compiled, self.method_of(fewshot_jax))
        return {
            name: build(fewshot_jax.Network(pooled, *tuning), phi, data)
            for name, tuning in tunings.items()
        }

    def peers(self, programs):
        timings = {}
        for name, program in programs.items():
            # On a GPU, the first call also loads kernels and records graphs.
            runs = [timed(program.result()) for _ in range(1 + GPU)]
            seconds, losses = runs[-1]
            timings[name] = Timing(seconds / losses.size, losses)
        library = "`higher`" if self.case.method["type"] == "maml" else "PyTorch"
        for products in self.case.torch_products:
            name = f"tuned {library}, {products}" if products else f"plain {library}, float32"
            timings[name] = self.in_torch(products)
        return timings

    def measurement(self, label, ours, peers):
        """Beside the fastest peer. Training losses are compared early, and over the later half."""
        early, late = [], []
        for name, peer in peers.items():
            seeds, count = peer.losses.shape
            same = ours if self.trains or count == self.case.count else self.ours(count)
            for gaps, end in ((early, min(count, EARLY)), (late, count)):
                part = slice(end // 2, end) if self.trains else slice(count)
                gaps.append(abs(peer.losses[:, part].mean() / same.losses[:seeds, part].mean() - 1))
            gap = early[-1] if seeds == 1 and count >= DRIFTED else max(early[-1], late[-1])
            assert gap < TOLERANCE, f"{label}: {name}'s loss differs by {gap:.1%}"
        best, *others = sorted(peers, key=lambda name: peers[name].seconds)
        notes = [f"{name}: {peers[name].seconds * 1e3:.3g} ms" for name in others]
        notes += [f"losses differ by {max(early):.1%} early and {max(late):.1%} late", ours.note]
        times = ours.seconds * 1e3, peers[best].seconds * 1e3
        return Measurement(label, *times, best, "ms", "; ".join(notes))


def cases() -> Iterator[Measurement]:
    torch.set_num_threads(1)
    if not GPU:
        # JAX and the server's processes would use any core that they find.
        psutil.Process().cpu_affinity(psutil.Process().cpu_affinity()[-1:])
    archives = sorted((real_data() / "omniglot").glob("*.zip"))
    with tempfile.TemporaryDirectory() as folder:
        dataset = Path(folder) / "omniglot.safetensors"
        ingest(archives, dataset)
        contests = [Contest(case, dataset) for case in CASES]
        with ThreadPoolExecutor() as pool:
            programs = [contest.in_jax(pool) for contest in contests]
        peers = {}
        for contest, own in zip(contests, programs, strict=True):
            name = contest.case.name
            peers[name] = contest.peers(own)
            contest.ours(2)
            yield contest.measurement(name, contest.ours(), peers[name])
            if contest.case.in_float32:
                alike = {peer: t for peer, t in peers[name].items() if "bfloat16" not in peer}
                ours = contest.ours(precision="float32")
                yield contest.measurement(f"{name}, float32", ours, alike)
        with start_server(folder) as server:
            server.upload("omniglot", *archives)
            name, ours = CASES[0].name, contests[0].over_http(server)
        yield contests[0].measurement(f"{name}, over HTTP", ours, peers[name])


if __name__ == "__main__":
    report(cases())
