import jax
import numpy as np
import pandas as pd
import pytest
from scipy.io import loadmat

import jaxml
from jaxml.models import recommender
from tests.truth import assert_close, f32

SIZES = {"n_users": 31, "n_items": 21, "k": 2}
KEY = jax.random.key(0)


@pytest.fixture
def ratings(r):
    """The last user and the last item have none, and the first user has most."""
    pairs = np.argwhere(r.random((30, 20)) < np.linspace(1, 0.3, 30)[:, None])
    tastes = r.normal(size=(30, 2)) @ r.normal(size=(2, 20))
    return pairs, f32(3 + tastes[*pairs.T] + r.normal(size=len(pairs)) / 4)


def fitted(pairs, y, **options):
    return recommender.fit(pairs, y, **SIZES | {"key": KEY, "lam": 1, "tol": 1e-11} | options)


def best_profile(params, items, y, lam):
    features = np.c_[params.item_factors[items], np.ones(len(items))]
    left = y - np.float64(params.mean + params.item_biases[items])
    return np.linalg.solve(features.T @ features + lam * np.eye(len(features.T)), left @ features)


@pytest.mark.parametrize("k", [2, pytest.param(14, marks=pytest.mark.slow)])
def test_each_user_is_the_ridge_fit_to_the_items(k, ratings):
    pairs, y = ratings
    params = fitted(pairs, y, k=k, max_iter=5000).params
    assert_close(params.mean, y.mean(), 1e-6)
    for user in (0, 17):
        own = pairs[:, 0] == user
        expected = best_profile(params, pairs[own, 1], y[own], lam=1)
        assert_close(np.r_[params.user_factors[user], params.user_biases[user]], expected, 1e-4)
    slopes = recommender.gradient(params, pairs, y, lam=1)
    assert max(abs(slopes.item_factors).max(), abs(slopes.item_biases).max()) < 1e-6


def test_what_is_unknown_gets_the_mean_and_the_known_bias(ratings):
    params = fitted(*ratings).params
    pairs = [[30, 4], [99, 4], [4, 20], [4, 99], [99, 99]]
    biases = [params.item_biases[4]] * 2 + [params.user_biases[4]] * 2 + [0]
    assert_close(recommender.predict(params, pairs), params.mean + np.array(biases), 1e-6)
    stars = f32([1, 2, 3, 4, 5])
    by_autodiff = jax.grad(recommender.loss)(params, pairs, stars)
    assert_close(recommender.gradient(params, pairs, stars), by_autodiff, 1e-6, scale=1)


def test_it_recommends_the_best_of_what_was_not_rated(ratings):
    pairs, y = ratings
    frame = pd.DataFrame(pairs, columns=["user", "item"])
    fit = fitted(frame, y)
    users = [29, 0, 99, 29]
    found = recommender.recommend(fit, users, rated=frame[["item", "user"]], n=5)
    for user, items, scores in zip(users, *found, strict=True):
        unrated = np.setdiff1d(np.arange(21), pairs[pairs[:, 0] == user, 1])
        predicted = np.asarray(recommender.predict(fit, np.c_[[user] * len(unrated), unrated]))
        best = np.argsort(-predicted)[:5]
        assert items.tolist() == [*unrated[best], *[-1] * (5 - len(best))]
        np.testing.assert_allclose(scores, [*predicted[best], *[np.nan] * (5 - len(best))], 1e-5)
    assert found.items[1].tolist() == [20, -1, -1, -1, -1]


def test_similar_items_are_the_nearest_by_cosine(ratings):
    fit = fitted(*ratings)
    factors = np.float64(fit.params.item_factors[:20])
    directions = factors / np.linalg.norm(factors, axis=1, keepdims=True)
    nearest = np.argsort(-directions @ directions[7])[1:4]
    assert recommender.similar_items(fit, 7, n=3).items.tolist() == [nearest.tolist()]
    with pytest.raises(ValueError, match="item 20 has no factors"):
        recommender.similar_items(fit, [7, 20])


def test_factors_that_the_penalty_removes_are_zeros_and_not_noise(ratings):
    fit = fitted(*ratings, lam=60, tol=1e-4)
    assert not fit.params.item_factors.any()
    with pytest.raises(ValueError, match="lam was so high"):
        recommender.similar_items(fit, 7)


