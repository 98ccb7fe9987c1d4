import jax
import numpy as np
import pandas as pd
import pytest
from sklearn import preprocessing as sk
from sklearn.impute import SimpleImputer

import jaxml
from jaxml import Status
from jaxml.preprocessing import TableEncoder, impute, intervals, one_hot, polynomial, scale
from tests.truth import assert_close, f32, lane

BINNED = {"n_bins": 4, "encode": "ordinal", "quantile_method": "averaged_inverted_cdf"}
PEERS = {
    "standardise": (scale, {}, sk.StandardScaler()),
    "min-max": (scale, {"by": "range", "origin": "min"}, sk.MinMaxScaler()),
    "mean": (impute, {}, SimpleImputer()),
    "median": (impute, {"strategy": "median"}, SimpleImputer(strategy="median")),
    "mode": (impute, {"strategy": "mode"}, SimpleImputer(strategy="most_frequent")),
    "value": (impute, {"value": 7}, SimpleImputer(strategy="constant", fill_value=7)),
    "width": (intervals, {"bins": 4}, sk.KBinsDiscretizer(strategy="uniform", **BINNED)),
    "frequency": (intervals, {"bins": 4, "equal": "frequency"}, sk.KBinsDiscretizer(**BINNED)),
    "polynomial": (polynomial, {"degree": 3}, sk.PolynomialFeatures(3)),
    "one_hot": (one_hot, {"n_categories": 3}, sk.OneHotEncoder(sparse_output=False)),
}


def table(module, dtype, r):
    X = r.integers(3, size=(40, 3)) if module is one_hot else r.normal(size=(40, 3)) * 2 + 5
    X = X.astype(dtype)
    if module in (scale, impute):
        X[r.random(X.shape) < 0.2] = np.nan
    return X


def transformed(module, X, **options):
    return module.transform(module.fit(X, **options).params, X)


@pytest.mark.parametrize("name", PEERS)
def test_weights_equal_scikit_learn_on_repeated_rows(name, dtype, r):
    module, options, peer = PEERS[name]
    X, counts = table(module, dtype, r), r.integers(4, size=40)
    junk = np.where(counts[:, None] == 0, dtype(np.inf), X)
    found = module.transform(module.fit(junk, weights=counts, **options).params, X)
    assert found.dtype == dtype
    expected = peer.fit(np.repeat(np.float64(X), counts, axis=0)).transform(np.float64(X))
    np.testing.assert_allclose(found, expected, *[30 * np.finfo(dtype).eps] * 2)


@pytest.mark.parametrize("name", ["standardise", "median", "frequency", "polynomial", "one_hot"])
def test_lanes_equal_a_loop_and_bad_input_is_named(name, r):
    module, options, _ = PEERS[name]
    X, weights = table(module, f32, r), f32(r.random((3, 40)))
    weights[2, 4] = -1
    fits = jax.jit(jax.vmap(lambda w: module.fit(X, weights=w, **options)))(weights)
    assert fits.status.tolist() == [Status.CONVERGED, Status.CONVERGED, Status.INVALID_INPUT]
    alone = transformed(module, X, weights=weights[1], **options)
    np.testing.assert_allclose(module.transform(lane(fits.params, 1), X), alone, atol=1e-5)
    if jax.tree.leaves(fits.params):
        with pytest.raises(ValueError, match="stacked"):
            module.transform(fits.params, X)
    with pytest.raises(ValueError, match="2 columns"):
        module.transform(lane(fits.params, 0), X[:, :2])
    X[3, 1] = np.inf
    with pytest.raises(ValueError, match=r"X is inf in row 3, column 1 \('b'\)"):
        module.fit(pd.DataFrame(X, columns=list("abc")), **options)


@pytest.mark.parametrize("name", ["standardise", "frequency", "polynomial", "one_hot"])
def test_inverses(name, r):
    module, options, peer = PEERS[name]
    X = table(module, f32, r)
    params = module.fit(X, **options).params
    expected = peer.inverse_transform(peer.fit_transform(X)) if module is intervals else X
    np.testing.assert_allclose(
        module.inverse_transform(params, transformed(module, X, **options)), expected, 1e-5
    )


def test_constant_tiny_and_long_columns(r):
    X = f32(np.c_[np.full(1000, 0.1), np.full(1000, 3.0), 1e-9 * r.normal(size=1000)])
    found = np.asarray(transformed(scale, X))
    assert not found[:, :2].any()
    np.testing.assert_allclose(found[:, 2].std(), 1, 1e-5)
    long = f32(1000 + r.normal(size=(1_000_000, 1)))
    params = scale.fit(long).params
    np.testing.assert_allclose(params.origin, np.float64(long).mean(), 1e-7)
    np.testing.assert_allclose(params.size, np.float64(long).std(), 1e-5)


def test_mean_normalisation_and_ddof():
    X = [[1], [2], [6]]
    assert_close(transformed(scale, X, by="range"), np.array([[-0.4], [-0.2], [0.6]]), 1e-6)
    np.testing.assert_allclose(scale.fit(X, ddof=1).params.size, 7**0.5, 1e-6)


