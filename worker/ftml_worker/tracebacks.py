"""Where a plug-in raised, hung or crashed, short enough to be a run's error."""

import traceback
from collections.abc import Collection

MAX_FRAMES = 6
KERNEL = "ftml/convex/compile/kernels.py"
COMPILED = (
    "This was in compiled code, which has no lines to show. "
    "`ftml.run(spec, compiled=False)` runs it as plain Python."
)


def of_exception(error: BaseException, modules: Collection[str]) -> str:
    """From the first call into one of these modules, or else only the last calls."""
    steps = list(traceback.walk_tb(error.__traceback__))
    theirs = [i for i, (frame, _) in enumerate(steps) if frame.f_globals.get("__name__") in modules]
    frames = traceback.StackSummary.extract(steps[theirs[0] :] if theirs else steps[-3:]).format()
    compiled = "numba" in steps[-1][0].f_code.co_filename or KERNEL in frames[-1]
    return _joined("Traceback (most recent call last):", [f.rstrip() for f in frames], compiled)


def of_dump(dump: str) -> str:
    """From faulthandler's text: the thread that crashed, or else the main one, which comes last."""
    threads = [part.splitlines() for part in dump.split("\n\n") if "  File " in part]
    if not threads:
        return ""
    lines = next((own for own in threads if own[0].startswith("Current")), threads[-1])
    frames = [line for line in lines if line.startswith("  File ")][:MAX_FRAMES]
    return _joined("Traceback (most recent call first):", frames, KERNEL in frames[0])


def _joined(heading: str, frames: list[str], compiled: bool) -> str:
    if len(frames) > MAX_FRAMES:
        frames = [*frames[: MAX_FRAMES // 2], "  ...", *frames[-MAX_FRAMES // 2 :]]
    return "\n".join([heading, *frames, *[COMPILED] * compiled])
