"""Landmark features, which make ``linear`` and ``logistic`` kernel methods.

Each feature is a row's similarity to one landmark, ``exp(-gamma |x - landmark|^2)``.

>>> from jaxml.models import landmarks
>>> fit = landmarks.fit([[0, 4, -1]], sigma=2)
>>> print(f"{landmarks.transform(fit.params, [[1, 2, 1]])[0, 0]:.6f}")
0.324652
"""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxml.core import checks, door, padding
from jaxml.core.cells import Layout
from jaxml.core.columns import Features, numbered_features
from jaxml.core.containers import Learned, container
from jaxml.core.fit import Fit, nan_where, stored
from jaxml.core.inputs import Data, as_key, refuse_stacked
from jaxml.core.kernels import WIDTH, gamma_of, gaussian_squares, refuse_two_widths
from jaxml.core.options import Count, Option
from jaxml.core.pairs import is_tiny, padding_limit, query_map
from jaxml.core.reading import good_rows, read_params
from jaxml.core.shuffling import ignores_padding
from jaxml.core.spec import Options, Spec, Target
from jaxml.core.types import ScalarLike, TableLike, VectorLike
from jaxml.models import _stored

__all__ = ["STATIC_OPTIONS", "Params", "fit", "transform"]


@container("landmarks.Params")
@dataclasses.dataclass(frozen=True)
class Params(Learned):
    """Landmarks.

    Attributes:
        landmarks: Shape ``(k, d)``.
        gamma: A scalar.
        active: Shape ``(k,)``: 1, or 0 for a row of weight 0, whose feature is always 0.
    """

    landmarks: Array
    gamma: Array
    active: Array

    def transformed(self, features: Features | None) -> Features | None:
        """One for each landmark."""
        return numbered_features("landmark", self.landmarks.shape[-2])


def fit(
    X: TableLike,
    *,
    weights: VectorLike | None = None,
    gamma: ScalarLike | None = None,
    sigma: ScalarLike | None = None,
    k: int | None = None,
    key: Array | None = None,
) -> Fit[Params]:
    """Take all the rows as landmarks, or a sample of them.

    Args:
        X: Shape ``(n, d)``. Scale the columns first, as distances mix them.
        weights: Shape ``(n,)``: each row's chance in a sample. No row is taken twice.
        gamma, sigma: Either one: ``gamma = 1 / (2 sigma^2)``. By default ``gamma`` is one over the
            sum of the columns' variances.
        k, key: The size of a sample, and its seed.
    """
    return door.run_fit(SPEC, X, None, weights, gamma=gamma, sigma=sigma, k=k, key=key)


def transform(params: Params | Fit[Params], X: TableLike) -> Array:
    """Each row's similarity to each landmark, shape ``(n, k)``."""
    features = door.run_predict(SPEC, _transform, params, X)
    # A landmark that is only padding makes a column too.
    return padding.trim(features, len(read_params(SPEC, params).landmarks), axis=1)


def _transform(params: Params, X: Array) -> Array:
    def of_block(x: Array) -> Array:
        squares = gaussian_squares(x, params.landmarks, params.gamma)
        return params.active * jnp.exp(-params.gamma * squares)

    features = query_map(of_block, checks.clean(X), len(params.landmarks))
    return nan_where(~good_rows(SPEC, params, X)[:, None], features)


def _solve(
    data: Data,
    valid: Array,
    gamma: Array | None,
    sigma: Array | None,
    k: int | None,
    key: Array,
) -> Fit[Params]:
    landmarks = checks.clean(data.X)
    weights = data.weights
    if k is not None:
        # The k greatest of log-weights plus Gumbel noise are a weighted sample without repeats.
        noise = jax.random.gumbel(key, weights.shape, jnp.float32)
        _, picked = lax.top_k(jnp.log(lax.stop_gradient(weights)) + noise, k)
        landmarks = landmarks[picked]
        weights = weights[picked]
    active = nan_where(~valid, (weights > 0).astype(landmarks.dtype))
    params = Params(landmarks, gamma_of(gamma, sigma, data), active)
    return stored(params, valid, landmarks.dtype)


def _plan(
    data: Data, gamma: Array | None, sigma: Array | None, k: int | None, key: Array | None
) -> Options:
    refuse_two_widths(gamma, sigma)
    _stored.refuse_too_few_rows(k, data)
    return {"gamma": gamma, "sigma": sigma, "k": k, "key": None if k is None else as_key(key)}


def _most_rows(shape: tuple[int, int], k: int | None, key: Array | None, **_: object) -> int | None:
    rows, _columns = shape
    # A sweep does not say which key it will use.
    if k is not None and (key is None or not ignores_padding(as_key(key))):
        return rows
    return _stored.most_rows(shape, k)


def _layout(params: Params) -> Layout:
    refuse_stacked(params.landmarks.ndim == 2, landmarks=params.landmarks)
    return Layout(params.landmarks.shape[1])


def _without_padding(fit: Fit[Params], rows: int) -> Fit[Params]:
    return dataclasses.replace(fit, params=padding.trim(fit.params, rows))


def _pad_params(params: Params, queries: int) -> Params:
    count, columns = params.landmarks.shape
    # Trimming their columns copies all the features, which only a tiny job can afford.
    if not is_tiny(count, queries, pair_cost=columns):
        return params
    size = padding.padded_size(params.landmarks, params)
    landmarks = padding.pad(params.landmarks, size)
    active = padding.pad(params.active, size, fill=0)
    return Params(landmarks, params.gamma, active)


def _most_queries(params: Params, queries: int) -> int | None:
    count, columns = params.landmarks.shape
    return padding_limit(queries, count, pair_cost=columns)


SPEC = Spec(
    name="landmarks",
    target=Target.NONE,
    options={"gamma": WIDTH, "sigma": WIDTH, "k": Count(optional=True), "key": Option()},
    solve=_solve,
    layout=_layout,
    plan=_plan,
    most_rows=_most_rows,
    trim=_without_padding,
    needs_trim=lambda k, **_: k is None,
    pad_params=_pad_params,
    most_queries=_most_queries,
    keeps_rows=True,
)
STATIC_OPTIONS = SPEC.static_options
