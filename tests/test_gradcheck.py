import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxml import assert_gradient, check_gradient

X = np.array([0.3, -1.2, 2.0])


def outcome(report):
    return report.verdict, report.culprit, report.slip


def sines(x):
    return np.sin(np.asarray(x)).sum()


def cubes(x):
    return jnp.sum(x**3)


def test_square_at_100_passes_in_float32():
    report = check_gradient(lambda x: x * x, jnp.float32(100), lambda x: 2 * x)
    assert report
    assert report.dtype == "float64"
    assert report.values == pytest.approx(
        dict.fromkeys(["gradient", "reverse", "forward", "differences"], 200), rel=1e-9
    )


def test_a_tiny_gradient_of_the_wrong_sign_fails():
    report = check_gradient(lambda x: 1e-4 * jnp.sum(x), jnp.ones(3), np.full(3, -1e-4))
    assert outcome(report) == ("fail", "gradient", "sign")
    assert not report


def test_nan_never_passes():
    nan = np.full(3, np.nan)
    assert outcome(check_gradient(sines, X, nan)) == ("fail", "gradient", "non-finite")
    assert outcome(check_gradient(sines, nan, np.cos)) == ("fail", "function", "non-finite")
    report = check_gradient(lambda x: jnp.where(x > 0, jnp.sqrt(x), 0).sum(), jnp.asarray(X))
    assert outcome(report) == ("fail", "autodiff", "non-finite")
    assert report.index == (1,)


@pytest.mark.parametrize("height", [1e-6, 1, 1e6])
@pytest.mark.parametrize("width", [1e-6, 1, 1e6])
def test_no_scale_needs_a_tolerance(dtype, height, width):
    def check(factor):
        return check_gradient(
            lambda x: height * sines(x / width),
            (width * X).astype(dtype),
            lambda x: factor * height / width * np.cos(x / width),
        )

    assert check(1).verdict == "pass"
    assert check(1.001).verdict == "fail"


def test_any_pytree_with_the_worst_entry_named(r):
    class Layer(NamedTuple):
        W: np.ndarray
        b: float

    params = {"layers": [Layer(jnp.asarray(r.normal(size=(2, 3))), 0.5)], "n": 3, "no": None}

    def f(p):
        return jnp.sum(p["layers"][0].W ** 2) * p["n"] + p["layers"][0].b

    def gradient(p, error=0):
        return p | {"layers": [Layer((6 * p["layers"][0].W).at[1, 2].add(error), 1.0)]}

    assert "held fixed" in check_gradient(f, params, gradient).notes[0]
    report = check_gradient(f, params, lambda p: gradient(p, 0.01))
    assert outcome(report) == ("fail", "gradient", "entry")
    assert (report.path, report.index) == ("['layers'][0].W", (1, 2))
    assert "params['layers'][0].W[1, 2]" in str(report)


@pytest.mark.parametrize(
    ("spoil", "slip", "factor"),
    [
        (lambda W, b: (W, b), None, None),
        (lambda W, b: (-W, -b), "sign", -1),
        (lambda W, b: (40 * W, 40 * b), "factor", 40),
        (lambda W, b: (W, b / 2), "factor", 0.5),
        (lambda W, b: (W, 0 * b), "factor", 0),
        (lambda W, b: (W, b + 1), "leaf", None),
        (lambda W, b: (W.T, b), "transposed", None),
        (lambda W, b: (W.T.reshape(W.shape), b), "transposed", None),
    ],
)
@pytest.mark.parametrize("shape", [(3, 3), (2, 4)])
@pytest.mark.parametrize("max_entries", [512, 0])
def test_usual_slips_are_recognised(r, spoil, slip, factor, shape, max_entries):
    report = check_gradient(
        lambda p: sines(p[0]) + sines(p[1]),
        (r.normal(size=shape), X),
        lambda p: spoil(np.cos(p[0]), np.cos(p[1])),
        max_entries=max_entries,
    )
    assert (report.verdict, report.slip) == ("fail" if slip else "pass", slip)
    assert report.factor == pytest.approx(factor)


def sine_with_vjp(slope):
    sine = jax.custom_vjp(lambda x: jnp.sin(x))
    sine.defvjp(lambda x: (jnp.sin(x), x), lambda x, seed: (seed * slope(x),))
    return lambda x: sine(x).sum()


def sine_with_jvp(slope):
    sine = jax.custom_jvp(lambda x: jnp.sin(x))
    sine.defjvps(lambda tangent, _, x: tangent * slope(x))
    return lambda x: sine(x).sum()


