"""Least squares on data larger than memory."""

import dataclasses
import os
from typing import Any

import jax
import numpy as np

from jaxml.core import checks
from jaxml.core.fit import Fit
from jaxml.core.inputs import as_flag, as_option
from jaxml.models import linear
from jaxml.stream.source import Source
from jaxml.stream.summary import summary_of


def fit_stream(
    X: Any,
    y: Any = None,
    *,
    weights: Any = None,
    lam: Any = 0.0,
    fit_intercept: bool = True,
    checkpoint: str | os.PathLike | None = None,
) -> Fit:
    """The answer of :func:`fit`, exactly, from one pass over data that need not fit in memory.

    It keeps a triangular factor of the rows, so its memory is that of ``(d + targets)**2`` numbers.

    Args:
        X, y, weights: Tables such as ``np.memmap``; or ``X`` alone, an iterable of batches
            ``(X, y)`` or ``(X, y, weights)`` of any sizes.
        lam, fit_intercept: As for :func:`fit`.
        checkpoint: A file in which to keep the progress, and from which to resume.

    Returns:
        A fit whose ``info["n_rows"]`` counts the rows that had weight.
    """
    source, centre = Source(X, y, weights, supervised=True), as_flag("fit_intercept", fit_intercept)
    table, targets, _ = source.first.data
    checks.refuse_misshapen_values(targets)
    dtype, d = table.dtype, table.shape[1]
    lam = as_option("lam", lam, dtype, d)
    checks.explain([checks.non_negative("lam", lam)])
    summary, n_rows = summary_of(source, centre, checkpoint, model="linear", fit_intercept=centre)

    # The factor's rows pose the same problem as all the rows did.
    R, mean = summary.centred()
    small = R.astype(dtype)
    right = small[:, d:].reshape(len(R), *targets.shape[1:])
    fit = linear.fit(small[:, :d], right, lam=lam / summary.weight, fit_intercept=False)
    intercept = mean[d:].reshape(targets.shape[1:]) - mean[:d] @ np.asarray(fit.params.coef, float)
    params = linear.Params(fit.params.coef, jax.device_put(np.asarray(intercept, dtype)))
    info = fit.info | {"n_rows": n_rows}
    return dataclasses.replace(fit, params=params, loss=fit.loss * len(R), info=info)
