"""What a run has learned, as one file, and the same read back on the CPU."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor, nn

from ftml.components import Section
from ftml.data.images.index import FULL_WHITE
from ftml.errors import InputError
from ftml.fewshot.building import build
from ftml.fewshot.episodes import Place
from ftml.fewshot.evaluation import Learned
from ftml.fewshot.functional import Net
from ftml.fewshot.method import TestSteps
from ftml.fewshot.network import is_own
from ftml.fewshot.networks.convolutional import Filters, standard
from ftml.fewshot.plan import Plan
from ftml.fewshot.released import ReleasedAdaptation
from ftml.fewshot.sources.interface import made_up
from ftml.registry import OneOf
from ftml.runtime import tensorfile

CPU = torch.device("cpu")
FIXED, STATISTICS = "_fixed/", "_statistics/"
DAMAGED = "this few-shot model file is damaged"
LARGEST_SAMPLE = 2**20

Arrays = Mapping[str, NDArray[Any]]
Outputs = Annotated[int, Field(ge=1, le=1_000)]


class Shape(Section):
    """A standard network has `filters`, and any other its `settings`. Rows have no `size`."""

    type: str
    filters: Filters | None = None
    channels: Annotated[int, Field(ge=1, le=1_000_000)]
    """Of a picture, or the numbers in a row."""
    size: Annotated[int, Field(ge=1, le=4_096)] | None = None
    ways: Outputs
    settings: dict[str, Any] | None = None

    @property
    def inputs(self) -> tuple[int, ...]:
        return (self.channels, self.size, self.size) if self.size else (self.channels,)


class ModelHeader(Section):
    """`network` is None for a module given to `meta_train`, and `batch` for all the examples.

    `ways` is 1 for regression. `state` names the method's state as `flattened` does.
    """

    kind: Literal["fewshot"]
    method: str
    network: Shape | None
    ways: Outputs
    steps: TestSteps
    batch: Annotated[int, Field(ge=1, le=1_000_000)] | None
    white: Annotated[int, Field(ge=1, le=FULL_WHITE)] = FULL_WHITE
    encoding: dict[str, Any] | None = None
    settings: dict[str, Any] = {}  # noqa: RUF012
    state: list[str] = []  # noqa: RUF012


def pack_model(plan: Plan, learned: Learned) -> bytes:
    network, data, test, net = plan.spec.network, plan.data, plan.testing, learned.net
    tensors = {STATISTICS + name: value for name, value in learned.statistics.items()}
    for key, value in learned.state.items():
        named = {"": value} if "/" in key else net.layout.split(value)
        tensors |= {_prefix(key) + name: part for name, part in named.items()}
    shape: dict[str, Any] | None = None
    if architecture := standard(network, data.inputs, data.outputs):
        shape = dataclasses.asdict(architecture)
    elif network.names():
        shape = dict(zip(("channels", "size"), data.inputs, strict=False))
        shape |= {"type": network.type, "ways": data.outputs}
        shape["settings"] = network.model_dump(mode="json")
        tensors |= {FIXED + name: value for name, value in net.fixed.items()}
    whole = test.batch == test.ways * test.shots and not (plan.method.sums_loss and test.batch)
    header: dict[str, Any] = {"kind": "fewshot", "method": plan.method.type}
    header |= {"network": shape, "ways": data.outputs}
    header |= {"steps": test.steps, "batch": None if whole else test.batch, **data.header()}
    header |= {"settings": plan.method.model_dump(mode="json"), "state": list(learned.state)}
    arrays = {name: value.numpy(force=True) for name, value in tensors.items()}
    return tensorfile.pack(
        ModelHeader.model_validate(header).model_dump(exclude_defaults=True), arrays
    )


def _prefix(key: str) -> str:
    """φ is under the module's own parameter names, and other weights under `KEY/NAME`."""
    return "" if key == "phi" else key if "/" in key else f"{key}/"


def unpack_model(
    written: Mapping[str, Any], arrays: Arrays, module: nn.Module | None
) -> tuple[ModelHeader, Learned]:
    released = {name: written[name] for name in ReleasedAdaptation.model_fields if name in written}
    try:
        header = ModelHeader.model_validate({k: v for k, v in written.items() if k not in released})
        descent = None if "phi" in header.state else ReleasedAdaptation.model_validate(released)
    except ValueError as error:
        raise InputError("", DAMAGED) from error
    if descent:
        method, keys, more = descent.upgraded(arrays)
        keys, arrays = [*keys, *more], {**arrays, **more}
    else:
        method, keys = _installed("deep method", header.settings), header.state
    # A method may mix its own types with φ's, so it keeps the type that it was trained in.
    double = all(array.dtype == np.float64 for name, array in arrays.items() if "/" not in name)
    net = _network(header, arrays, module, torch.float64 if double else torch.float32)
    state = {}
    for key in keys:
        if "/" not in key:
            state[key] = net.layout.join(_read(arrays, _prefix(key), net.first))
        elif key in arrays and np.isfinite(arrays[key]).all():
            state[key] = torch.tensor(arrays[key])
        else:
            raise InputError("", DAMAGED)
    state["phi"] = state["phi"].to(net.dtype)
    measured = any(name.startswith(STATISTICS) for name in arrays)
    statistics = _read(arrays, STATISTICS, net.blank_statistics()) if measured else {}
    return header, Learned(method, net, state, statistics)


def _network(
    header: ModelHeader, arrays: Arrays, module: nn.Module | None, dtype: torch.dtype
) -> Net:
    if (shape := header.network) is None:
        if module is None:
            cause = "this model is of a custom network: use FewshotModel.load(file, module)"
            raise InputError("module", cause)
        return Net(module, header.ways, CPU, dtype)
    settings = shape.settings or {"type": shape.type, "filters": shape.filters}
    network, inputs, place = _installed("network", settings), shape.inputs, Place(CPU, dtype)
    if shape.ways != header.ways:
        raise InputError("", DAMAGED)
    if is_own(network.build):
        # Before anything is built, since a header may claim any size.
        try:
            with torch.device("meta"):
                claimed = dict(network.build(inputs, shape.ways).named_parameters())
        except (ValueError, RuntimeError) as error:
            raise InputError("", DAMAGED) from error
        _read(arrays, "", claimed)
    sample = made_up(inputs, place) if math.prod(inputs) <= LARGEST_SAMPLE else None
    net = build(network, inputs, shape.ways, 0, place, sample=sample)
    for name, value in _read(arrays, FIXED, net.fixed, finite=False).items():
        net.fixed[name].data = value.to(net.fixed[name].dtype)
    return net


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
            or (finite and not (np.isfinite(array).all() and array.dtype.kind == "f"))
        ):
            cause = f"the model file lacks a {'finite ' * finite}{prefix + name} of shape"
            raise InputError("", f"{cause} {list(expected.shape)}")
        tensors[name] = torch.tensor(array)
    return tensors
