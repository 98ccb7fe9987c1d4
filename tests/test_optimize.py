"""minimize, and the models fitted through it."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.optimize
import scipy.special

from jaxml import ConvergenceWarning, Status
from jaxml.models import linear, logistic
from jaxml.optimize import minimize, ravel_pytree
from tests.truth import assert_close, f32, lane, ridge

SEARCHES = ["lbfgs", "bfgs", "cg", "gd"]
TOL = {np.float32: 2e-4, np.float64: 1e-7}


def rosenbrock(p):
    return 100 * (p["y"] - p["x"] ** 2) ** 2 + (1 - p["x"]) ** 2


def bowl(x, A, b):
    return x @ A @ x / 2 - b @ x


@pytest.fixture
def system(r):
    """Eigenvalues from 1 to 10, so that gradient descent is stable below a rate of 0.2."""
    basis = np.linalg.qr(r.normal(size=(6, 6)))[0]
    return basis * np.linspace(1, 10, 6) @ basis.T, r.normal(size=6)


@pytest.mark.parametrize("method", SEARCHES)
def test_every_search_follows_a_curved_valley_downhill(method, dtype):
    fit = minimize(rosenbrock, {"x": -1.2, "y": 1}, method=method, max_iter=2000, history=True)
    assert fit.converged
    # A step down the gradient is lost to rounding within the condition number, 2,500, of epsilons.
    reach = 5000 * np.finfo(dtype).eps * (method == "gd")
    assert_close(fit.params, {"x": 1.0, "y": 1.0}, max(TOL[dtype], reach))
    losses, trail = np.array(fit.info["history"]), fit.info["params_history"]
    assert losses.shape == (2001,)
    assert np.diff(losses).max() <= 0
    assert_close(lane(trail, 0), {"x": -1.2, "y": 1.0}, 1e-7)
    assert lane(trail, -1) == lane(trail, fit.n_iter) == fit.params
    assert_close(losses, jax.vmap(rosenbrock)(trail), 1e-6)


@pytest.mark.parametrize("method", SEARCHES)
def test_searches_work_at_any_scale_in_one_vmap(method, system):
    A, b = system
    heights, widths = np.meshgrid(*[np.array([1e-6, 1, 1e6])] * 2)

    def fit(height, width):
        return minimize(lambda x: height * bowl(x / width, A, b), jnp.zeros(6), method=method)

    fits = jax.jit(jax.vmap(fit))(heights.ravel(), widths.ravel())
    assert fits.converged.all()
    assert_close(fits.params / widths.reshape(9, 1), np.tile(np.linalg.solve(A, b), (9, 1)), 2e-4)


def test_a_fixed_rate_takes_the_textbook_steps(system, x64):
    (A, b), x = system, np.zeros(6)
    fit = minimize(bowl, x, args=system, method="gd", learning_rate=0.05, stop=None, max_iter=7)
    for _ in range(7):
        x = x - 0.05 * (A @ x - b)
    assert (fit.status, fit.n_iter) == (Status.COMPLETED, 7)
    assert_close((fit.params, fit.loss), (x, bowl(x, A, b)), 1e-14)


def test_an_optax_optimiser_takes_its_own_steps(system, x64):
    x, adam = jnp.zeros(6), optax.adam(0.1)
    options = {"args": system, "stop": None, "max_iter": 5}
    fits = [
        minimize(bowl, x, method=adam, **options),
        minimize(bowl, x, method=optax.adam, learning_rate=0.1, **options),
    ]
    state = adam.init(x)
    for _ in range(5):
        move, state = adam.update(jax.grad(bowl)(x, *system), state)
        x += move
    for fit in fits:
        assert_close(fit.params, x, 1e-12)


def test_a_learning_rate_sweep_is_one_vmap_and_large_rates_diverge(system):
    def fit(rate):
        return minimize(bowl, np.zeros(6), args=system, method="gd", learning_rate=rate)

    fits = jax.vmap(fit)(f32([1e-5, 0.05, 0.19, 0.21, 1e30, -1]))
    ends = ["MAX_ITER", "CONVERGED", "CONVERGED", "DIVERGED", "DIVERGED", "INVALID_INPUT"]
    assert [Status(code).name for code in fits.status.tolist()] == ends
    assert np.isnan(fits.params[3:]).all()
    assert_close(fits.params[1], np.linalg.solve(*system), 1e-4)
    with pytest.warns(ConvergenceWarning, match="DIVERGED.*lower any learning_rate"):
        fit(0.21)
    with pytest.raises(ValueError, match="learning_rate is -1"):
        fit(-1)


@pytest.mark.parametrize("stop", ["gradient", "loss", "relative-loss", "params", "relative-params"])
def test_each_rule_stops_at_the_first_step_that_meets_it(stop, system, x64):
    A, b = system[0], 30 * system[1]
    options = {"method": "gd", "learning_rate": 0.05, "max_iter": 400, "history": True}
    fit = minimize(bowl, np.ones(6), args=(A, b), stop=stop, tol=1e-3, **options)
    x, loss = np.array(fit.info["params_history"]), np.array(fit.info["history"])[:, None]
    series = loss if "loss" in stop else x
    size = np.abs(series).max(axis=1)
    error = np.abs(x @ A - b)[1:] if stop == "gradient" else np.abs(np.diff(series, axis=0))
    error = error.max(axis=1) / (np.maximum(size[1:], size[:-1]) if "relative" in stop else 1)
    assert fit.converged
    assert fit.n_iter == 1 + np.argmax(error <= 1e-3) > 5


def test_a_supplied_gradient_is_used_and_a_wrong_one_is_pointed_at(system):
    def frozen(x, A, b):
        return jax.lax.stop_gradient(bowl(x, A, b))

    def paired(x, A, b):
        return frozen(x, A, b), A @ x - b

    for f, gradient in ((frozen, lambda x, A, b: A @ x - b), (paired, True)):
        fit = minimize(f, np.zeros(6), args=system, gradient=gradient)
        assert_close(fit.params, np.linalg.solve(*system), 1e-4)
    with pytest.warns(ConvergenceWarning, match="STALLED.*check_gradient"):
        minimize(bowl, np.zeros(6), args=system, gradient=lambda x, A, b: b - A @ x)


def test_the_minimum_is_differentiable_to_second_order(system, x64):
    A, b = system

    def total(lam):
        return minimize(lambda x: bowl(x, A + lam * np.eye(6), b), jnp.zeros(6)).params.sum()

    inverse = np.linalg.inv(A + np.eye(6))
    assert_close(jax.grad(total)(1.0), -(inverse @ inverse @ b).sum(), 1e-7)
    assert_close(jax.hessian(total)(1.0), 2 * (inverse @ inverse @ inverse @ b).sum(), 1e-7)


def test_new_arguments_and_options_compile_nothing(system, compilations):
    minimize(bowl, np.zeros(6), args=system, tol=1e-3)
    with compilations() as seen:
        minimize(bowl, np.ones(6), args=(2 * system[0], system[1]), tol=1e-2, max_iter=99)
    assert seen == []


def test_a_step_out_of_the_domain_is_taken_back():
    def f(x):
        return x - 1e-3 * jnp.log(x)

    assert minimize(f, 50.0).params == pytest.approx(1e-3, rel=1e-4)
    with pytest.warns(ConvergenceWarning, match="not finite at the start"):
        assert np.isnan(minimize(f, -1.0).params)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "newton"}, "method must be"),
        ({"learning_rate": 0.1}, "chooses its own step"),
        ({"method": optax.adam}, "needs learning_rate"),
        ({"method": optax.adam(0.1), "learning_rate": 0.1}, "has its own learning rate"),
        ({"stop": "never"}, "stop must be one of"),
        ({"stop": None, "tol": 1}, "no use for tol"),
        ({"gradient": lambda x: x[:1]}, "the gradient has the shapes"),
        ({"f": jnp.sin}, "f must return one number"),
        ({"params": {}}, "holds no number"),
        ({"params": np.array([1, np.nan])}, "params is nan in entry 1"),
        ({"params": np.ones(10_001), "method": "bfgs"}, "at most 10,000 parameters"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        minimize(**{"f": jnp.linalg.norm, "params": np.ones(2), **options})


def test_parameters_unroll_and_roll_back():
    flat, roll = ravel_pytree(linear.Params(jnp.array([1.0, 2.0]), jnp.array(3.0)))
    assert flat.tolist() == [1, 2, 3]
    assert roll(2 * flat).intercept == 6


@pytest.mark.parametrize("method", [*SEARCHES, optax.adam], ids=[*SEARCHES, "adam"])
@pytest.mark.slow
def test_any_method_fits_linear_and_logistic(method, r):
    Z = r.normal(size=(80, 3))
    raw = callable(method)  # a learning rate is in the user's units, so it gets scaled columns
    X, y = f32(Z if raw else Z * [1e-2, 1, 1e3] + [0, 50, 1e3]), Z @ [1, -2, 3] + r.normal(size=80)
    options = {"lam": 0.01, "method": method, "learning_rate": 0.03 if raw else None}
    coef, intercept = ridge(X, y, 0.01)
    assert_close(linear.predict(linear.fit(X, y, **options).params, X), X @ coef + intercept, 1e-4)
    labels = y + 3 * r.normal(size=80) > 0
    found, own = logistic.fit(X, labels, **options), logistic.fit(X, labels, lam=0.01)
    assert_close(*(logistic.predict_proba(fit.params, X) for fit in (found, own)), 1e-4)


def test_a_descent_option_without_a_method_is_refused():
    for model in (linear, logistic):
        with pytest.raises(ValueError, match="learning_rate needs a method"):
            model.fit([[0], [1]], [0, 1], learning_rate=0.1)


def test_huber_matches_scipy_and_ignores_how_far_an_outlier_is(r, dtype):
    X = (r.normal(size=(100, 2)) * [1, 100] + [5, 0]).astype(dtype)
    y = (X @ [2, 0.03] + 1 + 0.3 * r.normal(size=100)).astype(dtype)
    y[:10] += 100
    design, precision = np.c_[X, np.ones(100)], {"xtol": 1e-15, "ftol": 1e-15, "gtol": 1e-15}
    truth = scipy.optimize.least_squares(
        lambda t: design @ t - y, np.zeros(3), lambda _: design, loss="huber", **precision
    ).x
    fit = linear.fit(X, y, huber=1)
    assert_close(fit.loss, scipy.special.huber(1, design @ truth - y).mean(), 1e-6)
    y[:10] += 1e6
    for each in (fit, linear.fit(X, y, huber=1)):
        assert each.converged
        assert_close(ravel_pytree(each.params)[0], truth, TOL[dtype])
    with pytest.raises(ValueError, match="huber is 0"):
        linear.fit(X, y, huber=0)


@pytest.mark.heavy
def test_one_nan_among_many_entries_of_the_gradient_never_converges():
    def gradient(x):
        return (2 * x).at[3].set(np.nan)

    with pytest.warns(ConvergenceWarning, match="DIVERGED"):
        minimize(lambda x: x @ x, np.zeros(10_000), gradient=gradient)


def test_a_second_call_sees_a_change_in_what_the_function_reads():
    config = {"centre": 1.0, "gain": 1.0}
    offset = np.zeros(2)

    @jax.custom_jvp
    def square(x):
        return x**2

    square.defjvps(lambda t, _, x: 2 * (x - config["gain"] + 1) * t)

    def f(x):
        return square(x - config["centre"] - offset).sum()

    assert_close(minimize(f, np.zeros(2)).params, np.ones(2), 1e-5)
    config["centre"] = 2.0
    offset[0] = 1
    assert_close(minimize(f, np.zeros(2)).params, np.array([3.0, 2.0]), 1e-5)
    config["gain"] = 0.0  # Only the rule changes, and its zero is now one short.
    descent = {"method": "gd", "learning_rate": 0.5, "stop": None, "max_iter": 1}
    assert_close(minimize(f, np.zeros(2), **descent).params, np.array([2.0, 1.0]), 1e-5)
    config["gain"] = 2.0
    assert_close(minimize(f, np.zeros(2), **descent).params, np.array([4.0, 3.0]), 1e-5)


def test_a_fit_can_be_the_start_and_equal_functions_share_a_program(system, compilations):
    def fit(start, gain):
        return minimize(lambda x, gain: gain * bowl(x, *system), start, args=(gain,))

    first = fit(np.zeros(6), 1.0)
    with compilations() as seen:
        again = fit(first, 2.0)
    assert seen == []
    assert again.n_iter < first.n_iter
    assert_close(again.params, np.linalg.solve(*system), 1e-4)
