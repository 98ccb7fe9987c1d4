"""Feature scaling: ``(x - origin) / size``, for each numeric column.

>>> from jaxml.preprocessing import scale
>>> print(scale.transform(scale.fit([[1], [3]]).params, [[1], [4]]).ravel())
[-1.  2.]
"""

import dataclasses

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxml.core import checks, door
from jaxml.core.cells import Categories, Layout
from jaxml.core.columns import Features
from jaxml.core.containers import STATIC, ColumnTable, Learned, container
from jaxml.core.fit import Fit
from jaxml.core.inputs import Data, refuse_stacked
from jaxml.core.linalg import or_one
from jaxml.core.options import CategoryCounts, Choice, Number
from jaxml.core.sparse.table import dense_needed, is_sparse, map_entries
from jaxml.core.spec import Options, Spec, Target
from jaxml.core.types import Counts, PyTree, ScalarLike, TableLike, VectorLike
from jaxml.preprocessing._columns import extent, moments
from jaxml.preprocessing._transformer import as_fit, cleaned

__all__ = ["STATIC_OPTIONS", "Params", "fit", "inverse_transform", "transform"]

_STAYS_SPARSE = "centring would make a sparse table dense. Fit scale with origin='zero'"


@container("scale.Params")
@dataclasses.dataclass(frozen=True)
class Params(Learned):
    """``origin`` and ``size`` have the shape ``(d,)``. A constant column's size is 1."""

    origin: Array
    size: Array
    n_categories: Counts = dataclasses.field(metadata=STATIC)

    def by_column(self) -> ColumnTable:
        """Each column's origin and size."""
        values = np.column_stack([self.origin, self.size])
        return ColumnTable(self.column_names, ["origin", "size"], values)

    def transformed(self, features: Features | None) -> Features | None:
        """Each column keeps its name."""
        return features


def fit(
    X: TableLike,
    *,
    weights: VectorLike | None = None,
    by: str = "std",
    origin: str = "mean",
    ddof: ScalarLike = 0.0,
    n_categories: VectorLike = 0,
) -> Fit[Params]:
    """Measure each column. The defaults standardise; ``by="range"`` is mean normalisation.

    Args:
        X, weights: Shapes ``(n, d)`` and ``(n,)``.
        by: The size: ``"std"``, ``"range"`` or ``"one"``.
        origin: ``"mean"``, ``"min"`` or ``"zero"``. A sparse ``X`` needs the last.
        ddof: The variance's divisor is the sum of the weights, less this.
        n_categories: For each column, 0 if it is numeric. The others are left as they are.
    """
    return door.run_fit(
        SPEC, X, None, weights, by=by, origin=origin, ddof=ddof, n_categories=n_categories
    )


def transform(params: Params | Fit[Params], X: TableLike) -> Array:
    """The scaled table, shape ``(n, d)``."""
    return door.run_predict(SPEC, _transform, params, X)


def inverse_transform(params: Params | Fit[Params], X: TableLike) -> Array:
    """The table in its first units, shape ``(n, d)``."""
    return door.run_predict(SPEC, _inverse_transform, params, X)


def _solve(
    data: Data, valid: Array, by: str, origin: str, ddof: Array, n_categories: Counts | None
) -> Fit[Params]:
    X, weights = cleaned(data)
    n_categories = n_categories or (0,) * X.shape[1]
    weight, mean, variance = moments(X, weights)
    low, high = extent(X, weights)
    deviation = jnp.sqrt(or_one(variance * weight / or_one(weight - ddof)))
    sizes = {"std": deviation, "range": or_one(high - low), "one": jnp.ones_like(low)}
    origins = {"mean": mean, "min": low, "zero": jnp.zeros_like(low)}

    numeric = np.equal(n_categories, 0)
    params = Params(
        origin=jnp.where(numeric, origins[origin], 0),
        size=jnp.where(numeric, sizes[by], 1),
        n_categories=n_categories,
    )
    return as_fit(params, data, valid)


def _transform(params: Params, X: Array) -> Array:
    def scaled(cells: Array, origin: Array, size: Array) -> Array:
        missing = jnp.isnan(cells)
        # Dividing a NaN would spoil the derivative in the size.
        filled = jnp.where(missing, 0, cells)
        return jnp.where(missing, jnp.nan, (filled - origin) / size)

    return map_entries(scaled, X, _origin_and_size(params, X))


def _inverse_transform(params: Params, X: Array) -> Array:
    def unscaled(cells: Array, origin: Array, size: Array) -> Array:
        return cells * size + origin

    return map_entries(unscaled, X, _origin_and_size(params, X))


def _origin_and_size(params: Params, X: Array) -> list[Array]:
    """Under jit, an origin that a sparse table cannot take gives NaN in the place of an error."""
    if not is_sparse(X):
        return [params.origin, params.size]
    return [jnp.where(params.origin == 0, params.origin, jnp.nan), params.size]


def _plan(data: Data, **options: PyTree) -> Options:
    if not is_sparse(data.X):
        return options
    if options["origin"] != "zero":
        raise ValueError(f"origin is {options['origin']!r}: {_STAYS_SPARSE}.")
    if any(options["n_categories"]):
        raise dense_needed("scale with n_categories")
    # Each count is a leaf of the call, and a million of those take seconds.
    return options | {"n_categories": None}


def _row_checks(params: Params, X: Array, weights: Array | None) -> list[checks.Check]:
    if not is_sparse(X):
        return []
    return [checks.Check("origin", params.origin, params.origin == 0, _STAYS_SPARSE, "column")]


def _layout(params: Params) -> Layout:
    refuse_stacked(params.origin.ndim == 1, origin=params.origin)
    counts = params.n_categories
    dense_only = "scale with n_categories" if any(counts) else ""
    return Layout(len(counts), n_categories=counts, dense_only=dense_only)


SPEC = Spec(
    name="scale",
    cells=Categories(),
    takes_sparse=True,
    target=Target.NONE,
    options={
        "by": Choice(("std", "range", "one")),
        "origin": Choice(("mean", "min", "zero")),
        "ddof": Number(),
        "n_categories": CategoryCounts(),
    },
    solve=_solve,
    layout=_layout,
    plan=_plan,
    row_checks=_row_checks,
)
STATIC_OPTIONS = SPEC.static_options
