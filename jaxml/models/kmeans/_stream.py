"""k-means on data larger than memory."""

import os
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxml.core import checks, programs
from jaxml.core.fit import Fit, Status, as_start_for, warn_of
from jaxml.core.inputs import Data, as_choice, as_count, as_key, as_option
from jaxml.core.lanes import select
from jaxml.core.loop import repeat
from jaxml.core.rows import Rows
from jaxml.core.types import PyTree, ScalarLike, TableLike, VectorLike
from jaxml.models import kmeans
from jaxml.models.kmeans._clusters import assign, centres, in_space, projected
from jaxml.models.kmeans._lloyd import coincidence, within_rounding
from jaxml.models.kmeans._settings import DISTANCES, as_centroids, sample_size, start_checks
from jaxml.stream.batches import StreamLike
from jaxml.stream.descent import Shuffler
from jaxml.stream.passes import Position, Requirements, run, sample
from jaxml.stream.source import Chunk, Source

_MOST_FULL_PASSES = 1000


class _Sums(NamedTuple):
    """Of a chunk, on the device, or of a pass, on the host. Checkpoints hold the fields by name.

    Attributes:
        mass, pull, error: As in ``Assignment``.
        far_row, far_distance: The row farthest from its centroid, and its squared distance.
        centroids: Where a chunk leaves them. A pass has None.
    """

    mass: Array
    pull: Array
    error: Array
    far_row: Array
    far_distance: Array
    centroids: Array

    @classmethod
    def empty(cls, centroids: np.ndarray) -> "_Sums":
        """Of no rows. The host adds chunks up in float64."""
        k, d = centroids.shape
        return cls._make([np.zeros(k), np.zeros((k, d)), np.zeros(k), centroids[0], 0.0, None])

    def joined(self, part: "_Sums") -> "_Sums":
        """With one more chunk's."""
        farther = part if part.far_distance > self.far_distance else self
        return self._replace(
            mass=self.mass + part.mass,
            pull=self.pull + part.pull,
            error=self.error + part.error,
            far_row=farther.far_row,
            far_distance=farther.far_distance,
        )


class _State(NamedTuple):
    """The progress of a fit. Checkpoints hold the fields by name.

    Attributes:
        sums: Of this pass so far.
        held: The weight that each centroid has been given in all passes.
        occupied: Which clusters had rows in the last pass.
        status: How the fit ended, once it has.
    """

    centroids: np.ndarray
    sums: _Sums
    held: np.ndarray
    occupied: np.ndarray
    history: np.ndarray
    status: int


def fit_stream(
    X: StreamLike,
    *,
    k: int | None = None,
    key: Array | None = None,
    weights: VectorLike | None = None,
    init: "str | TableLike | kmeans.Params | Fit[kmeans.Params]" = "k-means++",
    distance: str = "euclidean",
    batch_size: int | None = None,
    tol: ScalarLike = 0.0,
    max_iter: int | None = None,
    checkpoint: str | os.PathLike | None = None,
) -> "Fit[kmeans.Params]":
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
    cosine = as_choice("distance", distance, DISTANCES) == "cosine"
    shuffler = None
    if batch_size is not None:
        shuffler = Shuffler.of(key, as_count("batch_size", batch_size, 1))
    if max_iter is None:
        max_iter = 1 if shuffler else _MOST_FULL_PASSES
    limit = as_count("max_iter", max_iter, 1)
    least_fall = as_option("tol", tol, float)
    checks.explain([checks.non_negative("tol", least_fall)])
    if shuffler and least_fall:
        raise ValueError("tol is for full passes. Mini-batches run all max_iter passes.")

    if shuffler:
        source = Source(X, None, weights, False, seed=shuffler.seed, multiple=shuffler.size)
        if limit > 1:
            source.refuse_one_shot("max_iter is not 1")
    else:
        source = Source(X, None, weights, supervised=False)
        source.refuse_one_shot("full passes read it many times")
    requirements = Requirements(directions=cosine)
    if isinstance(init, str):
        start = _seeded_start(source, requirements, k, key, init, distance)
    else:
        init = as_start_for(init, source.columns)
        start = _given_start(as_centroids(init, k, source.first.data), cosine)

    full_batch = programs.repeated(_sums)
    mini_batches = programs.repeated(_mini_batches)

    def launch(state: _State, chunk: Chunk, position: Position) -> _Sums:
        if shuffler is None:
            return full_batch(state.centroids, chunk.data, cosine)
        held = state.held.astype(start.dtype)
        batches = shuffler.batches(chunk, position)
        return mini_batches(state.centroids, held, chunk.data, batches, cosine)

    def end_pass(state: _State, position: Position) -> tuple[_State, bool]:
        distortion = state.sums.error.sum() / position.weight
        history = np.append(state.history, distortion)
        state = state._replace(history=history, occupied=np.asarray(state.sums.mass > 0))
        if shuffler:
            status = Status.COMPLETED if position.passes >= limit else None
        else:
            state, status = _lloyd_step(state, float(least_fall), position.passes > limit, cosine)
        state = state._replace(sums=_Sums.empty(start), status=status or 0)
        return state, status is not None

    first = _State(
        centroids=start,
        sums=_Sums.empty(start),
        held=np.zeros(len(start)),
        occupied=np.zeros(len(start), bool),
        history=np.zeros(0),
        status=0,
    )
    job: dict[str, PyTree] = {
        "model": "kmeans",
        "the start": start,
        "distance": distance,
        "tol": least_fall,
        "key or batch_size": shuffler,
        "max_iter": limit,
    }
    last, end = run(source, requirements, first, launch, _absorb, end_pass, checkpoint, **job)
    # The first full pass only assesses the start.
    n_iter = end.passes if shuffler else end.passes - 1
    return _reported_fit(last, n_iter, end.rows, source, distance)


