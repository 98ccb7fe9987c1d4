"""Any kernel, by sequential minimal optimisation (SMO) of the dual within small working sets."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxml.core.blocks import row_sum
from jaxml.core.checks import clean, opaque
from jaxml.core.devices import on_cpu
from jaxml.core.fit import nan_where
from jaxml.core.kernels import Kernel
from jaxml.core.lanes import if_any_lane, in_chunks, in_turn
from jaxml.core.linalg import epsilon, inner, matmul
from jaxml.core.loop import Progress, iterate
from jaxml.core.neighbours import smallest
from jaxml.core.rows import middle, pick_rows
from jaxml.models.svm import _projected
from jaxml.models.svm._box import Box, DualSolution, Termination

# Up to this many rows, the kernel matrix is held whole: 144 MB in float32.
MOST_STORED = 6000
_WORKING_SET_ON_A_CPU = 128
_WORKING_SET_ON_AN_ACCELERATOR = 512
# Enough for the folds of one setting, which share their kernel matrix.
_LANES = 8
_MOST_STORED_ENTRIES = 2**28
# The times that fresh scores may deny convergence, before it is put down to rounding.
_PATIENCE = 10
# The gap costs half as much as a move, so it is looked at only after this many.
_MOVES_PER_ROUND = 8
_MOST_ROUNDS = 128


def working_set() -> int:
    """The rows that are worked on at a time."""
    return _WORKING_SET_ON_A_CPU if on_cpu() else _WORKING_SET_ON_AN_ACCELERATOR


def solver(kernel: Kernel, X: Array, weights: Array) -> Callable[[Box, Termination], DualSolution]:
    """Solves any problem on these rows. All that are solved under ``vmap`` share the distances.

    ``weights`` only say which rows are typical, and must not vary between lanes that share ``X``.
    """

    # JAX may reuse its trace of a function that it has seen, and with it a user's stale kernel.
    def solve(matrix: _StoredMatrix | _LazyMatrix, box: Box, stop: Termination) -> DualSolution:
        return _solve(matrix, box, stop)

    precomputed = kernel.name == "precomputed"
    if not precomputed and len(X) > MOST_STORED:
        lanes = 1 if on_cpu() else _LANES
        return functools.partial(in_chunks(solve, lanes), _LazyMatrix(kernel, X))

    # On a CPU, lanes that take turns neither wait for one another nor leave the cache.
    solve_lanes = in_turn(solve) if on_cpu() else solve

    def store_and_solve(
        kernel: Kernel, raw: Array, sample: Array, box: Box, stop: Termination
    ) -> DualSolution:
        return solve_lanes(_StoredMatrix.of(kernel, raw, sample), box, stop)

    raw = X if precomputed else kernel.raw(X, X)
    sample = pick_rows(weights, (jnp.arange(10, dtype=X.dtype) + 0.5) / 10)
    settings_together = 1 if on_cpu() else max(_MOST_STORED_ENTRIES // raw.size, 1)
    lanes = settings_together * _LANES
    return functools.partial(in_chunks(store_and_solve, lanes), kernel, raw, sample)


class _Part(NamedTuple):
    """The kernel ``among`` some rows, and the scores of all rows from coefficients for those."""

    among: Array
    times: Callable[[Array], Array]


class _StoredMatrix(NamedTuple):
    """The kernel matrix, less a ``level``, which coefficients that sum to 0 would only round on."""

    matrix: Array
    level: Array

    @classmethod
    def of(cls, kernel: Kernel, raw: Array, sample: Array) -> "_StoredMatrix":
        """``sample`` holds the indices of a few typical rows."""
        level = middle(clean(kernel.of_raw(raw[sample[0], sample[1:]])))
        # A row of weight 0 may overflow.
        return cls(jnp.nan_to_num(kernel.of_raw(raw)) - level, level)

    def part(self, rows: Array) -> _Part:
        if not on_cpu():
            # Lanes then share one product with the matrix, and copy none of its rows.
            def times(coef: Array) -> Array:
                blank = jnp.zeros(len(self.matrix), coef.dtype)
                places = jnp.where(coef == 0, len(blank), rows)  # A repeated row has not moved.
                return matmul(blank.at[places].set(coef, mode="drop"), self.matrix)

            return _Part(self.matrix[rows[:, None], rows], times)
        # Read once, the whole rows are then in cache for the entries among them.
        whole_rows = opaque(self.matrix[rows])
        return _Part(whole_rows[:, rows], lambda coef: matmul(coef, whole_rows))

    def times(self, coef: Array) -> Array:
        # Large coefficients cancel, and short runs round five times less than one long one.
        block = 64 if on_cpu() else 512
        return row_sum(matmul, coef, self.matrix, block=block) + self.level * coef.sum()


class _LazyMatrix(NamedTuple):
    """The same, computed as it is needed."""

    kernel: Kernel
    X: Array

    def part(self, rows: Array) -> _Part:
        chosen = self.X[rows]
        among = jnp.nan_to_num(self.kernel.between(chosen, chosen))
        return _Part(among, functools.partial(self.kernel.times, self.X, chosen))

    def times(self, coef: Array) -> Array:
        return self.kernel.times(self.X, self.X, coef)


class _SmoState(NamedTuple):
    """``newest`` are the rows that the next working set keeps. ``checks`` counts fresh scores."""

    coef: Array
    scores: Array
    newest: Array
    checks: Array


class _Round(NamedTuple):
    """After this ``number`` of rounds. ``pays`` says whether the last was worth its time."""

    number: Array
    coef: Array
    wanted: Array
    pays: Array


def _solve(matrix: _StoredMatrix | _LazyMatrix, box: Box, stop: Termination) -> DualSolution:
    n = len(box.side)

    def step(old: _SmoState, i: Array) -> tuple[_SmoState, Progress]:
        wanted = box.side - old.scores
        rows, distinct, newest = _working_set(box, old.coef, wanted, old.newest)
        before = old.coef[rows]
        # The repeat of a row is pinned where it is.
        low = jnp.where(distinct, box.low[rows], before)
        high = jnp.where(distinct, box.high[rows], before)
        tol = stop.tol / 4
        if n > working_set():
            # Solving a part far past the gap of the whole is wasted.
            tol = jnp.maximum(tol, 0.1 * box.gap(old.coef, wanted))
        # Step 0 only assesses the start, and a lane that has converged must not hold up the others.
        has_converged = (old.checks > 0) & (box.gap(old.coef, wanted) <= stop.tol)
        tol = jnp.where((i > 0) & ~has_converged, tol, jnp.inf)
        part = matrix.part(rows)
        after = _improved(part.among, Box(box.side[rows], low, high), before, wanted[rows], tol)
        coef = old.coef.at[jnp.where(distinct, rows, n)].set(after, mode="drop")
        scores = old.scores + part.times(after - before)

        # Running scores drift, so only fresh ones may end the loop.
        stuck = (i > 0) & jnp.all(after == before)
        seems_done = stuck | (box.gap(coef, box.side - scores) <= 0.7 * stop.tol)
        scores = if_any_lane(seems_done, lambda: matrix.times(coef), scores)
        checks = jnp.where(seems_done, old.checks + 1, old.checks)
        overflowed = ~jnp.isfinite(inner(coef, scores))
        gap = nan_where(overflowed, box.gap(coef, box.side - scores))
        progress = Progress(gap, jnp.where(seems_done, stop.tol, -1), stalled=checks > _PATIENCE)
        return _SmoState(coef, scores, newest, checks), progress

    zeros = jnp.zeros_like(box.side)
    first = _SmoState(zeros, zeros, jnp.arange(min(n, working_set() // 2)), jnp.int32(0))
    end, n_iter, status, _ = iterate(step, first, stop.max_iter, stop.valid)
    wanted = box.side - end.scores
    return DualSolution(
        coef=end.coef,
        intercept=box.intercept(end.coef, wanted),
        scores=end.scores,
        squared_norm=inner(end.coef, end.scores),
        gap=box.gap(end.coef, wanted),
        n_iter=n_iter,
        status=status,
    )


def _working_set(box: Box, coef: Array, wanted: Array, kept: Array) -> tuple[Array, Array, Array]:
    """The rows to work on, which of them are not repeats, and the newest half.

    Keeping the last round's newest stops rounds from undoing one another (Wen et al., 2018).
    """
    n = len(coef)
    if n <= working_set():
        return jnp.arange(n), jnp.ones(n, bool), kept
    rising, falling = box.wanted_by(coef, wanted)
    # Measured from the worst violator on each side, urgency keeps its digits in float32.
    urgency = jnp.stack([rising - rising.max(), falling.min() - falling]).astype(jnp.float32)
    urgency = jnp.where(urgency <= 0, urgency, -jnp.inf)  # It is NaN if no row can move that way.
    urgency = urgency.at[:, kept].set(-jnp.inf)
    _, most_urgent = smallest(-urgency, working_set() // 4)
    newest = most_urgent.ravel()
    rows = jnp.concatenate([kept, newest])
    place = jnp.arange(working_set())
    repeats = jnp.any((rows[:, None] == rows) & (place[:, None] > place), axis=1)
    return rows, ~repeats, newest.astype(kept.dtype)


def _improved(matrix: Array, box: Box, coef: Array, wanted: Array, tol: Array) -> Array:
    """The working set's coefficients, moved towards a gap of ``tol``."""
    if on_cpu():
        return _smo(matrix, box, coef, wanted, tol)
    moved, fall = _projected.descend(matrix, box, coef, wanted)
    moved = jnp.where(box.gap(coef, wanted) > tol, moved, coef)
    wanted -= matmul(matrix, moved - coef)
    return _smo(matrix, box, moved, wanted, tol, least_fall=fall / _projected.STEPS)


