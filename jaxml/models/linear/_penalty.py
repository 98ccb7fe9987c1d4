"""A penalty that may differ by target: reading it, and solving with a factor for each value.

Users lay it out like ``coef``. Solvers hold targets first, as ``(targets, 1)`` or ``(targets, d)``.
"""

import dataclasses
from collections.abc import Callable
from typing import ClassVar, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxml.core import checks
from jaxml.core.inputs import Sizes, as_numbers, cast
from jaxml.core.options import Number
from jaxml.core.types import PyTree

F = TypeVar("F")


def non_negative(name: str, value: Array) -> checks.Check:
    """Every entry is finite and at least zero."""
    check = checks.non_negative(name, value)
    if value.ndim < 2:
        return check
    # One entry stands for each target: its first bad one, if it has any.
    shown = jnp.take_along_axis(value, check.ok.argmin(axis=0, keepdims=True), axis=0)
    return checks.non_negative(name, shown[0], axis="target")


@dataclasses.dataclass(frozen=True)
class TargetPenalty(Number):
    """One number, one for each column, or a matrix of shape ``(1, targets)`` or ``(d, targets)``.

    Declaring it tells ``sweep`` that each target is a problem of its own, whose loss is half its
    mean squared error.

    Attributes:
        path: A quick way to score many values on disjoint folds, as ``_path.fold_errors``.
    """

    check: Callable[[str, Array], checks.Check] | None = non_negative
    per_column: bool = True
    path: Callable[..., PyTree] | None = None
    per_target: ClassVar[bool] = True

    def read(self, name: str, value: PyTree, sizes: Sizes) -> Array:
        array = as_numbers(name, value)
        is_matrix = array.ndim == 2 and len(array) in (1, sizes.columns)
        if not is_matrix and array.shape not in ((), (sizes.columns,)):
            raise ValueError(
                f"{name} has shape {array.shape}: it must be one number, or one for each of the "
                f"{sizes.columns} columns. To differ by target it must be (1, targets), such as "
                f"{name}[None], or ({sizes.columns}, targets). "
                "To try several values, use jax.vmap or jaxml.sweep."
            )
        if isinstance(array, jax.core.Tracer):
            return jnp.asarray(array, sizes.dtype)
        return cast(np.asarray(array), sizes.dtype)


def refuse_other_targets(y: Array, **penalties: Array | None) -> None:
    """Refuse a matrix that does not have a column for each target."""
    for name, value in penalties.items():
        if value is not None and value.ndim == 2 and value.shape[1:] != y.shape[1:]:
            targets = f"{y.shape[1]} targets" if y.ndim == 2 else "no axis of targets"
            raise ValueError(
                f"{name} has shape {value.shape}, but y has {targets}. A matrix needs a column for "
                "each target. To try several values, use jax.vmap or jaxml.sweep."
            )


def varies_both_ways(lam: Array) -> bool:
    """Whether a solver's penalty differs by target and by column, so that no basis serves all."""
    return lam.ndim == 2 and lam.shape[1] > 1


def by_penalty(
    factorise: Callable[[Array], F], apply: Callable[[F, Array], Array], lam: Array, b: Array
) -> Array:
    """``apply(factorise(lam[t]), b[t:t + 1])`` for each target ``t``, joined.

    Only one factor exists at a time, and targets that have the same penalty share it.
    """
    order = jnp.argsort(lam.sum(axis=1))
    in_order = lam[order]
    changes = jnp.any(in_order[1:] != in_order[:-1], axis=1)
    is_new = jnp.pad(changes, (1, 0), constant_values=True)

    def one_target(factor: F, target: tuple[Array, Array, Array]) -> tuple[F, Array]:
        is_new, penalty, row = target
        factor = lax.cond(is_new, lambda: factorise(penalty), lambda: factor)
        return factor, apply(factor, row[None])[0]

    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(factorise, lam[0]))
    _, results = lax.scan(one_target, blank, (is_new, in_order, b[order]))
    return results[jnp.argsort(order)]
