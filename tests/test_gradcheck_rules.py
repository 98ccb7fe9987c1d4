"""Custom rules: what they can get wrong while ``jax.grad`` looks right."""

import functools

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
import pytest
from jax.interpreters import ad, batching, mlir

from bench.gradcheck.reported import MINIATURES, with_backward, with_tangent
from jaxml import assert_gradient, check_gradient

X = np.float32([0.5, -1, 2])
slow = pytest.mark.slow


def outcome(report):
    return report.verdict, report.slip


def squares(x):
    return jnp.sum(x**2)


def on_host(function, x, **options):
    return jax.pure_callback(function, jax.ShapeDtypeStruct(x.shape, x.dtype), x, **options)


@pytest.mark.parametrize(
    "used",
    [
        pytest.param(lambda g: 1, id="ignored"),
        pytest.param(jnp.abs, id="sign dropped", marks=slow),
        pytest.param(lambda g: jnp.where(g == 0, 1, g), id="zero replaced", marks=slow),
        pytest.param(lambda g: g * g, id="squared", marks=slow),
        pytest.param(lambda g: jnp.clip(g, -1e3, 1e3), id="large clipped", marks=slow),
        pytest.param(lambda g: jnp.where(abs(g) < 1e-7, 0, g), id="tiny dropped", marks=slow),
    ],
)
def test_a_rule_must_be_linear_in_its_cotangent(used):
    report = check_gradient(with_backward(squares, lambda x, g: 2 * x * used(g)), X)
    assert outcome(report) == ("fail", "nonlinear")


def test_a_relu_rule_that_clips_negative_cotangents():
    relu = with_backward(lambda x: jnp.maximum(x, 0), lambda x, g: (x > 0) * jnp.maximum(g, 0))
    assert outcome(check_gradient(relu, X)) == ("fail", "nonlinear")


@slow
def test_a_rule_must_be_linear_in_its_tangent():
    f = with_tangent(jnp.sin, lambda x, t: jnp.cos(x) * jnp.abs(t))
    assert outcome(check_gradient(f, X)) == ("fail", "nonlinear")


@slow
@pytest.mark.parametrize("reduce", [jnp.sum, lambda y: y], ids=["scalar", "vector"])
def test_order_two_differentiates_with_respect_to_the_cotangent(reduce):
    def check(used):
        sine = with_backward(jnp.sin, lambda x, g: used(g) * jnp.cos(x))
        return check_gradient(lambda x: reduce(sine(x)), X, order=2)

    assert check(lambda g: g)
    report = check(jax.lax.stop_gradient)
    assert (report.verdict, report.order, report.argument) == ("fail", 2, "cotangent")


@slow
def test_order_two_differentiates_with_respect_to_the_tangent():
    f = with_tangent(jnp.sin, lambda x, t: jax.lax.stop_gradient(t) * jnp.cos(x))
    report = check_gradient(f, X, order=2)
    assert (report.verdict, report.argument) == ("fail", "tangent")


def test_order_two_is_not_fooled_by_a_gradient_that_is_right_only_at_a_minimum():
    def check(factor):
        return check_gradient(
            lambda x: np.sum(np.asarray(x) ** 2),
            np.zeros(2),
            lambda x: factor * x,
            hessian=factor * np.eye(2),
        )

    assert check(2)
    assert (check(1).verdict, check(1).order) == ("fail", 2)


def raising(error):
    def backward(x, g):
        raise error

    return backward


@pytest.mark.parametrize(
    "backward",
    [
        raising(KeyError("x")),
        raising(NotImplementedError("Differentiation rule not implemented")),
        lambda x, g: 2 * g * x[:2],
    ],
    ids=["KeyError", "NotImplementedError", "wrong shape"],
)
@pytest.mark.parametrize("gradient", [lambda x: 2 * x, None], ids=["beside a gradient", "alone"])
def test_a_rule_that_raises_fails(backward, gradient):
    report = check_gradient(with_backward(squares, backward), X, gradient)
    assert (*outcome(report), report.culprit) == ("fail", "raises", "autodiff")


def test_a_rule_that_raises_fails_behind_a_python_branch():
    ruled = with_tangent(squares, lambda x, t: [][0])
    report = check_gradient(lambda x: ruled(x) if x[0] > 0 else 0.0, X, lambda x: 2 * x)
    assert outcome(report) == ("fail", "raises")


@slow
def test_a_derivative_that_jax_lacks_is_skipped_beside_a_rule():
    def f(x):
        return jax.nn.relu(x).at[np.arange(3)].multiply(x).sum()

    report = check_gradient(f, X, lambda x: 2 * jax.nn.relu(x))
    assert report
    assert "autodiff is skipped" in str(report)


def test_the_value_from_a_backward_rules_forward_pass_must_be_right():
    f = jax.custom_vjp(squares)
    f.defvjp(lambda x: (1.001 * squares(x), x), lambda x, g: (2 * g * x,))
    assert outcome(check_gradient(f, X)) == ("fail", "value")


