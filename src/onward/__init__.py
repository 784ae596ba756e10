"""Onward: LLM agents that work for hours, with flat cost per step and results checked by code."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from onward.agent.agent import Agent as Agent
    from onward.agent.agent import AgentResult as AgentResult
    from onward.agent.mcp import McpServer as McpServer
    from onward.errors import OnwardError as OnwardError
    from onward.errors import Paused as Paused
    from onward.errors import UsageError as UsageError
    from onward.flows.flow import Flow as Flow
    from onward.flows.report import FlowReport as FlowReport
    from onward.jobs.fix.repair import Repair as Repair
    from onward.jobs.fix.run import fix as fix
    from onward.jobs.optimize import optimize as optimize
    from onward.jobs.research.findings import Findings as Findings
    from onward.jobs.research.run import research as research
    from onward.librarian.librarian import Librarian as Librarian
    from onward.memory.memory import Memory as Memory
    from onward.progress import Progress as Progress
    from onward.rules.rulebook import Rulebook as Rulebook
    from onward.runs.lifecycle import resume as resume
    from onward.runs.results import Result as Result
    from onward.study.compare import compare as compare
    from onward.study.comparison import Comparison as Comparison
    from onward.study.drafts import Candidate as Candidate
    from onward.study.report import Report as Report
    from onward.study.study import Study as Study
    from onward.training.report import Training as Training
    from onward.training.runs import train as train

_HOMES = {
    "Agent": "onward.agent.agent",
    "AgentResult": "onward.agent.agent",
    "Candidate": "onward.study.drafts",
    "Comparison": "onward.study.comparison",
    "Findings": "onward.jobs.research.findings",
    "Flow": "onward.flows.flow",
    "FlowReport": "onward.flows.report",
    "Librarian": "onward.librarian.librarian",
    "McpServer": "onward.agent.mcp",
    "Memory": "onward.memory.memory",
    "OnwardError": "onward.errors",
    "Paused": "onward.errors",
    "Progress": "onward.progress",
    "Repair": "onward.jobs.fix.repair",
    "Report": "onward.study.report",
    "Result": "onward.runs.results",
    "Rulebook": "onward.rules.rulebook",
    "Study": "onward.study.study",
    "Training": "onward.training.report",
    "UsageError": "onward.errors",
    "compare": "onward.study.compare",
    "fix": "onward.jobs.fix.run",
    "optimize": "onward.jobs.optimize",
    "research": "onward.jobs.research.run",
    "resume": "onward.runs.lifecycle",
    "train": "onward.training.runs",
}
if not TYPE_CHECKING:  # A type checker cannot work this list out, and goes by the imports above.
    __all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    """Imports on first use, since LangChain takes seconds to load."""
    if name not in _HOMES:
        raise AttributeError(f"module 'onward' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return list(_HOMES)
