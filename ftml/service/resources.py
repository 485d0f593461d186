"""The memory and cores that this process may use: its machine's, within its job's limits."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

PROC = Path("/proc/self")


def memory_bytes() -> int:
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for group in _control_groups("memory"):
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            limits += _numbers(group / name)
    # Slurm without cgroups still ends a job that goes past what it asked for.
    shares = _slurm("MEM_PER_CPU") * _slurm("CPUS_ON_NODE")
    limits.append(2**20 * (_slurm("MEM_PER_NODE") or shares))
    return min(filter(None, limits))


def own_memory_bytes() -> int:
    """One worker's memory. The tasks of a Slurm step share their job's as they do its cores."""
    own, shared = _slurm("CPUS_PER_TASK") or 1, _slurm("CPUS_ON_NODE")
    if _slurm("STEP_NUM_TASKS") > 1 and shared > own:
        return memory_bytes() * own // shared
    return memory_bytes()


def task_number() -> int:
    """This process's place among the tasks that Slurm started on its node."""
    return _slurm("LOCALID")


def cores() -> int:
    visible = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    limits = [visible, _slurm("CPUS_ON_NODE")]
    for group in _control_groups("cpu"):
        older = _numbers(group / "cpu.cfs_quota_us") + _numbers(group / "cpu.cfs_period_us")
        match _numbers(group / "cpu.max") or older:
            case [quota, period]:
                limits.append(max(1, round(quota / period)))
    return min(filter(None, limits))


def _control_groups(controller: str) -> Iterator[Path]:
    """The folders of this process's cgroup and of those above it, any of which may hold a limit."""
    memberships = [line.split(":", 2) for line in _text(PROC / "cgroup").splitlines()]
    paths = {name: Path(path) for _, names, path in memberships for name in names.split(",")}
    for line in _text(PROC / "mountinfo").splitlines():
        _, _, _, root, mounted_at, *_, kind, _, options = line.split(" ")
        if kind == "cgroup2" or (kind == "cgroup" and controller in options.split(",")):
            own = paths.get("" if kind == "cgroup2" else controller, Path("/"))
            # A container may see only a part of the tree.
            inside = own.relative_to(root) if own.is_relative_to(root) else Path()
            yield from (mounted_at / level for level in (inside, *inside.parents))


def _numbers(path: Path) -> list[int]:
    """No limit is written as `max` or -1, and gives no number."""
    return [int(word) for word in _text(path).split() if word.isdecimal()]


def _slurm(name: str) -> int:
    value = os.environ.get(f"SLURM_{name}", "")
    return int(value) if value.isdecimal() else 0


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="surrogateescape")
    except OSError:
        return ""
