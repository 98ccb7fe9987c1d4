"""Derivatives that divide by a variance hold in any unit of the data."""

import jax
import numpy as np
import pytest

from jaxml import metrics
from jaxml.models import gaussian_nb, mixture
from tests.truth import assert_close, f32

LABELS = np.arange(40) % 2


def r2(X):
    return metrics.r2_score(X[:, :2], X[:, 1:], multioutput="variance_weighted")


def d2(X):
    return metrics.d2_tweedie_score(X[:, 0], X[:, 1])


def silhouette(X):
    return metrics.silhouette_score(X, LABELS, metric="sqeuclidean")


def naive_bayes(X):
    return gaussian_nb.predict_proba(gaussian_nb.fit(X, LABELS).params, X / 2)[:, 0].sum()


def diagonal_mixture(X):
    fit = mixture.fit(X, k=2, key=jax.random.key(0), covariance="diag")
    return mixture.predict_proba(fit.params, X / 2)[:, 0].sum()


@pytest.mark.parametrize("score", [r2, d2, silhouette, naive_bayes, diagonal_mixture])
def test_the_gradient_of_a_score_without_units_scales_with_the_data(score, r):
    X = f32(r.normal(size=(40, 3)) + 6 * LABELS[:, None])
    gradient = jax.jit(jax.grad(score))
    for unit in (2.0**-40, 2.0**40):
        assert_close(gradient(X * unit) * unit, gradient(X), 1e-4)
