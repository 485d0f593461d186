"""What a run has learned, as a model file, and adapting from that file with no spec or service."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import TypeAdapter

from ftml import tensorfile
from ftml.convex.cohorts import Cohort
from ftml.convex.families import FAMILIES
from ftml.convex.geometry import GEOMETRIES
from ftml.convex.losses import LOSSES
from ftml.convex.problem import Problem, State
from ftml.convex.tasks import Stream
from ftml.specs.regret import Adaptation, Evaluate, RegretMethod, RegretSpec


def model_files(
    spec: RegretSpec, cohort: Cohort, method: RegretMethod, state: State
) -> list[bytes]:
    """One file for each seed: the method's state, with all that is needed to go on from it."""
    geometry = cohort.problem.geometry
    header = {
        "kind": "regret",
        "method": method.model_dump(),
        "loss": spec.loss,
        "domain": {"type": spec.domain.type, "radius": geometry.radius},
        "intercept": cohort.problem.intercept,
        "adapt": (spec.evaluate or Evaluate()).adapt,
    }
    learned = {**state, "lipschitz": cohort.problem.lipschitz}
    arrays = {name: t.numpy(force=True) for name, t in learned.items() if name[0] != "_"}
    distinct = {id(encoding): encoding for encoding in cohort.encodings}
    documents = {key: e and e.model_dump(mode="json") for key, e in distinct.items()}
    return [
        tensorfile.pack(
            header | {"encoding": documents[id(encoding)]},
            {name: array[index, ...] for name, array in arrays.items()},
        )
        for index, encoding in enumerate(cohort.encodings)
    ]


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
    def adapt(
        self, x: NDArray[Any], y: NDArray[Any], how: Adaptation | None = None
    ) -> NDArray[Any]:
        """θ [K, d] from rows x [m, d] and their values or class indices y [m]; φ if there are none."""
        if len(x) == 0:
            return self.state["phi"][0].numpy()
        size, outputs = torch.tensor([[len(x)]]), self.problem.geometry.shape[0]
        rows = torch.tensor(x).double(), torch.tensor(y)
        tasks = Stream(*rows, outputs, torch.arange(len(x)), 0 * size, size).gather(0 * size[0])
        adapt = FAMILIES[self.method.type].adapt
        return adapt(self.problem, self.method, self.state, tasks, how or self.adaptation)[
            0
        ].numpy()
