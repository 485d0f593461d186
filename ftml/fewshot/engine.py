"""The few-shot engine: each method and group of seeds in turn, with reports and checkpoints."""

import functools
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ftml.fewshot.functional import CPU_FLOATS, GPU_FLOATS, Mode
from ftml.fewshot.model_file import pack_model
from ftml.fewshot.networks.convolutional import standard
from ftml.fewshot.networks.mlp import Mlp
from ftml.fewshot.plan import Plan, make_plan, make_plans
from ftml.fewshot.seed_group import SeedGroup
from ftml.fewshot.sources import open_data
from ftml.fewshot.sources.interface import Data
from ftml.runtime import tensorfile
from ftml.runtime.progress import Outcome, Progress
from ftml.specs.fewshot import FewshotSpec

REPORT_SECONDS = 0.5
MOST_SEEDS = 16


def run_fewshot(
    spec: FewshotSpec, dataset: Path | None, device: str = "cpu", checkpoint: bytes | None = None
) -> Iterator[Progress]:
    """Run a spec on its stored data set, from the start or from a checkpoint."""
    return run_on(spec, open_data(spec, dataset), torch.device(device), checkpoint)


def run_on(
    spec: FewshotSpec,
    data: Data,
    device: torch.device,
    checkpoint: bytes | None = None,
    report_seconds: float | None = None,
) -> Iterator[Progress]:
    """The same, on data that is open already."""
    # Once it has freed a block this large, glibc's allocator keeps freed memory for reuse instead
    # of faulting it in again at every step, which takes a third of the time.
    torch.empty(31 * 2**20, dtype=torch.uint8)
    plans = make_plans(spec, data)
    header, arrays = tensorfile.unpack(checkpoint) if checkpoint else ({}, {})
    together = header.get("together") or min(_together(plan, device) for plan in plans)
    period = REPORT_SECONDS if report_seconds is None else report_seconds
    groups = [spec.seeds[i : i + together] for i in range(0, len(spec.seeds), together)]
    jobs = [(method, seeds) for method in range(len(plans)) for seeds in groups]
    starts = np.cumsum([0, *(plans[method].work.total * len(seeds) for method, seeds in jobs)])

    def save(job: int, group: SeedGroup | None = None) -> bytes:
        position, state = group.save() if group else (None, {})
        return tensorfile.pack({"job": job, "together": together, "position": position}, state)

    for job in range(header.get("job", 0), len(jobs)):
        method, seeds = jobs[job]
        group = SeedGroup(make_plan(spec, data.for_seed(seeds[0]), method), seeds, device)
        if position := header.pop("position", None):
            group.restore(position, arrays)
        due, validated = time.monotonic() + period, group.position.validated
        for _ in group.run():
            # A validation is reported at once, so that a trial can be stopped on it.
            if time.monotonic() >= due or group.position.validated != validated:
                done = min(starts[job] + group.position.work * len(seeds), starts[job + 1])
                saver = functools.partial(save, job, group)
                yield Progress(float(done / starts[-1]), group.take_curves(), checkpoint=saver)
                due, validated = time.monotonic() + period, group.position.validated
        yield Progress(
            float(starts[job + 1] / starts[-1]),
            group.take_curves(),
            [outcome(group, row) for row in range(len(seeds))],
            functools.partial(save, job + 1),
        )


def _together(plan: Plan, device: torch.device) -> int:
    """The seeds in a group: as many as fit the device. On a CPU only an `mlp` gains by it."""
    data, cpu = plan.data, device.type == "cpu"
    if not data.same_for_all_seeds or (cpu and not isinstance(plan.spec.network, Mlp)):
        return 1
    parameters, floats, _ = plan.spec.network.footprint(data.inputs, data.outputs)
    seed = max(1, plan.schedule.meta_batch) * (plan.held_in_training * floats + 2 * parameters)
    return max(1, min(MOST_SEEDS, (CPU_FLOATS if cpu else 4 * GPU_FLOATS) // seed))


def outcome(group: SeedGroup, row: int) -> Outcome:
    """The metrics, notes and model of one finished seed."""
    plan, seed = group.plan, group.seeds[row]
    if error := group.position.errors[row]:
        return Outcome(plan.method.label, seed, error=error)
    metrics, notes, learned = group.metrics(row), list(plan.notes), group.learned(row)
    if plan.data.supply.kind == "pictures" or plan.spec.evaluate.transductive:
        metrics["transductive"] = float(plan.spec.evaluate.transductive)
        if metrics["transductive"]:
            notes.insert(0, "Transductive: an episode's queries were predicted together.")
        elif learned.statistics:
            notes.insert(
                0, "Not transductive: batch norm used the statistics of training pictures."
            )
        else:
            notes.insert(
                0, "Not transductive: each query was predicted beside the support set alone."
            )
    if group.trainer.mode == Mode.IN_TURN:
        notes.append("Tasks were trained one at a time: the method or network does not allow vmap.")
    model = pack_model(plan, learned)
    return Outcome(plan.method.label, seed, metrics, notes, model, resolved=_resolved(group))


def _resolved(group: SeedGroup) -> dict[str, Any]:
    plan, spec, net = group.plan, group.plan.spec, group.nets[0]
    found = plan.resolved()
    if (used := str(net.products or net.dtype).removeprefix("torch.")) != spec.precision:
        found["precision"] = used
    if group.trainer.replay.compiles != spec.compile:
        found["compile"] = group.trainer.replay.compiles
    if shape := standard(spec.network, plan.data.inputs, plan.data.outputs):
        for name in ("type", "filters"):
            if getattr(spec.network, name) in ("auto", None):
                found[f"network.{name}"] = getattr(shape, name)
    return found
