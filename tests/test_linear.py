import jax
import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import Ridge

from jaxml.models import linear
from tests.truth import assert_close, f32, lane, ridge


def solved(X, y, **options):
    fit = linear.fit(X, y, **options)
    assert fit.converged
    return fit.params.coef, fit.params.intercept


def test_dummy_columns_beside_an_intercept():
    groups = np.arange(90) % 3
    assert_close(solved(np.eye(3)[groups], np.array([1, 2, 6])[groups]), ([-2, -1, 3], 3), 1e-5)


def test_nearly_dependent_columns(r):
    a, e = r.normal(size=(2, 200))
    X = f32(np.c_[a, a + 1e-4 * e])
    np.testing.assert_allclose(solved(X, f32(X @ [1.0, 2.0]))[0], [1, 2], atol=1e-3)


def test_minimum_norm_is_in_the_users_units(r):
    a = r.normal(size=200)
    assert_close(solved(f32(np.c_[a, 2 * a]), f32(5 * a))[0], [1, 2], 1e-5)


def test_a_penalty_lost_in_the_gram_matrix_still_shares_the_coefficient(r):
    a, e = r.normal(size=(2, 200))
    X = f32(1000 * np.c_[a, a])
    assert_close(solved(X, f32(3000 * a), lam=1)[0], [1.5, 1.5], 1e-5)
    y = f32(3000 * a + 1000 * e)
    for lam in (1, [1, 3], [0, 1]):
        assert_close(solved(X, y, lam=lam)[0], ridge(X, y, lam)[0], 1e-5)


def test_separate_dependences_at_very_different_scales(r):
    dollars, groups = np.round(1e5 * r.normal(size=(200, 2))), np.arange(200) % 3
    tiny = 1e-4 * r.normal(size=200)
    X = f32(np.c_[dollars, dollars.sum(axis=1), np.eye(3)[groups], tiny, np.full(200, 0.1)])
    coef = np.array([0.5, 1, 1.5, -2e5, -1e5, 3e5, 1e9, 0])
    np.testing.assert_allclose(solved(X, f32(X @ coef))[0], coef, rtol=1e-4)


def test_weights_with_a_deleted_outlier():
    fit = solved([[0], [1], [2], [3], [100]], [0, 1, 1, 4, -50], lam=1, weights=[1, 3, 2, 1, 0])
    assert_close(fit, ([43 / 47], -1 / 47), 1e-5)


def test_timestamps_are_refused_in_float32_and_fitted_in_float64():
    X, y = 1.7e9 + np.arange(60.0)[:, None], 2 * np.arange(60.0)
    for table in (X, X.astype(np.int64)):
        with pytest.raises(ValueError, match=r"X, column 0.*jax_enable_x64"):
            linear.fit(table, y)
    with pytest.raises(ValueError, match=r"y, column 0.*jax_enable_x64"):
        linear.fit(y[:, None], X[:, 0])
    with jax.enable_x64():
        assert_close(solved(X, y)[0], [2], 1e-12)


def test_a_column_of_targets_is_not_broadcast_against_predictions():
    y = np.arange(1.0, 5)
    with pytest.raises(ValueError, match=r"y has shape \(4, 1\)"):
        linear.loss(linear.Params(np.ones(1), 0.0), y[:, None], y[:, None])


def test_as_many_stacked_fits_as_columns_are_not_read_as_targets(r):
    X, y = r.normal(size=(40, 3)), r.normal(size=40)
    shapes = jax.eval_shape(jax.vmap(lambda lam: linear.fit(X, y, lam=lam)), np.ones(3))
    stacked = jax.tree.map(lambda x: np.zeros(x.shape), shapes.params)
    with pytest.raises(ValueError, match="stacked"):
        linear.predict(stacked, X)


@pytest.mark.parametrize("shape", [(5003, 7), (20, 50)])
def test_several_targets_without_an_intercept_match_scikit_learn(shape, r):
    X, y = f32(r.normal(size=shape) + 2), f32(r.normal(size=(shape[0], 3)) + 5)
    weights = r.random(len(X))
    peer = Ridge(3, fit_intercept=False).fit(np.float64(X), np.float64(y), weights)
    coef, intercept = solved(X, y, lam=3, weights=weights, fit_intercept=False)
    assert_close(coef, peer.coef_.T, 2e-5)
    assert not intercept.any()


@pytest.mark.parametrize("shape", [(200, 8), (30, 100)], ids=["tall", "wide"])
@pytest.mark.slow
def test_random_scales_offsets_weights_and_penalties(shape):
    for seed in range(30):
        r = np.random.default_rng(seed)
        scale = 10 ** r.uniform(-3, 3, shape[1])
        Z = r.normal(size=shape) + r.normal(size=(shape[0], 1)) * r.choice([0, 3, 30])
        X, y = f32((Z + r.choice([0, 100])) * scale), f32(Z[:, 0] + r.normal(size=len(Z)))
        weights, lam = r.integers(4, size=len(X)), r.choice([0, 1e-3, 1, 1e4])
        coef, _ = solved(X, y, lam=lam, weights=weights)
        assert_close(coef * scale, ridge(X, y, lam, weights)[0] * scale, 3e-4)


