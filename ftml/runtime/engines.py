"""Choosing the engine for a spec: the convex one, or the few-shot one."""

from collections.abc import Iterator
from pathlib import Path

from ftml.runtime.progress import Progress
from ftml.specs import RegretSpec, Spec


def run_engine(
    spec: Spec, dataset: Path | None, device: str, checkpoint: bytes | None
) -> Iterator[Progress]:
    """Compute a spec that has neither a sweep nor ranges. Only its own engine is imported."""
    if isinstance(spec, RegretSpec):
        from ftml.convex.engine.driver import run_regret

        return run_regret(spec, dataset, device, checkpoint)
    from ftml.fewshot.engine import run_fewshot

    return run_fewshot(spec, dataset, device, checkpoint)
