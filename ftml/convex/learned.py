"""What a run has learned, as a model file, and adapting from that file with no spec or service."""

from itertools import groupby
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import TypeAdapter

from ftml import tensorfile
from ftml.convex.cohorts import Cohort
from ftml.convex.families import FAMILIES
from ftml.convex.geometry import GEOMETRIES
from ftml.convex.layout import CACHED_NUMBERS
from ftml.convex.losses import LOSSES
from ftml.convex.problem import Problem, State
from ftml.convex.tasks import Stream
from ftml.convex.threads import one_thread
from ftml.specs.regret import Adaptation, Evaluate, RegretMethod, RegretSpec


def model_files(
    spec: RegretSpec, cohort: Cohort, method: RegretMethod, state: State
) -> list[bytes]:
    """One file for each seed: the method's state, with all that is needed to go on from it."""
    geometry = cohort.problem.geometry
    header: dict[str, Any] = {
        "kind": "regret",
        "method": method.model_dump(),
        "loss": spec.loss,
        "domain": {"type": spec.domain.type, "radius": geometry.radius},
        "intercept": cohort.problem.intercept,
        "adapt": (spec.evaluate or Evaluate()).adapt,
    }
    learned = {**state, "lipschitz": cohort.problem.lipschitz}
    arrays = {name: t.numpy(force=True) for name, t in learned.items() if name[0] != "_"}
    files: list[bytes] = []
    for _, sharing in groupby(cohort.encodings, id):
        encoding, *others = sharing
        seeds = slice(len(files), len(files) + 1 + len(others))
        header["encoding"] = encoding and encoding.model_dump(mode="json")
        files += tensorfile.pack_each(header, {name: a[seeds] for name, a in arrays.items()})
    return files


class Learned:
    """The contents of a model file, in the engine's units."""

    def __init__(self, header: dict[str, Any], arrays: dict[str, NDArray[Any]]) -> None:
        state = {name: torch.tensor(array)[None] for name, array in arrays.items()}
        self.state = {name: t.double() if t.is_floating_point() else t for name, t in state.items()}
        self.method: RegretMethod = TypeAdapter(RegretMethod).validate_python(header["method"])
        self.adaptation: Adaptation = header["adapt"]
        _, outputs, features = self.state["phi"].shape
        geometry = GEOMETRIES[header["domain"]["type"]](
            (outputs, features), header["domain"]["radius"]
        )
        # A user's rows may be anything, so nothing is known of their gradients.
        self.problem = Problem(
            LOSSES[header["loss"]], geometry, self.state["lipschitz"], np.inf, header["intercept"]
        )

    @torch.inference_mode()
    @one_thread()
    def adapt_tasks(
        self, x: NDArray[Any], y: NDArray[Any], task: NDArray[np.int64], how: Adaptation | None
    ) -> NDArray[Any]:
        """θ [tasks, K, d] for tasks numbered from 0, each from its own rows in their order."""
        sizes, order = torch.tensor(np.bincount(task))[None], np.argsort(task, kind="stable")
        shape, rows = self.problem.geometry.shape, (torch.tensor(x).double(), torch.tensor(y))
        stream = Stream(*rows, shape[0], torch.from_numpy(order), sizes.cumsum(1) - sizes, sizes)
        theta, adapt = rows[0].new_empty(sizes.shape[1], *shape), FAMILIES[self.method.type].adapt
        for lanes, tasks in stream.buckets(torch.arange(len(theta)), CACHED_NUMBERS):
            theta[lanes] = adapt(
                self.problem, self.method, self.state, tasks, how or self.adaptation
            )
        return theta.numpy()
