"""Meta-training: one method's `update`, for some seeds.

A call of code that is not ftml's gets copies of the state and the tasks, and random numbers that
follow from its seed and iteration. So whatever it does with them, a run resumes exactly.
"""

import re
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ftml.fewshot.building import calling, first_that_works
from ftml.fewshot.episodes import Episodes, Stream, noise
from ftml.fewshot.functional import Mode, Net
from ftml.fewshot.method import Trained
from ftml.fewshot.network import is_own
from ftml.fewshot.plan import Plan
from ftml.fewshot.replay import Replay, Step, Stepped, Tensors, agree
from ftml.fewshot.state import flattened, nested
from ftml.fewshot.tasks import Tasks
from ftml.fewshot.transforms import each
from ftml.fewshot.weights import FUSED_FROM, WeightLayout

CURVE = re.compile(r"(?!test_|validation_)[a-z][a-z0-9_]{0,63}")


class Trainer:
    """Its states are flattened, with the seeds on a first axis. A step never changes one."""

    def __init__(self, plan: Plan, nets: Sequence[Net], seeds: Sequence[int]) -> None:
        self.plan, self.method, self.nets, self.seeds = plan, plan.method, nets, seeds
        self.guarded = not (is_own(type(self.method)) and nets[0].own)
        self.mode = nets[0].mode
        """It falls for good when the code turns out not to allow it."""
        self.replay = Replay(plan, nets[0], self.guarded)
        net, cpu = nets[0], nets[0].device.type == "cpu"
        small = len(net.first.flat) < FUSED_FROM and net.dtype == torch.float32
        small &= not (self.guarded or net.convolves or self.replay.compiles)
        self._doubled = cpu and small and plan.data.same_for_all_seeds
        """On a CPU a seed gets the same bytes beside any others, which only a small `mlp` allows.
        Even then a batch of one is rounded differently, so a lone seed goes beside its own copy.
        """
        for own in nets if self._doubled else ():
            own.align()
        self._side_by_side = None if self._doubled or not (cpu or net.fixed) else False

    def start(self) -> Tensors:
        states = []
        for net, seed in zip(self.nets, self.seeds, strict=True):
            with calling(net, noise(seed, Stream.WEIGHTS, 1), self.guarded):
                state = self.method.start(net, net.first.like(net.first.flat.clone()))
            states.append(_kept(state, net.layout, net.device))
        stacked: Tensors = each(lambda *own: torch.stack(own), *states)
        return stacked

    def step(self, state: Tensors, episodes: Episodes, done: int) -> Stepped:
        """The next state, and each curve's point by seed."""

        def attempt(mode: Mode) -> Stepped:
            given = mode, state, episodes, done
            if mode == Mode.IN_TURN or len(self.seeds) == 1 or self._side_by_side is False:
                return self._in_turn(*given)
            return self._together(*given) if self._side_by_side else self._choose(*given)

        self.mode, result = first_that_works(self.mode, attempt, self.guarded)
        return result

    def _choose(self, *given: Any) -> Stepped:
        """Try both ways once. On a CPU they must agree to the bit."""
        result, net = self._in_turn(*given), self.nets[0]
        self._side_by_side = False
        try:
            other = self._together(*given)
        except Exception:
            if not self.guarded:
                raise
            return result
        self._side_by_side = net.device.type != "cpu" or agree(result, other, exactly=True)
        return other if self._side_by_side else result

    def _in_turn(self, mode: Mode, state: Tensors, episodes: Episodes, done: int) -> Stepped:
        results = []
        for row, (net, seed) in enumerate(zip(self.nets, self.seeds, strict=True)):
            (own, tasks), step = of_seed((state, episodes), row), self._update(net, mode)
            step = _doubled(step) if self._doubled else step
            with calling(net, noise(seed, Stream.TRAIN, done), self.guarded):
                key = mode, row if net.fixed else 0
                results.append(self.replay(key, step, own, tasks, done))
        joined: Stepped = each(lambda *own: torch.stack(own) if own[1:] else own[0][None], *results)
        return joined

    def _together(self, mode: Mode, state: Tensors, episodes: Episodes, done: int) -> Stepped:
        """A random number raises, since it would have to follow from each seed."""
        step = torch.func.vmap(self._update(self.nets[0], mode), in_dims=(0, 0, None))
        with calling(self.nets[0], 0, self.guarded):
            return self.replay((mode, "together"), step, state, episodes, done)

    def _update(self, shared: Net, mode: Mode) -> Step:
        method, training = self.method, self.plan.schedule.training
        assert isinstance(method, Trained) and training
        ways = training.ways if self.plan.data.supply.kind == "pictures" else shared.outputs
        plain = mode == Mode.FAST or not (shared.convolves and self.plan.schedule.second_order)
        plain &= not self.guarded

        def update(state: Tensors, episodes: Episodes, done: Any) -> Stepped:
            net = shared.using(mode, training=True)
            if not is_own(type(method)):
                state, episodes = each(torch.clone, (state, episodes))
            tasks = Tasks(net, episodes, ways, net.width(self.plan.held_in_training), plain)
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


def _doubled(step: Step) -> Step:
    def both(state: Tensors, episodes: Episodes, done: Any) -> Stepped:
        states, tasks = each(lambda value: torch.stack([value, value]), (state, episodes))
        results = torch.func.vmap(step, in_dims=(0, 0, None))(states, tasks, done)
        first: Stepped = each(lambda value: value[0], results)
        return first

    return both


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
