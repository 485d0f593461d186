import pytest
import torch
from torch.nn import functional

from ftml.fewshot.networks.convnet import ConvNet
from ftml.fewshot.networks.convolutional import Architecture
from ftml.fewshot.networks.products import Grouped, Patches
from tests.fewshot.samples import flat, plain_network

CPU = torch.device("cpu")


def learners(network, count=3, inputs=6):
    shape, rng = network.architecture, torch.Generator().manual_seed(0)
    theta = torch.stack([network.initial(seed) for seed in range(count)])
    theta += 0.05 * torch.randn(theta.shape, generator=rng)
    pictures = torch.rand(count, inputs, shape.channels, shape.size, shape.size, generator=rng)
    return theta, pictures.double(), torch.randint(shape.ways, (count, inputs), generator=rng)


@pytest.mark.parametrize("convolution", [Grouped, Patches])
@pytest.mark.parametrize(
    ("kind", "filters", "channels", "size"),
    [
        ("strided", 8, 1, 28),
        ("strided", 7, 3, 9),
        ("strided", 1, 1, 16),
        ("pooled", 8, 3, 84),
        ("pooled", 5, 1, 11),
    ],
)
@pytest.mark.parametrize(
    ("products", "tolerance"), [(torch.float64, 1e-9), (torch.float32, 1e-2), (torch.bfloat16, 0.5)]
)
def test_each_learner_has_the_derivatives_of_a_plain_module(
    monkeypatch, convolution, kind, filters, channels, size, products, tolerance
):
    monkeypatch.setattr(ConvNet, "_convolution", lambda net, area: convolution(net.stride))
    network = ConvNet(Architecture(kind, filters, channels, size, 4), products, CPU)
    theta, pictures, labels = learners(network)
    dtype, vector = torch.promote_types(products, torch.float32), theta.roll(1, 0) - theta
    given = theta.to(dtype), pictures.to(dtype)
    ((losses, gradients),) = network.gradients(given[0], given[1][None], labels[None], 0)
    again, hessian = network.curvature(*given, labels, 0)
    curved = hessian(vector.to(dtype))
    assert torch.equal(again, gradients)
    for row in range(len(theta)):
        plain = plain_network(network, theta[row])
        weights, directions = list(plain.parameters()), list(network.export(vector[row]).values())
        loss = functional.cross_entropy(plain(pictures[row]), labels[row], reduction="sum")
        first = torch.autograd.grad(loss, weights, create_graph=True)
        second = torch.autograd.grad(first, weights, directions)
        assert losses[row].item() == pytest.approx(loss.item(), rel=tolerance / 20)
        for found, parts in ((gradients[row], first), (curved[row], second)):
            expected = flat(network, parts)
            assert (found - expected).norm() < tolerance * expected.norm()


def test_blank_pictures_give_finite_gradients():
    network = ConvNet(Architecture("strided", 8, 1, 12, 3), torch.float32, CPU)
    theta, pictures, labels = learners(network)
    gradient, _ = network.curvature(theta.float(), torch.ones_like(pictures).float(), labels, 0)
    assert gradient.isfinite().all()


def test_the_standard_networks_have_their_published_shapes():
    assert Architecture("strided", 64, 1, 28, 5).shapes["head.weight"] == (5, 2 * 2 * 64)
    assert Architecture("pooled", 32, 3, 84, 5).shapes["head.weight"] == (5, 6 * 6 * 32)
