"""Labels and columns of scores have one order, and a call that could mean two things warns."""

import functools

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import metrics as sk
from sklearn.calibration import calibration_curve

import jaxml
from jaxml import metrics
from jaxml.models import logistic
from jaxml.preprocessing import TableEncoder

r = np.random.default_rng(0)
N = 120
CODES = np.arange(N) % 3
PROBA = r.dirichlet(np.ones(3), N) / 2 + np.eye(3)[CODES] * 0.2 + 0.1
GUESSED = PROBA.argmax(axis=1)
HIGH = CODES == 2
SCORE = PROBA[:, 2]
TWO = ["low", "high"]
THREE = ["low", "mid", "high"]

OF_ONE_COLUMN = {
    "log_loss": sk.log_loss,
    "brier_score_loss": sk.brier_score_loss,
    "roc_auc_score": sk.roc_auc_score,
    "average_precision_score": sk.average_precision_score,
    "roc_curve": sk.roc_curve,
    "precision_recall_curve": sk.precision_recall_curve,
    "calibration_curve": functools.partial(calibration_curve, n_bins=5, strategy="uniform"),
    "best_threshold": metrics.best_threshold,
}
OF_COLUMNS = {
    "log_loss": sk.log_loss,
    "brier_score_loss": sk.brier_score_loss,
    "roc_auc_score": functools.partial(sk.roc_auc_score, multi_class="ovr"),
    "average_precision_score": sk.average_precision_score,
}


def categorical(codes, order):
    return pd.Series(pd.Categorical.from_codes(np.int32(codes), order))


def enum(codes, order):
    return pl.Series([order[int(code)] for code in codes], dtype=pl.Enum(order))


def assert_same(found, expected):
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(ours, theirs, 1e-5)


def test_a_pipelines_own_probabilities():
    X = pd.DataFrame({"x": SCORE})
    y = categorical(HIGH, TWO)
    model = jaxml.pipeline(TableEncoder.fit(X, y), (logistic, {"lam": 0.1}))
    proba = model.predict_proba(model.fit(X, y), X)
    for scores in (proba, np.asarray(proba)[:, 1]):
        with pytest.warns(UserWarning, match="order that y_true declares.*labels=") as seen:
            assert_same(metrics.roc_auc_score(y, scores), sk.roc_auc_score(HIGH, SCORE))
        assert [warning.filename for warning in seen] == [__file__]


@pytest.mark.parametrize("name", OF_ONE_COLUMN)
def test_the_later_class_is_the_positive_one(name):
    metric = getattr(metrics, name)
    expected = OF_ONE_COLUMN[name](HIGH, SCORE)
    unused = categorical(2 * HIGH, THREE)
    for y in (categorical(HIGH, TWO), enum(HIGH, TWO), categorical(HIGH, [1, 0]), unused):
        with pytest.warns(UserWarning, match="read as scoring the class ('high'|0)"):
            assert_same(metric(y, SCORE), expected)
    y = categorical(HIGH, TWO)
    assert_same(metric(y, SCORE, labels=TWO), expected)
    assert_same(metric(y, pd.Series(SCORE, name="high")), expected)
    assert_same(metric(categorical(HIGH, ["no", "yes"]), SCORE), expected)
    assert_same(metric(~HIGH, SCORE, labels=[1, 0]), expected)
    with pytest.warns(UserWarning, match="though it is named 'no'"):
        metric(categorical(HIGH, ["no", "yes"]), pd.Series(SCORE, name="no"))


@pytest.mark.parametrize("name", OF_COLUMNS)
def test_columns_follow_the_declared_order_or_their_names(name):
    metric = getattr(metrics, name)
    expected = OF_COLUMNS[name](CODES, PROBA)
    y = categorical(CODES, THREE)
    for declared in (y, enum(CODES, THREE)):
        with pytest.warns(UserWarning, match=r"read as the classes \['low', 'mid', 'high'\]"):
            assert_same(metric(declared, PROBA), expected)
    for table in (pd.DataFrame(PROBA, columns=THREE), pl.DataFrame(PROBA, THREE)):
        assert_same(metric(y, table), expected)
        with pytest.warns(UserWarning, match="as they are named"):
            assert_same(metric(list(y), table), expected)
    with pytest.warns(UserWarning, match=r"\[2, 0, 1\], as they are named"):
        assert_same(metric(CODES, pd.DataFrame(PROBA)[[2, 0, 1]]), expected)
    assert_same(metric(y, PROBA[:, ::-1], labels=THREE[::-1]), expected)
    assert_same(jax.jit(lambda proba: metric(y, proba))(PROBA), expected)
    assert_same(jax.jit(functools.partial(metric, labels=[7, 6, 5]))(7 - CODES, PROBA), expected)


def test_unused_categories():
    y = categorical(2 * HIGH, THREE)
    with pytest.warns(UserWarning, match="order that y_true declares"):
        assert_same(metrics.log_loss(y, PROBA), sk.log_loss(2 * HIGH, PROBA, labels=[0, 1, 2]))
    as_sorted = np.c_[SCORE, 1 - SCORE]
    with pytest.warns(UserWarning, match=r"\['high', 'low'\], sorted"):
        assert_same(metrics.log_loss(y, as_sorted), sk.log_loss(list(y), as_sorted))