def _given_start(centroids: Array, cosine: bool) -> np.ndarray:
    checks.explain_unless(_is_valid(centroids, cosine), lambda: start_checks(centroids, cosine))
    # Checkpoints know a start by its bits, which fusing these steps in a program would change.
    return np.array(projected(centroids, cosine))


@programs.program
def _is_valid(start: Array, cosine: bool) -> Array:
    return checks.passes(start_checks(start, cosine))


def _seeded_start(
    source: Source,
    requirements: Requirements,
    k: int | None,
    key: Array | None,
    init: str,
    distance: str,
) -> np.ndarray:
    k = as_count("k", k, 1)
    rng = np.random.default_rng(Shuffler.of(key, 1).seed)
    X, weights = sample(source, requirements, sample_size(k), rng)
    rows = np.count_nonzero(weights)
    if rows < k:
        raise ValueError(f"k is {k}, but the sample to start from has only {rows} rows.")
    return np.asarray(_centroids_of_sample(X, weights, as_key(key), k, init, distance))


# Inside a program the fit is traced, and so gives no warning about what is only a sample.
@programs.program
def _centroids_of_sample(
    X: np.ndarray, weights: np.ndarray, key: Array, k: int, init: str, distance: str
) -> Array:
    fit = kmeans.fit(X, weights=weights, key=key, k=k, init=init, distance=distance)
    return fit.params.centroids


def _sums(centroids: Array, data: Data, cosine: bool) -> _Sums:
    rows = Rows.of(data)._replace(shift=centroids[0])
    found = assign(rows, centroids, jnp.ones(len(centroids), bool), cosine)
    distances = jnp.where(rows.weights > 0, found.distances, 0)
    # Each chunk has its own unit of weight, so the sums go back to the user's.
    return _Sums(
        mass=found.mass * rows.unit,
        pull=found.pull * rows.unit,
        error=found.error * rows.unit,
        far_row=in_space(data.X[distances.argmax()], cosine),
        far_distance=distances.max(),
        centroids=centroids,
    )


def _mini_batches(centroids: Array, held: Array, data: Data, batches: Array, cosine: bool) -> _Sums:
    """Sculley's steps (2010), whose rate for a centroid is one over the weight that it has held."""

    def one_batch(i: Array, is_real: ArrayLike, total: _Sums) -> _Sums:
        places = batches[i]
        weights = jnp.where(places >= 0, data.weights[places], 0)
        part = _sums(total.centroids, data._replace(X=data.X[places], weights=weights), cosine)
        mass = total.mass + part.mass
        moved, _ = centres(total.centroids, held + mass, part.pull, cosine)
        added = total._replace(mass=mass, error=total.error + part.error, centroids=moved)
        return select(is_real, added, total)

    zeros = jnp.zeros_like(centroids)
    first = _Sums(
        mass=zeros[:, 0],
        pull=zeros,
        error=zeros[:, 0],
        far_row=zeros[0],
        far_distance=zeros[0, 0],
        centroids=centroids,
    )
    real_batches = jnp.count_nonzero(batches[:, 0] >= 0)
    return repeat(one_batch, first, real_batches, len(batches))


def _absorb(state: _State, part: _Sums) -> _State:
    part = jax.device_get(part)
    held = state.held + np.asarray(part.mass)
    return state._replace(
        centroids=np.asarray(part.centroids), held=held, sums=state.sums.joined(part)
    )


def _lloyd_step(
    state: _State, tol: float, is_last: bool, cosine: bool
) -> tuple[_State, Status | None]:
    """The next centroids; or, when it is time to stop, those just assessed and the status."""
    sums = state.sums
    dtype = state.centroids.dtype
    totals = [total.astype(dtype) for total in (sums.mass, sums.pull, sums.error)]
    means, at_fixed_point = jax.device_get(_means(jax.device_put(state.centroids), totals, cosine))

    has_spare_row = sums.far_distance > coincidence(float(np.finfo(dtype).eps), cosine)
    repaired = has_spare_row and not state.occupied.all()
    if repaired:
        means = means.copy()
        means[state.occupied.argmin()] = sums.far_row

    history = state.history
    is_slow = tol > 0 and len(history) > 1 and history[-1] >= (1 - tol) * history[-2]
    if not repaired and (at_fixed_point or is_slow):
        return state, Status.CONVERGED
    if is_last:
        return state, Status.MAX_ITER
    return state._replace(centroids=means), None


@programs.program
def _means(old: Array, totals: list[Array], cosine: bool) -> tuple[Array, Array]:
    mass, pull, error = totals
    means, _ = centres(old, mass, pull, cosine)
    return means, within_rounding(old, means, mass, error)


def _reported_fit(
    last: _State, n_iter: int, n_rows: int, source: Source, distance: str
) -> "Fit[kmeans.Params]":
    # As from fit, clusters with no rows come last and repeat the first.
    k = len(last.centroids)
    kept = last.centroids[last.occupied]
    repeats = np.repeat(kept[:1], k - len(kept), axis=0)
    centroids = np.concatenate([kept, repeats])
    history = last.history.astype(centroids.dtype)

    shortfall = f"found {len(kept)} clusters, not {k}; lower k" if len(kept) < k else ""
    warn_of("kmeans.fit_stream", Status(int(last.status)), shortfall)
    info = jax.device_put({"history": history, "n_clusters": np.int32(len(kept))})
    return Fit(
        params=kmeans.Params(jax.device_put(centroids), distance, column_names=source.columns),
        loss=jax.device_put(history[-1]),
        n_iter=jax.device_put(np.int32(n_iter)),
        status=jax.device_put(np.int32(last.status)),
        info=info | {"n_rows": n_rows},
    )
