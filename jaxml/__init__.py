"""Classical machine learning as pure JAX functions, for fitting thousands of models at once."""

from jaxml import bayes, models, optimize, parallel, preprocessing, sgd
from jaxml.core.fit import ConvergenceWarning, Fit, Status
from jaxml.experiment import Splits, SweepResult, sweep
from jaxml.gradcheck import assert_gradient, check_gradient
from jaxml.storage import load, save

__all__ = [
    "ConvergenceWarning",
    "Fit",
    "Splits",
    "Status",
    "SweepResult",
    "assert_gradient",
    "bayes",
    "check_gradient",
    "load",
    "models",
    "optimize",
    "parallel",
    "preprocessing",
    "save",
    "sgd",
    "sweep",
]
