"""Checking a few-shot spec against its pictures and the limits, without torch."""

from pathlib import Path

from ftml.data.images_index import read_index
from ftml.errors import InputError
from ftml.fewshot.network import Footprint
from ftml.fewshot.plan import Course, make_plan
from ftml.progress import Cost
from ftml.specs.fewshot import FewshotSpec

MAX_TASK_BYTES = 8 * 2**30
MULTIPLICATIONS_PER_SECOND = 6e10
STEP_SECONDS = 4e-4


def admit_fewshot(spec: FewshotSpec, dataset: Path | None) -> Cost:
    if dataset is None:
        raise InputError("data.dataset", "a few-shot experiment needs a data set of pictures")
    plan = make_plan(spec, read_index(dataset))
    network = spec.network.footprint(plan.inputs, spec.data.ways)
    memory = [_task_bytes(spec, course, network) for course in plan.courses]
    for position, count in enumerate(memory):
        if count > MAX_TASK_BYTES:
            raise InputError(
                f"methods.{position}",
                f"one task would take about {count / 2**30:,.0f} GiB, and the limit is "
                f"{MAX_TASK_BYTES // 2**30}; use fewer steps, filters or pictures at a time",
            )
    seconds = 0.0
    for course in plan.courses:
        per_picture = network.multiplications / MULTIPLICATIONS_PER_SECOND
        per_picture += STEP_SECONDS / course.testing.batch
        seconds += course.work(spec.evaluate).total * per_picture
    return Cost(0.1, seconds, max(memory), methods_share_work=False)


def _task_bytes(spec: FewshotSpec, course: Course, network: Footprint) -> int:
    test, train = course.testing, course.schedule.training
    predicted = test.ways * test.queries if spec.evaluate.transductive else test.ways * test.shots
    pictures, copies, indices = course.pictures_held, 12, test.steps * test.batch
    if train is not None:
        if course.schedule.second_order:
            pictures, copies = 2 * pictures, copies + 3 * train.steps
        drawn = train.steps * train.batch + train.ways * (train.shots + train.queries)
        indices = max(indices, course.schedule.meta_batch * drawn)
    pictures = max(pictures, predicted)
    return 4 * (pictures * network.floats + copies * network.parameters) + 32 * indices
