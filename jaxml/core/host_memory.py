"""Host arrays laid out so that XLA, and padding, need not copy them again."""

import math
import weakref

import numpy as np
from jax import Array
from jax.typing import DTypeLike

# XLA on a CPU reads memory in place if it starts on such a boundary. Its own copies are slow.
_ALIGNMENT = 64

# The very arrays that ``copy_with_room`` made, by id. A slice of one has no room of its own.
_WITH_ROOM: weakref.WeakValueDictionary[int, np.ndarray] = weakref.WeakValueDictionary()


def aligned(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Blank memory that XLA on a CPU uses in place."""
    memory = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + _ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, memory, offset=-memory.ctypes.data % _ALIGNMENT)


def usable_in_place(array: Array | np.ndarray) -> bool:
    """Whether XLA can read an array without copying it."""
    if not isinstance(array, np.ndarray):
        return True
    return array.flags.c_contiguous and array.ctypes.data % _ALIGNMENT == 0


def copy_with_room(array: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    """An aligned copy, with untouched memory after it for the rows that padding may add."""
    rows = len(array)
    copy = aligned((_most_rows(rows), *array.shape[1:]), dtype)[:rows]
    with np.errstate(over="ignore"):
        copy[...] = array
    _WITH_ROOM[id(copy)] = copy
    return copy


def has_room(array: Array | np.ndarray) -> bool:
    """Whether ``copy_with_room`` made this array."""
    return _WITH_ROOM.get(id(array)) is array


def lengthened(array: np.ndarray, rows: int) -> np.ndarray:
    """The array followed by blank rows, up to ``rows`` in all."""
    shape = (rows, *array.shape[1:])
    if has_room(array) and rows <= _most_rows(len(array)):
        return np.lib.stride_tricks.as_strided(array, shape, array.strides)
    longer = aligned(shape, array.dtype)
    longer[: len(array)] = array
    return longer


def _most_rows(rows: int) -> int:
    return rows + rows // 8 + 1
