"""Derivatives on tables of several blocks of rows, the last of which overlaps the one before."""

import dataclasses

import jax
import numpy as np
import pytest

from jaxml.core.blocks import block_rows
from jaxml.core.devices import on_cpu
from jaxml.models import kmeans, knn, lwr
from tests.cases import CASES, NAMED
from tests.test_derivatives import along, summary
from tests.truth import assert_close

pytestmark = pytest.mark.slow

# Prime, so that no block divides it.
ROWS = 4099
# Small, so that no row among so many changes its cluster, its neighbours or its side of a margin.
STEP = 1e-6

DIFFERENTIABLE = [case for case in CASES if case.name != "cbr" and not case.discrete]
# It sums over blocks only when every row is a neighbour.
DIFFERENTIABLE.append(dataclasses.replace(NAMED["lwr"], name="lwr-all-rows", options={}))
HAND_DERIVED = [case for case in CASES if len(case.scorers()) == 2]


def test_the_table_is_more_than_two_blocks_long():
    if not on_cpu():
        pytest.skip("an accelerator's blocks are longer")
    assert 2 * block_rows(1) < ROWS


@pytest.mark.parametrize("case", HAND_DERIVED, ids=lambda case: case.name)
def test_loss_and_gradients_equal_those_of_a_short_weighted_table(case, r):
    short = case.data()
    drawn = r.integers(len(short[0]), size=ROWS)
    long = [x[drawn] for x in short]
    weights = r.uniform(0.5, 2, ROWS).astype(np.float32)
    totals = np.bincount(drawn, weights)
    # Fitted to other rows, so that the gradient is far from 0.
    params = case.fit(*case.data(seed=1)).params

    @jax.jit
    def on_long_table(params, weights, *data):
        options = {"weights": weights, **case.penalty}
        loss, by_autodiff = jax.value_and_grad(case.model.loss)(params, *data, **options)
        return loss, by_autodiff, case.model.gradient(params, *data, **options)

    loss, by_autodiff, by_hand = on_long_table(params, weights, *long)
    expected = case.model.gradient(params, *short, weights=totals, **case.penalty)
    assert_close(loss, case.model.loss(params, *short, weights=totals, **case.penalty), 2e-5)
    assert_close(by_hand, expected, 2e-5)
    assert_close(by_autodiff, expected, 2e-5)


@pytest.mark.parametrize("case", DIFFERENTIABLE, ids=lambda case: case.name)
@pytest.mark.sampled(3)
def test_a_long_fit_equals_a_short_weighted_one_and_its_gradient_matches_differences(case, x64, r):
    short = case.data(np.float64)
    short_rows, columns = case.shape
    # A kernel's cost is quadratic in the rows. This is the first prime above one block.
    rows = 2053 if case.name == "svm-rbf" else ROWS
    # The same total weight leaves the penalty as strong, but neighbours are counted by weight.
    row_weight = 1.0 if case.model in (knn, lwr) else short_rows / rows
    value = case.values[0] if case.model is kmeans else 3.0

    def summarised(inputs):
        targets = [inputs["y"]] if "y" in inputs else []
        fit = case.fit(inputs["X"], *targets, value=inputs["value"], weights=inputs["weights"])
        return summary(dataclasses.replace(fit, params=case.answer(fit)[0]))

    def as_inputs(data, weights):
        inputs = {name: np.float64(x) for name, x in zip("Xy", data, strict=False)}
        return {**inputs, "weights": weights, "value": np.float64(value)}

    value_and_gradient = jax.jit(jax.value_and_grad(summarised))

    # Differences would agree with a sum that counted the overlap twice, so check the sum first.
    drawn = r.integers(short_rows, size=rows)
    repeated = as_inputs([x[drawn] for x in short], np.full(rows, row_weight))
    weighted = as_inputs(short, row_weight * np.bincount(drawn))
    assert_close(value_and_gradient(repeated)[0], summarised(weighted), 1e-8)

    long = dataclasses.replace(case, shape=(rows, columns)).data(np.float64)
    inputs = as_inputs(long, row_weight * r.uniform(0.5, 2, rows))
    _, gradient = value_and_gradient(inputs)
    sizes = {"weights": row_weight}
    if "n_categories" not in case.options and "n_users" not in case.options:
        sizes["X"] = 1
    if case.target in ("number", "numbers"):
        sizes["y"] = 1
    if case.model is not kmeans:
        sizes["value"] = 1
    for name, size in sizes.items():
        direction = jax.tree.map(np.zeros_like, inputs)
        direction[name] = size * r.normal(size=inputs[name].shape)
        above, _ = value_and_gradient(along(inputs, direction, STEP))
        below, _ = value_and_gradient(along(inputs, direction, -STEP))
        terms = np.asarray(gradient[name]) * direction[name]
        # The terms have random signs, so their sum may by chance be far below its usual size.
        usual_size = np.linalg.norm(terms)
        assert_close(terms.sum(), (above - below) / (2 * STEP), 1e-4, scale=usual_size)
