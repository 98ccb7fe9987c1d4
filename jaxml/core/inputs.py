"""From data as users hold it to float arrays of the right shape.

Host data stays in NumPy until the compiled call, and every spelling of a number gets the same
dtype, so nothing here compiles. Shapes are checked here; values in ``checks``.
"""

import numbers
from collections.abc import Collection, Iterator, Mapping, Sequence, Set
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxml.core.checks import concrete
from jaxml.core.columns import column_label
from jaxml.core.devices import with_auto_axes
from jaxml.core.frames import TIME_REMEDY, refuse_times, without_dictionaries
from jaxml.core.host_memory import copy_with_room, usable_in_place
from jaxml.core.labels import is_time
from jaxml.core.semantics import standard_promotion
from jaxml.core.sparse.table import SparseTable, dense_needed, is_sparse
from jaxml.core.types import PyTree, TableLike, VectorLike

C = TypeVar("C")

_SMALL_BYTES = 2**20
# NumPy's kinds of these convert to float all the same.
_NOT_NUMBERS = (str, np.datetime64, np.timedelta64)


class Data(NamedTuple):
    """A table, its targets (None if it has none) and its row weights, as NumPy or JAX arrays."""

    X: Array
    y: Array
    weights: Array


class Sizes(NamedTuple):
    """What a call's options are read against."""

    dtype: np.dtype
    columns: int


def as_numbers(name: str, value: PyTree) -> Array:
    """A JAX or NumPy array of real numbers, in the precision that it came in."""
    if isinstance(value, Array):
        array = with_auto_axes(value)
    elif isinstance(value, list | tuple) and _holds_tracer(value):
        array = jnp.asarray(value)
    else:
        array = _from_host(name, value)  # type: ignore[assignment]
    if array.dtype.kind in "mM":
        raise ValueError(f"{name} has dtype {array.dtype}, not real numbers. {TIME_REMEDY}")
    if array.dtype.kind == "c":
        raise ValueError(f"{name} has dtype {array.dtype}. Convert it to real numbers.")
    return array


def _holds_tracer(values: list | tuple) -> bool:
    return any(isinstance(value, jax.core.Tracer) for value in values)


def _from_host(name: str, value: PyTree) -> np.ndarray:
    refuse_unreadable(name, value)
    refuse_times(name, value)
    cells = _masked_as_nan(without_dictionaries(value))
    try:
        array = np.asarray(cells)
    except ValueError as error:
        raise ValueError(f"{name} is not rectangular: its rows differ in length.") from error
    if array.dtype.names:
        raise ValueError(f"{name} is a structured array. Pass pandas.DataFrame({name}).")
    if array.dtype.kind in "OUST":
        return _from_objects(name, np.asarray(cells, dtype=object), value)
    return array


def _masked_as_nan(value: PyTree) -> PyTree:
    if isinstance(value, list | tuple):
        has_mask = any(issubclass(kind, np.ma.MaskedArray) for kind in set(map(type, value)))
        return [_masked_as_nan(row) for row in value] if has_mask else value
    # Times and records cannot hold NaN, and are refused by their dtype.
    if not np.ma.isMaskedArray(value) or value.dtype.kind in "mM" or value.dtype.names:
        return value
    return np.ma.filled(value.astype(np.result_type(value.dtype, np.float32)), np.nan)


def refuse_sparse(name: str, value: object) -> None:
    """Refuse a sparse matrix of jaxml's, SciPy's or JAX's."""
    if is_sparse(value) and name == "X":
        raise dense_needed("this call")
    for method in ("toarray", "todense"):
        if hasattr(type(value), method):
            raise ValueError(
                f"{name} is sparse, but only X may be, in one of SciPy's formats. Convert it, or "
                f"pass {name}.{method}()."
            )


