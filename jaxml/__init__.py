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
from jaxml.core.sparse.reading import sparse
from jaxml.experiment import (
    Splits,
    SweepResult,
    bootstrap,
    fit_groups,
    permutation_test,
    pipeline,
    sweep,
)
from jaxml.gradcheck import assert_gradient, check_gradient, numerical_gradient
from jaxml.inference import Summary, summary
from jaxml.storage import load, save

__all__ = [
    "ConvergenceWarning",
    "Fit",
    "Splits",
    "Status",
    "Summary",
    "SweepResult",
    "assert_gradient",
    "bayes",
    "bootstrap",
    "check_gradient",
    "experiment",
    "fit_groups",
    "gradcheck",
    "load",
    "metrics",
    "models",
    "numerical_gradient",
    "optimize",
    "parallel",
    "permutation_test",
    "pipeline",
    "preprocessing",
    "save",
    "sgd",
    "sparse",
    "summary",
    "sweep",
]


def __getattr__(name: str) -> ModuleType:
    """The packages that need an extra are imported on first use."""
    if name in ("plot", "sklearn"):
        return importlib.import_module(f"jaxml.{name}")
    raise AttributeError(f"module 'jaxml' has no attribute {name!r}")
