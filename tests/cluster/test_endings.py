"""A local command ends, with the cause, and leaves no work for the next one to take up."""

import json
import os
import pty
import re
import signal
import subprocess
import sys

import psutil
import pytest

import ftml
from ftml.cli.interruptions import interruptible, postponed
from ftml.service import experiments
from ftml.service.context import open_service
from ftml.service.queries import ExperimentQuery
from ftml.service.settings import Settings
from tests.cluster.rig import ENDLESS, SHORT
from tests.servers import FTML, Api, environment, free_port, is_gone, until

OLD_DRIVER = """
import torch

def fail():
    raise RuntimeError("The NVIDIA driver on your system is too old\\nPlease update it")

torch.cuda.device_count, torch.cuda._lazy_init = lambda: 1, fail
"""
CRASH = "import os, signal; os.kill(os.getpid(), signal.SIGILL)"


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    opened = open_service(Settings(home=tmp_path_factory.mktemp("endings")))
    yield opened
    opened.database.engine.dispose()


@pytest.fixture
def command(service, tmp_path):
    """`ftml run` on a machine where Python runs some code first whenever it starts a module."""

    def prepare(document, module=None, code="", **variables):
        (tmp_path / "spec.json").write_text(json.dumps(document))
        (tmp_path / "sitecustomize.py").write_text(
            f"import sys\nif {module!r} in sys.orig_argv:\n    exec({code!r}, {{}})\n"
        )
        env = environment(service.settings.home, PYTHONPATH=tmp_path, **variables)
        return {"args": [FTML, "run", tmp_path / "spec.json", "--workers=1"], "env": env}

    return prepare


def newest_state(service):
    return experiments.page(service, ExperimentQuery(limit=1)).items[0].state


def test_an_unusable_gpu_costs_one_line(command, tmp_path):
    (tmp_path / "nvidia-smi").touch(mode=0o755)
    variables = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "CUDA_VISIBLE_DEVICES": 0}
    options = command(SHORT, "ftml.runtime.devices", OLD_DRIVER, **variables)
    done = subprocess.run(**options, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert [line for line in done.stderr.splitlines() if "GPU" in line or "update" in line] == [
        "Using the CPU, since the GPU is unusable: The NVIDIA driver on your system is too old"
    ]


@pytest.mark.parametrize(
    ("device", "module", "cause"),
    [
        ("cuda", None, "the spec has `device: cuda`, and no worker here has a usable GPU"),
        ("auto", "ftml_worker", "no worker can start: the worker died of signal 4"),
        ("auto", "ftml_worker.child", "3 starts, the computing process died of signal 4"),
    ],
)
def test_a_run_that_can_never_finish_exits_with_the_cause(service, command, device, module, cause):
    options = command(SHORT | {"device": device}, module, CRASH, CUDA_VISIBLE_DEVICES="")
    done = subprocess.run(**options, capture_output=True, text=True, timeout=200)
    assert (done.returncode, newest_state(service)) == (1, "cancelled"), done.stderr
    assert cause in done.stderr.splitlines()[-1]


def test_a_run_that_stays_held_up_exits_with_the_cause(service, command):
    hasty = "from ftml.cli import stack; stack.STALL_SECONDS = 0"
    options = command(SHORT, FTML, hasty, FTML_BROKER_URL=f"redis://127.0.0.1:{free_port()}")
    done = subprocess.run(**options, capture_output=True, text=True, timeout=200)
    assert (done.returncode, newest_state(service)) == (1, "cancelled"), done.stderr
    assert re.search("^Error: nothing has moved for .*broker", done.stderr, re.M), done.stderr


def test_a_local_run_is_guarded_and_takes_sigterm_as_ctrl_c(service, command):
    with subprocess.Popen(**command(ENDLESS), stderr=subprocess.PIPE, text=True) as process:
        experiment = process.stderr.readline().split()[1]
        try:
            family = psutil.Process(process.pid).children(recursive=True)
            sockets = psutil.Process(process.pid).net_connections()
            (port,) = (found.laddr.port for found in sockets if found.status == "LISTEN")
            with Api(f"http://127.0.0.1:{port}").http as stranger:
                assert stranger.get("/v1/experiments").status_code == 401
        finally:
            process.terminate()
        assert f"ftml retry {experiment}" in process.communicate()[1]
    assert (process.returncode, newest_state(service)) == (130, "cancelled")
    until(lambda: all(map(is_gone, family)))


def test_closing_the_terminal_acts_as_ctrl_c(service, command):
    ours, theirs = pty.openpty()
    options, screen = command(ENDLESS, TERM="xterm"), bytearray()
    # The tests themselves may run under nohup, which the command would inherit and respect.
    options["args"] = ["setsid", "--ctty", "env", "--default-signal=HUP", *options["args"]]
    with subprocess.Popen(**options, stdin=theirs, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        try:
            until(lambda: screen.extend(os.read(ours, 4096)) or b"runs done" in screen, pause=0)
            os.close(ours)
            process.wait(120)
        finally:
            process.kill()
    assert (process.returncode != 0, newest_state(service)) == (True, "cancelled")


def test_a_signal_waits_for_a_submission_and_a_repeat_is_ignored():
    steps = []
    with interruptible():
        try:
            with postponed():
                signal.raise_signal(signal.SIGTERM)
                steps.append("submitted")
        except KeyboardInterrupt:
            signal.raise_signal(signal.SIGTERM)
            steps.append("cancelled")
    assert steps == ["submitted", "cancelled"]


def test_nohup_is_respected():
    code = "from ftml.cli.interruptions import *\nwith interruptible(): signal.raise_signal(1)"
    subprocess.run(["nohup", sys.executable, "-c", code], capture_output=True, check=True)


@pytest.mark.parametrize("device", ["gpu", "CUDA", "cuda:", "cuda:-1", "cuda:01", "mps", "cuda:99"])
def test_a_device_that_cannot_be_used_is_an_input_error(device):
    with pytest.raises(ftml.InputError, match=r"^device: (must be auto, cpu|no CUDA device is)"):
        ftml.run(SHORT, device=device)
