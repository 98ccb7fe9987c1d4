"""Reading a sparse table, and its product, which is a primitive of our own."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse as sp

import jaxml
from jaxml.core.runs import run_sums
from jaxml.core.sparse import pieces
from jaxml.models import linear
from jaxml.preprocessing import scale
from tests.truth import assert_close, f32

ROWS = 90


def counts(r, rows=ROWS, columns=30):
    """With a common word, an empty row and an empty column."""
    X = r.poisson(0.9 / np.sqrt(1 + np.arange(columns)), (rows, columns))
    X[3] = 0
    X[:, 5] = 0
    return f32(X)


@pytest.mark.parametrize("shape", [(1, 1), (7, 300), (70_000, 3)], ids=str)
def test_products_equal_numpy_however_uneven_the_lines(shape, r):
    X = f32(r.random(shape) * (r.random(shape) < 0.05))
    X[0] = 1
    X[:, -1] = 0.1
    right, left = f32(r.random((shape[1], 5))), f32(r.random(shape[0]))
    found = jax.jit(lambda X: (X @ right, left @ X))(jaxml.sparse(sp.csr_array(X)))
    assert_close(found, (np.float64(X) @ right, left @ np.float64(X)), 1e-6)


def test_an_accelerators_sums_equal_a_cpus(r):
    X = sp.csr_array(counts(r, 700))
    by_column, matrix = jaxml.sparse(X).by_column, f32(r.random((700, 2)))
    product = jax.jit(pieces._gather_and_add, static_argnums=(2, 3))
    assert_close(product(by_column, matrix, 30, run_sums), X.T @ np.float64(matrix), 1e-6)


def test_a_product_has_derivatives_in_both_factors_under_vmap(r):
    X, coefs, sizes = counts(r, 20, 8), f32(r.normal(size=(3, 8))), f32(1 + r.random((2, 8)))

    def derivatives(table):
        def total(size, coef):
            scaled = scale.transform(scale.Params(0 * size, size, (0,) * 8), table)
            return jnp.sum(jnp.sin(scaled @ coef) @ scaled)

        both = jax.hessian(total, (0, 1))
        return jax.vmap(jax.vmap(both, (0, None)), (None, 0))(sizes, coefs)

    sparse = jax.jit(derivatives)(jaxml.sparse(sp.csr_array(X)))
    assert_close(sparse, jax.jit(derivatives)(X), 1e-5)


FORMATS = [
    getattr(sp, f"{layout}_{kind}")
    for layout in ("csr", "csc", "coo", "bsr", "dia", "dok", "lil")
    for kind in ("array", "matrix")
]


@pytest.mark.parametrize("cells", [bool, np.uint8, np.int64, np.float32, np.float64])
def test_every_format_and_kind_of_cell_is_read(cells, r):
    X = counts(r, 12, 9).astype(cells)
    for convert in FORMATS:
        np.testing.assert_array_equal(jaxml.sparse(convert(X)).to_scipy().toarray(), X)


def test_repeats_and_disorder_are_read_and_the_matrix_is_left_alone():
    parts = f32([1, 2, 3, 4, 0]), np.int64([1, 0, 1, 0, 1]), np.int64([0, 3, 4, 5])
    X = sp.csr_array(tuple(part.copy() for part in parts))
    params = linear.Params(np.eye(2, dtype=f32), np.zeros(2, f32))
    assert linear.predict(params, X).tolist() == [[2, 4], [4, 0], [0, 0]]
    for kept, part in zip((X.data, X.indices, X.indptr), parts, strict=True):
        np.testing.assert_array_equal(kept, part)
