"""What a run has learned, as one file, and the same read back on the CPU."""

import dataclasses
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor, nn

from ftml import tensorfile
from ftml.components import OneOf, Positive, Section
from ftml.data.images_index import FULL_WHITE
from ftml.errors import InputError
from ftml.fewshot.adaptation import Learner
from ftml.fewshot.batched import BatchedNetwork
from ftml.fewshot.descent import Descent
from ftml.fewshot.method import TestSteps
from ftml.fewshot.modules import ModuleNetwork, build
from ftml.fewshot.network import Net, Network
from ftml.fewshot.networks.convnet import ConvNet
from ftml.fewshot.networks.convolutional import Filters, standard
from ftml.fewshot.plain import Plain, stored_name
from ftml.fewshot.plan import Course

CPU = torch.device("cpu")
FIXED = "_fixed/"
DAMAGED = "this few-shot model file is damaged"

Arrays = Mapping[str, NDArray[Any]]
Ways = Annotated[int, Field(ge=2, le=1_000)]


class Shape(Section):
    """A standard network has `filters`, and any other its `settings`."""

    type: str
    filters: Filters | None = None
    channels: Annotated[int, Field(ge=1, le=512)]
    size: Annotated[int, Field(ge=1, le=4_096)]
    ways: Ways
    settings: dict[str, Any] | None = None


class Header(Section):
    """`network` is None for a module given to `meta_train`, and `batch` for all the examples."""

    kind: Literal["fewshot"]
    method: str
    network: Shape | None
    ways: Ways
    steps: TestSteps
    batch: Annotated[int, Field(ge=2, le=1_000_000)] | None
    white: Annotated[int, Field(ge=1, le=FULL_WHITE)] = FULL_WHITE


class _DescentHeader(Header):
    """`rate` is None where it is stored by parameter."""

    rate: Annotated[float, Field(ge=0)] | None
    age: Annotated[int, Field(ge=0, le=2**63)]
    penalty_eta: Positive | None
    averaged: bool


class _PlainHeader(Header):
    settings: dict[str, Any]
    state: list[str]


def pack_model(
    network: Network, inputs: tuple[int, ...], course: Course, learned: Descent | Plain, row: int
) -> bytes:
    test, (own, tensors) = course.testing, learned.stored(row)
    shape: dict[str, Any] | None = None
    if architecture := standard(network, inputs, test.ways):
        shape = dataclasses.asdict(architecture)
    elif network.names():
        shape = {"type": network.type, "channels": inputs[0], "size": inputs[1], "ways": test.ways}
        shape["settings"] = network.model_dump(mode="json")
        holder = learned if isinstance(learned, Plain) else learned.network
        assert isinstance(holder, Plain | ModuleNetwork)
        tensors |= {FIXED + name: value for name, value in holder.net.fixed.items()}
    whole = own.get("averaged", True) and test.batch == test.ways * test.shots
    header = {"kind": "fewshot", "method": course.method.type, "network": shape, "ways": test.ways}
    header |= {"steps": test.steps, "batch": None if whole else test.batch, "white": course.white}
    arrays = {name: value.numpy(force=True) for name, value in tensors.items()}
    return tensorfile.pack(_header(header | own).model_dump(exclude_defaults=True), arrays)


def unpack_model(
    written: Mapping[str, Any], arrays: Arrays, module: nn.Module | None
) -> tuple[Header, Net, Descent | Plain]:
    """The `Net`'s own module holds φ."""
    header = _header(written)
    plain = isinstance(header, _PlainHeader)
    # A plain method may mix its own types with φ's, so it keeps the type that it was trained in.
    double = plain and all(a.dtype == np.float64 for name, a in arrays.items() if "/" not in name)
    net, batched = _network(header, arrays, module, torch.float64 if double else torch.float32)
    net.module.load_state_dict(_read(arrays, "", net.first), strict=False)
    if isinstance(header, _PlainHeader):
        if any(stored_name(name) not in arrays for name in header.state):
            raise InputError("", DAMAGED)
        state = {name: torch.tensor(arrays[stored_name(name)]) for name in header.state}
        return header, net, Plain(_installed("deep method", header.settings), net, state)

    def vector(prefix: str) -> Tensor:
        return batched.flatten(_read(arrays, prefix, net.first))[None]

    adam = any(name.startswith("moment/") for name in arrays)
    learner = Learner(
        phi=vector(""),
        rate=vector("rate/") if header.rate is None else header.rate,
        moment=vector("moment/") if adam else None,
        age=header.age,
        penalty_eta=header.penalty_eta,
        averaged=header.averaged,
    )
    return header, net, Descent(batched, learner)


def _header(written: Mapping[str, Any]) -> _DescentHeader | _PlainHeader:
    try:
        return (_PlainHeader if "state" in written else _DescentHeader).model_validate(written)
    except ValueError as error:
        raise InputError("", DAMAGED) from error


def _network(
    header: Header, arrays: Arrays, module: nn.Module | None, dtype: torch.dtype
) -> tuple[Net, BatchedNetwork]:
    if (shape := header.network) is None:
        if module is None:
            cause = "this model is of a custom network: use FewshotModel.load(file, module)"
            raise InputError("module", cause)
        net = Net(module, header.ways, CPU, dtype)
        return net, ModuleNetwork(net)
    network = _installed(
        "network", shape.settings or {"type": shape.type, "filters": shape.filters}
    )
    inputs = shape.channels, shape.size, shape.size
    if architecture := standard(network, inputs, shape.ways):
        fast = ConvNet(architecture, dtype, CPU)
        # Before anything is built, since a header may claim any size.
        _read(arrays, "", fast.export(torch.empty(architecture.parameters, device="meta")))
        return build(network, inputs, shape.ways, 0, CPU, dtype), fast
    net = build(network, inputs, shape.ways, 0, CPU, dtype)
    for name, value in _read(arrays, FIXED, net.fixed, finite=False).items():
        net.fixed[name].data = value
    return net, ModuleNetwork(net)


def _installed(role: str, settings: dict[str, Any]) -> Any:
    try:
        return OneOf(role).parse(settings)
    except ValueError as error:
        cause = f"this model needs the plug-in that has its {role}, {settings.get('type')!r:.80}"
        raise InputError("", f"{cause}, installed as it was in training ({error})") from error


def _read(
    arrays: Arrays, prefix: str, like: Mapping[str, Tensor], finite: bool = True
) -> dict[str, Tensor]:
    tensors = {}
    for name, expected in like.items():
        array = arrays.get(prefix + name)
        if (
            array is None
            or array.shape != expected.shape
            or (finite and not np.isfinite(array).all())
        ):
            cause = f"the model file lacks a {'finite ' * finite}{prefix + name} of shape"
            raise InputError("", f"{cause} {list(expected.shape)}")
        tensors[name] = torch.tensor(array, dtype=expected.dtype)
    return tensors
