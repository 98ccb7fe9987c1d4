"""Labels of any kind as whole numbers, and weights, for the metrics."""

import functools
import numbers
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxml.core import checks
from jaxml.core.blocks import block_rows, group_sum, row_sum
from jaxml.core.categories import is_category
from jaxml.core.fit import nan_where
from jaxml.core.inputs import as_count, as_numbers, cast, float_dtype
from jaxml.core.labels import cells_of, distinct, is_gap

T = TypeVar("T")


class Labels(NamedTuple):
    """Some columns of labels.

    Attributes:
        codes: Each column's places in ``classes``; -1 for a bad label.
        weights: Ones, if none were given.
        classes: Sorted. None if the labels are traced and have no bound: codes are then themselves.
    """

    codes: tuple[Array, ...]
    weights: Array
    classes: tuple[Any, ...] | None

    def count(self, bound: str) -> int:
        """The number of classes, which must be known."""
        if self.classes is None:
            raise ValueError(f"labels that are traced need {bound}=, to bound them.")
        return len(self.classes)


def traced(*values: Any) -> bool:
    """Whether any of them is, or holds, a tracer."""
    listed = (x for value in values for x in (value if type(value) is list else [value]))
    return any(isinstance(x, jax.core.Tracer) for x in listed)


def as_weights(weights: Any, rows: int, dtype: Any = None) -> Array:
    """``sample_weight``, or ones."""
    if not rows:
        raise ValueError("there are no rows to score.")
    weights = np.ones(rows) if weights is None else as_numbers("sample_weight", weights)
    if weights.shape != (rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}, not ({rows},).")
    return cast(weights, dtype or float_dtype(weights))


def as_labels(
    columns: dict[str, Any], weights: Any, count: int | None = None, joint: bool = True
) -> Labels:
    """Encode the columns alike. Unless they are ``joint``, text may stand beside numbers."""
    arrays = {name: _as_column(name, column) for name, column in columns.items()}
    if len({len(x) for x in arrays.values()}) > 1:
        lengths = " and ".join(f"{name} has {len(x)} rows" for name, x in arrays.items())
        raise ValueError(f"{lengths}: they must be equal.")
    weights = as_weights(weights, len(next(iter(arrays.values()))))
    if count is None and not traced(*arrays.values()):
        codes, classes = _encoded(arrays, weights, joint)
        return Labels(codes, weights, classes)
    bound = 2**31 - 1 if count is None else as_count("the number of classes", count, 1)
    codes = tuple(_bounded(name, x, bound, weights) for name, x in arrays.items())
    return Labels(codes, weights, None if count is None else tuple(range(bound)))


def _as_column(name: str, column: Any) -> Any:
    if traced(column):
        column = jnp.asarray(column)
    elif not hasattr(column, "dtype") or (column := np.asarray(column)).dtype.kind not in "biuf":
        cells = cells_of(column)
        numeric = all(isinstance(x, int | float) for x in cells)
        column = np.array(cells) if numeric else np.fromiter(cells, object)
    if column.ndim != 1:
        raise ValueError(f"{name} must hold one label for each row, not shape {column.shape}.")
    return column


def _encoded(arrays: dict[str, Any], weights: Array, joint: bool) -> tuple[tuple, tuple]:
    live = True if traced(weights) else np.asarray(weights) != 0
    coded = [_own_codes(name, x, live, not traced(weights)) for name, x in arrays.items()]
    kinds = {isinstance(label, numbers.Real) for _, labels in coded for label in labels}
    if joint and len(kinds) > 1:
        raise ValueError(
            f"{' and '.join(arrays)} mix text with numbers. Encode the text, or decode the "
            "predictions, with the same TableEncoder."
        )
    classes = distinct([label for _, labels in coded for label in labels], ())
    place = {label: code for code, label in enumerate(classes)}
    return tuple(
        np.array([*map(place.get, labels), -1], np.int32)[own] for own, labels in coded
    ), classes


def _own_codes(name: str, x: np.ndarray, live: Any, strict: bool) -> tuple[np.ndarray, list[Any]]:
    if x.dtype == object:
        good = np.array([not is_gap(cell, ()) for cell in x])
    else:
        good = np.isfinite(x) & (x == np.floor(x)) if x.dtype.kind == "f" else np.ones(len(x), bool)
    for row in np.flatnonzero(~good & live & strict)[:1]:
        raise ValueError(
            f"{name} is {x[row]} in row {row}, which is no label. Pass classes, not scores; and "
            "remove a row that has none, or give it a sample_weight of 0."
        )
    kept, codes = good & live, np.full(len(x), -1)
    if x.dtype != object:
        labels, codes[kept] = np.unique(x[kept], return_inverse=True)
        return codes, [int(label) if x.dtype.kind == "f" else label for label in labels.tolist()]
    place: dict[Any, int] = {}
    codes[kept] = [place.setdefault(cell, len(place)) for cell in x[kept]]
    return codes, list(place)


def _bounded(name: str, x: Any, bound: int, weights: Array) -> Array:
    x = as_numbers(name, x)
    if traced(x):
        x = x.astype(jnp.int32) if x.dtype.kind != "f" and x.dtype.itemsize < 4 else x
        return jnp.where(is_category(x, bound), x, -1).astype(jnp.int32)
    good = (x >= 0) & (x < np.int64(bound)) & (x == np.floor(x * 1.0))
    if not traced(weights):
        remedy = f"labels must be whole numbers from 0 to {bound - 1}"
        checks.explain([checks.Check(name, x, good | (np.asarray(weights) == 0), remedy)])
    return np.where(good, x, -1).astype(np.int32)  # type: ignore[return-value]


def weight_checks(weights: Array) -> list[checks.Check]:
    """No weight is negative, and not all are zero."""
    each, largest = checks.some_weight(weights)
    return [each._replace(name="sample_weight"), largest]


def label_checks(codes: tuple[Array, ...], weights: Array, *_: Any) -> list[checks.Check]:
    """Every row that has weight has its labels."""
    each = [checks.Check("a label", x, (x >= 0) | (weights == 0), "it is no class") for x in codes]
    return [*weight_checks(weights), *each]


def scored(
    function: Callable[..., T],
    own_checks: Callable[..., list[checks.Check]],
    *args: Any,
    **static: Any,
) -> T:
    """Compile ``function(*args, **static)``. Bad values raise if they are known, or give NaN."""
    guarded = _guarded(function, own_checks, tuple(static.items()))
    return checks.run_checked(guarded, own_checks, *args, table=None)


@functools.lru_cache(maxsize=1024)
def _guarded(function: Callable[..., T], own_checks: Any, static: tuple) -> Callable[..., T]:
    def guarded(*args: Any) -> T:
        invalid = ~checks.passes(own_checks(*args))

        def spoil(x: Array) -> Array:
            return nan_where(invalid, x) if x.dtype.kind == "f" else jnp.where(invalid, -1, x)

        return jax.tree.map(spoil, function(*args, **dict(static)))

    return guarded


def tally(codes: Array, values: Array, count: int) -> Array:
    """The sum of ``values``, of shape ``(n,)``, in each class."""

    def of_block(values: Array, codes: Array) -> Array:
        return group_sum(values[:, None], jnp.clip(codes, 0, count - 1), count)[:, 0]

    return row_sum(of_block, values, codes, block=block_rows(count))


def mean(values: Array, weights: Array) -> Array:
    """Over the first axis. A row of weight 0 may hold anything."""
    values = jnp.where((weights == 0) & ~checks.usable(values.T), 0, values.T)
    return jnp.sum(values * weights, axis=-1) / weights.sum()
