"""Find-S: the most specific conjunction that covers every positive example.

>>> from jaxml.models import find_s
>>> fit = find_s.fit([[0, 1, 1], [0, 0, 1], [1, 1, 1]], [1, 1, 0], n_categories=2)
>>> print(find_s.to_text(fit.params))
<0, ?, 1>
"""

import dataclasses

from jax import Array

from jaxml.core import door
from jaxml.core.containers import STATIC, container
from jaxml.core.fit import Fit, params_of
from jaxml.core.inputs import Data
from jaxml.core.types import Counts, TableLike, VectorLike
from jaxml.models import _concepts
from jaxml.models._concepts import Concept, Examples, loss, predict
from jaxml.models._conjunctions import ANY, NONE, covers, in_words, most_specific
from jaxml.models._names import NamesLike

__all__ = ["ANY", "NONE", "STATIC_OPTIONS", "Params", "fit", "loss", "predict", "to_text"]


@container("find_s.Params")
@dataclasses.dataclass(frozen=True)
class Params(Concept):
    """Each column's category or ``ANY``; all ``NONE`` if no example was positive."""

    hypothesis: Array
    valid: Array
    n_categories: Counts = dataclasses.field(metadata=STATIC)

    def _classify(self, x: Array) -> Array:
        return covers(self.hypothesis, x)


def fit(
    X: TableLike, y: VectorLike, *, n_categories: VectorLike, weights: VectorLike | None = None
) -> Fit[Params]:
    """Generalise just enough to cover the rows whose label is 1.

    ``X`` has shape ``(n, d)``, and ``y`` and ``weights`` ``(n,)``.

    ``n_categories`` is one count for all columns, or one for each. If the answer covers a negative
    row, no conjunction fits: the status is ``STALLED``, and ``info["first_error"]`` is that row.
    """
    return door.run_fit(SPEC, X, y, weights, n_categories=n_categories)


def to_text(params: Params | Fit[Params], names: NamesLike = None) -> str:
    """The hypothesis, in the words of a ``TableEncoder`` if one is given."""
    concept = params_of(params)
    return in_words(concept.hypothesis, _concepts.names_for(concept, names))


def _solve(data: Data, valid: Array, n_categories: Counts) -> Fit[Params]:
    x, positive, negative = Examples.of(data, n_categories)
    hypothesis = most_specific(x, positive)
    mistakes = negative & covers(hypothesis, x)
    return _concepts.stalled_if_any(mistakes, Params(hypothesis, valid, n_categories), data)


def _caveat(fit: Fit[Params], data: Data, **_: object) -> str:
    row = _concepts.first_error(fit)
    if row == _concepts.NO_ROW:
        return ""
    warning = f"no conjunction fits: each covers the negative row {row}"
    return _concepts.with_contradiction(warning, data)


SPEC = dataclasses.replace(_concepts.SHARED_SPEC, name="find_s", solve=_solve, caveat=_caveat)
STATIC_OPTIONS = SPEC.static_options
