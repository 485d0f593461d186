"""Few-shot methods as PyTorch loops over one module, a task at a time.

A batch is a pair of pictures and labels. Each method yields a loss for each iteration or episode.
`products` is None for the plain loop. The tuned one has fused Adam, and convolves in that type.
"""

from functools import partial

import higher
import torch
from torch.func import functional_call
from torch.nn.functional import cross_entropy, linear, mse_loss


def logits(module, x, products):
    with torch.autocast(x.device.type, torch.bfloat16, enabled=products == "bfloat16"):
        return module(x).float()


def descend(module, batches, products, update):
    """One task, where `update(gradients)` moves the module. Gives the mean loss."""
    parameters, total = list(module.parameters()), 0
    for x, y in zip(*batches, strict=True):
        loss = cross_entropy(logits(module, x, products), y, reduction="sum")
        gradients = torch.autograd.grad(loss, parameters)
        with torch.no_grad():
            update(gradients)
        total += loss.detach()
    return total / batches[1].numel()


@torch.no_grad()
def flat(tensors):
    return torch.cat([tensor.reshape(-1) for tensor in tensors])


def parts(vector, parameters):
    sizes = [parameter.numel() for parameter in parameters]
    return [part.view_as(p) for part, p in zip(vector.split(sizes), parameters, strict=True)]


@torch.no_grad()
def assign(parameters, vector):
    torch._foreach_copy_(parameters, parts(vector, parameters))


def meta_batch(module, phi, tasks, products, update):
    """Each task's last weights, and the mean loss."""
    parameters, ends, losses = list(module.parameters()), [], []
    for batches in zip(*tasks, strict=True):
        assign(parameters, phi)
        losses.append(descend(module, batches, products, update))
        ends.append(flat(parameters))
    return torch.stack(ends), torch.stack(losses).mean()


def adam(parameters, products):
    optimiser = torch.optim.Adam(parameters, 0.001, (0.0, 0.999), fused=products and True)

    def update(gradients):
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.grad = gradient
        optimiser.step()

    return update


def reptile(module, iterations, products):
    parameters = list(module.parameters())
    phi, update = flat(parameters), adam(parameters, products)
    for tasks in iterations:
        ends, loss = meta_batch(module, phi, tasks, products, update)
        phi = ends.mean(0)
        yield loss


def aruba(module, iterations, products):
    parameters = list(module.parameters())
    phi, seen = flat(parameters), 0
    b, g = torch.full_like(phi, 0.09), torch.full_like(phi, 100)
    rate = torch.empty_like(phi)
    rates, squares = parts(rate, parameters), parts(g, parameters)

    def update(gradients):
        torch._foreach_addcmul_(parameters, rates, gradients, -1)
        torch._foreach_addcmul_(squares, gradients, gradients)

    for tasks in iterations:
        torch.sqrt(b / g, out=rate)
        ends, loss = meta_batch(module, phi, tasks, products, update)
        floor = sum(1 / (seen + 2 + task) for task in range(len(ends)))
        b += (ends - phi).square().sum(0) / 2 + 0.09 * floor
        g += 100 * floor
        phi, seen = ends.mean(0), seen + len(ends)
        yield loss


def fmrl(module, iterations, products):
    parameters = list(module.parameters())
    phi, guess, rate, norms = flat(parameters), 10.0, 0.0, []

    def update(gradients):
        norms.append(torch.nn.utils.get_total_norm(gradients, foreach=True))
        torch._foreach_sub_(parameters, gradients, alpha=rate)

    meta_batch(module, phi, iterations[0], products, update)
    for done, tasks in enumerate(iterations):
        norms[:] = [torch.stack(norms).max()]
        rate = guess / norms[0].item() / tasks[1].shape[1] ** 0.5
        ends, loss = meta_batch(module, phi, tasks, products, update)
        guess *= 2 if (ends - phi).norm(dim=1).max() > guess else 1
        phi = phi.lerp(ends.mean(0), 1 / (done + 1))
        yield loss


