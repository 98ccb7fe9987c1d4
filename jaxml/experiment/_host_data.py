"""An experiment's table, targets and weights, read as numbers on the host."""

import jax
import numpy as np
from jax import Array

from jaxml.core import checks
from jaxml.core.cells import Ids
from jaxml.core.inputs import as_training_data, keeping_labels
from jaxml.core.reading import refuse_dense_model
from jaxml.core.sparse.reading import as_sparse_training_data
from jaxml.core.sparse.table import is_sparse
from jaxml.core.spec import Options
from jaxml.core.types import PyTree, TableLike, VectorLike
from jaxml.experiment._contract import Model


def host_data(
    model: Model, X: TableLike, y: VectorLike | None, weights: VectorLike | None, options: Options
) -> tuple[Array, PyTree, np.ndarray]:
    """The table, targets and weights as numbers, for a fit with these options."""
    X, y = model.encoded(X, y, options)
    spec = model.specs[0]
    read = spec.cells.training_data if spec and isinstance(spec.cells, Ids) else as_training_data
    if is_sparse(X):
        if spec:
            refuse_dense_model(spec)
        read = as_sparse_training_data
    data = read(X, None, weights) if _is_matrix_beside(y, X) else None
    # A matrix of targets may be far larger than X, so it is not copied unless its dtype is wrong.
    if data is not None and np.asarray(y).dtype == data.weights.dtype:
        data = data._replace(y=y)
    else:
        data = read(X, y, weights)
    if any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(data)):
        raise ValueError(
            "like sweep, this runs on the host. Inside jit, vmap or grad, vmap the model's fit."
        )
    checks.explain(checks.some_weight(jax.device_get(data.weights)))
    targets = keeping_labels(data, jax.device_get(y)).y
    return data.X, jax.device_get(targets), np.asarray(data.weights)


def _is_matrix_beside(y: VectorLike | None, X: TableLike) -> bool:
    if type(y) is not np.ndarray or y.ndim != 2:
        return False
    return y.shape[:1] == getattr(X, "shape", ())[:1]
