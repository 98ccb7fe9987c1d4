"""Collaborative filtering: matrix factorisation with biases, by alternating least squares.

A user's rating of an item is predicted as ``mean + user_bias + item_bias + user_factors @
item_factors``. With ``m = sum(w)``, the objective is::

    J = sum_i w_i (prediction_i - y_i)^2 / 2m  +  lam (all factors^2 + all biases^2) / 2m

>>> import jax
>>> from jaxml.models import recommender
>>> pairs, stars = [[0, 0], [0, 1], [1, 0], [1, 1], [1, 2], [2, 3]], [5, 1, 5, 1, 5, 1]
>>> fit = recommender.fit(pairs, stars, n_users=3, n_items=4, k=1, key=jax.random.key(0), lam=1)
>>> print(recommender.recommend(fit, [0], rated=pairs, n=2).items)
[[2 3]]
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxml.core import checks, door
from jaxml.core.blocks import lanes_at_once
from jaxml.core.cells import Ids, Layout
from jaxml.core.containers import names_of, with_names
from jaxml.core.fit import Fit, Status, failed, nan_where, params_of
from jaxml.core.implicit import differentiable
from jaxml.core.inputs import Data, as_count, as_ids, as_numbers, float_dtype, refuse_stacked
from jaxml.core.lanes import in_chunks
from jaxml.core.linalg import einsum, inner, matmul
from jaxml.core.options import Count, Key, Number
from jaxml.core.reading import good_rows, read_params, read_rows
from jaxml.core.rows import Rows
from jaxml.core.spec import Options, Spec, Target
from jaxml.core.types import PyTree, ScalarLike, TableLike, VectorLike
from jaxml.models.recommender import _alternating, _objective, _ranking
from jaxml.models.recommender._objective import Params
from jaxml.models.recommender._ranking import Ranking
from jaxml.models.recommender._ratings import Side

__all__ = [
    "STATIC_OPTIONS",
    "Params",
    "Ranking",
    "add_user",
    "fit",
    "gradient",
    "loss",
    "predict",
    "recommend",
    "similar_items",
]

_MOST_PARAMETERS = 2**30
_MOST_GRAM_ENTRIES = 2**30
# The size of the items' first factors, against the root of the ratings' spread.
_FIRST_SIZE = 0.1


def predict(params: Params | Fit[Params], X: TableLike) -> Array:
    """The rating of each (user, item) pair in ``X``, shape ``(n,)``. It is not clipped to a scale.

    An id that had no rating, or is past the last, adds no bias and no factors.
    """
    return door.run_predict(SPEC, _predict, params, X)


def recommend(
    params: Params | Fit[Params], users: VectorLike, *, rated: TableLike | None, n: int = 10
) -> Ranking:
    """The ``n`` items that each user would rate highest, and those ratings. It cannot be traced.

    Args:
        params: A fit, or its parameters.
        users: Their ids, shape ``(users,)``, or one id.
        rated: The (user, item) pairs to leave out, usually the training ``X``; or None.
        n: The result's ``items`` and ``scores`` have the shape ``(users, n)``.
    """
    barred = np.zeros((0, 2), np.int32)
    if rated is not None and np.size(rated):  # type: ignore[arg-type]
        if np.shape(rated)[1:] != (2,):  # type: ignore[arg-type]
            raise ValueError("rated must list (user, item) pairs, in the shape (n, 2).")
        _, pairs, _ = read_rows(SPEC, params, rated)
        barred = _known_ids("rated", pairs)
    queries = _queries("users", users)
    return _ranking.best_items(
        _ranking.ratings_of, _on_device(params), queries, barred, as_count("n", n, 1)
    )


def similar_items(params: Params | Fit[Params], items: VectorLike, *, n: int = 10) -> Ranking:
    """The ``n`` other items whose factors point most nearly the same way. It cannot be traced.

    ``items`` has shape ``(items,)``, or is one id. The ``scores`` are cosines.
    """
    given = _on_device(params)
    queries = _queries("items", items)
    factors = np.asarray(given.item_factors)
    for item in queries:
        if item >= len(factors) or not factors[item].any():
            raise ValueError(
                f"item {item} has no factors to compare: it had no rating, or lam was so high "
                "that only the biases are left."
            )
    themselves = np.column_stack([queries, queries])
    return _ranking.best_items(_ranking.cosines_of, given, queries, themselves, as_count("n", n, 1))


def add_user(
    params: Params | Fit[Params],
    items: VectorLike,
    y: VectorLike,
    *,
    lam: ScalarLike,
    weights: VectorLike | None = None,
) -> Params:
    """The parameters with one more user, whose id is the old ``n_users``. The items do not move.

    ``items`` and their ratings ``y`` have shape ``(n,)``. Give the ``lam`` of the fit.
    """
    ids = as_ids("items", items)
    shape = as_numbers("y", y).shape
    if ids.ndim != 1 or not ids.size or ids.shape != shape:
        raise ValueError(
            f"items has shape {ids.shape} and y {shape}: give some ids, and a rating of each."
        )
    pairs = ids[:, None].repeat(2, axis=1)
    grown = door.run_loss(SPEC, _add_user, params, pairs, y, weights, lam=lam)
    return with_names(grown, names_of(params_of(params)))


def loss(
    params: Params | Fit[Params],
    X: TableLike,
    y: VectorLike,
    *,
    weights: VectorLike | None = None,
    lam: ScalarLike = 0.0,
) -> Array:
    """The objective ``J``, a scalar. Without ``lam`` it is half the mean squared error.

    ``X`` has shape ``(n, 2)``.
    """
    return door.run_loss(SPEC, _loss, params, X, y, weights, lam=lam)


def gradient(
    params: Params | Fit[Params],
    X: TableLike,
    y: VectorLike,
    *,
    weights: VectorLike | None = None,
    lam: ScalarLike = 0.0,
) -> Params:
    """The gradient of :func:`loss`, derived by hand and shaped like ``params``.

    With ``r = w (prediction - y) / m``, it is the sum over a user's ratings of ``r item_factors``
    for the user's factors and of ``r`` for the bias, each plus ``lam / m`` times itself; and
    likewise for an item.
    """
    return door.run_gradient(SPEC, _gradient, params, X, y, weights, lam=lam)


def fit(
    X: TableLike,
    y: VectorLike,
    *,
    n_users: int,
    n_items: int,
    k: int,
    key: Array,
    lam: ScalarLike = 10.0,
    weights: VectorLike | None = None,
    tol: ScalarLike = 1e-4,
    max_iter: ScalarLike = 500,
) -> Fit[Params]:
    """Find a local minimum of ``J``, with ``mean`` fixed at the weighted mean rating.

    Args:
        X: Shape ``(n, 2)``: the user and then the item of each rating, as whole numbers from 0.
        y: The ratings, shape ``(n,)``. A pair that occurs twice counts twice.
        n_users, n_items: One more than the greatest id of each. They are never inferred.
        k: The number of factors.
        key: Seeds the items' first factors.
        lam: The L2 penalty. The default suits ratings from 1 to 5; choose it with a sweep.
        weights: Shape ``(n,)``. A weight of 2 is a repeated rating, and of 0 a deleted one.
        tol: Stop when a round lowers ``J`` by under this share of itself.
        max_iter: The most rounds. Each solves for all the users, and then all the items.

    Returns:
        A fit that is differentiable with respect to ``y``, ``weights`` and ``lam``. A derivative is
        that of the optimum, so it needs a ``tol`` of about 1e-10.
    """
    return door.run_fit(
        SPEC,
        X,
        y,
        weights,
        n_users=n_users,
        n_items=n_items,
        k=k,
        key=key,
        lam=lam,
        tol=tol,
        max_iter=max_iter,
    )


def _known_ids(name: str, value: PyTree) -> np.ndarray:
    ids = checks.concrete(as_ids(name, value))
    if ids is None:
        raise ValueError(f"{name} cannot be traced here. Under jit, rank what predict gives.")
    if (ids < 0).any():
        raise ValueError(f"{name} holds {ids.min()}, but ids start at 0.")
    return ids


def _queries(name: str, value: VectorLike) -> np.ndarray:
    ids = as_numbers(name, value)
    if ids.dtype == bool:
        raise ValueError(f"{name} is a mask. Pass the ids, np.flatnonzero({name}).")
    if ids.ndim > 1 or not ids.size:
        raise ValueError(f"{name} must be one id, or list some; it has shape {ids.shape}.")
    return _known_ids(name, ids.reshape(-1))


def _on_device(params: Params | Fit[Params]) -> Params:
    given = read_params(SPEC, params)
    return jax.device_put(SPEC.cells.in_dtype(given, float_dtype(*jax.tree.leaves(given))))


def _predict(params: Params, X: Array) -> Array:
    return nan_where(~good_rows(SPEC, params, X), _objective.scores(params, X))


def _loss(params: Params, data: Data, lam: Array) -> Array:
    rows = Rows.of(data)
    return _objective.objective(params, rows, rows.per_row(lam))


def _gradient(params: Params, data: Data, lam: Array) -> Params:
    rows = Rows.of(data)
    return _objective.gradient(params, rows, rows.per_row(lam))


def _add_user(params: Params, data: Data, lam: Array) -> Params:
    rows = Rows.of(data)
    users, items = _objective.profiles_of(params)
    rated = _objective.known(items, data.X[:, 1])
    features = _alternating.features_of(rated)
    shares = rows.weights / rows.total
    gram = einsum("ni,nj->ij", features * shares[:, None], features)
    gram += rows.per_row(lam) * jnp.eye(len(gram), dtype=gram.dtype)
    target = matmul(shares * (rows.y - params.mean - rated[:, -1]), features)
    profile = _alternating.solve_each(gram[:, :, None], target[:, None]).T
    return _objective.from_profiles(jnp.concatenate([users, profile]), items, params.mean)


def _solve(
    data: Data,
    valid: Array,
    n_users: int,
    n_items: int,
    k: int,
    key: Array,
    lam: Array,
    tol: Array,
    max_iter: Array,
) -> Fit[Params]:
    frozen, frozen_lam, tol, max_iter = lax.stop_gradient((data, lam, tol, max_iter))
    rows = Rows.of(frozen)
    mean = _objective.mean_of(rows)
    users = Side.of(data.X[:, 0], n_users)
    items = Side.of(data.X[:, 1], n_items)
    errors = jnp.where(rows.weights > 0, rows.y - mean, 0)
    ratings = _alternating.Ratings(users, items, errors, rows.weights / rows.total)

    size = _FIRST_SIZE * inner(ratings.weights, errors**2) ** 0.25
    # Drawn in float32 and for every id, so that neither x64 nor padding changes them.
    draws = items.of_lines(jax.random.normal(key, (n_items, k), jnp.float32)).astype(size.dtype)
    start = jnp.pad(size * draws, ((0, 0), (0, 1)))
    lanes = lanes_at_once(max(len(users.ids), len(items.ids)) * (k + 1) ** 2)
    penalty = rows.per_row(frozen_lam)
    end = in_chunks(_alternating.alternate, lanes)(ratings, start, penalty, tol, max_iter, valid)

    by_id = (users.by_id(end.state.users, n_users), items.by_id(end.state.items, n_items))
    found = _objective.canonical(_objective.from_profiles(*by_id, mean))
    found = _objective.without_idle_factors(found, rows, penalty)
    answer = nan_where(failed(end.status), (found, _objective.objective(found, rows, penalty)))
    converged = end.status == Status.CONVERGED
    inputs = (data.y, data.weights, lam)
    params, value = differentiable(_objective.rebuild, answer, converged, (found, data.X), inputs)
    return Fit(params, value, end.n_iter, end.status)


def _plan(data: Data, n_users: int, n_items: int, k: int, **options: PyTree) -> Options:
    ratings, columns = data.X.shape
    if columns != 2:
        raise ValueError(f"X must have two columns, a user and an item, not {columns}.")
    if data.y.ndim != 1:
        raise ValueError(f"y must have shape ({ratings},), one rating a pair, not {data.y.shape}.")
    if (n_users + n_items) * (k + 1) > _MOST_PARAMETERS:
        raise ValueError(
            f"{n_users:,} users and {n_items:,} items of {k} factors are over the limit of "
            f"{_MOST_PARAMETERS:,} parameters. Renumber the ids, as np.unique(ids, "
            "return_inverse=True) does."
        )
    lines = min(max(n_users, n_items), ratings)
    if lines * (k + 1) ** 2 > _MOST_GRAM_ENTRIES:
        raise ValueError(
            f"k is {k}, but {lines:,} users or items times (k + 1) ** 2 must be at most "
            f"{_MOST_GRAM_ENTRIES:,}. Lower k."
        )
    return {"n_users": n_users, "n_items": n_items, "k": k, **options}


def _fit_checks(data: Data, n_users: int, n_items: int, **_: PyTree) -> list[checks.Check]:
    in_range = jnp.array([n_users, n_items], jnp.int32) > data.X
    remedy = f"a user must be below n_users={n_users}, and an item below n_items={n_items}"
    return [checks.each_cell("X", data.X, in_range, data.weights, remedy)]


def _layout(params: Params) -> Layout:
    users = params.user_factors
    items = params.item_factors
    is_single = users.ndim == items.ndim == 2 and users.shape[1] == items.shape[1]
    refuse_stacked(is_single and params.mean.ndim == 0, user_factors=users, item_factors=items)
    biases = (params.user_biases.shape, params.item_biases.shape)
    if biases != (users.shape[:1], items.shape[:1]):
        raise ValueError(f"params has biases of shapes {biases}, not one for each user and item.")
    return Layout(2)


SPEC = Spec(
    name="recommender",
    arbitrary="the local minimum that it finds",
    cells=Ids(),
    target=Target.VALUES,
    options={
        "n_users": Count(),
        "n_items": Count(),
        "k": Count(),
        "key": Key(),
        "lam": Number(),
        "tol": Number(),
        "max_iter": Number(),
    },
    solve=_solve,
    layout=_layout,
    plan=_plan,
    fit_checks=_fit_checks,
)
STATIC_OPTIONS = SPEC.static_options
