import jax
import numpy as np
import pytest
from sklearn import datasets
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier

import jaxml
from jaxml import Status
from jaxml.models import logistic
from tests.cases import NAMED
from tests.truth import assert_close, f32

LINE = f32([[-3], [-2], [-1], [1], [2], [3]])
SIDE = LINE[:, 0] > 0


def peer(lam):
    return LogisticRegression(C=1 / lam, solver="newton-cholesky", tol=1e-12, max_iter=500)


def test_separable_points_with_a_penalty():
    assert_close(logistic.fit(LINE, SIDE, lam=1).params.coef, [1.104404], 1e-5)
    assert_close(logistic.fit(LINE, SIDE, lam=1e-4, tol=1e-9).params.coef, [7.844116], 1e-4)


@pytest.mark.parametrize(("y", "lam"), [(SIDE, 0), (np.ones(6), 1)], ids=["split", "one class"])
def test_no_optimum_is_finite_and_says_so(y, lam):
    with pytest.warns(jaxml.ConvergenceWarning, match="separable"):
        fit = logistic.fit(LINE, y, lam=lam)
    assert fit.status == Status.STALLED
    assert np.isfinite(fit.params.coef).all()
    np.testing.assert_array_equal(logistic.predict(fit.params, LINE), y)


@pytest.mark.parametrize(("label", "slope"), [(1, -0.5), (0, 0.5)])
def test_slope_at_a_score_of_zero(label, slope):
    params = logistic.Params(np.zeros(1), 0.0)
    assert jax.grad(logistic.loss)(params, [[1]], [label]).intercept == slope
    assert logistic.gradient(params, [[1]], [label]).intercept == slope
    assert jax.hessian(logistic.loss)(params, [[1]], [label]).intercept.intercept == 0.25


def test_huge_scores_give_exact_losses():
    assert logistic.loss(logistic.Params(f32([1e4]), 0.0), [[1], [1]], [0, 1]) == 5000
    three = logistic.Params(f32([[1e4, 0, -1e4]]), np.zeros(3))
    assert logistic.loss(three, [[1], [1]], [0, 2]) == 1e4


@pytest.mark.parametrize("label", [3, -1, 0.5, 2**32 + 1])
def test_labels_out_of_range_are_errors(label):
    with pytest.raises(ValueError, match=r"y is .* in row 2.*from 0 to 2"):
        logistic.fit(LINE, [0, 1, label, 2, 1, 0], n_classes=3, lam=1)


def test_bad_options_are_named():
    with pytest.raises(ValueError, match=r"'yes' in row 0.*TableEncoder"):
        logistic.fit(LINE, ["yes", "no"] * 3)
    with pytest.raises(ValueError, match="multiclass must be one of 'softmax', 'one-vs-all'"):
        logistic.fit(LINE, SIDE, multiclass="ovo")
    with pytest.raises(ValueError, match="n_classes must be a whole number of at least 2"):
        logistic.fit(LINE, SIDE, n_classes=1)
    with pytest.raises(ValueError, match="n_classes sets a shape"):
        jax.jit(lambda n: logistic.fit(LINE, SIDE, n_classes=n))(2)
    with pytest.raises(ValueError, match=r"init.coef has shape \(2,\)"):
        logistic.fit(LINE, SIDE, init=logistic.Params(np.zeros(2), 0.0))
    with pytest.raises(ValueError, match=r"init.coef is nan"):
        logistic.fit(LINE, SIDE, init=logistic.Params(np.full(1, np.nan), 0.0))


@pytest.mark.parametrize("name", ["breast_cancer", "wine", "digits"])
@pytest.mark.heavy
@pytest.mark.slow
def test_raw_real_columns_match_scikit_learn(name):
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    for lam in (1, 100):
        fit = logistic.fit(f32(X), y, lam=lam, n_classes=int(y.max()) + 1)
        expected = peer(lam).fit(X, y)
        assert_close(fit.params.coef.T * X.std(0), expected.coef_.squeeze() * X.std(0), 1e-3)
        assert_close(logistic.predict_proba(fit.params, X), expected.predict_proba(X), 1e-3)
        np.testing.assert_array_equal(logistic.predict(fit.params, X), expected.predict(X))
        if y.max() > 1:
            assert abs(fit.params.intercept.sum()) < 1e-5 * np.abs(fit.params.intercept).max()


def test_one_vs_all_matches_scikit_learn():
    X, y = NAMED["one-vs-all"].data()
    params = logistic.fit(X, y, lam=1, n_classes=3, multiclass="one-vs-all").params
    expected = OneVsRestClassifier(peer(1)).fit(np.float64(X), y)
    assert_close(logistic.decision_function(params, X), expected.decision_function(X), 1e-4)
    assert_close(logistic.predict_proba(params, X), expected.predict_proba(X), 1e-4)


