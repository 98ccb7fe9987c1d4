"""Standard errors, against statsmodels and published values."""

import re
from types import SimpleNamespace

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import jaxml
from jaxml.models import glm, linear, logistic, svm
from jaxml.preprocessing import TableEncoder, one_hot
from tests.truth import f32

COLUMNS = ["coef", "standard_error", "p_value", "low", "high"]
LOG = sm.families.links.Log()


def raw_table(r, rows=300):
    """Columns in everyday units, and a score of unit size that depends on two of them."""
    z = r.normal(size=(rows, 3))
    table = f32(z * [12, 2e4, 0.01] + [1990, 5e4, 0])
    return pd.DataFrame(table, columns=["year", "income", "dose"]), z @ [0.5, -0.4, 0]


def with_ones(X):
    return sm.add_constant(np.float64(X), has_constant="add")


def assert_matches(found, peer, rtol=1e-5):
    expected = np.c_[peer.params, peer.bse, peer.pvalues, peer.conf_int()]
    table = found.to_dataframe()
    assert list(table) == COLUMNS
    np.testing.assert_array_less(np.abs(table.coef - peer.params), 2e-3 * peer.bse)
    np.testing.assert_allclose(table.iloc[:, 1:], expected[:, 1:], rtol, 1e-12)


def compound(r, mean):
    return r.gamma(2 * r.poisson(mean) + 1e-300, 0.5).round(6)


