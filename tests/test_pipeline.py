import copy
import pickle

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import linear_model, model_selection
from sklearn import preprocessing as sk
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline

import jaxml
from jaxml.core.columns import features_of
from jaxml.models import kmeans, knn, linear, logistic, pca, tree
from jaxml.preprocessing import TableEncoder, impute, intervals, one_hot, polynomial, scale
from tests.test_sweep import SHRUNK
from tests.truth import assert_close, assert_identical, f32

r = np.random.default_rng(0)
X = f32(r.normal(size=(90, 2)) * [1, 20] + [0, 50])
Y = f32(X[:, 0] ** 2 + X[:, 1] / 20 + r.normal(size=90) / 3)
X[r.random(X.shape) < 0.1] = np.nan
FOLDS = np.arange(90) % 3
CURVE = jaxml.pipeline(impute, polynomial, scale, linear)

FRAME = pd.DataFrame({"x": X[:, 0], "town": r.choice(["Oslo", "Rome", "Lima"], 90), "z": X[:, 1]})
LABELS = pd.Series(np.where((FRAME.town == "Rome") | (FRAME.x > 1), "yes", "no"))
ENCODER = TableEncoder.fit(FRAME, LABELS)
CLASSIFIER = jaxml.pipeline(ENCODER, impute, scale, one_hot, (logistic, {"lam": 0.1}))


@pytest.mark.slow
def test_a_joint_grid_equals_scikit_learns_pipeline():
    grid = {"polynomial.degree": [1, 2], "linear.lam": [0.01, 1, 100]}
    found = jaxml.sweep(CURVE, X, Y, grid=grid, cv=FOLDS, metric="r2")
    peer = make_pipeline(
        SimpleImputer(), sk.PolynomialFeatures(), sk.StandardScaler(), linear_model.Ridge()
    )
    cv, data = model_selection.PredefinedSplit(FOLDS), (np.float64(X), np.float64(Y))
    theirs = dict(zip(["polynomialfeatures__degree", "ridge__alpha"], grid.values(), strict=True))
    search = model_selection.GridSearchCV(peer, theirs, cv=cv).fit(*data)
    assert_close(found.mean_scores.ravel(), search.cv_results_["mean_test_score"], 1e-4)
    assert_close(CURVE.predict(found.fit.params, X), search.predict(data[0]), 1e-4)


@pytest.mark.slow
def test_nothing_leaks_from_held_out_rows():
    model = jaxml.pipeline(impute, scale, (intervals, {"equal": "frequency"}), one_hot, linear)

    def params(X, y):
        given = {"grid": {"linear.lam": [1.0]}, "cv": FOLDS, "keep_params": True, "refit": False}
        return jaxml.sweep(model, X, y, **given).params

    moved, honest = FOLDS == 0, params(X, Y)
    tampered = params(np.where(moved[:, None], 100 + 7 * X, X), np.where(moved, -Y, Y))
    for before, after in zip(*map(jax.tree.leaves, (honest, tampered)), strict=True):
        np.testing.assert_allclose(before[0, 0], after[0, 0], atol=1e-5)
        assert not np.allclose(before[0, 1], after[0, 1])


@pytest.mark.slow
def test_lam_shares_its_work():
    rows = np.ones((777, 3), f32)
    fits = jax.vmap(lambda lam: CURVE.fit(rows, rows[:, 0], **{"linear.lam": lam}))
    program = str(jax.make_jaxpr(fits)(np.ones(19, f32)))
    # Neither the 10 features of the 777 rows, nor their 12 moments, exist for each of 19 lanes.
    assert "f32[777,10]" in program
    assert "f32[19,777,10]" not in program
    assert "f32[19,12,12]" not in program


@pytest.fixture(scope="module")
def found():
    return jaxml.sweep(CLASSIFIER, FRAME, LABELS, grid={"logistic.lam": [0.1, 1e3]}, metric="f1")


