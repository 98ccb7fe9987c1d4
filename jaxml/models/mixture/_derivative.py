"""The optimum as a smooth function of the rows and the penalty.

It is sought in coordinates that whiten each component. There the Hessian is near a diagonal that
holds only the proportions, wherever the components do not overlap.
"""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from jaxml.core.implicit import root
from jaxml.core.inputs import Data
from jaxml.core.linalg import conjugate_gradients, einsum, matmul, or_one
from jaxml.core.rows import Rows
from jaxml.models.mixture import _gaussians
from jaxml.models.mixture._gaussians import Params


def rebuild(found: Params, inputs: tuple[Data, Array]) -> tuple[Params, Array]:
    """The parameters and the objective."""
    data, lam = inputs
    rows = Rows.of(data)
    lam = rows.per_row(lam)
    kind = found.covariance
    matrices = _gaussians.has_matrices(kind)
    whole = _gaussians.expanded(found)
    roots = jnp.linalg.cholesky(whole) if matrices else jnp.sqrt(whole)

    def moved(change: Params) -> Params:
        proportions = found.proportions * jnp.exp(change.proportions)
        if matrices:
            means = found.means + einsum("kde,ke->kd", roots, change.means)
            stretch = matmul(roots, matmul(_gaussians.expanded(change), roots.mT))
            covariances = found.covariances + (stretch[0] if kind == "tied" else stretch)
        else:
            means = found.means + roots * change.means
            covariances = found.covariances * (1 + change.covariances)
        return Params(proportions / proportions.sum(), means, covariances, kind)

    shares = found.proportions
    by_mean = _gaussians.like(found.means, shares)
    by_covariance = _gaussians.pooled(kind, _gaussians.like(whole, shares)) / 2
    stiffness, unravel = ravel_pytree(Params(shares, by_mean, by_covariance, kind))

    def pinned_objective(flat: Array) -> Array:
        """The pins hold still whatever leaves the mixture as it is."""
        change = unravel(flat)
        pins = jnp.sum(shares * change.proportions) ** 2
        pins += jnp.sum(jnp.where(stiffness > 0, 0, flat) ** 2)
        if matrices:
            skew = (change.covariances - change.covariances.mT) / 2
            pins += jnp.sum(by_covariance * skew**2)
        return _gaussians.objective(moved(change), rows, lam) + pins / 2

    gain = lax.stop_gradient(1 / or_one(stiffness))
    solve = functools.partial(conjugate_gradients, precondition=lambda residual: gain * residual)
    # Unlike zeros_like, this varies by lane, without which JAX fails on the derivative of a vmap.
    params = moved(unravel(root(jax.grad(pinned_objective), 0 * stiffness, solve)))
    return params, _gaussians.objective(params, rows, lam)
