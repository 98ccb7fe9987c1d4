"""minimize on functions that JAX cannot trace."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.optimize
from sklearn.linear_model import LogisticRegression

from jaxml import ConvergenceWarning, Status
from jaxml.optimize import minimize
from tests.truth import assert_close


def cost_function(theta, X, y, lam=0.0):
    """As a student writes it: columns throughout, and a cost of shape (1, 1)."""
    h = 1 / (1 + np.exp(-X @ theta))
    theta[0] = 0
    cost = (-y.T @ np.log(h) - (1 - y).T @ np.log(1 - h) + lam / 2 * theta.T @ theta) / len(y)
    return cost, (X.T @ (h - y) + lam * theta).ravel() / len(y)


def cost_alone(theta, *args):
    return cost_function(theta, *args)[0]


def gradient_alone(theta, *args):
    return cost_function(theta, *args)[1].tolist()


def rosenbrock(x):
    return scipy.optimize.rosen(np.asarray(x))


@pytest.fixture
def exams(r):
    scores = r.uniform(30, 100, (100, 2))
    admitted = scores.sum(axis=1) + 10 * r.logistic(size=100) > 125
    return np.c_[np.ones(100), scores], admitted[:, None].astype(int)


@pytest.mark.parametrize(
    ("f", "gradient"), [(cost_function, True), (cost_alone, gradient_alone), (cost_alone, None)]
)
def test_the_courses_cost_function_gives_scikit_learns_answer(f, gradient, exams):
    X, y = exams
    start = np.zeros((3, 1))
    fit = minimize(f, start, args=(X, y, 2), gradient=gradient)
    peer = LogisticRegression(C=1 / 2, solver="newton-cholesky", tol=1e-12).fit(X[:, 1:], y[:, 0])
    assert fit.converged
    assert (type(fit.params), fit.params.dtype) == (np.ndarray, np.float64)
    np.testing.assert_allclose(fit.params[:, 0], [*peer.intercept_, *peer.coef_[0]], rtol=1e-6)
    assert fit.loss == pytest.approx(cost_alone(fit.params.copy(), X, y, 2).item(), rel=1e-12)
    assert not start.any()


@pytest.mark.parametrize("method", ["lbfgs", "bfgs", "cg"])
def test_differences_follow_a_curved_valley_from_a_list(method):
    calls = []

    def f(x):
        value = rosenbrock(x)
        calls.append(x)
        return value

    fit = minimize(f, [-1.2, 1], method=method, max_iter=400, history=True)
    assert fit.converged
    assert_close(fit.params, np.ones(2), 1e-6)
    assert fit.info["n_evaluations"] == len(calls) < 8 * fit.n_iter
    path = fit.info["params_history"]
    assert path.shape == (401, 2)
    np.testing.assert_array_equal(path[[0, -1]], [[-1.2, 1], fit.params])
    assert_close(fit.info["history"], np.array([rosenbrock(x) for x in path]), 1e-12)


@pytest.mark.parametrize(("height", "width"), [(1, 1e-7), (1, 1e7), (1e12, 1), (1e-12, 1)])
def test_differences_find_their_own_step(height, width):
    def f(x):
        z = np.asarray(x) / width - [1, 2]
        return height * np.sum(np.exp(z) - z)

    fit = minimize(f, np.zeros(2))
    assert fit.converged
    assert_close(fit.params / width, np.array([1.0, 2.0]), 1e-6)


def test_differences_see_past_a_large_constant_and_stay_in_the_domain():
    lifted = minimize(lambda x: 1e12 + math.pow(x - 3, 2), 0.0)
    assert lifted.params == pytest.approx(3, abs=0.02)  # A double tells no nearer value apart.
    edge = minimize(lambda x: x - 1e-8 * np.log(x), 1.0)
    assert edge.params == pytest.approx(1e-8, rel=1e-4)


def test_a_near_perfect_fit_of_large_targets_converges_by_differences(r):
    X = np.c_[np.ones(50), r.normal(size=(50, 2))]
    y = X @ [340_000, 110_000, -6000] + r.normal(size=50)
    fit = minimize(lambda theta: np.mean(np.square(X @ theta - y)) / 2, np.zeros(3))
    assert fit.converged
    assert_close(fit.params, np.linalg.lstsq(X, y)[0], 1e-9)


def test_a_function_that_computes_in_float32_is_differenced_in_float32():
    def f(p):
        return float(jnp.cosh(p["a"] - 0.3) + jnp.cosh(p["b"] - jnp.array([1, 2])).sum())

    fit = minimize(f, {"a": 0, "b": np.zeros(2)})
    assert fit.converged
    assert fit.loss.dtype == np.float32
    assert_close(fit.params, {"a": 0.3, "b": np.array([1.0, 2.0])}, 2e-3)


def test_fixed_rates_take_the_textbook_steps_and_diverge():
    def f(x):
        return np.square(x).sum(), 2 * x

    descent = {"gradient": True, "method": "gd"}
    fit = minimize(f, np.ones(2), learning_rate=0.1, stop=None, max_iter=5, **descent)
    assert (fit.status, fit.n_iter) == (Status.COMPLETED, 5)
    assert_close(fit.params, np.full(2, 0.8**5), 1e-14)
    with pytest.warns(ConvergenceWarning, match="DIVERGED"):
        assert np.isnan(minimize(f, np.ones(2), learning_rate=1.1, **descent).params).all()


def test_the_users_arrays_and_functions_never_meet_x64(r):
    X = r.normal(size=(20, 2))
    y = X @ [1, 2]
    modes = set()

    @jax.jit
    def error(w):
        return jnp.mean((X @ w - y) ** 2)

    def f(w):
        modes.add(jax.config.jax_enable_x64)
        return np.square(X @ w - y).mean() + 0 * np.float64(error(w))

    assert_close(minimize(f, np.zeros(2)).params, np.array([1.0, 2.0]), 1e-7)
    assert modes == {False}
    assert jax.jit(jax.grad(error))(jnp.zeros(2)).dtype == np.float32


@pytest.mark.parametrize("kind", [ZeroDivisionError, KeyboardInterrupt])
def test_what_the_function_raises_midway_arrives_as_it_is(kind):
    def f(x):
        value = rosenbrock(x)
        if value < 1:
            raise kind("mine")
        return value

    with pytest.raises(kind, match="mine"):
        minimize(f, [-1.2, 1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"f": lambda x: (rosenbrock(x), x)}, "pass gradient=True"),
        ({"gradient": True}, r"must return \(value, gradient\)"),
        ({"f": lambda x: np.sin(x)}, r"one number, not an array of float64 with shape \(2,\)"),
        ({"f": lambda x: np.sin(x, out=x) is None or None}, "without a return statement"),
        ({"f": 3.0}, "f must be a function"),
        ({"f": lambda x: np.asarray(x) @ np.ones(3)}, "mismatch in its core dimension"),
        ({"gradient": lambda x: np.ones(3)}, "the gradient has the shapes"),
        ({"params": [1, np.nan]}, "params is nan in entry 1"),
        ({"tol": -1}, "tol is -1"),
        ({"method": optax.lbfgs()}, "its own line search"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        minimize(**{"f": rosenbrock, "params": np.zeros(2), **options})


def test_a_wrong_gradient_is_pointed_at():
    with pytest.warns(ConvergenceWarning, match="STALLED.*check_gradient"):
        minimize(rosenbrock, np.zeros(2), gradient=lambda x: -scipy.optimize.rosen_der(x))


def test_lanes_need_a_function_that_can_be_traced():
    with pytest.raises(jax.errors.TracerArrayConversionError, match="JAX can trace"):
        jax.vmap(lambda start: minimize(rosenbrock, start))(np.zeros((3, 2)))
