"""The one way into every model: convert, plan, pad, run, trim and report.

A model's public functions each make one call here, with its ``Spec`` and the function that holds
the mathematics. That function sees clean arrays of one dtype, perhaps with extra rows at the end:
of weight 0 where there are weights, and copies of the last row where there are none.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxml.core import checks, padding, programs
from jaxml.core.columns import column_names
from jaxml.core.containers import names_of, with_names
from jaxml.core.fit import Fit, failed, nan_where, params_of, report, status_of
from jaxml.core.inputs import Data
from jaxml.core.reading import (
    Job,
    floats_of,
    job_checks,
    query_checks,
    read_job,
    read_options,
    read_rows,
    read_scored,
    scoring_checks,
)
from jaxml.core.routes import NEEDS_FALLBACK, ROUTE
from jaxml.core.sparse.reading import in_format_of
from jaxml.core.spec import Options, Spec
from jaxml.core.types import PyTree, TableLike, VectorLike

P = TypeVar("P")
T = TypeVar("T")

_MOST_LISTED_CLASSES = 5


def run_fit(
    spec: Spec[P], X: TableLike, y: VectorLike | None, weights: VectorLike | None, **options: PyTree
) -> Fit[P]:
    """A model's ``fit``. A bad value raises if it is known, and sets the status if it is traced."""
    job = read_job(spec, X, y, weights, options)
    fit = _solved(spec, job.padded())
    rows = len(job.data.weights)
    if job.size > rows:
        fit = spec.trimmed(fit, rows, options)
    fit = dataclasses.replace(fit, params=with_names(fit.params, column_names(X)))

    def explain() -> None:
        checks.explain(job_checks(spec, job), X)

    def caveat() -> str:
        general = "" if failed(checks.concrete(fit.status)) else _empty_classes(job)
        own = spec.caveat(fit, job.data, **job.planned) if spec.caveat else ""
        return ". Also, ".join(text for text in (general, own) if text)

    return report(f"{spec.name}.fit", fit, explain, caveat)


def run_statistic(
    spec: Spec,
    function: Callable[..., T],
    X: TableLike,
    y: VectorLike | None,
    weights: VectorLike | None,
    *,
    per_row: bool = False,
    **options: PyTree,
) -> T:
    """``function(data, **options)`` of training rows. It is NaN if a traced value is bad.

    ``per_row`` says that each leaf of the result has a first axis of rows.
    """
    job = read_job(spec, X, y, weights, options)
    result, valid = programs.run_brief(_statistic, spec, function, job.padded())
    checks.explain_unless(valid, lambda: job_checks(spec, job), X)
    return padding.trim(result, len(job.data.weights)) if per_row else result


def run_predict(
    spec: Spec[P], function: Callable[..., T], params: P | Fit[P], X: TableLike, **options: PyTree
) -> T:
    """``function(params, X, **options)``, each of whose leaves has a first axis of rows."""
    params, rows, table = read_rows(spec, params, X)
    options = read_options(
        spec, options, spec.cells.sizes(rows, floats_of(params)), padding.count_rows(rows)
    )
    padded_params, size = _query_padding(spec, params, rows, options)
    result, valid = programs.run_brief(
        _predict,
        spec,
        function,
        padded_params,
        padding.pad(rows, size),
        padding.pad_options(options, size, fill=None),
    )
    checks.explain_unless(valid, lambda: query_checks(spec, params, rows, options), table)
    return in_format_of(X, padding.trim(result, padding.count_rows(rows)))


def run_loss(
    spec: Spec[P],
    function: Callable[..., T],
    params: P | Fit[P],
    X: TableLike,
    y: VectorLike | None,
    weights: VectorLike | None,
    *,
    per_row: bool = False,
    **options: PyTree,
) -> T:
    """``function(params, data, **options)``, such as a loss. It is NaN if a traced value is bad.

    ``per_row`` says that each leaf of the result has a first axis of rows.
    """
    params, data, table = read_scored(spec, params, X, y, weights)
    options = read_options(
        spec, options, spec.cells.sizes(data.X, [data.weights]), len(data.weights)
    )
    padded_params, size = _query_padding(spec, params, data.X, data, options)
    result, valid = programs.run_brief(
        _score,
        spec,
        function,
        padded_params,
        padding.pad_data(data, size),
        padding.pad_options(options, size),
    )
    checks.explain_unless(valid, lambda: scoring_checks(spec, params, data, options), table)
    return padding.trim(result, len(data.weights)) if per_row else result


def run_gradient(
    spec: Spec[P],
    function: Callable[..., P],
    params: P | Fit[P],
    X: TableLike,
    y: VectorLike | None,
    weights: VectorLike | None,
    **options: PyTree,
) -> P:
    """As ``run_loss``, for a result that is shaped like the parameters."""
    unpadded = _without_padded_params(spec) if spec.pad_params else spec
    result = run_loss(unpadded, function, params, X, y, weights, **options)
    return with_names(result, names_of(params_of(params)))


