"""The lasso, the elastic net and L1 logistic regression, on every route."""

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.optimize import nnls
from scipy.special import expit, softmax
from sklearn.linear_model import ElasticNet, Lasso, LassoCV, LassoLars, LogisticRegression
from sklearn.model_selection import PredefinedSplit

import jaxml
from jaxml import Status, experiment, plot
from jaxml.experiment import _chunks
from jaxml.models import linear, logistic
from jaxml.preprocessing import scale
from tests.truth import assert_close, f32

EXACT = {"tol": 1e-12, "max_iter": 1_000_000}
WIDE = pytest.param((60, 900), marks=pytest.mark.slow)


def assert_optimal(X, y, params, l1, *, lam=0, mean=lambda scores: scores, tol=3e-5):
    """The optimality conditions in float64, for standardised columns and a residual's size."""
    X, coef = np.float64(X), np.float64(params.coef)
    residuals = mean(X @ coef + np.float64(params.intercept)) - y
    slopes = (X - X.mean(axis=0)).T @ residuals + lam * coef
    at_zero = np.maximum(np.abs(slopes) - l1, 0)
    breaches = np.where(coef == 0, at_zero, slopes + l1 * np.sign(coef)).T / X.std(axis=0)
    assert np.abs(breaches).max() / len(X) < tol * np.std(y)
    assert np.abs(residuals.mean(axis=0)).max() < tol * np.std(y)


def sparse_problem(r, rows, columns):
    X = f32(
        (r.normal(size=(rows, columns)) + r.normal(size=(rows, 1)) / 2) * r.uniform(1, 3, columns)
        + 5
    )
    return X, f32(X[:, :3] @ [2, -1, 0.5] + r.normal(size=rows))


def test_hard_cases(r):
    cross = linear.fit([[1, 0], [0, 1], [-1, 0], [0, -1]], [3, 0.5, -3, -0.5], l1=2)
    assert cross.params.coef.tolist() == [pytest.approx(2, abs=1e-5), 0]
    X = f32(r.normal(size=(100, 3)) * [1, 1000, 1e-3] + [0, 5000, 0])
    raw = linear.fit(X, f32(X @ [2, 0.003, 0] + r.normal(size=100)), l1=20)
    np.testing.assert_allclose(raw.params.coef, [1.815408, 0.00286186, 0], rtol=1e-5)
    folds = np.arange(100) % 5
    with pytest.raises(ValueError, match="fold 2 of cv has no weight"):
        jaxml.sweep(linear, X, X[:, 0], grid={"l1": [1]}, cv=folds, weights=folds != 2)


def test_prostate(reference, published):
    table = pd.read_csv(reference / "esl" / "prostate.data", sep=r"\s+", index_col=0)
    X = table.iloc[:, :8]
    fit = linear.fit((X - X.mean()) / X.std(), table.lpsa, weights=table.train == "T", l1=15)
    published("prostate.lasso", np.r_[fit.params.intercept, fit.params.coef])


@pytest.mark.parametrize("shape", [(100, 8), (12, 20), WIDE], ids=str)
@pytest.mark.parametrize(
    "options",
    [
        {},
        *(
            pytest.param({x: y}, marks=pytest.mark.slow)
            for x, y in [("positive", True), ("fit_intercept", False)]
        ),
    ],
    ids=str,
)
def test_the_elastic_net_is_scikit_learns(shape, options, r):
    X, y = sparse_problem(r, *shape)
    weights = r.integers(1, 4, len(X))
    for l1, lam in ((0.3, 0), (0.05, 0.1)):
        total = weights.sum()
        fit = linear.fit(X, y, weights=weights, l1=l1 * total, lam=lam * total, **options)
        peer = ElasticNet(l1 + lam, l1_ratio=l1 / (l1 + lam), **EXACT, **options)
        peer.fit(np.float64(X), y, weights)
        assert_close(fit.params.coef, peer.coef_, 5e-4)
        np.testing.assert_array_equal(fit.params.coef == 0, peer.coef_ == 0)
        assert_close(linear.predict(fit, X), peer.predict(X), 1e-4)


def test_non_negative_least_squares(r):
    X, y = sparse_problem(r, 100, 8)
    fit = linear.fit(X, y, positive=True, fit_intercept=False)
    assert_close(fit.params.coef, nnls(np.float64(X), np.float64(y))[0], 1e-4)


