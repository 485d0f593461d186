"""Each method as its paper has it: one module, one task at a time, and `higher` for meta-gradients.

Nothing here comes from ftml. A task has `x`, `y`, `order`, `query_x`, `query_y` and `classes`. An
oracle's `train(tasks, done)` is a meta-iteration, and `solve(task)` gives a function that predicts.
"""

import copy
import math

import higher
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import parameters_to_vector, vector_to_parameters


def loss_of(outputs, y, reduction="mean"):
    if y.is_floating_point():
        return functional.mse_loss(outputs[:, 0], y, reduction=reduction)
    return functional.cross_entropy(outputs, y, reduction=reduction)


def batches(task):
    return [(task.x[rows], task.y[rows]) for rows in task.order]


def vector(module):
    return parameters_to_vector(module.parameters()).detach()


class Oracle:
    def __init__(self, module, settings):
        self.module, self.s = module, settings
        self.start()

    def start(self):
        pass

    def at(self, theta):
        module = copy.deepcopy(self.module)
        vector_to_parameters(theta.clone(), module.parameters())
        return module

    def move(self, theta):
        vector_to_parameters(theta, self.module.parameters())

    def gradient(self, theta, x, y):
        module, eta = self.at(theta), self.s.penalty_eta
        parts = torch.autograd.grad(loss_of(module(x), y, "sum"), list(module.parameters()))
        gradient = torch.cat([part.reshape(-1) for part in parts])
        return gradient + (theta - vector(self.module)) / eta if eta else gradient

    def descend(self, task, rate):
        theta, gradients = vector(self.module), []
        for x, y in batches(task):
            gradients.append(self.gradient(theta, x, y))
            theta = theta - rate * gradients[-1]
        return theta, torch.stack(gradients)

    def falling(self, done):
        first, last = self.s.meta_lr, self.s.meta_lr_final
        return first if last is None else first + (last - first) * done / self.s.meta_iterations


class Scratch(Oracle):
    def start(self):
        self.theta = vector(self.module)
        self.adam = torch.optim.Adam([self.theta], self.s.inner_lr, betas=(0.0, 0.999))

    def finish(self, task):
        if self.s.optimiser == "sgd":
            return self.descend(task, self.s.inner_lr)[0]
        self.theta.copy_(vector(self.module))
        for x, y in batches(task):
            self.theta.grad = self.gradient(self.theta, x, y)
            self.adam.step()
        return self.theta.clone()

    def solve(self, task):
        return self.at(copy.deepcopy(self).finish(task))


class Reptile(Scratch):
    def train(self, tasks, done):
        phi, mean = vector(self.module), sum(map(self.finish, tasks)) / len(tasks)
        self.move(phi + self.falling(done) * (mean - phi))


class Aruba(Oracle):
    def start(self):
        self.epsilon, self.t = self.s.inner_lr * self.s.zeta, 0
        self.b = torch.full_like(vector(self.module), self.epsilon**2)
        self.g = torch.full_like(self.b, self.s.zeta**2)

    def train(self, tasks, done):
        phi, ends = vector(self.module), [self.descend(t, (self.b / self.g).sqrt()) for t in tasks]
        for theta, gradients in ends:
            self.t += 1
            self.b = self.b + (theta - phi) ** 2 / 2 + self.epsilon**2 / (self.t + 1)
            self.g = self.g + (gradients**2).sum(0) + self.s.zeta**2 / (self.t + 1)
        self.move(phi + self.falling(done) * (sum(theta for theta, _ in ends) / len(ends) - phi))

    def solve(self, task):
        return self.at(self.descend(task, (self.b / self.g).sqrt())[0])


class Fmrl(Oracle):
    def start(self):
        self.guess, self.lipschitz, self.targets = self.s.guess, self.s.lipschitz, []

    def rate(self):
        return self.guess / (self.lipschitz * math.sqrt(self.s.inner_steps))

    def train(self, tasks, done):
        def largest(ends):
            return max(gradients.norm(dim=1).max() for _, gradients in ends)

        self.lipschitz = self.lipschitz or largest([self.descend(task, 0) for task in tasks])
        phi, ends = vector(self.module), [self.descend(task, self.rate()) for task in tasks]
        self.lipschitz = self.s.lipschitz or max(self.lipschitz, largest(ends))
        if max((theta - phi).norm() for theta, _ in ends) > self.guess:
            self.guess *= self.s.growth
        if self.s.memory:
            self.targets = [phi] * min(len(self.targets), self.s.memory)
        self.targets += [theta for theta, _ in ends]
        self.move(sum(self.targets) / len(self.targets))

    def solve(self, task):
        return self.at(self.descend(task, self.rate())[0])