@pytest.mark.parametrize("with_rule", [sine_with_vjp, sine_with_jvp])
def test_custom_rules_are_checked(with_rule):
    x = jnp.asarray(X)
    right = check_gradient(with_rule(jnp.cos), x)
    assert right
    assert ("forward mode autodiff is skipped" in str(right)) == (with_rule is sine_with_vjp)
    wrong = with_rule(lambda x: -jnp.cos(x))
    assert outcome(check_gradient(wrong, x)) == ("fail", "autodiff", "sign")
    assert check_gradient(wrong, x, jnp.cos).culprit == "autodiff"


def test_a_mistake_shared_with_autodiff_is_found_by_differences():
    report = check_gradient(lambda x: x @ jax.lax.stop_gradient(x), jnp.asarray(X), lambda x: x)
    assert outcome(report) == ("fail", "differences", "factor")


def test_a_while_loop_is_checked_in_forward_mode():
    def f(x):
        return jax.lax.while_loop(lambda y: y < 10, lambda y: y * x, x)

    report = check_gradient(f, jnp.float32(1.7))
    assert report
    assert set(report.values) == {"forward", "differences"}


def test_python_functions_that_branch_raise_or_write_to_their_argument():
    assert check_gradient(math.log, 1e-3, lambda x: 1 / x)
    assert check_gradient(lambda x: x**2 if x > 0 else -x, 2.0)

    def in_place(x):
        x *= x
        return np.asarray(x).sum()

    x = X.copy()
    assert check_gradient(in_place, x, 2 * X)
    np.testing.assert_array_equal(x, X)


def test_a_float32_carry_is_checked_in_float64():
    def f(x):
        return jax.lax.scan(lambda total, v: (total + jnp.sin(v), None), jnp.float32(0), x)[0]

    report = check_gradient(f, jnp.asarray(X), jnp.cos)
    assert (report.verdict, report.dtype) == ("pass", "float64")
    assert check_gradient(f, jnp.asarray(X), lambda x: 1.0001 * jnp.cos(x)).verdict == "fail"


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.sin(np.asarray(x, np.float32)).sum(),
        lambda x: float(np.sin(np.asarray(x, np.float32)).sum()),
        lambda x: sines(np.asarray(x, np.float32).astype(float)),
    ],
    ids=["returned", "widened last", "widened first"],
)
def test_float32_inside_the_function_is_no_bug(f, r):
    for x in r.normal(size=(10, 3)):
        assert_gradient(f, x, np.cos)
        assert check_gradient(f, x, lambda x: 1.05 * np.cos(x)).verdict == "fail"


def test_a_function_that_draws_from_a_key_passes():
    def noise():
        return jax.random.normal(jax.random.key(0), (3,))

    assert_gradient(lambda x: jnp.sin(x) @ noise(), jnp.asarray(X), jnp.cos(X) * noise())


def test_the_callers_precision_is_untouched(dtype):
    before = jax.config.jax_enable_x64
    assert check_gradient(cubes, jnp.asarray(X, dtype)).dtype == "float64"
    with pytest.raises(ZeroDivisionError):
        check_gradient(lambda x: 1 / 0, X)
    assert jax.config.jax_enable_x64 == before
    assert jnp.ones(1).dtype == dtype


@pytest.mark.parametrize("slope", [0.0, 0.5, 1.0])
@pytest.mark.parametrize("corner", [0.0, 3.0])
def test_a_kink_is_inconclusive_for_any_subgradient(slope, corner):
    report = check_gradient(lambda x: np.maximum(np.asarray(x), corner), corner, slope)
    assert report.verdict == "inconclusive"
    assert "kink" in report.reason
    assert not report


def test_a_kink_hides_no_bug_elsewhere_and_a_nearby_one_does_no_harm():
    def f(x):
        return np.abs(np.asarray(x) - 1).sum()

    assert check_gradient(f, np.array([1.0, 2.0]), np.array([0.0, -1.0])).verdict == "fail"
    assert_gradient(f, np.array([1 + 1e-5, 2.0]), np.ones(2))


def test_a_jump_or_the_edge_of_the_domain_is_inconclusive():
    assert check_gradient(np.floor, 1.0, 0.0).verdict == "inconclusive"
    assert check_gradient(lambda x: math.sqrt(x) ** 4, 0.0, 0.0).verdict == "inconclusive"


@pytest.mark.parametrize(("noise", "verdict"), [(1e-10, "pass"), (0.3, "inconclusive")])
def test_noise_never_fails_a_correct_gradient(r, noise, verdict):
    for _ in range(20):
        report = check_gradient(lambda x: sines(x) + noise * r.normal(), X, np.cos)
        assert report.verdict == verdict
        assert "different value on each call" in str(report)


