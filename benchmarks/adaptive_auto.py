"""`auto` from submit to results, beside JAX."""

import os
from collections.abc import Iterator

from benchmarks import jax_adaptive_auto
from benchmarks.adaptive import on_every_shape
from benchmarks.harness import Measurement, report

# A batched factorisation in XLA waits for other threads of its pool. With a thread for each of two
# cores, two that run at once wait for ever.
os.environ["PJRT_NPROC"] = str(max(8, os.cpu_count()))


def cases() -> Iterator[Measurement]:
    return on_every_shape({"`auto`": ("auto", jax_adaptive_auto.auto)})


if __name__ == "__main__":
    report(cases())
