"""The three checkers, each as a function from a case to a verdict."""

import jax
import jax.numpy as jnp
import numpy as np
import scipy.optimize
from jax.flatten_util import ravel_pytree
from jax.test_util import check_grads

import jaxml

SCIPY_THRESHOLD = 1e-4


def with_jaxml(case):
    if case.form == "custom_vjp":
        return jaxml.check_gradient(case.with_rule(), case.params).verdict
    f, gradient = case.functions(jnp if case.form == "JAX" else np)
    if case.form == "NumPy":
        f = _untraceable(f)
    return jaxml.check_gradient(f, case.params, gradient).verdict


def _untraceable(f):
    # NumPy code made only of operators and methods would otherwise accept JAX's tracers.
    return lambda params: f(jax.tree.map(np.asarray, params))


def with_check_grads(case):
    """At its default step and tolerances. A rule is its only way to take a given gradient."""
    try:
        check_grads(case.with_rule(), (case.params,), order=1, modes=["rev"])
    except AssertionError:
        return "fail"
    return "pass"


def with_scipy(case):
    """At its default step, on the float64 vector that SciPy works with."""
    f, gradient = case.functions(np)
    with jax.enable_x64():
        start, unravel = ravel_pytree(jax.tree.map(lambda x: x.astype(float), case.params))

        def tree(vector):
            return jax.device_get(unravel(vector))

        def flat_gradient(vector):
            return np.concatenate([np.ravel(x) for x in jax.tree.leaves(gradient(tree(vector)))])

        start = np.array(start)
        gap = scipy.optimize.check_grad(lambda vector: f(tree(vector)), flat_gradient, start)
        return "pass" if gap <= SCIPY_THRESHOLD * np.linalg.norm(flat_gradient(start)) else "fail"


def rule_with_jaxml(case):
    f, params = case.build()
    return jaxml.check_gradient(f, params, order=case.miniature.order).verdict


def rule_with_check_grads(case):
    """In both modes, unless the function has only a backward rule."""
    f, params = case.build()
    has_backward_rule = "custom_vjp" in str(jax.make_jaxpr(f)(params))
    modes = ["rev"] if has_backward_rule else ["fwd", "rev"]
    try:
        check_grads(f, (params,), case.miniature.order, modes)
    except Exception:  # An error from a rule also raises the alarm.
        return "fail"
    return "pass"


OURS = "jaxml.check_gradient"
RULE_CHECKERS = {OURS: rule_with_jaxml, "jax.test_util.check_grads": rule_with_check_grads}
CHECKERS = {
    OURS: with_jaxml,
    "jax.test_util.check_grads": with_check_grads,
    "scipy.optimize.check_grad": with_scipy,
}
