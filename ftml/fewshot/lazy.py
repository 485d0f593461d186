"""`torch`, imported when it is first used, so that reading a class's settings never loads it.

A type checker reads `lazy.pyi`, and sees the real ones. Here `Tensor` serves annotations only.
"""

import importlib
from typing import Any


class _Torch:
    def __getattr__(self, name: str) -> Any:
        # Tools that inspect a module ask each of its members for names such as `__wrapped__`.
        if name.startswith("__") and name != "__version__":
            raise AttributeError(name)
        value = vars(self)[name] = getattr(importlib.import_module("torch"), name)
        return value


torch = _Torch()
Tensor = Any
