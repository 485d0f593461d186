"""`auto` beside JAX, as one more column for the table of `adaptive`."""

import os

from benchmarks import jax_adaptive_auto
from benchmarks.adaptive import on_every_shape

# A batched factorisation in XLA waits for other threads of its pool. With a thread for each of two
# cores, two that run at once wait for ever.
os.environ["PJRT_NPROC"] = str(max(8, os.cpu_count()))


if __name__ == "__main__":
    on_every_shape({"`auto`": ("auto", jax_adaptive_auto.auto)})
