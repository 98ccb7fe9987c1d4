"""Find-S: the most specific conjunction that covers every positive example.

>>> from jaxml.models import find_s
>>> fit = find_s.fit([[0, 1, 1], [0, 0, 1], [1, 1, 1]], [1, 1, 0], n_categories=2)
>>> print(find_s.to_text(fit.params))
<0, ?, 1>
"""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxml.core import checks
from jaxml.core.containers import container
from jaxml.core.fit import Fit, Status
from jaxml.core.inputs import Data
from jaxml.models import _concepts
from jaxml.models._concepts import ANY, NONE, covers, loss, predict

__all__ = ["ANY", "NONE", "STATIC_OPTIONS", "Params", "fit", "loss", "predict", "to_text"]

STATIC_OPTIONS = ("n_categories",)


@container("find_s.Params")
@dataclasses.dataclass(frozen=True)
class Params:
    """Each column's category or ``ANY``; all ``NONE`` if no example was positive."""

    hypothesis: Array
    valid: Array
    n_categories: tuple[int, ...] = dataclasses.field(metadata={"static": True})

    def _classify(self, x: Array) -> Array:
        return covers(self.hypothesis, x)


def fit(X: Any, y: Any, *, n_categories: Any, weights: Any = None) -> Fit[Params]:
    """Generalise just enough to cover the rows whose label is 1.

    ``X`` has shape ``(n, d)``, and ``y`` and ``weights`` ``(n,)``.

    ``n_categories`` is one count for all columns, or one for each. If the answer covers a negative
    row, no conjunction fits: the status is ``STALLED``, and ``info["first_error"]`` is that row.
    """
    data, counts = _concepts.as_examples(X, y, weights, n_categories)
    result = _fit(data, counts)

    def caveat() -> str:
        return f"no conjunction fits: each covers the negative row {result.info['first_error']}"

    return _concepts.reported("find_s.fit", result, data, X, caveat)


def to_text(params: Params, names: Any = None) -> str:
    """The hypothesis, in the words of a ``TableEncoder`` if one is given."""
    return _concepts.in_words(params.hypothesis, _concepts.names_for(params, names))


@functools.partial(jax.jit, static_argnums=1)
def _fit(data: Data, counts: tuple[int, ...]) -> Fit[Params]:
    data = checks.opaque(data)
    x, (positive, negative) = _concepts.codes(data.X, counts), _concepts.sides(data)
    valid = checks.passes(_concepts.example_checks(data, counts))
    params = Params(_concepts.most_specific(x, positive), valid, counts)
    row = _concepts.first_row(negative & params._classify(x))
    status = jnp.where(row < 0, Status.CONVERGED, Status.STALLED)
    return _concepts.finished(params, data, status, {"first_error": row})
