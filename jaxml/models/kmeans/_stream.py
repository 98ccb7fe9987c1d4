"""k-means on data larger than memory."""

import functools
import os
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxml.core import checks
from jaxml.core.fit import Fit, Status, report
from jaxml.core.inputs import Data, as_choice, as_count, as_key, as_option
from jaxml.core.rows import Rows
from jaxml.models import kmeans
from jaxml.models.kmeans._clusters import assign, centres, in_space
from jaxml.models.kmeans._lloyd import within_rounding
from jaxml.stream.descent import Shuffler
from jaxml.stream.passes import Position, Requirements, run, sample
from jaxml.stream.source import Chunk, Source


def fit_stream(
    X: Any,
    *,
    k: int | None = None,
    key: Array | None = None,
    weights: Any = None,
    init: Any = "k-means++",
    distance: str = "euclidean",
    batch_size: int | None = None,
    tol: Any = 0.0,
    max_iter: int | None = None,
    checkpoint: str | os.PathLike | None = None,
) -> Fit:
    """Cluster data that need not fit in memory, by full passes or by mini-batches.

    ``X``, or each batch of it, has shape ``(n, d)``.

    A seeded start is :func:`fit` on a sample: of all rows if they can be read again, and otherwise
    of the first few thousand.

    Args:
        X, weights: Tables such as ``np.memmap``; or ``X`` alone, an iterable of batches ``X`` or
            ``(X, None, weights)`` of any sizes, or a function that gives one.
        k, key, init, distance: As for :func:`fit`. Mini-batches always need a key.
        batch_size: None makes each pass an iteration of Lloyd's algorithm. Otherwise each batch of
            this many rows moves a centroid to the mean of all the rows that it has ever been given.
        tol: For full passes, as for :func:`fit`.
        max_iter: The most iterations, 1,000 by default; for mini-batches the passes, 1 by default.
        checkpoint: A file in which to keep the progress, and from which to resume.

    Returns:
        A fit whose ``info`` holds ``"history"``, the distortion in each pass, ``"n_clusters"`` and
        ``"n_rows"``. Mini-batches end as ``COMPLETED``, and measure the distortion as they go.
    """
    cosine = as_choice("distance", distance, kmeans.DISTANCES) == "cosine"
    shuffler = (
        None if batch_size is None else Shuffler.of(key, as_count("batch_size", batch_size, 1))
    )
    limit = as_count("max_iter", (1 if shuffler else 1000) if max_iter is None else max_iter, 1)
    source = Source(X, None, weights, False, *(shuffler or ()))
    tol, requirements = as_option("tol", tol, float), Requirements(directions=cosine)
    checks.explain([checks.non_negative("tol", tol)])
    if shuffler and tol:
        raise ValueError("tol is for full passes. Mini-batches run all max_iter passes.")
    if not shuffler or limit > 1:
        source.refuse_one_shot(
            "full passes read it many times" if not shuffler else "max_iter is not 1"
        )
    start = _start(source, requirements, k, key, init, distance)

    def launch(state: _State, chunk: Chunk, at: Position) -> _Sums:
        if shuffler is None:
            return _sums(state.centroids, chunk.data, cosine)
        held = state.held.astype(start.dtype)
        return _mini_batches(state.centroids, held, chunk.data, shuffler.batches(chunk, at), cosine)

    def absorb(state: _State, part: _Sums) -> _State:
        part = jax.device_get(part)
        moved = state._replace(centroids=part.centroids, held=state.held + part.mass)
        return moved._replace(sums=state.sums.joined(part))

    def end_pass(state: _State, at: Position) -> tuple[_State, bool]:
        history = np.append(state.history, state.sums.error.sum() / at.weight)
        state = state._replace(history=history, occupied=state.sums.mass > 0)
        if shuffler:
            status = Status.COMPLETED if at.passes >= limit else None
        else:
            state, status = _lloyd_step(state, float(tol), at.passes > limit, cosine)
        return state._replace(sums=_Sums.none(start), status=status or 0), status is not None

    nothing = np.zeros(len(start))
    first = _State(start, _Sums.none(start), nothing, nothing > 0, np.zeros(0), 0)
    job = {"model": "kmeans", "the start": start, "distance": distance, "tol": tol}
    job |= {"key or batch_size": shuffler, "max_iter": limit}
    end, at = run(source, requirements, first, launch, absorb, end_pass, checkpoint, **job)

    # As from fit, clusters with no rows come last and repeat the first.
    kept = end.centroids[end.occupied]
    centroids = np.concatenate([kept, np.repeat(kept[:1], len(start) - len(kept), axis=0)])
    history = end.history.astype(start.dtype)
    leaves = centroids, history[-1], np.int32(at.passes - (not shuffler)), np.int32(end.status)
    centroids, loss, n_iter, status = jax.device_put(leaves)
    info = jax.device_put({"history": history, "n_clusters": np.int32(len(kept))})
    fit = Fit(kmeans.Params(centroids, distance), loss, n_iter, status, info | {"n_rows": at.rows})
    shortfall = f"found {len(kept)} clusters, not {len(start)}; lower k" * (len(kept) < len(start))
    return report("kmeans.fit_stream", fit, lambda: None, lambda: shortfall)


