"""Onward: LLM agents that work for hours, with flat cost per step and results checked by code."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from onward.agent.agent import Agent
    from onward.errors import OnwardError
    from onward.flows.flow import Flow
    from onward.jobs.fix.run import fix
    from onward.jobs.optimize.run import optimize
    from onward.jobs.research.run import research
    from onward.librarian.librarian import Librarian
    from onward.resumption import resume
    from onward.rules.graph.mcp import McpServer
    from onward.rules.rulebook import Rulebook
    from onward.training.runs import train

__all__ = [
    "Agent",
    "Flow",
    "Librarian",
    "McpServer",
    "OnwardError",
    "Rulebook",
    "fix",
    "optimize",
    "research",
    "resume",
    "train",
]
_HOMES = {
    "Agent": "onward.agent.agent",
    "Flow": "onward.flows.flow",
    "Librarian": "onward.librarian.librarian",
    "McpServer": "onward.rules.graph.mcp",
    "OnwardError": "onward.errors",
    "Rulebook": "onward.rules.rulebook",
    "fix": "onward.jobs.fix.run",
    "optimize": "onward.jobs.optimize.run",
    "research": "onward.jobs.research.run",
    "resume": "onward.resumption",
    "train": "onward.training.runs",
}


def __getattr__(name: str) -> Any:
    """Imports on first use, since LangChain takes seconds to load."""
    if name not in _HOMES:
        raise AttributeError(f"module 'onward' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
