"""Classical machine learning as pure JAX functions, for fitting thousands of models at once."""

from jaxml import models, optimize
from jaxml.core.fit import ConvergenceWarning, Fit, Status
from jaxml.experiment import Splits, SweepResult, sweep
from jaxml.gradcheck import assert_gradient, check_gradient

__all__ = [
    "ConvergenceWarning",
    "Fit",
    "Splits",
    "Status",
    "SweepResult",
    "assert_gradient",
    "check_gradient",
    "models",
    "optimize",
    "sweep",
]
