"""From a spec's network to a `Net`, and the guards around code that is not ftml's."""

import copy
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TypeVar

import torch
from torch import Tensor, nn

from ftml.fewshot.episodes import Place
from ftml.fewshot.fast.convnet import ConvNet
from ftml.fewshot.fast.net import FastNet
from ftml.fewshot.functional import Mode, Net, is_lazy
from ftml.fewshot.network import Network, is_own
from ftml.fewshot.networks.convolutional import standard

Result = TypeVar("Result")


def build(
    network: Network,
    inputs: tuple[int, ...],
    outputs: int,
    seed: int,
    place: Place,
    precision: str = "float32",
    sample: Tensor | None = None,
    twice: bool = False,
) -> Net:
    """With the seed's first weights, which are the same under every method."""
    with seeded(seed, place.device):
        module = sized(network.build(inputs, outputs), inputs, sample)
        if not is_own(network.build):
            return Net(module, outputs, *place, sample, network.pretrained, twice=twice)
    architecture, floats = standard(network, inputs, outputs), network.footprint(inputs, outputs)[1]
    net = (FastNet if architecture else Net)(module, outputs, *place, floats=floats)
    if precision == "auto":
        native = (
            torch.cuda.is_bf16_supported(including_emulation=False)
            if place.device.type == "cuda"
            # A standard network's compiled float32 is faster than torch's bfloat16.
            else not architecture and torch.cpu.get_capabilities().get("avx512_bf16", False)
        )
        precision = "bfloat16" if native else "float32"
    if precision == "bfloat16" and net.convolves:
        net.products = torch.bfloat16
    if architecture and isinstance(net, FastNet):
        net.kernels = ConvNet(architecture, net.products or place.dtype, place.device)
        net.first = net.first.like(place.put(architecture.initial(seed)))
    return net


def sized(module: nn.Module, inputs: tuple[int, ...], sample: Tensor | None) -> nn.Module:
    """If it has lazy layers, a copy in which they have their sizes."""
    if isinstance(module, nn.Module) and is_lazy(module):
        module = copy.deepcopy(module).eval()
        x, first = torch.zeros(2, *inputs) if sample is None else sample, next(module.parameters())
        with torch.no_grad():
            module(x.to(first.device, first.dtype if x.is_floating_point() else x.dtype, copy=True))
    return module


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch's global generator for a while, and leave it as it was."""
    devices = [device] if device.type == "cuda" else []
    with torch.random.fork_rng(devices):
        torch.default_generator.manual_seed(seed)
        for gpu in devices:
            with torch.cuda.device(gpu):
                torch.cuda.manual_seed(seed)
        yield


@contextmanager
def calling(net: Net, noise: int, guarded: bool) -> Iterator[None]:
    """Where `guarded`, random numbers follow from `noise`, and new tensors are on the device."""
    with ExitStack() as stack:
        if net.device.type == "cuda":
            # A graph records the current card's work, and would be empty for another's.
            stack.enter_context(torch.cuda.device(net.device))
            # cuDNN's recurrent layers have no second derivative.
            recurrent = any(isinstance(layer, nn.RNNBase) for layer in net.module.modules())
            flags = torch.backends.cudnn.flags(not recurrent, deterministic=True, allow_tf32=False)
            stack.enter_context(flags)
        if guarded:
            stack.enter_context(seeded(noise, net.device))
            # Nor has fused attention.
            stack.enter_context(nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH))
            if net.device.type != "cpu":
                stack.enter_context(net.device)
        yield


def first_that_works(
    fastest: Mode, compute: Callable[[Mode], Result], guarded: bool
) -> tuple[Mode, Result]:
    """A user's code may not allow `vmap`. A fault of its own shows again in the last mode."""
    if not guarded:
        return fastest, compute(fastest)
    for mode in map(Mode, range(fastest, Mode.IN_TURN)):
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("error", "There is a performance drop")
                return mode, compute(mode)
        except (MemoryError, torch.OutOfMemoryError):
            raise
        except Exception:
            continue
    return Mode.IN_TURN, compute(Mode.IN_TURN)
