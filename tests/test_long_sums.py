"""Float32 sums of many like terms, whose rounding errors do not cancel."""

import jax
import numpy as np
import pytest
import scipy.sparse as sp
from sklearn import metrics as sk
from sklearn.naive_bayes import BernoulliNB

from jaxml import metrics
from jaxml.core.sums import long_sum
from jaxml.models import bernoulli_nb, svm, tree
from tests.truth import assert_close, f32

ROWS = 2**18 + 5


@pytest.fixture
def weights(r):
    return f32(r.choice([0.3, 0.7], ROWS))


def test_a_long_sum_and_its_derivative_are_accurate_in_every_lane(weights):
    lanes = f32(np.outer([0.0215, 0.3, 7.1], np.ones(ROWS)))

    def total(values, weights):
        return long_sum(weights * values)

    totals = jax.jit(jax.vmap(total, (0, None)))(lanes, weights)
    slopes = jax.jit(jax.vmap(jax.grad(total), (0, None)))(lanes, weights)
    np.testing.assert_allclose(totals, np.float64(lanes) @ weights, 1e-6)
    np.testing.assert_array_equal(slopes, np.broadcast_to(weights, lanes.shape))


@pytest.mark.parametrize(
    "name", ["mean_squared_error", "mean_absolute_error", "r2_score", "mean_poisson_deviance"]
)
def test_a_metric_of_like_errors_keeps_its_digits(name, weights, r):
    true = f32(r.integers(1, 5, ROWS))
    predicted = true + f32(0.3)
    wide_true, wide_predicted, wide_weights = np.float64([true, predicted, weights])
    expected = getattr(sk, name)(wide_true, wide_predicted, sample_weight=wide_weights)
    found = getattr(metrics, name)(true, predicted, sample_weight=weights)
    np.testing.assert_allclose(found, expected, 2e-6)


@pytest.mark.slow
def test_a_loss_of_like_errors_keeps_its_digits(weights, r):
    X = f32(r.choice([-0.7, 0.7], (ROWS, 1)))
    y = (X[:, 0] > 0).astype(int)

    stump = tree.fit(X[:20], f32(y[:20]), task="regression", max_depth=1)
    assert_close(tree.loss(stump, X, y + 0.3, weights=weights), 0.3**2 / 2, 2e-6)

    machine = svm.fit(X[:20], y[:20], kernel="linear", C=0.01).params
    scores = np.float64(X) @ machine.coef + machine.intercept
    hinge = np.maximum(1 - (2 * y - 1) * scores, 0)
    expected = np.average(hinge, weights=np.float64(weights))
    assert_close(svm.loss(machine, X, y, weights=weights), expected, 2e-6)


@pytest.mark.slow
def test_a_trees_leaves_have_the_mean_and_weight_of_their_rows(weights, r):
    side = r.integers(2, size=ROWS)
    y = f32(side + r.choice([1.1, 2.2], ROWS))
    params = tree.fit(side[:, None], y, weights=weights, task="regression", max_nodes=3).params
    sizes = np.bincount(side, weights)
    means = np.bincount(side, np.float64(weights) * y) / sizes
    # That of a running sum over one block of 2,048 rows.
    tolerance = 2e-5
    assert_close(params.weight[1:], sizes, tolerance)
    assert_close(tree.predict(params, [[0], [1]]), means, tolerance)


@pytest.mark.slow
def test_a_million_absent_words_leave_close_classes_apart(r):
    rows = np.repeat(np.arange(60), 2)
    words = r.choice(2**20, len(rows), replace=False)
    X = sp.csr_array((np.ones(len(rows)), (rows, words)), (60, 2**20))
    y = np.arange(60) % 2
    expected = BernoulliNB().fit(X, y).predict_proba(X)
    assert_close(bernoulli_nb.predict_proba(bernoulli_nb.fit(X, y), X), expected, 2e-6)
