"""Classical machine learning as pure JAX functions, for fitting thousands of models at once."""

import importlib
from types import ModuleType

from jaxml import (
    bayes,
    experiment,
    gradcheck,
    metrics,
    models,
    optimize,
    parallel,
    preprocessing,
    sgd,
)
from jaxml.core.fit import ConvergenceWarning, Fit, Status
from jaxml.experiment import Splits, SweepResult, pipeline, sweep
from jaxml.gradcheck import assert_gradient, check_gradient, numerical_gradient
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
    "experiment",
    "gradcheck",
    "load",
    "metrics",
    "models",
    "numerical_gradient",
    "optimize",
    "parallel",
    "pipeline",
    "preprocessing",
    "save",
    "sgd",
    "sweep",
]


def __getattr__(name: str) -> ModuleType:
    """The packages that need an extra are imported on first use."""
    if name in ("plot", "sklearn"):
        return importlib.import_module(f"jaxml.{name}")
    raise AttributeError(f"module 'jaxml' has no attribute {name!r}")
