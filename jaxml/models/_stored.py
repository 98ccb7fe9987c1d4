"""What the models that store their training rows, as ``X``, ``y`` and ``weights``, share."""

import dataclasses
from typing import TypeVar

from jax import Array

from jaxml.core import padding
from jaxml.core.cells import Layout
from jaxml.core.containers import Learned
from jaxml.core.fit import Fit, nan_where, stored
from jaxml.core.inputs import Data, refuse_stacked
from jaxml.core.pairs import padding_limit


@dataclasses.dataclass(frozen=True)
class StoredRows(Learned):
    """The training rows. Their weights are NaN if the fit's input was invalid."""

    X: Array
    y: Array
    weights: Array


S = TypeVar("S", bound=StoredRows)

# What parameters hold between a model's plan and ``store``.
NO_ROWS = Data(None, None, None)  # type: ignore[arg-type]


def store(data: Data, valid: Array, empty: S) -> Fit[S]:
    """A ``Spec``'s ``solve``: put the rows into parameters that so far hold only options."""
    marked = data._replace(weights=nan_where(~valid, data.weights))
    return stored(_holding(empty, marked), valid, data.X.dtype)


def layout(params: StoredRows, n_classes: int | None = None) -> Layout:
    """A ``Spec``'s ``layout``."""
    refuse_stacked(params.X.ndim == 2 and params.weights.ndim == 1, weights=params.weights)
    target_shape = () if params.y is None else params.y.shape[1:]
    return Layout(params.X.shape[1], n_classes, target_shape)


def trim(fit: Fit[S], rows: int) -> Fit[S]:
    """A ``Spec``'s ``trim``."""
    real_rows = padding.trim(rows_of(fit.params), rows)
    return dataclasses.replace(fit, params=_holding(fit.params, real_rows))


def padded(params: S, queries: int, pair_cost: int) -> S:
    """With rows of weight 0 added, to meet this many queries."""
    most = padding_limit(len(params.X), queries, pair_cost)
    size = padding.padded_size(params.X, params, most=most)
    return _holding(params, padding.pad_data(rows_of(params), size))


def rows_of(params: StoredRows) -> Data:
    """The stored rows, with their targets and weights."""
    return Data(params.X, params.y, params.weights)


def _holding(params: S, data: Data) -> S:
    return dataclasses.replace(params, X=data.X, y=data.y, weights=data.weights)


def refuse_too_few_rows(k: int | None, data: Data) -> None:
    """Refuse to pick more rows than there are."""
    if k is not None and k > len(data.X):
        raise ValueError(f"k is {k}, but X has only {len(data.X)} rows.")


def most_rows(shape: tuple[int, int], k: int | None, **_: object) -> int | None:
    """A ``Spec``'s ``most_rows``: a sweep's padding must not hide that there are fewer than k."""
    rows, _columns = shape
    return rows if k is not None and k > rows else None
