"""The documented job script on a real Slurm of one node: `python -m benchmarks.slurm`.

It needs root, two cores, and Debian's slurmctld, slurmd, slurm-client and munge. Its daemons keep
their files in a temporary folder, and listen in a network namespace that has only loopback.
"""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

import psutil

from tests.backends import Postgres, Redis, program
from tests.cluster.rig import ENDLESS, LONG, Cluster, assert_same, await_checkpoint, batches, query
from tests.servers import FTML, Process, free_port, until

SCRIPT = Path(__file__).parents[1] / "deploy/worker.sbatch"
SPEC = LONG | {"data": LONG["data"] | {"adversary": {"tasks": 4000, "features": 6}}}
CONFIGURATION = """\
ClusterName=test
SlurmctldHost=localhost
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/affinity
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName=localhost CPUs=2 CoresPerSocket=2 RealMemory=4096
PartitionName=low Nodes=localhost Default=YES PriorityTier=1
PartitionName=high Nodes=localhost PriorityTier=2 PreemptMode=OFF
"""


class Slurm:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        path = f"{Path(FTML).parent}:{os.environ['PATH']}"
        self.env = os.environ | {"SLURM_CONF": str(folder / "slurm.conf"), "PATH": path}

    def ask(self, *command: str | Path) -> str:
        return subprocess.check_output(command, env=self.env, cwd=self.folder, text=True).strip()

    def submit(self, *options: str, idle_seconds: int = 600) -> str:
        given = SCRIPT, self.folder / "settings", str(idle_seconds)
        return self.ask("sbatch", "--parsable", *options, *given)

    def state(self, job: str) -> str:
        return self.ask("squeue", "--noheader", "--states=all", "--format=%T", f"--jobs={job}")


@contextlib.contextmanager
def running_slurm(folder: Path) -> Iterator[Slurm]:
    slurm = Slurm(folder)
    ports = free_port(), free_port()
    (folder / "slurm.conf").write_text(CONFIGURATION.format(folder=folder, ports=ports))
    (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    (folder / "munge.key").touch(0o600)
    (folder / "munge.key").write_bytes(os.urandom(128))
    files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
    daemons = {
        "munged": ["--foreground", f"--socket={folder}/munge.socket", *files],
        "slurmctld": ["-D"],
        "slurmd": ["-D"],
    }
    with contextlib.ExitStack() as stack:
        for name, options in daemons.items():
            command = [program(name, f"usr/sbin/{name}"), *options]
            daemon = stack.enter_context(Process(command, slurm.env, folder / f"{name}.log"))
            daemon.await_start((folder / "munge.socket").exists)
        daemon.await_start(lambda: slurm.ask("sinfo", "--noheader", "--format=%T") == "idle")
        try:
            yield slurm
        finally:
            slurm.ask("scancel", "--me")
            until(lambda: not slurm.ask("squeue", "--noheader"), pause=0.5)


def await_workers(cluster: Cluster, count: int) -> list[psutil.Process]:
    def ready() -> list[int]:
        return [w["pid"] for w in cluster.api.items("/v1/workers") if w["state"] != "starting"]

    until(lambda: len(ready()) == count, pause=0.2)
    return list(map(psutil.Process, ready()))


def interrupt(cluster: Cluster, experiment: str, how: str, *command: str, slurm: Slurm) -> None:
    """The batch must come back with a later checkpoint, and with no failure counted."""
    before, start = await_checkpoint(cluster.service, experiment), time.monotonic()
    slurm.ask(*command)
    until(lambda: batches(cluster.service, experiment)[0].state == "queued")
    (after,) = batches(cluster.service, experiment)
    assert (after.saves > before.saves, after.failures) == (True, 0), after
    print(f"{how}: saved and handed back after {time.monotonic() - start:.1f} s", flush=True)
    await_workers(cluster, 0)


def check(cluster: Cluster, slurm: Slurm) -> None:
    job = slurm.submit("--ntasks=2", "--mem-per-cpu=1200M")
    for worker in (workers := await_workers(cluster, 2)):
        (child,) = worker.children()
        assert child.cpu_affinity() == worker.cpu_affinity()
        assert child.environ()["OMP_NUM_THREADS"] == "1"
    cores = sorted(worker.cpu_affinity() for worker in workers)
    budgets = query(cluster.service, "SELECT batch_bytes, memory_bytes FROM workers")
    assert [len(own) for own in cores] == [1, 1]
    assert cores[0] != cores[1]
    assert set(budgets) == {(1200 * 2**20 - 500 * 10**6, 2400 * 2**20)}, budgets
    print(f"Two tasks: cores {cores}, batches of {budgets[0][0] // 10**6} MB", flush=True)
    unbroken = cluster.api.run(SPEC)

    experiment = cluster.api.submit(SPEC)
    urgent = "sbatch", "--partition=high", "--ntasks=2", "--mem=100M", "--wrap=sleep 1"
    interrupt(cluster, experiment, "Pre-empted", *urgent, slurm=slurm)
    until(lambda: slurm.state(job) == "PENDING", pause=0.5)
    # Slurm holds a requeued job back for two minutes.
    slurm.ask("scontrol", "update", f"JobId={job}", "StartTime=now")
    await_workers(cluster, 2)
    interrupt(cluster, experiment, "Cancelled", "scancel", job, slurm=slurm)

    job = slurm.submit(idle_seconds=3)
    assert_same(cluster.api, experiment, unbroken)
    ended = cluster.api.status(experiment)["finished_at"]
    until(lambda: slurm.state(job) == "COMPLETED", pause=0.2)
    idle = time.time() - datetime.fromisoformat(ended).timestamp()
    assert not any(cluster.events().values()), cluster.events()
    print(
        f"The results equal an unbroken run's. With 3 s to idle, the job ended after {idle:.1f} s"
    )

    job, endless = slurm.submit(), cluster.api.submit(ENDLESS)
    limit = "scontrol", "update", f"JobId={job}", "TimeLimit=1"
    interrupt(cluster, endless, "Given a minute in all", *limit, slurm=slurm)
    until(lambda: slurm.state(job) == "COMPLETED", pause=0.2)


def main() -> None:
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    # Slurm resolves no name on a host whose only address is 127.0.0.1.
    subprocess.run(["ip", "address", "add", "127.0.0.2/8", "dev", "lo"], check=True)
    socket.sethostname("localhost")
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name)).chmod(0o755)
        with (
            Postgres() as postgres,
            Redis(folder) as redis,
            Cluster(folder, postgres, redis) as cluster,
            running_slurm(folder) as slurm,
        ):
            given = (f"{n}={v}\n" for n, v in cluster.env.items() if n.startswith("FTML_"))
            (folder / "settings").write_text("".join(given))
            print(slurm.ask("sinfo", "--version"), flush=True)
            try:
                check(cluster.mend(workers=0), slurm)
            except BaseException:
                for log in (*folder.glob("slurm*.log"), *folder.glob("slurm-*.out")):
                    print(log.name, log.read_text()[-2000:], sep="\n")
                raise


if __name__ == "__main__":
    if [name for _, name in socket.if_nameindex()] == ["lo"] and sys.argv[1:] == ["apart"]:
        main()
    else:
        again = sys.executable, "-m", "benchmarks.slurm", "apart"
        sys.exit(subprocess.run(["unshare", "--net", "--uts", *again]).returncode)
