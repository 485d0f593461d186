"""Limits as the kernel lays them out, in a folder that stands for /proc/self and /sys/fs/cgroup."""

import os

import pytest

from ftml.service import resources
from ftml.service.settings import Settings
from ftml.service.supervisor import local_devices

GB = 10**9
V2 = "30 24 0:26 / {}/v2 rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate"
V1 = """35 26 0:30 {root} {{0}}/cpu rw shared:15 - cgroup cgroup rw,cpu,cpuacct
36 26 0:31 {root} {{0}}/cpuset rw - cgroup cgroup rw,cpuset
37 26 0:32 {root} {{0}}/memory rw - cgroup cgroup rw,memory"""
MACHINES = {
    "no limit": ("0::/a", V2, {"v2/a/memory.max": "max", "v2/a/cpu.max": "max 100000"}, 512, 64),
    "a container": ("0::/", V2, {"v2/memory.max": 8 * GB, "v2/cpu.max": "250001 100000"}, 8, 3),
    "a tenth of a core": ("0::/", V2, {"v2/cpu.max": "10000 100000"}, 512, 1),
    "systemd": ("0::/user/me", V2, {"v2/user/memory.high": 6 * GB}, 6, 64),
    "Slurm on v2": (
        "0::/slurm/job_7/step_0/task_0",
        V2,
        {
            "v2/slurm/memory.max": 400 * GB,
            "v2/slurm/job_7/memory.max": 4 * GB,
            "v2/slurm/job_7/step_0/task_0/memory.max": "max",
            "v2/slurm/job_8/memory.max": GB,
        },
        4,
        64,
    ),
    "Slurm on v1": (
        "4:memory:/slurm/job_7/step_0\n3:cpuset:/other\n2:cpu,cpuacct:/slurm",
        V1.format(root="/"),
        {
            "memory/memory.limit_in_bytes": 9223372036854771712,
            "memory/slurm/job_7/memory.limit_in_bytes": 5 * GB,
            "cpu/slurm/cpu.cfs_quota_us": -1,
            "cpu/slurm/cpu.cfs_period_us": 100000,
        },
        5,
        64,
    ),
    "Docker on v1": (
        "4:memory:/docker/ab\n2:cpu,cpuacct:/docker/ab",
        V1.format(root="/docker/ab"),
        {
            "memory/memory.limit_in_bytes": 7 * GB,
            "cpu/cpu.cfs_quota_us": 200000,
            "cpu/cpu.cfs_period_us": 50000,
        },
        7,
        4,
    ),
}


@pytest.fixture(autouse=True)
def large_machine(tmp_path, monkeypatch):
    monkeypatch.setattr(resources, "PROC", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    monkeypatch.setattr(os, "sysconf", {"SC_PHYS_PAGES": GB // 8, "SC_PAGE_SIZE": 4096}.get)
    monkeypatch.setattr(os, "environ", {"CUDA_VISIBLE_DEVICES": ""})


@pytest.mark.parametrize("machine", MACHINES)
def test_the_tightest_limit_above_a_process_counts(tmp_path, machine):
    membership, mounts, limits, gigabytes, cores = MACHINES[machine]
    files = limits | {"cgroup": membership, "mountinfo": mounts.format(tmp_path)}
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    assert (resources.memory_bytes(), resources.cores()) == (gigabytes * GB, cores)


@pytest.mark.parametrize(
    ("job", "workers"),
    [
        ({}, 64),
        ({"MEM_PER_NODE": "0", "CPUS_ON_NODE": "8"}, 8),
        ({"MEM_PER_NODE": "4096", "CPUS_ON_NODE": "8"}, 2),
        ({"MEM_PER_CPU": "1024", "CPUS_ON_NODE": "8"}, 5),
        ({"MEM_PER_NODE": "500"}, 1),
    ],
)
def test_the_count_of_workers_follows_a_slurm_job(tmp_path, job, workers):
    os.environ.update({f"SLURM_{name}": value for name, value in job.items()})
    assert local_devices(Settings(home=tmp_path), None).names == ["cpu"] * workers


def test_the_tasks_of_a_slurm_step_share_its_memory():
    job = {"MEM_PER_NODE": "8000", "CPUS_ON_NODE": "8", "CPUS_PER_TASK": "2"}
    for tasks, megabytes in ((1, 8000), (4, 2000)):
        os.environ.update(
            {f"SLURM_{k}": str(v) for k, v in (job | {"STEP_NUM_TASKS": tasks}).items()}
        )
        assert resources.own_memory_bytes() == megabytes * 2**20