def run_update(
    spec: Spec[P],
    function: Callable[[Fit[P], Data, Array], Fit[P]],
    fit: Fit[P],
    X: TableLike,
    y: VectorLike | None,
    weights: VectorLike | None,
) -> Fit[P]:
    """``function(fit, data, valid)``, which adds new rows to a fit. Its status is as in a solve."""
    if not isinstance(fit, Fit):
        raise ValueError(f"update needs the whole fit, not {type(fit).__name__}. Pass the Fit.")
    params, data, table = read_scored(spec, fit, X, y, weights)
    info = spec.cells.in_dtype(fit.info, data.weights.dtype)
    earlier = dataclasses.replace(fit, params=params, info=info)
    size = padding.padded_size(data.X, data, earlier)
    updated = programs.run_brief(_update, spec, function, earlier, padding.pad_data(data, size))
    updated = dataclasses.replace(updated, params=with_names(updated.params, names_of(fit.params)))

    def explain() -> None:
        checks.explain(scoring_checks(spec, params, data, {}), table)

    return report(f"{spec.name}.update", updated, explain)


@functools.cache
def _without_padded_params(spec: Spec[P]) -> Spec[P]:
    return dataclasses.replace(spec, pad_params=None)


def _query_padding(spec: Spec[P], params: P, table: PyTree, *others: PyTree) -> tuple[P, int]:
    """The parameters with which to run a call on new rows, and the size to pad those rows to."""
    queries = padding.count_rows(table)
    if not queries or not padding.can_pad(params, table, others):
        return params, queries
    most = spec.most_queries(params, queries) if spec.most_queries else None
    padded_params = spec.pad_params(params, queries) if spec.pad_params else params
    features = spec.layout(params).features
    return padded_params, padding.padded_size(table, most=most, features=features)


def _solved(spec: Spec[P], job: Job) -> Fit[P]:
    run = programs.run if spec.runs_long else programs.run_brief
    if spec.needs_fallback is None or "fallback" in job.planned:
        return run(_solve, spec, job)
    # Only a concrete fit can be looked at and run again, unless its caller offers to.
    is_traced = programs.is_traced(job)
    if is_traced and not ROUTE.value.defers_fallback:
        return run(_solve, spec, job, fallback=True)
    fit = run(_solve, spec, job, fallback=False)
    needs_fallback = spec.needs_fallback(fit)
    route: dict[str, PyTree] = {"fallback": True}
    if "attempt" in fit.info:
        route["attempt"] = fit.info.pop("attempt")
    if is_traced:
        status = jnp.where(needs_fallback.any(), NEEDS_FALLBACK, fit.status)
        return dataclasses.replace(fit, status=status)
    return run(_solve, spec, job, **route) if checks.concrete(needs_fallback).any() else fit


def _solve(spec: Spec[P], job: Job, /, **route: PyTree) -> Fit[P]:
    job = dataclasses.replace(job, data=checks.opaque(job.data))
    valid = checks.passes(job_checks(spec, job))
    fit = spec.solve(job.data, valid, **job.planned, **route)
    return dataclasses.replace(fit, status=status_of(valid, fit.status))


def _statistic(spec: Spec, function: Callable[..., T], job: Job) -> tuple[T, Array]:
    job = dataclasses.replace(job, data=checks.opaque(job.data))
    valid = checks.passes(job_checks(spec, job))
    return nan_where(~valid, function(job.data, **job.planned)), valid


def _predict(
    spec: Spec[P], function: Callable[..., T], params: P, rows: PyTree, options: Options
) -> tuple[T, Array]:
    params, rows = checks.opaque((params, rows))
    valid = checks.passes(query_checks(spec, params, rows, options))
    return function(params, rows, **options), valid


def _score(
    spec: Spec[P], function: Callable[..., T], params: P, data: Data, options: Options
) -> tuple[T, Array]:
    params, data = checks.opaque((params, data))
    valid = checks.passes(scoring_checks(spec, params, data, options))
    return nan_where(~valid, function(params, data, **options)), valid


def _update(spec: Spec[P], function: Callable[..., Fit[P]], fit: Fit[P], data: Data) -> Fit[P]:
    data = checks.opaque(data)
    valid = checks.passes(scoring_checks(spec, fit.params, data, {}))
    return function(fit, data, valid)


def _empty_classes(job: Job) -> str:
    """A warning that names the classes which no row has, or ""."""
    labels = checks.concrete(job.data.y) if job.layout.n_classes else None
    weights = checks.concrete(job.data.weights)
    if not isinstance(labels, np.ndarray) or not isinstance(weights, np.ndarray):
        return ""
    sizes = np.bincount(labels[weights > 0].astype(int), minlength=job.layout.n_classes or 0)
    empty = np.flatnonzero(sizes == 0)
    if not empty.size:
        return ""
    listed = ", ".join(map(str, empty[:_MOST_LISTED_CLASSES]))
    if empty.size > _MOST_LISTED_CLASSES:
        listed += f" and {empty.size - _MOST_LISTED_CLASSES} more"
    subject = f"class {listed} has" if empty.size == 1 else f"classes {listed} have"
    advice = f"check n_classes={job.layout.n_classes}, and that the labels start at 0"
    return f"{subject} no rows to learn from; {advice}"