def test_raw_tables_go_in_and_labels_come_out(found, tmp_path):
    params = found.fit.params
    assert found.best == {"logistic.lam": 0.1}
    labels = CLASSIFIER.predict_labels(params, FRAME)
    assert np.mean(labels == LABELS) > 0.95
    reordered = pl.DataFrame({name: FRAME[name].tolist() for name in ["z", "town", "x"]})
    np.testing.assert_array_equal(CLASSIFIER.predict_labels(params, reordered), labels)
    with pytest.warns(UserWarning, match="no cell of column 'town'"):
        assert np.isfinite(CLASSIFIER.predict_proba(params, FRAME.assign(town="Bern"))).all()
    jaxml.save(tmp_path / "fit.npz", found.fit)
    assert_identical(jaxml.load(tmp_path / "fit.npz"), found.fit)
    direct = CLASSIFIER.fit(FRAME, LABELS)
    assert_close(direct.params, params, 1e-3)
    penalised = CLASSIFIER.loss(direct.params, FRAME, LABELS, **{"logistic.lam": 0.1})
    assert_close(penalised, direct.loss, 1e-5)


def test_a_checkpoint_knows_a_pipelines_steps(tmp_path):
    given = {"grid": {"linear.lam": [1.0]}, "cv": FOLDS, "checkpoint": tmp_path / "sweep.npz"}
    first = jaxml.sweep(jaxml.pipeline(impute, linear), X, Y, **given)
    assert_identical(
        jaxml.sweep(jaxml.pipeline(impute, linear), X, Y, **given).scores, first.scores
    )
    with pytest.raises(ValueError, match="model"):
        jaxml.sweep(jaxml.pipeline((impute, {"value": 1}), linear), X, Y, **given)


@pytest.mark.slow
def test_a_tree_is_told_the_categories_and_unsupervised_steps_chain():
    model = jaxml.pipeline(ENCODER, tree)
    assert model.fit(FRAME, LABELS).params.steps["tree"].n_categories == (0, 3, 0)
    groups = jaxml.pipeline(
        impute, scale, (pca, {"k": 1}), groups=(kmeans, {"k": 2, "restarts": 1})
    )
    junk, live = np.where(FOLDS[:, None] == 0, np.inf, X), FOLDS > 0
    params = groups.fit(junk, weights=live, key=jax.random.key(0)).params
    assert groups.transform(params, X).shape == (90, 2)
    assert_close(groups.loss(params, junk, weights=live), groups.loss(params, X[live]), 1e-5)
    assert not hasattr(groups, "predict_proba")


@pytest.mark.slow
def test_a_fit_is_differentiable_through_the_steps(x64):
    rows = np.float64(X)

    def held_out(weights):
        params = CURVE.fit(rows, Y, weights=weights, **{"linear.lam": 1.0}).params
        return CURVE.loss(params, rows, Y)

    jaxml.assert_gradient(held_out, np.ones(90))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jaxml.pipeline(scale, scale), "differ in name"),
        (lambda: jaxml.pipeline(linear, scale), "linear has no transform"),
        (lambda: jaxml.pipeline(scale, ENCODER), "must come first"),
        (lambda: jaxml.pipeline((scale, {"dof": 1})), "no option 'dof'"),
        (lambda: CURVE.fit(X, Y, lam=1), "no option 'lam'.*linear.lam"),
        (lambda: jaxml.pipeline(ENCODER, logistic).fit(FRAME, LABELS), "Put one_hot before"),
        (lambda: CLASSIFIER.fit(FRAME.drop(columns="z"), LABELS), "lacks the column 'z'"),
        (lambda: CLASSIFIER.fit(FRAME.assign(z=np.inf), LABELS), "step impute.*column 'z'"),
        (
            lambda: jaxml.sweep(jaxml.pipeline(scale, linear), X, Y, grid={}),
            "step linear: X is nan",
        ),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_pipeline_is_saved_pickled_and_copied(found, tmp_path):
    jaxml.save(tmp_path / "model.npz", (CLASSIFIER, found.fit))
    expected = CLASSIFIER.predict_labels(found.fit, FRAME)
    for model, fit in (
        jaxml.load(tmp_path / "model.npz"),
        pickle.loads(pickle.dumps((CLASSIFIER, found.fit))),
        copy.deepcopy((CLASSIFIER, found.fit)),
        (copy.copy(CLASSIFIER), found.fit),
    ):
        assert model == CLASSIFIER
        assert str(fit) == str(found.fit)
        np.testing.assert_array_equal(model.predict_labels(fit, FRAME), expected)
    with pytest.raises(ValueError, match="a step of your own"):
        jaxml.save(tmp_path / "own.npz", jaxml.pipeline(scale, mean=SHRUNK))


