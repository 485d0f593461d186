"""Whether a regret spec fits its data and the limits, and roughly what it will cost."""

from functools import lru_cache
from pathlib import Path

import numpy as np

from ftml.convex.arithmetic import Array
from ftml.convex.compile.lanes import lanes_at_once
from ftml.convex.engine.batches import suits_float32
from ftml.convex.engine.runner import gains_from_simd
from ftml.convex.geometries import Ball, Simplex
from ftml.convex.losses import Kinked, Linear
from ftml.convex.solvers.barrier import MAX_UNKNOWNS
from ftml.convex.solvers.hindsight import SIMD_NUMBERS
from ftml.convex.tasks.generators import MAX_FEATURES
from ftml.convex.tasks.sampling import TaskBounds, hold_out, synthetic_copies
from ftml.convex.tasks.synthetic import DRAWN_NUMBERS
from ftml.errors import InputError
from ftml.runtime.progress import Cost
from ftml.specs.regret import RegretData, RegretSpec

MAX_NUMBERS = 2**29
MAX_TASK_NUMBERS = 2**27
# Seconds on one core, fitted to `logistic` on a ball.
PLAYING, SOLVING = 0.6e-10, 1.1e-10
"""For a multiply-add."""
SHUFFLING, GENERATING = 60e-9, 32e-9
"""For a stored row, and for a generated number."""
PER_RUN, PER_GENERATED_SEED, PER_KERNEL = 0.1e-3, 2.3e-3, 1.5e-3
# A row's target, its norms, and its places in the orders of play.
BYTES_PER_ROW = 100


def admit_regret(spec: RegretSpec, dataset: Path | None) -> Cost:
    """Estimate a spec's time and memory, or raise an `InputError` if it exceeds a limit."""
    data, rows = spec.data, spec.data.samples_per_task
    if generated := data.synthetic or data.adversary:
        assert rows
        outputs = data.synthetic.classes if data.synthetic and spec.classifies else 1
        features, sizes = generated.features, np.full(generated.tasks, rows)
        stored = generated.tasks * rows * synthetic_copies(spec) if data.synthetic else rows
        loaded, solved_once = 0, False
        starts = np.arange(generated.tasks + 1) * rows * synthetic_copies(spec)
        bounds = TaskBounds(starts[:-1], starts[1:], starts[1:])
    else:
        assert dataset
        source = dataset, dataset.stat().st_mtime_ns, data.model_dump_json()
        bounds, outputs, features, loaded = _outline(*source, spec.classifies, spec.counts)
        sizes, stored = bounds.sizes.clip(0, rows), int(bounds.ends[-1])
        # Seeds that play whole tasks of the same rows share their optima.
        own_scaling = spec.scaled and spec.evaluate and not spec.sealed
        solved_once = np.array_equal(sizes, bounds.sizes) and not own_scaling
    hold_out(bounds, spec, np.arange(len(sizes)))

    longest, ball = int(sizes.max()), isinstance(spec.domain, Ball)
    newton = isinstance(spec.loss, Kinked) or not (ball or isinstance(spec.loss, Linear))
    unknowns = outputs * (min(features, longest) if ball else features)
    limits = [
        *(("methods", *own) for m in spec.methods for own in m.limits(outputs, features, longest)),
        ("data", features, MAX_FEATURES, "features after encoding"),
        ("data", stored * features, MAX_NUMBERS, "numbers in its rows (rows × features)"),
        ("data", longest * (features + outputs), MAX_TASK_NUMBERS, "numbers in one task"),
        ("data", len(sizes) * outputs * features, MAX_NUMBERS, "numbers in its tasks' optima"),
        ("loss", longest * outputs**2 * newton, MAX_TASK_NUMBERS, "rows × classes² in one task"),
        ("loss", unknowns * newton, MAX_UNKNOWNS, "parameters for this loss and domain"),
    ]
    for field, count, limit, what in limits:
        if count > limit:
            raise InputError(field, f"the problem has {count:,} {what}; the limit is {limit:,}")
    if features == 0:
        raise InputError("data.drop_columns", "no column is left to be a feature")
    spec.domain.sized(outputs, features)

    work = (sizes + 4.0).sum() * (16 * outputs * features + 800)
    work += newton * len(sizes) * 10.0 * unknowns**2 * (longest + unknowns / 4)
    solving = SOLVING * float(work)
    own = PLAYING * sum(float(m.work(outputs, features, sizes).sum()) for m in spec.methods)
    own += SHUFFLING * stored + PER_RUN * len(spec.methods)
    if data.synthetic:
        own += PER_GENERATED_SEED + GENERATING * stored * features
    pack = lanes_at_once(np.float32)
    packed = np.ptp(sizes) == 0 and gains_from_simd(pack, outputs * features, np.float32)
    return Cost(
        fixed_seconds=PER_KERNEL * (1 + len(spec.methods)) + solving * solved_once,
        seconds_per_seed=own + solving * (not solved_once),
        # Seeds run in batches of bounded size, so a further seed adds only its curves.
        bytes_per_seed=64 * len(sizes) * len(spec.methods),
        methods_share_work=True,
        pack=pack if packed else 1,
        peak_bytes=loaded + _peak(spec, stored, sizes, outputs, features, unknowns * newton),
    )


