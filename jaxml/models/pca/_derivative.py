"""The kept part of a spectrum, as a smooth function of the rows.

Each vector is a stationary point of Rayleigh's quotient. Unlike the derivative of ``eigh``, that
does not mind if the values that were dropped repeat.
"""

import jax
import jax.numpy as jnp
from jax import Array

from jaxml.core.implicit import Operator, root
from jaxml.core.linalg import matmul, or_one
from jaxml.core.rows import Rows, weigh
from jaxml.models.pca._spectrum import Spectrum


def rebuild(found: Spectrum, rows: Rows, count: Array, k: int) -> tuple[Spectrum, Array]:
    """``k`` components, of which those past ``count`` are zeros; and the total variance."""
    # The offset is 0 but for rounding. It carries the mean's derivative.
    offset = rows._replace(shift=found.mean).mean(lambda x, _, w: matmul(w, x))
    centred = rows._replace(shift=found.mean + offset)
    kept = (jnp.arange(k) < count)[:, None]
    largest = or_one(found.values[0])

    def variances_along(vectors: Array) -> Array:
        def of_block(x: Array, _: Array, w: Array) -> Array:
            return weigh(w, matmul(vectors, x.T) ** 2).sum(axis=1)

        return centred.mean(of_block, width=k)

    def quotients(vectors: Array) -> Array:
        squared_lengths = jnp.sum(vectors**2, axis=1)
        rayleigh = variances_along(vectors) / or_one(squared_lengths)
        # A quotient ignores its vector's length, so a penalty holds that at 1.
        penalty = largest * (squared_lengths - 1) ** 2 / 8
        return jnp.sum(rayleigh / 2 + penalty)

    def stationarity(vectors: Array) -> Array:
        return jnp.where(kept, jax.grad(quotients)(vectors), 0)

    def solve(_: Operator, b: Array) -> Array:
        """The Hessian is diagonal in the eigenvectors, and holds the gaps between their values."""
        is_own = jnp.eye(k, len(found.values), dtype=bool)
        gaps = jnp.where(is_own | ~kept, largest, found.values - found.values[:k, None])
        along = matmul(b, found.vectors.T)
        inside = matmul(jnp.where(along == 0, 0, along / gaps), found.vectors)
        if len(found.vectors) == b.shape[1]:
            return inside
        # A wide table has further directions, whose values are all 0.
        outside = b - matmul(along, found.vectors)
        return inside - outside / or_one(found.values[:k, None])

    vectors = root(stationarity, found.vectors[:k], solve)
    smooth = Spectrum(
        values=jnp.where(kept[:, 0], variances_along(vectors), 0),
        vectors=jnp.where(kept, vectors, 0),
        mean=centred.shift,
    )
    total = centred.mean(lambda x, _, w: weigh(w, jnp.sum(x * x, axis=1)).sum())
    return smooth, total
