"""Whether a regret spec fits its data and the limits, and roughly what it will cost."""

from pathlib import Path
from weakref import WeakKeyDictionary

import numpy as np

from ftml.convex.sampling import TaskBounds, hold_out, synthetic_copies
from ftml.data.encoding import Encoding
from ftml.data.tasks import TaskTable, load_task_table
from ftml.errors import InputError
from ftml.progress import Cost
from ftml.specs import adaptive
from ftml.specs.regret import KINKED_LOSSES, MAX_FEATURES, MAX_NEWTON_UNKNOWNS, RegretSpec

MAX_NUMBERS = 2**29
MAX_TASK_NUMBERS = 2**27
MAX_LEADER_ROWS = 20_000

# For one row of one seed at 200 parameters, and for one sequential step of a whole cohort.
SECONDS_PER_ROW = {
    "fli_last": 3e-7,
    "fli_average": 3e-7,
    "auto": 1e-5,
    "aruba": 4e-6,
    "pooled": 1e-6,
}
SECONDS_PER_STEP = 2e-5


def admit_regret(spec: RegretSpec, dataset: Path | None) -> Cost:
    data, rows = spec.data, spec.data.samples_per_task
    if generated := data.synthetic or data.adversary:
        assert rows
        outputs = data.synthetic.classes if data.synthetic and spec.classifies else 1
        features, sizes = generated.features, np.full(generated.tasks, rows)
        stored = generated.tasks * rows * synthetic_copies(spec) if data.synthetic else rows
    else:
        assert dataset
        table = load_task_table(dataset, data, spec.classifies)
        bounds = TaskBounds.of(table)
        hold_out(bounds, spec, np.arange(len(table.names)))
        outputs, features = len(table.classes or [0]), _width(table, spec.scaled)
        sizes, stored = (bounds.scored - bounds.starts).clip(0, rows), len(table.targets)

    longest, ball = int(sizes.max()), spec.domain.type == "ball"
    newton = spec.loss in KINKED_LOSSES or not (ball or spec.loss == "linear")
    unknowns = outputs * (min(features, longest) if ball else features)
    leaders = sum(getattr(method, "learner", None) == "ftrl" for method in spec.methods)
    matrices = max(adaptive.matrix_numbers(method, outputs, features) for method in spec.methods)
    limits = [
        ("methods", matrices, adaptive.MAX_MATRIX_NUMBERS, "numbers in its learned matrices"),
        ("data", features, MAX_FEATURES, "features after encoding"),
        ("data", stored * features, MAX_NUMBERS, "numbers in its rows (rows × features)"),
        ("data", longest * (features + outputs), MAX_TASK_NUMBERS, "numbers in one task"),
        ("data", len(sizes) * outputs * features, MAX_NUMBERS, "numbers in its tasks' optima"),
        ("methods", longest * bool(leaders), MAX_LEADER_ROWS, "rows in one task for `ftrl`"),
        ("loss", longest * outputs**2 * newton, MAX_TASK_NUMBERS, "rows × classes² in one task"),
        ("loss", unknowns * newton, MAX_NEWTON_UNKNOWNS, "parameters for this loss and domain"),
    ]
    for field, count, limit, what in limits:
        if count > limit:
            raise InputError(field, f"the problem has {count:,} {what}; the limit is {limit:,}")
    if features == 0:
        raise InputError("data.drop_columns", "no column is left to be a feature")

    per_row = 3e-7 + sum(SECONDS_PER_ROW.get(method.type, 6e-8) for method in spec.methods)
    per_row += leaders * 1e-6 * longest
    seconds = (sizes.sum() + 8 * len(sizes)) * per_row * (0.25 + 0.75 * outputs * features / 200)
    seconds += newton * len(sizes) * 2e-9 * unknowns**2 * (longest + unknowns / 4)
    steps = sizes.sum() * 3 if data.adversary else longest * 5
    steps += sizes.sum() * adaptive.steps_per_row(spec.methods) / len(spec.methods)
    return Cost(
        fixed_seconds=0.01 + float(steps) * SECONDS_PER_STEP * len(spec.methods),
        seconds_per_seed=float(seconds),
        # Seeds run in cohorts of bounded size, so a further seed adds only its curves.
        bytes_per_seed=64 * len(sizes) * len(spec.methods),
        methods_share_work=True,
    )


def _width(table: TaskTable, scaled: bool) -> int:
    """Kept for as long as the table is, since a sweep admits the same rows at every point."""
    if not scaled:
        return table.features.width
    if table not in _widths:
        _widths[table] = Encoding.fit(table, None, "auto").width
    return _widths[table]


_widths: WeakKeyDictionary[TaskTable, int] = WeakKeyDictionary()
