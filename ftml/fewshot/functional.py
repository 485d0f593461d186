"""A module as a method calls it: a function of its weights, for one task."""

import copy
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from enum import IntEnum
from functools import cached_property
from types import MappingProxyType
from typing import Any, Self, TypeVar

from ftml.errors import InputError
from ftml.fewshot.lazy import Tensor, torch
from ftml.fewshot.transforms import is_tracked, trees, value_and_gradient
from ftml.fewshot.weights import Named, WeightLayout, Weights

Tree = TypeVar("Tree")

# Floats in flight. A CPU is fastest while they fit its cache, and a GPU once it is full.
CPU_FLOATS, GPU_FLOATS = 8_000_000, 250_000_000

ORDINARY_LAYERS = (
    *("Sequential", "Identity", "Flatten", "Linear", "Conv2d", "MaxPool2d"),
    *("BatchNorm1d", "BatchNorm2d", "GroupNorm", "LayerNorm"),
    *("ReLU", "LeakyReLU", "GELU", "SiLU", "Sigmoid", "Tanh"),
)
"""Of `torch.nn`. They draw no random numbers, and do the same whatever numbers they are given."""


class Mode(IntEnum):
    """Ways to run a method, from the fastest to the one that any code allows."""

    FAST = 0
    """Under `vmap`, with the written-out derivatives of a standard network."""
    BATCHED = 1
    """Under `vmap`."""
    IN_TURN = 2
    """A task at a time, with plain autograd."""


def is_lazy(module: "torch.nn.Module") -> bool:
    return any(map(torch.nn.parameter.is_lazy, module.parameters()))


