import dataclasses
import types

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sk
from sklearn.datasets import make_blobs

import jaxml
from jaxml import experiment
from jaxml.models import kmeans, linear, logistic
from jaxml.preprocessing import TableEncoder, one_hot, polynomial
from tests.truth import assert_close, f32, lane, ridge

r = np.random.default_rng(0)
X = f32(r.normal(size=(100, 30)))
Y = f32(X[:, 0] + r.normal(size=100) / 2)
CLASSES = np.digitize(Y, [-0.5, 1])
KEY = jax.random.key(0)


def test_splits_are_disjoint_exact_and_seeded():
    parts = experiment.split(X)
    masks = np.array(dataclasses.astuple(parts))
    assert masks.sum(axis=1).tolist() == [60, 20, 20]
    assert (masks.sum(axis=0) == 1).all()
    assert (experiment.split(100).test == parts.test).all()
    assert (
        experiment.split(100, key=KEY).test != experiment.split(100, key=jax.random.key(1)).test
    ).any()
    assert experiment.split(5, shuffle=False).test.tolist() == [False] * 4 + [True]


@pytest.mark.parametrize("seed", range(5))
def test_strata_keep_their_mix_and_groups_stay_together(seed):
    r, key = np.random.default_rng(seed), jax.random.key(seed)
    labels, groups = r.choice(list("abc"), 203, p=[0.7, 0.2, 0.1]), r.integers(40, size=203)
    for by_strata, by_groups, shares in (
        (
            *(
                np.argmax(dataclasses.astuple(experiment.split(203, key=key, **x)), axis=0)
                for x in ({"stratify": labels}, {"groups": groups})
            ),
            [0.6, 0.2, 0.2],
        ),
        (
            *(
                experiment.k_fold(203, k=4, key=key, **x)
                for x in ({"stratify": labels}, {"groups": groups})
            ),
            [0.25] * 4,
        ),
    ):
        counts = pd.crosstab(labels, by_strata).to_numpy()
        assert np.abs(counts - counts.sum(axis=1, keepdims=True) * shares).max() < 1.5
        assert (pd.Series(by_groups).groupby(groups).nunique() == 1).all()
        np.testing.assert_allclose(np.bincount(by_groups) / 203, shares, atol=0.06)


def test_a_holdout_never_shows_the_test_rows_to_the_refit():
    parts = experiment.split(X)
    found = jaxml.sweep(
        linear, X, np.where(parts.test, 1e6, Y), grid={"lam": [3]}, cv=parts.holdout
    )
    assert_close(found.fit.params.coef, ridge(X[~parts.test], Y[~parts.test], 3)[0], 1e-4)


def test_leave_one_out():
    x, y = X[:12, :2], Y[:12]
    found = experiment.validation_curve(
        linear, x, y, grid={"lam": [2]}, cv=experiment.leave_one_out(x)
    )
    fits = [ridge(np.delete(x, i, 0), np.delete(y, i), 2) for i in range(12)]
    expected = [
        (x[i] @ coef + intercept - y[i]) ** 2 / 2 for i, (coef, intercept) in enumerate(fits)
    ]
    assert_close(found.scores[0], np.array(expected), 1e-4)


@pytest.mark.parametrize(
    ("name", "n_classes"),
    [("precision", 2), ("roc_auc", 2), ("average_precision", 2), ("f1_macro", 3), ("log_loss", 3)],
)
def test_sweep_knows_metrics_by_name(name, n_classes):
    x, y, held = X[:, :2], np.minimum(CLASSES, n_classes - 1), np.arange(100) >= 60
    given = {"cv": jaxml.Splits(~held, held), "options": {"n_classes": n_classes}, "refit": False}
    found = jaxml.sweep(logistic, x, y, grid={"lam": [1.0]}, metric=name, keep_params=True, **given)
    proba = np.asarray(logistic.predict_proba(lane(found.params, (0, 0)), x[held]))
    expected = {
        "precision": lambda: sk.precision_score(y[held], proba.argmax(axis=1)),
        "roc_auc": lambda: sk.roc_auc_score(y[held], proba[:, 1]),
        "average_precision": lambda: sk.average_precision_score(y[held], proba[:, 1]),
        "f1_macro": lambda: sk.f1_score(y[held], proba.argmax(axis=1), average="macro"),
        "log_loss": lambda: sk.log_loss(y[held], proba),
    }[name]()
    np.testing.assert_allclose(found.best_score, expected, 1e-5)
    assert found.higher_is_better == (name != "log_loss")


