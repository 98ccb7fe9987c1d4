"""Choosing the number of clusters."""

import dataclasses
import functools
import warnings
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jax import Array, lax

from jaxml.core.containers import container
from jaxml.core.devices import on_cpu
from jaxml.core.fit import ConvergenceWarning, failed
from jaxml.core.inputs import as_count, as_key
from jaxml.experiment import _grid
from jaxml.experiment._contract import Model
from jaxml.experiment._sweep import host_data

# An elbow's fall is this many times steeper than any later one. Even noise reaches about 1.6.
_SHARPNESS = 2.5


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
        poor = f" A poor local minimum at k = {self.k[self.rose].tolist()}." * bool(self.rose.any())
        return f"{found}, of k from {self.k[0]} to {self.k[-1]}.{poor}"


def elbow(
    model: Any,
    X: Any,
    *,
    key: Any,
    k: Any = range(1, 11),
    weights: Any = None,
    options: Mapping[str, Any] | None = None,
) -> Elbow:
    """Cluster ``X``, of shape ``(n, d)``, into each of ``k`` groups, in one compilation.

    ``model`` takes ``k`` and ``n_active``, as ``kmeans`` does. On logarithmic axes, data with no
    clusters give a straight line; the elbow is where the fall is much steeper than all after it.
    Seeing one needs a count before it and two after.
    """
    contract, options = Model.of(model), dict(options or {})
    step = next(
        (
            name.removesuffix("n_active")
            for name in contract.parameters
            if name.endswith("n_active")
        ),
        "",
    )
    contract.check_options([f"{step}k", f"{step}n_active", *options])
    if np.ndim(k) != 1 or not len(k):
        raise ValueError(f"k must list the counts to try, such as range(1, 11), not {k!r}.")
    counts = np.unique([as_count("k", count, 1) for count in k])
    table, _, weights = host_data(contract, X, None, weights)
    table, options = jax.device_put(table), options | {f"{step}k": int(counts[-1])}
    group = next(_grid.groups(contract, {}, options, table.dtype))
    shared = group.shared | {"weights": weights, "key": as_key(key)}
    found = _run(contract.fit, f"{step}n_active", group.static, shared, table, counts)
    distortion, status = jax.device_get(found)
    if failed(status).any():
        contract.fit(table, **dict(group.static), **shared)  # Outside a trace, it names the cause.
    least = np.minimum.accumulate(distortion)
    rose = distortion > least * (1 + 1e-4)
    result = Elbow(counts, distortion, rose, _suggested(counts, least))
    if rose.any():
        warnings.warn(f"elbow: {result} Use more restarts.", ConvergenceWarning, stacklevel=2)
    return result


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _run(fit: Any, name: str, static: Any, shared: dict, X: Array, counts: Array) -> Any:
    def one(count: Array) -> tuple[Array, Array]:
        found = fit(X, **dict(static), **shared, **{name: count})
        return found.loss, found.status

    return lax.map(one, counts, batch_size=None if on_cpu() else len(counts))


def _suggested(counts: np.ndarray, distortion: np.ndarray) -> int | None:
    if (exact := distortion <= 1e-10 * distortion[0]).any():
        return int(counts[exact.argmax()])
    slopes = -np.diff(np.log(distortion)) / np.diff(np.log(counts))
    sharpness = [x / max(*slopes[i + 1 :], 1e-6) for i, x in enumerate(slopes[:-2])]
    clear = max(sharpness, default=0) >= _SHARPNESS
    return int(counts[1 + np.argmax(sharpness)]) if clear else None
