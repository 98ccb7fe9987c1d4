"""Naive Bayes for categories, with the m-estimate ``P(v | c) = (count + m p_v) / (n + m)``.

>>> from jaxml.models import categorical_nb
>>> fit = categorical_nb.fit([[0], [0], [1], [1]], [0, 0, 1, 1], n_categories=3)
>>> print(categorical_nb.predict_proba(fit.params, [[0], [2]]).round(2))
[[0.75 0.25]
 [0.5  0.5 ]]
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxml.core import checks
from jaxml.core.blocks import group_sum
from jaxml.core.categories import as_categories, cell_checks, is_category
from jaxml.core.containers import container
from jaxml.core.fit import Fit
from jaxml.core.implicit import zero_if_bad
from jaxml.core.inputs import as_numbers, as_option, cast
from jaxml.core.linalg import or_one
from jaxml.models._bayes.counting import (
    Tally,
    Total,
    fitted,
    log_of,
    sums_to_one,
    update,
)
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

STATIC_OPTIONS = ("n_categories", "n_classes")

_STATIC = {"static": True}


@container("categorical_nb.Params")
@dataclasses.dataclass(frozen=True)
class Params:
    """``log_likelihood`` has a row for each category, column after column."""

    log_prior: Array
    log_likelihood: Array
    n_categories: tuple[int, ...] = dataclasses.field(metadata=_STATIC)

    @property
    def _columns(self) -> int:
        return len(self.n_categories)

    def _cell_checks(self, X: Array, weights: Array | None) -> list[checks.Check]:
        return cell_checks(X, self.n_categories, weights)

    def _scores(self, x: Array) -> tuple[Array, float]:
        table = jnp.pad(self.log_likelihood, [(0, 1), (0, 0)])
        return table.T[:, _places(x, self.n_categories).T].sum(axis=1), 0.0

    def _pull_back(self, x: Array, slopes: Array) -> dict[str, Array]:
        return {"log_likelihood": _by_category(x, slopes, self.n_categories)}


def _places(x: Array, counts: tuple[int, ...]) -> Array:
    """Each cell's row of the table. A missing one's is just past the end."""
    known, firsts = is_category(x, counts), np.cumsum([0, *counts[:-1]], dtype=np.int32)
    return jnp.where(known, firsts + jnp.where(known, x, 0).astype(jnp.int32), sum(counts))


def _by_category(x: Array, amounts: Array, counts: tuple[int, ...]) -> Array:
    """Each class's ``amounts``, summed over the rows that have each category."""
    codes = jnp.where(is_category(x, counts), x, max(counts)).astype(jnp.int32)
    sums = jax.vmap(lambda column: group_sum(amounts.T, column, max(counts) + 1), 1)(codes)
    return sums[_owners(counts), np.concatenate([np.arange(count) for count in counts])]


def _owners(counts: tuple[int, ...]) -> np.ndarray:
    return np.repeat(np.arange(len(counts)), counts)


@container("categorical_nb.Recipe")
@dataclasses.dataclass(frozen=True)
class Recipe:
    """The options of :func:`fit`, with ``p`` joined end to end."""

    m: Array
    p: Array
    n_categories: tuple[int, ...] = dataclasses.field(metadata=_STATIC)

    @classmethod
    def of(cls, counts: tuple[int, ...], m: Any, p: Any, dtype: Any) -> "Recipe":
        """From options as users give them."""
        m = as_option("m", counts if m is None else m, dtype, len(counts))
        if p is None:
            return cls(m, cast(1 / np.repeat(counts, counts), dtype), counts)
        each = [p] * len(counts) if len(p) and np.ndim(p[0]) == 0 else list(p)
        each = [as_numbers("p", shares) for shares in each]
        if [shares.shape for shares in each] != [(count,) for count in counts]:
            raise ValueError(f"p must give each column a share for each category: {counts}.")
        return cls(m, jnp.concatenate([cast(shares, dtype) for shares in each]), counts)

    def checks(self) -> list[checks.Check]:
        found = [checks.non_negative("m", self.m), checks.non_negative("p", self.p, "entry")]
        return [*found, sums_to_one("p", self._by_column(self.p[:, None])[:, 0])]

    def count(self, total: Total, earlier: Tally | None) -> tuple[Array, None]:
        return total(lambda x, members: _by_category(x, members, self.n_categories)), None

    def estimate(self, log_prior: Array, sums: Array, origin: None) -> Params:
        owners, p = _owners(self.n_categories), zero_if_bad(self.p)[:, None]
        m = jnp.broadcast_to(zero_if_bad(self.m), len(self.n_categories))[owners, None]
        totals = self._by_column(sums + m * p)[owners]
        shares = jnp.where(totals > 0, (sums + m * p) / or_one(totals), p)
        return Params(log_prior, log_of(shares), self.n_categories)

    def _by_column(self, x: Array) -> Array:
        return group_sum(x, jnp.asarray(_owners(self.n_categories)), len(self.n_categories))


def fit(
    X: Any,
    y: Any,
    *,
    n_categories: Any,
    weights: Any = None,
    n_classes: int = 2,
    priors: Any = None,
    m: Any = None,
    p: Any = None,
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

    def recipe(dtype: Any, columns: int) -> Recipe:
        return Recipe.of(as_categories(n_categories, columns, numeric=False), m, p, dtype)

    return fitted("categorical_nb.fit", X, y, weights, n_classes, priors, recipe)
