"""Modules as people write them, and convolutions batched as on a GPU."""

from collections import OrderedDict

import numpy as np
import pytest
import torch
from torch import nn
from torch._prims_common import suggest_memory_format
from torch.nn import functional

from ftml.errors import InputError
from ftml.fewshot.functional import Mode, Net
from ftml.fewshot.library import Classes, meta_train
from ftml.fewshot.model import FewshotModel
from tests.fewshot.samples import METHODS, document, drawings

CPU = torch.device("cpu")
CLASSES = Classes.of(drawings(noise=10).reshape(-1, 1, 12, 12), np.arange(30).repeat(12))
RESNET = {"type": "resnet12", "widths": [4] * 4}
GENTLE = {"type": "maml", "inner_steps": 1, "inner_lr": 0.001, "meta_lr": 0.0001}


def trained(method, module=None, evaluate=None, **more):
    evaluate = {"episodes": 2, "steps": 1, "validation_episodes": 0} | (evaluate or {})
    return meta_train(document(method, iterations=1, evaluate=evaluate, **more), CLASSES, module)[0]


class HeadFirst(nn.Module):
    def __init__(self, last):
        super().__init__()
        self.last, self.body = last, nn.Linear(4, 8)

    def forward(self, x):
        return self.last(self.body(x))


def test_the_head_gives_the_outputs_wherever_it_was_defined():
    module, x = HeadFirst(nn.Linear(8, 3)), torch.rand(2, 4)
    net = Net(module, 3, CPU, torch.float32, x)
    assert net.head == ["last.weight", "last.bias"]
    torch.testing.assert_close(net.features(net.first, x), module.body(x))
    headless = Net(HeadFirst(nn.AdaptiveAvgPool1d(3)), 3, CPU, torch.float32, x)
    with pytest.raises(InputError, match="has no head"):
        headless.features(headless.first, x)


def test_a_head_may_pool_its_input():
    head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 3))
    module, x = (
        nn.Sequential(OrderedDict(body=nn.Conv2d(2, 4, 2), head=head)),
        torch.rand(2, 2, 4, 5),
    )
    net = Net(module, 3, CPU, torch.float32, x)
    features = net.using(Mode.IN_TURN).features(net.first, x)
    torch.testing.assert_close(net.apply_head(net.first, features), module(x))


def test_finetune_fits_a_head_of_several_layers():
    def module():
        head = nn.Sequential(nn.LayerNorm(32), nn.Linear(32, 3))
        return nn.Sequential(OrderedDict(flat=nn.Flatten(), body=nn.Linear(144, 32), head=head))

    run = trained(METHODS["finetune"], module, {"episodes": 10, "steps": 10})
    assert run.metrics["test_accuracy"] > 0.8


def test_lazy_layers_are_sized_in_a_copy():
    def module():
        return nn.Sequential(nn.Flatten(), nn.LazyLinear(3))

    given = module()
    for run in (trained(METHODS["maml"], given), trained(METHODS["maml"], module)):
        assert run.model.module()[1].weight.shape == (3, 144)
    assert given.training and nn.parameter.is_lazy(given[1].weight)
    with pytest.raises(InputError, match="lazy layers"):
        FewshotModel.load(run.file, given)


def test_a_module_is_tried_for_mixing_outside_any_transform(monkeypatch):
    """There its generator would be on the wrong device."""
    inside, mixes = [], Net.mixes

    def watched(net):
        inside.append(torch._C._are_functorch_transforms_active())
        return mixes(net)

    monkeypatch.setattr(Net, "mixes", watched)
    module = nn.Sequential(nn.Flatten(), nn.Linear(144, 3))
    trained(METHODS["maml"], module, {"transductive": True})
    assert inside == [False]


@pytest.mark.parametrize(
    ("method", "network", "precision", "tolerance"),
    [
        (GENTLE, RESNET, "float64", 1e-6),
        (GENTLE, RESNET, "bfloat16", 0.1),
        (METHODS["protonet"], {"type": "pooled", "filters": 4}, "float64", 1e-6),
    ],
)
def test_convolutions_run_under_vmap_as_on_a_gpu(
    monkeypatch, method, network, precision, tolerance
):
    """A CPU takes such tasks in turn, and its batch norm lacks the first step of cuDNN's."""
    settings = {"network": network, "precision": precision}
    plain = functional.batch_norm
    expected = trained(method, **settings)

    def as_cudnn(x, *others, **options):
        return plain(x.contiguous(memory_format=suggest_memory_format(x)), *others, **options)

    monkeypatch.setattr(functional, "batch_norm", as_cudnn)
    monkeypatch.setattr(Net, "width", lambda net, inputs: 64)
    found = trained(method, **settings)
    np.testing.assert_allclose(found.curves["train_loss"], expected.curves["train_loss"], tolerance)
    assert found.metrics["test_loss"] == pytest.approx(expected.metrics["test_loss"], tolerance)
