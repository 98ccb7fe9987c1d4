"""Verify a hand-written backward rule. Run this with ``pytest examples/test_custom_vjp.py``."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxml


def normalising(backward):
    @jax.custom_vjp
    def unit(x):
        return x / jnp.linalg.norm(x)

    unit.defvjp(lambda x: (unit(x), (unit(x), jnp.linalg.norm(x))), backward)
    return unit


def right(saved, cotangent):
    direction, length = saved
    return ((cotangent - direction * (direction @ cotangent)) / length,)


def forgets_the_length(saved, cotangent):
    direction, _ = saved
    return (cotangent - direction * (direction @ cotangent),)


@pytest.mark.parametrize("size", [1e-3, 1, 1e3])
def test_the_rule_is_right_at_any_scale(size):
    jaxml.assert_gradient(normalising(right), size * np.float32([3, -4, 12]))


def test_a_slip_is_caught():
    report = jaxml.check_gradient(normalising(forgets_the_length), np.float32([3, -4, 12]))
    print(report)
    assert report.verdict == "fail"
