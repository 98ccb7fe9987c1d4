"""One fit for each group of rows."""

import datetime
import functools
import math
import os
from collections.abc import Hashable, Sequence

import jax
import numpy as np
from jax import Array

from jaxml.core.columns import column_names
from jaxml.core.fit import ConvergenceWarning, Fit, Status, failed
from jaxml.core.inputs import Data, as_numbers, refuse_flattened
from jaxml.core.labels import distinct
from jaxml.core.sparse.reading import on_host
from jaxml.core.sparse.table import is_sparse
from jaxml.core.spec import Options
from jaxml.core.types import PyTree, TableLike, VectorLike
from jaxml.core.warn import warn
from jaxml.experiment._buckets import Bucket, Runs, bucket_sizes
from jaxml.experiment._choosing import failure
from jaxml.experiment._dealing import numbered
from jaxml.experiment._failures import endings
from jaxml.experiment._group_fits import GroupFits
from jaxml.experiment._study import Resources, Study

# A group is read in full only if a column varies by under this share in a few of its rows.
_NARROW = 1e-4
_PROBES = 5


def fit_groups(
    model: object,
    X: TableLike,
    y: VectorLike | None = None,
    *,
    groups: VectorLike,
    options: Options | None = None,
    weights: VectorLike | None = None,
    key: Array | None = None,
    memory_budget: float = 2**30,
    progress: bool | None = None,
    devices: Sequence[jax.Device] | None = None,
    checkpoint: str | os.PathLike | None = None,
) -> GroupFits:
    """Fit the model to each group's rows alone.

    A group that fails has its own status, with a warning, and does not affect the others.

    Args:
        groups: Shape ``(rows,)``: each row's label, of any type.
        key: Seeds every group's fit alike, if the model takes a key.
        model, X, y, options, weights, memory_budget, progress, devices, checkpoint: As for
            :func:`jaxml.sweep`.

    >>> from jaxml.models import linear
    >>> found = fit_groups(linear, [[0], [1], [0], [1]], [0, 2, 0, -1], groups=list("aabb"))
    >>> print(found.predict([[3], [3]], ["b", "a"]).round(2))
    [-3.  6.]
    """
    resources = Resources(memory_budget, progress, devices, checkpoint)
    if groups is None:
        raise ValueError("groups needs a label for each row.")
    study = Study.of_one_setting(model, X, y, options, weights, key=key)
    labels, codes = _sorted_groups(groups, len(study.sample.weights))
    runs = Runs.of(codes, len(labels))
    unresolved = _unresolved(study, X, y, runs)
    row_weights = study.sample.weights
    if unresolved:
        # With no weight, their input is invalid.
        row_weights = np.where(np.isin(codes, list(unresolved)), 0, row_weights)
    buckets = _buckets(study, runs, row_weights)
    outcomes = study.run_each(buckets, None, resources, keep_params=True, whole_fits=True)
    fits = _in_order(study, buckets, [outcome.by_fold("params") for outcome in outcomes])
    result = GroupFits(_as_array(labels), runs.sizes, fits, model, column_names(X))
    _report(study, labels, codes, result.status, unresolved)
    return result


def _sorted_groups(groups: VectorLike, rows: int) -> tuple[list[Hashable], np.ndarray]:
    found, codes = numbered("groups", groups, rows)
    labels = list(distinct(found, ()))
    places = {label: place for place, label in enumerate(labels)}
    return labels, np.array([places[label] for label in found]).take(codes)


def _as_array(labels: list[Hashable]) -> np.ndarray:
    """Numbers and times get NumPy's own types, which a file can hold."""
    kinds = set(map(type, labels))
    if kinds in ({bool}, {int}, {float}) and np.array(labels).tolist() == labels:
        return np.array(labels)
    if kinds == {datetime.date}:
        return np.array(labels, "datetime64[D]")
    if all(isinstance(x, datetime.datetime) and x.tzinfo is None for x in labels):
        times = np.array(labels, "datetime64[us]")
        if times.tolist() == labels:
            return times
    return np.fromiter(labels, object)