@pytest.mark.slow
def test_a_clustering_metric_picks_the_true_count():
    blobs = make_blobs(150, centers=[[0, 0], [9, 0], [0, 9]], random_state=0)[0]
    given = {"options": {"k": 5, "restarts": 2}, "key": KEY, "cv": 2, "refit": False}
    metric = jaxml.metrics.davies_bouldin_score
    found = jaxml.sweep(kmeans, blobs, grid={"n_active": [2, 3, 5]}, metric=metric, **given)
    assert found.best == {"n_active": 3}


def test_a_learning_curve_uses_nested_subsets_of_the_training_rows_alone():
    def fit(X, y, *, weights):
        return jaxml.Fit(weights, 0.0, 1, jaxml.Status.CONVERGED)

    def loss(trained, X, y, *, weights):
        return trained @ (weights * y)

    spy = types.SimpleNamespace(fit=fit, loss=loss, predict_proba=fit)
    curve = experiment.learning_curve(spy, X, np.arange(100) % 4 == 0, sizes=[0.1, 0.5, 1])
    assert curve.axes == {"rows": [8, 40, 80]}
    assert not curve.scores.any()
    np.testing.assert_array_equal(curve.train_scores, np.repeat([[2], [10], [20]], 5, axis=1))


@pytest.fixture(scope="module")
def curves():
    return experiment.learning_curve(linear, X, Y, grid={"lam": [0.1, 1e4]}, sizes=[40, 60, 80])


@pytest.mark.slow
def test_curves_across_complexity_are_scored_without_the_penalty(curves):
    assert curves.scores.shape == (2, 3, 5)
    whole = jaxml.sweep(linear, X, Y, grid={"lam": [0.1, 1e4]}, refit=False)
    assert_close(curves.scores[:, -1], whole.scores, 1e-4)
    assert_close(curves.train_scores[:, -1], whole.train_scores, 1e-4)


def test_diagnosis(curves):
    def only(i, **changes):
        arrays = {name: getattr(curves, name)[i] for name in ("scores", "train_scores", "status")}
        return dataclasses.replace(
            curves, **arrays | changes, values=curves.values[1:], names=("rows",)
        )

    flexible, rigid = (experiment.diagnose(only(i), target=0.13) for i in (0, 1))
    assert (flexible.verdict, flexible.remedies[0]) == ("high variance", "more rows")
    assert (rigid.verdict, rigid.remedies[0]) == ("high bias", "more features")
    assert rigid.bias + rigid.variance == pytest.approx(rigid.score - 0.13)
    assert experiment.diagnose(only(0), target=1).verdict == "neither"
    hasty = only(1, status=np.full((3, 5), jaxml.Status.MAX_ITER))
    assert "Try more iterations" in str(experiment.diagnose(hasty, target=0.13))
    flipped = only(
        0, scores=-curves.scores[0], train_scores=-curves.train_scores[0], higher_is_better=True
    )
    assert experiment.diagnose(flipped, target=-0.13).verdict == "high variance"
    with pytest.raises(ValueError, match="one setting"):
        experiment.diagnose(curves, target=0.1)


def test_error_analysis_finds_planted_mistakes():
    frame = pd.DataFrame({"x": X[:, 0] + np.sign(X[:, 0]), "site": ["p", "q", "r", "s"] * 25})
    planted = np.isin(np.arange(100), [5, 21, 77])
    labels = np.where((X[:, 0] > 0) ^ planted, "up", "down")
    model = jaxml.pipeline(TableEncoder.fit(frame, labels), one_hot, (logistic, {"lam": 1}))
    scored = model, model.fit(frame, labels).params, frame, labels
    worst = experiment.worst_rows(*scored, k=3)
    assert sorted(worst["row"]) == [5, 21, 77]
    assert (worst["y"] == labels[worst["row"]]).all()
    sites = pd.DataFrame(experiment.errors_by(*scored, by="site")).iloc[0]
    assert sites[["group", "rows", "error_rate", "share"]].tolist() == ["q", 25, 0.12, 1]
    assert experiment.errors_by(*scored, by="x")["rows"].tolist() == [20] * 5
    by_class = experiment.errors_by(*scored, weights=~planted)
    assert sorted(by_class["group"]) == ["down", "up"]
    assert by_class["rows"].sum() == 97
    assert "error_rate" in repr(by_class)


