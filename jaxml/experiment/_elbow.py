"""Choosing the number of clusters."""

import dataclasses
from collections.abc import Callable

import jax
import numpy as np
from jax import Array, lax

from jaxml.core import padding, programs
from jaxml.core.containers import container
from jaxml.core.devices import on_cpu
from jaxml.core.fit import ConvergenceWarning, Fit, failed
from jaxml.core.inputs import as_count, as_key
from jaxml.core.spec import Options
from jaxml.core.types import TableLike, VectorLike
from jaxml.core.warn import warn
from jaxml.experiment import _grid
from jaxml.experiment._contract import Model
from jaxml.experiment._host_data import host_data

# An elbow's fall is this many times steeper than any later one. Even noise reaches about 1.6.
_SHARPNESS = 2.5
# A smaller rise in the distortion, as a share of it, may be rounding.
_LEAST_RISE = 1e-4


@container("Elbow")
@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Elbow:
    """The distortion for each count of clusters.

    Attributes:
        k, distortion: Shape ``(counts,)``, with ``k`` rising.
        rose: Where the distortion is above that of a smaller count: a poor local minimum.
        suggested: The count at the elbow, or None if there is no clear one.
    """

    k: np.ndarray
    distortion: np.ndarray
    rose: np.ndarray
    suggested: int | None

    def __repr__(self) -> str:
        found = f"An elbow at k = {self.suggested}" if self.suggested else "No clear elbow"
        text = f"{found}, of k from {self.k[0]} to {self.k[-1]}."
        if self.rose.any():
            text += f" A poor local minimum at k = {self.k[self.rose].tolist()}."
        return text


@dataclasses.dataclass(frozen=True)
class _Clustering:
    """A model's ``fit``, the name of its ``n_active``, and the options that are compiled in."""

    fit: Callable[..., Fit]
    count_option: str
    static: _grid.Static


def elbow(
    model: object,
    X: TableLike,
    *,
    key: Array,
    k: VectorLike = range(1, 11),
    weights: VectorLike | None = None,
    options: Options | None = None,
) -> Elbow:
    """Cluster ``X``, of shape ``(n, d)``, into each of ``k`` groups, in one compilation.

    ``model`` takes ``k`` and ``n_active``, as ``kmeans`` does. On logarithmic axes, data with no
    clusters give a straight line; the elbow is where the fall is much steeper than all after it.
    Seeing one needs a count before it and two after.
    """
    contract = Model.of(model)
    step = _clustering_step(contract)
    count_option = f"{step}n_active"
    fixed = dict(options or {})
    contract.check_options([f"{step}k", count_option, *fixed])
    counts = _as_counts(k)
    table, _, row_weights = host_data(contract, X, None, weights, fixed)
    fixed[f"{step}k"] = int(counts[-1])
    (group,) = _grid.groups(contract, {}, fixed, table.dtype)
    traced = {**group.shared, "key": as_key(key)}

    most = contract.most_rows((len(table), table.shape[1]), group.first_setting())
    size = padding.padded_size(table, most=most, passes=len(counts))
    padded_table = padding.pad(table, size)
    padded_weights = padding.pad(row_weights, size, fill=0)
    clustering = _Clustering(contract.fit, count_option, group.static)
    found = programs.run(_fit_each, clustering, counts, padded_table, padded_weights, traced)
    distortion, status = jax.device_get(found)
    if failed(status).any():
        # Outside a trace, the model names the cause. To a pipeline, a JAX array is encoded.
        contract.fit(jax.device_put(table), weights=row_weights, **dict(group.static), **traced)

    least_so_far = np.minimum.accumulate(distortion)
    rose = distortion > least_so_far * (1 + _LEAST_RISE)
    result = Elbow(counts, distortion, rose, _suggested(counts, least_so_far))
    if rose.any():
        warn(f"elbow: {result} Use more restarts.", ConvergenceWarning)
    return result


def _clustering_step(model: Model) -> str:
    """What stands before the clustering's options: ``"kmeans."`` in a pipeline, or nothing."""
    for name in model.parameters:
        if name.endswith("n_active"):
            return name.removesuffix("n_active")
    return ""


def _as_counts(k: VectorLike) -> np.ndarray:
    # Iterating over a JAX array would compile.
    given = np.asarray(k, object)
    if given.ndim != 1 or not given.size:
        raise ValueError(f"k must list the counts to try, such as range(1, 11), not {k!r}.")
    return np.unique([as_count("k", count, 1) for count in given])


def _fit_each(
    clustering: _Clustering, counts: Array | np.ndarray, X: Array, weights: Array, traced: Options
) -> tuple[Array, Array]:
    """The distortion and the status for each count."""

    def fit_one(count: Array) -> tuple[Array, Array]:
        options = {**dict(clustering.static), **traced, clustering.count_option: count}
        fit = clustering.fit(X, weights=weights, **options)
        return fit.loss, fit.status

    # Side by side, every fit takes as many steps as the slowest, which pays only on an accelerator.
    return lax.map(fit_one, counts, batch_size=None if on_cpu() else len(counts))


def _suggested(counts: np.ndarray, distortion: np.ndarray) -> int | None:
    is_exact = distortion <= 1e-10 * distortion[0]
    if is_exact.any():
        return int(counts[is_exact.argmax()])
    falls = -np.diff(np.log(distortion)) / np.diff(np.log(counts))
    sharpness = []
    for place, fall in enumerate(falls[:-2]):
        steepest_later = max(*falls[place + 1 :], 1e-6)
        sharpness.append(fall / steepest_later)
    if max(sharpness, default=0) >= _SHARPNESS:
        return int(counts[1 + np.argmax(sharpness)])
    return None
