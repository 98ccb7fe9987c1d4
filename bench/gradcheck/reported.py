"""Miniatures of wrong gradients that were reported against real libraries.

Each takes ``wrong`` and a generator, and gives a function with the point at which to check it:
with the reported mistake, or without. They show the kind of mistake, and are not the
library's code. Data has the dtypes that NumPy gives, and x64 is off.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax


class Miniature(NamedTuple):
    """``source`` is the address of the report, and ``order`` the derivative that is wrong."""

    source: str
    build: Callable
    order: int


MINIATURES = []


def reported(source, order=1):
    def register(build):
        MINIATURES.append(Miniature(source, build, order))
        return build

    return register


def with_backward(f, backward):
    """``f`` with the reverse rule ``backward(x, cotangent)``."""
    ruled = jax.custom_vjp(lambda x: f(x))
    ruled.defvjp(lambda x: (f(x), x), lambda x, cotangent: (backward(x, cotangent),))
    return ruled


def with_tangent(f, push):
    """``f`` with the forward rule ``push(x, tangent)``."""
    ruled = jax.custom_jvp(lambda x: f(x))
    ruled.defjvp(lambda xs, tangents: (ruled(xs[0]), push(xs[0], tangents[0])))
    return ruled


def normal(rng, *shape):
    return jnp.asarray(rng.normal(size=shape))


def complex_normal(rng, *shape):
    return rng.normal(size=shape) + 1j * rng.normal(size=shape)


# Rules that misuse their cotangent


@reported("https://github.com/pytorch/pytorch/issues/995")
def product_ignores_its_cotangent(wrong, rng):
    def backward(x, cotangent):
        slopes = jnp.prod(x) / x
        return slopes if wrong else cotangent * slopes

    return with_backward(jnp.prod, backward), normal(rng, 3)


@reported("https://github.com/linkedin/Liger-Kernel/pull/1298")
def one_cotangent_is_loaded_for_every_row(wrong, rng):
    labels = rng.integers(5, size=4)

    def losses(logits):
        return -jax.nn.log_softmax(logits)[np.arange(4), labels]

    def backward(logits, cotangent):
        scale = cotangent[0] if wrong else cotangent[:, None]
        return scale * (jax.nn.softmax(logits) - np.eye(5)[labels])

    return with_backward(losses, backward), normal(rng, 4, 5)


# Smooth functions whose formula has a special case at the point


@reported("https://github.com/pytorch/pytorch/issues/2298")
def logistic_loss_at_logit_zero(wrong, rng):
    X = rng.normal(size=(8, 3))
    y = rng.integers(2, size=8)

    def loss(w):
        z = X @ w
        by_cases = jnp.maximum(z, 0) + jnp.log1p(jnp.exp(-jnp.abs(z)))
        return jnp.mean((by_cases if wrong else jnp.logaddexp(0, z)) - y * z)

    return loss, jnp.zeros(3)


@reported("https://github.com/jax-ml/jax/issues/2140")
def log_sigmoid_at_zero(wrong, rng):
    def by_cases(x):
        return jnp.minimum(x, 0) - jnp.log1p(jnp.exp(-jnp.abs(x)))

    return by_cases if wrong else jax.nn.log_sigmoid, jnp.array([0.0, 1.5])


@reported("https://github.com/jax-ml/jax/issues/11479")
def bessel_at_zero(wrong, rng):
    def through_abs(x):
        return jnp.exp(jnp.abs(x)) * lax.bessel_i0e(jnp.abs(x))

    ruled = with_tangent(through_abs, lambda x, tangent: tangent * jax.scipy.special.i1(x))
    return through_abs if wrong else ruled, jnp.array([0.0, 0.7])


@reported("https://github.com/jax-ml/jax/issues/37992")
def ldexp_passes_zero_through(wrong, rng):
    powers = np.array([1, 3, 2])

    def ldexp(x):
        scaled = x * 2.0**powers
        return jnp.where(x == 0, x, scaled) if wrong else scaled

    return ldexp, jnp.array([0.0, 1.0, 2.0])


@reported("https://github.com/pytorch/pytorch/issues/174016")
def cumulative_product_through_a_zero(wrong, rng):
    def backward(x, cotangent):
        if not wrong:
            return jax.vjp(jnp.cumprod, x)[1](cotangent)[0]
        later_terms = lax.cumsum(cotangent * jnp.cumprod(x), reverse=True)
        return jnp.where(x == 0, 0, later_terms / jnp.where(x == 0, 1, x))

    return with_backward(jnp.cumprod, backward), normal(rng, 5).at[2].set(0)


@reported("https://github.com/tensorflow/tensorflow/issues/120578")
def removable_singularity_is_divided_safely(wrong, rng):
    def push(x, tangent):
        ratio = jax.scipy.special.i1(x) / jnp.where(x == 0, 1, x)
        limit = 0 if wrong else 0.5
        return tangent * (jax.scipy.special.i0(x) - jnp.where(x == 0, limit, ratio))

    return with_tangent(jax.scipy.special.i1, push), jnp.array([0.0, 0.7])


# NaN, and digits lost in float32


@reported("https://github.com/tenstorrent/tt-metal/issues/54551")
def product_is_divided_by_a_zero(wrong, rng):
    def backward(x, cotangent):
        others = jnp.prod(jnp.where(np.eye(3, dtype=bool), 1, x), axis=1)
        return cotangent * (jnp.prod(x) / x if wrong else others)

    return with_backward(jnp.prod, backward), jnp.array([2.0, 0, 4])


@reported("https://github.com/tenstorrent/tt-metal/pull/56397")
def softplus_slope_overflows(wrong, rng):
    def backward(x, cotangent):
        longhand = jnp.exp(x) / (1 + jnp.exp(x))
        return cotangent * (longhand if wrong else jax.nn.sigmoid(x))

    return with_backward(jax.nn.softplus, backward), jnp.array([90.0, 0.5])


@reported("https://github.com/google-deepmind/optax/issues/1267")
def focal_loss_with_gamma_zero(wrong, rng):
    gamma = np.zeros(2)

    def loss(z):
        miss = 1 - jax.nn.sigmoid(z)
        weight = jnp.exp(gamma * jax.nn.log_sigmoid(-z))
        by_power = with_tangent(lambda p: p**gamma, lambda p, t: t * gamma * p ** (gamma - 1))
        return jnp.mean((by_power(miss) if wrong else weight) * jax.nn.softplus(-z))

    return loss, jnp.array([1000.0, 0.3])


@reported("https://github.com/google-deepmind/optax/pull/1786")
def divergence_takes_the_log_of_a_masked_zero(wrong, rng):
    log_q = np.log(rng.dirichlet(np.ones(4)))
    kept = np.array([False, True, True, False])

    def divergence(p):
        guarded = p if wrong else jnp.where(kept, p, 1)
        return jnp.sum(p * (jnp.where(kept, jnp.log(guarded), 0) - log_q))

    return divergence, jnp.array([0, 0.4, 0.6, 0])


@reported("https://github.com/google-deepmind/optax/pull/1762")
def tangent_times_a_masked_logit(wrong, rng):
    mask = np.array([-np.inf, 0, 0])
    kept = np.isfinite(mask)

    def weighted(p):
        return jnp.where(kept, p["weights"] * jax.nn.log_softmax(p["logits"] + mask), 0)

    def push(p, tangent):
        log_p = jax.nn.log_softmax(p["logits"] + mask)
        centred = tangent["logits"] - jnp.exp(log_p) @ tangent["logits"]
        finite = log_p if wrong else jnp.where(kept, log_p, 0)
        return tangent["weights"] * finite + kept * p["weights"] * centred

    return with_tangent(weighted, push), {"logits": normal(rng, 3), "weights": normal(rng, 3)}


@reported("https://github.com/jax-ml/jax/issues/34139")
def sinc_cancels_near_zero(wrong, rng):
    def sinc(x):
        return jnp.sin(x) / x if wrong else 1 - x**2 / 6 + x**4 / 120

    return sinc, jnp.array([1e-4, 2e-4])


@reported("https://github.com/keras-team/keras/issues/9664")
def cross_entropy_of_a_saturated_sigmoid(wrong, rng):
    y = np.array([0, 1, 0])

    def loss(z):
        p = jax.nn.sigmoid(z)
        from_probabilities = -y * jnp.log(p + 1e-12) - (1 - y) * jnp.log(1 - p + 1e-12)
        return jnp.mean(from_probabilities if wrong else jnp.logaddexp(0, z) - y * z)

    return loss, jnp.array([20.0, 0.5, -1.0])


# Slips in a formula


@reported("https://github.com/jax-ml/jax/issues/3213")
def sign_of_one_partial(wrong, rng):
    def push(p, tangent):
        by_y = jnp.sin(p[0]) * tangent[1]
        return jnp.cos(p[0]) * p[1] * tangent[0] + (-by_y if wrong else by_y)

    return with_tangent(lambda p: jnp.sin(p[0]) * p[1], push), (2.0, 3.0)


@reported("https://github.com/ServiceNow/Fast-LLM/issues/228")
def logit_scale_in_the_wrong_place(wrong, rng):
    target = np.eye(6)[rng.integers(6, size=3)]
    scale = 0.9

    def backward(logits, cotangent):
        p = jax.nn.softmax(scale * logits)
        return cotangent * (scale * p - target if wrong else scale * (p - target))

    def loss(logits):
        return -jnp.sum(target * jax.nn.log_softmax(scale * logits))

    return with_backward(loss, backward), normal(rng, 3, 6)


@reported("https://github.com/tensorflow/tensorflow/issues/60314")
def targets_are_taken_to_sum_to_one(wrong, rng):
    targets = np.array([[0, 1, 0], [0, 0, 0]])

    def loss(logits):
        return -jnp.sum(targets * jax.nn.log_softmax(logits))

    def backward(logits, cotangent):
        totals = 1 if wrong else targets.sum(axis=1, keepdims=True)
        return cotangent * (totals * jax.nn.softmax(logits) - targets)

    return with_backward(loss, backward), normal(rng, 2, 3)


@reported("https://github.com/pytorch/pytorch/issues/198119")
def short_last_window_is_divided_by_the_full_size(wrong, rng):
    window = np.arange(8) // 3
    counts = np.bincount(window)

    def backward(x, cotangent):
        return (cotangent / (3 if wrong else counts))[window]

    pool = with_backward(lambda x: jax.ops.segment_sum(x, window, 3) / counts, backward)
    return pool, normal(rng, 8)


def _rms_norm(p):
    x, weight = p
    return weight * x * lax.rsqrt(jnp.mean(x**2, axis=1, keepdims=True))


def _rms_norm_backward(p, cotangent, row_axis=1, rows=None):
    x, weight = p
    inverse = lax.rsqrt(jnp.mean(x**2, axis=1, keepdims=True))
    correction = jnp.expand_dims(jnp.mean(cotangent * weight * x, axis=1), row_axis)
    by_x = inverse * (cotangent * weight - x * inverse**2 * correction)
    return by_x, jnp.sum((cotangent * x * inverse)[:rows], axis=0)


@reported("https://github.com/BobMcDear/attorch/issues/17")
def correction_of_a_row_is_spread_over_columns(wrong, rng):
    def backward(p, cotangent):
        return _rms_norm_backward(p, cotangent, row_axis=0 if wrong else 1)

    return with_backward(_rms_norm, backward), (normal(rng, 4, 4), normal(rng, 4))


@reported("https://github.com/BobMcDear/attorch/issues/18")
def last_block_of_rows_is_dropped(wrong, rng):
    def backward(p, cotangent):
        return _rms_norm_backward(p, cotangent, rows=1024 if wrong else None)

    return with_backward(_rms_norm, backward), (normal(rng, 1025, 8), normal(rng, 8))


@reported("https://github.com/unslothai/unsloth/issues/4533")
def weight_gets_no_gradient(wrong, rng):
    def backward(p, cotangent):
        by_x, by_weight = _rms_norm_backward(p, cotangent)
        return by_x, None if wrong else by_weight

    return with_backward(_rms_norm, backward), (normal(rng, 3, 4), normal(rng, 4))


@reported("https://github.com/state-spaces/mamba/pull/1023")
def dropout_mask_is_drawn_again(wrong, rng):
    def mask(seed):
        return jax.random.bernoulli(jax.random.key(seed), 0.8, (40,)) / 0.8

    def backward(x, cotangent):
        return cotangent * mask(1 if wrong else 0) * jnp.cos(x)

    return with_backward(lambda x: mask(0) * jnp.sin(x), backward), normal(rng, 40)


@reported("https://github.com/Dao-AILab/quack/pull/53")
def residual_cotangent_goes_through_the_norm(wrong, rng):
    weight = rng.normal(size=4)

    def backward(x, cotangents):
        of_norm, of_residual = cotangents
        if wrong:
            return _rms_norm_backward((x, weight), of_norm + of_residual)[0]
        return _rms_norm_backward((x, weight), of_norm)[0] + of_residual

    return with_backward(lambda x: (_rms_norm((x, weight)), x), backward), normal(rng, 2, 4)


# Indices and broadcasts


@reported("https://github.com/jmschrei/cherimoya/issues/25")
def overlapping_writes_are_lost(wrong, rng):
    taps = rng.normal(size=3)
    windows = np.arange(6)[:, None] + 2 * np.arange(3)

    def backward(x, cotangent):
        places = jnp.zeros_like(x).at[windows]
        return (places.set if wrong else places.add)(cotangent[:, None] * taps)

    return with_backward(lambda x: x[windows] @ taps, backward), normal(rng, 10)


@reported("https://github.com/marin-community/levanter/pull/449")
def shared_keys_are_not_summed_over_heads(wrong, rng):
    queries = rng.normal(size=(2, 3, 4))

    def backward(keys, cotangent):
        by_head = jnp.einsum("hqk,hqd->hkd", cotangent, queries)
        return by_head if wrong else by_head.sum(axis=0)

    scores = with_backward(lambda keys: jnp.einsum("hqd,kd->hqk", queries, keys), backward)
    return lambda keys: jax.nn.softmax(scores(keys)), normal(rng, 3, 4)


# State, and vmap


@reported("https://github.com/linkedin/Liger-Kernel/pull/1251")
def kernel_overwrites_what_another_rule_saved(wrong, rng):
    target = np.eye(4)[rng.integers(4)]

    def softmax(z):
        return np.exp(z) / np.exp(z).sum()

    def on_host(z):
        saved = softmax(np.asarray(z))
        by_p = saved if wrong else np.empty_like(saved)
        by_p[:] = softmax(saved) - target
        return saved * (by_p - saved @ by_p)

    def backward(z, cotangent):
        shape = jax.ShapeDtypeStruct(z.shape, z.dtype)
        return cotangent * jax.pure_callback(on_host, shape, z, vmap_method="sequential")

    def loss(z):
        return -target @ jax.nn.log_softmax(jax.nn.softmax(z))

    return with_backward(loss, backward), normal(rng, 4)


@reported("https://github.com/karpathy/micrograd/pull/102")
def right_only_the_first_time(wrong, rng):
    cache = np.zeros(3)

    def on_host(update):
        if not wrong:
            cache[:] = 0
        cache[:] += update
        return cache.astype(update.dtype)

    def backward(x, cotangent):
        shape = jax.ShapeDtypeStruct(x.shape, x.dtype)
        return jax.pure_callback(on_host, shape, 2 * cotangent * x, vmap_method="sequential")

    return with_backward(lambda x: x @ x, backward), normal(rng, 3)


@reported("https://github.com/pytorch/functorch/issues/922")
def gradient_is_zero_under_vmap(wrong, rng):
    @jax.custom_batching.custom_vmap
    def backward(x, cotangent):
        return cotangent * jnp.exp(x)

    @backward.def_vmap
    def batched(size, _, x, cotangent):
        product = jnp.broadcast_to(cotangent * jnp.exp(x), (size, 4))
        return jnp.zeros_like(product) if wrong else product, True

    return with_backward(jnp.exp, backward), normal(rng, 4)


# Complex numbers


@reported("https://github.com/tensorflow/tensorflow/issues/4859")
def matrix_product_in_the_other_convention(wrong, rng):
    B = complex_normal(rng, 2, 4)

    def backward(A, cotangent):
        return cotangent @ (B.conj() if wrong else B).T

    return with_backward(lambda A: A @ B, backward), jnp.asarray(complex_normal(rng, 3, 2))


@reported("https://github.com/pytorch/pytorch/issues/92140")
def jacobian_is_conjugated(wrong, rng):
    def backward(z, cotangent):
        return cotangent * (jnp.cos(z).conj() if wrong else jnp.cos(z))

    return with_backward(jnp.sin, backward), jnp.asarray(0.5 + 0.5j)


# Second derivatives


@reported("https://github.com/tensorflow/tensorflow/issues/7403", order=2)
def saved_gradient_is_a_constant(wrong, rng):
    target = np.array([1, 0, 0])

    def backward(z, cotangent):
        slopes = jax.nn.softmax(z) - target
        return cotangent * (lax.stop_gradient(slopes) if wrong else slopes)

    return with_backward(lambda z: -target @ jax.nn.log_softmax(z), backward), normal(rng, 3)


@reported("https://github.com/pytorch/pytorch/issues/106789", order=2)
def product_with_two_zeros(wrong, rng):
    def backward(x, cotangent):
        others = jnp.where(np.eye(4, dtype=bool), 1, x)
        slopes = cotangent * jnp.prod(others, axis=1)
        return jnp.where(jnp.sum(x == 0) > 1, 0, slopes) if wrong else slopes

    return with_backward(jnp.prod, backward), jnp.array([2.0, 3, 0, 0])


@reported("https://github.com/jax-ml/jax/issues/40627", order=2)
def bessel_slope_is_a_constant_at_zero(wrong, rng):
    def push(x, tangent):
        away = jax.scipy.special.i1(jnp.where(x == 0, 1, x))
        return tangent * jnp.where(x == 0, 0 if wrong else x / 2, away)

    return with_tangent(jax.scipy.special.i0, push), jnp.array([0.0, 0.7])


@reported("https://github.com/pytorch/pytorch/issues/92075", order=2)
def squared_norm_at_the_origin(wrong, rng):
    def push(x, tangent):
        length = jnp.sqrt(x @ x)
        return jnp.where(length == 0, 0, x / jnp.where(length == 0, 1, length)) @ tangent

    norm = with_tangent(lambda x: jnp.sqrt(x @ x), push)
    return lambda x: norm(x) ** 2 if wrong else x @ x, jnp.zeros(3)
