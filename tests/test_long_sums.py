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
def test_a_trees_gain_is_that_of_its_rows(weights, r):
    X = r.integers(2, size=(ROWS, 2))
    y = f32(0.1 + 0.3 * X[:, 0] + 0.7 * X[:, 1])
    gain = tree.fit(X, y, weights=weights, task="regression", max_depth=1).params.gain[0]
    sizes = np.bincount(X[:, 1], weights)
    means = np.bincount(X[:, 1], np.float64(weights) * y) / sizes
    assert_close(gain, sizes.prod() / sizes.sum() ** 2 * (means[1] - means[0]) ** 2, 1e-5)


@pytest.mark.slow
def test_the_rand_index_weighs_like_rows_rightly(r):
    first, second = r.random(ROWS) < 0.5, r.random(ROWS) < 0.1
    weights = f32(np.where(first, 1.3, 2.1))
    table = np.bincount(2 * first + second, weights).reshape(2, 2)
    in_both, in_first, in_second, pairs = (
        np.sum(sizes * (sizes - 1)) for sizes in (table, table.sum(1), table.sum(0), table.sum())
    )
    expected = 1 - (in_first + in_second - 2 * in_both) / pairs
    assert_close(metrics.rand_score(first, second, sample_weight=weights), expected, 2e-6)


@pytest.mark.slow
@pytest.mark.heavy
@pytest.mark.parametrize("name", ["average_precision_score", "roc_auc_score"])
def test_the_derivative_of_an_area_survives_long_ties(name, r):
    true = r.random(ROWS) < 0.3
    level = r.integers(3, size=ROWS) + true
    groups = 2 * level + true
    sizes = np.bincount(groups).astype(float)

    def area(sizes):
        return getattr(sk, name)(np.arange(8) % 2, np.arange(8) // 2, sample_weight=sizes)

    expected = np.array([(area(sizes + step) - area(sizes)) / 0.01 for step in 0.01 * np.eye(8)])
    slopes = jax.grad(lambda w: getattr(metrics, name)(true, f32(level), sample_weight=w))
    assert_close(slopes(f32(np.ones(ROWS))), expected[groups], 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["r2_score", "d2_tweedie_score"])
def test_equal_rows_have_equal_derivatives(name, r):
    true = f32(r.choice([0.1, 0.7], ROWS))
    slopes = np.asarray(jax.grad(getattr(metrics, name))(true, true + f32(0.1)))
    like_the_first = slopes[true == true[0]]
    np.testing.assert_allclose(like_the_first, like_the_first[-1], 1e-6)


@pytest.mark.slow
def test_a_million_absent_words_leave_close_classes_apart(r):
    rows = np.repeat(np.arange(60), 2)
    words = r.choice(2**20, len(rows), replace=False)
    X = sp.csr_array((np.ones(len(rows)), (rows, words)), (60, 2**20))
    y = np.arange(60) % 2
    expected = BernoulliNB().fit(X, y).predict_proba(X)
    assert_close(bernoulli_nb.predict_proba(bernoulli_nb.fit(X, y), X), expected, 2e-6)
