"""Recording a meta-iteration once and then replaying it, where Python would be most of its time.

On a CPU the recording of a small or a standard network becomes machine code, and `compile: true`
tries `torch.compile` for any other. On a GPU it is a CUDA graph. What cannot be recorded runs as it
is.
"""

import logging
import warnings
from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from ftml.fewshot.episodes import Episodes
from ftml.fewshot.functional import Mode, Net
from ftml.fewshot.network import is_own
from ftml.fewshot.plan import Plan
from ftml.fewshot.transforms import each

log = logging.getLogger(__name__)

Tensors = dict[str, Tensor]
Stepped = tuple[Tensors, Tensors]
"""The next state, and a point for each curve."""
Step = Callable[[Tensors, Episodes, Any], Stepped]

COMPILED_FROM = 50
"""Compiling an iteration takes as long as about this many iterations in torch."""
MOST_STEPS = 100
"""A longer iteration takes too long to record."""
SMALL = 2e8
"""The multiplications of an iteration, below which its time is mostly Python's."""


class Replay:
    """Decides how one method's iterations are recorded, and replays those that torch records.

    The first iteration is never replayed, since a state may grow in it.
    """

    def __init__(self, plan: Plan, net: Net, guarded: bool) -> None:
        spec, schedule = plan.spec, plan.schedule
        self._recordings: dict[Hashable, Step | None] = {}
        self.graphs = False
        self.natively = False
        """Whether to try `NativeIterations`."""
        self.in_torch = False
        """Whether to try `torch.compile`."""
        if schedule.training is None or not is_own(getattr(plan.method, "update", None)):
            return
        steps = max(1, schedule.training.steps)
        if net.device.type == "cuda":
            chunks = -(-schedule.meta_batch // net.width(plan.held_in_training))
            self.graphs = spec.cuda_graphs and steps * chunks <= MOST_STEPS and not guarded
        elif spec.compile:
            dense = plan.work.iteration * 3 * len(net.first.flat)
            small = (plan.multiplications if net.own else dense) < SMALL
            pays = (
                steps <= MOST_STEPS
                and schedule.iterations >= COMPILED_FROM
                and runs_known_code(plan, net)
            )
            asked = spec.compile is True
            self.in_torch = asked and net.mode != Mode.FAST
            # A user's convolutions become products with patches, which are slow beyond the cache.
            able = net.own or not net.convolves or net.fits_cache(plan.held_in_training)
            able &= net.traceable
            self.natively = able and (asked or (pays and (small or net.convolves)))

    @property
    def compiles(self) -> bool:
        return self.natively or self.in_torch

    def __call__(
        self, key: Hashable, step: Step, state: Tensors, episodes: Episodes, done: int
    ) -> Stepped:
        """Steps under one `key` must be the same function."""
        if not (self.graphs or self.in_torch) or not done:
            return step(state, episodes, done)
        number = torch.full((), done, dtype=torch.float64, device=episodes.x.device)
        given = state, each(Tensor.contiguous, episodes), number
        if key not in self._recordings:
            self._recordings[key] = self._record(step, *given)
        return (self._recordings[key] or step)(*given)

    def _record(self, step: Step, *given: Any) -> Step | None:
        try:
            with warnings.catch_warnings(), torch.random.fork_rng([]):
                warnings.simplefilter("ignore")
                return _graphed(step, given) if self.graphs else _compiled_by_torch(step, given)
        except Exception as error:
            log.info("a meta-iteration could not be recorded: %s", error)
            self.in_torch = False
            return None


def runs_known_code(plan: Plan, net: Net) -> bool:
    """Whether a recording is sure to hold all that the method and the network do."""
    return is_own(type(plan.method)) and (net.own or net.ordinary)


def compiles_episodes(plan: Plan, net: Net) -> bool:
    """Whether a standard network's validation and test episodes are worth compiling too."""
    test, episodes = plan.testing, plan.episodes("test") + plan.episodes("validation")
    passes = test.steps + (1 if plan.spec.evaluate.transductive else test.ways * test.queries)
    pays = episodes >= COMPILED_FROM and episodes * passes >= 40 * COMPILED_FROM
    able = net.mode == Mode.FAST and net.traceable and not plan.method.training_statistics
    return (
        able
        and passes <= MOST_STEPS
        and (plan.spec.compile is True or (pays and bool(plan.spec.compile)))
    )


def _compiled_by_torch(step: Step, given: Any) -> Step:
    from torch.fx.experimental.proxy_tensor import make_fx

    leaves, shape = pytree.tree_flatten(given)
    expected = step(*given)
    result = pytree.tree_structure(expected)

    def flat(*tensors: Tensor) -> list[Tensor]:
        return pytree.tree_leaves(step(*pytree.tree_unflatten(tensors, shape)))

    # These tensors hold no numbers, so code that reads one fails and nothing is baked in.
    graph = make_fx(flat, tracing_mode="fake", _allow_non_fake_inputs=True)(*leaves)
    program = torch.compile(graph, fullgraph=True, dynamic=False)

    def replay(*now: Any) -> Any:
        with torch.no_grad():
            return pytree.tree_unflatten(program(*pytree.tree_leaves(now)), result)

    if not agree(replay(*given), expected):
        raise ArithmeticError("the compiled iteration gives other numbers")
    return replay


def _graphed(step: Step, given: Any) -> Step:
    graph, slots, stream = torch.cuda.CUDAGraph(), each(torch.clone, given), torch.cuda.Stream()
    # Libraries make their handles and workspaces at a stream's first call, which a graph cannot.
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step(*slots)
    torch.cuda.current_stream().wait_stream(stream)
    with torch.cuda.graph(graph, stream=stream):
        result = step(*slots)

    def replay(*now: Any) -> Any:
        each(Tensor.copy_, slots, now)
        graph.replay()
        return each(torch.clone, result)

    return replay


def agree(one: Any, other: Any) -> bool:
    """Whether two results hold the same numbers, but for rounding. NaN agrees with nothing."""
    pairs = zip(pytree.tree_leaves(one), pytree.tree_leaves(other), strict=True)
    return all((a - b).double().norm() <= 1e-2 * b.double().norm() for a, b in pairs)
