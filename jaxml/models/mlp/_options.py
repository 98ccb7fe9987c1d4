"""Reading the options of a fit together, and the conditions on their values."""

import dataclasses
import itertools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.typing import DTypeLike

from jaxml.core import checks
from jaxml.core.fit import Fit, params_of
from jaxml.core.inputs import Data, as_numbers, cast
from jaxml.core.padding import PerRow, bucket
from jaxml.core.shuffling import ignores_padding
from jaxml.core.spec import Options
from jaxml.core.types import MethodLike, PyTree, ScalarLike, VectorLike
from jaxml.models.mlp._params import Architecture, Layer, Params, as_sizes, refuse_unless_network
from jaxml.optimize.settings import Settings

_DEFAULT_HIDDEN = (25,)
_DEFAULT_PASSES = 5000
_DEFAULT_EPOCHS = 200
_DEFAULT_ADAM_RATE = 1e-3
# Padding costs a pass in proportion to the parameters. This many count as one cell of a row, so
# that rows are doubled only while a thousand passes take about as long as a compilation.
_PARAMETERS_PER_CELL = 8


def plan(
    data: Data,
    *,
    key: Array,
    lam: Array,
    hidden: Sequence[int] | None,
    activation: str | None,
    task: str,
    n_classes: int,
    output: str | None,
    init: Params | Fit[Params] | None,
    epsilon: Array | None,
    standardize: bool,
    batch_size: int | None,
    validation: VectorLike | None,
    patience: Array,
    **descent: PyTree,
) -> Options:
    """The options that training takes."""
    dtype = data.X.dtype
    start = as_start(init, dtype)
    architecture = as_architecture(data, hidden, activation, task, n_classes, output, start)
    if start is not None and epsilon is not None:
        raise ValueError("epsilon is for a random start, so it cannot go with init.")
    if batch_size is None:
        settings = _full_batch_settings(dtype, **descent)
    else:
        settings = _mini_batch_settings(dtype, **descent)
    return {
        "architecture": architecture,
        "key": key,
        "init": start,
        "epsilon": epsilon,
        "lam": lam,
        "standardize": standardize,
        "settings": settings,
        "batch_size": batch_size,
        "validation": _as_validation(validation, data),
        "patience": patience,
        "n_rows": np.int32(len(data.weights)),
    }


def reads_row_count(batch_size: int | None, validation: VectorLike | None, **_: PyTree) -> bool:
    """Whether the fit shuffles the rows, or is given a mark for each."""
    return batch_size is not None or validation is not None


