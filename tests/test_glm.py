"""Poisson, Gamma, Tweedie and a user's family, against statsmodels and scikit-learn."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import statsmodels.api as sm
from sklearn.linear_model import PoissonRegressor, TweedieRegressor

import jaxml
from jaxml import Status
from jaxml.models import glm
from tests.test_l1 import assert_optimal
from tests.truth import assert_close, f32

PROBIT = glm.Family(
    "probit",
    link=jax.scipy.special.ndtri,
    mean=jax.scipy.special.ndtr,
    loss=lambda score, y: -jax.scipy.special.log_ndtr((2 * y - 1) * score),
    allows=lambda y: (y == 0) | (y == 1),
)
# Options, statsmodels' family, and a sampler from the means.
FAMILIES = {
    "rare counts": ({}, sm.families.Poisson(), lambda r, mean: r.poisson(mean / 10)),
    "huge counts": ({}, sm.families.Poisson(), lambda r, mean: r.poisson(mean * 1e6)),
    "tiny amounts": (
        {"family": "gamma"},
        sm.families.Gamma(sm.families.links.Log()),
        lambda r, mean: r.gamma(2, mean * 1e-8),
    ),
    "claims": (
        {"family": "tweedie", "power": 1.5},
        sm.families.Tweedie(var_power=1.5),
        lambda r, mean: r.poisson(mean) * r.gamma(3, 500, len(mean)),
    ),
    "steep": (
        {"family": "tweedie", "power": 3},
        sm.families.Tweedie(var_power=3),
        lambda r, mean: r.gamma(5, mean),
    ),
}


def raw_table(r, rows, columns):
    """Correlated columns of unlike sizes and far from 0, and the same standardised."""
    common = r.normal(size=(rows, columns)) + r.normal(size=(rows, 1))
    X = f32((common + 20) * 10 ** r.uniform(-3, 3, columns))
    return X, (X - X.mean(axis=0, dtype=float)) / X.std(axis=0, dtype=float)


@pytest.mark.parametrize(
    "shape", [(200, 4), pytest.param((5003, 30), marks=pytest.mark.slow)], ids=["newton", "lbfgs"]
)
@pytest.mark.parametrize("name", FAMILIES)
def test_raw_columns_weights_and_exposure_match_statsmodels(name, shape, r):
    options, family, sample = FAMILIES[name]
    X, Z = raw_table(r, *shape)
    exposure, weights = f32(r.uniform(0.2, 3, len(X))), r.integers(1, 4, len(X))
    y = f32(sample(r, exposure * np.exp(Z[:, :3] @ [0.5, -0.4, 0.3])))
    fit = glm.fit(X, y, weights=weights, exposure=exposure, **options)
    given = {"exposure": np.float64(exposure), "var_weights": weights}
    theirs = sm.GLM(np.float64(y), sm.add_constant(Z), family, **given).fit(tol=1e-12)
    assert_close(fit.params.coef * X.std(axis=0, dtype=float), theirs.params[1:], 2e-4)
    assert_close(glm.predict(fit, X, exposure=exposure), theirs.mu, 3e-4)
    # With a million to a row, one float32 step in a score is a thousandth of the noise.
    assert_close(fit.loss, theirs.deviance / 2 / weights.sum(), 1e-3 if "huge" in name else 1e-5)


def test_dobson(published):
    i = np.arange(9)
    X = np.c_[np.eye(3)[i % 3][:, 1:], np.eye(3)[i // 3][:, 1:]]
    fit = glm.fit(X, [18, 17, 15, 20, 10, 20, 25, 13, 12])
    published("dobson.coef", np.r_[fit.params.intercept, fit.params.coef])
    published("dobson.deviance", 18 * fit.loss)


def test_a_large_column_overflows_nothing(r):
    x = f32(r.uniform(0, 4000, 200))
    params = glm.fit(x[:, None], r.poisson(np.exp(1 + x / 1000))).params
    assert_close((params.intercept, params.coef), (1.031973, [9.93995e-4]), 1e-5)


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_penalties_match_scikit_learn(fit_intercept, r):
    X = f32(r.normal(size=(200, 4)) + 0.5)
    y = r.poisson(np.exp(X @ [0.5, -0.3, 0, 0]))
    options = {"fit_intercept": fit_intercept, "solver": "newton-cholesky", "tol": 1e-10}
    for ours, peer in (
        ({}, PoissonRegressor(**options)),
        ({"family": "tweedie", "power": 1.5}, TweedieRegressor(power=1.5, **options)),
    ):
        peer.set_params(alpha=30 / 200).fit(np.float64(X), y)
        fit = glm.fit(X, y, lam=30, fit_intercept=fit_intercept, **ours)
        assert_close(glm.predict(fit, X), peer.predict(X), 1e-5)


@pytest.mark.parametrize("shape", [(200, 4), (5003, 30), (60, 900)], ids=str)
@pytest.mark.slow
def test_l1_meets_its_conditions(shape, r):
    X = f32(r.normal(size=shape) + 3)
    y = r.poisson(np.exp(1 + (X[:, 0] - X[:, 1]) / 2))
    _, strong, weak = jaxml.experiment.l1_grid(glm, X, y, n=3, ratio=0.1)
    for l1 in (strong, weak):
        fit = glm.fit(X, y, l1=l1)
        assert_optimal(X, y, fit.params, l1, mean=np.exp)
        # Of only four columns, the weak penalty's optimum keeps all.
        if l1 == strong or shape[1] > 4:
            assert 0 < np.count_nonzero(fit.params.coef) < shape[1]


@pytest.mark.parametrize("empty", [0, 2], ids=["the base level", "another level"])
def test_a_category_of_zeros_has_no_optimum(empty, r):
    level = np.arange(200) % 3
    X = np.c_[np.eye(3)[level][:, 1:], r.normal(size=(200, 2))]
    y = r.poisson(3, 200) * (level != empty)
    with pytest.warns(jaxml.ConvergenceWarning, match="no optimum exists"):
        fit = glm.fit(X, y)
    assert fit.status == Status.STALLED
    assert glm.predict(fit, X)[level == empty].max() < 1e-3
    assert glm.fit(X, y, lam=0.1).converged
    with pytest.warns(jaxml.ConvergenceWarning, match="no optimum exists"):
        glm.fit(X, 0 * y, lam=1)
    # Means that are merely tiny leave an optimum.
    assert glm.fit(X, r.poisson(np.exp(4 * X[:, 2]))).converged


def test_a_family_of_ones_own(r, tmp_path):
    X, Z = raw_table(r, 200, 4)
    y = Z[:, 0] + r.normal(size=200) > 0.5
    fit = glm.fit(X, y, family=PROBIT)
    theirs = sm.Probit(y, sm.add_constant(Z)).fit(disp=False, tol=1e-12)
    assert_close(glm.predict(fit, X), theirs.predict(), 1e-4)
    jaxml.save(tmp_path / "probit.npz", fit)
    assert jaxml.load(tmp_path / "probit.npz", like=fit).params.family == PROBIT
    with pytest.raises(ValueError, match="y is 2 in row 0: the family 'probit'"):
        glm.fit(X, y + 2 - y[0], family=PROBIT)


@pytest.mark.parametrize("name", ["rare counts", "tiny amounts", "claims"])
@pytest.mark.slow
@pytest.mark.sampled(3)
def test_gradients_and_derivatives_of_the_fit(name, x64, r):
    options, _, sample = FAMILIES[name]
    X, exposure = r.normal(size=(60, 3)), r.uniform(2, 9, 60)
    y = sample(r, exposure * np.exp(X[:, 0] / 2))
    fit = glm.fit(X, y, exposure=exposure, lam=9, **options)
    given = {"exposure": exposure, "lam": 2.0, "l1": 1.0}
    jaxml.assert_gradient(
        lambda params: glm.loss(params, X, y, **given),
        fit.params,
        lambda params: glm.gradient(params, X, y, **given),
    )

    def first_coef(at):
        return glm.fit(X, y, **at, **options).params.coef[0]

    jaxml.assert_gradient(first_coef, given)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y": [1, -1, 2]}, "y is -1 in row 1: Poisson needs targets of at least 0"),
        ({"family": "gamma"}, "y is 0 in row 0: Gamma needs targets above 0"),
        ({"family": "normal"}, "family must be"),
        ({"family": "tweedie"}, "needs a power of at least 1"),
        ({"family": "tweedie", "power": 0.5}, "needs a power of at least 1"),
        ({"power": 1.5}, "power belongs to"),
        ({"exposure": [1, 0, 1]}, "exposure is 0 in row 1"),
        ({"exposure": [1, 1]}, r"exposure has shape \(2,\)"),
        ({"y": np.ones((3, 2))}, r"y must have shape \(3,\)"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        glm.fit([[0], [1], [2]], **{"y": [0, 1, 2]} | options)


def test_a_sweep_takes_exposure_as_rates_and_weights(r):
    X, exposure = f32(r.normal(size=(200, 4))), r.uniform(0.2, 3, 200)
    y = r.poisson(exposure * np.exp(X[:, 0] / 2))
    with pytest.raises(ValueError, match="Fit y / exposure with weights"):
        jaxml.sweep(glm, X, y, grid={"lam": [1]}, options={"exposure": exposure})
    found = jaxml.sweep(glm, X, y / exposure, weights=exposure, grid={"lam": [5.0, 5000.0]})
    assert_close(found.fit.params, glm.fit(X, y, exposure=exposure, lam=5).params, 1e-4)
    with pytest.raises(ValueError, match="y is -1 in row 0"):
        glm.loss(found.fit, X, jnp.full(200, -1))


def test_own_family_with_tiny_targets(r):
    normal = glm.Family("normal", lambda m: m, lambda s: s, lambda s, y: (s - y) ** 2 / 2)
    X = r.normal(size=(100, 3))
    y = 1e-8 * (X @ [1, 2, 3] + r.normal(size=100))
    exact = sm.OLS(y, sm.add_constant(X)).fit().params[1:]
    assert_close(glm.fit(X, y, family=normal).params.coef, exact, 1e-5)


def test_own_family_that_is_undefined_at_a_score_of_zero(r):
    inverse = glm.Family(
        "inverse", lambda m: 1 / m, lambda s: 1 / s, lambda s, y: y * s - jnp.log(s)
    )
    X = r.uniform(-1, 1, (100, 2))
    y = r.gamma(5, 1 / (5 * (4 + X[:, 0])))
    fit = glm.fit(X, y, family=inverse, weights=np.arange(100) > 0)
    with pytest.warns(UserWarning, match="link"):
        peer = sm.GLM(y[1:], sm.add_constant(X[1:]), sm.families.Gamma()).fit()
    assert_close(np.r_[fit.params.intercept, fit.params.coef], peer.params, 1e-5)


def test_the_loss_cannot_choose_a_power():
    given = {"grid": {"power": [1.2, 1.8]}, "options": {"family": "tweedie"}, "cv": 9}
    with pytest.warns(UserWarning, match="loss of its own"), pytest.raises(ValueError, match="cv"):
        jaxml.sweep(glm, [[0], [1]], [1, 2], **given)
