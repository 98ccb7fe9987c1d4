"""Reading a call's arguments as a model's ``Spec`` says, and the conditions on their values."""

import dataclasses
import functools
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxml.core import checks, padding
from jaxml.core.cells import Layout
from jaxml.core.checks import Check
from jaxml.core.columns import Header, column_names, column_order
from jaxml.core.containers import names_of, pytree
from jaxml.core.fit import Fit, params_of
from jaxml.core.inputs import Data, Sizes, as_numbers, is_float
from jaxml.core.options import EachRow, Number
from jaxml.core.sparse.reading import as_sparse, as_sparse_training_data
from jaxml.core.sparse.table import dense_needed, is_sparse
from jaxml.core.spec import Options, Spec, Target
from jaxml.core.types import PyTree, TableLike, VectorLike

P = TypeVar("P")


@pytree
@dataclasses.dataclass(frozen=True)
class Job:
    """A fit that has been read and planned.

    Attributes:
        numbers: The options that are declared as numbers, whose values the door checks.
        planned: The options that the solver takes.
        size: The rows to pad to.
    """

    data: Data
    layout: Layout
    numbers: Options
    planned: Options
    size: int

    def padded(self) -> "Job":
        """The job as its program takes it."""
        data = padding.pad_data(self.data, self.size)
        numbers = padding.pad_options(self.numbers, self.size)
        planned = padding.pad_options(self.planned, self.size)
        return dataclasses.replace(self, data=data, numbers=numbers, planned=planned)


def read_job(
    spec: Spec, X: TableLike, y: VectorLike | None, weights: VectorLike | None, given: Options
) -> Job:
    """The arguments of ``fit``."""
    _refuse_missing_targets(spec, y)
    if is_sparse(X):
        refuse_dense_model(spec)
        data = as_sparse_training_data(X, y, weights)
    else:
        data = spec.cells.training_data(X, y, weights)
    sizes = spec.cells.sizes(data.X, [data.weights])
    given = spec.with_starts_for(given, column_names(X))
    options = read_options(spec, spec.without_unused(given), sizes, len(data.weights))
    counts = options.get("n_categories")
    layout = Layout(sizes.columns, n_categories=counts if counts and any(counts) else None)
    if spec.target.holds_labels(options):
        checks.refuse_misshapen_labels(data.y)
        layout = layout._replace(n_classes=options["n_classes"])
    elif spec.target is Target.CONCEPT:
        checks.refuse_misshapen_labels(data.y)
    elif spec.target in (Target.VALUES, Target.BY_TASK):
        checks.refuse_misshapen_values(data.y)
        layout = layout._replace(target_shape=data.y.shape[1:])

    planned = spec.plan(data, **options) if spec.plan else options
    shape = (len(data.weights), sizes.columns)
    most = spec.most_rows(shape, **options) if spec.most_rows else None
    size = padding.padded_size(data.X, data, planned, most=most)
    return Job(data, layout, _numbers(spec, options), dict(planned), size)


def read_options(spec: Spec, given: Options, sizes: Sizes, rows: int) -> dict[str, PyTree]:
    """Each option as its declaration reads it, for a table of this many rows."""
    options = {}
    for name, value in given.items():
        option = spec.options[name]
        left_out = value is None and option.optional
        options[name] = None if left_out else option.read(name, value, sizes)
        read = options[name]
        if isinstance(read, padding.PerRow) and read.values.shape != (rows,):
            raise ValueError(f"{name} has shape {read.values.shape}, not ({rows},), one a row.")
    return options


def read_params(spec: Spec[P], params: P | Fit[P]) -> P:
    """One model's parameters, from a fit or from the user's own hand, with arrays as leaves."""
    params = params_of(params)
    if not dataclasses.is_dataclass(params):
        raise ValueError(
            f"params must be a fit of {spec.name}, or its params, not {type(params).__name__}."
        )

    def as_array(path: tuple[object, ...], leaf: PyTree) -> Array:
        return as_numbers(jax.tree_util.keystr(path).lstrip("."), leaf)

    arrays = jax.tree.map_with_path(as_array, params, is_leaf=_is_list_of_numbers)
    try:
        spec.layout(arrays)
    except AttributeError as error:
        kind = f"{type(params).__module__}.{type(params).__name__}"
        raise ValueError(f"params must be those of {spec.name}, not {kind}.") from error
    return arrays


def _is_list_of_numbers(node: object) -> bool:
    while isinstance(node, list) and node and isinstance(node[0], list):
        node = node[0]
    return isinstance(node, list) and all(np.isscalar(entry) for entry in node)


