import pytest
import torch
from torch import nn
from torch.nn import functional

from ftml.fewshot.building import build
from ftml.fewshot.episodes import Place
from ftml.fewshot.fast.convnet import ConvNet
from ftml.fewshot.fast.products import Grouped, Patches
from ftml.fewshot.functional import Mode, Net
from ftml.fewshot.networks.convolutional import Architecture
from ftml.fewshot.weights import WeightLayout
from ftml.registry import OneOf
from tests.fewshot.samples import flat, holding, plain_network

CPU = torch.device("cpu")


def learners(shape, count=2, inputs=6):
    rng = torch.Generator().manual_seed(0)
    theta = torch.stack([torch.from_numpy(shape.initial(seed)) for seed in range(count)])
    theta += 0.05 * torch.randn(theta.shape, generator=rng)
    pictures = torch.rand(count, inputs, shape.channels, shape.size, shape.size, generator=rng)
    return theta, pictures.double(), torch.randint(shape.ways, (count, inputs), generator=rng)


def plain_derivatives(shape, theta, vector, x, y):
    """The loss, its gradient and the Hessian's product, laid out as the fast path has them."""
    plain = plain_network(shape, shape.ways, shape.shapes["head.weight"][1])
    layout = WeightLayout(tuple((n, tuple(p.shape)) for n, p in plain.named_parameters()), True)
    weights = list(holding(plain, layout.split(theta)).parameters())
    loss = functional.cross_entropy(plain(x), y)
    first = torch.autograd.grad(loss, weights, create_graph=True)
    second = torch.autograd.grad(first, weights, list(layout.split(vector).values()))
    names = dict(layout.shapes)
    return loss, *(layout.join(dict(zip(names, own, strict=True))) for own in (first, second))


def assert_derivatives(shape, products, tolerances, change=lambda theta: theta):
    network, dtype = ConvNet(shape, products, CPU), torch.promote_types(products, torch.float32)
    theta, pictures, labels = learners(shape)
    vector, theta = theta.roll(1, 0) - theta, change(theta)
    given = theta.to(dtype), pictures.to(dtype), labels, 1 / 6
    losses, gradients = network.gradient(*given)
    _, again, hessian = network.curvature(*given)
    found = losses, gradients, hessian(vector.to(dtype))
    assert torch.equal(again, gradients)
    for row in range(len(theta)):
        expected = plain_derivatives(shape, theta[row], vector[row], pictures[row], labels[row])
        for own, exact, tolerance in zip(found, expected, tolerances, strict=True):
            assert (own[row] - exact).norm() < tolerance * exact.norm()


@pytest.mark.parametrize("convolution", [None, Grouped, Patches])
@pytest.mark.parametrize(
    "sizes",
    [
        ("strided", 8, 1, 28),
        ("strided", 43, 3, 9),
        ("strided", 1, 1, 16),
        ("pooled", 4, 3, 42),
        ("pooled", 5, 1, 11),
    ],
)
@pytest.mark.parametrize(("products", "tolerance"), [(torch.float64, 1e-9), (torch.float32, 1e-3)])
def test_each_learner_has_the_derivatives_of_a_plain_module(
    monkeypatch, convolution, sizes, products, tolerance
):
    """The layers are compiled, or else are the torch operations that a GPU runs."""
    if convolution:
        monkeypatch.setattr(ConvNet, "compiled", False)
        monkeypatch.setattr(ConvNet, "_convolution", lambda net, area: convolution(net.stride))
    assert_derivatives(Architecture(*sizes, 4), products, [tolerance] * 3)


@pytest.mark.parametrize("convolution", [Grouped, Patches])
def test_bfloat16_has_the_derivatives_to_its_rounding(monkeypatch, convolution):
    """Rounding can switch a ReLU, and with it a whole term. So units are kept far from 0."""
    monkeypatch.setattr(ConvNet, "_convolution", lambda net, area: convolution(net.stride))
    shape = Architecture("strided", 8, 1, 28, 4)

    def far_from_kinks(theta):
        parts = WeightLayout(tuple(shape.shapes.items()), False).split(theta)
        for block in range(4):
            parts[f"norm{block}.bias"][:] = torch.tensor([2.0, 2.0, 2.0, -2.0] * 2)
            parts[f"norm{block}.weight"][:] *= 0.4
        return theta

    assert_derivatives(shape, torch.bfloat16, (0.005, 0.06, 0.08), far_from_kinks)


@pytest.mark.parametrize(
    "settings", [{"type": "pooled", "filters": 8}, {"type": "resnet12", "widths": [8] * 4}]
)
def test_bfloat16_rounds_the_convolutions_and_not_the_head(settings):
    network, place = OneOf("network").parse(settings), Place(CPU, torch.float32)
    x = torch.rand(6, 1, 16, 16, generator=torch.Generator().manual_seed(0))
    exact, rounded = (
        build(network, (1, 16, 16), 4, 0, place, name) for name in ("float32", "bfloat16")
    )
    expected = exact(exact.first, x)
    for mode in {rounded.mode, Mode.BATCHED}:
        found = rounded.using(mode)(rounded.first, x)
        assert 0 < (found - expected).norm() < 0.05 * expected.norm()
        assert not torch.equal(found, found.bfloat16().float())


def test_blank_pictures_give_finite_gradients():
    shape = Architecture("strided", 8, 1, 12, 3)
    theta, pictures, labels = learners(shape)
    given = theta.float(), torch.ones_like(pictures).float(), labels, 1.0
    assert ConvNet(shape, torch.float32, CPU).gradient(*given)[1].isfinite().all()


@pytest.mark.parametrize(
    ("settings", "inputs", "features", "parameters"),
    [
        ("strided", (1, 28, 28), 2 * 2 * 64, 112_965),
        ("pooled", (3, 84, 84), 6 * 6 * 32, 34_533),
        ("resnet12", (3, 84, 84), 512, 7_999_365),
        ({"type": "resnet12", "widths": [64, 160, 320, 640]}, (3, 84, 84), 640, 12_427_525),
        ("mlp", (1,), 40, 1_925),
    ],
)
def test_the_networks_have_their_published_sizes(settings, inputs, features, parameters):
    network = OneOf("network").parse(settings)
    with torch.device("meta"):
        module = network.build(inputs, 5)
    assert module.head.in_features == features
    counted = sum(parameter.numel() for parameter in module.parameters())
    assert counted == network.footprint(inputs, 5).parameters == parameters


def test_weights_are_a_mapping_and_a_vector():
    module = nn.Sequential(nn.Conv2d(2, 3, 2), nn.Flatten(), nn.Linear(12, 3))
    net = Net(module, 3, CPU, torch.float32, torch.rand(2, 2, 3, 3))
    phi, expected = net.first, dict(module.named_parameters())
    torch.testing.assert_close(dict(phi), expected)
    moved = torch.tensor(2.0) * (1 - phi) / 4 + -(phi**2) - expected
    torch.testing.assert_close(
        dict(moved), {n: (1 - w) / 2 - w**2 - w for n, w in expected.items()}
    )
    assert phi.norm() == pytest.approx(flat(expected.values()).norm())


def test_a_module_that_views_its_activations_keeps_its_layout():
    class Viewing(nn.Sequential):
        def forward(self, x):
            return self[1](self[0](x).view(len(x), -1))

    module, x = Viewing(nn.Conv2d(2, 3, 2), nn.Linear(12, 3)), torch.rand(2, 2, 3, 3)
    net = Net(module, 3, CPU, torch.float32, x)
    torch.testing.assert_close(net(net.first, x), module(x))
