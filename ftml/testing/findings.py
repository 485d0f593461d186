"""The result of one check of a plug-in."""

import traceback
from collections.abc import Callable
from typing import NamedTuple

from ftml.errors import InputError


class Finding(NamedTuple):
    """One check's name, with the problem that it found, if any, and an optional remark."""

    name: str
    """What was checked, such as "resumes exactly"."""
    problem: str | None = None
    remark: str | None = None


def attempt(name: str, check: Callable[[], str | None]) -> Finding:
    """A check fails by raising, and may return a remark."""
    try:
        return Finding(name, remark=check())
    except (AssertionError, InputError) as error:
        return Finding(name, str(error).strip() or traceback.format_exc())
    except Exception:
        return Finding(name, traceback.format_exc())
