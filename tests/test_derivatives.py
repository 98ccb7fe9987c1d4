"""Derivatives of fits, against central differences in float64."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

import jaxml
from jaxml.models import glm, kmeans, knn, linear, logistic
from tests.cases import CASES, NAMED
from tests.truth import assert_close

pytestmark = pytest.mark.slow

STEP = 1e-5


def summary(fit):
    """A curved function of every parameter and of the loss."""
    flat = ravel_pytree(fit.params)[0]
    return jnp.sin(flat + jnp.arange(len(flat))).sum() + fit.loss


def along(inputs, direction, step):
    return jax.tree.map(lambda x, v: x + step * v, inputs, direction)


def check_to_second_order(function, inputs, r, linear_in=()):
    """Reverse mode for each input, then forward mode over it, from one compilation."""
    both = jax.jit(lambda x, v: jax.jvp(jax.value_and_grad(function), (x,), (v,)))
    for moving in inputs:
        direction = {n: r.normal(size=np.shape(x)) * (n == moving) for n, x in inputs.items()}
        (_, gradient), (slope, curvature) = both(inputs, direction)
        above, below = (both(along(inputs, direction, s), direction)[0] for s in (STEP, -STEP))
        difference = jax.tree.map(lambda a, b: (a - b) / (2 * STEP), above, below)
        assert_close(slope, difference[0], 1e-5)
        assert_close(np.vdot(gradient[moving], direction[moving]), difference[0], 1e-5)
        for name in inputs:
            # With no curvature, the difference is only the rounding of two equal gradients.
            is_flat = name == moving and name in linear_in
            scale = np.abs(gradient[name]).max() if is_flat else None
            assert_close(curvature[name], difference[1][name], 1e-5, scale=scale)


@pytest.mark.parametrize(
    "case", [x for x in CASES if x.name != "cbr" and not x.discrete], ids=lambda x: x.name
)
@pytest.mark.sampled(2)
def test_every_fit_matches_differences(case, x64, r):
    X, *rest = case.data(np.float64)
    inputs = {"X": X, "weights": r.uniform(0.5, 2, len(X))}
    if case.model is not kmeans:
        inputs["value"] = (
            r.uniform(1, 2, X.shape[1]) if case.model in (linear, logistic, glm, knn) else 3.0
        )
    if rest and rest[0].dtype.kind == "f":
        inputs["y"] = rest[0]
    if "n_categories" in case.options or "n_users" in case.options:
        del inputs["X"]

    def function(at):
        targets = [at.get("y", y) for y in rest]
        fit = case.fit(at.get("X", X), *targets, value=at.get("value"), weights=at["weights"])
        return summary(dataclasses.replace(fit, params=case.answer(fit)[0]))

    # Here the rows on the margins pin the planes down, so C and the weights only scale the costs.
    linear_in = ("weights", "value") if case.name == "svm-linear" else ()
    check_to_second_order(function, inputs, r, linear_in)


def test_minimum_norm_answer_follows_the_span_of_the_rows(x64, r):
    inputs = {"X": r.normal(size=(5, 9)), "y": r.normal(size=5)}
    check_to_second_order(lambda at: summary(linear.fit(**at)), inputs, r)


def test_dependent_columns_that_stay_dependent(x64, r):
    inputs = {"free": r.normal(size=(30, 2)), "mix": r.normal(size=(2, 4)), "w": 1 + r.random(30)}
    y = r.normal(size=30)
    check_to_second_order(
        lambda at: summary(linear.fit(at["free"] @ at["mix"], y, weights=at["w"])), inputs, r
    )


def test_repeated_eigenvalues_under_vmap_in_reverse_over_reverse():
    X, y = np.float32(np.r_[np.eye(3), -np.eye(3)]), np.float32([1, 2, 3, -1, -2, -3])
    lams = jnp.linspace(0.5, 5, 10)
    bend = jax.vmap(jax.grad(jax.grad(lambda lam: linear.fit(X, y, lam=lam).params.coef[2])))
    assert_close(bend(lams), 12 / (2 + lams) ** 3, 1e-5)


@pytest.mark.parametrize(
    "case", [NAMED["linear"], NAMED["softmax-lbfgs"]], ids=lambda case: case.name
)
def test_float32_slope_at_a_zero_weight_and_with_a_scalar_lam(case):
    data = case.data()
    weights = np.ones(len(data[0]))
    weights[0] = 0

    def function(lam, weights, data):
        return summary(case.fit(*data, value=lam, weights=weights))

    by_lam, by_weight = jax.grad(function, (0, 1))(2.0, np.float32(weights), data)
    with jax.enable_x64():
        exact = [np.float64(x) for x in data]
        here = function(2.0, weights, exact)
        assert_close(by_lam, (function(2 + STEP, weights, exact) - here) / STEP, 1e-3)
        weights[0] = STEP
        assert_close(by_weight[0], (function(2.0, weights, exact) - here) / STEP, 1e-3)


@pytest.mark.parametrize("name", ["linear", "logistic", "kmeans-cosine"])
def test_a_failed_lane_has_a_nan_derivative_and_spoils_no_other(name):
    case = NAMED[name]
    X, *rest = case.data()
    weights = np.ones((3, len(X)), np.float32)
    weights[1, 0], weights[2] = np.nan, 0

    def losses(X, weights):
        return jax.vmap(lambda w: case.fit(X, *rest, weights=w).loss)(weights)

    by_X, by_weights = jax.jacrev(losses, (0, 1))(X, weights)
    assert_close(by_X[0], jax.grad(lambda X: case.fit(X, *rest).loss)(X), 1e-4)
    assert np.isfinite(by_weights[0]).all()
    assert np.isnan(by_weights[1, 1]).all()
    assert np.isnan(by_weights[2, 2]).all()


def test_a_fit_that_stopped_short_has_nan_derivatives_and_warns_under_grad():
    X, y = NAMED["logistic"].data()

    def function(lam):
        return logistic.fit(X, y, lam=lam, max_iter=1).params.coef[0]

    with pytest.warns(jaxml.ConvergenceWarning, match="MAX_ITER"):
        assert np.isnan(jax.grad(function)(1.0))
    with pytest.warns(jaxml.ConvergenceWarning, match="MAX_ITER"):
        assert np.isnan(jax.jvp(function, (1.0,), (1.0,))[1])
    with pytest.raises(ValueError, match="lam is -1"):
        jax.grad(function)(-1.0)


def test_distances_have_a_gradient_at_zero():
    points = jnp.array([[0.0, 0], [3, 4]])
    gradient = jax.grad(lambda x: kmeans.transform(kmeans.Params(x), x).sum())(points)
    assert_close(gradient, [[-1.2, -1.6], [1.2, 1.6]], 1e-6)
