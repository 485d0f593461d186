"""The few-shot engine: each method and cohort of seeds in turn, with reports and checkpoints."""

import functools
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor

from ftml import tensorfile
from ftml.data.images_index import PictureIndex, read_index
from ftml.errors import InputError
from ftml.fewshot.cohort import Cohort
from ftml.fewshot.convnet import ConvNet
from ftml.fewshot.episodes import Bank
from ftml.fewshot.graphs import GraphedConvNet
from ftml.fewshot.model import pack_model
from ftml.fewshot.network import Network
from ftml.fewshot.plan import Architecture, Plan, make_plan
from ftml.progress import Outcome, Progress
from ftml.specs.fewshot import FewshotSpec

REPORT_SECONDS = 0.5
GPU_COHORT = 16

Build = Callable[[Sequence[int]], tuple[Network, Tensor]]
"""From a cohort's seeds to its network and first φ, `[seeds, parameters]`."""


def run_fewshot(
    spec: FewshotSpec, dataset: Path | None, device: str = "cpu", checkpoint: bytes | None = None
) -> Iterator[Progress]:
    if dataset is None:
        raise InputError("data.dataset", "a few-shot experiment needs a data set of pictures")
    index = read_index(dataset)
    return run_standard(spec, index, _cached_pictures(dataset, device), checkpoint)


def _cached_pictures(dataset: Path, device: str) -> Tensor:
    """The last data set stays on the device between batches."""
    status = dataset.stat()
    return _load_pictures(dataset, device, status.st_size, status.st_mtime_ns)


@functools.lru_cache(maxsize=1)
def _load_pictures(dataset: Path, device: str, *version: int) -> Tensor:
    return load_file(dataset)["pictures"].to(device)


def run_standard(
    spec: FewshotSpec,
    index: PictureIndex,
    pictures: Tensor,
    checkpoint: bytes | None = None,
    together: int | None = None,
) -> Iterator[Progress]:
    """Run a four-block network on the pictures' device, `together` seeds at a time.

    One seed's tasks already fill a CPU's cache. So there the default is one seed at a time, and a
    seed's result is the same to the bit whichever seeds share its batch.
    """
    plan, device = make_plan(spec, index), pictures.device
    if together is None:
        largest = max(course.pictures_held for course in plan.courses)
        width = _network(spec, plan.architecture, device).width(largest)
        together = 1 if device.type == "cpu" else min(GPU_COHORT, width)

    def build(seeds: Sequence[int]) -> tuple[Network, Tensor]:
        network = _network(spec, plan.architecture, device)
        return network, torch.stack([network.initial(seed) for seed in seeds])

    return run_cohorts(spec, plan, index, pictures, build, together, checkpoint)


def run_cohorts(
    spec: FewshotSpec,
    plan: Plan,
    index: PictureIndex,
    inputs: Tensor,
    build: Build,
    together: int,
    checkpoint: bytes | None = None,
) -> Iterator[Progress]:
    # Once it has freed a block this large, glibc's allocator keeps freed memory for reuse instead
    # of faulting it in again at every step, which takes a third of the time.
    torch.empty(31 * 2**20, dtype=torch.uint8)
    dtype = torch.float64 if spec.precision == "float64" else torch.float32
    bank = Bank(inputs, np.array(index.counts), dtype)
    header, arrays = tensorfile.unpack(checkpoint) if checkpoint else ({}, {})
    together = header.get("together", together)
    groups = [spec.seeds[i : i + together] for i in range(0, len(spec.seeds), together)]
    jobs = [(course, seeds) for course in plan.courses for seeds in groups]
    sizes = np.array([course.work(spec.evaluate).total * len(seeds) for course, seeds in jobs])
    starts = np.concatenate([[0], sizes.cumsum()])

    def save(job: int, cohort: Cohort | None = None) -> bytes:
        position, state = cohort.save() if cohort else (None, {})
        return tensorfile.pack({"job": job, "together": together, "position": position}, state)

    for job in range(header.get("job", 0), len(jobs)):
        course, seeds = jobs[job]
        network, phi = build(seeds)
        phi = phi.to(inputs.device, dtype)
        cohort = Cohort(course, spec.evaluate, bank, plan.rotations, network, seeds, phi)
        if position := header.pop("position", None):
            cohort.restore(position, arrays)
        due = time.monotonic() + REPORT_SECONDS
        for _ in cohort.run():
            if time.monotonic() >= due:
                done = min(starts[job] + cohort.position.work * len(seeds), starts[job + 1])
                saver = functools.partial(save, job, cohort)
                yield Progress(float(done / starts[-1]), cohort.take_curves(), checkpoint=saver)
                due = time.monotonic() + REPORT_SECONDS
        yield Progress(
            float(starts[job + 1] / starts[-1]),
            cohort.take_curves(),
            [_outcome(cohort, row) for row in range(len(seeds))],
            functools.partial(save, job + 1),
        )


def _network(spec: FewshotSpec, architecture: Architecture, device: torch.device) -> ConvNet:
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


def _outcome(cohort: Cohort, row: int) -> Outcome:
    course, seed = cohort.course, cohort.seeds[row]
    if error := cohort.position.errors[row]:
        return Outcome(course.method.label, seed, error=error)
    notes = [
        "Transductive: batch norm saw all of an episode's queries together."
        if cohort.evaluate.transductive
        else "Not transductive: each query was predicted beside the support set alone.",
        *course.notes,
    ]
    model = pack_model(cohort.network, cohort.learner(), row, course)
    return Outcome(course.method.label, seed, cohort.test_metrics(row), notes, model)
