"""Probabilities from scores: a sigmoid for each problem (Platt, 1999), fitted to held-out rows."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from jaxml.core.linalg import inner, or_one
from jaxml.core.rows import weigh
from jaxml.models._likelihood import one_hot
from jaxml.models.svm._multiclass import Problems
from jaxml.optimize import minimize

_FOLDS = 5
# As in libsvm, no pair is ever quite certain.
_LEAST_CHANCE = 1e-7


def sigmoids(
    scores_under: Callable[[Array], Array], y: Array, weights: Array, problems: Problems
) -> Array:
    """Each problem's slope and offset, shape ``(problems, 2)``.

    ``scores_under(weights)`` fits under those weights, and scores every row.
    """
    # Each class's rows are dealt to the folds in turn, which needs no key and ignores padding.
    is_member = one_hot(y, problems.n_classes) & (weights > 0)
    place_in_class = jnp.where(is_member, jnp.cumsum(is_member, axis=1), 0).sum(axis=0)
    is_held_out = place_in_class % _FOLDS == jnp.arange(_FOLDS)[:, None]
    by_fold = jax.vmap(scores_under)(jnp.where(is_held_out, 0, weights))
    held_out = jnp.where(is_held_out[:, None] & (weights > 0), by_fold, 0).sum(axis=0)
    return jax.vmap(_sigmoid, (0, 0, None))(held_out, problems.sides(y), weights)


def _sigmoid(scores: Array, side: Array, weights: Array) -> Array:
    positives = jnp.where(side > 0, weights, 0).sum()
    negatives = jnp.where(side < 0, weights, 0).sum()
    # Targets just short of 1 and 0 keep the slope finite when the classes are separable.
    targets = jnp.where(side > 0, (positives + 1) / (positives + 2), 1 / (negatives + 2))
    shares = jnp.where(side != 0, weights, 0) / or_one(positives + negatives)
    centre = inner(shares, scores)
    spread = or_one(jnp.sqrt(weigh(shares, (scores - centre) ** 2).sum()))

    def cross_entropy(line: Array) -> Array:
        logits = line[0] * (scores - centre) / spread + line[1]
        return inner(shares, jax.nn.softplus(logits) - targets * logits)

    slope, offset = minimize(cross_entropy, jnp.zeros(2, scores.dtype), method="bfgs").params
    return jnp.stack([slope / spread, offset - slope * centre / spread])


def probabilities(scores: Array, sigmoids: Array, problems: Problems) -> Array:
    """Shape ``(n, classes)``, from ``scores`` of ``(problems, n)``."""
    logits = scores.T * sigmoids[:, 0] + sigmoids[:, 1]
    if problems.n_classes == 2:
        return jax.nn.sigmoid(jnp.concatenate([-logits, logits], axis=1))
    if not problems.in_pairs:
        return jax.nn.softmax(jax.nn.log_sigmoid(logits))
    chances = jnp.clip(jax.nn.sigmoid(logits), _LEAST_CHANCE, 1 - _LEAST_CHANCE)
    return jax.vmap(lambda row: _coupled(row, problems))(chances)


def _coupled(chances: Array, problems: Problems) -> Array:
    """The probabilities that agree best with each pair's (Wu, Lin and Weng, 2004)."""
    first, second = problems.pairs
    beats = jnp.zeros((problems.n_classes, problems.n_classes), chances.dtype)
    beats = beats.at[first, second].set(chances, unique_indices=True)
    beats = beats.at[second, first].set(1 - chances, unique_indices=True)
    disagreement = jnp.diag(jnp.sum(beats**2, axis=0)) - beats * beats.T
    # As the probabilities sum to 1, adding 1 to every entry only makes the matrix invertible.
    unscaled = jnp.maximum(jnp.linalg.solve(disagreement + 1, jnp.ones_like(beats[0])), 0)
    return unscaled / unscaled.sum()
