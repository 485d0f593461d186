"""Checking a few-shot spec against its data and the limits, without torch."""

import math
from pathlib import Path

from ftml.errors import InputError
from ftml.fewshot.network import Footprint
from ftml.fewshot.plan import Plan, make_plans
from ftml.fewshot.sources import open_data
from ftml.runtime.progress import Cost
from ftml.specs.fewshot import FewshotSpec

MAX_TASK_BYTES = 8 * 2**30
MULTIPLICATIONS_PER_SECOND = 6e10
STEP_SECONDS = 1e-3


def admit_fewshot(spec: FewshotSpec, dataset: Path | None) -> Cost:
    data = open_data(spec, dataset)
    plans, network = make_plans(spec, data), spec.network.footprint(data.inputs, data.outputs)
    memory = [_task_bytes(plan, network) for plan in plans]
    for position, count in enumerate(memory):
        if count > MAX_TASK_BYTES:
            raise InputError(
                f"methods.{position}",
                f"one task would take about {count / 2**30:,.0f} GiB, and the limit is "
                f"{MAX_TASK_BYTES // 2**30}; use fewer steps, filters or examples at a time",
            )
    return Cost(
        0.1, sum(_seconds(p, network) for p in plans), max(memory), methods_share_work=False
    )


def _seconds(plan: Plan, network: Footprint) -> float:
    train = plan.schedule.training
    steps = plan.schedule.iterations * (1 + train.steps if train else 0)
    return (
        plan.work.total * network.multiplications / MULTIPLICATIONS_PER_SECOND
        + steps * STEP_SECONDS
    )


def _task_bytes(plan: Plan, network: Footprint) -> int:
    schedule, test, size = plan.schedule, plan.testing, math.prod(plan.data.inputs)
    examples, copies = plan.held_in_training, 12
    drawn = 8 * test.steps * test.batch + 4 * size * test.ways * (test.shots + test.queries)
    if (train := schedule.training) is not None:
        if schedule.second_order:
            examples, copies = 2 * examples, copies + 3 * train.steps
        task = 32 * train.steps * train.batch + 4 * size * train.ways * (
            train.shots + train.queries
        )
        drawn = max(drawn, schedule.meta_batch * task)
    examples = max(examples, plan.held_at_test)
    return 4 * (examples * network.floats + copies * network.parameters) + drawn
