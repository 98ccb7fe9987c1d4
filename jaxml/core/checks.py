"""Checks on values, each written once and used twice.

Compiled code reduces a list of checks to one flag, which becomes a lane's status. Only when that
flag is concrete and false does the host run the same list again, to name the first bad entry.
"""

import functools
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike, DTypeLike

from jaxml.core import programs
from jaxml.core.columns import column_label
from jaxml.core.semantics import standard_promotion
from jaxml.core.sparse.pieces import Pieces
from jaxml.core.sparse.table import AnyTable, SparseTable, map_entries
from jaxml.core.types import PyTree

T = TypeVar("T")


class Check(NamedTuple):
    """A condition on one argument: ``ok`` has an entry for each of its values, or for each row.

    For a table, ``cells`` says which entries of a row are good, and a row passes if all are or if
    its entry in ``weights`` is 0.
    """

    name: str
    values: ArrayLike | SparseTable
    ok: Array
    remedy: str
    axis: str = "row"
    cells: Array | None = None
    weights: Array | None = None


def on_host(array: Array) -> PyTree:
    """As NumPy's, on which an operation compiles nothing; unless it is traced."""
    known = concrete(array)
    return array if known is None else known


def concrete(x: PyTree) -> PyTree:
    """The value of ``x`` if it is known, as it is under eager ``grad``; otherwise None.

    It is NumPy's, unless part of it lies with another process.
    """
    if isinstance(x, jax.core.Tracer):
        x = lax.stop_gradient(x)
    if isinstance(x, jax.core.Tracer):
        return None
    elsewhere = isinstance(x, Array) and not (x.is_fully_addressable or x.is_fully_replicated)
    if elsewhere:
        return x
    # NumPy would wait for the value too, but deaf to Ctrl-C.
    return np.asarray(x.block_until_ready() if isinstance(x, Array) else x)


def opaque(tree: T) -> T:
    """Hide constants from XLA, which takes seconds to fold a table that a ``jit`` closed over."""

    def hidden(leaf: object) -> object:
        return lax.optimization_barrier(leaf) if programs.is_array(leaf) else leaf

    return jax.tree.map(hidden, tree)


def largest_value(dtype: DTypeLike) -> float:
    """The largest magnitude whose squares can be summed over many rows without overflow."""
    return 1e140 if dtype == np.float64 else 1e15


def usable(x: Array) -> Array:
    """Which cells are neither NaN, infinite nor too large."""
    return jnp.abs(x) <= largest_value(x.dtype)


def clean(x: AnyTable) -> AnyTable:
    """Zero the unusable cells, so that a weight of 0 silences them."""
    return map_entries(lambda cells: jnp.where(usable(cells), cells, 0), x)


def usable_rows(name: str, x: Array, weights: Array | None = None) -> Check:
    """Every cell is usable, in each row that has weight."""
    remedy = f"values must be finite and at most {largest_value(x.dtype):g} in size. "
    if weights is None:
        remedy += "Fill in, rescale or remove it"
    else:
        remedy += "Fill in or rescale it, or give the row a weight of 0"
    return every_cell(name, x, usable, weights, remedy)


def every_cell(
    name: str,
    x: Array | SparseTable,
    is_good: Callable[[Array], Array],
    weights: Array | None,
    remedy: str,
) -> Check:
    """``each_cell`` for a table that may be sparse, and a test that 0 passes."""
    if not isinstance(x, SparseTable):
        return each_cell(name, x, is_good(x), weights, remedy)
    good = is_good(x.by_row.values)
    ok = jnp.ones(len(x), jnp.int32).at[x.by_row.lines].min(good.all(axis=1).astype(jnp.int32)) > 0
    if weights is not None:
        ok |= weights == 0
    return Check(name, x, ok, remedy, cells=good, weights=weights)


def each_cell(name: str, x: Array, good: Array, weights: Array | None, remedy: str) -> Check:
    """Every cell is ``good``, in each row that has weight."""
    ok = good.reshape(len(x), np.prod(x.shape[1:], dtype=int)).all(axis=1)
    if weights is not None:
        ok |= weights == 0
    return Check(name, x, ok, remedy, cells=good, weights=weights)


def finite(name: str, x: Array) -> Check:
    """Every entry of a starting value is usable."""
    return Check(name, x.ravel(), usable(x).ravel(), "start from finite values", "entry")


def non_negative(name: str, x: Array, axis: str = "column") -> Check:
    """Every value is finite and at least zero."""
    return Check(name, x, (x >= 0) & (x < jnp.inf), "it must be finite and at least 0", axis)


def positive(name: str, x: Array) -> Check:
    """The value is finite and above zero."""
    return Check(name, x, (x > 0) & (x < jnp.inf), "it must be finite and above 0")