CASES = {
    "linear": (linear, {}, lambda r, z: z + r.normal(size=len(z)) * (1 + z**2), None),
    "logistic": (logistic, {}, lambda r, z: r.logistic(z) > 0, sm.families.Binomial()),
    "poisson": (glm, {}, lambda r, z: r.poisson(np.exp(z)), sm.families.Poisson()),
    "gamma": (
        glm,
        {"family": "gamma"},
        lambda r, z: r.gamma(3, np.exp(z)),
        sm.families.Gamma(LOG),
    ),
    "tweedie": (
        glm,
        {"family": "tweedie", "power": 1.5},
        lambda r, z: compound(r, np.exp(z)),
        sm.families.Tweedie(LOG, 1.5),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_every_kind_of_error_is_statsmodels(name, r):
    model, options, draw, family = CASES[name]
    X, z = raw_table(r)
    y = np.float64(draw(r, z))
    fit = model.fit(X, y, **options)
    peer = sm.GLM(y, with_ones(X), family) if family else sm.OLS(y, with_ones(X))
    exact = {"tol": 1e-13} if family else {}

    found = jaxml.summary(model, fit, X, y)
    classical = peer.fit(**exact)
    assert_matches(found, classical)
    assert found.names == ("intercept", "year", "income", "dose")
    assert found.deviance == pytest.approx(classical.deviance if family else classical.ssr)
    assert found.aic == pytest.approx(classical.aic)
    assert not found.notes
    for errors in ("HC0", "HC1", "HC3"):
        robust = jaxml.summary(model, fit.params, X, y, errors=errors)
        assert_matches(robust, peer.fit(cov_type=errors, **exact))
    firms = r.integers(40, size=len(y))
    clustered = jaxml.summary(model, fit, X, y, clusters=[f"firm {x}" for x in firms])
    assert_matches(clustered, peer.fit(cov_type="cluster", cov_kwds={"groups": firms}, **exact))


def test_softmax_is_measured_from_the_first_class(r):
    X, z = raw_table(r)
    y = np.digitize(r.logistic(z), [-0.7, 0.7])
    found = jaxml.summary(logistic, logistic.fit(X, y, n_classes=3), X, y)
    peer = sm.MNLogit(y, with_ones(X)).fit(disp=0)
    np.testing.assert_allclose(found.standard_error, peer.bse.T.ravel(), 1e-5)
    np.testing.assert_allclose(found.p_value, peer.pvalues.T.ravel(), 1e-4)
    assert found.aic == pytest.approx(peer.aic)
    assert found.names[5] == "class 2 vs class 0: year"

    apart = logistic.fit(X, y, n_classes=3, multiclass="one-vs-all")
    peer = sm.Logit(y == 2, with_ones(X)).fit(disp=0)
    np.testing.assert_allclose(jaxml.summary(logistic, apart, X, y).p_value[8:], peer.pvalues, 1e-4)


def test_each_target_has_its_own_errors(r):
    X, z = raw_table(r)
    Y = pd.DataFrame({"a": z + r.normal(size=300), "b": 50 * r.normal(size=300)})
    table = jaxml.summary(linear, linear.fit(X, Y), X, Y).to_dataframe()
    assert table.standard_error["b: dose"] == pytest.approx(
        sm.OLS(Y.b.to_numpy(), with_ones(X)).fit().bse[3]
    )


@pytest.mark.parametrize("errors", ["classical", "HC1", "HC3"])
def test_weights_are_repeated_rows(errors, r):
    X, z = raw_table(r)
    y = z + r.normal(size=300)
    weights = r.integers(4, size=300)
    rows = np.repeat(np.arange(300), weights)
    peer = sm.OLS(y[rows], with_ones(X)[rows]).fit(
        cov_type=errors.replace("classical", "nonrobust")
    )
    y[weights == 0] = np.nan
    fit = linear.fit(X, y, weights=weights)
    assert_matches(jaxml.summary(linear, fit, X, y, weights=weights, errors=errors), peer)


def test_exposure_must_be_repeated(r):
    X, z = raw_table(r)
    exposure = r.uniform(0.2, 9, 300)
    y = r.poisson(exposure * np.exp(z))
    fit = glm.fit(X, y, exposure=exposure)
    peer = sm.GLM(y, with_ones(X), sm.families.Poisson(), exposure=exposure).fit(tol=1e-13)
    assert_matches(jaxml.summary(glm, fit, X, y, options={"exposure": exposure}), peer)
    with pytest.warns(UserWarning, match="not at an optimum"):
        assert np.isnan(jaxml.summary(glm, fit, X, y).p_value).all()


def test_a_pipeline_names_its_features(r):
    X, z = raw_table(r)
    X["site"] = r.choice(["north", "south", "west"], 300)
    y = np.where(r.logistic(z) > 0, "yes", "no")
    model = jaxml.pipeline(TableEncoder.fit(X, y), (one_hot, {"drop_first": True}), logistic)
    fit = model.fit(X, y)
    found = jaxml.summary(model, fit, X[X.columns[::-1]], y)
    assert found.names[1:] == model.feature_names(fit)
    dummies = pd.get_dummies(X, drop_first=True)
    assert_matches(found, sm.Logit(y == "yes", with_ones(dummies)).fit(disp=0))


def test_columns_are_matched_by_name(r):
    X, z = raw_table(r)
    y = z + r.normal(size=300)
    found = jaxml.summary(linear, linear.fit(X, y), X[["dose", "year", "income"]], y)
    assert_matches(found, sm.OLS(y, with_ones(X)).fit())


def test_own_loss_gets_the_sandwich(r):
    X, z = raw_table(r)
    y = r.poisson(np.exp(z))

    def loss(params, X, y, weights=None):
        scores = X @ params["slope"] + params["base"]
        return jnp.average(jnp.exp(scores) - y * scores, weights=weights)

    fitted = glm.fit(X, y).params
    params = {"base": fitted.intercept, "slope": fitted.coef}
    model = SimpleNamespace(loss=loss)
    peer = sm.GLM(y, with_ones(X), sm.families.Poisson())
    found = jaxml.summary(model, params, X, y)
    assert_matches(found, peer.fit(cov_type="HC0", tol=1e-13), 1e-4)
    assert found.names == ("base", "slope[year]", "slope[income]", "slope[dose]")
    firms = np.arange(300) % 50
    clustered = peer.fit(cov_type="cluster", cov_kwds={"groups": firms}, tol=1e-13)
    assert_matches(jaxml.summary(model, params, X, y, clusters=firms), clustered, 1e-4)
    with pytest.warns(UserWarning, match="not at an optimum"):
        moved = jaxml.summary(model, params | {"base": fitted.intercept + 1}, X, y)
    assert np.isnan(moved.p_value).all()


def test_prostate(reference, published):
    table = pd.read_csv(reference / "esl" / "prostate.data", sep=r"\s+", index_col=0)
    X = table.iloc[:, :8]
    data = ((X - X.mean()) / X.std(), table.lpsa)
    fit = linear.fit(*data, weights=table.train == "T")
    found = jaxml.summary(linear, fit, *data, weights=table.train == "T")
    published("prostate.standard_errors", found.standard_error)


def test_dobson(published):
    i = np.arange(9)
    X = np.c_[np.eye(3)[i % 3][:, 1:], np.eye(3)[i // 3][:, 1:]]
    y = [18, 17, 15, 20, 10, 20, 25, 13, 12]
    found = jaxml.summary(glm, glm.fit(X, y), X, y)
    published("dobson.standard_errors", found.standard_error)
    published("dobson.deviance", found.deviance)


@pytest.mark.parametrize("name", ["Norris", "NoInt1", "NoInt2", "Longley", "Wampler1"])
def test_nist(name, reference, dtype):
    path = reference / "nist" / f"{name}.dat"
    certified = re.findall(r"^\s+B\d+\s+\S+\s+(\S+)", path.read_text(), re.MULTILINE)
    table = np.loadtxt(path, skiprows=60)
    y, X = table[:, 0], table[:, 1:] ** (np.arange(1, 6) if "Wampler" in name else 1)
    found = jaxml.summary(linear, linear.fit(X, y, fit_intercept="NoInt" not in name), X, y)
    # Wampler's fit is exact, so its certified errors are 0.
    np.testing.assert_allclose(found.standard_error, np.float64(certified), 1e-9, 1e-8)


@pytest.mark.slow
def test_an_exact_fit_is_at_its_optimum_in_any_order_of_rows(r, x64):
    for _ in range(8):
        X = r.permutation(21)[:, None] ** np.arange(1.0, 6)
        y = 1 + X.sum(axis=1)
        assert jaxml.summary(linear, linear.fit(X, y), X, y).standard_error.max() < 1e-8


def test_dependent_columns_are_named_and_spare_the_others(r):
    X, z = raw_table(r)
    y = z + r.normal(size=300)
    peer = sm.OLS(y, with_ones(X)).fit()
    X["monthly"] = X.income / f32(12)
    with pytest.warns(UserWarning, match="'income', 'monthly' are linearly dependent"):
        found = jaxml.summary(linear, linear.fit(X, y), X, y)
    assert np.isnan(found.p_value[[2, 4]]).all()
    np.testing.assert_allclose(found.p_value[[1, 3]], peer.pvalues[[1, 3]], 1e-4)
    assert "dependent" in str(found)


@pytest.mark.filterwarnings("ignore::jaxml.ConvergenceWarning")
@pytest.mark.parametrize("model", [logistic, glm], ids=["logistic", "glm"])
def test_a_column_that_sets_rows_apart_is_named(model, r):
    X, z = raw_table(r)
    X["rare"] = np.arange(300) < 9
    y = (r.logistic(z) > 0) & ~X.rare
    with pytest.warns(UserWarning, match="no optimum for 'rare'. "):
        found = jaxml.summary(model, model.fit(X, y), X, y)
    family = sm.families.Poisson() if model is glm else sm.families.Binomial()
    peer = sm.GLM(np.float64(y[9:]), with_ones(X.iloc[9:, :3]), family).fit(tol=1e-13)
    np.testing.assert_allclose(found.p_value, [*peer.pvalues, np.nan], 1e-4)


@pytest.mark.filterwarnings("ignore::jaxml.ConvergenceWarning")
def test_separable_classes_get_no_p_value(r):
    X, z = raw_table(r)
    with pytest.warns(UserWarning, match="separable"):
        found = jaxml.summary(logistic, logistic.fit(X, z > 0), X, z > 0)
    assert np.isnan(found.p_value).all()


@pytest.mark.parametrize("penalty", [{"lam": 0.3}, {"lam": 300.0}, {"l1": 10.0}], ids=str)
@pytest.mark.parametrize("model", [linear, logistic], ids=["linear", "logistic"])
def test_a_penalty_is_noticed_without_being_told(model, penalty, r):
    X = r.normal(size=(300, 3))
    y = r.logistic(X[:, 0]) > 0
    fit = model.fit(X, y, **penalty)
    for options in (None, penalty):
        with pytest.warns(UserWarning, match="penalised fit's do|fit is penalised"):
            found = jaxml.summary(model, fit, X, y, options=options)
        assert np.isnan([found.p_value, found.standard_error]).all()
        np.testing.assert_array_equal(found.coef[1:], fit.params.coef)


def test_a_fit_to_other_rows_is_not_at_an_optimum(r):
    X, z = raw_table(r)
    y = z + r.normal(size=300)
    with pytest.warns(UserWarning, match="not at an optimum .* standard errors from it"):
        found = jaxml.summary(linear, linear.fit(X[:280], y[:280]), X, y)
    assert np.isnan(found.p_value).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"errors": "HC2"}, "errors must be one of"),
        ({"errors": "HC3", "clusters": [0, 0, 1, 1]}, "no clustered form"),
        ({"clusters": "aaaa"}, "a label for each row"),
        ({"clusters": [1] * 4}, "two or more clusters"),
        ({"confidence": 95}, "between 0 and 1"),
        ({"model": svm}, "not svm. Use jaxml.bootstrap"),
        ({"model": logistic}, "must be a fit of logistic"),
        ({"y": [1, np.nan, 2, 3]}, "row 1"),
        ({"options": {"lamda": 1}}, "no option 'lamda'"),
    ],
)
def test_bad_input(change, message):
    X, y = [[0], [1], [2], [3]], [1, 3, 2, 6]
    call = {"model": linear, "params": linear.fit(X, y), "X": X, "y": y}
    with pytest.raises(ValueError, match=message):
        jaxml.summary(**call | change)


def test_an_exact_fit_gets_no_p_value(r):
    X = r.integers(100, size=(200, 3))
    y = 2 * X[:, 0] + 1
    found = jaxml.summary(linear, linear.fit(X, y), X, y)
    assert np.isnan(found.p_value).all()
    assert "exactly" in found.notes[0]


def test_own_loss_must_add_up_over_the_rows_given(r):
    A, b = r.normal(size=(50, 2)), r.normal(size=50)
    best = np.linalg.lstsq(A, b)[0]
    for loss, message in (
        (lambda p, X, y: jnp.sqrt(jnp.mean((X @ p - y) ** 2)), "a mean or a sum"),
        (lambda p, X, y: jnp.mean((A @ p - b) ** 2), "same for every row"),
    ):
        with pytest.raises(ValueError, match=message):
            jaxml.summary(SimpleNamespace(loss=loss), best, A, b)
