"""Trains a small model for one of Onward's roles: the director, the researcher or the summariser."""

from onward.training.report import Training
from onward.training.runs import train

__all__ = ["Training", "train"]