@pytest.mark.parametrize("shape", [(200, 5), (5003, 30)], ids=["newton", "lbfgs"])
@pytest.mark.slow
def test_units_and_offsets_do_not_change_the_answer(shape):
    for seed in range(10):
        r = np.random.default_rng(seed)
        scale, offset = 10 ** r.uniform(-6, 6, shape[1]), r.choice([0, 10, 1e4], shape[1])
        X = f32((r.normal(size=shape) + r.normal(size=(shape[0], 1)) + offset) * scale)
        Z = X / scale - offset
        y = Z[:, 0] - Z[:, 1] + r.logistic(size=len(Z)) > r.choice([0, 3])
        fit = logistic.fit(X, y)
        assert_close(fit.params.coef * scale, peer(1e-12).fit(Z, y).coef_[0], 2e-4)


@pytest.mark.parametrize("shape", [(200, 5), (5003, 30)], ids=["newton", "lbfgs"])
def test_constant_and_repeated_columns_without_a_penalty(shape, r):
    X = f32(r.normal(size=shape))
    X[:, 1], X[:, 2] = X[:, 0], 0.1
    y = X[:, 0] + r.logistic(size=len(X)) > 0
    params = logistic.fit(X, y).params
    assert params.coef[2] == 0
    # Any split between the twins is optimal, and rounding picks one. It must not run away.
    assert np.abs(params.coef).max() < 5
    expected = peer(1e-6).fit(np.float64(X), y).predict_proba(X)
    assert_close(logistic.predict_proba(params, X), expected, 1e-4)


def test_lanes_on_populations_far_apart(r):
    Z, second = f32(r.normal(size=(5003, 30))), np.arange(5003) % 2 == 1
    X, y = Z + f32(1e5) * second[:, None], Z[:, 0] + r.logistic(size=len(Z)) > 0
    fits = jax.vmap(lambda w: logistic.fit(X, y, weights=w, lam=1))(f32([~second, second]))
    for coef, rows in zip(fits.params.coef, [~second, second], strict=True):
        centred = np.float64(X[rows]) - X[rows][0]
        assert_close(coef, peer(1).fit(centred, y[rows]).coef_[0], 1e-4)


def test_more_columns_than_rows_with_a_penalty_for_each(r):
    X, y, lam = f32(r.normal(size=(40, 300))), r.integers(2, size=40), r.uniform(0.5, 5, 300)
    expected = peer(1).fit(X / np.sqrt(lam), y).coef_[0] / np.sqrt(lam)
    assert_close(logistic.fit(X, y, lam=lam).params.coef, expected, 5e-4)


def test_threshold_moves_the_decision():
    params, X = logistic.Params(np.ones(1), 0.0), [[-1], [0], [1], [3]]
    assert logistic.predict(params, X).tolist() == [0, 1, 1, 1]
    counts = jax.vmap(lambda t: logistic.predict(params, X, threshold=t).sum())(f32([0, 0.9, 1]))
    assert counts.tolist() == [4, 1, 0]
    with pytest.raises(ValueError, match="threshold is 2"):
        logistic.predict(params, X, threshold=2)
    with pytest.raises(ValueError, match="two classes only"):
        logistic.predict(logistic.Params(np.ones((1, 3)), np.ones(3)), X, threshold=0.3)


def test_a_failed_fit_predicts_no_class():
    assert logistic.predict(logistic.Params(f32([np.nan]), 0.0), [[1]]).tolist() == [-1]


def test_starts_good_and_bad_reach_the_same_optimum():
    X, y = NAMED["logistic"].data()
    best = logistic.fit(X, y, lam=1)
    assert logistic.fit(X, y, lam=1, init=best.params, tol=1e-5).n_iter == 0
    for size in (3, 100, 1e4):
        far = logistic.Params(np.full(3, size), -size)
        assert_close(logistic.fit(X, y, lam=1, init=far).params, best.params, 1e-4)


def test_an_unreachable_tol_stalls_at_the_optimum():
    X, y = NAMED["softmax-lbfgs"].data()
    with pytest.warns(jaxml.ConvergenceWarning, match="STALLED"):
        fit = logistic.fit(X, y, lam=1, n_classes=4, tol=0)
    assert fit.n_iter < 500
    assert_close(fit.params, logistic.fit(X, y, lam=1, n_classes=4).params, 1e-4)


@pytest.mark.slow
def test_lanes_do_not_copy_the_table():
    X, y, weights = np.zeros((200_000, 50), f32), np.zeros(200_000), np.ones((4, 200_000), f32)

    def lanes(X, weights, lams):
        by_lam = jax.vmap(lambda w, lam: logistic.fit(X, y, weights=w, lam=lam), (None, 0))
        return jax.vmap(by_lam, (0, None))(weights, lams)

    program = jax.jit(lanes).lower(X, weights, np.ones(25, f32)).compile()
    assert program.memory_analysis().temp_size_in_bytes < 0.75 * X.nbytes


def test_newton_steps_are_compiled_only_for_a_fit_that_needs_them(fresh_programs, compilations, r):
    X = f32(r.normal(size=(400, 90)))
    y = X[:, 0] + r.logistic(size=400) > 0
    easy = logistic.fit(X, y, lam=1.0)
    with compilations() as seen, pytest.warns(jaxml.ConvergenceWarning, match="STALLED"):
        endless = logistic.fit(X, y, lam=1.0, tol=0)
    assert len(seen) == 1
    assert list(easy.info) == list(endless.info) == ["separable"]
    assert_close(endless.params.coef, peer(1).fit(np.float64(X), y).coef_[0], 1e-5)
