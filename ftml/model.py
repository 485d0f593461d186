"""`ftml.load`."""

from ftml.models.file import load

__all__ = ["load"]
