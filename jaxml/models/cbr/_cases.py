"""From cases as users hold them to pytrees of arrays."""

from typing import Any

import jax
import numpy as np

from jaxml.core.inputs import Data, as_numbers, cast, float_dtype, refuse_flattened
from jaxml.core.padding import count_rows


def as_cases(name: str, cases: Any) -> Any:
    """A pytree of arrays with the same rows. A DataFrame becomes a dict of its columns."""
    if hasattr(cases, "columns"):
        cases = {column: cases[column] for column in cases.columns}

    def field(path: Any, values: Any) -> Any:
        place = name + jax.tree_util.keystr(path)
        array = as_numbers(place, values)
        if not array.ndim or not len(array):
            raise ValueError(f"{place} needs a row for each case, and at least one row.")
        narrow = jax.dtypes.canonicalize_dtype(array.dtype)
        if narrow == array.dtype:
            return array
        if array.dtype.kind == "f":
            refuse_flattened(
                place, array, Data(cast(array, narrow), None, np.ones(len(array))), None
            )
        elif np.any(array.astype(narrow) != array):
            raise ValueError(f"{place} does not fit in 32 bits. Renumber it, or turn on x64.")
        return cast(array, narrow)

    cases = jax.tree.map_with_path(field, cases, is_leaf=lambda x: isinstance(x, list))
    if len(counts := {len(leaf) for leaf in jax.tree.leaves(cases)}) != 1:
        raise ValueError(f"the fields of {name} must have as many rows, not {sorted(counts)}.")
    return cases


def float_dtype_of(cases: Any) -> np.dtype:
    """The precision of similarities. Categories do not make it float64."""
    floats = [leaf for leaf in jax.tree.leaves(cases) if leaf.dtype.kind == "f"]
    return float_dtype(*floats or jax.tree.leaves(cases))


def as_weights(weights: Any, cases: Any, solutions: Any, dtype: np.dtype) -> Any:
    """A weight for each case, each of which must have a solution."""
    n = count_rows(cases)
    if count_rows(solutions) != n:
        raise ValueError(f"y has shape {jax.tree.map(np.shape, solutions)}, but X has {n} rows.")
    weights = np.ones(n) if weights is None else as_numbers("weights", weights)
    if weights.shape != (n,):
        raise ValueError(f"weights has shape {weights.shape}, not ({n},).")
    return cast(weights, dtype)


def refuse_unlike(name: str, given: Any, known: Any) -> None:
    """Refuse rows whose fields are not those of the case base."""
    found, wanted = (jax.tree.map(lambda x: x.shape[1:], tree) for tree in (given, known))
    if found != wanted:
        raise ValueError(f"a row of {name} has the shapes {found}, but the cases have {wanted}.")