def test_stationary_points(dtype, r):
    A, b = r.normal(size=(20, 3)).astype(dtype), r.normal(size=20).astype(dtype)
    best = np.linalg.lstsq(A, b)[0]

    def f(x):
        return np.sum((A @ np.asarray(x) - b) ** 2) / 2

    assert_gradient(f, best, lambda x: A.T @ (A @ x - b))
    assert_gradient(f, best, A.T @ (A @ best - b))
    assert check_gradient(f, best, lambda x: A.T @ (A @ x - b) + 1e-3).verdict == "fail"
    for power in (0, 2, 3, 4):
        assert_gradient(lambda x, n=power: np.sum(np.asarray(x) ** n), 0 * best, 0 * best)


@pytest.mark.slow
def test_one_wrong_entry_in_a_million_is_located(r):
    x = r.normal(size=(1000, 1000)).astype(np.float32)
    calls = []

    def f(x):
        calls.append(None)
        return np.vdot(x, x) / 2

    report = check_gradient(f, x, lambda x: x)
    assert (report.verdict, report.method) == ("pass", "directions")
    assert len(calls) < 300
    wrong = x.copy()
    wrong[123, 456] += 1
    report = check_gradient(f, x, wrong)
    assert (report.verdict, report.index) == ("fail", (123, 456))


@pytest.mark.parametrize("max_entries", [512, 0])
@pytest.mark.slow
def test_vector_results(r, max_entries):
    A, x = r.normal(size=(6, 6)).astype(np.float32), jnp.asarray(r.normal(size=6))

    def check(jacobian):
        return check_gradient(lambda x: A @ jnp.sin(x), x, jacobian, max_entries=max_entries)

    report = check(lambda x: A * jnp.cos(x))
    assert report
    assert {"forward", "reverse"} < set(report.values)
    report = check(lambda x: (A * jnp.cos(x)).at[4, 1].add(0.1))
    assert (report.verdict, report.index) == ("fail", (1,))
    assert report.output == ("f[4]" if max_entries else "a random mix of f")


def test_pytree_results():
    def f(p):
        return {"a": p["x"] * p["y"], "b": jnp.sum(p["x"] ** 2)}

    assert_gradient(f, {"x": jnp.asarray(X), "y": jnp.float32(2)}, jax.jacobian(f))


def test_second_derivatives():
    x = jnp.asarray(X)
    report = check_gradient(cubes, x, hessian=lambda x: jnp.diag(6 * x))
    assert (report.verdict, report.order) == ("pass", 2)
    report = check_gradient(sines, X, np.cos, hessian=lambda x: np.diag(np.sin(x)))
    assert (*outcome(report), report.order) == ("fail", "gradient", "sign", 2)


def test_a_rule_that_is_right_only_to_first_order():
    f = sine_with_jvp(lambda x: jax.lax.stop_gradient(jnp.cos(x)))
    report = check_gradient(f, jnp.asarray(X), order=2)
    assert (report.verdict, report.culprit, report.order) == ("fail", "autodiff", 2)


def test_assert_gradient_raises_the_report_unless_it_passes():
    assert_gradient(sines, X, np.cos)
    with pytest.raises(AssertionError, match="1/3 were missing"):
        assert_gradient(sines, X, 3 * np.cos(X))
    with pytest.raises(AssertionError, match="inconclusive"):
        assert_gradient(lambda x: np.abs(np.asarray(x)), 0.0, 0.0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: check_gradient(1.0, X), "f must be a function"),
        (lambda: check_gradient(cubes, 3), "no floating-point"),
        (lambda: check_gradient(cubes, X, require="backward"), "require must be"),
        (lambda: check_gradient(cubes, X, require=True), "require must be"),
        (lambda: check_gradient(lambda x: None, X), "result of f"),
        (lambda: check_gradient(sines, X), "Pass its gradient"),
        (lambda: check_gradient(sines, X, np.ones(2)), r"shape \(2,\), not of shape \(3,\)"),
        (lambda: check_gradient(sines, X, lambda x: None), "None"),
        (lambda: check_gradient(sines, X, X * 1j), "real numbers"),
        (lambda: check_gradient(sines, X, {"x": X}), "real numbers, not dict"),
        (lambda: check_gradient(lambda p: sines(p["x"]), {"x": X}, {"y": X}), "structure"),
        (lambda: check_gradient(cubes, X, order=3), "order"),
        (lambda: check_gradient(cubes, X, max_entries=-1), "max_entries"),
        (lambda: check_gradient(np.sin, X, hessian=np.eye(3)), "one number"),
        (lambda: check_gradient(sines, X, np.cos(X), order=2), "gradient as a function"),
        (lambda: jax.jit(lambda x: check_gradient(cubes, x))(X), "outside jit"),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises(ValueError, match=message):
        call()
