"""Onward's memories for agents that do not run on its loop."""

from onward.middleware.memory import MemoryMiddleware
from onward.middleware.rules import RulesMiddleware

__all__ = ["MemoryMiddleware", "RulesMiddleware"]
