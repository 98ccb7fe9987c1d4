"""Float64 NumPy answers, and ways to compare with them."""

import jax
import numpy as np

f32 = np.float32


def assert_close(actual, expected, tol, *, scale=None):
    """Each leaf is finite, and within ``tol`` times its own largest expected entry.

    Where a value is near 0 because larger terms cancel, give their size as ``scale``.
    """
    actual, expected = (
        [np.asarray(x) for x in jax.tree.leaves(tree, is_leaf=lambda x: isinstance(x, list))]
        for tree in (actual, expected)
    )
    for a, e in zip(actual, expected, strict=True):
        assert a.shape == e.shape
        assert np.isfinite(a).all()
        size = np.abs(e).max() if scale is None else scale
        np.testing.assert_allclose(a, e, rtol=0, atol=tol * size, equal_nan=False)


def lane(tree, index):
    return jax.tree.map(lambda x: x[index], tree)


def ridge(X, y, lam=0.0, weights=None):
    """The minimum-norm ``(coef, intercept)``."""
    X, y = np.asarray(X, np.float64), np.asarray(y, np.float64)
    weights = np.ones(len(X)) if weights is None else np.asarray(weights, np.float64)
    mean_x, mean_y = (np.average(v, axis=0, weights=weights) for v in (X, y))
    root, d = np.sqrt(weights), X.shape[1]
    left = np.vstack([(X - mean_x) * root[:, None], np.diag(np.sqrt(np.broadcast_to(lam, d)))])
    right = np.concatenate([((y - mean_y).T * root).T, np.zeros((d, *y.shape[1:]))])
    coef = np.linalg.lstsq(left, right, rcond=1e-12)[0]
    return coef, mean_y - mean_x @ coef


def squared_distances(X, centroids):
    return ((np.float64(X)[:, None] - np.float64(centroids)) ** 2).sum(axis=2)


def assert_lloyd_fixed_point(X, centroids, tol=1e-5):
    labels = squared_distances(X, centroids).argmin(axis=1)
    means = [np.float64(X)[labels == j].mean(axis=0) for j in range(len(centroids))]
    assert_close(centroids, np.array(means), tol)


def assert_identical(actual, expected):
    """The same structure, types, dtypes and bits."""
    leaves, structure = jax.tree.flatten(expected)
    assert jax.tree.structure(actual) == structure
    for a, e in zip(jax.tree.leaves(actual), leaves, strict=True):
        assert type(a) is type(e)
        if not hasattr(e, "dtype"):
            assert repr(a) == repr(e)
            continue
        assert (a.dtype, a.shape) == (e.dtype, e.shape)
        if e.dtype == object:
            assert_identical(a.tolist(), e.tolist())
        elif jax.dtypes.issubdtype(e.dtype, jax.dtypes.prng_key):
            assert (a == e).all()
        else:
            assert np.asarray(a).tobytes() == np.asarray(e).tobytes()
