"""From data as users hold it to float arrays of the right shape.

Host data stays in NumPy until the compiled call, and every spelling of a number gets the same
dtype, so nothing here compiles. Shapes are checked here; values in ``checks``.
"""

import math
import numbers
from collections.abc import Collection
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxml.core.checks import column_label, concrete
from jaxml.core.devices import with_auto_axes


class Data(NamedTuple):
    """A table, its targets if it has any, and its row weights, as NumPy or JAX arrays."""

    X: Any
    y: Any
    weights: Any


def as_numbers(name: str, value: Any) -> Any:
    """A JAX or NumPy array of real numbers, in the precision that it came in."""
    if isinstance(value, list | tuple) and _holds_tracer(value):
        value = jnp.asarray(value)
    if hasattr(value, "toarray"):
        raise ValueError(f"{name} is sparse, which is not supported. Pass {name}.toarray().")
    if np.ma.isMaskedArray(value):
        value = np.ma.filled(value.astype(np.result_type(value.dtype, np.float32)), np.nan)
    try:
        array = with_auto_axes(value) if isinstance(value, Array) else np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} is not rectangular: its rows differ in length.") from error
    if array.dtype.kind in "OUST" and isinstance(array, np.ndarray):
        return _from_objects(name, np.asarray(value, dtype=object), value)
    if array.dtype.kind in "cmM":
        raise ValueError(f"{name} has dtype {array.dtype}. Convert it to real numbers.")
    return array


def _holds_tracer(values: list | tuple) -> bool:
    return any(isinstance(value, jax.core.Tracer) for value in values)


def _from_objects(name: str, cells: np.ndarray, source: Any) -> np.ndarray:
    kinds = np.frompyfunc(type, 1, 1)(cells.ravel())
    for kind in dict.fromkeys(kinds):
        if issubclass(kind, np.bool_) or (hasattr(kind, "__float__") and not issubclass(kind, str)):
            continue
        found = np.array([each is kind for each in kinds]).reshape(cells.shape)
        if cells.ndim and kind.__name__ in ("NoneType", "NAType"):
            cells = np.where(found, np.nan, cells)
            continue
        index = tuple(np.argwhere(found)[0]) if cells.ndim else ()
        place = f" in row {index[0]}" if index else ""
        place += f", {column_label(source, index[1])}" if len(index) > 1 else ""
        raise ValueError(
            f"{name} is {cells[index]!r}{place}, which is not a number. Convert it to one; "
            "jaxml.preprocessing.TableEncoder encodes text."
        )
    return cells.astype(np.float64)


def float_dtype(*arrays: Any) -> np.dtype:
    """Float64 if x64 is on and any array is float64 or whole numbers; otherwise float32."""
    narrow = all(jnp.issubdtype(a.dtype, jnp.floating) and a.dtype.itemsize < 8 for a in arrays)
    return np.dtype(np.float32 if narrow else jax.dtypes.canonicalize_dtype(np.float64))


def cast(array: Any, dtype: np.dtype) -> Array:
    """Convert without a warning: what overflows becomes infinite, which the checks name."""
    with np.errstate(over="ignore"):
        if isinstance(array, np.ndarray) and array.nbytes > 2**20:
            return _in_place_for_xla(array, dtype)
        return array if array.dtype == dtype else array.astype(dtype)


