from tests.convex.conftest import _interpreted  # noqa: F401
