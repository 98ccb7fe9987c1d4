import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse

from jaxml import Status
from jaxml.core import blocks, distances, groups, lanes, linalg, rows
from jaxml.core.inputs import as_training_data
from jaxml.core.lanes import vmap_from_compact, vmap_to_compact
from jaxml.core.loop import Progress, iterate
from jaxml.core.rows import pick_rows
from jaxml.models import kmeans
from tests.truth import assert_close, assert_lloyd_fixed_point, f32


def test_importing_starts_no_backend_and_changes_no_setting():
    script = (
        "import jax; before = dict(jax.config.values); import jaxml;"
        "assert jax.config.values == before;"
        "jax.config.update('jax_num_cpu_devices', 3); assert len(jax.devices('cpu')) == 3"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("n", [1, 64, 65, 128, 129, 1000])
def test_blocks_read_every_row_once(n):
    x = jnp.arange(1, n + 1)
    total, each = blocks.row_scan(lambda w, x: (w @ x, 2 * x), x, x, block=64)
    assert total == n * (n + 1) * (2 * n + 1) // 6
    np.testing.assert_array_equal(each, 2 * x)


@pytest.mark.parametrize("function", [groups.scatter_sum, groups.ordered_sum])
@pytest.mark.parametrize("count", [7, 100_000])
def test_both_platforms_sum_groups_alike(function, count, r):
    values, labels = f32(r.normal(size=(500, 3))), r.integers(6, size=500) * (count // 6)
    expected = np.zeros((count, 3))
    np.add.at(expected, labels, values)
    assert_close(jax.jit(function, static_argnums=2)(values, labels, count), expected, 1e-6)


@pytest.mark.parametrize("count", [7, 100_000])
def test_an_accelerator_picks_the_same_rows_for_a_derivative(count, r):
    table, indices = f32(r.normal(size=(count, 2))), r.integers(7, size=(50, 10)) * (count // 7)
    assert_close(jax.jit(groups._by_transposed_sum)(table, indices), table[indices], 0)


def test_typical_rows_of_a_long_table_follow_the_weight():
    weights = np.zeros(300_000, np.float32)
    weights[[*range(1000, 1090), 299_999]] = 1
    fractions = f32([1e-3, 0.25, 0.5, 1])
    picked = jax.jit(rows._pick_in_two_steps)(weights, fractions)
    assert picked.tolist() == [1000, 1022, 1045, 299_999]


@pytest.mark.parametrize("size", [3, 40, 70])
def test_each_way_to_whiten_inverts(size, r):
    table = r.normal(size=(200, size))
    white = np.float64(jax.jit(linalg.whitener)(f32(table.T @ table)))
    assert_close(white @ white.T, np.linalg.inv(table.T @ table), 1e-5)


def test_a_tiled_symmetric_product_is_the_plain_one(r):
    table, weights = f32(r.normal(size=(30, 259))), f32(r.random((30, 1)))
    found = jax.jit(linalg.symmetric_product)(table * weights, table)
    assert_close(found, np.float64(table * weights).T @ table, 1e-6)


@pytest.mark.slow
def test_kmeans_with_an_accelerators_blocks_and_sums(monkeypatch, fresh_programs, r):
    monkeypatch.setattr(blocks, "on_cpu", lambda: False)
    monkeypatch.setattr(distances, "on_cpu", lambda: False)
    monkeypatch.setattr(groups, "scatter_sum", groups.ordered_sum)
    assert blocks.block_rows(7) > 70_001
    X = f32(r.normal(size=(70_001, 7)) + 9 * np.eye(7)[np.arange(70_001) % 4])
    assert_lloyd_fixed_point(X, kmeans.fit(X, init=X[:4], relocate=True).params.centroids)


def test_a_fallback_runs_only_in_the_lanes_that_need_it():
    ran = []

    def costly(x):
        jax.debug.callback(lambda x: ran.append(int(x)), x)
        return -x

    nested = jax.vmap(jax.vmap(lambda x: lanes.lane_by_lane(x == 4, costly, x, x)))
    assert nested(jnp.arange(6).reshape(2, 3)).tolist() == [[0, 1, 2], [3, -4, 5]]
    jax.effects_barrier()
    assert ran == [4]


def test_pooling_stays_within_the_lanes_that_share_a_table():
    values = jnp.arange(6.0).reshape(2, 3)

    def pooled(value, table):
        return lanes.pool(value, sharing=table)

    table_outside = jax.vmap(jax.vmap(pooled, (0, None)))(values, jnp.ones(2))
    assert table_outside.tolist() == [[1] * 3, [4] * 3]
    table_inside = jax.vmap(jax.vmap(pooled), (0, None))(values, jnp.ones(3))
    assert table_inside.tolist() == [[1.5, 2.5, 3.5]] * 2


def test_the_loop_reports_the_test_that_stopped_each_lane():
    def run(rate, stalled, valid):
        def step(x, _):
            return x * rate, Progress(x * rate, 0.1, stalled)

        return iterate(step, jnp.float32(1), 5, valid)

    rates = jnp.array([0.5, 0.99, jnp.nan, 0.99, 0.5])
    end = jax.vmap(run)(rates, jnp.arange(5) == 3, jnp.arange(5) != 4)
    names = ["CONVERGED", "MAX_ITER", "DIVERGED", "STALLED", "INVALID_INPUT"]
    assert [Status(code).name for code in end.status.tolist()] == names
    assert end.n_iter.tolist() == [3, 5, 0, 0, 0]


@pytest.mark.parametrize("draws", [9, 20_000])
def test_rows_of_no_weight_are_never_picked(draws, r):
    weights = f32(r.random(100_000) * (r.random(100_000) < 0.3))
    weights[-5:] = 0
    assert weights[pick_rows(weights, f32(np.linspace(1e-7, 1, draws)))].all()


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (scipy.sparse.eye(2), "sparse"),
        ([[1, 2], [3]], "not rectangular"),
        ([[1, 2], [3, "4"]], "'4' in row 1, column 1"),
        (np.ones((2, 2), complex), "complex128"),
        (np.ones((2, 2), "datetime64[D]"), "datetime64"),
        (None, "X is None"),
    ],
)
def test_tables_that_are_not_numbers_are_named(X, message):
    with pytest.raises(ValueError, match=message):
        as_training_data(X, None, None)


def test_masked_cells_and_none_are_missing():
    for X in (np.ma.masked_equal([[1, 9]], 9), [[1, None]]):
        np.testing.assert_array_equal(as_training_data(X, None, None).X, [[1, np.nan]])


def test_float64_noise_on_a_constant_is_not_taken_for_lost_variation(r):
    shares = r.dirichlet([1, 1, 1], 100)
    assert (as_training_data(shares.sum(axis=1, keepdims=True), None, None).X == 1).all()


def test_what_no_lane_changes_is_held_once_and_shared_again():
    table = np.arange(6, dtype=np.float32).reshape(3, 2)
    rates, shifts = np.float32([1, 2, 3, 4]), np.float32([10, 20])

    def by_shift(rate):
        return vmap_to_compact(lambda shift: (table, rate, shift, rate + shift), shifts)

    compact = vmap_to_compact(by_shift, rates)
    assert [leaf.shape for leaf in compact] == [(1, 1, 3, 2), (4, 1), (1, 2), (4, 2)]

    def total(table, rate, shift, both):
        return table.sum() + rate * shift + both

    totals = vmap_from_compact(lambda *setting: vmap_from_compact(total, *setting), *compact)
    np.testing.assert_array_equal(totals, 15 + np.outer(rates, shifts) + rates[:, None] + shifts)
