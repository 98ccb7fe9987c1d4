import functools

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats
from sklearn import metrics as sk
from sklearn.calibration import calibration_curve

from jaxml import metrics
from jaxml.core import padding
from tests.truth import assert_close, assert_identical, f32

r = np.random.default_rng(0)
N = 120
TRUE = r.integers(4, size=N)
PREDICTED = np.where(r.random(N) < 0.6, TRUE, r.integers(4, size=N))
VALUES, ROWS = r.normal(size=(2, N, 2)), r.normal(size=(N, 6)) + TRUE[:, None]
TIED = np.round((TRUE > 1) + r.normal(size=N), 1)
PROBA = r.dirichlet(np.ones(4), N)
COUNTS = r.integers(4, size=N)
FOUR = {"n_classes": 4}

# Each: the arguments, the options in common, and what a trace needs as well.
CALLS = [
    *((name, VALUES, {}, {}) for name in ("mean_squared_error", "mean_absolute_error")),
    ("r2_score", VALUES + 50, {"multioutput": "raw_values"}, {}),
    ("root_mean_squared_error", VALUES, {}, {}),
    ("balanced_accuracy_score", (TRUE, PREDICTED), {}, {"n_classes": 6}),
    ("balanced_accuracy_score", (TRUE, PREDICTED), {"adjusted": True}, {"n_classes": 6}),
    ("matthews_corrcoef", (TRUE, PREDICTED), {}, FOUR),
    ("brier_score_loss", (TRUE, PROBA), {}, {}),
    ("brier_score_loss", (TRUE > 1, PROBA[:, 0]), {"scale_by_half": False}, {}),
    ("brier_score_loss", (TRUE > 1, np.c_[1 - PROBA[:, 0], PROBA[:, 0]]), {}, {}),
    ("accuracy_score", (TRUE, PREDICTED), {}, {}),
    ("zero_one_loss", (TRUE, PREDICTED), {}, {}),
    ("log_loss", (TRUE, PROBA), {}, {}),
    ("log_loss", (TRUE > 1, PROBA[:, 0]), {}, {}),
    ("confusion_matrix", (TRUE, PREDICTED), {}, FOUR),
    ("confusion_matrix", (TRUE, PREDICTED), {"labels": [3, 1, 7], "normalize": "true"}, FOUR),
    ("precision_score", (TRUE > 1, PREDICTED > 1), {}, {}),
    ("recall_score", (TRUE, PREDICTED), {"average": None}, FOUR),
    ("f1_score", (TRUE, PREDICTED), {"average": "macro"}, {"n_classes": 6}),
    ("f1_score", (TRUE, PREDICTED), {"average": "micro", "labels": [0, 2]}, FOUR),
    ("fbeta_score", (TRUE, PREDICTED), {"average": "weighted", "beta": 2}, FOUR),
    ("roc_auc_score", (TRUE > 1, TIED), {}, {}),
    ("roc_auc_score", (TRUE, PROBA), {"multi_class": "ovr"}, {}),
    ("average_precision_score", (TRUE > 1, TIED), {}, {}),
    ("rand_score", (TRUE, PREDICTED), {}, {}),
    ("adjusted_rand_score", (TRUE, PREDICTED), {}, {}),
    ("davies_bouldin_score", (ROWS, PREDICTED), {}, {"n_clusters": 5}),
    ("silhouette_score", (ROWS, TRUE), {}, {"n_clusters": 5}),
]


@pytest.mark.parametrize(("name", "data", "options", "bound"), CALLS, ids=[x[0] for x in CALLS])
def test_scikit_learns_value_eagerly_traced_and_with_weights(name, data, options, bound, dtype):
    ours, theirs = (functools.partial(getattr(x, name), **options) for x in (metrics, sk))
    if name == "silhouette_score":  # Its default puts a row 1e-8 from its own repeat.
        theirs = functools.partial(theirs, metric="minkowski")
    tol = 100 * np.finfo(dtype).eps
    assert_close(ours(*data), np.asarray(theirs(*data)), tol)
    lanes = jax.vmap(lambda w, *data: ours(*data, sample_weight=w, **bound), (0, None, None))
    weighted, invalid = jax.jit(lanes)(np.stack([COUNTS, -COUNTS]), *data)
    assert_close(weighted, np.asarray(theirs(*(np.repeat(x, COUNTS, axis=0) for x in data))), tol)
    assert np.isnan(invalid).all()


