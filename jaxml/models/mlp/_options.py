"""Reading and checking what a user passes to the network's functions."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import optax
from jax import Array

from jaxml.core import checks
from jaxml.core.inputs import Data, as_choice, as_count, as_numbers, cast
from jaxml.models.mlp._params import Params, as_params, as_sizes, check_design
from jaxml.models.mlp._training import Options, Plan
from jaxml.optimize.settings import Settings


def as_design(
    data: Data, hidden: Any, activation: Any, task: Any, n_classes: Any, output: Any, init: Any
) -> tuple[Params, tuple[int, ...]]:
    """The parameters to fit, with no layers yet, and their sizes."""
    regression = as_choice("task", task, ("classification", "regression")) == "regression"
    n_classes = as_count("n_classes", n_classes, 2)
    if output is not None and regression != (output == "linear"):
        raise ValueError(f"output={output!r} does not suit task={task!r}.")
    if regression:
        checks.refuse_misshapen_values(data.y)
    units = data.y[0].size if regression else n_classes
    hidden = None if hidden is None else as_sizes("hidden", hidden)
    if init is None:
        sizes = (data.X.shape[1], *((25,) if hidden is None else hidden), units)
        design = Params((), activation or "tanh", "linear" if regression else output or "softmax")
        check_design(design.activation, design.output, units)
    else:
        init = as_params(init)
        sizes, design = init.sizes, dataclasses.replace(init, layers=())
        asked = {
            "task": (task, "regression" if init.output == "linear" else "classification"),
            "the number of columns": (data.X.shape[1], sizes[0]),
            "hidden": (hidden, sizes[1:-1]),
            "activation": (activation, init.activation),
            "output": (output, init.output),
            "the number of targets": (units if regression else None, sizes[-1]),
            "n_classes": (None if regression else n_classes, init.n_classes),
        }
        for name, (wanted, found) in asked.items():
            if wanted not in (None, found):
                raise ValueError(f"{name} is {wanted!r}, but for init it is {found!r}.")
    design = dataclasses.replace(design, multi_target=regression and data.y.ndim == 2)
    refuse_misshapen_targets(data.y, design, sizes[-1])
    return design, sizes


def refuse_misshapen_targets(y: Array, params: Params, units: int) -> None:
    """Refuse targets that would broadcast against the outputs."""
    if params.output != "linear":
        checks.refuse_misshapen_labels(y)
        return
    wanted = (len(y), units) if params.multi_target or units > 1 else (len(y),)
    if y.shape != wanted:
        raise ValueError(f"y has shape {y.shape}, but predictions have {wanted}: reshape y.")


def as_validation(validation: Any, data: Data) -> Array:
    """A share of the rows, or a mark for each."""
    given = as_numbers("validation", validation)
    if given.shape not in ((), data.weights.shape):
        raise ValueError(
            f"validation has shape {given.shape}: it must be a share such as 0.1, or a mask of "
            f"shape {data.weights.shape}."
        )
    return cast(given, data.X.dtype)


def as_settings(
    dtype: Any,
    batch_size: int | None,
    method: Any,
    learning_rate: Any,
    stop: Any,
    tol: Any,
    max_iter: Any,
    history: Any,
) -> Settings:
    """The optimiser's options, with the defaults for all rows or for mini-batches."""
    if batch_size is None:
        method, max_iter = method or "lbfgs", 5000 if max_iter is None else max_iter
        levels_off, stop = stop == "auto" and tol is None, "gradient" if stop == "auto" else stop
        settings = Settings.of(dtype, method, learning_rate, stop, tol, max_iter, history)
        return dataclasses.replace(settings, levels_off=levels_off)
    if method in (None, "adam"):
        method, learning_rate = optax.adam, 1e-3 if learning_rate is None else learning_rate
    if stop == "gradient":
        raise ValueError(
            "mini-batches never see the whole gradient. Use stop='loss' or validation."
        )
    stop, max_iter = None if stop == "auto" else stop, 200 if max_iter is None else max_iter
    settings = Settings.of(dtype, method, learning_rate, stop, tol, max_iter, history)
    if settings.searches:
        raise ValueError(
            f"method={method!r} searches along lines, which needs all rows. With a batch_size, "
            "use an optax optimiser, or 'gd' with a learning_rate."
        )
    return settings


def check_epsilon(epsilon: Array | None) -> list[checks.Check]:
    """A start of all zeros would leave the units identical for ever."""
    if epsilon is None:
        return []
    ok = (epsilon > 0) & (epsilon < jnp.inf)
    return [checks.Check("epsilon", epsilon, ok, "it must be above 0, to break the symmetry")]


def check_start(init: Params | None) -> list[checks.Check]:
    """The checks on ``init``."""
    return [
        checks.finite(f"init.layers[{number}].{name}", leaf)
        for number, layer in enumerate(init.layers if init else ())
        for name, leaf in vars(layer).items()
    ]


def _check_data(design: Params, units: int, data: Data, lam: Array) -> list[checks.Check]:
    if design.output == "linear":
        targets = checks.usable_rows("y", data.y, data.weights)
    else:
        targets = checks.labels_in_range(data.y, max(units, 2), data.weights)
    return [*checks.weighted_rows(data.X, data.weights), targets, checks.non_negative("lam", lam)]


def check_scoring(params: Params, data: Data, lam: Array) -> list[checks.Check]:
    """The checks for ``loss`` and ``gradient``."""
    return _check_data(params, params.sizes[-1], data, lam)


def check_fitting(
    init: Params | None, data: Data, options: Options, settings: Settings, plan: Plan
) -> list[checks.Check]:
    """The checks for ``fit``."""
    found = _check_data(plan.design, plan.sizes[-1], data, options.lam)
    found += [*settings.checks(), *check_epsilon(options.epsilon)]
    if plan.batch_size is not None:
        epochs = settings.max_iter
        found.append(checks.Check("max_iter", epochs, epochs >= 1, "it must be at least 1 epoch"))
    found += check_start(init)
    if options.validation is not None:
        found += _check_validation(options.validation, options.patience, data.weights > 0)
    return found


def _check_validation(marks: Array, patience: Array, live: Array) -> list[checks.Check]:
    if marks.ndim:
        ok, remedy = (marks == 0) | (marks == 1), "a mask must be True or False"
        fewer = jnp.minimum(jnp.sum(live & (marks == 0)), jnp.sum(live & (marks == 1)))
    else:
        ok, remedy = (marks > 0) & (marks < 1), "a share must be between 0 and 1"
        fewer = live.sum() - 1
    name = "the number of rows for validation, or for training,"
    return [
        checks.Check("validation", marks, ok, remedy),
        checks.Check(name, fewer, fewer > 0, "each needs a row with weight"),
        checks.Check("patience", patience, patience >= 1, "it must be at least 1"),
    ]
