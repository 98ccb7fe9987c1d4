"""From cases as users hold them to pytrees of arrays."""

import dataclasses
from collections.abc import Iterator

import jax
import numpy as np
from jax import Array
from jax.tree_util import KeyPath, keystr

from jaxml.core import checks
from jaxml.core.cells import Layout, Numbers
from jaxml.core.checks import Check
from jaxml.core.inputs import (
    Data,
    Sizes,
    as_numbers,
    cast,
    float_dtype,
    is_float,
    refuse_flattened,
)
from jaxml.core.padding import count_rows
from jaxml.core.pairs import width_of
from jaxml.core.types import PyTree, VectorLike


@dataclasses.dataclass(frozen=True)
class Cases(Numbers):
    """Any pytree of arrays with a row for each case. A field keeps its dtype, and may have gaps."""

    @property
    def takes_gaps(self) -> bool:
        return True

    def training_data(self, X: PyTree, y: PyTree, weights: VectorLike | None) -> Data:
        cases = _as_cases("X", X)
        return _with_solutions(cases, y, weights, _similarity_dtype(cases))

    def new_rows(self, X: PyTree, layout: Layout, floats: list[Array]) -> PyTree:
        return _as_cases("X", X)

    def scored_data(self, rows: PyTree, y: PyTree, weights: VectorLike | None) -> Data:
        # The case base decides the precision, so the weights lose none here.
        return _with_solutions(rows, y, weights, jax.dtypes.canonicalize_dtype(np.float64))

    def sizes(self, rows: PyTree, floats: list[Array]) -> Sizes:
        return Sizes(float_dtype(*floats), width_of(rows))

    def in_dtype(self, params: PyTree, dtype: np.dtype) -> PyTree:
        return params

    def target_checks(self, y: PyTree, weights: Array) -> list[Check]:
        fields = jax.tree.leaves_with_path(y)
        floats = [("y" + keystr(path), field) for path, field in fields if is_float(field)]
        return [checks.usable_rows(name, field, weights) for name, field in floats]

    def checks(self, rows: PyTree, weights: Array | None, layout: Layout) -> list[Check]:
        return []


def by_field(table: PyTree) -> PyTree:
    """A DataFrame as a dict of its columns. Anything else stays as it is."""
    kind = type(table)
    is_lazy = hasattr(kind, "collect")
    if is_lazy or not hasattr(table, "columns"):
        return table
    # An Arrow table's ``columns`` are the arrays themselves.
    names = table.column_names if hasattr(kind, "column_names") else table.columns
    return {name: table[name] for name in names}


def refuse_unlike(name: str, given: PyTree, known: PyTree) -> None:
    """Refuse rows whose fields are not those of the case base."""
    found = _row_shapes(given)
    wanted = _row_shapes(known)
    if found != wanted:
        raise ValueError(f"a row of {name} has the shapes {found}, but the cases have {wanted}.")


def _row_shapes(cases: PyTree) -> PyTree:
    return jax.tree.map(lambda field: field.shape[1:], cases)


def _as_cases(name: str, cases: PyTree) -> PyTree:
    """A pytree of arrays with the same rows."""

    def as_field(path: KeyPath, values: VectorLike) -> Array:
        return _as_field(name + keystr(path), values)

    def is_field(node: object) -> bool:
        # An iterator or a sparse JAX matrix is kept whole, to be refused by name.
        return isinstance(node, list | Iterator) or hasattr(type(node), "todense")

    cases = jax.tree.map_with_path(as_field, cases, is_leaf=is_field)
    counts = {len(field) for field in jax.tree.leaves(cases)}
    if len(counts) != 1:
        raise ValueError(f"the fields of {name} must have as many rows, not {sorted(counts)}.")
    return cases


def _as_field(name: str, values: VectorLike) -> Array:
    """An array in a dtype that JAX has, unless that would lose something."""
    field = as_numbers(name, values)
    if not field.ndim or not len(field):
        raise ValueError(f"{name} needs a row for each case, and at least one row.")
    narrow = cast(field, jax.dtypes.canonicalize_dtype(field.dtype))
    if narrow.dtype == field.dtype:
        return field
    if is_float(field):
        unweighted = Data(narrow, None, np.ones(len(field)))  # type: ignore[arg-type]
        refuse_flattened(name, np.asarray(field), unweighted, None)
    elif np.any(narrow != field):
        raise ValueError(f"{name} does not fit in 32 bits. Renumber it, or turn on x64.")
    return narrow


def _similarity_dtype(cases: PyTree) -> np.dtype:
    """Categories do not make it float64."""
    fields = jax.tree.leaves(cases)
    floats = [field for field in fields if field.dtype.kind == "f"]
    return float_dtype(*(floats or fields))


def _with_solutions(cases: PyTree, y: PyTree, weights: VectorLike | None, dtype: np.dtype) -> Data:
    """Each case with its solution and its weight."""
    n = count_rows(cases)
    solutions = _as_cases("y", by_field(y))
    if count_rows(solutions) != n:
        raise ValueError(f"y has shape {jax.tree.map(np.shape, solutions)}, but X has {n} rows.")
    row_weights = np.ones(n) if weights is None else as_numbers("weights", weights)
    if row_weights.shape != (n,):
        raise ValueError(f"weights has shape {row_weights.shape}, not ({n},).")
    return Data(cases, solutions, cast(row_weights, dtype))
