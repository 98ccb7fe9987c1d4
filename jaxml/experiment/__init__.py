"""Experiments over any model that follows the contract."""

from jaxml.experiment._curves import learning_curve, validation_curve
from jaxml.experiment._diagnosis import Diagnosis, diagnose
from jaxml.experiment._elbow import Elbow, elbow
from jaxml.experiment._errors import Table, errors_by, worst_rows
from jaxml.experiment._partition import Partition, k_fold, leave_one_out, split
from jaxml.experiment._pipeline import Pipeline, PipelineParams, pipeline
from jaxml.experiment._result import SweepResult
from jaxml.experiment._splits import Splits
from jaxml.experiment._sweep import sweep

__all__ = [
    "Diagnosis",
    "Elbow",
    "Partition",
    "Pipeline",
    "PipelineParams",
    "Splits",
    "SweepResult",
    "Table",
    "diagnose",
    "elbow",
    "errors_by",
    "k_fold",
    "learning_curve",
    "leave_one_out",
    "pipeline",
    "split",
    "sweep",
    "validation_curve",
    "worst_rows",
]
