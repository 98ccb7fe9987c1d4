"""The public functions of parameters. Checkpoints know them by this module's name."""

from jax import Array

from jaxml.core import door
from jaxml.core.fit import Fit, nan_where
from jaxml.core.reading import good_rows
from jaxml.core.types import TableLike, VectorLike
from jaxml.models._bayes import posteriors
from jaxml.models._bayes.fitting import SHARED_SPEC
from jaxml.models._bayes.posteriors import NaiveBayes, P
from jaxml.models._instances import decide


def predict(params: NaiveBayes | Fit, X: TableLike) -> Array:
    """The most probable class; -1 for a row that is impossible in every class.

    ``X`` has shape ``(n, d)``, and the result ``(n,)``.
    """
    return door.run_predict(SHARED_SPEC, _predict, params, X)


def predict_proba(params: NaiveBayes | Fit, X: TableLike) -> Array:
    """``P(c | x)``, shape ``(n, classes)``; NaN for a row that is impossible in every class."""
    return door.run_predict(SHARED_SPEC, _predict_proba, params, X)


def log_joint(params: NaiveBayes | Fit, X: TableLike) -> Array:
    """``log P(c) + log P(x | c)``, shape ``(n, classes)``. Missing cells are left out."""
    return door.run_predict(SHARED_SPEC, _log_joint, params, X)


def loss(
    params: NaiveBayes | Fit, X: TableLike, y: VectorLike, *, weights: VectorLike | None = None
) -> Array:
    """The mean cross-entropy, ``-log P(y | x)``. A scalar, for ``X`` of shape ``(n, d)``."""
    return door.run_loss(SHARED_SPEC, posteriors.cross_entropy, params, X, y, weights)


def gradient(
    params: P | Fit[P], X: TableLike, y: VectorLike, *, weights: VectorLike | None = None
) -> P:
    """The gradient of :func:`loss`, by hand: a class's score has slope ``P(c | x) - [y = c]``.

    It is shaped like ``params``.
    """
    return door.run_gradient(SHARED_SPEC, posteriors.gradient, params, X, y, weights)


def _predict(params: NaiveBayes, X: Array) -> Array:
    return decide(_predict_proba(params, X), len(params.log_prior))


def _predict_proba(params: NaiveBayes, X: Array) -> Array:
    return _nan_for_bad_rows(posteriors.probabilities(params, X), params, X)


def _log_joint(params: NaiveBayes, X: Array) -> Array:
    return _nan_for_bad_rows(posteriors.log_joint(params, X), params, X)


def _nan_for_bad_rows(by_class: Array, params: NaiveBayes, X: Array) -> Array:
    good = good_rows(SHARED_SPEC, params, X)
    return nan_where(~good[:, None], by_class)
