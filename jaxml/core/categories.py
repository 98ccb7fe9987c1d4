"""Tables with categories as whole numbers, and NaN for a missing cell."""

from collections.abc import Iterable

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxml.core import checks
from jaxml.core.inputs import as_count
from jaxml.core.types import Counts, VectorLike

MOST_CATEGORIES = 2**16


def as_categories(n_categories: VectorLike, columns: int, numeric: bool) -> Counts:
    """A static count for each column. If ``numeric`` columns are allowed, theirs is 0."""
    is_listed = isinstance(n_categories, list | tuple) or getattr(n_categories, "ndim", 0) > 0
    if is_listed and isinstance(n_categories, Iterable):
        counts = tuple(as_count("n_categories", count, 0) for count in n_categories)
    else:
        counts = (as_count("n_categories", n_categories, 0),) * columns
    if len(counts) != columns:
        raise ValueError(f"n_categories has {len(counts)} counts, but X has {columns} columns.")
    if 0 in counts and not numeric:
        raise ValueError(
            f"n_categories is 0 for column {counts.index(0)}, but this model takes no numeric "
            "column. Cut it into intervals, or leave it out."
        )
    if max(counts) > MOST_CATEGORIES:
        raise ValueError(
            f"n_categories is {max(counts):,}; the limit is {MOST_CATEGORIES:,}. Merge rare ones."
        )
    return counts


def columns_of(counts: Counts) -> tuple[np.ndarray, np.ndarray]:
    """The places of the numeric columns, and of the categorical ones."""
    return np.flatnonzero(np.equal(counts, 0)), np.flatnonzero(counts)


def category_columns(counts: Counts) -> np.ndarray:
    """With all columns' categories listed end to end, the column of each."""
    return np.repeat(np.arange(len(counts), dtype=np.int32), counts)


def category_codes(counts: Counts) -> np.ndarray:
    """In that list, the code of each within its column."""
    return np.concatenate([np.arange(count, dtype=np.int32) for count in counts])


def first_categories(counts: Counts) -> np.ndarray:
    """In that list, the place of each column's first."""
    return np.cumsum([0, *counts[:-1]], dtype=np.int32)


def take_columns(X: Array, places: np.ndarray) -> Array:
    """``X[:, places]``, with no copy if that is all of them."""
    if len(places) == X.shape[1]:
        return X
    return jnp.asarray(X).at[:, places].get(unique_indices=True)


def is_category(X: Array, counts: Counts | ArrayLike) -> Array:
    """Which cells are whole numbers below their column's count."""
    return (X >= 0) & (jnp.asarray(counts, X.dtype) > X) & (jnp.floor(X) == X)


def cell_checks(
    X: Array, counts: Counts, weights: Array | None = None, gaps: bool = True
) -> list[checks.Check]:
    """In each row that has weight, each cell suits its column or, with ``gaps``, is NaN."""

    def is_good(cells: Array) -> Array:
        good = checks.usable(cells)
        if any(counts):
            is_numeric = np.equal(counts, 0)
            good = jnp.where(is_numeric, good, is_category(cells, counts))
        return good | jnp.isnan(cells) if gaps else good

    return [checks.every_cell("X", X, is_good, weights, _remedy(X.dtype, counts, gaps))]


def _remedy(dtype: np.dtype, counts: Counts, gaps: bool) -> str:
    allowed = []
    if 0 in counts:
        allowed.append(f"finite and at most {checks.largest_value(dtype):g} in size")
    if any(counts):
        allowed.append("whole numbers from 0 to one less than a column's n_categories")
    if gaps:
        allowed.append("NaN if missing")

    sentences = ["values must be " + ", or ".join(allowed)]
    if not gaps:
        sentences.append("Fill in any that is missing")
    if any(counts):
        sentences.append("jaxml.preprocessing.TableEncoder encodes text")
    return ". ".join(sentences)
