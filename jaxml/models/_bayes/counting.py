"""Fitting by counting, and adding more rows to the counts."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Protocol

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxml.core import checks
from jaxml.core.blocks import add_trees, row_sum
from jaxml.core.containers import container
from jaxml.core.fit import Fit, Status, nan_where, report
from jaxml.core.implicit import zero_if_bad
from jaxml.core.inputs import Data, as_count, as_numbers, as_training_data, cast
from jaxml.core.linalg import or_one
from jaxml.models._bayes.scoring import (
    Likelihood,
    as_queried,
    block_for,
    cross_entropy,
    data_checks,
    tidy,
)
from jaxml.models._instances import with_targets
from jaxml.models._likelihood import one_hot

Total = Callable[[Callable[[Array, Array], Any]], Any]


class Recipe(Protocol):
    """A model's options, and how it turns rows into sums and sums into parameters."""

    def checks(self) -> list[checks.Check]:
        """The conditions on the options."""

    def count(self, total: Total, earlier: "Tally | None") -> tuple[Any, Any]:
        """The sums, and the origin that they are measured from, if they need one.

        ``total(f)`` adds up ``f(x, members)`` over blocks; ``members`` is ``(classes, n)`` weights.
        """

    def estimate(self, log_prior: Array, sums: Any, origin: Any) -> Any:
        """The parameters."""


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
    sums: Any
    lost: Any
    origin: Any
    recipe: Any
    priors: Array | None


def as_priors(priors: Any, n_classes: int, dtype: Any) -> Array | None:
    """One share for each class, if they are given."""
    if priors is None:
        return None
    if (shares := as_numbers("priors", priors)).shape != (n_classes,):
        raise ValueError(f"priors has shape {shares.shape}, but n_classes is {n_classes}.")
    return cast(shares, dtype)


def fitted(
    name: str,
    X: Any,
    y: Any,
    weights: Any,
    n_classes: Any,
    priors: Any,
    recipe_for: Callable[[Any, int], Recipe],
) -> Any:
    """The public ``fit``, given the function from a dtype and a column count to its recipe."""
    data = as_training_data(X, as_numbers("y", y), weights)
    checks.refuse_misshapen_labels(data.y)
    n_classes, recipe = (
        as_count("n_classes", n_classes, 2),
        recipe_for(data.X.dtype, data.X.shape[1]),
    )
    result = _counted(data, recipe, as_priors(priors, n_classes, data.X.dtype), None, n_classes)
    return report(name, result, lambda: checks.explain(_checks(result, data), X), depth=1)


def update(fit: Fit, X: Any, y: Any, *, weights: Any = None) -> Fit:
    """The fit to all rows so far and these. Its ``loss`` is that of these alone.

    ``X`` has shape ``(n, d)``, and ``y`` and ``weights`` ``(n,)``.

    It is pure, so it can run in ``lax.scan``. Each new shape compiles: pad with rows of weight 0.
    """
    data = with_targets(as_queried(fit.params, X)[1], y, weights, ())
    tally = jax.tree.map(lambda leaf: cast(leaf, data.X.dtype), fit.info["tally"])
    result = _counted(data, tally.recipe, tally.priors, tally, len(tally.sizes))
    return report("update", result, lambda: checks.explain(_checks(result, data), X))


@functools.partial(jax.jit, static_argnums=4)
def _counted(
    data: Data, recipe: Recipe, priors: Array | None, earlier: Tally | None, n_classes: int
) -> Fit[Likelihood]:
    data = checks.opaque(data)

    def total(function: Callable[[Array, Array], Any]) -> Any:
        def of_block(w: Array, x: Array, y: Array) -> Any:
            return function(tidy(x), w * one_hot(y, n_classes))

        block = block_for(data.X.shape[1], n_classes)
        return row_sum(of_block, zero_if_bad(data.weights), data.X, data.y, block=block)

    sums, origin = recipe.count(total, earlier)
    counted = total(lambda _, members: members.sum(axis=1)), sums
    lost = jax.tree.map(jnp.zeros_like, counted)
    if earlier is not None:
        counted, lost = _two_sum((earlier.sizes, earlier.sums), add_trees(counted, earlier.lost))
    sizes, sums = counted
    params = recipe.estimate(log_share(sizes if priors is None else priors), sums, origin)
    tally = Tally(sizes, sums, lost, origin, recipe, priors)
    fit = Fit(params, cross_entropy(params, data), jnp.int32(1), jnp.int32(0), {"tally": tally})
    # NaN sizes mark a tally that once took bad rows.
    valid = checks.passes(_checks(fit, data)) & ~jnp.isnan(sizes[0])
    params, error, sizes = nan_where(~valid, (params, fit.loss, sizes))
    status = jnp.where(valid, Status.CONVERGED, Status.INVALID_INPUT).astype(jnp.int32)
    return Fit(
        params, error, fit.n_iter, status, {"tally": dataclasses.replace(tally, sizes=sizes)}
    )


def _two_sum(old: Any, new: Any) -> tuple[Any, Any]:
    """Knuth's sum and its exact rounding error. The barriers keep XLA from cancelling it."""

    def error(a: Array, b: Array, total: Array) -> Array:
        b_part = lax.optimization_barrier(total - a)
        return (a - lax.optimization_barrier(total - b_part)) + (b - b_part)

    totals = checks.opaque(add_trees(old, new))
    return totals, jax.tree.map(error, old, new, totals)


def log_of(x: Array) -> Array:
    """The logarithm, with a derivative of 0 where it is ``-inf``."""
    return jnp.where(x > 0, jnp.log(or_one(x)), -jnp.inf)


def log_share(x: Array) -> Array:
    """The logarithm of each entry's share of its first axis. All zeros count as equal."""
    x = jnp.where(x.sum(axis=0) > 0, x, 1)
    return log_of(x / x.sum(axis=0))


def sums_to_one(name: str, total: Array, axis: str = "column") -> checks.Check:
    """Probabilities add up, but for the rounding of figures that someone typed."""
    return checks.Check(
        f"the sum of {name}", total, jnp.abs(total - 1) < 0.011, "it must be 1", axis
    )


def _checks(fit: Fit, data: Data) -> list[checks.Check]:
    tally = fit.info["tally"]
    found = [*tally.recipe.checks(), *data_checks(fit.params, data)]
    if tally.priors is not None:
        found.append(checks.non_negative("priors", tally.priors, "class"))
        found.append(sums_to_one("priors", tally.priors.sum()))
    return found
