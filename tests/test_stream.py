import itertools

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn import datasets

import jaxml
from jaxml import Status
from jaxml.models import kmeans, linear, logistic, mlp, pca
from jaxml.stream import source
from jaxml.stream.summary import summary_of
from tests.cases import NAMED
from tests.truth import assert_close, assert_identical, f32, ridge, squared_distances

KEY = jax.random.key(0)


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(source, "_MOST_CHUNK_ROWS", 1024)


def batches(*arrays, sizes=(1, 700, 0, 37, 2500)):
    start = 0
    for size in itertools.cycle(sizes):
        if start >= len(arrays[0]):
            return
        yield tuple(x if x is None else x[start : start + size] for x in arrays)
        start += size


def regression(r, rows=5003):
    X = f32(r.normal(size=(rows, 4)) * [1, 1e-3, 1e3, 1] + [1e4, 0, 0, 0])
    X[:, 3] += np.arange(rows)
    return X, f32((X - [1e4, 0, 0, 0]) @ [1, 2e3, 3e-3, 1e-3] + r.normal(size=rows))


def blobs(r, rows=6000):
    """Sorted by cluster, so that no chunk looks like the whole."""
    return f32(r.normal(size=(rows, 6)) + 9 * np.eye(6)[np.arange(rows) * 5 // rows] + 1000)


@pytest.mark.parametrize("lam", [0, 50, np.arange(4.0)], ids=["none", "scalar", "columns"])
def test_linear_is_exact_in_one_pass(lam, dtype, r):
    X, y = (x.astype(dtype) for x in regression(r))
    weights = r.integers(3, size=len(X))
    fit = linear.fit_stream(batches(np.where(weights[:, None], X, np.nan), y, weights), lam=lam)
    coef, intercept = ridge(X, y, lam, weights)
    tol = 1e-5 if dtype == f32 else 1e-9
    assert (fit.converged, fit.info["n_rows"], fit.loss.dtype) == (True, (weights > 0).sum(), dtype)
    assert_close(fit.params.coef * X.std(0), coef * X.std(0), tol)
    assert_close(fit.params.intercept, intercept, tol)
    error = np.float64(X) @ coef + intercept - y
    assert_close(fit.loss, (weights @ error**2 + np.sum(lam * coef**2)) / 2 / weights.sum(), tol)


def test_a_wide_stream_keeps_no_more_rows_than_it_has_read(r):
    X, y = f32(5 + r.normal(size=(20, 150))), f32(r.normal(size=(20, 2)))
    summary, _ = summary_of(source.Source(X, y, None, supervised=True), True, None)
    assert summary.R.shape == (20, 153)
    fit = linear.fit_stream(X, y[:, 0], lam=3)
    assert_close((fit.params.coef, fit.params.intercept), ridge(X, y[:, 0], 3), 1e-4)
    variances = np.linalg.eigvalsh(np.cov(np.float64(X).T))[::-1]
    assert_close(pca.fit_stream(X).params.variances, variances[:20], 1e-5)


@pytest.mark.parametrize("least_spread", [0.5, 1e-3])
def test_a_wide_weighted_stream_resolves_its_small_variances(least_spread, r):
    directions = np.linalg.qr(r.normal(size=(150, 5)))[0].T
    X = f32(r.normal(size=(20, 5)) * np.geomspace(1, least_spread, 5) @ directions)
    weights = r.integers(1, 50, 20)
    variances = np.linalg.eigvalsh(np.cov(np.float64(X).T, fweights=weights))[::-1]
    fit = pca.fit_stream(X, k=5, weights=weights)
    np.testing.assert_allclose(fit.params.variances, variances[:5], rtol=1e-3)
    assert_close(fit.params.mean, np.average(X, axis=0, weights=weights), 1e-5)


def test_a_wide_stream_far_from_the_origin_is_solved_as_a_wide_table_is():
    r = np.random.default_rng(8)
    X = f32(r.normal(size=(70, 90)) + 1e4 * r.normal(size=90))
    y = f32(r.normal(size=70))
    expected = np.linalg.lstsq(np.float64(X), np.float64(y))[0]
    coef = linear.fit_stream(X, y, fit_intercept=False).params.coef
    # The condition number is 7e5, so float32 leaves about two digits.
    assert np.linalg.norm(coef - expected) < 0.03 * np.linalg.norm(expected)


def test_linear_on_dependent_and_nearly_dependent_columns(r):
    groups = np.eye(3)[np.arange(90_000) % 3]
    fit = linear.fit_stream(batches(groups, groups @ [1, 2, 6]))
    assert_close(fit.params, linear.Params(f32([-2, -1, 3]), 3), 1e-5)
    a, e = r.normal(size=(2, 200))
    X = f32(np.c_[a, a + 1e-4 * e])
    assert_close(linear.fit_stream(batches(X, f32(X @ [1.0, 2.0]))).params.coef, [1, 2], 1e-3)


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_linear_with_several_targets_and_more_columns_than_rows(fit_intercept):
    X, y = NAMED["linear-wide-targets"].data()
    found = linear.fit_stream(batches(X, y), fit_intercept=fit_intercept).params
    assert_close(found, linear.fit(X, y, fit_intercept=fit_intercept).params, 1e-4)


def test_every_way_to_hold_the_rows_gives_the_same_bits_and_compiles_once(
    r, tmp_path, compilations
):
    X, y = regression(r)
    expected = linear.fit_stream(X, y)
    np.save(tmp_path / "X.npy", X)
    frame = pd.DataFrame(X, index=np.arange(len(X))[::-1])

    def one_buffer():
        buffer = np.empty((1, 4), f32)
        for buffer[0], target in zip(X, y, strict=True):
            yield buffer, [target]

    with compilations() as seen:
        for held in [
            (np.load(tmp_path / "X.npy", mmap_mode="r"), y),
            (frame, pd.Series(y, frame.index)),
            (X.tolist(), y.tolist()),
            (list(batches(frame, y, sizes=(999, 3))),),
            (lambda: batches(np.float64(X), y),),
            (one_buffer(),),
        ]:
            assert_identical(linear.fit_stream(*held), expected)
    assert seen == []


def test_changes_to_a_mapped_table_are_kept(tmp_path):
    np.save(tmp_path / "X.npy", np.zeros((5000, 1), f32))
    for mode in ("c", "r+"):
        X = np.load(tmp_path / "X.npy", mmap_mode=mode)
        X[:, 0] = np.arange(5000)
        assert_close(linear.fit_stream(X, 2 * np.arange(5000)).params.coef, [2], 1e-6)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.slow
def test_logistic_nears_the_optimum_on_raw_columns_sorted_by_label(n_classes, r):
    X, score = regression(r, 20_000)
    y = np.digitize(score - score.mean(), [0, 5][: n_classes - 1])
    X, y = X[np.argsort(y)], np.sort(y)
    options = {"lam": 20, "n_classes": n_classes}
    fit = logistic.fit_stream(X, y, key=KEY, max_iter=10, **options)
    assert (fit.status, fit.n_iter, fit.info["history"].shape) == (Status.COMPLETED, 10, (16,))
    best = logistic.fit(X, y, **options)
    assert_close(logistic.loss(fit.params, X, y, lam=20), best.loss, 0.01)
    assert_close(fit.loss, best.loss, 0.05)
    onward = logistic.fit_stream(X, y, key=KEY, init=best.params, learning_rate=1e-9, **options)
    assert_close(onward.params, best.params, 1e-4)


def test_mini_batches_do_not_depend_on_how_the_stream_is_cut(r, compilations):
    X, score = regression(r)
    expected = logistic.fit_stream(batches(X, score > 2), key=KEY)
    with compilations() as seen:
        found = logistic.fit_stream(batches(X, score > 2, sizes=(64, 5)), key=KEY)
        logistic.fit_stream(batches(X[:99], score[:99] > 2), key=KEY, lam=3, learning_rate=0.2)
    assert seen == []
    assert_identical(found, expected)


@pytest.mark.slow
def test_a_network_learns_digits_and_a_curve_in_large_units(r):
    X, y = datasets.load_digits(return_X_y=True)
    options = {"key": KEY, "max_iter": 30, "learning_rate": 0.01}
    fit = mlp.fit_stream(lambda: batches(X[:1500], y[:1500]), n_classes=10, lam=0.1, **options)
    assert np.mean(mlp.predict(fit.params, X[1500:]) == y[1500:]) > 0.88
    x = r.uniform(-2, 2, (4000, 1))
    X, y = 100 * x + 5000, 1e3 * x[:, 0] ** 2 + 1e5
    fit = mlp.fit_stream(X, y, task="regression", schedule="decay", decay_steps=300, **options)
    assert mlp.loss(fit.params, X, y) < 0.005 * y.var()
    assert_close(fit.loss, mlp.loss(fit.params, X, y), 0.5)


@pytest.mark.parametrize("distance", ["euclidean", "cosine"])
def test_full_passes_are_lloyds_algorithm(distance, r):
    X, weights = blobs(r) - 1000, r.integers(1, 4, size=6000)
    options = {"init": X[[0, 1300, 1301, 3000, 5000]], "distance": distance}
    fit = kmeans.fit_stream(lambda: batches(X, None, weights), **options)
    expected = kmeans.fit(X, weights=weights, history=True, **options)
    assert fit.converged
    assert_close((fit.params, fit.loss), (expected.params, expected.loss), 1e-5)
    assert_close(fit.info["history"], expected.info["history"][: fit.n_iter + 1], 1e-5)
    with pytest.warns(jaxml.ConvergenceWarning, match="MAX_ITER"):
        once = kmeans.fit_stream(X, weights=weights, max_iter=1, **options)
    assert_close(once.loss, expected.info["history"][1], 1e-5)
    assert kmeans.fit_stream(X, weights=weights, tol=0.9, **options).n_iter == 1


@pytest.mark.parametrize("batch_size", [None, 256])
def test_a_seeded_start_finds_every_cluster_of_a_sorted_stream(batch_size, r):
    X = blobs(r)
    fit = kmeans.fit_stream(lambda: batches(X), k=5, key=KEY, batch_size=batch_size)
    means = np.float64(X).reshape(5, -1, 6).mean(axis=1)
    assert squared_distances(means, fit.params.centroids).min(axis=1).max() < 1e-4
    assert_close(fit.loss, kmeans.loss(fit.params, X), 0.01)


def test_mini_batch_kmeans_on_an_iterator(r):
    X = r.permutation(blobs(r))
    fit = kmeans.fit_stream(batches(X), k=5, key=KEY, batch_size=256)
    assert (fit.status, fit.info["n_rows"]) == (Status.COMPLETED, 6000)
    assert_close(kmeans.loss(fit.params, X), 6, 0.02)


def test_an_empty_cluster_is_repaired_or_reported():
    X = np.repeat(f32([[0], [1], [10]]), 5, axis=0)
    assert kmeans.fit_stream(X, init=[[0], [100], [200]]).loss == 0
    with pytest.warns(jaxml.ConvergenceWarning, match="found 3 clusters, not 4"):
        fit = kmeans.fit_stream(X, init=[[500], [0], [100], [200]])
    assert sorted(fit.params.centroids[:3, 0]) == [0, 1, 10]


def test_too_large_a_rate_diverges(r):
    with pytest.warns(jaxml.ConvergenceWarning, match="DIVERGED"):
        fit = mlp.fit_stream(
            *regression(r), key=KEY, task="regression", method="gd", learning_rate=99
        )
    assert np.isnan(fit.params.layers[0].coef).all()


def test_bad_streams_are_named(r):
    X, y = regression(r)
    holed, labels = pd.DataFrame(X, columns=list("abcd"), copy=True), np.zeros(len(X))
    holed.iloc[4321, 2], labels[3210] = np.nan, 2
    shrinking = iter([X, X[1:]])
    for call, message in [
        (lambda: linear.fit_stream(batches(holed, y)), r"X is nan in row 4321, column 2 \('c'\)"),
        (lambda: logistic.fit_stream(X, labels, key=KEY), "y is 2 in row 3210"),
        (lambda: kmeans.fit_stream(holed, k=2, key=KEY), "X is nan in row 4321"),
        (lambda: linear.fit_stream(X, y, weights=1 - labels), "weights is -1 in row 3210"),
        (lambda: linear.fit_stream([(X, y), (X[:, 1:], y)]), "in batch 1, X has shape"),
        (lambda: linear.fit_stream([(X, y), (X, y[1:])]), "in batch 1, X has 5003 rows"),
        (lambda: linear.fit_stream([(holed[:9], y[:9]), (holed.add_prefix("x"), y)]), "columns"),
        (lambda: linear.fit_stream([([[1], ["?"]], [1, 2])]), r"in batch 0, X is '\?' in row 1"),
        (lambda: linear.fit_stream(batches(1.7e9 + np.c_[:60], y, sizes=[1])), "cannot resolve"),
        (lambda: linear.fit_stream([X]), r"batch 0 must be \(X, y\)"),
        (lambda: linear.fit_stream(iter([])), "no rows"),
        (lambda: linear.fit_stream(X, y, weights=0 * y), "no row with any weight"),
        (lambda: linear.fit_stream("table.csv"), "X must be a table"),
        (lambda: linear.fit_stream(X), "y is needed"),
        (lambda: linear.fit_stream(X, y, lam=-1), "lam is -1"),
        (lambda: jax.jit(linear.fit_stream)(X, y), "read by the host"),
        (lambda: mlp.fit_stream(batches(X, y > 0), key=KEY, max_iter=2), "only once"),
        (lambda: kmeans.fit_stream(batches(X), k=2, key=KEY), "only once"),
        (lambda: kmeans.fit_stream(lambda: [next(shrinking)], init=X[:2]), "5,003 rows in one"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.parametrize(("model", "options"), [(linear, {}), (logistic, {"key": KEY})])
def test_names_are_remembered_and_later_batches_matched_by_them(model, options, r):
    frame = pd.DataFrame(f32(r.normal(size=(900, 4))), columns=list("abcd"))
    y = f32(frame["a"] > 0)
    reordered = frame[list("dabc")]
    fit = model.fit_stream([(frame[:400], y[:400]), (reordered[400:], y[400:])], **options)
    assert fit.params.column_names == tuple("abcd")
    assert_identical(fit, model.fit_stream([(frame.to_numpy(), y)], **options))
    assert_identical(model.predict(fit, reordered), model.predict(fit, frame))


def test_short_tables_of_nearby_sizes_share_their_programs(r, compilations):
    X, y = regression(r, rows=500)
    linear.fit_stream(X, y)
    with compilations() as seen:
        fit = linear.fit_stream(X[:470], y[:470])
    assert (seen, fit.info["n_rows"]) == ([], 470)


def test_the_next_chunk_is_read_before_this_one_is_waited_for(r, monkeypatch):
    X, y = regression(r, rows=3 * 1024)
    wait, events = jax.block_until_ready, []

    def noted(result):
        is_factor = any(np.shape(leaf) == (6, 6) for leaf in jax.tree.leaves(result))
        events.extend(["wait"] if is_factor else [])
        return wait(result)

    def read():
        for batch in batches(X, y, sizes=[1024]):
            events.append("read")
            yield batch

    monkeypatch.setattr(jax, "block_until_ready", noted)
    linear.fit_stream(read())
    assert events == ["read", "read", "wait", "read", "wait", "wait"]
