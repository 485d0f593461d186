"""Meta-training on Omniglot beside plain PyTorch: time for a seed-iteration, accuracy and memory.

Each peer starts from the same weights and learns from the same episodes, whose drawing is left out
of its time. One evaluator scores every result on the same test episodes.
"""

import functools
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import higher
import numpy as np
import psutil
import torch
from safetensors.torch import load_file
from torch.nn.functional import cross_entropy

from benchmarks.harness import Measurement, real_data, report
from ftml import tensorfile
from ftml.data.datasets import ReadOptions, ingest
from ftml.data.images_index import read_index
from ftml.engine import execute
from ftml.fewshot.adaptation import Learner, finish
from ftml.fewshot.convnet import ConvNet
from ftml.fewshot.episodes import Bank, Source, Stream
from ftml.fewshot.evaluation import score
from ftml.fewshot.plan import Protocol, make_plan
from ftml.specs import parse_spec

REPTILE = {"type": "reptile", "meta_iterations": 150, "meta_lr_final": 1.0}
MAML = {"type": "maml", "meta_iterations": 60}
TEST_EPISODES = 200


def plain_reptile(module, tasks, tuned=False):
    """Gives Adam's second moment. Tuned: channels-last, fused Adam and bfloat16."""
    if tuned:
        module.to(memory_format=torch.channels_last)
    parameters = list(module.parameters())
    optimiser = torch.optim.Adam(parameters, 0.001, betas=(0.0, 0.999), fused=tuned or None)
    for batches, _, _ in tasks:
        before = [parameter.detach().clone() for parameter in parameters]
        total = [torch.zeros_like(parameter) for parameter in parameters]
        for task in batches:
            for x, y in task:
                optimiser.zero_grad()
                with torch.autocast(x.device.type, torch.bfloat16, enabled=tuned):
                    loss = cross_entropy(module(x), y, reduction="sum")
                loss.backward()
                optimiser.step()
            with torch.no_grad():
                for parameter, old, summed in zip(parameters, before, total, strict=True):
                    summed += parameter
                    parameter.copy_(old)
        with torch.no_grad():
            for parameter, summed in zip(parameters, total, strict=True):
                parameter.copy_(summed / len(batches))
    return {name: optimiser.state[p]["exp_avg_sq"] for name, p in module.named_parameters()}


def higher_maml(module, tasks):
    outer = torch.optim.Adam(module.parameters(), 0.001)
    inner = torch.optim.SGD(module.parameters(), 0.4)
    for _, supports, queries in tasks:
        outer.zero_grad()
        for (x, y), (query_x, query_y) in zip(supports, queries, strict=True):
            with higher.innerloop_ctx(module, inner, copy_initial_weights=False) as (net, descent):
                descent.step(cross_entropy(net(x), y))
                (cross_entropy(net(query_x), query_y) / len(supports)).backward()
        outer.step()


