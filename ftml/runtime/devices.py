"""Which device a computation can use. A card counts only once it has run a kernel."""

import re
import warnings

from ftml.errors import InputError


def check_name(device: object) -> str:
    if not (isinstance(device, str) and re.fullmatch(r"auto|cpu|cuda(:(0|[1-9][0-9]?))?", device)):
        raise InputError("device", f"must be auto, cpu, cuda or cuda:N, not {device!r}")
    return device


def why_unusable(device: str) -> str | None:
    """In one line, what keeps torch from computing on a CUDA device, or None if nothing does.

    A card that torch counts may still have too old a driver, or be too old for torch's kernels.
    """
    import torch

    with warnings.catch_warnings(action="ignore"):
        try:
            count = torch.cuda.device_count()
            if not (count or torch.backends.cuda.is_built()):
                return f"torch {torch.__version__} is built without CUDA"
            if (torch.device(device).index or 0) >= count:
                return f"torch finds {count} CUDA device{'' if count == 1 else 's'} here"
            torch.ones(1, device=device).add_(1).item()
        except Exception as error:
            return str(error).strip().partition("\n")[0] or type(error).__name__
    return None


def choose_device(device: str) -> str:
    """`auto` is the GPU if it is usable, and else the CPU. A device that is named must work."""
    if check_name(device) == "cpu":
        return "cpu"
    import torch

    if device == "auto" and not torch.cuda.device_count():
        return "cpu"
    card = "cuda" if device == "auto" else device
    if (cause := why_unusable(card)) is None:
        return card
    if device != "auto":
        raise InputError("device", f"no CUDA device is usable as {device}: {cause}")
    warnings.warn(f"computing on the CPU, since the GPU is unusable: {cause}", stacklevel=3)
    return "cpu"


def _list_cards() -> None:
    """A line for each card: its name, then its fault if it has one."""
    import torch

    for index in range(max(1, torch.cuda.device_count())):
        print(f"cuda:{index}", why_unusable(f"cuda:{index}") or "", flush=True)


if __name__ == "__main__":
    _list_cards()