def refuse_unreadable(name: str, value: object) -> None:
    """Refuse at once what NumPy would misread, or would index a cell at a time."""
    refuse_sparse(name, value)
    kind = type(value)
    if isinstance(value, list | tuple) and value:
        refuse_unreadable(f"{name}[0]", value[0])
    if hasattr(kind, "__array__"):
        return
    if hasattr(kind, "collect"):
        raise ValueError(f"{name} is a lazy {kind.__name__}. Pass {name}.collect().")
    if isinstance(value, Mapping | Set | Iterator):
        raise ValueError(
            f"{name} is a {kind.__name__}, which is not an array. Pass a NumPy or JAX array, a "
            "list or a DataFrame."
        )


def _from_objects(name: str, cells: np.ndarray, source: object) -> np.ndarray:
    kinds = np.frompyfunc(type, 1, 1)(cells.ravel())
    for kind in dict.fromkeys(kinds):
        is_number = hasattr(kind, "__float__") and not issubclass(kind, _NOT_NUMBERS)
        if is_number or issubclass(kind, np.bool_):
            continue
        found = np.array([each is kind for each in kinds]).reshape(cells.shape)
        if cells.ndim and kind.__name__ in ("NoneType", "NAType"):
            cells = np.where(found, np.nan, cells)
            continue
        index = tuple(np.argwhere(found)[0]) if cells.ndim else ()
        place = f" in row {index[0]}" if index else ""
        if len(index) > 1:
            place += f", {column_label(source, index[1])}"
        remedy = "Convert it to one; jaxml.preprocessing.TableEncoder encodes text."
        if is_time(cells[index]):
            remedy = TIME_REMEDY
        raise ValueError(f"{name} is {cells[index]!r:.80}{place}, which is not a number. {remedy}")
    return cells.astype(np.float64)


def as_ids(name: str, value: TableLike, weights: VectorLike | None = None) -> Array:
    """Whole numbers as int32, never by way of float32.

    A value that is none becomes -1 if it is traced, or if its row may have no weight.
    """
    array = as_numbers(name, value)
    if array.dtype == np.int32:
        return array
    ids = ids_or_minus_one(array)
    if isinstance(ids, np.ndarray):
        given = concrete(array)
        lost = np.argwhere((ids == -1) & (given != -1))
        if len(lost) and weights is not None:
            known = concrete(as_numbers("weights", weights))
            weighted = [] if known is None else np.flatnonzero(known)
            lost = lost[np.isin(lost[:, 0], weighted)]
        if len(lost):
            index = tuple(lost[0])
            raise ValueError(
                f"{name} is {given[index]} in row {index[0]}: ids must be whole numbers below "
                "2**31. Renumber them, as np.unique(ids, return_inverse=True) does."
            )
    return ids


def ids_or_minus_one(array: Array) -> Array:
    """As int32, with -1 for what that cannot hold. Known values are converted on the host."""
    if array.dtype == np.int32:
        return array
    known = concrete(array)
    cells = array if known is None else known
    if not is_float(cells) and cells.dtype.itemsize < 4:
        return cells.astype(np.int32)
    library = np if isinstance(cells, np.ndarray) else jnp
    with np.errstate(invalid="ignore", over="ignore"), standard_promotion():
        ids = cells.astype(np.int32)
        survived = (ids.astype(cells.dtype) == cells) & (cells < 2.0**31)
    return library.where(survived, ids, np.int32(-1))


def is_float(array: Array) -> bool:
    """Whether an array holds floating-point numbers of any width."""
    return jnp.issubdtype(array.dtype, jnp.floating)


def float_dtype(*arrays: Array) -> np.dtype:
    """Float64 if x64 is on and any array is float64 or whole numbers; otherwise float32."""
    narrow = all(is_float(array) and array.dtype.itemsize < 8 for array in arrays)
    return np.dtype(np.float32 if narrow else jax.dtypes.canonicalize_dtype(np.float64))


def cast(array: Array | np.ndarray, dtype: DTypeLike) -> Array:
    """Convert without a warning: what overflows becomes infinite, which the checks name."""
    if array.dtype == dtype:
        return array  # type: ignore[return-value]
    with np.errstate(over="ignore"):
        return array.astype(dtype)  # type: ignore[return-value]