@pytest.mark.parametrize("name", ["roc_curve", "precision_recall_curve"])
@pytest.mark.parametrize("weights", [None, COUNTS])
def test_curves(name, weights):
    expected = getattr(sk, name)(TRUE > 1, TIED, sample_weight=weights)
    for found, wanted in zip(
        getattr(metrics, name)(TRUE > 1, TIED, sample_weight=weights), expected, strict=True
    ):
        np.testing.assert_allclose(found, wanted, 1e-6)
    padded = jax.jit(getattr(metrics, name))(TRUE > 1, TIED, sample_weight=weights)
    axes = np.s_[:2] if name == "roc_curve" else np.s_[1::-1]
    np.testing.assert_allclose(metrics.auc(*padded[axes]), sk.auc(*expected[axes]), 1e-6)


@pytest.mark.parametrize("strategy", ["uniform", "quantile"])
def test_calibration_curve(strategy):
    options = {"n_bins": 10, "strategy": strategy}
    ours = functools.partial(metrics.calibration_curve, TRUE > 1, **options)
    # Rounded, the probabilities are tied and lie on the edges of bins.
    for proba in (PROBA[:, 0], PROBA[:, 0].round(1), f32(PROBA[:, 0].round(1))):
        expected = calibration_curve(TRUE > 1, proba, **options)
        np.testing.assert_allclose(ours(proba), expected, 1e-5)
    for proba in f32([PROBA[:, 0], PROBA[:, 0].round(1)]):
        expected = calibration_curve((TRUE > 1).repeat(COUNTS), proba.repeat(COUNTS), **options)
        np.testing.assert_allclose(ours(proba, sample_weight=COUNTS / 256), expected, 1e-5)
        traced = np.array(jax.jit(ours)(proba, sample_weight=COUNTS))
        np.testing.assert_allclose(traced[:, ~np.isnan(traced[0])], expected, 1e-5)


OTHER_CALLS = [
    ("calibration_curve", (TRUE > 1, PROBA[:, 0]), {"strategy": "quantile"}, {}),
    ("roc_auc_score", (TRUE > 1, PROBA[:, :2]), {}, {}),
    ("roc_curve", (TRUE > 1, TIED), {}, {}),
    ("precision_recall_curve", (TRUE > 1, TRUE), {}, {}),
    ("best_threshold", (TRUE > 1, TIED), {}, {}),
    ("auc", (np.arange(N), TIED), {}, {}),
    ("classification_report", (TRUE, PREDICTED), {}, {}),
    ("silhouette_samples", (ROWS, TRUE), {}, {}),
    ("compare_errors", (TRUE, PREDICTED, COUNTS), {}, {}),
    ("compare_scores", (TIED, COUNTS), {}, {}),
    ("mean_interval", (TIED,), {}, {}),
]


@pytest.mark.parametrize("call", CALLS + OTHER_CALLS, ids=lambda call: call[0])
def test_another_size_in_the_bucket_compiles_nothing(call, compilations):
    name, data, options, _ = call
    metric = functools.partial(getattr(metrics, name), **options)
    metric(*data)
    with compilations() as seen:
        metric(*(x[:101] for x in data))
        metric(*(jax.device_put(x[:99]) for x in data))
    assert seen == []


def test_padding_is_not_seen():
    assert metrics.confusion_matrix([0, 1, 1], [0, 0, 1]).tolist() == [[1, 0], [1, 1]]
    assert metrics.auc([0, 1, np.inf], [1, 1, 1]) == metrics.auc([0, 1], [1, np.inf]) == np.inf
    assert metrics.best_threshold([0, 1, 0], [0.3, 0.9, 0.1]) == (0.9, 1)
    assert metrics.accuracy_score([0, np.nan], [0, 1], sample_weight=[1, 0]) == 1
    with pytest.raises(ValueError, match="y_score is nan in row 2"):
        metrics.roc_auc_score([0, 1, 1], [0.1, 0.2, np.nan])


def test_padding_keeps_the_corners_of_a_curve_whose_weights_round(monkeypatch):
    def curve():
        return metrics.roc_curve(TRUE > 1, ROWS[:, 0], sample_weight=np.where(TRUE > 1, 0.7, 0.1))

    padded = curve()
    monkeypatch.setattr(padding, "bucket", lambda rows, width: rows)
    assert_identical(padded, curve())


