"""Training and testing a method in plain torch, one seed and one task at a time.

Each call is given a copy of the state, and random numbers that follow from its seed and episode.
So whatever a method does with them, a run resumes exactly and a test leaves nothing behind.
"""

import functools
import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ftml.fewshot.adaptation import Fetch
from ftml.fewshot.episodes import Episodes, Examples, Stream, generator
from ftml.fewshot.evaluation import Predict
from ftml.fewshot.method import MetaLearner, Method, Support, Task, flattened, nested, public
from ftml.fewshot.methods.batched import State, Step
from ftml.fewshot.modules import seeded
from ftml.fewshot.network import Net, tracked
from ftml.fewshot.steps import Steps

CURVE = re.compile(r"(?!test_|validation_)[a-z][a-z0-9_]{0,63}")


@dataclass(frozen=True)
class Plain:
    """A `Learned` that adapts as its method says. `state` is flattened."""

    method: Method
    net: Net
    state: dict[str, Tensor]

    def width(self, inputs: int) -> int:
        return 1

    def adapt(
        self, support: Examples, batches: Examples, noise: int, fetch: Fetch
    ) -> Steps[Predict]:
        given = _support(support, batches, 0, fetch)
        # As in training, so that a method may call autograd itself.
        state = nested({name: tracked(value.clone()) for name, value in self.state.items()})
        with _calling(self.net, noise), torch.enable_grad():
            adapted = self.method.adapt(self.net, state, given)
        yield
        return functools.partial(self._predict, adapted, fetch(support)[0], given.ways, noise)

    def _predict(
        self,
        adapted: Any,
        support: Tensor,
        ways: int,
        noise: int,
        queries: Tensor,
        transductive: bool,
    ) -> Steps[Tensor]:
        # An episode lists its queries class by class, which would give their labels away.
        order = torch.randperm(queries.shape[1], generator=torch.Generator().manual_seed(noise))
        shuffled, parts = queries[0, order], []
        for part in [shuffled] if transductive else shuffled.split(1):
            x = part if transductive else torch.cat([support, part])
            with _calling(self.net, noise + 1), torch.no_grad():
                logits = self.method.predict(self.net, adapted, x)
            found = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
            if found not in ((len(x), ways), (len(x), self.net.ways)):
                raise ValueError(f"`predict` must give logits of shape {len(x), ways}, not {found}")
            parts.append(logits[-len(part) :].detach())
            yield
        return torch.cat(parts)[None, order.argsort()]

    def stored(self, row: int) -> tuple[dict[str, Any], dict[str, Tensor]]:
        header = {"settings": self.method.model_dump(mode="json"), "state": list(self.state)}
        return header, {stored_name(name): value for name, value in self.state.items()}


def stored_name(name: str) -> str:
    """In a model file, φ is under the module's own parameter names."""
    return name.removeprefix("phi/")


@dataclass(frozen=True)
class PlainTrainer:
    """The state that it gives and takes is flattened, with a first axis for its one seed."""

    method: Method
    net: Net
    seed: int

    def initial(self) -> State:
        phi = {name: value.clone() for name, value in self.net.first.items()}
        noise = int(generator(self.seed, Stream.WEIGHTS, 1).integers(2**62))
        with _calling(self.net, noise):
            return self._kept(self.method.start(self.net, phi))

    def step(self, state: State, done: int, episodes: Episodes, fetch: Fetch) -> Step:
        assert isinstance(self.method, MetaLearner)
        queries = zip(fetch(episodes.queries), episodes.queries.labels[0], strict=True)
        tasks = [
            Task(_support(episodes.support, episodes.batches, task, fetch), x, y)
            for task, (x, y) in enumerate(queries)
        ]
        own = nested({name: value[0].clone() for name, value in state.items()})
        with _calling(self.net, episodes.noise), torch.enable_grad(), self.net.meta_training():
            result = self.method.update(self.net, own, tasks, done)
        if not isinstance(result, tuple) or len(result) != 2 or not isinstance(result[1], dict):
            raise TypeError("`update` must return the state and a dict of curves, which may be {}")
        yield
        return self._kept(result[0]), {name: self._point(name, v) for name, v in result[1].items()}

    def learned(self, state: State, done: int) -> Plain:
        return Plain(self.method, self.net, {n: value[0] for n, value in public(state).items()})

    def _kept(self, state: Any) -> State:
        """Laid out as a checkpoint would restore it."""
        return {
            name: value.detach().to(self.net.device).contiguous()[None]
            for name, value in flattened(state).items()
        }

    def _point(self, name: str, value: Any) -> Tensor:
        if not CURVE.fullmatch(name):
            cause = "is up to 64 of a-z, 0-9 and _, and starts with neither test_ nor validation_"
            raise ValueError(f"{name!r} cannot name a curve: a name {cause}")
        point = torch.as_tensor(value, dtype=torch.float64, device=self.net.device).detach()
        if point.numel() != 1:
            raise ValueError(f"the curve {name!r} must be one number, not {list(point.shape)}")
        return point.reshape(1).clone()


@contextmanager
def _calling(net: Net, noise: int) -> Iterator[None]:
    """Random numbers follow from `noise`, and new tensors are on the run's device."""
    with seeded(noise, net.device), nullcontext() if net.device.type == "cpu" else net.device:
        yield


def _support(support: Examples, batches: Examples, task: int, fetch: Fetch) -> Support:
    own, steps = support[0, task], batches[0, task]
    keys, places = (4 * own.rows + own.turns).sort()
    order = places[torch.searchsorted(keys, 4 * steps.rows + steps.turns)]
    return Support(fetch(own)[0], own.labels.clone(), int(own.labels.max()) + 1, order)
