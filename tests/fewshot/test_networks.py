import pytest
import torch
from torch.nn import functional

from ftml.fewshot import patches
from ftml.fewshot.convnet import ConvNet
from ftml.fewshot.plan import Architecture
from tests.fewshot.samples import flat, plain_network


def learners(network, count=3, inputs=6):
    shape, rng = network.architecture, torch.Generator().manual_seed(0)
    theta = torch.stack([network.initial(seed) for seed in range(count)])
    theta += 0.05 * torch.randn(theta.shape, generator=rng)
    pictures = torch.rand(count, inputs, shape.channels, shape.size, shape.size, generator=rng)
    return theta, pictures.double(), torch.randint(shape.ways, (count, inputs), generator=rng)


@pytest.mark.parametrize(
    ("kind", "channels", "size"),
    [("strided", 1, 28), ("strided", 3, 9), ("pooled", 3, 84), ("pooled", 1, 11)],
)
@pytest.mark.parametrize(
    ("products", "tolerance"), [(torch.float64, 1e-9), (torch.float32, 1e-2), (torch.bfloat16, 0.5)]
)
def test_each_learner_matches_a_plain_module(kind, channels, size, products, tolerance):
    network = ConvNet(Architecture(kind, 8, channels, size, 4), products)
    theta, pictures, labels = learners(network)
    dtype = torch.promote_types(products, torch.float32)
    losses, gradients = network.gradient(theta.to(dtype), pictures.to(dtype), labels, 0)
    for row in range(len(theta)):
        plain = plain_network(network, theta[row])
        loss = functional.cross_entropy(plain(pictures[row]), labels[row], reduction="sum")
        expected = flat(network, torch.autograd.grad(loss, list(plain.parameters())))
        assert losses[row].item() == pytest.approx(loss.item(), rel=tolerance / 20)
        assert (gradients[row] - expected).norm() < tolerance * expected.norm()


@pytest.mark.parametrize("stride", [1, 2])
def test_patch_products_differentiate_twice(stride):
    rng = torch.Generator().manual_seed(0)
    pictures = torch.randn(2, 1, 3, 3, 2, dtype=torch.float64, generator=rng).requires_grad_()
    kernel = torch.randn(2, 2, 3, 3, 2, dtype=torch.float64, generator=rng).requires_grad_()
    assert torch.autograd.gradgradcheck(
        lambda x, w: patches.convolve(x, w, stride), (pictures, kernel), fast_mode=True
    )


def test_blank_pictures_give_finite_gradients():
    network = ConvNet(Architecture("strided", 8, 1, 12, 3), torch.float32)
    theta, pictures, labels = learners(network)
    _, gradient = network.gradient(theta.float(), torch.ones_like(pictures).float(), labels, 0)
    assert gradient.isfinite().all()


def test_the_standard_networks_have_their_published_shapes():
    assert Architecture("strided", 64, 1, 28, 5).shapes["head.weight"] == (5, 2 * 2 * 64)
    assert Architecture("pooled", 32, 3, 84, 5).shapes["head.weight"] == (5, 6 * 6 * 32)
