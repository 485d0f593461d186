"""The CUDA kernels, with no GPU: compiled to machine code, and run in Numba's simulator."""

import ast
import copy
from pathlib import Path
from types import FunctionType, SimpleNamespace

import numba.cuda.dispatcher
import numpy as np
import pytest
from numba.cuda.simulator.kernel import FakeCUDAKernel

import ftml.convex
from ftml.convex.compile import kernels
from ftml.convex.compile.gpu import groups, kernel, launching
from ftml.convex.compile.layout import Memory
from ftml.convex.engine import driver, gpu_check
from ftml.errors import InputError
from ftml.specs import parse_spec
from tests.convex.gpu_cases import CASES, spec_of
from tests.convex.problems import built_in, synthetic_spec

FORMS = [(32, False, True), (8, False, True), (32, True, False)]


@pytest.fixture
def stand_in(monkeypatch):
    """Give the GPU's work to `start(obj, problem, lanes, data)`. The CPU's is interpreted."""

    def install(start):
        def prepare(self, data, original=kernels.Kernel._prepare):
            if self.kinds[0] != "cuda":
                return original(self, data)
            return lambda lanes, data: start(self._make(self._problem), self._problem, lanes, data)

        monkeypatch.setattr(kernels.Kernel, "_prepare", prepare)
        monkeypatch.setattr(launching, "pinned", np.empty)
        monkeypatch.setattr(launching, "NARROW_LANES", 3)
        monkeypatch.setitem(driver.MAX_SEEDS, "cpu", 2)  # A CPU cuts them into batches.

    gpu_check.why_unfit.cache_clear()
    yield install
    gpu_check.why_unfit.cache_clear()


def interpreted(obj, problem, lanes, data):
    kernels._interpret(obj, 0, lanes, data)
    return lambda: True


def test_the_cases_leave_out_no_built_in_class():
    losses, domains, methods, _ = zip(*CASES, strict=True)
    classes = {built_in("method")[m if isinstance(m, str) else m["type"]] for m in methods}
    assert classes == {*built_in("method").values()}
    assert ({*losses}, {*domains}) == ({*built_in("loss"), None}, {*built_in("geometry")})


@pytest.mark.parametrize(("loss", "domain", "method", "names"), CASES)
def test_every_kernel_compiles(loss, domain, method, names, stand_in, monkeypatch):
    def start(obj, problem, lanes, data):
        if (name := type(obj).__name__) in left:
            dtype = np.dtype(problem.dtype).name
            launcher = launching.Launcher(Memory(obj, 1), dtype, "cuda")
            how = FORMS[list(built_in("geometry")).index(domain)]
            assert launcher.machine_code(kernel.Form(dtype, *how, (9, 0)), data)[:4] == b"\x7fELF"
            left.remove(name)
        return interpreted(obj, problem, lanes, data)

    left, device = names.split(), SimpleNamespace(compute_capability=(9, 0))
    monkeypatch.setattr(numba.cuda.dispatcher, "get_current_device", lambda: device)
    stand_in(start)
    *_, last = driver._compute(
        parse_spec(spec_of(loss, domain, method, 3, 3, 4)), None, "cuda", None
    )
    assert [outcome.error for outcome in last.outcomes] == [None]
    assert left == []


def test_the_simulator_matches_the_cpu(stand_in):
    """It has no warps, so each group is one thread. Three groups share the lanes."""

    def start(obj, problem, lanes, data):
        started.add(type(obj).__name__)
        own = {"bind": lambda *_: copy.deepcopy(obj), "own_copy": tuple, "GROUPS": 3}
        source = FunctionType(kernel.in_groups.__code__, vars(kernel) | own)
        ended = np.zeros(3, bool)
        FakeCUDAKernel(source, False)[1, (1, 3)]((), np.ones(2), (), np.ones(6), lanes, ended, data)
        return ended.all

    started = set()
    stand_in(start)
    assert gpu_check.why_unfit("cuda:0", driver._compute) is None
    assert started == {"Evaluator", "Solving"}


