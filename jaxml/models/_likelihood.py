"""Each row's loss, and its derivatives with respect to the scores.

Scores have shape ``(outputs, n)``. Each cross-entropy keeps its relative accuracy for a row that is
almost certainly right, since on nearly separable data those rows are all there is.
"""

import dataclasses
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxml.core.containers import pytree
from jaxml.core.linalg import einsum
from jaxml.core.types import PyTree

# The share of reweighted least squares' curvature that a row past huber is given.
_OUTLIER_CURVATURE = 0.2


class Terms(NamedTuple):
    """Each row's loss, and its derivative: the prediction less the target."""

    loss: Array
    residual: Array


class Likelihood:
    """What a solver needs of a row's loss. Each kind is a pytree, so it can hold traced options.

    Attributes:
        may_overflow: Whether a wild score can give a term that is not finite.
    """

    may_overflow: ClassVar[bool] = False

    def terms(self, scores: Array, y: PyTree) -> Terms:
        """Each row's loss and residual."""
        raise NotImplementedError

    def curvature(self, scores: Array, y: PyTree) -> Array:
        """What the three methods below need of each row: for one output, the second derivative."""
        raise NotImplementedError

    def harmless_scores(self, y: PyTree) -> Array | float:
        """Scores at which the terms are finite, for rows that do not count."""
        return 0.0

    def own_curvature(self, curvature: Array) -> Array:
        """The second derivative in each score alone."""
        return curvature

    def curvature_times(self, curvature: Array, change: Array) -> Array:
        """The change in the residuals that a change in the scores makes."""
        return curvature * change

    def hessian(self, curvature: Array, x: Array, w: Array) -> Array:
        """That of the coefficients, summed over the rows of ``x``, which are last."""
        return einsum("in,jn->ij", x * (w * curvature[0]), x)


def one_hot(y: Array, classes: int) -> Array:
    """Shape ``(classes, n)``."""
    return jnp.arange(classes, dtype=y.dtype)[:, None] == y


def error_terms(scores: Array, y: Array, huber: Array | None = None) -> Terms:
    """Half the squared error, which past a size of ``huber`` goes on in a straight line."""
    error = scores - y.T
    residual = error if huber is None else jnp.clip(error, -huber, huber)
    return Terms(jnp.sum(residual * (error - residual / 2), axis=0), residual)


@pytree
@dataclasses.dataclass(frozen=True)
class SquaredError(Likelihood):
    """``error_terms``, for one target or several."""

    huber: Array | None = None
    may_overflow = True

    def terms(self, scores: Array, y: Array) -> Terms:
        return error_terms(scores, y, self.huber)

    def curvature(self, scores: Array, y: Array) -> Array:
        if self.huber is None:
            return jnp.ones(scores.shape, scores.dtype)
        # Past huber the true curvature is 0, which could leave a step no bound at all.
        size = jnp.abs(scores - y.T)
        return jnp.where(size > self.huber, _OUTLIER_CURVATURE * self.huber / size, 1)


@pytree
@dataclasses.dataclass(frozen=True)
class Sigmoid(Likelihood):
    """One output for class 1, or one for each class against the rest."""

    def terms(self, scores: Array, y: Array) -> Terms:
        positive = y == 1 if len(scores) == 1 else one_hot(y, len(scores))
        sign = jnp.where(positive, -1, 1).astype(scores.dtype)
        # Selecting, where abs and max would not, gives autodiff the right slope at a score of 0.
        wrong = sign * scores > 0
        odds = jnp.exp(jnp.where(wrong, -sign, sign) * scores)
        loss = jnp.where(wrong, sign * scores, 0) + jnp.log1p(odds)
        residual = sign * jnp.where(wrong, 1, odds) / (1 + odds)
        return Terms(loss.sum(axis=0), residual)

    def curvature(self, scores: Array, y: Array) -> Array:
        odds = jnp.exp(-jnp.abs(scores))
        return odds / (1 + odds) ** 2


@pytree
@dataclasses.dataclass(frozen=True)
class Softmax(Likelihood):
    """One output for each class. Its ``curvature`` is their probabilities."""

    def terms(self, scores: Array, y: Array) -> Terms:
        target = one_hot(y, len(scores))
        scores = scores - jax.lax.stop_gradient(scores).max(axis=0)
        odds = jnp.exp(scores)
        own_score = jnp.where(target, scores, 0).sum(axis=0)
        other_odds = jnp.where(target, 0, odds).sum(axis=0)
        total_odds = jnp.exp(own_score) + other_odds
        # Both are written so that nothing near 1 is subtracted from 1.
        residual = jnp.where(target, -other_odds, odds) / total_odds
        loss = jnp.log1p(jnp.expm1(own_score) + other_odds) - own_score
        return Terms(loss, residual)

    def curvature(self, scores: Array, y: Array) -> Array:
        return jax.nn.softmax(scores, axis=0)

    def own_curvature(self, curvature: Array) -> Array:
        return curvature * (1 - curvature)

    def curvature_times(self, curvature: Array, change: Array) -> Array:
        return curvature * (change - jnp.sum(curvature * change, axis=0))

    def hessian(self, curvature: Array, x: Array, w: Array) -> Array:
        p = curvature
        classes = len(p)
        width = len(x)
        size = classes * width
        scaled_rows = (p[:, None] * x).reshape(size, -1)
        products = einsum("in,jn->ij", scaled_rows * w, scaled_rows)
        same_class = jnp.eye(classes, dtype=x.dtype)[:, None, :, None]
        across = products.reshape(classes, width, classes, width) * (1 - same_class)
        # p (1 - p) is the sum of p q over the other classes, with no subtraction.
        within = same_class * across.sum(axis=2, keepdims=True)
        return (within - across).reshape(size, size)


SIGMOID = Sigmoid()
SOFTMAX = Softmax()


def probabilities(scores: Array, softmax: bool) -> Array:
    """Shape ``(n, classes)``. One score is for class 1; several sigmoids are scaled to sum to 1."""
    if len(scores) == 1:
        return jax.nn.sigmoid(jnp.concatenate([-scores, scores]).T)
    return jax.nn.softmax(scores.T if softmax else jax.nn.log_sigmoid(scores.T))


def likeliest(scores: Array) -> Array:
    """Each row's class, or -1 where its scores are NaN."""
    chosen = scores[0] >= 0 if len(scores) == 1 else scores.argmax(axis=0)
    return jnp.where(jnp.isnan(scores).any(axis=0), -1, chosen).astype(jnp.int32)
