"""`ftml.load`."""

from ftml.models.loading import load

__all__ = ["load"]
