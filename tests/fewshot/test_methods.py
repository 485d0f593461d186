"""Each method's steps, against a plain PyTorch loop over the same episodes, in float64."""

import math

import numpy as np
import pytest
import torch
from torch.nn import functional

from ftml.fewshot.descent import BatchedTrainer
from ftml.fewshot.episodes import Bank, Protocol, Source, Stream
from ftml.fewshot.evaluation import score
from ftml.fewshot.networks.convnet import ConvNet
from ftml.fewshot.networks.convolutional import Architecture
from ftml.fewshot.steps import finish
from tests.fewshot.samples import drawings, flat, plain_network, small_spec

PICTURES = torch.from_numpy(drawings(classes=8, each=6)).flatten(0, 1)[:, None]
BANK = Bank(PICTURES, np.full(8, 6), torch.float64)
SEEDS = [4, 9]


class NarrowNet(ConvNet):
    """Splits a meta-batch of three into unequal chunks."""

    def width(self, inputs):
        return 2 * len(SEEDS)


def prepared(settings, protocol, kind="strided"):
    network = NarrowNet(Architecture(kind, 4, 1, 12, 3), torch.float64, torch.device("cpu"))
    phi = torch.stack([network.initial(seed) for seed in SEEDS])
    trainer = BatchedTrainer(small_spec(settings).methods[0], network, phi)
    return trainer, trainer.initial(), Source(BANK, np.arange(8), protocol, Stream.TRAIN)


def trained(settings, iterations=3):
    """The engine's last state, and each seed's batches as [iteration][task][step] = (x, y)."""
    trainer, state, source = prepared(settings, Protocol(3, 4, 0, 2, 5))
    first, batches = state["phi"], [[] for _ in SEEDS]
    for done in range(iterations):
        episodes = source.draw(SEEDS, [done], trainer.method.meta_batch)
        state, _ = finish(trainer.step(state, done, episodes, source.fetch))
        for row, own in enumerate(batches):
            rows, labels = episodes.batches.rows[row], episodes.batches.labels[row]
            tasks = zip(PICTURES[rows].double() / 255, labels, strict=True)
            own.append([list(zip(x, y, strict=True)) for x, y in tasks])
    return trainer.network, first, state, batches


def gradient_at(network, theta, x, y):
    plain = plain_network(network, theta)
    loss = functional.cross_entropy(plain(x), y, reduction="sum")
    return flat(network, torch.autograd.grad(loss, list(plain.parameters())))


def descended(network, phi, task, rate, eta=None):
    theta, gradients = phi, []
    for x, y in task:
        gradients.append(gradient_at(network, theta, x, y) + ((theta - phi) / eta if eta else 0))
        theta = theta - rate * gradients[-1]
    return theta, torch.stack(gradients)


def test_reptile_is_the_original_loop_when_tasks_come_one_at_a_time():
    settings = {"type": "reptile", "meta_batch": 1, "inner_lr": 0.01, "meta_lr_final": 0.2}
    network, first, state, batches = trained(settings)
    for row, iterations in enumerate(batches):
        plain = plain_network(network, first[row])
        optimiser = torch.optim.Adam(plain.parameters(), 0.01, betas=(0.0, 0.999))
        for done, (task,) in enumerate(iterations):
            before = [parameter.detach().clone() for parameter in plain.parameters()]
            for x, y in task:
                optimiser.zero_grad()
                functional.cross_entropy(plain(x), y, reduction="sum").backward()
                optimiser.step()
            for parameter, old in zip(plain.parameters(), before, strict=True):
                parameter.data = old + (1 - 0.8 * done / 4) * (parameter.data - old)
        torch.testing.assert_close(state["phi"][row], flat(network, plain.parameters()))


def test_tasks_side_by_side_leave_the_moment_that_tasks_in_turn_would():
    network, first, state, batches = trained({"type": "reptile", "inner_lr": 1e-12})
    moment = torch.zeros_like(first[0])
    for tasks in batches[0]:
        for x, y in (batch for task in tasks for batch in task):
            moment = 0.999 * moment + 0.001 * gradient_at(network, first[0], x, y) ** 2
    torch.testing.assert_close(state["moment"][0], moment, rtol=3e-3, atol=1e-12)


@pytest.mark.parametrize("eta", [None, 0.05])
def test_reptile_averages_last_iterates_with_or_without_the_penalty(eta):
    settings = {"type": "reptile", "optimiser": "sgd", "inner_lr": 0.01, "penalty_eta": eta}
    network, first, state, batches = trained(settings)
    for row, phi in enumerate(first):
        for done, tasks in enumerate(batches[row]):
            mean = sum(descended(network, phi, task, 0.01, eta)[0] for task in tasks) / 3
            phi = phi + (1 - done / 4) * (mean - phi)
        torch.testing.assert_close(state["phi"][row], phi)


def test_fmrl_is_the_last_iterate_algorithm():
    settings = {"type": "fmrl", "meta_batch": 1, "guess": 0.01, "lipschitz": 30.0}
    network, first, state, batches = trained(settings, iterations=6)
    for row, phi in enumerate(first):
        guess, targets = 0.01, []
        for (task,) in batches[row]:
            targets.append(descended(network, phi, task, guess / (30 * math.sqrt(2)))[0])
            guess *= 2 if (targets[-1] - phi).norm() > guess else 1
            phi = sum(targets) / len(targets)
        torch.testing.assert_close(state["phi"][row], phi)
        assert state["guess"][row].item() == pytest.approx(guess)
    assert 0.01 < state["guess"].max() < 0.01 * 2**6


