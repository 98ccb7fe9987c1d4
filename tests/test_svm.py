import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.io import loadmat
from sklearn import datasets
from sklearn.metrics import log_loss
from sklearn.metrics.pairwise import laplacian_kernel, rbf_kernel
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import SVC

import jaxml
from jaxml import Status
from jaxml.core.kernels import Kernel
from jaxml.models import landmarks, logistic, svm
from jaxml.models.svm import _dual
from tests.truth import assert_close, f32, squared_distances


def rings(r, n=700, d=4):
    X = f32(r.normal(size=(n, d)))
    return X, X[:, 0] + X[:, 1] ** 2 + r.normal(size=n) / 2 > 1


def laplacian(a, b):
    return jnp.exp(-jnp.abs(a - b).sum() / 4)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({"gamma": 0.3}, {"gamma": 0.3}),
        ({"sigma": 0.5}, {"gamma": 2}),
        ({"kernel": "linear"}, {"kernel": "linear"}),
        ({"kernel": "poly", "degree": 2, "gamma": 0.2, "coef0": 1},) * 2,
        ({"kernel": laplacian}, {"kernel": laplacian_kernel}),
    ],
    ids=["gamma", "sigma", "linear", "poly", "own"],
)
def test_decision_values_match_libsvm(ours, theirs, r):
    (X, y), (queries, _), weights = rings(r), rings(r, 50), r.uniform(0.5, 2, 700)
    for C in (0.001, 1, 20):
        fit = svm.fit(X, y, C=C, weights=weights, tol=2e-4, **ours)
        peer = SVC(C=C, tol=1e-7, **theirs).fit(np.float64(X), y, weights)
        assert fit.info["gap"] <= 2e-4
        assert_close(
            svm.decision_function(fit.params, queries), peer.decision_function(queries), 2e-3
        )
        assert len(np.setxor1d(np.flatnonzero(fit.info["support"]), peer.support_)) <= 4 + 30 * (
            C < 1
        )
    trimmed = svm.trim(fit.params)
    assert trimmed.rows is None or len(trimmed.rows) == fit.info["support"].sum()
    assert_close(*(svm.decision_function(p, queries) for p in (trimmed, fit.params)), 1e-4)


def test_precomputed_kernel_with_its_margin_and_gap(r, x64):
    (X, y), (queries, _) = rings(r, 300), rings(r, 20)
    K, across = rbf_kernel(np.float64(X)), rbf_kernel(np.float64(queries), np.float64(X))
    fit = svm.fit(K, y, kernel="precomputed", C=3)
    peer = SVC(kernel="precomputed", C=3, tol=1e-9).fit(K, y)
    assert_close(svm.decision_function(fit.params, across), peer.decision_function(across), 1e-5)
    coef, s = np.asarray(fit.info["dual_coef"]), 2.0 * y - 1
    assert_close(fit.info["margin"], (coef @ K @ coef) ** -0.5, 1e-10)
    assert_close(svm.loss(fit.params, K, y, C=3), fit.loss, 1e-10)
    wanted = s - K @ coef
    gap = wanted[coef < 3 * y].max() - wanted[coef > 3 * y - 3].min()
    assert gap == pytest.approx(float(fit.info["gap"]), abs=1e-12)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_one_vs_all_on_wine(kernel):
    X, y = datasets.load_wine(return_X_y=True)
    X = (X - X.mean(0)) / X.std(0)
    fit = svm.fit(X, y, n_classes=3, kernel=kernel, tol=1e-4)
    peer = OneVsRestClassifier(SVC(kernel=kernel, tol=1e-7)).fit(X, y)
    assert_close(svm.decision_function(fit.params, X), peer.decision_function(X), 1e-3)
    np.testing.assert_array_equal(svm.predict(fit.params, X), peer.predict(X))


def test_a_kernel_too_large_to_hold_gives_the_same_answer(r, monkeypatch, fresh_programs):
    X, y = rings(r, 1501)
    monkeypatch.setattr(_dual, "MOST_STORED", 1500)
    fit = svm.fit(X + f32(5000), y, gamma=0.3, C=5)
    moved = np.float64(X + f32(5000)) - 5000
    expected = SVC(gamma=0.3, C=5, tol=1e-7).fit(moved, y).decision_function(moved)
    assert_close(svm.decision_function(fit.params, X + f32(5000)), expected, 1e-3)


def test_memory_does_not_grow_as_the_square():
    X, y = np.zeros((50_000, 20), f32), np.zeros(50_000)
    program = jax.jit(lambda X, y: svm.predict(svm.fit(X, y).params, X)).lower(X, y).compile()
    assert program.memory_analysis().temp_size_in_bytes < 1e8


