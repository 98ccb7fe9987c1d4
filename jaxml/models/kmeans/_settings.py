"""A fit's options as the solver takes them, and the conditions on them."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxml.core import checks, padding
from jaxml.core.checks import Check
from jaxml.core.containers import Learned
from jaxml.core.devices import Devices, as_devices
from jaxml.core.fit import params_of
from jaxml.core.inputs import Data, as_choice, as_count, as_key, as_numbers, as_option, cast
from jaxml.core.spec import Options
from jaxml.core.types import PyTree, ScalarLike
from jaxml.models._restarts import most_unsampled_rows

DISTANCES = ("euclidean", "cosine")

_DEFAULT_RESTARTS = 10
# With more multiplications than this in an iteration of all restarts, doubling the rows would cost
# about as much as compiling again.
_MOST_WORK_FOR_COARSE_PADDING = 2**30


class Settings(NamedTuple):
    """The static options.

    Attributes:
        init: ``"k-means++"``, ``"random"`` or ``"given"``.
        history: The number of entries to keep.
    """

    k: int
    init: str
    restarts: int
    distance: str
    drop_empty: bool
    relocate: bool
    history: int
    devices: Devices

    @property
    def seeded(self) -> bool:
        """Whether the start is drawn from a key."""
        return self.init != "given"

    @property
    def cosine(self) -> bool:
        """Whether rows are compared on the unit sphere."""
        return self.distance == "cosine"


class Limits(NamedTuple):
    """The traced options."""

    n_active: Array
    tol: Array
    max_iter: Array


def sample_size(k: int) -> int:
    """The rows of a sample from which to seed ``k`` centroids."""
    return max(4096, 64 * k)


def plan(
    data: Data,
    k: int | None,
    key: Array | None,
    restarts: int | None,
    init: PyTree,
    distance: str,
    empty: str,
    relocate: bool | None,
    n_active: Array | None,
    tol: Array,
    max_iter: ScalarLike,
    history: bool,
    devices: Sequence[jax.Device] | None,
) -> Options:
    """The solver's ``start``, which is a key or centroids, its ``limits`` and its ``settings``."""
    seeded = isinstance(init, str)
    if seeded:
        k = as_count("k", k, 1)
        init = as_choice("init", init, ("k-means++", "random"))
        start = as_key(key)
        restarts = restarts or _DEFAULT_RESTARTS
    else:
        start = as_centroids(init, k, data)
        if restarts not in (None, 1):
            raise ValueError(
                "restarts from given centroids would all be the same. Leave restarts out."
            )
        k = len(start)
        init = "given"
        restarts = 1
    if k > len(data.X):
        raise ValueError(f"k is {k}, but X has only {len(data.X)} rows.")

    settings = Settings(
        k=k,
        init=init,
        restarts=restarts,
        distance=distance,
        drop_empty=empty == "drop",
        relocate=seeded if relocate is None else relocate,
        history=as_count("max_iter", max_iter, 0) + 1 if history else 0,
        devices=() if devices is None else as_devices(devices),
    )
    dtype = data.X.dtype
    limits = Limits(
        n_active=as_option("n_active", k if n_active is None else n_active, dtype),
        tol=tol,
        max_iter=as_option("max_iter", max_iter, dtype),
    )
    return {"start": start, "limits": limits, "settings": settings}


def most_rows(
    shape: tuple[int, int], k: int | None, init: PyTree, restarts: int | None, **_: PyTree
) -> int | None:
    """Padding must not bring on the sample, hide that ``k`` is too large, or slow a long fit."""
    rows, columns = shape
    seeded = isinstance(init, str)
    if not seeded:
        k = _count_of(_centroids_in(init))
    if k is None or k > rows:
        return rows

    limits = []
    unsampled = most_unsampled_rows(sample_size(k))
    if seeded and rows <= unsampled:
        limits.append(unsampled)
    starts = (restarts or _DEFAULT_RESTARTS) if seeded else 1
    if rows * columns * k * starts > _MOST_WORK_FOR_COARSE_PADDING:
        limits.append(padding.fine_bucket(rows))
    return min(limits, default=None)


def as_centroids(init: PyTree, k: int | None, data: Data) -> Array:
    """Given centroids, for these data."""
    centroids = _centroids_in(init)
    if k is None:
        k = _count_of(centroids)
    wanted = (as_count("k", k, 1), data.X.shape[1])
    if centroids.shape != wanted:
        raise ValueError(f"init has shape {centroids.shape}, not (k, d) = {wanted}.")
    return cast(centroids, data.X.dtype)


def _centroids_in(init: PyTree) -> Array:
    """From a table of them, a clustering's parameters or its fit."""
    given = params_of(init)
    if isinstance(given, Learned):
        given = getattr(given, "centroids", given)
    return as_numbers("init", given)


def _count_of(centroids: Array) -> int:
    """At least 1, so that a misshapen start is refused for its shape."""
    return max(len(centroids), 1) if centroids.ndim else 1


def fit_checks(data: Data, start: Array, limits: Limits, settings: Settings) -> list[Check]:
    """The conditions on a fit, beyond those of any table."""
    found = [
        *direction_checks("X", data.X, data.weights, settings.cosine),
        count_check(limits.n_active, settings.k),
        checks.non_negative("max_iter", limits.max_iter),
    ]
    if not settings.seeded:
        found += start_checks(start, settings.cosine)
    return found


def count_check(n_active: Array, k: int) -> Check:
    """The condition on ``n_active``."""
    in_range = (n_active >= 1) & (n_active <= k) & (n_active == jnp.round(n_active))
    return Check("n_active", n_active, in_range, f"it must be a whole number from 1 to k={k}")


def start_checks(start: Array, cosine: bool) -> list[Check]:
    """The conditions on given centroids."""
    return [checks.usable_rows("init", start), *direction_checks("init", start, None, cosine)]


def direction_checks(name: str, X: Array, weights: Array | None, cosine: bool) -> list[Check]:
    """For cosine distance, no row that has weight is all zeros."""
    if not cosine:
        return []
    excused = False if weights is None else weights == 0
    return [checks.directions(name, X, excused)]
