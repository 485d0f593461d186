"""Meta-training: one method's `update`, for some seeds.

A call of code that is not ftml's gets copies of the state and the tasks, and random numbers that
follow from its seed and iteration. So whatever it does with them, a run resumes exactly.
"""

import logging
import re
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

from ftml.fewshot.building import calling, first_that_works
from ftml.fewshot.compile.iterations import Iterations, NativeIterations, TracedTasks, checksum
from ftml.fewshot.compile.tracing import NoReading, Trace, Untraceable
from ftml.fewshot.episodes import Episodes, Stream, noise
from ftml.fewshot.functional import Mode, Net
from ftml.fewshot.method import Trained
from ftml.fewshot.network import is_own
from ftml.fewshot.plan import Plan
from ftml.fewshot.replay import Replay, Stepped, Tensors, agree
from ftml.fewshot.state import flattened, nested
from ftml.fewshot.tasks import Tasks
from ftml.fewshot.transforms import each
from ftml.fewshot.weights import WeightLayout

log = logging.getLogger(__name__)

MOST_AT_ONCE = 100
BYTES_AT_ONCE = 2**23
"""Of one seed's states, which are kept for each iteration of a call."""
WORK_AT_ONCE = 1e10
"""In multiplications: a fraction of a second, after which a run can report or stop."""
CURVE = re.compile(r"(?!test_|validation_)[a-z][a-z0-9_]{0,63}")