def test_strict_promotion_changes_nothing():
    def scores(true, score):
        return (
            metrics.best_threshold(true, score),
            metrics.roc_curve(true, score),
            metrics.precision_recall_curve(true, score),
            metrics.compare_scores(true, score),
            metrics.r2_score(true, score),
            metrics.calibration_curve(true, jax.nn.sigmoid(score), strategy="quantile"),
            metrics.brier_score_loss(true, jax.nn.sigmoid(score), labels=[1, 0]),
            metrics.matthews_corrcoef(true, score > 0, labels=[0, 1]),
        )

    data = (np.int32(TRUE > 1), f32(TIED))
    expected = jax.jit(scores)(*data)
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        assert_identical(jax.jit(scores)(*data), expected)


def test_the_best_threshold_is_the_best_of_all():
    each = {t: sk.fbeta_score(TRUE > 1, t <= TIED, beta=2) for t in np.unique(TIED)}
    best = functools.partial(metrics.best_threshold, beta=2)
    for run in (best, jax.jit(best)):
        np.testing.assert_allclose(run(TRUE > 1, TIED), max(each.items(), key=lambda x: x[1]), 1e-6)


def test_labels_as_users_hold_them():
    words = np.array(["b", "a", "d", "c"])
    true, predicted = words[TRUE], words[PREDICTED]
    expected = sk.confusion_matrix(true, predicted)
    for held in (list, pd.Series, pl.Series, pd.Categorical):
        np.testing.assert_array_equal(metrics.confusion_matrix(held(true), predicted), expected)
    report = metrics.classification_report(true, predicted)
    assert report == sk.classification_report(true, predicted)
    found = metrics.f1_score(words[TRUE % 2], words[PREDICTED % 2], pos_label="a")
    np.testing.assert_allclose(found, sk.f1_score(TRUE % 2, PREDICTED % 2), 1e-6)
    np.testing.assert_allclose(metrics.log_loss(true, PROBA), sk.log_loss(true, PROBA), 1e-6)
    assert metrics.adjusted_rand_score(true, TRUE) == 1
    assert metrics.accuracy_score(["a", None], ["a", "b"], sample_weight=[1, 0]) == 1


def test_hard_cases():
    i = np.arange(100_000)
    a, b = np.zeros((2, 100_000), int)
    a[:2] = b[1:3] = 1
    wide = np.array([7, 7 + 2**32, 7 + 2**33])
    found = [
        metrics.adjusted_rand_score(i % 2, (i % 2) ^ (i % 10 == 0)),
        metrics.adjusted_rand_score(a, b),
        metrics.accuracy_score(wide, wide[::-1]),
        metrics.silhouette_score([[0], [1], [5], [6], [20]], [0, 0, 2, 2, 7]),
        *(metrics.fbeta_score([1, 1, 1, 0], [1, 0, 0, 1], beta=x) for x in (0, np.inf)),
        metrics.roc_auc_score([0, 1], [1 - 2e-12, 1 - 1e-12]),
        metrics.mean_squared_error(1.7e9 + i[:4], 1.7e9 + i[:4] + 1),
    ]
    np.testing.assert_allclose(found, [0.6399965, 0.49998, 1 / 3, 0.638384, 0.5, 1 / 3, 1, 1], 2e-6)


def test_silhouettes_of_tight_clusters_far_apart_in_bounded_memory(r):
    labels = np.arange(1500) % 4
    X = f32(r.normal(size=(1500, 6)) + np.array([0, 2, 5000, 5003])[labels, None])
    expected = sk.silhouette_samples(np.float64(X), labels)
    np.testing.assert_allclose(metrics.silhouette_samples(X, labels), expected, atol=1e-5)
    large = jax.jit(functools.partial(metrics.silhouette_score, n_clusters=4))
    program = large.lower(np.zeros((200_000, 6), f32), np.zeros(200_000, np.int32)).compile()
    assert program.memory_analysis().temp_size_in_bytes < 2**30


@pytest.mark.parametrize("rare", [1, 2])
def test_matthews_on_a_million_unbalanced_rows(rare, r):
    true, predicted = np.zeros((2, 1_000_000), int)
    true[:30] = r.integers(1, rare + 1, 30)
    predicted[10:45] = r.integers(1, rare + 1, 35)
    for weights in (None, f32(r.random(len(true)) * 1e6)):
        found = metrics.matthews_corrcoef(true, predicted, sample_weight=weights)
        wide = None if weights is None else np.float64(weights)
        expected = sk.matthews_corrcoef(true, predicted, sample_weight=wide)
        np.testing.assert_allclose(found, expected, 2e-6)


@pytest.mark.parametrize("folds", [2, 5, 240])
def test_the_interval_of_a_mean_matches_scipy(folds):
    scores = 0.9 + VALUES.ravel()[:folds] / 50
    expected = stats.ttest_1samp(scores, 0).confidence_interval(0.9)
    for run in (metrics.mean_interval, jax.jit(metrics.mean_interval)):
        found = run(scores, confidence=0.9)
        np.testing.assert_allclose([found.low, found.high], expected, 1e-5)


