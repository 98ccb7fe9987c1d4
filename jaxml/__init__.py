"""Classical machine learning as pure JAX functions, for fitting thousands of models at once."""

from jaxml import models
from jaxml.core.fit import ConvergenceWarning, Fit, Status
from jaxml.experiment import Splits, SweepResult, sweep

__all__ = ["ConvergenceWarning", "Fit", "Splits", "Status", "SweepResult", "models", "sweep"]
