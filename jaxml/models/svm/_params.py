"""What a support vector machine learns, and the scores that follow."""

import dataclasses

import numpy as np
from jax import Array

from jaxml.core.containers import STATIC, ColumnTable, container
from jaxml.core.kernels import Kernel
from jaxml.models import _affine
from jaxml.models.svm._multiclass import Problems


@container("svm.Params")
@dataclasses.dataclass(frozen=True)
class Params(_affine.Affine):
    """A support vector machine.

    Attributes:
        coef: For the linear kernel, one for each column; for the others, one for each training row,
            which is 0 unless it is a support vector. Several classes add a last axis, of the
            classes or of their pairs.
        intercept: Shape ``()``, or that last axis.
        kernel: Its ``name``, ``gamma``, ``coef0`` and ``degree``.
        rows: The training rows, unless the kernel is linear or precomputed.
        binary: Static, and inferred. It tells several classes from several stacked fits.
        multiclass: Static: ``"one-vs-all"`` or ``"one-vs-one"``.
        sigmoids: For probabilities, each problem's slope and offset: shape ``(problems, 2)``.
    """

    kernel: Kernel = dataclasses.field(default_factory=Kernel)
    rows: Array | None = None
    binary: bool | None = dataclasses.field(default=None, metadata=STATIC)
    multiclass: str = dataclasses.field(default="one-vs-all", metadata=STATIC)
    sigmoids: Array | None = None

    def __post_init__(self) -> None:
        if self.binary is None:
            object.__setattr__(self, "binary", np.ndim(self.coef) != 2)

    @property
    def n_classes(self) -> int:
        """The number of classes."""
        return problems_of(self).n_classes

    def by_column(self) -> ColumnTable | None:
        return super().by_column() if self.kernel.name == "linear" else None


def problems_of(params: Params) -> Problems:
    """The two-sided problems that were solved."""
    return Problems.of_count(1 if params.binary else params.coef.shape[-1], params.multiclass)


def problem_scores(params: Params, X: Array) -> Array:
    """With the rows last."""
    if params.rows is None:
        return _affine.scores(params, X)
    return params.kernel.times(X, params.rows, params.coef.T) + params.intercept[..., None]
