"""The few-shot engine: each method and cohort of seeds in turn, with reports and checkpoints."""

import functools
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor

from ftml import tensorfile
from ftml.data.images_index import PictureIndex, read_index
from ftml.errors import InputError
from ftml.fewshot.cohort import Cohort
from ftml.fewshot.descent import BatchedTrainer
from ftml.fewshot.episodes import Bank
from ftml.fewshot.methods.batched import BatchedMethod
from ftml.fewshot.model_file import pack_model
from ftml.fewshot.modules import ModuleNetwork, build
from ftml.fewshot.networks.convnet import ConvNet
from ftml.fewshot.networks.convolutional import Architecture, standard
from ftml.fewshot.networks.graphs import GraphedConvNet
from ftml.fewshot.plain import PlainTrainer
from ftml.fewshot.plan import Course, Plan, make_plan
from ftml.progress import Outcome, Progress
from ftml.specs.fewshot import FewshotSpec

REPORT_SECONDS = 0.5
GPU_COHORT = 16


def run_fewshot(
    spec: FewshotSpec, dataset: Path | None, device: str = "cpu", checkpoint: bytes | None = None
) -> Iterator[Progress]:
    if dataset is None:
        raise InputError("data.dataset", "a few-shot experiment needs a data set of pictures")
    index = read_index(dataset)
    return run_on(spec, index, _cached_pictures(dataset, device), checkpoint)


def _cached_pictures(dataset: Path, device: str) -> Tensor:
    """The last data set stays on the device between batches."""
    status = dataset.stat()
    return _load_pictures(dataset, device, status.st_size, status.st_mtime_ns)


@functools.lru_cache(maxsize=1)
def _load_pictures(dataset: Path, device: str, *version: int) -> Tensor:
    return load_file(dataset)["pictures"].to(device)


def run_on(
    spec: FewshotSpec,
    index: PictureIndex,
    inputs: Tensor,
    checkpoint: bytes | None = None,
    together: int | None = None,
    report_seconds: float | None = None,
) -> Iterator[Progress]:
    """Run on the inputs' device. Built-in methods on a standard network take seeds `together`.

    One seed's tasks already fill a CPU's cache. So there the default is one seed at a time, and a
    seed's result is the same to the bit whichever seeds share its batch.
    """
    # Once it has freed a block this large, glibc's allocator keeps freed memory for reuse instead
    # of faulting it in again at every step, which takes a third of the time.
    torch.empty(31 * 2**20, dtype=torch.uint8)
    plan, bank = make_plan(spec, index), bank_of(spec, index, inputs)
    header, arrays = tensorfile.unpack(checkpoint) if checkpoint else ({}, {})
    together = header.get("together", together or _together(spec, plan, inputs.device))
    period = REPORT_SECONDS if report_seconds is None else report_seconds
    jobs = []
    for course in plan.courses:
        size = together if isinstance(course.method, BatchedMethod) else 1
        jobs += [(course, spec.seeds[i : i + size]) for i in range(0, len(spec.seeds), size)]
    sizes = np.array([course.work(spec.evaluate).total * len(seeds) for course, seeds in jobs])
    starts = np.concatenate([[0], sizes.cumsum()])

    def save(job: int, cohort: Cohort | None = None) -> bytes:
        position, state = cohort.save() if cohort else (None, {})
        return tensorfile.pack({"job": job, "together": together, "position": position}, state)

    for job in range(header.get("job", 0), len(jobs)):
        course, seeds = jobs[job]
        cohort = start(spec, plan, course, bank, seeds)
        if position := header.pop("position", None):
            cohort.restore(position, arrays)
        due, validated = time.monotonic() + period, cohort.position.validated
        for _ in cohort.run():
            if time.monotonic() >= due or cohort.position.validated != validated:
                validated = cohort.position.validated
                done = min(starts[job] + cohort.position.work * len(seeds), starts[job + 1])
                saver = functools.partial(save, job, cohort)
                yield Progress(float(done / starts[-1]), cohort.take_curves(), checkpoint=saver)
                due = time.monotonic() + period
        yield Progress(
            float(starts[job + 1] / starts[-1]),
            cohort.take_curves(),
            [outcome(spec, plan, cohort, row) for row in range(len(seeds))],
            functools.partial(save, job + 1),
        )


def bank_of(spec: FewshotSpec, index: PictureIndex, inputs: Tensor) -> Bank:
    dtype = torch.float64 if spec.precision == "float64" else torch.float32
    return Bank(inputs, np.array(index.counts), dtype)


def start(
    spec: FewshotSpec, plan: Plan, course: Course, bank: Bank, seeds: Sequence[int]
) -> Cohort:
    """Only a built-in method on a standard network takes more than one seed."""
    method, ways, device = course.method, spec.data.ways, bank.inputs.device
    trainer: BatchedTrainer | PlainTrainer
    if isinstance(method, BatchedMethod) and (shape := standard(spec.network, plan.inputs, ways)):
        fast = _fast(spec, shape, device)
        phi = torch.stack([fast.initial(seed) for seed in seeds])
        trainer = BatchedTrainer(method, fast, phi.to(device, bank.dtype))
    else:
        (seed,) = seeds
        net = build(spec.network, plan.inputs, ways, seed, device, bank.dtype)
        if isinstance(method, BatchedMethod):
            network = ModuleNetwork(net)
            trainer = BatchedTrainer(method, network, network.flatten(net.first)[None])
        else:
            trainer = PlainTrainer(method, net, seed)
    return Cohort(course, spec.evaluate, bank, plan.rotations, trainer, seeds, spec.episode_seed)


def _together(spec: FewshotSpec, plan: Plan, device: torch.device) -> int:
    shape = standard(spec.network, plan.inputs, spec.data.ways)
    if device.type == "cpu" or shape is None:
        return 1
    largest = max(course.pictures_held for course in plan.courses)
    return min(GPU_COHORT, _fast(spec, shape, device).width(largest))


def _fast(spec: FewshotSpec, architecture: Architecture, device: torch.device) -> ConvNet:
    precision, gpu = spec.precision, device.type == "cuda"
    if precision == "auto":
        native = (
            torch.cuda.is_bf16_supported(including_emulation=False)
            if gpu
            else torch.cpu.get_capabilities().get("avx512_bf16", False)
        )
        precision = "bfloat16" if native else "float32"
    kind = GraphedConvNet if gpu and spec.cuda_graphs else ConvNet
    return kind(architecture, getattr(torch, precision), device)


def outcome(spec: FewshotSpec, plan: Plan, cohort: Cohort, row: int) -> Outcome:
    course, seed = cohort.course, cohort.seeds[row]
    if error := cohort.position.errors[row]:
        return Outcome(course.method.label, seed, error=error)
    notes = [
        "Transductive: batch norm saw all of an episode's queries together."
        if cohort.evaluate.transductive
        else "Not transductive: each query was predicted beside the support set alone.",
        *course.notes,
    ]
    model = pack_model(spec.network, plan.inputs, course, cohort.learned(), row)
    metrics = cohort.test_metrics(row)
    if getattr(spec, "is_trial", False):
        metrics = {name: v for name, v in metrics.items() if not name.startswith("validation_")}
    return Outcome(course.method.label, seed, metrics, notes, model)
