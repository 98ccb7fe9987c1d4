"""Experiments over any model that follows the contract."""

from jaxml.experiment._result import SweepResult
from jaxml.experiment._splits import Splits
from jaxml.experiment._sweep import sweep

__all__ = ["Splits", "SweepResult", "sweep"]
