"""The further arguments that metrics share with scikit-learn's."""

import jax
import numpy as np
import pytest
from scipy.special import softmax
from sklearn import metrics as sk

from jaxml import metrics
from tests.truth import assert_close


@pytest.mark.parametrize(
    ("multi_class", "average"),
    [("ovr", "weighted"), ("ovr", "micro"), ("ovr", None), ("ovo", "macro"), ("ovo", "weighted")],
)
def test_roc_auc_of_several_classes(multi_class, average, r):
    y = r.choice(4, 60, p=[0.5, 0.2, 0.2, 0.1])
    proba = softmax(np.eye(4)[y] + r.integers(3, size=(60, 4)), axis=1).round(12)
    options = {"multi_class": multi_class, "average": average}
    expected = sk.roc_auc_score(y, proba, **options)
    assert_close(metrics.roc_auc_score(y, proba, **options), expected, 1e-6)


def test_part_of_the_roc_curve(r):
    y, weights = r.integers(2, size=60), r.uniform(size=60)
    scores = y + r.integers(4, size=60)
    for limit in (0.01, 0.3, 1):
        options = {"max_fpr": limit, "sample_weight": weights}
        expected = sk.roc_auc_score(y, scores, **options)
        assert_close(metrics.roc_auc_score(y, scores, **options), expected, 1e-5)
    with pytest.raises(ValueError, match="max_fpr is 0"):
        metrics.roc_auc_score(y, scores, max_fpr=0)


@pytest.mark.parametrize("labels", [None, ["b", "c"]])
def test_a_report_as_a_dict(labels):
    pair = (list("aabbcc"), list("abbbaa"))
    options = {"labels": labels, "output_dict": True, "zero_division": 1}
    found = metrics.classification_report(*pair, **options)
    expected = sk.classification_report(*pair, **options)
    assert list(found) == list(expected)
    for name in expected:
        assert found[name] == pytest.approx(expected[name])


@pytest.mark.parametrize("metric", ["l1", "cosine", "sqeuclidean", "precomputed"])
def test_silhouettes_by_other_distances_and_of_a_sample(metric, r):
    labels = r.choice(list("abc"), 50)
    X = r.normal(size=(50, 3)) + 2 * (labels[:, None] == list("abc"))
    X[0] = 0
    X = sk.pairwise_distances(X) if metric == "precomputed" else X
    for sample in ({}, {"sample_size": 40, "random_state": 3}):
        expected = sk.silhouette_score(X, labels, metric=metric, **sample)
        assert_close(metrics.silhouette_score(X, labels, metric=metric, **sample), expected, 1e-5)


def test_sums_in_place_of_means_and_weights_for_targets(r):
    y, weights = r.integers(2, size=30), r.uniform(size=30)
    values, guesses = r.normal(size=(2, 30, 2)) * [1, 5]
    for name, pair, options in [
        ("accuracy_score", (y, y[::-1]), {"normalize": False}),
        ("zero_one_loss", (y, y[::-1]), {"normalize": False}),
        ("log_loss", (y, weights), {"normalize": False}),
        ("r2_score", (values, guesses), {"multioutput": "variance_weighted"}),
        ("mean_absolute_error", (values, guesses), {"multioutput": [1, 3]}),
        ("precision_recall_curve", (y, np.float32(values[:, 0])), {"drop_intermediate": True}),
    ]:
        found, expected = (
            getattr(library, name)(*pair, sample_weight=weights, **options)
            for library in (metrics, sk)
        )
        assert_close(found, expected, 1e-5)
    assert metrics.r2_score([1, 1], [1, 2], force_finite=False) == -np.inf


@pytest.mark.parametrize(
    ("name", "options"),
    [("roc_auc_score", {}), ("roc_auc_score", {"max_fpr": 0.3}), ("average_precision_score", {})],
)
def test_an_area_has_the_right_derivative_for_a_weight_of_zero(name, options):
    y = np.array([1, 0, 1, 0, 1, 1, 0, 0])
    scores = np.array([7.0, 6, 5, 4, 3, 3, 2, 1])
    weights = np.array([0.0, 1, 1, 0, 2, 0, 3, 0])

    def area(library, weights):
        return getattr(library, name)(y, scores, sample_weight=weights, **options)

    nudged = np.array([area(sk, weights + step) for step in 1e-7 * np.eye(len(y))])
    expected = (nudged - area(sk, weights)) / 1e-7
    assert_close(jax.grad(lambda weights: area(metrics, weights))(weights), expected, 1e-5)