def loss_of(outputs, y):
    return mse_loss(outputs[:, 0], y) if y.is_floating_point() else cross_entropy(outputs, y)


def lowering(parameters, task_loss, iterations, products):
    """Adam on the tasks' mean loss."""
    outer = torch.optim.Adam(parameters, 0.001, fused=products and True)
    for batch in iterations:
        tensors = [t for part in batch for t in (part if isinstance(part, tuple) else [part])]
        outer.zero_grad()
        total = 0
        for task in zip(*tensors, strict=True):
            loss = task_loss(*task) / len(tensors[0])
            loss.backward()
            total += loss.detach()
        outer.step()
        yield total


def maml(module, iterations, products, first_order=False, rate=0.4):
    inner = torch.optim.SGD(module.parameters(), rate)
    cut = (lambda gradients: [g.detach() for g in gradients]) if first_order else None

    def query_loss(x, y, query_x, query_y):
        with higher.innerloop_ctx(module, inner, copy_initial_weights=False) as (net, descent):
            descent.step(loss_of(logits(net, x, products), y), grad_callback=cut)
            return loss_of(logits(net, query_x, products), query_y)

    return lowering(module.parameters(), query_loss, iterations, products)


def stepped(module, rates, products):
    """The query loss after a step, by `functional_call`, which is faster than `higher`."""
    phi = dict(module.named_parameters())

    def query_loss(x, y, query_x, query_y):
        parts = torch.autograd.grad(
            loss_of(logits(module, x, products), y), phi.values(), create_graph=True
        )
        theta = {n: w - rate * g for (n, w), rate, g in zip(phi.items(), rates, parts, strict=True)}
        return loss_of(logits(partial(functional_call, module, theta), query_x, products), query_y)

    return query_loss


def functional_maml(module, iterations, products, rate=0.4):
    rates = [rate for _ in module.parameters()]
    return lowering(module.parameters(), stepped(module, rates, products), iterations, products)


def meta_sgd(module, iterations, products):
    rates = [torch.full_like(p, 0.4).requires_grad_() for p in module.parameters()]
    learned = [*module.parameters(), *rates]
    return lowering(learned, stepped(module, rates, products), iterations, products)


def anil(module, iterations, products):
    body, head = module[:-1], list(module[-1].parameters())

    def query_loss(x, y, query_x, query_y):
        loss = cross_entropy(linear(logits(body, x, products), *head), y)
        parts = torch.autograd.grad(loss, head, create_graph=True)
        adapted = (w - 0.4 * g for w, g in zip(head, parts, strict=True))
        return cross_entropy(linear(logits(body, query_x, products), *adapted), query_y)

    return lowering(module.parameters(), query_loss, iterations, products)


def protonet(module, iterations, products):
    """With one shot, a class's prototype is its example."""
    body = module[:-1]

    def query_loss(x, _, query_x, query_y):
        means, z = logits(body, x, products), logits(body, query_x, products)
        return cross_entropy((2 * z @ means.T - means.square().sum(1)) / 8, query_y)

    return lowering(body.parameters(), query_loss, iterations, products)


def finetune(module, iterations, products):
    body, head = module[:-1], module[-1].weight
    classifier = head.new_zeros(4_400, head.shape[1]).requires_grad_()

    def loss(x, y):
        return cross_entropy(logits(body, x, products) @ classifier.T, y)

    return lowering([*body.parameters(), classifier], loss, iterations, products)


def scratch(module, episodes, products):
    """A query shares its batch with the support set alone."""
    parameters = list(module.parameters())
    phi = flat(parameters)
    for batches, (support, _), (queries, y) in episodes:
        assign(parameters, phi)
        descend(module, batches, products, adam(parameters, products))
        with torch.no_grad():
            rows = [logits(module, torch.cat([support, x[None]]), products)[-1] for x in queries]
        yield cross_entropy(torch.stack(rows), y)
