import functools

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits

import jaxml
from jaxml import experiment
from jaxml.core import padding
from jaxml.core.host_memory import aligned
from jaxml.models import kmeans
from tests.truth import assert_close, assert_lloyd_fixed_point, f32, lane, squared_distances

KEY = jax.random.key(0)
LINE = f32([[0], [1], [10], [11], [30]])


def test_given_centroids_run_plain_lloyd():
    X = f32(load_digits().data) + f32(np.random.default_rng(0).random((1797, 64)))
    fit = kmeans.fit(X, init=X[:10], history=True, max_iter=100)
    peer = KMeans(10, init=X[:10], n_init=1, tol=0).fit(np.float64(X))
    assert_close(fit.params.centroids, peer.cluster_centers_, 1e-5)
    np.testing.assert_array_equal(kmeans.predict(fit.params, X), peer.labels_)
    assert_close(kmeans.transform(fit.params, X), peer.transform(np.float64(X)), 1e-5)
    history = fit.info["history"]
    assert_close(history[0], squared_distances(X, X[:10]).min(axis=1).mean(), 1e-5)
    assert (np.diff(history) <= 0).all()
    assert history[-1] == fit.loss
    assert kmeans.fit(X, init=X[:10], history=True, max_iter=100, tol=0.01).n_iter < fit.n_iter


@pytest.mark.parametrize(
    ("init", "distance"), [("k-means++", "euclidean"), ("random", "cosine")], ids=str
)
def test_best_restart_is_a_fixed_point_and_its_history_never_rises(init, distance):
    X = f32(load_digits().data)
    options = {"k": 25, "init": init, "distance": distance, "history": True, "restarts": 4}
    for seed in range(3):
        fit = kmeans.fit(X, key=jax.random.key(seed), **options)
        assert fit.loss <= 1.00001 * fit.info["restart_losses"].min()
        assert fit.loss < fit.info["restart_losses"].max()
        assert (np.diff(fit.info["history"]) <= 0).all()
    again = kmeans.fit(X, key=jax.random.PRNGKey(seed), **options)
    np.testing.assert_array_equal(again.params.centroids, fit.params.centroids)
    if distance == "euclidean":
        assert_lloyd_fixed_point(X, fit.params.centroids)
        return
    unit = X / np.linalg.norm(X, axis=1, keepdims=True)
    cosines = unit @ np.float64(fit.params.centroids).T
    sums = np.eye(25)[cosines.argmax(axis=1)].T @ unit
    assert_close(fit.params.centroids, sums / np.linalg.norm(sums, axis=1, keepdims=True), 1e-5)
    assert_close(fit.loss, 2 * (1 - cosines.max(axis=1)).mean(), 1e-5)


@pytest.mark.heavy
@pytest.mark.slow
def test_many_rows_end_at_a_fixed_point_and_keep_a_cluster_that_the_sample_misses(r):
    centres = 100 * r.normal(size=(6, 5))
    labels = np.r_[np.arange(100_000) % 5, [5] * 4]
    X = f32(centres[labels] + r.normal(size=(len(labels), 5)))
    for seed in range(5):
        centroids = kmeans.fit(X, k=6, key=jax.random.key(seed), restarts=2).params.centroids
        assert squared_distances(centres, centroids).min(axis=1).max() < 9
        assert_lloyd_fixed_point(X, centroids)


@pytest.mark.parametrize("rows", [70, 8500], ids=["all rows", "sample"])
def test_padding_changes_no_seeded_fit(rows, r):
    centres = 4 * r.normal(size=(6, 2))
    X = f32(centres[np.arange(rows) % 6] + r.normal(size=(rows, 2)))
    fit = functools.partial(kmeans.fit, k=6, restarts=3, weights=f32(r.uniform(0.1, 2, rows)))
    unpadded = jax.jit(fit)
    assert padding.padded_size(X) > rows
    for seed in range(5):
        key = jax.random.key(seed)
        actual = fit(X, key=key)
        expected = unpadded(X, key=key)
        assert_close((actual.params, actual.info), (expected.params, expected.info), 1e-5)