@pytest.mark.parametrize("seed", range(8))
def test_units_offsets_twins_and_constants(seed):
    r = np.random.default_rng(seed)
    Z = r.normal(size=(100, 8)) + r.normal(size=(100, 1)) * r.choice([0, 10])
    Z[:, 1] = Z[:, 0]
    units = 10 ** r.uniform(-5, 5, 8)
    size = 10 ** r.uniform(-6, 6)
    X, y = f32((Z + 10) * units), f32(size * (Z[:, 0] - Z[:, 2] + r.normal(size=100) + 5))
    l1 = size * units * r.choice([0, 1, 10], 8)
    assert_optimal(X, y, linear.fit(X, y, l1=l1).params, l1, tol=1e-4)
    X[:, 3] = 0.1
    assert linear.fit(X, y, l1=l1).params.coef[3] == 0
    assert linear.fit(X, np.full(100, 7), l1=l1).params.intercept == 7


@pytest.mark.parametrize("shape", [(100, 8), WIDE], ids=str)
def test_each_target_has_its_own_l1(shape, r):
    X, y = sparse_problem(r, *shape)
    Y, l1 = np.c_[y, 1e4 * X[:, 4] + y, 1e-4 * y], f32([[9, 5e4, 4e-3]])
    coef = linear.fit(X, Y, l1=l1).params.coef
    for target in range(3):
        peer = Lasso(l1[0, target] / len(X), **EXACT).fit(np.float64(X), Y[:, target])
        assert_close(coef[:, target], peer.coef_, 2e-4)


@pytest.mark.slow
def test_huber_with_l1(r):
    X, y = sparse_problem(r, 100, 8)
    y[:5] += 100
    fit = linear.fit(X, y, l1=15, huber=1.0)
    assert 3 <= np.count_nonzero(fit.params.coef) < 8
    assert_optimal(X, y, fit.params, 15, mean=lambda z: y + np.clip(z - y, -1, 1), tol=2e-6)


@pytest.mark.parametrize("shape", [(100, 8), WIDE], ids=str)
def test_a_sweep_is_lasso_cv_and_shares_its_pass(shape, r, monkeypatch):
    def watched(self, *arguments, finish=_chunks.GroupRun._finish):
        attempts.append(self.hooked)
        return finish(self, *arguments)

    attempts = []
    monkeypatch.setattr(_chunks.GroupRun, "_finish", watched)
    X, y = sparse_problem(r, *shape)
    folds, l1s = np.arange(len(X)) % 5, experiment.l1_grid(linear, X, y, n=20, ratio=0.01)
    found = jaxml.sweep(linear, X, y, grid={"l1": l1s}, cv=folds)
    peer = LassoCV(alphas=l1s / (0.8 * len(X)), cv=PredefinedSplit(folds), **EXACT)
    peer.fit(np.float64(X), y)
    np.testing.assert_allclose(2 * found.scores, peer.mse_path_, rtol=3e-4)
    assert_optimal(X, y, found.fit.params, found.best["l1"])
    assert attempts == [True]
    members = np.int32([np.flatnonzero(folds == fold) for fold in range(5)])
    test = folds == np.arange(5)[:, None]
    shared = linear.fit_folds(X, y, ~test, test, members, l1=1.0, tol=1e-5)
    assert (shared is None) == (shape[1] > shape[0])


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize(
    "shape", [(100, 8), pytest.param((5003, 30), marks=pytest.mark.slow)], ids=str
)
def test_logistic_with_and_without_an_intercept(shape, fit_intercept, r):
    X = f32(r.normal(size=shape) + 0.5)
    y = X[:, 0] - X[:, 1] + r.logistic(size=len(X)) > 1
    strength = len(X) / 25
    for option, ratio in (("l1", 1), ("lam", 0)):
        peer = LogisticRegression(
            C=1 / strength, l1_ratio=ratio, solver="saga", tol=1e-9, max_iter=9999
        )
        peer.set_params(fit_intercept=fit_intercept).fit(np.float64(X), y)
        params = logistic.fit(X, y, fit_intercept=fit_intercept, **{option: strength}).params
        assert_close(params.coef, peer.coef_[0], 1e-4)
        assert_close(params.intercept, peer.intercept_[0], 1e-4)
        np.testing.assert_array_equal(params.coef == 0, peer.coef_[0] == 0)


