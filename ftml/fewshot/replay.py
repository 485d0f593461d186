"""Recording a meta-iteration once and then replaying it, where Python would be most of its time.

On a CPU the recording is a list of torch's own operations, which `torch.compile` may fuse. On a GPU
it is a CUDA graph. Whatever cannot be recorded or compiled runs as it is.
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

# Tracing takes as long as about 500 iterations, and compiling as 20,000.
TRACED_FROM, COMPILED_FROM = 1_000, 50_000
MOST_STEPS = 100
"""A longer iteration takes too long to record."""
SMALL = 2e8
"""The multiplications of an iteration, below which its time is mostly Python's."""


class Replay:
    """The first iteration is never replayed, since a state may grow in it."""

    def __init__(self, plan: Plan, net: Net, guarded: bool) -> None:
        spec, schedule, data = plan.spec, plan.schedule, plan.data
        self._recordings: dict[Hashable, Step | None] = {}
        self.graphs = self.traces = self.compiles = False
        if schedule.training is None or not is_own(getattr(plan.method, "update", None)):
            return
        chunks = -(-schedule.meta_batch // net.width(plan.held_in_training))
        short = max(1, schedule.training.steps) * chunks <= MOST_STEPS
        if net.device.type == "cuda":
            self.graphs = spec.cuda_graphs and short and not guarded
        elif net.mode != Mode.FAST:
            products = spec.network.footprint(data.inputs, data.outputs).multiplications
            pays = short and not net.convolves and plan.work.iteration * products < SMALL
            long = pays and not guarded and schedule.iterations >= COMPILED_FROM
            self.compiles = long if spec.compile == "auto" else spec.compile
            self.traces = self.compiles or (
                pays and not guarded and schedule.iterations >= TRACED_FROM
            )

    def __call__(
        self, key: Hashable, step: Step, state: Tensors, episodes: Episodes, done: int
    ) -> Stepped:
        """Steps under one `key` must be the same function."""
        if not (self.graphs or self.traces) or not done:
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
                return _graphed(step, given) if self.graphs else self._traced(step, given)
        except Exception as error:
            log.info("a meta-iteration could not be recorded: %s", error)
            self.compiles = False
            return None

    def _traced(self, step: Step, given: Any) -> Step:
        from torch.fx.experimental.proxy_tensor import make_fx

        leaves, shape = pytree.tree_flatten(given)
        expected = step(*given)
        result = pytree.tree_structure(expected)

        def flat(*tensors: Tensor) -> list[Tensor]:
            return pytree.tree_leaves(step(*pytree.tree_unflatten(tensors, shape)))

        def wrapped(program: Callable[..., Any]) -> Step:
            def replay(*now: Any) -> Any:
                with torch.no_grad():
                    return pytree.tree_unflatten(program(*pytree.tree_leaves(now)), result)

            return replay

        # Tensors that hold no numbers, so that code which reads one fails and bakes nothing in.
        graph = make_fx(flat, tracing_mode="fake", _allow_non_fake_inputs=True)(*leaves)
        graph.graph.eliminate_dead_code()
        graph.recompile()
        if self.compiles:
            try:
                compiled = wrapped(torch.compile(graph, fullgraph=True, dynamic=False))
                if agree(compiled(*given), expected, exactly=False):
                    return compiled
            except Exception as error:
                log.info("a meta-iteration could not be compiled: %s", error)
        self.compiles = False
        return wrapped(graph.forward)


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


def agree(one: Any, other: Any, exactly: bool) -> bool:
    """Whether two results hold the same numbers. NaN agrees with nothing."""
    pairs = zip(pytree.tree_leaves(one), pytree.tree_leaves(other), strict=True)
    if exactly:
        return all(torch.equal(a, b) for a, b in pairs)
    return all((a - b).double().norm() <= 1e-2 * b.double().norm() for a, b in pairs)
