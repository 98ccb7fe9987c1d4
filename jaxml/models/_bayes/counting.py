"""Fitting by counting, and adding more rows to the counts."""

import abc
import dataclasses
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxml.core import checks
from jaxml.core.blocks import add_trees, row_sum
from jaxml.core.containers import container
from jaxml.core.fit import Fit, nan_where, status_of
from jaxml.core.implicit import zero_if_bad
from jaxml.core.inputs import Data
from jaxml.core.linalg import or_one
from jaxml.core.spec import Options
from jaxml.core.types import PyTree
from jaxml.models._bayes.posteriors import (
    NaiveBayes,
    block_size,
    cross_entropy,
    unusable_as_missing,
)
from jaxml.models._likelihood import one_hot

# Adds up ``f(x, members)`` over blocks of rows. ``members`` has the shape ``(classes, n)``, and
# holds each row's weight in its own class.
SumOverRows: TypeAlias = Callable[[Callable[[Array, Array], Array]], Array]


class Statistics(NamedTuple):
    """A model's sufficient statistics: its sums, and what was subtracted from numeric cells."""

    sums: PyTree
    origin: Array | None = None


class Recipe(abc.ABC):
    """A model's options, and how it turns rows into sums and sums into parameters."""

    @classmethod
    def of(cls, dtype: np.dtype, options: Options) -> "Recipe":
        """From the model's own options, as the door has read them."""
        return cls(**options)

    @abc.abstractmethod
    def count(self, sum_over_rows: SumOverRows, earlier: Statistics | None) -> Statistics:
        """Those of these rows alone, in a form that can be added to the ``earlier`` ones."""

    @abc.abstractmethod
    def estimate(self, log_prior: Array, statistics: Statistics) -> NaiveBayes:
        """The parameters."""

    def checks(self, data: Data) -> list[checks.Check]:
        """Any conditions on a fit that the model's ``Spec`` cannot state."""
        return []


@container("naive_bayes.Tally")
@dataclasses.dataclass(frozen=True)
class Tally:
    """All that is kept of the rows seen.

    Attributes:
        sizes, sums: Each class's weight, and the model's own sums.
        lost: What rounding dropped from those two, so that a long stream still counts each row.
        origin: What was subtracted from numeric cells.
        recipe, priors: The options.
    """

    sizes: Array
    sums: PyTree
    lost: PyTree
    origin: Array | None
    recipe: Recipe
    priors: Array | None


def solve(data: Data, valid: Array, recipe: Recipe, n_classes: int, priors: Array | None) -> Fit:
    """The fit to these rows."""
    sizes, counted = _count(data, recipe, n_classes, earlier=None)
    nothing_lost = jax.tree.map(jnp.zeros_like, (sizes, counted.sums))
    tally = Tally(sizes, counted.sums, nothing_lost, counted.origin, recipe, priors)
    return _fit_of(tally, data, valid)


def add_rows(fit: Fit, data: Data, valid: Array) -> Fit:
    """The fit to the earlier rows and these."""
    old: Tally = fit.info["tally"]
    sizes, counted = _count(data, old.recipe, len(old.sizes), Statistics(old.sums, old.origin))
    to_add = add_trees((sizes, counted.sums), old.lost)
    (sizes, sums), lost = _two_sum((old.sizes, old.sums), to_add)
    tally = dataclasses.replace(old, sizes=sizes, sums=sums, lost=lost, origin=counted.origin)
    was_valid = ~jnp.isnan(old.sizes[0])
    return _fit_of(tally, data, valid & was_valid)


def _count(
    data: Data, recipe: Recipe, n_classes: int, earlier: Statistics | None
) -> tuple[Array, Statistics]:
    """Each class's weight, and the model's statistics."""

    def sum_over_rows(function: Callable[[Array, Array], Array]) -> Array:
        def of_block(weights: Array, x: Array, y: Array) -> Array:
            members = jnp.where(one_hot(y, n_classes), weights, 0)
            return function(unusable_as_missing(x), members)

        block = block_size(data.X, n_classes)
        return row_sum(of_block, zero_if_bad(data.weights), data.X, data.y, block=block)

    sizes = sum_over_rows(lambda _, members: members.sum(axis=1))
    return sizes, recipe.count(sum_over_rows, earlier)


def _fit_of(tally: Tally, data: Data, valid: Array) -> Fit:
    log_prior = log_share(tally.sizes if tally.priors is None else tally.priors)
    params = tally.recipe.estimate(log_prior, Statistics(tally.sums, tally.origin))
    params, loss = nan_where(~valid, (params, cross_entropy(params, data)))
    # NaN sizes tell every later update that this tally took bad input.
    tally = dataclasses.replace(tally, sizes=nan_where(~valid, tally.sizes))
    return Fit(params, loss, jnp.int32(1), status_of(valid), {"tally": tally})


def _two_sum(old: PyTree, new: PyTree) -> tuple[PyTree, PyTree]:
    """Knuth's sum and its exact rounding error. The barriers keep XLA from cancelling it."""

    def error(a: Array, b: Array, total: Array) -> Array:
        b_part = lax.optimization_barrier(total - a)
        a_part = lax.optimization_barrier(total - b_part)
        return (a - a_part) + (b - b_part)

    totals = checks.opaque(add_trees(old, new))
    return totals, jax.tree.map(error, old, new, totals)


def safe_log(x: Array) -> Array:
    """The logarithm, with a derivative of 0 where it is ``-inf``."""
    return jnp.where(x > 0, jnp.log(or_one(x)), -jnp.inf)


def log_share(x: Array) -> Array:
    """The logarithm of each entry's share of its first axis. All zeros count as equal."""
    x = jnp.where(x.sum(axis=0) > 0, x, 1)
    return safe_log(x / x.sum(axis=0))


def sums_to_one(name: str, total: Array) -> checks.Check:
    """Probabilities add up, but for the rounding of figures that someone typed."""
    near_one = jnp.abs(total - 1) < 0.011
    return checks.Check(f"the sum of {name}", total, near_one, "it must be 1", "column")
