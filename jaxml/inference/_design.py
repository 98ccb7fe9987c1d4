"""A table in coordinates where its columns are orthonormal, and which of them are dependent."""

from typing import NamedTuple

import numpy as np

from jaxml.inference._sandwich import Rows

_BLOCK_ROWS = 16384
# Columns are dependent if they differ from being so by this many roundings of their cells.
_ROUNDINGS = 4
# Factoring leaves errors of about this size, whatever the precision of the cells.
_LEAST_NOISE = 1e-14


class Design(NamedTuple):
    """``basis @ theta`` gives the same scores as the coefficients ``to_coefficients @ theta``.

    Attributes:
        columns: The table, after a column of ones if there is an intercept.
        basis: Shape ``(rows, rank)``, with a weighted mean square of 1 in every direction.
        is_dependent: The columns whose coefficients no data could tell apart.
    """

    columns: np.ndarray
    basis: np.ndarray
    to_coefficients: np.ndarray
    is_dependent: np.ndarray

    @classmethod
    def of(cls, rows: Rows, fit_intercept: bool, epsilon: float) -> "Design":
        """``epsilon`` is the precision in which the fit saw the cells."""
        ones = np.ones((len(rows.X), 1))
        columns = np.hstack([ones, rows.X]) if fit_intercept else rows.X
        roots = np.sqrt(rows.weights / rows.total)[:, None]
        parts = [np.linalg.qr(roots[x] * columns[x], mode="r") for x in rows.blocks(_BLOCK_ROWS)]
        triangle = np.linalg.qr(np.vstack(parts), mode="r")
        # Scaled to their own size, all columns carry the same rounding.
        sizes = np.linalg.norm(triangle, axis=0)
        sizes[sizes == 0] = 1
        _, singular, directions = np.linalg.svd(triangle / sizes)
        noise = max(_ROUNDINGS * epsilon, _LEAST_NOISE)
        rank = np.count_nonzero(singular > noise)
        whitening = directions[:rank].T / singular[:rank]

        # Rounding tilts the null space by about the noise times the whitening.
        tilt = np.minimum(noise * np.linalg.norm(whitening, axis=1), 0.1)
        is_dependent = np.linalg.norm(directions[rank:], axis=0) > tilt
        to_coefficients = whitening / sizes[:, None]
        return cls(columns, columns @ to_coefficients, to_coefficients, is_dependent)

    @property
    def rank(self) -> int:
        return self.basis.shape[1]
