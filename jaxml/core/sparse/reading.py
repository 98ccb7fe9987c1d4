"""From SciPy's formats to a ``SparseTable``, on the host. The user's matrix is left alone."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from jax import Array

from jaxml.core.inputs import (
    Data,
    as_matrix,
    as_numbers,
    cast,
    float_dtype,
    refuse_flattened,
    refuse_misshapen_table,
    with_targets,
)
from jaxml.core.programs import is_traced
from jaxml.core.sparse.layout import laid_out
from jaxml.core.sparse.table import SparseTable, is_sparse
from jaxml.core.types import PyTree, VectorLike

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_LIMITS = {"rows": 2**27, "columns": 2**24, "stored entries": 2**27}


def sparse(X: PyTree) -> SparseTable:
    """A SciPy sparse matrix of shape ``(n, d)`` as a pytree, to pass through ``jit`` or ``vmap``.

    A plain call takes SciPy's own, but this saves laying the entries out for each.

    >>> import jax, scipy.sparse
    >>> X = sparse(scipy.sparse.csr_array([[0, 2], [3, 0]]))
    >>> print(jax.jit(lambda X, coef: X @ coef)(X, np.array([1.0, 10.0])))
    [20.  3.]
    """
    if isinstance(X, SparseTable):
        return X
    if not is_sparse(X):
        raise ValueError(
            f"X must be one of SciPy's sparse matrices, not {type(X).__name__}. "
            "scipy.sparse.csr_array(X) makes one."
        )
    return laid_out(_as_csr(X))


def as_sparse(X: PyTree, columns: int | None = None, dtype_of: Sequence[Array] = ()) -> PyTree:
    """As ``inputs.as_matrix``."""
    table: PyTree = sparse(X)
    refuse_misshapen_table(table, columns)
    if table.by_row.lines.ndim != 1:
        raise ValueError("X is a stack of sparse tables. Call this under jax.vmap.")
    return cast(table, float_dtype(table, *dtype_of))


def as_sparse_training_data(X: PyTree, y: VectorLike | None, weights: VectorLike | None) -> Data:
    """As ``inputs.as_training_data``."""
    given = sparse(X)
    table = as_sparse(given)
    targets = None if y is None else as_numbers("y", y)
    data = with_targets(table, targets, weights, table.dtype)
    was_rounded = given.dtype != table.dtype and isinstance(given.by_row.values, np.ndarray)
    # Only a full column can be nearly constant.
    if was_rounded and given.is_full.any():
        full = np.flatnonzero(given.is_full)
        refuse_flattened("X", given.to_scipy()[:, full].toarray(), data, None, full)
    if isinstance(targets, np.ndarray) and not np.can_cast(targets.dtype, table.dtype):
        refuse_flattened("y", targets, data, y)
    return data


def in_format_of(X: object, result: PyTree) -> PyTree:
    """A table that was made of one of SciPy's goes back as SciPy's, unless it is traced."""
    if isinstance(result, SparseTable) and not isinstance(X, SparseTable) and not is_traced(result):
        return result.to_scipy()
    return result


def as_table(X: PyTree) -> PyTree:
    """``inputs.as_matrix``, for a table that may be sparse."""
    return as_sparse(X) if is_sparse(X) else as_matrix(X)


def on_host(table: PyTree) -> np.ndarray | csr_array:
    """As NumPy's or as SciPy's."""
    return table.to_scipy() if isinstance(table, SparseTable) else np.asarray(table)


def take_rows(table: PyTree, rows: np.ndarray) -> PyTree:
    """``table[rows]`` on the host, for a dense table or a sparse one."""
    if isinstance(table, SparseTable):
        return sparse(table.to_scipy()[rows])
    return np.asarray(table)[rows]


def _as_csr(X: PyTree) -> csr_array:
    """A copy with float values, in which each row's entries are sorted and distinct."""
    from scipy.sparse import csr_array  # It is slow to import.

    refuse_misshapen_table(X)
    for (what, limit), count in zip(_LIMITS.items(), (*X.shape, X.nnz), strict=True):
        if count > limit:
            raise ValueError(f"X has {count:,} {what}; the limit for a sparse table is {limit:,}.")
    if X.dtype.kind not in "biuf":
        raise ValueError(f"X has dtype {X.dtype}. Convert it to real numbers.")
    matrix = csr_array(X, copy=True)
    matrix.check_format()
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    matrix.data = matrix.data.astype(np.float32 if X.dtype == np.float32 else np.float64)
    return matrix
