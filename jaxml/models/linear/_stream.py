"""Least squares on data larger than memory."""

import dataclasses
import os

import jax
import numpy as np

from jaxml.core import checks
from jaxml.core.fit import Fit
from jaxml.core.inputs import Sizes, as_flag
from jaxml.core.types import VectorLike
from jaxml.models import linear
from jaxml.models.linear._penalty import TargetPenalty, non_negative, refuse_other_targets
from jaxml.stream.batches import StreamLike
from jaxml.stream.source import Source
from jaxml.stream.summary import summary_of


def fit_stream(
    X: StreamLike,
    y: VectorLike | None = None,
    *,
    weights: VectorLike | None = None,
    lam: VectorLike = 0.0,
    fit_intercept: bool = True,
    checkpoint: str | os.PathLike | None = None,
) -> "Fit[linear.Params]":
    """The answer of :func:`fit`, exactly, from one pass over data that need not fit in memory.

    It keeps a triangular factor of the rows, which is about ``d * (d + targets)`` numbers.

    Args:
        X, y, weights: Tables such as ``np.memmap``; or ``X`` alone, an iterable of batches
            ``(X, y)`` or ``(X, y, weights)`` of any sizes.
        lam, fit_intercept: As for :func:`fit`.
        checkpoint: A file in which to keep the progress, and from which to resume.

    Returns:
        A fit whose ``info["n_rows"]`` counts the rows that had weight.
    """
    source = Source(X, y, weights, supervised=True)
    centre = as_flag("fit_intercept", fit_intercept)
    first = source.first.data
    checks.refuse_misshapen_values(first.y)
    dtype = first.X.dtype
    d = first.X.shape[1]
    target_shape = first.y.shape[1:]
    penalty = TargetPenalty().read("lam", lam, Sizes(dtype, d))
    refuse_other_targets(first.y, lam=penalty)
    checks.explain([non_negative("lam", penalty)])
    summary, n_rows = summary_of(source, centre, checkpoint, model="linear", fit_intercept=centre)

    # The factor's rows have the same least squares answer as all the rows, once centred.
    R, mean = summary.centred(n_rows, targets=first.y[0].size)
    factor = R.astype(dtype)
    targets = factor[:, d:].reshape(len(R), *target_shape)
    fit = linear.fit(factor[:, :d], targets, lam=penalty / summary.weight, fit_intercept=False)

    mean_y = mean[d:].reshape(target_shape)
    intercept = mean_y - mean[:d] @ np.asarray(fit.params.coef, np.float64)
    params = linear.Params(
        fit.params.coef, jax.device_put(np.asarray(intercept, dtype)), column_names=source.columns
    )
    # The factor holds means already, and fit has divided by its rows once more.
    loss = jax.device_put(np.asarray(fit.loss) * len(R))
    return dataclasses.replace(fit, params=params, loss=loss, info=fit.info | {"n_rows": n_rows})
