"""Every target's error on every fold for many values of ``lam``, without their coefficients.

In the eigenbasis of a fold's training covariance, with eigenvalues ``s``, a target's coefficients
are ``g * b``, where ``b`` is its covariance with the columns and ``g = 1 / (s + lam)``. Its error
on the held-out rows, whose products are ``G``, needs ``sum_jk G_jk b_j b_k g_j g_k``. That would
take a matrix product for each ``lam``, but partial fractions separate the two gains::

    g_j g_k = (g_j - g_k) / (s_k - s_j)

So one product serves every ``lam``. Where two eigenvalues are too close to divide by their gap,
``g_j g_k`` is ``(g_j^2 + g_k^2) / 2`` to second order in that gap, and a second product serves.

The moments of a target that is fitted closely cancel. Its errors are found again from the residuals
of a first fit ``c``, to which each fold adds ``g * (b - lam * c)``, with ``b`` now theirs.
"""

import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxml.core import checks, programs
from jaxml.core.inputs import Data, as_flag
from jaxml.core.linalg import Pencil, diagonal_of, einsum, epsilon, matmul
from jaxml.core.rows import Rows
from jaxml.core.types import PyTree
from jaxml.models._affine import zero_unless
from jaxml.models.linear import _gram, _solver


class FoldErrors(NamedTuple):
    """Each has a first axis of two, for the training rows and those held out.

    An entry is NaN if rounding may have spoilt it, or if any input is bad.

    Attributes:
        error: The mean squared errors, shape ``(2, values, folds, targets)``.
        variance: That of the targets themselves, shape ``(2, 1, folds, targets)``.
    """

    error: Array | np.ndarray
    variance: Array


class _Spectrum(NamedTuple):
    """What one fold's errors need of the columns. All but the first two are in the eigenbasis.

    Attributes:
        basis, mean: The eigenvectors, and the mean training row.
        gain: ``g``, shape ``(values, d)``. It is NaN for a value that cannot be trusted.
        lam, eigenvalues: The values, against the fold's mean loss, and ``s``.
        drift: The mean held-out row, less that of training.
        far, near: ``G`` over the gaps where those are wide, and ``G`` itself elsewhere.
        size: The mean square of the terms that each direction sums, which sets its rounding.
    """

    basis: Array
    mean: Array
    gain: Array
    lam: Array
    eigenvalues: Array
    drift: Array
    far: Array
    near: Array
    size: Array


def fold_errors(
    X: Array,
    weights: Array,
    members: Array,
    values: Array,
    fit_intercept: bool = True,
    **others: PyTree,
) -> Callable[[Array], FoldErrors] | None:
    """A function from a block of targets to their errors; None if this route does not apply.

    Args:
        X, weights: As arrays of one dtype.
        members: Each fold's test rows, padded with -1.
        values: Those of ``lam``, shape ``(values,)``.
        fit_intercept, others: The other options of ``fit`` that were given.
    """
    if others or _solver.is_wide(X):
        return None
    fit_intercept = as_flag("fit_intercept", fit_intercept)
    shift, spectra = programs.run(_spectra, X, weights, members, values, fit_intercept)
    if np.isnan(spectra.gain).any():
        return None

    def of_targets(y: Array) -> FoldErrors:
        problem = (Data(X, y, weights), members, shift, spectra, fit_intercept)
        found, first_fold = programs.run(_errors, *problem)
        if not np.isnan(found.error).any():
            return found
        again = programs.run(_errors_from_residuals, *problem, first_fold)
        return found._replace(error=np.where(np.isnan(found.error), again, found.error))

    return of_targets