def test_nothing_to_count():
    assert metrics.matthews_corrcoef([0, 1, 1], [1, 1, 1]) == 0
    assert metrics.balanced_accuracy_score([0, 0, 1], [0, 2, 1]) == 0.75
    assert metrics.precision_score([0, 0], [0, 0]) == 0
    assert metrics.precision_score([0, 1], [0, 0], zero_division=1) == 1
    assert [metrics.r2_score([0.1] * 3, [0.1, 0.1, x]) for x in (0.1, 2)] == [1, 0]
    assert np.isnan(metrics.roc_auc_score([1, 1], [0.2, 0.4]))
    assert metrics.adjusted_rand_score([0, 0], [1, 1]) == metrics.rand_score([0], [0]) == 1


def test_intervals_and_comparisons_match_scipy():
    wilson = metrics.error_interval(12 / 40, 40, confidence=0.9)
    expected = stats.binomtest(12, 40).proportion_ci(0.9, "wilson")
    np.testing.assert_allclose([wilson.low, wilson.high], expected, 1e-5)
    for first, second in ((3, 12), (5, 5), (0, 0), (900, 1000)):
        kinds = np.repeat([0, 1, 2], [first, second, 20])
        found = metrics.compare_errors(np.zeros_like(kinds), kinds == 0, kinds == 1)
        exact = stats.binomtest(first, first + second).pvalue if first else 1
        np.testing.assert_allclose(found.p_value, exact, 1e-3)
        np.testing.assert_allclose(found.difference.estimate, (first - second) / len(kinds), 1e-6)
    for n in (5, 240):
        a, b = VALUES.reshape(2, -1)[:, :n]
        found, exact = metrics.compare_scores(a, b), stats.ttest_rel(a, b)
        ends = found.difference.low, found.difference.high
        expected = [exact.pvalue, *exact.confidence_interval()]
        np.testing.assert_allclose([found.p_value, *ends], expected, 2e-4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: metrics.mean_squared_error(np.ones((4, 1)), np.ones(4)), "both must be"),
        (lambda: metrics.r2_score([1, 2], [1, np.nan]), "y_pred is nan in row 1"),
        (lambda: metrics.accuracy_score([0, 1], [0.2, 0.7]), "y_pred is 0.2 in row 0"),
        (lambda: metrics.accuracy_score(["a", None], ["a", "a"]), "y_true is None in row 1"),
        (lambda: metrics.accuracy_score(["a", "b"], [0, 1]), "mix text with numbers"),
        (lambda: metrics.accuracy_score([0, 1], [0]), "y_pred has 1 rows"),
        (lambda: metrics.accuracy_score([], []), "no rows"),
        (lambda: metrics.accuracy_score([0], [0], sample_weight=[-1]), "sample_weight is -1"),
        (lambda: metrics.confusion_matrix([3, -1], [0, 0], n_classes=3), "y_true is 3 in row 0"),
        (lambda: jax.jit(metrics.confusion_matrix)(TRUE, TRUE), "need n_classes"),
        (lambda: metrics.f1_score(TRUE, TRUE), "4 classes, not two"),
        (lambda: metrics.f1_score(["a", "b"], ["a", "a"]), "pos_label is 1"),
        (lambda: metrics.roc_auc_score([0], [1], sample_weight=[0]), "one must exceed 0"),
        (lambda: metrics.log_loss([0, 1], [0.5, 2]), "y_proba is 2 in row 1"),
        (lambda: metrics.roc_curve(TRUE > 1, PROBA), "positive class's column"),
        (lambda: metrics.silhouette_score(ROWS, 0 * TRUE), "two are needed"),
        (lambda: metrics.brier_score_loss([0, 1], [0.5, -1]), "y_proba is -1 in row 1"),
        (lambda: metrics.brier_score_loss([0], [0], scale_by_half="no"), "scale_by_half must"),
        (lambda: jax.jit(metrics.matthews_corrcoef)(TRUE, TRUE), "need n_classes"),
        (lambda: metrics.calibration_curve([0, 1], [0.5, 2]), "y_prob is 2 in row 1"),
        (lambda: metrics.mean_interval([0.5]), "two or more"),
        (lambda: metrics.mean_interval([0.5, np.nan]), "scores is nan in row 1"),
        (lambda: metrics.error_interval(12, 40), "error is 12"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
