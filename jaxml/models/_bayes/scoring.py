"""From a model's likelihoods to posteriors, cross-entropy and its gradient, all in log space."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Protocol

import jax
import jax.numpy as jnp
from jax import Array

from jaxml.core import checks
from jaxml.core.blocks import block_rows, row_map, row_sum
from jaxml.core.fit import nan_where
from jaxml.core.inputs import Data, as_matrix, cast, refuse_stacked
from jaxml.core.linalg import einsum
from jaxml.core.rows import Rows
from jaxml.models._instances import decide, with_targets
from jaxml.models._likelihood import one_hot


class Likelihood(Protocol):
    """A model's parameters. Each leaf's last axis is the classes."""

    @property
    def log_prior(self) -> Array:
        """Shape ``(classes,)``."""

    @property
    def _columns(self) -> int:
        """The columns of ``X``."""

    def _cell_checks(self, X: Array, weights: Array | None) -> list[checks.Check]:
        """The conditions on each row."""

    def _scores(self, x: Array) -> tuple[Array, Array | float]:
        """``log P(x | c)``, as ``(classes, n)`` plus a part for each row that no class alters."""

    def _pull_back(self, x: Array, slopes: Array) -> dict[str, Array]:
        """The gradient of ``sum(slopes * scores)`` in each field but ``log_prior``."""


def predict(params: Any, X: Any) -> Array:
    """The most probable class; -1 for a row that is impossible in every class.

    ``X`` has shape ``(n, d)``, and the result ``(n,)``.
    """
    return _apply(_predict, params, X)


def predict_proba(params: Any, X: Any) -> Array:
    """``P(c | x)``, shape ``(n, classes)``; NaN for a row that is impossible in every class."""
    return _apply(_probabilities, params, X)


def log_joint(params: Any, X: Any) -> Array:
    """``log P(c) + log P(x | c)``, shape ``(n, classes)``. Missing cells are left out."""
    return _apply(_log_joint, params, X)


def loss(params: Any, X: Any, y: Any, *, weights: Any = None) -> Array:
    """The mean cross-entropy, ``-log P(y | x)``. A scalar, for ``X`` of shape ``(n, d)``."""
    return checks.run_checked(_loss, data_checks, *_as_scored(params, X, y, weights), table=X)


def gradient(params: Any, X: Any, y: Any, *, weights: Any = None) -> Any:
    """The gradient of :func:`loss`, by hand: a class's score has slope ``P(c | x) - [y = c]``.

    It is shaped like ``params``.
    """
    return checks.run_checked(_gradient, data_checks, *_as_scored(params, X, y, weights), table=X)


def tidy(x: Array) -> Array:
    """Unusable cells become missing ones, so that a weight of 0 silences them."""
    return jnp.where(checks.usable(x), x, jnp.nan)


def by_class(table: Array, x: Array) -> Array:
    """``(x @ table).T``. The small side is transposed beforehand, which a CPU prefers."""
    return einsum("cd,nd->cn", checks.opaque(table.T), x)


def weighted_logs(logs: Array, counts: Array) -> Array:
    """``(counts @ logs).T``, where a count of 0 times ``-inf`` is 0."""
    never = logs == -jnp.inf
    both = jnp.concatenate([jnp.where(never, 0, logs), never], axis=1)
    sums, impossible = jnp.split(by_class(both, counts), 2)
    return jnp.where(impossible > 0, -jnp.inf, sums)


def block_for(columns: int, n_classes: int) -> int:
    """The rows to take at a time."""
    return block_rows(columns * n_classes // 2)


def _relative(params: Likelihood, x: Array) -> Array:
    return params.log_prior[:, None] + params._scores(tidy(x))[0]


def _each_row(function: Callable[[Array], Array], params: Likelihood, X: Array) -> Array:
    block = block_for(params._columns, len(params.log_prior))
    known = functools.reduce(jnp.logical_and, [x.ok for x in params._cell_checks(X, None)])
    return nan_where(~known[:, None], row_map(lambda x: function(x).T, X, block=block))


def _probabilities(params: Likelihood, X: Array) -> Array:
    return _each_row(lambda x: jax.nn.softmax(_relative(params, x), axis=0), params, X)


def _predict(params: Likelihood, X: Array) -> Array:
    return decide(_probabilities(params, X), len(params.log_prior))


def _log_joint(params: Likelihood, X: Array) -> Array:
    return _each_row(lambda x: params.log_prior[:, None] + sum(params._scores(tidy(x))), params, X)


def _weighted_mean(function: Callable[..., Any], params: Likelihood, data: Data) -> Any:
    """The mean of ``function(x, w, labels, log posteriors)``, which sums over a block."""
    rows, n_classes = Rows.of(data), len(params.log_prior)

    def of_block(w: Array, x: Array, y: Array) -> Any:
        scores = _relative(params, x)
        scores = jnp.where((w == 0) & ~(scores > -jnp.inf), 0, scores)
        return function(tidy(x), w, one_hot(y, n_classes), jax.nn.log_softmax(scores, axis=0))

    sums = row_sum(
        of_block, rows.weights, data.X, rows.y, block=block_for(params._columns, n_classes)
    )
    return jax.tree.map(lambda x: x / rows.total, sums)


def cross_entropy(params: Likelihood, data: Data) -> Array:
    """The loss, with no checks."""

    def total(_: Array, w: Array, labels: Array, log_posteriors: Array) -> Array:
        return -jnp.sum(w * jnp.where(labels, log_posteriors, 0))

    return _weighted_mean(total, params, data)


def _loss(params: Likelihood, data: Data) -> Array:
    return nan_where(~checks.passes(data_checks(params, data)), cross_entropy(params, data))


def _gradient(params: Any, data: Data) -> Any:
    def total(x: Array, w: Array, labels: Array, log_posteriors: Array) -> Any:
        slopes = w * (jnp.exp(log_posteriors) - labels)
        rest = params._pull_back(jnp.where(w[:, None] > 0, x, jnp.nan), slopes)
        return dataclasses.replace(params, log_prior=slopes.sum(axis=1), **rest)

    return nan_where(~checks.passes(data_checks(params, data)), _weighted_mean(total, params, data))


def data_checks(params: Likelihood, data: Data) -> list[checks.Check]:
    """The checks on labelled rows."""
    labels = checks.labels_in_range(data.y, len(params.log_prior), data.weights)
    return [*checks.some_weight(data.weights), *params._cell_checks(data.X, data.weights), labels]


def _query_checks(params: Likelihood, X: Array) -> list[checks.Check]:
    return params._cell_checks(X, None)


def as_queried(params: Likelihood, X: Any) -> tuple[Any, Array]:
    """One model's parameters and some rows, in one dtype."""
    refuse_stacked(params.log_prior.ndim == 1, log_prior=params.log_prior)
    rows = as_matrix(X, params.log_prior, params._columns)
    return jax.tree.map(lambda leaf: cast(leaf, rows.dtype), params), rows


def _as_scored(params: Likelihood, X: Any, y: Any, weights: Any) -> tuple[Any, Data]:
    params, rows = as_queried(params, X)
    return params, with_targets(rows, y, weights, ())


def _apply(function: Callable[[Any, Array], Array], params: Likelihood, X: Any) -> Array:
    return checks.run_checked(function, _query_checks, *as_queried(params, X), table=X)