def test_a_gpu_that_gives_other_results_takes_no_work(stand_in):
    def start(obj, *more):
        if hasattr(obj, "method"):
            obj.method.domain.size = obj.method.within.domain.size = 1e-3
        return interpreted(obj, *more)

    stand_in(start)
    spec = synthetic_spec(["fal"])
    *_, last = driver.run_regret(parse_spec(spec), None, "cuda:7", None)
    assert "its results differ from the CPU's" in last.outcomes[0].notes[-1]
    with pytest.raises(InputError, match="cuda:7 cannot take convex work"):
        next(driver.run_regret(parse_spec(spec | {"device": "cuda"}), None, "cuda:7", None))


def test_a_gpu_for_which_nothing_compiles_says_why(stand_in, monkeypatch):
    stand_in(interpreted)
    monkeypatch.setitem(launching.loaded, (), "this does not compile: libNVVM cannot be found")
    assert "libNVVM" in gpu_check.why_unfit("cuda:0", driver._compute)


def test_the_cpu_repeats_work_that_a_gpu_did_not_end(stand_in):
    stand_in(lambda *_: lambda: False)
    spec = parse_spec(synthetic_spec(["fal"], tasks=3))
    gpu, cpu = ([*driver._compute(spec, None, on, None)][-1].outcomes for on in ("cuda", "cpu"))
    assert gpu[0].metrics == cpu[0].metrics


def by_entry(array):
    array[0] = 0


def by_slice(array):
    array[:] = 0


def by_fill(array):
    array.fill(0)


@pytest.mark.parametrize("write", [by_entry, by_slice, by_fill])
def test_threads_meet_before_every_kind_of_write(write, monkeypatch):
    device = SimpleNamespace(compute_capability=(9, 0))
    monkeypatch.setattr(numba.cuda.dispatcher, "get_current_device", lambda: device)
    source = groups.GroupTarget("float64", 32, False).compiled(write).py_func
    ptx, _ = numba.cuda.compile_ptx(source, (numba.float64[::1],), cc=(9, 0))
    assert "bar.warp.sync" in ptx


def calls(node, name):
    return isinstance(node, ast.Call) and getattr(node.func, "id", None) == name


def names(node):
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}


def test_loops_that_threads_share_keep_to_the_rules_of_each():
    """On a CPU a loop that broke one would still give the right result."""
    whole = {"dot", "norm", "distance", "fill", "copy", "scale", "add", "blend", "scores", "each"}
    files = Path(ftml.convex.__file__).parent.rglob("*.py")
    nodes = (node for file in files for node in ast.walk(ast.parse(file.read_text())))
    loops = [
        (function, loop)
        for function in nodes
        if isinstance(function, ast.FunctionDef)
        for loop in ast.walk(function)
        if isinstance(loop, ast.For) and calls(loop.iter, "each")
    ]
    assert len(loops) > 20
    for function, loop in loops:
        joined = {n for call in ast.walk(function) if calls(call, "across") for n in names(call)}
        inside, written = [node for line in loop.body for node in ast.walk(line)], {}
        assert not any(calls(node, name) for node in inside for name in whole), function.name
        for node in inside:
            if isinstance(getattr(node, "ctx", None), ast.Store):
                assert not isinstance(node, ast.Attribute), function.name
                if isinstance(node, ast.Subscript):
                    axes = getattr(node.slice, "elts", [node.slice])
                    assert loop.target.id in map(ast.unparse, axes), function.name
        # A number that the loop reads before it sets it is carried from one entry to the next.
        for line in sorted((n for n in inside if isinstance(n, ast.stmt)), key=lambda n: n.lineno):
            parts = [part for part in ast.iter_child_nodes(line) if isinstance(part, ast.expr)]
            own = [node for part in parts for node in ast.walk(part) if isinstance(node, ast.Name)]
            for node in own:
                if isinstance(node.ctx, ast.Load) or isinstance(line, ast.AugAssign):
                    written.setdefault(node.id, "carried")
            for name in (node.id for node in own if isinstance(node.ctx, ast.Store)):
                carried = written.setdefault(name, "fresh") == "carried"
                assert not carried or name in joined, f"{function.name}: {name}"
