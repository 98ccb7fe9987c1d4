"""Error analysis: which rows a fitted model gets most wrong, and what they have in common."""

import dataclasses
import itertools
import numbers
from collections.abc import Callable, Hashable
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from jaxml.core import padding, programs
from jaxml.core.blocks import row_map
from jaxml.core.columns import column_names, column_order
from jaxml.core.containers import names_of
from jaxml.core.fit import params_of
from jaxml.core.inputs import as_count
from jaxml.core.labels import cells_of, distinct, is_gap
from jaxml.core.reading import read_params
from jaxml.core.spec import Spec
from jaxml.core.types import PyTree, TableLike, VectorLike
from jaxml.experiment._contract import Model, encoded_by
from jaxml.experiment._host_data import host_data
from jaxml.experiment._pipeline_params import PipelineParams
from jaxml.experiment._table import Table

_ROWS_AT_ONCE = 64
# A numeric column with more values than this is cut into intervals.
_MOST_VALUES = 10
_INTERVALS = 5


class _ScoredRows(NamedTuple):
    """Each row's loss and prediction.

    Attributes:
        table: The columns of ``worst_rows``, for the rows that have weight.
        weights: Those of all rows.
        has_classes: Whether ``table`` has predictions, and they are classes.
    """

    table: Table
    weights: np.ndarray
    has_classes: bool


def worst_rows(
    model: object,
    params: PyTree,
    X: TableLike,
    y: VectorLike | None = None,
    *,
    k: int = 10,
    weights: VectorLike | None = None,
) -> Table:
    """The ``k`` rows of ``X`` with the highest held-out loss, among those that have weight.

    The columns, of shape ``(k,)``, are ``row`` (its position), ``loss``, and with targets ``y``
    and ``predicted``.
    """
    rows = _scored_rows(model, params, X, y, weights).table
    worst = np.argsort(-rows["loss"], kind="stable")[: as_count("k", k, 1)]
    return Table({name: column[worst] for name, column in rows.items()})


def errors_by(
    model: object,
    params: PyTree,
    X: TableLike,
    y: VectorLike | None = None,
    *,
    by: Hashable | VectorLike = None,
    weights: VectorLike | None = None,
) -> Table:
    """The errors in each group of rows, with the group that holds most of them first.

    ``by`` is a column of ``X``, or values of shape ``(n,)``; by default it is ``y``. A numeric one
    with over ten values is cut into fifths. The columns, of shape ``(groups,)``, are ``group``,
    ``rows``, ``loss`` (the mean), ``error_rate`` for a classifier, and ``share`` of all the errors.
    """
    rows, every_weight, has_classes = _scored_rows(model, params, X, y, weights)
    values = _values_to_group(X, y, by)
    if len(values) != len(every_weight):
        raise ValueError(f"by has {len(values)} values, but X has {len(every_weight)} rows.")
    by_class = by is None and has_classes
    names, groups = _grouped([values[row] for row in rows["row"]], by_class)
    row_weights = every_weight[rows["row"]].astype(float)

    def group_sums(amounts: np.ndarray) -> np.ndarray:
        return np.bincount(groups, amounts, minlength=len(names))

    sizes = group_sums(row_weights)
    sums = {"loss": group_sums(row_weights * rows["loss"])}
    if has_classes:
        is_wrong = rows["y"] != rows["predicted"]
        sums["error_rate"] = group_sums(np.where(is_wrong, row_weights, 0))
    errors = sums.get("error_rate", sums["loss"])

    occupied = np.flatnonzero(sizes)
    order = occupied[np.argsort(-errors[occupied], kind="stable")]
    table = Table(group=np.fromiter(names, object)[order], rows=sizes[order])
    for name, total in sums.items():
        table[name] = total[order] / sizes[order]
    table["share"] = errors[order] / (errors.sum() or 1)
    return table


