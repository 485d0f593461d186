"""Few-shot methods as a researcher would write them in JAX: jit, vmap over seeds and tasks, scan.

Weights are a dict under PyTorch's names and layouts. A batch is bytes [n, channel, row, column]
and labels [n].
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree import map as each

# Test episodes at a time.
TOGETHER = {"cpu": 5, "gpu": 300}


class Network(NamedTuple):
    """The standard network. Convolutions are in `products`, where a GPU takes float32 as TF32."""

    pooled: bool
    products: str
    patches: bool
    rate = 0.4

    def convolve(self, x, kernel):
        """vmap makes JAX's own convolution a grouped one. Patches are mostly far faster."""
        stride, end = 1 if self.pooled else 2, x.shape[1] - 2
        x, kernel = x.astype(self.products), kernel.astype(self.products).transpose(2, 3, 1, 0)
        if not self.patches:
            layout = {"dimension_numbers": ("NHWC", "HWIO", "NHWC")}
            return jax.lax.conv_general_dilated(x, kernel, (stride, stride), "VALID", **layout)
        cuts = [slice(start, start + end, stride) for start in range(3)]
        patches = jnp.concatenate([x[:, rows, columns] for rows in cuts for columns in cuts], -1)
        return patches @ kernel.reshape(-1, kernel.shape[-1])

    def features(self, weights, x):
        x = x.transpose(0, 2, 3, 1) / 255
        for block in range(4):
            border = float(block == 0 and not self.pooled)
            x = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)), constant_values=border)
            x = self.convolve(x, weights[f"conv{block}.weight"]).astype(jnp.float32)
            x = jax.nn.standardize(x, (0, 1, 2), epsilon=1e-3)
            x = jax.nn.relu(x * weights[f"norm{block}.weight"] + weights[f"norm{block}.bias"])
            if self.pooled:
                x = jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, *2 * [(1, 2, 2, 1)], "SAME")
        return x.transpose(0, 3, 1, 2).reshape(len(x), -1)

    def logits(self, weights, x):
        return linear(weights, "head", self.features(weights, x))

    def loss(self, weights, batch):
        return cross_entropy(self.logits(weights, batch[0]), batch[1])


class Perceptron:
    """The network of the sinusoids, where a batch is x [n, 1] and y [n]."""

    rate = 0.01

    def loss(self, weights, batch):
        x, y = batch
        for name in ("linear0", "linear1"):
            x = jax.nn.relu(linear(weights, name, x))
        return ((linear(weights, "head", x)[:, 0] - y) ** 2).sum()


def linear(weights, name, x):
    return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]


def cross_entropy(logits, y):
    return -(jax.nn.log_softmax(logits) * jax.nn.one_hot(y, logits.shape[1])).sum()


def norm(tree):
    return jnp.sqrt(sum((leaf**2).sum() for leaf in jax.tree.leaves(tree)))


def mean(tree):
    return each(lambda leaf: leaf.mean(0), tree)


def descend(network, update, phi, kept, batches):
    """One task, where `update(theta, kept, gradient)` gives the next two. Also the mean loss."""

    def step(state, batch):
        loss, gradient = jax.value_and_grad(network.loss)(state[0], batch)
        return update(*state, gradient), loss

    state, losses = jax.lax.scan(step, (phi, kept), batches)
    return *state, losses.sum() / batches[1].size


def adam(theta, kept, gradient):
    """With β₁ = 0."""
    moment, age = each(lambda v, g: 0.999 * v + 0.001 * g * g, kept[0], gradient), kept[1] + 1
    bias = 1 - 0.999**age
    theta = each(
        lambda w, g, v: w - 1e-3 * g / (jnp.sqrt(v / bias) + 1e-8), theta, gradient, moment
    )
    return theta, (moment, age)


def reptile(network, phi, iterations):
    """The tasks of a meta-batch run side by side, and pool their moments."""

    def iterate(state, tasks):
        phi, moment, age = state
        count, steps = tasks[1].shape[:2]
        ends = jax.vmap(functools.partial(descend, network, adam, phi, (moment, age)))(tasks)
        phi, (pooled, _), loss = mean(ends)
        pace = (1 - 0.999 ** (steps * count)) / (1 - 0.999**steps)
        moment = each(lambda old, new: jnp.maximum(old + pace * (new - old), 0), moment, pooled)
        return (phi, moment, age + steps * count), loss

    return jax.lax.scan(iterate, (phi, each(jnp.zeros_like, phi), 0), iterations)


def aruba(network, phi, iterations):
    def iterate(state, tasks):
        phi, b, g, seen = state
        rate, count = each(lambda b, g: jnp.sqrt(b / g), b, g), len(tasks[1])

        def update(theta, squares, gradient):
            theta = each(lambda w, r, g: w - r * g, theta, rate, gradient)
            return theta, each(lambda total, g: total + g * g, squares, gradient)

        task = functools.partial(descend, network, update, phi, each(jnp.zeros_like, phi))
        theta, squares, loss = jax.vmap(task)(tasks)
        floor = (1 / (seen + 2 + jnp.arange(count))).sum()
        b = each(lambda b, w, p: b + ((w - p) ** 2).sum(0) / 2 + 0.09 * floor, b, theta, phi)
        g = each(lambda g, total: g + total.sum(0) + 100 * floor, g, squares)
        return (mean(theta), b, g, seen + count), loss.mean()

    b, g = (each(lambda w, start=start: jnp.full_like(w, start), phi) for start in (0.09, 100))
    return jax.lax.scan(iterate, (phi, b, g, 0), iterations)