def staged(array: Array, dtype: DTypeLike) -> Array:
    """As ``cast``, but a large host array is copied just once, to where XLA can read it."""
    if not isinstance(array, np.ndarray) or array.nbytes <= _SMALL_BYTES:
        return cast(array, dtype)
    if array.dtype == dtype and usable_in_place(array):
        return array
    return copy_with_room(array, dtype)


def refuse_misshapen_table(X: Array | SparseTable, columns: int | None = None) -> None:
    """Refuse anything but a matrix, with this many columns if they are given."""
    if X.ndim != 2:
        raise ValueError(
            f"X must be a table of shape (rows, columns), not {X.shape}. Use X[:, None] for one "
            "column, X[None] for one row, or jax.vmap for several tables."
        )
    if columns is not None and X.shape[1] != columns:
        raise ValueError(f"X has {X.shape[1]} columns, but the parameters are for {columns}.")


def as_matrix(
    X: TableLike,
    like: Array | None = None,
    columns: int | None = None,
    dtype_of: Sequence[Array] = (),
) -> Array:
    """The table ``X``, wide enough in dtype for the parameters ``like`` and ``dtype_of``."""
    table = as_numbers("X", X)
    refuse_misshapen_table(table, columns)
    others = dtype_of if like is None else [like, *dtype_of]
    return staged(table, float_dtype(table, *others))


def with_targets(
    X: Array, y: VectorLike | None, weights: VectorLike | None, dtype: np.dtype
) -> Data:
    """A table that has been read, with one target (unless ``y`` is None) and weight a row."""
    rows = len(X)
    if 0 in X.shape:
        raise ValueError(f"X has shape {X.shape}: it needs at least one row and one column.")
    targets = None if y is None else staged(as_numbers("y", y), dtype)
    if targets is not None and targets.shape[:1] != (rows,):
        raise ValueError(f"y has shape {targets.shape}, but X has {rows} rows.")
    row_weights = np.ones(rows, dtype) if weights is None else as_numbers("weights", weights)
    if row_weights.shape != (rows,):
        raise ValueError(
            f"weights has shape {row_weights.shape}, not ({rows},). Give one weight for each row, "
            "or use jax.vmap for several sets."
        )
    return Data(X, targets, cast(row_weights, dtype))  # type: ignore[arg-type]


def as_data(
    X: TableLike,
    y: VectorLike | None,
    weights: VectorLike | None,
    like: Array | None = None,
    columns: int | None = None,
) -> Data:
    """A table with one target (unless ``y`` is None) and one weight for each row."""
    table = as_matrix(X, like, columns)
    return with_targets(table, y, weights, table.dtype)


def as_training_data(X: TableLike, y: VectorLike | None, weights: VectorLike | None) -> Data:
    """As ``as_data``, refusing a column whose variation would not survive in float32."""
    table = as_numbers("X", X)
    targets = None if y is None else as_numbers("y", y)
    data = as_data(table, targets, weights)
    for name, array, source in (("X", table, X), ("y", targets, y)):
        if isinstance(array, np.ndarray) and not np.can_cast(array.dtype, data.X.dtype):
            refuse_flattened(name, array, data, source)
    return data


def keeping_labels(data: Data, y: VectorLike | None) -> Data:
    """With targets given as whole numbers left so, since a user's code may index by them."""
    given = None if y is None else as_numbers("y", y)
    if given is None or given.dtype.kind not in "biu":
        return data
    if not isinstance(given, np.ndarray):
        return data._replace(y=given)
    if given.min() < -(2**31) or given.max() >= 2**31:
        return data
    return data._replace(y=given.astype(np.int32))