def test_parameters_of_another_pipeline_are_refused():
    fit = jaxml.pipeline(impute, scale, linear).fit(X, Y)
    without_order = jax.tree.map(lambda leaf: leaf, fit)
    for params in (fit, without_order):
        for steps in ((linear,), (impute, linear), (impute, scale, polynomial, linear)):
            with pytest.raises(ValueError, match="params are a fit of the steps impute"):
                jaxml.pipeline(*steps).predict(params, X)
        first_steps = jaxml.pipeline(impute, scale).transform(params, X)
        assert_close(first_steps.std(axis=0), np.ones(2), 1e-5)
    with pytest.raises(ValueError, match=r"not of pipeline\(scale, impute, linear\)"):
        jaxml.pipeline(scale, impute, linear).predict(fit, X)


def test_names_flow_to_the_coefficients(found):
    names = ("x", "town=Lima", "town=Oslo", "town=Rome", "z")
    assert CLASSIFIER.feature_names(found.fit) == names
    assert found.fit.params.steps["logistic"].column_names == names
    printed = dict(line.split() for line in str(found.fit).splitlines()[2:])
    assert max(names, key=lambda name: float(printed[name])) == "town=Rome"

    numbers = FRAME[["x", "z"]]
    squares = CURVE.fit(numbers, Y, **{"linear.lam": 1})
    assert CURVE.feature_names(squares) == ("1", "x", "z", "x^2", "x * z", "z^2")
    assert CURVE.feature_names(CURVE.fit(X, Y, **{"linear.lam": 1}))[-2] == "x0 * x1"
    reduced = jaxml.pipeline(impute, (pca, {"k": 1}), linear)
    fit = reduced.fit(numbers, Y)
    assert fit.params.steps["pca"].column_names == ("x", "z")
    assert reduced.feature_names(fit) == ("component 0",)


@pytest.mark.parametrize("interactions", [True, False])
def test_each_polynomial_name_computes_its_feature(interactions):
    row = {"a": 2.0, "b": 3.0, "c": 5.0}
    params = polynomial.Params(3, 3, interactions, True)
    names = [feature.name for feature in params.transformed(features_of(list(row)))]
    values = [pd.eval(name.replace("^", "**"), local_dict=row) for name in names]
    assert_close(polynomial.transform(params, [[*row.values()]])[0], np.float64(values), 0)


@pytest.mark.parametrize("last", [linear, (knn, {"task": "regression", "k": 1})])
def test_a_numeric_target_is_not_ranked(last):
    table = pd.DataFrame({"area": np.arange(20.0) ** 2})
    prices = 90_000 + 1000 * table.area.astype(int)
    model = jaxml.pipeline(TableEncoder.fit(table, prices), last)
    for fit in (model.fit(table, prices), jaxml.sweep(model, table, prices, grid={}).fit):
        assert_close(model.predict(fit, table), prices, 1e-5)
        worst = jaxml.experiment.worst_rows(model, fit, table, prices + 1, k=1)
        assert worst["y"] == prices[worst["row"][0]] + 1
