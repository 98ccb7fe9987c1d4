"""Reading a call of ``summary``, and putting its table together."""

import dataclasses
import inspect
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxml.core import checks, programs
from jaxml.core.columns import column_names, column_order
from jaxml.core.containers import names_of, with_names
from jaxml.core.fit import Fit, params_of
from jaxml.core.inputs import (
    as_choice,
    as_confidence,
    as_numbers,
    refuse_misshapen_table,
    with_targets,
)
from jaxml.core.spec import Options
from jaxml.core.types import PyTree, TableLike, VectorLike
from jaxml.core.warn import warn
from jaxml.experiment import Pipeline
from jaxml.experiment._contract import Model
from jaxml.experiment._dealing import as_codes
from jaxml.experiment._steps import options_of
from jaxml.inference import _models, _own_model
from jaxml.inference._findings import Findings
from jaxml.inference._models import Words
from jaxml.inference._result import Summary
from jaxml.inference._sandwich import ERRORS, Rows
from jaxml.models import glm, linear, logistic

_REGRESSIONS = (linear, logistic, glm)
_FEW_CLUSTERS = 30
_MOST_NOTES = 5


class _Call(NamedTuple):
    """A model that is no pipeline, with what it was shown."""

    model: PyTree
    params: PyTree
    X: TableLike
    y: VectorLike | None
    options: Options
    words: Words

    @property
    def is_regression(self) -> bool:
        return any(self.model is module for module in _REGRESSIONS)


def summary(
    model: object,
    params: PyTree,
    X: TableLike,
    y: VectorLike | None,
    *,
    weights: VectorLike | None = None,
    errors: str = "classical",
    clusters: VectorLike | None = None,
    options: Options | None = None,
    confidence: float = 0.95,
) -> Summary:
    """The coefficients of an unpenalised fit, with standard errors, p-values and intervals.

    They are found on the host, in float64, and follow statsmodels. Whatever does not hold is NaN,
    with a warning that the table repeats.

    Args:
        model: ``linear``, ``logistic``, ``glm``, or a pipeline that ends in one. Your own model
            needs only a differentiable ``loss(params, X, y)``, and always gets sandwich errors.
        params, X, y, weights: The fit or its parameters, and the data that it was fitted to, with
            ``X`` of shape ``(n, d)``. A weight of 2 is a repeated row.
        errors: ``"classical"``; or ``"HC0"``, ``"HC1"`` or ``"HC3"``, which allow each row its own
            variance.
        clusters: Shape ``(n,)``: labels. The errors then allow rows of one cluster to be dependent.
        options: Those of the fit. Only ``exposure`` and ``huber`` must be repeated.
        confidence: The level of the intervals.

    >>> X, y = [[0], [1], [2], [3]], [1, 3, 2, 6]
    >>> print(summary(linear, linear.fit(X, y), X, y).standard_error.round(3))
    [1.212 0.648]
    """
    errors = as_choice("errors", errors, ERRORS)
    confidence = as_confidence(confidence)
    if programs.is_traced((params, X, y, weights)):
        raise ValueError("summary runs on the host, so not under jit, vmap or grad.")
    if errors == "HC3" and clusters is not None:
        raise ValueError("errors='HC3' has no clustered form. With clusters, leave errors out.")
    if isinstance(params, Fit) and np.ndim(params.status):
        raise ValueError("params holds stacked fits. Pick one with fits[i].")
    words = Words(None, column_names(y))
    call = _last_step(_Call(model, params_of(params), X, y, dict(options or {}), words))
    _check(call, weights)
    rows, kept = _rows(call, weights, clusters)
    if not call.is_regression or call.options.get("huber") is not None:
        errors = "HC0" if errors == "classical" else errors

    # Not every accelerator has float64. Overflow is looked for in the results.
    with jax.enable_x64(True), jax.default_device("cpu"), np.errstate(all="ignore"):
        found = _analysed(call, rows, kept, errors)
    problems = list(dict.fromkeys(problem for each in found for problem in each.problems))
    for problem in problems[:_MOST_NOTES]:
        warn(f"summary: {problem}")
    if clusters is not None:
        errors = "clustered"
    notes = (*problems[:_MOST_NOTES], *_remarks(call, rows, errors))
    if any(each.is_exact for each in found):
        notes += ("The columns give y exactly, so a p-value or interval would measure rounding.",)
    title = _models.describe(call.params) if call.is_regression else "your model"
    return _tabulated(found, title, rows.total, errors, confidence, notes)


def _last_step(call: _Call) -> _Call:
    """A pipeline's last step, with the features that it was shown."""
    pipeline = call.model
    if not isinstance(pipeline, Pipeline):
        return call
    Model.of(pipeline).check_options(call.options)
    features = np.asarray(pipeline.features(call.params, call.X))
    last = pipeline.steps[-1]
    params = call.params.steps[last.name]
    encoder = call.params.encoder
    words = call.words._replace(columns=names_of(params))
    y = call.y
    if encoder and encoder.classes is not None:
        y = pipeline.encode(call.X, y)[1]
        words = words._replace(outputs=encoder.classes)
    options = {**last.options, **options_of(last, call.options)}
    return _last_step(_Call(last.model, params, features, y, options, words))