def test_padding_does_not_bring_on_the_sample():
    # With 130 clusters the sample begins after 16,640 rows, which is inside a bucket.
    assert padding.bucket(16_600) > 16_640
    assert kmeans.SPEC.most_rows((16_600, 2), k=130, init="random", restarts=None) == 16_640


def test_padding_does_not_hide_too_few_rows():
    with pytest.raises(ValueError, match="k is 6, but X has only 5 rows"):
        experiment.elbow(kmeans, LINE, key=KEY, k=range(1, 7))


def test_a_table_that_happens_to_be_aligned_is_padded_too():
    assert padding.padded_size(aligned((102_400, 32), f32)) == padding.bucket(102_400, 32)


def test_an_earlier_fit_is_a_start():
    first = kmeans.fit(LINE, init=[[0], [10], [30]])
    assert_close(kmeans.fit(LINE + 1, init=first).params.centroids, [[1.5], [11.5], [31]], 1e-6)


def test_a_stream_remembers_its_columns_and_compiles_nothing_for_another_length(compilations):
    frame = pd.DataFrame({"a": f32([0, 1, 10, 11, 12]), "b": f32([9, 9, 0, 0, 0])})
    fit = kmeans.fit_stream(frame, init=[[0, 9], [10, 0]])
    assert kmeans.predict(fit, frame[["b", "a"]]).tolist() == [0, 0, 1, 1, 1]
    with compilations() as seen:
        shorter = kmeans.fit_stream(frame[:4], init=[[0, 9], [10, 0]])
    assert seen == []
    assert_close(shorter.params.centroids, [[0.5, 9], [10.5, 0]], 1e-6)


def test_relocation_leaves_a_local_minimum_that_plain_lloyd_keeps():
    start = [[0], [1], [17]]
    assert_close(kmeans.fit(LINE, init=start).params.centroids, start, 1e-6)
    moved = kmeans.fit(LINE, init=start, relocate=True).params.centroids
    assert_close(np.sort(moved.ravel()), [0.5, 10.5, 30], 1e-6)


@pytest.mark.slow
def test_keys_and_cluster_counts_are_lanes(r):
    X = f32(r.normal(size=(300, 2)))
    keys, counts = jax.random.split(KEY, 4), np.arange(1, 5)

    def fit(key, count):
        return kmeans.fit(X, k=4, key=key, n_active=count, restarts=3)

    fits = jax.vmap(fit)(keys, counts)
    np.testing.assert_array_equal(fits.info["n_clusters"], counts)
    assert_close(fits.loss[0], X.var(axis=0).sum(), 1e-5)
    for i, count in enumerate(counts):
        params = lane(fits.params, i)
        assert_close(params, fit(keys[i], count).params, 1e-5)
        assert set(kmeans.predict(params, X).tolist()) == set(range(count))
        assert_lloyd_fixed_point(X, params.centroids[:count])
    with pytest.raises(ValueError, match="n_active is 5"):
        fit(KEY, 5)


def test_empty_clusters_are_repaired_or_dropped():
    start = [[500], [0], [10]]
    repaired = kmeans.fit(LINE, init=start)
    assert_close(repaired.params.centroids.ravel(), [30, 0.5, 10.5], 1e-6)
    dropped = kmeans.fit(LINE, init=start, empty="drop")
    assert dropped.info["n_clusters"] == 2
    assert_close(dropped.params.centroids[:2].ravel(), [0.5, 17], 1e-6)
    assert kmeans.predict(dropped.params, [[-9], [500]]).tolist() == [0, 1]


def test_fewer_distinct_rows_than_clusters(r):
    X = np.repeat(f32(r.normal(size=(3, 2))), 5, axis=0)
    with pytest.warns(jaxml.ConvergenceWarning, match="found 3 clusters, not 5"):
        fit = kmeans.fit(X, k=5, key=KEY)
    assert np.isfinite(fit.params.centroids).all()
    assert fit.loss == 0
    assert fit.info["n_clusters"] == 3


