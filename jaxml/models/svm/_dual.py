"""The dual problem, by sequential minimal optimisation within small working sets.

With ``coef = y alpha`` between ``low`` and ``high`` and summing to 0, it minimises
``coef @ K @ coef / 2 - y @ coef``. Each row's ``y - K @ coef`` is the intercept that would put it
on the margin. The KKT gap is how far these overlap between rows that may rise and rows that may
fall, as in libsvm (Fan, Chen and Lin, 2005).
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxml.core.kernels import Kernel
from jaxml.core.lanes import any_lane, if_any_lane, in_chunks
from jaxml.core.linalg import epsilon, inner, matmul, or_one
from jaxml.core.loop import Progress, iterate
from jaxml.optimize.descent import Point, Records

# Up to this many rows, the kernel matrix is held whole: 144 MB in float32.
_MOST_STORED = 6000
_WORKING_SET = 256
# Enough for the folds of one setting, which share their kernel matrix.
_LANES = 8


class Box(NamedTuple):
    """Each row's side, 1 or -1, and the bounds on its coefficient."""

    y: Array
    low: Array
    high: Array

    @classmethod
    def of(cls, y: Array, limits: Array) -> "Box":
        """From each row's ``C * weight``."""
        return cls(y, jnp.where(y > 0, 0, -limits), jnp.where(y > 0, limits, 0))

    def ends(self, coef: Array, wanted: Array) -> tuple[Array, Array]:
        """The intercepts wanted by the rows that may rise, and by those that may fall."""
        rising = jnp.where(coef < self.high, wanted, -jnp.inf)
        return rising, jnp.where(coef > self.low, wanted, jnp.inf)

    def gap(self, coef: Array, wanted: Array) -> Array:
        """The KKT gap."""
        rising, falling = self.ends(coef, wanted)
        return jnp.maximum(rising.max() - falling.min(), 0)

    def free(self, coef: Array) -> Array:
        """The rows on the margin."""
        return (coef > self.low) & (coef < self.high)

    def intercept(self, coef: Array, wanted: Array) -> Array:
        """The mean over the rows on the margin or, if there are none, the middle of its range."""
        rising, falling = self.ends(coef, wanted)
        ends, free = jnp.stack([rising.max(), falling.min()]), self.free(coef)
        middle = jnp.where(jnp.isfinite(ends), ends, ends[::-1]).mean()
        on_margin = jnp.where(free, wanted, 0).sum() / or_one(free.sum(dtype=coef.dtype))
        return jnp.where(free.any(), on_margin, middle)


class Solution(NamedTuple):
    """``scores`` are the training rows', without the intercept; ``norm`` is ``|w|^2``."""

    coef: Array
    intercept: Array
    scores: Array
    norm: Array
    gap: Array
    n_iter: Array
    status: Array


class Stopping(NamedTuple):
    """When to stop, and whether to start."""

    tol: Array
    max_iter: Array
    valid: Array


class _Matrix(NamedTuple):
    """The kernel matrix: ``among(rows)``, ``times(coef)`` and, if that is dear, ``part``."""

    among: Callable[[Array], Array]
    times: Callable[[Array], Array]
    part: Callable[[Array, Array], Array] | None = None


def solver(kernel: Kernel, X: Array) -> Callable[[Box, Stopping], Solution]:
    """Solves any problem on these rows. All that are solved under ``vmap`` share the distances."""
    precomputed = kernel.name == "precomputed"
    stored = precomputed or len(X) <= _MOST_STORED
    shared = kernel.raw(X, X) if stored and not precomputed else X

    def one(kernel: Kernel, shared: Array, box: Box, stop: Stopping) -> Solution:
        return _solve((_stored if stored else _computed)(kernel, shared), box, stop)

    return lambda box, stop: in_chunks(one, _LANES)(kernel, shared, box, stop)


def _stored(kernel: Kernel, raw: Array) -> _Matrix:
    # A row of weight 0 may overflow.
    matrix = jnp.nan_to_num(kernel.of_raw(raw))
    return _Matrix(lambda rows: matrix[rows[:, None], rows], lambda coef: matmul(matrix, coef))


def _computed(kernel: Kernel, X: Array) -> _Matrix:
    def among(rows: Array) -> Array:
        return jnp.nan_to_num(kernel.of_raw(kernel.raw(X[rows], X[rows])))

    def times(coef: Array) -> Array:
        return kernel.times(X, X, coef)

    return _Matrix(among, times, lambda rows, coef: kernel.times(X, X[rows], coef))


class _State(NamedTuple):
    coef: Array
    scores: Array
    newest: Array
    records: Records