def _unresolved(study: Study, X: TableLike, y: VectorLike | None, runs: Runs) -> dict[int, str]:
    """The groups within which float32 flattens a column, each with the error that says so."""
    sample = study.sample
    if sample.table.dtype == np.float64:
        return {}
    errors = {}
    probes = runs.rows[runs.starts + np.linspace(0, runs.sizes - 1, _PROBES).astype(int)]
    given = study.model.encoded(X, y, study.fixed)
    for name, values, source in zip("Xy", given, (X, y), strict=True):
        if values is None or is_sparse(values):
            continue
        wide = np.asarray(as_numbers(name, values))
        if np.can_cast(wide.dtype, sample.table.dtype) or wide is sample.targets:
            continue
        cells = wide[probes].reshape(*probes.shape, -1).astype(float)
        with np.errstate(all="ignore"):
            spread = np.ptp(cells, axis=0)
            is_narrow = (spread > 0) & (spread < _NARROW * np.abs(cells).max(axis=0))
        for group in np.flatnonzero(is_narrow.any(axis=1)).tolist():
            rows = runs.of_run(group)
            try:
                data = Data(sample.table, sample.targets, sample.weights[rows])
                refuse_flattened(name, wide[rows], data, source)
            except ValueError as error:
                errors[group] = str(error).removesuffix(".")
    return errors


def _buckets(study: Study, runs: Runs, weights: np.ndarray) -> list[Bucket]:
    sample = study.sample
    table = on_host(sample.table)
    columns = table.shape[1]
    [group] = study.groups

    def most_rows(rows: int) -> int | None:
        return study.model.most_rows((rows, columns), group.first_setting())

    data = (weights, table, sample.targets, runs)
    has_equal_weights = bool((weights == weights[0]).all())
    row_cells = math.ceil(sample.table.size / len(weights))
    return [
        Bucket(len(members), *data, members, length, has_equal_weights)
        for length, members in bucket_sizes(runs.sizes, row_cells, most_rows)
    ]


def _in_order(study: Study, buckets: list[Bucket], parts: list[Fit]) -> Fit | np.ndarray:
    """The groups' fits: stacked, or an array of fits if their shapes follow their rows."""
    order = np.argsort(np.concatenate([bucket.groups for bucket in buckets]))
    options = study.model.with_defaults(study.fixed)
    layouts = {
        (jax.tree.structure(part), *(leaf.shape[1:] for leaf in jax.tree.leaves(part)))
        for part in parts
    }
    if len(layouts) == 1 and not study.model.trims(options):
        stacked = jax.tree.map(lambda *leaves: np.concatenate(leaves)[order], *parts)
        return study.named(stacked)

    def single(part: Fit, lane: int, rows: int) -> Fit:
        fit: PyTree = jax.tree.map(functools.partial(np.take, indices=lane, axis=0), part)
        spec = study.model.spec
        return study.named(spec.trimmed(fit, rows, options) if spec else fit)

    fits = np.empty(len(order), object)
    for bucket, part in zip(buckets, parts, strict=True):
        for lane, group in enumerate(bucket.groups):
            fits[group] = single(part, lane, int(bucket.runs.sizes[group]))
    return fits


def _report(
    study: Study,
    labels: list[Hashable],
    codes: np.ndarray,
    status: np.ndarray,
    unresolved: dict[int, str],
) -> None:
    is_bad = status > Status.COMPLETED
    if not is_bad.any():
        return
    worst = int(status.argmax())
    weights = np.where(codes == worst, study.sample.weights, 0)
    why = unresolved.get(worst) or failure(study, {}, Status(status[worst]), weights)
    cause = f"For the group {labels[worst]!r}, {why}"
    if failed(status).all():
        raise ValueError(f"no group could be fitted. {cause}.")
    warn(
        f"fit_groups: {is_bad.sum():,} of {len(status):,} groups did not end well "
        f"({endings(status[is_bad])}); see status. {cause}.",
        ConvergenceWarning,
    )