def read_rows(
    spec: Spec[P], params: P | Fit[P], X: TableLike, weights: VectorLike | None = None
) -> tuple[P, PyTree, object]:
    """Parameters and new rows in one dtype and one order of columns, and a table for messages."""
    fitted_names = names_of(params_of(params))
    params = read_params(spec, params)
    layout = spec.layout(params)
    if is_sparse(X):
        refuse_dense_model(spec, layout.dense_only)
        rows = as_sparse(X, layout.columns, floats_of(params))
    else:
        cells = X if weights is None else spec.cells.under_weights(X, weights)
        rows = spec.cells.new_rows(cells, layout, floats_of(params))
    table: object = X
    if spec.cells.matches_names and fitted_names:
        order = column_order(fitted_names, column_names(X))
        if order is not None:
            rows = jax.tree.map(lambda cells: cells[:, order], rows)
            table = Header(fitted_names)
    dtype = spec.cells.sizes(rows, floats_of(params)).dtype
    return spec.cells.in_dtype(params, dtype), rows, table


def read_scored(
    spec: Spec[P],
    params: P | Fit[P],
    X: TableLike,
    y: VectorLike | None,
    weights: VectorLike | None,
) -> tuple[P, Data, object]:
    """As ``read_rows``, with targets and weights."""
    _refuse_missing_targets(spec, y)
    params, rows, table = read_rows(spec, params, X, weights)
    data = spec.cells.scored_data(rows, y, weights)
    layout = spec.layout(params)
    if layout.n_classes is not None or spec.target is Target.CONCEPT:
        checks.refuse_misshapen_labels(data.y)
    elif spec.target in (Target.VALUES, Target.BY_TASK):
        predicted = (len(data.weights), *layout.target_shape)
        if data.y.shape != predicted:
            raise ValueError(
                f"y has shape {data.y.shape}, but predictions have {predicted}: reshape y."
            )
    return params, data, table


def floats_of(params: PyTree) -> list[Array]:
    """The leaves that have a precision."""
    return [leaf for leaf in jax.tree.leaves(params) if is_float(leaf)]


def refuse_dense_model(spec: Spec, dense_only: str = "") -> None:
    """For a sparse table, before any work is spent on it."""
    if dense_only or not spec.takes_sparse:
        raise dense_needed(dense_only or spec.name)


def _refuse_missing_targets(spec: Spec, y: VectorLike | None) -> None:
    if y is None and spec.target is not Target.NONE:
        raise ValueError(f"y is None, but {spec.name} needs a target for each row.")


def _numbers(spec: Spec, options: Options) -> Options:
    given = {name: value for name, value in options.items() if value is not None}
    return {
        name: x for name, x in given.items() if isinstance(spec.options[name], Number | EachRow)
    }


def job_checks(spec: Spec, job: Job) -> list[Check]:
    """Every condition on a fit."""
    own = spec.fit_checks(job.data, **job.planned) if spec.fit_checks else []
    numbers = _option_checks(spec, job.numbers, job.data.weights)
    return [*numbers, *_data_checks(spec, job.data, job.layout), *own]


def query_checks(spec: Spec[P], params: P, rows: PyTree, options: Options) -> list[Check]:
    """Every condition on rows to predict."""
    own = spec.row_checks(params, rows, None) if spec.row_checks else []
    cells = spec.cells.checks(rows, None, spec.layout(params))
    return [*cells, *own, *_option_checks(spec, options)]


def scoring_checks(spec: Spec[P], params: P, data: Data, options: Options) -> list[Check]:
    """Every condition on rows to score."""
    own = spec.row_checks(params, data.X, data.weights) if spec.row_checks else []
    if spec.target_checks:
        own = [*own, *spec.target_checks(params, data)]
    numbers = _option_checks(spec, options, data.weights)
    return [*_data_checks(spec, data, spec.layout(params)), *own, *numbers]


def good_rows(spec: Spec[P], params: P, rows: PyTree) -> Array:
    """Which rows can be predicted, for a model that gives NaN or -1 for the others."""
    each = [check.ok for check in query_checks(spec, params, rows, {})]
    return functools.reduce(jnp.logical_and, each)


def _data_checks(spec: Spec, data: Data, layout: Layout) -> list[Check]:
    found = [*checks.some_weight(data.weights), *spec.cells.checks(data.X, data.weights, layout)]
    if layout.n_classes is not None:
        found.append(checks.labels_in_range(data.y, layout.n_classes, data.weights))
    elif spec.target is Target.CONCEPT:
        remedy = "a concept's labels must be 1 for a positive example and 0 for a negative one"
        found.append(checks.labels_in_range(data.y, 2, data.weights)._replace(remedy=remedy))
    elif spec.target in (Target.VALUES, Target.BY_TASK):
        found.append(checks.usable_rows("y", data.y, data.weights))
    elif spec.target is Target.OTHER:
        found += spec.cells.target_checks(data.y, data.weights)
    return found


def _option_checks(spec: Spec, options: Options, weights: Array | None = None) -> list[Check]:
    found = []
    for name, value in _numbers(spec, options).items():
        option = spec.options[name]
        if isinstance(option, Number) and option.check:
            found.append(option.check(name, value))
        elif isinstance(option, EachRow):
            values = value.values
            good = checks.usable(values) & (values > 0)
            found.append(
                checks.each_cell(name, values, good, weights, "it must be above 0, and not huge")
            )
    return found