def test_a_lam_path_on_raw_real_columns():
    X, y = map(f32, load_breast_cancer(return_X_y=True))
    lams = f32(np.r_[0, np.logspace(-6, 8, 15)])
    fits = jax.device_get(jax.vmap(lambda lam: linear.fit(X, y, lam=lam))(lams))
    for i, lam in enumerate(lams):
        coef, intercept = ridge(X, y, lam)
        assert_close(fits.params.coef[i] * X.std(0), coef * X.std(0), 2e-4)
        assert_close(fits.params.intercept[i], intercept, 2e-4)
        assert_close(fits.loss[i], linear.loss(lane(fits.params, i), X, y, lam=lam), 1e-4)


def test_lanes_on_populations_far_apart(r):
    X = f32(r.normal(size=(200, 2)) + 1e6 * (np.arange(200) % 2)[:, None])
    y, weights = f32(X % 7 @ [1, 2]), f32(np.arange(200) % 2 == [[0], [1]])
    fits = jax.vmap(lambda w: linear.fit(X, y, weights=w))(weights)
    for coef, w in zip(fits.params.coef, weights, strict=True):
        assert_close(coef, ridge(X, y, weights=w)[0], 1e-4)


@pytest.mark.slow
def test_well_conditioned_lanes_share_the_gram_route_and_its_memory(r):
    X, y = f32(r.normal(size=(50_000, 40))), f32(r.normal(size=50_000))
    X[:, 3] = 7
    lams = np.linspace(0, 100, 200, dtype=f32)
    path = jax.vmap(lambda lam, X: linear.fit(X, y, lam=lam), (0, None))
    program = jax.jit(path).lower(lams, X).compile()
    assert not program(lams, X).info["used_qr"].any()
    assert program.memory_analysis().temp_size_in_bytes < 2 * X.nbytes


def test_wide_memory_does_not_grow_with_the_square_of_the_columns():
    X, y = np.zeros((20, 50_000), f32), np.zeros(20, f32)
    program = jax.jit(linear.fit).lower(X, y).compile()
    assert program.memory_analysis().temp_size_in_bytes < 10 * X.nbytes


def test_one_row():
    assert_close(solved([[3.0, 4.0]], [5.0]), ([0, 0], 5), 1e-6)


@pytest.mark.parametrize("columns", [3, 30])
@pytest.mark.parametrize("lam", [0, 1e-3, 5])
def test_leave_one_out_equals_refitting_without_each_row(columns, lam, dtype, r):
    X, y = (100 + r.normal(size=(12, columns))).astype(dtype), r.normal(size=(12, 2)).astype(dtype)
    weights = np.r_[0, r.integers(1, 4, 11)]
    fits = [ridge(X, y, lam, weights * (np.arange(12) != i)) for i in range(12)]
    expected = np.array(
        [y[i] - X[i] @ coef - intercept for i, (coef, intercept) in enumerate(fits)]
    )
    found = linear.leave_one_out_residuals(X, y, weights=weights, lam=lam)
    assert_close(found, expected * (weights > 0)[:, None], 1e-4 if dtype == np.float32 else 1e-9)


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_a_wide_ridge_is_right_by_either_route(fit_intercept, r):
    plain, y = f32(r.normal(size=(30, 80))), f32(r.normal(size=30) + 3)
    lopsided = plain * f32(np.where(np.arange(80) < 3, 1e4, 1))
    for X in (plain, lopsided, plain[np.arange(30) % 10]):
        for lam in (1e-6, 100):
            # Rows beside their mirror images have no intercept.
            mirrored = (np.r_[X, -X], np.r_[y, -y], 2 * lam)
            expected = ridge(X, y, lam) if fit_intercept else ridge(*mirrored)
            assert_close(solved(X, y, lam=lam, fit_intercept=fit_intercept), expected, 1e-4)


def test_fit_folds_can_be_called_under_strict_promotion(r):
    X = f32(r.normal(size=(12, 2)))
    y = f32(r.normal(size=12))
    test = f32(np.repeat(np.eye(2), 6, axis=1))
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        found = linear.fit_folds(X, y, 1 - test, test, np.arange(12).reshape(2, 6), lam=1)
    coef, intercept = ridge(X[6:], y[6:], 1)
    assert_close(found.fits[0].params, linear.Params(coef, intercept), 1e-5)
    assert_close(found.test_loss[0], np.mean((X[:6] @ coef + intercept - y[:6]) ** 2) / 2, 1e-5)