def test_the_worst_rows_of_a_regression():
    params = linear.fit(X, Y).params
    errors = (np.asarray(linear.predict(params, X)) - Y) ** 2 / 2
    assert_close(
        experiment.worst_rows(linear, params, X, Y)["loss"], np.sort(errors)[:-11:-1], 1e-5
    )


def test_error_analysis_takes_a_fit_and_matches_its_columns_by_name():
    frame = pd.DataFrame(X).add_prefix("x")
    fit = linear.fit(frame, Y)
    coef, intercept = ridge(X, Y, 0)
    errors = (X @ coef + intercept - Y) ** 2 / 2
    worst = experiment.worst_rows(linear, fit, frame.iloc[:, ::-1], Y)
    assert worst["row"].tolist() == np.argsort(-errors)[:10].tolist()


def test_error_analysis_of_another_size_compiles_nothing(compilations):
    fit = linear.fit(X, Y)
    experiment.worst_rows(linear, fit, X, Y)
    with compilations() as seen:
        worst = experiment.worst_rows(linear, fit, X[:90], Y[:90], k=200)
        experiment.errors_by(linear, fit, jax.device_put(X), Y, weights=np.arange(100) < 77)
    assert seen == []
    assert sorted(worst["row"]) == list(range(90))


def test_the_elbow_compiles_once_and_knows_when_there_is_none(r, compilations):
    blobs = make_blobs(400, centers=[[0, 0], [9, 0], [0, 9], [20, 20]], random_state=0)[0]
    assert experiment.elbow(kmeans, blobs, key=KEY).suggested == 4
    with compilations() as seen:
        for noise in (r.random((400, 2)), r.normal(size=(400, 2))):
            assert "No clear elbow" in str(experiment.elbow(kmeans, noise, key=KEY))
    assert seen == []


def test_a_rise_in_distortion_is_flagged_when_a_users_model_changes():
    distortions = [9, 5, 3, 2.0]

    def fit(X, *, weights, key, k, n_active):
        return jaxml.Fit(None, jax.numpy.array(distortions)[n_active - 1], 1, 0)

    model = types.SimpleNamespace(fit=fit)
    assert not experiment.elbow(model, X, key=KEY, k=range(1, 5)).rose.any()
    distortions[2] = 6
    with pytest.warns(jaxml.ConvergenceWarning, match=r"poor local minimum at k = \[3\]"):
        experiment.elbow(model, X, key=KEY, k=range(1, 5))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: experiment.split(X, shares=(60, 20, 20)), "sum to 1"),
        (lambda: experiment.split(2), "too few rows"),
        (lambda: experiment.split(9, shares=(0.5, 0.5)).holdout, "no validation rows"),
        (lambda: experiment.split(2, stratify=["a", None]), "missing in row 1"),
        (lambda: experiment.k_fold(4, groups=[1, 1, 2, 2]), "only 2 rows or groups"),
        (lambda: experiment.learning_curve(linear, X, Y, sizes=[81]), "up to 80"),
        (lambda: experiment.validation_curve(linear, X, Y, grid={}), "one option"),
        (lambda: experiment.elbow(linear, X, key=KEY), "no option 'k'"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("degrees", [[1], [1, 2]])
@pytest.mark.slow
def test_a_learning_curve_keeps_params_by_size_and_fold(degrees, r):
    X, y = r.normal(size=(40, 1)), r.normal(size=40)
    model, folds = jaxml.pipeline(polynomial, linear), np.arange(40) % 2
    curve = experiment.learning_curve(
        model,
        X,
        y,
        sizes=[5, 10, 20],
        cv=folds,
        grid={"polynomial.degree": degrees},
        keep_params=True,
    )
    line = (curve.params[0] if len(degrees) > 1 else lane(curve.params, 0)).steps["linear"]
    assert line.coef.shape == (3, 2, 2)
    assert_close(line.coef[2, 0, 1], np.polyfit(X[1::2, 0], y[1::2], 1)[0], 1e-4)
