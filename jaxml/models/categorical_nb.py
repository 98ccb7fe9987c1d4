"""Naive Bayes for categories, with the m-estimate ``P(v | c) = (count + m p_v) / (n + m)``.

>>> from jaxml.models import categorical_nb
>>> fit = categorical_nb.fit([[0], [0], [1], [1]], [0, 0, 1, 1], n_categories=3)
>>> print(categorical_nb.predict_proba(fit.params, [[0], [2]]).round(2))
[[0.75 0.25]
 [0.5  0.5 ]]
"""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxml.core import checks, door, programs
from jaxml.core.categories import (
    category_codes,
    category_columns,
    first_categories,
    is_category,
)
from jaxml.core.cells import Layout
from jaxml.core.containers import STATIC, container
from jaxml.core.fit import Fit
from jaxml.core.groups import MOST_ONE_HOT_ENTRIES, group_sum, take_rows
from jaxml.core.implicit import zero_if_bad
from jaxml.core.inputs import Data, as_numbers, as_option, cast
from jaxml.core.linalg import or_one
from jaxml.core.options import CategoryCounts, Option
from jaxml.core.spec import Options
from jaxml.core.types import Counts, PyTree, TableLike, VectorLike
from jaxml.models._bayes import counting
from jaxml.models._bayes.counting import Statistics, SumOverRows, safe_log, sums_to_one
from jaxml.models._bayes.fitting import spec_for, update
from jaxml.models._bayes.posteriors import NaiveBayes, Scores
from jaxml.models._bayes.scoring import gradient, log_joint, loss, predict, predict_proba

__all__ = [
    "STATIC_OPTIONS",
    "Params",
    "fit",
    "gradient",
    "log_joint",
    "loss",
    "predict",
    "predict_proba",
    "update",
]


@container("categorical_nb.Params")
@dataclasses.dataclass(frozen=True)
class Params(NaiveBayes):
    """``log_likelihood`` has a row for each category, column after column."""

    log_likelihood: Array
    n_categories: Counts = dataclasses.field(metadata=STATIC)

    def _layout(self) -> Layout:
        return Layout(len(self.n_categories), len(self.log_prior), n_categories=self.n_categories)

    def _scores(self, x: Array) -> Scores:
        # A missing cell reads an extra row of zeros.
        table = jnp.pad(self.log_likelihood, [(0, 1), (0, 0)])
        places = _table_rows(x, self.n_categories)
        return Scores(take_rows(table, places.T).sum(axis=0).T)

    def _pull_back(self, x: Array, slopes: Array) -> dict[str, Array]:
        return {"log_likelihood": _sum_by_category(x, slopes, self.n_categories)}


@container("categorical_nb.Recipe")
@dataclasses.dataclass(frozen=True)
class Recipe(counting.Recipe):
    """The options of :func:`fit`, with ``p`` joined end to end."""

    m: Array
    p: Array
    n_categories: Counts = dataclasses.field(metadata=STATIC)

    @classmethod
    def of(cls, dtype: np.dtype, options: Options) -> "Recipe":
        counts = options["n_categories"]
        m = counts if options["m"] is None else options["m"]
        p = _joined_shares(options["p"], counts, dtype)
        return cls(as_option("m", m, dtype, len(counts)), p, counts)

    def checks(self, data: Data) -> list[checks.Check]:
        return [
            checks.non_negative("m", self.m),
            checks.non_negative("p", self.p, "entry"),
            sums_to_one("p", self._sum_by_column(self.p[:, None])[:, 0]),
        ]

    def count(self, sum_over_rows: SumOverRows, earlier: Statistics | None) -> Statistics:
        of_block = functools.partial(_sum_by_category, counts=self.n_categories)
        return Statistics(sum_over_rows(of_block))

    def estimate(self, log_prior: Array, statistics: Statistics) -> Params:
        columns = category_columns(self.n_categories)
        m_by_column = jnp.broadcast_to(zero_if_bad(self.m), len(self.n_categories))
        m = take_rows(m_by_column, columns)[:, None]
        p = zero_if_bad(self.p)[:, None]
        smoothed = statistics.sums + m * p
        totals = take_rows(self._sum_by_column(smoothed), columns)
        # With neither real nor imagined rows, the estimate is its limit as m falls to 0.
        shares = jnp.where(totals > 0, smoothed / or_one(totals), p)
        return Params(log_prior, safe_log(shares), self.n_categories)

    def _sum_by_column(self, by_category: Array) -> Array:
        columns = jnp.asarray(category_columns(self.n_categories))
        return group_sum(by_category, columns, len(self.n_categories))


def fit(
    X: TableLike,
    y: VectorLike,
    *,
    n_categories: VectorLike,
    weights: VectorLike | None = None,
    n_classes: int = 2,
    priors: VectorLike | None = None,
    m: VectorLike | None = None,
    p: TableLike | None = None,
) -> Fit[Params]:
    """Count each category in each class. A missing cell, NaN, is left out.

    Args:
        X, y, weights: Shapes ``(n, d)``, ``(n,)`` and ``(n,)``. Categories are whole numbers.
        n_categories: One count for all columns, or one for each.
        n_classes: Labels run from 0 to one less.
        priors: Each class's probability. By default it is its share of the weight.
        m: The imagined rows added to each class: one number, or one for each column. By default
            there is one for each category, which is Laplace smoothing; 0 gives plain frequencies.
        p: The categories' shares of those rows: one list for all columns, or a list for each.
            By default they are equal.
    """
    return door.run_fit(
        SPEC, X, y, weights, n_categories=n_categories, n_classes=n_classes, priors=priors, m=m, p=p
    )


def _table_rows(x: Array, counts: Counts) -> Array:
    """Each cell's row of the table. A missing one's is just past the end."""
    known = is_category(x, counts)
    codes = jnp.where(known, x, 0).astype(jnp.int32)
    return jnp.where(known, first_categories(counts) + codes, sum(counts))


def _sum_by_category(x: Array, amounts: Array, counts: Counts) -> Array:
    """Each class's ``amounts``, summed over the rows that have each category."""
    missing = max(counts)
    codes = jnp.where(is_category(x, counts), x, missing).astype(jnp.int32)

    def of_column(column: Array) -> Array:
        return group_sum(amounts.T, column, missing + 1)

    columns_at_once = max(MOST_ONE_HOT_ENTRIES // (len(x) * (missing + 1)), 1)
    sums = jax.lax.map(of_column, codes.T, batch_size=min(columns_at_once, len(counts)))
    return sums.at[category_columns(counts), category_codes(counts)].get(unique_indices=True)


def _joined_shares(p: PyTree, counts: Counts, dtype: np.dtype) -> Array:
    """The option ``p``, as one share for each row of the table."""
    if p is None:
        return cast(1 / np.repeat(counts, counts), dtype)
    # Known values are joined on the host, which compiles nothing.
    traced = programs.is_traced(p)
    if isinstance(p, Array) and not traced:
        p = np.asarray(p)
    one_for_all = len(p) > 0 and np.ndim(p[0]) == 0
    given = [p] * len(counts) if one_for_all else p
    by_column = [as_numbers("p", shares) for shares in given]
    if [shares.shape for shares in by_column] != [(count,) for count in counts]:
        raise ValueError(f"p must give each column a share for each category: {counts}.")
    if traced:
        return jnp.concatenate([cast(shares, dtype) for shares in by_column])
    return cast(np.concatenate(by_column), dtype)


SPEC = spec_for(
    "categorical_nb", Recipe, n_categories=CategoryCounts(numeric=False), m=Option(), p=Option()
)
STATIC_OPTIONS = SPEC.static_options