class Trainer:
    """Takes one method's meta-iterations for a group of seeds, in the fastest way that works.

    Its states are flattened, with the seeds on a first axis. A step never changes one.
    """

    def __init__(self, plan: Plan, nets: Sequence[Net], seeds: Sequence[int]) -> None:
        self.plan, self.method, self.nets, self.seeds = plan, plan.method, nets, seeds
        self.guarded = not (is_own(type(self.method)) and nets[0].own)
        self.mode = nets[0].mode
        """If a user's code turns out not to allow a mode, the run goes on in the next."""
        self.replay = Replay(plan, nets[0], self.guarded)
        # On a CPU the seeds take turns, so that each has the same bytes beside any others.
        self._side_by_side = False if nets[0].device.type == "cpu" or nets[0].fixed else None
        self._native: dict[int, NativeIterations] = {}
        # A recording holds its module's other tensors as constants, and a user's may be random.
        self._recording = [row if net.fixed or not net.own else 0 for row, net in enumerate(nets)]

    def start(self) -> Tensors:
        states = []
        for net, seed in zip(self.nets, self.seeds, strict=True):
            with calling(net, noise(seed, Stream.WEIGHTS, 1), self.guarded):
                state = self.method.start(net, net.first.like(net.first.flat.clone()))
            states.append(_kept(state, net.layout, net.device))
        stacked: Tensors = each(lambda *own: torch.stack(own), *states)
        return stacked

    def at_once(self, state: Tensors, done: int) -> int:
        """How many iterations `steps` should be given next. Only machine code gains by several."""
        if not (self.replay.natively and done):
            return 1
        work = max(1.0, self.plan.multiplications) * len(self.nets)
        kept = sum(value.nbytes for value in state.values()) / len(self.nets)
        return max(1, int(min(MOST_AT_ONCE, WORK_AT_ONCE / work, BYTES_AT_ONCE / kept)))

    def steps(self, state: Tensors, episodes: Episodes, done: int) -> Iterations:
        """One iteration or more. `episodes` are `[seed, iteration, task, ...]`."""
        if done and self.replay.natively and self._compile(state, episodes, done):
            natives = (self._native[row] for row in self._recording)
            seeds = [
                n(of_seed(state, row), episodes.at(row), done) for row, n in enumerate(natives)
            ]
            stacked: Iterations = _stacked(seeds)
            return stacked
        points = []
        for number in range(episodes.x.shape[1]):
            state, curves = self.step(state, episodes.at((slice(None), number)), done + number)
            points.append((curves, checksum(state, curves, axes=1)))
        return Iterations(state, *each(lambda *own: torch.stack(own, 1), *points))

    def step(self, state: Tensors, episodes: Episodes, done: int) -> Stepped:
        """One iteration in torch: the next state, and each curve's point by seed."""

        def attempt(mode: Mode) -> Stepped:
            given = mode, state, episodes, done
            if mode == Mode.IN_TURN or len(self.seeds) == 1 or self._side_by_side is False:
                return self._in_turn(*given)
            return self._together(*given) if self._side_by_side else self._choose(*given)

        self.mode, result = first_that_works(self.mode, attempt, self.guarded)
        return result

    def _compile(self, state: Tensors, episodes: Episodes, done: int) -> bool:
        """Whether each seed's iteration is machine code by now.

        A user's is checked at the second iteration. A resumed run abides by that check.
        """
        for row, net in zip(self._recording, self.nets, strict=True):
            if row in self._native:
                continue
            mode = Mode.FAST if self.mode == Mode.FAST else Mode.IN_TURN
            step, own = self._update(net, mode), of_seed(state, row)
            try:
                with calling(net, 0, self.guarded):
                    with NoReading() if self.guarded else nullcontext():
                        native = NativeIterations(step, own, episodes.at((row, 0)))
                    if self.guarded and done == 1:
                        after, curves, _ = native(own, episodes.at((row, slice(1))), done)
                        expected = step(own, episodes.at((row, 0)), done)
                        if not agree(
                            (after, curves), ({n: expected[0][n] for n in after}, expected[1])
                        ):
                            raise Untraceable("the compiled iteration gives other numbers")
            except Exception as error:
                if not (self.guarded or isinstance(error, Untraceable)):
                    raise
                log.info("a meta-iteration could not be compiled: %s", error)
                self.replay.natively = False
                return False
            self._native[row] = native
        return True

    def _choose(self, *given: Any) -> Stepped:
        """Seeds go side by side from now on, unless a user's code turns out not to allow it."""
        try:
            result = self._together(*given)
        except Exception:
            if not self.guarded:
                raise
            self._side_by_side = False
            return self._in_turn(*given)
        self._side_by_side = True
        return result

    def _in_turn(self, mode: Mode, state: Tensors, episodes: Episodes, done: int) -> Stepped:
        results = []
        for row, (net, seed) in enumerate(zip(self.nets, self.seeds, strict=True)):
            (own, tasks), step = of_seed((state, episodes), row), self._update(net, mode)
            with calling(net, noise(seed, Stream.TRAIN, done), self.guarded):
                key = mode, self._recording[row]
                results.append(self.replay(key, step, own, tasks, done))
        joined: Stepped = _stacked(results)
        return joined

    def _together(self, mode: Mode, state: Tensors, episodes: Episodes, done: int) -> Stepped:
        """A random number raises, since it would have to follow from each seed."""
        step = torch.func.vmap(self._update(self.nets[0], mode), in_dims=(0, 0, None))
        with calling(self.nets[0], 0, self.guarded):
            return self.replay((mode, "together"), step, state, episodes, done)

    def _update(self, shared: Net, mode: Mode) -> Callable[..., Stepped]:
        method, training = self.method, self.plan.schedule.training
        assert isinstance(method, Trained) and training
        ways = training.ways if self.plan.data.supply.kind == "pictures" else shared.outputs
        plain = mode == Mode.FAST or not (shared.convolves and self.plan.schedule.second_order)
        plain &= not self.guarded

        def update(
            state: Tensors, episodes: Episodes, done: Any, trace: Trace | None = None
        ) -> Stepped:
            net = shared.using(mode, training=True)
            if not is_own(type(method)):
                state, episodes = each(torch.clone, (state, episodes))
            given = net, episodes, ways, net.width(self.plan.held_in_training), plain
            tasks = (
                TracedTasks(*given, trace=trace) if trace and len(episodes.x) > 1 else Tasks(*given)
            )
            with torch.enable_grad():
                result = method.update(net, nested(state, net.layout), tasks, done)
            if not isinstance(result, tuple) or len(result) != 2 or not isinstance(result[1], dict):
                raise TypeError(
                    "`update` must return the state and a dict of curves, which may be {}"
                )
            curves = {name: _point(name, value, net.device) for name, value in result[1].items()}
            return _kept(result[0], net.layout, net.device), curves

        return update


def of_seed(stacked: Any, row: int) -> Any:
    """One seed's part, laid in memory as it would be alone."""
    return each(lambda value: value[row].clone() if len(value) > 1 else value[row], stacked)


def _stacked(seeds: Sequence[Any]) -> Any:
    """The inverse of `of_seed`."""
    return each(lambda *own: torch.stack(own) if own[1:] else own[0][None], *seeds)


def _kept(state: Any, layout: WeightLayout, device: torch.device) -> Tensors:
    """Laid out as a checkpoint would restore it."""
    flat = flattened(state, layout) if isinstance(state, dict) else {}
    if "phi" not in flat:
        raise TypeError("the state must be a dict, with the network's weights under 'phi'")
    return {name: value.detach().to(device).contiguous() for name, value in flat.items()}


def _point(name: str, value: Any, device: torch.device) -> Tensor:
    if not CURVE.fullmatch(name):
        cause = "is up to 64 of a-z, 0-9 and _, and starts with neither test_ nor validation_"
        raise ValueError(f"{name!r} cannot name a curve: a name {cause}")
    point = torch.as_tensor(value, dtype=torch.float64, device=device).detach()
    if point.numel() != 1:
        raise ValueError(f"the curve {name!r} must be one number, not {list(point.shape)}")
    return point.reshape(()).clone()
