import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.io import loadmat
from sklearn.mixture import GaussianMixture

import jaxml
from jaxml import Status
from jaxml.models import mixture
from tests.truth import assert_close, f32

slow = functools.partial(pytest.param, marks=pytest.mark.slow)
KINDS = ["full", "diag", slow("tied"), slow("spherical")]
KEY = jax.random.key(0)


def blobs(r, rows=400, apart=3.0):
    labels = r.choice(3, rows, p=[0.5, 0.3, 0.2])
    noise = np.einsum(
        "nde,ne->nd", (np.eye(2) + r.normal(size=(3, 2, 2)) / 4)[labels], r.normal(size=(rows, 2))
    )
    return f32(apart * np.array([[0, 0], [1, 1], [2, -0.5]])[labels] + noise)


def from_scikit_learn(model):
    return mixture.Params(model.weights_, model.means_, model.covariances_, model.covariance_type)


@pytest.mark.parametrize("kind", KINDS)
def test_it_equals_scikit_learn_on_repeated_rows(kind, r):
    X, repeats = blobs(r), r.integers(3, size=400)
    repeated = np.repeat(np.float64(X), repeats, axis=0)
    options = {"covariance_type": kind, "reg_covar": 0, "tol": 1e-12, "max_iter": 5000}
    theirs = GaussianMixture(3, n_init=2, random_state=0, **options).fit(repeated)
    fit = mixture.fit(X, k=3, key=KEY, weights=repeats, covariance=kind, tol=0)
    assert_close(fit.loss, -theirs.score(repeated), 1e-5)
    # Float32 cannot see the last of the fall, in which the means still move this far.
    assert_close(fit.params.means, theirs.means_[theirs.means_[:, 0].argsort()], 3e-3)

    params = from_scikit_learn(theirs)
    assert_close(mixture.log_density(params, X), theirs.score_samples(X), 1e-5)
    assert_close(mixture.predict_proba(params, X), theirs.predict_proba(X), 1e-5)
    assert_close(mixture.bic(params, X, weights=repeats), theirs.bic(repeated), 1e-5)
    by_hand = mixture.gradient(params, X, lam=f32([1, 5]))
    by_autodiff = jax.grad(mixture.loss)(jax.tree.map(f32, params), X, lam=f32([1, 5]))
    assert_close(by_hand, by_autodiff, 1e-5, scale=1)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["full", "diag", "tied", "spherical"])
def test_overlapping_components_have_the_derivative_of_differences(kind, x64, r):
    X, direction = np.float64(blobs(r, 150)), r.normal(size=(150, 2))
    start = mixture.fit(X, k=3, n_active=2, key=KEY, restarts=1, covariance=kind, tol=0)

    def summary(step):
        options = {"covariance": kind, "lam": 0.5 + step, "n_active": 2, "tol": 0}
        fit = mixture.fit(X + step * direction, init=start, **options)
        return sum(jnp.sin(leaf[:2]).sum() for leaf in jax.tree.leaves(fit.params))

    assert_close(jax.grad(summary)(0.0), (summary(1e-3) - summary(-1e-3)) / 2e-3, 1e-3, scale=1)


def test_variances_are_right_far_from_the_origin(r):
    X = f32(9999 + r.normal(size=(500, 2)))
    assert_close(
        mixture.fit(X, k=1, covariance="diag").params.covariances, [[0.96897, 0.93596]], 1e-3
    )


def test_components_far_apart_and_in_any_units_keep_their_digits(r):
    Z = blobs(r, apart=0)
    is_far = np.arange(400) % 3
    X = f32((Z + 5000 * is_far[:, None]) * [1e-6, 1e3])
    fit = mixture.fit(X, k=3, key=KEY)
    expected = [np.cov(np.float64(X[is_far == j]).T, ddof=0) for j in range(3)]
    np.testing.assert_allclose(fit.params.covariances, expected, 1e-3)


def test_narrow_components_beside_a_wide_gap_have_not_collapsed(r):
    X = blobs(r, apart=0)
    X[:, 0] = 10 * r.normal(size=400) + np.arange(400) % 3 * 30 * 86400
    spreads = np.sqrt(mixture.fit(X, k=3, key=KEY).params.covariances[:, 0, 0])
    assert_close(spreads, [np.float64(X[j::3, 0]).std() for j in range(3)], 1e-3)