def test_fmrl_measures_g_and_can_forget():
    settings = {"type": "fmrl", "guess": 0.5, "growth": 1.0, "memory": 3}
    network, first, state, batches = trained(settings)
    phi = first[0]
    largest = max(descended(network, phi, task, 0)[1].norm(dim=1).max() for task in batches[0][0])
    for done, tasks in enumerate(batches[0]):
        ends = [descended(network, phi, task, 0.5 / (largest * math.sqrt(2))) for task in tasks]
        largest = max(largest, *(gradients.norm(dim=1).max() for _, gradients in ends))
        phi = phi + (0.5 if done else 1) * (sum(theta for theta, _ in ends) / 3 - phi)
    torch.testing.assert_close(state["phi"][0], phi)
    torch.testing.assert_close(state["lipschitz"][0], largest)


def test_aruba_learns_a_rate_for_each_parameter():
    network, first, state, batches = trained({"type": "aruba", "inner_lr": 0.02, "zeta": 2.0})
    for row, phi in enumerate(first):
        b, g, t = torch.full_like(phi, 0.04**2), torch.full_like(phi, 4.0), 0
        for done, tasks in enumerate(batches[row]):
            ends = [descended(network, phi, task, (b / g).sqrt()) for task in tasks]
            for theta, gradients in ends:
                t += 1
                b = b + (theta - phi) ** 2 / 2 + 0.04**2 / (t + 1)
                g = g + (gradients**2).sum(0) + 4 / (t + 1)
            phi = phi + (1 - done / 4) * (sum(theta for theta, _ in ends) / 3 - phi)
        for name, expected in {"phi": phi, "b": b, "g": g}.items():
            torch.testing.assert_close(state[name][row], expected)


@pytest.mark.parametrize("kind", ["strided", "pooled"])
@pytest.mark.parametrize(("first_order", "eta"), [(False, None), (False, 0.7), (True, None)])
def test_maml_has_the_meta_gradient_of_higher(kind, first_order, eta):
    import higher

    settings = {"type": "maml", "inner_lr": 0.1, "first_order": first_order, "penalty_eta": eta}
    trainer, state, source = prepared(settings, Protocol(3, 2, 2, 2, 6), kind)
    episodes = source.draw(SEEDS, [0], 3)
    _, found = finish(trainer.method.meta_gradient(trainer.network, state, episodes, source.fetch))
    for row, phi in enumerate(state["phi"]):
        plain = plain_network(trainer.network, phi)
        optimiser = torch.optim.SGD(plain.parameters(), 0.1)
        for task in range(3):
            support, queries = episodes.support[row, task], episodes.queries[row, task]
            with higher.innerloop_ctx(plain, optimiser, copy_initial_weights=False) as (net, inner):
                for _ in range(2):
                    loss = functional.cross_entropy(net(source.fetch(support)[0]), support.labels)
                    if eta:
                        pairs = zip(net.parameters(), plain.parameters(), strict=True)
                        loss = loss + sum(((a - b) ** 2).sum() for a, b in pairs) / (2 * eta)
                    cut = (
                        (lambda gradients: [g.detach() for g in gradients]) if first_order else None
                    )
                    inner.step(loss, grad_callback=cut)
                loss = functional.cross_entropy(net(source.fetch(queries)[0]), queries.labels)
                (loss / 3).backward()
        expected = flat(trainer.network, [parameter.grad for parameter in plain.parameters()])
        assert (found[row] - expected).norm() < 1e-10 * expected.norm()


def test_maml_steps_as_adam_does():
    trainer, state, source = prepared({"type": "maml"}, Protocol(3, 2, 2, 2, 6))
    phi = state["phi"].clone()
    optimiser = torch.optim.Adam([phi], 0.001)
    for done in range(3):
        episodes = source.draw(SEEDS, [done], 3)
        _, phi.grad = finish(
            trainer.method.meta_gradient(trainer.network, state, episodes, source.fetch)
        )
        optimiser.step()
        state, _ = finish(trainer.step(state, done, episodes, source.fetch))
    torch.testing.assert_close(state["phi"], phi)


@pytest.mark.parametrize("transductive", [False, True])
def test_scores_match_a_plain_evaluation(transductive):
    settings = {"type": "scratch", "optimiser": "sgd", "inner_lr": 0.02}
    trainer, state, source = prepared(settings, Protocol(3, 2, 2, 3, 4))
    network, learned = trainer.network, trainer.learned(state, 0)
    found = finish(score(learned, source, SEEDS, [0, 1], transductive))
    expected = torch.zeros(2, 2, dtype=torch.float64)
    for row, number in np.ndindex(2, 2):
        episode = source.draw([SEEDS[row]], [number], 1)
        task = zip(source.fetch(episode.batches), episode.batches.labels[0, 0], strict=True)
        plain = plain_network(network, descended(network, state["phi"][row], task, 0.02)[0])
        support, queries = source.fetch(episode.support)[0], source.fetch(episode.queries)[0]
        alone = torch.stack([plain(torch.cat([support, query[None]]))[-1] for query in queries])
        logits, labels = plain(queries) if transductive else alone, episode.queries.labels[0, 0]
        expected[row, 0] += (logits.argmax(1) == labels).double().mean()
        expected[row, 1] += functional.cross_entropy(logits, labels).item()
    torch.testing.assert_close(found, expected)
