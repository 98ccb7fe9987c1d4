"""A concept that is one column's value OR another's.

Positive examples alone would admit every value that they show, so the negative ones decide: a value
that any of them has is ruled out.

>>> from jaxml.models import disjunction
>>> fit = disjunction.fit([[0, 0], [1, 2], [1, 0], [2, 1]], [1, 1, 0, 0], n_categories=3)
>>> print(disjunction.to_text(fit.params, ["sky", "wind"]))
sky = 0 OR wind = 2
"""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxml.core import checks
from jaxml.core.containers import container
from jaxml.core.fit import Fit, Status
from jaxml.core.fixed_point import unit, whole
from jaxml.core.inputs import Data, as_flag
from jaxml.models import _concepts
from jaxml.models._concepts import loss, predict
from jaxml.models._names import one_line

__all__ = ["STATIC_OPTIONS", "Params", "fit", "loss", "predict", "to_text"]

STATIC_OPTIONS = ("n_categories", "shorten")


@container("disjunction.Params")
@dataclasses.dataclass(frozen=True)
class Params:
    """``terms[column, category]`` says whether that value makes a row positive."""

    terms: Array
    valid: Array
    n_categories: tuple[int, ...] = dataclasses.field(metadata={"static": True})

    def _classify(self, x: Array) -> Array:
        return _has_any(self.terms, x)


def fit(
    X: Any, y: Any, *, n_categories: Any, weights: Any = None, shorten: bool = False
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
    data, counts = _concepts.as_examples(X, y, weights, n_categories)
    result = _fit(data, counts, as_flag("shorten", shorten))

    def caveat() -> str:
        row = result.info["first_error"]
        return f"no disjunction fits: each value of the positive row {row} is in a negative one"

    return _concepts.reported("disjunction.fit", result, data, X, caveat)


def to_text(params: Params, names: Any = None) -> str:
    """The hypothesis, in the words of a ``TableEncoder`` or with these columns' names."""
    words = _concepts.names_for(params, names)
    terms = [f"{words.columns[j]} = {words.category(j, v)}" for j, v in np.argwhere(params.terms)]
    return one_line(" OR ".join(terms) or "false")


def _has_any(terms: Array, x: Array) -> Array:
    return terms[jnp.arange(len(terms)), x].any(axis=1)


@functools.partial(jax.jit, static_argnums=(1, 2))
def _fit(data: Data, counts: tuple[int, ...], shorten: bool) -> Fit[Params]:
    data = checks.opaque(data)
    x, (positive, negative) = _concepts.codes(data.X, counts), _concepts.sides(data)

    def tally(amounts: Array) -> Array:
        blank = jnp.zeros((len(counts), max(counts)), jnp.promote_types(amounts.dtype, jnp.int32))
        return blank.at[jnp.arange(len(counts)), x].add(amounts.astype(blank.dtype)[:, None])

    terms = (tally(positive) > 0) & (tally(negative) == 0)
    if shorten:
        weights = lax.stop_gradient(data.weights)
        units = jnp.maximum(whole(weights * unit(weights.sum())), 1)

        def take_best(state: tuple[Array, Array]) -> tuple[Array, Array]:
            chosen, uncovered = state
            best = (tally(jnp.where(uncovered, units, 0)) * terms).argmax()
            chosen = chosen.at[jnp.divmod(best, max(counts))].set(True)
            return chosen, uncovered & ~_has_any(chosen, x)

        start = jnp.zeros_like(terms), positive & _has_any(terms, x)
        terms = lax.while_loop(lambda state: state[1].any(), take_best, start)[0]
    params = Params(terms, checks.passes(_concepts.example_checks(data, counts)), counts)
    row = _concepts.first_row(positive & ~params._classify(x))
    status = jnp.where(row < 0, Status.CONVERGED, Status.STALLED)
    return _concepts.finished(params, data, status, {"first_error": row})
