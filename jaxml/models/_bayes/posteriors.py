"""From a model's likelihoods to posteriors, cross-entropy and its gradient, all in log space.

Within a block of rows, the classes are the first axis and the rows the second.
"""

import abc
import dataclasses
from collections.abc import Callable
from typing import ClassVar, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxml.core import checks
from jaxml.core.blocks import block_rows, row_map, row_sum
from jaxml.core.cells import Layout
from jaxml.core.containers import ColumnTable, Learned
from jaxml.core.inputs import Data
from jaxml.core.linalg import row_products
from jaxml.core.rows import Rows
from jaxml.core.sparse.table import Sparse, map_entries
from jaxml.models._likelihood import one_hot

T = TypeVar("T")


class Scores(NamedTuple):
    """``log P(x | c)``, as the sum of two parts.

    Attributes:
        by_class: Shape ``(classes, n)``. It alone decides the posteriors.
        common: For each row, a part that all classes share.
    """

    by_class: Array
    common: Array | float = 0.0


@dataclasses.dataclass(frozen=True)
class NaiveBayes(Learned, abc.ABC):
    """The base of each model's parameters. Each leaf's last axis is the classes."""

    log_prior: Array

    _takes_sparse: ClassVar[bool] = False

    @abc.abstractmethod
    def _layout(self) -> Layout:
        """What the model expects of a row."""

    @abc.abstractmethod
    def _scores(self, x: Array) -> Scores:
        """The log likelihoods of a block of rows, with NaN for a missing cell."""

    @abc.abstractmethod
    def _pull_back(self, x: Array, slopes: Array) -> dict[str, Array]:
        """The gradient of ``sum(slopes * scores)`` in each field but ``log_prior``."""

    def _row_checks(self, X: Array, weights: Array | None) -> list[checks.Check]:
        """Any conditions on a row that the layout cannot state."""
        return []

    def _by_class(self, heading: str, values: np.ndarray) -> ColumnTable:
        """For ``by_column``, with each class's number put into the ``heading``."""
        headings = [heading.format(label) for label in range(len(self.log_prior))]
        return ColumnTable(self.column_names, headings, values)


P = TypeVar("P", bound=NaiveBayes)


def probabilities(params: NaiveBayes, X: Array) -> Array:
    """``P(c | x)``, shape ``(n, classes)``."""

    def of_block(x: Array) -> Array:
        return jax.nn.softmax(_logits(params, x), axis=0).T

    return row_map(of_block, X, block=block_size(X, len(params.log_prior)))


def log_joint(params: NaiveBayes, X: Array) -> Array:
    """``log P(c) + log P(x | c)``, shape ``(n, classes)``."""

    def of_block(x: Array) -> Array:
        scores = params._scores(unusable_as_missing(x))
        log_likelihoods = scores.by_class + scores.common
        return (params.log_prior[:, None] + log_likelihoods).T

    return row_map(of_block, X, block=block_size(X, len(params.log_prior)))


def cross_entropy(params: NaiveBayes, data: Data) -> Array:
    """The weighted mean of ``-log P(y | x)``."""

    def block_sum(_: Array, weights: Array, is_label: Array, log_posteriors: Array) -> Array:
        return -jnp.sum(weights * jnp.where(is_label, log_posteriors, 0))

    return _weighted_mean(block_sum, params, data)


def gradient(params: P, data: Data) -> P:
    """That of ``cross_entropy``, in which a class's score has slope ``P(c | x) - [y = c]``."""

    def block_sum(x: Array, weights: Array, is_label: Array, log_posteriors: Array) -> P:
        slopes = weights * (jnp.exp(log_posteriors) - is_label.astype(x.dtype))
        # A row of weight 0 may be so far out that its square overflows, and 0 * inf is NaN.
        x = map_entries(_missing_unless, unusable_as_missing(x), by_row=[weights > 0])
        by_field = {"log_prior": slopes.sum(axis=1), **params._pull_back(x, slopes)}
        return dataclasses.replace(params, **by_field)  # type: ignore[arg-type]

    return _weighted_mean(block_sum, params, data)


def _logits(params: NaiveBayes, x: Array) -> Array:
    """The log posteriors, but for a constant in each row."""
    return params.log_prior[:, None] + params._scores(unusable_as_missing(x)).by_class


def _weighted_mean(
    block_sum: Callable[[Array, Array, Array, Array], T], params: NaiveBayes, data: Data
) -> T:
    """The mean of ``block_sum(x, weights, is_label, log_posteriors)``."""
    rows = Rows.of(data)
    n_classes = len(params.log_prior)

    def of_block(weights: Array, x: Array, y: Array) -> T:
        logits = _logits(params, x)
        # A row of weight 0 may be impossible in some class, and must still add nothing.
        possible = logits > -jnp.inf
        logits = jnp.where((weights == 0) & ~possible, 0, logits)
        return block_sum(x, weights, one_hot(y, n_classes), jax.nn.log_softmax(logits, axis=0))

    sums = row_sum(of_block, rows.weights, data.X, rows.y, block=block_size(data.X, n_classes))
    return jax.tree.map(lambda total: total / rows.total, sums)


def unusable_as_missing(x: Array) -> Array:
    """With NaN for each unusable cell, so that a weight of 0 silences it."""
    return map_entries(lambda cells: _missing_unless(cells, checks.usable(cells)), x)


def _missing_unless(cells: Array, kept: Array) -> Array:
    return jnp.where(kept, cells, jnp.nan)


def block_size(X: Array, n_classes: int) -> int:
    """The rows to take at a time."""
    return block_rows(X.shape[1] * n_classes // 2)


def class_products(table: Array, x: Array | Sparse) -> Array:
    """``(x @ table).T``. The small side is transposed beforehand, which a CPU prefers."""
    return row_products(checks.opaque(table.T), x)


def weighted_logs(logs: Array, counts: Array | Sparse) -> Array:
    """``(counts @ logs).T``, where a count of 0 times ``-inf`` is 0."""
    never_occurs = logs == -jnp.inf
    # One product sums the finite logs, and counts the words that cannot occur.
    tables = [jnp.where(never_occurs, 0, logs), never_occurs.astype(logs.dtype)]
    sums, impossible = jnp.split(class_products(jnp.concatenate(tables, axis=1), counts), 2)
    return jnp.where(impossible > 0, -jnp.inf, sums)
