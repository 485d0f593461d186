"""The CUDA kernels, with no GPU: compiled to PTX, and run in Numba's simulator."""

import os
import subprocess
import sys
from functools import partial
from types import SimpleNamespace

import numba
import numba.cuda.dispatcher
import pytest
from numba import cuda

from ftml.convex.compile import cuda as cuda_kernels
from ftml.convex.compile import kernels
from ftml.convex.engine import driver, gpu_check
from ftml.errors import InputError
from ftml.specs import parse_spec
from tests.convex.problems import built_in, synthetic_spec

pytestmark = pytest.mark.compiled

PTX = {}


def learning(learner):
    return {"type": "fal", "learner": learner, "label": learner}


@pytest.mark.parametrize(
    ("loss", "domain", "methods", "more"),
    [
        ("logistic", "ball", list(built_in("method")), {}),
        ("logistic", "ball", ["fal", "maml", learning("ftrl")], {"evaluate": {}}),
        (
            "logistic",
            "ball",
            [{"type": "aruba", "rate": r, "label": r} for r in ("scalar", "full")],
            {},
        ),
        ("ova_logistic", "box", [learning("omd")], {}),
        ("hinge", "ball", [learning("ftrl")], {}),
        ("absolute", "simplex", ["fal"], {}),
        ("squared", "box", ["pooled"], {}),
        (None, "ball", ["fal", learning("ftrl")], {"data": {"adversary": {"tasks": 2}}}),
    ],
)
def test_every_kernel_compiles_to_ptx(loss, domain, methods, more, monkeypatch):
    def launcher(obj, memory, dtype, device, data):
        kinds = tuple(map(numba.typeof, (*memory.rows(1, dtype), 0, 0, data)))
        if (key := (memory.layout, dtype, kinds)) not in PTX:
            PTX[key] = cuda.compile_ptx(
                cuda_kernels.source(memory.layout, dtype), kinds, cc=(9, 0)
            )[0]
        found.append(type(obj).__name__)
        assert ".func" in PTX[key] or ".entry" in PTX[key]
        return partial(kernels._interpret, obj)

    def prepare(self, data, original=kernels.Kernel._prepare):
        self.kinds[0] = "cuda" if self.kinds[0] == "cuda" else "python"
        return original(self, data)

    found, device = [], SimpleNamespace(compute_capability=(9, 0))
    monkeypatch.setattr(numba.cuda.dispatcher, "get_current_device", lambda: device)
    monkeypatch.setattr(cuda_kernels, "launcher", launcher)
    monkeypatch.setattr(kernels.Kernel, "_prepare", prepare)
    spec = parse_spec(synthetic_spec(methods, 3, 3, 4, loss=loss, domain={"type": domain}) | more)
    outcomes = [o for report in driver._compute(spec, None, "cuda", None) for o in report.outcomes]
    assert [outcome.error for outcome in outcomes] == [None] * len(methods)
    assert sum(
        name in ("Evaluator", "AgainstAdversary", "AgainstLeaders") for name in found
    ) >= len(methods)


def test_the_simulator_matches_the_cpu():
    program = """
import os
from ftml.convex.engine import driver, gpu_check
from ftml.convex.compile import cuda
launcher, parts = cuda.launcher, set()
cuda.launcher = lambda part, *more: parts.add(type(part).__name__) or launcher(part, *more)
print(gpu_check.why_unfit("cuda:0", driver._compute), sorted(parts))
"""
    env = os.environ | {"NUMBA_ENABLE_CUDASIM": "1"}
    printed = subprocess.check_output([sys.executable, "-c", program], env=env, text=True)
    assert printed == "None ['Evaluator', 'Solving']\n"


def test_a_gpu_that_gives_other_results_takes_no_work(monkeypatch):
    def launcher(obj, memory, dtype, device, data):
        if hasattr(obj, "method"):
            obj.method.domain.size = obj.method.within.domain.size = 1e-3
        return partial(kernels._interpret, obj)

    monkeypatch.setattr(cuda_kernels, "launcher", launcher)
    gpu_check.why_unfit.cache_clear()
    spec = synthetic_spec(["fal"])
    *_, last = driver.run_regret(parse_spec(spec), None, "cuda:7", None)
    assert "its results differ from the CPU's" in last.outcomes[0].notes[-1]
    with pytest.raises(InputError, match="cuda:7 cannot take convex work"):
        next(driver.run_regret(parse_spec(spec | {"device": "cuda"}), None, "cuda:7", None))
