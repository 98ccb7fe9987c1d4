"""What the linear models share: scores ``X @ coef + intercept``, and their penalties."""

import dataclasses
from typing import Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxml.core.checks import Check, finite
from jaxml.core.containers import ColumnTable, Learned
from jaxml.core.fit import Fit, params_of
from jaxml.core.inputs import Data, as_numbers, cast, refuse_stacked
from jaxml.core.linalg import einsum
from jaxml.core.options import Number, Option, Start, Static
from jaxml.core.rows import Rows
from jaxml.core.sparse.table import SparseTable
from jaxml.core.types import MethodLike, PyTree
from jaxml.models._engine.design import Design
from jaxml.models._engine.penalty import Penalty
from jaxml.models._likelihood import Likelihood


@dataclasses.dataclass(frozen=True)
class Affine(Learned):
    """``coef`` has shape ``(d,)`` or ``(d, outputs)``, and ``intercept`` the shape of a row."""

    coef: Array
    intercept: Array

    def by_column(self) -> ColumnTable | None:
        coef = np.asarray(self.coef)
        if coef.ndim == 1:
            return ColumnTable(self.column_names, ["coef"], coef[:, None], self.intercept)
        headings = [f"coef[:, {output}]" for output in range(coef.shape[1])]
        return ColumnTable(self.column_names, headings, coef, self.intercept)

    def with_columns(self, order: list[int]) -> Self:
        return dataclasses.replace(self, coef=self.coef[np.array(order)])


A = TypeVar("A", bound=Affine)

L1 = Number(per_column=True, optional=True)
# The options of a descent, which a model's plan reads together as ``Settings``.
DESCENT_OPTIONS: dict[str, Option] = {
    "method": Static(),
    "init": Start(),
    "learning_rate": Option(),
    "stop": Static(),
    "tol": Option(),
    "max_iter": Option(),
    "history": Static(),
}


def refuse_unless_single(params: Affine, several_outputs: bool) -> None:
    """Refuse parameters that are not those of one model."""
    coef = params.coef
    axes = 2 if several_outputs else 1
    single = coef.ndim == axes and params.intercept.shape == coef.shape[1:]
    refuse_stacked(single, coef=coef, intercept=params.intercept)


def as_params(params: A, several: bool) -> A:
    """One model's parameters as arrays. ``several`` says that it has more than one output."""
    coef = as_numbers("coef", params.coef)
    intercept = as_numbers("intercept", params.intercept)
    params = dataclasses.replace(params, coef=coef, intercept=intercept)
    refuse_unless_single(params, several)
    return params


def as_start(
    init: A | Fit[A] | None,
    kind: type[A],
    shape: tuple[int, ...],
    dtype: DTypeLike,
    **static: PyTree,
) -> A:
    """Parameters of this ``kind`` to descend from, whose ``coef`` has this shape."""
    if init is None:
        return kind(cast(np.zeros(shape), dtype), cast(np.zeros(shape[1:]), dtype), **static)
    start = params_of(init)
    if not isinstance(start, kind):
        raise ValueError(f"init must be this model's Params, such as a fit's, not {type(start)}.")
    if np.shape(start.coef) != shape:
        raise ValueError(f"init.coef has shape {np.shape(start.coef)}, but this fit needs {shape}.")
    start = as_params(start, several=len(shape) > 1)
    return kind(cast(start.coef, dtype), cast(start.intercept, dtype), **static)


def as_penalty(
    lam: Array, l1: Array | None, positive: bool = False, method: MethodLike | None = None
) -> Penalty:
    """That of a fit. An ``l1`` that is known to be 0 leaves the objective smooth."""
    if isinstance(l1, np.ndarray) and not l1.any():
        l1 = None
    if positive and l1 is None:
        l1 = cast(np.zeros(()), lam.dtype)
    if l1 is not None and method is not None:
        raise ValueError(
            "a method of minimize needs a smooth objective, so it cannot take l1 or positive. "
            "Leave method out."
        )
    return Penalty(lam, l1, positive)


def start_checks(start: Affine) -> list[Check]:
    """The checks on ``init``."""
    return [finite("init.coef", start.coef), finite("init.intercept", start.intercept)]


def zero_unless(fit_intercept: bool, value: Array) -> Array:
    """``value``, which belongs to the intercept, or zeros for a fit that has none."""
    return value if fit_intercept else jnp.zeros_like(value)


def scores(params: Affine, X: Array | SparseTable) -> Array:
    """``X @ coef + intercept``, with the rows last: the layout in which lanes stack for free."""
    if isinstance(X, SparseTable):
        return (X @ params.coef + params.intercept).T
    return einsum("d...,nd->...n", params.coef, X) + params.intercept[..., None]


def value_and_gradient(
    likelihood: Likelihood, params: A, data: Data, penalty: Penalty
) -> tuple[Array, A]:
    """``J`` and its gradient. A penalty that is a matrix is laid out like ``coef``."""
    rows = Rows.of(data)
    coef = jnp.atleast_2d(params.coef.T)
    penalty = jax.tree.map(jnp.transpose, penalty.per_row(rows))
    slopes = Design.of(rows).value_and_grad(likelihood, coef, jnp.atleast_1d(params.intercept))
    by_coef = slopes.by_coef + penalty.lam * coef + penalty.slope_of_l1(coef)
    gradient = dataclasses.replace(
        params,
        coef=by_coef.T.reshape(params.coef.shape),
        intercept=slopes.by_offset.reshape(params.intercept.shape),
    )
    return slopes.loss + penalty.value(coef), gradient
