"""Word counts weighed by how rare each word is, as in scikit-learn's ``TfidfTransformer``.

A count is multiplied by ``idf = 1 + log((m + 1) / (documents + 1))``, where ``documents`` is the
weight of the rows that hold the word and ``m`` that of all. Each row is then scaled to length 1.

>>> from jaxml.preprocessing import tfidf
>>> counts = [[1, 1], [1, 0]]
>>> print(tfidf.transform(tfidf.fit(counts), counts).round(2)[0])
[0.58 0.81]
"""

import dataclasses

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxml.core import checks, door
from jaxml.core.cells import Layout
from jaxml.core.columns import Features
from jaxml.core.containers import STATIC, ColumnTable, Learned, container
from jaxml.core.fit import Fit
from jaxml.core.inputs import Data, refuse_stacked
from jaxml.core.linalg import matmul, or_one
from jaxml.core.options import Choice, Flag
from jaxml.core.reading import good_rows
from jaxml.core.rows import Rows
from jaxml.core.sparse.table import map_entries
from jaxml.core.spec import Spec, Target
from jaxml.core.types import TableLike, VectorLike
from jaxml.preprocessing._transformer import as_fit

__all__ = ["STATIC_OPTIONS", "Params", "fit", "transform"]


@container("tfidf.Params")
@dataclasses.dataclass(frozen=True)
class Params(Learned):
    """``idf`` has the shape ``(d,)``. The others are static, as they were given to :func:`fit`."""

    idf: Array
    norm: str | None = dataclasses.field(default="l2", metadata=STATIC)
    sublinear: bool = dataclasses.field(default=False, metadata=STATIC)

    def by_column(self) -> ColumnTable:
        """Each word's ``idf``."""
        return ColumnTable(self.column_names, ["idf"], np.asarray(self.idf)[:, None])

    def transformed(self, features: Features | None) -> Features | None:
        """Each column keeps its name."""
        return features


def fit(
    X: TableLike,
    *,
    weights: VectorLike | None = None,
    norm: str | None = "l2",
    sublinear: bool = False,
    smooth: bool = True,
) -> Fit[Params]:
    """Count the rows that hold each word.

    Args:
        X, weights: Shapes ``(n, d)`` and ``(n,)``. ``X`` may be sparse, and hashed counts may be
            negative.
        norm: How a row's length is measured: ``"l2"`` or ``"l1"``. With None it is not scaled.
        sublinear: Whether to replace each count's size, unless it is 0, by ``1 + log(size)``.
        smooth: If False, neither 1 is added inside the logarithm, and a word that no row holds
            gets an ``idf`` of 0.
    """
    return door.run_fit(SPEC, X, None, weights, norm=norm, sublinear=sublinear, smooth=smooth)


def transform(params: Params | Fit[Params], X: TableLike) -> Array:
    """The weighed counts, shape ``(n, d)``: sparse if ``X`` is. An empty row stays empty."""
    return door.run_predict(SPEC, _transform, params, X)


def _solve(data: Data, valid: Array, norm: str | None, sublinear: bool, smooth: bool) -> Fit:
    rows = Rows.of(data)
    shares = rows.mean(lambda x, _, w: matmul(w, map_entries(_occurs, x)))
    imagined = rows.per_row(jnp.ones_like(rows.total)) if smooth else 0
    seen = shares + imagined
    idf = jnp.where(seen > 0, 1 + jnp.log((1 + imagined) / or_one(seen)), 0)
    return as_fit(Params(idf, norm, sublinear), data, valid)


def _occurs(counts: Array) -> Array:
    return (counts != 0).astype(counts.dtype)


def _transform(params: Params, X: Array) -> Array:
    def weighed(counts: Array, idf: Array) -> Array:
        # Multiplying a bad cell would spoil the derivative in idf.
        kept = checks.clean(counts)
        if params.sublinear:
            kept = jnp.sign(kept) * (1 + jnp.log(or_one(jnp.abs(kept))))
        return kept * idf

    table = map_entries(weighed, X, [params.idf])
    if params.norm is not None:
        measure = jnp.square if params.norm == "l2" else jnp.abs
        sums = or_one(matmul(map_entries(measure, table), jnp.ones_like(params.idf)))
        lengths = jnp.sqrt(sums) if params.norm == "l2" else sums
        table = map_entries(jnp.divide, table, by_row=[lengths])
    # Under jit a bad row cannot raise, so it becomes NaN for the next step to find.
    is_good = good_rows(SPEC, params, X)
    return map_entries(lambda x, good: jnp.where(good, x, jnp.nan), table, by_row=[is_good])


def _layout(params: Params) -> Layout:
    refuse_stacked(params.idf.ndim == 1, idf=params.idf)
    return Layout(len(params.idf))


SPEC = Spec(
    name="tfidf",
    takes_sparse=True,
    target=Target.NONE,
    options={"norm": Choice(("l2", "l1"), optional=True), "sublinear": Flag(), "smooth": Flag()},
    solve=_solve,
    layout=_layout,
)
STATIC_OPTIONS = SPEC.static_options
