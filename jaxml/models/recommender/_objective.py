"""A recommender's parameters, its objective and gradient, and the optimum's derivative."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from jaxml.core.blocks import block_rows, row_map, row_sum
from jaxml.core.containers import Learned, container
from jaxml.core.groups import take_rows
from jaxml.core.implicit import root
from jaxml.core.inputs import Data
from jaxml.core.linalg import conjugate_gradients, inner, matmul, or_one, points_down
from jaxml.core.rows import Rows, weigh
from jaxml.core.sums import long_sum
from jaxml.models.recommender._alternating import features_of
from jaxml.models.recommender._ratings import Side

_IDLE_MARGIN = 1e-3


@container("recommender.Params")
@dataclasses.dataclass(frozen=True)
class Params(Learned):
    """A matrix factorisation. A user or an item that had no rating has zeros.

    Attributes:
        user_factors, item_factors: Shapes ``(n_users, k)`` and ``(n_items, k)``. A fit's are
            uncorrelated over the items, with the strongest first. Those that ``lam`` leaves no
            use for are zeros.
        user_biases, item_biases: Shapes ``(n_users,)`` and ``(n_items,)``.
        mean: That of the training ratings, a scalar.
    """

    user_factors: Array
    item_factors: Array
    user_biases: Array
    item_biases: Array
    mean: Array


def from_profiles(users: Array, items: Array, mean: Array) -> Params:
    """Each profile is the factors and then the bias."""
    return Params(users[:, :-1], items[:, :-1], users[:, -1], items[:, -1], mean)


def profiles_of(params: Params) -> tuple[Array, Array]:
    """The users' and the items'."""
    return (
        jnp.column_stack([params.user_factors, params.user_biases]),
        jnp.column_stack([params.item_factors, params.item_biases]),
    )


def known(by_id: Array, ids: Array) -> Array:
    """The rows of these ids, with zeros for one that is past the last."""
    return jnp.where(ids < len(by_id), take_rows(by_id, ids).T, 0).T


def _scores(params: Params, pairs: Array) -> Array:
    users, items = pairs.T
    taste = known(params.user_factors, users) * known(params.item_factors, items)
    biases = known(params.user_biases, users) + known(params.item_biases, items)
    return params.mean + biases + taste.sum(axis=1)


def _block(params: Params) -> int:
    # A derivative adds a whole table of factors for each block, so blocks must not be far smaller.
    k = params.user_factors.shape[1]
    return max(block_rows(k), len(params.user_factors), len(params.item_factors))


def scores(params: Params, pairs: Array) -> Array:
    """The predicted ratings."""
    return row_map(functools.partial(_scores, params), pairs, block=_block(params))


def mean_of(rows: Rows) -> Array:
    """The weighted mean rating. About a typical one, so that equal ratings leave no error."""
    typical = rows.typical(rows.y[:, None])[0]
    return typical + long_sum(rows.weights * (rows.y - typical)) / rows.total


def objective(params: Params, rows: Rows, lam: Array) -> Array:
    """``J``, for a ``lam`` against the mean loss."""

    def of_block(w: Array, pairs: Array, y: Array) -> Array:
        return weigh(w, (_scores(params, pairs) - y) ** 2).sum()

    squares = row_sum(of_block, rows.weights, rows.X, rows.y, block=_block(params))
    sizes = sum(inner(profiles, profiles) for profiles in profiles_of(params))
    return (squares / rows.total + lam * sizes) / 2


def gradient(params: Params, rows: Rows, lam: Array) -> Params:
    """That of ``objective``."""
    users, items = profiles_of(params)
    # One more user and item, of zeros, stand for all that are unknown.
    user_side = Side.of(rows.X[:, 0], len(users) + 1)
    item_side = Side.of(rows.X[:, 1], len(items) + 1)
    pulls = rows.weights / rows.total * (scores(params, rows.X) - rows.y)

    def slopes(side: Side, own: Array, other_side: Side, others: Array) -> Array:
        sums = side.times(side.table(pulls, other_side), features_of(other_side.of_lines(others)))
        return side.by_id(sums, len(own)) + lam * own

    by_user = slopes(user_side, users, item_side, items)
    by_item = slopes(item_side, items, user_side, users)
    return from_profiles(by_user, by_item, pulls.sum())


def canonical(params: Params) -> Params:
    """Rotating both sets of factors changes no rating, so this picks one rotation."""
    factors = params.item_factors
    _, rotation = jnp.linalg.eigh(jnp.nan_to_num(matmul(factors.T, factors)))
    rotation = rotation[:, ::-1]
    turned = matmul(factors, rotation)
    rotation = jnp.where(points_down(turned.T).T, -rotation, rotation)
    return dataclasses.replace(
        params,
        user_factors=matmul(params.user_factors, rotation),
        item_factors=matmul(factors, rotation),
    )


def without_idle_factors(params: Params, rows: Rows, lam: Array) -> Params:
    """With zeros for each factor that costs more than it gains. The rounds only shrink those."""

    def gains(w: Array, pairs: Array, y: Array) -> Array:
        users, items = pairs.T
        tastes = known(params.user_factors, users) * known(params.item_factors, items)
        errors = y - _scores(params, pairs)
        return weigh(w[:, None], tastes * (2 * errors[:, None] + tastes)).sum(axis=0)

    gain = row_sum(gains, rows.weights, rows.X, rows.y, block=_block(params)) / rows.total
    cost = lam * (jnp.sum(params.user_factors**2, axis=0) + jnp.sum(params.item_factors**2, axis=0))
    # At the optimum a weak factor gains barely more than it costs.
    is_idle = gain <= (1 - _IDLE_MARGIN) * cost
    return dataclasses.replace(
        params,
        user_factors=jnp.where(is_idle, 0, params.user_factors),
        item_factors=jnp.where(is_idle, 0, params.item_factors),
    )


def rebuild(fitted: tuple[Params, Array], inputs: tuple[Array, ...]) -> tuple[Params, Array]:
    """The canonical optimum and its objective, as smooth functions of ``(y, weights, lam)``."""
    found, pairs = fitted
    y, weights, lam = inputs
    rows = Rows.of(Data(pairs, y, weights))
    lam = rows.per_row(lam)
    mean = mean_of(rows)
    solution, unravel = ravel_pytree(profiles_of(found))
    stiffness = lax.stop_gradient(_stiffness(found, rows, lam))
    strengths = jnp.sum(found.item_factors**2, axis=0)
    pin = stiffness.mean() / or_one(strengths + strengths[:, None])

    def as_params(flat: Array) -> Params:
        users, items = unravel(flat)
        return from_profiles(users, items, mean)

    def pinned_objective(flat: Array) -> Array:
        """The pin holds the rotation still."""
        params = as_params(flat)
        overlaps = jnp.triu(matmul(params.item_factors.T, params.item_factors), 1)
        return objective(params, rows, lam) + jnp.sum(pin * overlaps**2) / 2

    gain = 1 / or_one(stiffness)
    solve = functools.partial(conjugate_gradients, precondition=lambda residual: gain * residual)
    params = as_params(root(jax.grad(pinned_objective), solution, solve))
    return params, objective(params, rows, lam)


def _stiffness(params: Params, rows: Rows, lam: Array) -> Array:
    """Roughly the Hessian's diagonal, for the flattened profiles."""
    users, items = profiles_of(params)

    def of_side(ids: Array, own: Array, others: Array) -> Array:
        ratings = jnp.zeros(len(own), jnp.int32).at[ids].add(jnp.where(rows.weights > 0, 1, 0))
        shares = ratings.astype(own.dtype) / ratings.sum().astype(own.dtype)
        return lam + jnp.outer(shares, jnp.mean(features_of(others) ** 2, axis=0))

    parts = (of_side(rows.X[:, 0], users, items), of_side(rows.X[:, 1], items, users))
    return ravel_pytree(parts)[0]
