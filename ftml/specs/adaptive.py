"""The regret methods that learn more than φ and a guess."""

from collections.abc import Iterator, Sequence
from typing import Literal

from ftml.specs.base import Method, Positive

MAX_FEATURES = 1_500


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


def keeps_matrices(method: Method) -> bool:
    """Whether its state grows with the square of the number of features."""
    return isinstance(method, Auto) or (isinstance(method, Aruba) and method.rate == "full")


def state_bytes(methods: Sequence[Method], features: int) -> int:
    """Roughly what those matrices, and `auto`'s first tasks, take for one seed at the peak."""
    kept = sum(isinstance(method, Auto) for method in methods) * min(2**19, 1024 * features**2)
    return 8 * (kept + 32 * features**2 * sum(map(keeps_matrices, methods)))


def steps_per_row(methods: Sequence[Method]) -> int:
    """`pooled` and `aruba` take rows in turn. One step is about ten tensor operations."""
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
