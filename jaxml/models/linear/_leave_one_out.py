"""Every row's held-out error from one factorisation: its residual over one less its leverage."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxml.core import checks
from jaxml.core.fit import nan_where
from jaxml.core.implicit import without_derivative
from jaxml.core.inputs import Data, as_flag, as_numbers, as_option, as_training_data
from jaxml.core.linalg import epsilon, matmul, or_one
from jaxml.core.rows import Rows


def leave_one_out_residuals(
    X: Any, y: Any, *, weights: Any = None, lam: Any = 0.0, fit_intercept: bool = True
) -> Array:
    """Each row's ``y`` less its prediction by the fit to all other rows, shaped like ``y``.

    ``X`` has the shape ``(n, d)``, and ``lam`` is a scalar, whose values share their work under
    ``vmap``. A row goes with all its weight; one of weight 0 gives 0. It has no derivative.
    """
    data = as_training_data(X, as_numbers("y", y), weights)
    checks.refuse_misshapen_values(data.y)
    errors = _centred if as_flag("fit_intercept", fit_intercept) else _uncentred
    return checks.run_checked(errors, _checks, data, as_option("lam", lam, data.X.dtype), table=X)


def _checks(data: Data, lam: Array) -> list[checks.Check]:
    targets = checks.usable_rows("y", data.y, data.weights)
    return [*checks.weighted_rows(data.X, data.weights), targets, checks.non_negative("lam", lam)]


def _centred(data: Data, lam: Array) -> Array:
    return _errors(data, lam, centre=True)


def _uncentred(data: Data, lam: Array) -> Array:
    return _errors(data, lam, centre=False)


def _errors(data: Data, lam: Array, centre: bool) -> Array:
    frozen, lam = lax.stop_gradient(data), lax.stop_gradient(given := lam)
    rows = Rows.of(frozen._replace(y=frozen.y.reshape(len(data.y), -1)))
    shares, d = rows.weights / rows.total, data.X.shape[1]
    table = jnp.concatenate([checks.clean(rows.X), rows.y], axis=1)
    if centre:
        table -= rows.typical(table)
        table -= matmul(shares, table)
    table *= jnp.sqrt(shares)[:, None]
    basis, singular, _ = jnp.linalg.svd(table[:, :d], full_matrices=False)
    basis *= singular > 4 * epsilon(singular) * singular[0]
    along = matmul(basis.T, table[:, d:])
    # Summing what the fit leaves, not subtracting what it takes, keeps a wide table's digits.
    left = rows.per_row(lam) / or_one(singular**2 + rows.per_row(lam))
    free = 1 - centre * shares - jnp.sum(basis**2, axis=1)
    spanned = free < 64 * epsilon(free)
    outside = jnp.where(spanned[:, None], 0, table[:, d:] - matmul(basis, along))
    # With no penalty, a row that alone sets a direction takes the limit of a vanishing one.
    limit = (spanned & (lam == 0))[:, None]
    left = jnp.where(limit, (singular[0] / or_one(singular)) ** 2, left)
    residuals = outside + matmul(basis * left, along)
    room = jnp.where(spanned, 0, free) + jnp.sum(basis**2 * left, axis=1)
    errors = (shares > 0)[:, None] * residuals / or_one(room * jnp.sqrt(shares))[:, None]
    errors = nan_where(~checks.passes(_checks(frozen, lam)), errors.reshape(data.y.shape))
    return without_derivative(errors, (data, given))