def fmrl(network, phi, iterations):
    def solve(phi, rate, tasks):
        def update(theta, largest, gradient):
            theta = each(lambda w, g: w - rate * g, theta, gradient)
            return theta, jnp.maximum(largest, norm(gradient))

        return jax.vmap(functools.partial(descend, network, update, phi, 0.0))(tasks)

    def iterate(state, tasks):
        phi, guess, lipschitz, done = state
        theta, norms, loss = solve(phi, guess / lipschitz / tasks[1].shape[1] ** 0.5, tasks)
        farthest = jax.vmap(norm)(each(jnp.subtract, theta, phi)).max()
        phi = each(lambda old, new: old + (new - old) / (done + 1), phi, mean(theta))
        guess = jnp.where(farthest > guess, 2 * guess, guess)
        return (phi, guess, jnp.maximum(lipschitz, norms.max()), done + 1), loss.mean()

    lipschitz = solve(phi, 0, each(lambda leaf: leaf[0], iterations))[1].max()
    return jax.lax.scan(iterate, (phi, 10.0, lipschitz, 0), iterations)


def lowering(task_loss, phi, iterations, rate=0.001):
    """Adam on the tasks' mean loss."""

    def meta_loss(phi, tasks):
        return jax.vmap(functools.partial(task_loss, phi))(*tasks).mean()

    def iterate(state, tasks):
        phi, first, second, age = state
        loss, gradient = jax.value_and_grad(meta_loss)(phi, tasks)
        first = each(lambda m, g: 0.9 * m + 0.1 * g, first, gradient)
        second = each(lambda v, g: 0.999 * v + 0.001 * g * g, second, gradient)
        size, bias = rate / (1 - 0.9**age), 1 - 0.999**age
        phi = each(lambda w, m, v: w - size * m / (jnp.sqrt(v / bias) + 1e-8), phi, first, second)
        return (phi, first, second, age + 1), loss

    zeros = each(jnp.zeros_like, phi)
    return jax.lax.scan(iterate, (phi, zeros, zeros, 1), iterations)


def maml(network, phi, iterations, first_order=False):
    def query_loss(phi, support, queries):
        gradient = jax.grad(network.loss)(phi, support)
        gradient = jax.lax.stop_gradient(gradient) if first_order else gradient
        theta = each(lambda w, g: w - network.rate / len(support[1]) * g, phi, gradient)
        return network.loss(theta, queries) / len(queries[1])

    return lowering(query_loss, phi, iterations)


def meta_sgd(network, phi, iterations):
    def query_loss(learned, support, queries):
        gradient = jax.grad(network.loss)(learned[0], support)
        theta = each(lambda w, rate, g: w - rate / len(support[1]) * g, *learned, gradient)
        return network.loss(theta, queries) / len(queries[1])

    rates = each(lambda w: jnp.full_like(w, network.rate), phi)
    return lowering(query_loss, (phi, rates), iterations)


def anil(network, phi, iterations):
    def loss(head, z, y):
        return cross_entropy(linear(head, "head", z), y) / len(y)

    def query_loss(phi, support, queries):
        head = {name: phi[name] for name in ("head.weight", "head.bias")}
        gradient = jax.grad(loss)(head, network.features(phi, support[0]), support[1])
        head = each(lambda w, g: w - 0.4 * g, head, gradient)
        return loss(head, network.features(phi, queries[0]), queries[1])

    return lowering(query_loss, phi, iterations)


def protonet(network, phi, iterations):
    """With one shot, a class's prototype is its example."""

    def query_loss(phi, support, queries):
        means, z = (network.features(phi, x) for x, _ in (support, queries))
        return cross_entropy((2 * z @ means.T - (means**2).sum(1)) / 8, queries[1]) / len(z)

    return lowering(query_loss, phi, iterations)


def finetune(network, phi, iterations):
    def loss(learned, x, y):
        return cross_entropy(network.features(learned[0], x) @ learned[1].T, y) / len(y)

    return lowering(loss, (phi, jnp.zeros((4_400, phi["head.weight"].shape[1]))), iterations)


def scratch(network, phi, episodes):
    """Each episode's query loss after Adam. A query shares its batch with the support set alone."""

    def score(episode):
        batches, (support, _), (queries, y) = episode
        theta, *_ = descend(network, adam, phi, (each(jnp.zeros_like, phi), 0), batches)
        predict = jax.vmap(lambda x: network.logits(theta, jnp.concatenate([support, x[None]]))[-1])
        return cross_entropy(predict(queries), y) / len(y)

    return phi, jax.lax.map(score, episodes, batch_size=TOGETHER[jax.default_backend()])


def compiled(method, network, phi, data):
    """A function of no arguments that gives the losses, [seeds, iterations or episodes]."""
    program = jax.jit(jax.vmap(functools.partial(method, network))).lower(phi, data).compile()
    return lambda: np.asarray(program(phi, data)[1])
