"""Which of a model's options may differ by target, as their declarations say."""

from collections.abc import Callable
from typing import Protocol, runtime_checkable

import numpy as np

from jaxml.core.options import Flag, Option
from jaxml.core.spec import Options
from jaxml.core.types import PyTree
from jaxml.experiment._contract import Model
from jaxml.experiment._scoring import Metrics
from jaxml.experiment._study import Study


@runtime_checkable
class TargetOption(Protocol):
    """A declared option that also takes a matrix with a column for each target.

    Its model solves for each target alone, and a target's loss is half its mean squared error.
    """

    per_target: bool
    path: Callable[..., PyTree] | None


def last_step_options(model: Model) -> dict[str, Option]:
    """The declared options of the model, or of a pipeline's last step, by their names in a grid."""
    spec = model.specs[-1]
    if spec is None:
        return {}
    # A pipeline's options are "step.name", and those of its last step come last.
    step, dot, _ = list(model.parameters)[-1].rpartition(".")
    return {f"{step}{dot}{name}": option for name, option in spec.options.items()}


def target_options(model: Model) -> dict[str, TargetOption]:
    """Those that may differ by target."""
    declared = last_step_options(model).items()
    return {name: option for name, option in declared if isinstance(option, TargetOption)}


def obstacle(study: Study, metrics: Metrics) -> str:
    """Why this sweep cannot choose for each target, or ""."""
    allowed = target_options(study.model)
    shape = np.shape(study.sample.targets)
    if not allowed:
        return "this model has no option that can differ by target, as linear's lam can"
    if len(shape) != 2 or shape[1] < 2:
        return f"y must have the shape (rows, targets), with two or more targets, not {shape}"
    for name, values in study.axes.items():
        if name not in allowed:
            return (
                f"all targets share {name}, so they cannot each choose it. Move it to options; "
                f"the grid may have {', '.join(allowed)}"
            )
        if any(np.ndim(value) > 1 for value in values):
            return f"a value of {name} in the grid is a matrix, which differs by target already"
    for name, metric in metrics.by_name.items():
        if not metrics.scores_each_target(metric):
            remedy = "Use 'loss', or a metric of values such as 'r2'"
            return f"the metric {name} has no score for each target. {remedy}"
    return ""


def solves_exactly(study: Study) -> bool:
    """Whether nothing but penalties and flags is given, so that no target can affect another."""
    declared = last_step_options(study.model)
    plain = all(isinstance(declared.get(name), TargetOption | Flag) for name in study.fixed)
    return plain and study.model.chain is None


def options_for(study: Study, targets: np.ndarray) -> Options:
    """The fixed options, with only these targets' part of any that differs by target."""
    given = study.model.with_defaults(study.fixed)
    names = [name for name in target_options(study.model) if name not in study.axes]
    matrices = {name: np.asarray(given[name]) for name in names if np.ndim(given[name]) == 2}
    count = study.sample.targets.shape[1]
    for name, matrix in matrices.items():
        if matrix.shape[1] != count:
            raise ValueError(f"{name} has shape {matrix.shape}, but y has {count} targets.")
    return {**study.fixed, **{name: matrix[:, targets] for name, matrix in matrices.items()}}
