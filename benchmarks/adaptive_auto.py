"""`auto` from submit to results, beside JAX."""

from collections.abc import Iterator

from benchmarks import jax_adaptive_auto
from benchmarks.adaptive import on_every_shape
from benchmarks.harness import Measurement, report


def cases() -> Iterator[Measurement]:
    return on_every_shape({"`auto`": ("auto", jax_adaptive_auto.auto)})


if __name__ == "__main__":
    report(cases())