def _spectra(
    X: Array, weights: Array, members: Array, values: Array, fit_intercept: bool
) -> tuple[Array, _Spectrum]:
    rows, y_shift = _solver.prepare(Data(X, jnp.zeros_like(weights), weights), fit_intercept)
    kept, held_out = _gram.fold_moments(rows, y_shift, members, len(members))
    inside = jnp.where(members >= 0, rows.weights[members], 0).sum(axis=1)
    others = 1 - jnp.eye(len(members), dtype=inside.dtype)
    train_weight = matmul(others, inside)
    is_valid = checks.passes([*checks.weighted_rows(X, weights), checks.non_negative("", values)])
    is_valid &= jnp.all(inside > 0)
    lam = jnp.where(is_valid, values / rows.unit, jnp.nan)[None] / train_weight[:, None]
    of_fold = functools.partial(_spectrum, fit_intercept=fit_intercept)
    return rows.shift, jax.vmap(of_fold)(kept.design, held_out.design, lam)


def _spectrum(train: Array, test: Array, lam: Array, fit_intercept: bool) -> _Spectrum:
    """From the mean products of ``(x, 1)`` on each side of a fold."""
    eps = epsilon(lam)
    mean = zero_unless(fit_intercept, train[-1, :-1])
    covariance = train[:-1, :-1] - jnp.outer(mean, mean)
    pencil = Pencil.filling_zeros(covariance, lam.min(), lam.max())
    squared_lengths = pencil.penalty(jnp.ones((), lam.dtype))
    basis = pencil.basis * lax.rsqrt(squared_lengths)
    eigenvalues = pencil.curvature / squared_lengths
    gain = 1 / (eigenvalues + lam[:, None])

    def rotated(matrix: Array) -> Array:
        return matmul(basis.T, matmul(matrix, basis))

    drift = test[-1, :-1] - mean
    about_mean = test[:-1, :-1] - jnp.outer(mean, test[-1, :-1]) - jnp.outer(drift, mean)
    products = rotated(about_mean)
    gap = eigenvalues - eigenvalues[:, None]
    # This width balances the rounding of a small gap against the error of ignoring it.
    is_near = jnp.abs(gap) <= eps ** (1 / 3) / 2 * (jnp.abs(eigenvalues) + lam.min())
    is_near |= is_near.T
    far = jnp.where(is_near, 0, products / jnp.where(is_near, 1, gap))
    near = jnp.where(is_near, products, 0)

    def off_diagonal(matrix: Array) -> Array:
        """Its mean square in a row, for each value, where the system's diagonal is 1."""
        squares = jnp.where(jnp.eye(len(matrix), dtype=bool), 0, matrix) ** 2
        return jnp.sum(matmul(gain, squares) * gain, axis=1) / len(matrix)

    # Nothing is refined here, so the basis must make the system diagonal by itself.
    left_over = off_diagonal(rotated(covariance)) + lam**2 * off_diagonal(matmul(basis.T, basis))
    train_size = matmul(diagonal_of(train)[:-1], basis**2)
    magnification = jnp.linalg.norm(gain * train_size, axis=1)
    trusted = (left_over <= (_gram.HARMLESS * eps) ** 2) & _gram.is_solvable(magnification)
    trusted &= jnp.all(gain > 0, axis=1)
    size = jnp.maximum(train_size, matmul(diagonal_of(test)[:-1], basis**2))
    gain = jnp.where(trusted[:, None], gain, jnp.nan)
    return _Spectrum(basis, mean, gain, lam, eigenvalues, matmul(drift, basis), far, near, size)


def _errors(
    data: Data, members: Array, shift: Array, spectra: _Spectrum, fit_intercept: bool
) -> tuple[FoldErrors, Array]:
    """The errors, and the targets' moments on the first fold's training rows."""
    rows, y_shift = _shifted(data, shift, fit_intercept)
    kept, held_out = _gram.fold_target_moments(rows, y_shift, members)
    error = _of_folds(spectra, kept, held_out, None, fit_intercept)
    variances = [
        _unless_cancelled(x[..., -1] - x[..., -2] ** 2, x[..., -1]) for x in (kept, held_out)
    ]
    return FoldErrors(_unless_bad(data, error), jnp.stack(variances)[:, None]), kept[0]


