import jax
import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn import naive_bayes

import jaxml
from jaxml import ConvergenceWarning, Status, bayes
from jaxml.models import bernoulli_nb, categorical_nb, gaussian_nb, mixed_nb, multinomial_nb
from tests.cases import NAIVE, NAMED
from tests.truth import assert_close, f32

each_model = pytest.mark.parametrize("name", [model.__name__.split(".")[-1] for model in NAIVE])


@pytest.mark.parametrize("priors", [None, [0.7, 0.1, 0.2]])
def test_they_agree_with_scikit_learn(priors, r):
    y, weights = r.integers(3, size=300), r.uniform(0, 2, 300)
    X = np.minimum(r.poisson(0.5 + y[:, None] * r.random(5)), 4)
    for model, options, peer in [
        (gaussian_nb, {}, naive_bayes.GaussianNB(priors=priors)),
        (
            categorical_nb,
            {"n_categories": 5},
            naive_bayes.CategoricalNB(class_prior=priors, min_categories=5),
        ),
        (multinomial_nb, {"alpha": 0.5}, naive_bayes.MultinomialNB(alpha=0.5, class_prior=priors)),
        (bernoulli_nb, {}, naive_bayes.BernoulliNB(class_prior=priors)),
    ]:
        fit = model.fit(X, y, weights=weights, n_classes=3, priors=priors, **options)
        joint = peer.fit(X, y, weights).predict_joint_log_proba(X)
        assert_close(model.log_joint(fit.params, X), joint, 1e-5)
        assert_close(model.predict_proba(fit.params, X), peer.predict_proba(X), 1e-5)


def test_a_mixed_table_multiplies_its_parts_and_leaves_gaps_out(r):
    X, y = NAMED["mixed_nb"].data()
    X[r.random(X.shape) < 0.2] = np.nan
    expected = np.log(np.bincount(y) / len(y)) + np.zeros((len(y), 1))
    peers = [naive_bayes.GaussianNB(), naive_bayes.CategoricalNB(), naive_bayes.GaussianNB()]
    for column, peer in zip(np.float64(X.T), peers, strict=True):
        seen = ~np.isnan(column)
        joint = peer.fit(column[seen, None], y[seen]).predict_joint_log_proba(column[seen, None])
        expected[seen] += joint - np.log(peer.class_count_ / seen.sum())
    fit = mixed_nb.fit(X, y, n_categories=(0, 3, 0), n_classes=3)
    assert_close(mixed_nb.log_joint(fit.params, X), expected, 1e-5)


def test_the_m_estimate():
    X, y = [[0], [0], [0], [1], [1], [1]], [0, 0, 0, 1, 1, 1]
    laplace = categorical_nb.fit(X, y, n_categories=3).params
    assert_close(categorical_nb.predict_proba(laplace, [[2]]), [[0.5, 0.5]], 1e-6)
    params = categorical_nb.fit(X, y, n_categories=3, m=2, p=[0.5, 0.3, 0.2]).params
    assert_close(
        np.exp(params.log_likelihood), np.array([[4, 1], [0.6, 3.6], [0.4, 0.4]]) / 5, 1e-6
    )
    plain = categorical_nb.fit(X, y, n_categories=3, m=0)
    assert plain.loss == 0
    assert categorical_nb.predict(plain.params, [[0], [1], [2]]).tolist() == [0, 1, -1]
    for options, message in [
        ({"p": [0.5, 0.5]}, "a share for each category"),
        ({"p": [1, 1, 1]}, "the sum of p is 3 in column 0"),
        ({"priors": [1, 1]}, "the sum of priors is 2"),
        ({"n_categories": 0}, "takes no numeric column"),
    ]:
        with pytest.raises(ValueError, match=message):
            categorical_nb.fit(X, y, **{"n_categories": 3} | options)


@pytest.mark.parametrize("model", [multinomial_nb, bernoulli_nb])
def test_unsmoothed_words_and_an_absent_class(model):
    with pytest.warns(ConvergenceWarning, match="class 2 has no rows"):
        fit = model.fit([[2, 0], [0, 1]], [0, 1], alpha=0, n_classes=3)
    assert_close(
        model.predict_proba(fit.params, [[3, 0], [np.nan, np.nan]]),
        [[1, 0, 0], [0.5, 0.5, 0]],
        1e-6,
    )


def test_a_million_rows_far_from_zero(r):
    x = f32(1000 + r.normal(size=(1_000_000, 1)))
    with pytest.warns(ConvergenceWarning, match="class 1 has no rows"):
        params = gaussian_nb.fit(x, np.zeros(len(x))).params
    assert abs(params.mean[0, 0] - 1000.001) < 1e-4
    assert_close(params.variance[0, 0], x.var(dtype=float), 1e-5)


def test_a_constant_column_does_not_drown_the_others():
    X, y = NAMED["gaussian_nb"].data()
    X[:, 2] = 0.1
    params = gaussian_nb.fit(X, y).params
    expected = naive_bayes.GaussianNB().fit(X[:, :2], y).predict_proba(X[:, :2])
    assert_close(gaussian_nb.predict_proba(params, X + f32([0, 0, 5])), expected, 1e-5)


