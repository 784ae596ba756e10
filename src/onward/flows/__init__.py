"""Flows: a director designs a graph of operators on a canvas, and it is recommended only if it earns its cost."""

from onward.flows.canvas import Canvas
from onward.flows.flow import Flow, design
from onward.flows.operators import operator
from onward.flows.work import Desk, Work

__all__ = ["Canvas", "Desk", "Flow", "Work", "design", "operator"]