def refuse_flattened(
    name: str, array: np.ndarray, data: Data, source: object, places: np.ndarray | None = None
) -> None:
    """Refuse an ``array`` with a column whose variation would not survive in ``data``.

    ``places`` are those of its columns in ``source``, if it holds only some.
    """
    if data.X.dtype == np.float64:
        return
    table = array.reshape(len(array), -1)
    weights = concrete(data.weights)
    weighted = np.arange(len(table)) if weights is None else np.flatnonzero(weights)
    if not weighted.size:
        return
    with np.errstate(all="ignore"):
        # A few rows clear nearly every column; only the rest are read in full.
        sample = table[weighted[:: 1 + len(weighted) // 32]].astype(np.float64)
        cleared = np.ptp(sample, axis=0) >= 1e-3 * np.abs(sample).max(axis=0)
        for column in np.flatnonzero(~cleared):
            values = table[weighted, column].astype(np.float64)
            values = values[np.isfinite(values)]
            if not values.size:
                continue
            spread, size = values.std(), np.abs(values).max()
            rounding = (values - values.astype(np.float32)).std()
            # A spread at float64's own rounding is a constant, and has nothing to lose.
            varies = 0.01 * spread > 1e-16 * size
            if varies and rounding > 0.01 * spread:
                place = column if places is None else places[column]
                raise ValueError(
                    f"{name}, {column_label(source, int(place))}, varies by about {spread:.3g} "
                    f"around {values.mean():.6g}, which float32 cannot resolve. Subtract its mean "
                    "first, or pass float64 after jax.config.update('jax_enable_x64', True)."
                )


def as_option(name: str, value: PyTree, dtype: DTypeLike, columns: int | None = None) -> Array:
    """A traced option: one number or, if ``columns`` is given, one for each column."""
    array = as_numbers(name, value)
    if array.shape not in ((), (columns,)):
        wanted = "one number" + (f", or one for each of the {columns} columns" if columns else "")
        raise ValueError(
            f"{name} has shape {array.shape}: it must be {wanted}. "
            "To try several values, use jax.vmap or jaxml.sweep."
        )
    if isinstance(array, jax.core.Tracer):
        return jnp.asarray(array, dtype)
    return cast(np.asarray(array), dtype)


def as_count(name: str, value: PyTree, least: int) -> int:
    """A static whole number."""
    if isinstance(value, jax.core.Tracer):
        raise ValueError(f"{name} sets a shape, so it cannot be traced. Pass a Python int.")
    value = value.item() if getattr(value, "shape", None) == () else value
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def as_index(name: str, value: PyTree, count: int) -> int:
    """A place among ``count`` things."""
    if not isinstance(value, numbers.Integral) or not -count <= int(value) < count:
        raise ValueError(f"{name} must be a number from 0 to {count - 1}, not {value!r}.")
    return int(value)


def as_confidence(value: PyTree) -> float:
    """The level of an interval that is found on the host."""
    if not isinstance(value, numbers.Real) or not 0 < float(value) < 1:
        raise ValueError(f"confidence must lie between 0 and 1, such as 0.95, not {value!r}.")
    return float(value)


def as_choice(name: str, value: object, choices: Collection[C]) -> C:
    """A static option that picks code."""
    if isinstance(value, str | bool | np.bool_) and value in choices:
        return next(choice for choice in choices if choice == value)
    raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def as_flag(name: str, value: object) -> bool:
    """A static True or False."""
    return as_choice(name, value, (True, False))


def as_key(key: PyTree) -> Array:
    """One typed random key, from either of JAX's two kinds."""
    dtype = getattr(key, "dtype", None)
    if dtype is not None and jnp.issubdtype(dtype, jax.dtypes.prng_key) and key.shape == ():
        return key
    if dtype == np.uint32 and key.shape == (2,):
        return jax.random.wrap_key_data(key)
    raise ValueError(
        f"key must be one random key, such as jax.random.key(0), not {key!r}. "
        "For several keys, use jax.vmap."
    )


def refuse_stacked(single: bool, **leaves: Array) -> None:
    """Refuse parameters whose shapes are not those of a single model."""
    if not single:
        shapes = " and ".join(f"{name} of shape {leaf.shape}" for name, leaf in leaves.items())
        raise ValueError(
            f"params has {shapes}, which is not one model. If these are stacked fits, call this "
            "under jax.vmap, or pick one with fits[i]."
        )