def _scored_rows(
    model: object, params: PyTree, X: TableLike, y: VectorLike | None, weights: VectorLike | None
) -> _ScoredRows:
    contract = Model.of(model)
    if contract.loss is None:
        raise ValueError("error analysis needs the model to have a loss function.")
    params = params_of(params)
    if isinstance(params, PipelineParams):
        # It is the schema of the fit that gives the codes their meaning.
        X_read, y_read = encoded_by(params.encoder, X, y)
        reader = dataclasses.replace(contract, chain=None, encode=None)
        table, targets, row_weights = host_data(reader, X_read, y_read, weights, {})
    else:
        table, targets, row_weights = host_data(contract, X, y, weights, {})
    table = _in_fitted_order(contract, params, table, X)
    shown = contract.targets(targets)
    # Outside a trace, the model names any bad input. To a pipeline, a JAX array is encoded.
    contract.loss(params, jax.device_put(table), *shown, weights=row_weights)

    kept = np.flatnonzero(row_weights)
    data = [np.asarray(column)[kept] for column in (table, *shown)]
    rows = Table(row=kept, loss=_losses(contract.loss, contract.spec, params, data))
    if not shown or contract.predict is None:
        return _ScoredRows(rows, row_weights, has_classes=False)

    predicted = np.asarray(contract.predict(params, jax.device_put(data[0])))
    rows["y"] = targets[kept].astype(predicted.dtype)
    rows["predicted"] = predicted
    has_classes = predicted.dtype.kind != "f"
    encoder = params.encoder if isinstance(params, PipelineParams) else None
    if has_classes and encoder and encoder.classes:
        rows["y"] = encoder.decode_labels(rows["y"])
        rows["predicted"] = encoder.decode_labels(predicted)
    return _ScoredRows(rows, row_weights, has_classes)


def _in_fitted_order(model: Model, params: PyTree, table: Array, X: TableLike) -> Array:
    """The model is shown only numbers, so it cannot match the columns by name itself."""
    if model.spec and not model.spec.cells.matches_names:
        return table
    order = column_order(names_of(params), column_names(X))
    return table if order is None else table[:, order]


def _losses(
    loss: Callable[..., Array], spec: Spec | None, params: PyTree, data: list[np.ndarray]
) -> np.ndarray:
    """Each row's loss. It is scored alone, so not even a user's model can see the padding."""
    if spec and spec.pad_params and padding.can_pad(params):
        params = spec.pad_params(read_params(spec, params), len(data[0]))
    size = padding.padded_size(data, params)
    losses = programs.run(_each_alone, loss, params, padding.pad(data, size))
    return np.asarray(losses)[: len(data[0])]


def _each_alone(loss: Callable[..., Array], params: PyTree, data: list[Array]) -> Array:
    def of_row(*row: Array) -> Array:
        return loss(params, *(cells[None] for cells in row))

    return row_map(jax.vmap(of_row), *data, block=_ROWS_AT_ONCE)


def _values_to_group(X: PyTree, y: VectorLike | None, by: PyTree) -> list[Hashable]:
    if by is None:
        if y is None:
            raise ValueError("without y, say what to group by.")
        return cells_of(y)
    if np.ndim(by):
        return cells_of(by)
    has_names = hasattr(X, "columns") or isinstance(X, dict)
    columns: PyTree = getattr(X, "columns", X) if has_names else range(np.shape(X)[1])
    if by not in list(columns):
        raise ValueError(f"by is {by!r}, which is not a column of X.")
    return cells_of(X[by] if has_names else np.asarray(X, object)[:, by])


def _grouped(cells: list[Hashable], are_classes: bool) -> tuple[list[Hashable], np.ndarray]:
    """The groups' names, the last for missing cells, and each row's group."""
    values = distinct(cells, ())
    numeric = all(isinstance(value, numbers.Real) for value in values)
    if numeric and not are_classes and len(values) > _MOST_VALUES:
        return _intervals(cells)
    place = {value: code for code, value in enumerate(values)}
    return [*values, None], np.array([place.get(cell, len(values)) for cell in cells])


def _intervals(cells: list[Hashable]) -> tuple[list[Hashable], np.ndarray]:
    """As ``_grouped``, for intervals that hold equally many rows."""
    amounts = np.array([np.nan if is_gap(cell, ()) else cell for cell in cells], float)
    edges = np.unique(np.nanquantile(amounts, np.linspace(0, 1, _INTERVALS + 1)))
    names = [f"{low:.4g} to {high:.4g}" for low, high in itertools.pairwise(edges)]
    groups = np.where(np.isnan(amounts), len(names), np.searchsorted(edges[1:-1], amounts))
    return [*names, None], groups
