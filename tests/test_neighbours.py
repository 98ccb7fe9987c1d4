"""k-NN and locally weighted regression."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.preprocessing import PolynomialFeatures

import jaxml
from jaxml.core import neighbours
from jaxml.models import knn, lwr
from tests.cases import NAMED
from tests.truth import assert_close, f32, squared_distances


def test_far_from_the_origin(r):
    X, queries = f32(5000 + r.normal(size=(200, 3))), f32(5000 + r.normal(size=(50, 3)))
    found = knn.search(X, queries, k=1)[1][:, 0]
    assert found[:5].tolist() == [91, 56, 181, 136, 102]
    np.testing.assert_array_equal(found, squared_distances(queries, X).argmin(axis=1))


def test_two_clusters_far_apart(r):
    Z = f32(r.normal(size=(250, 3)) + 5000 * (-1) ** np.arange(250)[:, None])
    found = knn.search(Z[:200], Z[200:], k=1)[1][:, 0]
    assert found[:5].tolist() == [76, 7, 184, 21, 102]
    np.testing.assert_array_equal(found, squared_distances(Z[200:], Z[:200]).argmin(axis=1))


def test_a_row_is_at_exactly_zero_from_itself_with_a_finite_gradient(r):
    X = f32(100 * r.normal(size=(100, 16)))
    assert not knn.search(X, X, k=1)[0].any()
    slope = jax.grad(lambda x: knn.search(x, x, k=2)[0].sum())(f32([[0, 0], [3, 4]]))
    assert_close(slope, [[-1.2, -1.6], [1.2, 1.6]], 1e-6)


@pytest.mark.parametrize("distance", ["euclidean", "manhattan", "cosine", "chebyshev"])
def test_search_matches_scipy(distance, dtype, r):
    X, queries = (r.normal(size=(n, 7)).astype(dtype) for n in (3001, 300))
    options = {"distance": distance, "feature_weights": r.random(7)}
    if distance == "chebyshev":
        options = {"distance": lambda a, b: jnp.abs(a - b).max()}
    scale = options.get("feature_weights", 1) ** np.float64(1 if distance == "manhattan" else 0.5)
    expected = cdist(queries * scale, X * scale, {"manhattan": "cityblock"}.get(distance, distance))
    distances, indices = knn.search(X, queries, k=9, **options)
    np.testing.assert_array_equal(indices, expected.argsort(axis=1)[:, :9])
    assert_close(distances, np.sort(expected)[:, :9], 20 * np.finfo(dtype).eps)


@pytest.mark.parametrize(("n", "k"), [(1, 1), (17, 17), (999, 1), (999, 40)])
def test_ties_go_to_the_earlier_row_across_spans(n, k, monkeypatch, fresh_programs):
    monkeypatch.setattr(neighbours, "_SPAN", 256)
    for seed in range(5):
        r = np.random.default_rng(seed)
        X, queries = (r.integers(2 + seed, size=(rows, 2)) for rows in (n, 11))
        expected = squared_distances(queries, X).argsort(axis=1, kind="stable")[:, :k]
        np.testing.assert_array_equal(knn.search(X, queries, k=k)[1], expected)


def test_memory_does_not_grow_with_rows_times_queries():
    X = jax.ShapeDtypeStruct((300_000, 8), f32)
    program = jax.jit(knn.search).lower(X, X).compile()
    assert program.memory_analysis().temp_size_in_bytes < 1e8


@pytest.mark.parametrize("vote", ["uniform", "distance"])
def test_votes_and_means_match_scikit_learn(vote):
    (X, y), (queries, _) = NAMED["one-vs-all"].data(), NAMED["one-vs-all"].data(seed=1)
    params = knn.fit(X, y, k=4, n_classes=3, vote=vote).params
    peer = KNeighborsClassifier(4, weights=vote).fit(X, y)
    assert_close(knn.predict_proba(params, queries), peer.predict_proba(queries), 1e-5)
    np.testing.assert_array_equal(knn.predict(params, queries), peer.predict(queries))
    assert_close(knn.loss(params, queries, y), 1 - peer.score(queries, y), 1e-6)
    params = knn.fit(X, X[:, :2] ** 2, task="regression", vote=vote).params
    expected = KNeighborsRegressor(weights=vote).fit(X, X[:, :2] ** 2).predict(queries)
    assert_close(knn.predict(params, queries), expected, 1e-5)
    assert_close(knn.loss(params, queries, 0 * expected), (expected**2).sum(1).mean() / 2, 1e-5)


def test_neighbours_at_zero_decide_alone_and_light_rows_fill_one_place():
    X, y, regression = [[0], [0], [1]], [2, 4, 9], {"task": "regression"}
    assert knn.predict(knn.fit(X, y, k=3, vote="distance", **regression).params, [[0]]) == 3
    for weights, expected in [([0.1, 0.3, 1], 3.5), ([5, 1, 1], 2), ([0, 0, 0.5], 9)]:
        params = knn.fit(X, y, k=2, weights=weights, **regression).params
        assert_close(knn.predict(params, [[0]]), [expected], 1e-6)


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_leave_one_out_for_every_k_among_twins(task, r):
    X, y = r.integers(3, size=(60, 2)), r.integers(2, size=60)
    order = (squared_distances(X, X) + np.diag([np.inf] * 60)).argsort(axis=1, kind="stable")
    means = np.cumsum(y[order[:, :6]], axis=1) / np.arange(1, 7)
    errors = (means - y[:, None]) ** 2 / 2 if task == "regression" else (means > 0.5) != y[:, None]
    assert_close(
        knn.leave_one_out_losses(knn.fit(X, y, k=6, task=task).params), errors.mean(0), 1e-6
    )


def test_bad_options_are_named():
    X, y = [[1, 0], [0, 0]], [0, 1]
    for call, message in [
        (lambda: knn.fit(X, y), "k is 5, but X has only 2 rows"),
        (lambda: knn.fit(X, y, k=1, distance="cosine"), "row 1.*no direction"),
        (lambda: knn.fit(X, y, k=1, distance=jnp.dot, feature_weights=y), "your own distance"),
        (lambda: knn.search(X, [[0, np.nan]], k=1), "queries is nan in row 0, column 1"),
        (lambda: knn.search(X, X, k=1, distance=jnp.subtract), "one number"),
        (lambda: lwr.fit(X, y), "give a bandwidth"),
        (lambda: lwr.fit(X, y, k=1, degree=3), "degree must be"),
        (lambda: lwr.fit(np.ones((2, 99)), y, k=1, degree=2), "5,050 terms"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.parametrize("degree", [0, 1, 2])
@pytest.mark.parametrize(("k", "bandwidth"), [(40, None), (None, 0.6), (40, 0.4)])
@pytest.mark.slow
def test_local_regression_matches_weighted_least_squares(k, bandwidth, degree, r):
    X, queries = (f32(r.normal(size=(n, 2)) * [1, 0.1] + 1000) for n in (1500, 25))
    y = f32(np.sin(2 * X[:, 0]) + r.normal(size=1500) / 5)
    expected = []
    for query, squares in zip(queries, squared_distances(queries, X), strict=True):
        near = squares.argsort()[:k]
        root = np.exp(-squares[near] / (4 * (bandwidth or np.inf) ** 2))
        terms = PolynomialFeatures(degree).fit_transform(np.float64(X[near]) - query)
        expected.append(np.linalg.lstsq(terms * root[:, None], y[near] * root)[0][0])
    params = lwr.fit(X, y, k=k, bandwidth=bandwidth, degree=degree).params
    assert_close(lwr.predict(params, queries), expected, 1e-4)


@pytest.mark.parametrize("degree", [1, 2])
@pytest.mark.slow
def test_narrow_kernels_far_queries_and_collinear_rows(degree):
    x = np.arange(10.0)

    def predict(bandwidth, X, queries):
        return lwr.predict(
            lwr.fit(X, 2 * x + 1, bandwidth=bandwidth, degree=degree).params, queries
        )

    queries = [[4.5], [1e4], [-1e12]]
    assert_close(predict(0.03, x[:, None], queries), [10, 19, 1], 1e-4)
    assert np.isfinite(jax.jacrev(predict)(0.03, x[:, None], queries)).all()
    line = np.c_[x, 3 * x, np.full(10, 0.1)]
    assert_close(predict(9, line, [[2.5, 7.5, 0.1], [2.5, 7.5, 9], [3, 6, 0.1]])[:2], [6, 6], 1e-4)
    assert abs(predict(9, line, [[3, 6, 0.1]] * 3)[0] - 6) < 0.05


def test_the_bandwidth_can_be_swept(r):
    x = r.uniform(0, 6, (200, 1))
    found = jaxml.sweep(
        lwr, x, np.sin(x[:, 0]) + r.normal(size=200) / 5, grid={"bandwidth": [0.01, 0.3, 5]}
    )
    assert found.best == {"bandwidth": 0.3}
    assert np.isfinite(found.scores).all()
