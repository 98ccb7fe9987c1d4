"""The dual problem, by sequential minimal optimisation within small working sets.

With ``coef = y alpha`` between ``low`` and ``high`` and summing to 0, it minimises
``coef @ K @ coef / 2 - y @ coef``. Each row's ``y - K @ coef`` is the intercept that would put it
on the margin. The KKT gap is how far these overlap between rows that may rise and rows that may
fall, as in libsvm (Fan, Chen and Lin, 2005).
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import sequential_vmap

from jaxml.core.blocks import row_sum
from jaxml.core.checks import clean
from jaxml.core.devices import on_cpu
from jaxml.core.kernels import Kernel
from jaxml.core.lanes import if_any_lane, in_chunks
from jaxml.core.linalg import epsilon, inner, matmul, or_one
from jaxml.core.loop import Progress, iterate
from jaxml.core.neighbours import smallest
from jaxml.core.rows import middle

# Up to this many rows, the kernel matrix is held whole: 144 MB in float32.
_MOST_STORED = 6000
_WORKING_SET = 128
# Enough for the folds of one setting, which share their kernel matrix.
_LANES = 8
# The times that fresh scores may deny convergence, before it is put down to rounding.
_PATIENCE = 10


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


def solver(kernel: Kernel, X: Array) -> Callable[[Box, Stopping], Solution]:
    """Solves any problem on these rows. All that are solved under ``vmap`` share the distances."""
    precomputed = kernel.name == "precomputed"
    if not precomputed and len(X) > _MOST_STORED:
        return functools.partial(in_chunks(_solve, 1 if on_cpu() else _LANES), _Computed(kernel, X))

    def one(kernel: Kernel, raw: Array, box: Box, stop: Stopping) -> Solution:
        # On a CPU, lanes that take turns neither wait for one another nor leave the cache.
        return (sequential_vmap(_solve) if on_cpu() else _solve)(_Stored.of(kernel, raw), box, stop)

    return functools.partial(in_chunks(one, _LANES), kernel, X if precomputed else kernel.raw(X, X))


class _Stored(NamedTuple):
    """The kernel matrix, less a ``level``, which coefficients that sum to 0 would only round on."""

    matrix: Array
    level: Array

    @classmethod
    def of(cls, kernel: Kernel, raw: Array) -> "_Stored":
        # A row of weight 0 may overflow.
        level = middle(clean(kernel.of_raw(raw[0, jnp.arange(1, 10) * (len(raw) - 1) // 9])))
        return cls(jnp.nan_to_num(kernel.of_raw(raw)) - level, level)

    def among(self, rows: Array) -> Array:
        return self.matrix[rows[:, None], rows]

    def times(self, coef: Array) -> Array:
        # Large coefficients cancel, and short runs round five times less than one long one.
        return row_sum(matmul, coef, self.matrix, block=64) + self.level * coef.sum()

    def part(self, rows: Array, coef: Array) -> Array:
        """``times`` for coefficients that are 0 outside these rows."""
        return matmul(coef, self.matrix[rows])


class _Computed(NamedTuple):
    """The same, computed as it is needed."""

    kernel: Kernel
    X: Array

    def among(self, rows: Array) -> Array:
        return jnp.nan_to_num(self.kernel.of_raw(self.kernel.raw(self.X[rows], self.X[rows])))

    def times(self, coef: Array) -> Array:
        return self.kernel.times(self.X, self.X, coef)

    def part(self, rows: Array, coef: Array) -> Array:
        return self.kernel.times(self.X, self.X[rows], coef)


class _State(NamedTuple):
    coef: Array
    scores: Array
    newest: Array
    refuted: Array


def _solve(matrix: _Stored | _Computed, box: Box, stop: Stopping) -> Solution:
    n = len(box.y)

    def step(old: _State, i: Array) -> tuple[_State, Progress]:
        wanted = box.y - old.scores
        rows, real, newest = _working_set(box, old.coef, wanted, old.newest)
        before = old.coef[rows]
        bounds = (jnp.where(real, bound[rows], before) for bound in box[1:])
        # Solving a part far past the whole's gap is wasted; a working set of all rows is the whole.
        share = 0.1 * box.gap(old.coef, wanted) * (n > _WORKING_SET)
        tol = jnp.where(i > 0, jnp.maximum(stop.tol / 4, share), jnp.inf)
        after = _smo(matrix.among(rows), Box(box.y[rows], *bounds), before, wanted[rows], tol)
        coef = old.coef.at[jnp.where(real, rows, n)].set(after, mode="drop")
        # Running scores drift, so only fresh ones may end the loop.
        scores = old.scores + matrix.part(rows, after - before)
        stuck = (i > 0) & jnp.all(after == before)
        seems_done = stuck | (box.gap(coef, box.y - scores) <= 0.7 * stop.tol)
        scores = if_any_lane(seems_done, lambda: matrix.times(coef), scores)
        refuted = old.refuted + seems_done
        gap = box.gap(coef, box.y - scores) + 0 * inner(coef, scores)
        progress = Progress(gap, jnp.where(seems_done, stop.tol, -1), refuted > _PATIENCE)
        return _State(coef, scores, newest, refuted), progress

    zeros = jnp.zeros_like(box.y)
    first = _State(zeros, zeros, jnp.arange(min(n, _WORKING_SET // 2)), jnp.int32(0))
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
    newest = smallest(-urgency, _WORKING_SET // 4)[1].ravel()
    rows, place = jnp.concatenate([kept, newest]), jnp.arange(_WORKING_SET)
    repeats = jnp.any((rows[:, None] == rows) & (place[:, None] > place), axis=1)
    return rows, ~repeats, newest.astype(kept.dtype)


def _smo(matrix: Array, box: Box, coef: Array, wanted: Array, tol: Array) -> Array:
    """Move the pair of coefficients that promises the greatest fall, until the gap is ``tol``."""
    diagonal, place = jnp.diagonal(matrix), jnp.arange(len(coef), dtype=jnp.uint32)
    least_curvature = jnp.maximum(epsilon(coef) * jnp.abs(diagonal), 1e-12)

    def move(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        coef, wanted = state
        rising, falling = box.ends(coef, wanted)
        i = lax.argmax(rising, 0, place.dtype)
        slopes = jnp.where(place == i, 0, jnp.maximum(rising[i] - falling, 0))
        curvatures = jnp.maximum(diagonal[i] + diagonal - 2 * matrix[i], least_curvature)
        j = lax.argmax(slopes * slopes / curvatures, 0, place.dtype)
        room_i, room_j = box.high[i] - coef[i], coef[j] - box.low[j]
        size = jnp.minimum(slopes[j] / curvatures[j], jnp.minimum(room_i, room_j))
        # A step to a bound lands on it exactly.
        new_i = jnp.where(size == room_i, box.high[i], coef[i] + size)
        new_j = jnp.where(size == room_j, box.low[j], coef[j] - size)
        wanted -= (new_i - coef[i]) * matrix[i] + (new_j - coef[j]) * matrix[j]
        return jnp.where(place == i, new_i, jnp.where(place == j, new_j, coef)), wanted

    def goes_on(carry: tuple[int, tuple[Array, Array]]) -> Array:
        return (box.gap(*carry[1]) > tol) & (carry[0] < _WORKING_SET)

    # The gap costs half as much as a move, so it is looked at after every eighth.
    def moves(carry: tuple[int, tuple[Array, Array]]) -> tuple[int, tuple[Array, Array]]:
        return carry[0] + 1, lax.fori_loop(0, 8, move, carry[1], unroll=4)

    return lax.while_loop(goes_on, moves, (0, (coef, wanted)))[1][0]
