"""Every row's held-out error from one factorisation: its residual over one less its leverage."""

import jax.numpy as jnp
from jax import Array, lax

from jaxml.core import checks
from jaxml.core.implicit import without_derivative
from jaxml.core.inputs import Data
from jaxml.core.linalg import epsilon, matmul, or_one
from jaxml.core.rows import Rows


def residuals(data: Data, lam: Array, fit_intercept: bool) -> Array:
    """Shaped like ``data.y``."""
    errors = _held_out_errors(*lax.stop_gradient((data, lam)), fit_intercept)
    return without_derivative(errors.reshape(data.y.shape), (data, lam))


def _held_out_errors(data: Data, lam: Array, fit_intercept: bool) -> Array:
    rows = Rows.of(data._replace(y=data.y.reshape(len(data.y), -1)))
    shares = rows.weights / rows.total
    table = jnp.concatenate([checks.clean(rows.X), rows.y], axis=1)
    if fit_intercept:
        table -= rows.typical(table)
        table -= matmul(shares, table)
    table *= jnp.sqrt(shares)[:, None]
    X, y = jnp.split(table, [data.X.shape[1]], axis=1)

    basis, singular, _ = jnp.linalg.svd(X, full_matrices=False)
    above_rounding = singular > 4 * epsilon(singular) * singular[0]
    basis = jnp.where(above_rounding, basis, 0)
    projected = matmul(basis.T, y)

    # One less each row's leverage in an unpenalised fit, and that fit's residuals.
    room = (1 - shares if fit_intercept else 1) - jnp.sum(basis**2, axis=1)
    fitted_exactly = room < 64 * epsilon(room)
    room = jnp.where(fitted_exactly, 0, room)
    unexplained = jnp.where(fitted_exactly[:, None], 0, y - matmul(basis, projected))

    # Summing what the penalty gives back, not subtracting what the fit takes, keeps a wide
    # table's digits.
    penalty = rows.per_row(lam)
    shrinkage = penalty / or_one(singular**2 + penalty)
    # With no penalty, a row that alone sets a direction takes the limit of a vanishing one.
    at_limit = (fitted_exactly & (lam == 0))[:, None]
    shrinkage = jnp.where(at_limit, (singular[0] / or_one(singular)) ** 2, shrinkage)
    residuals = unexplained + matmul(basis * shrinkage, projected)
    room += jnp.sum(basis**2 * shrinkage, axis=1)

    errors = residuals / or_one(room * jnp.sqrt(shares))[:, None]
    return jnp.where((shares > 0)[:, None], errors, 0)
