"""Onward's memories for agents that do not run on its loop."""

from onward.middleware.memory import MemoryMiddleware

__all__ = ["MemoryMiddleware"]