def _smo(
    matrix: Array, box: Box, coef: Array, wanted: Array, tol: Array, least_fall: Array | None = None
) -> Array:
    """Move the pair of coefficients that promises the greatest fall, until the gap is ``tol``.

    It stops sooner once a move lowers the objective by less than ``least_fall``.
    """
    diagonal = jnp.diagonal(matrix)
    place = jnp.arange(len(coef), dtype=jnp.uint32)
    least_curvature = jnp.maximum(epsilon(coef) * jnp.abs(diagonal), 1e-12)

    def move(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        """Row ``i`` rises by as much as row ``j`` falls."""
        coef, wanted = state
        rising, falling = box.wanted_by(coef, wanted)
        i = lax.argmax(rising, 0, place.dtype)
        slopes = jnp.where(place == i, 0, jnp.maximum(rising[i] - falling, 0))
        curvatures = jnp.maximum(diagonal[i] + diagonal - 2 * matrix[i], least_curvature)
        j = lax.argmax(slopes * slopes / curvatures, 0, place.dtype)
        room_i = box.high[i] - coef[i]
        room_j = coef[j] - box.low[j]
        size = jnp.minimum(slopes[j] / curvatures[j], jnp.minimum(room_i, room_j))
        # A step to a bound lands on it exactly.
        new_i = jnp.where(size == room_i, box.high[i], coef[i] + size)
        new_j = jnp.where(size == room_j, box.low[j], coef[j] - size)
        wanted -= (new_i - coef[i]) * matrix[i] + (new_j - coef[j]) * matrix[j]
        return jnp.where(place == i, new_i, jnp.where(place == j, new_j, coef)), wanted

    moves = _MOVES_PER_ROUND if on_cpu() else 4 * _MOVES_PER_ROUND

    def unfinished(state: _Round) -> Array:
        return (
            (box.gap(state.coef, state.wanted) > tol) & state.pays & (state.number < _MOST_ROUNDS)
        )

    def round_of_moves(old: _Round) -> _Round:
        coef, wanted = lax.fori_loop(0, moves, move, (old.coef, old.wanted), unroll=4)
        pays = old.pays
        if least_fall is not None:
            fall = inner(coef - old.coef, (wanted + old.wanted) / 2)
            pays = fall > moves * least_fall
        return _Round(old.number + 1, coef, wanted, pays)

    first = _Round(jnp.int32(0), coef, wanted, jnp.array(True))
    return lax.while_loop(unfinished, round_of_moves, first).coef