def most_rows(
    shape: tuple[int, int],
    key: Array,
    hidden: Sequence[int] | None,
    init: Params | Fit[Params] | None,
    **options: PyTree,
) -> int | None:
    """No padding that would change what this key draws, and little for a large network."""
    rows, columns = shape
    if reads_row_count(**options) and not ignores_padding(key):
        return rows
    if options["batch_size"] is not None:
        # An epoch skips the padding.
        return None
    if init is None:
        sizes = (columns, *_hidden_sizes(hidden))
        parameters = sum(inputs * units for inputs, units in itertools.pairwise(sizes))
    else:
        parameters = sum(np.size(leaf) for leaf in jax.tree.leaves(params_of(init)))
    return bucket(rows, width=parameters // _PARAMETERS_PER_CELL)


def _hidden_sizes(hidden: Sequence[int] | None) -> tuple[int, ...]:
    return _DEFAULT_HIDDEN if hidden is None else as_sizes("hidden", hidden)


def as_start(init: Params | Fit[Params] | None, dtype: DTypeLike) -> Params | None:
    """``init``, with arrays of this dtype."""
    if init is None:
        return None
    params = params_of(init)
    refuse_unless_network(params)

    def as_arrays(layer: Layer) -> Layer:
        coef = as_numbers("coef", layer.coef)
        intercept = as_numbers("intercept", layer.intercept)
        return Layer(cast(coef, dtype), cast(intercept, dtype))

    return jax.tree.map(as_arrays, params, is_leaf=lambda node: isinstance(node, Layer))


def as_architecture(
    data: Data,
    hidden: Sequence[int] | None,
    activation: str | None,
    task: str,
    n_classes: int,
    output: str | None,
    init: Params | None,
) -> Architecture:
    """The network to fit: that of ``init``, if there is one, which nothing else may contradict."""
    regression = task == "regression"
    if output is not None and regression != (output == "linear"):
        raise ValueError(f"output={output!r} does not suit task={task!r}.")
    if hidden is not None:
        hidden = as_sizes("hidden", hidden)
    columns = data.X.shape[1]
    units = int(np.prod(data.y.shape[1:])) if regression else n_classes
    multi_target = regression and data.y.ndim == 2

    if init is None:
        sizes = (columns, *_hidden_sizes(hidden), units)
        default_output = "linear" if regression else "softmax"
        return Architecture(sizes, activation or "tanh", output or default_output, multi_target)

    given = Architecture.of(init)
    _refuse_mismatch("task", task, "regression" if given.output == "linear" else "classification")
    _refuse_mismatch("the number of columns", columns, given.sizes[0])
    _refuse_mismatch("hidden", hidden, given.sizes[1:-1])
    _refuse_mismatch("activation", activation, given.activation)
    _refuse_mismatch("output", output, given.output)
    if regression:
        _refuse_mismatch("the number of targets", units, given.sizes[-1])
    else:
        _refuse_mismatch("n_classes", n_classes, init.n_classes)
    return dataclasses.replace(given, multi_target=multi_target)


def _refuse_mismatch(name: str, asked: object, in_init: object) -> None:
    if asked is not None and asked != in_init:
        raise ValueError(f"{name} is {asked!r}, but for init it is {in_init!r}.")


def _as_validation(validation: VectorLike | None, data: Data) -> Array | PerRow | None:
    """A share of the rows, or a mark for each."""
    if validation is None:
        return None
    given = cast(as_numbers("validation", validation), data.X.dtype)
    if given.shape == ():
        return given
    if given.shape == data.weights.shape:
        return PerRow(given)
    raise ValueError(
        f"validation has shape {given.shape}: it must be a share such as 0.1, or a mask of "
        f"shape {data.weights.shape}."
    )


def _full_batch_settings(
    dtype: DTypeLike,
    method: MethodLike | None,
    learning_rate: ScalarLike | None,
    stop: str | None,
    tol: ScalarLike | None,
    max_iter: ScalarLike | None,
    history: bool | str,
) -> Settings:
    levels_off = stop == "auto" and tol is None
    if stop == "auto":
        stop = "gradient"
    if max_iter is None:
        max_iter = _DEFAULT_PASSES
    settings = Settings.of(dtype, method or "lbfgs", learning_rate, stop, tol, max_iter, history)
    return dataclasses.replace(settings, levels_off=levels_off)


def _mini_batch_settings(
    dtype: DTypeLike,
    method: MethodLike | None,
    learning_rate: ScalarLike | None,
    stop: str | None,
    tol: ScalarLike | None,
    max_iter: ScalarLike | None,
    history: bool | str,
) -> Settings:
    if stop == "gradient":
        raise ValueError(
            "mini-batches never see the whole gradient. Use stop='loss' or validation."
        )
    if stop == "auto":
        stop = None
    if method is None or method == "adam":
        method = optax.adam
        if learning_rate is None:
            learning_rate = _DEFAULT_ADAM_RATE
    if max_iter is None:
        max_iter = _DEFAULT_EPOCHS
    settings = Settings.of(dtype, method, learning_rate, stop, tol, max_iter, history)
    if settings.searches:
        raise ValueError(
            f"method={method!r} searches along lines, which needs all rows. With a batch_size, "
            "use an optax optimiser, or 'gd' with a learning_rate."
        )
    return settings


def breaks_symmetry(name: str, epsilon: Array) -> checks.Check:
    """A start of all zeros would leave the units identical for ever."""
    ok = (epsilon > 0) & (epsilon < jnp.inf)
    return checks.Check(name, epsilon, ok, "it must be above 0, to break the symmetry")


def start_checks(init: Params | None) -> list[checks.Check]:
    """The conditions on ``init``."""
    found = []
    for number, layer in enumerate(init.layers if init else ()):
        found.append(checks.finite(f"init.layers[{number}].coef", layer.coef))
        found.append(checks.finite(f"init.layers[{number}].intercept", layer.intercept))
    return found


def fit_checks(
    data: Data,
    init: Params | None,
    settings: Settings,
    batch_size: int | None,
    validation: Array | PerRow | None,
    patience: Array,
    **_: PyTree,
) -> list[checks.Check]:
    """The conditions on the planned options."""
    found = [*settings.checks(), *start_checks(init)]
    if batch_size is not None:
        epochs = settings.max_iter
        found.append(checks.Check("max_iter", epochs, epochs >= 1, "it must be at least 1 epoch"))
    if validation is not None:
        found += _validation_checks(validation, data.weights > 0)
        found.append(checks.Check("patience", patience, patience >= 1, "it must be at least 1"))
    return found


def _validation_checks(validation: Array | PerRow, has_weight: Array) -> list[checks.Check]:
    if isinstance(validation, PerRow):
        marks = validation.values
        is_boolean = (marks == 0) | (marks == 1)
        well_formed = checks.Check("validation", marks, is_boolean, "a mask must be True or False")
        for_training = jnp.count_nonzero(has_weight & (marks == 0))
        for_validation = jnp.count_nonzero(has_weight & (marks == 1))
        fewer = jnp.minimum(for_training, for_validation)
    else:
        is_share = (validation > 0) & (validation < 1)
        remedy = "a share must be between 0 and 1"
        well_formed = checks.Check("validation", validation, is_share, remedy)
        # A share always takes one row, so training needs another.
        fewer = jnp.count_nonzero(has_weight) - 1
    name = "the number of rows for validation, or for training,"
    return [well_formed, checks.Check(name, fewer, fewer > 0, "each needs a row with weight")]