def _check(call: _Call, weights: VectorLike | None) -> None:
    """Refuse a model that has no such errors, and let a regression name any bad input."""
    model = call.model
    if call.is_regression:
        Model.of(model).check_options(call.options)
        if not isinstance(call.params, model.Params):
            kind = f"{type(call.params).__module__}.{type(call.params).__name__}"
            raise ValueError(f"params must be a fit of {model.SPEC.name}, not {kind}.")
        if call.y is None:
            raise ValueError(f"{model.SPEC.name} needs the targets y.")
        exposure = {name: x for name, x in call.options.items() if name == "exposure"}
        # Without names it does not warn of other columns, which reading the rows will.
        nameless = dataclasses.replace(call.params, column_names=None)
        model.loss(nameless, call.X, call.y, weights=weights, **exposure)
    elif hasattr(model, "SPEC") and inspect.ismodule(model) and programs.is_own(model.fit):
        raise ValueError(
            f"summary is for linear, logistic, glm and your own loss, not {model.SPEC.name}. Use "
            "jaxml.bootstrap, with a statistic such as its predictions."
        )
    elif not callable(getattr(model, "loss", None)):
        raise ValueError(f"model must have a loss function, as jaxml.models do: got {model!r}.")


def _rows(
    call: _Call, weights: VectorLike | None, clusters: VectorLike | None
) -> tuple[Rows, np.ndarray]:
    """The rows that have weight, with the columns in the fit's order, and which rows those are."""
    table = np.asarray(as_numbers("X", call.X))
    refuse_misshapen_table(table)  # type: ignore[arg-type]
    data = with_targets(table, call.y, weights, np.dtype(float))  # type: ignore[arg-type]
    row_weights = np.asarray(data.weights)
    checks.explain(checks.some_weight(data.weights))
    kept = np.flatnonzero(row_weights)
    order = column_order(names_of(call.params), column_names(call.X))
    table = (table if order is None else table[:, order])[kept].astype(float)
    y = None if call.y is None else np.asarray(as_numbers("y", call.y))[kept]
    if y is not None and y.dtype.kind in "fb":
        y = y.astype(float if y.dtype.kind == "f" else int)

    codes = as_codes("clusters", clusters, len(row_weights))
    if codes is not None:
        _, codes = np.unique(codes[kept], return_inverse=True)
        if not codes.any():
            raise ValueError("clusters must name two or more clusters.")
    return Rows(table, y, row_weights[kept], codes), kept


def _analysed(call: _Call, rows: Rows, kept: np.ndarray, errors: str) -> list[Findings]:
    columns = call.words.columns or names_of(call.params) or column_names(call.X)
    params = with_names(jax.device_get(call.params), names_of(call.params))
    if not call.is_regression:
        return [_own_model.analysed(_row_loss(call), params, rows, columns)]
    exposure = call.options.get("exposure")
    offset = np.zeros(len(kept))
    if exposure is not None:
        offset = np.log(np.asarray(as_numbers("exposure", exposure), float)[kept])
    words = call.words._replace(columns=columns)
    return _models.analysed(params, rows, offset, words, call.options, errors)


def _row_loss(call: _Call) -> _own_model.RowLoss:
    """The user's loss, with whichever of the fit's options it takes."""
    takes = inspect.signature(call.model.loss).parameters
    takes_any = any(each.kind == each.VAR_KEYWORD for each in takes.values())
    options = {name: x for name, x in call.options.items() if takes_any or name in takes}

    def loss(params: PyTree, X: Array, y: Array | None) -> Array:
        targets = () if y is None else (y,)
        weights = {"weights": jnp.ones(len(X), X.dtype)} if "weights" in takes else {}
        return call.model.loss(params, X, *targets, **weights, **options)

    return loss


def _remarks(call: _Call, rows: Rows, errors: str) -> list[str]:
    """What is worth knowing of a table that does hold."""
    remarks = []
    is_least_squares = call.model is linear and call.options.get("huber") is None
    if errors in ("HC1", "HC3") and not is_least_squares:
        remarks.append(f"Except in least squares, {errors} is HC0, as it is in statsmodels.")
    if (rows.weights % 1).any():
        remarks.append(
            f"Weights count as repeated rows, so the errors are those of {rows.total:.6g} rows."
        )
    if 0 < rows.n_clusters < _FEW_CLUSTERS:
        remarks.append(f"With only {rows.n_clusters} clusters, the errors tend to be too small.")
    if errors == "classical" and isinstance(getattr(call.params, "family", None), glm.Family):
        remarks.append("The dispersion of this family is estimated from the residuals.")
    return remarks


def _tabulated(
    found: list[Findings],
    title: str,
    rows: float,
    errors: str,
    confidence: float,
    notes: tuple[str, ...],
) -> Summary:
    from scipy.special import stdtr, stdtrit

    optimum = np.concatenate([np.where(x.is_exact, np.nan, x.optimum) for x in found])
    standard_error = np.concatenate([each.standard_error for each in found])
    freedom = np.concatenate([np.full(len(each.names), each.freedom) for each in found])
    with np.errstate(divide="ignore", invalid="ignore"):
        p_value = 2 * stdtr(freedom, -np.abs(optimum / standard_error))
    margin = stdtrit(freedom, (1 + confidence) / 2) * standard_error
    return Summary(
        coef=np.concatenate([each.coef for each in found]),
        standard_error=standard_error,
        p_value=p_value,
        low=optimum - margin,
        high=optimum + margin,
        rows=rows,
        deviance=float(sum(each.deviance for each in found)),
        aic=float(sum(each.aic for each in found)),
        names=tuple(name for each in found for name in each.names),
        model=title,
        errors=errors,
        confidence=confidence,
        notes=notes,
    )
