"""What the first release stored, as today's states. Its five methods only descended."""

from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from ftml.components import Positive, Section
from ftml.fewshot.functional import Mode
from ftml.fewshot.method import Method
from ftml.fewshot.methods.aruba import DeepAruba
from ftml.fewshot.methods.maml import DeepMaml
from ftml.fewshot.methods.scratch import Scratch

Arrays = dict[str, NDArray[Any]]

RENAMED = {"b": "_b", "g": "_g", "first": "_first/phi", "second": "_second/phi"}
RENAMED |= {"guess": "guess/", "lipschitz": "lipschitz/"}


def upgraded_checkpoint(
    method: Method, position: dict[str, Any], arrays: Arrays
) -> tuple[dict[str, Any], Arrays]:
    """A validation or test that was under way begins again, since it kept too little."""
    state = {RENAMED.get(name, name): array for name, array in arrays.items()}
    if "moment" in state:
        steps = getattr(method, "meta_batch", 0) * getattr(method, "inner_steps", 0)
        state["age/"] = np.full(len(state["phi"]), float(position["iteration"] * steps))
    if "_b" in state:
        state["rate"] = np.sqrt(state["_b"] / state["_g"]).astype(state["phi"].dtype)
    if "lipschitz/" in state and not state["lipschitz/"].any():
        del state["lipschitz/"]
    fresh = {"names": list(state), "mode": Mode.FAST, "scored": 0, "scores": [], "validation": []}
    return position | fresh, state


class ReleasedAdaptation(Section):
    """How a model's header says that it adapts. With no `rate`, each parameter has one."""

    rate: Annotated[float, Field(ge=0)] | None
    age: Annotated[int, Field(ge=0, le=2**63)]
    penalty_eta: Positive | None
    averaged: bool

    def upgraded(self, arrays: Mapping[str, NDArray[Any]]) -> tuple[Method, list[str], Arrays]:
        """The method that adapts so, the keys of its weights, and the rest of its state."""
        own: dict[str, Any] = {"type": "", "inner_lr": self.rate, "penalty_eta": self.penalty_eta}
        if self.rate is None:
            return DeepAruba.model_construct(**own), ["phi", "rate"], {}
        if any(name.startswith("moment/") for name in arrays):
            return (
                Scratch.model_construct(**own),
                ["phi", "moment"],
                {"age/": np.array(float(self.age))},
            )
        return (DeepMaml if self.averaged else Scratch).model_construct(**own), ["phi"], {}
