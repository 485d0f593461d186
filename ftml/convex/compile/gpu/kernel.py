"""An object's kernel for a GPU, as machine code that is cached beside the CPU's."""

import contextlib
import os
import re
from functools import cache
from importlib.metadata import version
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple

import numba
from cuda.core import Linker, LinkerOptions, ObjectCode
from numba import cuda

from ftml.convex.arithmetic import copy
from ftml.convex.compile.cache import COMPILER, explained, marker_of
from ftml.convex.compile.functions import digest
from ftml.convex.compile.gpu.groups import WARP, GroupTarget, own_copy
from ftml.convex.compile.layout import Layout
from ftml.convex.compile.objects import Instance, binder

NAME = "kernel"
GPU_COMPILER = digest(
    COMPILER,
    version("numba-cuda"),
    *map(Path.read_bytes, sorted(Path(__file__).parent.glob("*.py"))),
)


class Form(NamedTuple):
    """What a kernel is compiled for, besides its object and the types of its arguments."""

    dtype: str
    threads: int
    """In the group that runs a lane."""
    unrolls: bool
    """Whether loops over `each` are unrolled, which is quicker only if they are long."""
    on_chip: bool
    """Whether the lanes' arrays lie in shared memory."""
    capability: tuple[int, int]


bind: Any = None
GROUPS, ON_CHIP = 1, False


def in_groups(
    numbers: Any, first: Any, shapes: Any, room: Any, count: int, ended: Any, data: Any
) -> None:
    """Each group starts from the `first` arrays, and then runs its share of the lanes in turn."""
    place = cuda.threadIdx.y if GROUPS > 1 else 0
    group = cuda.blockIdx.x * GROUPS + place
    if ON_CHIP:
        arrays = cuda.shared.array(0, first.dtype)[place * len(first) :][: len(first)]
    else:
        arrays = room[group * len(first) :][: len(first)]
    copy(arrays, first)
    obj = bind(own_copy(numbers), arrays, own_copy(shapes))
    for lane in range(group, count, len(ended)):
        obj.run(lane, *data)
    ended[group] = 1  # An exception ends a group's threads, and says nothing.


_target = cache(GroupTarget)


def machine_code(layout: Layout, form: Form, arguments: tuple[Any, ...]) -> bytes:
    """The cubin of `in_groups` for this object and arguments like these."""
    kinds, target = tuple(map(numba.typeof, arguments)), _target(*form[:3])
    marker = marker_of(f"{target.name}-{digest(GPU_COMPILER, layout, form, str(kinds))}")
    if (done := marker.with_name("done")).exists():
        return done.read_bytes()
    own = {"bind": binder(Instance(layout, target)), "copy": target.compiled(copy)}
    own |= {"GROUPS": WARP // form.threads, "ON_CHIP": form.on_chip}
    source = FunctionType(in_groups.__code__, globals() | own)
    # Narrow groups are for many lanes, so they take fewer registers for more of them to fit.
    bounds = WARP, 1 if form.threads == WARP else 12
    with explained():
        ptx, _ = cuda.compile_ptx(source, kinds, cc=form.capability, launch_bounds=bounds)
        ptx = ptx.replace(re.findall(r"\.entry (\S+)\(", ptx)[0], NAME)
        options = LinkerOptions(arch="sm_{}{}".format(*form.capability))
        code = bytes(Linker(ObjectCode.from_ptx(ptx.encode()), options=options).link("cubin").code)
    with contextlib.suppress(OSError), marker.with_name(f"part-{os.getpid()}").open("wb") as part:
        part.write(code)
        part.flush()
        os.fsync(part.fileno())
        Path(part.name).replace(done)
    return code