def _errors_from_residuals(
    data: Data,
    members: Array,
    shift: Array,
    spectra: _Spectrum,
    fit_intercept: bool,
    first_fold: Array,
) -> Array:
    rows, y_shift = _shifted(data, shift, fit_intercept)
    # Any close fit will do, and this is the first fold's under the least penalty.
    spectrum = jax.tree.map(lambda x: x[0], spectra)
    coef = matmul(_in_basis(spectrum, first_fold) * spectrum.gain.max(axis=0), spectrum.basis.T)
    offset = zero_unless(fit_intercept, first_fold[:, -2]) - matmul(coef, spectrum.mean)
    residuals = rows.y - y_shift - einsum("nd,td->nt", checks.clean(rows.X) - shift, coef)
    kept, held_out = _gram.fold_target_moments(rows._replace(y=residuals), offset, members)
    return _unless_bad(data, _of_folds(spectra, kept, held_out, coef, fit_intercept))


def _shifted(data: Data, shift: Array, fit_intercept: bool) -> tuple[Rows, Array]:
    rows = Rows.of(data)._replace(shift=shift)
    return rows, zero_unless(fit_intercept, rows.typical(rows.y))


def _unless_bad(data: Data, error: Array) -> Array:
    is_usable = jnp.all(checks.usable(data.y) | (data.weights == 0)[:, None], axis=0)
    return jnp.where(is_usable, error, jnp.nan)


def _of_folds(
    spectra: _Spectrum, kept: Array, held_out: Array, start: Array | None, fit_intercept: bool
) -> Array:
    def of_fold(fold: tuple[_Spectrum, Array, Array]) -> Array:
        spectrum, train, test = fold
        return _of_fold(spectrum, train, test, start, fit_intercept)

    return jnp.moveaxis(lax.map(of_fold, (spectra, kept, held_out)), 0, 2)


def _in_basis(spectrum: _Spectrum, moments: Array) -> Array:
    """Each target's products with the columns, about their training means."""
    return matmul(moments[:, :-2] - jnp.outer(moments[:, -2], spectrum.mean), spectrum.basis)


def _of_fold(
    spectrum: _Spectrum, train: Array, test: Array, start: Array | None, fit_intercept: bool
) -> Array:
    """``train`` and ``test`` hold each target's mean products with ``(x, 1, itself)``.

    With a ``start``, they hold those of the residuals of these coefficients.
    """
    gain = spectrum.gain

    def summed(gains: Array, terms: Array) -> Array:
        return einsum("vk,tk->vt", gains, terms)

    # The held-out moments are taken about the training means, as the fit's intercept is.
    mean_y = zero_unless(fit_intercept, train[:, -2])
    b = _in_basis(spectrum, train)
    cross = _in_basis(spectrum, test) - jnp.outer(mean_y, spectrum.drift)
    train_error = train[:, -1] - mean_y**2
    test_error = test[:, -1] - 2 * mean_y * test[:, -2] + mean_y**2
    train_size = train[:, -1]
    test_size = test[:, -1] + mean_y**2

    # The coefficients are the gains times a sum of parts, each a weight for a value times a vector.
    parts = [(jnp.ones_like(gain[:, :1]), b)]
    if start is not None:
        parts.append((-spectrum.lam[:, None], matmul(start, spectrum.basis)))
    for weight, u in parts:
        train_error -= 2 * summed(weight * gain, u * b)
        test_error -= 2 * summed(weight * gain, u * cross)
        coef_size = summed(spectrum.size * (weight * gain) ** 2, u * u)
        train_size += coef_size
        test_size += coef_size
    images = [
        (w, v, einsum("tk,jk->tj", v, spectrum.far), matmul(v, spectrum.near)) for w, v in parts
    ]
    for (weight, u), (other_weight, v, far, near) in itertools.product(parts, images):
        both = weight * other_weight
        train_error += summed(both * spectrum.eigenvalues * gain**2, u * v)
        test_error += 2 * summed(both * gain, u * far) + summed(both * gain**2, u * near)
        test_size += 2 * summed(jnp.abs(both) * gain, jnp.abs(u * far))
    return _unless_cancelled(
        jnp.stack([train_error, test_error]), jnp.stack([train_size, test_size])
    )


def _unless_cancelled(value: Array, size: Array) -> Array:
    return jnp.where(size <= _gram.HARMLESS * value, value, jnp.nan)
