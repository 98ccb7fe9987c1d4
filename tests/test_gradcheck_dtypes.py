"""The checker with x64 off, with few digits, and with complex numbers."""

import gc

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from bench.gradcheck.reported import with_backward
from jaxml import assert_gradient, check_gradient, numerical_gradient

X = np.float32([0.5, -1, 2])
Z = np.complex64([0.5 + 1j, -1 + 0.3j])
slow = pytest.mark.slow


def least_squares(r):
    """A loss that reads float64 and int64 NumPy data."""
    A = r.normal(size=(6, 3))
    y = r.normal(size=6)
    index = np.array([0, 2, 2])
    return lambda w: jnp.mean((A @ w - y) ** 2) + w[index].sum()


@pytest.mark.parametrize(
    ("wrap", "traced_before"),
    [
        (lambda f: f, False),
        (jax.jit, True),
        pytest.param(lambda f: f, True, marks=slow),
        pytest.param(jax.jit, False, marks=slow),
    ],
)
def test_numpy_data_is_checked_in_float64_and_no_trace_is_left(r, wrap, traced_before):
    f = wrap(least_squares(r))
    gradient = jax.jit(jax.grad(f))
    if traced_before:
        gradient(X)
    report = check_gradient(f, X, gradient)
    assert (report.verdict, report.dtype) == ("pass", "float64")
    afterwards = jax.jit(jax.grad(lambda w: f(w)))(X)
    np.testing.assert_allclose(afterwards, numerical_gradient(f, X).value, 1e-5)


@slow
@pytest.mark.parametrize("jitted", [False, True])
def test_a_function_that_cannot_be_traced_is_left_working(r, jitted):
    loss = jax.jit(least_squares(r)) if jitted else least_squares(r)
    assert_gradient(lambda w: float(loss(w)), np.float64(X), lambda w: np.array(jax.grad(loss)(w)))
    assert jax.jit(jax.grad(lambda w: loss(w)))(X).dtype == np.float32


@slow
def test_a_checked_function_still_reads_its_data_in_float64(r):
    a = r.normal(size=3)
    f = with_backward(lambda w: jnp.dot(a, w), lambda w, g: g * a)
    gc.disable()  # A chance collection would hide a trace that was left alive.
    try:
        assert_gradient(f, X)
        with jax.enable_x64():
            np.testing.assert_array_equal(jax.jit(jax.grad(f))(np.float64(X)), a)
    finally:
        gc.enable()


@slow
def test_numpy_code_is_not_judged_by_what_jax_would_make_of_its_data():
    times = 1.7e9 + np.arange(60.0)

    def f(w):
        return ((times * w[0] - times[0] * w[0] - w[1]) ** 2).mean()

    def gradient(w):
        residual = (times - times[0]) * w[0] - w[1]
        return np.array([2 * residual @ (times - times[0]) / 60, -2 * residual.mean()])

    assert check_gradient(f, np.array([1.5, 0.5]), gradient).verdict != "fail"
    assert check_gradient(f, np.array([1.5, 0.5]), lambda w: -gradient(w)).culprit == "gradient"


def test_stop_gradient_in_a_function_of_numpy_arrays_still_fails():
    report = check_gradient(lambda x: x @ jax.lax.stop_gradient(x), np.float64(X), lambda x: 2 * x)
    assert (report.verdict, report.culprit) == ("fail", "autodiff")


@pytest.mark.parametrize(
    "draw",
    [
        lambda key: jax.random.gamma(key, 2.0, (3,)),
        pytest.param(lambda key: jax.random.beta(key, 2.0, 3.0, (3,)), marks=slow),
        pytest.param(lambda key: jax.random.t(key, 4.0, (3,)), marks=slow),
        pytest.param(lambda key: jax.random.dirichlet(key, jnp.ones(3)), marks=slow),
        pytest.param(lambda key: jax.random.poisson(key, 30.0, (3,)), marks=slow),
        pytest.param(lambda key: jax.random.truncated_normal(key, -1, 2, (3,)), marks=slow),
    ],
    ids=["gamma", "beta", "t", "dirichlet", "poisson", "truncated"],
)
def test_the_float64_form_draws_the_same_random_numbers(draw):
    def f(w):
        return jnp.sum(w * draw(jax.random.key(0)))

    np.testing.assert_allclose(numerical_gradient(f, X).value, draw(jax.random.key(0)), 1e-5)