class _Sums(NamedTuple):
    """Sums as in ``Assignment``, the farthest row and its distance, and the latest centroids."""

    mass: Any
    pull: Any
    error: Any
    far_row: Any
    far_distance: Any
    centroids: Any

    @classmethod
    def none(cls, like: np.ndarray) -> "_Sums":
        # The host adds chunks up in float64.
        zeros = np.zeros(like.shape)
        return cls(zeros[:, 0], zeros, zeros[:, 0], like[0], 0.0, None)

    def joined(self, part: "_Sums") -> "_Sums":
        farther = part if part.far_distance > self.far_distance else self
        totals = self.mass + part.mass, self.pull + part.pull, self.error + part.error
        return _Sums(*totals, farther.far_row, farther.far_distance, None)


class _State(NamedTuple):
    """``sums`` are of this pass so far, ``held`` of all passes, and ``occupied`` of the last."""

    centroids: np.ndarray
    sums: _Sums
    held: np.ndarray
    occupied: np.ndarray
    history: np.ndarray
    status: int


def _start(
    source: Source, requirements: Requirements, k: Any, key: Any, init: Any, distance: str
) -> Any:
    data = source.first.data
    if not isinstance(init, str):
        start = kmeans.as_centroids(init, k, None, data)
        checks.explain(kmeans.start_checks(start, requirements.directions))
        return np.asarray(in_space(start, requirements.directions))
    k, rng = as_count("k", k, 1), np.random.default_rng(Shuffler.of(key, 1).seed)
    X, weights = sample(source, requirements, max(4096, 64 * k), rng)
    if (found := np.count_nonzero(weights)) < k:
        raise ValueError(f"k is {k}, but the sample to start from has only {found} rows.")
    return np.asarray(_seeded(X, weights, as_key(key), k, init, distance))


@functools.partial(jax.jit, static_argnums=(3, 4, 5))
def _seeded(X: Array, weights: Array, key: Array, k: int, init: str, distance: str) -> Array:
    fit = kmeans.fit(X, weights=weights, key=key, k=k, init=init, distance=distance)
    return fit.params.centroids


@functools.partial(jax.jit, static_argnums=2)
def _sums(centroids: Array, data: Data, cosine: bool) -> _Sums:
    rows = Rows.of(data)._replace(shift=centroids[0])
    found = assign(rows, centroids, jnp.ones(len(centroids), bool), cosine)
    distances = found.distances * (rows.weights > 0)
    far = in_space(data.X[distances.argmax()], cosine)
    sums = (x * rows.unit for x in (found.mass, found.pull, found.error))
    return _Sums._make([*sums, far, distances.max(), centroids])


@functools.partial(jax.jit, static_argnums=4)
def _mini_batches(centroids: Array, held: Array, data: Data, batches: Array, cosine: bool) -> _Sums:
    """Sculley's steps (2010), whose rate for a centroid is one over the weight that it has held."""

    def one_batch(i: Array, total: _Sums) -> _Sums:
        index = batches[i]
        batch = Data(data.X[index], None, data.weights[index] * (index >= 0))
        part = _sums(total.centroids, batch, cosine)
        mass = total.mass + part.mass
        moved, _ = centres(total.centroids, held + mass, part.pull, cosine)
        return total._replace(mass=mass, error=total.error + part.error, centroids=moved)

    zeros = jnp.zeros_like(centroids)
    first = _Sums(zeros[:, 0], zeros, zeros[:, 0], zeros[0], zeros[0, 0], centroids)
    return lax.fori_loop(0, (batches[:, 0] >= 0).sum(), one_batch, first)


def _lloyd_step(
    state: _State, tol: float, last: bool, cosine: bool
) -> tuple[_State, Status | None]:
    """The next centroids; or, when it is time to stop, those just assessed and the status."""
    old, sums, history = state.centroids, state.sums, state.history
    means, fixed = _means(old, *(x.astype(old.dtype) for x in sums[:3]), cosine)
    means, eps = np.array(means), np.finfo(old.dtype).eps
    repair = not state.occupied.all() and sums.far_distance > cosine * (4 * eps) ** 2
    if repair:
        means[state.occupied.argmin()] = sums.far_row
    slow = tol > 0 and len(history) > 1 and history[-1] >= (1 - tol) * history[-2]
    if not repair and (fixed or slow):
        return state, Status.CONVERGED
    return (state, Status.MAX_ITER) if last else (state._replace(centroids=means), None)


@functools.partial(jax.jit, static_argnums=4)
def _means(old: Array, mass: Array, pull: Array, error: Array, cosine: bool) -> tuple[Array, Array]:
    means, _ = centres(old, mass, pull, cosine)
    return means, within_rounding(old, means, mass, error)
