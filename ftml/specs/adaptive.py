"""The regret methods that learn more than φ and a guess."""

from collections.abc import Iterator, Sequence
from typing import Literal

from ftml.specs.base import Method, Positive

MAX_MATRIX_NUMBERS = 2**21


class Auto(Method):
    """The recommended method: a Bayesian learner whose prior is learned from earlier tasks."""

    type: Literal["auto"]


class Pooled(Method):
    """One AdaGrad learner that ignores tasks and is never reset."""

    type: Literal["pooled"]
    step: Positive | None = None
    """How far the first step moves each entry. Default: from the domain, and at most 1."""


class Aruba(Method):
    """`fal` with a learned rate, and the projection in that rate's norm."""

    type: Literal["aruba"]
    rate: Literal["scalar", "per_entry", "full"] = "per_entry"
    epsilon: Positive = 0.05
    """ε: the distance per entry from φ to an optimum that is assumed before any task."""
    zeta: Positive = 0.05
    """ζ: the same for a task's gradients. The first rate is ε/ζ."""


AdaptiveMethod = Auto | Pooled | Aruba


def matrix_numbers(method: Method, outputs: int, features: int) -> int:
    """The size of its learned matrices: one for each output for `auto`, and one for a full rate."""
    full = isinstance(method, Aruba) and method.rate == "full"
    return features**2 * (outputs if isinstance(method, Auto) else full)


def state_bytes(methods: Sequence[Method], outputs: int, features: int) -> int:
    """Roughly what one seed takes at the peak. `auto` also keeps its first tasks."""
    sizes = [matrix_numbers(method, outputs, features) for method in methods]
    return 8 * sum(40 * size + min(600 * size, 2**20) for size in sizes)


def steps_per_row(methods: Sequence[Method]) -> int:
    """With many seeds, `pooled` and `aruba` take rows in turn. A step is about ten operations."""
    return sum({"pooled": 1, "aruba": 3}.get(method.type, 0) for method in methods)


def conflicts(
    methods: Sequence[Method], loss: str | None, domain: str, adapt: str | None
) -> Iterator[tuple[object, str, str]]:
    """Whether each of these methods' needs is unmet, where, and why."""
    for index, method in enumerate(methods):
        field = f"methods.{index}"
        rate = method.rate if isinstance(method, Aruba) else None
        if isinstance(method, Auto):
            yield (
                domain == "simplex",
                field,
                "`auto` has a Gaussian prior: it needs a ball or a box",
            )
            yield loss == "linear", field, "`auto` predicts targets, and `linear` has none"
        yield rate == "full" and domain != "ball", f"{field}.rate", "`full` needs a ball"
        cause = "must be `scalar` on a simplex, whose steps are not Euclidean"
        yield rate == "per_entry" and domain == "simplex", f"{field}.rate", cause
        by_entry = isinstance(method, Pooled) or rate in ("per_entry", "full")
        cause = f"`regularised` needs a scalar rate, which {method.label!r} does not have"
        yield by_entry and adapt == "regularised", "evaluate.adapt", cause