def test_classes_that_may_start_at_one():
    y = [1, 2, 1, 2]
    proba = np.array([[8, 1, 1], [1, 8, 1], [7, 2, 1], [2, 7, 1]]) / 10
    with pytest.warns(UserWarning, match="may start at 1"):
        assert metrics.log_loss(y, proba) == pytest.approx(2.129, abs=1e-3)
    for found in (
        metrics.log_loss(y, proba, labels=[1, 2, 3]),
        metrics.log_loss(pd.Categorical(y, [1, 2, 3]), proba),
        metrics.log_loss(y, pd.DataFrame(proba, columns=[1, 2, 3])),
    ):
        assert found == pytest.approx(0.290, abs=1e-3)
    assert jax.jit(metrics.log_loss)(np.array(y), proba) == pytest.approx(2.129, abs=1e-3)
    assert_same(metrics.log_loss([0, 1], proba[:2], sample_weight=[0, 1]), -np.log(0.8))
    assert_same(metrics.log_loss([1, 1], [0.8, 0.8]), -np.log(0.8))


def test_the_default_positive_class_of_one_and_two():
    expected = sk.average_precision_score(HIGH + 1, SCORE)
    with pytest.warns(UserWarning, match="class 1, the default of pos_label"):
        assert_same(metrics.average_precision_score(HIGH + 1, SCORE), expected)
    assert_same(metrics.average_precision_score(HIGH + 1, SCORE, pos_label=1), expected)
    for y, options in ((HIGH + 1, {}), (HIGH + 1, {"pos_label": 1}), (np.full(N, -1), {})):
        expected = sk.brier_score_loss(y, SCORE, **options)
        assert_same(metrics.brier_score_loss(y, SCORE, **options), expected)


def test_two_columns_are_ranked_by_the_second_if_they_are_probabilities():
    rare = np.float32(SCORE * 1e-9)
    for run in (metrics.roc_auc_score, jax.jit(metrics.roc_auc_score)):
        assert_same(run(HIGH, np.c_[1 - rare, rare]), sk.roc_auc_score(HIGH, rare))
    each = [sk.roc_auc_score(~HIGH, PROBA[:, 0]), sk.roc_auc_score(HIGH, SCORE)]
    assert_same(metrics.roc_auc_score(HIGH, PROBA[:, ::2]), np.mean(each))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("accuracy_score", {}),
        ("zero_one_loss", {}),
        ("balanced_accuracy_score", {}),
        ("matthews_corrcoef", {}),
        ("confusion_matrix", {}),
        ("f1_score", {"average": "macro"}),
    ],
)
@pytest.mark.filterwarnings("ignore:y_pred contains classes not in y_true")
def test_labels_against_codes(name, options):
    metric = functools.partial(getattr(metrics, name), **options)
    for true, predicted, coded in ((CODES + 1, GUESSED, "y_pred"), (CODES, GUESSED + 1, "y_true")):
        expected = getattr(sk, name)(true, predicted, **options)
        with pytest.warns(UserWarning, match=f"{coded} may hold an encoder's codes"):
            assert_same(metric(true, predicted), expected)
        assert_same(metric(true, predicted, labels=[0, 1, 2, 3]), expected)


def test_declared_numbers_against_codes():
    y = categorical(CODES, [2, 0, 1])
    with pytest.warns(UserWarning, match="y_pred may hold"):
        assert metrics.accuracy_score(y, CODES) == 0
    assert metrics.accuracy_score(y, y.to_numpy(object)) == 1
    assert np.isnan(metrics.roc_auc_score(pd.Categorical([5, 5], [5, 1]), [0.1, 0.2]))


def test_predictions_that_are_plainly_labels():
    assert metrics.accuracy_score([1, 1], [0, 1]) == 0.5
    assert metrics.accuracy_score([1, 2], [1, 1]) == 0.5
    assert metrics.accuracy_score([0, 1], [0, 2]) == 0.5
    assert metrics.accuracy_score([0, 1, 2], [0, 0, 1], sample_weight=[0, 1, 1]) == 0
    traced = jax.jit(functools.partial(metrics.matthews_corrcoef, labels=[-1, 1]))
    assert_same(traced(2 * HIGH - 1, np.sign(SCORE - 0.4)), sk.matthews_corrcoef(HIGH, SCORE > 0.4))
    assert np.isnan(traced(CODES, CODES))


def test_results_by_class_stay_sorted():
    true, predicted = categorical(CODES, THREE), np.array(THREE)[GUESSED]
    for name, options in (("confusion_matrix", {}), ("recall_score", {"average": None})):
        ours, theirs = (functools.partial(getattr(x, name), **options) for x in (metrics, sk))
        with pytest.warns(UserWarning, match="listed in sorted order"):
            assert_same(ours(true, predicted), theirs(list(true), predicted))
        assert_same(ours(true, predicted, labels=THREE), theirs(CODES, GUESSED))
    expected = sk.f1_score(CODES, GUESSED, average="macro")
    assert_same(metrics.f1_score(true, predicted, average="macro"), expected)
    with pytest.warns(UserWarning, match="listed in sorted order"):
        metrics.classification_report(true, predicted)
    for labels in (THREE, ["mid", "low"], [*THREE, "none"]):
        expected = sk.classification_report(list(true), predicted, labels=labels, zero_division=0)
        found = metrics.classification_report(true, predicted, labels=labels)
        assert found.split() == expected.split()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: metrics.log_loss(CODES, PROBA, labels=[0, 1]), "labels has 2 classes"),
        (lambda: metrics.log_loss(CODES, PROBA, labels=[0, 1, 1]), "names a class twice"),
        (lambda: metrics.roc_auc_score(CODES, PROBA, labels=[1, 2, 3]), "the class 0 occurs"),
        (lambda: metrics.accuracy_score(CODES + 1, CODES, labels=[1, 2, 3]), "the class 0 occurs"),
        (lambda: metrics.log_loss(["a"] * N, PROBA), "Pass labels"),
        (lambda: metrics.roc_curve(["a", "b"], [0, 1]), "pos_label is 1"),
        (lambda: jax.jit(lambda y: metrics.log_loss(y, SCORE, labels=TWO))(HIGH), "are numbers"),
    ],
)
def test_bad_labels_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