@pytest.mark.parametrize("labels", [[1, -1], [0, 0], [1, 2]], ids=str)
def test_anomalies_must_be_marked_by_1(labels):
    params = mixture.Params(np.ones(1), np.zeros((1, 1)), np.ones(1), "spherical")
    with pytest.raises(ValueError, match="y must hold 1 for an anomaly"):
        mixture.anomaly_threshold(params, [[0], [9]], labels)


@pytest.mark.parametrize("shape", ["few distinct rows", slow("wide")])
def test_a_collapse_is_reported_and_a_penalty_prevents_it(shape, r):
    X = f32(r.normal(size=(8, 20)) if shape == "wide" else np.resize([[0, 1], [4, 2]], (400, 2)))
    with pytest.warns(jaxml.ConvergenceWarning, match="collapsed"):
        fit = mixture.fit(X, k=3, key=KEY)
    assert fit.status == Status.STALLED
    assert fit.info["collapsed"].all()
    answers = (fit.params, fit.loss, mixture.log_density(fit, X + 1))
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(answers))
    assert mixture.fit(X, k=3, n_active=2, key=KEY, lam=1).converged


@pytest.mark.slow
def test_restarts_on_a_sample_find_every_component(r):
    means = 8.0 * np.argwhere(np.ones((3, 3)))
    X = f32(means[r.integers(9, size=20_000)] + r.normal(size=(20_000, 2)))
    found = np.asarray(mixture.fit(X, k=9, key=KEY, covariance="tied").params.means)
    assert np.linalg.norm(found[:, None] - means, axis=2).min(axis=0).max() < 0.1


@pytest.mark.slow
def test_one_program_sweeps_the_count_and_labels_are_no_classes(r, compilations):
    X = blobs(r, apart=6)
    shared = {"options": {"k": 5, "restarts": 2, "lam": 0.1}, "key": KEY}
    found = jaxml.sweep(mixture, X, grid={"n_active": [1, 2, 3, 5]}, **shared)
    assert found.best == {"n_active": 3}
    assert np.count_nonzero(found.fit.params.proportions) == 3
    assert set(mixture.predict(found.fit, X).tolist()) == {0, 1, 2}
    with compilations() as seen:
        jaxml.sweep(mixture, X, grid={"n_active": [4, 3, 2]}, **shared)
    assert not seen
    # Folds would be stratified by these if they were taken for classes.
    labelled = jaxml.sweep(
        mixture, X, np.arange(400) % 7, grid={"n_active": [1, 2, 3, 5]}, **shared
    )
    assert_close(labelled.scores, found.scores, 1e-5)


@pytest.mark.parametrize("kind", ["full", "diag"])
def test_samples_follow_the_mixture(kind):
    full = np.array([[[2, 1], [1, 1]], [[1, 0], [0, 9]]])
    covariances = full if kind == "full" else full.diagonal(axis1=1, axis2=2)
    params = mixture.Params(np.array([1, 3]), np.array([[0, 0], [5, -5]]), covariances, kind)
    X, labels = map(np.asarray, mixture.sample(params, key=KEY, n=40_000))
    assert abs(labels.mean() - 0.75) < 0.01
    for label, expected in enumerate(full if kind == "full" else full * np.eye(2)):
        assert_close(X[labels == label].mean(axis=0), params.means[label], 0.06, scale=1)
        assert_close(np.cov(X[labels == label].T), expected, 0.05)


@pytest.mark.parametrize(("name", "file", "best"), [("small", 1, 0.875), ("large", 2, 0.75)])
def test_exercise_8_finds_its_anomalies(name, file, best, reference, published):
    data = loadmat(reference / "coursera" / f"ex8data{file}.mat")
    fit = mixture.fit(data["X"], k=1, covariance="diag")
    X, y = data["Xval"], data["yval"].ravel()
    threshold = mixture.anomaly_threshold(fit, X, y, steps=1000)
    published(f"ex8.{name}_epsilon", np.exp(threshold.log_density))
    published(f"ex8.{name}_f1", threshold.f1)
    exact = mixture.anomaly_threshold(fit, X, y)
    flagged = mixture.log_density(fit, X) < exact.log_density
    assert_close([exact.f1, jaxml.metrics.f1_score(y, flagged)], [best, best], 1e-6)
