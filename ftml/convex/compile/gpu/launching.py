"""Moving a kernel's arrays to a GPU, starting it, and bringing back what it wrote."""

import weakref
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import numpy as np
import torch
from cuda.bindings import driver

from ftml.convex.arithmetic import Array
from ftml.convex.compile.functions import Uncompilable
from ftml.convex.compile.gpu.groups import WARP
from ftml.convex.compile.gpu.kernel import NAME, Form, machine_code
from ftml.convex.compile.layout import Memory, dtypes_of
from ftml.convex.tasks import READ_ONLY

# Narrow groups waste fewer threads on short loops. They gain only if the lanes fill the card.
NARROW, NARROW_LANES, NARROW_BYTES = 8, 512, 2**13
UNROLLED_BYTES = 2**15
ROOM_BYTES = 2**30
"""The most memory that lanes work in when they are too large for the chip."""

loaded: dict[tuple[Any, ...], Any] = {}
"""Each kernel, or the reason why it does not compile."""
_resident: dict[tuple[int, str], torch.Tensor] = {}


class Launcher:
    """Starts an object's kernel. Several can run at once, each on a stream of its own."""

    def __init__(self, memory: Memory, dtype: str, device: str) -> None:
        numbers, first, shapes = memory.rows(1, dtype)
        self.layout, self.device = memory.layout, device
        # This length puts the groups of a warp in different banks of shared memory.
        self.first = np.pad(first.ravel(), (0, (NARROW - len(first)) % WARP))
        self.numbers, self.shapes = (*numbers.ravel().tolist(), 0.0), tuple(shapes.tolist())

    def __call__(self, lanes: int, data: tuple[Any, ...]) -> Callable[[], bool]:
        """Start these lanes, and return `Transfers.finish`."""
        card, size = _card(self.device), self.first.nbytes
        threads = NARROW if lanes >= NARROW_LANES and size <= NARROW_BYTES else WARP
        groups = WARP // threads
        shared = groups * size if groups * size <= card.shared_memory_per_block_optin else 0
        how = threads, size > UNROLLED_BYTES, shared > 0
        form = Form(self.first.dtype.name, *how, (card.major, card.minor))
        with torch.cuda.device(self.device):
            transfers = Transfers(self.device)
            first, tables = [*transfers.send(self.first, False)], [*transfers.send(data)]
            kernel = self._kernel(form, data)
            fit = _checked(driver.cuOccupancyMaxActiveBlocksPerMultiprocessor(kernel, WARP, shared))
            blocks = min(-(-lanes // groups), fit * card.multi_processor_count)
            blocks = min(blocks, 1 + ROOM_BYTES // (groups * size))
            own = *np.array(self.numbers).view(int), *first, *self.shapes
            room = transfers.room(0 if shared else blocks * groups * len(self.first), form.dtype)
            words = np.array([*own, *room, lanes, *transfers.flags(blocks * groups), *tables])
            places = words.ctypes.data + words.itemsize * np.arange(len(words))
            shape = blocks, 1, 1, threads, groups, 1, shared, transfers.stream.cuda_stream
            _checked(driver.cuLaunchKernel(kernel, *shape, places.ctypes.data, 0))
        return transfers.finish

    def machine_code(self, form: Form, data: tuple[Any, ...]) -> bytes:
        own = self.numbers, self.first, self.shapes, self.first, 0, np.zeros(1, bool)
        return machine_code(self.layout, form, (*own, data))

    def _kernel(self, form: Form, data: tuple[Any, ...]) -> Any:
        key = self.layout, form, self.device, dtypes_of(data)
        if key not in loaded:
            try:
                loaded[key] = self._load(self.machine_code(form, data))
            except Uncompilable as error:
                loaded[key] = str(error)
        if isinstance(loaded[key], str):
            raise Uncompilable(loaded[key])
        return loaded[key]

    def _load(self, code: bytes) -> Any:
        module = _checked(driver.cuModuleLoadData(code))
        kernel = _checked(driver.cuModuleGetFunction(module, NAME.encode()))
        limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        most = _card(self.device).shared_memory_per_block_optin
        _checked(driver.cuFuncSetAttribute(kernel, limit, most))
        return kernel


class Transfers:
    """The arrays of one launch. Each is given to the kernel as the fields of Numba's array type."""

    def __init__(self, device: str) -> None:
        self.device, self.stream = device, torch.cuda.Stream()
        self._written: list[tuple[Array, torch.Tensor]] = []
        self._held: list[torch.Tensor] = []

    def send(self, data: Any, changes: bool = True) -> Iterator[int]:
        """Arrays that kernels only read stay on the GPU for as long as they last on the host."""
        if isinstance(data, tuple):
            for part in data:
                yield from self.send(part, changes and not isinstance(data, READ_ONLY))
        elif changes:
            self._written.append((data, torch.from_numpy(data).to(self.device)))
            yield from self._fields(self._written[-1][1])
        else:
            if (key := (id(data), self.device)) not in _resident:
                _resident[key] = torch.from_numpy(data).to(self.device)
                weakref.finalize(data, _resident.pop, key)
            yield from self._fields(_resident[key])

    def room(self, count: int, dtype: str) -> tuple[int, ...]:
        return self._fields(torch.empty(count, dtype=getattr(torch, dtype), device=self.device))

    def flags(self, count: int) -> tuple[int, ...]:
        """One for each group, which it sets when it has run all its lanes."""
        self._ended = torch.zeros(count, dtype=torch.bool).to(self.device)
        return self._fields(self._ended)

    def _fields(self, tensor: torch.Tensor) -> tuple[int, ...]:
        tensor.record_stream(self.stream)
        self._held.append(tensor)
        size = tensor.element_size()
        strides = (size * stride for stride in tensor.stride())
        return 0, 0, tensor.numel(), size, tensor.data_ptr(), *tensor.shape, *strides

    def finish(self) -> bool:
        """Wait, and bring back the results. If a lane raised an exception, only return False."""
        self.stream.synchronize()
        if not self._ended.cpu().numpy().all():
            return False
        for array, sent in self._written:
            torch.from_numpy(array).copy_(sent)
        return True


def pinned(shape: tuple[int, ...], dtype: str) -> Array:
    return torch.empty(shape, dtype=getattr(torch, dtype), pin_memory=True).numpy()


def _checked(reply: tuple[Any, ...]) -> Any:
    """The driver answers with a status, and perhaps a value."""
    if reply[0] != driver.CUresult.CUDA_SUCCESS:
        raise RuntimeError(f"the CUDA driver answered {reply[0].name}")
    return reply[-1]


_card: Callable[[str], Any] = cache(torch.cuda.get_device_properties)
