import jax
import numpy as np
import pandas as pd
import pytest
from scipy.io import loadmat
from sklearn import datasets
from sklearn.decomposition import PCA

import jaxml
from jaxml.models import pca
from tests.test_derivatives import check_to_second_order, summary
from tests.truth import assert_close, f32


def test_far_from_the_origin(r):
    X = f32(1e4 + r.normal(size=(500, 2)) * [2, 1])
    assert_close(pca.fit(X).params.variances, [3.883724, 0.937781], 1e-5)


def test_signs(r):
    X = f32(r.normal(size=(50, 3)) @ [[3, 1, 0], [0, 2, 1], [0, 0, 0.5]])
    assert_close(pca.fit(X).params.components[0], [0.891515, 0.443324, 0.093083], 1e-5)


@pytest.mark.parametrize("rows", [1797, 40], ids=["tall", "wide"])
@pytest.mark.parametrize("whiten", [False, True])
def test_digits_match_scikit_learn(rows, whiten):
    X = datasets.load_digits().data[:rows]
    peer = PCA(0.9, whiten=whiten, svd_solver="full").fit(X)
    for fit in (f(X, retain=0.9, whiten=whiten) for f in (pca.fit, pca.fit_stream)):
        params, k = pca.trim(fit.params), peer.n_components_
        assert fit.info["n_components"] == k
        assert_close(params.components, peer.components_, 2e-4)
        assert_close(params.variances, peer.explained_variance_, 1e-5)
        assert_close(fit.info["explained_variance_ratio"][:k], peer.explained_variance_ratio_, 1e-5)
        assert_close(pca.transform(params, X), peer.transform(X), 2e-4)
        rebuilt = peer.inverse_transform(peer.transform(X))
        assert_close(pca.inverse_transform(fit.params, pca.transform(fit.params, X)), rebuilt, 1e-4)
        assert_close(fit.loss, ((X - rebuilt) ** 2).sum(axis=1).mean(), 1e-4)


@pytest.mark.parametrize("name", ["raw columns", "rotated", "wide"])
@pytest.mark.slow
def test_small_components_keep_their_digits(name, r):
    basis = np.linalg.qr(r.normal(size=(300 if name == "wide" else 5, 5)))[0].T
    X = f32(r.normal(size=(100, 5)) * np.logspace(0, -4, 5) @ basis)
    X = f32(datasets.load_breast_cancer().data) if name == "raw columns" else X
    k = 30 if name == "raw columns" else 5
    peer = PCA(k, svd_solver="full").fit(np.float64(X))
    for fit in (pca.fit(X, k=k, whiten=True), pca.fit_stream(X, k=k, whiten=True)):
        np.testing.assert_allclose(fit.params.variances, peer.explained_variance_, 1e-3)
        assert_close(pca.transform(fit.params, X).var(axis=0, ddof=1), np.ones(k), 2e-3)


def test_whitening_leaves_empty_directions_at_zero(r):
    a = r.normal(size=200)
    X = f32(np.c_[a, 3 * a, np.full(200, 0.1)])
    assert_close(
        pca.transform(pca.fit(X, whiten=True).params, X).std(axis=0, ddof=1), [1, 0, 0], 1e-5
    )
    assert not pca.transform(pca.fit(np.ones((4, 2)), whiten=True).params, [[2, 3]]).any()


def test_padding_changes_neither_the_default_k_nor_its_limit(r):
    X = f32(r.normal(size=(40, 64)))
    params = pca.fit(X).params
    assert params.components.shape == (40, 64)
    assert_close(params.variances, PCA().fit(np.float64(X)).explained_variance_, 1e-5)
    with pytest.raises(ValueError, match="at most 40 components"):
        jaxml.sweep(pca, X, grid={"retain": [0.5, 0.9]}, options={"k": 41})


def test_a_wide_table_with_fewer_rows_compiles_nothing(compilations, r):
    X = f32(r.normal(size=(40, 64)))
    pca.fit(X, k=3)
    with compilations() as seen:
        params = pca.trim(pca.fit(X[:33], k=3))
    assert seen == []
    assert_close(params.components, PCA(3).fit(np.float64(X[:33])).components_, 1e-4)


@pytest.mark.parametrize("fit", [pca.fit, pca.fit_stream])
def test_names_outlast_trimming_and_are_not_asked_of_scores(fit, r):
    frame = pd.DataFrame(r.normal(size=(50, 3)) * [3, 2, 1], columns=["a", "b", "c"])
    params = pca.trim(fit(frame))
    scores = pd.DataFrame(pca.transform(params, frame[["c", "a", "b"]]), columns=["b", "c", "a"])
    assert_close(pca.inverse_transform(params, scores), frame.to_numpy(), 1e-5)


def test_shares_are_lanes(r):
    X = r.normal(size=(500, 3)) * [10, 3, 1]
    fits = jax.vmap(lambda share: pca.fit(X, retain=share))(f32([0.5, 0.95, 1]))
    assert fits.info["n_components"].tolist() == [1, 2, 3]


def test_derivatives_of_wide_data_whose_dropped_variances_repeat(r, x64):
    X = np.pad(np.r_[np.diag([5.0, 3, 1, 1]), -np.diag([5.0, 3, 1, 1])], ((0, 0), (0, 7)))
    check_to_second_order(lambda at: summary(pca.fit(at["X"], k=2)), {"X": X}, r)


def test_exercise_7(reference, published, x64):
    X = loadmat(reference / "coursera" / "ex7data1.mat")["X"]
    X = (X - X.mean(0)) / X.std(0, ddof=1)
    params = pca.fit(X, k=1).params
    scores = pca.transform(params, X)
    published("ex7.pca_component", -params.components[0])
    published("ex7.pca_projection", -scores[0, 0])
    published("ex7.pca_recovered", pca.inverse_transform(params, scores)[0])


@pytest.mark.parametrize("fit", [pca.fit, pca.fit_stream])
def test_bad_options_are_named(fit):
    for options, message in [
        ({"k": 4}, "at most 3 components"),
        ({"k": 0.9}, "use retain=0.9"),
        ({"retain": 95}, "retain is 95"),
        ({"weights": np.full(3, 0.25)}, "ddof is 1.*Try ddof=0"),
    ]:
        with pytest.raises(ValueError, match=message):
            fit(np.eye(3), **options)
