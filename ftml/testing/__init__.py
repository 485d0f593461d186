"""The contract that ftml's own methods, losses, geometries, generators and networks keep.

In a plug-in's tests, with any settings that are to differ from their defaults:

    from ftml.testing import verify

    def test_my_method():
        verify(MyMethod, rate=0.5)
"""

from typing import Any

from ftml.components import Component
from ftml.testing import convex_checks
from ftml.testing.findings import Finding

__all__ = ["Finding", "check", "verify"]


def check(cls: type[Component], **settings: Any) -> list[Finding]:
    """Try a plug-in's class on small generated problems, and report on each check.

    Args:
        cls: A method, loss, geometry, generator or network. It is tried under each of its names.
        **settings: Any of its settings that are to differ from their defaults.

    Returns:
        One `Finding` for each check. Its `problem` is None if the check passed.

    Example:
        >>> from ftml.convex.geometries import Box
        >>> [finding.problem for finding in check(Box) if finding.problem]
        []
    """
    if cls.role not in convex_checks.CHECKS:
        from ftml.testing.fewshot_checks import check as check_deep

        return check_deep(cls, **settings)
    return convex_checks.check(cls, **settings)


def verify(cls: type[Component], **settings: Any) -> None:
    """Assert that a plug-in's class passes every check. Call it from your own tests.

    Args:
        cls: A method, loss, geometry, generator or network.
        **settings: Any of its settings that are to differ from their defaults.

    Raises:
        AssertionError: With a line for each check that failed.

    Example:
        >>> from ftml.convex.geometries import Box
        >>> verify(Box)
    """
    problems = [f"{name}: {problem}" for name, problem, _ in check(cls, **settings) if problem]
    if problems:
        raise AssertionError("\n".join([f"{cls.__name__} breaks the contract.", *problems]))