class Contest:
    """One method at its default settings, 5-way 1-shot."""

    def __init__(self, method, dataset, device):
        self.dataset, self.device, self.method = dataset, device, method
        index = read_index(dataset)
        plan = make_plan(self.spec(), index)
        (self.course,) = plan.courses
        self.network = ConvNet(plan.architecture, torch.float32)
        pictures = load_file(dataset)["pictures"].to(device)
        self.bank = Bank(pictures, np.array(index.counts), torch.float32)

    def spec(self, **settings):
        evaluate = {"episodes": 1, "steps": 0, "validation_episodes": 0}
        data = {"dataset": "omniglot"}
        document = {"kind": "fewshot", "data": data, "methods": [self.method], "evaluate": evaluate}
        return parse_spec(document | settings)

    def ours(self, **settings):
        """Seconds for a seed-iteration, seed 0's accuracy, and MB gained after the first fifth."""
        spec, resident, outcomes = self.spec(**settings), [], []
        start = time.perf_counter()
        for progress in execute(spec, self.dataset, self.device):
            if progress.fraction >= 0.2:
                resident.append(psutil.Process().memory_info().rss)
            outcomes += progress.outcomes
        seconds = (time.perf_counter() - start) / self.course.iterations / len(spec.seeds)
        arrays = tensorfile.unpack(outcomes[0].model)[1]
        weights = {name: torch.tensor(array, device=self.device) for name, array in arrays.items()}
        moment = {k.removeprefix("moment/"): v for k, v in weights.items() if "moment/" in k}
        return seconds, self.accuracy(weights, moment), (resident[-1] - resident[0]) / 1e6

    def peer(self, train):
        module = self.network.module().to(self.device)
        module.load_state_dict(self.network.export(self.network.initial(0).float()))
        tasks = [self.tasks(iteration) for iteration in range(self.course.iterations)]
        start = time.perf_counter()
        moment = train(module, tasks)
        next(module.parameters()).sum().item()
        seconds = (time.perf_counter() - start) / len(tasks)
        return seconds, self.accuracy(module.state_dict(), moment)

    def tasks(self, iteration):
        """Each task's batches, support set and queries, as pairs of pictures and labels."""
        classes = np.array(self.course.classes["train"])
        source = Source(self.bank, classes, self.course.training, Stream.TRAIN, rotations=True)
        drawn, count = source.draw([0], [iteration], self.course.meta_batch), self.course.meta_batch

        def pairs(examples):
            return list(zip(source.fetch(examples), examples.labels, strict=True))

        if self.method["type"] == "maml":
            return None, pairs(drawn.support[0, :]), pairs(drawn.queries[0, :])
        return [pairs(drawn.batches[0, task]) for task in range(count)], None, None

    def accuracy(self, weights, moment):
        phi = self.network.flatten(weights)[None]
        learner, steps = Learner(phi, 0.4, averaged=True), 3
        if moment:
            age = self.course.iterations * self.course.meta_batch * self.course.training.steps
            learner, steps = Learner(phi, 0.001, self.network.flatten(moment)[None], age), 15
        classes = np.array(self.course.classes["test"])
        source = Source(self.bank, classes, Protocol(5, 1, 3, steps, 5), Stream.TEST)
        right = sum(
            finish(score(self.network, learner, source, [0], range(first, first + 10), True))[0, 0]
            for first in range(0, TEST_EPISODES, 10)
        )
        return float(right) / TEST_EPISODES


def cases() -> Iterator[Measurement]:
    torch.set_num_threads(1)
    tuned = functools.partial(plain_reptile, tuned=True)
    peers = {
        "Reptile": (REPTILE, {"plain PyTorch": plain_reptile, "tuned PyTorch": tuned}),
        "MAML": (MAML, {"higher": higher_maml}),
    }
    setups = {"cpu": {"1 core": {}, "1 core, float32": {"precision": "float32"}}}
    if torch.cuda.is_available():
        setups["cuda"] = {
            "GPU, 16 seeds": {"seeds": 16},
            "GPU, 16 seeds, CUDA graphs": {"seeds": 16, "cuda_graphs": True},
        }
    with tempfile.TemporaryDirectory() as folder:
        dataset = Path(folder) / "omniglot.safetensors"
        ingest(sorted((real_data() / "omniglot").glob("*.zip")), dataset, ReadOptions())
        for device, variants in setups.items():
            for name, (method, trainers) in peers.items():
                contest = Contest(method, dataset, device)
                ours = {label: contest.ours(**settings) for label, settings in variants.items()}
                theirs = {peer: contest.peer(train) for peer, train in trainers.items()}
                for label, (seconds, accuracy, growth) in ours.items():
                    for peer, (peer_seconds, peer_accuracy) in theirs.items():
                        note = (
                            f"{1 / seconds:.1f} and {1 / peer_seconds:.1f} seed-iterations/s; "
                            f"accuracy {accuracy:.1%} and {peer_accuracy:.1%} after "
                            f"{contest.course.iterations}; memory {growth:+.0f} MB on the way"
                        )
                        case = f"{name} meta-iteration, Omniglot 5-way 1-shot, {label}"
                        yield Measurement(case, seconds * 1e3, peer_seconds * 1e3, peer, "ms", note)


if __name__ == "__main__":
    report(cases())