def _solve(matrix: _Matrix, box: Box, stop: Stopping) -> Solution:
    n = len(box.y)

    def step(old: _State, i: Array) -> tuple[_State, Progress]:
        wanted = box.y - old.scores
        rows, real, newest = _working_set(box, old.coef, wanted, old.newest)
        before = old.coef[rows]
        bounds = (jnp.where(real, bound[rows], before) for bound in box[1:])
        # Solving a part far past the whole's gap is wasted; a working set of all rows is the whole.
        share = 0.1 * box.gap(old.coef, wanted) * (n > _WORKING_SET)
        tol = jnp.where(i > 0, jnp.maximum(stop.tol / 2, share), jnp.inf)
        after = _smo(matrix.among(rows), Box(box.y[rows], *bounds), before, wanted[rows], tol)
        coef = old.coef.at[jnp.where(real, rows, n)].set(after, mode="drop")
        if matrix.part is None:
            scores = matrix.times(coef)
        else:
            # Running scores drift, so only fresh ones may end the loop.
            scores = old.scores + matrix.part(rows, after - before)
            seems_done = (box.gap(coef, box.y - scores) <= stop.tol) & (i > 0)
            scores = if_any_lane(seems_done, lambda: matrix.times(coef), scores)
        gap, value = box.gap(coef, box.y - scores), inner(coef, scores / 2 - box.y)
        records = old.records.after(Point(None, value, None, gap, None))
        progress = Progress(gap + 0 * value, stop.tol, records.stalled)
        return _State(coef, scores, newest, records), progress

    zeros = jnp.zeros_like(box.y)
    first = _State(zeros, zeros, jnp.arange(min(n, _WORKING_SET // 2)), Records.none(zeros.dtype))
    (coef, scores, *_), n_iter, status, _ = iterate(step, first, stop.max_iter, stop.valid)
    wanted = box.y - scores
    intercept, gap = box.intercept(coef, wanted), box.gap(coef, wanted)
    return Solution(coef, intercept, scores, inner(coef, scores), gap, n_iter, status)


def _working_set(box: Box, coef: Array, wanted: Array, kept: Array) -> tuple[Array, Array, Array]:
    """The rows to work on, which of them are not repeats, and the newest half.

    Keeping the last round's newest stops rounds from undoing one another (Wen et al., 2018).
    """
    n = len(coef)
    if n <= _WORKING_SET:
        return jnp.arange(n), jnp.ones(n, bool), kept
    rising, falling = box.ends(coef, wanted)
    urgency = jnp.stack([rising - rising.max(), falling.min() - falling]).astype(jnp.float32)
    urgency = jnp.where(urgency <= 0, urgency, -jnp.inf).at[:, kept].set(-jnp.inf)
    newest = lax.optimization_barrier(lax.top_k(urgency, _WORKING_SET // 4))[1].ravel()
    rows, place = jnp.concatenate([kept, newest]), jnp.arange(_WORKING_SET)
    repeats = jnp.any((rows[:, None] == rows) & (place[:, None] > place), axis=1)
    return rows, ~repeats, newest.astype(kept.dtype)


def _smo(matrix: Array, box: Box, coef: Array, wanted: Array, tol: Array) -> Array:
    """Move the pair of coefficients that promises the greatest fall, until the gap is ``tol``."""
    diagonal, place = jnp.diagonal(matrix), jnp.arange(len(coef))
    least_curvature = jnp.maximum(epsilon(coef) * jnp.abs(diagonal), 1e-12)

    def move(state: tuple[Array, ...]) -> tuple[Array, ...]:
        coef, wanted, going, count = state
        rising, falling = box.ends(coef, wanted)
        i = rising.argmax()
        slopes = rising[i] - falling
        curvatures = jnp.maximum(diagonal[i] + diagonal - 2 * matrix[i], least_curvature)
        j = jnp.where(slopes > 0, slopes * slopes / curvatures, 0).argmax()
        going &= slopes.max() > tol
        room_i, room_j = box.high[i] - coef[i], coef[j] - box.low[j]
        size = jnp.where(
            going, jnp.minimum(slopes[j] / curvatures[j], jnp.minimum(room_i, room_j)), 0
        )
        # A step to a bound lands on it exactly.
        new_i = jnp.where(going & (size == room_i), box.high[i], coef[i] + size)
        new_j = jnp.where(going & (size == room_j), box.low[j], coef[j] - size)
        wanted -= (new_i - coef[i]) * matrix[i] + (new_j - coef[j]) * matrix[j]
        coef = jnp.where(place == i, new_i, jnp.where(place == j, new_j, coef))
        return coef, wanted, going, count + 1

    def goes_on(state: tuple[Array, ...]) -> Array:
        return any_lane(state[2]) & (state[3] < 8 * _WORKING_SET)

    return lax.while_loop(goes_on, move, (coef, wanted, tol < jnp.inf, jnp.int32(0)))[0]