@slow
@pytest.mark.parametrize(
    ("backward", "verdict"),
    [
        (lambda x, g: jnp.cos(x) * g.astype(jnp.float16).astype(g.dtype), "fail"),
        (lambda x, g: jnp.cos(x) * g.astype(jnp.bfloat16).astype(g.dtype), "pass"),
        (lambda x, g: jnp.cos(x).astype(jnp.float16).astype(g.dtype) * g, "pass"),
    ],
    ids=["float16 cotangent", "bfloat16 cotangent", "float16 residual"],
)
def test_a_rule_may_drop_digits_but_not_range(backward, verdict):
    report = check_gradient(with_backward(jnp.sin, backward), X)
    assert report.verdict == verdict, report


@slow
def test_a_finite_mask_that_swallows_every_step_is_named():
    keep = np.array([True, False, True])
    lowest = np.finfo(np.float32).min
    report = check_gradient(lambda w: jax.nn.log_softmax(jnp.where(keep, w, lowest)), X)
    assert (report.verdict, report.output) == ("inconclusive", "f[1]")
    assert "mask with an infinity" in report.reason


def saturating(z):
    return -jnp.log(1 - jax.nn.sigmoid(z) + 1e-12)


def test_a_gradient_that_float32_loses_fails_and_both_values_are_shown():
    report = check_gradient(saturating, jnp.float32(18))
    assert (report.verdict, report.slip, report.native_dtype) == ("fail", "precision", "float32")
    assert "float32" in report.reason
    assert report.native_values["reverse"] == 0
    assert report.values["reverse"] == pytest.approx(1, rel=1e-3)
    assert " 0 in float32" in str(report)


@slow
def test_the_same_gradient_passes_in_float64(x64):
    assert_gradient(saturating, jnp.float64(18))


@slow
def test_one_lost_entry_is_found_among_many(r):
    z = jnp.asarray(r.normal(size=2000)).at[77].set(18)
    report = check_gradient(lambda z: saturating(z).mean(), z)
    assert (report.verdict, report.index) == ("fail", (77,))


@slow
@pytest.mark.parametrize(("height", "verdict"), [(1e5, "fail"), (1e9, "inconclusive")])
def test_a_lost_entry_does_not_pass_beside_a_steep_one(height, verdict):
    report = check_gradient(lambda z: saturating(z[0]) + height * z[1] ** 2, np.float32([18, 1]))
    assert (report.verdict, report.index) == (verdict, (0,))


@slow
def test_a_gradient_that_underflows_in_float16_fails():
    report = check_gradient(lambda x: 1e-9 * jnp.sum(x.astype(jnp.float16).astype(x.dtype) ** 2), X)
    assert (report.verdict, report.native_dtype) == ("fail", "float16")


@pytest.mark.parametrize("margin", [40, *(pytest.param(m, marks=slow) for m in (12, 17, 30, 200))])
def test_a_saturated_output_is_no_bug(margin):
    report = check_gradient(lambda z: -jax.nn.log_softmax(z)[0], np.float32([margin, 0, -1]))
    assert report.verdict != "fail", report


@pytest.mark.parametrize("margin", [25.0, 35.0, 60.0])
def test_a_saturated_gradient_of_a_careful_loss_is_no_bug(margin):
    def loss(w):
        return np.logaddexp(0, -np.sum(np.asarray(w)))

    def gradient(w):
        return np.full(3, 1 / (1 + np.exp(-w.sum())) - 1)

    assert check_gradient(loss, np.full(3, margin / 3), gradient).verdict != "fail"


def test_a_tiny_function_is_not_taken_for_a_saturated_one():
    report = check_gradient(lambda x: 1e-20 * np.sin(np.asarray(x)), 0.5, -1e-20 * np.cos(0.5))
    assert report.slip == "sign"


@pytest.mark.parametrize("narrow", [jnp.bfloat16, np.float16])
def test_a_cast_to_few_digits_inside_numpy_code_is_no_bug(r, narrow):
    for A, w in zip(r.normal(size=(20, 20, 3)), r.normal(size=(20, 3)), strict=True):

        def f(w, A=A):
            return np.sum((A @ np.asarray(w)).astype(narrow).astype(float) ** 2)

        assert check_gradient(f, w, 2 * A.T @ A @ w).verdict != "fail"
        assert not check_gradient(f, w, -2 * A.T @ A @ w)


@slow
def test_a_cast_to_few_digits_behind_a_python_branch_is_no_bug(r):
    A = r.normal(size=(6, 3))

    def f(w):
        return jnp.sum((A @ w.astype(jnp.bfloat16)) ** 2) if w[0] > -9 else 0.0

    assert check_gradient(f, jnp.asarray(r.normal(size=3))).verdict != "fail"


