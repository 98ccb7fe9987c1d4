import jax
import numpy as np
import pytest
from sklearn import metrics as peer

from jaxml import metrics
from tests.truth import assert_close, f32


@pytest.mark.parametrize("power", [-1.5, 0, 1, 1.001, 1.5, 1.999, 2, 3])
def test_deviances_match_scikit_learn(power, r):
    predicted = f32(np.exp(r.normal(size=50)))
    true = f32(predicted * np.exp(r.normal(size=50)))
    if power < 2:
        true[:5] = -1 if power < 0 else 0
    options = {"sample_weight": r.integers(4, size=50), "power": power}
    for name in ("mean_tweedie_deviance", "d2_tweedie_score"):
        expected = getattr(peer, name)(np.float64(true), np.float64(predicted), **options)
        # D² is 1 less a ratio, so its rounding is that of 1.
        scale = 1 if name.startswith("d2") else None
        assert_close(
            getattr(metrics, name)(true, predicted, **options), expected, 3e-6, scale=scale
        )


@pytest.mark.parametrize("power", [1, 1.5, 2])
def test_large_counts_keep_their_digits_even_when_traced(power, r):
    predicted = f32(1e7 + 1e4 * r.normal(size=50))
    true = f32(r.poisson(predicted))
    for name in ("mean_tweedie_deviance", "d2_tweedie_score"):
        expected = getattr(peer, name)(np.float64(true), np.float64(predicted), power=power)
        traced = jax.jit(getattr(metrics, name), static_argnames="power")
        assert_close(traced(true, predicted, power=power), expected, 3e-6)


def test_the_gradient_is_right_at_zero_counts_exact_fits_and_ignored_rows():
    true, predicted = f32([0, 2, 9, np.nan]), f32([1, 2, 3, -1])

    def deviance(predicted):
        return metrics.mean_poisson_deviance(true, predicted, sample_weight=[1, 1, 1, 0])

    assert_close(jax.grad(deviance)(predicted), np.array([2, 0, -4, 0]) / 3, 1e-6)


def test_values_outside_the_domain_are_named():
    with pytest.raises(ValueError, match=r"y_pred is 0 in row 1.*must exceed 0"):
        metrics.mean_poisson_deviance([1, 0], [1, 0])
    with pytest.raises(ValueError, match=r"y_true is -1 in row 0.*at least 0"):
        metrics.mean_poisson_deviance([-1, 0], [1, 1])
    with pytest.raises(ValueError, match=r"y_true is 0 in row 1.*must exceed 0"):
        metrics.mean_gamma_deviance([1, 0], [1, 1])
    with pytest.raises(ValueError, match=r"at most 0 or at least 1, not 0.5"):
        metrics.d2_tweedie_score([1, 2], [1, 2], power=0.5)
    assert np.isnan(jax.jit(metrics.mean_gamma_deviance)(f32([1, 0]), f32([1, 1])))


def test_a_constant_target_scores_as_for_r2():
    assert metrics.d2_tweedie_score([0.1] * 3, [0.1] * 3, power=1) == 1
    assert metrics.d2_tweedie_score([0, 0, 0], [1, 1, 1], power=1) == 0