@pytest.mark.parametrize(("shape", "classes"), [((100, 8), 4), ((5003, 30), 3), ((60, 900), 3)])
@pytest.mark.slow
def test_softmax_and_one_vs_all_meet_their_conditions(shape, classes, r):
    X, _ = sparse_problem(r, *shape)
    y = (X[:, :classes] + r.gumbel(size=(len(X), classes))).argmax(axis=1)
    l1 = len(X) / 20
    for multiclass, mean in (("softmax", lambda z: softmax(z, axis=1)), ("one-vs-all", expit)):
        params = logistic.fit(X, y, l1=l1, lam=0.5, n_classes=classes, multiclass=multiclass).params
        assert 0 < np.count_nonzero(params.coef) < params.coef.size
        assert_optimal(X, np.eye(classes)[y], params, l1, lam=0.5, mean=mean)


@pytest.mark.parametrize(("model", "shape"), [(linear, (30, 400)), (logistic, (2000, 40))])
@pytest.mark.slow
def test_derivatives_go_through_the_active_set(model, shape, x64, r):
    X, y = map(np.float64, sparse_problem(r, *shape))
    y = y > y.mean() if model is logistic else y
    l1 = experiment.l1_grid(model, X, y, n=2, ratio=0.1)[1]

    def coef(l1):
        return model.fit(X, y, l1=l1, lam=1.0).params.coef

    slopes = jax.jacfwd(coef)(l1)
    assert_close(slopes, (coef(l1 + 1e-3) - coef(l1 - 1e-3)) / 2e-3, 1e-5)
    np.testing.assert_array_equal(slopes == 0, coef(l1) == 0)


@pytest.mark.parametrize("last", [linear, (linear, {"positive": True}), logistic])
def test_the_grid_starts_where_the_first_column_enters(last, r):
    X, y = sparse_problem(r, 100, 8)
    table = pd.DataFrame(X + 1000, columns=["$a$", *"bcdefgh"])
    y = y > y.mean() if last is logistic else -y
    model = jaxml.pipeline(scale, last)
    largest = experiment.l1_grid(model, table, y)[0]
    path = experiment.l1_path(model, table, y, l1=largest * np.array([1, 0.999, 0.1]))
    assert np.count_nonzero(path.coef[:2], axis=1).tolist() == [0, 1]
    first = path.to_dataframe().iloc[1].abs().idxmax()
    assert first == ("b" if isinstance(last, tuple) else "$a$")
    assert plot.path(path).get_legend().get_texts()[0].get_text() == first.replace("$", r"\$")


def test_limits_and_mistakes(r):
    X, y = sparse_problem(r, 100, 8)
    assert_close(linear.fit(X, y, l1=0, tol=1e-3).params, linear.fit(X, y).params, 0)
    with pytest.warns(jaxml.ConvergenceWarning):
        assert linear.fit(X, y, l1=1, max_iter=0).status == Status.MAX_ITER
    best = linear.fit(X, y, l1=9)
    assert linear.fit(X, y, l1=9, init=best).n_iter == 0
    for model in (linear, logistic):
        with pytest.raises(ValueError, match="cannot take l1"):
            model.fit(X, y > 5, l1=1, method="gd")
    with pytest.raises(ValueError, match="no column would enter"):
        experiment.l1_grid(linear, X, np.ones(100))


@pytest.mark.filterwarnings("ignore::jaxml.ConvergenceWarning")
@pytest.mark.parametrize("unit", [1e2, 1e4])
def test_a_faint_penalty_on_a_wide_table_is_not_mistaken_for_none(unit, r):
    X = r.normal(size=(30, 400))
    y = X[:, :3] @ [3, -2, 1] + r.normal(size=30)
    coef = linear.fit(X * unit, y, l1=1.0).params.coef
    peer = LassoLars(1 / unit / 30).fit(X, y)
    assert np.count_nonzero(coef) <= 30
    assert_close(coef * unit, peer.coef_, 0.02)


def test_softmax_intercepts_sum_to_zero(r):
    X = r.normal(size=(90, 3)) + 20
    fit = logistic.fit(X, X.argmax(axis=1), n_classes=3, l1=1.0)
    assert abs(fit.params.intercept.sum()) < 1e-4
    assert_close(logistic.loss(fit, X, X.argmax(axis=1), l1=1.0), fit.loss, 1e-5)