def directions(name: str, X: Array, excused: Array | bool = False) -> Check:
    """No row is all zeros."""
    size = jnp.abs(X).max(axis=1)
    remedy = "a row of zeros has no direction for cosine distance. Remove it"
    return Check(name, size, (size != 0) | excused, remedy)


def all_finite(tree: PyTree) -> Array:
    """Whether no leaf holds a NaN or an infinity."""
    return jnp.all(jnp.array([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)]))


def refuse_misshapen_labels(y: Array) -> None:
    """Refuse anything but one label for each row."""
    if y.ndim != 1:
        raise ValueError(
            f"y must have shape ({len(y)},), one label for each row, not {y.shape}. "
            "Use y.ravel() for a column, or y.argmax(axis=1) for one-hot labels."
        )


def refuse_misshapen_values(y: Array) -> None:
    """Refuse anything but one number, or one vector, for each row."""
    if y.ndim > 2 or y.size == 0:
        raise ValueError(f"y must have shape (rows,) or (rows, targets), not {y.shape}.")


def labels_in_range(y: Array, n_classes: int, weights: Array) -> Check:
    """Every row that has weight is labelled with a whole number below ``n_classes``."""
    ok = (y >= 0) & (y < n_classes) & (y == jnp.round(y))
    remedy = (
        f"with n_classes={n_classes}, labels must be whole numbers from 0 to {n_classes - 1}. "
        "Pass the true n_classes, or encode the labels with jaxml.preprocessing.TableEncoder"
    )
    return Check("y", y, ok | (weights == 0), remedy)


def some_weight(weights: Array) -> list[Check]:
    """No weight is negative, and not all are zero."""
    return [
        non_negative("weights", weights, "row"),
        Check("the largest of the weights", weights.max(), weights.max() > 0, "one must exceed 0"),
    ]


def weighted_rows(X: Array, weights: Array) -> list[Check]:
    """The checks that any weighted table must pass."""
    return [*some_weight(weights), usable_rows("X", X, weights)]


def passes(checks: Iterable[Check]) -> Array:
    """Whether every check holds."""
    # Every reduction is several kernels to compile, so checks of one shape share theirs.
    by_shape: dict[tuple[int, ...], Array] = {}
    for check in _one_for_each_table(list(checks)):
        by_shape[check.ok.shape] = by_shape.get(check.ok.shape, True) & check.ok
    if not by_shape:
        return jnp.array(True)
    return functools.reduce(jnp.logical_and, [ok.all() for ok in by_shape.values()])


def _one_for_each_table(checks: list[Check]) -> list[Check]:
    """The checks, with those on the cells of one table joined, so that it is read only once."""
    others = []
    by_table: dict[tuple[int, int], Check] = {}
    for check in checks:
        if check.cells is None or isinstance(check.values, SparseTable):
            others.append(check)
            continue
        table = (id(check.values), id(check.weights))
        earlier = by_table.get(table)
        if earlier is not None and earlier.cells is not None:
            good = check.cells & earlier.cells
            check = each_cell(check.name, jnp.asarray(check.values), good, check.weights, "")
        by_table[table] = check
    return [*others, *by_table.values()]


def explain(
    checks: Iterable[Check], table: object = None, numbers: np.ndarray | None = None
) -> None:
    """Raise a ValueError for the first check that fails.

    ``table`` is X as the user gave it, and ``numbers`` are the places in it of the rows checked.
    """
    for check in checks:
        ok = concrete(check.ok)
        if isinstance(check.values, SparseTable):
            if ok is not None and not ok.all():
                _explain_entry(check, check.values.by_row, int(ok.argmin()))
            continue
        values = concrete(check.values)
        if ok is None or values is None or ok.all():
            continue
        place = ""
        if ok.ndim:
            index = int(ok.argmin())
            place = f" in {check.axis} {index if numbers is None else numbers[index]}"
            values = np.asarray(values[index])
        if values.ndim:
            column = int(np.argmin(concrete(check.cells)[index]))
            place += ", " + column_label(table if check.name == "X" else None, column)
            values = values[column]
        raise ValueError(f"{check.name} is {values:g}{place}: {check.remedy}.")


def _explain_entry(check: Check, by_row: Pieces, row: int) -> None:
    values, columns, rows = map(concrete, by_row)
    is_bad = ~concrete(check.cells) & (rows == row)[:, None]
    place = f"row {row}, column {columns[is_bad][0]}"
    raise ValueError(f"{check.name} is {values[is_bad][0]:g} in {place}: {check.remedy}.")


def explain_unless(
    valid: ArrayLike, checks: Callable[[], Iterable[Check]], table: object = None
) -> None:
    """If ``valid`` is known to be false, run the checks again to raise the error that says why."""
    known = concrete(valid)
    if known is not None and not known:
        with standard_promotion():
            explain(checks(), table)