def aligned(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Blank memory on a 64-byte boundary, which XLA on a CPU uses in place. Its copies are slow."""
    memory = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + 64, np.uint8)
    return np.ndarray(shape, dtype, memory, offset=-memory.ctypes.data % 64)


def _in_place_for_xla(array: np.ndarray, dtype: np.dtype) -> Any:
    if array.dtype == dtype and array.flags.c_contiguous and array.ctypes.data % 64 == 0:
        return array
    copy = aligned(array.shape, dtype)
    copy[...] = array
    return copy


def as_matrix(X: Any, like: Array | None = None, columns: int | None = None) -> Array:
    """The table ``X``, wide enough in dtype for the parameters ``like``."""
    X = as_numbers("X", X)
    if X.ndim != 2:
        raise ValueError(
            f"X must be a table of shape (rows, columns), not {X.shape}. Use X[:, None] for one "
            "column, X[None] for one row, or jax.vmap for several tables."
        )
    if columns is not None and X.shape[1] != columns:
        raise ValueError(f"X has {X.shape[1]} columns, but the parameters are for {columns}.")
    return cast(X, float_dtype(X) if like is None else float_dtype(X, like))


def as_data(
    X: Any, y: Any, weights: Any, like: Array | None = None, columns: int | None = None
) -> Data:
    """A table with one target (unless ``y`` is None) and one weight for each row."""
    X = as_matrix(X, like, columns)
    rows = len(X)
    if X.size == 0:
        raise ValueError(f"X has shape {X.shape}: it needs at least one row and one column.")
    if y is not None:
        y = cast(as_numbers("y", y), X.dtype)
        if y.shape[:1] != (rows,):
            raise ValueError(f"y has shape {y.shape}, but X has {rows} rows.")
    weights = np.ones(rows, X.dtype) if weights is None else as_numbers("weights", weights)
    if weights.shape != (rows,):
        raise ValueError(
            f"weights has shape {weights.shape}, not ({rows},). Give one weight for each row, "
            "or use jax.vmap for several sets."
        )
    return Data(X, y, cast(weights, X.dtype))


def as_training_data(X: Any, y: Any, weights: Any) -> Data:
    """As ``as_data``, refusing a column whose variation would not survive in float32."""
    X_numbers, y_numbers = as_numbers("X", X), None if y is None else as_numbers("y", y)
    data = as_data(X_numbers, y_numbers, weights)
    for name, array, source in (("X", X_numbers, X), ("y", y_numbers, y)):
        if isinstance(array, np.ndarray) and not np.can_cast(array.dtype, data.X.dtype):
            refuse_flattened(name, array, data, source)
    return data


def keeping_labels(data: Data, y: Any) -> Data:
    """With targets given as whole numbers left so, since a user's code may index by them."""
    given = None if y is None else as_numbers("y", y)
    if given is None or given.dtype.kind not in "biu":
        return data
    if isinstance(given, np.ndarray) and (given.min() < -(2**31) or given.max() >= 2**31):
        return data
    return data._replace(y=given.astype(np.int32) if isinstance(given, np.ndarray) else given)


def refuse_flattened(name: str, array: np.ndarray, data: Data, source: Any) -> None:
    """Refuse an ``array`` with a column whose variation would not survive in ``data``."""
    if data.X.dtype == np.float64:
        return
    table, weights = array.reshape(len(array), -1), concrete(data.weights)
    live = np.arange(len(table)) if weights is None else np.flatnonzero(weights)
    if not live.size:
        return
    with np.errstate(all="ignore"):
        # A few rows clear nearly every column; only the rest are read in full.
        sample = table[live[:: 1 + len(live) // 32]].astype(np.float64)
        cleared = np.ptp(sample, axis=0) >= 1e-3 * np.abs(sample).max(axis=0)
        for column in np.flatnonzero(~cleared):
            values = table[live, column].astype(np.float64)
            values = values[np.isfinite(values)]
            if not values.size:
                continue
            spread, size = values.std(), np.abs(values).max()
            rounding = (values - values.astype(np.float32)).std()
            # A spread at float64's own rounding is a constant, and has nothing to lose.
            if rounding > 0.01 * spread > 1e-16 * size:
                raise ValueError(
                    f"{name}, {column_label(source, int(column))}, varies by about {spread:.3g} "
                    f"around {values.mean():.6g}, which float32 cannot resolve. Subtract its mean "
                    "first, or pass float64 after jax.config.update('jax_enable_x64', True)."
                )


def as_option(name: str, value: Any, dtype: Any, columns: int | None = None) -> Array:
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


def as_count(name: str, value: Any, least: int) -> int:
    """A static whole number."""
    if isinstance(value, jax.core.Tracer):
        raise ValueError(f"{name} sets a shape, so it cannot be traced. Pass a Python int.")
    value = value.item() if getattr(value, "shape", None) == () else value
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def as_choice(name: str, value: Any, choices: Collection[Any]) -> Any:
    """A static option that picks code."""
    if isinstance(value, str | bool | np.bool_) and value in choices:
        return next(choice for choice in choices if choice == value)
    raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def as_flag(name: str, value: Any) -> bool:
    """A static True or False."""
    return as_choice(name, value, (True, False))


def as_key(key: Any) -> Array:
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
            "under jax.vmap, or pick one with jax.tree.map(lambda leaf: leaf[i], params)."
        )