def test_a_sweep_matches_a_grid_search_and_shares_its_distances(r, monkeypatch, fresh_programs):
    def counted(self, a, b):
        values = raw(self, a, b)
        jax.debug.callback(lambda x: tiles.append(x.shape), values[0, 0])
        return values

    raw, tiles = Kernel.raw, []
    monkeypatch.setattr(Kernel, "raw", counted)
    (X, y), folds = rings(r, 301), np.arange(301) % 3
    grid = {"C": [0.5, 5], "gamma": [0.1, 1]}
    found = jaxml.sweep(svm, X, y, grid=grid, cv=folds, refit=False)
    assert len(tiles) == 2  # once to fit every lane, and once to score them all
    for i, j, fold in np.ndindex(found.scores.shape):
        peer = SVC(C=grid["C"][i], gamma=grid["gamma"][j]).fit(X[folds != fold], y[folds != fold])
        hinge = np.maximum(1 - (2 * y - 1) * peer.decision_function(X), 0)
        assert found.scores[i, j, fold] == pytest.approx(hinge[folds == fold].mean(), abs=1e-3)


@pytest.mark.slow
def test_ill_conditioned_problems_are_solved_or_say_so(r):
    X = f32(r.normal(size=(60, 2)))
    y = X[:, 0] + r.normal(size=60) > 0
    fit = jax.jit(lambda: svm.fit(X, y, C=1e5, gamma=0.001))()
    assert np.mean(svm.predict(fit.params, X) == y) == pytest.approx(0.8)
    # Scaling the rows by 1,000 is raising C a million times, by when it no longer matters.
    fit = svm.fit(1000 * X, y, kernel="linear")
    expected = SVC(kernel="linear", C=1000, tol=1e-7).fit(X, y).decision_function(X)
    assert_close(svm.decision_function(fit.params, 1000 * X), expected, 1e-3)
    with pytest.warns(jaxml.ConvergenceWarning, match="MAX_ITER|STALLED"):
        svm.fit(1000 * X, y, kernel=jnp.dot, max_iter=60)


def test_the_linear_kernel_on_random_scales_has_no_duality_gap():
    for seed in range(30):
        r = np.random.default_rng(seed)
        Z, C = r.normal(size=(400, 6)) + r.normal(size=(400, 1)), 10 ** r.uniform(-3, 3)
        y = Z[:, 0] - Z[:, 1] + r.choice([0, 0.3, 3]) * r.normal(size=400) > r.choice([0, 1.5])
        Z = np.round(Z) if seed % 3 == 0 else Z
        X = f32((Z + r.choice([0, 100], 6)) * 10 ** r.uniform(-2, 2, 6))
        fit = svm.fit(X, y, kernel="linear", C=C)
        with jax.enable_x64():
            exact = svm.fit(np.float64(X), y, kernel="linear", C=C, tol=1e-7)
            dual, least = np.asarray(exact.info["dual_coef"]), float(exact.loss)
        w = dual @ (X - X.mean(0, float))
        assert np.abs(dual).sum() - w @ w / 2 == pytest.approx(least, rel=1e-4)
        assert fit.loss == pytest.approx(least, rel=2e-3, abs=2e-3 * C)  # a row may miss by tol


def test_more_columns_than_rows_and_a_single_class(r):
    X, y = rings(r, 40, 90)
    peer = SVC(kernel="linear", tol=1e-7).fit(X, y)
    assert_close(svm.fit(X, y, kernel="linear").params.coef, peer.coef_[0], 2e-3)
    for kernel in ("linear", "rbf"):
        with pytest.warns(jaxml.ConvergenceWarning, match="class 0 has no rows"):
            fit = svm.fit(X[:, :2], np.ones(40), kernel=kernel)
        assert (svm.predict(fit.params, X[:, :2]) == 1).all()


def test_exercise_6(reference, published):
    data = loadmat(reference / "coursera" / "ex6data1.mat")
    X, y = data["X"], data["y"].ravel()
    fits = [svm.fit(X, y, kernel="linear", C=C) for C in (1, 100)]
    published("ex6.linear_errors", [np.sum(svm.predict(fit.params, X) != y) for fit in fits])
    data = loadmat(reference / "coursera" / "ex6data3.mat")
    X, y = np.r_[data["X"], data["Xval"]], np.r_[data["y"], data["yval"]].ravel()
    held, values = np.arange(len(y)) >= len(data["y"]), [0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30]
    grid, cv = {"C": values, "sigma": values}, jaxml.Splits(~held, held)
    found = jaxml.sweep(svm, X, y, grid=grid, cv=cv, metric="accuracy", refit=False)
    assert (found.status == Status.CONVERGED).all()
    assert found.best_score == pytest.approx(193 / 200)
    published("ex6.best_C_sigma", list(found.best.values()))
    params = landmarks.fit([[0, 4, -1]], sigma=2).params
    published("ex6.gaussian_kernel", landmarks.transform(params, [[1, 2, 1]])[0, 0])


