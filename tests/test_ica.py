import jax
import numpy as np
import pytest
from sklearn.decomposition import FastICA

import jaxml
from jaxml import Status
from jaxml.models import ica
from tests.truth import assert_close, f32

KEY = jax.random.key(0)
MIXING = np.array([[5, -1, 0.5], [2, 3, 0.2], [-1, 1, 1.5]])


def sources(r, rows=3000):
    """Peaked, flat and flat, each of variance 1."""
    found = np.c_[r.laplace(size=rows), r.uniform(-1, 1, rows), np.sin(np.arange(rows))]
    return (found - found.mean(axis=0)) / found.std(axis=0)


@pytest.mark.parametrize("rows", [3000, pytest.param(20_000, marks=pytest.mark.slow)])
def test_it_equals_scikit_learn_in_one_order_and_sign_for_any_key(rows, r):
    X = f32(sources(r, rows) @ MIXING.T + 1000)
    theirs = FastICA(tol=1e-12, max_iter=1000, random_state=0).fit(np.float64(X)).mixing_
    theirs = theirs[:, np.argsort(-np.sum(theirs**2, axis=0))]
    theirs *= np.sign(np.diag(theirs))
    for seed in range(3):
        fit = ica.fit(X, key=jax.random.key(seed))
        assert_close(fit.params.mixing, theirs, 2e-4)
    assert fit.params.peakedness.tolist() == [1, -1, -1]
    assert_close(fit.params.mixing, MIXING, 0.05)
    assert_close(ica.inverse_transform(fit, ica.transform(fit, X)), X, 1e-6)


def test_columns_may_have_any_units(r):
    true = sources(r)
    X = f32(true @ MIXING.T * [1e4, 1, 1e-3])
    fit = ica.fit(X, key=KEY)
    assert np.abs(true.T @ ica.transform(fit, X) / len(X)).max(axis=1).min() > 0.995
    unscaled = ica.fit(f32(true @ MIXING.T), key=KEY)
    assert_close(fit.loss - unscaled.loss, np.log(10), 1e-4)


@pytest.mark.slow
def test_fewer_sources_than_columns_are_found_and_too_many_are_reported(r):
    true = sources(r)[:, :2]
    X = f32(true @ MIXING.T[:2])
    assert_close(ica.transform(ica.fit(X, key=KEY, k=2), X), true, 0.03)
    with pytest.warns(jaxml.ConvergenceWarning, match="varies in only 2 directions"):
        assert ica.fit(X, key=KEY).status == Status.STALLED


def test_gaussian_sources_are_named(r):
    true = np.c_[sources(r)[:, 0], r.normal(size=(3000, 2))]
    with pytest.warns(jaxml.ConvergenceWarning, match=r"sources \[1, 2\] are too nearly Gaussian"):
        ica.fit(f32(true @ MIXING.T), key=KEY)
