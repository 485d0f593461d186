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


def learning(kind, learner):
    return {"type": kind, "learner": learner}


def aruba(rate):
    return {"type": "aruba", "rate": rate}


# A kernel takes seconds, so these are the fewest in which every method, learner, solver, loss and
# geometry has a part. Each case names the kernels that it compiles, and interprets the others.
CASES = [
    ("logistic", "ball", "fal", "Solving Evaluator"),
    ("logistic", "ball", learning("fal", "ftrl"), "Evaluator Adapter Scorer"),
    ("logistic", "ball", "auto", "Evaluator"),
    ("logistic", "ball", aruba("full"), "Evaluator"),
    ("hinge", "box", learning("fli_last", "ftrl"), "Evaluator"),
    ("ova_logistic", "ball", learning("omniscient", "omd"), "Foresight Evaluator"),
    ("linear", "simplex", "frozen_omniscient", "Solving Foresight Evaluator"),
    ("squared", "simplex", "maml", "Evaluator OwnAdapter"),
    ("absolute", "simplex", aruba("scalar"), "Evaluator"),
    ("squared", "box", aruba("per_entry"), "Evaluator"),
    ("poisson", "ball", "pooled", "Evaluator"),
    (None, "ball", "fal", "AgainstAdversary"),
    (None, "ball", learning("fal", "ftrl"), "AgainstLeaders"),
]


def test_the_cases_leave_out_no_built_in_class():
    losses, domains, methods, _ = zip(*CASES, strict=True)
    classes = {built_in("method")[m if isinstance(m, str) else m["type"]] for m in methods}
    assert classes == {*built_in("method").values()}
    assert ({*losses}, {*domains}) == ({*built_in("loss"), None}, {*built_in("geometry")})


@pytest.mark.parametrize(("loss", "domain", "method", "names"), CASES)
def test_every_kernel_compiles_to_ptx(loss, domain, method, names, monkeypatch):
    def launcher(obj, memory, dtype, device, data):
        if (name := type(obj).__name__) in left:
            kinds = tuple(map(numba.typeof, (*memory.rows(1, dtype), 0, 0, data)))
            ptx, _ = cuda.compile_ptx(cuda_kernels.source(memory.layout, dtype), kinds, cc=(9, 0))
            assert ".func" in ptx or ".entry" in ptx
            left.remove(name)
        return partial(kernels._interpret, obj)

    def prepare(self, data, original=kernels.Kernel._prepare):
        self.kinds[0] = "cuda" if self.kinds[0] == "cuda" else "python"
        return original(self, data)

    left, device = names.split(), SimpleNamespace(compute_capability=(9, 0))
    monkeypatch.setattr(numba.cuda.dispatcher, "get_current_device", lambda: device)
    monkeypatch.setattr(cuda_kernels, "launcher", launcher)
    monkeypatch.setattr(kernels.Kernel, "_prepare", prepare)
    document = synthetic_spec([method], 3, 3, 4, loss=loss, domain={"type": domain})
    document |= {"evaluate": {}} if loss else {"data": {"adversary": {"tasks": 2}}}
    *_, last = driver._compute(parse_spec(document), None, "cuda", None)
    assert [outcome.error for outcome in last.outcomes] == [None]
    assert left == []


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
