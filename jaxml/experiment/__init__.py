"""Experiments over any model that follows the contract."""

from jaxml.experiment._bootstrap import bootstrap
from jaxml.experiment._bootstrap_result import BootstrapResult
from jaxml.experiment._curves import learning_curve, validation_curve
from jaxml.experiment._diagnosis import Diagnosis, diagnose
from jaxml.experiment._elbow import Elbow, elbow
from jaxml.experiment._errors import errors_by, worst_rows
from jaxml.experiment._group_fits import GroupFits
from jaxml.experiment._groups import fit_groups
from jaxml.experiment._held_out import cross_val_predict
from jaxml.experiment._l1_path import L1Path, l1_grid, l1_path
from jaxml.experiment._nested import nested
from jaxml.experiment._nested_result import NestedResult, compare
from jaxml.experiment._partition import Partition, k_fold, leave_one_out, split
from jaxml.experiment._permutation import PermutationResult, permutation_test
from jaxml.experiment._pipeline import Pipeline, pipeline
from jaxml.experiment._pipeline_params import PipelineParams
from jaxml.experiment._result import SweepResult
from jaxml.experiment._splits import Splits
from jaxml.experiment._splitters import TimeSplits
from jaxml.experiment._sweep import sweep
from jaxml.experiment._table import Table

__all__ = [
    "BootstrapResult",
    "Diagnosis",
    "Elbow",
    "GroupFits",
    "L1Path",
    "NestedResult",
    "Partition",
    "PermutationResult",
    "Pipeline",
    "PipelineParams",
    "Splits",
    "SweepResult",
    "Table",
    "TimeSplits",
    "bootstrap",
    "compare",
    "cross_val_predict",
    "diagnose",
    "elbow",
    "errors_by",
    "fit_groups",
    "k_fold",
    "l1_grid",
    "l1_path",
    "learning_curve",
    "leave_one_out",
    "nested",
    "permutation_test",
    "pipeline",
    "split",
    "sweep",
    "validation_curve",
    "worst_rows",
]