def test_a_flat_function_with_a_slope_still_fails():
    assert check_gradient(np.floor, 0.5, 1e-6).verdict == "fail"


@pytest.mark.parametrize("narrow", [jnp.bfloat16, pytest.param(jnp.float16, marks=slow)])
def test_a_cast_to_few_digits_is_no_bug_and_hides_none(r, narrow):
    A = r.normal(size=(6, 3))

    def f(w):
        return jnp.sum(jnp.dot(A, jnp.asarray(w, narrow)) ** 2)

    w = np.float32(r.normal(size=3))
    assert_gradient(f, w)
    assert check_gradient(f, w, 2.5 * A.T @ A @ w).verdict == "fail"


def test_masked_infinite_results_are_left_out():
    mask = np.array([True, False, True])
    report = check_gradient(lambda z: jax.nn.log_softmax(z, where=mask), X)
    assert report
    assert "infinite are left out" in str(report)


def test_masked_results_hide_no_bug_and_overflow_is_no_mask():
    def f(x):
        return np.where(X > 0, np.asarray(x) ** 2, -np.inf)

    assert_gradient(f, X, np.diag(np.where(X > 0, 2 * X, np.nan)))
    assert check_gradient(f, X, np.diag(X)).verdict == "fail"
    assert check_gradient(jnp.exp, np.float32([1, 100])).culprit == "function"


def test_a_complex_gradient_is_in_jaxs_convention():
    def f(z):
        return np.sum(np.abs(np.asarray(z)) ** 2)

    assert_gradient(f, Z, lambda z: 2 * z.conj())
    report = check_gradient(f, Z, lambda z: 2 * z)
    assert (report.slip, report.index, report.part) == ("conjugate", (0,), "imaginary")
    assert check_gradient(np.sin, Z, np.diag(np.cos(Z)).conj()).slip == "conjugate"


@slow
@pytest.mark.parametrize(
    ("f", "params", "jacobian"),
    [
        (jnp.sin, Z, lambda f: jax.jacrev(f, holomorphic=True)),
        (lambda z: jnp.abs(z) * z.imag, Z, jax.jacrev),
        (lambda x: jnp.fft.fft(x**2), X, jax.jacfwd),
        (lambda p: jnp.abs(p["z"] * p["x"] + 1).sum(), {"x": X[:2], "z": Z}, jax.grad),
    ],
    ids=["holomorphic", "to real", "from real", "mixed"],
)
def test_complex_derivatives_match_jax(f, params, jacobian):
    assert_gradient(f, params, jacobian(f), order=2)
    found = jax.tree.leaves(numerical_gradient(f, params).value)
    for a, b in zip(found, jax.tree.leaves(jacobian(f)(params)), strict=True):
        np.testing.assert_allclose(a, b, atol=1e-5)


@slow
def test_a_complex_function_need_not_be_holomorphic_in_either_mode():
    def repeated(z):
        return jax.lax.while_loop(lambda y: jnp.abs(y[0]) < 3, lambda y: y * z.conj() * 2, z)

    assert_gradient(lambda z: z.conj() * jnp.exp(z), Z, order=2)
    assert_gradient(repeated, Z, order=2)


def test_the_numerical_gradient_is_shaped_like_params_and_its_error_bars_hold():
    def f(p):
        return np.sum(np.sin(p["W"])) * p["n"] + np.exp(p["b"])

    W = np.arange(6.0).reshape(2, 3)
    value, error = numerical_gradient(f, {"W": W, "b": 0.5, "n": 3})
    assert value["n"] is None
    assert value["b"].shape == ()
    assert np.all(np.abs(value["W"] - 3 * np.cos(W)) <= error["W"])
    assert abs(value["b"] - np.exp(0.5)) <= error["b"]
    assert error["W"].max() < 1e-8


def test_the_numerical_gradient_of_a_vector_is_its_jacobian(r):
    A = r.normal(size=(2, 3))
    np.testing.assert_allclose(numerical_gradient(lambda x: A @ np.asarray(x), X).value, A, 1e-9)


def test_the_numerical_gradient_owns_up_to_a_kink_and_to_an_edge():
    value, error = numerical_gradient(lambda x: np.abs(x[0]) + np.sqrt(x[1]), np.zeros(2))
    assert abs(value[0]) + 1 <= error[0]
    assert np.isnan(value[1])
    assert np.isinf(error[1])
