"""A concept that is one column's value OR another's.

Positive examples alone would admit every value that they show, so the negative ones decide: a value
that any of them has is ruled out.

>>> from jaxml.models import disjunction
>>> fit = disjunction.fit([[0, 0], [1, 2], [1, 0], [2, 1]], [1, 1, 0, 0], n_categories=3)
>>> print(disjunction.to_text(fit.params, ["sky", "wind"]))
sky = 0 OR wind = 2
"""

import dataclasses

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxml.core import door
from jaxml.core.containers import STATIC, container
from jaxml.core.fit import Fit, params_of
from jaxml.core.fixed_point import unit, whole
from jaxml.core.inputs import Data
from jaxml.core.options import Flag
from jaxml.core.types import Counts, TableLike, VectorLike
from jaxml.models import _concepts
from jaxml.models._concepts import Concept, Examples, loss, predict
from jaxml.models._names import NamesLike, one_line

__all__ = ["STATIC_OPTIONS", "Params", "fit", "loss", "predict", "to_text"]


@container("disjunction.Params")
@dataclasses.dataclass(frozen=True)
class Params(Concept):
    """``terms[column, category]`` says whether that value makes a row positive."""

    terms: Array
    valid: Array
    n_categories: Counts = dataclasses.field(metadata=STATIC)

    def _classify(self, x: Array) -> Array:
        return _has_any(self.terms, x)


def fit(
    X: TableLike,
    y: VectorLike,
    *,
    n_categories: VectorLike,
    weights: VectorLike | None = None,
    shorten: bool = False,
) -> Fit[Params]:
    """Keep each value that a positive row has, and no negative row.

    ``X`` has shape ``(n, d)``, and ``y`` and ``weights`` ``(n,)``.

    Args:
        X, y, weights: Categories as whole numbers, and the label 1 for a positive example.
        n_categories: One count for all columns, or one for each.
        shorten: Keep only enough values to cover the same rows, by taking the one that covers most
            of the rest each time. That is short, but not always the shortest.

    Returns:
        If a positive row is left uncovered, no disjunction fits: the status is ``STALLED``, and
        ``info["first_error"]`` is that row.
    """
    return door.run_fit(SPEC, X, y, weights, n_categories=n_categories, shorten=shorten)


def to_text(params: Params | Fit[Params], names: NamesLike = None) -> str:
    """The hypothesis, in the words of a ``TableEncoder`` or with these columns' names.

    By default the names are those of the DataFrame that was fitted.
    """
    concept = params_of(params)
    words = _concepts.names_for(concept, names)
    terms = [
        f"{words.columns[column]} = {words.category(column, code)}"
        for column, code in np.argwhere(np.asarray(concept.terms))
    ]
    return one_line(" OR ".join(terms) or "false")


def _solve(data: Data, valid: Array, n_categories: Counts, shorten: bool) -> Fit[Params]:
    x, positive, negative = Examples.of(data, n_categories)
    in_positives = _sum_by_value(x, positive.astype(jnp.int32), max(n_categories))
    in_negatives = _sum_by_value(x, negative.astype(jnp.int32), max(n_categories))
    terms = (in_positives > 0) & (in_negatives == 0)
    if shorten:
        terms = _greedy_cover(terms, x, positive, lax.stop_gradient(data.weights))
    mistakes = positive & ~_has_any(terms, x)
    return _concepts.stalled_if_any(mistakes, Params(terms, valid, n_categories), data)


def _greedy_cover(terms: Array, x: Array, positive: Array, weights: Array) -> Array:
    """Enough of the terms to cover the same positive rows, heaviest first."""
    width = terms.shape[1]
    # In integers, ties are true ties. Each row counts for at least 1, or the loop might not end.
    amounts = jnp.maximum(whole(weights * unit(weights.sum())), 1)

    def any_uncovered(state: tuple[Array, Array]) -> Array:
        _, uncovered = state
        return uncovered.any()

    def take_best(state: tuple[Array, Array]) -> tuple[Array, Array]:
        chosen, uncovered = state
        coverage = _sum_by_value(x, jnp.where(uncovered, amounts, 0), width)
        column, code = jnp.divmod(jnp.where(terms, coverage, 0).argmax(), width)
        chosen = chosen.at[column, code].set(True)
        return chosen, uncovered & ~_has_any(chosen, x)

    coverable = positive & _has_any(terms, x)
    chosen, _ = lax.while_loop(any_uncovered, take_best, (jnp.zeros_like(terms), coverable))
    return chosen


def _sum_by_value(x: Array, amounts: Array, width: int) -> Array:
    """Shape ``(d, width)``: the ``amounts`` of the rows that have each category in each column."""
    columns = x.shape[1]
    blank = jnp.zeros((columns, width), amounts.dtype)
    return blank.at[jnp.arange(columns), x].add(amounts[:, None])


def _has_any(terms: Array, x: Array) -> Array:
    return terms[jnp.arange(len(terms)), x].any(axis=1)


def _caveat(fit: Fit[Params], data: Data, **_: object) -> str:
    row = _concepts.first_error(fit)
    if row == _concepts.NO_ROW:
        return ""
    warning = f"no disjunction fits: each value of the positive row {row} is in a negative one"
    return _concepts.with_contradiction(warning, data)


SPEC = dataclasses.replace(
    _concepts.SHARED_SPEC,
    name="disjunction",
    options={**_concepts.SHARED_SPEC.options, "shorten": Flag()},
    solve=_solve,
    caveat=_caveat,
)
STATIC_OPTIONS = SPEC.static_options