@pytest.mark.heavy
def test_spam(reference, published):
    train, test = (loadmat(reference / "coursera" / f"spam{n}.mat") for n in ("Train", "Test"))
    params = svm.fit(train["X"], train["y"].ravel(), kernel="linear", C=0.1).params
    for name, X, y in [("train", train["X"], train["y"]), ("test", test["Xtest"], test["ytest"])]:
        published(f"ex6.spam_{name}", 100 * np.mean(svm.predict(params, X) == y.ravel()))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gamma": 1, "sigma": 1}, "not both"),
        ({"kernel": "linear", "gamma": 1}, "no use for gamma"),
        ({"degree": 2}, "no use for degree"),
        ({"sigma": 0}, "sigma is 0"),
        ({"kernel": "precomputed"}, "must be square"),
        ({"kernel": jnp.multiply}, "must give one number"),
        ({"kernel": "poly", "gamma": 1e9}, "kernel of a row with itself"),
    ],
)
def test_bad_options_are_named(options, message, r):
    with pytest.raises(ValueError, match=message):
        svm.fit(*rings(r, 9), **options)


def test_landmark_features_are_exact_in_two_far_clusters(r):
    X = f32(r.normal(size=(200, 8)) + 5000 * (-1) ** np.arange(200)[:, None])
    features = landmarks.transform(landmarks.fit(X, gamma=0.1).params, X)
    assert_close(features, np.exp(-0.1 * squared_distances(X, X)), 1e-6)


def test_sampled_landmarks_make_logistic_a_kernel_method(r):
    X, y = rings(r)
    weights = np.arange(700) < 350
    params = landmarks.fit(X, k=80, key=jax.random.key(0), weights=weights).params
    picked = squared_distances(params.landmarks, X).argmin(axis=1)
    assert len(set(picked)) == 80
    assert weights[picked].all()
    assert_close(params.gamma, 1 / X[weights].var(axis=0).sum(), 1e-5)
    features = landmarks.transform(params, X)
    fit = logistic.fit(features, y, weights=weights, lam=0.1)
    assert np.mean((logistic.predict(fit.params, features) == y)[~weights]) > 0.85


@pytest.mark.parametrize("kernel", ["linear", pytest.param("rbf", marks=pytest.mark.slow)])
def test_one_against_one_votes_as_libsvm_does(kernel):
    X, y = datasets.load_iris(return_X_y=True)
    X, options = (
        X[:, 2:],
        {"kernel": kernel, "C": 0.1} | ({} if kernel == "linear" else {"gamma": 1}),
    )
    fit = svm.fit(X, y, n_classes=3, multiclass="one-vs-one", tol=1e-4, **options)
    peer = SVC(tol=1e-8, decision_function_shape="ovo", **options).fit(X, y)
    assert_close(svm.pair_scores(fit, X), peer.decision_function(X), 2e-3)
    is_clear = np.abs(peer.decision_function(X)).min(axis=1) > 1e-3
    np.testing.assert_array_equal(svm.predict(fit, X[is_clear]), peer.predict(X[is_clear]))
    assert np.mean(svm.predict(fit, X) == y) > 0.95
    peer.decision_function_shape = "ovr"
    assert_close(svm.decision_function(fit, X[is_clear]), peer.decision_function(X[is_clear]), 2e-3)
    assert_close(svm.loss(fit, X, y, C=0.1), fit.loss, 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_a_pair_of_classes_with_no_rows_spoils_no_other(kernel, r):
    X, y = rings(r, 100)
    with pytest.warns(jaxml.ConvergenceWarning, match="no rows"):
        fit = svm.fit(X, y, kernel=kernel, n_classes=4, multiclass="one-vs-one")
    assert fit.converged
    np.testing.assert_array_equal(svm.predict(fit, X), svm.predict(svm.fit(X, y, kernel=kernel), X))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    ("classes", "multiclass"), [(2, "one-vs-all"), (4, "one-vs-one"), (4, "one-vs-all")]
)
def test_probabilities_are_as_good_as_libsvms(classes, multiclass, r):
    X = f32(r.normal(size=(1400, 4)))
    y = np.argmax(2 * X[:, :classes] + r.gumbel(size=(1400, classes)), axis=1)
    options = {"n_classes": classes, "multiclass": multiclass, "probability": True}
    found = svm.predict_proba(svm.fit(X[:400], y[:400], gamma=0.1, **options), X[400:])
    peer = SVC(gamma=0.1, probability=True, random_state=0).fit(X[:400], y[:400])
    expected = peer.predict_proba(X[400:])
    assert_close(found.sum(axis=1), np.ones(1000), 1e-5)
    assert log_loss(y[400:], np.float64(found) / found.sum(axis=1, keepdims=True)) < (
        log_loss(y[400:], expected) + 0.05
    )
    is_libsvms_way = classes == 2 or multiclass == "one-vs-one"
    assert np.abs(found - expected).mean() < (0.02 if is_libsvms_way else 0.06)


@pytest.mark.slow
def test_without_probabilities_it_says_so_and_is_ranked_by_its_scores():
    X, y = datasets.load_iris(return_X_y=True)
    found = jaxml.sweep(svm, X, y, grid={"C": [1]}, options={"n_classes": 3}, metric="roc_auc")
    assert found.best_score > 0.98
    with pytest.raises(ValueError, match="probability=True"):
        svm.predict_proba(found.fit, X)