@each_model
def test_updates_equal_one_fit(name):
    case = NAMED[name]
    X, y = case.data()
    batches = X[np.argsort(y)].reshape(6, 10, 3), np.sort(y).reshape(6, 10)
    with pytest.warns(ConvergenceWarning, match="no rows"):
        first = case.fit(X, y, weights=np.isin(np.arange(60), np.argsort(y)[:10]))
    rest = [part[1:] for part in batches]
    last = jax.lax.scan(lambda fit, batch: (case.model.update(fit, *batch), None), first, rest)[0]
    assert_close(last.params, case.fit(X, y).params, 1e-5)


def test_an_update_matches_columns_by_name_and_a_new_size_compiles_nothing(compilations):
    X, y = NAMED["gaussian_nb"].data()
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    shuffled = frame[["c", "a", "b"]]
    fit = gaussian_nb.update(gaussian_nb.fit(frame[:20], y[:20]), shuffled[20:27], y[20:27])
    with compilations() as seen:
        fit = gaussian_nb.update(fit, shuffled[27:], y[27:])
    assert seen == []
    peer = naive_bayes.GaussianNB().fit(X, y)
    assert_close((fit.params.mean.T, fit.params.variance.T), (peer.theta_, peer.var_), 1e-5)
    name, *means = str(fit).splitlines()[-1].split()
    assert name == "c"
    assert_close(np.array(means, float), peer.theta_[:, 2], 1e-5)


def test_parameters_may_be_typed_as_whole_numbers():
    params = gaussian_nb.Params(log_prior=[0, 0], mean=[[0, 2]], variance=[[1, 1]])
    assert_close(gaussian_nb.predict_proba(params, [[1.5]]), softmax([[0, 1]]), 1e-6)


def test_a_long_stream_loses_no_row_and_remembers_a_bad_one():
    X, y = f32([[1, 0], [0, 1]]), f32([0, 1])
    fit = multinomial_nb.fit(X, y, weights=[2**25, 1])
    more = jax.jit(
        lambda fit, X: jax.lax.fori_loop(0, 1000, lambda _, x: multinomial_nb.update(x, X, y), fit)
    )
    assert more(fit, X).info["tally"].sizes.tolist() == [2**25 + 1000, 1001]
    assert more(more(fit, -X), X).status == Status.INVALID_INPUT
    with pytest.raises(ValueError, match="X is -1 in row 0, column 0"):
        multinomial_nb.update(fit, -X, y)


def test_a_sweep_over_smoothing():
    X, y = NAMED["categorical_nb"].data()
    folds, options = np.arange(60) % 3, {"n_categories": (3, 3, 3)}
    found = jaxml.sweep(categorical_nb, X, y, grid={"m": [3, 9]}, cv=folds, options=options)
    peer = naive_bayes.CategoricalNB(alpha=3).fit(X[folds > 0], y[folds > 0])
    assert_close(
        found.scores[1, 0], -peer.predict_log_proba(X[::3])[range(20), y[::3]].mean(), 1e-5
    )


def test_the_posterior_over_hypotheses(r):
    heads, bias = r.random(200_000) < 0.5, np.array([0, 0.498, 0.5, 0.502])
    with np.errstate(divide="ignore"):
        table = f32(np.log(np.where(heads[:, None], bias, 1 - bias)))
    prior, totals = np.array([1, 1, 1, 100]), table.sum(axis=0, dtype=float)
    found = bayes.posterior(table, prior=prior)
    assert_close(found.probabilities, softmax(totals + np.log(prior)), 1e-3)
    assert (found.map, found.ml) == (3, totals.argmax())
    assert_close(found.log_evidence, np.logaddexp.reduce(totals + np.log(prior / 103)), 1e-6)
    with pytest.raises(ValueError, match="possible hypotheses is 0"):
        bayes.posterior([-np.inf, 0], prior=[1, 0])
    with pytest.raises(ValueError, match="log_likelihoods is nan in row 0, column 1"):
        bayes.posterior([0, np.nan])


def test_more_observations_compile_nothing_and_none_leave_the_prior(compilations):
    table = np.tile(np.log([0.2, 0.4]), (9, 1))
    unobserved = bayes.posterior(table, prior=[3, 1], weights=np.zeros(9))
    assert_close(unobserved.probabilities, [0.75, 0.25], 1e-6)
    with compilations() as seen:
        after_three = bayes.posterior(table[:3]).probabilities
    assert seen == []
    assert_close(after_three, [1 / 9, 8 / 9], 1e-6)


@pytest.mark.parametrize("apart", [0.1, 30, 1e4])
def test_gaussian_posteriors_hold_however_far_a_third_class_lies(apart, r):
    y = np.arange(600) % 3
    X = np.float32(r.normal(size=(600, 20)) + 0.3 * (y == 1)[:, None] + apart * (y == 2)[:, None])
    params = gaussian_nb.fit(X, y, n_classes=3, var_smoothing=0).params
    mean, variance = np.float64(params.mean), np.float64(params.variance)
    logs = -((X[..., None] - mean) ** 2 / variance + np.log(2 * np.pi * variance)).sum(axis=1) / 2
    np.testing.assert_allclose(gaussian_nb.log_joint(params, X), logs - np.log(3), 1e-4)
    odds = np.exp(logs - logs.max(axis=1, keepdims=True))
    expected = odds / odds.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(gaussian_nb.predict_proba(params, X), expected, atol=2e-5)