class Net:
    """A module as a function of its weights, which is how a method sees its network.

    It holds a private copy of the module, which no call changes. Frozen parameters stay as they
    are. So do buffers and inputs: each call gets copies, or one task could leave something behind
    for the next. Batch norm uses the batch's statistics, unless it is given others.

    Args:
        module: Maps a batch of inputs to `[n, outputs]`.
        outputs: The number of classes, or 1 for regression.
        device: Where it computes.
        dtype: The type of its weights.
        sample: Two inputs, on which a user's module is tried.
        pretrained: Whether batch norm keeps the running statistics that the module comes with.
        floats: For a built-in network, the numbers that a backward pass keeps for one input.
        twice: Whether its gradients will be differentiated.

    Raises:
        InputError: If the module has nothing to learn, or its outputs have another shape.

    Example:
        >>> net = Net(torch.nn.Linear(2, 1), 1, torch.device("cpu"), torch.float32)
        >>> phi, x, y = net.first, torch.eye(2), torch.tensor([5.0, -5.0])
        >>> theta = phi - 0.1 * net.gradient(phi, x, y)
        >>> bool(net.loss(net(theta, x), y) < net.loss(net(phi, x), y))
        True
    """

    mode = Mode.BATCHED
    statistics: Named = MappingProxyType({})
    """What batch norm uses in place of the batch's, under the names of its buffers."""
    training = False
    """In meta-training, where dropout is on and a gradient may be differentiated."""
    differentiating = False
    """While a meta-gradient is being taken."""
    classes = 0
    """How many classes of pictures there are to train on, with their turns."""
    products: "torch.dtype | None" = None
    """The type of the convolutions, where it is not that of the weights."""
    _reorders = False
    """Whether each call takes copies of the kernels with their channels last."""

    def __init__(
        self,
        module: "torch.nn.Module",
        outputs: int,
        device: "torch.device",
        dtype: "torch.dtype",
        sample: Tensor | None = None,
        pretrained: bool = False,
        floats: int = 0,
        twice: bool = False,
    ) -> None:
        if not isinstance(module, torch.nn.Module):
            raise InputError("network", f"must be a torch.nn.Module, not {type(module).__name__}")
        if is_lazy(module):
            raise InputError("network", "has lazy layers: call it on a batch of inputs first")
        trees()  # Before any transform meets its weights.
        self.module = copy.deepcopy(module).to(device, dtype).eval()
        self.outputs, self.device, self.dtype = outputs, device, dtype
        layers = self.module.named_modules()
        self._norms = {
            n: m for n, m in layers if isinstance(m, torch.nn.modules.batchnorm._BatchNorm)
        }
        self.pretrained = pretrained
        if not pretrained:
            torch.func.replace_all_batch_norm_modules_(self.module)
        parameters = dict(self.module.named_parameters())
        learned = {name: p.detach() for name, p in parameters.items() if p.requires_grad}
        if not learned:
            raise InputError("network", "has no parameter to learn")
        self._buffers = dict(self.module.named_buffers())
        self.fixed = {n: p for n, p in parameters.items() if n not in learned} | self._buffers
        self._tied = len([*self.module.named_parameters(remove_duplicate=False)]) > len(parameters)
        self._tied |= len([*self.module.named_buffers(remove_duplicate=False)]) > len(self._buffers)
        self._sample, self._floats, self.own = sample, floats, floats > 0
        self._head_shape: list[int] = []
        """Of what the head was last given for one input, before `features` flattened it."""
        self.convolves = any(p.dim() > 2 for p in parameters.values())
        shapes = tuple((name, tuple(value.shape)) for name, value in learned.items())
        # Convolutions are faster with their channels last, though not in their second derivative.
        # And a module's `view` may not allow it.
        for channels_last in (True, False) if sample is not None or self.own else (False,):
            self.layout = WeightLayout(shapes, channels_last)
            self.first = self.weights(learned)
            try:
                if sample is not None:
                    self._floats = self._count_floats(sample)
                break
            except RuntimeError:
                if not channels_last:
                    raise
        self._may_reorder = twice and channels_last and self.convolves and device.type == "cpu"
        if twice:
            self.layout = WeightLayout(shapes, False)
            self.first = self.weights(learned)

    def __call__(self, weights: Named, x: Tensor) -> Tensor:
        """`[n, outputs]`: a logit for each class, or the one predicted value."""
        if self.products is not None:
            return self.apply_head(weights, self.features(weights, x))
        return self._call(weights, x)

    def features(self, weights: Named, x: Tensor) -> Tensor:
        """What the head is given, `[n, features]`."""
        with ExitStack() as stack:
            if self.products is not None:
                stack.enter_context(torch.autocast(self.device.type, self.products, True, False))
            return self._head_input(weights, x).flatten(1).to(self.dtype)

    def apply_head(self, weights: Named, features: Tensor) -> Tensor:
        """The head's outputs. Of `weights`, only those that `head` names are read."""
        given = {own: weights[name] for name, own in self._head_names.items()}
        given |= {name: buffer.clone() for name, buffer in self._head.named_buffers()}
        prefix = self._head_path + "."
        given |= {
            n.removeprefix(prefix): v for n, v in self.statistics.items() if n.startswith(prefix)
        }
        if len(self._head_shape) > 1:
            features = features.unflatten(1, self._head_shape)
        outputs: Tensor = torch.func.functional_call(self._head, given, features)
        return outputs

    @property
    def head(self) -> list[str]:
        """The names of the head's weights."""
        return list(self._head_names)

    def count_features(self) -> int:
        """The length of what `features` gives for one input."""
        if self._sample is None:
            return int(self._head.in_features)  # type: ignore[arg-type]
        with torch.no_grad():
            return self.features(self.first, self._sample).shape[1]

    @property
    def ways(self) -> int:
        return self.outputs

    @property
    def regresses(self) -> bool:
        return self.outputs == 1

    @property
    def traceable(self) -> bool:
        """Whether a trace of its passes may become machine code."""
        return self.device.type == "cpu" and not (self.convolves and self.own)

    @property
    def ordinary(self) -> bool:
        """Whether it runs no code but that of `ORDINARY_LAYERS`, and learns all that it holds."""
        known = {getattr(torch.nn, name) for name in ORDINARY_LAYERS}
        return not self.fixed and all(
            type(layer) in known
            and not any(v for k, v in vars(layer).items() if k == "forward" or k.endswith("_hooks"))
            for layer in self.module.modules()
        )

    def loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        """The mean cross-entropy, or for regression the mean squared error."""
        if self.regresses:
            return (outputs.squeeze(1) - y).square().mean()
        return torch.nn.functional.cross_entropy(outputs, y)

    def gradient(
        self, weights: Named, x: Tensor, y: Tensor, names: Iterable[str] | None = None
    ) -> Any:
        """The gradient of the mean loss on a batch. A meta-gradient passes through it.

        Args:
            weights: Where the gradient is taken.
            x: The inputs.
            y: Their classes or values.
            names: The weights to differentiate in. The default is all of them.

        Returns:
            `Weights`, or a dict if `names` are given.
        """
        if names is None:
            return self.loss_and_gradient(weights, x, y)[1]
        net, named = self._with(training=True), dict(weights)
        point = {name: named[name] for name in names}
        return self.differentiate(lambda part: net.loss(net(named | part, x), y), point)[1]

    def loss_and_gradient(
        self, weights: Named, x: Tensor, y: Tensor, scale: float = 1.0
    ) -> tuple[Tensor, Weights]:
        """The loss as a plain number, and its gradient, both times `scale`."""
        net = self._with(training=True)

        def loss(theta: Weights) -> Tensor:
            mean = net.loss(net(theta, x), y)
            return mean if scale == 1 else mean * scale

        return self.differentiate(loss, self.weights(weights))

    def differentiate(self, function: Callable[[Tree], Tensor], point: Tree) -> tuple[Tensor, Tree]:
        """A function's value and gradient at weights, a tensor, or a dict or tuple of those."""
        wanted = self.differentiating or (self.training and is_tracked(point))
        return value_and_gradient(function, point, wanted and torch.is_grad_enabled())

    def weights(self, named: Named) -> Weights:
        """A dict with the names of φ, as `Weights`."""
        flat = named.flat if isinstance(named, Weights) else self.layout.join(named)
        return Weights(flat, self.layout)

    def using(self, mode: Mode, training: bool = False, statistics: Named | None = None) -> Self:
        """The same network in another mode. It shares the module."""
        net = self._with(mode=mode, training=training, statistics=statistics or {})
        return net if training else net.differentiated_once()

    def differentiated_once(self) -> Self:
        """The same network, for passes whose gradient will not be differentiated in its turn."""
        return self._with(_reorders=True) if self._may_reorder else self

    def width(self, inputs: int) -> int:
        """How many tasks of so many inputs each are best computed together."""
        cpu = self.device.type == "cpu"
        # `vmap` makes a convolution a grouped one, which a CPU computes more slowly than a loop.
        if self.mode == Mode.IN_TURN or not self._floats or (cpu and self.convolves):
            return 1
        floats = inputs * self._floats + 2 * len(self.first.flat)
        return max(1, (CPU_FLOATS // 4 if cpu else GPU_FLOATS) // floats)

    def fits_cache(self, inputs: int) -> bool:
        """Whether a CPU's cache holds what a backward pass keeps for so many inputs."""
        return 0 < inputs * self._floats <= CPU_FLOATS

    def rows(self) -> int:
        """How many inputs that do not inform each other are best predicted together."""
        budget = CPU_FLOATS if self.device.type == "cpu" else GPU_FLOATS
        return max(1, budget // (self._floats or budget))

    def measure(self, weights: Named, x: Tensor) -> dict[str, Tensor]:
        """The mean and variance that each batch norm finds in `x`: `statistics` for later."""
        found = {}

        def watch(name: str) -> Callable[..., None]:
            def record(_: Any, inputs: tuple[Tensor]) -> None:
                channels = inputs[0].transpose(0, 1).flatten(1).to(self.dtype)
                found[f"{name}.running_var"] = channels.var(1, correction=0)
                found[f"{name}.running_mean"] = channels.mean(1)

            return record

        if self._norms and not self.pretrained:
            with ExitStack() as hooks, torch.no_grad():
                for name, norm in self._norms.items():
                    hooks.enter_context(norm.register_forward_pre_hook(watch(name)))
                self._call(weights, x)
        return found

    def blank_statistics(self) -> dict[str, Tensor]:
        """Of the names and shapes that `measure` gives."""
        return {
            f"{name}.running_{moment}": torch.empty(norm.num_features, dtype=self.dtype)
            for name, norm in self._norms.items()
            for moment in ("mean", "var")
        }

    def mixes(self) -> bool:
        """Whether one input's outputs may depend on the others in its batch."""
        if self._sample is None:
            return not self.own or bool(self._norms and not self.statistics)
        # Away from the first weights, where a layer that starts at zero would hide it.
        noise = torch.randn(len(self.first.flat), generator=torch.Generator().manual_seed(0))
        weights = self.first + self.first.like(0.01 * noise.to(self.device, self.dtype))
        with torch.no_grad():
            one, other = (self._call(weights, self._sample[rows])[0] for rows in ([0, 0], [0, 1]))
        return not torch.equal(one, other)

    def _with(self, **changes: Any) -> Self:
        other = copy.copy(self)
        vars(other).update(changes)
        return other

    def _call(self, weights: Named, x: Tensor) -> Tensor:
        if isinstance(weights, Weights):
            named = self.layout.split(weights.flat)
        elif odd := sorted(weights.keys() ^ self.first.keys()):
            raise ValueError(f"the weights must have exactly the names of φ, and differ in {odd}")
        else:
            named = dict(weights)
        if self.device.type == "cuda":
            # cuDNN's batch norm ends the process unless its weights are aligned to 16 bytes.
            named |= {
                n: w.clone() for n, w in named.items() if w.storage_offset() * w.itemsize % 16
            }
        if self._reorders and not torch._C._are_functorch_transforms_active():
            kernels = ((name, value) for name, value in named.items() if value.dim() == 4)
            named |= {n: kernel.clone(memory_format=torch.channels_last) for n, kernel in kernels}
        if self.module.training != self.training:
            self.module.train(self.training)
            for norm in self._norms.values():
                norm.eval()  # Where it has no running statistics, it uses the batch's even so.
        named |= {name: buffer.clone() for name, buffer in self._buffers.items()}
        named |= self.statistics
        x = x if self.own else x.clone()
        with ExitStack() as hooks:
            if self.convolves and torch._C._are_functorch_transforms_active():
                for norm in self._norms.values():
                    hooks.enter_context(norm.register_forward_pre_hook(self._plain_input))
            outputs = torch.func.functional_call(self.module, named, x, tie_weights=self._tied)
        if not isinstance(outputs, torch.Tensor) or outputs.shape != (len(x), self.outputs):
            found = list(outputs.shape) if isinstance(outputs, torch.Tensor) else type(outputs)
            cause = f"must return outputs of shape {[len(x), self.outputs]}, not {found}"
            raise InputError("network", cause)
        return outputs

    def _plain_input(self, _: Any, inputs: tuple[Tensor]) -> Tensor:
        """Under `vmap`, batch norm cannot mix types, and cuDNN's cannot have its channels last."""
        return inputs[0].to(self.dtype).reshape(-1).view(inputs[0].shape)

    def _head_input(self, weights: Named, x: Tensor) -> Tensor:
        given: list[Tensor] = []
        with self._head.register_forward_pre_hook(lambda _, inputs: given.append(inputs[0])):
            self._call(weights, x)
        self._head_shape[:] = given[-1].shape[1:]
        return given[-1]

    def _count_floats(self, sample: Tensor) -> int:
        """What the layers give for one input."""
        sizes: list[int] = []

        def count(_: Any, inputs: Any, output: Any) -> None:
            sizes.append(output.numel() if torch.is_tensor(output) else 0)

        with ExitStack() as hooks, torch.no_grad():
            for layer in self.module.modules():
                if not any(layer.children()) and not isinstance(layer, torch.jit.ScriptModule):
                    hooks.enter_context(layer.register_forward_hook(count))
            self._call(self.first, sample)
        return (sample.numel() + 2 * sum(sizes)) // len(sample)

    @cached_property
    def _head_path(self) -> str:
        layers = dict(self.module.named_modules())
        # Layers are listed as they were defined, which need not be the order of their use.
        linear = [
            name
            for name, layer in layers.items()
            if isinstance(layer, torch.nn.Linear) and layer.out_features == self.outputs
        ]
        if "head" not in layers and not linear:
            cause = f"no layer is named `head`, and none is a Linear with {self.outputs} outputs"
            raise InputError("network", f"has no head for this method: {cause}")
        return "head" if "head" in layers else linear[-1]

    @property
    def _head(self) -> "torch.nn.Module":
        return self.module.get_submodule(self._head_path)

    @cached_property
    def _head_names(self) -> dict[str, str]:
        """Each learned weight of the head, by its name in the module and in the head."""
        own = {parameter: name for name, parameter in self._head.named_parameters()}
        found = self.module.named_parameters()
        return {name: own[p] for name, p in found if p in own and p.requires_grad}