def _peak(
    spec: RegretSpec, stored: int, sizes: Array, outputs: int, features: int, unknowns: int
) -> int:
    """The bytes of one seed with `stored` rows. `unknowns` are those of a Newton step, if any."""
    longest, ball, synthetic = int(sizes.max()), isinstance(spec.domain, Ball), spec.data.synthetic
    width = 8
    if synthetic:
        size = spec.domain.sized(outputs, features).size
        width = 4 if synthetic.stable_in_float32 and suits_float32(spec, size) else 8
        # Tasks are drawn through temporary arrays: two at least at a time, or all on a simplex.
        drawn = (
            stored if isinstance(spec.domain, Simplex) else min(stored, 2 * stored // len(sizes))
        )
        drawing = (drawn * features + DRAWN_NUMBERS) * (20 + width)
        rows = stored * features * width * (1 if ball else 2)
    else:
        # A table is encoded in float64. It may then be narrowed, or measured in a copy.
        copied = not ball or (spec.holds_out and spec.classifies)
        drawing, rows = 0, stored * features * (16 if copied else 8 if spec.scaled else 12)
    # The optima may be planted, and are copied to tell a method and to measure their spread.
    optima = (3 + bool(synthetic)) * len(sizes) * outputs * features * width
    solving = 8 * longest * (features + 4 * outputs)
    if (longest + outputs) * features <= SIMD_NUMBERS:
        # Each SIMD lane holds a task, and up to a dozen arrays of θ's size.
        lane = longest * (features + outputs) + 12 * outputs * features
        solving += lanes_at_once(np.float32 if width == 4 else np.float64) * width * lane
    if unknowns:
        solving += 8 * (longest * (features + outputs**2) + 3 * unknowns**2)
    methods = sum(m.memory(outputs, features, len(sizes)) + 64 * len(sizes) for m in spec.methods)
    return rows + max(drawing, BYTES_PER_ROW * stored + optima + solving + methods)


@lru_cache(8)
def _outline(
    dataset: Path, version: int, settings: str, classifies: bool, counts: bool
) -> tuple[TaskBounds, int, int, int]:
    """A table's tasks, outputs, encoded features and bytes in memory.

    These are kept, since a sweep admits the same rows at every point, and the table may be large.
    """
    from ftml.data.features import Encoding  # Generated tasks need no Polars.
    from ftml.data.tasks.grouping import load_task_table

    data = RegretData.model_validate_json(settings)
    table = load_task_table(dataset, data, classifies, counts)
    width = (Encoding.fit(table, None, "auto") if data.scale == "auto" else table.features).width
    size = int(table.features.estimated_size())
    return TaskBounds.of(table), len(table.classes or [0]), width, size