class Episodic(Oracle):
    """Adam on the query loss."""

    def start(self):
        self.adam = torch.optim.Adam([*self.module.parameters(), *self.more()])

    def more(self):
        return []

    def loss(self, task):
        return loss_of(self.solve(task)(task.query_x), task.query_y)

    def train(self, tasks, done):
        self.adam.zero_grad()
        (sum(map(self.loss, tasks)) / len(tasks)).backward()
        self.adam.param_groups[0]["lr"] = self.falling(done)
        self.adam.step()


class Maml(Episodic):
    def adapting(self):
        return torch.optim.SGD(self.module.parameters(), self.s.inner_lr)

    def changed(self, gradients):
        return [g.detach() for g in gradients] if getattr(self.s, "first_order", 0) else gradients

    def solve(self, task):
        context = higher.innerloop_ctx(self.module, self.adapting(), copy_initial_weights=False)
        with context as (net, inner):
            for x, y in batches(task):
                loss = loss_of(net(x), y)
                if eta := getattr(self.s, "penalty_eta", None):
                    pairs = zip(net.parameters(), self.module.parameters(), strict=True)
                    loss = loss + sum(((a - b) ** 2).sum() for a, b in pairs) / (2 * eta)
                inner.step(loss, grad_callback=self.changed)
        return net


class Anil(Maml):
    def adapting(self):
        return torch.optim.SGD(self.module[-1].parameters(), self.s.inner_lr)


class MetaSgd(Maml):
    def more(self):
        first = (torch.full_like(p, self.s.inner_lr) for p in self.module.parameters())
        self.rates = [rate.requires_grad_() for rate in first]
        return self.rates

    def adapting(self):
        return torch.optim.SGD(self.module.parameters(), 1.0)

    def changed(self, gradients):
        return [rate * gradient for rate, gradient in zip(self.rates, gradients, strict=True)]


class Protonet(Episodic):
    def solve(self, task):
        body = self.module[:-1]
        z = body(task.x)
        means = torch.stack([z[task.y == label].mean(0) for label in task.y.unique()])
        return lambda x: -((body(x)[:, None] - means) ** 2).sum(2) / self.s.temperature


class Finetune(Episodic):
    classes = 0

    def more(self):
        self.classifier = self.module[-1]
        if self.classes:
            self.classifier = nn.Linear(self.module[-1].in_features, self.classes, False).double()
            for parameter in (*self.module[-1].parameters(), self.classifier.weight):
                nn.init.zeros_(parameter)
        return [self.classifier.weight] if self.classes else []

    def loss(self, task):
        y = task.classes[task.y] if self.classes else task.y
        return loss_of(self.classifier(self.module[:-1](task.x)), y)

    def solve(self, task):
        body, head = self.module[:-1], copy.deepcopy(self.module[-1])
        z = body(task.x).detach()
        descent = torch.optim.SGD(head.parameters(), self.s.inner_lr / (1 + (z**2).sum() / len(z)))
        for rows in task.order:
            descent.zero_grad()
            loss_of(head(z[rows]), task.y[rows]).backward()
            descent.step()
        return lambda x: head(body(x))


def fix_statistics(module, x):
    """Batch norm goes on using the mean and variance that it finds in `x`."""
    for layer in module:
        if isinstance(layer, nn.BatchNorm2d):
            layer.running_mean = x.mean((0, 2, 3)).detach()
            layer.running_var = x.var((0, 2, 3), correction=0).detach()
        x = layer.eval()(x)


ORACLES = {
    "scratch": Scratch,
    "reptile": Reptile,
    "aruba": Aruba,
    "fmrl": Fmrl,
    "maml": Maml,
    "anil": Anil,
    "meta_sgd": MetaSgd,
    "protonet": Protonet,
    "finetune": Finetune,
}