def test_the_mean_of_a_million_rows_far_from_the_origin(r):
    X = f32(1000 + r.normal(size=(1_000_000, 1)))
    # Lloyd's loop stops at a move within rounding, which here is 2.7e-7 of the mean.
    assert_close(kmeans.fit(X, init=[[0]]).params.centroids, [[X.mean(dtype=float)]], 3e-7)


def test_nearest_centroid_far_from_the_origin(r):
    centroids, queries = f32(5000 + r.normal(size=(200, 3))), f32(5000 + r.normal(size=(50, 3)))
    assert kmeans.predict(kmeans.Params(centroids), queries)[:5].tolist() == [91, 56, 181, 136, 102]


@pytest.mark.parametrize("columns", [3, 12])
def test_nearest_centroid_in_two_distant_groups(columns, r):
    Z = f32(r.normal(size=(250, columns)) + np.where(np.arange(250) % 2, -5000, 5000)[:, None])
    params, exact = kmeans.Params(Z[:200]), squared_distances(Z[200:], Z[:200])
    labels = kmeans.predict(params, Z[200:])
    np.testing.assert_array_equal(labels, exact.argmin(axis=1))
    assert columns != 3 or labels[:5].tolist() == [76, 7, 184, 21, 102]
    assert_close(kmeans.loss(params, Z[200:]), exact.min(axis=1).mean(), 1e-6)


def test_exact_ties_go_to_the_first_centroid(r):
    X, centroids = f32(r.integers(3, size=(4099, 9))), f32(r.integers(3, size=(20, 9)))
    labels = kmeans.predict(kmeans.Params(centroids), X)
    np.testing.assert_array_equal(labels, squared_distances(X, centroids).argmin(axis=1))


def test_self_distances_are_exactly_zero(r):
    X = f32(100 * r.normal(size=(100, 16)))
    assert not np.diag(kmeans.transform(kmeans.Params(X), X)).any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 2}, "key must be one random key"),
        ({"k": 2, "key": 0}, "key must be one random key"),
        ({"k": 0, "key": KEY}, "k must be a whole number"),
        ({"k": 6, "key": KEY}, "only 5 rows"),
        ({"k": 2, "key": KEY, "init": "best"}, "init must be one of"),
        ({"k": 2, "init": [[0], [1], [2]]}, "init has shape"),
        ({"init": [[0], [1], [2]], "restarts": 3}, "all be the same"),
        ({"init": [[0], [1], [np.nan]]}, "init is nan in row 2"),
        ({"init": [[1]], "distance": "cosine"}, "X is 0 in row 0: a row of zeros"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        kmeans.fit(LINE, **options)


def test_memory_does_not_grow_with_rows_times_clusters():
    X = np.zeros((400_000, 16), f32)
    program = jax.jit(functools.partial(kmeans.fit, k=200, restarts=2)).lower(X, key=KEY).compile()
    assert program.memory_analysis().temp_size_in_bytes < 2 * X.nbytes


@pytest.mark.slow
def test_momentum_reaches_a_fixed_point_sooner_and_never_climbs(r):
    X = f32(r.normal(size=(20_000, 3)))
    seeded = {"k": 6, "restarts": 1, "relocate": False}
    steps = np.zeros(2)
    for key in jax.random.split(jax.random.key(0), 4):
        fit = kmeans.fit(X, key=key, history=True, **seeded)
        assert np.all(np.diff(fit.info["history"]) <= 0)
        assert_lloyd_fixed_point(X, fit.params.centroids)
        with pytest.warns(jaxml.ConvergenceWarning):
            start = kmeans.fit(X, key=key, max_iter=5, **seeded).params
        plain = kmeans.fit(X, init=start)
        assert fit.loss < 1.01 * plain.loss
        steps += fit.n_iter, plain.n_iter
    assert steps[0] < 0.6 * steps[1]