@slow
def test_the_value_from_a_tangent_rule_must_be_right():
    f = jax.custom_jvp(squares)
    f.defjvp(lambda xs, ts: (squares(xs[0]) + 1, 2 * xs[0] @ ts[0]))
    assert outcome(check_gradient(f, X)) == ("fail", "value")


@slow
def test_one_wrong_value_among_many_is_found():
    f = jax.custom_vjp(lambda x: 2 * x)
    f.defvjp(lambda x: ((2 * x).at[-1].multiply(0.99), None), lambda _, g: (2 * g,))
    assert outcome(check_gradient(f, jnp.ones(100_000))) == ("fail", "value")


def running_total(batching_rule):
    """A primitive for the cumulative sum along the last axis."""
    primitive = jax.extend.core.Primitive("running_total")
    total = functools.partial(jnp.cumsum, axis=-1)
    primitive.def_impl(total)
    primitive.def_abstract_eval(lambda x: x)
    mlir.register_lowering(primitive, mlir.lower_fun(total, multiple_results=False))
    ad.deflinear2(primitive, lambda g, _: [primitive.bind(g[..., ::-1])[..., ::-1]])
    batching.primitive_batchers[primitive] = lambda xs, axes: batching_rule(primitive, *xs, *axes)
    return lambda x: primitive.bind(jnp.asarray(x))


@slow
def test_a_batching_rule_that_takes_the_lanes_to_come_first():
    assert check_gradient(
        running_total(lambda p, x, axis: (p.bind(jnp.moveaxis(x, axis, 0)), 0)), X
    )
    report = check_gradient(running_total(lambda p, x, axis: (p.bind(x), axis)), X)
    assert outcome(report) == ("fail", "vmap")


@slow
@pytest.mark.parametrize("is_batched", [[True, True, False], [True, False, False]])
def test_a_batching_rule_that_is_wrong_when_some_arguments_are_shared(is_batched):
    product = jax.custom_batching.custom_vmap(lambda a, b, g: (g * b, g * a))

    @product.def_vmap
    def batched(size, flags, a, b, g):
        factor = 2 if flags == is_batched else 1
        slopes = tuple(jnp.broadcast_to(factor * g * x, (size, 3)) for x in (b, a))
        return slopes, (True, True)

    f = with_backward(lambda p: p[0] * p[1], lambda p, g: product(*p, g))
    assert outcome(check_gradient(f, (X, X + 2))) == ("fail", "vmap")


def test_a_rule_that_is_wrong_only_under_vmap():
    def check(double):
        def backward(x, g):
            return g * on_host(double, x, vmap_method="broadcast_all")

        return check_gradient(with_backward(squares, backward), X)

    assert check(lambda x: 2 * x)
    first_lane_only = check(lambda x: np.broadcast_to(2 * x.reshape(-1, 3)[0], x.shape))
    assert outcome(first_lane_only) == ("fail", "vmap")


@slow
def test_a_rule_that_raises_only_under_vmap():
    double = jax.custom_batching.custom_vmap(lambda x: 2 * x)
    double.def_vmap(lambda size, _, x: (2 * x @ jnp.eye(5), True))
    report = check_gradient(with_backward(squares, lambda x, g: g * double(x)), X)
    assert outcome(report) == ("fail", "vmap")


def test_a_buffer_that_is_never_zeroed():
    buffer = np.zeros(3)

    def accumulate(x):
        buffer[:] += 2 * x
        return buffer

    def overwrite(x):
        buffer[:] = 2 * x
        return buffer

    assert outcome(check_gradient(squares, X, accumulate)) == ("fail", "unrepeatable")
    assert_gradient(lambda x: np.sum(np.asarray(x) ** 2), X, overwrite)


def test_a_rule_that_keeps_state_fails_and_is_left_without_tracers():
    total = [0]

    def backward(x, g):
        total[0] += 2 * g * x
        return total[0]

    assert outcome(check_gradient(with_backward(squares, backward), X)) == ("fail", "unrepeatable")
    assert not isinstance(total[0], jax.core.Tracer)


def test_a_mode_can_be_required():
    f = with_backward(squares, lambda x, g: 2 * g * x)
    assert_gradient(f, X, require=["reverse", "vmap"])
    assert outcome(check_gradient(f, X, require="forward")) == ("fail", "missing")


@slow
def test_vmap_is_skipped_where_it_does_not_exist_unless_it_is_required():
    f = with_backward(squares, lambda x, g: g * on_host(lambda x: 2 * x, x))
    report = check_gradient(f, X)
    assert report
    assert "vmap of reverse-mode autodiff is skipped" in str(report)
    assert outcome(check_gradient(f, X, require="vmap")) == ("fail", "missing")


@slow
@pytest.mark.parametrize("miniature", MINIATURES, ids=lambda each: each.build.__name__)
@pytest.mark.sampled(4)
def test_reported_bugs_fail_and_their_twins_pass(miniature):
    for wrong, verdict in [(True, "fail"), (False, "pass")]:
        f, params = miniature.build(wrong, np.random.default_rng(1))
        report = check_gradient(f, params, order=miniature.order)
        assert report.verdict == verdict, report
