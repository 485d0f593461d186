"""Generated pictures, small specs, and a plain PyTorch network to check the engine against."""

import io
import zipfile
from collections import defaultdict

import numpy as np
import torch
from PIL import Image
from torch import nn

from ftml.registry import find
from ftml.specs import parse_spec

METHODS = {
    "reptile": {"type": "reptile", "inner_lr": 0.01},
    "aruba": {"type": "aruba"},
    "fmrl": {"type": "fmrl", "guess": 0.05},
    "maml": {"type": "maml", "meta_lr": 0.01, "inner_lr": 0.1},
    "fomaml": {"type": "maml", "meta_lr": 0.01, "inner_lr": 0.1, "first_order": True},
    "protonet": {"type": "protonet", "train_ways": 4},
    "anil": {"type": "anil", "meta_lr": 0.01},
    "meta_sgd": {"type": "meta_sgd", "meta_lr": 0.01, "inner_lr": 0.1},
    "finetune": {"type": "finetune", "train_batch": 8},
}


EVERY = [{"type": "scratch"}, *({**method, "label": name} for name, method in METHODS.items())]


def encoded(picture, kind="PNG", **options):
    if isinstance(picture, np.ndarray):
        picture = Image.fromarray(picture)
    buffer = io.BytesIO()
    picture.save(buffer, kind, **options)
    return buffer.getvalue()


def drawings(classes=30, each=12, side=12, noise=40):
    """`[class, drawing, row, column]`: a blocky pattern for each class, under noise."""
    rng = np.random.default_rng(0)
    patterns = rng.uniform(0, 255, (classes, 1, side // 3, side // 3)).repeat(3, 2).repeat(3, 3)
    noisy = patterns + rng.normal(0, noise, (classes, each, side, side))
    return noisy.clip(0, 255).astype(np.uint8)


def folders(pictures):
    return [
        (f"top/class{label:02}/{number:02}.png", encoded(picture))
        for label, members in enumerate(pictures)
        for number, picture in enumerate(members)
    ]


def zipped(path, members):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members:
            archive.writestr(name, content)
    return path


def document(*methods, iterations=4, evaluate=None, data=None, **more):
    def shortened(method):
        short = {"meta_iterations": iterations, "meta_batch": 3, "inner_steps": 2}
        fields = find("deep method", method["type"]).model_fields
        return {key: value for key, value in short.items() if key in fields} | method

    return {
        "kind": "fewshot",
        "data": {"dataset": "drawings", "ways": 3, "shots": 2, **(data or {})},
        "methods": [shortened(method) for method in methods],
        "network": {"type": "auto", "filters": 8},
        "evaluate": {"episodes": 4, "steps": 2, "every": 2, "validation_episodes": 2}
        | (evaluate or {}),
        **more,
    }


def small_spec(*methods, **more):
    return parse_spec(document(*methods, **more))


def waves(*methods, **more):
    """The same on sinusoids."""
    data = {"sinusoid": {}, "shots": 6}
    return document(*methods, **more) | {"data": data, "network": {"hidden": [8, 8]}}


def gathered(reports):
    """The curves as lists of (x, value), and the outcomes, both by method and seed."""
    curves, outcomes = defaultdict(list), {}
    for report in reports:
        for chunk in report.curves:
            for seed, values in zip(chunk.seeds, chunk.values, strict=True):
                points = zip(chunk.x.tolist(), values.tolist(), strict=True)
                curves[chunk.method, seed, chunk.metric] += points
        for outcome in report.outcomes:
            assert (outcome.method, outcome.seed) not in outcomes
            outcomes[outcome.method, outcome.seed] = outcome
    return dict(curves), outcomes


def plain_network(shape, outputs, features):
    """The textbook four-block network."""
    strided = shape.type == "strided"
    layers, inputs = [nn.ConstantPad2d(1, float(strided))], shape.channels
    for block in range(4):
        layers += [
            nn.Conv2d(inputs, shape.filters, 3, 2 if strided else 1, min(block, 1), bias=False),
            nn.BatchNorm2d(shape.filters, eps=1e-3, track_running_stats=False),
            nn.ReLU(),
            nn.Identity() if strided else nn.MaxPool2d(2, ceil_mode=True),
        ]
        inputs = shape.filters
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(features, outputs))


def holding(module, weights):
    """The module in float64, with these weights in the order of its parameters."""
    with torch.no_grad():
        for own, given in zip(module.double().parameters(), weights.values(), strict=True):
            own.copy_(given)
    return module


def flat(tensors):
    return torch.cat([tensor.detach().reshape(-1) for tensor in tensors])
