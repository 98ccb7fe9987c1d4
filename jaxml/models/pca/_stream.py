"""PCA of data larger than memory."""

import dataclasses
import os

import numpy as np

from jaxml.core import checks, programs
from jaxml.core.containers import with_names
from jaxml.core.fit import Fit
from jaxml.core.inputs import as_flag, as_option, cast
from jaxml.core.types import ScalarLike, VectorLike
from jaxml.models.pca._fitting import solve_factor
from jaxml.models.pca._options import components_for, option_checks
from jaxml.models.pca._params import Params
from jaxml.stream.batches import StreamLike
from jaxml.stream.source import Source
from jaxml.stream.summary import summary_of


def fit_stream(
    X: StreamLike,
    *,
    k: int | None = None,
    retain: ScalarLike | None = None,
    weights: VectorLike | None = None,
    whiten: bool = False,
    ddof: ScalarLike = 1,
    checkpoint: str | os.PathLike | None = None,
) -> Fit[Params]:
    """The answer of :func:`fit`, from one pass over data that need not fit in memory.

    ``X``, or each batch of it, has shape ``(n, d)``.

    Args:
        X, weights: Tables such as ``np.memmap``; or ``X`` alone, an iterable of batches ``X`` or
            ``(X, None, weights)`` of any sizes.
        k, retain, whiten, ddof: As for :func:`fit`.
        checkpoint: A file in which to keep the progress, and from which to resume.
    """
    source = Source(X, None, weights, supervised=False)
    dtype = source.first.data.X.dtype
    columns = source.first.data.X.shape[1]
    whiten = as_flag("whiten", whiten)
    share = None if retain is None else as_option("retain", retain, dtype)
    lost_degrees = as_option("ddof", ddof, dtype)
    # What would be wrong for any count of rows is refused before the long pass.
    components_for(k, columns, columns)
    checks.explain(option_checks(share, lost_degrees, np.inf))

    summary, n_rows = summary_of(source, centre=True, checkpoint=checkpoint, model="pca")
    k = components_for(k, n_rows, columns)
    checks.explain(option_checks(share, lost_degrees, summary.weight))

    factor, mean = (cast(part, dtype) for part in summary.centred(n_rows))
    weight = cast(np.array(summary.weight), dtype)
    fit = programs.run(solve_factor, factor, mean, weight, k, share, whiten, lost_degrees)
    params = with_names(fit.params, source.columns)
    return dataclasses.replace(fit, params=params, info=fit.info | {"n_rows": n_rows})
