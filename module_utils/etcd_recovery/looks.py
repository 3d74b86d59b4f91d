"""Looks at whether the files of a change are still as it left them."""

from ..host.repair import look_at

__all__ = ["look_at"]
