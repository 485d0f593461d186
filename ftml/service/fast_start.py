"""Starting a process of the service quickly. Most of its start is spent on imports."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def loading() -> Iterator[None]:
    """Pause the garbage collector for a block of imports, and then exempt what they created.

    Modules live as long as the process, so looking for garbage among them only takes time.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
