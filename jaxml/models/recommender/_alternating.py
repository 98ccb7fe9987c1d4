"""Alternating least squares. With the items fixed each user is a small ridge problem, and back.

A *profile* is a user's or an item's factors and then its bias, shape ``(k + 1,)``.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxml.core.linalg import einsum, epsilon, inner, or_one
from jaxml.core.loop import Outcome, Progress, iterate
from jaxml.core.sparse.pieces import Pieces
from jaxml.models.recommender._ratings import Side

# The products of two features that are summed at once. More would leave the cache.
_PRODUCTS_AT_ONCE = 96
# Under this share of the ratings' variance, the running objective is mostly rounding.
_LEAST_OBJECTIVE = 1e-5


class Profiles(NamedTuple):
    """A row for each line."""

    users: Array
    items: Array


class _State(NamedTuple):
    """``objective`` is twice ``J``, kept by subtracting each round's gain."""

    profiles: Profiles
    objective: Array


class Ratings(NamedTuple):
    """``errors`` are the ratings less their mean, and ``weights`` sum to 1."""

    users: Side
    items: Side
    errors: Array
    weights: Array


class _Half(NamedTuple):
    """One side's tables: of the weights, and of the weighted errors."""

    side: Side
    weights: Pieces
    pulls: Pieces

    @classmethod
    def of(cls, side: Side, other: Side, ratings: Ratings) -> "_Half":
        pulls = ratings.weights * ratings.errors
        return cls(side, side.table(ratings.weights, other), side.table(pulls, other))


def alternate(
    ratings: Ratings, item_start: Array, lam: Array, tol: Array, max_iter: Array, valid: Array
) -> Outcome[Profiles]:
    """Until a round lowers the objective by under a share ``tol`` of itself."""
    users = _Half.of(ratings.users, ratings.items, ratings)
    items = _Half.of(ratings.items, ratings.users, ratings)
    variance = inner(ratings.weights, ratings.errors**2)

    def one_round(state: _State, _: Array) -> tuple[_State, Progress]:
        old = state.profiles
        new_users, user_gain = _best_profiles(users, old.items, old.users, lam)
        new_items, item_gain = _best_profiles(items, new_users, old.items, lam)
        new, saved = _balanced(Profiles(new_users, new_items))
        gain = user_gain + item_gain + lam * saved
        left = state.objective - gain
        share = gain / or_one(jnp.maximum(left, _LEAST_OBJECTIVE * variance))
        return _State(new, left), Progress(share, tol)

    blank = jnp.zeros((len(ratings.users.ids), item_start.shape[1]), item_start.dtype)
    # The loop does not count its first step, which here is a whole round.
    first = _State(Profiles(blank, item_start), variance + lam * inner(item_start, item_start))
    end = iterate(one_round, first, max_iter - 1, valid)
    return Outcome(end.state.profiles, end.n_iter + 1, end.status)


def _balanced(profiles: Profiles) -> tuple[Profiles, Array]:
    """With each factor as large for the users as for the items, and the squares that this saves.

    It changes no rating, and under a weak penalty the rounds would take very long to get there.
    """
    of_users, of_items = (jnp.linalg.norm(side[:, :-1], axis=0) for side in profiles)
    in_use = (of_users > 0) & (of_items > 0)
    stretch = jnp.append(jnp.where(in_use, jnp.sqrt(of_items / or_one(of_users)), 1), 1)
    saved = jnp.sum(jnp.where(in_use, of_users - of_items, 0) ** 2)
    return Profiles(profiles.users * stretch, profiles.items / stretch), saved


def features_of(profiles: Array) -> Array:
    """What the other side's profiles multiply: the factors, and a 1 for the bias."""
    return profiles.at[:, -1].set(1)


def _best_profiles(half: _Half, others: Array, old: Array, lam: Array) -> tuple[Array, Array]:
    """This side's profiles, and twice the fall in the objective from the ``old`` ones."""
    size = others.shape[1]
    features = features_of(others)
    # The other side's bias is taken from each rating, so its products with the features are needed.
    extended = jnp.column_stack([features, others[:, -1]])
    first, second = np.triu_indices(size, m=size + 1)
    sums = _product_sums(half, extended, first, second).T
    place = np.zeros((size, size + 1), int)
    place[first, second] = np.arange(len(first))
    gram_places = np.maximum(place[:, :size], place[:, :size].T)
    gram = sums[gram_places] + lam * jnp.eye(size, dtype=sums.dtype)[:, :, None]
    targets = half.side.times(half.pulls, features).T - sums[place[:, size]]
    new = solve_each(gram, targets)
    change = new - old.T
    return new.T, jnp.sum(change[:, None] * gram * change)


def _product_sums(half: _Half, features: Array, first: np.ndarray, second: np.ndarray) -> Array:
    """For each line, the weighted sums of the products of these pairs of features."""

    def of_pairs(pairs: Array) -> Array:
        return half.side.times(half.weights, features[:, pairs[0]] * features[:, pairs[1]])

    pairs = np.stack([first, second])
    count = len(first)
    if count <= _PRODUCTS_AT_ONCE:
        return of_pairs(pairs)  # type: ignore[arg-type]
    padded = np.pad(pairs, ((0, 0), (0, -count % _PRODUCTS_AT_ONCE)))
    chunks = lax.map(of_pairs, padded.reshape(2, -1, _PRODUCTS_AT_ONCE).swapaxes(0, 1))
    return chunks.swapaxes(0, 1).reshape(len(half.side.ids), -1)[:, :count]


def solve_each(gram: Array, targets: Array) -> Array:
    """Many small positive definite systems, which lie along the last axis.

    It is Gauss-Jordan elimination on all at once; LAPACK would take each in turn. An unknown that
    nothing decides is left at 0.
    """
    size = len(gram)
    least_pivots = 8 * size * epsilon(gram) * einsum("iin->in", gram)

    def eliminate(i: Array, system: Array) -> Array:
        row = system[i]
        pivot = row[i]
        row = jnp.where(pivot > least_pivots[i], row / or_one(pivot), 0)
        cleared = system - system[:, i, None] * row
        return cleared.at[i].set(row)

    return lax.fori_loop(0, size, eliminate, jnp.concatenate([gram, targets[:, None]], 1))[:, -1]
