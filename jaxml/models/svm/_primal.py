"""The linear kernel on many rows, by Newton steps on an augmented Lagrangian.

With ``u = 1 - y score``, the multipliers ``alpha = clip(anchor + C u / width, 0, C)`` round off the
hinge's corner. Once that smooth problem is solved, they become the anchor and the width shrinks.
At the fixed point the rounding is gone. A step costs one product of the columns, at any scale.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import cho_solve

from jaxml.core.blocks import block_rows, row_map, row_sum
from jaxml.core.checks import clean
from jaxml.core.fit import Status
from jaxml.core.linalg import einsum, epsilon, inner, matmul, max_norm
from jaxml.core.loop import Progress, iterate
from jaxml.models.svm._dual import Box, Solution, Stopping
from jaxml.optimize.descent import Point, StallDetector


class _State(NamedTuple):
    """``theta`` is the coefficients and then the intercept. ``share`` is ``alpha / C``."""

    theta: Array
    anchor: Array
    width: Array
    share: Array
    records: StallDetector


def solve(X: Array, shift: Array, box: Box, stop: Stopping) -> tuple[Solution, Array]:
    """The solution for the rows less ``shift``, and the coefficient of each column."""
    d, eps, limits = X.shape[1], epsilon(X), box.high - box.low
    block, live = block_rows(d + 1), limits > 0
    narrowest = jnp.maximum(stop.tol / 4, 1000 * eps)
    penalised = jnp.append(jnp.ones(d, X.dtype), 0)

    def scores_of(theta: Array) -> Array:
        scores = row_map(lambda x: matmul(clean(x) - shift, theta[:-1]), X, block=block)
        return jnp.where(live, scores + theta[-1], 0)

    def sums(w: Array, x: Array, pull: Array, bends: Array) -> tuple[Array, Array]:
        design = jnp.pad(clean(x) - shift, ((0, 0), (0, 1)), constant_values=1)
        return matmul(w * pull, design), einsum("ni,nj->ij", design * (w * bends)[:, None], design)

    def step(old: _State, _: Array) -> tuple[_State, Progress]:
        u = 1 - box.y * scores_of(old.theta)
        raw = old.anchor + u / old.width
        share = jnp.clip(raw, 0, 1)
        bends = ((raw > 0) & (raw < 1)) / old.width
        pull, hessian = row_sum(sums, limits, X, box.y * share, bends, block=block)
        # With no row on the margin the intercept has no curvature, so it gets a little.
        floor = penalised.at[-1].set(0.01 * limits.sum() / live.sum(dtype=X.dtype) / old.width)
        hessian += jnp.diag(floor + 16 * eps * jnp.diagonal(hessian))
        direction = cho_solve((jnp.linalg.cholesky(hessian), True), pull - penalised * old.theta)
        change = -box.y * scores_of(direction)

        unsolved = max_norm(change)
        violation = 2 * max_norm(live * jnp.where(u > 0, u * (share < 1), u * (share > 0)))
        # Only if the step takes no row past a corner do the multipliers after it add up to coef.
        after = jnp.clip(raw + change / old.width, 0, 1)
        surprise = max_norm(live * (after - share - bends * change))
        error = violation + unsolved + 100 * stop.tol * surprise
        hinge = inner(limits, jnp.maximum(u, 0)) + inner(penalised * old.theta, old.theta) / 2
        records = old.records.after(Point(None, hinge, None, error, None))
        solved = unsolved <= jnp.maximum(0.1 * jnp.minimum(violation, old.width), stop.tol / 8)
        solved |= (records.idle > 0) & (records.idle % 10 == 0)

        def slope(t: Array) -> Array:
            shares = jnp.clip(raw + t * change / old.width, 0, 1)
            ahead = old.theta + t * direction
            return inner(penalised * ahead, direction) + inner(limits * shares, change)

        length = jnp.where(error <= stop.tol, 1, _zero_of(slope, X.dtype))
        anchor = jnp.where(solved, jnp.clip(raw + length * change / old.width, 0, 1), old.anchor)
        width = jnp.where(solved, jnp.maximum(old.width / 4, narrowest), old.width)
        new = _State(old.theta + length * direction, anchor, width, after, records)
        return new, Progress(error, stop.tol, records.stalled)

    zeros = jnp.zeros_like(limits)
    first = _State(0 * penalised, zeros, jnp.array(4, X.dtype), zeros, StallDetector.none(X.dtype))
    end, n_iter, status, _ = iterate(step, first, stop.max_iter, stop.valid)
    coef, dual = end.theta[:-1], box.y * limits * end.share
    scores = scores_of(end.theta * penalised)
    wanted = box.y - scores
    intercept = jnp.where(status == Status.CONVERGED, box.intercept(dual, wanted), end.theta[-1])
    gap = box.gap(dual, wanted)
    return Solution(dual, intercept, scores, inner(coef, coef), gap, n_iter, status), coef


def _zero_of(slope: Callable[[Array], Array], dtype: Any) -> Array:
    """Where a rising ``slope`` crosses 0, by halving the range of its logarithm."""

    def halve(i: Array, power: Array) -> Array:
        return power - jnp.sign(slope(2**power)) * 16 * 0.5 ** i.astype(dtype)

    return 2 ** lax.fori_loop(0, 20, halve, jnp.array(-16, dtype))