def test_large_biases_do_not_end_the_fit_early(ratings, r):
    pairs, y = ratings
    prices = f32(y + 30 * r.normal(size=20)[pairs[:, 1]])
    loose, tight = (
        fitted(pairs, prices, lam=0.1, tol=tol, max_iter=20_000) for tol in (1e-4, 1e-9)
    )
    assert loose.loss < 1.1 * tight.loss


@pytest.mark.slow
def test_the_derivative_holds_where_factors_have_vanished(ratings):
    pairs, y = ratings
    kept = np.arange(len(y)) % 5 > 0

    def held_out(lam):
        fit = fitted(pairs, y, k=4, lam=lam, weights=kept, max_iter=5000)
        return recommender.loss(fit, pairs, y, weights=~kept)

    assert not fitted(pairs, y, k=4, lam=6, weights=kept).params.item_factors[:, -1].any()
    assert_close(jax.grad(held_out)(6.0), (held_out(6.05) - held_out(5.95)) / 0.1, 2e-3)


def test_a_new_user_is_placed_as_the_fit_placed_their_twin(ratings):
    pairs, y = ratings
    fit = fitted(pairs, y)
    own = pairs[:, 0] == 9
    grown = recommender.add_user(fit, pairs[own, 1], y[own], lam=1)
    new, twin = (recommender.predict(grown, np.c_[[user] * 21, :21]) for user in (31, 9))
    assert_close(new, twin, 1e-4)


def test_bad_ids_and_shapes_are_named(ratings):
    pairs, y = ratings
    for message, X in {
        "X is 31 in row 3, column 0: a user must be below n_users=31": 31,
        "X is -1 in row 3, column 0": -1,
        "X is 0.5 in row 3: ids must be whole": 0.5,
    }.items():
        with pytest.raises(ValueError, match=message):
            fitted(np.where(np.arange(len(y))[:, None] == 3, [X, 0], pairs), y)
    with pytest.raises(ValueError, match="two columns"):
        fitted(np.c_[pairs, pairs], y)
    with pytest.raises(ValueError, match=r"over the limit.*Renumber"):
        fitted(pairs, y, n_users=2**31 - 1)


@pytest.mark.slow
def test_ids_that_float32_would_merge_stay_apart_in_a_sweep():
    pairs = np.resize([[2**24, 0], [2**24 + 1, 0]], (20, 2))
    options = {"n_users": 2**24 + 2, "n_items": 1, "k": 1}
    y = np.resize([1, 5], 20)
    found = jaxml.sweep(recommender, pairs, y, grid={"lam": [0.01]}, cv=2, options=options, key=KEY)
    assert found.scores.max() < 1e-3
    assert_close(recommender.predict(found.fit, pairs[:2]), [1, 5], 1e-2)


def test_exercise_8_has_its_two_costs(reference, published):
    stars = loadmat(reference / "coursera" / "ex8_movies.mat")["Y"][:5, :4].T
    given = loadmat(reference / "coursera" / "ex8_movieParams.mat")
    params = recommender.Params(
        given["Theta"][:4, :3], given["X"][:5, :3], np.zeros(4), np.zeros(5), 0.0
    )
    pairs = np.argwhere(stars)
    for name, lam in (("cost", 0), ("cost_penalised", 1.5)):
        cost = len(pairs) * recommender.loss(params, pairs, stars[*pairs.T], lam=lam)
        published(f"ex8.ratings_{name}", cost)


@pytest.mark.slow
@pytest.mark.heavy
def test_movielens_is_predicted_well(reference, r):
    stars = loadmat(reference / "coursera" / "ex8_movies.mat")["Y"].T
    pairs = np.argwhere(stars)
    y, held_out = stars[*pairs.T], r.random(len(pairs)) < 0.2
    sizes = {"n_users": 943, "n_items": 1682, "k": 10}
    fit = recommender.fit(pairs, y, weights=~held_out, key=KEY, lam=14, **sizes)
    assert np.sqrt(2 * recommender.loss(fit, pairs, y, weights=held_out)) < 0.925
