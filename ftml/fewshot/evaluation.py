"""Scoring what a method has learned on held-out episodes. No method sees a query's label."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional

from ftml.fewshot.building import calling, first_that_works
from ftml.fewshot.compile.program import CompiledFunction
from ftml.fewshot.compile.tracing import Trace
from ftml.fewshot.episodes import PADDING, UNSEEN, Episodes
from ftml.fewshot.functional import Mode, Net
from ftml.fewshot.method import Method
from ftml.fewshot.network import is_own
from ftml.fewshot.state import nested
from ftml.fewshot.tasks import Support, Task, Tasks
from ftml.fewshot.transforms import each, tracked


@dataclass(frozen=True)
class Learned:
    """What one seed has learned, ready to adapt to new tasks. `state` is flattened."""

    method: Method
    net: Net
    state: dict[str, Tensor]
    statistics: dict[str, Tensor] = field(default_factory=dict)
    compiled: dict[Hashable, CompiledFunction] | None = None
    """If episodes are to run as machine code: that code, for each kind of episode so far."""

    @property
    def guarded(self) -> bool:
        return not (is_own(type(self.method)) and self.net.own)

    def net_in(self, mode: Mode) -> Net:
        return self.net.using(mode, statistics=self.statistics)

    def outputs(self, episodes: Episodes, held: int, transductive: bool, noise: int) -> Tensor:
        """`[tasks, queries, outputs]`, where a task keeps at most `held` examples at a time."""
        count, queries = episodes.query_y.shape
        # An episode lists its queries class by class, which would give their labels away.
        order = torch.rand(count, queries, generator=torch.Generator().manual_seed(noise))
        order, tasks = (
            order.argsort(1).to(self.net.device),
            torch.arange(count, device=self.net.device),
        )
        episodes = episodes._replace(query_x=episodes.query_x[tasks[:, None], order])
        # Found out here, since its trial can run neither under `vmap` nor in `calling`.
        transductive = self._independent or transductive

        def attempt(mode: Mode) -> Tensor:
            net = self.net_in(mode)
            width = min(count, net.width(held))

            def solve(task: Task) -> Tensor:
                support = task.support
                adapted = self.adapt(net, support)
                return self._predict(net, adapted, support, task.x, transductive, width)

            with calling(net, noise, self.guarded), torch.no_grad():
                return Tasks(net, episodes, net.outputs, width).map(solve)

        if self.compiled is None:
            _, outputs = first_that_works(self.net.mode, attempt, self.guarded)
        else:
            outputs = self._natively(self.compiled, episodes, transductive)
        return outputs[tasks[:, None], order.argsort(1)]

    def adapt(self, net: Net, support: Support) -> Any:
        state, own = self.state, is_own(type(self.method))
        if not own:
            state = {name: value.clone() for name, value in state.items()}
            support = support._replace(x=support.x.clone(), y=support.y.clone())
        # As in training, so that a method may call autograd itself.
        tracks = net.mode == Mode.IN_TURN and not own
        with torch.set_grad_enabled(tracks):
            given = nested(each(tracked, state) if tracks else state, net.layout)
            return self.method.adapt(net, given, support)

    def predict(self, net: Net, adapted: Any, support: Support, x: Tensor) -> Tensor:
        """For one task. No row of `x` informs another."""
        with torch.no_grad():
            return self._predict(net, adapted, support, x, self._independent, 1)

    def _natively(
        self, compiled: dict[Hashable, CompiledFunction], episodes: Episodes, together: bool
    ) -> Tensor:
        net, count = self.net_in(Mode.FAST), len(episodes)

        def solve(_: Trace, *tensors: Tensor) -> list[Tensor]:
            task = Tasks(net, Episodes(*tensors[:count]).at(None), net.outputs, 1)[0]
            learned = replace(self, state=dict(zip(self.state, tensors[count:], strict=True)))
            with torch.no_grad():
                adapted = learned.adapt(net, task.support)
                return [self._predict(net, adapted, task.support, task.x, together, None)]

        # The pictures of a second data set may have another type than those of the validation.
        if (kind := (together, episodes.x.dtype)) not in compiled:
            compiled[kind] = CompiledFunction(solve, [*episodes.at(0), *self.state.values()])
        outputs = torch.empty(*episodes.query_y.shape, net.outputs, dtype=net.dtype)
        state = (value[None] for value in self.state.values())
        compiled[kind]([part.contiguous() for part in (*episodes, *state)], [outputs])
        return outputs

    @cached_property
    def _independent(self) -> bool:
        """Whether queries cannot inform each other even in one batch."""
        return is_own(self.method.predict) and not self.net_in(Mode.IN_TURN).mixes()

    def _predict(
        self, net: Net, adapted: Any, support: Support, x: Tensor, together: bool, tasks: int | None
    ) -> Tensor:
        """`tasks` are being predicted side by side. None is one in a trace, which has no `vmap`."""

        def call(rows: Tensor) -> Tensor:
            outputs = self.method.predict(net, adapted, rows)
            found = tuple(outputs.shape) if isinstance(outputs, Tensor) else type(outputs).__name__
            if found not in ((len(rows), support.ways), (len(rows), net.outputs)):
                wanted = len(rows), support.ways
                raise ValueError(f"`predict` must give outputs of shape {wanted}, not {found}")
            return outputs.detach()

        def alone(query: Tensor) -> Tensor:
            return call(torch.cat([support.x, query[None]]))[-1]

        if together:
            size = max(1, net.rows() // (tasks or 1)) if self._independent else len(x)
            return torch.cat([call(part) for part in x.split(size)])
        if tasks is None or (size := net.width(len(support.x) + 1) // tasks) < 2:
            return torch.stack([alone(query) for query in x.unbind()])
        outputs: Tensor = torch.func.vmap(alone, randomness="same", chunk_size=size)(x)
        return outputs


class EpisodeSums(NamedTuple):
    """Sums over episodes. One has n queries, and m is its number right or its squared error."""

    episodes: float = 0.0
    loss: float = 0.0
    m: float = 0.0
    n: float = 0.0
    mm: float = 0.0
    mn: float = 0.0
    nn: float = 0.0
    unseen: float = 0.0

    def adding(self, outputs: Tensor, targets: Tensor) -> Self:
        real, outputs = targets != PADDING, outputs.double()
        unseen = torch.zeros_like(real)
        if targets.is_floating_point():
            merits = losses = (outputs[..., 0] - targets).square()
        else:
            merits = (outputs.argmax(2) == targets) & outputs.isfinite().all(2)
            losses = functional.cross_entropy(outputs.mT, targets.clamp(min=0), reduction="none")
            unseen = targets == UNSEEN
            losses = losses.where(~unseen, 0)
        loss, m, n = (part.double().where(real, 0).sum(1) for part in (losses, merits, real))
        parts = [torch.ones_like(n), loss, m, n, m * m, m * n, n * n, unseen.double().sum(1)]
        sums = torch.stack(parts).sum(1).tolist()
        return type(self)(*(a + b for a, b in zip(self, sums, strict=True)))

    @property
    def mean(self) -> float:
        return self.m / self.n

    @property
    def interval(self) -> float | None:
        """Half the 95% interval of `mean`, a ratio of sums over episodes, by Student's t."""
        from scipy.special import stdtrit

        if self.episodes < 2:
            return None
        squares = max(0.0, self.mm - 2 * self.mean * self.mn + self.mean * self.mean * self.nn)
        error = math.sqrt(squares * self.episodes / (self.episodes - 1)) / self.n
        return float(stdtrit(self.episodes - 1, 0.975)) * error