@pytest.mark.slow
def test_scaling_is_differentiable_in_the_weights(r):
    X = table(scale, f32, r)

    def spread(weights):
        return jax.numpy.nansum(transformed(scale, X, weights=weights) ** 3)

    jaxml.assert_gradient(spread, f32(1 + r.random(40)))


def test_categorical_columns_and_gaps_are_respected():
    X, kinds = [[1, 2], [np.nan, 2], [5, np.nan], [3, 0]], {"n_categories": (0, 3)}
    np.testing.assert_array_equal(transformed(impute, X, **kinds), [[1, 2], [3, 2], [5, 2], [3, 0]])
    for module in (scale, intervals):
        found = np.asarray(transformed(module, X, **kinds))
        np.testing.assert_array_equal(found[:, 1], [2, 2, np.nan, 0])
        assert np.isnan(found[:, 0]).tolist() == [False, True, False, False]
    dropped = one_hot.fit(X, drop_first=True, **kinds).params
    np.testing.assert_array_equal(
        one_hot.transform(dropped, X)[:, 1:], [[0, 1], [0, 1], [0, 0], [0, 0]]
    )
    with pytest.raises(ValueError, match="X is 3 in row 0, column 1"):
        one_hot.transform(dropped, [[0, 3]])


def test_a_mostly_constant_column_keeps_its_rare_values_apart():
    found = transformed(intervals, [[0]] * 9 + [[4]], bins=3, equal="frequency")
    assert found[0, 0] != found[-1, 0]


def test_polynomial_options_and_sizes_that_cannot_fit():
    found = transformed(polynomial, [[2, 3]], degree=3, interactions=False, constant=False)
    np.testing.assert_array_equal(found, [[2, 3, 4, 9, 8, 27]])
    with pytest.raises(ValueError, match=r"96,560,646 features.*Lower the degree"):
        polynomial.fit(np.ones((2, 100)), degree=5)


def test_ordinal_columns_follow_the_given_order_and_decode():
    shirts = {"size": ["M", "L", "S", None], "cloth": ["wool", "silk", "wool", "silk"]}
    encoder = TableEncoder.fit(shirts, ordinal={"size": ["S", "M", "L"]})
    assert encoder.n_categories == (0, 2)
    np.testing.assert_array_equal(encoder.encode(shirts)[:, 0], [1, 2, 0, np.nan])
    assert {k: v.tolist() for k, v in encoder.decode(encoder.encode(shirts)).items()} == shirts


def test_scale_can_leave_the_origin_or_the_size_alone():
    X = np.float32([[1], [5]])
    assert_close(scale.transform(scale.fit(X, by="one").params, X), X - 3, 1e-6)
    assert_close(scale.transform(scale.fit(X, origin="zero").params, X), X / 2, 1e-6)


@pytest.mark.parametrize("name", ["standardise", "frequency", "polynomial", "one_hot"])
def test_an_inverse_matches_names_only_if_it_takes_the_fitted_columns(name, r):
    module, options, _ = PEERS[name]
    frame = pd.DataFrame(table(module, f32, r), columns=list("abc"))
    fit = module.fit(frame, **options)
    features = np.asarray(module.transform(fit, frame[list("cab")]))
    np.testing.assert_array_equal(features, module.transform(fit.params, frame.to_numpy()))
    if module in (scale, intervals):
        named = pd.DataFrame(features, columns=list("abc"))[list("cab")]
    else:
        named = pd.DataFrame(features).add_prefix("feature ")
    expected = module.inverse_transform(fit, features)
    np.testing.assert_array_equal(module.inverse_transform(fit, named), expected)


def test_features_as_many_as_the_columns_are_still_read_by_position():
    frame = pd.DataFrame({"a": [0, 1], "b": [1, 1]})
    fit = one_hot.fit(frame, n_categories=2, drop_first=True)
    np.testing.assert_array_equal(
        one_hot.inverse_transform(fit, frame[["b", "a"]]), [[1, 0], [1, 1]]
    )


def test_the_limit_on_cells_counts_only_real_rows():
    params = polynomial.Params(n_columns=100, degree=3, interactions=True, constant=True)
    with pytest.raises(ValueError, match=r"^12,200 rows of 176,851 features.*fewer rows"):
        polynomial.transform(params, np.zeros((12_200, 100), f32))


def test_a_printed_fit_lists_what_each_column_learned():
    frame = pd.DataFrame({"age": [1.0, 3.0], "dose": [0.0, 8.0]})
    assert str(scale.fit(frame)).split()[-8:] == [
        "origin",
        "size",
        "age",
        "2",
        "1",
        "dose",
        "4",
        "4",
    ]
    assert str(impute.fit(frame)).split()[-2:] == ["dose", "4"]
    assert str(intervals.fit(frame, bins=2)).split()[-4:] == ["dose", "0", "8", "4"]
